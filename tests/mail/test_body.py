import binascii
import json
import re

import pytest
from selectolax.lexbor import LexborHTMLParser

from spamfilter.mail.attached import iter_attached_messages
from spamfilter.mail.body import SHORT_BODY_WORDS
from spamfilter.mail.parse import parse_message
from spamfilter.mail.urls import Link
from spamfilter.tokens.words import extract_words
from tests.mail.helpers import (
    DECOY,
    FILE,
    HEAD,
    LONG,
    PAGE,
    PLAIN_DECOY,
    build_multipart,
    build_part,
    read_words,
)
from tests.readers.test_samples import samples  # noqa: F401


@pytest.mark.parametrize(
    "entity",
    [
        build_multipart("alternative", PLAIN_DECOY, PAGE),
        build_multipart("alternative", PAGE, build_part("text/x-note", DECOY)),
        build_multipart(
            "alternative", PAGE, build_multipart("mixed", build_part("text/x-note", DECOY))
        ),
        build_multipart("alternative", PLAIN_DECOY, build_multipart("related", PAGE, PLAIN_DECOY)),
        build_multipart(
            "alternative", build_part("text/plain", b"walrus"), build_part("text/html", b"")
        ),
        build_multipart("related", PAGE, PLAIN_DECOY),
        build_multipart("related", PAGE, build_part("text/html; name=a.html", DECOY)),
        build_multipart('related; start="<a@b>"', PLAIN_DECOY, b"Content-ID: <a@b>\n" + PAGE),
    ],
)
def test_parts_that_are_not_shown_are_not_read(entity):
    assert read_words(entity) == ["walrus"]


@pytest.mark.parametrize(
    "decoy",
    [
        build_part("text/plain", DECOY, FILE),
        build_part("text/plain; name=a.txt", DECOY),
        build_part("text/html", DECOY, FILE),
        build_part("text/csv", DECOY),
        build_part("message/global", HEAD + b"\n" + DECOY),
        b"Content-Type: message/rfc822\n\n" + HEAD + b"\n" + DECOY,
        build_multipart("mixed", PLAIN_DECOY).replace(b"\n", b"\n" + FILE.encode(), 1),
        build_part("text/html", b"<img alt='%b'>" % DECOY),
    ],
)
def test_attachments_follow_the_body_and_add_little_to_a_full_one(decoy):
    short = read_words(build_multipart("mixed", decoy, PAGE))
    assert short[0] == "walrus"
    assert "heron" in short
    full = read_words(build_multipart("mixed", decoy, build_part("text/plain", LONG)))
    assert full[:60] == extract_words(LONG.decode())
    assert len(full) == 60 + SHORT_BODY_WORDS


def test_a_url_in_an_attachment_counts_only_if_it_is_read():
    body = build_part("text/plain", LONG + b"https://body.test/")
    long_url = b"https://early.test/" + b"a" * 100
    text = long_url + b" " + DECOY + b"https://late.test/"
    attached = build_part("text/plain", text, "Content-Disposition: attachment\n")
    content = parse_message(HEAD + build_multipart("mixed", attached, body)).body_prefix
    assert [link.host for link in content.text_links] == ["body.test", "early.test"]


def encode_uu(data, *, backtick=True):
    lines = (binascii.b2a_uu(data[i : i + 45], backtick=backtick) for i in range(0, len(data), 45))
    return b"begin 644 a.jpg\n" + b"".join(lines) + b"`\nend\n"


def test_invitation_gives_its_links():
    event = b'URL;VALUE=URI:https://wal\r\n rus.test/\r\nattach;X="a:b":https://ferry.test/a\r\n'
    event += b"ATTACH;ENCODING=BASE64:AAAA\r\n"
    entity = build_multipart(
        "alternative", build_part("text/plain", DECOY), build_part("text/calendar", event)
    )
    links = parse_message(HEAD + entity).body_prefix.markup_links
    assert links == [Link("walrus.test"), Link("ferry.test")]


@pytest.mark.parametrize("size", [100, 400_000])
@pytest.mark.parametrize("backtick", [True, False])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\n> "])
def test_inline_uuencoded_data_is_skipped(size, backtick, line_end):
    data = encode_uu((bytes(range(256)) * 2000)[:size], backtick=backtick)
    text = (b"Photo\n" + data + b"walrus\n").replace(b"\n", line_end)
    assert read_words(b"\n" + text) == ["photo", "walrus"]
    assert parse_message(HEAD + b"\n" + text).body_prefix.attachments == [("uuencoded", "a.jpg")]


def test_uuencode_delimiters_hide_no_text():
    assert "walrus" in read_words(b"\nbegin 644 a\nBuy a walrus\nend\n")
    assert read_words(b"Content-Transfer-Encoding: x-uuencode\n\n" + encode_uu(b"walrus")) == [
        "walrus"
    ]


def test_half_width_katakana_is_decoded_as_iso_2022_jp():
    entity = build_part("text/plain; charset=ISO-2022-JP", "ｾｲｳﾁ 連絡".encode("iso2022_jp_ext"))
    assert parse_message(HEAD + entity).texts == ["ｾｲｳﾁ 連絡"]


def test_script_urls_count_only_in_a_file():
    script = b"<svg><script>location='https://ferry.test/a'</script></svg>"
    assert parse_message(HEAD + build_part("image/svg+xml", script)).body_prefix.markup_links == [
        Link("ferry.test")
    ]
    assert parse_message(HEAD + build_part("text/html", script)).body_prefix.markup_links == []


@pytest.mark.parametrize("quote", [b"", b"> "])
@pytest.mark.parametrize("kind", [b"PGP SIGNATURE", b"PGP PUBLIC KEY BLOCK", b"CERTIFICATE"])
@pytest.mark.parametrize("end", [b"ab+heron\n=AbCd\n", b"ab+heron\n", b"a+heron=\n"])
def test_armour_is_not_read_but_hides_no_text(kind, quote, end):
    data = b"Version: Heron 2\n\n" + (b"A/heron/" * 8 + b"\n") * 40 + end
    armour = b"-----BEGIN %b-----\n%b-----END %b-----\n" % (kind, data, kind)
    text = b"".join(quote + line for line in armour.splitlines(True))
    assert "heron" not in read_words(b"\n" + text)
    assert "walrus" in read_words(b"\n" + text.replace(b"A/heron/" * 8, b"Buy a walrus", 1))


@pytest.mark.parametrize(
    "url",
    [
        "https://eur01.safelinks.protection.outlook.com/?url=https%3A%2F%2Fwalrus.test%2Fa&data=heron",
        "https://gcc02.safelinks.protection.office365.us/ap/x/?a=1&url=http%3a%2f%2fwalrus.test",
        "https://urldefense.proofpoint.com/v1/url?u=http://walrus.test/&k=heron",
        "https://urldefense.proofpoint.com/v2/url?u=https-3A__walrus.test_a-2Db&d=heron",
        "https://urldefense.com/v3/__https://walrus.test/a*b__;Iw!!heron$",
        "https://urldefense.us/v3/__https:/walrus.test__;!!heron$",
        "https://nam.safelinks.protection.outlook.com/?url=https%3A%2F%2Furldefense.com%2Fv3%2F__https"
        "%3A%2F%2Fwalrus.test%2F__%3B!!heron",
        "https://walrus.test/click?id=" + "heron-" * 300,
    ],
)  # fmt: skip
def test_link_host_is_that_of_the_final_target(url):
    written = parse_message(HEAD + build_part("text/plain", f"<{url}> ferry".encode())).body_prefix
    assert [link.host for link in written.text_links] == ["walrus.test"]
    assert {"walrus", "ferry"} == {"walrus", "ferry", "heron"} & set(
        extract_words(written.texts[0])
    )
    link = f"<a href='{url}'>https://walrus.test</a>".encode()
    assert parse_message(HEAD + build_part("text/html", link)).body_prefix.markup_links == [
        Link("walrus.test", "walrus.test")
    ]


@pytest.mark.parametrize(
    ("charset", "subject"),
    [("koi8-r", "морж"), ("cp1250", "łódź"), ("gb2312", "发票"), ("iso-2022-jp", "請求書")],
)
def test_a_raw_header_is_in_the_charset_of_the_text(charset, subject):
    text = build_part(f"text/plain; charset={charset}", b"a")
    for entity in (text, build_multipart("mixed", build_part("image/png", bytes(9000)), text)):
        sent = subject.encode(charset)
        message = parse_message(b"From: %b <a@b.test>\nSubject: %b\n%b" % (sent, sent, entity))
        assert (message.subject, message.get_header("from")) == (subject, f"{subject} <a@b.test>")


@pytest.mark.parametrize(
    ("charset", "text"),
    [
        ("cp1251", "Морж опоздал на паром и теперь ждёт следующего"),
        ("gbk", "我公司有发票可以代开,欢迎来电咨询"),
        ("cp1252", "£5 for the Gärtner, mañana"),
    ],
)
def test_text_with_no_label(charset, text):
    assert parse_message(HEAD + build_part("text/plain", text.encode(charset))).texts == [text]


def test_attached_messages_keep_their_bytes():
    inner = [b"Subject: =?utf-8?Q?%d?=\nTo: a@b.test\n\nWhy=?" % n for n in range(120)]
    parts = [b"Content-Type: message/rfc822\n\n" + raw for raw in inner]
    parts.append(
        build_part(
            "application/octet-stream; name=a.eml", HEAD + build_multipart("mixed", parts[0])
        )
    )
    *attached, last = iter_attached_messages(HEAD + build_multipart("mixed", PAGE, *parts))
    assert attached == inner
    assert list(iter_attached_messages(last)) == inner[:1]


def iter_expected_texts(message):
    for body in (part["body"] for part in message["parts"]):
        if "Text" in body:
            yield body["Text"]
        elif "Html" in body:
            page = LexborHTMLParser(body["Html"])
            page.strip_tags(["style", "script", "title"])
            yield page.text(separator=" ")
        elif "Message" in body:
            yield from iter_expected_texts(body["Message"])


def test_mime_samples_give_their_expected_text(samples):  # noqa: F811
    short = set()
    for path in samples.glob("mime/*/*.eml"):
        expected = " ".join(iter_expected_texts(json.loads(path.with_suffix(".json").read_bytes())))
        # Where the other parser could not decode a byte, its word is no standard.
        whole = (word for word in expected.split() if "\ufffd" not in word)
        # It also gives every alternative.
        raw = re.sub(rb"/(alternative|related)", rb"/mixed-\1", path.read_bytes())
        if set(extract_words(" ".join(whole))) - set(
            extract_words(" ".join(parse_message(raw).texts))
        ):
            short.add(f"{path.parent.name}/{path.stem}")
    # The other parser takes an audio part's placeholder, and uuencoded data, for text.
    assert short == {"rfc/000", "legacy/026", "legacy/049"}
