"""Search a sorted array of token hashes, with fewer cache misses than a binary search."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

_HASH_BITS, _MAX_INDEX_BITS = 32, 22
MAX_HASH = (1 << _HASH_BITS) - 1
_LINEAR_STEPS = 3


class HashIndex:
    """`hashes` is sorted and distinct. Its last element is not below any that is looked up."""

    def __init__(self, hashes: Array) -> None:
        self._hashes = hashes
        index_bits = min(_MAX_INDEX_BITS, max(len(hashes).bit_length(), 1))
        self._shift = _HASH_BITS - index_bits
        # For each value of the top bits, the position of the first hash with at least those.
        self._starts = np.zeros((1 << index_bits) + 1, np.uint32)
        np.add.at(self._starts[1:], hashes >> self._shift, np.uint32(1))
        self._starts.cumsum(out=self._starts)

    def find_positions(self, values: Array) -> Array:
        """Return the same as `hashes.searchsorted(values)`."""
        positions = self._starts.take(values >> self._shift)
        pending = np.flatnonzero(self._hashes.take(positions) < values)
        for _ in range(_LINEAR_STEPS):
            positions[pending] += 1
            pending = pending[self._hashes.take(positions[pending]) < values[pending]]
        positions[pending] = self._hashes.searchsorted(values[pending])
        return positions


def sort_unique(values: Array) -> Array:
    # np.unique hashes before it sorts, which is several times slower on this data.
    ordered = np.sort(values)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]
