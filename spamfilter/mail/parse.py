"""Parse bytes into a `Message`. Malformed MIME is evidence, never an error."""

import functools
import re

from spamfilter.mail.body import read_body, read_text, read_unstructured
from spamfilter.mail.encoded_words import decode_subject, decode_words
from spamfilter.mail.filter_headers import remove_filter_headers, remove_subject_tag
from spamfilter.mail.layout import split_message
from spamfilter.mail.limits import HEADER_BYTES, LINE_CHARACTERS, TEXT_BYTES
from spamfilter.mail.message import Message
from spamfilter.mail.mime import CHARSET, build_part_header, parse_fields, split_fields
from spamfilter.support.charsets import decode_text, is_utf8
lazy from spamfilter.mail.attached import extract_reported_original

# Starts an ISO-2022-JP sequence.
_ESCAPE = 0x1B
_MAX_NESTED_REPORTS = 3


def parse_message(raw: bytes | str) -> Message:
    return parse_parts(*split_message(raw))


def parse_parts(header: bytes, body: bytes, reports_left: int = _MAX_NESTED_REPORTS) -> Message:
    """Parse the results of `split_message`. With an empty `body`, this parses only the header."""
    if not header:
        return Message(read=functools.partial(read_text, body))
    fields = raw_fields = parse_fields(header)
    needs_transcoding = not header.isascii() or _ESCAPE in header
    if needs_transcoding and (transcoded := _transcode_header(header, body)) != header:
        fields = parse_fields(transcoded)
    headers = remove_filter_headers(fields)
    root_header, original = build_part_header(headers), None
    if reports_left and root_header.media_type == "multipart/mixed":
        original = extract_reported_original(header, root_header, body)
    if original and len(original[0]) <= HEADER_BYTES // 4:
        message = parse_parts(*original, reports_left - 1)
    else:
        subject = ""
        if subjects := headers.get("subject"):
            subject = decode_subject(subjects[0][:LINE_CHARACTERS], header)
            headers["subject"] = [subject]
        read = functools.partial(read_body, header, root_header, body)
        message = Message(headers, remove_subject_tag(subject), header, read)
    message.stored_header = header, raw_fields
    return message


def parse_unstructured(raw: bytes | str) -> Message:
    """Parse with regular expressions alone, in linear time, after `parse_message` has failed.

    The result has the trait `mime:parse-failed`. For its identity, call `compute_identity(raw)`.
    """
    header, body = split_message(raw)
    headers = remove_filter_headers(split_fields(header.replace(b"\r", b"")))
    for name in headers.keys() & {"from", "subject"}:
        value = headers[name][0][:LINE_CHARACTERS]
        headers[name] = [decode_words(value.encode()) or value]
    subject = remove_subject_tag(headers.get("subject", [""])[0])
    return Message(headers, subject, header, functools.partial(read_unstructured, header, body))


def _transcode_header(header: bytes, body: bytes) -> bytes:
    """Convert raw bytes in `header` to UTF-8. Mail clients show them in the body's charset."""
    if header.isascii():
        return decode_text(header, "iso-2022-jp").encode()
    if is_utf8(header):
        return header
    lines = header.split(b"\n")
    indices = [index for index, line in enumerate(lines) if not (line.isascii() or is_utf8(line))]
    match = CHARSET.search((header + body[:TEXT_BYTES]).decode("latin-1"))
    label = match[1].lower() if match else ""
    if re.search("utf|ucs|unicode|2022|hz", label):
        label = ""  # These lines are valid in none of those.
    decoded = decode_text(b"\n".join(lines[index] for index in indices), label)
    for index, line in zip(indices, decoded.encode().split(b"\n"), strict=False):
        lines[index] = line
    return b"\n".join(lines)
