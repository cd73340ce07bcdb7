"""A full model's token table as NumPy arrays, which look up a batch of messages at a time."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from spamfilter.model.hash_index import MAX_HASH, HashIndex, sort_unique
from spamfilter.model.records import pack_hashes
from spamfilter.model.scoring import Model, get_log_ratio
from spamfilter.tokens.lines import TokenGroups

_ROW = np.dtype([("hash", "<u4"), ("counts", "<u8")])


class ArrayTable:
    """Gives exactly the scores of `model`, which must not be a textbook one.

    Forked workers share these pages, whereas reference counting would copy those of a dict.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        layers = [layer.table_rows for layer in (model, model.base_model) if layer]
        # The last row keeps every search within the array.
        rows = np.frombuffer(b"".join([*layers, np.array((MAX_HASH, 0), _ROW).tobytes()]), _ROW)
        order = np.argsort(rows["hash"], kind="stable")
        hashes, counts = rows["hash"][order], rows["counts"][order]
        del rows, order
        starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        self._hashes, counts = hashes[starts], np.add.reduceat(counts, starts)
        distinct_counts = sort_unique(counts)
        distinct_ratios = np.array(list(map(get_log_ratio, distinct_counts.tolist())))
        self._ratios = distinct_ratios[distinct_counts.searchsorted(counts)]
        self._has_counts = counts != 0
        self._index = HashIndex(self._hashes)

    def score_messages(self, messages: Iterable[TokenGroups]) -> Iterator[float]:
        filtered = map(self._model.state.filter_tokens, messages)
        groups = list(itertools.chain.from_iterable(map(pack_hashes, filtered)))
        hashes = np.frombuffer(b"".join(groups), np.uint32)
        rows = self._index.find_positions(hashes)
        is_known = (self._hashes.take(rows) == hashes) & self._has_counts.take(rows)
        ratios: Any = memoryview(self._ratios.take(rows) * is_known)
        bounds = list(itertools.accumulate((len(group) // 4 for group in groups), initial=0))
        known_counts = np.diff(np.append(0, is_known.cumsum())[bounds]).tolist()
        slices = [ratios[start:end] for start, end in itertools.pairwise(bounds)]
        return map(
            self._model.score_ratios,
            slices[::2],
            slices[1::2],
            known_counts[::2],
            known_counts[1::2],
        )
