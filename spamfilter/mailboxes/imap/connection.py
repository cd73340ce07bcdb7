"""One IMAP connection: listing, reading without setting a flag, and waiting for changes."""

import contextlib
import itertools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from spamfilter.config import MailboxConfig
from spamfilter.errors import MailboxError, describe_error
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mailboxes.base import ThrottledError, UnreachableError
from spamfilter.mailboxes.folder_roles import matches_folder_name
from spamfilter.mailboxes.imap import account

# imaplib rejects a reply of over a megabyte on one line, so a search covers this many messages.
SEARCH_BATCH_SIZE = 50_000
# The limits of one command: the UIDs on its line, and the bytes of mail in its reply.
UID_BATCH_SIZE, FETCH_BATCH_BYTES = 500, 8 * 1024 * 1024
# Each may cost a login, and many logins can lock an account.
MAX_UNREADABLE_MESSAGES = 50
# A FETCH sleeps through this much back-off. A longer one is left to the caller.
MAX_BACKOFF_SECONDS = 15
# In a reply to FETCH, these can mean either throttling or one bad message.
_TEMPORARY_FAILURE = re.compile(r"(?i)\[(?:OVERQUOTA|LIMIT|UNAVAILABLE|INUSE)\]|try again")

type Reply = dict[bytes, Any]
# Called with the UID of a message that the server cannot read, and the reason.
type ErrorCallback = Callable[[int, str], None]


class ListedFolder(NamedTuple):
    """`name` is the server's, and `path` has `/` between its levels. Flags are lower case."""

    name: str
    path: str
    flags: frozenset[bytes]


class Connection:
    """A logged-in IMAPClient that tracks the selected folder, and can reconnect to it."""

    def __init__(self, settings: MailboxConfig) -> None:
        self.url = account.parse_url(settings.path)
        self._settings, self._client = settings, account.connect(settings)
        self.selected: str | None = None
        self._select_reply: Reply = {}
        self._readonly, self._is_idle = True, False
        self.folders: list[ListedFolder] = []

    @property
    def client(self) -> Any:
        """The IMAPClient, out of IDLE and so ready for a command."""
        self._stop_idle()
        return self._client

    def translate_errors(self) -> contextlib.AbstractContextManager[None]:
        return account.translate_imap_errors(self.url)

    def close(self) -> None:
        with contextlib.suppress(MailboxError), self.translate_errors():
            self._stop_idle()
        account.disconnect(self._client)

    def refresh_folders(self) -> None:
        """Set `folders`, with any that the server flags as its junk folder first."""
        listed = [
            ListedFolder(
                name, name.replace((delimiter or b"/").decode(), "/"), normalize_flags(raw)
            )
            for raw, delimiter, name in self.client.list_folders()
        ]
        self.folders = sorted(
            (folder for folder in listed if not folder.flags & {rb"\noselect", rb"\nonexistent"}),
            key=lambda folder: not folder.flags & {rb"\junk", rb"\spam"},
        )

    def find_folder(self, requested: str) -> ListedFolder | None:
        """Find a folder whatever the letter case, separator or INBOX prefix of `requested`."""
        exact = [folder for folder in self.folders if requested in (folder.name, folder.path)]
        similar = [folder for folder in self.folders if matches_folder_name(folder.path, requested)]
        return next(iter(exact + similar), None)

    def require_folder(self, requested: str) -> ListedFolder:
        if folder := self.find_folder(requested):
            return folder
        if requested == "INBOX":
            return ListedFolder(requested, requested, frozenset())
        examples = ", ".join(sorted(folder.path for folder in self.folders)[:20])
        raise MailboxError(f"{self.url.account} has no folder {requested}; it has {examples}")

    def get_status(self, name: str) -> dict[str, int] | None:
        """Return a folder's counters, or None if the server denies access to it."""
        # Only a modification sequence shows every change of flags.
        changes = "HIGHESTMODSEQ" if self.client.has_capability("CONDSTORE") else "UNSEEN"
        fields = ["UIDVALIDITY", "UIDNEXT", "MESSAGES", changes]
        try:
            with self.translate_errors():
                if name == self.selected:
                    self._unselect()  # RFC 9051, 6.3.11: no STATUS on the selected folder.
                reply = self.client.folder_status(name, fields)
        except UnreachableError:
            raise
        except MailboxError, IndexError:  # IndexError: an OK without the counters.
            return None
        return {key.decode().upper(): value for key, value in reply.items()}

    def select(self, name: str, *, readonly: bool = True) -> Reply:
        """With `readonly`, even the Recent flag is kept."""
        self.selected = None
        reply: Reply = self.client.select_folder(name, readonly=readonly)
        self.selected, self._readonly, self._select_reply = name, readonly, reply
        return reply

    def start_idle(self) -> bool:
        """Return whether the server supports IDLE."""
        if self.client.has_capability("IDLE"):
            self.client.idle()
            self._is_idle = True
        return self._is_idle

    def poll_idle(self) -> bool:
        """Whether the server has reported a change during IDLE. Does not block."""
        responses = self._client.idle_check(timeout=0) if self._is_idle else ()
        return any(response[0] != b"OK" for response in responses)

    def search(self, *criteria: str) -> list[int]:
        """Return the matching UIDs of the selected folder, in ascending order."""
        count, uids = self._select_reply[b"EXISTS"], set()
        for first in range(1, count + 1, SEARCH_BATCH_SIZE):
            last = first + SEARCH_BATCH_SIZE - 1
            ranges = [f"{first}:{last if last < count else '*'}"] * (count > SEARCH_BATCH_SIZE)
            uids.update(self.client.search([*ranges, *criteria]))
        return sorted(uids)

    def fetch_messages(
        self, uids: Sequence[int], on_error: ErrorCallback | None = None
    ) -> Iterator[tuple[int, bytes, Reply]]:
        """Yield the UID, first SCORED_BYTES, and flags and date of each message that exists."""
        fields = ["FLAGS", "INTERNALDATE", f"BODY.PEEK[]<0.{SCORED_BYTES}>"]
        for batch in _batch_by_size(self.fetch_fields(uids, ["RFC822.SIZE"], on_error)):
            for uid, reply in self.fetch_fields(batch, fields, on_error):
                if isinstance(raw := reply.get(b"BODY[]<0>", reply.get(b"BODY[]")), bytes):
                    yield uid, raw, reply

    def fetch_fields(
        self, uids: Sequence[int], fields: list[str], on_error: ErrorCallback | None = None
    ) -> Iterator[tuple[int, Reply]]:
        """Yield replies in the order of `uids`, which a server does not keep."""
        for batch in itertools.batched(uids, UID_BATCH_SIZE, strict=False):
            replies, reason = self._try_fetch(batch, fields)
            if reason:
                replies = self._fetch_singly(batch, fields, reason, on_error)
            yield from ((uid, replies[uid]) for uid in batch if uid in replies)

    def _fetch_singly(
        self, uids: Sequence[int], fields: list[str], reason: str, on_error: ErrorCallback | None
    ) -> dict[int, Reply]:
        """After a failed FETCH, find the bad messages: one of them fails a whole command.

        A message counts as bad only if the server still sends another, the control message.
        """
        present = self.search("ALL")
        samples = {*present[:1], *present[len(present) // 2 :][:1], *present[-1:]}
        controls = (uid for uid in sorted(samples) if not self._try_fetch([uid], fields)[1])
        control = next(controls, None)
        if control is None and len(samples) > 1:
            raise self._build_refusal_error(reason)
        replies, error_count = dict[int, Reply](), 0
        for uid in uids:
            reply, reason = self._try_fetch([uid], fields)
            replies |= reply
            if not reason:
                continue
            error_count += 1
            is_refusing_all = control and self._try_fetch([control], fields)[1]
            if is_refusing_all or error_count > MAX_UNREADABLE_MESSAGES:
                raise self._build_refusal_error(reason)
            if not control and _TEMPORARY_FAILURE.search(reason):
                # Not ThrottledError: this one message must not block the other folders.
                raise MailboxError(f"{self.url.account} sends no message for now ({reason})")
            if on_error:
                on_error(uid, f"the server cannot read it ({reason})")
        return replies

    def _try_fetch(self, uids: Sequence[int], fields: list[str]) -> tuple[dict[int, Reply], str]:
        """Return the replies, or the reason for a failure that does not say it is throttling."""
        remaining_seconds: float = MAX_BACKOFF_SECONDS
        while True:
            try:
                return self.client.fetch(uids, fields), ""
            except (self._client.Error, ConnectionError) as error:
                if throttled := account.parse_throttling(self.url, error):
                    remaining_seconds -= max(throttled.retry_after, MAX_BACKOFF_SECONDS / 3)
                    if remaining_seconds < 0:
                        raise throttled from None
                    time.sleep(throttled.retry_after)
                # Dovecot disconnects over a bad message, and Exchange may over throttling.
                if isinstance(error, self._client.AbortError | ConnectionError):
                    self._reconnect()
                if not throttled:
                    # Only the first sentence: the rest may hold the time, and so differ each time.
                    reason = describe_error(error).rpartition("failed: ")[2].partition(". ")[0]
                    return {}, reason or "no reason given"

    def _build_refusal_error(self, reason: str) -> MailboxError:
        error_type = ThrottledError if _TEMPORARY_FAILURE.search(reason) else MailboxError
        return error_type(f"{self.url.account} sends no messages from {self.selected} ({reason})")

    def _reconnect(self) -> None:
        account.disconnect(self._client)
        self._client = account.connect(self._settings)
        name, validity = self.selected or "INBOX", self._select_reply.get(b"UIDVALIDITY")
        if self.select(name, readonly=self._readonly).get(b"UIDVALIDITY") != validity:
            raise MailboxError(f"{self.url.account} renumbered the messages in {name}: try again")

    def _stop_idle(self) -> None:
        if self._is_idle:
            self._is_idle = False
            self._client.idle_done()

    def _unselect(self) -> None:
        if self.client.has_capability("UNSELECT"):
            self.client.unselect_folder()
        else:
            if not self._readonly:
                self.select(self.selected or "INBOX")  # CLOSE would expunge a writable folder.
            self.client.close_folder()
        self.selected = None


def _batch_by_size(sizes: Iterator[tuple[int, Reply]]) -> Iterator[list[int]]:
    batch, total_bytes = [], 0
    for uid, reply in sizes:
        batch.append(uid)
        total_bytes += min(reply.get(b"RFC822.SIZE") or 0, SCORED_BYTES)
        if total_bytes >= FETCH_BATCH_BYTES or len(batch) == UID_BATCH_SIZE:
            yield batch
            batch, total_bytes = [], 0
    if batch:
        yield batch


def normalize_flags(flags: Sequence[object]) -> frozenset[bytes]:
    """Lower-case `flags`, less any keyword of digits only, which IMAPClient returns as an int."""
    return frozenset(flag.lower() for flag in flags if isinstance(flag, bytes))
