"""Directories: Maildir, MH, Thunderbird's and Apple's, corpora, and plain nested ones."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spamfilter.config import MailboxConfig
from spamfilter.errors import InputError
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mailboxes.discovery import MAX_DEPTH, is_maildir, walk_tree
from spamfilter.readers import corpora, formats
from spamfilter.readers.context import (
    ARCHIVE_SUFFIX,
    BEING_DELIVERED,
    TOO_DEEP,
    InputFile,
    ReadContext,
    build_failure,
    get_skip_reason,
)
from spamfilter.readers.items import BATCH_BYTES, BATCH_MESSAGES, Item, ReadResult, Skipped
from spamfilter.readers.streams import Stream

# A file's path and context, or why it is skipped.
Candidate = tuple[str, ReadContext] | Skipped

_HEADER_START = re.compile(rb"[A-Za-z][\w-]{0,60}:|From ")


class FileBatch(NamedTuple):
    """Small files for a worker to open. Their paths are relative to `working_directory`."""

    working_directory: str
    entries: list[Candidate]
    size: int

    def read(self) -> Iterator[Item | Skipped]:
        for entry in self.entries:
            if isinstance(entry, Skipped):
                yield entry
                continue
            if item := _read_plain_message(self.working_directory, *entry):
                yield item
                continue
            for result in _read_file(self.working_directory, *entry, can_split=False):
                yield from (result,) if isinstance(result, Item | Skipped) else result.read()


def read_directory(
    path: str, context: ReadContext, settings: MailboxConfig | None
) -> Iterator[ReadResult]:
    context = context._replace(content_type="files")
    name = os.path.basename(os.path.abspath(path))
    if context.labelled:
        context = context.with_folder_tree(name, _list_relative_paths(path), settings)
    if is_maildir(os.path.dirname(os.path.abspath(path))):
        if name == "tmp":
            context = context._replace(excluded=BEING_DELIVERED)
        elif name in ("cur", "new"):
            context = context._replace(content_type="messages")
    return _pack_candidates(_Walker().walk(path, context, 0))


def read_message_files(paths: Iterable[str], context: ReadContext) -> Iterator[ReadResult]:
    """Files that are each one message, in this order."""
    context = context._replace(content_type="messages")
    return _pack_candidates((path, context) for path in paths)


def read_index(path: str, context: ReadContext) -> Iterator[ReadResult]:
    return _pack_candidates(_read_index_entries(path, context))


def is_index(path: str) -> bool:
    with open(path, "rb") as file:
        return corpora.is_index(os.path.basename(path), file.read(4096), os.path.dirname(path))


class _Walker:
    def __init__(self) -> None:
        self._visited: set[tuple[int, int]] = set()
        self._indexed: set[str] = set()

    def walk(self, path: str, context: ReadContext, depth: int) -> Iterator[Candidate]:
        try:
            status = os.stat(path)
            if (status.st_dev, status.st_ino) in self._visited:
                yield Skipped(path, "link to a folder that is read already")
                return
            self._visited.add((status.st_dev, status.st_ino))
            files, directories = _list_directory(path)
            has_index = "index" in files and not self._indexed and not context.excluded
            has_index = has_index and os.path.isfile(index := os.path.join(path, "index"))
            has_index = has_index and is_index(index)
        except OSError as error:
            yield build_failure(path, error)
            return
        if formats.is_proton_export(files):
            yield Skipped(path, formats.PROTON, failed=True)
            return
        in_maildir = ("cur" in directories or "new" in directories) and is_maildir(path)
        if "prefs.js" in files and {"Mail", "ImapMail"} & set(directories):
            context = context._replace(in_profile=True)
        elif in_maildir or ".mh_sequences" in files:
            context = context._replace(content_type="mail")
        if has_index:
            yield from self._read_index(index, context)
            if context.is_training:
                context = context._replace(excluded="not in the index")
        message_context = context._replace(content_type="messages")
        is_mh = ".mh_sequences" in files
        prefix = os.path.join(path, "")
        for name in files:
            if not (self._indexed and os.path.normpath(prefix + name) in self._indexed):
                yield prefix + name, message_context if is_mh and name.isdigit() else context
        for name in directories:
            inner = context.enter(name, prefix + name)
            if in_maildir and name == "new":
                inner = inner._replace(content_type="messages")
            elif in_maildir and name == "tmp":
                inner = inner._replace(excluded=BEING_DELIVERED)
            if depth >= MAX_DEPTH:
                yield Skipped(prefix + name, TOO_DEEP, failed=True)
            elif os.path.islink(prefix + name) and _points_to_ancestor(prefix + name):
                yield Skipped(prefix + name, "link to a folder above it")
            else:
                yield from self.walk(prefix + name, inner, depth + 1)
        if has_index:
            self._indexed = set()

    def _read_index(self, path: str, context: ReadContext) -> Iterator[Candidate]:
        self._indexed = {os.path.normpath(path)}
        for entry in _read_index_entries(path, context):
            self._indexed.add(entry[0])
            yield entry


def _list_directory(path: str) -> tuple[list[str], list[str]]:
    """The names of files and of directories, in a stable order: 2 before 10, and links last."""
    files, directories = [], []
    with os.scandir(path) as entries:
        for entry in entries:
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                is_later = entry.name not in ("cur", "new")
                directories.append((entry.is_symlink(), is_later, entry.name))
            else:
                files.append(entry.name)
    files.sort(key=lambda name: name.zfill(20) if name.isdigit() else name)
    return files, [name for *_, name in sorted(directories)]


def _points_to_ancestor(link: str) -> bool:
    target = os.path.realpath(link)
    return os.path.commonpath([target, os.path.realpath(os.path.dirname(link))]) == target


def _list_relative_paths(root: str) -> Iterator[str]:
    """Yield all that could be a mail folder, as `ReadContext.with_folder_tree` takes it."""
    if is_maildir(root):
        yield "cur"
    for path, kind in walk_tree(root):
        yield path
        if kind == "maildir":
            yield f"{path}/cur"


def _read_index_entries(index: str, context: ReadContext) -> Iterator[Candidate]:
    listed = context._replace(content_type="messages", folder=index if context.is_training else "")
    contexts = {"ham": listed._replace(kind="ham"), "spam": listed._replace(kind="spam")}
    try:
        with open(index, "rb") as file:
            stream = Stream.from_reader(file.read)
            for label, path in corpora.read_index_rows(stream, os.path.dirname(index)):
                yield path, contexts[label]
    except (OSError, InputError) as error:
        yield build_failure(index, error)


def _pack_candidates(entries: Iterable[Candidate]) -> Iterator[ReadResult]:
    """Leave small files to workers. A file is opened here only to split it, or for its label."""
    working_directory = os.getcwd()
    pending: list[Candidate] = []
    total_bytes = 0
    for unchecked in entries:
        entry, size = _check_candidate(unchecked)
        opens_here = not isinstance(entry, Skipped) and _must_open_here(*entry, size)
        if not opens_here:
            pending.append(entry)
            total_bytes += min(size, SCORED_BYTES)
        if pending and (opens_here or total_bytes >= BATCH_BYTES or len(pending) >= BATCH_MESSAGES):
            yield FileBatch(working_directory, pending, total_bytes)
            pending, total_bytes = [], 0
        if opens_here and not isinstance(entry, Skipped):
            yield from _read_file(working_directory, *entry, can_split=True)
    if pending:
        yield FileBatch(working_directory, pending, total_bytes)


def _check_candidate(entry: Candidate) -> tuple[Candidate, int]:
    """The entry and its size, or the reason why it is not read."""
    if isinstance(entry, Skipped):
        return entry, 0
    path, context = entry
    if reason := get_skip_reason(path.rpartition("/")[2], context):
        return Skipped(path, reason), 0
    try:
        status = os.stat(path)
    except OSError as error:
        return build_failure(path, error), 0
    except ValueError:
        return Skipped(path, "not a valid path", failed=True), 0
    # Opening a pipe or a device that is merely in a directory could block for ever.
    if not stat.S_ISREG(status.st_mode):
        return Skipped(path, "not a regular file"), 0
    return entry, status.st_size


def _must_open_here(path: str, context: ReadContext, size: int) -> bool:
    if context.labelled and context.label is None:
        return True
    can_be_split = context.content_type != "messages"
    return can_be_split and (size > BATCH_BYTES or bool(ARCHIVE_SUFFIX.search(path[-8:])))


def _read_plain_message(
    working_directory: str, source: str, context: ReadContext
) -> Item | Skipped | None:
    """Read a file that is one uncompressed message, in a third of the time of `_read_file`."""
    if context.content_type != "messages" or context.options.lines:
        return None
    try:
        descriptor = os.open(os.path.join(working_directory, source), os.O_RDONLY)
        try:
            raw = os.read(descriptor, min(os.fstat(descriptor).st_size, SCORED_BYTES))
        finally:
            os.close(descriptor)
    except OSError as error:
        return build_failure(source, error)
    file = InputFile(source, source.rpartition("/")[2], context)
    return formats.build_item(raw, file) if _HEADER_START.match(raw) else None


def _read_file(
    working_directory: str, source: str, context: ReadContext, *, can_split: bool
) -> Iterator[ReadResult]:
    path = os.path.join(working_directory, source)
    file = InputFile(source, source.rpartition("/")[2], context, path if can_split else None)
    try:
        with open(path, "rb", buffering=0) as opened:
            yield from formats.read(Stream.from_reader(opened.read), file)
    except OSError as error:
        yield build_failure(source, error)
