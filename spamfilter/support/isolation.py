"""Calls in worker processes, where a timeout, a memory limit or a crash ends only one of them.

The kernel kills a worker that runs out of time: an exception cannot interrupt native code, and can
leave a lock held. When its task is repeated, the guarded call that killed it raises `LimitError`.
"""

import atexit
import os
import signal
import threading
import warnings
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any
lazy import importlib

from spamfilter.support import worker as worker_state
from spamfilter.support.worker import Worker, WorkerError

CPU_SECONDS = 1.5
# For a call that blocks without using the CPU. Sieve gives a filter 10 seconds.
WALL_SECONDS = 8
# Few tasks are in flight, so memory stays flat however slow the consumer is.
TASKS_PER_WORKER = 3
MAX_GROUP_ITEMS, MAX_GROUP_BYTES = 256, 2 * 1024 * 1024
# Added to a group's limit for each item. An ordinary message takes a tenth of it or less.
GROUP_ITEM_SECONDS = 0.01

_is_enabled = False
# By process ID, as a forked server process must not share its parent's workers.
_idle_workers: defaultdict[int, list[Worker]] = defaultdict(list)


class LimitError(Exception):
    """A guarded call timed out, ran out of memory, crashed or raised an exception."""


class IsolationWarning(RuntimeWarning):
    """No worker process is available."""


def enable_isolation() -> None:
    """Make `call_isolated` use a worker. A program calls this; a library must not."""
    global _is_enabled
    _is_enabled = True


def start_worker(initializer: Callable[[], Iterable[object]]) -> None:
    """Fork the worker for later calls now, to run the steps of `initializer` until the first."""
    with suppress(WorkerError):  # The first call reports it.
        _idle_workers[os.getpid()].append(Worker(None, can_fork=True, initializer=initializer))


def call_isolated[Result](function: Callable[..., Result], *args: Any) -> Result:
    """Call a module-level function: in a worker if isolation is enabled, and otherwise here."""
    if _is_enabled and worker_state.current_key is None:
        try:
            return _call_in_worker(function, *args)
        except WorkerError as error:
            _warn(error)
    return function(*args)


def call_limited[Result](
    function: Callable[..., Result],
    data: bytes,
    *args: Any,
    cpu_seconds: float = CPU_SECONDS,
    modules: Sequence[str] = (),
) -> Result:
    """Like `call_guarded`, but always in a worker. `modules` are imported first, untimed."""
    if worker_state.current_key is None:
        try:
            result: Result = _call_in_worker(
                _import_and_call, modules, cpu_seconds, function, data, *args
            )
            return result
        except WorkerError as error:
            _warn(error)
            raise LimitError("no worker process") from error
    return _import_and_call(modules, cpu_seconds, function, data, *args)


def call_guarded[Result](
    function: Callable[..., Result], data: bytes | str, *args: Any, cpu_seconds: float = CPU_SECONDS
) -> Result:
    """Return `function(data, *args)` or raise LimitError. The limits apply only in a worker."""
    outer_key = worker_state.current_key[0] if worker_state.current_key else 0
    if outer_key < 0:
        key = outer_key  # The whole group fails, and its items are then retried one at a time.
    else:
        # Nested calls of one function share a key, so a message's files cost one restart in all.
        name_checksum = zlib.crc32(function.__name__.encode())
        key = abs(hash((outer_key or _compute_checksum(data), name_checksum)))
    return _call_with_limits(key, cpu_seconds, function, data, *args)


def map_guarded[Result](
    function: Callable[..., list[Result]], items: Iterable[bytes | str], *args: Any
) -> Iterator[Result | LimitError]:
    """Yield each item's result or error. `function(group, *args)` maps a list of items.

    If a group fails, its items are retried one at a time, so that none fails for its neighbours.
    """
    for group in _split_into_groups(items):
        results: Sequence[Result | LimitError] = ()
        if len(group) > 1:
            key = -abs(hash((_compute_checksum(group[0]), *map(len, group))))
            cpu_seconds = CPU_SECONDS + GROUP_ITEM_SECONDS * len(group)
            with suppress(LimitError):
                results = _call_with_limits(key, cpu_seconds, function, group, *args)
        yield from results or (_call_for_item(function, item, *args) for item in group)


def map_in_workers[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Like `map`. The workers are forked, so they share what `function` refers to."""
    with ExitStack() as stack:
        workers: list[Worker] = []
        # A forked child can inherit a lock that another thread held.
        if threading.active_count() == 1:
            with suppress(WorkerError):
                for _ in range(worker_count):
                    workers.append(stack.enter_context(closing(Worker(function, can_fork=True))))
        if not workers:
            yield from map(function, items)
            return
        assigned: deque[Worker] = deque()
        for item in items:
            assigned.append(min(workers, key=lambda worker: len(worker.tasks)))
            assigned[-1].submit((None, (item,)))
            if len(assigned) >= TASKS_PER_WORKER * len(workers):
                yield assigned.popleft().receive(workers)
        while assigned:
            yield assigned.popleft().receive(workers)


def check_isolation() -> None:
    """Raise WorkerError unless both a forked and a spawned worker can run a task."""
    for can_fork in {False, threading.active_count() == 1}:
        with closing(Worker(None, can_fork=can_fork)) as worker:
            worker.submit((os.getpid, ()))
            worker.receive([worker])


def _split_into_groups(items: Iterable[bytes | str]) -> Iterator[list[bytes | str]]:
    group: list[bytes | str] = []
    size = 0
    for item in items:
        size += len(item)
        if group and (size > MAX_GROUP_BYTES or len(group) == MAX_GROUP_ITEMS):
            yield group
            group, size = [], len(item)
        group.append(item)
    if group:
        yield group


def _call_for_item[Result](
    function: Callable[..., list[Result]], item: bytes | str, *args: Any
) -> Result | LimitError:
    try:
        return call_guarded(lambda data: function([data], *args)[0], item, cpu_seconds=CPU_SECONDS)
    except LimitError as error:
        return LimitError(str(error))  # Without the traceback, which keeps the parser's memory.


def _call_with_limits[Result](
    key: int, cpu_seconds: float, function: Callable[..., Result], *args: Any
) -> Result:
    """`key` identifies the call when its task is repeated. That of a group is negative."""
    current_key = worker_state.current_key
    try:
        if current_key is None:
            return function(*args)
        if key in worker_state.failures:
            raise LimitError(worker_state.failures[key])
        outer_key, current_key[0] = current_key[0], key
        outer_seconds = signal.setitimer(signal.ITIMER_PROF, cpu_seconds)[0]
        signal.alarm(max(WALL_SECONDS, int(4 * cpu_seconds)))
        try:
            return function(*args)
        finally:
            used_seconds = cpu_seconds - signal.setitimer(signal.ITIMER_PROF, 0)[0]
            current_key[0] = outer_key
            if outer_key:
                # A group of ordinary messages may have many files, so it is not charged for them.
                remaining_seconds = outer_seconds - used_seconds * (outer_key > 0)
                signal.setitimer(signal.ITIMER_PROF, max(remaining_seconds, 0.1))
            else:
                signal.alarm(0)
    except LimitError, KeyboardInterrupt, SystemExit:
        raise
    except MemoryError as error:
        raise LimitError("memory limit") from error
    except BaseException as error:  # A Rust panic is not an Exception.
        raise LimitError(type(error).__name__) from error


def _compute_checksum(data: bytes | str) -> int:
    prefix = data[:2048] if isinstance(data, bytes) else data[:2048].encode(errors="replace")
    return len(data) << 32 | zlib.crc32(prefix)


def _import_and_call[Result](
    modules: Sequence[str], cpu_seconds: float, function: Callable[..., Result], *args: Any
) -> Result:
    outer_seconds = signal.setitimer(signal.ITIMER_PROF, 0)[0]
    try:
        for module in modules:
            importlib.import_module(module)
    except ImportError as error:
        raise LimitError(str(error)) from error
    finally:
        signal.setitimer(signal.ITIMER_PROF, outer_seconds)
    return call_guarded(function, *args, cpu_seconds=cpu_seconds)


def _call_in_worker[Result](function: Callable[..., Result], *args: Any) -> Result:
    idle_workers = _idle_workers[os.getpid()]
    try:
        worker = idle_workers.pop()
    except IndexError:
        # Another program's process may have native threads, which `threading` does not count.
        worker = Worker(None, can_fork=_is_enabled)
    try:
        worker.submit((function, args))
        result: Result = worker.receive([worker])
        return result
    finally:
        if worker.tasks or worker.results:
            worker.close()  # Interrupted: its late result would go to the next call.
        else:
            idle_workers.append(worker)


def _warn(error: WorkerError) -> None:
    consequence = "mail is parsed without limits, and attached files are not read"
    warnings.warn(f"{error}; {consequence}", IsolationWarning, stacklevel=1)


@atexit.register
def close_idle_workers() -> None:
    for worker in _idle_workers.pop(os.getpid(), ()):
        worker.close()
