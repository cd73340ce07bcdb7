"""Integer encoding of categorical and numeric columns, and contingency tables of the codes."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamfilter.errors import InputError
from spamfilter.learners.bayes import smooth_probability

type Array = NDArray[Any]
type Value = str | float | None
type Rows = Sequence[Sequence[Value]] | Array

MISSING = -1
UNSEEN = -2
DEFAULT_BIN_COUNT = 10
MAX_TABLE_CELLS = 10_000_000


def format_value(value: Value) -> str:
    """Return the display form of `value`, or "" if it is missing."""
    if isinstance(value, str):
        text = " ".join(value.split())
        return "" if text == "?" else text
    if value is None or math.isnan(value):
        return ""
    return repr(float(value) + 0.0).removesuffix(".0")


def normalize_value(value: Value) -> str:
    """Return the comparison key of `value`: NFKC, case-folded, without a trailing period."""
    text = unicodedata.normalize("NFKC", format_value(value)).casefold()
    return text.removesuffix(".") or text


class Attribute(NamedTuple):
    """A column's name and values. With `edges`, the values are left-closed bins."""

    name: str
    values: tuple[str, ...] = ()
    edges: tuple[float, ...] | None = None

    def encode(self, column: Array) -> Array:
        """Return each cell's index in `values`, or MISSING, or UNSEEN."""
        if self.edges is not None:
            floats = parse_numbers(self.name, column)
            return np.where(np.isnan(floats), MISSING, np.digitize(floats, self.edges))
        cells = column.tolist()
        by_cell = self.encode_cells(set(cells))
        return np.fromiter(map(by_cell.__getitem__, cells), np.intp, len(cells))

    def encode_cells(self, cells: Iterable[Value]) -> dict[Value, int]:
        """Map each cell to its code. Matching is case-insensitive unless that is ambiguous."""
        exact_codes = {value: index for index, value in enumerate(self.values)} | {"": MISSING}
        codes_by_cell = {cell: exact_codes.get(format_value(cell), UNSEEN) for cell in cells}
        if UNSEEN in codes_by_cell.values():
            normalized_codes: dict[str, int] = {}
            for index, key in enumerate(map(normalize_value, self.values)):
                normalized_codes[key] = UNSEEN if key in normalized_codes else index
            codes_by_cell |= {
                c: normalized_codes.get(normalize_value(c), UNSEEN)
                for c in codes_by_cell
                if codes_by_cell[c] == UNSEEN
            }
        return codes_by_cell


def to_columns(rows: Rows, width: int | None = None) -> Array:
    all_numbers = isinstance(rows, np.ndarray) and rows.dtype.kind in "iuf"
    table = np.asarray(rows, dtype=None if all_numbers else object)
    if table.ndim != 2 or width not in (None, table.shape[1]):
        raise InputError(f"each row must have {width or 'the same number of'} attribute values")
    return table.T


def is_numeric(column: Array) -> bool:
    cell_types = set(map(type, column.tolist())) if column.dtype == object else ()
    return not any(issubclass(kind, str) for kind in cell_types) and any(map(format_value, column))


def parse_numbers(name: str, column: Array) -> Array:
    try:
        floats = column.astype(float)
    except ValueError as error:
        invalid_value = str(error).partition(": ")[2]
        raise InputError(f"{name} must be numeric, got {invalid_value}") from None
    if np.isinf(floats).any():
        raise InputError(f"{name} must be finite")
    return floats


def build_categorical_attribute(
    name: str, column: Array, case_sensitive: bool = False
) -> Attribute:
    """Return an attribute with the distinct values of `column`, each in its first spelling."""
    values: dict[str, str] = {}
    for cell in dict.fromkeys(column.tolist()):
        values.setdefault(
            format_value(cell) if case_sensitive else normalize_value(cell), format_value(cell)
        )
    return Attribute(name, tuple(filter(None, values.values())))


def discretise_column(
    name: str, column: Array, bins: int, *, nearest: bool = True, case_sensitive: bool = False
) -> Attribute:
    """Return a categorical attribute, or equal-frequency bins if `column` is numeric.

    At most `bins` distinct numbers become one value each. With `nearest`, any other number then
    maps to the nearest of them.
    """
    if not is_numeric(column):
        return build_categorical_attribute(name, column, case_sensitive)
    floats = parse_numbers(name, column)
    distinct, counts = np.unique(floats[~np.isnan(floats)], return_counts=True)
    if len(distinct) <= bins:
        midpoints = tuple((distinct[:-1] / 2 + distinct[1:] / 2).tolist())
        return Attribute(name, tuple(map(format_value, distinct)), midpoints if nearest else None)
    edges = _compute_bin_edges(distinct, counts, bins)
    edge_labels = list(map(format_value, edges))
    middle = (f"{low} to under {high}" for low, high in itertools.pairwise(edge_labels))
    return Attribute(
        name, (f"under {edge_labels[0]}", *middle, f"{edge_labels[-1]} and over"), tuple(edges)
    )


def _compute_bin_edges(distinct: Array, counts: Array, bins: int) -> list[float]:
    """Return equal-frequency edges. A value frequent enough for two bins gets its own bin."""
    is_frequent = counts * bins >= 2 * counts.sum()
    starts = np.flatnonzero(is_frequent[:-1] | is_frequent[1:]) + 1
    bins, counts = bins - len(starts), counts * ~is_frequent
    # Each edge is the first value above a quantile.
    quantile_indices = (
        np.searchsorted(counts.cumsum() * bins, np.arange(1, bins) * counts.sum()) + 1
    )
    edges: list[float] = distinct[
        np.union1d(starts, quantile_indices.clip(max=len(distinct) - 1))
    ].tolist()
    return edges


def check_table_size(attributes: Sequence[Attribute]) -> None:
    if math.prod(len(attribute.values) for attribute in attributes) > MAX_TABLE_CELLS:
        sizes = ", ".join(
            f"{attribute.name} ({len(attribute.values):,} values)" for attribute in attributes
        )
        raise InputError(f"a table of {sizes} exceeds the limit of {MAX_TABLE_CELLS:,} cells")


def build_contingency_table(attributes: Sequence[Attribute], codes: Sequence[Array]) -> Array:
    """Count each combination of `codes`, one axis per attribute, skipping incomplete rows."""
    check_table_size(attributes)
    shape = [len(attribute.values) for attribute in attributes]
    cells, is_complete = codes[0], codes[0] >= 0
    for size, column in zip(shape[1:], codes[1:], strict=True):
        cells = cells * size + column
        is_complete &= column >= 0
    return np.bincount(cells[is_complete], minlength=math.prod(shape)).reshape(shape)


def find_unique_rows(table: Array) -> tuple[Array, Array, Array]:
    """Return the first indices, inverse indices and counts of the unique rows of `table`."""
    # Comparing rows as bytes is several times quicker than `np.unique(axis=0)`.
    rows = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}").ravel()
    return np.unique(rows, return_index=True, return_inverse=True, return_counts=True)[1:]


def estimate_conditional(counts: Array, smoothing: float) -> Array:
    """Normalise `counts` along the last axis. All-zero counts give a uniform distribution."""
    totals = counts.sum(axis=-1, keepdims=True)
    table: Array = smooth_probability(
        counts, totals, counts.shape[-1], np.where(totals > 0, smoothing, 1)
    )
    return table


def safe_log(probabilities: Array) -> Array:
    """Return `np.log(probabilities)` without the warning for zeros."""
    with np.errstate(divide="ignore"):
        logs: Array = np.log(probabilities)
    return logs


def compute_mutual_information(counts: Array) -> Array:
    """Return the mutual information in bits between the last two axes of `counts`."""
    counts = np.asarray(counts, dtype=float)
    total = counts.sum(axis=(-2, -1), keepdims=True)
    marginal_product = counts.sum(axis=-1, keepdims=True) * counts.sum(axis=-2, keepdims=True)
    ratio = np.divide(counts * total, marginal_product, out=np.ones_like(counts), where=counts > 0)
    bits: Array = (counts * np.log2(ratio) / np.where(total > 0, total, 1)).sum(axis=(-2, -1))
    return bits
