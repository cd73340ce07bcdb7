"""Run a scan in a child process, with a fault at its Nth step. A step is a change on disk."""

import errno
import mmap
import os
import select
import signal
import struct

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.scan.run import scan_mailbox
from spamfilter.scan.store import ScanStore

# A scan rewrites an mbox in a second process, and a fault can affect either or both.
KILL_SCAN, KILL_WRITER, KILL_BOTH, FULL_DISK = FAULTS = ("scan", "writer", "both", "disk")
_ALLOCATING_CALLS = ("open", "pwrite", "mkdir", "fsync", "rename")
_STEPS = (*_ALLOCATING_CALLS, "unlink", "ftruncate", "utime", "fchmod")


def scan_with_fault(path, junk, fault, step):
    def work():
        with FilterEngine() as spam_filter:
            scan_mailbox(spam_filter, MailboxConfig(str(path), junk))

    return run_with_fault(work, fault, step)


def run_with_fault(work, fault, step):
    """Return the number of steps, once every process of the work has ended."""
    counter = mmap.mmap(-1, 8)
    read_end, write_end = os.pipe()
    child = os.fork()
    if child == 0:
        status = 1
        try:
            _install_fault(fault, step, counter)
            work()
            status = 0
        finally:
            os._exit(status)
    os.close(write_end)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)
    assert select.select([read_end], [], [], 60)[0]
    os.close(read_end)
    return struct.unpack("q", counter)[0]


def _install_fault(fault, step, counter):
    scanner, pwrite = os.getpid(), os.pwrite

    def inject_fault(name, args):
        step_count = struct.unpack("q", counter)[0] + 1
        counter[:] = struct.pack("q", step_count)
        if step_count == step and name == "pwrite":
            pwrite(args[0], args[1][: len(args[1]) * (1 + step % 5) // 6], args[2])
        if fault == FULL_DISK:
            if step_count >= step and name in _ALLOCATING_CALLS:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        elif step_count == step:
            target_pids = {KILL_SCAN: [scanner], KILL_WRITER: [os.getpid()]}
            for pid in target_pids.get(fault, [scanner, os.getpid()]):
                os.kill(pid, signal.SIGKILL)

    def patch_function(owner, name):
        original = getattr(owner, name)

        def call_with_fault(*args, **options):
            if name != "open" or args[1] & os.O_CREAT:
                inject_fault(name, args)
            return original(*args, **options)

        setattr(owner, name, call_with_fault)

    for name in _STEPS:
        patch_function(os, name)
    for name in "transaction", "append_to_log":
        patch_function(ScanStore, name)
