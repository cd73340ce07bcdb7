"""How public corpora give their labels: an index of `label path` lines, or file names."""

import os
import re
from collections.abc import Iterator

from spamfilter.errors import InputError
from spamfilter.readers.streams import Stream
from spamfilter.verdict import Label

INDEX_BYTES = 64 * 1024 * 1024
_ROW = r"(?i)(ham|spam)[ \t]+(\S.*)"


def is_index(name: str, head: bytes, directory: str | None) -> bool:
    """Under any other name than `index`, its first path must exist: it could be labelled texts."""
    first = next((line for line in _split_lines(head[:4096])[:5] if re.match(_ROW, line)), "")
    row = re.match(_ROW, first)
    if row is None or name.lower() == "index":
        return row is not None
    path = row[2].replace("\\", "/")
    return directory is not None and os.path.isfile(os.path.join(directory, path))


def read_index_rows(stream: Stream, directory: str) -> Iterator[tuple[Label, str]]:
    """The label and path of each message, for an index in `directory`."""
    data = stream.read_up_to(INDEX_BYTES + 1)
    if len(data) > INDEX_BYTES:
        raise InputError(f"an index may have {INDEX_BYTES >> 20} MB at most")
    pattern, started = re.compile(_ROW), False
    for number, line in enumerate(_split_lines(data), 1):
        if row := pattern.match(line):
            started = True
            path = os.path.normpath(os.path.join(directory, row[2].replace("\\", "/")))
            yield "ham" if row[1].lower() == "ham" else "spam", path
        elif started and line and not line.startswith("#"):
            raise InputError(f"line {number} is not `ham PATH` or `spam PATH`")


def parse_filename_label(name: str) -> Label | None:
    """Ling-Spam and Enron-Spam name each file for its class."""
    match = re.fullmatch(r"(?:(spmsg[a-z]\d+|.+\.spam)|\d+-\d+msg\d+|.+\.ham)\.txt", name)
    return match and ("spam" if match[1] else "ham")


def _split_lines(data: bytes) -> list[str]:
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16", "replace") if is_utf16 else os.fsdecode(data)
    return [line.strip("\ufeff\0 \t") for line in text.splitlines()]
