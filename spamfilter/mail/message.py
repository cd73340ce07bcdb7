"""A parsed message: its header, and its body, which is parsed on demand."""

from collections.abc import Callable, Iterable

from spamfilter.mail.limits import BODY_PREFIX_WORDS, LINE_CHARACTERS, TEXT_BYTES
from spamfilter.mail.urls import Link

Headers = dict[str, list[str]]


# Newsletters put hundreds of these after their preview line.
_FILLERS = "\xad\u034f\u200b\u200c\u200d\u2060\u2800\u3164\ufeff"


class Content:
    """What a reader would see in a message's body."""

    def __init__(self) -> None:
        # The body's text, and then that of images and attachments.
        self.texts: list[str] = []
        # The URLs that are written out in the text.
        self.text_links: list[Link] = []
        # The targets of anchors and images, and the links of documents and invitations.
        self.markup_links: list[Link] = []
        # The media type and file name of each part that is not body text.
        self.attachments: list[tuple[str, str]] = []
        # Tokens for its structure, such as part types and exceeded limits, as `field:value`.
        self.traits: list[str] = []
        self.has_hidden_text = False


def remove_fillers(text: str) -> str:
    if not text.isascii():
        for filler in _FILLERS:
            if filler in text:
                text = text.replace(filler, "")
    return text


def count_words(text: str, limit: int) -> int:
    """Count the words of `text`, up to `limit` + 1."""
    return len(remove_fillers(text).split(None, limit))


class Message:
    """Created by `parse_message`, or from `texts` that are already decoded."""

    __slots__ = ("_body_prefix", "_read", "headers", "raw_header", "stored_header", "subject")

    def __init__(
        self,
        headers: Headers | None = None,
        subject: str = "",
        raw_header: bytes = b"",
        read: Callable[[int], Content] | None = None,
        *,
        texts: Iterable[str] = (),
    ) -> None:
        # Decoded values by lower-case name, in the order sent, without filter headers.
        self.headers = headers or {}
        self.subject = subject
        # The header as it was sent, for what decoding or the loss of its order would change.
        self.raw_header = raw_header
        # The input of the identity: the outermost header, raw and parsed.
        self.stored_header: tuple[bytes, Headers] = (b"", {})
        # Reads the body, and may stop after the given number of words.
        self._read = read
        self._body_prefix: Content | None = None
        if read is None:
            self._body_prefix = Content()
            self._body_prefix.texts += texts

    def get_header(self, name: str) -> str:
        values = self.headers.get(name)
        return values[0][:LINE_CHARACTERS] if values else ""

    @property
    def body_prefix(self) -> Content:
        """The start of the body, with its links and the names of its parts. It is read once."""
        if self._body_prefix is None:
            assert self._read
            self._body_prefix = self._read(BODY_PREFIX_WORDS)
        return self._body_prefix

    @property
    def texts(self) -> list[str]:
        """All the text that a reader would see. Each access parses the whole body again."""
        return (self._read(TEXT_BYTES) if self._read else self.body_prefix).texts
