"""Which mail is outbound, and the trace fields that the milter reconstructs."""

import re
import smtplib
import subprocess
import sys

import pytest

from spamfilter.api import SpamFilter
from spamfilter.config import Config
from spamfilter.server.envelope import Envelope, Recipient
from tests.delivery.test_filter import SPAM
from tests.server.conftest import Server, create_postfix, submit_message
from tests.server.test_mail_servers import (
    ANN,
    MILTER,
    assert_rejected,
    collect_deliveries,
    deliver_message,
)

REMOTE = "zoe@remote.example"
ORIGINAL = re.sub(rb"(?m)^Received:.*\n(?:[ \t].*\n)*", b"", SPAM)
FETCHED = b"Received: from imap.example by localhost with IMAP (fetchmail-6.4.37)\n" + SPAM


def run_sendmail(postfix, raw, recipient):
    subprocess.run(["/usr/sbin/sendmail", "-C", postfix.root, recipient], input=raw, check=True)
    return collect_deliveries(postfix, 1)


def test_outbound_mail_is_unchanged_and_inbound_mail_from_trusted_clients_is_filtered(serve, model):
    server = serve(*MILTER)
    milters = (f"{name} = inet:{server.milter}" for name in ("smtpd_milters", "non_smtpd_milters"))
    with create_postfix(*milters) as postfix:
        for send in deliver_message, run_sendmail:
            for raw in ORIGINAL, FETCHED:
                assert b"X-Spam" not in send(postfix, raw, REMOTE)
            assert b"X-Spam-Flag: YES" in send(postfix, FETCHED, ANN)
        assert b"X-Spam" not in run_sendmail(postfix, ORIGINAL, ANN)
    assert server.log.count("skipped=outbound") == 5


def test_outbound_mail_is_never_rejected(serve, model):
    server = serve(*MILTER, "--reject-above", 0.99)
    with create_postfix(f"smtpd_milters = inet:{server.milter}") as postfix:
        assert_rejected(postfix, SPAM, ANN)
        submit_message(postfix, SPAM, REMOTE)


@pytest.mark.parametrize(
    ("client", "recipient", "local_domains", "expected"),
    [
        ("192.0.2.1", (REMOTE, "smtp", "remote.example"), (), True),
        ("10.0.0.2", (REMOTE, "smtp", "[relayhost.example]"), (), True),
        ("192.0.2.1", (REMOTE, "smtp", "[relayhost.example]"), ("shop.example",), True),
        ("192.0.2.1", ("a@shop.example", "smtp", "[backend.example]"), (), False),
        ("10.0.0.2", ("a@shop.example", "smtp", "[backend.example]"), ("shop.example",), False),
        ("10.0.0.2", ("a@shop.example", "relay", "shop.example"), (), False),
        ("10.0.0.2", ("a@shop.example", "error", "5.1.1 User unknown"), (), False),
        ("10.0.0.2", ("a@unlisted.example", "virtual", ""), ("shop.example",), False),
        ("10.0.0.2", ("a@shop.example",), (), False),
    ],
)
def test_the_route_decides_the_direction(client, recipient, local_domains, expected):
    envelope = Envelope("name", client, 1024, recipients=[Recipient(*recipient)])
    assert envelope.is_outbound(Config(local_domains=local_domains), True, list) is expected


def test_fetched_mail_from_sendmail_is_inbound_for_a_domain_that_has_users():
    envelope = Envelope("localhost", "127.0.0.1", 0, recipients=[Recipient("a@shop.example")])
    assert not envelope.is_outbound(Config(), True, lambda: ["b@shop.example"])
    assert envelope.is_outbound(Config(), True, lambda: ["b@other.example"])


def test_the_reconstructed_received_field_gives_the_tokens_of_the_stored_one(model, tmp_path):
    captured = tmp_path / "captured"
    script = f"""
import pathlib
from spamfilter.__main__ import main
from spamfilter.server.service import Service
prepare_message = Service.prepare_message
def capture_message(self, raw):
    pathlib.Path("{captured}").write_bytes(raw)
    return prepare_message(self, raw)
Service.prepare_message = capture_message
main()
"""
    server = Server(*MILTER, program=[sys.executable, "-c", script])
    settings = f"smtpd_milters = inet:{server.milter}", "smtpd_authorized_xclient_hosts = 127.0.0.1"
    clients = [
        ("ehlo", "NAME=[UNAVAILABLE] ADDR=192.0.2.1", [ANN]),
        ("ehlo", "NAME=mail.sender.example ADDR=192.0.2.1", [ANN, "bob@example.org"]),
        ("helo", "NAME=[UNAVAILABLE] ADDR=IPV6:2001:db8::1", [ANN]),
    ]

    def get_route_tokens(raw):
        tokens = SpamFilter(model).tokens(raw)
        return [token for token in tokens if token.startswith(("received:", "hops:"))]

    try:
        with create_postfix(*settings, "inet_protocols = all") as postfix:
            for greeting, attributes, recipients in clients:
                with smtplib.SMTP("127.0.0.1", postfix.port, "sender.example") as client:
                    assert client.docmd("XCLIENT", attributes)[0] == 220
                    getattr(client, greeting)()
                    client.sendmail("a@sender.example", recipients, ORIGINAL.decode())
                stored = collect_deliveries(postfix, len(recipients))
                assert get_route_tokens(captured.read_bytes()) == get_route_tokens(stored) != []
    finally:
        server.stop()
