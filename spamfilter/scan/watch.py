"""Staying up, and scanning each mailbox as soon as mail arrives in it."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator

from spamfilter.errors import SpamfilterError
from spamfilter.mailboxes.base import ThrottledError
from spamfilter.scan.report import ScanReport
from spamfilter.scan.run import scan_mailbox
from spamfilter.scan.targets import get_journal_path
from spamfilter.scan.users import ScanJob
lazy from spamfilter.mailboxes.imap.mailbox import Imap

POLL_SECONDS = 0.25
# Training is not urgent, so the other folders are scanned only this often.
LOCAL_SCAN_SECONDS = 60
REMOTE_SCAN_SECONDS = 300
# The delay after a failure doubles up to this, so that a wrong password locks no account.
MAX_DELAY_SECONDS = 300


class Watcher:
    """Decides when one mailbox is scanned. A server reports changes through IMAP IDLE."""

    def __init__(self, job: ScanJob) -> None:
        self._job, self._is_remote = job, "://" in job.settings.path
        self._imap: Imap | None = None
        self._change_token: list[int] | None = None
        # By the wall clock, which unlike the monotonic one advances while the machine sleeps.
        self._scan_time = self._delay = self._backoff = 0.0
        self._is_due = True
        self._last_errors: list[str] = []

    def poll(self) -> ScanReport | None:
        """Scan if the inbox has changed or a scan is due, and return the report."""
        elapsed = time.time() - self._scan_time
        if 0 <= elapsed < self._delay:
            return None
        interval = REMOTE_SCAN_SECONDS if self._is_remote else LOCAL_SCAN_SECONDS
        if not (self._detect_change() or self._is_due or not 0 <= elapsed < interval):
            return None
        report = scan_mailbox(*self._job, connect=self._connect if self._is_remote else None)
        self._scan_time, self._is_due = time.time(), report.has_postponed or not report.finished
        if report.finished or report.was_busy:
            self._backoff = 0
        else:
            self._backoff = min(max(2 * self._backoff, 1), MAX_DELAY_SECONDS)
            self.close()
        self._delay = max(self._backoff, report.retry_time - self._scan_time)
        # A persistent error is reported once.
        report.new_errors = [text for text in report.new_errors if text not in self._last_errors]
        self._last_errors = report.errors
        return report

    def close(self) -> None:
        if self._imap:
            self._imap.close()
            self._imap = None

    def _detect_change(self) -> bool:
        try:
            if self._is_remote:
                return not self._imap or self._imap.poll_changes()
            path = os.path.expanduser(self._job.settings.path)
            paths = [f"{path}/new", f"{path}/cur"] if os.path.isdir(path) else [path]
            previous, self._change_token = (
                self._change_token,
                [os.stat(p).st_ctime_ns for p in paths],
            )
            return previous != self._change_token
        except SpamfilterError, OSError:
            # The scan makes its own attempt, and reports any error.
            self.close()
            return True

    def _connect(self) -> Imap:
        """Return the open connection, or a new one if the server has dropped it."""
        try:
            if self._imap:
                self._imap.reset()
        except ThrottledError:
            raise
        except SpamfilterError, OSError:
            self.close()
        settings, config = self._job.settings, self._job.spam_filter.config
        self._imap = self._imap or Imap(settings, config, get_journal_path(settings))
        return self._imap


def watch_mailboxes(jobs: Iterable[ScanJob], until: Callable[[], bool]) -> Iterator[ScanReport]:
    """Yield the report of each scan."""
    with contextlib.ExitStack() as stack:
        watchers = [stack.enter_context(contextlib.closing(Watcher(job))) for job in jobs]
        while not until():
            yield from filter(None, (watcher.poll() for watcher in watchers))
            time.sleep(POLL_SECONDS)
