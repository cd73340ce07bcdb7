import ssl
import subprocess

import pytest

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.errors import MailboxError
from spamfilter.mailboxes.imap.account import parse_url
from spamfilter.scan.run import scan_mailbox
from tests.conftest import require_program, run_command
from tests.dovecot import PASSWORD, Dovecot, find_free_port
from tests.scan.relay import Relay

TLS = """
ssl = required
ssl_cert = <ROOT/cert.pem
ssl_key = <ROOT/key.pem
auth_mechanisms = plain xoauth2
service imap-login {{
  inet_listener imaps {{
    port = {port}
  }}
}}
"""


@pytest.fixture(scope="module")
def secure():
    port = find_free_port()
    server = Dovecot(TLS.format(port=port))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    command = [require_program("openssl"), *request.split(), *files.split()]
    subprocess.run(command, cwd=server.root, check=True, capture_output=True)
    with server:
        server.url = f"imaps://sam@example.org@127.0.0.1:{port}"
        yield server


def test_certificates_are_verified(secure, model, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
    assert b"is not trusted" in run_command("scan", secure.url, status=1).stderr
    monkeypatch.setenv("SSL_CERT_FILE", str(secure.root / "cert.pem"))
    run_command("scan", secure.url)
    other_name = secure.url.replace("127.0.0.1", "localhost")
    assert b"is not trusted" in run_command("scan", other_name, status=1).stderr


def test_a_private_authority_is_accepted_under_strict_defaults(model, monkeypatch):
    def strict(**options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    default, port = ssl.create_default_context, find_free_port()
    monkeypatch.setattr(ssl, "create_default_context", strict)
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
    server = Dovecot(TLS.format(port=port))
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for options in (
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        "-subj /CN=test -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1",
    ):
        command = [require_program("openssl"), *new.split(), *options.split()]
        subprocess.run(command, cwd=server.root, check=True, capture_output=True)
    with server, FilterEngine() as engine:
        settings = MailboxConfig(f"imaps://sam@127.0.0.1:{port}", ca_file=f"{server.root}/ca.pem")
        assert scan_mailbox(engine, settings).errors == []


@pytest.mark.parametrize("setting", ["password_command", "token_command"])
def test_secrets_come_from_a_command_and_are_never_shown(secure, model, empty_home, setting):
    config = empty_home / ".config" / "spamfilter" / "config.toml"
    config.parent.mkdir(parents=True)
    table = f'[[mailbox]]\npath = "{secure.url}"\nca_file = "{secure.root}/cert.pem"\n{setting} = '
    config.write_text(table + f'"echo {PASSWORD}; echo a comment"')
    run_command("scan")
    run_command("classify", f"{secure.url}/inbox")
    method = "PLAIN" if setting == "password_command" else "XOAUTH2"
    assert f"method={method}" in (secure.root / "log").read_text()
    for command, cause in ("echo hunter2", b"refused"), ("echo hunter2 >&2; false", b"status 1"):
        config.write_text(table + f'"{command}"')
        shown = run_command("scan", status=1).stderr
        assert cause in shown
        assert b"hunter2" not in shown + run_command("log").stdout


def test_no_password_goes_in_clear_text_beyond_loopback(imap, server, secure, monkeypatch):
    # Both servers are on loopback, and only seem to be elsewhere.
    monkeypatch.setattr("ipaddress.IPv4Address.is_loopback", False)
    relay = Relay(server.port)
    assert "offers no encryption" in relay.scan(imap, None).errors[0]
    assert b"LOGIN" not in relay.sent
    assert b"AUTHENTICATE" not in relay.sent
    url = f"imap://upgraded@127.0.0.1:{secure.port}"
    with FilterEngine() as engine:
        settings = MailboxConfig(url, ca_file=str(secure.root / "cert.pem"))
        assert scan_mailbox(engine, settings).errors == []
    logins = [line for line in (secure.root / "log").read_text().splitlines() if "Login" in line]
    assert ", TLS," in next(line for line in logins if "upgraded" in line)


@pytest.mark.parametrize(
    ("url", "canonical"),
    [
        ("IMAPS://sam@Mail.Example.org", "imaps://sam@mail.example.org/INBOX"),
        (
            "imaps://sam%40example.org@example.org:993/inbox/",
            "imaps://sam@example.org@example.org/INBOX",
        ),
        ("imap://sam@[::1]:1143/C#/a:b@c", "imap://sam@[::1]:1143/C#/a:b@c"),
    ],
)
def test_addresses(url, canonical):
    assert parse_url(url).url == canonical


@pytest.mark.parametrize(
    "url",
    [
        "imaps://sam:hunter2@example.org",
        "imaps://sam@example.org:hunter2@example.org/INBOX",
        "imaps://sam:hunter2/x@example.org",
        "imaps://hunter2.example.org/INBOX",
        "pop3://hunter2@example.org",
        "imaps://hunter2@example.org/a%0D%0Ab",
        "imaps://hunter2@example.org:99999",
    ],
)
def test_a_bad_address_is_rejected_and_not_repeated(url):
    with pytest.raises(MailboxError) as caught:
        parse_url(url)
    assert "hunter2" not in str(caught.value)


def test_errors_get_one_line(imap, monkeypatch):
    assert (
        b"has no folder Nope; it has INBOX"
        in run_command("scan", f"{imap.path[:-5]}Nope", status=1).stderr
    )
    closed = run_command("scan", f"imap://sam@127.0.0.1:{find_free_port()}", status=1).stderr
    assert closed.endswith(b"/INBOX: Connection refused\n")
    assert (
        b"use imap://" in run_command("scan", imap.path.replace("imap", "imaps"), status=1).stderr
    )
    imap.deliver("spam1")
    both = run_command("classify", "imaps://sam:hunter2@127.0.0.1", imap.path, status=1)
    assert b"spam" in both.stdout
    assert b"must not hold a password" in both.stderr
    assert b"hunter2" not in both.stderr
    monkeypatch.delenv("SPAMFILTER_IMAP_PASSWORD")
    assert b"SPAMFILTER_IMAP_PASSWORD" in run_command("scan", imap.path, status=1).stderr
