"""Listing and reading one Maildir folder."""

import contextlib
import operator
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator, Sequence

from spamfilter.errors import InputError, describe_error
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mailboxes import base
from spamfilter.mailboxes.base import Diagnostics, Entry, Folder, Listing, StoredMessage
from spamfilter.mailboxes.compression import detect_compression, read_message
from spamfilter.mailboxes.disk import DIRECTORY, attach_filename, closing, open_path

SUBDIRECTORIES = ("new", "cur")
# What a tagged copy adds to the original's name. It ties the two together after a crash.
COPY_SUFFIX = re.compile(r"\.sf[0-9a-f]{8}(?=,|:|$)")
# Two changes this close can get the same time, on most file systems and on the coarsest.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_MAX_LISTING_ATTEMPTS = 3
# A name starts with the time of delivery, after its `cur/` or `new/`.
_FILE_NAME = operator.itemgetter(slice(4, None))
# A name may have 255 bytes, and a copy's needs space for its suffix, sizes and flags.
_MAX_KEY_BYTES = 160
# A delivery's rename follows its last write at once.
_DELIVERY_SECONDS = 2


def truncate_key(key: str) -> str:
    """The first field of a file's name, or a shorter one that is as unique."""
    raw = os.fsencode(key)
    if len(raw) <= _MAX_KEY_BYTES:
        return key
    return f"{raw[: _MAX_KEY_BYTES - 9].decode(errors='ignore')}.{zlib.crc32(raw):08x}"


class MaildirFolder(Folder):
    """Names look like `cur/1700000000.M1P2.host,S=1234:2,RS`."""

    def __init__(self, path: str, diagnostics: Diagnostics) -> None:
        self.path, self.id = path, os.path.realpath(path)
        self._diagnostics = diagnostics
        self._directories: dict[str, int] = {}
        self._keyword_letters: dict[str, bytes] | None = None

    def open_directory(self, subdirectory: str) -> int:
        """Files are reached through open directories, which no link can swap for others."""
        if subdirectory not in self._directories:
            path = os.path.join(self.path, subdirectory)
            self._directories[subdirectory] = open_path(path, DIRECTORY)
        return self._directories[subdirectory]

    def close(self) -> None:
        while self._directories:
            os.close(self._directories.popitem()[1])

    def get_change_token(self) -> str:
        return str([(status.st_ino, status.st_ctime_ns) for status in self._stat_subdirectories()])

    def list_messages(self, last: Listing) -> Listing:
        # A file that is renamed while its directory is being read can be missed.
        for _ in range(_MAX_LISTING_ATTEMPTS):
            change_token = self.get_change_token()
            is_stable = self._wait_for_next_tick()
            with self._close_after_use():
                names = self.list_names()
            if change_token == self.get_change_token():
                break
        return Listing(change_token if is_stable else "", sorted(names, key=_FILE_NAME))

    def list_names(self, subdirectories: Sequence[str] = SUBDIRECTORIES) -> list[str]:
        return [
            f"{subdirectory}/{file}"
            for subdirectory in subdirectories
            for file in os.listdir(self.open_directory(subdirectory))
            if file[0] != "."
        ]

    def parse_entry(self, name: str) -> Entry:
        unique, _, flags = name[4:].partition(":")
        key, suffix_count = COPY_SUFFIX.subn("", unique.partition(",")[0])
        keywords = {self._get_keyword(letter) for letter in flags if letter.islower()}
        return Entry(
            name,
            truncate_key(key),
            read="S" in flags,
            answered="R" in flags,
            flagged="F" in flags,
            deleted="T" in flags,
            junk=bool(keywords & base.JUNK_KEYWORDS),
            not_junk=bool(keywords & base.NOT_JUNK_KEYWORDS),
            tagged=bool(suffix_count),
        )

    def get_address(self, entry: Entry) -> str:
        return os.path.join(self.path, entry.name)

    def read(self, entries: Sequence[Entry]) -> Iterator[StoredMessage]:
        with self._close_after_use():
            for entry in entries:
                with self.report_errors(entry.name):
                    yield self._read_message(entry)

    def get_last_delivery_time(self) -> float | None:
        # A mirror writes to cur/ too.
        return None if self.has_mirror_map() else self._stat_subdirectories()[0].st_ctime

    def has_mirror_map(self) -> bool:
        """With AltMap, mbsync keeps the server's numbers in a file, and not in the names."""
        return os.path.exists(os.path.join(self.path, ".isyncuidmap.db"))

    def open(self, name: str) -> int:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return os.open(name[4:], flags, dir_fd=self.open_directory(name[:3]))

    def rename(self, name: str, target: MaildirFolder, new_name: str) -> None:
        source, destination = self.open_directory(name[:3]), target.open_directory(new_name[:3])
        os.rename(name[4:], new_name[4:], src_dir_fd=source, dst_dir_fd=destination)

    def remove(self, name: str) -> bool:
        """Whether the file was still there."""
        try:
            os.unlink(name[4:], dir_fd=self.open_directory(name[:3]))
        except FileNotFoundError:
            return False
        return True

    def contains(self, name: str) -> bool:
        return os.access(name[4:], os.F_OK, dir_fd=self.open_directory(name[:3]))

    def sync(self) -> None:
        for subdirectory in SUBDIRECTORIES:
            os.fsync(self.open_directory(subdirectory))

    @contextlib.contextmanager
    def report_errors(self, name: str) -> Iterator[None]:
        """An error on one file stops no other. A file that a client renames is found later."""
        try:
            with attach_filename(os.path.join(self.path, name)):
                yield
        except FileNotFoundError:
            pass
        except OSError as error:
            self._diagnostics.message_errors[describe_error(error)] = None
        except InputError as error:
            self._diagnostics.message_errors[f"{os.path.join(self.path, name)}: {error}"] = None
            self.unreadable |= {name}

    @contextlib.contextmanager
    def _close_after_use(self) -> Iterator[None]:
        """An account can have more folders than a process can keep open."""
        was_open = bool(self._directories)
        try:
            yield
        finally:
            if not was_open:
                self.close()

    def _read_message(self, entry: Entry) -> StoredMessage:
        raw, compressed, status = self._read_head(entry.name)
        message = base.build_stored_message(entry, raw, str(status.st_mtime_ns), status.st_mtime)
        just_written = abs(status.st_ctime - status.st_mtime) < _DELIVERY_SECONDS
        return message._replace(
            # A file gains COPY_SUFFIX and no header only when it is moved, and cannot be rewritten.
            filter_verdict=message.filter_verdict or ("spam" if entry.tagged else ""),
            scanned=entry.tagged,
            moved_in=False if entry.name.startswith("new") and just_written else None,
            compressed=compressed,
        )

    def _read_head(self, name: str) -> tuple[bytes, bool, os.stat_result]:
        """Anything but a plain file reads as empty, and so is left unchanged."""
        status = os.stat(name[4:], dir_fd=self.open_directory(name[:3]), follow_symlinks=False)
        if not stat.S_ISREG(status.st_mode):
            return b"", False, status
        with closing(self.open(name)) as descriptor:
            head = os.read(descriptor, min(status.st_size, SCORED_BYTES))
            if not detect_compression(head):
                return head, False, status
            with open(descriptor, "rb", closefd=False) as file:
                file.seek(0)
                return read_message(file), True, status

    def _get_keyword(self, letter: str) -> bytes:
        """Dovecot numbers a folder's keywords in a file, and writes 0 as the flag a."""
        if self._keyword_letters is None:
            text, path = b"", os.path.join(self.path, "dovecot-keywords")
            with contextlib.suppress(OSError), closing(open_path(path, os.O_RDONLY)) as file:
                text = os.read(file, 1 << 16)
            lines = re.findall(rb"(?m)^(\d\d?) (\S+)", text.lower())
            self._keyword_letters = {chr(ord("a") + int(index)): word for index, word in lines}
        return self._keyword_letters.get(letter, b"")

    def _stat_subdirectories(self) -> list[os.stat_result]:
        return [os.stat(os.path.join(self.path, subdirectory)) for subdirectory in SUBDIRECTORIES]

    def _wait_for_next_tick(self) -> bool:
        """Whether any further change is sure to alter the change token."""
        latest = max(status.st_ctime_ns for status in self._stat_subdirectories())
        tick = _TICK_NS if latest % 10**9 else _COARSE_TICK_NS
        wait_ns = latest + tick - time.time_ns()
        if 0 < wait_ns <= _TICK_NS:
            time.sleep(wait_ns / 1e9)
        return wait_ns <= _TICK_NS
