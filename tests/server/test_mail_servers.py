"""Real Postfix, spamass-milter and Exim, on loopback."""

import base64
import email
import re
import smtplib
import subprocess

import dkim
import pytest

from spamfilter.mail.tagging import untag
from tests.conftest import ROOT, require_program
from tests.delivery.test_filter import BIG_BODY, HAM, SPAM
from tests.server.conftest import create_postfix, submit_message, wait_until

MILTER = ("--milter", "inet:127.0.0.1:0")
ANN, BOB = "ann@example.org", "bob@example.org"
FORGED = (
    b"X-Spam-Flag: YES\nX-Spam-Level: ***\nx-spam-flag: yes\n"
    b"X-Spam-Status: Yes,\n\ttests=A\nX-SpamFilter: spam\n"
)


def create_milter_postfix(server):
    """Its default is to defer mail if the milter fails, so any failure shows."""
    return create_postfix(f"smtpd_milters = inet:{server.milter}")


def deliver_message(postfix, raw, *recipients):
    """The message as it is stored for one of its recipients."""
    submit_message(postfix, raw, *recipients or [ANN])
    return collect_deliveries(postfix, max(len(recipients), 1))


def collect_deliveries(postfix, count):
    """Wait for `count` deliveries, delete them, and return one."""
    wait_until(lambda: len(list(postfix.inbox.glob("*"))) == count)
    for file in list(postfix.inbox.iterdir()):
        stored = file.read_bytes()
        file.unlink()
    return stored


def get_verdict(stored):
    (field,) = email.message_from_bytes(stored).get_all("X-Spamfilter")
    return field.partition(";")[0]


def assert_rejected(postfix, raw, *recipients):
    with pytest.raises(smtplib.SMTPDataError) as error:
        submit_message(postfix, raw, *recipients or [ANN])
    assert error.value.smtp_code == 550


def get_body(raw):
    return raw.partition(b"\n\n")[2]


def test_the_milter_tags_and_changes_nothing_else(serve, model):
    server = serve(*MILTER)
    with create_milter_postfix(server) as postfix:
        spam, ham = deliver_message(postfix, SPAM), deliver_message(postfix, HAM)
        big = deliver_message(postfix, b"X-Latin: caf\xe9\n" + SPAM + b"\xff\n" + BIG_BODY)
        queue_ids = re.findall(r"(\w+): client=", postfix.read_log())
    assert b"\nX-Spam-Flag: YES\nX-Spam-Status: Yes, score=" in spam
    assert get_verdict(ham) == "ham" and b"X-Spam-Flag" not in ham
    assert b"X-Spam" not in untag(spam) and get_body(spam) == get_body(SPAM)
    assert get_verdict(big) and big.endswith(b"\xff\n" + BIG_BODY)
    assert re.findall(r"queue_id=(\w+)", server.log) == queue_ids


def test_forged_verdicts_are_renamed_and_dkim_still_verifies(serve, model):
    openssl = require_program("openssl")
    key = subprocess.check_output([openssl, "genrsa", "-traditional", "2048"])
    public = subprocess.check_output([openssl, "pkey", "-pubout", "-outform", "DER"], input=key)
    signed = FORGED + HAM
    signature = dkim.sign(signed, b"s", b"example.org", key, canonicalize=(b"simple", b"simple"))
    with create_milter_postfix(serve(*MILTER)) as postfix:
        stored = deliver_message(postfix, signature.replace(b"\r\n", b"\n") + signed)
    assert dkim.verify(stored, dnsfunc=lambda *_, **__: b"v=DKIM1; p=" + base64.b64encode(public))
    assert re.findall(rb"(?im)^(x-spam[\w-]*: [\w*]+)", stored) == [
        *(b"X-Spam-Status: No", b"X-Spamfilter: ham", b"X-Spam-Prev-Flag: YES"),
        *(b"x-spam-Prev-flag: yes", b"X-Spam-Prev-Status: Yes", b"X-SpamFilter-Prev: spam"),
        b"X-Spam-Level: ***",
    ]
    assert b"Yes,\n\ttests=A\n" in stored


def test_only_spam_above_the_threshold_is_rejected(serve, model, config):
    server = serve(*MILTER, "--reject-above", 0.99)
    with (
        create_milter_postfix(server) as postfix,
        smtplib.SMTP("127.0.0.1", postfix.port, "x") as client,
    ):
        with pytest.raises(smtplib.SMTPDataError, match=r"550.*5\.7\.1 .* spam"):
            client.sendmail("a@sender.example", ANN, SPAM.replace(b"\n", b"\r\n"))
        # The same session goes on to another message.
        client.sendmail("a@sender.example", ANN, HAM.replace(b"\n", b"\r\n"))
        (file,) = wait_until(lambda: list(postfix.inbox.glob("*")))
        assert get_verdict(file.read_bytes()) == "ham"
    assert server.log.count("action=rejected") == 1
    config.write_text("reject_above = 0.99\n[cutoffs]\nham = 1e-99\nspam = 1e-99")
    with create_milter_postfix(serve(*MILTER)) as postfix:
        unknown_sender = re.sub(rb"(?m)^From:.*", b"From: new@new.example", HAM)
        assert get_verdict(deliver_message(postfix, unknown_sender)) == "spam"
        assert_rejected(postfix, SPAM)


def test_mail_that_one_recipient_rescued_is_not_rejected(serve, model, users):
    server = serve(*MILTER, "--reject-above", 0.99, "--user-models", users, "--allow-tell")
    with create_milter_postfix(server) as postfix:
        assert_rejected(postfix, SPAM, ANN, BOB)
        assert_rejected(postfix, SPAM, "no/model@example.org")
        server.run_spamc("-u", ANN, "-L", "ham", stdin=SPAM)
        assert get_verdict(deliver_message(postfix, SPAM, "Ann+shop@example.org")) == "ham"
        assert get_verdict(deliver_message(postfix, SPAM, ANN, BOB)) == "spam"
        # Until Bob has a model, his address may be Ann's alias.
        assert get_verdict(deliver_message(postfix, SPAM, BOB)) == "spam"
        server.run_spamc("-u", BOB, "-L", "spam", stdin=SPAM)
        assert_rejected(postfix, SPAM, BOB)


def test_in_shadow_mode_it_adds_one_line_and_rejects_nothing(serve, model):
    old = b"X-Spam-Status: No, score=1\n"
    with create_milter_postfix(serve(*MILTER, "--shadow", "--reject-above", 0.99)) as postfix:
        stored = deliver_message(postfix, old + SPAM)
    assert re.findall(rb"(?m)^X-Spam[\w-]*: \w+", stored) == [b"X-Spamfilter: spam", old[:17]]


def test_mail_passes_if_the_filter_fails(serve, model):
    model.write_bytes(b"not a model" * 1000)
    server = serve(*MILTER, "--reject-above", 0.99)
    with create_milter_postfix(server) as postfix:
        stored = deliver_message(postfix, SPAM)
    assert b"X-Spam" not in stored and get_body(stored) == get_body(SPAM)
    assert "passed on untagged" in server.log


@pytest.mark.parametrize("version", [2, 6])
def test_a_unix_socket_and_an_older_protocol(serve, model, version):
    postfix = create_postfix("smtpd_milters = unix:public/milter", f"milter_protocol = {version}")
    path = postfix.root / "queue/public/milter"
    serve("--milter", f"unix:{path}")
    path.chmod(0o666)
    with postfix:
        assert get_verdict(deliver_message(postfix, SPAM)) == "spam"


def test_spamass_milter_rejects_only_spam(server):
    postfix = create_postfix("smtpd_milters = unix:public/milter")
    path = postfix.root / "queue/public/milter"
    spamc_options = ["-d", "127.0.0.1", "-p", str(server.port)]
    command = [require_program("spamass-milter"), "-p", path, "-r", "-1", "--", *spamc_options]
    with subprocess.Popen(command, umask=0) as milter, postfix:
        try:
            wait_until(path.exists)
            assert b"\nX-Spam-Status: No, " in deliver_message(postfix, HAM)
            assert_rejected(postfix, SPAM)
        finally:
            milter.kill()


def test_exim_with_the_manuals_lines(server):
    lines = re.search(
        r"```exim\n(.*?)```", (ROOT / "docs/other-servers.md").read_text(), re.DOTALL
    )[1]
    address, acl = re.sub("/run/\\S+", f"127.0.0.1 {server.port}", lines).split("\n\n")
    # Exim is given a directory as Postfix is: it too needs root, and then gives root up.
    root = create_postfix().root
    (root / "exim.conf").write_text(
        f"primary_hostname = mx.example.org\nspool_directory = {root}/data\nkeep_environment =\n"
        f"log_file_path = {root}/data/%slog\nhost_lookup =\n{address}\n"
        f"acl_smtp_rcpt = accept\nacl_smtp_data = data\nbegin acl\ndata:\n{acl}\naccept\n"
    )
    (root / "data").chmod(0o777)

    def queue_message(raw):
        """The header that Exim queues. It has no router, so the message goes no further."""
        session = b"HELO x\nMAIL FROM:<a@x.example>\nRCPT TO:<a@example.org>\nDATA\n%b.\nQUIT\n"
        command = [require_program("exim4"), "-C", root / "exim.conf", "-bs", "-odq"]
        result = subprocess.run(command, input=session % raw, capture_output=True)
        queue_id = re.search(r"250 OK id=(\S+)", result.stdout.decode())
        assert queue_id, result
        return (root / f"data/input/{queue_id[1]}-H").read_bytes()

    try:
        assert b"  X-Spam-Flag: YES\n" in queue_message(SPAM)
        ham = queue_message(b"X-Spam-Flag: YES\n" + HAM)
        # Exim keeps a removed field in its queue, marked with a star.
        assert b"  X-Spam-Flag" not in ham and b"  X-Spam-Score: -" in ham
    finally:
        subprocess.run(["rm", "-r", root], check=True)
