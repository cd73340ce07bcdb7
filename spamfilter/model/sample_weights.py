"""Margin-based sample weights: how many times a stored message is counted.

The refit and the incremental update both take their weights from these functions, which accept
numbers or NumPy arrays.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from spamfilter.model.counts import COUNT_SCALE, HAM, HEADER, SPAM, Pair


class WeightCurve(NamedTuple):
    """A token group gets half of `max_weight` if its margin towards its label is the target."""

    max_weight: int
    target_margin: float


# A low maximum, so that one mislabelled message cannot condemn all similar mail.
MAX_WEIGHT = 5
HAM_CURVE, SPAM_CURVE = WeightCurve(MAX_WEIGHT, 3.0), WeightCurve(MAX_WEIGHT, 2.0)
# For spam added between refits, which has no ham after it to correct an overshoot.
INCREMENTAL_SPAM_CURVE = WeightCurve(3, 1.5)
# In units of 1/COUNT_SCALE. With none, the model would not know which tokens are ordinary.
BASE_WEIGHT = 1
# The limit on the sum of one sender's weights in one class, text and header together.
MAX_SENDER_WEIGHT = 60


def compute_margin(log_odds: Any, token_count: Any) -> Any:
    """Normalize `log_odds`: tokens are correlated, so evidence grows as the root of their count."""
    return log_odds / (token_count + 1) ** 0.5 * (token_count > 0)


def compute_sample_weight(
    margin: Any,
    class_index: Any,
    group: int,
    sender_ham_count: Any,
    spam_curve: WeightCurve = SPAM_CURVE,
    math_module: Any = math,
) -> Any:
    """Return round(max_weight * sigmoid(target_margin - m)); m is `margin` signed by the class.

    Spam from a sender with `sender_ham_count` stored ham shares its header with that ham. Its
    target is lowered by the sender's log-odds, or a few reports would condemn the ham as well.
    """
    is_spam, is_ham = class_index, 1 - class_index
    spam_target = spam_curve.target_margin - (group == HEADER) * math_module.log1p(sender_ham_count)
    deficit = is_spam * (spam_target - margin) + is_ham * (HAM_CURVE.target_margin + margin)
    max_weight = is_spam * spam_curve.max_weight + is_ham * HAM_CURVE.max_weight
    return (max_weight * (1 + math_module.tanh(deficit / 2)) / 2 + 0.5) // 1


def limit_sender_weights(weights: Pair, sender_weight: int) -> Pair:
    """Return `weights`, or zeros if they would take `sender_weight` past MAX_SENDER_WEIGHT."""
    return weights if sender_weight + sum(weights) <= MAX_SENDER_WEIGHT else (0, 0)


def scale_weight(weight: Any, token_count: Any, *, textbook: bool = False) -> Any:
    """Return what a group with this sample weight adds to the count of each of its tokens."""
    return weight * COUNT_SCALE + (0 if textbook else BASE_WEIGHT * (token_count > 0))


def interleave_classes(class_indices: Sequence[int]) -> list[int]:
    """Return indices that spread each class evenly over the sequence, oldest first.

    Weighting all the ham and then all the spam would bias later ham towards spam.
    """
    positions = {}
    for class_index in (HAM, SPAM):
        members = [index for index, value in enumerate(class_indices) if value == class_index]
        for rank, index in enumerate(members):
            positions[index] = (rank + 0.5) / len(members)
    return sorted(positions, key=positions.__getitem__)
