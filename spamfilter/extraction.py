"""Bytes to tokens and sender data, in isolation, with a fallback for a parse that fails."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple
lazy import hashlib

from spamfilter.config import TokenChoices
from spamfilter.policy.sender import Sender, extract_sender
from spamfilter.support.isolation import LimitError, call_guarded, call_isolated, map_guarded
from spamfilter.tokens.lines import TokenGroups
from spamfilter.tokens.settings import TokenSettings, resolve_settings
lazy from spamfilter.mail.identity import compute_identity, compute_parsed_identity
lazy from spamfilter.mail.layout import split_message
lazy from spamfilter.mail.message import Message
lazy from spamfilter.mail.parse import parse_parts, parse_unstructured
lazy from spamfilter.tokens.tokenizer import Tokenizer

FALLBACK_CPU_SECONDS = 0.3
FALLBACK_BYTES = 512 * 1024
_SAMPLE_HEADER = b"""Received: from mx.a.example (mx.a.example [192.0.2.1]) by b.example
Authentication-Results: b.example; dmarc=pass header.from=a.example
From: A <a@a.example>
Subject: Notes
Content-Type: text/%b; charset=utf-8

%b"""
_SAMPLE_BODIES = (
    (b"plain", b"notes at https://a.example/"),
    (b"html", b"<a href='https://a.example/'>notes</a>"),
    (b"html", b"<style>.a { color: red }</style><p class=a style='color: red'>notes"),
)


class TokenizedMessage(NamedTuple):
    """All that classifying and training need of a message, as plain data."""

    token_groups: TokenGroups
    # Empty unless it was requested.
    identity: bytes = b""
    from_header: str = ""
    subject: str = ""
    sender: Sender = Sender()
    # Why the tokens come from the header and raw text alone, or "".
    parse_error: str = ""
    # Whether these are the textbook model's tokens, whose counts are stored under other keys.
    textbook: bool = False


def tokenize_messages(
    raws: Sequence[bytes | str], settings: TokenSettings, *, identified: bool = True
) -> list[TokenizedMessage]:
    """Every message gets a result, whatever its parse does. `identified` requests identities."""
    return call_isolated(_tokenize_all, raws, settings, identified)


@functools.lru_cache(maxsize=8)
def get_tokenizer(settings: TokenSettings) -> Tokenizer:
    return Tokenizer(settings)


def warm_up() -> Iterator[TokenizedMessage]:
    """Load the modules and tables that ordinary mail needs, in steps, the commonest first."""
    settings = resolve_settings(TokenChoices())
    for body in _SAMPLE_BODIES:
        yield from _tokenize_all([_SAMPLE_HEADER % body], settings, identified=False)


def _tokenize_all(
    raws: Sequence[bytes | str], settings: TokenSettings, identified: bool
) -> list[TokenizedMessage]:
    tokenizer = get_tokenizer(settings)
    results = map_guarded(_tokenize_structured, raws, tokenizer, identified)
    return [
        _tokenize_after_failure(raw, tokenizer)._replace(parse_error=str(result))
        if isinstance(result, LimitError)
        else result
        for raw, result in zip(raws, results, strict=True)
    ]


def _tokenize_structured(
    raws: Sequence[bytes | str], tokenizer: Tokenizer, identified: bool
) -> list[TokenizedMessage]:
    # One stage at a time for all messages keeps its code and tables in the CPU's cache.
    headers, bodies = zip(*map(split_message, raws), strict=True)
    messages = list(map(parse_parts, headers, bodies))
    identities = (
        list(map(compute_parsed_identity, messages, bodies)) if identified else [b""] * len(raws)
    )
    return _tokenize_parsed(messages, bodies, identities, tokenizer)


def _tokenize_after_failure(raw: bytes | str, tokenizer: Tokenizer) -> TokenizedMessage:
    """Use the header and raw text or, if even that fails, nothing but the failure itself."""
    try:
        identity = call_guarded(compute_identity, raw, cpu_seconds=FALLBACK_CPU_SECONDS)
    except LimitError:
        data = raw if isinstance(raw, bytes) else raw.encode(errors="replace")
        identity = hashlib.sha256(data).digest()[:16]
    try:
        return call_guarded(
            _tokenize_unstructured, raw, tokenizer, identity, cpu_seconds=FALLBACK_CPU_SECONDS
        )
    except LimitError:
        return _tokenize_unstructured(b"", tokenizer, identity)


def _tokenize_unstructured(
    raw: bytes | str, tokenizer: Tokenizer, identity: bytes
) -> TokenizedMessage:
    message = parse_unstructured(raw[:FALLBACK_BYTES])
    return _tokenize_parsed([message], [b""], [identity], tokenizer)[0]


def _tokenize_parsed(
    messages: Sequence[Message],
    bodies: Sequence[bytes],
    identities: Sequence[bytes],
    tokenizer: Tokenizer,
) -> list[TokenizedMessage]:
    all_groups, textbook = tokenizer.extract_groups(messages), tokenizer.settings.textbook
    senders = list(map(extract_sender, messages, bodies))
    results = []
    for message, groups, identity, sender in zip(
        messages, all_groups, identities, senders, strict=True
    ):
        fields = message.get_header("from"), message.get_header("subject")
        results.append(TokenizedMessage(groups, identity, *fields, sender, "", textbook))
    return results
