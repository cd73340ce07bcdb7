"""Limit the HTML constructs on which the parser takes more than linear time or memory."""

import os
import re
lazy from html import unescape

from spamfilter.mail.layout import count_byte
from spamfilter.mail.limits import MAX_HTML_ATTRIBUTES

# Put before the names of `_REOPENED_NAME`, it makes them ordinary elements. It is random, so
# that a sender cannot write an element that only this program takes for <font>.
RENAMED_PREFIX = f"x{os.urandom(4).hex()}-"

_BYTES_PER_TAG = 256
_UNCHECKED_BYTES_PER_TAG = 10
_NAMES_PER_TAG = 4
_BYTES_PER_NAME = 4
_SEPARATORS_TO_SPACES = bytes.maketrans(b"/=>", b"   ")
_NAME_MASK = bytes(byte not in b"/=> \t\n\r\f" for byte in range(256))
_MAX_STRIPPED_RUNS = 100_000
_MAX_CLONED_BYTES = 1_000_000

# The HTML tokenizer's grammar, except that "<" ends a match. Every "<" is then tested as the start
# of a tag, so one inside a comment or a string cannot conceal a real tag from these patterns.
_ATTRIBUTE = (
    rb"[\t\n\f\r /]*+[^\t\n\f\r /<>][^\t\n\f\r /<>=]*+(?:[\t\n\f\r ]*+=[\t\n\f\r ]*+"
    rb"""(?:"[^"<]*+"|'[^'<]*+'|(?!["'])[^\t\n\f\r <>]*+)|(?![\t\n\f\r ]*+=))"""
)
_TAG_NAME = rb"/?[a-zA-Z][^\t\n\f\r /<>]*+"
# The usual form of a tag's attributes, which is several times faster to match. The class is
# [^"<] as ranges, which compile to a bitmap.
_QUOTED_ATTRIBUTES = rb'(?: [a-z-]++="[\0-!#-;=-\xff]*+"){0,%d}+ ?/?>'
# `%d` in these is the maximum number of attributes.
_OVERSIZED_TAG = rb"<%b(?:%b){%%d}(?=%b)" % (_TAG_NAME, _ATTRIBUTE, _ATTRIBUTE)
_UNTERMINATED_TAG = (
    rb"<(?!/?[a-z]++%b)(%b(?:%b){0,%%d}+[\t\n\f\r /]*+)(?!>)(?:[^<>-]++|-(?!->))*+>?"
) % (_QUOTED_ATTRIBUTES, _TAG_NAME, _ATTRIBUTE)
# Real tags as the tokenizer reads them, and the text in which it reads none.
_TAG_OR_RAW_TEXT = (
    rb"(?is)<!--.*?(?:-->|\Z)|<(?:script|style).*?(?:</(?:script|style)|\Z)"
    rb"""|<(/?[a-z](?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+))*+)"""
)
# The parser clones an unclosed formatting element into every later paragraph, and merges the
# attributes of all <html> and <body> tags.
_REOPENED_NAME = (
    rb"(?![/dp]|t[^tT])(?i:[abisu]|big|body|code|em|font|html|nobr|small|strike|strong|tt)"
    rb"(?=[\t\n\f\r />])"
)
_REOPENED_TAG = rb"<%b(?:%b|(?:%b){0,%d}+[\t\n\f\r /]*+>?)" % (
    _REOPENED_NAME, _QUOTED_ATTRIBUTES % MAX_HTML_ATTRIBUTES, _ATTRIBUTE, MAX_HTML_ATTRIBUTES,
)  # fmt: skip
_MARKUP = (
    rb"(?is)<(?:!--.*?(?:-->|\Z)|(?:style|script)\b.*?(?:</(?:style|script)[^>]*+>?|\Z)"
    rb"|[a-z/!?][^>]*+>?)(?:\s*+<(?!style|script)[a-z/][^>]*+>)*+"
)


def truncate_markup(source: bytes, max_tags: int) -> tuple[bytes, bytes, int]:
    """Return the prefix of `source` within `max_tags`, the rest, and the prefix's tag count."""
    end = min(len(source), max_tags * _BYTES_PER_TAG)
    tag_count = count_byte(source[:end], b"<")
    if tag_count > max_tags:
        end -= len(source[:end].split(b"<", max_tags + 1)[-1]) + 1
    elif end < len(source):
        end = max(source.rfind(b"<", 0, end), 0)
    return source[:end], source[end:], min(tag_count, max_tags)


def limit_attributes(source: bytes, tag_count: int, max_tags: int) -> tuple[bytes, bool]:
    """Limit the attributes of each tag, and their cloning. Also return whether any were cut."""
    is_small = len(source) <= max_tags * _UNCHECKED_BYTES_PER_TAG
    if is_small and tag_count * len(source) <= _MAX_CLONED_BYTES:
        return source, False
    reopened, is_truncated = re.findall(_REOPENED_TAG, source), False
    if not (is_small and all(tag.endswith(b">") for tag in reopened)):
        limited, is_truncated = _truncate_tags(source, tag_count, max_tags * _NAMES_PER_TAG)
        if limited is not source:
            source, reopened = limited, re.findall(_REOPENED_TAG, limited)
    # Only one <a> is open at a time, so it is the size of each that counts.
    cloned_bytes = sum(len(tag) for tag in reopened if not tag.startswith(b"<a "))
    cloned_bytes += max(map(len, reopened), default=0) // 10
    if tag_count * cloned_bytes > _MAX_CLONED_BYTES:
        for opening in (b"<", b"</"):
            pattern = rb"%b(?=%b)" % (opening, _REOPENED_NAME)
            source = re.sub(pattern, opening + RENAMED_PREFIX.encode(), source)
    return source, is_truncated


def _truncate_tags(source: bytes, tag_count: int, max_names: int) -> tuple[bytes, bool]:
    max_attributes = MAX_HTML_ATTRIBUTES
    # The parser's table of attribute names has a fixed size, so many distinct ones are slow too.
    if (
        min(tag_count * max_attributes, len(source) // _BYTES_PER_NAME) > max_names
        and source.translate(_NAME_MASK).count(b"\0\1") >= max_names
        and len(set(source.translate(_SEPARATORS_TO_SPACES).split())) > max_names
    ):
        max_attributes = _NAMES_PER_TAG
    unterminated = _UNTERMINATED_TAG % (max_attributes, max_attributes)
    if not re.search(unterminated, source):
        return source, False
    source = re.sub(_TAG_OR_RAW_TEXT, _escape_inner_brackets, source)
    is_truncated = bool(re.search(_OVERSIZED_TAG % max_attributes, source))
    return re.sub(unterminated, rb"<\1>", source), is_truncated


def _escape_inner_brackets(match: re.Match[bytes]) -> bytes:
    return b"<" + match[1].replace(b"<", b"&lt;").replace(b">", b"&gt;") if match[1] else match[0]


def strip_markup(source: bytes, max_characters: int) -> tuple[str, list[str]]:
    """Return the text and the link targets of UTF-8 `source`, without parsing it."""
    urls = re.findall(rb"""(?i)href=["']?([^"'\s<>]{8,2000})""", source)
    text = b" ".join(
        re.sub(_MARKUP, b" ", source, count=_MAX_STRIPPED_RUNS).split(None, max_characters)
    )
    # `unescape` raises on a reference of thousands of digits.
    text = re.sub(rb"&#0*+\d{8,}+|(?<=&#)0++", b"", text[:max_characters])
    return unescape(text.decode(errors="replace")), [url.decode(errors="replace") for url in urls]
