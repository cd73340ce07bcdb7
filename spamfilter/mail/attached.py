"""Extract attached messages, including the original inside a SpamAssassin report."""

import re
from collections.abc import Iterator

from spamfilter.mail.filter_headers import remove_filter_headers
from spamfilter.mail.layout import looks_like_mail, split_message
from spamfilter.mail.mime import (
    MimeSplitter,
    PartHeader,
    build_part_header,
    decode_body,
    parse_fields,
)
lazy from spamfilter.mail.addresses import parse_from_address
lazy from spamfilter.mail.authentication import has_external_hop

_MAX_CARRIER_PARTS = 5000
_SPAMASSASSIN_HOP = r"\s*from\s+localhost\s+by\s+\S+\s+with\s+spamassassin\b"


def iter_attached_messages(raw: bytes) -> Iterator[bytes]:
    """Yield each attached message in order, but not those that are attached to them in turn."""
    header, body = split_message(raw)
    pending = [
        MimeSplitter(_MAX_CARRIER_PARTS).split_body(
            build_part_header(remove_filter_headers(parse_fields(header))), body
        )
    ]
    while pending:
        part = pending.pop()
        is_named = part.header.filename.lower().endswith(".eml")
        if is_named or part.header.media_type in ("message/rfc822", "message/global"):
            if looks_like_mail(content := decode_body(part)[0]):
                yield content
        else:
            pending += reversed(part.children)


def extract_reported_original(
    header: bytes, root_header: PartHeader, body: bytes
) -> tuple[bytes, bytes] | None:
    """Return the original's header and body, if the receiving server wrapped it in a report.

    Anyone can send such a report, with spam as its text and a harmless original. But theirs
    has an external hop after the SpamAssassin one.
    """
    parts = MimeSplitter(3).split_body(root_header, body).children
    if len(parts) != 2 or parts[0].header.media_type != "text/plain":
        return None
    if not re.search(r'(?i)x-spam-type\s*=\s*"?original', parts[1].header.content_type):
        return None
    original = split_message(decode_body(parts[1])[0])
    if not original[0] or has_external_hop(header, above=_SPAMASSASSIN_HOP):
        return None
    return original if parse_from_address(header) == parse_from_address(original[0]) else None
