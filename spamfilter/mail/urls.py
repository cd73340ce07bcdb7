"""The target of a URL, behind any gateway, redirector or AMP cache. Nothing is fetched."""

import re
from typing import NamedTuple
lazy import binascii
lazy from urllib.parse import unquote

from spamfilter.mail.domains import is_top_level_domain, normalize_host

MAX_REDIRECTS = 4
MAX_URL_CHARACTERS = 2000
# A longer URL is mostly tracking codes, which are not words.
MAX_READABLE_CHARACTERS = 80
MAX_SEARCHED_CHARACTERS = 40_000

# A URL in a text, from the end of its scheme.
_URL_IN_TEXT = re.compile(r"://[\w.-]*+[!#-&*-;=?-Z^-~]*+")
# The host is letters, digits, "_", ".", "%", "-" and whatever is not ASCII.
_HOST = re.compile(
    r"(?:[a-zA-Z][\w+.-]{0,20}+)?:?[/\\]{2,}+(?:[^\s/\\?#]*@)?([^\s\0-$&-,/:-@\[-^`{-\x7f]{1,100})"
)
# Whatever holds a target matches this, and few other URLs do.
_TARGET_HINT = re.compile(r"[=/*?_](?:[hH][tT]|[%/]|a[H1m]|[cv]/|(?<==)[\w-]++\.)")
_EMBEDDED_TARGET = (
    # Proofpoint's URL Defense, versions 3 and 2.
    r"/v3/__(?P<verbatim>.+?)(?:__;|$)|[?&]u=(?P<dashed>https?-3A__[^&]+)"
    # A query parameter, unless it names the referrer.
    r"|[?&;](?!utm_|ref|source=|from=|origin=)(?:[^=&?;]{1,40}=)?"
    r"(?:(?P<parameter>(?i:(?:https?|%68(?:%\w\w){3,4}?)(?::|%3a|%253a)|//|%2f%2f)[^&]+)"
    r"|(?:a1)?(?P<base64>aHR0c[\w+/-]+))"
    r"|[?&](?:url|u|q|redirect|target)=(?P<query_host>[\w-]++(?:\.[\w-]++)++(?:(?:/|%2[fF])[^&]*)?)(?:&|$)"
    # A path, up to the query.
    r"|^[^?]*?(?:[/*](?P<path>(?i:https?(?::|%3a)(?:/|%2f)).+)"
    r"|^/++(?:amp|[cv])(?:/s)?/(?P<amp_host>[\w-]++(?:\.|%2[eE]).+))"
)
# The recipient's own gateway adds these, so they say nothing about the sender.
_GATEWAY_SUFFIXES = (
    ".safelinks.protection.outlook.com", ".safelinks.protection.office365.us",
    ".urldefense.proofpoint.com", ".urldefense.com", ".urldefense.us",
)  # fmt: skip


class Link(NamedTuple):
    """A link's hosts, spelled as by `normalize_host`."""

    # Of the final target, or "" if the URL has no host.
    host: str
    # Of the link's text, if that is a URL.
    displayed_host: str = ""
    # Of the URL as the sender wrote it, if that names another target. This host is the one that a
    # click reaches first, and it need not redirect as it claims to.
    redirector_host: str = ""


def parse_link(url: str, text: str = "") -> Link:
    """Return the hosts of a link to `url` whose visible text is `text`."""
    _, host, redirector_host = _follow_redirects(url)
    text = text.strip()
    if text[:4].lower() == "www.":
        text = "//" + text
    elif not text[:8].lower().startswith(("http://", "https://")):
        return Link(host, "", redirector_host)
    return Link(host, _follow_redirects(text)[1], redirector_host)


def replace_urls(text: str, links: list[Link]) -> str:
    """Replace each URL with its target, or a long one with its host. Append each to `links`."""

    def replace_url(match: re.Match[str]) -> str:
        url, host, redirector_host = _follow_redirects(match[0])
        if host:
            links.append(Link(host, "", redirector_host))
        return f"://{host} " if len(url) > MAX_READABLE_CHARACTERS else url[url.find(":") :]

    searched, rest = text[:MAX_SEARCHED_CHARACTERS], text[MAX_SEARCHED_CHARACTERS:]
    return _URL_IN_TEXT.sub(replace_url, searched) + rest


def _follow_redirects(url: str) -> tuple[str, str, str]:
    """Return the final target's URL and host, and the host of the sender's first redirector."""
    host, path = _split_url(url)
    redirector_host = ""
    for _ in range(MAX_REDIRECTS):
        if not (host and _TARGET_HINT.search(path) and (target := _extract_target(path))):
            break
        target_host, path = _split_url(target)
        if not target_host:
            break
        if not (redirector_host or f".{host.lower()}".endswith(_GATEWAY_SUFFIXES)):
            redirector_host = host
        url, host = target, target_host
    return url, normalize_host(host), normalize_host(redirector_host)


def _split_url(url: str) -> tuple[str, str]:
    """Return the host of `url` as it is written and all that follows it, or two empty strings."""
    match = _HOST.match(url, 0, MAX_URL_CHARACTERS)
    if not match:
        return "", ""
    host = "".join(unquote(match[1]).split()) if "%" in match[1] else match[1]
    return host, url[match.end() : MAX_URL_CHARACTERS]


def _extract_target(path: str) -> str:
    """Return the URL that `path` or its query holds, or ""."""
    match = re.search(_EMBEDDED_TARGET, path)
    if not match:
        return ""
    encoding = match.lastgroup or 0
    target = match[encoding]
    if encoding == "base64":
        digits = target.replace("-", "+").replace("_", "/").encode("ascii", "ignore")
        padded = digits + b"A" * (-len(digits) % 4)
        return binascii.a2b_base64(padded).rstrip(b"\0").decode(errors="ignore")
    if encoding == "dashed":
        target = target.replace("-", "%").replace("_", "/")
    if encoding != "verbatim":
        target = unquote(target)
        if "%3a" in target[:8].lower():
            target = unquote(target)
    url = "https://" + re.sub(r"(?i)^(?:https?:)?/+", "", target)
    if encoding in ("amp_host", "query_host"):
        # With no scheme, only the last label tells a host from a file name such as story.html.
        return url if is_top_level_domain(_split_url(url)[0].rpartition(".")[2]) else ""
    return url
