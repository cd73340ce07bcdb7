"""Split a body into its tree of MIME parts, within limits on their number and depth."""

import binascii
import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from fast_mail_parser import ParseError, parse_email_tree

from spamfilter.mail.encoded_words import limit_encoded_words
from spamfilter.mail.filter_headers import remove_filter_headers
from spamfilter.mail.layout import FIELD_VALUE, count_byte
from spamfilter.mail.limits import (
    HEADER_BYTES,
    LINE_CHARACTERS,
    MAX_HEADER_ENCODED_WORDS,
    MAX_MULTIPART_DEPTH,
    MAX_PART_ENCODED_WORDS,
    MAX_PARTS,
    TEXT_BYTES,
)
from spamfilter.mail.message import Headers

CHARSET = re.compile(r"""charset\s*+=\s*+["']?([\w.:-]{1,30})""", re.IGNORECASE)

_BOUNDARY = re.compile(r';\s*+boundary\s*+=\s*+(?:"([^"]++)"|([^;]++))', re.IGNORECASE)
BLANK_LINE = re.compile(rb"\n\r?\n")
_FOLD = re.compile(r"\n[ \t]++")
_PLAIN_BYTES = b"\t\n" + bytes(range(ord(" "), ord("~") + 1))
_MIME_FIELD_NAMES = (
    "content-type", "content-transfer-encoding", "content-disposition", "content-id",
)  # fmt: skip
# Lines of one word each, and an optional final group that has text after it.
_BASE64_LINES = rb"\s*+(?:[A-Za-z0-9+/][!-~]*+[ \t\r]*+(?:\n|\Z))*+(?:[A-Za-z0-9+/]*+=++)?"
_NOT_BASE64 = bytes(range(256)).translate(None, binascii.BASE64_ALPHABET + b"=")
_MAX_BASE64_SEGMENTS = 1000
_MAX_EXTENDED_PARAMETERS = 500
# No field starts with "--", so a failed match stops at the next delimiter line.
_FIELD = rb"\w[!-9;-~]*+:%b\n" % FIELD_VALUE
_MESSAGE_TYPE = rb"content-type:\s*+message/"
_TEXT_PART = (
    rb"(?i)\n--.*+\n(?:(?:(?!%(message)b)%(field)b)*+(?=%(message)b)(?:%(field)b)++\r?\n)*+"
    rb"((?:(?!content-type:\s*+(?!text/))%(field)b)*+)(?!%(field)b)\s*+((?!--).++(?:\n++(?!--).++)*+)"
) % {b"message": _MESSAGE_TYPE, b"field": _FIELD}


class PartHeader(NamedTuple):
    """The MIME fields of a part. `content_type` is the whole value, with its parameters."""

    content_type: str
    media_type: str
    charset: str
    transfer_encoding: str
    is_attachment: bool
    content_id: str
    filename: str


class Part(NamedTuple):
    header: PartHeader
    # Still transfer-encoded.
    body: memoryview
    children: list[Part]


def parse_fields(header: bytes, max_words: int = MAX_HEADER_ENCODED_WORDS) -> Headers:
    """Return the decoded values by field name as sent. Stored identities depend on the result."""
    plain = header.replace(b"\r\n", b"\n") if b"\r" in header else header
    # With nothing to decode, splitting gives the native parser's result in 60% of its time.
    if (b"?" not in plain or b"=?" not in plain) and not plain.translate(None, _PLAIN_BYTES):
        return split_fields(plain)
    header = limit_encoded_words(header, max_words)
    # Its time is quadratic in RFC 2231 parameters. Under another name they are only text.
    if count_byte(header, b"*") <= _MAX_EXTENDED_PARAMETERS:
        return _parse_natively(header)[0]
    fields = _parse_natively(re.sub(rb"(?im)^content-", b"\\g<0>\0", header))[0]
    return {name.replace("\0", ""): values for name, values in fields.items()}


def exceeds_header_limits(header: bytes) -> bool:
    """Return whether `header` was truncated, or `parse_fields` leaves part of it undecoded."""
    if b"?" in header and header.count(b"=?") > MAX_HEADER_ENCODED_WORDS:
        return True
    return len(header) >= HEADER_BYTES or count_byte(header, b"*") > _MAX_EXTENDED_PARAMETERS


def split_fields(header: bytes) -> Headers:
    """Return the unfolded values by field name, for a `header` whose lines end in LF."""
    fields: Headers = {}
    # A fold becomes a space even at the start of a value, so CR stands for it until then.
    for line in _FOLD.sub("\r", header.decode(errors="replace")).split("\n"):
        name, colon, value = line.partition(":")
        value = value.lstrip(" \t").replace("\r", " ")
        if name in fields:
            fields[name].append(value)
        elif colon:
            fields[name] = [value]
    return fields


def _parse_natively(header: bytes) -> tuple[Headers, str]:
    """Return the fields and the file name. The parser gets no body, as it recurses on it."""
    try:
        root = parse_email_tree(header + b"\n", mode="lazy")
    except ParseError:
        return {}, ""
    return root.headers, root.filename


@functools.lru_cache(maxsize=1 << 9)
def parse_part_header(header: bytes) -> PartHeader:
    return build_part_header(remove_filter_headers(parse_fields(header, MAX_PART_ENCODED_WORDS)))


def build_part_header(fields: Headers) -> PartHeader:
    """Interpret the MIME fields among `fields`, whose names are in lower case."""
    content_type, encoding, disposition, content_id = [
        fields[name][0] if name in fields else "" for name in _MIME_FIELD_NAMES
    ]
    filename = ""
    if "name" in (content_type + disposition).lower():
        lines = f"Content-Type: {content_type}", f"Content-Disposition: {disposition}"
        header = "".join(" ".join(line[:LINE_CHARACTERS].split()) + "\n" for line in lines)
        filename = _parse_natively(limit_encoded_words(header.encode(), MAX_PART_ENCODED_WORDS))[1]
    charset = CHARSET.search(content_type)
    return PartHeader(
        content_type,
        content_type.partition(";")[0].strip()[:100].lower() or "text/plain",
        charset[1].lower() if charset else "",
        encoding.lower(),
        disposition.partition(";")[0].strip().lower() == "attachment",
        content_id.strip("<> "),
        filename,
    )


class MimeSplitter:
    """Splits one message and those attached to it, which share a limit of `max_parts`."""

    def __init__(self, max_parts: int = MAX_PARTS) -> None:
        # A token for each limit that was exceeded.
        self.traits: set[str] = set()
        self._parts_left = max_parts
        self._salvaged_parts_left = MAX_PARTS

    def split_body(self, header: PartHeader, body: bytes) -> Part:
        """Return the root part. `body` starts with the blank line after the header, if any."""
        start = body.startswith(b"\n") + 2 * body.startswith(b"\r\n")
        return self._build_part(header, body, start, len(body), 0)

    def salvage_parts(self, data: bytes) -> list[Part]:
        """Find the non-empty text parts at any depth of `data`, in one pass."""
        matches = list(itertools.islice(find_text_parts(data), self._salvaged_parts_left))
        self._salvaged_parts_left -= len(matches)
        return [
            Part(self._parse_limited_header(header), memoryview(body), [])
            for header, body in matches
        ]

    def _build_part(
        self, header: PartHeader, data: bytes, start: int, end: int, depth: int
    ) -> Part:
        part = Part(header, memoryview(data)[start:end], [])
        if not header.media_type.startswith("multipart/"):
            return part
        if not (boundary := _BOUNDARY.search(header.content_type)):
            return part
        delimiter = b"\n--" + (boundary[1] or boundary[2].strip())[:200].encode()
        index = data.find(delimiter, max(start - 1, 0), end)
        if start == 0 and data.startswith(delimiter[1:]):
            index = -1
        elif index < 0:
            return part
        while index < end and not data.startswith(b"--", index + len(delimiter)):
            if (line_end := data.find(b"\n", index + len(delimiter), end)) < 0:
                break
            if self._parts_left <= 0 or depth >= MAX_MULTIPART_DEPTH:
                self.traits.add("limit:mime-parts")
                part.children.extend(self.salvage_parts(data[line_end + 1 : end]))
                break
            self._parts_left -= 1
            index = data.find(delimiter, line_end, end)
            index = end if index < 0 else index
            child_end = index - (data[index - 1] == ord("\r"))
            blank_line = BLANK_LINE.search(data, line_end, min(index + 1, end))
            header_end, body_start = blank_line.span() if blank_line else (child_end, child_end)
            child_header = self._parse_limited_header(data[line_end + 1 : header_end + 1])
            if header.media_type == "multipart/digest" and not child_header.content_type:
                child_header = child_header._replace(media_type="message/rfc822")
            child = self._build_part(child_header, data, body_start, child_end, depth + 1)
            part.children.append(child)
        return part

    def _parse_limited_header(self, header: bytes) -> PartHeader:
        if len(header) > 2 * LINE_CHARACTERS:
            self.traits.add("limit:part-header")
            header = select_mime_fields(header)
        return parse_part_header(header.lstrip())


def select_mime_fields(header: bytes) -> bytes:
    """Return the first of each MIME field. Of a long one, only the parameters that are used."""
    header, selected = b"\n" + header, []
    lower_case = header.lower()
    for name in _MIME_FIELD_NAMES:
        start = lower_case.find(b"\n%b:" % name.encode()) + 1
        if start and (match := re.compile(FIELD_VALUE).match(header, start)):
            pieces = [match[0].partition(b";")[0]]
            for parameter in (b"boundary", b"charset", b"name"):
                if value := re.search(rb"(?i)%b\s*+=[^;]*+" % parameter, match[0]):
                    pieces.append(value[0])
            selected.append(b";".join(b" ".join(piece.split(None, 20))[:200] for piece in pieces))
    return b"\n".join([*selected, b""])


def find_text_parts(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the header and body of each text part in `data`, which starts with a header."""
    return ((match[1], match[2]) for match in re.finditer(_TEXT_PART, b"\n--\n" + data))


def decode_body(part: Part) -> tuple[bytes, bool]:
    """Undo the transfer encoding of `part`. The second result is whether it was corrupt."""
    encoding = part.header.transfer_encoding
    if "base64" in encoding:
        field = b"Content-Transfer-Encoding: base64\n\n"
    elif "quoted-printable" in encoding:
        field = b"Content-Transfer-Encoding: quoted-printable\n\n"
    else:
        return decode_leniently(bytes(part.body), encoding), False
    try:
        return parse_email_tree(field + part.body, mode="lazy").content or b"", False
    except ParseError:
        return decode_leniently(bytes(part.body), encoding), True


def decode_leniently(body: bytes, transfer_encoding: str) -> bytes:
    """Decode without the native parser. Text after base64 data, such as a footer, is kept."""
    if "uue" in transfer_encoding:
        lines = re.findall(rb"(?m)^[!-M][ -`]{4,60}+\r?$", body[: 2 * TEXT_BYTES])
        return b"".join(map(_decode_uuencoded_line, lines)) or body
    if "base64" not in transfer_encoding:
        return binascii.a2b_qp(body) if "quoted-printable" in transfer_encoding else body
    match = re.match(_BASE64_LINES, body)
    end = match.end() if match else 0
    data = body[:end].translate(None, _NOT_BASE64)
    segments = data.replace(b"=", b" ").split(None, _MAX_BASE64_SEGMENTS)[:_MAX_BASE64_SEGMENTS]
    # A single final character encodes no byte.
    complete = (segment[:-1] if len(segment) % 4 == 1 else segment for segment in segments)
    return (
        b"".join(binascii.a2b_base64(segment + b"==") for segment in complete) + b"\n" + body[end:]
    )


def _decode_uuencoded_line(line: bytes) -> bytes:
    # The first character gives the byte count. `a2b_uu` rejects padding beyond it.
    return binascii.a2b_uu(line[: 1 + ((line[0] - ord(" ")) * 4 + 2) // 3])
