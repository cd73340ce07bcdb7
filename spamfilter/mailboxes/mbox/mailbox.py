"""Tagging and moving mail in an mbox. The file is changed in place, from the first change on."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
lazy import time

from spamfilter.config import Config, MailboxConfig
from spamfilter.errors import InputError, MailboxError
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mail.tagging import find_header_span
from spamfilter.mailboxes import disk
from spamfilter.mailboxes.base import Change, Folder, LocalMailbox, StoredMessage
from spamfilter.mailboxes.mbox import journal, lock
from spamfilter.mailboxes.mbox.boundaries import Span, extract_header
from spamfilter.mailboxes.mbox.folder import (
    Buffer,
    MboxFolder,
    build_change_token,
    is_mbox_file,
    read_head,
)
from spamfilter.mailboxes.mbox.journal import Edit, Extent, Piece, get_separator
from spamfilter.verdict import Verdict

_SERVER_FIELDS = re.compile(rb"^X-(?:UID|IMAP|IMAPbase): .*\n", re.MULTILINE)
_ALTERNATIVES = "scan it through its imap:// address, or tag at delivery with `spamfilter filter`"

type _Work = list[tuple[Span, Change]]


class Mbox(LocalMailbox[MboxFolder]):
    flags_can_be_forged = True

    def __init__(self, path: str, settings: MailboxConfig, config: Config, journal: str) -> None:
        super().__init__(path, settings, config)
        self._journal, self._owner = journal, os.stat(path)
        # While a journal exists, a file may be torn.
        for existing in filter(os.path.exists, [path, *self._get_target_paths()]):
            if not (os.path.exists(journal) or is_mbox_file(existing)):
                raise MailboxError(f"{existing} is not an mbox: it does not start with a From line")
        indexes = (os.path.join(parent, ".imap") for parent in (self._root, os.path.dirname(path)))
        header = extract_header(read_head(path))
        self._is_served = any(map(os.path.isdir, indexes)) or b"\nX-IMAP" in header

    def needs_tag(self, mail: StoredMessage, verdict: Verdict, overrule: bool) -> bool:
        if self._is_served and b"\nX-UID: " in b"\n" + extract_header(mail.raw):
            self.diagnostics.warnings[
                f"an IMAP server has already shown some mail in {self.inbox.path} to its clients "
                f"and would fail on a change, so that mail is not tagged; {_ALTERNATIVES}"
            ] = None
            return False
        return super().needs_tag(mail, verdict, overrule)

    def check_writable(self) -> None:
        for path in self.inbox.path, *self._get_target_paths():
            disk.require_writable(path)

    def recover(self, interrupted: bool) -> None:
        paths = journal.list_journalled_paths(self._journal)
        # Taking the locks clears those that a scan left behind.
        for folder in [*self.list_other_folders(), self.inbox] if interrupted else ():
            if folder.path not in paths and os.path.exists(lock.get_dot_lock_path(folder.path)):
                paths.append(folder.path)
        if paths or os.path.exists(self._journal):
            for path in self._run_detached(paths, lambda: self._repair(paths)):
                self.diagnostics.errors[
                    f"another program changed {path} after a scan of it had crashed; every "
                    "message is there, but look for corrupt or repeated copies"
                ] = None

    def create_folder(self, path: str) -> None:
        if not os.path.exists(path):
            if not os.path.exists(os.path.dirname(path)):
                disk.create_directory(os.path.dirname(path), self._owner)
            disk.create_file(path, self._owner)

    def append(self, raw: bytes) -> None:
        path = self.inbox.path
        if conflict := lock.describe_thunderbird_conflict(path):
            raise MailboxError(conflict)
        quoted = re.sub(rb"(?m)^(?=>*From )", b">", raw.replace(b"\r\n", b"\n").rstrip(b"\n"))
        message = b"From MAILER-DAEMON %b\n%b\n\n" % (time.asctime().encode(), quoted)

        def write_message() -> None:
            with lock.lock_mailboxes([path], writing=True) as (file,):
                self._require_no_journal()
                end = os.fstat(file).st_size
                pieces = [get_separator(file, end), message]
                journal.rewrite(self._journal, [Edit(path, file, end, pieces)])

        self._run_detached([path], write_message)

    def apply(self, folder: Folder, changes: Sequence[Change]) -> list[Change]:
        source = self._get_folder(folder.path)
        try:
            return self._apply(source, changes)
        except lock.NoSpaceError as error:
            # A rewrite runs from the first change to the end, so later mail may still fit.
            dominant = source.find_dominant_message({change.entry.name for change in changes})
            if dominant is None:
                raise
            self.diagnostics.message_errors[
                f"{source.get_address(dominant[0])} is too large to rewrite, so it and the mail "
                f"before it are left as they are ({error})"
            ] = None
            later_names = set(dominant[1])
            changes = [change for change in changes if change.entry.name in later_names]
            return self._apply(source, changes) if changes else []

    def _apply(self, source: MboxFolder, changes: Sequence[Change]) -> list[Change]:
        paths = [*sorted({change.target for change in changes if change.target}), source.path]
        if conflict := next(filter(None, map(lock.describe_thunderbird_conflict, paths)), ""):
            self.diagnostics.warnings[conflict] = None
            return []
        result = self._run_detached(paths, lambda: self._rewrite(paths, changes))
        if result is None:
            self.diagnostics.warnings[
                f"an IMAP server has {source.path} open, and a rewrite would invalidate its "
                f"index, so it is not rewritten now; {_ALTERNATIVES}"
            ] = None
            return []
        indices, change_token, unchanged_count = result
        source.rewritten = change_token, unchanged_count
        return [changes[index] for index in indices]

    def close(self) -> None:
        """No file stays open, or an IMAP server would seem to have it."""

    def _run_detached(self, paths: list[str], work: Callable[[], Any]) -> Any:
        try:
            return lock.run_detached(work)
        except lock.KilledError:
            lock.run_detached(
                lambda: self._repair(paths)
            )  # At once, as its locks block deliveries.
            raise

    def _repair(self, paths: list[str]) -> list[str]:
        for path in paths:
            if not os.path.exists(path):
                disk.create_file(path, self._owner)
        with lock.lock_mailboxes(paths, writing=True) as descriptors:
            # The writer of the journal may have been alive, and have finished while we waited.
            if not os.path.exists(self._journal):
                return []
            return journal.repair(self._journal, dict(zip(paths, descriptors, strict=True)))

    def _rewrite(self, paths: list[str], changes: Sequence[Change]) -> Any:
        """`paths` are those of the targets, and last that of the folder which holds the mail."""
        source = self._get_folder(paths[-1])
        listed_token = source.listing.change_token
        with (
            lock.lock_mailboxes(paths, writing=True) as (*targets, file),
            source.map_file(file) as buffer,
        ):
            self._require_no_journal()
            if self._is_served and lock.is_open_elsewhere(file):
                return None
            spans = (source.find_span(buffer, change.entry.name) for change in changes)
            located = sorted((span, index) for index, span in enumerate(spans) if span)
            if not located:
                return [], "", 0
            work = [(span, changes[index]) for span, index in located]
            edits = []
            for path, target in zip(paths, targets, strict=False):
                end = os.fstat(target).st_size
                moved = [(span, change) for span, change in work if change.target == path]
                pieces = self._build_target_pieces(file, buffer, moved, get_separator(target, end))
                edits.append(Edit(path, target, end, pieces))
            source_pieces = self._build_source_pieces(file, buffer, work)
            edits.append(Edit(source.path, file, work[0][0].envelope, source_pieces))
            journal.rewrite(self._journal, edits)
            unchanged_count = source.listing.names.index(work[0][1].entry.name)
            is_current = source.listing.change_token == listed_token
            change_token = build_change_token(os.fstat(file)) if is_current else ""
            return [index for _, index in located], change_token, unchanged_count

    def _build_source_pieces(self, file: int, buffer: Buffer, work: _Work) -> Iterator[Piece]:
        position = work[0][0].envelope
        for span, change in work:
            yield Extent(file, position, span.envelope)
            if not change.target:
                yield from self._build_message_pieces(file, buffer, span, change)
            position = span.end
        yield Extent(file, position, len(buffer))

    def _build_target_pieces(
        self, file: int, buffer: Buffer, work: _Work, separator: bytes
    ) -> Iterator[Piece]:
        for span, change in work:
            yield separator
            yield from self._build_message_pieces(file, buffer, span, change)
            separator = b""
            yield get_separator(file, span.end)

    def _build_message_pieces(
        self, file: int, buffer: Buffer, span: Span, change: Change
    ) -> Iterator[Piece]:
        head_end = min(span.end, span.start + SCORED_BYTES)
        head = buffer[span.start : head_end]
        if change.tag:
            with contextlib.suppress(InputError):
                head = self.build_tagged_head(head, change.verdict)
        if change.target and self._is_served:
            # The server's numbers mean something else in another folder.
            end = find_header_span(head)[1]
            head = _SERVER_FIELDS.sub(b"", head[:end]) + head[end:]
        yield buffer[span.envelope : span.start] + head
        yield Extent(file, head_end, span.end)

    def _require_no_journal(self) -> None:
        if os.path.exists(self._journal):
            raise MailboxError(f"an earlier rewrite of {self.inbox.path} needs repair: scan it")

    def _is_folder(self, path: str) -> bool:
        return os.path.isfile(path)

    def _build_folder(self, path: str) -> MboxFolder:
        return MboxFolder(path)
