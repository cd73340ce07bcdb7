"""The filter's work over whole mailboxes, streamed in input order."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spamfilter.engine import FilterEngine
from spamfilter.model.scoring import Explanation
from spamfilter.pipeline import BatchClassifier, create_records
from spamfilter.readers.items import Batch, Item, Skipped
from spamfilter.support.isolation import map_in_workers
from spamfilter.verdict import Label, Verdict
lazy from spamfilter.model.records import Record
lazy from spamfilter.tokens.tokenizer import Tokenizer

# Below both of these, starting several workers takes longer than it saves.
MIN_PARALLEL_BYTES = 6 * 1024 * 1024
MIN_PARALLEL_BATCHES = 8
MAX_WORKERS = 8

type _Origin = tuple[str, int, Label | None, str, str | int | None]


class ProcessedMessage[Result](NamedTuple):
    """Where a message came from, and the result of the work on it."""

    source: str
    position: int
    label: Label | None
    folder: str
    result: Result
    id: str | int | None = None


def process_batches[Result](
    work: Callable[[list[Item]], Iterable[Result]], batches: Iterable[Batch]
) -> Iterator[ProcessedMessage[Result] | Skipped]:
    """`work` returns one result for each item of a batch, perhaps in another process."""

    # Plain tuples pickle several times as fast as named ones.
    def process_batch(batch: Batch) -> tuple[list[_Origin | Skipped], list[Result]]:
        entries = list(batch.read())
        origins = [
            (entry.source, entry.position, entry.label, entry.folder, entry.id)
            if isinstance(entry, Item)
            else entry
            for entry in entries
        ]
        return origins, list(work([entry for entry in entries if isinstance(entry, Item)]))

    batches, is_large = _peek_job_size(batches)
    worker_count = min(os.process_cpu_count() or 1, MAX_WORKERS) if is_large else 0
    for origins, batch_results in map_in_workers(process_batch, batches, worker_count):
        results = iter(batch_results)
        for origin in origins:
            yield (
                origin
                if isinstance(origin, Skipped)
                else ProcessedMessage(*origin[:4], next(results), origin[4])
            )


def classify_batches(
    spam_filter: FilterEngine, batches: Iterable[Batch]
) -> Iterator[ProcessedMessage[Verdict] | Skipped]:
    batches, classifier = _select_classifier(spam_filter, batches)
    return process_batches(lambda items: classifier.classify_many([i.raw for i in items]), batches)


def explain_batches(
    spam_filter: FilterEngine, batches: Iterable[Batch], render: Callable[[Item, Explanation], str]
) -> Iterator[ProcessedMessage[str] | Skipped]:
    """`render` runs in the workers, as it takes longer than the explanation itself."""
    batches, classifier = _select_classifier(spam_filter, batches)
    return process_batches(
        lambda items: map(render, items, classifier.explain_many([i.raw for i in items])), batches
    )


def build_records(
    tokenizer: Tokenizer, batches: Iterable[Batch]
) -> Iterator[ProcessedMessage[Record] | Skipped]:
    """Labelled messages, ready for `FilterEngine.learn_records`."""

    def create_batch_records(items: list[Item]) -> list[Record]:
        return create_records([(item.raw, item.label) for item in items if item.label], tokenizer)

    return process_batches(create_batch_records, batches)


def _select_classifier(
    spam_filter: FilterEngine, batches: Iterable[Batch]
) -> tuple[Iterator[Batch], FilterEngine | BatchClassifier]:
    """Return the same batches, and a classifier that their workers can use."""
    batches, is_large = _peek_job_size(batches)
    return batches, BatchClassifier(spam_filter.load_classifier()) if is_large else spam_filter


def _peek_job_size(batches: Iterable[Batch]) -> tuple[Iterator[Batch], bool]:
    """Return the same batches, and whether they are enough for several workers."""
    stream, peeked, size = iter(batches), [], 0
    for batch in stream:
        peeked.append(batch)
        size += batch.size
        if len(peeked) > 1 and (size >= MIN_PARALLEL_BYTES or len(peeked) >= MIN_PARALLEL_BATCHES):
            return itertools.chain(peeked, stream), True
    return iter(peeked), False
