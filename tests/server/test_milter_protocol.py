"""What Postfix on loopback does not send."""

import contextlib
import socket
import struct

from hypothesis import given
from hypothesis import strategies as st

from spamfilter.server import milter_protocol as wire
from spamfilter.server.connection import RequestError
from tests.delivery.test_filter import SPAM
from tests.server.conftest import finish_request

OFFER = wire.encode_packet(wire.NEGOTIATE, struct.pack("!III", 6, 0x1FF, 0x1FFFFF))
HEADER, _, BODY = SPAM.partition(b"\n\n")
FIELDS = [line.replace(b": ", b"\0", 1) + b"\0" for line in HEADER.split(b"\n") if line[0] > 32]
START = b"".join(wire.encode_packet(wire.FIELD, field) for field in FIELDS) + wire.encode_packet(
    wire.HEADER_END
)
END = wire.encode_packet(wire.BODY, BODY) + wire.encode_packet(wire.MESSAGE_END)


def send_packets(server, data):
    """The codes of the milter's replies."""
    host, _, port = server.milter.partition(":")
    with socket.create_connection((host, int(port)), timeout=30) as client:
        return b"".join(
            code for code, _ in wire.pop_packets(bytearray(finish_request(client, data)))
        )


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=1), st.binary())), st.integers(1, 20))
def test_packets_may_arrive_in_any_chunks(packets, step):
    data, buffer, parsed = b"".join(wire.encode_packet(*each) for each in packets), bytearray(), []
    for start in range(0, len(data), step):
        buffer += data[start : start + step]
        parsed += wire.pop_packets(buffer)
    assert (parsed, buffer) == (packets, b"")


@given(st.binary())
def test_anything_is_read_or_rejected(data):
    with contextlib.suppress(RequestError):
        assert all(code + content in data for code, content in wire.pop_packets(bytearray(data)))


def test_a_login_exempts_only_that_message(serve, model):
    server = serve("--milter", "127.0.0.1:0")
    login = wire.encode_packet(
        wire.MACROS, b"M{auth_authen}\0ann\0{mail_addr}\0\xc3\xa9@example.org\0"
    )
    assert send_packets(server, OFFER + login + START + END + START + END) == b"Oc" + b"iiic"


def test_an_aborted_message_leaves_no_state(serve, model):
    server = serve("--milter", "127.0.0.1:0")
    forged = wire.encode_packet(wire.FIELD, b"X-Spam-Flag\0NO\0")
    assert (
        send_packets(server, OFFER + forged + wire.encode_packet(wire.ABORT) + START + END)
        == b"Oiiic"
    )


def test_a_client_of_another_protocol_is_dropped(serve, model):
    server = serve("--milter", "127.0.0.1:0")
    assert send_packets(server, b"PING SPAMC/1.5\r\n\r\n") == b""
    assert "not a milter packet" in server.log
    assert send_packets(server, OFFER + START + END) == b"Oiiic"
