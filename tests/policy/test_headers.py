"""Addresses, hops and authentication results."""

import random

import pytest

from spamfilter.mail.addresses import parse_from_address, parse_recipients
from spamfilter.mail.authentication import extract_trusted_results
from spamfilter.mail.domains import get_registrable_domain
from spamfilter.mail.parse import parse_message
from spamfilter.model.history import SenderInfo
from spamfilter.policy.sender import extract_sender, serialize_sender

BORDER = "Received: from out.sender.test (out.sender.test [203.0.113.5])\n\tby mx.example.org; x\n"
DELIVERY = "Received: from mx.example.org by store.example.org with LMTP id 1; x\n"
RELAY = BORDER.replace("sender.test", "example.org")
EARLIER = "Received: from pc by out.sender.test; x\n"
FROM = "From: ann@example.net\n"


def extract(header):
    return extract_sender(parse_message(f"{header}Subject: Note\n\nText".encode()))


def format_results(text, authserv_id="mx.example.org"):
    return f"Authentication-Results: {authserv_id}; {text}\n"


@pytest.mark.parametrize(
    ("value", "address"),
    [
        ("Ann <Ann@Example.org>", "ann@example.org"),
        ("ann@example.org (Ann (home))", "ann@example.org"),
        ("Lee, Ann\n <ann@example.org>", "ann@example.org"),
        ('"ann@example.org" <x@example.net>', "x@example.net"),
        ("x@example.net (=?utf-8?q?=29_=3Cann=40example.org=3E_=28?=)", "x@example.net"),
        ("=?utf-8?q?ann=40example.org?=", ""),
        ("x@example.net, Ann <ann@example.org>", ""),
        ("ann@example.org <x@example.net>", ""),
        ("ann@example.org\nFROM: x@example.net", ""),
        ("ann@example.org\nFrom: ann@example.org", ""),
        ("(" * 990, ""),
        ("", ""),
    ],
)
def test_from_has_exactly_one_address(value, address):
    assert parse_from_address(f"From: {value}\n".encode()) == address


def test_recipients():
    header = 'To: "Lee, A" <A@x.test>,\n b@x.test,\ncc: team: c@x.test, a@x.test;\nBcc: nobody:;\n'
    assert parse_recipients(header.encode()) == ["a@x.test", "b@x.test", "c@x.test"]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (format_results("dmarc=pass") + BORDER, "dmarc=pass"),
        (DELIVERY + format_results("spf=pass", "a") + format_results("dkim=fail", "b") + BORDER,
         "spf=pass dkim=fail"),
        (DELIVERY + "Authentication-Results: spf=pass (ip) a=b; dkim=none\n" + BORDER,
         "spf=pass dkim=none"),
        (BORDER + format_results("spf=pass") + format_results("dkim=pass", "dkim.example.org"),
         "spf=pass dkim=pass"),
        (BORDER + format_results("dmarc=fail") + format_results("dmarc=pass"), "dmarc=fail"),
        (format_results("dmarc=fail") + BORDER + format_results("spf=pass; dmarc=pass").lower(),
         "dmarc=fail"),
        (format_results("spf=pass") + BORDER + format_results("dmarc=fail"), "spf=pass dmarc=fail"),
        (format_results('spf=fail (a (b); dkim=pass) x="; arc=pass" y=dmarc=pass') + BORDER,
         "spf=fail"),
        (BORDER + format_results("dmarc=pass", "sender.test") + EARLIER, ""),
        (BORDER + EARLIER + format_results("dmarc=pass"), ""),
        (BORDER + FROM + format_results("dmarc=pass"), ""),
        (BORDER.replace("from out.sender.test", "from mx.example.org")
         + format_results("dmarc=pass", "x.test") + EARLIER, ""),
        (BORDER.replace("from out.sender.test", "from [127.0.0.1]")
         + format_results("dmarc=pass", "x.test") + EARLIER, ""),
        (format_results("dmarc=pass"), ""),
        (RELAY + format_results("spf=pass", "x.test") + EARLIER, ""),
        (RELAY + "Authentication-Results: spf=none\n" + BORDER,
         "spf=none"),
    ],
)  # fmt: skip
def test_only_the_receiving_servers_results_count(header, expected):
    assert extract_trusted_results((header + FROM).encode()) == expected.split()


@pytest.mark.parametrize(
    ("header", "forged"),
    [
        (format_results("dmarc=fail") + BORDER + format_results("dmarc=pass").lower(), True),
        (format_results("dmarc=fail"), True),
        (BORDER + format_results("dmarc=fail", "another.name"), True),
        (format_results("spf=fail; dkim=none") + BORDER, True),
        (format_results("spf=fail; dkim=pass") + BORDER, False),
        (format_results("dmarc=pass") + BORDER + EARLIER + format_results("dmarc=fail"), False),
        (BORDER, False),
    ],
)
def test_failed_checks_give_the_status_fail(header, forged):
    assert (extract(header + FROM).info.status == "fail") is forged


@pytest.mark.parametrize(
    "expected",
    ["example.org", "sat.gob.mx", "ann.me.uk", "ann.github.io", "a.b.ck",
     "www.ck", "a.xn--55qx5d.cn"],
)  # fmt: skip
def test_registrable_domain(expected):
    assert (
        get_registrable_domain(expected)
        == get_registrable_domain(f"mail.eu.{expected}.")
        == expected
    )


DMARC = "dmarc=pass header.from=example.net"
MICROSOFT = (
    "Received: from A1.namprd12.prod.outlook.com (2603:10b6:510:33c::28) by\n"
    " B1.namprd12.prod.outlook.com with HTTPS; x\n"
    "Received: from C1.eurprd05.prod.outlook.com (2603:10a6:e10:3f:cafe::4a) by\n"
    " D1.outlook.office365.com (2603:10a6:e10:3f::13) with Microsoft SMTP Server id 15; x\n"
    + format_results(DMARC, "mx.microsoft.com 1")
    + "Received: from out.sender.test (203.0.113.5) by\n"
    " C1.mail.protection.outlook.com (10.167.242.43) with Microsoft SMTP Server id 15; x\n"
)
ICLOUD_TOP = "Received: from ms11p00im.me.com by p28-mailgateway-smtp (mailgateway) with SMTP; x\n"
ICLOUD_BORDER = BORDER.replace("mx.example.org", "ms11p00im.me.com")
FETCHMAIL = "Received: from imap.example.org [198.51.100.9]\n\tby pc with IMAP (fetchmail-6.4); x\n"


@pytest.mark.parametrize(
    "header",
    [
        MICROSOFT,
        ICLOUD_TOP + format_results(DMARC, "dmarc.icloud.com") + ICLOUD_BORDER,
        ICLOUD_TOP + ICLOUD_BORDER + format_results(DMARC, "dmarc.icloud.com"),
        FETCHMAIL + format_results(DMARC) + BORDER,
        FETCHMAIL.replace("IMAP", "POP3") + DELIVERY + BORDER + format_results(DMARC),
        BORDER + format_results(DMARC, "OpenDMARC"),
    ],
)
def test_provider_formats_give_a_dmarc_token(header):
    for value in ("pass", "fail"):
        changed = header.replace("dmarc=pass", f"dmarc={value}") + EARLIER + FROM
        assert extract_trusted_results(changed.encode()) == [f"dmarc={value}"]
        assert extract(changed).info.status == value
        assert extract(changed).info.network in ("sender.test", "203.0")


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("dkim=pass header.i=@mail.example.net", "pass"),
        ("spf=pass smtp.mailfrom=bounce@mail.example.net", "pass"),
        ("dkim=pass header.d=esp.test; spf=pass smtp.mailfrom=esp.test", "none"),
        ("dmarc=pass header.from=other.test", "none"),
        ("dkim=pass", "none"),
    ],
)
def test_a_pass_must_be_aligned_with_from(text, status):
    assert extract(format_results(text) + BORDER + FROM).info.status == status


@pytest.mark.parametrize(
    ("client", "network"),
    [
        ("bank.test (out.esp.test [203.0.113.5])", "esp.test"),
        ("bank.test (unknown [203.0.113.5])", "203.0"),
        ("bank.test (out.bank.test [203.0.113.5] (may be forged))", "203.0"),
        ("[203.0.113.5] (helo=[10.0.0.1])", "203.0"),
        ("[10.0.0.1] (unknown [IPv6:2001:db8::5])", "2001:db8"),
        ("localhost (localhost [IPv6:::1])", ""),
    ],
)
def test_the_network_is_not_taken_from_the_greeting(client, network):
    header = f"Received: from {client} by mx.example.org with ESMTP; x\n"
    assert extract(header + FROM).info.network == network


@pytest.mark.parametrize(
    ("fields", "author"),
    [
        ('From: "Ann via Plots" <p@lists.test>\nReply-To: Ann <a@x.test>\n', "a@x.test"),
        ("From: Ann via P <p@lists.test>\nReply-To: p@lists.test\nCc: Ann <a@x.test>\n",
         "a@x.test"),
        ("From: \"'Ann' via Plots\" <p@groups.test>\nX-Original-From: Ann <a@x.test>\n",
         "a@x.test"),
        ('From: "a@x.test [via Relay]" <alias@relay.test>\n', "a@x.test"),
        ('From: "Ann via Relay" <alias@relay.test>\n', "ann via relay"),
        ("From: Ann <p@lists.test>\nList-Post: <mailto:p@lists.test>\n", "ann"),
        ("From: Olivia <a@x.test>\nReply-To: b@y.test\nX-Original-Sender: a@x.test\n", ""),
    ],
)  # fmt: skip
def test_the_author_behind_a_rewritten_from(fields, author):
    assert extract(fields).info.author == author


def test_sender_info_of_random_headers_survives_storage():
    rng = random.Random(0)
    names = "From Received Authentication-Results List-Id List-Post Reply-To Cc DKIM-Signature"
    pieces = [
        *'<>@()[]";,=.\\\t',
        " via ",
        "a@b.test",
        "from ",
        " by ",
        "dmarc=pass",
        "xn--é",
        "\n ",
    ]
    for _ in range(1000):
        fields = (f"{name}: {''.join(rng.choices(pieces, k=8))}\n" for name in names.split())
        sender = extract("".join(rng.sample(list(fields), 6)))
        assert SenderInfo.parse(serialize_sender(sender)) == sender.info
