"""One pass over a mailbox: diff its folders, and read the messages that may matter."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spamfilter.errors import MailboxError, describe_error
from spamfilter.feedback.events import Flag, History, MessageState, get_flags
from spamfilter.mail.filter_headers import has_spam_verdict
from spamfilter.mail.layout import split_message
from spamfilter.mailboxes.base import (
    Entry,
    Folder,
    Mailbox,
    ScanRole,
    StoredMessage,
    UnreachableError,
)
from spamfilter.mailboxes.folder_roles import is_gmail_folder
from spamfilter.scan.folder_diff import FolderDiff
from spamfilter.scan.records import Wait
from spamfilter.scan.store import ScanStore

# A pass reads only the newest of a folder's added messages, never a whole archive. It reads as
# many more as were removed from other folders, so that it sees all of a bulk move.
MAX_ADDED_MESSAGES = 2000
MAX_SENT_MESSAGES = 5000
# The limit for an inbox's flagged mail, or an ordinary folder, that is listed for the first time.
MAX_INITIAL_MESSAGES = 200
# Mail beyond this much is read a second time when it is needed.
MAX_BUFFERED_BYTES = 32 * 1024 * 1024

# In the order of listing. Mail that is moved during a pass mostly moves towards the later roles,
# so it is observed twice rather than never.
_ROLES = ("sent", "trash", "all", "ordinary", "junk", "unsure", "other inbox")


class ObservedMessage(NamedTuple):
    """A message that has been read. `mail.raw` is empty if the buffer was full."""

    diff: FolderDiff
    identity: bytes
    mail: StoredMessage
    # None if it has been added since the last pass.
    previous_entry: Entry | None
    # From before this pass.
    history: History | None
    # Whether its header has any filter's spam verdict.
    has_spam_header: bool

    @property
    def entry(self) -> Entry:
        return self.mail.entry

    @property
    def state(self) -> MessageState | None:
        return self.history.state if self.history else None


class ScanPass:
    """`since` is the time of the last complete scan. With `is_untrained`, old mail is read too."""

    def __init__(
        self, mailbox: Mailbox, store: ScanStore, location: str, since: float, is_untrained: bool
    ) -> None:
        self.mailbox, self.store = mailbox, store
        self.since, self.is_untrained = since, is_untrained
        others = mailbox.list_other_folders()
        folders = [folder for role in _ROLES for folder in others if folder.role == role]
        *folder_stores, inbox_store = store.open_folders(
            location,
            [folder.id for folder in (*folders, mailbox.inbox)],
            drop_others=not mailbox.diagnostics.folder_errors,
        )
        self.diffs: list[FolderDiff] = []
        for folder, folder_store in zip(folders, folder_stores, strict=True):
            with self._skip_on_error(folder):
                self.diffs.append(FolderDiff(folder, folder_store))
        self.inbox = FolderDiff(mailbox.inbox, inbox_store)
        self.diffs.append(self.inbox)
        # The identities that have left any folder.
        self.removed = {identity for diff in self.diffs for identity in diff.removed}
        self._remaining_bytes = MAX_BUFFERED_BYTES

    def get_diffs(self, *roles: ScanRole) -> list[FolderDiff]:
        return [diff for diff in self.diffs if diff.role in roles]

    def contains_message(self, identity: bytes, *roles: ScanRole) -> bool:
        return any(diff.find_keys(identity) for diff in self.get_diffs(*roles))

    def read_sent_headers(self) -> Iterator[bytes]:
        for diff in self.get_diffs("sent"):
            if entries := diff.added[-MAX_SENT_MESSAGES:]:
                with self._skip_on_error(diff.folder):
                    yield from diff.folder.read_headers(entries)

    def read_changed_messages(self) -> list[ObservedMessage]:
        """Return the messages that were added, have gained a flag, or are due."""
        messages = self._read_folder(self.inbox)
        for diff in self.get_diffs("junk", "unsure", "other inbox", "ordinary", "all"):
            with self._skip_on_error(diff.folder):
                messages += self._read_folder(diff)
        return [message for message in messages if message.state is not MessageState.DIGEST]

    def load_content(self, messages: Iterable[ObservedMessage]) -> Iterator[ObservedMessage]:
        """Yield `messages` with their content, except any that have gone since."""
        unbuffered: dict[FolderDiff, dict[Entry, ObservedMessage]] = {}
        for message in messages:
            if message.mail.raw:
                yield message
            else:
                unbuffered.setdefault(message.diff, {})[message.entry] = message
        for diff, by_entry in unbuffered.items():
            for _, mail in diff.read_messages(list(by_entry)):
                yield by_entry[mail.entry]._replace(mail=mail)

    def _read_folder(self, diff: FolderDiff) -> list[ObservedMessage]:
        messages, previous_entries = [], self._select_entries(diff)
        for identity, mail in diff.read_messages(list(previous_entries)):
            is_relevant = diff.role == "junk" or mail.entry.junk
            has_spam_header = is_relevant and has_spam_verdict(split_message(mail.raw)[0])
            if len(mail.raw) > self._remaining_bytes:
                mail = mail._replace(raw=b"")
            self._remaining_bytes -= len(mail.raw)
            history = self.store.get_history(self.mailbox.account, identity)
            previous = previous_entries[mail.entry]
            messages.append(
                ObservedMessage(diff, identity, mail, previous, history, has_spam_header)
            )
        return messages

    def _select_entries(self, diff: FolderDiff) -> dict[Entry, Entry | None]:
        """Return the entries to read, each with its previous entry."""
        selected: dict[Entry, Entry | None] = dict.fromkeys(self._select_added(diff))
        modified = [
            (entry, previous)
            for entry, previous in diff.modified.items()
            if get_flags(entry) & ~get_flags(previous) & ~Flag.READ
            or (entry.read > previous.read and diff.get_wait(entry) is Wait.READ)
        ]
        selected.update(modified[-MAX_ADDED_MESSAGES:])
        for entry in diff.pop_due_entries(Wait.WEEK):
            selected.setdefault(entry, entry)
        if diff.role == "all" and is_gmail_folder(diff.folder.path):
            # Gmail archives a message by removing it from the inbox. It was always in this folder.
            keys = {key for identity in self.inbox.removed for key in diff.find_keys(identity)}
            selected.update(dict.fromkeys(diff.list_entries(keys)))
        return selected

    def _select_added(self, diff: FolderDiff) -> list[Entry]:
        added = diff.added
        if diff is self.inbox:
            flagged = (e for e in added if e.answered or e.flagged or e.junk or e.not_junk)
            return list(flagged)[-MAX_INITIAL_MESSAGES:] if diff.is_first else added
        moved_count = sum(len(other.removed_keys) for other in self.diffs if other.role != "trash")
        limit = MAX_ADDED_MESSAGES
        if diff.is_first and diff.role not in ("junk", "unsure"):
            limit = MAX_INITIAL_MESSAGES if self.since else 0
            if self.is_untrained and diff.role != "other inbox":
                folder_count = len(self.get_diffs("ordinary", "all"))
                limit = max(MAX_ADDED_MESSAGES // folder_count, MAX_INITIAL_MESSAGES // 4)
        return added[max(len(added) - limit - moved_count, 0) :]

    @contextlib.contextmanager
    def _skip_on_error(self, folder: Folder) -> Iterator[None]:
        """A folder that cannot be read now is left for the next scan, and stops no other."""
        try:
            yield
        except UnreachableError:
            raise
        except (MailboxError, OSError) as error:
            self.diffs = [diff for diff in self.diffs if diff.folder is not folder]
            # Without the server's timestamps, the same error has the same text each time.
            reason = re.sub(r" ?\[\d{4}-.*| \([\d. +]+ secs.*", "", describe_error(error))
            self.mailbox.diagnostics.folder_errors[f"skipped {folder.path}: {reason}"] = None
