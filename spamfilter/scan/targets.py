"""Naming, opening and locking a mailbox."""

import contextlib
import fcntl
import os
import stat
import time
import zlib
from collections.abc import Iterator
lazy import hashlib

from spamfilter.config import Config, MailboxConfig
from spamfilter.errors import MailboxError
from spamfilter.mailboxes.base import Change, Folder, Mailbox
from spamfilter.scan.database import get_state_path, open_state_file
from spamfilter.scan.records import INTERRUPTED, OK, UPDATE_UNFINISHED
from spamfilter.scan.store import ScanStore, open_scan_store
lazy from spamfilter.mailboxes.imap.account import merge_credentials, parse_url
lazy from spamfilter.mailboxes.imap.mailbox import Imap
lazy from spamfilter.mailboxes.maildir.mailbox import Maildir
lazy from spamfilter.mailboxes.mbox.mailbox import Mbox


def normalize_location(path: str) -> str:
    """Return the canonical path or URL under which a mailbox is stored and shown."""
    if "://" in path:
        return parse_url(path).url
    return os.path.realpath(os.path.expanduser(path))


def get_mailbox_config(path: str, configured: tuple[MailboxConfig, ...]) -> MailboxConfig:
    """Return the mailbox's `[[mailbox]]` table, if any, with the credentials of its account."""
    settings = MailboxConfig(path)
    # An invalid URL is reported when it is scanned, so that it stops no other mailbox.
    for mailbox in reversed(configured):
        with contextlib.suppress(MailboxError):
            if normalize_location(mailbox.path) == normalize_location(path):
                settings = mailbox
    if "://" in path:
        with contextlib.suppress(MailboxError):
            return merge_credentials(settings, configured)
    return settings


def open_mailbox(settings: MailboxConfig, config: Config) -> Mailbox:
    if "://" in settings.path:
        return Imap(settings, config, get_journal_path(settings))
    path = os.path.abspath(os.path.expanduser(settings.path))
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        return Maildir(path, settings, config)
    if stat.S_ISREG(mode):
        return Mbox(path, settings, config, get_journal_path(settings))
    raise MailboxError(f"{path} is neither a Maildir nor an mbox")


@contextlib.contextmanager
def lock_mailbox(location: str, *, wait: bool = False) -> Iterator[None]:
    """Each mailbox has one byte of the lock file. The kernel unlocks it however a scan ends."""
    descriptor = open_state_file("scans.lock")
    try:
        operation = fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB
        fcntl.lockf(descriptor, operation, 1, _get_lock_offset(location))
        yield
    finally:
        os.close(descriptor)


def is_locked(location: str) -> bool:
    """Return whether another process has the lock. This releases the calling process's own."""
    with (
        contextlib.suppress(FileNotFoundError),
        open(get_state_path("scans.lock"), "rb", 0) as file,
    ):
        file.seek(_get_lock_offset(location))
        try:
            os.lockf(file.fileno(), os.F_TEST, 1)
        except BlockingIOError, PermissionError:
            return True
    return False


@contextlib.contextmanager
def open_for_update(settings: MailboxConfig, config: Config) -> Iterator[tuple[Mailbox, ScanStore]]:
    """Open a mailbox to change it between scans. After a failure, the next scan recovers it."""
    location = normalize_location(settings.path)
    with (
        lock_mailbox(location, wait=True),
        open_scan_store() as store,
        contextlib.closing(open_mailbox(settings, config)) as mailbox,
    ):
        last = store.get_last_scan(location)
        try:
            mailbox.recover(interrupted=last.outcome != OK)
        except BlockingIOError:
            raise MailboxError(f"another user's scan is running on {location}") from None
        with store.transaction():
            outcome = last.outcome if last.outcome == INTERRUPTED else UPDATE_UNFINISHED
            start_time = last.time or time.time()
            store.save_scan(
                last._replace(time=start_time, outcome=outcome, account=mailbox.account)
            )
        yield mailbox, store
        with store.transaction():
            outcome = OK if last.outcome in ("", UPDATE_UNFINISHED) else last.outcome
            store.save_scan(store.get_last_scan(location)._replace(outcome=outcome))


def apply_all(mailbox: Mailbox, folder: Folder, changes: list[Change]) -> None:
    """Apply all of `changes`, or raise MailboxError with the reason."""
    if changes and len(list(mailbox.apply(folder, changes))) < len(changes):
        reasons = [*mailbox.diagnostics.warnings, *mailbox.diagnostics.message_errors]
        raise MailboxError(reasons[-1] if reasons else f"{folder.path} has just changed: try again")


def list_folders(mailbox: Mailbox) -> list[Folder]:
    others = mailbox.list_other_folders()  # This also refreshes `mailbox.inbox`.
    return [mailbox.inbox, *others]


def check_mailbox(settings: MailboxConfig) -> None:
    """Raise SpamfilterError or OSError unless a scan could reach and change the mailbox."""
    with contextlib.closing(open_mailbox(settings, Config())) as mailbox:
        mailbox.check_writable()


def get_journal_path(settings: MailboxConfig) -> str:
    digest = hashlib.sha256(os.fsencode(normalize_location(settings.path))).hexdigest()
    return get_state_path(f"{digest[:16]}.journal")


def _get_lock_offset(location: str) -> int:
    return zlib.crc32(os.fsencode(location))
