"""Splice a verdict into a message's bytes, and take it out again.

A message is never parsed and written back, which would refold its headers and break DKIM.
"""

import codecs
import math
import re

from spamfilter.errors import InputError
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.verdict import Cutoffs, ReasonCode, Verdict
lazy from spamfilter.mail.filter_headers import has_spam_verdict

REQUIRED_POINTS = 5.0
MAX_POINTS = 99.9

_ENVELOPE = re.compile(rb"[\r\n]*+(?<!\r)From (?![ \t]*:)[^\n]*\n")
_BLANKS_BEFORE_A_FIELD = re.compile(rb"[\r\n]++(?<=\n)(?=[!-9;-~]+:)")
_FOLD_END = rb"\n(?![ \t])"
_BLANK_LINE = re.compile(rb"\n\r?\n")
_SCORE = rb", score=[-0-9.]+ required=[0-9.]+\r?\n"
_VERDICT_LINE = rb"X-Spamfilter: (spam|unsure|ham); probability=([01]\.[0-9]+)\r?\n"
# Stored mail may have "X-Spam-Flag: NO", which the first release wrote.
_FULL_BLOCK = (
    rb"(?m)^(?:X-Spam-Flag: YES\r?\nX-Spam-Status: Yes|(?:X-Spam-Flag: NO\r?\n)?X-Spam-Status: No)"
    + (_SCORE + _VERDICT_LINE)
)
# Anyone else's field that has the name of one that we write gains "-Prev". So does one that has it
# already, which makes untagging exact.
_FILTER_NAME = rb"(?i:X-Spamfilter)(?=(?:-Prev)*[ \t]*:)"
_SPAMASSASSIN_NAMES = rb"(?i:X-Spam)(?=(?:-Prev)*(?i:-Flag|-Status)[ \t]*:)"
_SHADOW_NAMES = rb"(?m)^(%b)" % _FILTER_NAME
_FULL_NAMES = rb"(?m)^(%b|%b)" % (_FILTER_NAME, _SPAMASSASSIN_NAMES)


def compute_points(verdict: Verdict, cutoffs: Cutoffs) -> float:
    """The score on SpamAssassin's scale, to one decimal: 5.0 or more exactly for spam."""
    margin = verdict.score - math.log(cutoffs.spam / (1 - cutoffs.spam))
    if verdict.is_spam:
        lowest, highest = REQUIRED_POINTS, MAX_POINTS
    else:
        # Where the score was overruled, it must not trip a rule with a lower threshold either.
        is_scored = verdict.reason_code is ReasonCode.SCORE
        lowest, highest = -MAX_POINTS, REQUIRED_POINTS - 0.1 if is_scored else 0.0
    return round(min(max(REQUIRED_POINTS + margin, lowest), highest), 1) or 0.0


def tag(raw: bytes, verdict: Verdict, cutoffs: Cutoffs, *, shadow: bool = False) -> bytes:
    """Put the verdict at the top of the header block, in place of any earlier one of ours.

    With `shadow`, only X-Spamfilter is added, and the fields that rules act on stay as they are.
    The same goes for a message that is flagged as spam, if the model is too untrained to classify.

    `raw` is a message, or any start of one that holds the whole header block. UTF-16 is returned
    as it is: no mail program reads headers in it, and ASCII lines would garble it.
    """
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw
    shadow = shadow or (verdict.is_untrained and has_spam_verdict(extract_header(raw)))
    if not (shadow and re.search(_FULL_BLOCK, extract_header(raw))):
        raw = untag(raw)
    lines = _convert_cr_to_lf(raw)
    start, end = find_header_span(lines)
    first_end = lines.find(b"\n", start)
    newline = b"\r\n" if first_end > 0 and lines[first_end - 1] == ord("\r") else b"\n"
    header = _format_verdict_fields(verdict, cutoffs, shadow).replace(b"\n", newline)
    header += re.sub(_SHADOW_NAMES if shadow else _FULL_NAMES, rb"\1-Prev", lines[start:end])
    return _splice(raw, start, end, header)


def tag_head(head: bytes, verdict: Verdict, cutoffs: Cutoffs, *, shadow: bool = False) -> bytes:
    """Tag a message's first SCORED_BYTES, unless more header, perhaps forged, may follow them."""
    if len(head) >= SCORED_BYTES and find_header_span(_convert_cr_to_lf(head))[1] == len(head):
        raise InputError(f"the message's header is over {SCORED_BYTES >> 20} MiB long")
    return tag(head, verdict, cutoffs, shadow=shadow)


def untag(raw: bytes) -> bytes:
    """The message as it was before `tag`, even if more headers have since been put on top."""
    lines = _convert_cr_to_lf(raw)
    start, end = find_header_span(lines)
    if lines.find(b"X-Spamfilter: ", start, end) < 0:
        return raw
    for block, names in (_FULL_BLOCK, _FULL_NAMES), (b"(?m)^" + _VERDICT_LINE, _SHADOW_NAMES):
        header, count = re.subn(block, b"", lines[start:end])
        if count:
            return _splice(raw, start, end, re.sub(names + b"-Prev", rb"\1", header))
    return raw


def is_verdict_field(field: bytes) -> bool:
    """Whether tagging may rename or replace this header field."""
    return re.match(_FULL_NAMES, field) is not None


def read_tagged_verdict(raw: bytes) -> tuple[str, float] | None:
    """The label and the probability that a message was tagged with, if it was."""
    match = re.search(b"(?m)^" + _VERDICT_LINE, extract_header(raw))
    return match and (match[1].decode(), float(match[2]))


def extract_header(raw: bytes) -> bytes:
    """The header block, with a line feed at the end of each line."""
    lines = _convert_cr_to_lf(raw)
    return lines[slice(*find_header_span(lines))]


def find_header_span(raw: bytes) -> tuple[int, int]:
    """Where a new header belongs, and where the blank line is (or else the end of `raw`)."""
    start = len(codecs.BOM_UTF8) if raw.startswith(codecs.BOM_UTF8) else 0
    for preamble in _ENVELOPE, _BLANKS_BEFORE_A_FIELD:
        if match := preamble.match(raw, start):
            start = match.end()
    # An indented first line stays first, or it would become part of our last header.
    if raw.startswith((b" ", b"\t"), start) and (match := re.compile(_FOLD_END).search(raw, start)):
        start = match.end()
    if raw.startswith((b"\n", b"\r\n"), start):
        return start, start
    blank = _BLANK_LINE.search(raw, start)
    return start, blank.start() + 1 if blank else len(raw)


def _format_verdict_fields(verdict: Verdict, cutoffs: Cutoffs, shadow: bool) -> bytes:
    block = f"X-Spamfilter: {verdict.label}; probability={verdict.probability:.3f}\n"
    if not shadow:
        # Only spam has the flag: spamass-milter takes any X-Spam-Flag for spam, even "NO".
        flag, answer = ("X-Spam-Flag: YES\n", "Yes") if verdict.is_spam else ("", "No")
        score = f"score={compute_points(verdict, cutoffs)} required={REQUIRED_POINTS}"
        block = f"{flag}X-Spam-Status: {answer}, {score}\n{block}"
    return block.encode()


def _ends_lines_with_cr(raw: bytes) -> bool:
    return b"\n" not in raw and b"\r" in raw


def _convert_cr_to_lf(raw: bytes) -> bytes:
    return raw.replace(b"\r", b"\n") if _ends_lines_with_cr(raw) else raw


def _splice(raw: bytes, start: int, end: int, header: bytes) -> bytes:
    if _ends_lines_with_cr(raw):
        header = header.replace(b"\n", b"\r")
    return b"".join((raw[:start], header, memoryview(raw)[end:]))
