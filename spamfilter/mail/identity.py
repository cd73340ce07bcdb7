"""Compute the hash that is equal for two copies of a message.

Models and scan state store identities, so no change here may alter any message's.
"""

import functools
import hashlib
import itertools

from spamfilter.mail.encoded_words import decode_subject
from spamfilter.mail.filter_headers import normalize_field_name, remove_subject_tag
from spamfilter.mail.layout import split_message
from spamfilter.mail.limits import LINE_CHARACTERS
from spamfilter.mail.message import Headers, Message
from spamfilter.mail.mime import parse_fields

# Delivering a stored message again, as formail does to convert a mailbox, adds these.
_UNSTABLE_FIELDS = ("return-path", "delivered-to", "x-original-to")
# Line ends, folding and mbox's ">From" quoting all change when mail is moved.
_UNSTABLE_BYTES = b"\r\n\t >"
# Far enough inside what readers load that no change of line ends moves what it covers.
_HASHED_BODY_BYTES = 64 * 1024
_SEARCHED_BODY_BYTES = 4 * _HASHED_BODY_BYTES


def compute_identity(raw: bytes | str) -> bytes:
    header, body = split_message(raw)
    return _compute_digest(header, parse_fields(header), body)


def compute_parsed_identity(message: Message, body: bytes) -> bytes:
    """Return `compute_identity`'s result for a message that is already parsed."""
    return _compute_digest(*message.stored_header, body)


def _compute_digest(header: bytes, fields: Headers, body: bytes) -> bytes:
    subject_name, names = _select_hashed_names(tuple(fields))
    subject = fields[subject_name][0][:LINE_CHARACTERS] if subject_name else ""
    subject = subject and remove_subject_tag(decode_subject(subject, header))
    values = "".join([subject, *itertools.chain.from_iterable(map(fields.__getitem__, names))])
    digest = hashlib.sha256(values.encode().translate(None, _UNSTABLE_BYTES))
    start, remaining = 0, _HASHED_BODY_BYTES
    while remaining and start < min(len(body), _SEARCHED_BODY_BYTES):
        end = min(start + max(remaining, 4096), _SEARCHED_BODY_BYTES)
        stable = body[start:end].translate(None, _UNSTABLE_BYTES)[:remaining]
        digest.update(stable)
        start, remaining = end, remaining - len(stable)
    return digest.digest()[:16]


@functools.lru_cache(maxsize=1 << 11)
def _select_hashed_names(raw_names: tuple[str, ...]) -> tuple[str, list[str]]:
    """Return the subject's name and the others. Of names that differ in case, the last counts."""
    names = dict(zip(map(normalize_field_name, raw_names), raw_names, strict=True))
    for name in ("", *_UNSTABLE_FIELDS):
        names.pop(name, None)
    return names.pop("subject", ""), list(names.values())
