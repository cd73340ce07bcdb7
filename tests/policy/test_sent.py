"""The rules that follow from the user's sent mail."""

import base64
import quopri

import pytest

from spamfilter.policy.sent import extract_sent_facts, find_message_ids
from tests.policy.helpers import LIST, build_mail, classify, report, train

ANN, SPAM = "ann@example.net", ("spam", "score")
REPLY = "In-Reply-To: <sent@example.org>\n"


def send(engine, recipient=ANN, fields="", **options):
    raw = f"From: me@example.org\nTo: {recipient}\nMessage-ID: <sent@example.org>\n{fields}\nHi\n"
    engine.record_sent(extract_sent_facts(raw.encode(), ["<Bcc@example.net>"]), **options)


@pytest.mark.parametrize("persist", [True, False])
def test_correspondents_and_replies_are_ham(open_engine, persist):
    engine = open_engine()
    send(engine, persist=persist)
    assert classify(engine, ANN, "spam") == ("ham", "correspondent")
    assert classify(engine, "bcc@example.net", "spam", result=None) == ("ham", "correspondent")
    assert classify(engine, "bob@example.net", "spam", fields=REPLY) == ("ham", "reply")
    assert engine.classify(build_mail(ANN)).is_trusted
    assert open_engine().classify(build_mail(ANN)).is_trusted == persist


def test_own_addresses_forgeries_and_automatic_replies_are_not_trusted(engine):
    send(engine, "bob@example.net", "Auto-Submitted: auto-replied\n")
    assert classify(engine, "bob@example.net", "spam", fields=REPLY) == SPAM
    send(engine, f"{ANN}, me@example.org, kim@example.org")
    assert classify(engine, ANN, "spam", result="fail", fields=REPLY) == SPAM
    for own_address in ("me@example.org", "kim@example.org"):
        assert classify(engine, own_address, "spam", result=None) == SPAM


@pytest.mark.parametrize("fields", [LIST, "X-Forwarded-To: kim@example.org\n"])
def test_a_relayed_reply_that_fails_authentication_is_not_spam(engine, fields):
    send(engine)
    assert classify(engine, ANN, "spam", result="fail", fields=fields) == SPAM
    verdict = classify(engine, ANN, "spam", result="fail", fields=fields + REPLY)
    assert verdict == ("unsure", "forwarded")


def test_a_known_senders_reply_with_a_new_link_is_not_a_forgery(engine):
    send(engine)
    train(engine, "ham", 10, ANN)
    forwarded = {"result": "fail", "relay": "alumni.example", "link": "news.example"}
    assert classify(engine, ANN, **forwarded)[0] == "spam"
    assert classify(engine, ANN, **forwarded, fields=REPLY)[0] == "unsure"


def test_the_latest_correction_grants_or_ends_trust(engine):
    send(engine)
    report(engine, 1, ANN, "spam", result="fail")
    assert classify(engine, ANN, "spam") == ("ham", "correspondent")
    report(engine, 1, ANN, "spam")
    assert classify(engine, ANN, "spam") == SPAM
    train(engine, "ham", 1, ANN, correction=True)
    assert classify(engine, ANN, "spam") == ("ham", "correspondent")


def test_trust_from_a_format_2_scan_state(engine):
    engine.record_sent([("rescued", "bob@example.net"), ("to", ANN), ("reported", ANN)])
    assert classify(engine, "bob@example.net", "spam") == ("ham", "correspondent")
    assert classify(engine, ANN, "spam") == SPAM


def test_a_list_that_rewrites_from_passes_on_only_its_authors_trust(engine):
    def classify_post(author, relay="plots@lists.example"):
        fields = f"{LIST}Reply-To: {author}\n"
        return classify(engine, f"Someone via Plots <{relay}>", "spam", fields=fields)

    send(engine, f"plots@lists.example, {ANN}")
    assert classify_post("seller@example.com") == SPAM
    assert classify_post(ANN) == ("ham", "correspondent")
    assert classify_post(ANN, relay="x@unknown.example") == SPAM


def test_a_bounce_of_sent_mail_is_ham_whatever_was_reported(engine):
    daemon = "MAILER-DAEMON@example.net"
    send(engine)
    report(engine, 5, daemon, "spam")
    for message_id, is_own in (("sent@example.org", True), ("other@example.org", False)):
        raw = build_mail(daemon, "spam") + f"\nMessage-Id:\n <{message_id}>\n".encode()
        verdict = engine.classify(raw)
        assert (verdict.label, verdict.reason_code) == (("ham", "bounce") if is_own else SPAM)


@pytest.mark.parametrize("padding", range(3))
def test_a_bounce_may_quote_or_encode_the_returned_header(padding):
    header = b"Subject: %b\nMessage-ID: <a=%b@example.org>" % (b"x" * padding, b"b" * 70)
    quoted = b"> " + header.replace(b"\n", b"\n> ")
    for encoded in (base64.encodebytes(header), quopri.encodestring(header), quoted):
        body = b"--B\nContent-Type: text/rfc822-headers\n\n%b\n--B--\n" % encoded
        for data in (body, body.replace(b"\n", b"\r\n")):
            assert f"<a={'b' * 70}@example.org>" in find_message_ids(data)


def test_mail_from_a_logged_in_local_user_is_ham(engine):
    def classify_submission(sender):
        raw = build_mail(sender, "spam", result=None, relay="home.example")
        return engine.classify(raw.replace(b"ESMTPS", b"ESMTPSA")).label

    assert classify_submission("lee@example.org") == "ham"
    assert classify_submission("lee@virtual.example") == "spam"
    engine.record_sent([("login", "lee@virtual.example")])
    assert classify_submission("lee@virtual.example") == "ham"
    forged_hop = "Received: from pc (pc [192.0.2.1]) by mx.example.org with ESMTPSA; x\n"
    options = {"result": None, "relay": "vps.example", "below": forged_hop}
    assert classify(engine, "lee@example.org", "spam", **options) == SPAM
