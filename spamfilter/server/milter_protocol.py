"""The milter wire format, by which Postfix and Sendmail show a filter each message.

A packet is a four-byte length, a one-letter code, and data in which strings end with a zero byte.
It is read here, and not by a library, because pymilter runs its own sockets and threads, and the
pure Python ones are early releases or have gone years without one.
"""

import struct
from collections.abc import Iterator

from spamfilter.server.connection import RequestError

VERSION = 6
# Body chunks are 64 KiB, and Postfix truncates a header field at 100 KB by default.
MAX_PACKET_BYTES = 2 * 1024 * 1024

# What the mail server sends.
NEGOTIATE = b"O"
MACROS = b"D"
CONNECT = b"C"
HELO = b"H"
SENDER = b"M"
RECIPIENT = b"R"
DATA = b"T"
FIELD = b"L"
HEADER_END = b"N"
BODY = b"B"
MESSAGE_END = b"E"
UNKNOWN = b"U"
ABORT = b"A"
QUIT = b"Q"
NEXT_CLIENT = b"K"

# The stages that expect a reply, each with the option by which a filter omits it.
_NO_REPLY_OPTIONS = {
    FIELD: 1 << 7,
    CONNECT: 1 << 12,
    HELO: 1 << 13,
    SENDER: 1 << 14,
    RECIPIENT: 1 << 15,
    DATA: 1 << 16,
    UNKNOWN: 1 << 17,
    HEADER_END: 1 << 18,
    BODY: 1 << 19,
}
STAGES = frozenset(_NO_REPLY_OPTIONS)
_ADD_AND_CHANGE_FIELDS = 0x01 | 0x10


def encode_packet(code: bytes, data: bytes = b"") -> bytes:
    return struct.pack("!I", len(data) + 1) + code + data


CONTINUE = encode_packet(b"c")


def pop_packets(buffer: bytearray) -> Iterator[tuple[bytes, bytes]]:
    """Remove each complete packet from the front of `buffer`, and yield its code and data."""
    while len(buffer) >= 4:
        size = int.from_bytes(buffer[:4])
        if not 0 < size <= MAX_PACKET_BYTES:
            raise RequestError("not a milter packet")
        if len(buffer) < 4 + size:
            return
        content = bytes(buffer[4 : 4 + size])
        del buffer[: 4 + size]
        yield content[:1], content[1:]


def negotiate_options(offer: bytes) -> tuple[bytes, frozenset[bytes]]:
    """Return the reply to the mail server's `offer`, and the stages that still need a reply."""
    if len(offer) < 12:
        raise RequestError("the milter negotiation is truncated")
    version, actions, offered = struct.unpack_from("!III", offer)
    if actions & _ADD_AND_CHANGE_FIELDS != _ADD_AND_CHANGE_FIELDS:
        raise RequestError("the mail server does not allow milters to change header fields")
    options = offered & sum(_NO_REPLY_OPTIONS.values())
    reply = struct.pack("!III", min(version, VERSION), _ADD_AND_CHANGE_FIELDS, options)
    reply_stages = frozenset(stage for stage in STAGES if not options & _NO_REPLY_OPTIONS[stage])
    return encode_packet(NEGOTIATE, reply), reply_stages


def prepend_field(field: bytes) -> bytes:
    name, _, value = field.partition(b":")
    # The mail server writes the space after the colon.
    return encode_packet(
        b"i", struct.pack("!I", 0) + b"%b\0%b\0" % (name, value.removeprefix(b" "))
    )


def delete_field(name: bytes, occurrence: int) -> bytes:
    """Remove a field. Those of one name, in any letter case, count from 1."""
    return encode_packet(b"m", struct.pack("!I", occurrence) + name + b"\0\0")


def reject_message(smtp_reply: bytes) -> bytes:
    return encode_packet(b"y", smtp_reply + b"\0")
