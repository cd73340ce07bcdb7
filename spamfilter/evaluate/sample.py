"""Labelled mail, read once and tokenized under each of the settings to be measured."""

import contextlib
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import IO, NamedTuple

import numpy as np

from spamfilter.bulk import jobs
from spamfilter.extraction import TokenizedMessage, tokenize_messages
from spamfilter.learners.attributes import Array
from spamfilter.mail.layout import split_message
from spamfilter.mail.parse import parse_parts
from spamfilter.model.records import Record
from spamfilter.pipeline import create_record
from spamfilter.readers.items import Batch, Item, Skipped
from spamfilter.tokens.tokenizer import Tokenizer
from spamfilter.verdict import LABELS

MAX_PREVIEW_BYTES = 200

# The offset and size of a pickled message in the spool file.
type Extent = tuple[int, int]


class MessageInfo(NamedTuple):
    """What stays in memory of a message. `extents` has one for each tokenizer."""

    identity: bytes
    from_header: str
    subject: str
    arrival_time: float | None
    extents: tuple[Extent, ...] = ()


type Example = jobs.ProcessedMessage[MessageInfo]


class Sample(NamedTuple):
    """Distinct messages. `conflict_count` is of those that came under both labels."""

    examples: list[Example]
    class_indices: Array
    duplicate_count: int
    conflict_count: int
    spool_path: str

    def get_extents(self, indices: Iterable[int], variant: int) -> list[Extent]:
        return [self.examples[index].result.extents[variant] for index in indices]


def read_examples(
    tokenizers: Sequence[Tokenizer], batches: Iterable[Batch], spool: IO[bytes]
) -> Iterator[Example | Skipped]:
    """Tokens go to `spool`, so that memory does not grow with them."""

    def tokenize_items(items: list[Item]) -> Iterator[tuple[MessageInfo, list[bytes]]]:
        raws = [item.raw for item in items]
        variants = [tokenize_messages(raws, tokenizer.settings) for tokenizer in tokenizers]
        for item, messages in zip(items, zip(*variants, strict=True), strict=True):
            assert item.label is not None
            pickles = [
                pickle.dumps((create_record(m, item.label), m._replace(token_groups=(b"", b""))))
                for m in messages
            ]
            header, body = split_message(item.raw)
            preview = "" if header else body[:MAX_PREVIEW_BYTES].decode(errors="replace")
            subject = " ".join((messages[0].subject or preview).split())
            identity, from_header = messages[0].identity, messages[0].from_header
            yield MessageInfo(identity, from_header, subject, parse_arrival_time(header)), pickles

    for processed in jobs.process_batches(tokenize_items, batches):
        if isinstance(processed, Skipped):
            yield processed
            continue
        info, pickles = processed.result
        extents = tuple((spool.tell(), spool.write(data)) for data in pickles)
        yield jobs.ProcessedMessage(*processed[:4], info._replace(extents=extents))
    spool.flush()


def read_spool(path: str, extents: Iterable[Extent]) -> Iterator[tuple[Record, TokenizedMessage]]:
    """Yield each record with its message, whose tokens are in the record."""
    with open(path, "rb", buffering=0) as spool:
        for offset, size in extents:
            yield pickle.loads(os.pread(spool.fileno(), size, offset))


def parse_arrival_time(header: bytes) -> float | None:
    """The top Received field is the user's own server's, whereas a spammer chooses the Date."""
    message = parse_parts(header, b"")
    for text in (message.get_header("received").rpartition(";")[2], message.get_header("date")):
        with contextlib.suppress(ValueError, OverflowError):
            time = parsedate_to_datetime(text)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None


def create_sample(examples: Iterable[Example], spool_path: str) -> Sample:
    """Drop duplicates, so that no message is tested on a model that was trained on it.

    As in training, a message that comes under both labels is left out.
    """
    by_identity: dict[bytes, Example] = {}
    conflicts, total = set(), 0
    for example in examples:
        total += 1
        if by_identity.setdefault(example.result.identity, example).label != example.label:
            conflicts.add(example.result.identity)
    distinct = [example for identity, example in by_identity.items() if identity not in conflicts]
    class_indices = np.array([LABELS.index(example.label) for example in distinct], int)
    return Sample(distinct, class_indices, total - len(by_identity), len(conflicts), spool_path)
