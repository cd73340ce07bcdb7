"""Sender history: the `history:` entries, which are derived from the stored messages."""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spamfilter.errors import ModelError
from spamfilter.verdict import LABELS, Label
lazy from spamfilter.mail.addresses import get_domain, get_owner, list_name_keys
lazy from spamfilter.model.records import Record
lazy from spamfilter.model.stores.base import Update

PREFIX = "history:"
# Authentication statuses. SIGNED has an aligned DKIM signature that the receiver did not check.
PASS, FAIL, SIGNED, NONE = "pass", "fail", "signed", "none"
# Kinds of mail: with an unsubscribe link, and to a discussion list.
BULK, POST = "bulk", "post"
# Kinds of event: a spam correction, a ham correction, and other bulk ham after a REPORT.
REPORT, RESCUE, KEEP = "report", "rescue", "keep"

# A stored correction, and whether a transaction has added it or removed it.
type Correction = tuple[Record, bool]

_encode_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


class SenderInfo(NamedTuple):
    """A message's `sender_info`. It is stored by position, and no field contains a tab."""

    address: str = ""
    # The display name, in lower case.
    name: str = ""
    # The original sender's address or name, if a list or relay has rewritten From.
    author: str = ""
    list_id: str = ""
    kind: str = ""
    status: str = NONE
    # The domain or address block of the host that handed the message to `receiver`.
    network: str = ""
    receiver: str = ""
    # Separated by spaces: each `authserv-id/method` that the sender could have written.
    claims: str = ""
    link_domains: str = ""
    # "signed" if it has an aligned DKIM signature, whether or not that passed.
    signature: str = ""

    @classmethod
    @functools.lru_cache(maxsize=1 << 12)
    def parse(cls, text: str) -> SenderInfo:
        return cls(*text.split("\t")[: len(cls._fields)])

    @property
    def origin(self) -> str:
        """Authenticated mail has one history, and other mail has one for each network."""
        return PASS if self.status == PASS else f"{self.status} {self.network}"

    @property
    def stream(self) -> str:
        """Separates an address's receipts from its bulk mail, and that by display name."""
        return f"{self.kind} {self.name}" if self.kind else ""

    @property
    def sender_id(self) -> str:
        """An author's direct mail, relayed mail and posts to each list are distinct senders."""
        if self.kind == POST:
            return f"{self.address} {self.author} {self.list_id}"
        return f"{self.address} {self.author}" if self.author else self.address


class History(NamedTuple):
    """The value of an entry. Each event is `[kind, message, origin, stream]`, oldest first."""

    counts: dict[str, int]
    events: Sequence[Sequence[str]] = ()


@functools.lru_cache(maxsize=1 << 10)
def parse_history(value: bytes | None) -> History:
    """Decode an entry. The result is cached, so callers must not modify it."""
    try:
        return History(*json.loads(value)) if value else History({})
    except (ValueError, TypeError) as error:
        raise ModelError("the model is corrupt: a sender history cannot be decoded") from error


class HistoryUpdate:
    """Collects the messages that a transaction adds and removes, in store order."""

    def __init__(self) -> None:
        self._deltas: Counter[tuple[str, int]] = Counter()
        self._events: list[tuple[str, str, bytes, bool]] = []
        # The last change to each message that is or was a correction.
        self.corrections: dict[bytes, Correction] = {}

    def add(self, record: Record) -> None:
        self._count_record(record, is_added=True)

    def remove(self, record: Record) -> None:
        self._count_record(record, is_added=False)

    def save(self, update: Update) -> None:
        deltas: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for (text, class_index), delta in self._deltas.items():
            for key, counter in _list_counters(SenderInfo.parse(text), LABELS[class_index]):
                counts = deltas[key]
                counts[counter] = counts.get(counter, 0) + delta
        changes: defaultdict[str, list[tuple[list[str], bool]]] = defaultdict(list)
        for text, kind, identity, is_added in self._events:
            info = SenderInfo.parse(text)
            event = [kind, identity[:6].hex(), info.origin, info.stream]
            changes[f"{PREFIX}sender:{info.sender_id}"].append((event, is_added))
        stored = update.get_entries(deltas)
        update.set_entries(
            {
                key: _merge_entry(stored.get(key), counts, changes.get(key, ()))
                for key, counts in deltas.items()
            }
        )
        self._deltas.clear()
        self._events.clear()

    def _count_record(self, record: Record, *, is_added: bool) -> None:
        if record.corrected:
            self.corrections[record.identity] = record, is_added
        text = record.sender_info
        if not text or text.startswith("\t"):  # It has no From address.
            return
        self._deltas[text, record.class_index] += 1 if is_added else -1
        is_spam = LABELS[record.class_index] == "spam"
        if record.corrected:
            self._events.append((text, REPORT if is_spam else RESCUE, record.identity, is_added))
        elif not is_spam and SenderInfo.parse(text).kind:
            self._events.append((text, KEEP, record.identity, is_added))


def rebuild_history(update: Update, records: Iterable[Record]) -> None:
    """Replace all `history:` entries with those of `records`, which are in store order."""
    history = HistoryUpdate()
    for record in records:
        history.add(record)
    update.clear_entries(PREFIX)
    history.save(update)


def _list_counters(info: SenderInfo, label: Label) -> Iterator[tuple[str, str]]:
    """Yield the key of each entry that counts this message, and the counter within it."""
    yield f"{PREFIX}sender:{info.sender_id}", f"{label} {info.origin}"
    if label == "spam":
        return
    if info.signature:
        yield f"{PREFIX}sender:{info.sender_id}", SIGNED
    yield f"{PREFIX}receiver:{info.receiver}", ""
    for claim in info.claims.split():
        yield f"{PREFIX}receiver:{info.receiver}", claim
    if info.list_id:
        yield f"{PREFIX}list:{info.list_id}", info.network
    if info.status == FAIL:
        yield f"{PREFIX}forwarder:{info.network}", ""
    # An unauthenticated post says nothing reliable about its author.
    if info.kind == POST and info.status != PASS:
        return
    owner = get_owner(info.address, get_domain(info.address))
    yield f"{PREFIX}owner:{owner}", info.status
    if info.author:
        return
    for name in list_name_keys(info.name, owner)[1]:
        yield f"{PREFIX}name:{name}", owner
    for domain in info.link_domains.split():
        yield f"{PREFIX}links:{info.address}", domain


def _merge_entry(
    value: bytes | None, deltas: dict[str, int], changes: Iterable[tuple[list[str], bool]]
) -> bytes | None:
    history = parse_history(value)
    counts, events = dict(history.counts), list(history.events)
    for counter, delta in deltas.items():
        if (count := counts.pop(counter, 0) + delta) > 0:
            counts[counter] = count
    report_count = sum(event[0] == REPORT for event in events)
    for event, is_added in changes:
        if is_added and (report_count or event[0] != KEEP):
            events.append(event)
            report_count += event[0] == REPORT
        elif not is_added and event in events:
            events.remove(event)
            report_count -= event[0] == REPORT
    # A KEEP event matters only between reports, so none is stored before the first.
    if events:
        start = next((n for n, event in enumerate(events) if event[0] == REPORT), len(events))
        events[:start] = [event for event in events[:start] if event[0] != KEEP]
    return _encode_json([counts, events] if events else [counts]).encode() if counts else None
