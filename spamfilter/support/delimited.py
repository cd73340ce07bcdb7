"""The CSV and TSV reader, with detection of encoding, delimiter, quoting and title rows."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import IO, NamedTuple, TextIO

from spamfilter.errors import InputError, describe_error
from spamfilter.support.charsets import detect_encoding

MAX_ROW_CHARACTERS = 8 * 1024 * 1024
_ENCODING_SAMPLE_BYTES = 16 * 1024 * 1024
_LAYOUT_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1024 * 1024
# The comma loses ties, as it is the most likely to occur inside a value.
_SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\x1f"
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# The code pages that spreadsheets use on Windows.
_CODE_PAGES = ("cp874", "cp932", "gb18030", "cp949", "big5hkscs", *(f"cp125{n}" for n in range(9)))
# Terminal control characters, which make chardet classify a small file as binary.
_CONTROLS_TO_SPACES = bytes.maketrans(b"\a\b\x1a\x1b", b"    ")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)

# A row's one-based starting line number, and its stripped cells.
type Row = tuple[int, list[str]]


class FormatHints(NamedTuple):
    """Format settings from a related file, for a file that is too short for detection."""

    # The only encoding to consider besides Unicode.
    code_page: str | None = None
    separator: str | None = None
    # If the case-folded header equals this name, each line is a single cell.
    single_column_name: str | None = None


class Sheet(NamedTuple):
    """The non-empty rows after any title rows. They may differ in length."""

    separator: str
    rows: Iterator[Row]
    # The detected legacy encoding, if any, which callers report in a warning.
    guessed_encoding: str | None


class Table(NamedTuple):
    """Named columns, and rows that each have exactly one cell for each."""

    columns: list[str]
    separator: str
    rows: Iterator[Row]
    guessed_encoding: str | None


def read_sheet(
    stream: IO[bytes],
    source: str,
    *,
    encoding: str | None = None,
    hints: FormatHints | None = None,
) -> Sheet:
    """Read rows lazily from `stream`. `source` is the file name for InputError messages."""
    hints = hints or FormatHints()
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines, guessed_encoding = read_lines(
        stream, source, encoding=encoding, code_page=hints.code_page
    )
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            break
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0])):
        separator, sample[0] = hint[1], ""
    elif sample and sample[0].strip().strip('"').casefold() == hints.single_column_name:
        separator = _NO_SEPARATOR
    else:
        separator = hints.separator or _detect_separator(sample[:_LAYOUT_SAMPLE_LINES])
    quoting = separator != "\t" or not _has_unpaired_quotes(sample)
    rows = _iter_rows(chain(sample, lines), separator, quoting, source)
    first_rows = list(islice(rows, _LAYOUT_SAMPLE_LINES))
    return Sheet(
        separator, chain(first_rows[_count_title_rows(first_rows) :], rows), guessed_encoding
    )


def read_table(
    stream: IO[bytes],
    source: str,
    *,
    encoding: str | None = None,
    hints: FormatHints | None = None,
    has_header: Callable[[list[list[str]]], bool] = bool,
    merge_trailing_cells: bool = False,
) -> Table:
    """Read `stream` as named columns. A row of the wrong width raises InputError.

    `has_header` is called with the first rows. Without a header, the names are column1, column2 and
    so on. Only the first column may be unnamed, as pandas and R write row labels. With
    `merge_trailing_cells`, cells in unnamed trailing columns are appended to the last column.
    """
    sheet = read_sheet(stream, source, encoding=encoding, hints=hints)
    first_rows = list(islice(sheet.rows, _LAYOUT_SAMPLE_LINES))
    if not first_rows:
        raise InputError(f"{source} is empty: it needs a row of column names")
    line, first = first_rows[0]
    if has_header([cells for _, cells in first_rows]):
        del first_rows[0]
        columns = first[: _get_filled_width(first)]
        # R's write.table leaves no empty cell above the row labels.
        has_row_labels = all(_get_filled_width(cells) == len(first) + 1 for _, cells in first_rows)
        if (
            has_row_labels
            and len({cells[0] for _, cells in first_rows}) == len(first_rows) > 2
            and len(first) > 1
        ):
            columns.insert(0, "")
    else:
        width = min(len(first), max(_get_filled_width(cells) for _, cells in first_rows))
        columns = [f"column{number + 1}" for number in range(width)]
    if "" in columns[1:]:
        raise InputError(f"{source}, line {line}: column {columns.index('', 1) + 1} has no name")
    rows: Iterator[Row] = chain(first_rows, sheet.rows)
    if merge_trailing_cells and (last := len(columns) - 1) < len(first) - 1:
        rows = ((n, [*row[:last], " ".join(row[last:]).strip()]) for n, row in rows)
    rows = _validate_row_widths(rows, len(columns), source)
    return Table(columns, sheet.separator, rows, sheet.guessed_encoding)


def _get_filled_width(cells: list[str]) -> int:
    return max(number for number, cell in enumerate(cells, 1) if cell)


def read_lines(
    stream: IO[bytes], source: str, *, encoding: str | None = None, code_page: str | None = None
) -> tuple[Iterator[str], str | None]:
    """Return the lines of `stream`, and the detected legacy encoding or None."""
    text, guessed_encoding = _open_text(stream, source, encoding, code_page)
    return _iter_lines(text, source), guessed_encoding


def format_encoding_warning(source: str, guessed_encoding: str) -> str:
    return f"{source} was read as {guessed_encoding}, a guess: if that is wrong, give --encoding"


def _validate_row_widths(rows: Iterable[Row], width: int, source: str) -> Iterator[Row]:
    for line, cells in rows:
        if len(cells) != width:
            if len(cells) < width or any(cells[width:]):
                actual = f"{len(cells)} value{'s' * (len(cells) != 1)}"
                raise InputError(f"{source}, line {line}: {actual}, but the header has {width}")
            del cells[width:]
        yield line, cells


def _open_text(
    stream: IO[bytes], source: str, encoding: str | None, code_page: str | None
) -> tuple[TextIO, str | None]:
    """Return `stream` as text, and the detected legacy encoding or None."""
    buffered = io.BufferedReader(stream, _ENCODING_SAMPLE_BYTES)  # type: ignore[type-var]
    try:
        name = encoding or _detect_file_encoding(buffered.peek(), code_page)
        if name is None:
            raise InputError(f"{source} is not a text file: save it as CSV")
        # A file that starts as ASCII may go on as UTF-8, and a byte order mark is not text.
        is_utf8 = codecs.lookup(name).name in ("ascii", "utf-8")
        text = io.TextIOWrapper(buffered, "utf-8-sig" if is_utf8 else name)
    except LookupError:
        raise InputError(
            f"{encoding!r} is not a known encoding: try utf-8, cp1251 or gbk"
        ) from None
    except OSError as error:
        raise InputError(f"{source}: {describe_error(error)}") from error
    return text, None if encoding or name.lower() in _UNICODE else name


def _detect_file_encoding(start: bytes, code_page: str | None) -> str | None:
    # chardet scores only a prefix of its input, so pass it only the non-ASCII lines.
    if b"\0" not in start:
        start = b"\n".join(line for line in start.splitlines() if not line.isascii())
    return detect_encoding(
        start.translate(_CONTROLS_TO_SPACES),
        max_bytes=_ENCODING_SAMPLE_BYTES,
        candidates=_UNICODE + ((code_page,) if code_page else _CODE_PAGES),
        default=code_page or "cp1252",
    )


def _iter_lines(text: TextIO, source: str) -> Iterator[str]:
    try:
        with text:
            while line := text.readline(MAX_ROW_CHARACTERS):
                if len(line) == MAX_ROW_CHARACTERS:
                    raise InputError(
                        f"{source} has a row of over {MAX_ROW_CHARACTERS:,} characters"
                    )
                yield line
    except UnicodeError:
        encoding = text.encoding.removesuffix("-sig")
        raise InputError(f"{source} is not valid {encoding}: specify --encoding") from None
    except OSError as error:
        raise InputError(f"{source}: {describe_error(error)}") from error


def _detect_separator(sample: list[str]) -> str:
    """Return the separator that gives the most rows of equal width, or "," for one column."""

    def score_separator(separator: str) -> float:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(map(len, rows))
        unsplit_count = widths.pop(1, 0)
        split_count = widths.total()
        return (
            max(widths.values()) / (split_count + unsplit_count)
            if split_count >= max(unsplit_count, 1)
            else 0
        )

    # Truncate lines so that an unclosed quote cannot exceed the csv field size limit.
    lines = [line[:_SAMPLE_CHARACTERS] for line in sample if line.strip() and line[0] != "#"]
    votes = {separator: score_separator(separator) for separator in _SEPARATORS}
    return max(votes, key=votes.__getitem__) if any(votes.values()) else ","


def _has_unpaired_quotes(sample: list[str]) -> bool:
    """Return whether the tab-separated `sample` uses quotes as literal characters."""
    complete = sum("\t" in line for line in sample)
    rows = csv.reader(sample, delimiter="\t", strict=True)
    try:
        return complete == len(sample) and sum(1 for _ in rows) < complete
    except csv.Error:
        return rows.line_num < len(sample) or complete == len(sample)


def _iter_rows(lines: Iterable[str], separator: str, quoting: bool, source: str) -> Iterator[Row]:
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if quoting and '"' in line:
            try:
                cells = _parse_quoted_row(line, numbered, separator)
            except csv.Error:
                raise InputError(f"{source}, line {number}: a quote is never closed") from None
        else:
            cells = line.split(separator)
        cells = list(map(str.strip, cells))
        if any(cells):
            yield number, cells


def _parse_quoted_row(first: str, rest: Iterator[tuple[int, str]], separator: str) -> list[str]:
    consumed_lines = [first]

    def lines() -> Iterator[str]:
        yield first
        size = 0
        for _, line in rest:
            consumed_lines.append(line)
            if (size := size + len(line)) > MAX_ROW_CHARACTERS:
                break
            yield line
        raise csv.Error

    cells = next(csv.reader(lines(), delimiter=separator, skipinitialspace=True))
    if len(consumed_lines) > 1:
        # An unpaired quote would silently consume later rows, so parse multi-line rows strictly.
        next(csv.reader(consumed_lines, delimiter=separator, skipinitialspace=True, strict=True))
    return cells


def _count_title_rows(first_rows: list[Row]) -> int:
    """Count the leading title rows: single cells, comments, and short rows before a blank line."""
    filled = [sum(map(bool, cells)) for _, cells in first_rows]
    widths = Counter(count for count in filled if count > 1)
    if 2 * widths.total() < len(first_rows) - 3:
        return 0
    modal_width = max(widths, key=lambda width: (widths[width], width), default=1)
    for index, ((line, cells), (next_line, _)) in enumerate(pairwise(first_rows)):
        precedes_blank_line = next_line > line + 1 + sum(cell.count("\n") for cell in cells)
        short = filled[index] < min(modal_width, max(filled[index + 1 :]))
        # A header may lack only the name of its row labels.
        short = short and bool(
            cells[0] or filled[index] != modal_width - 1 or len(cells) != modal_width
        )
        if not (short and (filled[index] == 1 or precedes_blank_line or cells[0].startswith("#"))):
            return index
    return max(len(first_rows) - 1, 0)
