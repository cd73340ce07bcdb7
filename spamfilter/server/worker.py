"""One worker process: an event loop, so that a slow client stalls no other."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Sequence
from multiprocessing.connection import Connection

from spamfilter.server import milter, spamd
from spamfilter.server.connection import BufferAccount, ClientConnection, RequestError
from spamfilter.server.listeners import Listener, Protocol
from spamfilter.server.metrics import send_metrics
from spamfilter.server.service import MAX_BATCH_MESSAGES, Service, reset_watchdog
from spamfilter.server.spamd_protocol import format_error

MAX_CONNECTIONS = 500
# How long open connections have after SIGTERM. New clients wait for the restart meanwhile, and
# Dovecot's Sieve gives a filter 10 seconds.
GRACE_SECONDS = 3
HEARTBEAT_SECONDS = 1
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Worker:
    def __init__(self, listeners: Sequence[Listener], service: Service, drains_queue: bool) -> None:
        self._listeners, self._service, self._drains_queue = listeners, service, drains_queue
        self._client_tasks: set[asyncio.Task[None]] = set()
        self._buffers = BufferAccount()
        self._stopping = asyncio.Event()

    async def serve(self, config_pipe: Connection) -> None:
        """Serve until `config_pipe` closes or a stop signal arrives, then finish open requests."""
        loop = asyncio.get_running_loop()
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, self._stopping.set)
        loop.add_reader(config_pipe, self._receive_config, config_pipe)
        for listener in self._listeners:
            listener.socket.setblocking(False)
            loop.add_reader(listener.socket, self._accept_clients, listener, MAX_BATCH_MESSAGES)
        self._run_heartbeat()
        drain_task = self._drains_queue and loop.create_task(self._service.trainer.drain_forever())
        await self._stopping.wait()
        if drain_task:
            drain_task.cancel()
        for listener in self._listeners:
            loop.remove_reader(listener.socket)
            # Closing the last descriptor resets the connections in the backlog.
            if not listener.is_inherited:
                self._accept_clients(listener, MAX_CONNECTIONS)
            listener.socket.close()
        if self._client_tasks:
            await asyncio.wait(self._client_tasks, timeout=GRACE_SECONDS)

    def _receive_config(self, config_pipe: Connection) -> None:
        try:
            self._service.apply_config(config_pipe.recv())
        except EOFError:
            asyncio.get_running_loop().remove_reader(config_pipe)
            self._stopping.set()

    def _run_heartbeat(self) -> None:
        reset_watchdog()
        self._service.log.flush()
        asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._run_heartbeat)

    def _accept_clients(self, listener: Listener, limit: int) -> None:
        for _ in range(limit):
            try:
                client, _ = listener.socket.accept()
            except BlockingIOError, ConnectionAbortedError:
                return
            client.setblocking(False)
            if len(self._client_tasks) >= MAX_CONNECTIONS:
                self._reject_client(client, listener.protocol)
                continue
            timeout = self._service.settings.idle_timeout_seconds
            connection = ClientConnection(client, timeout, self._buffers)
            # Most requests have fully arrived, and an eager start puts them in one batch.
            handler = self._handle_client(connection, listener.protocol)
            task = asyncio.create_task(handler, eager_start=True)
            self._client_tasks.add(task)
            task.add_done_callback(self._client_tasks.discard)

    def _reject_client(self, client: socket.socket, protocol: Protocol) -> None:
        error = RequestError("too many connections", os.EX_TEMPFAIL)
        self._service.record_error(error, protocol)
        with client, contextlib.suppress(OSError):
            if protocol == "spamd":
                client.send(format_error(error))

    async def _handle_client(self, connection: ClientConnection, protocol: Protocol) -> None:
        try:
            match protocol:
                case "spamd":
                    await spamd.handle_connection(connection, self._service)
                case "milter":
                    await milter.handle_connection(connection, self._service)
                case "metrics":
                    await send_metrics(connection)
        except OSError, EOFError, RequestError:
            pass  # A client that disconnects, or does not read its reply, is no server error.
        finally:
            connection.close()
