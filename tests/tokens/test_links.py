import base64
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.mail.urls import parse_link
from tests.tokens.helpers import HTML, PLAIN, extract_tokens

TARGET = "https://walrus.example.org/sign"
QUOTED = quote(TARGET, safe="")
REDIRECTS = [
    f"https://www.trusted.com/url?q={QUOTED}&sa=D",
    f"https://www.trusted.com/url?sa=t&utm_source=https://decoy.test&anything={TARGET}",
    f"https://www.trusted.com/out?{TARGET}",
    f"https://www.trusted.com/out?u={quote(QUOTED)}",
    f"https://www.trusted.com/out?u={QUOTED.upper()}",
    "https://www.trusted.com/out?u=" + "".join(f"%{byte:02x}" for byte in TARGET.encode()),
    "https://www.trusted.com/out?next=//walrus.example.org/",
    "https://www.trusted.com/out?url=walrus.example.org/sign",
    f"https://www.trusted.com/ck?u=a1{base64.urlsafe_b64encode(TARGET.encode()).decode()}&n=1",
    f"https://r.trusted.com/L0/{QUOTED}/1/0100",
    f"https://r.trusted.com/a=1/*{TARGET}",
    "https://www.trusted.com/amp/s/walrus.example.org/sign",
    "https://www.trusted.com/amp/walrus.example.org",
    "https://www.trusted.com/amp/s/walrus%2Eexample%2Eorg%2Fsign",
    "https://walrus-example-org.cdn.trusted.com/c/s/walrus.example.org/sign",
    "https://walrus-example-org.cdn.trusted.com/c/walrus.example.org/sign",
    "https://www.trusted.com/url?q=" + quote("https://other.test/amp/s/walrus.example.org/"),
    "https://eur01.safelinks.protection.outlook.com/?url="
    + quote(f"https://www.trusted.com/url?q={QUOTED}", safe=""),
]


def extract_anchor_tokens(url, text="Review"):
    return extract_tokens(HTML + f'<a href="{url}">{text}</a>'.encode())


@pytest.mark.parametrize("url", REDIRECTS)
def test_redirected_link_counts_as_a_link_to_its_target_only(url):
    for tokens in (extract_anchor_tokens(url), extract_tokens(PLAIN + f"See {url}".encode())):
        assert "link:walrus.example.org" in tokens
        assert {token for token in tokens if "trusted" in token} == {"redirector:trusted.com"}


@pytest.mark.parametrize(
    "url",
    [
        "https://news.test/amp/story.html",
        "https://news.test/amp/2027/story",
        "https://news.test/?utm_source=https://other.test&ref=https%3A%2F%2Fother.test",
        "https://news.test/?q=report.pdf&u=ann@other.com",
        "https://news.test/login?next=/account",
    ],
)
def test_link_without_a_target_keeps_its_host(url):
    assert parse_link(url) == ("news.test", "", "")


def test_recipients_gateway_leaves_no_token():
    wrapped = f"https://eur01.safelinks.protection.outlook.com/?url={QUOTED}&data=1"
    assert extract_anchor_tokens(wrapped) == extract_anchor_tokens(TARGET)


@pytest.mark.parametrize(
    ("punycode_host", "unicode_host"),
    [
        ("www.xn--bcher-kva.example", "www.Bücher.example"),
        ("www.xn--fa-hia.example", "www.faß.example"),
        ("www.xn--e1afmkfd.xn--p1ai", "www.пример.рф"),
        ("www.xn--h2brj9c.example", "www.भारत.example"),
    ],
)
def test_punycode_and_unicode_spell_one_host(punycode_host, unicode_host):
    tokens = extract_anchor_tokens(f"https://{punycode_host}/", unicode_host)
    assert "link:names-another-site" not in tokens
    assert tokens == extract_anchor_tokens(f"https://{unicode_host}/", unicode_host)
    assert "link:names-another-site" in extract_anchor_tokens("https://a.test/", unicode_host)


URL_PIECES = [
    "https://",
    "a.com",
    "/amp/",
    "?u=",
    "%",
    "%20",
    "%0a",
    "aHR0c",
    "DovL",
    "é",
    "\u2003",
    "/v3/__",
]


@given(st.lists(st.sampled_from(URL_PIECES), max_size=12).map("".join))
def test_any_url_gives_ascii_hosts_without_whitespace(url):
    for host in parse_link("https://" + url, url):
        assert host.isascii()
        assert "".join(host.split()) == host
