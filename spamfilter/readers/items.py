"""What every reader yields: messages, and records of what was skipped, in batches."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from spamfilter.verdict import Label
lazy from spamfilter.mailboxes.folder_roles import FolderRole

BATCH_BYTES = 2 * 1024 * 1024
BATCH_MESSAGES = 500


class Item(NamedTuple):
    """One mail as bytes or one plain text as str, at most SCORED_BYTES of it.

    `position` is its number in `source`: on IMAP, its UID. `folder` names what gave it its label,
    and `id` is what a row of texts has in its column of that name.
    """

    source: str
    position: int
    raw: bytes | str
    label: Label | None = None
    folder: str = ""
    id: str | int | None = None


class Skipped(NamedTuple):
    """`failed` means unreadable or rejected. Otherwise it is not mail, or is excluded."""

    source: str
    reason: str
    failed: bool = False


class Notice(Skipped):
    """A sentence for the user about how a source was read. Nothing was skipped."""


class InputOptions(NamedTuple):
    """How to read the input, where it cannot tell. Each is the command-line option of its name."""

    encoding: str | None = None
    lines: bool = False
    attached: bool = False


class AccountFolder(NamedTuple):
    """A folder as the user knows it, where it is, and the label that training gives its mail."""

    name: str
    path: str
    role: "FolderRole"  # noqa: UP037 - NamedTuple would evaluate it, and so import it at start-up.
    label: Label | None


class Batch(Protocol):
    """A part of the input that is cheap to send to another process."""

    @property
    def size(self) -> int:
        """Roughly how many bytes `read` will give."""

    def read(self) -> Iterator[Item | Skipped]:
        """The messages in order. Bad input is reported as Skipped, never raised."""


class MemoryBatch(NamedTuple):
    """A batch that is in memory already, as its source can be read only once."""

    entries: list[Item | Skipped]
    size: int

    def read(self) -> Iterator[Item | Skipped]:
        return iter(self.entries)


ReadResult = Item | Skipped | Batch


def pack_batches(results: Iterable[ReadResult]) -> Iterator[Batch]:
    """Pack single entries into batches, keeping their order among the existing batches."""
    entries: list[Item | Skipped] = []
    size = 0
    for entry in results:
        if isinstance(entry, Item | Skipped):
            entries.append(entry)
            size += len(entry.raw) if isinstance(entry, Item) else 0
            if size < BATCH_BYTES and len(entries) < BATCH_MESSAGES:
                continue
        if entries:
            yield MemoryBatch(entries, size)
            entries, size = [], 0
        if not isinstance(entry, Item | Skipped):
            yield entry
    if entries:
        yield MemoryBatch(entries, size)
