"""Detection of numbers, missing values, headers, and rows of units or totals in CSV cells."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise, zip_longest

from spamfilter.support.delimited import Row

# What R, pandas, spreadsheets and databases write for a missing value.
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
# A dash is missing only in numeric columns; elsewhere it can be the opposite of "+".
MISSING_NUMBER_MARKERS = frozenset(("", "?", "-", *MISSING_WORDS))
THOUSANDS_SEPARATORS = {".": ",", ",": "."}
# The number pattern for each decimal separator.
NUMBER_PATTERNS = {
    separator: re.compile(
        rf"[-+]?(?=[{separator}]?\d)([1-9]\d{{0,2}}([{other}]\d{{3}})+|\d*)([{separator}]\d*)?(e[-+]?\d+)?%?",
        re.IGNORECASE,
    )
    for separator, other in THOUSANDS_SEPARATORS.items()
}
_NUMBER_TRANSLATION = str.maketrans(
    "−０１２３４５６７８９．，％－",
    "-0123456789.,%-",
    " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'’$€£¥",
)
_SAMPLE_ROWS = 1000
_MAX_FOOTER_ROWS = 8
# Rows of units and totals are detected only in tables with more rows than this.
_MIN_DATA_ROWS = 3
_SUBTOTAL = re.compile(r"sub[- ]?total.*|(.+ )?total:?|zwischensumme.*|sous-total.*", re.IGNORECASE)
_TOTAL = re.compile(
    r"(.+ )?((sub)?total(s|e|es)?|sum|summe|gesamt\w*|somme|suma|totaal|razem|celkem|итого|всего"
    r"|合计|总计|合計)\b.*",
    re.IGNORECASE,
)
# These are also ordinary values, so they count only in a row that leaves a cell empty.
_STATISTIC = re.compile(
    r"(average|avg|mean|median|count|min|max|mittelwert|moyenne):?", re.IGNORECASE
)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_NUMBER_MARKERS


def normalize_number(cell: str) -> str:
    """Return `cell` with ASCII digits and without currency signs, spaces or apostrophes."""
    return cell.translate(_NUMBER_TRANSLATION)


def is_number(cell: str) -> bool:
    text = normalize_number(cell)
    return any(pattern.fullmatch(text) for pattern in NUMBER_PATTERNS.values())


def detect_decimal_separators(texts: Iterable[str]) -> list[str]:
    """Return the decimal separators under which the most `texts` are valid numbers."""
    cells = list(texts)
    match_counts = {
        separator: sum(map(bool, map(pattern.fullmatch, cells)))
        for separator, pattern in NUMBER_PATTERNS.items()
    }
    return [
        separator
        for separator in match_counts
        if match_counts[separator] == max(match_counts.values())
    ]


def parse_number(text: str, separator: str) -> float:
    number = float(
        text.replace(THOUSANDS_SEPARATORS[separator], "").replace(separator, ".").rstrip("%")
    )
    return number / 100 if text.endswith("%") else number


def has_header(first_rows: list[list[str]]) -> bool:
    """Return whether the first row is a header, which is assumed unless it resembles the data."""
    first = first_rows[0]
    other_rows = [cells for cells in first_rows if cells != first and len(cells) == len(first)]
    numbers = [cell for cell in first if is_number(cell)]
    # Columns may be named 0, 1, 2 or after years.
    numbered = len(numbers) > 1 and all(map(str.isdecimal, numbers))
    numbered = numbered and all(float(a) < float(b) for a, b in pairwise(numbers))
    data_votes = header_votes = 0
    for cell, *column in zip(first, *other_rows, strict=True):
        values = [value.casefold() for value in column if not is_missing(value)]
        if is_missing(cell) or not values:
            continue
        if _are_numbers(values):
            if not is_number(cell):
                return True
            data_votes += not numbered
        elif cell.casefold() in values:
            data_votes += 1
        else:
            few_values = 2 * len(set(values)) <= len(values)
            sentences = 2 * sum(" " in value for value in values) > len(values)
            header_votes += few_values or (sentences and " " not in cell)
    return data_votes <= header_votes


def filter_data_rows(rows: Iterator[Row], skipped_rows: list[tuple[int, str]]) -> Iterator[Row]:
    """Yield the data rows. Append (line, kind) to `skipped_rows` for rows of units or totals."""
    first_rows = list(islice(rows, _SAMPLE_ROWS))
    sample = _Sample([cells for _, cells in first_rows])
    if len(first_rows) <= _MIN_DATA_ROWS:
        yield from first_rows
        return
    if sample.is_units_row(first_rows[0][1]):
        skipped_rows.append((first_rows.pop(0)[0], "units"))
    tail: deque[Row] = deque()
    for line, cells in chain(first_rows, rows):
        if "" in cells and _is_subtotal(cells):
            skipped_rows.append((line, "totals"))
            continue
        tail.append((line, cells))
        if len(tail) > _MAX_FOOTER_ROWS:
            yield tail.popleft()
    while tail and sample.is_totals_row(tail[-1][1]):
        skipped_rows.append((tail.pop()[0], "totals"))
    yield from tail


class _Sample:
    """The first rows of a table, as a reference for detecting non-data rows."""

    def __init__(self, rows: Sequence[list[str]]) -> None:
        self._rows = rows
        self._columns = [Counter(column) for column in zip_longest(*rows, fillvalue="")]

    def is_units_row(self, cells: list[str]) -> bool:
        filled = [cell for cell in cells if not is_missing(cell)]
        if not filled or any(map(is_number, filled)) or self._has_known_category(cells):
            return False
        return all(map(_BRACKETED.fullmatch, filled)) or any(
            _are_numbers([value for value in column.elements() if not is_missing(value)][1:])
            for cell, column in zip(cells, self._columns, strict=True)
            if not is_missing(cell)
        )

    def is_totals_row(self, cells: list[str]) -> bool:
        label, *rest = filter(None, cells)
        is_label = _TOTAL.fullmatch(label) or ("" in cells and _STATISTIC.fullmatch(label))
        has_digits = all(is_missing(cell) or any(map(str.isdigit, cell)) for cell in rest)
        is_short = len(label.split()) <= 3 and len(cells) > 1
        return bool(is_label) and is_short and has_digits and not self._has_known_category(cells)

    def _has_known_category(self, cells: list[str]) -> bool:
        own_count = cells in self._rows
        return any(
            column[cell] > own_count and not is_missing(cell) and not is_number(cell)
            for cell, column in zip(cells, self._columns, strict=True)
        )


def _is_subtotal(cells: list[str]) -> bool:
    label, *rest = filter(None, cells)
    return bool(rest and _SUBTOTAL.fullmatch(label)) and all(map(is_number, rest))


def _are_numbers(values: Sequence[str]) -> bool:
    """Return whether at least 75% of `values` are numbers, which allows for units and typos."""
    return 4 * sum(map(is_number, values)) >= 3 * len(values) > 0
