"""Campaigns: messages that several users of a server report. The shared model counts them."""

import heapq
import json
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from spamfilter.model.history import PASS, Correction, SenderInfo
from spamfilter.tokens.lines import TokenLine, hash_tokens
from spamfilter.verdict import LABELS, Label
lazy from spamfilter.model.stores.base import Update

CAMPAIGN_SECONDS = 7 * 24 * 3600
# A sketch is the smallest hashes of a text's tokens, and estimates the similarity of two texts.
_SKETCH_SIZE = 48
_MIN_TOKENS = 6
_MIN_SIMILARITY = 0.6
# Near copies share one of their few smallest hashes, so reports are indexed by those. A fixed
# number of buckets bounds what expired reports leave behind.
_INDEX_SIZE = 4
_BUCKET_COUNT = 4096
_MAX_BUCKET_REPORTS = 200


class Report(NamedTuple):
    """A user's correction. It is stored by position."""

    user: str
    identity: str
    time: float
    is_authenticated: bool
    sketch: list[int]


def compute_sketch(line: TokenLine) -> list[int]:
    words = (token for token in line.split() if b":" not in token or token.startswith(b"subject:"))
    hashes = set(hash_tokens(b" ".join(words)))
    return heapq.nsmallest(_SKETCH_SIZE, hashes) if len(hashes) >= _MIN_TOKENS else []


def list_campaign_keys(sketch: list[int]) -> list[str]:
    return [f"campaign:{value % _BUCKET_COUNT}" for value in sketch[:_INDEX_SIZE]]


def count_reporters(sketch: list[int], entries: Mapping[str, bytes], status: str) -> int:
    """Return how many users have recently reported a near copy of the text with this `sketch`."""
    reports = _find_similar_reports(sketch, entries)
    # Phishing copies real mail, and reporting the copy must not condemn the original.
    return len({report.user for report in reports if report.is_authenticated or status != PASS})


def is_rescued(sketch: list[int], entries: Mapping[str, bytes], status: str) -> bool:
    """Return whether the personal model with these `entries` has a recent rescue of a near copy."""
    rescues = _find_similar_reports(sketch, entries)
    # Likewise, rescuing the original must not exempt the copy.
    return any(status == PASS or not rescue.is_authenticated for rescue in rescues)


def save_reports(
    update: Update, corrections: Iterable[Correction], user: str, label: Label
) -> None:
    """Record a `user`'s corrections to `label`, and withdraw those that are undone or reversed.

    Those to spam belong in the shared model, and those to ham in the user's personal model.
    """
    for record, is_added in corrections:
        sketch = compute_sketch(record.decompress_tokens()[0])
        is_authenticated = SenderInfo.parse(record.sender_info).status == PASS
        report = Report(user, record.identity[:8].hex(), time.time(), is_authenticated, sketch)
        keys = list_campaign_keys(sketch)
        stored = update.get_entries(keys)
        for key in keys:
            reports = [
                other for other in _parse_reports(stored.get(key)) if other[:2] != report[:2]
            ]
            if is_added and LABELS[record.class_index] == label:
                reports.append(report)
            value = json.dumps(reports[-_MAX_BUCKET_REPORTS:], separators=(",", ":"))
            update.set_entries({key: value.encode() if reports else None})


def _find_similar_reports(sketch: list[int], entries: Mapping[str, bytes]) -> list[Report]:
    reports = (r for key in list_campaign_keys(sketch) for r in _parse_reports(entries.get(key)))
    return [r for r in reports if _estimate_similarity(sketch, r.sketch) >= _MIN_SIMILARITY]


def _parse_reports(value: bytes | None) -> list[Report]:
    reports = map(Report._make, json.loads(value or "[]"))
    return [report for report in reports if report.time > time.time() - CAMPAIGN_SECONDS]


def _estimate_similarity(first: list[int], second: list[int]) -> float:
    """Estimate the Jaccard index from the smallest hashes of the union."""
    union = sorted({*first, *second})[:_SKETCH_SIZE]
    return len(set(union).intersection(first, second)) / len(union)
