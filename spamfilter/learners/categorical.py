"""Naive Bayes and brute-force Bayes (the full joint distribution) on categorical counts."""

from dataclasses import dataclass

import numpy as np

from spamfilter.learners.attributes import (
    DEFAULT_BIN_COUNT,
    MISSING,
    UNSEEN,
    Array,
    build_categorical_attribute,
    build_contingency_table,
    discretise_column,
    estimate_conditional,
    format_value,
    safe_log,
)
from spamfilter.learners.learner import (
    ExplanationRow,
    Learner,
    describe_unseen_values,
    validate_parameters,
)

# For a row with missing values, BruteForce looks up a complete span of this many columns.
INDEXED_COLUMNS = 5


@dataclass
class NaiveBayes(Learner):
    """score(c) = P(c) * the product of P(value | c). The prior is never smoothed."""

    smoothing: float = 1
    bins: int = DEFAULT_BIN_COUNT

    def get_probability_table(self) -> list[ExplanationRow]:
        """Return the prior, and P(value | class) for every value of every attribute."""
        return [self._build_factor_row("prior", self._prior)] + [
            self._build_factor_row(f"{attribute.name} = {value}", table[code])
            for attribute, table in zip(self._attributes, self._tables, strict=True)
            for code, value in enumerate(attribute.values)
        ]

    def _fit(self, columns: Array, classes: Array) -> None:
        validate_parameters(self.smoothing, self.bins)
        self._prior = estimate_conditional(np.bincount(classes), 0)
        self._attributes = []
        self._tables = []
        for name, column in zip(self.names, columns, strict=True):
            attribute = discretise_column(
                name, column, self.bins, case_sensitive=self.case_sensitive
            )
            counts = build_contingency_table(
                [self.target, attribute], [classes, attribute.encode(column)]
            )
            # The codes MISSING and UNSEEN index two extra rows. A factor of 1 ignores the value.
            table = np.ones((len(attribute.values) + 2, len(self._prior)))
            table[:UNSEEN] = estimate_conditional(counts, self.smoothing).T
            table[UNSEEN] = self.smoothing > 0
            self._attributes.append(attribute)
            self._tables.append(table)

    def _encode_columns(self, columns: Array) -> list[Array]:
        return [
            attribute.encode(column)
            for attribute, column in zip(self._attributes, columns, strict=True)
        ]

    def _score(self, columns: Array) -> tuple[Array, dict[int, str]]:
        codes = self._encode_columns(columns)
        scores = np.tile(safe_log(self._prior), (columns.shape[1], 1))
        for table, column in zip(self._tables, codes, strict=True):
            scores += safe_log(table)[column]
        notes = describe_unseen_values(self.names, columns, codes)
        for row in np.flatnonzero(np.isneginf(scores).all(axis=1)).tolist():
            notes.setdefault(row, self._describe_zero_scores([column[row] for column in codes]))
        return scores, notes

    def _describe_zero_scores(self, codes: list[int]) -> str:
        causes: dict[int, str] = {}
        for attribute, table, code in zip(self._attributes, self._tables, codes, strict=True):
            for index in np.flatnonzero(table[code] == 0).tolist():
                value = f"{attribute.name} = {attribute.values[code] if code >= 0 else '?'}"
                causes.setdefault(index, f"{self.target.values[index]} never has {value}")
        return f"every score is zero ({'; '.join(causes.values())}); try smoothing"

    def _explain(self, columns: Array) -> list[ExplanationRow]:
        factors = [self._build_factor_row("prior", self._prior)]
        for index, (code,) in enumerate(self._encode_columns(columns)):
            if code != MISSING:
                name, values, _ = self._attributes[index]
                value = values[code] if code >= 0 else format_value(columns[index, 0])
                factors.append(
                    self._build_factor_row(f"{name} = {value}", self._tables[index][code])
                )
        return factors + self._build_product_rows(self._score(columns)[0][0], self._prior)


@dataclass
class BruteForce(Learner):
    """score(c) = the fraction of training rows that have class c and match the query."""

    def _fit(self, columns: Array, classes: Array) -> None:
        self._attributes = [
            build_categorical_attribute(name, column, self.case_sensitive)
            for name, column in zip(self.names, columns, strict=True)
        ]
        self._codes = self._encode_columns(columns)
        self._classes = classes
        self._prior = estimate_conditional(np.bincount(classes), 0)
        self._indexes: dict[tuple[int, int], dict[bytes, list[int]]] = {}

    def _encode_columns(self, columns: Array) -> Array:
        codes = np.empty(columns.shape, np.intp)
        for index, attribute in enumerate(self._attributes):
            codes[index] = attribute.encode(columns[index])
        return codes.T

    def _lookup_rows(self, row: Array, start: int, stop: int) -> list[int]:
        """Return the indices of training rows equal to `row` in columns `start:stop`."""
        if (start, stop) not in self._indexes:
            index = self._indexes[start, stop] = {}
            for row_index, cells in enumerate(self._codes[:, start:stop]):
                index.setdefault(cells.tobytes(), []).append(row_index)
        return self._indexes[start, stop].get(row[start:stop].tobytes(), [])

    def _find_matching_rows(self, row: Array) -> Array | list[int]:
        """Return the indices of training rows that match every observed value of `row`."""
        observed_columns = np.flatnonzero(row != MISSING)
        if len(observed_columns) == len(row):
            return self._lookup_rows(row, 0, len(row))
        candidates = [
            self._lookup_rows(row, start, start + INDEXED_COLUMNS)
            for start in range(0, len(row), INDEXED_COLUMNS)
            if MISSING not in row[start : start + INDEXED_COLUMNS]
        ]
        row_indices = (
            np.array(min(candidates, key=len), int) if candidates else np.arange(len(self._codes))
        )
        for attribute in observed_columns:
            row_indices = row_indices[self._codes[row_indices, attribute] == row[attribute]]
        return row_indices

    def _score(self, columns: Array) -> tuple[Array, dict[int, str]]:
        rows, inverse = np.unique(self._encode_columns(columns), axis=0, return_inverse=True)
        class_count = len(self.target.values)
        counts = np.array(
            [
                np.bincount(self._classes[self._find_matching_rows(row)], minlength=class_count)
                for row in rows
            ]
        )[inverse.ravel()]
        unseen = np.flatnonzero(~counts.any(axis=1)).tolist()
        return safe_log(counts / len(self._codes)), dict.fromkeys(unseen, "this row was never seen")

    def _explain(self, columns: Array) -> list[ExplanationRow]:
        products = self._build_product_rows(self._score(columns)[0][0], self._prior)
        return [self._build_factor_row("prior", self._prior), *products]
