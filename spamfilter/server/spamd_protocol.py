"""The spamd wire format: requests in, replies out."""

import os
import re
import zlib
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from spamfilter.server.connection import RequestError

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
MAX_PREAMBLE_BYTES = 16 * 1024

BARE_VERBS = ("PING", "SKIP")
VERBS = (*BARE_VERBS, "CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "PROCESS", "HEADERS", "TELL")
PONG = b"SPAMD/1.5 0 PONG\r\n"

_REQUEST_LINE = re.compile(rb"([A-Z_]+) SPAMC/(\d{1,3})\.(\d{1,3})\s*")
_LINE_END = re.compile(rb"\n")
_BLANK_LINE = re.compile(rb"\n\r?\n")

type Receive = Callable[[], Awaitable[bytes]]


class Request(NamedTuple):
    verb: str
    version: tuple[int, int]
    headers: Mapping[str, str]
    message: bytes


def format_error(error: RequestError) -> bytes:
    # No blank line follows. spamc ignores the status, and would take a blank line for success.
    return f"SPAMD/1.0 {error.status} {error}\r\n".encode()


def format_reply(request: Request, headers: Mapping[str, str], body: bytes | None = None) -> bytes:
    lines = [f"{name}: {value}" for name, value in headers.items()]
    if body is not None:
        length = f"Content-length: {len(body)}"
        if request.version >= (1, 3):
            lines.insert(0, length)
        # Older clients read exactly one header. Exim is one, and sends REPORT.
        elif request.verb in ("PROCESS", "HEADERS"):
            if request.version < (1, 2):
                return b"SPAMD/1.0 0 EX_OK\r\n" + body
            lines = [length]
    return "\r\n".join(["SPAMD/1.1 0 EX_OK", *lines, "", ""]).encode() + (body or b"")


async def read_request(receive: Receive) -> Request:
    """`receive` returns the client's next bytes, or b"" at EOF."""
    buffer = bytearray()
    line_end = await _read_until(_LINE_END, buffer, receive)
    line = _REQUEST_LINE.fullmatch(bytes(buffer[:line_end]))
    if not line or line[1].decode() not in VERBS:
        raise RequestError("not a spamd request")
    verb, version = line[1].decode(), (int(line[2]), int(line[3]))
    if verb in BARE_VERBS:
        return Request(verb, version, {}, b"")
    start = await _read_until(_BLANK_LINE, buffer, receive)
    headers = _parse_headers(bytes(buffer[line_end:start]))
    del buffer[:start]
    message = await _read_message(buffer, _parse_content_length(headers), receive)
    if "compress" in headers:
        message = _decompress(message, headers["compress"])
    return Request(verb, version, headers, message)


async def _read_until(pattern: re.Pattern[bytes], buffer: bytearray, receive: Receive) -> int:
    while not (match := pattern.search(buffer, 0, MAX_PREAMBLE_BYTES)):
        if len(buffer) >= MAX_PREAMBLE_BYTES:
            raise RequestError(f"the request's headers are over {MAX_PREAMBLE_BYTES >> 10} KiB")
        if not (data := await receive()):
            raise RequestError("the request ends before its headers do") if buffer else EOFError
        buffer += data
    return match.end()


def _parse_headers(block: bytes) -> dict[str, str]:
    headers = {}
    for line in filter(None, block.splitlines()):
        name, colon, value = line.decode(errors="surrogateescape").partition(":")
        if not colon:
            raise RequestError("a request header has no colon")
        headers[name.strip().lower()] = value.strip()
    return headers


def _parse_content_length(headers: Mapping[str, str]) -> int | None:
    text = headers.get("content-length")
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise RequestError("Content-length is not a number of bytes")
    _check_size(int(text))
    return int(text)


async def _read_message(buffer: bytearray, length: int | None, receive: Receive) -> bytes:
    while (length is None or len(buffer) < length) and (data := await receive()):
        buffer += data
        _check_size(len(buffer))
    if length is not None:
        # Some clients send a line end that they have not counted.
        if len(buffer) < length or buffer[length:].strip():
            raise RequestError("the message's size differs from Content-length")
        del buffer[length:]
    return bytes(buffer)


def _decompress(data: bytes, method: str) -> bytes:
    if method.lower() != "zlib":
        raise RequestError("the only supported compression is zlib")
    stream = zlib.decompressobj()
    try:
        message = stream.decompress(data, MAX_MESSAGE_BYTES + 1)
    except zlib.error as error:
        raise RequestError("the compressed message is corrupt", os.EX_DATAERR) from error
    _check_size(len(message))
    if not stream.eof:
        raise RequestError("the compressed message is truncated", os.EX_DATAERR)
    return message


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise RequestError(f"the message is over {MAX_MESSAGE_BYTES >> 20} MiB", os.EX_DATAERR)
