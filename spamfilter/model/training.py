"""Changes to the set of stored messages and to their labels."""

import itertools
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from spamfilter.learners.bayes import sigmoid
from spamfilter.model.counts import HAM, SPAM, add_to_class
from spamfilter.model.history import HistoryUpdate
from spamfilter.model.records import Record, TokenHashes
from spamfilter.model.state import State
from spamfilter.model.stores.base import Update
from spamfilter.model.updates import PartialModel, SharedModel, refit_model, update_incrementally
from spamfilter.verdict import LABELS, Cutoffs, StoredLabel

MAX_MESSAGES_PER_CLASS = 100_000
# By default, training on at most this many messages makes each a correction.
MAX_CORRECTIONS = 25
# A refit is due when this fraction of a class has changed, so its amortized cost is constant.
REFIT_FRACTION = 0.04
# A model of at most this many messages refits quickly enough for a correction to wait for it.
SMALL_MODEL_MESSAGES = 2000
# In a larger model a correction defers the refit, until this fraction of a class has changed.
OVERDUE_FRACTION = 0.5
BATCH_SIZE = 500


class TrainingReport(NamedTuple):
    """The number of input messages with each outcome. The field names are public."""

    new: int = 0
    known: int = 0
    relabelled: int = 0
    # Already stored under this label, but misclassified until now.
    corrected: int = 0
    # Old messages removed to stay within MAX_MESSAGES_PER_CLASS.
    dropped: int = 0
    # Those of `known` that were stored by an older release, and have been replaced.
    refreshed: int = 0
    # Left under the other label, which a correction gave them.
    overruled: int = 0
    # Stored but excluded from the counts, as probably mislabelled.
    doubted: int = 0


class Training:
    """One atomic change to a model. Call `learn` or `restore` once."""

    def __init__(self, update: Update, state: State, cutoffs: Cutoffs, shared: SharedModel) -> None:
        self._update, self._state, self._cutoffs, self._shared = update, state, cutoffs, shared
        self.history = HistoryUpdate()
        self._outcomes: Counter[str] = Counter()
        self._hashes: dict[bytes, TokenHashes] = {}
        # These two stop growing once a refit is due, as it recomputes all counts.
        self._added: dict[bytes, Record] = {}
        self._removed: list[Record] = []
        self._is_refit_due = self._has_changes = self._is_correction = False
        # The number of messages that were in the last refit, and whose labels are now reverted.
        self._reverted_count = 0

    def learn(self, records: Iterable[Record], correction: bool | None) -> TrainingReport:
        """Store `records`. If `correction` is None, it is true for up to MAX_CORRECTIONS."""
        batches = itertools.batched(records, BATCH_SIZE)
        first_batch = next(batches, ())
        if correction is None:
            correction = len(first_batch) <= MAX_CORRECTIONS
        self._is_correction = correction and not self._state.settings.textbook
        identities: set[bytes] = set()
        for batch in itertools.chain([first_batch], batches):
            latest = {record.identity: record for record in batch}
            self._outcomes["known"] += len(batch) - len(latest)
            self._store_batch(latest)
            identities.update(latest)
        self._drop_oldest()
        self._save_changes()
        if any(self._state.excluded_counts) and not self._is_correction:
            self._outcomes["doubted"] = len(identities & self._update.get_excluded_identities())
        return TrainingReport(**self._outcomes)

    def restore(self, labels: Mapping[bytes, StoredLabel | None]) -> int:
        """Give stored messages `labels`, where None forgets. Return the number that changed."""
        changed_count, self._is_correction = 0, len(labels) <= MAX_CORRECTIONS
        for batch in itertools.batched(labels, BATCH_SIZE):
            forgotten, relabelled = [], {}
            for old in self._update.find(batch).values():
                target = labels[old.identity]
                if target is None:
                    forgotten.append(old)
                elif (LABELS[old.class_index], old.corrected) != target[:2]:
                    relabelled[old] = old.reset_weights()._replace(
                        class_index=LABELS.index(target.label), corrected=target.corrected
                    )
            self._reverted_count += sum(not record.recent for record in (*forgotten, *relabelled))
            self._remove_records(forgotten)
            self._relabel_records(relabelled)
            changed_count += len(forgotten) + len(relabelled)
        self._save_changes()
        return changed_count

    def _store_batch(self, records: dict[bytes, Record]) -> None:
        stored, correction = self._update.find(records), self._is_correction
        removed, added, confirmed, relabelled = [], [], [], {}
        for identity, record in records.items():
            old = stored.get(identity)
            if old is None:
                self._outcomes["new"] += 1
                added.append(record._replace(corrected=True) if correction else record)
                continue
            outcome = self._get_outcome(old, record)
            is_outdated = old.tokenizer_version < record.tokenizer_version or bool(
                not old.sender_info and record.sender_info
            )
            self._outcomes[outcome] += 1
            self._outcomes["refreshed"] += is_outdated and outcome == "known"
            if outcome == "overruled":
                continue
            if outcome == "relabelled" and not (correction or is_outdated):
                relabelled[old] = old.reset_weights()._replace(class_index=record.class_index)
            elif is_outdated or outcome != "known":
                removed.append(old)
                added.append(record._replace(corrected=correction or old.corrected))
            elif correction and not old.corrected:
                confirmed.append(old)
            # To correct a label that came from a folder is ordinary training, not a revert.
            if outcome == "relabelled" and (old.corrected or not correction):
                self._reverted_count += not old.recent
        self._confirm_labels(confirmed)
        self._relabel_records(relabelled)
        self._remove_records(removed)
        self._update.append(added)
        self._track_added(added)

    def _get_outcome(self, old: Record, record: Record) -> str:
        if old.class_index != record.class_index:
            return "overruled" if old.corrected and not self._is_correction else "relabelled"
        is_new_correction = self._is_correction and not old.corrected
        if is_new_correction and (old.excluded or self._is_misclassified(old)):
            return "corrected"
        return "known"

    def _is_misclassified(self, record: Record) -> bool:
        if self._is_refit_due:
            return False  # The counts are stale, and the refit will weight the message.
        model = PartialModel(self._update, self._state, [record], self._shared).get_model()
        predicted = self._cutoffs.get_label(sigmoid(model.score(record.decompress_tokens())))
        return not model.state.missing_training and predicted != LABELS[record.class_index]

    def _confirm_labels(self, records: list[Record]) -> None:
        """Make corrections of messages that are classified correctly. No score changes."""
        if not records:
            return
        model = PartialModel(self._update, self._state, records, self._shared)
        corrections = [record._replace(corrected=True) for record in records]
        correction_counts = self._state.correction_counts
        for record, correction in zip(records, corrections, strict=True):
            model.count_record(record, -1)
            model.count_record(correction, 1)
            self.history.remove(record)
            self.history.add(correction)
            correction_counts = add_to_class(correction_counts, record.class_index, 1)
        # A sender's history takes the order of its corrections from the store.
        self._update.remove([record.identity for record in records])
        self._update.append(corrections)
        self._state = model.save_counts()._replace(correction_counts=correction_counts)
        self._has_changes = True

    def _remove_records(self, records: list[Record]) -> None:
        self._update.remove([record.identity for record in records])
        self._track_removed(records)

    def _relabel_records(self, changes: dict[Record, Record]) -> None:
        """Relabel in place: weights depend on order, and a revert must restore them exactly."""
        self._update.update_records(changes.values())
        self._track_removed(list(changes))
        self._track_added(list(changes.values()))

    def _track_added(self, records: list[Record]) -> None:
        self._count_changes(records, 1)
        for record in records:
            self.history.add(record)
            if record.hashes:
                self._hashes[record.identity] = record.hashes
            if not self._is_refit_due:
                self._added[record.identity] = record

    def _track_removed(self, records: list[Record]) -> None:
        self._count_changes(records, -1)
        for record in records:
            self.history.remove(record)
            if not self._is_refit_due and self._added.pop(record.identity, None) is None:
                self._removed.append(record)

    def _count_changes(self, records: list[Record], sign: int) -> None:
        if not records:
            return
        state = self._state
        kinds = Counter((record.class_index, record.corrected, record.recent) for record in records)
        for (class_index, is_corrected, is_recent), count in kinds.items():
            state = state._replace(
                message_counts=add_to_class(state.message_counts, class_index, sign * count),
                correction_counts=add_to_class(
                    state.correction_counts, class_index, sign * count * is_corrected
                ),
                changed_since_refit=add_to_class(
                    state.changed_since_refit, class_index, -count if is_recent else count
                ),
            )
        self._state, self._has_changes = state, True
        can_wait = not self._is_correction or self._is_small()
        self._is_refit_due |= can_wait and self._has_changed_by(REFIT_FRACTION)

    def _is_small(self) -> bool:
        return sum(self._state.message_counts) <= SMALL_MODEL_MESSAGES

    def _has_changed_by(self, fraction: float) -> bool:
        changes = zip(self._state.changed_since_refit, self._state.message_counts, strict=True)
        return any(changed_count > fraction * count for changed_count, count in changes)

    def _drop_oldest(self) -> None:
        for class_index in (HAM, SPAM):
            while (excess := self._state.message_counts[class_index] - MAX_MESSAGES_PER_CLASS) > 0:
                oldest = self._update.get_oldest(class_index, min(excess, BATCH_SIZE))
                self._remove_records(oldest)
                self._outcomes["dropped"] += len(oldest)

    def _save_changes(self) -> None:
        if not self._has_changes:
            return
        update, state = self._update, self._state
        # A revert must restore the calibration too, but a few barely change a large model's.
        is_revert = self._reverted_count > (0 if self._is_small() else MAX_CORRECTIONS)
        if self._is_refit_due or is_revert or self._has_changed_by(OVERDUE_FRACTION):
            state = refit_model(update, state, self._hashes, self._shared)
        else:
            added = list(self._added.values())
            state = update_incrementally(update, state, added, self._removed, self._shared)
        self.history.save(update)
        self._state = state._replace(changed_at=time.time_ns())
        update.save(self._state)
