"""Listing and reading one mbox file."""

import contextlib
import itertools
import mmap
import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence

from spamfilter.mail.limits import HEADER_BYTES
from spamfilter.mailboxes import base, disk
from spamfilter.mailboxes.base import Entry, Folder, Listing, StoredMessage
from spamfilter.mailboxes.mbox import boundaries
from spamfilter.mailboxes.mbox.lock import lock_mailboxes

# When a file this large has only grown, just its new end is read. A flag that was overwritten
# further up meanwhile is noticed at the next change that is not a delivery.
LARGE_BYTES = 64 * 1024 * 1024
# Deliveries wait while this much is read.
READ_BATCH_BYTES = 16 * 1024 * 1024

Buffer = bytes | mmap.mmap
_FIELDS = re.compile(
    rb"\n(Status|X-Status|X-Keywords|X-Mozilla-Status|X-Mozilla-Keys|Message-I[Dd]|Subject):"
    rb"[ \t]*([^\r\n]*)"
)
_LETTERS = {b"Status": set("RO"), b"X-Status": set("ADF")}
_MOZILLA_FLAGS = {0x0001: "R", 0x0002: "A", 0x0004: "F"}
_KEYWORDS = {"J": base.JUNK_KEYWORDS, "N": base.NOT_JUNK_KEYWORDS}
_DIGITS = 16
_LARGE_MESSAGE_BYTES = 1024 * 1024


class MboxFolder(Folder):
    """Names look like `DIGEST.0:RO:CRC:LENGTH`. The number tells identical messages apart."""

    def __init__(self, path: str) -> None:
        self.path, self.id = path, os.path.realpath(path)
        self.listing = Listing("", [])
        # The file's change token after a rewrite, and how many messages precede the change.
        self.rewritten = ("", 0)
        self._offsets: dict[str, int] = {}
        self._positions: dict[str, int] = {}

    def get_change_token(self) -> str:
        return build_change_token(os.stat(self.path))

    def list_messages(self, last: Listing) -> Listing:
        if not self.listing.change_token:
            self.listing = last
        with self._lock_for_reading():
            return self.listing

    def parse_entry(self, name: str) -> Entry:
        key, flags, _ = name.split(":", 2)
        return base.build_entry(name, key, flags)

    def get_address(self, entry: Entry) -> str:
        if not self._positions:
            self._positions = {name: number for number, name in enumerate(self.listing.names, 1)}
        return f"{self.path}:{self._positions[entry.name]}"

    def read(self, entries: Sequence[Entry]) -> Iterator[StoredMessage]:
        pending = iter(entries)
        for first in pending:
            batch, remaining_bytes = [], READ_BATCH_BYTES
            with self._lock_for_reading() as buffer:
                for entry in itertools.chain([first], pending):
                    if span := self.find_span(buffer, entry.name):
                        batch.append(_build_message(entry, buffer, span))
                        remaining_bytes -= len(batch[-1].raw)
                    if remaining_bytes <= 0:
                        break
            yield from batch

    def find_dominant_message(self, names: set[str]) -> tuple[Entry, list[str]] | None:
        """A large message that is most of the file from these on, and the names that follow it."""
        tail = list(itertools.dropwhile(lambda name: name not in names, self.listing.names))
        largest = max(tail, key=_parse_length, default=None)
        min_bytes = max(sum(map(_parse_length, tail)) // 2, _LARGE_MESSAGE_BYTES)
        if largest and _parse_length(largest) > min_bytes:
            return self.parse_entry(largest), tail[tail.index(largest) + 1 :]
        return None

    def find_span(self, buffer: Buffer, name: str) -> boundaries.Span | None:
        """Where the message is now, provided that it is exactly as it was listed."""
        if not self._offsets:
            lengths = map(_parse_length, self.listing.names)
            starts = itertools.accumulate(lengths, initial=_find_first_envelope(buffer))
            self._offsets = dict(zip(self.listing.names, starts, strict=False))
        offset = self._offsets.get(name)
        span = None if offset is None else next(boundaries.find_spans(buffer, offset), None)
        if span is None or span.envelope != offset:
            return None
        return span if name.endswith(":" + _compute_checksum(buffer, span)) else None

    @contextlib.contextmanager
    def map_file(self, file: int) -> Iterator[Buffer]:
        """The bytes of the locked file, with `listing` up to date. Leaving drops the fcntl lock."""
        status = os.fstat(file)
        with contextlib.ExitStack() as stack:
            buffer: Buffer = b""
            if status.st_size:
                buffer = stack.enter_context(mmap.mmap(file, 0, access=mmap.ACCESS_READ))
            if build_change_token(status) != self.listing.change_token:
                names = self._list_names(buffer, self._count_unchanged(buffer, status))
                self.listing = Listing(build_change_token(status), names)
                self._offsets, self._positions = {}, {}
            yield buffer

    @contextlib.contextmanager
    def _lock_for_reading(self) -> Iterator[Buffer]:
        with lock_mailboxes([self.path], writing=False) as (file,), self.map_file(file) as buffer:
            yield buffer

    def _count_unchanged(self, buffer: Buffer, status: os.stat_result) -> int:
        """How many of the known messages need not be read again."""
        change_token, names = self.listing
        if build_change_token(status) == self.rewritten[0]:
            return self.rewritten[1]
        grown = change_token and LARGE_BYTES < int(change_token.split()[0]) < status.st_size
        return len(names) - 1 if grown and names and self.find_span(buffer, names[-1]) else 0

    def _list_names(self, buffer: Buffer, unchanged: int) -> list[str]:
        names = self.listing.names[:unchanged]
        counts = Counter(name[:_DIGITS] for name in names)
        # Most messages are as they were, and a checksum is the cheapest way to see that.
        parts = (name.split(":", 2) for name in self.listing.names[unchanged:])
        by_checksum = {checksum: (key[:_DIGITS], flags) for key, flags, checksum in parts}
        released = start = _find_first_envelope(buffer) + sum(map(_parse_length, names))
        for span in boundaries.find_spans(buffer, start):
            checksum = _compute_checksum(buffer, span)
            digest, flags = by_checksum.get(checksum) or _compute_digest_and_flags(buffer, span)
            names.append(f"{digest}.{counts[digest]}:{flags}:{checksum}")
            counts[digest] += 1
            if isinstance(buffer, mmap.mmap) and span.end - released > READ_BATCH_BYTES:
                buffer.madvise(mmap.MADV_DONTNEED)  # Or the whole file counts as memory in use.
                released = span.end
        return names


def build_change_token(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_ino} {status.st_ctime_ns}"


def read_head(path: str) -> bytes:
    with disk.closing(disk.open_path(path, os.O_RDONLY)) as file:
        return os.read(file, HEADER_BYTES)


def is_mbox_file(path: str) -> bool:
    """An empty file is an mbox without mail."""
    if not os.path.isfile(path):
        return False
    head = read_head(path)
    return not head.strip(b"\r\n") or boundaries.is_mbox(head.lstrip(b"\r\n"))


def _build_message(entry: Entry, buffer: Buffer, span: boundaries.Span) -> StoredMessage:
    date = b" ".join(buffer[span.envelope : span.start].split()[-4:]).decode("latin-1")
    date = re.sub(r"^(\w+) 0", r"\1 ", date)  # Dovecot rewrites `Jan 3` as `Jan 03`.
    try:
        received = time.mktime(time.strptime(date, "%b %d %H:%M:%S %Y"))
    except ValueError, OverflowError:
        received = 0
    return base.build_stored_message(
        entry, boundaries.extract_message(buffer, span), date, received
    )


def _compute_digest_and_flags(buffer: Buffer, span: boundaries.Span) -> tuple[str, str]:
    """A digest that outlasts flags and tags, and the flags.

    They are Read, Old, Answered, Flagged, Deleted, Junk, Not junk and Tagged.
    """
    head = buffer[span.start - 1 : min(span.end, span.start + HEADER_BYTES)]
    header = boundaries.extract_header(head)
    flags, header_key = set(), buffer[span.envelope : span.start]
    for field, value in _FIELDS.findall(header):
        if field in _LETTERS:
            flags |= _LETTERS[field] & set(value.decode("latin-1"))
        elif field in (b"X-Keywords", b"X-Mozilla-Keys"):
            words = set(value.lower().replace(b",", b" ").split())
            flags |= {flag for flag, keywords in _KEYWORDS.items() if keywords & words}
        elif field != b"X-Mozilla-Status":
            header_key += value
        elif re.fullmatch(rb"[0-9A-Fa-f]{4}", value):
            flags |= {flag for bit, flag in _MOZILLA_FLAGS.items() if int(value, 16) & bit}
    if b"\nX-Spamfilter: " in header:
        flags.add("T")
    # An IMAP server keeps its counters in a first message that is not mail.
    if boundaries.is_deleted(header[1:]) or (not span.envelope and b"\nX-IMAP: " in header):
        flags.add("D")
    body_start = span.start + len(header)
    body = buffer[body_start : min(span.end, body_start + HEADER_BYTES)].strip()
    return f"{zlib.crc32(header_key):08x}{zlib.crc32(body):08x}", "".join(sorted(flags))


def _compute_checksum(buffer: Buffer, span: boundaries.Span) -> str:
    with memoryview(buffer) as view:
        return f"{zlib.crc32(view[span.envelope : span.end]):x}:{span.end - span.envelope}"


def _parse_length(name: str) -> int:
    return int(name[name.rindex(":") + 1 :])


def _find_first_envelope(buffer: Buffer) -> int:
    return next((span.envelope for span in boundaries.find_spans(buffer)), len(buffer))
