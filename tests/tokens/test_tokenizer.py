import base64
import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.config import TokenChoices
from spamfilter.mail.identity import compute_identity
from spamfilter.mail.limits import MAX_HEADER_ENCODED_WORDS
from spamfilter.mail.parse import parse_message
from spamfilter.mail.tagging import tag
from spamfilter.pipeline import create_records
from spamfilter.tokens.settings import resolve_settings
from spamfilter.tokens.tokenizer import Tokenizer
from spamfilter.tokens.words import extract_words
from spamfilter.verdict import Cutoffs, Verdict
from tests.conftest import CORPORA, PROGRAM
from tests.tokens.helpers import HEADER, HTML, extract_tokens

BASE64 = b"Content-Transfer-Encoding: base64\n\n"
OPAQUE = HEADER + b"Content-Type: application/octet-stream; name=%b\n" + BASE64
SAMPLES = [path.read_bytes() for path in sorted(CORPORA.glob("new/*.eml"))]


def test_stop_words_are_removed_and_other_words_are_lemmatized():
    text = b"She does want the doses. He was with us and bought doses."
    assert extract_tokens(text, textbook=True) == ["want", "dose", "us", "buy", "dose"]
    assert extract_tokens(b"The doses", textbook=True, lemmas=False, stop_list="none") == [
        "the",
        "doses",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GRÜSSE Grüße Gru\u0308ße", ["grüsse"] * 3),
        ("bad\u200bger ｍａｒｍｏｔ 𝐛𝐨𝐥𝐝", ["badger", "marmot", "bold"]),
        ("有发票吗。", ["有发", "发票", "票吗"]),
        ("ｶﾞｲﾄﾞ 안녕하세요", ["ガイ", "イド", "안녕", "녕하", "하세", "세요"]),
        ("£5—now", ["£", "5", "now"]),
    ],
)
def test_words_are_normalized(text, expected):
    assert extract_words(text) == expected


@pytest.mark.parametrize(
    "raw",
    [
        HEADER + "\nGärtner".encode(),
        HEADER + "\nGärtner".encode("cp1252"),
        HEADER + "Content-Type: text/plain; charset=us-ascii\n\nGärtner".encode(),
        HEADER + "Content-Type: text/plain; charset=punycode\n\nGärtner".encode(),
        HEADER + b"Content-Transfer-Encoding: base64\n\nR8OkcnRuZXI=\n\n-- \nList help: a footer\n",
        HEADER + b"Content-Transfer-Encoding: base64\n\nR8OkcnRuZXI= and more\n",
        HEADER + b"Content-Transfer-Encoding: Base64 \n\nR8OkcnRuZXI= \n",
        HEADER + b"Content-Transfer-Encoding: quoted-printable;\n\nG=C3=A4rt=\nner\n",
        HEADER + b"Content-Type: text/plain; charset=UTF-7\n\nG+AOQ-rtner +2AA-",
        HEADER + b"Content-Type: text/plain; charset=cp850\n\nG\x84rtner",
        HEADER
        + b"Content-Type: text/plain; charset=utf-16\n"
        + BASE64
        + b"/v8ARwDkAHIAdABuAGUAcg==",
        HEADER + "Content-Type: ;;\n\nGärtner".encode(),
        HEADER + b"Content-Type: text/html\n\n<meta charset=macintosh>G\x8artner",
        HEADER + b"Content-Type: application/xhtml+xml\n\n<p>G&auml;rtner",
        HEADER + BASE64 + b"R8Ok!*cnRuZXI=\n",
        HEADER + BASE64 + b"eCA=\nR8OkcnRuZXI=\n\n-- \nA footer\n",
        HEADER + b"Content-Type: multipart/mixed; boundary=y\n\n--x\n" + BASE64 + b"R8OkcnRuZXI=\n",
        OPAQUE % b"a.EML" + base64.encodebytes(HEADER + BASE64 + b"R8OkcnRuZXI=\n"),
        OPAQUE % b"a.htm" + base64.encodebytes(b"<p>G&auml;rtner"),
        HTML + b"<!-->G&auml;rtner",
        b"Subject: G=?utf-8?B?w6Q=?=rtner\n\n",
        b"Subject: =?iso-8859-1?Q?G\xe4rtner?=\n\n",
        b"Subject: =?utf-8?Q?G=C3?=\r\n =?utf-8?Q?=A4rtner?=\r\n\r\n",
        b"Subject: =?utf-8?B?R8OkcnRuZXI?=\n\n",
        "Subject: Gärtner =?utf-8?B?A?= =?\n\n".encode(),
        HEADER + "Content-Type: multipart/mixed; boundary=x\n\nGärtner".encode(),
        HEADER + b"Content-Type: message/rfc822\n\n" + HEADER + "\nGärtner".encode(),
        HEADER + b"a line that lost its fold\nContent-Transfer-Encoding: base64\n\nR8OkcnRuZXI=\n",
        b"\xef\xbb\xbf\r\n" + HEADER + b"Content-Transfer-Encoding: base64\n\nR8OkcnRuZXI=\n",
        (HEADER + b"Content-Transfer-Encoding: base64\n\nR8OkcnRuZXI=\n").replace(b"\n", b"\r"),
        (HEADER.decode() + "\nGärtner").encode("utf-16"),
        "Reminder: Gärtner at nine\nbring tea".encode(),
        HTML + b"<p>G&auml;r<b></b>t<!-- > -->ner</p>x",
        HTML + "<table><tr><td>x</td><td>Gärtner</td></tr></table>".encode(),
        HTML + "<p>&#{};Gärtner".format("9" * 5000).replace(";", "; ").encode(),
        HTML + '<td style="font-size:0"><div style="font-size:14px">Gärtner</div>'.encode(),
        HTML + '<div style="opacity:0.9">Gärtner</div><i style="opacity:0">x</i>'.encode(),
        HTML + '<body bgcolor="black"><font color="white">Gärtner</font>'.encode(),
        HTML + "<style>@media print{.a{display:none}}</style><p class=a>Gärtner".encode(),
        HTML + ("&zwnj;&nbsp;&#847; " * 900 + "Gärtner").encode(),
    ],
)
def test_the_text_is_found_however_it_was_sent(raw):
    assert "gärtner" in extract_tokens(raw)


@pytest.mark.parametrize(
    "markup",
    [
        b'<div style="color:red; DISPLAY : none"><div><b>heron</b></div> heron</div>',
        b'<span style="font-size:1px">heron</span>',
        b"<p hidden>heron</p>",
        b"<a title='> heron' rel = \">heron\"></a>",
        b'<font color="#FFFFFF">heron</font>',
        b"<style>.pad { visibility: hidden }</style><p class=pad>heron</p>",
        b"<script>heron</script><style>.heron{}</style><title>heron</title>",
    ],
)
def test_hidden_text_is_not_read(markup):
    tokens = extract_tokens(HTML + markup.replace(b"heron", b"heron, " * 20) + b"<p>walrus</p>")
    assert "walrus" in tokens
    assert "heron" not in tokens


def test_encoded_word_limit_affects_neither_subject_nor_body():
    flood = b"To: " + b"=?utf-8?Q?a?=x " * 8000 + b"\n"
    header = flood + b"Subject: =?utf-8?Q?G=C3=A4rtner?=\nContent-Type: message/rfc822\n\n"
    message = parse_message(header + flood + b"\nWalrus?")
    assert (message.subject, message.texts) == ("Gärtner", ["Walrus?"])
    assert message.headers["to"][0].count("=?") == MAX_HEADER_ENCODED_WORDS


@pytest.mark.parametrize("raw", SAMPLES, ids=range(len(SAMPLES)))
def test_spaces_at_the_ends_of_lines_change_no_token(raw):
    assert extract_tokens(re.sub(rb"(?m)(?<=[^\n=])$", b" ", raw)) == extract_tokens(raw)


def test_html_without_visible_text_is_not_read_as_source():
    assert parse_message(HTML + b"<img src=a.png><!-- heron -->").texts == []


@pytest.mark.parametrize(("charset", "word"), [("iso-2022-kr", "안녕"), ("hz-gb-2312", "发票")])
def test_charsets_that_only_mail_has(charset, word):
    field = f"Content-Type: text/plain; charset={charset}\n\n"
    assert word in extract_tokens(HEADER + field.encode() + word.encode(charset))


def test_record_of_malformed_message_has_its_identity():
    raw = b"Content-Transfer-Encoding: base64\n" + HEADER + b"Content-Transfer-Encoding: 7bit\n\n?!"
    (record,) = create_records([(raw, "ham")], Tokenizer(resolve_settings(TokenChoices())))
    assert "mime:damaged" in record.list_tokens()[1]
    assert record.identity == compute_identity(raw)


def test_cached_body_tokens_depend_on_neither_earlier_messages_nor_other_settings():
    page = b'<p>The doses <a href="https://ferry.example/">here</a><img alt=heron>'
    expected = extract_tokens(HTML + page)
    other = extract_tokens(HTML.replace(b"Note", b"Walrus") + page, lemmas=False)
    assert {"dose", "heron", "link:ferry.example", "subject:note"} <= expected
    assert {"doses", "heron", "link:ferry.example", "subject:walrus"} <= other
    assert other.isdisjoint({"dose", "note", "subject:note"})
    assert extract_tokens(HTML + page) == expected


def test_padding_is_skipped_and_following_text_is_read():
    tokens = extract_tokens(
        b"Buy now. " + b" ".join(b"filler%d" % n for n in range(80)) + b". Walrus!"
    )
    assert {"buy", "walrus"} <= tokens
    assert "filler20" not in tokens


def test_authentication_link_and_attachment_tokens():
    raw = (
        "Authentication-Results: mx.example.net; spf=fail smtp.mailfrom=x.test; dmarc=none\n"
        "Received: from x.test by mx.example.net; Mon, 5 Jan 2026 10:00:00 +0000\n"
        "Authentication-Results: forged.test; dkim=pass\n"
        "DKIM-Signature: v=1; d=mail.bulk.test; s=a; b=xyz\n"
        'From: "bank.example" <alert@x.test>\nReply-To: other@y.test\nSubject: Your b\u0430nk\n'
        "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/html\n\n"
        '<a href="https://xn--bnk-5cd.test/a">https://www.bank.example/</a>\n'
        '--b\nContent-Type: application/zip; name="Bill.PDF.zip"\n\nx\n--b--\n'
    ).encode()
    tokens = extract_tokens(raw)
    assert {
        "auth:spf=fail", "auth:dmarc=none", "signer:bulk.test", "other-site:signer",
        "other-site:display-name", "other-site:reply-to", "script:mixed", "link:punycode",
        "link:names-another-site", "extension:zip", "attachment:application/zip",
    } <= tokens  # fmt: skip
    assert "auth:dkim=pass" not in tokens


@pytest.mark.parametrize(
    ("sender", "token"),
    [
        ('"paypal.com" <a@secure-paypal.com>', "other-site:display-name"),
        ('"paypal.com" <a@paypal.com.example.net>', "other-site:display-name"),
        ('"ann.github.io" <a@bob.github.io>', "other-site:display-name"),
        ('"www.example.co.uk" <a@mail.example.co.uk>', "same-site:display-name"),
    ],
)
def test_display_name_is_compared_by_registrable_domain(sender, token):
    assert token in extract_tokens(f"From: {sender}\n\nText".encode())


@pytest.mark.parametrize("raw", SAMPLES)
def test_text_and_header_groups_partition_the_tokens(raw):
    raw = b"Link: to-sender\nLength: 18\n" + raw
    (groups,) = Tokenizer(resolve_settings(TokenChoices())).extract_groups([parse_message(raw)])
    text, header = (line.decode().split(" ") if line else [] for line in groups)
    assert sorted(text + header) == sorted(extract_tokens(raw))
    assert not any(token.startswith(("from:", "part:")) for token in text)
    assert all(":" in token for token in header)


@pytest.mark.parametrize("raw", SAMPLES)
def test_filter_headers_and_storage_change_neither_tokens_nor_identity(raw):
    filter_headers = (
        b"X-Spam-Flag: YES\nStatus: RO\nX-UID: 4\nX-Acme-SpamScore: 9\nX-Gmail-Labels: Spam\n"
    )
    for copy in (
        filter_headers + raw,
        tag(raw, Verdict("spam", 1, 9), Cutoffs()),
        b"From sender@example.org Mon Jan  5 10:00:00 2026\n" + raw + b"\n",
        re.sub(rb"\r?\n", b"\r\n", raw),
        raw.replace(b"\nSubject: ", b"\nSubject: ***SPAM*** ", 1),
        raw.replace(b"\nSubject: ", b"\nSubject: [Spam 7.1] ", 1),
    ):
        assert compute_identity(copy) == compute_identity(raw)
        assert extract_tokens(copy) == extract_tokens(raw)


def test_a_shared_message_id_is_no_identity_and_a_tagged_text_keeps_its_own():
    assert compute_identity(HEADER + b"\none") != compute_identity(HEADER + b"\ntwo")
    assert compute_identity(HEADER + b"\nFrom here") == compute_identity(HEADER + b"\n>From here")
    assert compute_identity(tag(b"a note\n", Verdict("ham", 0, -9), Cutoffs())) == compute_identity(
        b"a note\n"
    )


PIECES = st.sampled_from(
    [
        HEADER, HTML, b"\n", b"\r", b"\0", b"\x1c", b"\xff\xfe", b"\xc2\x85", b" ", b"--x\n",
        b"<a ", b"Content-Type: multipart/alternative; boundary=x\n", b"Content-Type: ",
        b"Content-Transfer-Encoding: base64\n", b"Date: 1 10:00 ", b"=?utf-16?b?ANg=?=", b">",
        b'<p style="display:none">', b'<p style="display\n:\\none">', b"&#xD800;", b"http://",
        b"<style>.a{opacity:0}", b"X-A: ", b"@", b"name=", b"charset=utf-16", b"text/",
        b"Received: ",
    ]
)  # fmt: skip


@given(st.lists(PIECES | st.binary(max_size=8), max_size=25).map(b"".join))
def test_any_bytes_give_tokens_that_survive_being_stored(raw):
    tokens = list(extract_tokens(raw))
    assert " ".join(tokens).encode().decode().split() == tokens
    assert len(compute_identity(raw)) == 16


def build_nested_parts(depth):
    part = b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n"
    return HEADER + b"".join(part % (n, n) for n in range(depth)) + b"\nwalrus"


@pytest.mark.parametrize(
    "build_message",
    [
        lambda: HTML + b'<i style="display:none">x</i>' + b"<div>" * 80_000,
        lambda: (
            HTML
            + b"<p hidden><p>"
            + b"".join(b"<b a=%d>" % n for n in range(2000))
            + b"<p>x" * 9000
        ),
        lambda: HTML + b'<p><a href="//%b">' % (b"x" * 200_000) + b"<p>x" * 3900,
        lambda: HTML + b"<style>x div div div div{color:red}</style>" + b"<div>" * 3000,
        lambda: build_nested_parts(2000),
        lambda: HEADER + b"X-Long: " + b"a b " * 2_500_000 + b"\n\nwalrus",
        lambda: (
            HEADER
            + b"Content-Transfer-Encoding: base64\n\n"
            + base64.encodebytes(bytes(75_000_000))
        ),
    ],
    ids=["divs", "formatting", "link", "selector", "parts", "header", "size"],
)
def test_extreme_mail_gets_a_verdict_under_resource_limits(build_message, model, tmp_path):
    path = tmp_path / "extreme.eml"
    path.write_bytes(build_message())
    limited_shell = ["sh", "-c", 'ulimit -v 400000; ulimit -t 20; exec "$@"', "sh"]
    command = [PROGRAM, "classify", "--format", "jsonl", path, CORPORA / "new/ham-list.eml"]
    output = subprocess.run([*limited_shell, *command], capture_output=True, check=True).stdout
    assert [json.loads(line)["verdict"] for line in output.splitlines()][1:] == ["ham"]
    path.unlink()


@pytest.mark.parametrize("directory", ["cases", "cases-today", "cases-evasion"])
def test_the_shared_cases_are_read_correctly(shared, monkeypatch, directory):
    monkeypatch.setenv("SPAMFILTER", PROGRAM)
    command = [sys.executable, shared / "tools/check-cases", shared / directory]
    process = subprocess.run(command, capture_output=True)
    assert process.returncode == 0, process.stdout
