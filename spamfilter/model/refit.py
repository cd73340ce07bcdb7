"""A refit: new sample weights for all stored messages, excluding the probably mislabelled."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spamfilter.model.calibration import Calibration, compute_known_fraction, fit_calibration
from spamfilter.model.counts import COUNT_SCALE, HAM, HEADER, SPAM, TEXT, compute_log_ratio
from spamfilter.model.hash_index import Array
from spamfilter.model.records import Record
from spamfilter.model.sample_weights import (
    compute_margin,
    compute_sample_weight,
    interleave_classes,
    limit_sender_weights,
    scale_weight,
)
from spamfilter.model.scoring import Model
from spamfilter.model.token_matrix import MatrixCounts, TokenMatrix
from spamfilter.model.token_table import unpack_counts

# Messages are weighted in blocks of 1/BLOCK_DIVISOR of those before them.
BLOCK_DIVISOR, MAX_BLOCK_SIZE = 64, 256
# The last round is skipped if it would exclude or readmit at most this fraction of the messages.
MIN_CHANGED_FRACTION = 0.001
GROUPS = (TEXT, HEADER)


class RefitResult(NamedTuple):
    """Each message's two weights and whether it is excluded, and the calibration for them."""

    weights: list[list[int]]
    excluded: list[bool]
    calibration: Calibration


def fit_weights(
    records: Sequence[Record], matrix: TokenMatrix, shared: Model | None
) -> RefitResult:
    """Weight `records`, whose tokens are in `matrix`, alone or on top of a `shared` model."""
    class_indices = np.array([record.class_index for record in records], int)
    senders = np.array([record.sender for record in records], int)
    can_exclude = np.array([not record.corrected for record in records], bool)
    # Shuffled, so that mislabelled copies of a spam do not follow, and outweigh, all the others.
    shuffled = np.array(sorted(range(len(records)), key=lambda i: records[i].identity), int)
    by_age = np.array(interleave_classes(class_indices.tolist()), int)
    excluded = np.zeros(len(records), bool)
    for round_index, order in enumerate((shuffled, by_age, by_age)):
        learner = _Learner(matrix, class_indices, excluded, shared)
        learner.assign_weights(order[~excluded[order]], senders)
        margins, known_fractions = learner.score_leave_one_out()
        calibration = fit_calibration(
            margins[:, by_age], known_fractions[by_age], class_indices[by_age]
        )
        suspected = can_exclude & calibration.is_mislabeled(
            margins[TEXT], margins[HEADER], class_indices
        )
        has_converged = (suspected != excluded).sum() <= MIN_CHANGED_FRACTION * len(records)
        if round_index == 2 or (round_index == 1 and has_converged):
            break
        excluded = suspected
    return RefitResult(learner.weights.T.tolist(), excluded.tolist(), calibration)


class _Learner:
    """One round. It starts with the base weight of every message that is not `excluded`."""

    def __init__(
        self, matrix: TokenMatrix, class_indices: Array, excluded: Array, shared: Model | None
    ) -> None:
        self._matrix, self._class_indices = matrix, class_indices
        self.weights = np.zeros(matrix.lengths.shape, np.int32)
        # What each message's groups currently add to the counts of their tokens.
        self._amounts = scale_weight(self.weights, matrix.lengths).astype(np.int32) * ~excluded
        self._model = MatrixCounts(matrix, class_indices)
        self._model.add_all(self._amounts)
        self._vocabulary = self._model.count_vocabulary()
        if shared:
            packed = shared.get_packed_counts(matrix.hashes.tolist())
            self._model.counts += (
                np.array(list(map(unpack_counts, packed)), np.int32).reshape(-1, 2).T
            )
            self._model.totals = [
                own.add_totals(other)
                for own, other in zip(self._model.totals, shared.state.totals, strict=True)
            ]
            self._vocabulary += shared.state.vocabulary

    def assign_weights(self, order: Array, senders: Array) -> None:
        """Weight the messages in `order`, each by its margins under the weights before it."""
        ham_counts = Counter(senders[order[self._class_indices[order] == HAM]].tolist())
        ham_counts[0] = 0
        sender_ham_counts = np.array([ham_counts.get(sender, 0) for sender in senders.tolist()])
        sender_weights = Counter[tuple[int, int]]()
        for indices in _split_into_blocks(order):
            classes = self._class_indices[indices]
            for group in GROUPS:
                margins, _ = self._score_block(group, indices)
                weights = compute_sample_weight(
                    margins, classes, group, sender_ham_counts[indices], math_module=np
                )
                self.weights[group, indices] = weights * (self._matrix.lengths[group, indices] > 0)
            weighted = indices[self.weights[:, indices].any(axis=0)]
            self._limit_senders(weighted[senders[weighted] != 0], senders, sender_weights)
            for group in GROUPS if len(weighted) else ():
                amounts = self.weights[group, weighted] * COUNT_SCALE
                self._amounts[group, weighted] += amounts
                self._model.add_messages(group, weighted, amounts)

    def score_leave_one_out(self) -> tuple[Array, Array]:
        """Return each message's margins and known fraction, in a model trained without it."""
        margins, known_counts = np.zeros((2, *self.weights.shape))
        for start in range(0, len(self._class_indices), MAX_BLOCK_SIZE):
            indices = np.arange(start, min(start + MAX_BLOCK_SIZE, len(self._class_indices)))
            for group in GROUPS:
                margins[group, indices], known_counts[group, indices] = self._score_block(
                    group, indices
                )
        token_counts = self._matrix.lengths.sum(axis=0)
        return margins, compute_known_fraction(known_counts.sum(axis=0), token_counts)

    def _limit_senders(
        self, indices: Array, senders: Array, sender_weights: Counter[tuple[int, int]]
    ) -> None:
        keys = zip(senders[indices].tolist(), self._class_indices[indices].tolist(), strict=True)
        burst_counts, rows = Counter[tuple[int, int]](), []
        for key, (text, header) in zip(keys, self.weights[:, indices].T.tolist(), strict=True):
            # A block is scored before any of it is counted. One at a time, a sender's first
            # message would lower the weights of the next, and this approximates that.
            burst_counts[key] += 1
            weights = text // burst_counts[key], header // burst_counts[key]
            rows.append(limit_sender_weights(weights, sender_weights[key]))
            sender_weights[key] += sum(rows[-1])
        self.weights[:, indices] = np.array(rows, np.int32).reshape(-1, 2).T

    def _score_block(self, group: int, indices: Array) -> tuple[Array, Array]:
        """Return the margins and the known token counts, each without the message's own counts."""
        block, totals = self._matrix.get_block(group, indices), self._model.totals[group]
        amounts, class_indices, counts = (
            self._amounts[group, indices],
            self._class_indices[indices],
            [],
        )
        for class_index in (HAM, SPAM):
            own = amounts * (class_indices == class_index)
            class_counts = self._model.counts[class_index].take(block.columns)
            class_counts -= own.repeat(block.lengths)
            counts.append(class_counts.astype(np.float32))
            totals = totals.add_messages(class_index, -own.astype(int), -own * block.lengths)
        ratio_sums = block.sum_by_message(compute_log_ratio(counts[HAM], counts[SPAM], np.log))
        known_counts = block.sum_by_message(counts[HAM] + counts[SPAM] > 0)
        vocabulary = self._vocabulary - (block.lengths - known_counts) * (amounts > 0)
        log_odds = totals.compute_log_odds(ratio_sums, known_counts, vocabulary, np.log)
        return compute_margin(log_odds, block.lengths), known_counts


def _split_into_blocks(order: Array) -> Iterator[Array]:
    start = 0
    while start < len(order):
        size = min(1 + start // BLOCK_DIVISOR, MAX_BLOCK_SIZE)
        yield order[start : start + size]
        start += size
