"""The messages of an mbox, as byte ranges of a file or from a stream, and Takeout's labels."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import batched, chain
from typing import NamedTuple

from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mailboxes.folder_roles import FolderTree, normalize_name
from spamfilter.mailboxes.mbox import boundaries
from spamfilter.readers.context import ReadContext, build_failure
from spamfilter.readers.items import BATCH_MESSAGES, Item, ReadResult, Skipped
from spamfilter.readers.streams import CHUNK_BYTES, Stream
lazy from spamfilter.mail.encoded_words import decode_words

_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_GMAIL_LABELS = re.compile(rb"(?im)^X-Gmail-Labels:(.*(?:\n[ \t].*)*)")
_CHATS = [normalize_name(name) for name in ("chat", "chats", "чат", "чаты", "チャット", "聊天")]
# A stream shows one message's labels at a time, but every Gmail account has these two.
_get_role = lru_cache(maxsize=1024)(FolderTree(["Inbox", "Spam"]).get_role)


class MboxFile(NamedTuple):
    """An mbox that is read as input."""

    source: str
    context: ReadContext
    is_takeout: bool

    def build_item(self, position: int, raw: bytes) -> Item | Skipped:
        if boundaries.is_deleted(raw):
            return Skipped(self.source, "deleted")
        if position == 1 and b"\nX-IMAP: " in boundaries.extract_header(raw):
            return Skipped(self.source, "IMAP server's own record")
        item = Item(self.source, position, raw, self.context.label, self.context.folder)
        return _apply_gmail_labels(item, raw, self.context) if self.is_takeout else item

    def read(self, stream: Stream, path: str | None) -> Iterator[ReadResult]:
        """With the `path` of a regular file, the messages are left there for a worker to read."""
        position = 1
        for offset, buffer, spans in boundaries.read_windows(stream.read):
            if path is None:
                for span in spans:
                    yield self.build_item(position, boundaries.extract_message(buffer, span))
                    position += 1
            else:
                for batch in batched(spans, BATCH_MESSAGES):
                    yield RangeBatch(self, path, offset, position, list(map(tuple, batch)))
                    position += len(batch)


class RangeBatch(NamedTuple):
    """Messages in a file, by their spans from `offset`: plain tuples, which pickle faster."""

    mailbox: MboxFile
    path: str
    offset: int
    position: int
    spans: list[tuple[int, ...]]

    @property
    def size(self) -> int:
        return self.spans[-1][-1] - self.spans[0][0]

    def read(self) -> Iterator[Item | Skipped]:
        source = self.mailbox.source
        try:
            # Not mapped: that would count as memory, and kill the process if the file shrank.
            with open(self.path, "rb", buffering=0) as file:
                for position, (envelope, start, end) in enumerate(self.spans, self.position):
                    size = min(end, start + SCORED_BYTES) - envelope
                    data = os.pread(file.fileno(), size, self.offset + envelope)
                    if len(data) < size or not data.startswith(b"From "):
                        yield Skipped(source, "changed while it was read: try again", True)
                        return
                    span = boundaries.Span(0, start - envelope, end - envelope)
                    yield self.mailbox.build_item(position, boundaries.extract_message(data, span))
        except OSError as error:
            yield build_failure(source, error)


def needs_transcoding(head: bytes) -> bool:
    """Whether an editor saved this as UTF-16, or with carriage returns alone."""
    return head.startswith(_UTF16_BOMS) or (b"\r" in head[:1000] and b"\n" not in head[:1000])


def transcode_stream(stream: Stream) -> Stream:
    """Return the file with the encoding and line ends that mail has."""
    encodings = ("utf-16", "utf-8") if stream.peek(2) in _UTF16_BOMS else ("latin-1",) * 2
    text = io.TextIOWrapper(io.BufferedReader(stream), encodings[0], "replace")
    return Stream.from_reader(lambda size: text.read(size).encode(encodings[1]))


def prepend_envelope(stream: Stream) -> Stream:
    """Repair an mbox that lacks its first From line."""
    return Stream(chain([b"From -\n"], iter(partial(stream.read, CHUNK_BYTES), b"")))


def is_takeout(head: bytes, context: ReadContext) -> bool:
    """A sender can forge the envelope or the field, so one alone never overrules a folder."""
    if context.labelled and context.label == "spam":
        return False
    if re.match(rb"(?i)\W*From \d+@xxx .*\nX-(?:GM-THRID|Gmail-Labels):", head):
        return True
    has_labels = bool(_GMAIL_LABELS.search(boundaries.extract_header(head)))
    return has_labels and context.labelled and not context.label


def _apply_gmail_labels(item: Item, raw: bytes, context: ReadContext) -> Item | Skipped:
    """Label or skip a message by its Gmail labels."""
    source, names = item.source, _parse_labels(raw)
    roles = {_get_role(name): name for name in names}
    if any(normalize_name(name) in _CHATS for name in names):
        return Skipped(source, "Gmail chat")
    if "drafts" in roles:
        return Skipped(source, "in Drafts")
    if context.explicit_label != "spam":
        if "trash" in roles:
            return Skipped(source, "in Trash")
        if "junk" in roles and context.explicit_label:
            return Skipped(source, "labelled Spam inside a --ham path")
        if "junk" in roles:
            return item._replace(label="spam", folder=f"{source} (label {roles['junk']})")
        if "unclear" in roles:
            return Skipped(source, f"its Gmail label {roles['unclear'][:40]} may mean spam")
    folder = context.folder if context.explicit_label else f"{source} (other labels)"
    return item._replace(label=context.explicit_label or "ham", folder=folder)


def _parse_labels(raw: bytes) -> list[str]:
    # Gmail's own field comes first, above any that the sender wrote.
    field = _GMAIL_LABELS.search(boundaries.extract_header(raw))
    encoded = field[1] if field else b""
    value = " ".join(encoded.decode(errors="replace").split())
    if "=?" in value:
        value = decode_words(encoded[:4000]) or value
    return [name.strip(' "') for name in re.findall(r'\s*"[^"]*"|[^,]+', value)]
