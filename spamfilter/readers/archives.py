"""Compressed files and archives: streamed, bounded in expansion, and labelled as if unpacked."""

import io
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate
from typing import IO

from spamfilter.errors import InputError
from spamfilter.mailboxes.compression import open_decompressor, translate_decode_errors
from spamfilter.mailboxes.discovery import MAX_DEPTH
from spamfilter.readers import corpora
from spamfilter.readers.context import (
    ARCHIVE_SUFFIX,
    BEING_DELIVERED,
    TOO_DEEP,
    InputFile,
    ReadContext,
    get_skip_reason,
)
from spamfilter.readers.items import ReadResult, Skipped
from spamfilter.readers.streams import CHUNK_BYTES, Stream
from spamfilter.verdict import Label

# Real mail shrinks to a tenth at best. Up to FREE_BYTES, any ratio will do.
MAX_RATIO = 250
FREE_BYTES = 16 * 1024 * 1024
MAX_LAYERS = 6
ZIP_IN_MEMORY_BYTES = 128 * 1024 * 1024
# Bounds the expansion that a normal start of a file can earn for a bomb further on.
_MAX_CREDIT = 64 * 1024 * 1024
_READ_BYTES = 8192
_MAILDIR_NAME = re.compile(r"\d{9,}\.")
_TOO_LARGE = f"expands more than {MAX_RATIO} times: unpack it yourself if you trust it"

# A file's name in the archive, and its content, which must be read before the next is asked for.
Member = tuple[str, Stream]
Reader = Callable[[Stream, InputFile], Iterator[ReadResult]]


class _MeteredStream(io.BytesIO):
    """Reports how much of a stream a decompressor has taken."""

    def __init__(self, stream: Stream, report: Callable[[int], None]) -> None:
        self._stream, self._report = stream, report
        self.consumed_bytes = 0

    def read(self, size: int | None = -1) -> bytes:
        data = self._stream.read(min(size or 0, _READ_BYTES))
        self.consumed_bytes += len(data)
        self._report(len(data))
        return data


class Layer:
    """One level of packing. Inner levels spend the outermost's credit: ratios never multiply."""

    def __init__(self, outer: Layer | None) -> None:
        self._root: Layer = outer._root if outer else self
        self._depth: int = outer._depth + 1 if outer else 1
        self._credit = FREE_BYTES
        self._is_compressed = False
        if self._depth > MAX_LAYERS:
            raise InputError(f"packed more than {MAX_LAYERS} layers deep")

    def decompress(self, stream: Stream, method: str) -> Stream:
        self._is_compressed = True
        return Stream(self._expand(_MeteredStream(stream, self._add_credit), method))

    def read_tar(self, stream: Stream) -> Iterator[Member]:
        with translate_decode_errors("archive"), tarfile.open(fileobj=stream, mode="r|") as archive:
            while member := archive.next():
                # tarfile would remember every member.
                archive.members.clear()  # type: ignore[attr-defined]
                if member.isfile() and not member.issparse():
                    self._add_credit(0 if self._is_compressed else member.size)
                    yield member.name, Stream(_read_chunks(partial(archive.extractfile, member)))
        # The checksum of a compressed archive is at its very end.
        while stream.read(CHUNK_BYTES):
            pass

    def read_zip(self, stream: Stream, path: str | None) -> Iterator[Member]:
        with (
            translate_decode_errors("archive"),
            open(path, "rb") if path else _load_zip(stream) as file,
        ):
            size = file.seek(0, io.SEEK_END)
            archive = zipfile.ZipFile(file)
            if sum(member.compress_size for member in archive.infolist()) > size:
                raise InputError("corrupt archive: its files overlap")
            for member in archive.infolist():
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                if not is_link and not member.filename.endswith("/"):
                    yield member.filename, Stream(self._unzip(archive, member))

    def _unzip(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
        if member.flag_bits & 1:
            raise InputError("is encrypted: unpack it first")
        # zipfile sets no bound on what one read of the other methods may produce.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("is zipped by a method other than Deflate: unpack it first")
        earned = MAX_RATIO * member.compress_size if self._root is self else 0
        credit = self._root._credit + earned - member.file_size
        if credit < 0 or member.file_size > max(FREE_BYTES, MAX_RATIO * member.compress_size):
            raise InputError(_TOO_LARGE)
        self._root._credit = min(credit, _MAX_CREDIT)
        yield from _read_chunks(lambda: archive.open(member))

    def _add_credit(self, packed_bytes: int) -> None:
        if self._root is self:
            self._credit = min(self._credit + MAX_RATIO * packed_bytes, _MAX_CREDIT)

    def _expand(self, packed: _MeteredStream, method: str) -> Iterator[bytes]:
        """Output is held back while the ratio is too high, so no work is spent on a bomb."""
        root = self._root
        buffered: list[bytes] = []
        expanded = released = 0
        with translate_decode_errors("archive"):
            file = open_decompressor(packed, method)
            while chunk := file.read1(CHUNK_BYTES):
                buffered.append(chunk)
                expanded += len(chunk)
                root._credit -= len(chunk)
                if root._credit < 0 or expanded - released > FREE_BYTES:
                    # Some credit returns, so that the files beside a nested bomb are still read.
                    root._credit = max(root._credit, min(expanded, FREE_BYTES) // 2)
                    raise InputError(_TOO_LARGE)
                # The last read may be unspent as yet, so it does not count.
                unspent = MAX_RATIO * _READ_BYTES
                allowance = MAX_RATIO * packed.consumed_bytes - expanded
                if min(root._credit - FREE_BYTES, allowance) > unspent:
                    yield from buffered
                    buffered, released = [], expanded
        yield from buffered


def _read_chunks(open_member: Callable[[], IO[bytes] | None]) -> Iterator[bytes]:
    with translate_decode_errors("archive"):
        file = open_member()
        while file and (chunk := file.read(CHUNK_BYTES)):
            yield chunk


def _load_zip(stream: Stream) -> IO[bytes]:
    """A zip file lists its members at its end, so it cannot be read in one pass."""
    data = stream.read_up_to(ZIP_IN_MEMORY_BYTES + 1)
    if len(data) > ZIP_IN_MEMORY_BYTES:
        size = ZIP_IN_MEMORY_BYTES >> 20
        raise InputError(f"a zip of over {size} MB must be a file of its own, not piped or packed")
    return io.BytesIO(data)


def unpack(stream: Stream, file: InputFile, kind: str, read: Reader) -> Iterator[ReadResult]:
    """`read` reads each file inside, which may be packed in turn."""
    stream, layer, is_archive = _open(stream, file, kind)
    name = ARCHIVE_SUFFIX.sub("", file.name)
    if not is_archive:
        yield from read(stream, file._replace(name=name, path=None, layer=layer))
        return
    root, index_labels = file.context, dict[str, Label]()
    if root.content_type != "path":
        root = root.with_folder_name(name, file.source)
    if root.labelled:
        names, index_labels = _list_members(file, kind, name)
        root = root.with_folder_tree(name, names)
    root = root._replace(content_type="files")

    @lru_cache(maxsize=256)
    def get_context(directory: str) -> ReadContext:
        parent, _, last = directory.rpartition("/")
        # A top directory that is named as the archive is the path that the user named.
        if directory in ("", name):
            return root
        return get_context(parent).enter(last, f"{file.source}/{directory}")

    for member, content in _read_members(stream, file, kind, layer):
        source = f"{file.source}/{member}"
        directory, _, file_name = member.rpartition("/")
        if directory.count("/") >= MAX_DEPTH:
            yield Skipped(source, TOO_DEEP, failed=True)
            continue
        context = _apply_maildir_rules(get_context(directory), directory, file_name)
        if member in index_labels:
            label = index_labels[member]
            context = context._replace(kind=label, folder=file.source, content_type="messages")
        if reason := get_skip_reason(file_name, context):
            yield Skipped(source, reason)
        else:
            yield from read(content, InputFile(source, file_name, context, None, layer))


def _open(stream: Stream, file: InputFile, kind: str) -> tuple[Stream, Layer, bool]:
    """Undo any compression, and return whether it contains an archive."""
    layer = Layer(file.layer)
    if kind in ("zip", "tar"):
        return stream, layer, True
    stream = layer.decompress(stream, kind)
    return stream, layer, stream.peek(262)[257:] == b"ustar"


def _read_members(stream: Stream, file: InputFile, kind: str, layer: Layer) -> Iterator[Member]:
    members = layer.read_zip(stream, file.path) if kind == "zip" else layer.read_tar(stream)
    for name, content in members:
        yield os.path.normpath(name.replace("\\", "/")).lstrip("/"), content


def _list_members(file: InputFile, kind: str, stem: str) -> tuple[set[str], dict[str, Label]]:
    """A first pass for all paths and any index, which may come after the mail they label."""
    names: set[str] = set()
    index_labels: dict[str, Label] = {}
    if file.path is None:
        return names, index_labels
    # The second pass reports any corruption, after the mail that comes before it.
    with suppress(InputError), open(file.path, "rb") as reopened:
        stream, layer, _ = _open(Stream.from_reader(reopened.read), file, kind)
        for member, content in _read_members(stream, file, kind, layer):
            directory, _, file_name = member.rpartition("/")
            parts = member.removeprefix(f"{stem}/").split("/")[:MAX_DEPTH]
            if os.path.basename(directory) == "cur" or _is_new(directory, file_name):
                parts[-2:] = ["cur"]
            names.update(accumulate(parts, "{}/{}".format))
            if file_name == "index" and corpora.is_index(file_name, content.peek(4096), None):
                rows = corpora.read_index_rows(content, directory)
                index_labels.update((path, label) for label, path in rows)
    return names, index_labels


def _apply_maildir_rules(context: ReadContext, directory: str, name: str) -> ReadContext:
    """A stream does not show a directory's neighbours, so a Maildir is known by its file names."""
    parent, _, last = directory.rpartition("/")
    if last == "tmp" and (parent or _MAILDIR_NAME.match(name)):
        return context._replace(excluded=BEING_DELIVERED)
    if _is_new(directory, name):
        return context._replace(content_type="messages")
    return context


def _is_new(directory: str, name: str) -> bool:
    return os.path.basename(directory) == "new" and bool(_MAILDIR_NAME.match(name))
