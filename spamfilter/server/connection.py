"""One client's connection, with limits on time and memory whatever its protocol."""

import asyncio
import os
import socket

# Above this total for a worker, only messages up to SMALL_MESSAGE_BYTES are accepted.
MAX_BUFFERED_BYTES = 256 * 1024 * 1024
SMALL_MESSAGE_BYTES = 512 * 1024
# The deadline for a whole request, as a multiple of the idle timeout.
REQUEST_TIMEOUT_FACTOR = 4
LINGER_SECONDS = 2
CHUNK_BYTES = 64 * 1024
EX_TIMEOUT = 79


class RequestError(Exception):
    """A rejected request, with a reason for the client and a status from sysexits.h."""

    def __init__(self, reason: str, status: int = os.EX_PROTOCOL) -> None:
        super().__init__(reason)
        self.status = status


class BufferAccount:
    """The bytes of mail that all of a worker's connections have in memory."""

    total_bytes = 0


class ClientConnection:
    def __init__(self, client: socket.socket, idle_timeout: float, buffers: BufferAccount) -> None:
        self.socket = client
        self._idle_timeout = idle_timeout
        self._buffers = buffers
        self._buffered_bytes = 0
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + REQUEST_TIMEOUT_FACTOR * idle_timeout

    async def receive(self) -> bytes:
        """Return more of the connection's only request, or b"" at EOF."""
        try:
            data = await self.read(min(self._idle_timeout, self._deadline - self._loop.time()))
        except TimeoutError:
            raise RequestError("timeout while reading the request", EX_TIMEOUT) from None
        self.set_buffered_bytes(self._buffered_bytes + len(data))
        return data

    async def read(self, timeout_seconds: float) -> bytes:
        try:
            return self.socket.recv(CHUNK_BYTES)  # Data is usually ready, and needs no timer.
        except BlockingIOError:
            async with asyncio.timeout(timeout_seconds):
                return await self._loop.sock_recv(self.socket, CHUNK_BYTES)

    def set_buffered_bytes(self, size: int) -> None:
        """Record that `size` bytes of mail are in memory. Raise RequestError above the limit."""
        self._buffers.total_bytes += size - self._buffered_bytes
        self._buffered_bytes = size
        if size > SMALL_MESSAGE_BYTES and self._buffers.total_bytes > MAX_BUFFERED_BYTES:
            raise RequestError("too many large messages at once", os.EX_TEMPFAIL)

    async def send(self, data: bytes) -> None:
        try:
            sent_bytes = self.socket.send(data)  # A short reply fits, and needs no timer.
        except BlockingIOError:
            sent_bytes = 0
        if sent_bytes < len(data):
            async with asyncio.timeout(self._idle_timeout):
                await self._loop.sock_sendall(self.socket, memoryview(data)[sent_bytes:])

    async def send_last_reply(self, reply: bytes) -> None:
        await self.send(reply)
        self.socket.shutdown(socket.SHUT_WR)
        # Closing with unread input would reset the connection, and the reply could be lost.
        deadline = self._loop.time() + LINGER_SECONDS
        while (timeout := deadline - self._loop.time()) > 0 and await self.read(timeout):
            await asyncio.sleep(0)

    def close(self) -> None:
        self.set_buffered_bytes(0)
        self.socket.close()
