"""One way to read files, pipes and archive members: forwards only, with a look ahead."""

import io
from collections.abc import Callable, Iterator
from functools import partial

from spamfilter.errors import InputError

CHUNK_BYTES = 256 * 1024
_DRAINED_BYTES = 256 * 1024 * 1024


def drain(read: Callable[[int], bytes]) -> None:
    """Read the rest of a pipe. Its writer would fail if the end of a long message were left."""
    for _ in range(_DRAINED_BYTES // CHUNK_BYTES):
        if len(read(CHUNK_BYTES)) < CHUNK_BYTES:
            break


class Stream(io.RawIOBase):
    """Bytes from `chunks`. If they end in an InputError, what came before is still given."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._data = b""
        self._used = 0
        self._error: InputError | None = None

    @classmethod
    def from_reader(cls, read: Callable[[int], bytes]) -> Stream:
        return cls(iter(partial(read, CHUNK_BYTES), b""))

    def peek(self, size: int) -> bytes:
        if (missing := size - (len(self._data) - self._used)) > 0:
            self._fetch(missing)
        return self._data[self._used : self._used + size]

    def read(self, size: int = -1) -> bytes:
        data = self.peek(size)
        self._used += len(data)
        return data

    def read_up_to(self, size: int) -> bytes:
        """Like `read`, but an error before `size` bytes is raised and not left for later."""
        data = self.read(size)
        return data if len(data) == size else data + self.read(1)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        """Whoever opened the source closes it, not a wrapper that is done with this stream."""

    def readable(self) -> bool:
        return True

    def _fetch(self, missing: int) -> None:
        parts = [self._data[self._used :]] if self._used < len(self._data) else []
        try:
            while missing > 0 and (chunk := next(self._chunks, b"")):
                parts.append(chunk)
                missing -= len(chunk)
        except InputError as error:
            self._error = error
        self._data, self._used = b"".join(parts), 0
        if self._error and not self._data:
            raise self._error
