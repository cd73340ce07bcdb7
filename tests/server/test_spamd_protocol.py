import asyncio
import contextlib
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.server.connection import RequestError
from spamfilter.server.spamd_protocol import MAX_MESSAGE_BYTES, read_request
from tests.server.conftest import build_request


def parse_request(data, step=4096):
    chunks = (data[start : start + step] for start in range(0, len(data), step))

    async def receive():
        return next(chunks, b"")

    return asyncio.run(read_request(receive))


@given(st.binary(), st.integers(1, 100))
def test_a_request_may_arrive_in_any_chunks(message, step):
    parsed = parse_request(build_request("CHECK", message, "USER:ann"), step)
    assert (parsed.verb, parsed.headers["user"], parsed.message) == ("CHECK", "ann", message)


FRAGMENTS = [b"\r\n", b"\n", b"Content-length:", b"Compress: zlib", b"-", b"2", b"\xb2", b":"]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=4)).map(b"".join))
def test_anything_is_read_or_rejected(rest):
    with contextlib.suppress(RequestError):
        assert parse_request(b"CHECK SPAMC/1.5\r\n" + rest).message in rest


def test_an_uncounted_line_end_is_ignored():
    assert parse_request(build_request("CHECK", b"text") + b"\r\n").message == b"text"


BAD_REQUESTS = {
    "not a spamd request": b"GET / HTTP/1.1\r\n\r\n",
    "ends before": b"CHECK SPAMC/1.5\r\nUser: a",
    "no colon": b"CHECK SPAMC/1.5\r\nUser\r\n\r\n",
    "over 16 KiB": b"CHECK SPAMC/1.5\r\n" + b"User: a\r\n" * 10_000,
    "not a number": b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n",
    "over 64 MiB": b"CHECK SPAMC/1.5\r\nContent-length: 99999999999\r\n\r\n",
    "size differs": build_request("CHECK", b"text")[:-1],
    "differs from": build_request("CHECK", b"text") + b"more",
    "only supported compression": build_request("CHECK", b"text", "Compress: xz"),
    "corrupt": build_request("CHECK", b"text", "Compress: zlib"),
    "truncated": build_request("CHECK", zlib.compress(b"text")[:-5], "Compress: zlib"),
}


@pytest.mark.parametrize("cause", BAD_REQUESTS)
def test_a_bad_request_gets_one_line(server, cause):
    (line,) = server.send_request(BAD_REQUESTS[cause]).decode().splitlines()
    assert line.startswith(("SPAMD/1.0 76 ", "SPAMD/1.0 65 ")) and cause in line


def test_the_size_limit_holds_without_a_length_and_after_decompression():
    huge = bytes(MAX_MESSAGE_BYTES + 1)
    compressed = build_request("CHECK", zlib.compress(huge, 1), "Compress: zlib")
    for data in b"CHECK SPAMC/1.5\r\n\r\n" + huge, compressed:
        with pytest.raises(RequestError, match="over 64 MiB"):
            parse_request(data)
