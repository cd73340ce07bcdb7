"""One worker process: starting it, its queue of tasks, and restarting it after it dies.

A worker publishes the key of its current guarded call in shared memory. When it dies, its tasks are
repeated in a new process, which is told why the call with that key failed.
"""

import gc
import mmap
import os
import pickle
import select
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NoReturn
lazy import fcntl
lazy import resource
lazy import tempfile
lazy import traceback

from spamfilter.errors import SpamfilterError, describe_error

# Address space beyond what a worker has when it starts.
MEMORY_BYTES = 384 * 1024 * 1024
_PIPE_BYTES = 1024 * 1024
_LENGTH_BYTES = 8
_TIMEOUT_SIGNALS = (signal.SIGPROF, signal.SIGALRM)

type _Task = tuple[Callable[..., Any] | None, tuple[Any, ...]]

# In a worker: the key of the current guarded call, and why earlier attempts at calls failed.
current_key: memoryview | None = None
failures: dict[int, str] = {}


class WorkerError(SpamfilterError):
    """A worker cannot start, or dies repeatedly outside any guarded call."""


class Worker:
    """A child process and its queue of tasks. A task with no function calls `function`."""

    def __init__(
        self,
        function: Callable[..., Any] | None,
        *,
        can_fork: bool,
        initializer: Callable[[], Iterable[object]] | None = None,
    ) -> None:
        self._function, self._can_fork, self._initializer = function, can_fork, initializer
        self.tasks: deque[_Task] = deque()
        self.results: deque[bytearray] = deque()
        self._failures: dict[int, str] = {}
        self._was_restarted, self._pid = False, 0
        self._start()

    def submit(self, task: _Task) -> None:
        self.tasks.append(task)
        self._output += _encode_frame((self._failures, *task))
        self._write()

    def receive(self, workers: Sequence[Worker]) -> Any:
        """Return the oldest result. Meanwhile keep all of `workers` supplied and drained."""
        while not self.results:
            poller, handlers = select.poll(), {}
            for worker in workers:
                if worker.tasks:
                    poller.register(worker._result_fd, select.POLLIN)
                    handlers[worker._result_fd] = worker._read
                if worker._output:
                    poller.register(worker._task_fd, select.POLLOUT)
                    handlers[worker._task_fd] = worker._write
            for fd, _ in poller.poll():
                handlers[fd]()
        is_error, value = pickle.loads(self.results.popleft())
        if is_error:
            raise value
        return value

    def close(self) -> int:
        """Kill the process, and return its wait status."""
        pid, self._pid = self._pid, 0
        if pid:
            os.close(self._task_fd)
            os.close(self._result_fd)
            # If SIGCHLD is ignored, the kernel has reaped it.
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                return os.waitpid(pid, 0)[1]
        return 0

    def _start(self) -> None:
        self._output, self._input = bytearray(), bytearray()
        try:
            with ExitStack() as child_fds, ExitStack() as parent_fds:
                task_fd, self._task_fd = os.pipe()
                child_fds.callback(os.close, task_fd)
                parent_fds.callback(os.close, self._task_fd)
                self._result_fd, result_fd = os.pipe()
                child_fds.callback(os.close, result_fd)
                parent_fds.callback(os.close, self._result_fd)
                if self._function or (self._can_fork and threading.active_count() == 1):
                    self._pid = self._fork(task_fd, result_fd)
                else:
                    self._pid = self._spawn(task_fd, result_fd)
                parent_fds.pop_all()
        except (OSError, ValueError) as error:
            raise WorkerError(f"cannot start a worker process: {describe_error(error)}") from error
        os.set_blocking(self._task_fd, False)
        os.set_blocking(self._result_fd, False)
        if self._function:
            # The worker can then start its next task while the consumer is busy.
            with suppress(OSError, AttributeError):
                fcntl.fcntl(self._result_fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def _fork(self, task_fd: int, result_fd: int) -> int:
        self._key_memory = mmap.mmap(-1, _LENGTH_BYTES)
        pid = os.fork()
        if pid == 0:
            _run_worker(task_fd, result_fd, self._key_memory, self._function, self._initializer)
        return pid

    def _spawn(self, task_fd: int, result_fd: int) -> int:
        with tempfile.TemporaryFile() as key_file:
            key_file.truncate(_LENGTH_BYTES)
            self._key_memory = mmap.mmap(key_file.fileno(), _LENGTH_BYTES, trackfd=False)
            fds = task_fd, result_fd, key_file.fileno()
            code = f"import {__name__} as worker; worker._run_spawned_worker{fds}"
            environment = {
                "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
                "OMP_NUM_THREADS": "1",
            }
            return os.posix_spawn(
                sys.executable or "",
                # -P keeps it from importing from the current directory.
                [sys.executable or "", "-P", "-c", code],
                os.environ | environment,
                file_actions=[
                    *((os.POSIX_SPAWN_DUP2, fd, fd) for fd in fds),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
                setpgroup=0,
            )

    def _write(self) -> None:
        try:
            del self._output[: os.write(self._task_fd, self._output)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._output.clear()  # `_read` restarts the process.

    def _read(self) -> None:
        try:
            data = os.read(self._result_fd, _PIPE_BYTES if self._function else 1 << 16)
        except BlockingIOError:
            return
        if not data:
            self._restart()
        self._input += data
        while len(self._input) >= (
            end := _LENGTH_BYTES + int.from_bytes(self._input[:_LENGTH_BYTES])
        ):
            self.results.append(self._input[_LENGTH_BYTES:end])
            del self._input[:end]
            self.tasks.popleft()
            self._was_restarted = False
        if not self.tasks:
            self._failures.clear()

    def _restart(self) -> None:
        status = self.close()
        if key := memoryview(self._key_memory).cast("q")[0]:
            is_timeout = os.WTERMSIG(status) in _TIMEOUT_SIGNALS
            self._failures[key] = "timeout" if is_timeout else "crash"
        elif self._was_restarted:
            exit_code = os.waitstatus_to_exitcode(status)
            raise WorkerError(f"a worker process died twice (exit code {exit_code})")
        self._was_restarted = not key
        self._start()
        for task in self.tasks:
            self._output += _encode_frame((self._failures, *task))


def _encode_frame(value: object) -> bytes:
    data = pickle.dumps(value)
    return len(data).to_bytes(_LENGTH_BYTES) + data


def _run_spawned_worker(task_fd: int, result_fd: int, key_fd: int) -> None:
    _run_worker(task_fd, result_fd, mmap.mmap(key_fd, _LENGTH_BYTES, trackfd=False))


def _run_worker(
    task_fd: int,
    result_fd: int,
    key_memory: mmap.mmap,
    default_function: Any = None,
    initializer: Any = None,
) -> NoReturn:
    """Run tasks until the parent closes `task_fd` or dies."""
    global current_key, failures
    try:
        _restrict_process(task_fd, result_fd)
        current_key = memoryview(key_memory).cast("q")
        if initializer:
            with suppress(Exception):  # The first task that it matters to raises it again.
                for _ in initializer():
                    if select.select([task_fd], [], [], 0)[0]:
                        break
        with open(task_fd, "rb") as tasks, open(result_fd, "wb") as results:
            while length := int.from_bytes(tasks.read(_LENGTH_BYTES)):
                failures, function, args = pickle.loads(tasks.read(length))
                try:
                    frame = _encode_frame((False, (function or default_function)(*args)))
                except Exception as error:
                    error.add_note("".join(traceback.format_tb(error.__traceback__)))
                    frame = _encode_frame((True, error))
                results.write(frame)
                results.flush()
    finally:
        os._exit(1)


def _restrict_process(*pipe_fds: int) -> None:
    gc.freeze()  # The collector would otherwise copy every inherited page.
    os.setpgid(0, 0)  # Ctrl-C and Ctrl-Z are the parent's to handle.
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for number in _TIMEOUT_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # An inherited socket or lock would stay open, and a library's output must not reach mail.
    null_fd = os.open(os.devnull, os.O_RDWR)
    for fd in {0, 1, 2}.difference(pipe_fds):
        os.dup2(null_fd, fd)
    with suppress(FileNotFoundError):
        for fd in set(map(int, os.listdir("/dev/fd"))).difference((0, 1, 2, *pipe_fds)):
            with suppress(OSError):  # The listing includes its own descriptor.
                os.close(fd)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Without /proc the current size is unknown. A lower limit that is already set stays.
    with suppress(OSError, ValueError), open("/proc/self/statm", "rb") as sizes:
        limit = int(sizes.read().split()[0]) * mmap.PAGESIZE + MEMORY_BYTES
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
        if soft_limit == resource.RLIM_INFINITY or limit < soft_limit:
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard_limit))
