"""Replacing the ends of locked mbox files in place, so that any crash can be repaired.

The old and the new bytes go to a journal first. Its first byte says how far the work has got:

RESERVING  Files that will grow are lengthened with newlines. A full disk shows here.
WRITING    The new bytes are written, followed by newlines where they are fewer than the old.
WRITTEN    Those newlines are truncated.

So whatever is delivered after a crash lies beyond all the bytes that the journal covers.
"""

import contextlib
import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from spamfilter.errors import MailboxError
from spamfilter.mail.identity import compute_identity
from spamfilter.mailboxes import disk
from spamfilter.mailboxes.mbox import boundaries

FORMAT_VERSION = 1
RESERVING, WRITING, WRITTEN = b"R", b"W", b"D"
_CHUNK_BYTES = 1 << 18
_INDEX_BYTES = 1 << 16


class Extent(NamedTuple):
    """A byte range of an open file."""

    file: int
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def read_chunks(self) -> Iterator[bytes]:
        for offset in range(self.start, self.end, _CHUNK_BYTES):
            yield os.pread(self.file, min(_CHUNK_BYTES, self.end - offset), offset)

    def read_padded(self, size: int) -> Iterator[bytes]:
        """`size` bytes, in the same chunks whatever the extent's own size: newlines follow it."""
        offsets = range(0, size, _CHUNK_BYTES)
        for offset, chunk in itertools.zip_longest(offsets, self.read_chunks()):
            if offset is not None:
                yield (chunk or b"")[: size - offset].ljust(min(_CHUNK_BYTES, size - offset), b"\n")


Piece = bytes | Extent


class Edit(NamedTuple):
    """Everything in the file from `offset` on is to become `pieces`."""

    path: str
    file: int
    offset: int
    pieces: Iterable[Piece]


class _Splice(NamedTuple):
    """An edit as the journal holds it."""

    path: str
    offset: int
    old: Extent
    new: Extent

    @property
    def capacity(self) -> int:
        return max(self.old.size, self.new.size)


def get_separator(file: int, end: int) -> bytes:
    """The newlines that must come between the bytes before `end` and another message."""
    last = os.pread(file, min(end, 3), max(end - 3, 0))
    if not last or last.endswith((b"\n\n", b"\n\r\n")):
        return b""
    return b"\n" if last.endswith(b"\n") else b"\n\n"


def rewrite(journal: str, edits: Sequence[Edit], phase: bytes = RESERVING) -> None:
    """Make all of the edits or none. The file that loses mail comes last."""
    open_files = {edit.path: edit.file for edit in edits}
    with _create_journal(journal, edits, phase) as (descriptor, splices):
        if phase == RESERVING:
            _reserve(journal, splices, open_files)
            _set_phase(descriptor, WRITING)
        for splice in splices:
            with disk.attach_filename(splice.path):
                file = open_files[splice.path]
                _write(file, splice.new.read_padded(splice.capacity), splice.offset)
                os.fsync(file)
        _set_phase(descriptor, WRITTEN)
        for splice in splices:
            _truncate(open_files[splice.path], splice, splice.new.size)
    _discard(journal)


def list_journalled_paths(journal: str) -> list[str]:
    """The files that an unfinished rewrite was changing."""
    with contextlib.suppress(FileNotFoundError), open(journal, "rb") as file:
        return [splice.path for splice in _read_splices(journal, file.fileno())]
    return []


def repair(journal: str, open_files: Mapping[str, int]) -> list[str]:
    """Finish or undo a rewrite. Returns the files that were torn and then changed by others."""
    with disk.closing(os.open(journal, os.O_RDONLY)) as descriptor:
        phase, splices = os.pread(descriptor, 1, 0), _read_splices(journal, descriptor)
        ends = [_find_rewrite_end(splice, open_files[splice.path], phase) for splice in splices]
        # An inbox that is no longer as we left it may still hold the spam, so the move is undone.
        forward = phase == WRITTEN or (phase == WRITING and None not in ends[-1:])
        edits, modified_paths = [], []
        for splice, end in zip(splices, ends, strict=True):
            file, expected = open_files[splice.path], splice.new if forward else splice.old
            if end is not None:
                pieces = _join_deliveries(expected, file, splice, end)
                edits.append(Edit(splice.path, file, splice.offset, pieces))
            elif phase == WRITING:
                _restore_missing(expected, file)
                if splice is splices[-1]:
                    # In the journal of a repair, it is the old bytes that are torn.
                    _restore_missing(splice.new, file)
                modified_paths.append(splice.path)
        # Nothing grows, so there is nothing to reserve, and no going back to a torn file.
        rewrite(journal, edits, WRITING)
    return modified_paths


@contextlib.contextmanager
def _create_journal(
    journal: str, edits: Sequence[Edit], phase: bytes
) -> Iterator[tuple[int, list[_Splice]]]:
    temp_path = journal + ".new"
    flags = os.O_RDWR | os.O_CREAT | os.O_TRUNC
    with disk.closing(os.open(temp_path, flags, 0o600)) as descriptor:
        try:
            with disk.attach_filename(journal):
                end, index = disk.write_at(descriptor, phase, 0), []
                for edit in edits:
                    old = Extent(edit.file, edit.offset, os.fstat(edit.file).st_size)
                    middle = _write(descriptor, [old], end)
                    start, end = end, _write(descriptor, edit.pieces, middle)
                    index.append([edit.path, edit.offset, start, middle, end])
                text = json.dumps({"version": FORMAT_VERSION, "splices": index})
                disk.write_at(descriptor, b"\n" + text.encode(), end)
                os.fsync(descriptor)
                os.rename(temp_path, journal)
        except OSError:
            os.unlink(temp_path)
            raise
        disk.sync_directory(os.path.dirname(journal))
        yield descriptor, _read_splices(journal, descriptor)


def _read_splices(journal: str, descriptor: int) -> list[_Splice]:
    tail = os.pread(descriptor, _INDEX_BYTES, max(os.fstat(descriptor).st_size - _INDEX_BYTES, 0))
    with contextlib.suppress(ValueError, KeyError, TypeError):
        index = json.loads(tail.rpartition(b"\n")[2])
        if index["version"] == FORMAT_VERSION:
            return [
                _Splice(path, offset, Extent(descriptor, old, new), Extent(descriptor, new, end))
                for path, offset, old, new, end in index["splices"]
            ]
    raise MailboxError(f"{journal} may hold mail, but is corrupt or from a newer spamfilter")


def _reserve(journal: str, splices: list[_Splice], open_files: Mapping[str, int]) -> None:
    started = []
    try:
        for splice in splices:
            file, end = open_files[splice.path], splice.offset + splice.old.size
            if os.fstat(file).st_size != end:
                raise MailboxError(
                    f"{splice.path} is being written by a program that ignores locks"
                )
            started.append(splice)
            with disk.attach_filename(splice.path):
                _write(file, Extent(file, 0, 0).read_padded(splice.capacity - splice.old.size), end)
                os.fsync(file)
    except OSError, MailboxError:
        for splice in started:
            _truncate(open_files[splice.path], splice, splice.old.size)
        _discard(journal)
        raise


def _truncate(file: int, splice: _Splice, size: int) -> None:
    # Anything past our own bytes came from a program that ignores locks, and is mail.
    if splice.offset + size < os.fstat(file).st_size <= splice.offset + splice.capacity:
        with disk.attach_filename(splice.path):
            os.ftruncate(file, splice.offset + size)
            os.fsync(file)


def _set_phase(descriptor: int, phase: bytes) -> None:
    disk.write_at(descriptor, phase, 0)
    os.fsync(descriptor)


def _discard(journal: str) -> None:
    os.unlink(journal)
    disk.sync_directory(os.path.dirname(journal))


def _write(file: int, pieces: Iterable[Piece], offset: int) -> int:
    for piece in pieces:
        for chunk in piece.read_chunks() if isinstance(piece, Extent) else [piece]:
            offset = disk.write_at(file, chunk, offset)
    return offset


def _find_rewrite_end(splice: _Splice, file: int, phase: bytes) -> int | None:
    """Where the bytes that we left end and later deliveries start. None if they have changed."""
    first, second = {
        RESERVING: (splice.old, splice.old),
        WRITING: (splice.old, splice.new),
        WRITTEN: (splice.new, splice.new),
    }[phase]
    size, file_size = max(first.size, second.size), os.fstat(file).st_size
    end = splice.offset + size
    if file_size < end:
        return None
    actual = Extent(file, splice.offset, end).read_chunks()
    if not all(map(_is_mixture, actual, first.read_padded(size), second.read_padded(size))):
        return None
    # After a power cut, reserved space can read as zeros.
    for chunk in Extent(file, end, file_size).read_chunks():
        rest = chunk.lstrip(b"\n\0")
        end += len(chunk) - len(rest)
        if rest:
            return end if os.pread(file, 5, end) == b"From " else None
    return end


def _is_mixture(actual: bytes, first: bytes, second: bytes) -> bool:
    if actual in (first, second):
        return True
    return all(byte in pair for byte, *pair in zip(actual, first, second, strict=True))


def _join_deliveries(expected: Extent, file: int, splice: _Splice, end: int) -> list[Piece]:
    """The expected bytes, and then whatever has been delivered since."""
    delivered = Extent(file, end, os.fstat(file).st_size)
    if not delivered.size:
        return [expected]
    preceding = (expected.file, expected.end) if expected.size else (file, splice.offset)
    separator = get_separator(*preceding)
    return [expected, separator[: end - splice.offset - expected.size], delivered]


def _restore_missing(expected: Extent, file: int) -> None:
    """Append those of the expected messages that the file does not contain in full."""
    end = os.fstat(file).st_size
    with open(file, "rb", closefd=False) as stream:
        stream.seek(0)
        present = Counter(
            _compute_content_key(window.buffer, span)
            for window in boundaries.read_windows(stream.read)
            for span in window.spans
        )
    saved = b"".join(expected.read_chunks())
    for span in boundaries.find_spans(saved):
        key = _compute_content_key(saved, span)
        present[key] -= 1
        if present[key] < 0:
            end = _write(file, [get_separator(file, end), saved[span.envelope : span.end]], end)
    os.fsync(file)


def _compute_content_key(buffer: bytes, span: boundaries.Span) -> tuple[bytes, int]:
    """An identity covers only the start of a long message, and a tear can come later."""
    message = buffer[span.start : span.end]
    body = message[len(boundaries.extract_header(message)) :]
    return compute_identity(message), hash(body.translate(None, b"\r\n>"))
