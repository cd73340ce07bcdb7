"""Reversing what scans and reviews have moved and trained.

Each step is idempotent and the records are deleted last, so after a crash it can simply run again.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.errors import MailboxError
from spamfilter.feedback.events import History, MessageState
from spamfilter.feedback.trainer import restore_labels
from spamfilter.learners.bayes import sigmoid
from spamfilter.mailboxes.base import Change, Folder, Mailbox
from spamfilter.policy.rules import apply_context
from spamfilter.scan.folder_diff import FolderDiff
from spamfilter.scan.records import LogEntry, UndoBatch, UndoRecord
from spamfilter.scan.store import ScanStore, open_scan_store, open_scan_store_readonly
from spamfilter.scan.targets import apply_all, list_folders, open_for_update
from spamfilter.verdict import ReasonCode, Verdict

# `restored`, `unlearned`, and `missing`: no longer in the folder that they were moved to.
type UndoCounts = Counter[str]

_STATES_BY_SOURCE = {"junk": MessageState.MOVED_BY_FILTER, "unsure": MessageState.IN_UNSURE}


def list_batches(location: str | None = None) -> list[UndoBatch]:
    """Return the batches that can be undone, newest first, of one mailbox or of all."""
    with open_scan_store_readonly() as store:
        return store.get_batches(location)[::-1]


def undo_batches(
    spam_filter: FilterEngine, settings: MailboxConfig, batches: Sequence[UndoBatch]
) -> UndoCounts:
    """Reverse `batches` of one mailbox in order. A batch may have only some of its records."""
    counts: UndoCounts = Counter()
    spam_filter.info()  # Without a model, raise before anything has changed.
    with contextlib.ExitStack() as stack:
        if all(batch.command == "file review" for batch in batches):
            mailbox, store = None, stack.enter_context(open_scan_store())
        else:
            mailbox, store = stack.enter_context(open_for_update(settings, spam_filter.config))
        for batch in batches:
            if not set(batch.records) <= set(store.get_undo_records(batch.id)):
                raise MailboxError("the undo records have changed since the listing: try again")
            counts += _undo_batch(spam_filter, mailbox, store, batch)
    return counts


def build_log_entry(location: str, record: UndoRecord) -> LogEntry:
    fields = record.verdict, None, record.sender, record.subject, record.reason
    return LogEntry(record.time, location, record.action, *fields)


def _undo_batch(
    spam_filter: FilterEngine, mailbox: Mailbox | None, store: ScanStore, batch: UndoBatch
) -> UndoCounts:
    moves = [record for record in batch.records if record.action == "moved"]
    trained = [record for record in batch.records if record.action == "learned"]
    # A message that has since been trained with the other label keeps that.
    labels = spam_filter.get_labels(record.identity for record in trained)
    trained = [
        r for r in trained if r.identity not in labels or labels[r.identity].label == r.verdict
    ]
    restored_count = 0
    if mailbox:
        histories = dict(_build_histories(mailbox, store, trained + moves))
        with store.transaction():
            store.finish_batches(batch.location)
            store.save_histories(mailbox.account, histories)
        _configure_folders(mailbox, moves)
        for folder in list_folders(mailbox):
            if any(record.folder == folder.path for record in moves):
                restored_count += _move_back(mailbox, store, batch.location, folder, moves)
    unlearned = restore_labels(spam_filter, {r.identity: r.previous_label for r in trained})
    entries = [build_log_entry(batch.location, record) for record in batch.records]
    with store.transaction():
        store.delete_undo_records(batch.id, batch.records)
        store.append_to_log(
            [
                entry._replace(time=time.time(), action="undone", reason=entry.action)
                for entry in entries
            ]
        )
        if (scan := store.get_last_scan(batch.location)).bulk_warning_time >= batch.time:
            store.save_scan(scan._replace(bulk_warning=""))
    missing_count = max(len(moves) - restored_count, 0)
    return Counter(restored=restored_count, missing=missing_count, unlearned=len(unlearned))


def _build_histories(
    mailbox: Mailbox, store: ScanStore, records: list[UndoRecord]
) -> Iterator[tuple[bytes, History]]:
    """Yield histories with which the next scan neither moves the messages nor trains on them."""
    for record in records:
        history = store.get_history(mailbox.account, record.identity)
        previous_state = history.state if history else None
        state = _STATES_BY_SOURCE.get(record.source_role, MessageState.RESTORED)
        if record.action == "learned" and record.verdict == "spam":
            is_in_inbox = previous_state in (MessageState.REPORTED_SPAM, MessageState.TAGGED)
            state = MessageState.TAGGED if is_in_inbox else MessageState.MOVED_BY_FILTER
        elif (
            record.action == "moved"
            and not record.source
            and previous_state is MessageState.RESCUED
        ):
            continue
        yield record.identity, History(state, history.delivery_id if history else "", time.time())


def _configure_folders(mailbox: Mailbox, moves: list[UndoRecord]) -> None:
    """The folders may have been named on a command line, and their names may imply no role."""
    for record in moves:
        roles = {record.source_role: record.source}
        roles[{"spam": "junk", "unsure": "unsure"}.get(record.verdict, "inbox")] = record.folder
        mailbox.junk = roles.get("junk", mailbox.junk)
        mailbox.unsure = roles.get("unsure", mailbox.unsure)


def _move_back(
    mailbox: Mailbox, store: ScanStore, location: str, folder: Folder, moves: list[UndoRecord]
) -> int:
    """Move back those of `moves` that are still in `folder`, and return how many."""
    records = {(r.identity, r.received): r for r in moves if r.folder == folder.path}
    # The diff is not saved, so that the next scan sees the user's own changes.
    diff = FolderDiff(folder, store.open_folders(location, [folder.id], drop_others=False)[0])
    keys = {key for identity, _ in records for key in diff.find_keys(identity)}
    keys.update(entry.key for entry in diff.added)
    changes = []
    for identity, mail in diff.read_messages(diff.list_entries(keys)):
        if record := records.get((identity, mail.received)):
            verdict = apply_context(_build_verdict(record), ReasonCode.RESCUED)
            is_restored = record.source_role not in _STATES_BY_SOURCE and mail.tagged
            tag = is_restored and mailbox.needs_tag(mail, verdict, overrule=True)
            target = record.source or mailbox.inbox.path
            changes.append(Change(mail.entry, identity, verdict, tag, target))
    apply_all(mailbox, folder, changes)
    return len(changes)


def _build_verdict(record: UndoRecord) -> Verdict:
    score = record.score or 0.0
    return Verdict("spam", sigmoid(score), score)
