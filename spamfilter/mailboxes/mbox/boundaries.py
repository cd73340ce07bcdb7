"""Where messages start and end in an mbox: mboxo, mboxrd, mboxcl, mboxcl2 and Thunderbird's."""

import re
from collections.abc import Callable, Iterator
from mmap import mmap
from typing import NamedTuple

from spamfilter.mail.limits import HEADER_BYTES, SCORED_BYTES

WINDOW_BYTES = 2 * 1024 * 1024
# A longer Content-Length is ignored, since a stream must hold all that it covers to check it.
CONTENT_LENGTH_BYTES = 16 * 1024 * 1024
_RECOUNTED_BYTES = 64 * 1024
# No envelope takes more bytes than this to recognise.
_LOOKAHEAD = 96 * 1024

_DATED = rb"\S{0,320}+ {1,9}+[A-Za-z]{3} [A-Za-z]{3} {1,2}+\d\d? {1,2}+\d\d?:\d\d"
_FIELD = rb"[!-9;-~]{1,100}+:"
_REST = rb"[^\n]{0,1000}+\n"
_KNOWN = rb"(?:Received|Return-[Pp]ath|From|To|Date|Subject|Message-I[Dd]|X-Mozilla-Status):"
_KNOWN_FIELD = rb"(?>(?:(?:%b|[ \t])%b){0,40}?%b%b)" % (_FIELD, _REST, _KNOWN, _REST)
_AFTER_BLANK_LINE = rb"(?:(?<=\n\nFrom )|(?<=\n\r\nFrom ))"
# Not every writer quotes a body line that starts with "From ", so the less a line looks like an
# envelope, the more the lines below it must look like a header. Starting at the F, which is rarer
# than a line end, makes the search faster.
_ENVELOPE = re.compile(
    rb"From (?<=\nFrom )(?:%b)"
    % b"|".join(
        [
            _AFTER_BLANK_LINE + _DATED,
            _DATED + _REST + _FIELD,
            rb"(?:-|MAILER-DAEMON|[^\s@]{1,64}+@\S{1,255}+)? {0,9}+\r?\n" + _KNOWN_FIELD,
            _AFTER_BLANK_LINE + rb"[^\n\d]{0,320}+\d" + _REST + _KNOWN_FIELD * 2,
        ]
    )
)
_FIRST_ENVELOPE = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]{0,1000}+(?=From (?![ \t]*:))")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CONTENT_LENGTH = re.compile(rb"\nContent-[Ll]ength:[ \t]*(\d{1,10})[ \t]*\r?\n")
_SEPARATOR = re.compile(rb"(?:\r?\n){0,2}")
_QUOTED_FROM = re.compile(rb"\n>(?=>*+From )")
_ANY_QUOTED_FROM = re.compile(rb"From (?<=>From )")
_MOZILLA_STATUS = re.compile(rb"(?m)^X-Mozilla-Status: *([0-9A-Fa-f]{4})\b")
_EXPUNGED = 0x0008


class Span(NamedTuple):
    """Offsets of the From line, the first header byte, and the next From line or the end."""

    envelope: int
    start: int
    end: int


class Window(NamedTuple):
    """A range of an mbox that starts at `offset`, and the messages in it."""

    offset: int
    buffer: bytes
    spans: list[Span]


def is_mbox(head: bytes) -> bool:
    """Whether a file that starts so is an mbox, and not a text whose first word is From."""
    first = _FIRST_ENVELOPE.match(head)
    if first is None:
        return False
    top = b"\n\n" + head[first.end() : _LOOKAHEAD]
    return bool(_ENVELOPE.match(top, 2) or re.match(rb"\n\n%b%b" % (_REST, _KNOWN_FIELD), top))


def find_spans(buffer: bytes | mmap, start: int = 0) -> Iterator[Span]:
    """The messages from `start` on. Bytes before the first envelope belong to none."""
    return _find_settled_spans(buffer, start, len(buffer))


def extract_message(buffer: bytes | mmap, span: Span) -> bytes:
    """Return the start of the message as delivered: unquoted, and with no trailing separator."""
    raw = buffer[span.start : min(span.end, span.start + SCORED_BYTES)]
    if span.end - span.start <= SCORED_BYTES:
        if raw.endswith(b"\n\n"):
            raw = raw[:-1]
        elif raw.endswith(b"\n\r\n"):
            raw = raw[:-2]
    return _QUOTED_FROM.sub(b"\n", raw) if _ANY_QUOTED_FROM.search(raw) else raw


def extract_header(raw: bytes) -> bytes:
    """The header block of a message, or as much of it as is ever looked at."""
    blank = _BLANK_LINE.search(raw, 0, HEADER_BYTES)
    return raw[: blank.start() + 1 if blank else HEADER_BYTES]


def is_deleted(raw: bytes) -> bool:
    """Whether Thunderbird has deleted the message, and not yet compacted its folder."""
    if raw.find(b"X-Mozilla-Status:", 0, 1024) < 0:
        return False
    # It writes its own status on top. One below a Received field came from the sender.
    status = _MOZILLA_STATUS.search(extract_header(b"\n" + raw[:1100]).partition(b"\nReceived:")[0])
    return bool(status and int(status[1], 16) & _EXPUNGED)


def read_windows(read: Callable[[int], bytes]) -> Iterator[Window]:
    """Split a stream as `find_spans` would, in bounded memory. A huge message's span ends early."""
    buffer, offset, in_huge_message = b"", 0, False
    while True:
        chunk = read(max(WINDOW_BYTES, len(buffer)))
        buffer += chunk
        settled = len(buffer) - _LOOKAHEAD if chunk else len(buffer)
        spans = list(_find_settled_spans(buffer, 0, settled))
        consumed = spans[-1].end if spans else 0
        if in_huge_message and spans:
            in_huge_message = False
            del spans[0]
        if spans:
            yield Window(offset, buffer, spans)
        if not chunk:
            return
        buffer, offset = buffer[consumed:], offset + consumed
        if len(buffer) > (0 if in_huge_message else CONTENT_LENGTH_BYTES) + 4 * _LOOKAHEAD:
            if not in_huge_message:
                head = buffer[: SCORED_BYTES + _LOOKAHEAD]
                yield Window(offset, buffer, list(find_spans(head))[:1])
            # A placeholder envelope lets the search for the message's end go on from here.
            tail = b"From \n\n." + buffer[-2 * _LOOKAHEAD :]
            buffer, offset, in_huge_message = tail, offset + len(buffer) - len(tail), True


def _find_settled_spans(buffer: bytes | mmap, start: int, settled: int) -> Iterator[Span]:
    """Stop at the first message whose end could depend on bytes past `settled`."""
    first = _FIRST_ENVELOPE.match(buffer, start)
    envelope = first.end() if first else _find_next_envelope(buffer, start)
    while envelope < settled:
        start = buffer.find(b"\n", envelope) + 1 or len(buffer)
        end = _find_next_envelope(buffer, start)
        for declared in _find_declared_ends(buffer, start, end):
            if settled < min(declared + 4, len(buffer)):
                return
            if proven := _find_envelope_at(buffer, declared):
                end = max(end, proven)
                break
        if end > settled:
            return
        yield Span(envelope, start, end)
        envelope = end


def _find_next_envelope(buffer: bytes | mmap, start: int) -> int:
    match = _ENVELOPE.search(buffer, start)
    return match.start() if match else len(buffer)


def _find_declared_ends(buffer: bytes | mmap, start: int, end: int) -> Iterator[int]:
    """Where the body ends by Content-Length: as stated, or if LF has since become CRLF."""
    blank = _BLANK_LINE.search(buffer, start - 1, min(end, start + HEADER_BYTES))
    field = blank and _CONTENT_LENGTH.search(buffer, start - 1, blank.end())
    if not blank or not field or (length := int(field[1])) > CONTENT_LENGTH_BYTES:
        return
    yield blank.end() + length
    if b"\r" in blank[0] and length <= _RECOUNTED_BYTES:
        body = buffer[blank.end() : blank.end() + 2 * length].replace(b"\r\n", b"\n")
        yield blank.end() + length + body.count(b"\n", 0, length)


def _find_envelope_at(buffer: bytes | mmap, declared: int) -> int:
    """The envelope or end of file that proves a declared end true, or 0."""
    separator = _SEPARATOR.match(buffer, declared)
    if separator is None or declared > len(buffer):
        return 0
    end = separator.end()
    return end if end == len(buffer) or _ENVELOPE.match(buffer, end) else 0
