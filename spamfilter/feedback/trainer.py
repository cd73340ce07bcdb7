"""The one writer of feedback to the model. Callers record each `previous_label` for `undo`."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from spamfilter.bulk import jobs
from spamfilter.engine import FilterEngine
from spamfilter.extraction import TokenizedMessage
from spamfilter.feedback.events import Feedback
from spamfilter.feedback.rules import check_feedback
from spamfilter.model.records import Record
from spamfilter.readers.items import Item, pack_batches
from spamfilter.verdict import Label, StoredLabel, Verdict


class TrainingExample(NamedTuple):
    """Feedback with its message, and the filter's verdict and label before training."""

    feedback: Feedback
    raw: bytes
    verdict: Verdict
    stored_label: StoredLabel | None

    @property
    def previous_label(self) -> str:
        return encode_label(self.stored_label)

    @property
    def changes_model(self) -> bool:
        feedback, stored = self.feedback, self.stored_label
        if feedback.label is None or stored is None:
            return feedback.label is not None
        if stored.corrected:
            return feedback.is_correction and stored.label != feedback.label
        return feedback.is_correction or stored.label != feedback.label


class RevertedMessage(NamedTuple):
    """A message's record from before its training was reverted, and its verdict afterwards."""

    record: Record
    verdict: Verdict


def encode_label(stored: StoredLabel | None) -> str:
    """Return the stored form of a label: JSON `[label, corrected, excluded]`, or `null`."""
    return json.dumps(stored and [stored.label, stored.corrected, stored.excluded])


def decode_label(text: str) -> StoredLabel | None:
    if (values := json.loads(text)) is None:
        return None
    label, corrected, excluded = values
    return StoredLabel(label=label, corrected=corrected, excluded=excluded)


def classify_messages(spam_filter: FilterEngine, messages: Iterable[bytes]) -> Iterator[Verdict]:
    results = jobs.classify_batches(spam_filter, pack_batches(Item("", 0, raw) for raw in messages))
    return (result.result for result in results if isinstance(result, jobs.ProcessedMessage))


def prepare_examples(
    spam_filter: FilterEngine, batch: Sequence[tuple[Feedback, bytes]]
) -> list[TrainingExample]:
    """Return an example for each feedback in `batch` that the filter does not refute."""
    labels = spam_filter.get_labels([feedback.identity for feedback, _ in batch])
    verdicts = classify_messages(spam_filter, (raw for _, raw in batch))
    examples = []
    for (feedback, raw), verdict in zip(batch, verdicts, strict=True):
        stored_label = labels.get(feedback.identity)
        if checked := check_feedback(feedback, verdict, stored_label):
            examples.append(TrainingExample(checked, raw, verdict, stored_label))
    return examples


def train_examples(spam_filter: FilterEngine, examples: Sequence[TrainingExample]) -> None:
    for is_correction in False, True:
        pairs = [
            (example.raw, label)
            for example in examples
            if (label := example.feedback.label)
            and example.changes_model
            and example.feedback.is_correction == is_correction
        ]
        if pairs:
            spam_filter.learn_many(pairs, correction=is_correction)


def restore_labels(
    spam_filter: FilterEngine,
    previous_labels: Mapping[bytes, str],
    trained_labels: Mapping[bytes, Label | None] | None = None,
    *,
    dry_run: bool = False,
) -> set[bytes]:
    """Give messages their encoded `previous_labels`, and return the identities that change.

    A message that no longer has its label in `trained_labels` was trained again, and is skipped.
    """
    changes = {}
    for identity, stored in spam_filter.get_labels(previous_labels).items():
        previous = decode_label(previous_labels[identity])
        is_retrained = trained_labels is not None and stored.label != trained_labels[identity]
        is_same = previous and (previous.label, previous.corrected) == (
            stored.label,
            stored.corrected,
        )
        if not (is_retrained or is_same):
            changes[identity] = previous
    if changes and not dry_run:
        spam_filter.restore_labels(changes)
    return set(changes)


def get_reversal_labels(feedback: Iterable[Feedback]) -> dict[bytes, str]:
    """Return the encoded labels that the reversals among `feedback` restore."""
    return {
        item.identity: label
        for item in feedback
        if item.is_reversal
        and item.action.history
        and (label := item.action.history.previous_label)
    }


def revert_and_classify(
    spam_filter: FilterEngine, previous_labels: Mapping[bytes, str]
) -> dict[bytes, RevertedMessage]:
    """Restore `previous_labels`, and classify those messages from their stored tokens."""
    if not previous_labels:
        return {}
    records = spam_filter.store.find(previous_labels)
    restore_labels(spam_filter, previous_labels)
    messages = {i: TokenizedMessage(record.decompress_tokens()) for i, record in records.items()}
    return {
        i: RevertedMessage(records[i], spam_filter.classify_tokenized(messages[i])) for i in records
    }


def train_records(spam_filter: FilterEngine, records: Iterable[Record]) -> None:
    """Train again on reverted `records`, not as corrections."""
    reset = (record.reset_weights()._replace(corrected=False) for record in records)
    spam_filter.learn_records(reset, spam_filter.get_training_tokenizer().settings, False)
