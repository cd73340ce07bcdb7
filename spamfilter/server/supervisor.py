"""The parent process: it starts, replaces, reconfigures and stops the workers."""

import asyncio
import contextlib
import multiprocessing
import multiprocessing.connection
import os
import resource
import signal
import socket
import time
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.errors import SpamfilterError
from spamfilter.server.listeners import Listener
from spamfilter.server.log import EventLog
from spamfilter.server.metrics import Metrics
from spamfilter.server.service import Service
from spamfilter.server.settings import Settings, reload_config
from spamfilter.server.worker import GRACE_SECONDS, STOP_SIGNALS, Worker

# Enough for a worker's connections and open models. The default on macOS is 256.
OPEN_FILE_LIMIT = 4096
RESTART_DELAY_SECONDS = 0.2
KILL_TIMEOUT_SECONDS = GRACE_SECONDS + 2


class _Child(NamedTuple):
    process: BaseProcess
    # Carries each reloaded Config. The worker stops at EOF, so it also follows a killed parent.
    config_pipe: Connection


class Supervisor:
    def __init__(
        self,
        listeners: Sequence[Listener],
        settings: Settings,
        config: Config,
        metrics: Metrics | None,
    ) -> None:
        self._listeners, self._settings = listeners, settings
        self._config, self._metrics = config, metrics
        self._children: dict[int, _Child] = {}
        self._log = EventLog("stderr")

    def run(self, worker_count: int, on_ready: Callable[[], None]) -> None:
        """Keep `worker_count` workers running until SIGTERM or SIGINT."""
        _raise_open_file_limit()
        signal_reader, signal_writer = socket.socketpair()
        signal_writer.setblocking(False)
        signal.set_wakeup_fd(signal_writer.fileno())
        for number in *STOP_SIGNALS, signal.SIGHUP:
            signal.signal(number, lambda *_: None)
        try:
            for index in range(worker_count):
                self._start_worker(index)
            on_ready()
            while True:
                sentinels = [child.process.sentinel for child in self._children.values()]
                ready = multiprocessing.connection.wait([signal_reader, *sentinels])
                if signal_reader not in ready:
                    self._replace_dead_workers()
                elif signal_reader.recv(1)[0] == signal.SIGHUP:
                    self._reload_config()
                else:
                    break
        finally:
            self._stop_workers()

    def _start_worker(self, index: int) -> None:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        # This process has no threads, so forking is safe.
        process = multiprocessing.get_context("fork").Process(
            target=self._run_worker, args=[index, receiver]
        )
        self._children[index] = _Child(process, sender)
        with receiver:
            process.start()

    def _run_worker(self, index: int, config_pipe: Connection) -> None:
        signal.set_wakeup_fd(-1)
        for child in self._children.values():
            child.config_pipe.close()
        service = Service(self._settings, self._config, self._metrics)
        warnings.showwarning = lambda text, *_: service.log.write_error(str(text))
        # The first parse forks the parser process, which is safe only before any thread starts.
        with contextlib.suppress(SpamfilterError):
            service.engine.tokens(b"")
        worker = Worker(self._listeners, service, drains_queue=index == 0)
        asyncio.run(worker.serve(config_pipe))
        service.log.flush()
        # A normal exit would wait for a training thread that is blocked on the store.
        os._exit(0)

    def _replace_dead_workers(self) -> None:
        time.sleep(RESTART_DELAY_SECONDS)
        for index, (process, config_pipe) in list(self._children.items()):
            if not process.is_alive():
                self._log.write_notice(
                    f"a worker exited with status {process.exitcode}; starting another"
                )
                config_pipe.close()
                self._start_worker(index)

    def _reload_config(self) -> None:
        try:
            self._config = reload_config(self._settings, self._config)
        except SpamfilterError as error:
            self._log.write_error(f"keeping the old settings: {error}")
            return
        for child in self._children.values():
            with contextlib.suppress(BrokenPipeError):
                child.config_pipe.send(self._config)
        self._log.write_notice("reloaded the config")

    def _stop_workers(self) -> None:
        for listener in self._listeners:
            listener.socket.close()
        for child in self._children.values():
            child.config_pipe.close()
        deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
        for process, _ in self._children.values():
            if process.pid:
                process.join(deadline - time.monotonic())
                process.kill()
                process.join()


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = OPEN_FILE_LIMIT if hard == resource.RLIM_INFINITY else min(OPEN_FILE_LIMIT, hard)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
