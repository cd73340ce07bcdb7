"""Read a message's body, in the order in which a mail client shows it.

The displayed text comes first. Alt texts and attachments follow, and add few words unless the body
is short, so that they cannot serve as padding.
"""

import codecs
import functools
import itertools
import re

from spamfilter.mail.layout import FIELD_VALUE, looks_like_mail
from spamfilter.mail.limits import (
    HEADER_BYTES,
    LINE_CHARACTERS,
    MAX_ATTACHED_DEPTH,
    MAX_CONTAINERS,
    MAX_DOCUMENT_BYTES,
    MAX_HTML_TAGS,
    MAX_LINKS,
    MAX_PART_ENCODED_WORDS,
    MAX_PARTS,
    TEXT_BYTES,
)
from spamfilter.mail.message import Content, count_words, remove_fillers
from spamfilter.mail.mime import (
    BLANK_LINE,
    CHARSET,
    MimeSplitter,
    Part,
    PartHeader,
    decode_body,
    decode_leniently,
    exceeds_header_limits,
    find_text_parts,
    parse_fields,
    parse_part_header,
    select_mime_fields,
)
from spamfilter.mail.plain import extract_event, extract_plain_text
from spamfilter.mail.urls import parse_link, replace_urls
from spamfilter.support.charsets import decode_text, is_utf8, lookup_encoding
lazy from spamfilter.mail.containers import extract_container
lazy from spamfilter.mail.html.page import parse_page
lazy from spamfilter.mail.html.sanitize import strip_markup

# A body of fewer words may be only a cover note. After a longer one, attachments add at most this
# many words, and a document, which takes as long as a hundred messages, is not read.
SHORT_BODY_WORDS = 25

_BODY_TYPES = ("text/plain", "text/html", "text/enriched", "application/xhtml+xml", "multipart/")
_DOCUMENT_FORMATS = ("pdf", "office")
# A click opens a file by its extension, whatever its media type.
_FORMATS_BY_EXTENSION = {
    "htm": "html", "html": "html", "shtml": "html", "xhtml": "html", "svg": "html", "eml": "mail",
    "ics": "calendar", "pdf": "pdf", "p7m": "smime",
    **dict.fromkeys(("docx", "docm", "dotx", "xlsx", "xlsm", "xltx"), "office"),
}  # fmt: skip
_FORMATS_BY_TYPE = {
    "text/html": "html", "application/xhtml+xml": "html", "image/svg+xml": "html",
    "message/rfc822": "mail", "message/global": "mail",
    "text/calendar": "calendar", "application/ics": "calendar",
    "application/pdf": "pdf", "application/x-pdf": "pdf",
    "application/pkcs7-mime": "smime", "application/x-pkcs7-mime": "smime",
    "application/ms-tnef": "tnef", "application/vnd.ms-tnef": "tnef",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "office",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "office",
}  # fmt: skip
_DELIMITER_LINE = rb"\n--([!#-~]{1,70})[ \t\r]*+\n(?i:content-)"
_START_PARAMETER = r"""(?i);\s*+start\s*+=\s*+["']?<?([^"'<>;\s]+)"""
_META_BYTES = 1024
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Blank padding is removed from a text that has too few words in a prefix of this length.
_MAX_BLANK_CHARACTERS = 20_000
# Codecs other than UTF-8 replace invalid bytes slowly.
_MAX_LEGACY_BYTES = 512 * 1024


def read_text(text: bytes, max_words: int) -> Content:
    """Read a text that is not mail. A `str` arrives here in UTF-8."""
    reader = _BodyReader(max_words)
    reader.add_plain_text(reader.decode(text, "utf-8" if is_utf8(text) else ""))
    return reader.content


def read_body(header: bytes, root_header: PartHeader, body: bytes, max_words: int) -> Content:
    """Read at least the first `max_words` words of `body`."""
    reader = _BodyReader(max_words)
    if exceeds_header_limits(header):
        reader.traits.add("limit:header")
        # Content-Type may be in the part that was cut off.
        if len(header) >= HEADER_BYTES and not root_header.content_type:
            root_header = root_header._replace(media_type="multipart/mixed")
    reader.read_message(root_header, body, 0)
    return reader.finish()


def read_unstructured(header: bytes, body: bytes, max_words: int) -> Content:
    """Read the text parts of a message without a native parser or charset detection."""
    reader = _BodyReader(max_words)
    reader.traits.add("mime:parse-failed")
    parts = list(itertools.islice(find_text_parts(select_mime_fields(header) + body), MAX_PARTS))
    if not re.search(rb"(?im)^content-type:\s*+(?:multipart|message)/", header) or not parts:
        parts = [(header, body)]
    for part_header, part_body in parts:
        fields = select_mime_fields(part_header).decode("latin-1").lower()
        encoding = fields.partition("content-transfer-encoding:")[2].partition("\n")[0]
        label = match[1] if (match := CHARSET.search(fields)) else ""
        text = reader.decode(
            decode_leniently(part_body, encoding), label if lookup_encoding(label) else "utf-8"
        )
        if "text/html" in fields:
            text, urls = strip_markup(text.encode(), TEXT_BYTES)
            reader.add_links(urls)
        reader.add_plain_text(text)
    return reader.finish()


class _BodyReader:
    """Reads one body. Its limits are shared with everything that is nested in it."""

    def __init__(self, max_words: int) -> None:
        self.content = Content()
        self._splitter = MimeSplitter()
        self.traits = self._splitter.traits
        self._max_words = self._words_left = max_words
        self._counted_texts = self._leaf_count = 0
        self._characters_left, self._max_tags = TEXT_BYTES, MAX_HTML_TAGS
        self._containers_left, self._legacy_bytes_left = MAX_CONTAINERS, _MAX_LEGACY_BYTES
        self._reads_documents = True
        self._alt_texts: list[str] = []
        # Each with its depth in attached messages.
        self._attachments: list[tuple[Part, int]] = []

    def read_message(self, header: PartHeader, body: bytes, depth: int) -> None:
        leaf_count = self._leaf_count
        self._visit_part(self._splitter.split_body(header, body), depth)
        is_salvaged = "limit:mime-parts" in self.traits
        if leaf_count == self._leaf_count and not is_salvaged and body.strip():
            self.traits.add("mime:unreadable")
            self._read_undelimited(body, depth)

    def finish(self) -> Content:
        if self._attachments or self._alt_texts:
            self._read_attachments()
        self.content.traits += sorted(self.traits)
        return self.content

    def decode(self, data: bytes, charset: str = "") -> str:
        if charset != "utf-8" and not data.isascii():
            if len(data) > self._legacy_bytes_left:
                self.traits.add("limit:text-size")
                data = data[: max(self._legacy_bytes_left, LINE_CHARACTERS)]
            self._legacy_bytes_left -= len(data)
        return decode_text(data, charset)

    def add_plain_text(self, text: str, content_type: str = "") -> None:
        text, filenames = extract_plain_text(text, content_type)
        if filenames:
            self.content.attachments += [("uuencoded", name) for name in filenames[:MAX_PARTS]]
        self._add_text(text)

    def add_links(self, urls: list[str]) -> None:
        links = map(parse_link, urls[:MAX_LINKS])
        self.content.markup_links += [link for link in links if link.host]

    def _add_text(self, text: str) -> None:
        if len(text) > _MAX_BLANK_CHARACTERS:
            word_count = min(self._max_words, _MAX_BLANK_CHARACTERS // 100)
            if count_words(text[:_MAX_BLANK_CHARACTERS], word_count) < word_count:
                text = " ".join(remove_fillers(text).split(None, TEXT_BYTES)[:TEXT_BYTES])
        text = text[: self._characters_left]
        if text and not text.isspace():
            self._characters_left -= len(text)
            if "/" in text:
                text = replace_urls(text, self.content.text_links)
            self.content.texts.append(text)

    def _count_words_left(self) -> int:
        """Words are counted only here, as most messages have a single text."""
        texts = self.content.texts
        while self._counted_texts < len(texts) and self._words_left > 0:
            self._words_left -= count_words(texts[self._counted_texts], self._words_left)
            self._counted_texts += 1
        return self._words_left if self._characters_left > 0 else 0

    def _read_attachments(self) -> None:
        is_short = self._max_words - self._count_words_left() < SHORT_BODY_WORDS
        self._reads_documents = is_short
        texts, links = self.content.texts, self.content.text_links
        text_count, link_count = len(texts), len(links)
        is_limited = not is_short and self._max_words < TEXT_BYTES
        if is_limited:
            self._words_left, self._counted_texts = SHORT_BODY_WORDS, text_count
        self._add_text("\n".join(self._alt_texts))
        self._alt_texts.clear()
        for part, depth in self._attachments:  # Reading one may append more.
            self._read_part(part, depth, is_shown=True)
        self._add_text("\n".join(self._alt_texts))
        if is_limited and texts[text_count:]:
            words = " ".join(texts[text_count:]).split(None, SHORT_BODY_WORDS)[:SHORT_BODY_WORDS]
            del texts[text_count:], links[link_count:]
            self._characters_left = TEXT_BYTES
            self._add_text(" ".join(words))

    def _visit_part(self, part: Part, depth: int, *, is_shown: bool = True) -> None:
        """Read `part` now if it is body text, and otherwise defer it."""
        if _is_attachment(part.header) if is_shown else _is_offered(part.header):
            self._attachments.append((part, depth))
            self._leaf_count += 1
        else:
            self._read_part(part, depth, is_shown=is_shown)

    def _read_part(self, part: Part, depth: int, *, is_shown: bool) -> None:
        if not part.children:
            self._read_leaf(part, depth, is_shown=is_shown)
            return
        selected = _select_child(part)
        for child in part.children:
            is_selected = selected is None or selected is child
            self._visit_part(child, depth, is_shown=is_shown and is_selected)

    def _read_leaf(self, part: Part, depth: int, *, is_shown: bool) -> None:
        content_type, media_type, charset, *_, filename = part.header
        is_file = filename or not media_type.startswith(("text/", "multipart/"))
        if is_file and media_type != "message/rfc822":
            self.content.attachments.append((media_type, filename))
        file_format = _get_format(media_type, filename[-20:])
        self._leaf_count += bool(is_file or (file_format and part.body))
        if file_format in ("text", "html", "calendar") and not media_type.startswith("image/"):
            self.content.traits.append(f"part:{media_type[:30].split()[0]};{charset}")
        if not (file_format and is_shown):
            return
        # A page's links count even if its words do not.
        if file_format not in ("html", "calendar", "mail") and self._count_words_left() <= 0:
            return
        if file_format in _DOCUMENT_FORMATS and not self._reads_documents:
            return
        data, is_corrupt = decode_body(part)
        if is_corrupt:
            self.traits.add("mime:damaged")
        if file_format == "html":
            self._read_page(data, charset, is_file=bool(filename) or media_type != "text/html")
        elif file_format == "calendar":
            text, urls = extract_event(self.decode(data, charset))
            self._add_text(text)
            self.add_links(urls)
        elif file_format not in ("text", "mail"):
            self._read_container(file_format, data, depth)
        elif file_format == "text" or not self._read_attached_message(data, depth):
            self.add_plain_text(self.decode(data, charset), content_type)

    def _read_page(self, source: bytes, charset: str = "", *, is_file: bool = False) -> None:
        charset = charset or _find_meta_charset(source)
        if charset != "utf-8" or source.startswith(_BYTE_ORDER_MARKS):
            source = self.decode(source, charset).encode()
        words_left = self._count_words_left()
        page = parse_page(source, words_left, self._max_tags, is_file=is_file)
        self._max_tags //= 2
        if words_left > 0:
            self._add_text(page.text)
        self._alt_texts += page.alt_texts
        self.content.markup_links += page.links
        self.content.has_hidden_text |= page.has_hidden_text
        self.traits.update(page.traits)

    def _read_attached_message(self, raw: bytes, depth: int) -> bool:
        """Read `raw` if it is a message, and return whether it is."""
        if not looks_like_mail(raw):
            return False
        raw = raw.lstrip()
        blank_line = BLANK_LINE.search(raw)
        header_end = blank_line.start() + 1 if blank_line else len(raw)
        header, body = raw[:header_end], raw[header_end:]
        subject = re.search(rb"\n(?i:subject):(%b)" % FIELD_VALUE, b"\n" + header)
        if subject and self._count_words_left() > 0:
            fields = parse_fields(
                b"s:%b\n" % subject[1][:LINE_CHARACTERS].rstrip(), MAX_PART_ENCODED_WORDS
            )
            self._add_text(fields.get("s", [""])[0])
        if exceeds_header_limits(header):
            self.traits.add("limit:header")
        header = select_mime_fields(header)
        self._leaf_count += 1
        if depth < MAX_ATTACHED_DEPTH:
            self.read_message(parse_part_header(header), body, depth + 1)
        else:
            self.traits.add("limit:mime-parts")
            for part in self._splitter.salvage_parts(header + body):
                self._visit_part(part._replace(header=part.header._replace(filename="")), depth)
        return True

    def _read_container(self, file_format: str, data: bytes, depth: int) -> None:
        is_document = file_format in _DOCUMENT_FORMATS
        if self._containers_left <= 0 or (is_document and len(data) > MAX_DOCUMENT_BYTES):
            self.traits.add("limit:attachments")
            return
        self._containers_left -= 1
        extracted = extract_container(file_format, data)
        if extracted is None:
            self.traits.add("mime:unreadable-attachment")
            return
        self._reads_documents &= not is_document
        text = extracted.text
        if extracted.mail and not self._read_attached_message(extracted.mail, depth):
            text = self.decode(extracted.mail) if b"\0" not in extracted.mail else ""
        self._add_text(text)
        if extracted.html:
            self._read_page(extracted.html.encode(), "utf-8")
        self.add_links(list(extracted.urls))
        self.content.attachments += [("application/ms-tnef", name) for name in extracted.filenames]

    def _read_undelimited(self, body: bytes, depth: int) -> None:
        """Read a body in which no part was found, as when its boundary never appears."""
        boundary = re.search(_DELIMITER_LINE, b"\n" + body)
        if boundary and depth < MAX_ATTACHED_DEPTH:
            field = b'Content-Type: multipart/mixed; boundary="%b"\n' % boundary[1]
            self.read_message(parse_part_header(field), body, depth + 1)
        elif b"<html" in body.lower():
            self._read_page(body)
        else:
            self._add_text(self.decode(body))


@functools.lru_cache(maxsize=256)
def _get_format(media_type: str, filename: str) -> str:
    """Return the format in which a part is read, or "" if it is not read."""
    filename = filename.lower()
    if filename == "winmail.dat":
        return "tnef"
    known = _FORMATS_BY_EXTENSION.get(filename.rpartition(".")[2] if "." in filename else "")
    known = known or _FORMATS_BY_TYPE.get(media_type.split()[0])
    return known or ("text" if media_type.startswith("text") else "")


def _is_attachment(header: PartHeader) -> bool:
    """Return whether a part is not displayed as body text, wherever it stands."""
    if "pkcs7-mime" in header.media_type:
        return False
    is_body_type = header.media_type.startswith(_BODY_TYPES)
    return bool(header.filename) or _is_offered(header) or not is_body_type


def _is_offered(header: PartHeader) -> bool:
    """Return whether a client offers a part even inside an alternative that it does not show."""
    return header.is_attachment or header.media_type == "text/calendar"


def _select_child(part: Part) -> Part | None:
    """Return the one child that is shown, or None if all are."""
    if part.header.media_type == "multipart/alternative":
        return next(filter(_has_body_text, reversed(part.children)), None)
    if part.header.media_type == "multipart/related":
        start = re.search(_START_PARAMETER, part.header.content_type)
        named = (child for child in part.children if start and child.header.content_id == start[1])
        root = next(named, part.children[0])
        return root if _has_body_text(root) else None
    return None


def _has_body_text(part: Part) -> bool:
    if _is_attachment(part.header):
        return False
    if part.header.media_type.startswith("multipart/"):
        return any(map(_has_body_text, part.children))
    return len(part.body) > len("\r\n\r\n")


def _find_meta_charset(page: bytes) -> str:
    match = CHARSET.search(page[:_META_BYTES].decode("latin-1"))
    # A page in which the label can be found is not in UTF-16.
    return match[1].lower() if match and "16" not in match[1] else ""
