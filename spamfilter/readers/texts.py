"""Plain texts in a file: the rows of a CSV or TSV file, JSON lines, or one text a line."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any, cast

from spamfilter.errors import InputError
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.readers.columns import Columns, find_columns
from spamfilter.readers.context import NOT_MAIL, InputFile, UnlabelledError
from spamfilter.readers.items import Item, Notice, Skipped
from spamfilter.readers.streams import Stream
from spamfilter.support.delimited import format_encoding_warning, read_lines, read_sheet

_SAMPLE_ROWS = 200


def read_csv(stream: Stream, file: InputFile) -> Iterator[Item | Skipped]:
    sheet = read_sheet(cast(IO[bytes], stream), file.source, encoding=file.context.options.encoding)
    sample_rows = list(islice(sheet.rows, _SAMPLE_ROWS))
    if not sample_rows:
        return
    columns = find_columns([cells for _, cells in sample_rows], sheet.separator)
    if _is_unrelated_table(columns, file, has_rows=bool(sample_rows[columns.has_header :])):
        yield file.skip(NOT_MAIL)
        return
    yield from _report_guessed_encoding(file, sheet.guessed_encoding)
    rows = chain(sample_rows[columns.has_header :], sheet.rows)
    for position, (line, cells) in enumerate(rows, 1):
        yield _build_item(file, position, line, columns, cells, columns.get_id(cells))


def read_json_lines(stream: Stream, file: InputFile) -> Iterator[Item | Skipped]:
    lines, guessed_encoding = _read_numbered_lines(stream, file)
    records = ((number, _parse_record(line)) for number, line in lines)
    sample_rows = list(islice(records, _SAMPLE_ROWS))
    if not sample_rows:
        return
    sample = [record for _, record in sample_rows if record]
    names = list(dict.fromkeys(name for record in sample for name in record if name.strip()))
    columns = None
    if names:
        columns = find_columns([names, *(_get_cells(record, names) for record in sample)], None)
    elif file.context.content_type == "path":
        raise InputError('JSON is read as one object a line, such as {"text": "Hello"}')
    if columns is None or _is_unrelated_table(columns, file, has_rows=True):
        yield file.skip(NOT_MAIL)
        return
    yield from _report_guessed_encoding(file, guessed_encoding)
    for line, record in chain(sample_rows, records):
        if record is None:
            yield Skipped(file.source, f"line {line} is not a JSON object", failed=True)
            continue
        cells = _get_cells(record, names)
        key = None if columns.id is None else record.get(names[columns.id])
        key = key if type(key) is int else columns.get_id(cells)
        yield _build_item(file, line, line, columns, cells, key)


def read_plain_lines(stream: Stream, file: InputFile) -> Iterator[Item | Skipped]:
    """The label is that of the file's context."""
    context = file.context
    lines, guessed_encoding = _read_numbered_lines(stream, file)
    yield from _report_guessed_encoding(file, guessed_encoding)
    for number, line in lines:
        yield Item(file.source, number, line[:SCORED_BYTES], context.label, context.folder)


def _read_numbered_lines(
    stream: Stream, file: InputFile
) -> tuple[Iterator[tuple[int, str]], str | None]:
    """The lines that are not blank, and the encoding if it was a guess."""
    encoding = file.context.options.encoding
    lines, guessed = read_lines(cast(IO[bytes], stream), file.source, encoding=encoding)
    numbered = enumerate(map(str.strip, lines), 1)
    return ((number, line) for number, line in numbered if line), guessed


def _report_guessed_encoding(file: InputFile, encoding: str | None) -> Iterable[Notice]:
    return [Notice(file.source, format_encoding_warning(file.source, encoding))] if encoding else []


def _is_unrelated_table(columns: Columns, file: InputFile, *, has_rows: bool) -> bool:
    """Whether this is an unrelated table among mail. Raises if labels are missing."""
    if columns.label is None and file.context.content_type != "path":
        return True
    if columns.label is None and file.context.labelled and has_rows:
        raise UnlabelledError(f"{file.source}, which has no column of labels,")
    return False


def _build_item(
    file: InputFile, position: int, line: int, columns: Columns, cells: list[str], key: Any
) -> Item | Skipped:
    context = file.context
    label, folder = context.explicit_label, context.folder if context.explicit_label else ""
    if context.is_training and columns.label is not None:
        value, label = columns.get_label(cells)
        folder = file.source
        if label is None:
            return Skipped(file.source, f"line {line}: {value[:30]!r} is not ham or spam", True)
    if context.explicit_label and label != context.explicit_label:
        return file.skip(f"{label} row inside a --{context.explicit_label} path")
    if text := columns.get_text(cells):
        return Item(file.source, position, text[:SCORED_BYTES], label, folder, key)
    return file.skip("row with no text")


def _parse_record(line: str) -> dict[str, Any] | None:
    """The object on a line. A string alone stands for an object with just that text."""
    try:
        value = json.loads(line, strict=False)
    except ValueError, RecursionError:
        return None
    return {"text": value} if isinstance(value, str) else value if isinstance(value, dict) else None


def _get_cells(record: dict[str, Any], names: list[str]) -> list[str]:
    values = map(record.get, names)
    return [str(value).strip() if isinstance(value, str | int | float) else "" for value in values]
