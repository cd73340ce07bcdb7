"""Training on the feedback of a scan or review, with undo records, log entries and statistics."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from spamfilter.engine import FilterEngine
from spamfilter.errors import ModelError
from spamfilter.feedback import guard, trainer
from spamfilter.feedback.events import (
    LABELED_SPAM,
    Feedback,
    History,
    MessageState,
    Reason,
    build_history,
)
from spamfilter.mail.layout import looks_like_mail
from spamfilter.mailboxes.base import StoredMessage
from spamfilter.scan import scan_pass as limits
from spamfilter.scan.records import UndoRecord
from spamfilter.scan.report import ScanOptions, ScanReport, truncate_fields
from spamfilter.scan.scan_pass import ObservedMessage, ScanPass
from spamfilter.scan.store import ScanStore
from spamfilter.verdict import LABELS, Label

type ObservedFeedback = Mapping[bytes, tuple[ObservedMessage, Feedback]]
type TrainingBatch = list[tuple[Feedback, StoredMessage]]

_CAUGHT = (MessageState.MOVE_PENDING, MessageState.MOVED_BY_FILTER, MessageState.TAGGED)


class TrainingRecorder:
    """Trains within the undo batch `batch_id`. The caller stores the resulting `histories`."""

    def __init__(
        self,
        spam_filter: FilterEngine,
        store: ScanStore,
        report: ScanReport,
        batch_id: int,
        options: ScanOptions,
    ) -> None:
        self._filter, self._store, self._report = spam_filter, store, report
        self._batch_id, self._options = batch_id, options
        self._is_enabled = options.learning and not options.dry_run
        self.histories: dict[bytes, History] = {}
        # About a bulk change that the model contradicts.
        self.warning = ""

    def train_pass(self, scan_pass: ScanPass, observed: ObservedFeedback) -> None:
        reversals = {i: pair for i, pair in observed.items() if pair[1].is_reversal}
        accepted = {i: pair for i, pair in observed.items() if i not in reversals}
        for label in LABELS:
            self._withhold_disputed(scan_pass, accepted, label)
        for batch in _read_batches(scan_pass, accepted):
            self.train_batch(batch)
        for batch in _read_batches(scan_pass, reversals):
            self._reverse_batch(batch)

    def train_batch(self, batch: TrainingBatch) -> list[trainer.TrainingExample]:
        examples = trainer.prepare_examples(self._filter, [(f, mail.raw) for f, mail in batch])
        changing = [e for e in examples if e.changes_model and self._options.learning]
        records = [_build_undo_record(example) for example in changing]
        # Stored before the model changes, so that a crash cannot lose the previous labels.
        with self._store.transaction():
            self._store.save_undo_records(self._batch_id, records)
        try:
            trainer.train_examples(self._filter, changing if self._is_enabled else [])
        except ModelError as error:
            # A read-only model must not stop the filtering.
            self._report.add_error(f"could not learn from your moves: {error}")
            changing = []
        for example in changing:
            label, reason = example.feedback.label, example.feedback.reason
            verdict = example.verdict._replace(label=label or "unsure", reason=str(reason))
            self._report.add_action("learned", verdict)
        self._record_histories(examples, batch)
        return examples

    def _record_histories(
        self, examples: Sequence[trainer.TrainingExample], batch: TrainingBatch
    ) -> None:
        delivery_ids = {feedback.identity: mail.delivery_id for feedback, mail in batch}
        # After a crash the model may already have the new labels, but the batch has the old ones.
        has_bulk = any(example.feedback.is_bulk for example in examples)
        records = self._store.get_undo_records(self._batch_id) if has_bulk else []
        labels = {r.identity: r.previous_label for r in records if r.action == "learned"}
        for example in examples:
            feedback, identity = example.feedback, example.feedback.identity
            label = labels.get(identity, example.previous_label) if self._options.learning else None
            history = build_history(feedback, delivery_ids[identity], time.time(), label)
            self.histories[identity] = history
            self._report.statistics["rescued"] += _is_false_positive(feedback)
            self._report.statistics["missed"] += _is_false_negative(feedback)

    def _withhold_disputed(
        self,
        scan_pass: ScanPass,
        accepted: dict[bytes, tuple[ObservedMessage, Feedback]],
        label: Label,
    ) -> None:
        """Apply the part of the guard that needs verdicts to the feedback with `label`."""
        group = {
            i: p for i, p in accepted.items() if p[1].label == label and not p[1].is_correction
        }
        bulk = {identity for identity, (_, feedback) in group.items() if feedback.is_bulk}
        if len(group) <= guard.MAX_CORRECTIONS or not (bulk or label == "spam"):
            return
        disputed = set()
        for batch in _read_batches(scan_pass, group):
            verdicts = trainer.classify_messages(self._filter, (mail.raw for _, mail in batch))
            for (feedback, _), verdict in zip(batch, verdicts, strict=True):
                if guard.is_disputed(label, verdict):
                    disputed.add(feedback.identity)
        warning = guard.describe_contradiction(label, None, len(bulk), len(bulk & disputed))
        self.warning = warning or self.warning
        for identity, (message, feedback) in group.items():
            if remainder := guard.withhold_disputed(
                feedback,
                disputed=identity in disputed,
                disputed_count=len(disputed),
                contradicted=bool(warning),
            ):
                accepted[identity] = message, remainder
            else:
                del accepted[identity]

    def _reverse_batch(self, batch: TrainingBatch) -> None:
        labels = trainer.get_reversal_labels(feedback for feedback, _ in batch)
        for feedback, mail in batch:
            self.histories[feedback.identity] = build_history(
                feedback, mail.delivery_id, time.time()
            )
        try:
            changed = trainer.restore_labels(self._filter, labels, dry_run=not self._is_enabled)
        except ModelError as error:
            self._report.add_error(f"could not learn from your moves: {error}")
            return
        # The model keeps no tokens of a message that it forgets, so `undo` cannot reverse this.
        with self._store.transaction():
            for undo_batch in self._store.get_batches(self._report.mailbox):
                records = (record for record in undo_batch.records if record.identity in labels)
                self._store.delete_undo_records(undo_batch.id, records)
        raws = (mail.raw for feedback, mail in batch if feedback.identity in changed)
        for verdict in trainer.classify_messages(self._filter, raws):
            self._report.add_action("unlearned", verdict._replace(reason="moved back"))


def _read_batches(scan_pass: ScanPass, observed: ObservedFeedback) -> Iterator[TrainingBatch]:
    batch: TrainingBatch = []
    size = 0
    messages: Iterable[ObservedMessage] = (message for message, _ in observed.values())
    for message in scan_pass.load_content(messages):
        if looks_like_mail(message.mail.raw):
            batch.append((observed[message.identity][1], message.mail))
            size += len(message.mail.raw)
        if size > limits.MAX_BUFFERED_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _build_undo_record(example: trainer.TrainingExample) -> UndoRecord:
    feedback, verdict = example.feedback, example.verdict
    fields = str(feedback.label), *truncate_fields(verdict), str(feedback.reason), verdict.score
    return UndoRecord(feedback.identity, "learned", time.time(), *fields, example.previous_label)


def _is_false_positive(feedback: Feedback) -> bool:
    return feedback.label == "ham" and feedback.action.state in _CAUGHT


def _is_false_negative(feedback: Feedback) -> bool:
    action = feedback.action
    if feedback.label != "spam" or action.state in _CAUGHT or action.state in LABELED_SPAM:
        return False
    if feedback.reason is Reason.REVIEWED:
        return action.target in ("inbox", "unsure")
    # Old mail that is moved to Junk in bulk was never classified.
    was_classified = action.state in (MessageState.ACCEPTED, MessageState.IN_UNSURE)
    return feedback.reason is not Reason.LEFT_IN_JUNK and (was_classified or not feedback.is_bulk)
