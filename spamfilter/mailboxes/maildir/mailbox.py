"""Tagging and moving mail in a Maildir.

A tagged copy is written in tmp/, synced and renamed into place, and only then is the original
removed. A move is one more rename. So a crash can leave a message twice in the inbox, under names
that show it, but never nowhere and never in two folders.
"""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator, Sequence
from itertools import batched

lazy from imapclient import imap_utf7

from spamfilter.config import Config, MailboxConfig
from spamfilter.errors import MailboxError
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mail.tagging import untag
from spamfilter.mailboxes import disk
from spamfilter.mailboxes.base import Change, Folder, LocalMailbox, StoredMessage
from spamfilter.mailboxes.discovery import MAILDIR_SUBDIRECTORIES, is_named_inbox
from spamfilter.mailboxes.maildir.folder import COPY_SUFFIX, MaildirFolder, truncate_key
from spamfilter.verdict import Verdict

# Each holds a descriptor until all of them are synced.
FILE_BATCH_SIZE = 100
# mbsync and OfflineIMAP keep the server's UID of a message in its name.
MIRROR_FIELDS = re.compile(r",(?:U|FMD5)=[^,:]*")
_TEMP_PREFIX = "tmp/spamfilter."
_MIRRORED = (
    "a sync tool mirrors this Maildir, and would upload a tagged message as a second one, so "
    "its mail is not tagged; use --junk to move spam, or scan the server's imaps:// address"
)
_COMPRESSED = "compressed mail is not tagged, as that would rewrite it; use --junk to move spam"


class Maildir(LocalMailbox[MaildirFolder]):
    def __init__(self, path: str, settings: MailboxConfig, config: Config) -> None:
        if not self._is_folder(path):
            raise MailboxError(_describe_invalid_maildir(path))
        super().__init__(path, settings, config)

    def needs_tag(self, mail: StoredMessage, verdict: Verdict, overrule: bool) -> bool:
        mirrored = MIRROR_FIELDS.search(mail.entry.name) or self.inbox.has_mirror_map()
        if mirrored or mail.compressed:
            self.diagnostics.warnings[_MIRRORED if mirrored else _COMPRESSED] = None
            return False
        return super().needs_tag(mail, verdict, overrule)

    def check_writable(self) -> None:
        for path in self.inbox.path, *self._get_target_paths():
            for subdirectory in MAILDIR_SUBDIRECTORIES:
                disk.require_writable(os.path.join(path, subdirectory))

    def recover(self, interrupted: bool) -> None:
        # Scans by different users share no state, so the Maildir itself is locked too.
        fcntl.flock(self.inbox.open_directory("cur"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        _create_tmp(self.inbox)
        if interrupted or _list_temp_files(self.inbox):
            _clean_up(self.inbox)
        # Mail is also tagged on its way back from these.
        for folder in self.list_other_folders() if interrupted else ():
            if folder.role in ("junk", "unsure"):
                with contextlib.suppress(OSError, MailboxError):
                    _clean_up(self._get_folder(folder.path))

    def create_folder(self, path: str) -> None:
        owner = os.fstat(self.inbox.open_directory("cur"))
        if not self._is_folder(path):
            if os.path.isfile(path):
                raise MailboxError(f"{path} is a file; a folder of a Maildir must be a Maildir")
            disk.create_directory(path, owner)
            if os.path.basename(path).startswith("."):
                disk.create_file(os.path.join(path, "maildirfolder"), owner)
            for subdirectory in reversed(MAILDIR_SUBDIRECTORIES):
                disk.create_directory(os.path.join(path, subdirectory), owner)
        if os.fstat(self._get_folder(path).open_directory("cur")).st_dev != owner.st_dev:
            raise MailboxError(f"{path} must be on the same file system as {self.inbox.path}")

    def append(self, raw: bytes) -> None:
        _create_tmp(self.inbox)
        name = f"{int(time.time())}.R{os.urandom(8).hex()}.spamfilter,S={len(raw)}"
        directory = self.inbox.open_directory("tmp")
        with disk.attach_filename(self.inbox.path):
            try:
                with disk.closing(disk.open_exclusive(name, directory)) as file:
                    disk.write_at(file, raw, 0)
                    owner = os.fstat(directory)
                    disk.copy_ownership(file, owner, owner.st_mode & 0o660)
                    os.fsync(file)
                self.inbox.rename(f"tmp/{name}", self.inbox, f"new/{name}")
            finally:
                self.inbox.remove(f"tmp/{name}")
            self.inbox.sync()

    def apply(self, folder: Folder, changes: Sequence[Change]) -> Iterator[Change]:
        source = self._get_folder(folder.path)
        _create_tmp(source)
        for batch in map(list, batched(changes, FILE_BATCH_SIZE)):
            with disk.attach_filename(source.path):
                copies, failed = self._tag(source, [change for change in batch if change.tag])
                # Spam that cannot be tagged, as on a nearly full disk, can still be moved.
                batch = [c._replace(tag=False) if c in failed and c.target else c for c in batch]
                names = ((c, copies.get(c) if c.tag else c.entry.name) for c in batch)
                completed = [c for c, name in names if name and self._move(source, c, name)]
                for path in {change.target for change in completed if change.target}:
                    self._get_folder(path).sync()
                source.sync()
            yield from completed

    def close(self) -> None:
        for folder in self._folders.values():
            folder.close()

    def _tag(
        self, folder: MaildirFolder, changes: list[Change]
    ) -> tuple[dict[Change, str], set[Change]]:
        """Replace messages by tagged copies. Return their names, and the failed changes."""
        temp_files = {}
        try:
            with contextlib.ExitStack() as stack:
                descriptors = []
                for change in changes:
                    temp_name = _TEMP_PREFIX + os.urandom(8).hex()
                    descriptor = disk.open_exclusive(temp_name[4:], folder.open_directory("tmp"))
                    descriptors.append(stack.enter_context(disk.closing(descriptor)))
                    with folder.report_errors(change.entry.name):
                        temp_files[change] = temp_name, self._write_copy(folder, change, descriptor)
                    if change not in temp_files:
                        os.ftruncate(descriptor, 0)  # The others may need the space.
                disk.map_in_threads(os.fsync, descriptors)
            return _replace_originals(folder, temp_files), set(changes) - set(temp_files)
        except OSError:
            _remove_duplicates(folder)
            raise
        finally:
            _remove_temp_files(folder)

    def _write_copy(self, folder: MaildirFolder, change: Change, copy: int) -> str:
        with disk.closing(folder.open(change.entry.name)) as original:
            status = os.fstat(original)
            head = os.read(original, min(status.st_size, SCORED_BYTES))
            data, last = self.build_tagged_head(head, change.verdict), b""
            size = bare_line_feeds = 0
            while data:
                size = disk.write_at(copy, data, size)
                if ",W=" in change.entry.name:
                    bare_line_feeds += data.count(b"\n") - (last + data).count(b"\r\n")
                data, last = os.read(original, 1 << 16), data[-1:]
        disk.copy_ownership(copy, status)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        return _build_copy_name(change.entry.name, size, size + bare_line_feeds)

    def _move(self, source: MaildirFolder, change: Change, name: str) -> bool:
        """Move the message if it is to be moved. Whether all of the change has now been made."""
        if not change.target:
            return True
        unique, colon, flags = name.partition(":")
        # Keyword letters and a mirror's numbers mean something else in another folder.
        unique, flags = MIRROR_FIELDS.sub("", unique), re.sub("[a-z]", "", flags)
        if not change.tag:
            unique = _add_copy_suffix(unique)  # Or it could replace a file of the same name.
        with source.report_errors(name):
            source.rename(name, self._get_folder(change.target), unique + colon + flags)
            return True
        return False

    def _is_folder(self, path: str) -> bool:
        return all(os.path.isdir(os.path.join(path, name)) for name in ("cur", "new"))

    def _build_folder(self, path: str) -> MaildirFolder:
        return MaildirFolder(path, self.diagnostics)

    def _build_folder_path(self, name: str) -> str:
        if not is_named_inbox(self.inbox.path):
            name = "." + name.strip("./").replace("/", ".")
            name = name if name.isascii() else imap_utf7.encode(name).decode()
        return super()._build_folder_path(name)


def _replace_originals(
    folder: MaildirFolder, temp_files: dict[Change, tuple[str, str]]
) -> dict[Change, str]:
    """Replace originals by their temporary files, and return the new names."""
    names = {}
    for change, (temp_name, name) in temp_files.items():
        if folder.contains(change.entry.name):
            with folder.report_errors(change.entry.name):
                folder.rename(temp_name, folder, name)
                names[change] = name
    if names:
        folder.sync()
    removed = disk.map_in_threads(folder.remove, [change.entry.name for change in names])
    raced = [change for change, completed in zip(names, removed, strict=True) if not completed]
    if raced:
        # A client has just renamed, moved or deleted these originals, and perhaps a copy as well.
        withdrawn = {_get_unique_name(names.pop(change)) for change in raced}
        for name in folder.list_names():
            if _get_unique_name(name) in withdrawn:
                folder.remove(name)
        _remove_duplicates(folder)
    return names


def _clean_up(folder: MaildirFolder) -> None:
    _remove_duplicates(folder)
    _remove_temp_files(folder)


def _remove_duplicates(folder: MaildirFolder) -> None:
    """Keep one of an original and its copy, with the flags of both."""
    names = folder.list_names()
    copies = {folder.parse_entry(name).key: name for name in names if COPY_SUFFIX.search(name)}
    for name in names if copies else ():
        copy = copies.get(folder.parse_entry(name).key, name)
        if _get_unique_name(copy) == _get_unique_name(name):
            continue
        with folder.report_errors(name):
            if _read_untagged(folder, name) == _read_untagged(folder, copy):
                folder.rename(copy, folder, _merge_flags(copy, name))
                folder.remove(name)


def _read_untagged(folder: MaildirFolder, name: str) -> bytes:
    with open(folder.open(name), "rb") as file:
        return untag(file.read())


def _create_tmp(folder: MaildirFolder) -> None:
    disk.create_directory(os.path.join(folder.path, "tmp"), os.stat(folder.path))


def _list_temp_files(folder: MaildirFolder) -> list[str]:
    return [name for name in folder.list_names(["tmp"]) if name.startswith(_TEMP_PREFIX)]


def _remove_temp_files(folder: MaildirFolder) -> None:
    for name in _list_temp_files(folder):
        folder.remove(name)


def _get_unique_name(name: str) -> str:
    return name[4:].partition(":")[0]


def _merge_flags(name: str, duplicate: str) -> str:
    first, second = (set(file_name.partition(":2,")[2]) for file_name in (name, duplicate))
    # Someone who deleted one of the two meant to keep the other.
    flags = (first | second) - ({"T"} - (first & second))
    return f"cur/{_get_unique_name(name)}:2,{''.join(sorted(flags))}" if first or second else name


def _add_copy_suffix(unique: str) -> str:
    base, comma, fields = COPY_SUFFIX.sub("", unique[4:]).partition(",")
    return f"{unique[:4]}{truncate_key(base)}.sf{os.urandom(4).hex()}{comma}{fields}"


def _build_copy_name(name: str, size: int, size_with_crlf: int) -> str:
    unique, colon, flags = name.partition(":")
    sizes = {"S": size, "W": size_with_crlf}
    unique = re.sub(r",([SW])=\d+", lambda field: f",{field[1]}={sizes[field[1]]}", unique)
    return _add_copy_suffix(unique) + colon + flags


def _describe_invalid_maildir(path: str) -> str:
    for child in sorted(os.listdir(path)):
        if child.lower() in ("inbox", "maildir"):
            return f"{path} is not a Maildir; did you mean {os.path.join(path, child)}?"
    return f"{path} is not a Maildir: it lacks the directories cur and new"
