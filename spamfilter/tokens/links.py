"""Tokens for a message's links and attachments."""

import functools

from spamfilter.mail.domains import get_registrable_domain
from spamfilter.mail.message import Content
from spamfilter.mail.urls import Link
from spamfilter.tokens.words import extract_words

MAX_LINKS = 20


def extract_link_tokens(content: Content, sender_domain: str) -> list[str]:
    tokens: list[str] = []
    for links in (content.text_links, content.markup_links):
        for link in list(dict.fromkeys(links))[:MAX_LINKS]:
            tokens += _tokenize_link(link)
    if content.markup_links:
        is_to_sender = "link:" + sender_domain in tokens
        tokens.append("link:to-sender" if is_to_sender else "link:none-to-sender")
    return tokens


def extract_attachment_tokens(content: Content) -> list[str]:
    tokens = []
    for media_type, file_name in content.attachments:
        tokens.append("attachment:" + "".join(media_type[:60].split()))
        tokens += ["extension:" + word for word in extract_words(file_name[-30:])[-1:]]
    return tokens


@functools.lru_cache(maxsize=1 << 12)
def _tokenize_link(link: Link) -> list[str]:
    host, domain = link.host, get_registrable_domain(link.host)
    last_label = domain.rpartition(".")[2]
    if last_label.isdigit():
        tokens = ["link:numeric", "link:" + host]
    else:
        tokens = ["link:." + last_label, "link:" + domain, "link:" + host]
    if "xn--" in host:
        tokens.append("link:punycode")
    if link.displayed_host and get_registrable_domain(link.displayed_host) != domain:
        tokens.append("link:names-another-site")
    # Under its own prefix, so that a trusted host lends no credit to a link that it redirects.
    if (redirector := get_registrable_domain(link.redirector_host)) not in ("", domain):
        tokens.append("redirector:" + redirector)
    return tokens
