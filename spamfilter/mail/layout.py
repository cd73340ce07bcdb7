"""Split a message into header and body. Stored identities depend on the result."""

import codecs
import re

from spamfilter.mail.limits import HEADER_BYTES, SCORED_BYTES
lazy from spamfilter.mail.tagging import untag

# The rest of a field, with its continuation lines.
FIELD_VALUE = rb".*+(?:\n[ \t].*+)*+"

_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:[ \t\r]*\n)*+(?:>?From (?![ \t]*:).*\n)?")
_FIELD = rb"[!-9;-~]++:.*+(?:\n|\Z)(?:[ \t].*+(?:\n|\Z))*+"
_FIELDS = re.compile(rb"(?:%b)*+" % _FIELD)
_KNOWN = (
    rb"(?i:from|to|cc|subject|date|received|message-id|return-path|delivered-to|reply-to"
    rb"|mime-version|content-type|content-transfer-encoding|x-[\w-]+):"
)
_KNOWN_FIELD = re.compile(rb"\n" + _KNOWN)
# Continuation lines without their indentation, followed by more fields.
_UNFOLDED_LINES = rb"(?:(?!\r?\n).*+\n){1,20}?(?=%b)" % _KNOWN
_FIRST_LINES_BYTES = 2000
_BLANK_LINES = (b"\n", b"\r\n")


def split_message(raw: bytes | str) -> tuple[bytes, bytes]:
    """Return the header and the body, both truncated. Plain text, or a `str`, has no header."""
    if isinstance(raw, str):
        return b"", raw[:SCORED_BYTES].removeprefix("\ufeff").encode(errors="replace")
    raw, start, end = _find_fields(raw)
    if start == end:
        return b"", raw.removeprefix(codecs.BOM_UTF8)
    pieces = [raw[start : min(end, start + HEADER_BYTES)]]
    while end - start < HEADER_BYTES and not raw.startswith(_BLANK_LINES, end):
        if not (unfolded := re.compile(_UNFOLDED_LINES).match(raw, end)):
            break
        end = _find_match_end(_FIELDS, raw, unfolded.end())
        pieces += b" ", unfolded[0][:-1].replace(b"\n", b"\n "), b"\n", raw[unfolded.end() : end]
    return b"".join(pieces)[:HEADER_BYTES], raw[end:]


def looks_like_mail(head: bytes | str) -> bool:
    return not isinstance(head, str) and _find_fields(head)[2] > 0


def _find_fields(raw: bytes) -> tuple[bytes, int, int]:
    """Return `raw` normalized, and the span of its first fields: (0, 0) if it is not mail."""
    raw = raw[:SCORED_BYTES]
    if raw.find(b"X-Spamfilter: ", 0, _FIRST_LINES_BYTES) >= 0:
        raw = untag(raw)  # On top of a plain text, our fields would be taken for its header.
    raw = _normalize_line_endings(raw)
    start = _find_match_end(_PREAMBLE, raw, 0)
    end = _find_match_end(_FIELDS, raw, start)
    fields = raw[start : min(end, start + HEADER_BYTES)]
    is_header = _is_header(fields, ends_in_blank_line=raw.startswith(_BLANK_LINES, end))
    return (raw, start, end) if is_header else (raw, 0, 0)


def count_byte(data: bytes, byte: bytes) -> int:
    """Count a rare byte. `replace` uses memchr, and is several times faster than `count`."""
    return len(data) - len(data.replace(byte, b""))


def _normalize_line_endings(raw: bytes) -> bytes:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raw = raw.decode("utf-16", "replace").encode()
    # Classic Mac OS ended lines with a carriage return alone.
    line_feed = raw.find(b"\n", 0, _FIRST_LINES_BYTES)
    return_count = raw.count(b"\r", 0, _FIRST_LINES_BYTES if line_feed < 0 else line_feed)
    return raw.replace(b"\r", b"\n") if return_count > 2 else raw


def _find_match_end(pattern: re.Pattern[bytes], raw: bytes, start: int) -> int:
    match = pattern.match(raw, start)
    return match.end() if match else start


def _is_header(fields: bytes, *, ends_in_blank_line: bool) -> bool:
    """Plain text may begin "Reminder: ..." or "To: all", so one such line is not sufficient."""
    fields = b"\n" + fields
    first = _KNOWN_FIELD.search(fields)
    if first is None:
        return False
    return (
        ends_in_blank_line
        or first[0][1:].lower() in (b"subject:", b"received:", b"return-path:")
        or _KNOWN_FIELD.search(fields, first.end()) is not None
    )
