"""Opening and creating files among someone's mail, safely even for root."""

import contextlib
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator, Sequence
lazy from concurrent.futures import ThreadPoolExecutor

from spamfilter.errors import MailboxError

_THREADS = 8
DIRECTORY = os.O_RDONLY | os.O_DIRECTORY
# Reading must not make a shell or mail client think that new mail has been read.
_KEEP_ACCESS_TIME = getattr(os, "O_NOATIME", 0)


def open_path(path: str, flags: int) -> int:
    """Like os.open, but root follows a user's symbolic link only to what that user owns."""
    flags |= os.O_NONBLOCK  # A named pipe must not hang the scan.
    if os.geteuid():
        with contextlib.suppress(PermissionError):
            return os.open(path, flags | _KEEP_ACCESS_TIME)
        return os.open(path, flags)
    parts = [part for part in os.path.abspath(path).split("/") if part]
    descriptor = os.open("/", DIRECTORY)
    try:
        for depth, part in enumerate(parts, 1):
            with closing(descriptor) as parent:
                part_flags = flags | _KEEP_ACCESS_TIME if depth == len(parts) else DIRECTORY
                descriptor = _open_as_root(part, part_flags, parent, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    return descriptor


def _open_as_root(name: str, flags: int, parent: int, path: str) -> int:
    link = os.stat(name, dir_fd=parent, follow_symlinks=False)
    if not stat.S_ISLNK(link.st_mode):
        return os.open(name, flags | os.O_NOFOLLOW, dir_fd=parent)
    descriptor = os.open(name, flags, dir_fd=parent)
    if link.st_uid not in (0, os.fstat(descriptor).st_uid):
        os.close(descriptor)
        raise MailboxError(f"{path}: not following a link from one user's files to another's")
    return descriptor


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def copy_ownership(descriptor: int, reference: os.stat_result, mode: int | None = None) -> None:
    """Give a new file the owner, group and permissions of another."""
    created = os.fstat(descriptor)
    if (created.st_uid, created.st_gid) != (reference.st_uid, reference.st_gid):
        try:
            os.fchown(descriptor, reference.st_uid, reference.st_gid)
        except PermissionError:
            if created.st_uid != reference.st_uid:
                raise
            # The owner is not in that group, so its rights must not pass to another group.
            mode = (reference.st_mode if mode is None else mode) & 0o707
    os.fchmod(descriptor, reference.st_mode & 0o777 if mode is None else mode)


def create_directory(path: str, owner: os.stat_result) -> None:
    """Create a private directory that belongs to the mail's owner, unless it exists."""
    parent_path, name = os.path.split(path)
    with closing(open_path(parent_path, DIRECTORY)) as parent, attach_filename(path):
        try:
            os.mkdir(name, 0o700, dir_fd=parent)
        except FileExistsError:
            return
        with closing(os.open(name, DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)) as created:
            copy_ownership(created, owner, None if stat.S_ISDIR(owner.st_mode) else 0o700)
        os.fsync(parent)


def create_file(path: str, owner: os.stat_result) -> None:
    """Create an empty private file that belongs to the mail's owner, unless it exists."""
    parent_path, name = os.path.split(path)
    with (
        closing(open_path(parent_path, DIRECTORY)) as parent,
        attach_filename(path),
        contextlib.suppress(FileExistsError),
        closing(open_exclusive(name, parent)) as created,
    ):
        copy_ownership(created, owner, 0o600)
        os.fsync(parent)


def open_exclusive(name: str, directory: int | None = None, mode: int = 0o600) -> int:
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory)


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> int:
    """Write all of `data`, and return the end offset."""
    remaining = memoryview(data)
    while remaining:
        written = os.pwrite(descriptor, remaining, offset)
        remaining, offset = remaining[written:], offset + written
    return offset


def map_in_threads[In, Out](call: Callable[[In], Out], items: Sequence[In]) -> list[Out]:
    """Calls that block on the disk are many times faster in parallel than in sequence."""
    if len(items) < _THREADS:
        return list(map(call, items))
    pending, results, futures = deque(enumerate(items)), {}, []

    def run_pending() -> None:
        while True:
            try:
                index, item = pending.popleft()
            except IndexError:
                return
            results[index] = call(item)

    with ThreadPoolExecutor(_THREADS) as pool:
        # At the limit on processes no thread starts, and this one does all the work.
        with contextlib.suppress(RuntimeError):
            for _ in range(_THREADS - 1):
                futures.append(pool.submit(run_pending))
        run_pending()
    for future in futures:
        future.result()
    return [results[index] for index in range(len(items))]


def sync_directory(path: str) -> None:
    with closing(os.open(path, DIRECTORY)) as directory:
        os.fsync(directory)


def require_writable(path: str) -> None:
    """Raise unless the path, or the nearest directory above it that exists, can be written."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    if not os.access(path, os.W_OK):
        raise MailboxError(f"{path} is not writable")


@contextlib.contextmanager
def attach_filename(path: str) -> Iterator[None]:
    """Set `path` on an OSError: one from a descriptor names no file, or only its last part."""
    try:
        yield
    except OSError as error:
        error.filename = path
        raise
