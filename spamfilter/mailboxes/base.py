"""What a scan needs from a Maildir, an mbox or an IMAP account."""

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from spamfilter.config import Config, MailboxConfig
from spamfilter.errors import InputError, MailboxError
from spamfilter.mail.tagging import find_header_span, tag_head, untag
from spamfilter.mailboxes import discovery
from spamfilter.mailboxes.folder_roles import Flags, FolderRole, assign_roles, matches_folder_name
from spamfilter.verdict import Verdict

# A folder's role, or that it is the target of --unsure, or an inbox but not the one scanned.
ScanRole = FolderRole | Literal["unsure", "other inbox"]

# The keywords that mail clients set, in lower case. The shorter ones are Thunderbird's.
JUNK_KEYWORDS = frozenset({b"$junk", b"junk"})
NOT_JUNK_KEYWORDS = frozenset({b"$notjunk", b"notjunk", b"nonjunk"})
# A number of messages that is known only to be more than none.
UNKNOWN_POSITIVE_COUNT = sys.maxsize
_VERDICT_FIELD = re.compile(rb"^X-Spamfilter: (spam|unsure|ham);", re.MULTILINE)


class UnreachableError(MailboxError):
    """A server does not answer, perhaps only because this machine is offline."""


class ThrottledError(UnreachableError):
    """A server rejects requests for now. None must be sent for `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 60) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Entry(NamedTuple):
    """A message in a listing. `name` changes with its flags and tags; `key` does not."""

    name: str
    key: str
    read: bool = False
    answered: bool = False
    flagged: bool = False
    deleted: bool = False
    # Keywords that a mail client has set.
    junk: bool = False
    not_junk: bool = False
    # Whether the name shows that a scan has rewritten or moved it.
    tagged: bool = False


def build_entry(name: str, key: str, letters: str) -> Entry:
    """The flags are Read or Seen, Answered, Flagged, Deleted, Junk, Not junk and Tagged."""
    read = "R" in letters or "S" in letters
    return Entry(name, key, read, *(letter in letters for letter in "AFDJNT"))


class StoredMessage(NamedTuple):
    """The start of a message, and its folder's metadata for it."""

    entry: Entry
    raw: bytes
    # A move keeps it; a second delivery gets another.
    delivery_id: str
    # When it was delivered, or 0 if that is unknown.
    received: float
    # Whether it carries a tag that it was not delivered with.
    tagged: bool
    # This filter's verdict, as the message's headers or keywords show it, or "".
    filter_verdict: str
    # Whether that is a scan's tag, which neither a sender nor `filter` can have made.
    scanned: bool = False
    # Whether it was moved into its folder or delivered there, if the folder can tell.
    moved_in: bool | None = None
    compressed: bool = False
    keywords: frozenset[bytes] = frozenset()


def parse_verdict_field(raw: bytes) -> str:
    """The verdict that this filter has written in a message's header, or ""."""
    match = _VERDICT_FIELD.search(raw, 0, find_header_span(raw)[1])
    return match[1].decode() if match else ""


def build_stored_message(
    entry: Entry, raw: bytes, delivered: str, received: float
) -> StoredMessage:
    """A message from a file. An untagged copy of one that we tagged was not moved, but restored."""
    tagged = untag(raw) != raw
    delivery_id = f"{delivered} {tagged}"
    return StoredMessage(entry, raw, delivery_id, received, tagged, parse_verdict_field(raw))


class Listing(NamedTuple):
    """A folder's messages, oldest first. An empty `change_token` forces a new listing."""

    change_token: str
    names: list[str]


class Change(NamedTuple):
    """What to do to one message: tag it with the verdict, move it to `target`, or both."""

    entry: Entry
    identity: bytes
    verdict: Verdict
    tag: bool
    target: str | None


class Diagnostics:
    """Messages for the user. Each attribute is an ordered set of lines."""

    def __init__(self) -> None:
        # What was left unchanged, and why.
        self.warnings: dict[str, None] = {}
        # Single messages that could not be read or changed.
        self.message_errors: dict[str, None] = {}
        self.folder_errors: dict[str, None] = {}
        self.errors: dict[str, None] = {}


class Folder(ABC):
    # The file, directory or name on the server.
    path: str
    # Keys mean the same for as long as this stays the same.
    id: str
    role: ScanRole = "inbox"
    # Names that `read` left out, and that are not worth trying again at once.
    unreadable: frozenset[str] = frozenset()

    @abstractmethod
    def get_change_token(self) -> str:
        """Cheap, and different after any change. Empty if that cannot be promised."""

    @abstractmethod
    def list_messages(self, last: Listing) -> Listing: ...

    @abstractmethod
    def parse_entry(self, name: str) -> Entry: ...

    @abstractmethod
    def get_address(self, entry: Entry) -> str:
        """The path by which other commands take this message."""

    @abstractmethod
    def read(self, entries: Sequence[Entry]) -> Iterator[StoredMessage]:
        """Read messages without marking them. Any that have gone or changed are left out."""

    def read_headers(self, entries: Sequence[Entry]) -> Iterator[bytes]:
        """At least the header of each message."""
        return (mail.raw for mail in self.read(entries))

    def count_transient_messages(self, last: Listing, now: Listing) -> int | None:
        """Count the messages added and removed between two listings. None if unknown."""
        if last.change_token and last.change_token == now.change_token:
            return 0
        # Nothing else changes a folder and leaves its listing as it was.
        is_unchanged = last.change_token and now.change_token and last.names == now.names
        return UNKNOWN_POSITIVE_COUNT if is_unchanged else None

    def get_last_delivery_time(self) -> float | None:
        """A time after which nothing has been delivered straight to this folder, if known."""
        return None


class Mailbox(ABC):
    """An inbox, and the folders around it."""

    # Up to date only after a call of `list_other_folders`.
    inbox: Folder
    # Inboxes that share their other folders share an account.
    account: str
    # The paths of the folders that the user named, which need not exist yet.
    junk: str | None = None
    unsure: str | None = None
    # Whether a tag can change without the message being replaced.
    tags_are_flags = False
    # Whether a message is likely to keep its key when it is moved.
    keys_follow_moves = True
    # Whether flags are headers, which a sender can supply.
    flags_can_be_forged = False

    def __init__(self, settings: MailboxConfig, config: Config) -> None:
        self.settings, self.config = settings, config
        self.diagnostics = Diagnostics()

    @abstractmethod
    def list_other_folders(self) -> list[Folder]:
        """All but the inbox, as they are now."""

    def build_tagged_head(self, head: bytes, verdict: Verdict) -> bytes:
        return tag_head(head, verdict, self.config.cutoffs, shadow=self.config.shadow)

    def needs_tag(self, mail: StoredMessage, verdict: Verdict, overrule: bool) -> bool:
        """Whether the message can be tagged, and would be different for it.

        With `overrule`, a junk keyword that may be someone else's is to go as well.
        """
        try:
            return self.build_tagged_head(mail.raw, verdict) != mail.raw
        except InputError:
            return False

    @abstractmethod
    def check_writable(self) -> None:
        """Raise if the mailbox could not be changed. Changes nothing."""

    @abstractmethod
    def recover(self, interrupted: bool) -> None:
        """Clean up after an interrupted scan. `interrupted` says that there may have been one."""

    @abstractmethod
    def create_folder(self, path: str) -> None:
        """Create `junk` or `unsure`, unless it exists."""

    @abstractmethod
    def append(self, raw: bytes) -> None:
        """Deliver one new, unread message to the inbox, or raise MailboxError or OSError."""

    @abstractmethod
    def apply(self, folder: Folder, changes: Sequence[Change]) -> Iterable[Change]:
        """Change messages of a folder, and return the changes made. The rest can be retried."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _resolve_folder(self, name: str) -> str:
        """Return the path of a folder that the user named, or where it is to be created."""

    def _resolve_targets(self) -> None:
        names = self.settings.junk, self.settings.unsure
        self.junk, self.unsure = (self._resolve_folder(name) if name else None for name in names)

    def _get_target_paths(self) -> list[str]:
        return [path for path in (self.junk, self.unsure) if path]

    def _build_own_target_error(self, location: str) -> MailboxError:
        return MailboxError(f"{location} cannot be its own junk folder, or unsure folder")

    def _assign_roles(
        self, names: dict[str, str], flags: Flags | None = None
    ) -> dict[str, ScanRole]:
        """Return the role of each folder by its path, given each one's name by its path."""
        by_name = assign_roles(["INBOX", *names.values()], flags, self.settings)
        targets: dict[str | None, ScanRole] = {self.unsure: "unsure", self.junk: "junk"}
        return {
            path: targets.get(path, "other inbox" if by_name[name] == "inbox" else by_name[name])
            for path, name in names.items()
        }


class LocalMailbox[LocalFolder: Folder](Mailbox):
    """A Maildir or an mbox, whose other folders are of the same kind."""

    inbox: LocalFolder

    def __init__(self, path: str, settings: MailboxConfig, config: Config) -> None:
        super().__init__(settings, config)
        self._folders: dict[str, LocalFolder] = {}
        self.inbox, self._root = self._get_folder(path), discovery.find_account_root(path)
        self.account = os.path.realpath(self._root)
        self._resolve_targets()
        if any(map(self._is_inbox, self._get_target_paths())):
            raise self._build_own_target_error(path)

    def list_other_folders(self) -> list[Folder]:
        targets = {path: path for path in self._get_target_paths() if self._is_folder(path)}
        # A link can give a folder two paths.
        distinct: dict[str, Folder] = {}
        for path, role in self._assign_roles(targets | self._find_other_folders()).items():
            folder = self._get_folder(path)
            folder.role = role
            distinct.setdefault(folder.id, folder)
        return list(distinct.values())

    @abstractmethod
    def _is_folder(self, path: str) -> bool: ...

    @abstractmethod
    def _build_folder(self, path: str) -> LocalFolder: ...

    def _build_folder_path(self, name: str) -> str:
        return os.path.join(self._root, _to_file_name(name))

    def _get_folder(self, path: str) -> LocalFolder:
        if path not in self._folders:
            self._folders[path] = self._build_folder(path)
        return self._folders[path]

    def _is_inbox(self, path: str) -> bool:
        return os.path.exists(path) and os.path.samefile(path, self.inbox.path)

    def _find_other_folders(self) -> dict[str, str]:
        names = discovery.find_local_folders(self.inbox.path).items()
        return {
            path: name for path, name in names if self._is_folder(path) and not self._is_inbox(path)
        }

    def _resolve_folder(self, name: str) -> str:
        path = os.path.expanduser(_to_file_name(name)).rstrip("/")
        if os.path.isabs(path) or os.path.isdir(os.path.dirname(path)):
            return os.path.abspath(path)
        for other_path, other_name in self._find_other_folders().items():
            if matches_folder_name(other_name, name):
                return other_path
        return os.path.abspath(path) if self._is_folder(path) else self._build_folder_path(name)


def _to_file_name(name: str) -> str:
    """Return `name` as UTF-8 on disk, even where the file system encoding is ASCII."""
    return os.fsdecode(name.encode(errors="surrogateescape"))
