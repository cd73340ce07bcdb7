"""RFC 2047 encoded words, such as `=?utf-8?Q?G=C3=A4rtner?=`. Stored identities depend on these."""

import functools
import re
lazy from email.errors import HeaderParseError
lazy from email.header import decode_header

from spamfilter.mail.layout import FIELD_VALUE, count_byte
from spamfilter.mail.limits import LINE_CHARACTERS
from spamfilter.support.charsets import decode_with_encoding, is_utf8, lookup_encoding

_RAW_BYTE_IN_WORD = rb"\?[Qq]\?[^?\x80-\xff]*+[\x80-\xff]"


def limit_encoded_words(header: bytes, max_words: int) -> bytes:
    """Break the delimiters after `max_words`: the parser's time is cubic in their number."""
    if count_byte(header, b"?") > max_words:
        for delimiter, broken in ((b"=?", b"= "), (b"?=", b" =")):
            *prefix, rest = header.split(delimiter, max_words)
            header = delimiter.join([*prefix, rest.replace(delimiter, broken)])
    return header


def decode_subject(parsed: str, header: bytes) -> str:
    """Repair `parsed` if an encoded word touches text, has raw bytes or splits a character."""
    is_garbled = "?" in parsed or "\ufffd" in parsed
    if not is_garbled and header.isascii():
        return parsed
    match = re.search(rb"\n(?i:subject):[ \t]*+(%b)" % FIELD_VALUE, b"\n" + header)
    raw_value = match[1][: 4 * LINE_CHARACTERS] if match else b""
    if b"=?" in raw_value and (is_garbled or re.search(_RAW_BYTE_IN_WORD, raw_value)):
        return (decode_words(raw_value) or parsed)[:LINE_CHARACTERS]
    return parsed


@functools.lru_cache(maxsize=1 << 10)
def decode_words(raw_value: bytes) -> str:
    """Return `raw_value` with its encoded words decoded, or "" if it has no valid ones."""
    try:
        pieces = decode_header(b" ".join(raw_value.split()).decode("latin-1"))
    except HeaderParseError:
        return ""
    return "".join(
        _decode_word(piece, label or "") for piece, label in pieces if isinstance(piece, bytes)
    )


def _decode_word(word: bytes, label: str) -> str:
    # No detection: an identity must not vary with the version of a library.
    encoding = lookup_encoding(label)
    if encoding is None and is_utf8(word):
        return word.decode()
    return decode_with_encoding(word, encoding or lookup_encoding("windows-1252"))
