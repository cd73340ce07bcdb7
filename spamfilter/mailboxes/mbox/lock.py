"""Locking an mbox, detecting programs that index it, and rewriting it in a detached process."""

import contextlib
import errno
import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn
lazy import json
lazy import traceback

from spamfilter.errors import MailboxError, SpamfilterError, describe_error
from spamfilter.mailboxes import disk

LOCK_TIMEOUT_SECONDS = 20
# procmail's own rule for a dot lock that was left behind.
STALE_SECONDS = 1024
_RETRY_SECONDS = 0.05
# Our dot locks are known by their permissions, which a file has from its first instant.
_DOT_LOCK_MODE = 0o500


@contextlib.contextmanager
def lock_mailboxes(paths: Sequence[str], *, writing: bool) -> Iterator[list[int]]:
    """Open and lock these files, never waiting while holding a lock.

    Closing any other descriptor of one of them, or an mmap of it, drops its fcntl lock.
    """
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        with contextlib.ExitStack() as stack:
            try:
                descriptors = [stack.enter_context(_lock_file(path, writing)) for path in paths]
            except BlockingIOError as error:
                if time.monotonic() > deadline:
                    raise MailboxError(
                        f"{error.filename}: another program has held this lock for "
                        f"{LOCK_TIMEOUT_SECONDS} seconds; the next scan will try again"
                    ) from None
            else:
                yield descriptors
                return
        time.sleep(_RETRY_SECONDS)


def get_dot_lock_path(path: str) -> str:
    return os.path.realpath(path) + ".lock"


@contextlib.contextmanager
def _lock_file(path: str, writing: bool) -> Iterator[int]:
    flags, lock_type = (os.O_RDWR, fcntl.LOCK_EX) if writing else (os.O_RDONLY, fcntl.LOCK_SH)
    with disk.closing(disk.open_path(path, flags)) as descriptor:
        try:
            fcntl.lockf(descriptor, lock_type | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            raise _build_busy_error(path) from None
        with _hold_dot_lock(get_dot_lock_path(path), acquire=writing):
            if not os.path.samestat(os.fstat(descriptor), os.stat(path)):
                raise _build_busy_error(path)  # A mail client has just put a new file in its place.
            yield descriptor


@contextlib.contextmanager
def _hold_dot_lock(path: str, *, acquire: bool) -> Iterator[None]:
    """Where the user may not make one, as in most spools, another's is still respected."""
    parent, name = os.path.split(path)
    try:
        lock = os.lstat(path)
    except FileNotFoundError:
        lock = None
    # We hold the fcntl lock, so no scan is running, and a scan's dot lock is left over.
    is_foreign = lock and lock.st_mode & 0o777 != _DOT_LOCK_MODE
    if lock and is_foreign and time.time() - lock.st_mtime < STALE_SECONDS:
        raise _build_busy_error(path)
    if not (acquire and os.access(parent, os.W_OK)):
        yield
        return
    with disk.closing(disk.open_path(parent, disk.DIRECTORY)) as directory:
        try:
            with disk.attach_filename(path):
                if lock:
                    os.unlink(name, dir_fd=directory)
                os.close(disk.open_exclusive(name, directory, _DOT_LOCK_MODE))
        except FileExistsError, FileNotFoundError:
            raise _build_busy_error(path) from None
        try:
            yield
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=directory)


def _build_busy_error(path: str) -> BlockingIOError:
    return BlockingIOError(errno.EAGAIN, "locked", path)


def describe_thunderbird_conflict(path: str) -> str:
    """Why the file must not be changed now, if it is one of Thunderbird's."""
    directory = os.path.realpath(path)
    while (parent := os.path.dirname(directory)) != directory:
        directory = parent
        if os.path.basename(directory) == "ImapMail":
            return (
                f"{path} is Thunderbird's copy of a folder on a server, so it is not rewritten; "
                "scan the server's imaps:// address instead"
            )
        if _profile_is_open(directory):
            return (
                f"Thunderbird has {path} open and its index would become invalid, so it is not "
                "rewritten; scan while Thunderbird is closed, or scan the server's imaps:// address"
            )
    return ""


def _profile_is_open(directory: str) -> bool:
    """A running Thunderbird locks `.parentlock`, and `lock` is a link that names its process."""
    link, lock = os.path.join(directory, "lock"), os.path.join(directory, ".parentlock")
    if os.path.islink(link):
        process_id = os.readlink(link).rpartition(":")[2].lstrip("+")
        if process_id.isdecimal() and (_is_running(int(process_id)) or not os.path.exists(lock)):
            return True
    with contextlib.suppress(OSError), disk.closing(disk.open_path(lock, os.O_RDONLY)) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            return True
    return False


def _is_running(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except ProcessLookupError, OverflowError:
        return False
    except PermissionError:
        pass
    return True


def is_open_elsewhere(descriptor: int) -> bool:
    """Linux grants a write lease only on a file that nobody else has open. True if unknown."""
    try:
        # Should someone open it this instant, the default signal would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except AttributeError, OSError:
        return True
    return False


class KilledError(MailboxError):
    """The process that was rewriting an mbox died."""


class NoSpaceError(MailboxError):
    """A disk is too full, or a quota too small, for a rewrite."""


def run_detached(function: Callable[[], Any]) -> Any:
    """Call `function` in a process of its own session, which finishes even if this one is killed.

    Killed in mid-rewrite, a scan would leave a torn mbox and a dot lock that blocks deliveries
    for 17 minutes. The result must be of JSON's types.
    """
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(reader)
        _run_and_exit(function, writer)
    os.close(writer)
    with open(reader, "rb") as pipe:
        reply = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise KilledError("the process that was rewriting the mbox died")
    result, error_message, number = json.loads(reply)
    if error_message:
        is_full = number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise NoSpaceError(error_message) if is_full else MailboxError(error_message)
    return result


def _run_and_exit(function: Callable[[], Any], writer: int) -> NoReturn:
    status = 1
    try:
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, signal.SIG_IGN)
        os.setsid()
        try:
            reply = [function(), "", None]
        except (SpamfilterError, OSError) as error:
            reply = [None, describe_error(error), getattr(error, "errno", None)]
        with contextlib.suppress(BrokenPipeError), open(writer, "w") as pipe:
            json.dump(reply, pipe)
        status = 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)
