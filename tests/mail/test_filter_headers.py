"""Other filters' headers and reports, and the identities that released models hold."""

import pytest

from spamfilter.mail.filter_headers import has_spam_verdict
from spamfilter.mail.identity import compute_identity, compute_parsed_identity
from spamfilter.mail.layout import split_message
from spamfilter.mail.parse import parse_message, parse_parts
from tests.tokens.helpers import extract_tokens

HOP = b"Received: from out.sender.test ([203.0.113.5]) by mx.example.org; x\n"
FROM = b"From: ann@example.net\nSubject: Offer\n"
ORIGINAL = HOP + FROM + b"X-Mailer: Ferry\n\nBuy a walrus."
OWN_HOP = b"Received: from localhost by mx.example.org\n\twith SpamAssassin (version 4.0.1); x\n"
DELIVERY = b"Received: from localhost (localhost [127.0.0.1]) by mx.example.org; x\n"


def build_report(header=OWN_HOP + FROM, original=ORIGINAL, kind=b"message/rfc822", boundary=b"b"):
    lines = [
        b"Content-Type: multipart/mixed; boundary=" + boundary, b"",
        b"--" + boundary, b"", b"The heron has a report.",
        b"--" + boundary, b"Content-Type: %b; x-spam-type=original" % kind, b"", original,
        b"--%b--" % boundary,
    ]  # fmt: skip
    return header + b"\n".join(lines)


@pytest.mark.parametrize(
    "wrapped",
    [
        build_report(),
        build_report(kind=b"text/plain"),
        build_report(DELIVERY + OWN_HOP + FROM).replace(b"\n", b"\r\n"),
        build_report(b"Received: by mx.example.org (Postfix, from userid 9)\n" + OWN_HOP + FROM),
        build_report(original=build_report(), boundary=b"c"),
    ],
)
def test_a_report_is_read_as_its_original(wrapped):
    assert extract_tokens(wrapped) == extract_tokens(ORIGINAL)


@pytest.mark.parametrize(
    "header",
    [
        HOP + OWN_HOP + FROM,
        HOP + FROM,
        FROM + HOP,
        DELIVERY + HOP.replace(b"out.sender.test", b"localhost") + OWN_HOP + FROM,
        HOP.replace(b"out.sender.test", b"mx.example.org") + OWN_HOP + FROM,
        HOP.replace(b"5])", b"5] helo=[127.0.0.1])") + OWN_HOP + FROM,
        OWN_HOP + b"From: other@example.net\n",
    ],
)
def test_a_report_from_anyone_else_is_read_as_it_is_shown(header):
    tokens = extract_tokens(build_report(header))
    assert "heron" in tokens
    assert "x-mailer:ferry" not in tokens


@pytest.mark.parametrize(
    "name",
    [
        "X-Apple-MoveToFolder", "X-YahooFilteredBulk", "X-Ham-Report", "X-Acme-MailScanner-From",
        "X-Proofpoint-Virus-Version", "X-IronPort-AV", "X-MS-Exchange-Organization-PCL",
        "X-CMAE-Analysis", "X-Acme-Verdict", "X-Scanned-By", "X-Recommended-Action",
        "X-hMailServer-Reason-1", "X-Acme-Result", "X-Mailer-Check", "List-Rating", "Disposition",
    ],
)  # fmt: skip
@pytest.mark.parametrize("next_line", [b"Received", b"Subject", b"\nBuy"])
def test_verdict_field_is_not_evidence_whatever_its_name_and_position(name, next_line):
    raw = ORIGINAL.replace(next_line, f"{name}: heron\n".encode() + next_line)
    assert extract_tokens(raw) == extract_tokens(ORIGINAL)


def test_a_field_in_another_letter_case_replaces_nothing():
    message = parse_message(HOP + b"received: from b\n" + FROM + b"SUBJECT: Other\n\nText")
    assert len(message.headers["received"]) == 2
    assert message.get_header("received").startswith("from out.sender.test")
    assert message.subject == "Offer"


RELEASED_IDENTITIES = [
    (ORIGINAL, "132e9b93df1cb63c45861e339795539a"),
    (build_report(), "f12287611fbb53dc7dd28e954fa7c4ff"),
    (
        b"X-Ham-Report: a\nX-Spam-Flag: b\nReturn-Path: <c>\n" + ORIGINAL,
        "4a387496554f236c6627682cfbef89b4",
    ),
    (b"received: a\nsubject: [SPAM] b\n" + ORIGINAL, "132e9b93df1cb63c45861e339795539a"),
    (
        b"Subject: \xcd\xcf\xd2\xd6\nContent-Type: text/plain; charset=koi8-r\n\na",
        "7ce87f8710a13f95c8af84c5df668620",
    ),
    (b"Subject: =?unknown?Q?=CD=CF=D2=D6?=x?\n\na", "23ae596df0f4dbb9e7ccf749ace8b72d"),
    (
        FROM + b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n?!",
        "0111f9a306f6367df2ad3f4e30326bf7",
    ),
    (FROM + b"\n" + b"> a line\r\n" * 30_000, "11734391aaa20bec3002cd9d0c625094"),
    (FROM + b"\n" + b"a" + b" " * 300_000 + b"b", "73e27b5e31a04298f47c97800bf16a83"),
    (b"only a text", "e07f919ae0f15288876f2e4c2aa15574"),
]


@pytest.mark.parametrize(("raw", "released"), RELEASED_IDENTITIES, ids=range(10))
def test_identities_are_those_that_stored_models_hold(raw, released):
    header, body = split_message(raw)
    assert (
        compute_identity(raw).hex()
        == compute_parsed_identity(parse_parts(header, body), body).hex()
        == released
    )


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("X-Spam: Yes", True),
        ("X-Spam-Flag: YES", True),
        ("x-spam-status:\n Yes, score=7.1", True),
        ("X-Spam-Prev-Flag: YES", True),
        ("X-Spamd-Result: default: True [16.0 / 15.0]", True),
        ("X-Rspamd-Action: add header", True),
        ("X-Bogosity: Spam, tests=bogofilter", True),
        ("X-hMailServer-Spam: YES", True),
        ("X-Barracuda-Spam-Status: Yes, SCORE=9", True),
        ("X-MS-Exchange-Organization-SCL: 6", True),
        ("X-Forefront-Antispam-Report: CIP:192.0.2.1;\n\tSCL:5;SFV:SPM", True),
        ("Subject: [SPAM] Offer", True),
        ("X-Spam: No", False),
        ("X-Spam-Status: No, score=5.5 required=8", False),
        ("X-Spam-Report: Spam detection software has processed this message", False),
        ("X-Spam-Scanned: Yes", False),
        ("X-Spamfilter: spam; probability=0.999", False),
        ("X-Spamd-Result: default: False [1.0 / 15.0]", False),
        ("X-Rspamd-Action: no action", False),
        ("X-MS-Exchange-Organization-SCL: -1", False),
        ("X-Forefront-Antispam-Report: SCL:1;\nX-Other: SCL:9", False),
        ("Subject: X-Spam: Yes or no?", False),
    ],
)
def test_spam_verdict_of_another_filter_is_recognized(field, expected):
    assert has_spam_verdict(HOP + field.encode() + b"\n") is expected
