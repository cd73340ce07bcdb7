"""All stored messages as a sparse message-by-token matrix, for counting with NumPy."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spamfilter.model.counts import HAM, HEADER, SPAM, TEXT, Totals
from spamfilter.model.hash_index import Array, HashIndex, sort_unique
from spamfilter.model.token_table import BUCKET_SHIFT, format_bucket_key

# The number of messages in each array operation, which bounds the temporary memory.
BATCH_SIZE = 1024


class Block(NamedTuple):
    """One token group of some messages: all their column indices, and each message's count."""

    columns: Array
    lengths: Array

    def sum_by_message(self, values: Array) -> Array:
        """Return, for each message, the sum of the `values` of its tokens."""
        sums, has_tokens = np.zeros(len(self.lengths)), self.lengths > 0
        starts = (self.lengths.cumsum() - self.lengths)[has_tokens]
        # In double precision, so that the order of the tokens does not change the result.
        sums[has_tokens] = np.add.reduceat(values, starts, dtype=float)
        return sums


class TokenMatrix:
    """`hashes` has the sorted hash of each column, and `lengths` a row for each token group."""

    def __init__(self, rows: tuple[list[bytes], list[bytes]]) -> None:
        """`rows` has each group's `pack_hashes` results, which are replaced by column indices."""
        self._rows = rows
        self.lengths = np.array([list(map(len, group_rows)) for group_rows in rows], int) // 4
        starts = range(0, self.lengths.shape[1], BATCH_SIZE)
        batches = [(row, slice(start, start + BATCH_SIZE)) for row in rows for start in starts]
        parts = [sort_unique(_join_rows(row[batch])) for row, batch in batches]
        self.hashes = sort_unique(np.concatenate([_join_rows([]), *parts]))
        del parts
        index = HashIndex(self.hashes)
        for row, batch in batches:
            columns = index.find_positions(_join_rows(row[batch]))
            data, offsets = columns.tobytes(), itertools.accumulate(map(len, row[batch]), initial=0)
            row[batch] = [data[start:end] for start, end in itertools.pairwise(offsets)]

    def get_block(self, group: int, indices: Array) -> Block:
        columns = _join_rows(list(map(self._rows[group].__getitem__, indices.tolist())))
        return Block(columns.astype(np.intp), self.lengths[group, indices])


class MatrixCounts:
    """The counts and totals of a `TokenMatrix`'s columns. `counts` has a row for each class."""

    def __init__(self, matrix: TokenMatrix, class_indices: Array) -> None:
        self._matrix, self._class_indices = matrix, class_indices
        self.counts = np.zeros((2, len(matrix.hashes)), np.int32)
        self.totals = [Totals(), Totals()]

    def add_messages(self, group: int, indices: Array, amounts: Array) -> None:
        """Add each of `amounts` to the counts of the tokens in that message's `group`."""
        for class_index in (HAM, SPAM):
            is_selected = (self._class_indices[indices] == class_index) & (amounts != 0)
            members, member_amounts = indices[is_selected], amounts[is_selected].astype(np.int32)
            for start in range(0, len(members), BATCH_SIZE):
                batch_amounts = member_amounts[start : start + BATCH_SIZE]
                block = self._matrix.get_block(group, members[start : start + BATCH_SIZE])
                np.add.at(
                    self.counts[class_index], block.columns, batch_amounts.repeat(block.lengths)
                )
                self.totals[group] = self.totals[group].add_messages(
                    class_index, int(batch_amounts.sum()), int(batch_amounts @ block.lengths)
                )

    def add_all(self, amounts: Array) -> None:
        """Add `amounts`, which has a row for each token group and a column for each message."""
        for group in (TEXT, HEADER):
            self.add_messages(group, np.arange(amounts.shape[1]), amounts[group])

    def count_vocabulary(self) -> int:
        return int(np.count_nonzero(self.counts[HAM] | self.counts[SPAM]))

    def encode_buckets(self) -> dict[str, bytes]:
        """Return the entries that `token_table` describes."""
        rows = np.column_stack([self._matrix.hashes, *self.counts.view(np.uint32)])
        rows = rows[self.counts.any(axis=0)].astype("<u4", copy=False)
        buckets, starts = np.unique(rows[:, 0] >> BUCKET_SHIFT, return_index=True)
        bounds = itertools.pairwise([*starts.tolist(), len(rows)])
        return {
            format_bucket_key(bucket): rows[start:end].tobytes()
            for bucket, (start, end) in zip(buckets.tolist(), bounds, strict=True)
        }


def _join_rows(rows: Sequence[bytes]) -> Array:
    return np.frombuffer(b"".join(rows), np.uint32)
