"""Converting an Outlook .msg file to MIME, in an isolated process."""

import io
import re
from importlib.util import find_spec
lazy from email.utils import format_datetime

lazy import compressed_rtf  # type: ignore[import-untyped]
lazy from olefile import OleFileIO  # type: ignore[import-untyped]
lazy from oxmsg import Message
lazy from striprtf.striprtf import rtf_to_text

from spamfilter.errors import InputError
from spamfilter.mail.limits import HEADER_BYTES, MAX_PARTS, SCORED_BYTES, TEXT_BYTES
from spamfilter.readers.streams import Stream
from spamfilter.support.charsets import decode_text
from spamfilter.support.isolation import LimitError, call_limited

FILE_BYTES = 64 * 1024 * 1024
# The RTF decompressor is slow, and cannot stop part-way.
RTF_BYTES = 256 * 1024
CPU_SECONDS = 5
_LIBRARIES = ("compressed_rtf", "olefile", "oxmsg", "striprtf")

# Property numbers, from [MS-OXPROPS].
_TRANSPORT_HEADERS = 0x007D
_DISPLAY_TO = 0x0E04
_RTF_COMPRESSED = 0x1009
_HTML = 0x1013
_MESSAGE_ID = 0x1035

_BOUNDARY = "=_outlook_part_="
_BODY_FIELDS = re.compile(r"(?im)^(?:content-[\w-]+|mime-version):.*\n(?:[ \t].*\n)*")


def read_outlook_message(stream: Stream) -> bytes:
    if not all(map(find_spec, _LIBRARIES)):
        raise InputError(
            "Outlook files need the extra `outlook`: pip install 'spamfilter[outlook]'"
        )
    data = stream.read_up_to(FILE_BYTES + 1)
    if len(data) > FILE_BYTES:
        raise InputError(f"Outlook file of over {FILE_BYTES >> 20} MB: save it as .eml")
    try:
        result = call_limited(_convert_to_mime, data, cpu_seconds=CPU_SECONDS, modules=_LIBRARIES)
    except LimitError as error:
        raise InputError(f"corrupt, or not an Outlook message ({error})") from error
    if isinstance(result, InputError):
        raise result
    return result


def _convert_to_mime(data: bytes) -> bytes | InputError:
    """An InputError is returned, as `call_limited` keeps only the type of one that is raised."""
    try:
        _check_sizes(data)
        message = Message.load(io.BytesIO(data))
        header = _build_header(message)
        parts = [*_build_bodies(message), *_build_attachments(message)]
    except InputError as error:
        return error
    body = "".join(f"--{_BOUNDARY}\n{part.replace(_BOUNDARY, '')}\n" for part in parts)
    kind = f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{_BOUNDARY}"'
    return f"{header}{kind}\n\n{body}--{_BOUNDARY}--\n".encode(errors="replace")[:SCORED_BYTES]


def _check_sizes(data: bytes) -> None:
    """Sectors that are chained in a loop would be read until a false size is reached."""
    with OleFileIO(io.BytesIO(data)) as ole:
        declared = sum(entry.size for entry in ole.direntries if entry)
        if declared + ole.num_mini_fat_sectors * ole.sectorsize > 3 * len(data):
            raise InputError("corrupt: it claims to hold more than its size")


def _build_header(message: Message) -> str:
    """The header as it arrived, or for unsent mail, one built from the properties."""
    text = message.properties.str_prop_value
    received = (text(_TRANSPORT_HEADERS) or "")[: HEADER_BYTES // 2].replace("\r\n", "\n")
    # Exchange may put a line of its own on top, and the headers of the parts below.
    block = re.search(r"(?m)^[!-9;-~]+:.*(?:\n.+)*", received.rstrip("\0"))
    header = _BODY_FIELDS.sub("", block[0] + "\n") if block else ""
    fields = {
        "From": message.sender,
        "To": text(_DISPLAY_TO),
        "Subject": message.subject,
        "Date": format_datetime(message.sent_date) if message.sent_date else None,
        "Message-ID": text(_MESSAGE_ID),
    }
    for name, value in fields.items():
        if _collapse_whitespace(value) and not re.search(f"(?im)^{name}:", header):
            header += f"{name}: {_collapse_whitespace(value)}\n"
    return header


def _build_bodies(message: Message) -> list[str]:
    try:
        html = message.html_body
    except UnicodeError, LookupError:
        html = decode_text(message.properties.binary_prop_value(_HTML) or b"")
    plain = message.body or ("" if html else _extract_rtf_text(message))
    return [
        f"Content-Type: text/{kind}; charset=utf-8\n\n" + text[:TEXT_BYTES].rstrip("\0")
        for kind, text in (("plain", plain), ("html", html))
        if text
    ]


def _extract_rtf_text(message: Message) -> str:
    packed = message.properties.binary_prop_value(_RTF_COMPRESSED)
    if not packed:
        return ""
    if len(packed) > RTF_BYTES:
        raise InputError(f"its only text is over {RTF_BYTES >> 10} KB of RTF: save it as .eml")
    rtf = compressed_rtf.decompress(packed)[:TEXT_BYTES].decode("cp1252", "replace")
    return str(rtf_to_text(rtf, errors="replace"))


def _build_attachments(message: Message) -> list[str]:
    """Only their names and types, which is all that the filter looks at."""
    return [
        f"Content-Type: {_collapse_whitespace(attachment.mime_type)}\n"
        "Content-Disposition: attachment; "
        f'filename="{_collapse_whitespace(attachment.file_name)}"\n\n'
        for attachment in message.attachments[:MAX_PARTS]
    ]


def _collapse_whitespace(value: str | None) -> str:
    return " ".join((value or "").replace("\0", "").split())[:1000]
