"""The server's undo journal, stored in the model's entries so that all hosts share it.

It contains identities, labels and folder names, and no text from mail. Each value is JSON:

    feedback:batches:USER/              the user's batches, oldest first
    feedback:record:USER/BATCH/ID       what the batch did to the message with identity ID
    feedback:history:USER/ID            that message's history
    feedback:digest:ID                  exists for each delivered digest
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from spamfilter.engine import DIGEST_PREFIX, FilterEngine
from spamfilter.feedback.events import (
    MONTH_SECONDS,
    Confidence,
    Feedback,
    Flag,
    History,
    MessageState,
    Reason,
    UserAction,
)
from spamfilter.feedback.trainer import restore_labels
from spamfilter.model.stores.base import Update

# Events less than this far apart form a batch, which is treated as one scan.
BATCH_GAP_SECONDS = 300
_BATCHES_PREFIX = "feedback:batches:"


class Group(NamedTuple):
    """The counts of one of the guard's groups. `is_limited` once it has exceeded its limit."""

    size: int = 0
    trained_count: int = 0
    disputed_count: int = 0
    is_limited: bool = False


class Batch(NamedTuple):
    user: str
    # Also its identifier.
    start_time: float
    end_time: float
    # By `guard.get_group_key`.
    groups: dict[str, Group]
    warning: str = ""

    @property
    def trained_count(self) -> int:
        return sum(group.trained_count for group in self.groups.values())


class JournalRecord(NamedTuple):
    """A message's feedback before the guard, and the model's label before the batch."""

    feedback: Feedback
    previous_label: str
    is_trained: bool


class Journal:
    """One user's journal. It reads the store on each call, as other processes write to it too."""

    def __init__(self, spam_filter: FilterEngine, user: str) -> None:
        self._filter, self._user = spam_filter, user.lower().replace("/", "_")
        self._batches_key = f"{_BATCHES_PREFIX}{self._user}/"

    def read(self, identity: bytes) -> tuple[list[Batch], History | None]:
        """Return the user's batches, and the history of `identity`."""
        history_key, digest_key = self._get_history_key(identity), _get_digest_key(identity)
        entries = self._filter.read_entries([self._batches_key, history_key, digest_key])
        history = _decode_history(json.loads(entries.get(history_key, "null")))
        if digest_key in entries:
            history = History(MessageState.DIGEST)
        return _decode_batches(self._user, entries.get(self._batches_key)), history

    def get_current_batch(self, batches: list[Batch], now: float) -> Batch:
        """Return the batch that an event at `now` joins, appending a new one if necessary."""
        for batch in reversed(batches):
            if batch.start_time - BATCH_GAP_SECONDS < now < batch.end_time + BATCH_GAP_SECONDS:
                return batch
        batches.append(Batch(self._user, now, now, {}))
        return batches[-1]

    def list_records(self, batch: Batch) -> list[JournalRecord]:
        entries = self._filter.list_entries(self._get_record_prefix(batch))
        return [_decode_record(key, value) for key, value in entries.items()]

    def write(
        self,
        now: float,
        changes: Iterable[tuple[JournalRecord, History]],
        increments: dict[str, Group],
        warning: str | None = None,
    ) -> None:
        """Store `changes` in the batch of `now`, and add `increments` to its groups' counts.

        A `warning` of "" clears those of all batches.
        """
        with self._filter.update_entries() as update:
            batches = self._read_batches(update)
            batch = self.get_current_batch(batches, now)
            for key, increment in increments.items():
                group = batch.groups.get(key, Group())
                batch.groups[key] = Group(
                    group.size + increment.size,
                    group.trained_count + increment.trained_count,
                    group.disputed_count + increment.disputed_count,
                    group.is_limited or increment.is_limited,
                )
            batches[batches.index(batch)] = batch._replace(
                end_time=max(batch.end_time, now), warning=warning or batch.warning
            )
            if warning == "":
                batches = [other._replace(warning="") for other in batches]
            expired = [other for other in batches if other.end_time < now - MONTH_SECONDS]
            self._delete_batches(update, batches, expired)
            for record, history in changes:
                self._write_change(update, batch, record, history)

    def undo_batch(self, batch: Batch) -> int:
        """Restore the labels from before `batch`, and return how many changed."""
        records = {r.feedback.identity: r for r in self.list_records(batch) if r.is_trained}
        changed = restore_labels(
            self._filter,
            {identity: record.previous_label for identity, record in records.items()},
            {identity: record.feedback.label for identity, record in records.items()},
        )
        with self._filter.update_entries() as update:
            self._delete_batches(update, self._read_batches(update), [batch])
        return len(changed)

    def _write_change(
        self, update: Update, batch: Batch, record: JournalRecord, history: History
    ) -> None:
        identity = record.feedback.identity
        key = self._get_record_prefix(batch) + identity.hex()
        if value := update.get_entries([key]).get(key):
            first = _decode_record(key, value)
            if record.feedback.label is None:
                record = first
            elif first.is_trained:
                record = record._replace(previous_label=first.previous_label)
        history_value = json.dumps(_encode_history(history)).encode()
        update.set_entries(
            {key: _encode_record(record), self._get_history_key(identity): history_value}
        )

    def _read_batches(self, update: Update) -> list[Batch]:
        value = update.get_entries([self._batches_key]).get(self._batches_key)
        return _decode_batches(self._user, value)

    def _delete_batches(
        self, update: Update, batches: Sequence[Batch], deleted: Sequence[Batch]
    ) -> None:
        """Store `batches` without `deleted`, and drop the histories that those wrote last."""
        for batch in deleted:
            keys = list(update.list_entries(self._get_record_prefix(batch)))
            history_keys = [self._get_history_key(_parse_identity(key)) for key in keys]
            for key, value in update.get_entries(history_keys).items():
                if json.loads(value)["time"] <= batch.end_time:
                    keys.append(key)
            update.set_entries(dict.fromkeys(keys))
        start_times = {batch.start_time for batch in deleted}
        remaining = [batch for batch in batches if batch.start_time not in start_times]
        update.set_entries({self._batches_key: _encode_batches(remaining) if remaining else None})

    def _get_record_prefix(self, batch: Batch) -> str:
        return f"feedback:record:{self._user}/{batch.start_time!r}/"

    def _get_history_key(self, identity: bytes) -> str:
        return f"feedback:history:{self._user}/{identity.hex()}"


def list_batches(spam_filter: FilterEngine, user: str | None = None) -> list[Batch]:
    """Return the batches of `user`, or of all, that trained or have a warning, oldest first."""
    if user is None:
        batches = [
            batch
            for key, value in spam_filter.list_entries(_BATCHES_PREFIX).items()
            for batch in _decode_batches(key[len(_BATCHES_PREFIX) : -1], value)
        ]
    else:
        batches = Journal(spam_filter, user).read(b"")[0]
    batches.sort(key=lambda batch: batch.start_time)
    return [batch for batch in batches if batch.trained_count or batch.warning]


def record_digest(spam_filter: FilterEngine, identity: bytes) -> None:
    with spam_filter.update_entries() as update:
        update.set_entries({_get_digest_key(identity): b"1"})


def _get_digest_key(identity: bytes) -> str:
    return DIGEST_PREFIX + identity.hex()


def _parse_identity(record_key: str) -> bytes:
    return bytes.fromhex(record_key.rpartition("/")[2])


def _encode_batches(batches: Sequence[Batch]) -> bytes:
    rows = [
        {
            "start": batch.start_time,
            "end": batch.end_time,
            "warning": batch.warning,
            "groups": {
                key: [group.size, group.trained_count, group.disputed_count, group.is_limited]
                for key, group in batch.groups.items()
            },
        }
        for batch in batches
    ]
    return json.dumps(rows).encode()


def _decode_batches(user: str, value: bytes | None) -> list[Batch]:
    batches = []
    for row in json.loads(value or "[]"):
        groups = {
            key: Group(
                size=size, trained_count=trained, disputed_count=disputed, is_limited=limited
            )
            for key, (size, trained, disputed, limited) in row["groups"].items()
        }
        batches.append(Batch(user, row["start"], row["end"], groups, row["warning"]))
    return batches


def _encode_history(history: History | None) -> dict[str, Any] | None:
    if history is None:
        return None
    return {
        "state": history.state,
        "time": history.time,
        "folder": history.folder,
        "previous_label": history.previous_label,
    }


def _decode_history(row: dict[str, Any] | None) -> History | None:
    if row is None:
        return None
    return History(
        MessageState(row["state"]), "", row["time"], row["folder"], row["previous_label"]
    )


def _encode_record(record: JournalRecord) -> bytes:
    feedback, action = record.feedback, record.feedback.action
    row = {
        "source": action.source,
        "target": action.target,
        "folder": action.folder,
        "flags": action.flags.value,
        "history": _encode_history(action.history),
        "state": feedback.state,
        "label": feedback.label,
        "reason": feedback.reason,
        "correction": feedback.is_correction,
        "export": feedback.is_junk_export,
        "previous_label": record.previous_label,
        "trained": record.is_trained,
    }
    return json.dumps(row).encode()


def _decode_record(key: str, value: bytes) -> JournalRecord:
    row = json.loads(value)
    action = UserAction(
        _parse_identity(key),
        row["source"],
        row["target"],
        row["folder"],
        Flag(row["flags"]),
        history=_decode_history(row["history"]),
    )
    feedback = Feedback(
        action,
        MessageState(row["state"]),
        row["label"],
        row["reason"] and Reason(row["reason"]),
        Confidence.CORRECTION if row["correction"] else Confidence.NORMAL,
        is_junk_export=row["export"],
    )
    return JournalRecord(feedback, row["previous_label"], row["trained"])
