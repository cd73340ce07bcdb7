"""Listing and reading one folder on an IMAP server."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from spamfilter.errors import MailboxError
from spamfilter.mailboxes import base
from spamfilter.mailboxes.base import Entry, Folder, Listing, Mailbox, StoredMessage
from spamfilter.mailboxes.imap.connection import Connection, ListedFolder, Reply, normalize_flags

# Mail clients set $Junk too, so FILTER_KEYWORD records that the verdict is a scan's.
JUNK, FILTER_KEYWORD, UNSURE = b"$Junk", b"$Spamfilter", b"$Unsure"
_LETTERS = {"S": rb"\seen", "A": rb"\answered", "F": rb"\flagged", "D": rb"\deleted"}
# UIDs count as sparse if the newest messages, when there are enough, have no consecutive pair.
_MIN_DENSITY_SAMPLE, _MAX_DENSITY_SAMPLE = 3, 20


class ImapFolder(Folder):
    """Names look like `UID:SA`, for a message that is seen and answered."""

    def __init__(
        self, mailbox: Mailbox, connection: Connection, listed: ListedFolder, status: dict[str, int]
    ) -> None:
        self._mailbox, self._connection = mailbox, connection
        self.path, self.status = listed.name, status
        self.url = connection.url.format_folder_url(listed.path)
        # A new UIDVALIDITY invalidates all stored state of the folder.
        self.id = f"{self.path};UIDVALIDITY={status['UIDVALIDITY']}"
        self._listing: Listing | None = None

    def get_change_token(self) -> str:
        # Without a modification sequence, a new keyword or answer changes no counter.
        must_list = self.role in ("inbox", "junk") and not self.status.get("HIGHESTMODSEQ")
        return "" if must_list else self._format_status()

    def select(self, *, readonly: bool = True) -> Reply:
        reply = self._connection.select(self.path, readonly=readonly)
        if reply.get(b"UIDVALIDITY") != self.status["UIDVALIDITY"]:
            self._connection.selected = None
            raise MailboxError(
                f"{self._mailbox.account} renumbered {self.path} during the scan; "
                "the next scan will list it again"
            )
        return reply

    def list_messages(self, last: Listing) -> Listing:
        last = self._listing or last
        modseq = _parse_counter(last, "HIGHESTMODSEQ") or 0
        is_incremental = 0 < modseq <= self.status.get("HIGHESTMODSEQ", 0)
        names = {_parse_uid(name): name for name in last.names} if is_incremental else {}
        with self._connection.translate_errors():
            if count := self.select()[b"EXISTS"]:
                modifiers = [f"CHANGEDSINCE {modseq}"] * is_incremental
                replies = self._connection.client.fetch("1:*", ["FLAGS"], modifiers)
                for uid, reply in replies.items():
                    names[uid] = f"{uid}:{_encode_flags(reply.get(b'FLAGS', ()))}"
            uids = sorted(names)
            if len(uids) != count:
                uids = [uid for uid in self._connection.search("ALL") if uid in names]
        # A listing that lacks a message must not be the base of an incremental one.
        change_token = self._format_status() if len(uids) >= count else ""
        self._listing = Listing(change_token, [names[uid] for uid in uids])
        return self._listing

    def parse_entry(self, name: str) -> Entry:
        uid, _, flags = name.partition(":")
        return base.build_entry(name, uid, flags)

    def get_address(self, entry: Entry) -> str:
        return f"{self.url}:{entry.key}"

    def read(self, entries: Sequence[Entry]) -> Iterator[StoredMessage]:
        by_uid = {int(entry.key): entry for entry in entries}
        on_error = functools.partial(self._report_unreadable, by_uid)
        with self._connection.translate_errors():
            self._ensure_selected()
            for uid, raw, reply in self._connection.fetch_messages(list(by_uid), on_error):
                yield _build_message(by_uid[uid], raw, reply)
                self._ensure_selected()

    def read_headers(self, entries: Sequence[Entry]) -> Iterator[bytes]:
        by_uid = {int(entry.key): entry for entry in entries}
        on_error = functools.partial(self._report_unreadable, by_uid)
        with self._connection.translate_errors():
            self._ensure_selected()
            fields = ["BODY.PEEK[HEADER]"]
            for _, reply in self._connection.fetch_fields(list(by_uid), fields, on_error):
                yield reply.get(b"BODY[HEADER]") or b""

    def count_transient_messages(self, last: Listing, now: Listing) -> int | None:
        """Count the unused UIDs, where each stands for a message: RFC 9051 allows gaps."""
        first, end = _parse_counter(last, "UIDNEXT"), _parse_counter(now, "UIDNEXT")
        if first is None or end is None:
            return None
        newest = now.names[-2 * (end - first) - 100 :]
        present_count = sum(first <= _parse_uid(name) < end and "D" not in name for name in newest)
        gap_size = max(end - first - present_count, 0)
        return None if gap_size and self._has_sparse_uids(now) else gap_size

    def _has_sparse_uids(self, listing: Listing) -> bool:
        client = self._connection.client
        # Zimbra and Yahoo number the messages of all folders from one counter.
        if b"Zimbra" in (client.welcome or b"") or client.has_capability("XYMHIGHESTMODSEQ"):
            return True
        uids = list(map(_parse_uid, listing.names[-_MAX_DENSITY_SAMPLE:]))
        has_consecutive = any(uid + 1 == following for uid, following in itertools.pairwise(uids))
        return len(uids) >= _MIN_DENSITY_SAMPLE and not has_consecutive

    def _format_status(self) -> str:
        return " ".join(f"{name}={value}" for name, value in sorted(self.status.items()))

    def _ensure_selected(self) -> None:
        if self._connection.selected != self.path:
            self.select()

    def _report_unreadable(self, entries: dict[int, Entry], uid: int, reason: str) -> None:
        message = f"{self.get_address(entries[uid])}: {reason}"
        self._mailbox.diagnostics.message_errors[message] = None
        self.unreadable |= {entries[uid].name}


def _build_message(entry: Entry, raw: bytes, reply: Reply) -> StoredMessage:
    keywords, date = normalize_flags(reply.get(b"FLAGS", ())), reply.get(b"INTERNALDATE")
    is_spam, is_unsure = FILTER_KEYWORD.lower() in keywords, UNSURE.lower() in keywords
    verdict = "spam" if is_spam else "unsure" if is_unsure else ""
    return StoredMessage(
        entry,
        raw,
        delivery_id=str(date.timestamp()) if date else "",
        received=date.timestamp() if date else 0,
        # Mail clients replace $Junk by another keyword when the user rescues a message.
        tagged=bool(verdict or keywords & (base.JUNK_KEYWORDS | base.NOT_JUNK_KEYWORDS)),
        filter_verdict=verdict or base.parse_verdict_field(raw),
        scanned=bool(verdict),
        keywords=keywords,
    )


@functools.lru_cache(maxsize=256)
def _encode_flags(flags: tuple[object, ...]) -> str:
    present = normalize_flags(flags)
    letters = "".join(letter for letter, flag in _LETTERS.items() if flag in present)
    if present & base.JUNK_KEYWORDS and FILTER_KEYWORD.lower() not in present:
        letters += "J"
    return letters + "N" * bool(present & base.NOT_JUNK_KEYWORDS)


def _parse_uid(name: str) -> int:
    return int(name.partition(":")[0])


def _parse_counter(listing: Listing, name: str) -> int | None:
    match = re.search(rf"{name}=(\d+)", listing.change_token)
    return int(match[1]) if match else None
