"""A CSV file as named categorical or numeric columns."""

import itertools
import math
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np

from spamfilter.errors import InputError
from spamfilter.learners.attributes import Array, normalize_value
from spamfilter.support.delimited import (
    FormatHints,
    Row,
    Table,
    format_encoding_warning,
    read_table,
)
from spamfilter.tables import detection
from spamfilter.tables.detection import NUMBER_PATTERNS, THOUSANDS_SEPARATORS

MAX_CELLS = 20_000_000
_CHUNK_CELLS = 10_000
_UNAMBIGUOUS_DECIMAL = r"(^|\0)-?\d+[SEPARATOR](\d\d?|\d{4,})(\0|$)"
# A column is numeric if it has more than this many distinct numbers per distinct non-number.
_MIN_NUMBERS_PER_TYPO = 4


def normalize_column_name(name: str) -> str:
    return normalize_value(name.replace("_", " "))


class ReadOptions(NamedTuple):
    """Options for reading a CSV file. Fields that are None are detected from the file."""

    # The decimal separator to assume for ambiguous numbers such as 1,234.
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    # The words for a missing value, besides "?" and an empty cell.
    missing: Sequence[str] = detection.MISSING_WORDS
    # Whether the last column contains texts, which may have unquoted delimiters.
    texts: bool = False
    hints: FormatHints | None = None


class Data:
    """The cells of a CSV file, by column. `warnings` lists assumptions and skipped data."""

    def __init__(self, path: str, options: ReadOptions | None = None) -> None:
        self.source = "standard input" if path == "-" else path
        self.options = options = options or ReadOptions()
        self._missing = {word.strip().lower() for word in options.missing}
        self._missing_markers = self._missing | detection.MISSING_NUMBER_MARKERS
        # Used as an ordered set.
        self.warnings: dict[str, None] = {}
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            table = read_table(
                stream,
                self.source,
                encoding=options.encoding,
                hints=options.hints,
                has_header=self._has_header,
                merge_trailing_cells=options.texts,
            )
            self._read(table)
        self.rename([" ".join(name.split()) for name in table.columns])
        self.code_page, self.separator = table.guessed_encoding, table.separator
        if self.code_page:
            self.warnings[format_encoding_warning(self.source, self.code_page)] = None
        self._decimal = options.decimal or ("," if table.separator == ";" else ".")
        other = THOUSANDS_SEPARATORS[self._decimal]
        if not (options.decimal or self._contains(self._decimal)) and self._contains(
            other, _UNAMBIGUOUS_DECIMAL
        ):
            self._decimal, other = other, self._decimal
        self._has_single_separator = not self._contains(other)
        self._drop_totals_row()

    def add_warning(self, text: str) -> None:
        self.warnings[f"{self.source}: {text}"] = None

    def rename(self, names: list[str]) -> None:
        self.names = names
        self._indices: dict[str, int] = {}
        for index, name in enumerate(names):
            if self._indices.setdefault(normalize_column_name(name), index) != index:
                raise InputError(f"{self.source} has two columns named {name!r}")

    def has_column(self, name: str) -> bool:
        return normalize_column_name(name) in self._indices

    def resolve_name(self, name: str) -> str:
        """Return the column name that matches `name`, or a one-based column number."""
        if self.has_column(name):
            return self.names[self._indices[normalize_column_name(name)]]
        if name in map(str, range(1, len(self.names) + 1)):
            return self.names[int(name) - 1]
        names = ", ".join(filter(None, self.names))
        raise InputError(f"{self.source} has no column {name!r}; its columns are {names}")

    def get_cells(self, name: str) -> list[str]:
        cells = self._join_column(name).split("\0") if self.lines else []
        if len(cells) != len(self.lines):
            raise InputError(f"{self.source} is not a text file: column {name} contains a NUL byte")
        return cells

    def get_first_cells(self, name: str) -> list[str]:
        """Return the first chunk of column `name`, as a sample for heuristics."""
        return self._join_column(name, 1).split("\0")

    def get_categories(self, name: str) -> list[str]:
        """Return column `name` as categorical values, with "" for missing values."""
        cells = self.get_cells(name)
        # Intern equal cells to save memory.
        words = {
            cell: "" if cell.lower() in self._missing else cell for cell in dict.fromkeys(cells)
        }
        for cell, word in words.items():
            if cell != word:
                self.add_warning(
                    f"{cell} is taken as a missing value (--missing '?' makes it a word)"
                )
        return list(map(words.__getitem__, cells))

    def detect_numeric_columns(
        self, names: Iterable[str], categorical_columns: Collection[str] = ()
    ) -> dict[str, bool]:
        """Map each of `names` to whether its distinct values are mostly numbers."""
        return {name: name not in categorical_columns and self._is_numeric(name) for name in names}

    def get_rows(self, numeric: Mapping[str, bool]) -> Array:
        """Return a 2-D array of the columns in `numeric`, parsed as numbers where it is True."""
        columns = np.empty(
            (len(numeric), len(self.lines)), float if all(numeric.values()) else object
        )
        for column, name in zip(columns, numeric, strict=True):
            column[:] = self.get_numbers(name) if numeric[name] else self.get_categories(name)
        return columns.T

    def get_numbers(self, name: str) -> Array:
        """Return column `name` as floats, with NaN for missing values."""
        if (parsed := self._parse_numbers_fast(name)) is not None:
            return parsed
        texts = self._normalize_numbers(name)
        separator = self._detect_decimal_separator(name, texts)
        values = {}
        for cell, text in texts.items():
            values[cell] = (
                detection.parse_number(text, separator)
                if NUMBER_PATTERNS[separator].fullmatch(text)
                else math.inf
            )
            if math.isinf(values[cell]):
                raise InputError(
                    f"{self._describe_location(name, cell)} is not a number: correct it, or "
                    f"use --categorical {name!r}"
                )
        return np.array([values.get(cell, math.nan) for cell in self.get_cells(name)])

    def _has_header(self, sample: list[list[str]]) -> bool:
        explicit_header = self.options.header
        self.has_header = (
            detection.has_header(sample) if explicit_header is None else explicit_header
        )
        if explicit_header is None and not self.has_header:
            self.add_warning(
                "the first row looks like data, and is read as such (--header if it is not)"
            )
        return self.has_header

    def _read(self, table: Table) -> None:
        """Store each column as chunks of NUL-joined cells, which takes a tenth of the memory."""
        self.lines: list[int] = []
        self._columns: list[list[str]] = [[] for _ in table.columns]
        skipped_rows: list[tuple[int, str]] = []
        # Concatenated files repeat their header.
        rows: Iterator[Row] = (row for row in table.rows if row[1] != table.columns)
        # Texts can contain words such as "total".
        if not self.options.texts:
            rows = detection.filter_data_rows(rows, skipped_rows)
        batch_size = max(20, _CHUNK_CELLS // len(table.columns))
        for chunk in itertools.batched(rows, batch_size, strict=False):
            lines, cells = zip(*chunk, strict=True)
            self.lines += lines
            if len(self.lines) * len(table.columns) > MAX_CELLS:
                raise InputError(f"{self.source} exceeds the limit of {MAX_CELLS:,} cells")
            for stored_chunks, column in zip(self._columns, zip(*cells, strict=True), strict=True):
                stored_chunks.append("\0".join(column))
        for kind in dict.fromkeys(kind for _, kind in skipped_rows):
            first, *more = sorted(line for line, row_kind in skipped_rows if row_kind == kind)
            others = f" and {len(more):,} more" if more else ""
            self.add_warning(f"skipped line {first}{others}, as {kind}")

    def _drop_totals_row(self) -> None:
        """Drop an unlabelled last row that contains only the column sums."""
        if len(self.lines) < 6:
            return
        last = (column[-1].rpartition("\0")[2] for column in self._columns)
        filled = {name: cell for name, cell in zip(self.names, last, strict=True) if cell}
        if not all(map(detection.is_number, filled.values())):
            return
        for name in filled:
            if not self._is_numeric(name):
                return
            above, (total,) = np.split(self.get_numbers(name), [-1])
            if not math.isclose(np.nansum(above), total) or total in above:
                return
        self.add_warning(f"skipped line {self.lines.pop()}, as totals")
        for column in self._columns:
            column[-1:] = column[-1].rsplit("\0", 1)[:-1]

    def _contains(self, separator: str, pattern: str = r"[SEPARATOR]\d") -> bool:
        search = re.compile(pattern.replace("SEPARATOR", separator)).search
        return any(
            separator in chunk and search(chunk) for chunk in itertools.chain(*self._columns)
        )

    def _join_column(self, name: str, chunk_count: int | None = None) -> str:
        index = self._indices[normalize_column_name(self.resolve_name(name))]
        return "\0".join(self._columns[index][:chunk_count])

    def _describe_location(self, name: str, cell: str) -> str:
        line = self.lines[self.get_cells(name).index(cell)]
        return f"{self.source}, line {line}: {cell!r} in column {name}"

    def _parse_numbers_fast(self, name: str, chunk_count: int | None = None) -> Array | None:
        """Parse column `name` with `float`, or return None if it needs normalisation."""
        text = self._join_column(name, chunk_count)
        if not (self._has_single_separator and self.lines) or "_" in text:
            return None
        cells = text.replace(",", ".").split("\0")
        markers = self._missing_markers
        replacements = dict.fromkeys([*markers, *map(str.upper, markers)], "nan")
        replaced = map(replacements.get, cells, cells, strict=True)
        # Replacement is slow, so try without it first, unless a marker is itself a number.
        attempts = [replaced] if any(map(detection.is_number, markers)) else [cells, replaced]
        for variant in attempts:
            with suppress(ValueError):
                values = np.fromiter(map(float, variant), float, len(cells))
                return None if np.isinf(values).any() else values
        return None

    def _normalize_numbers(self, name: str) -> dict[str, str]:
        """Map each distinct non-missing cell of column `name` to its normalised text."""
        cells = dict.fromkeys(self.get_cells(name))
        present = (cell for cell in cells if cell.lower() not in self._missing_markers)
        return {cell: detection.normalize_number(cell) for cell in present}

    def _is_numeric(self, name: str) -> bool:
        sample = self._parse_numbers_fast(name, chunk_count=10)
        if sample is not None and len(np.unique(sample)) > 50:
            return True
        cells = self._normalize_numbers(name)
        number_count = sum(map(detection.is_number, cells))
        return number_count > _MIN_NUMBERS_PER_TYPO * (len(cells) - number_count)

    def _detect_decimal_separator(self, name: str, texts: dict[str, str]) -> str:
        separators = detection.detect_decimal_separators(texts.values())
        punctuated = [cell for cell, text in texts.items() if "." in text or "," in text]
        if (
            len(separators) == 1
            or not punctuated
            or not NUMBER_PATTERNS[separators[0]].fullmatch(texts[punctuated[0]])
        ):
            return separators[0]
        if self.options.decimal:
            return self.options.decimal
        all_texts = (
            text for column in self.names for text in self._normalize_numbers(column).values()
        )
        separators = detection.detect_decimal_separators(all_texts)
        if len(separators) > 1 and self._decimal not in punctuated[0]:
            raise InputError(
                f"{self._describe_location(name, punctuated[0])} could have decimals "
                "or thousands: specify --decimal point or --decimal comma"
            )
        return separators[0] if len(separators) == 1 else self._decimal
