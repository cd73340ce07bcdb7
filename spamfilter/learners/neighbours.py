"""k-nearest neighbours, by Euclidean distance in which two different categories are 1 apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spamfilter.errors import ConfigError
from spamfilter.learners.attributes import (
    MISSING,
    Array,
    build_categorical_attribute,
    find_unique_rows,
    is_numeric,
    parse_numbers,
    safe_log,
)
from spamfilter.learners.bayes import TIE_TOLERANCE
from spamfilter.learners.learner import ExplanationRow, Learner, describe_unseen_values

# The number of (query, training row) distances per block, which bounds memory.
MAX_BLOCK_PAIRS = 4_000_000
# Attributes with more values are compared directly, which is cheaper than one-hot encoding.
MAX_ONE_HOT_VALUES = 32
GROUP_ROWS = 32


class _ApproximateDistances(NamedTuple):
    """Two float32 matrices whose product ranks all training rows for all queries.

    `query_data @ training_data` is the squared distance minus a per-query constant. Its error is at
    most the query's margin; an underestimate can exceed that by the training row's slack.
    """

    query_data: Array
    training_data: Array
    margins: Array
    slack: Array
    mismatch: np.float32  # The squared distance of one categorical mismatch.


@dataclass
class NearestNeighbours(Learner):
    """The `k` nearest rows vote. Rows tied at the k-th distance split the remaining votes."""

    k: int = 5
    scale: bool = True
    weighted: bool = False

    def _fit(self, columns: Array, classes: Array) -> None:
        if not 1 <= self.k <= len(classes):
            raise ConfigError(
                f"k is {self.k}, but must be from 1 to the {len(classes):,} rows of training data"
            )
        self._categories = {
            index: build_categorical_attribute(self.names[index], column, self.case_sensitive)
            for index, column in enumerate(columns)
            if not is_numeric(column)
        }
        self._numeric = [index for index in range(len(columns)) if index not in self._categories]
        numbers, self._codes = self._split_columns(columns)
        self._numbers = np.where(np.isnan(numbers), np.nanmean(numbers, axis=1)[:, None], numbers)
        ranges = np.ptp(self._numbers, axis=1)
        self._scales = np.where((ranges > 0) & self.scale, ranges, 1)[:, None]
        self._classes = classes
        # Deduplicate rows, as low-cardinality data would otherwise give thousands of ties.
        encoded_rows = np.vstack([self._numbers, self._codes, classes]).T
        self._unique_indices, _, self._duplicate_counts = find_unique_rows(encoded_rows)

    def _split_columns(self, columns: Array) -> tuple[Array, Array]:
        numbers = [parse_numbers(self.names[index], columns[index]) for index in self._numeric]
        codes = [attribute.encode(columns[index]) for index, attribute in self._categories.items()]
        shape = (-1, columns.shape[1])
        return np.array(numbers, float).reshape(shape), np.array(codes, np.int32).reshape(shape)

    def _score(self, columns: Array) -> tuple[Array, dict[int, str]]:
        numbers, codes = self._split_columns(columns)
        votes = np.zeros((columns.shape[1], len(self.target.values)))
        for queries, candidates in self._iter_candidates(numbers, codes):
            rows = self._unique_indices[candidates]
            distances = self._compute_distances(numbers, codes, queries, rows)
            weights = self._compute_votes(
                queries - queries[0], distances, self._duplicate_counts[candidates]
            )
            np.add.at(votes, (queries, self._classes[rows]), weights)
        indices = list(self._categories)
        names = [self.names[index] for index in indices]
        return safe_log(votes), describe_unseen_values(names, columns[indices], list(codes))

    def _explain(self, columns: Array) -> list[ExplanationRow]:
        rows = np.arange(len(self._classes))
        queries = np.zeros_like(rows)
        distances = self._compute_distances(*self._split_columns(columns), queries, rows)
        votes = self._compute_votes(queries, distances, np.ones_like(rows))
        return [
            {
                "neighbour": int(self._labelled_indices[row]) + 1,
                "distance": float(distances[row]),
                "class": self.target.values[self._classes[row]],
                "vote": float(votes[row]),
            }
            for row in sorted(np.flatnonzero(votes), key=lambda row: distances[row])
        ]

    def _compute_distances(
        self, numbers: Array, codes: Array, queries: Array, rows: Array
    ) -> Array:
        """Return the exact distance of each (query, row) pair, ignoring missing query values."""
        squares = np.zeros(len(rows))
        for query, train, scale in zip(numbers, self._numbers, self._scales, strict=True):
            squares += np.fmax(((query[queries] - train[rows]) / scale) ** 2, 0)
        for query, train in zip(codes, self._codes, strict=True):
            squares += (query[queries] != train[rows]) & (query[queries] != MISSING)
        return np.sqrt(squares)

    def _compute_votes(self, queries: Array, distances: Array, duplicate_counts: Array) -> Array:
        """Return each candidate's vote. `queries` must be sorted and start at 0."""
        order = np.lexsort((distances, queries))
        totals = np.bincount(queries, duplicate_counts)
        kth = np.searchsorted(duplicate_counts[order].cumsum(), totals.cumsum() - totals + self.k)
        kth_distance = distances[order[kth]][queries]
        tied = duplicate_counts * (abs(distances - kth_distance) <= kth_distance * TIE_TOLERANCE)
        nearer = duplicate_counts * ((distances < kth_distance) & (tied == 0))
        tie_weight = (self.k - np.bincount(queries, nearer)) / np.bincount(queries, tied)
        votes: Array = nearer + tied * tie_weight[queries]
        if self.weighted:
            # An exact match has infinite weight, so only exact matches vote.
            exact = distances == 0
            matched = np.bincount(queries, exact)[queries] > 0
            votes *= np.where(matched, exact, 1 / np.where(exact, 1, distances))
        return votes

    def _iter_candidates(self, numbers: Array, codes: Array) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of (query, unique row) pairs that include the `k` nearest rows.

        A float32 matrix product ranks all rows. The k-th smallest group minimum bounds the k-th
        distance, which avoids a full sort.
        """
        query_data, training_data, margins, slack, mismatch = self._approximate_distances(
            numbers, codes
        )
        size = training_data.shape[1]
        depth = max(1, min(GROUP_ROWS, size // (self.k * GROUP_ROWS)))
        groups = -(-size // depth)
        kth = min(self.k, groups) - 1
        block_size = max(1, min(len(query_data), MAX_BLOCK_PAIRS // size))
        buffer = np.full((block_size, depth * groups), np.inf, np.float32)
        slack = np.pad(slack, (0, depth * groups - size)).reshape(depth, groups).max(axis=0)
        high_cardinality_columns = [
            (codes[index], self._codes[index, self._unique_indices])
            for index, attribute in enumerate(self._categories.values())
            if len(attribute.values) > MAX_ONE_HOT_VALUES
        ]
        for start in range(0, len(query_data), block_size):
            block = slice(start, start + block_size)
            approximate = buffer[: len(query_data[block])]
            np.matmul(query_data[block], training_data, out=approximate[:, :size])
            for query_codes, training_codes in high_cardinality_columns:
                matches = (query_codes[block, None] == training_codes) & (training_codes >= 0)
                approximate[:, :size] -= mismatch * matches
            grouped = approximate.reshape(-1, depth, groups)
            minima = grouped.min(axis=1)
            bounds = np.partition(minima + slack, kth, axis=1)[:, kth] + 2 * margins[block]
            queries, near_groups = np.nonzero(minima <= bounds[:, None])
            pairs, layers = np.nonzero(grouped[queries, :, near_groups] <= bounds[queries, None])
            yield queries[pairs] + start, layers * groups + near_groups[pairs]

    def _approximate_distances(self, numbers: Array, codes: Array) -> _ApproximateDistances:
        centre = np.median(self._numbers, axis=1)[:, None]
        points = (self._numbers[:, self._unique_indices] - centre) / self._scales
        targets = np.nan_to_num((numbers - centre) / self._scales)
        # Rescale so that no square overflows float32.
        extent = max(abs(points).max(initial=0), abs(targets).max(initial=0), len(codes) > 0) or 1
        points, targets, mismatch = (points / extent, targets / extent, np.float32(extent**-2.0))
        is_missing = np.isnan(numbers)
        has_missing = is_missing.any(axis=1)
        query_data = [np.ones(numbers.shape[1]), -2 * targets, -1.0 * is_missing[has_missing]]
        training_data = [(points**2).sum(axis=0), points, points[has_missing] ** 2]
        for index, attribute in enumerate(self._categories.values()):
            if len(attribute.values) <= MAX_ONE_HOT_VALUES:
                values = np.arange(len(attribute.values))[:, None]
                query_data.append(-mismatch * (codes[index] == values))
                training_data.append(self._codes[index, self._unique_indices] == values)
        left, right = (np.vstack(rows, dtype=np.float32) for rows in (query_data, training_data))
        float32_info = np.finfo(np.float32)
        rounding = (len(left) + len(codes) + 2) * float32_info.eps
        right[0] *= 1 - 3 * rounding
        margins = rounding * ((targets**2).sum(axis=0) + mismatch * len(codes)) + float32_info.tiny
        return _ApproximateDistances(left.T, right, margins, 6 * rounding * right[0], mismatch)
