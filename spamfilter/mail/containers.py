"""Extract the content of opaque S/MIME, TNEF, PDF, DOCX and XLSX, in an isolated process."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple
lazy import ctypes

lazy import office_oxide
lazy import pypdfium2  # type: ignore[import-untyped,unused-ignore]
lazy from asn1crypto.cms import ContentInfo  # type: ignore[import-untyped,unused-ignore]
lazy from striprtf.striprtf import rtf_to_text
lazy from tnefparse import TNEF  # type: ignore[import-untyped,unused-ignore]

from spamfilter.mail.limits import (
    CONTAINER_CPU_SECONDS,
    MAX_LINKS,
    MAX_PARTS,
    TEXT_BYTES,
)
from spamfilter.mail.urls import MAX_URL_CHARACTERS
from spamfilter.support.charsets import decode_text
from spamfilter.support.isolation import LimitError, call_limited

# Decompressing RTF is slow, and it can grow eightfold.
_MAX_COMPRESSED_RTF_BYTES = 64 * 1024


class ContainerContent(NamedTuple):
    mail: bytes = b""
    html: str = ""
    text: str = ""
    urls: tuple[str, ...] = ()
    filenames: tuple[str, ...] = ()


def extract_container(file_format: str, data: bytes) -> ContainerContent | None:
    """Return the content of `data`, or None if it is corrupt or exceeds a resource limit."""
    read, modules = FORMATS[file_format]
    try:
        return call_limited(read, data, cpu_seconds=CONTAINER_CPU_SECONDS, modules=modules)
    except LimitError:
        return None


def _read_office(data: bytes) -> ContainerContent:
    # The content decides, as a file opens whichever Office extension it has.
    document = office_oxide.Document.from_bytes(data, "xlsx" if b"xl/workbook" in data else "docx")
    return ContainerContent(html=_convert_to_text(document.to_html()))


def _read_smime(data: bytes) -> ContainerContent:
    info = ContentInfo.load(data)
    if info["content_type"].native != "signed_data":
        return ContainerContent()
    return ContainerContent(mail=bytes(info["content"]["encap_content_info"]["content"]))


def _read_tnef(data: bytes) -> ContainerContent:
    tnef = TNEF(data, do_checksum=False)
    html, text = _convert_to_text(tnef.htmlbody), _convert_to_text(tnef.body, tnef.codepage)
    if not (html or text) and 0 < len(tnef._rtfbody or b"") <= _MAX_COMPRESSED_RTF_BYTES:
        rtf = decode_text(tnef.rtfbody[:TEXT_BYTES], "windows-1252")
        text = _convert_to_text(rtf_to_text(rtf, errors="replace"))
    names = (_convert_to_text(file.long_filename()) for file in tnef.attachments[:MAX_PARTS])
    return ContainerContent(html=html, text="" if html else text, filenames=tuple(names))


def _read_pdf(data: bytes) -> ContainerContent:
    """Return the first page's text and links."""
    api, urls = pypdfium2.raw, list[str]()
    with closing(pypdfium2.PdfDocument(data)) as document:
        page, index, link = document[0], ctypes.c_int(0), api.FPDF_LINK()
        while len(urls) < MAX_LINKS and api.FPDFLink_Enumerate(page, index, link):
            action = api.FPDFLink_GetAction(link)
            url = ctypes.create_string_buffer(api.FPDFAction_GetURIPath(document, action, None, 0))
            api.FPDFAction_GetURIPath(document, action, url, len(url))
            urls.append(_convert_to_text(url.value[:MAX_URL_CHARACTERS], "utf-8"))
        text = page.get_textpage().get_text_range()
    return ContainerContent(text=_convert_to_text(text), urls=tuple(filter(None, urls)))


def _convert_to_text(value: object, charset: str | None = None) -> str:
    text = decode_text(value, charset or "") if isinstance(value, bytes) else str(value or "")
    # These formats can encode a lone surrogate.
    return text[:TEXT_BYTES].replace("\0", "").encode(errors="replace").decode()


# Each format's reader, and the modules that it imports.
FORMATS: dict[str, tuple[Callable[[bytes], ContainerContent], list[str]]] = {
    "pdf": (_read_pdf, ["pypdfium2"]),
    "smime": (_read_smime, ["asn1crypto.cms"]),
    "tnef": (_read_tnef, ["tnefparse", "striprtf.striprtf"]),
    "office": (_read_office, ["office_oxide"]),
}
