"""Compressed data, as archives have it and as Dovecot may store each file of a Maildir."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

lazy from lz4.block import decompress  # type: ignore[import-untyped]

from spamfilter.errors import InputError
from spamfilter.mail.limits import SCORED_BYTES

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd)|(?P<lz4>Dovecot-LZ4\r\x2a\x9b\xc5)"
)
_LZ4_HEADER_BYTES = 19
# Dovecot itself reads no larger block.
_LZ4_BLOCK_BYTES = 1024 * 1024


def detect_compression(head: bytes) -> str | None:
    """Return the compression method of a file that starts with `head`, if any."""
    magic = _MAGIC.match(head)
    return magic and magic.lastgroup


def read_message(file: IO[bytes], size: int = SCORED_BYTES) -> bytes:
    """The first `size` bytes of the message in an open file, which may be compressed."""
    head = file.read(size)
    method = detect_compression(head)
    if method is None:
        return head
    file.seek(0)
    with translate_decode_errors(f"{method} data"):
        return open_decompressor(file, method).read(size)


def open_decompressor(file: IO[bytes], method: str) -> io.BufferedIOBase:
    """Return a file of the decompressed data, which expands no more than is read from it."""
    if method == "lz4":
        return io.BufferedReader(_DovecotLz4(file))
    module: Any = {"gzip": gzip, "bzip2": bz2, "xz": lzma, "zstd": zstd}[method]
    return cast(io.BufferedIOBase, module.open(file))


@contextmanager
def translate_decode_errors(description: str) -> Iterator[None]:
    """Turn the failure of a library that unpacks `description` into an InputError."""
    try:
        yield
    except InputError, ImportError:
        raise
    except EOFError:
        raise InputError(f"corrupt {description}: it ends too early") from None
    except Exception as error:  # Each library has errors of its own, with no other base.
        raise InputError(f"corrupt {description}: {error or type(error).__name__}") from error


class _DovecotLz4(io.RawIOBase):
    """Not the usual LZ4 frame: a header, and then blocks that each start with their length."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._block = io.BytesIO()
        self._read_exactly(_LZ4_HEADER_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while not (count := self._block.readinto(buffer)) and (first := self._file.read(1)):
            length = int.from_bytes(first + self._read_exactly(3), "big")
            if length > _LZ4_BLOCK_BYTES:
                raise ValueError("a block is too large")
            self._block = io.BytesIO(decompress(self._read_exactly(length), _LZ4_BLOCK_BYTES))
        return count

    def _read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (chunk := self._file.read(size - len(data))):
                raise EOFError
            data += chunk
        return data
