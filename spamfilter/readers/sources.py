"""From a path that the user typed to batches of messages."""

import io
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from spamfilter.config import MailboxConfig
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mailboxes.addresses import is_imap, split_address
from spamfilter.readers.items import Batch, InputOptions, Item, ReadResult, Skipped, pack_batches
from spamfilter.verdict import Label
lazy from spamfilter.mail.attached import iter_attached_messages
lazy from spamfilter.mailboxes.discovery import is_maildir
lazy from spamfilter.readers import directories, formats, imap
lazy from spamfilter.readers.context import InputFile, ReadContext, build_failure, get_skip_reason
lazy from spamfilter.readers.streams import Stream, drain
lazy from spamfilter.support.isolation import LimitError, call_limited

_DEFAULT_OPTIONS = InputOptions()
_HEADER_START = rb"(?:Received|Return-Path|Delivered-To|From|Date|To|Subject|\w+-[\w-]+):.*\n"


def read_batches(
    path: str,
    *,
    label: Label | None = None,
    labelled: bool = False,
    options: InputOptions = _DEFAULT_OPTIONS,
    mailboxes: Sequence[MailboxConfig] = (),
) -> Iterator[Batch]:
    """Read the messages at `path`, lazily and in a stable order. "-" is standard input.

    They all get `label`; or, if `labelled`, the labels that the input gives them; or none.
    Bad input is reported in the batches. InputError is raised only where a label is unclear.
    `mailboxes` are those of the config, for their credentials and their folders' roles.
    """
    labelled, folder = labelled and label is None, path if label or labelled else ""
    results: Iterable[ReadResult]
    if is_imap(path):
        results = imap.read_url(path, label, labelled, mailboxes)
    elif not labelled and not options.lines and (raw := _read_single_message(path)):
        results = [Item(path, 1, raw, label, folder)]
    else:
        results = _read_path(path, ReadContext(label, labelled, options, folder=folder), mailboxes)
    batches = pack_batches(results)
    yield from map(AttachmentBatch, batches) if options.attached else batches


class AttachmentBatch(NamedTuple):
    """The messages that are attached to those of a batch, in place of them."""

    carriers: Batch

    @property
    def size(self) -> int:
        return self.carriers.size

    def read(self) -> Iterator[Item | Skipped]:
        for entry in self.carriers.read():
            if isinstance(entry, Skipped):
                yield entry
                continue
            try:
                raw = entry.raw if isinstance(entry.raw, bytes) else b""
                attached = call_limited(_list_attached, raw, modules=["spamfilter.mail.attached"])
            except LimitError as error:
                yield Skipped(entry.source, f"its attachments cannot be read ({error})", True)
                continue
            yield from (entry._replace(raw=raw) for raw in attached)
            if not attached:
                yield Skipped(entry.source, "has no message attached")


def _list_attached(raw: bytes) -> list[bytes]:
    return list(iter_attached_messages(raw))


def _read_single_message(path: str) -> bytes | None:
    """Read the commonest input without importing the other readers, or return None."""
    pipe = sys.stdin.buffer if path == "-" else None
    if isinstance(pipe, io.BufferedReader) and re.match(_HEADER_START, pipe.peek()):
        raw = pipe.read(SCORED_BYTES)
        if len(raw) == SCORED_BYTES:
            drain(pipe.read)
        return raw
    in_maildir = re.search(r"(?:^|/)(?:cur|new)/\d{9,}[^/]*$", path)
    if (path.endswith(".eml") or in_maildir) and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            raw = file.read(SCORED_BYTES)
            # A compressed file has a byte near its start that mail has not.
            is_eml = path.endswith(".eml") and raw[:64].isascii() and b"\0" not in raw[:64]
            return raw if is_eml or re.match(_HEADER_START, raw) else None
    return None


def _read_path(
    path: str, context: ReadContext, mailboxes: Sequence[MailboxConfig]
) -> Iterator[ReadResult]:
    try:
        if path == "-":
            stream = Stream.from_reader(sys.stdin.buffer.read)
            yield from _read_pipe(stream, InputFile(path, "", context))
        elif os.path.isdir(path):
            by_path = {os.path.realpath(mailbox.path): mailbox for mailbox in reversed(mailboxes)}
            settings = by_path.get(os.path.realpath(path))
            yield from directories.read_directory(path, context, settings)
        elif os.path.lexists(path):
            yield from _read_file(path, context)
        else:
            yield from _read_address(path, context)
    except OSError as error:
        yield build_failure(path, error)


def _read_file(path: str, context: ReadContext) -> Iterator[ReadResult]:
    name, real_path = os.path.basename(path), os.path.realpath(path)
    with open(path, "rb") as opened:
        stream, file = Stream.from_reader(opened.read), InputFile(path, name, context)
        if reason := get_skip_reason(name, context):
            yield Skipped(path, reason)
        # /dev/stdin may lead to a file that has no name any more.
        elif not stat.S_ISREG(os.fstat(opened.fileno()).st_mode) or not os.path.isfile(real_path):
            yield from _read_pipe(stream, file)
        elif file.suffix != ".eml" and directories.is_index(path):
            yield from directories.read_index(path, context)
        elif _is_in_maildir(real_path):
            yield from formats.read(stream, file._replace(name=f"{name}.eml"))
        else:
            yield from formats.read(stream, file._replace(path=real_path))


def _read_address(address: str, context: ReadContext) -> Iterator[ReadResult]:
    """One message, as a command printed it: `box.mbox:3`, `mail.zip/a.eml` or both at once."""
    source, number = split_address(address)
    file = source
    while file and not os.path.lexists(file):
        file = os.path.dirname(file)
    if not os.path.isfile(file):
        yield from _read_file(_find_renamed_message(source) or address, context)
        return
    # The user's label applies to this message, whatever its folder or row says.
    results = _read_file(file, context._replace(explicit_label=None))
    matches: list[Item] = []
    failed = Skipped(address, "no such message", failed=True)
    for entry in (entry for batch in pack_batches(results) for entry in batch.read()):
        if isinstance(entry, Skipped):
            failed = entry if entry.failed and entry.source in (file, source) else failed
        elif entry.source == source and number in (None, entry.position):
            label = context.explicit_label or entry.label
            matches.append(entry._replace(label=label, folder=context.folder))
            if number or len(matches) > 1:
                break
    if len(matches) == 1:
        yield matches[0]
    elif matches:
        yield Skipped(source, f"holds several messages: name one, as {source}:1", failed=True)
    else:
        yield failed


def _find_renamed_message(path: str) -> str | None:
    """Where a message is now, since reading it moves it from new to cur and changes its name."""
    if not _is_in_maildir(path):
        return None
    directory, name = os.path.split(path)
    cur = os.path.join(os.path.dirname(directory), "cur")
    unique = name.partition(":")[0]
    names = (name for name in os.listdir(cur) if name.partition(":")[0] == unique)
    return next((os.path.join(cur, name) for name in names), None)


def _is_in_maildir(path: str) -> bool:
    maildir, name = os.path.split(os.path.dirname(path))
    return name in ("cur", "new") and is_maildir(maildir)


def _read_pipe(stream: Stream, file: InputFile) -> Iterator[ReadResult]:
    yield from formats.read(stream, file)
    drain(stream.read)
