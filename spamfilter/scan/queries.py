"""Read-only queries of what scans have done, for `log`, `doctor`, `digest` and `explain`."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from spamfilter.errors import MailboxError
from spamfilter.feedback.events import NEVER_MOVED, MessageState
from spamfilter.mail.identity import compute_identity
from spamfilter.policy.rules import apply_context
from spamfilter.scan.records import (
    INTERRUPTED,
    RUNNING,
    UPDATE_UNFINISHED,
    LastScan,
    LogEntry,
    UndoRecord,
)
from spamfilter.scan.report import describe_crash
from spamfilter.scan.store import open_scan_store_readonly
from spamfilter.scan.targets import is_locked
from spamfilter.verdict import ReasonCode, Verdict

# Returns why a scan would never move a message with this verdict, or "" if it might.
type ExemptionLookup = Callable[[bytes | str, Verdict], str]


class ScanStatistics(NamedTuple):
    """`missed` counts what the user junked, and `rescued` the false positives that they undid."""

    caught: int
    unsure: int
    missed: int
    rescued: int


def get_last_scans() -> dict[str, LastScan]:
    """Return each mailbox's last scan by location. The outcome INTERRUPTED means that it died."""
    with open_scan_store_readonly() as store:
        scans = store.get_last_scans()
        for location, scan in scans.items():
            if scan.outcome in (INTERRUPTED, UPDATE_UNFINISHED):
                # It may have finished between the query and the test of the lock.
                is_running = is_locked(location) or store.get_last_scan(location) != scan
                scans[location] = scan._replace(outcome=RUNNING) if is_running else scan
    return scans


def get_log(location: str | None = None) -> list[LogEntry]:
    """Return the log, oldest first, with any crash that no later scan has logged yet."""
    with open_scan_store_readonly() as store:
        entries = store.get_log()
    for scan in get_last_scans().values():
        if scan.outcome == INTERRUPTED:
            entries.append(
                LogEntry(scan.time, scan.location, "failed", subject=describe_crash(scan))
            )
    return [entry for entry in entries if location in (None, entry.mailbox)]


def get_statistics(location: str | None = None, days: int = 30) -> ScanStatistics:
    """Return the counts of the last `days`, in one mailbox or in all."""
    with open_scan_store_readonly() as store:
        counts = store.get_statistics(location, days)
    return ScanStatistics(counts["caught"], counts["unsure"], counts["missed"], counts["rescued"])


def list_junked_messages(location: str, since: float = 0) -> list[UndoRecord]:
    """Return what scans moved to Junk after `since`, lowest score first, up to 30 days back.

    Messages that the user has since been seen to rescue, or has put back, are omitted.
    """
    with open_scan_store_readonly() as store:
        account = store.get_last_scan(location).account
        records = [
            record
            for batch in store.get_batches(location)
            for record in batch.records
            if batch.command == "scan" and record.action == "moved" and record.verdict == "spam"
            if record.time > since and record.score is not None
            if (history := store.get_history(account, record.identity)) is None
            or history.state in (MessageState.MOVE_PENDING, MessageState.MOVED_BY_FILTER)
        ]
    return sorted(records, key=lambda record: record.score or 0)


def load_exemptions(user: str) -> ExemptionLookup:
    """Read the state of the mailboxes whose scans train `user`'s model, or "" the shared one."""
    states: dict[bytes, MessageState] = {}
    # Only a scan needs its state, so only a scan reports that it is corrupt.
    with contextlib.suppress(MailboxError, OSError), open_scan_store_readonly() as store:
        for scan in store.get_last_scans().values():
            if scan.user == user:
                states |= store.find_states(scan.account, NEVER_MOVED)

    def get_exemption(raw: bytes | str, verdict: Verdict) -> str:
        state = states.get(compute_identity(raw)) if states else None
        if state is MessageState.DIGEST:
            return "it is this filter's digest"
        if state:
            return apply_context(verdict, ReasonCode.RESCUED).reason
        return verdict.reason if verdict.is_trusted else ""

    return get_exemption
