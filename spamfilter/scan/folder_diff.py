"""The changes in one folder since the last scan."""

import time
from collections.abc import Collection, Iterator, Sequence

from spamfilter.mail.identity import compute_identity
from spamfilter.mailboxes.base import Change, Entry, Folder, Listing, StoredMessage
from spamfilter.scan.records import TrackedMessage, Wait
from spamfilter.scan.store import FolderStore

# Requesting a message that a server cannot read costs two logins.
RETRY_SECONDS = 3600


class FolderDiff:
    def __init__(self, folder: Folder, store: FolderStore) -> None:
        self.folder, self.role, self._store = folder, folder.role, store
        self._last_token = store.get_change_token()
        self.is_first = self._last_token is None
        self.added: list[Entry] = []
        # Each entry whose flags have changed, with its previous entry.
        self.modified: dict[Entry, Entry] = {}
        self.removed_keys: set[str] = set()
        # The identities of the removed messages that a scan had read, and the number of others.
        self.removed: set[bytes] = set()
        self.removed_unknown_count = 0
        # How many were added and removed between the two listings, or None if that is unknown.
        self.transient_count: int | None = 0
        # Names that are not saved, so that they are new in the next pass too.
        self.pending_names: set[str] = set()
        self._tracked: dict[str, TrackedMessage] = {}
        self._keys: dict[bytes, set[str]] = {}
        self._listing: Listing | None = None
        if not self._last_token or self._last_token != folder.get_change_token():
            self._load_listing()
        self.added += self.pop_due_entries(Wait.RETRY)

    @property
    def is_listed(self) -> bool:
        """False while the folder's change token has made a listing unnecessary."""
        return self._listing is not None

    def count_messages(self) -> int:
        return len(self._load_listing().names)

    def list_entries(self, keys: Collection[str] | None = None) -> list[Entry]:
        """Return the entries with `keys`, or all entries."""
        names = self._load_listing().names if keys is None or keys else ()
        entries = map(self.folder.parse_entry, names)
        return [e for e in entries if not e.deleted and (keys is None or e.key in keys)]

    def find_keys(self, identity: bytes) -> set[str]:
        """Return the keys of the entries that are known to have `identity`."""
        stored_keys = self._store.find_keys(identity) - self.removed_keys
        return stored_keys | self._keys.get(identity, set())

    def get_wait(self, entry: Entry) -> Wait:
        tracked = self._tracked.get(entry.key) or self._store.get_tracked(entry.key)
        return tracked.wait if tracked else Wait.NONE

    def set_wait(self, entry: Entry, identity: bytes, wait: Wait, due_time: float = 0) -> None:
        self._tracked[entry.key] = TrackedMessage(identity, wait, due_time)

    def pop_due_entries(self, wait: Wait) -> list[Entry]:
        """Return the entries whose `wait` is due, and clear it."""
        keys = self._store.find_due_keys(wait)
        for key in keys:
            if key not in self._tracked and (tracked := self._store.get_tracked(key)):
                self._tracked[key] = TrackedMessage(tracked.identity)
        return self.list_entries(keys)

    def read_messages(self, entries: Sequence[Entry]) -> Iterator[tuple[bytes, StoredMessage]]:
        """Yield the identity and content of each of `entries` that can be read."""
        self.pending_names.update(entry.name for entry in entries)
        for mail in self.folder.read(entries) if entries else ():
            identity, key = compute_identity(mail.raw), mail.entry.key
            self.pending_names.discard(mail.entry.name)
            known = self._tracked.get(key) or (
                None if self.is_first else self._store.get_tracked(key)
            )
            is_same = known and known.identity == identity
            self._tracked[key] = known if known and is_same else TrackedMessage(identity)
            self._keys.setdefault(identity, set()).add(key)
            yield identity, mail
        for name in self.pending_names & self.folder.unreadable:
            self.pending_names.remove(name)
            due_time = time.time() + RETRY_SECONDS
            self.set_wait(self.folder.parse_entry(name), b"", Wait.RETRY, due_time)

    def record_change(self, change: Change) -> None:
        """The name of a moved message stays pending, since an identical delivery may take it."""
        if change.target:
            self.removed_keys.add(change.entry.key)
        else:
            self.pending_names.discard(change.entry.name)

    def save(self) -> None:
        if (listing := self._listing) is None:
            return
        if self.pending_names:
            listing = Listing(
                "", [name for name in listing.names if name not in self.pending_names]
            )
        tracked = {key: item for key, item in self._tracked.items() if key not in self.removed_keys}
        self._store.save(listing, self.removed_keys, tracked)

    def _load_listing(self) -> Listing:
        if self._listing is not None:
            return self._listing
        last = Listing(self._last_token or "", self._store.get_names())
        listing = self._listing = self.folder.list_messages(last)
        self.transient_count = self.folder.count_transient_messages(last, listing)
        if listing.names == last.names:
            return listing
        changed = set(listing.names).symmetric_difference(last.names)
        before = {entry.key: entry for entry in self._parse_entries(last.names, changed)}
        for entry in self._parse_entries(listing.names, changed):
            previous = before.pop(entry.key, None)
            # One that has lost its tag is another copy, perhaps from a backup.
            if previous is None or previous.tagged > entry.tagged:
                self.added.append(entry)
            else:
                self.modified[entry] = previous
        self.removed_keys = set(before)
        tracked = list(map(self._store.get_tracked, before))
        self.removed = {message.identity for message in tracked if message}
        self.removed_unknown_count = tracked.count(None)
        return listing

    def _parse_entries(self, names: list[str], selected: set[str]) -> Iterator[Entry]:
        entries = map(self.folder.parse_entry, filter(selected.__contains__, names))
        return (entry for entry in entries if not entry.deleted)
