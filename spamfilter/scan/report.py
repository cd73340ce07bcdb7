"""The options of one scan, and the report of what it did."""

import time
from collections import Counter
from typing import NamedTuple

from spamfilter.scan.records import LastScan, LogEntry, Statistic
from spamfilter.scan.store import ScanStore
from spamfilter.verdict import Verdict

MAX_FIELD_CHARACTERS = 200


class ScanOptions(NamedTuple):
    # Classify read and already scanned mail too.
    everything: bool = False
    dry_run: bool = False
    # Whether feedback trains the model. If not, rescued mail is still never moved.
    learning: bool = True
    # Whether the model belongs to this mailbox's user, so that it may store their correspondents.
    owns_model: bool = True


class ScanReport:
    """Cron should mail only the `new_warnings` and `new_errors`."""

    def __init__(self, mailbox: str = "") -> None:
        self.mailbox = mailbox
        self.actions: list[LogEntry] = []
        self.warnings: list[str] = []
        self.new_warnings: list[str] = []
        self.errors: list[str] = []
        self.new_errors: list[str] = []
        self.statistics: Counter[Statistic] = Counter()
        # Whether the scan ran to its end, and whether it yielded to a concurrent one.
        self.finished = self.was_busy = False
        # Whether mail arrived during its last pass, and was left for the next scan.
        self.has_postponed = False
        # The server has asked for no requests before this time.
        self.retry_time = 0.0
        self._unsaved: list[LogEntry] = []

    def add_action(self, action: str, verdict: Verdict) -> None:
        sender, subject = truncate_fields(verdict)
        fields = verdict.label, verdict.probability, sender, subject, verdict.reason
        self.actions.append(LogEntry(time.time(), self.mailbox, action, *fields))
        self._unsaved.append(self.actions[-1])

    def add_error(self, text: str) -> None:
        if text not in self.errors:
            self.errors.append(text)
            self.new_errors.append(text)

    def add_new_warning(self, text: str) -> None:
        self.new_warnings.append(text)
        self.log_text("note", text)

    def log_text(self, action: str, text: str) -> None:
        """Add a `note` or `failed` entry to the log alone."""
        self._unsaved.append(LogEntry(time.time(), self.mailbox, action, subject=text))

    def save(self, store: ScanStore) -> None:
        """Store the log entries and statistics that were added since the last call."""
        store.append_to_log(self._unsaved)
        store.add_statistics(self.mailbox, +self.statistics)
        self._unsaved.clear()
        self.statistics.clear()


def truncate_fields(verdict: Verdict) -> tuple[str, str]:
    """Return as much of the sender and subject as is stored."""
    return verdict.sender[:MAX_FIELD_CHARACTERS], verdict.subject[:MAX_FIELD_CHARACTERS]


def describe_crash(scan: LastScan) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(scan.time))
    return f"the scan of {scan.location} that started at {when} was killed or crashed"
