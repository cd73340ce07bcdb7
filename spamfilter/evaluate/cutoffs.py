"""Thresholds for a chosen false positive rate, and saving them in the config file."""

import math
from decimal import ROUND_FLOOR, Context, Decimal
from typing import NamedTuple

import numpy as np
import tomlkit

from spamfilter.learners.attributes import Array
from spamfilter.model.counts import HAM, SPAM
from spamfilter.support.toml_file import edit_toml
from spamfilter.verdict import Cutoffs

# The probability that the thresholds exceed the requested rate, on mail like that tested.
RISK = 0.05
# However clean the tested ham, mail that is more likely ham than spam is never marked.
MIN_THRESHOLD = 0.5


class Advice(NamedTuple):
    """`cutoffs` is None if the mail supports none, and `obstacle` then says why."""

    ham_loss: float
    cutoffs: Cutoffs | None = None
    ham_lost: int | None = None
    spam_missed: int | None = None
    obstacle: str = ""


def choose_thresholds(
    class_indices: Array, probabilities: Array, ham_loss: float, current: Cutoffs
) -> Advice:
    ham, spam = np.sort(probabilities[class_indices == HAM]), probabilities[class_indices == SPAM]
    allowed = compute_max_false_positives(len(ham), ham_loss)
    if allowed < 0:
        needed = math.ceil(math.log(RISK) / math.log1p(-ham_loss))
        supported = math.ceil(-math.expm1(math.log(RISK) / len(ham)) * 10_000) / 100
        obstacle = (
            f"it takes {needed:,} tested ham to establish that rate; "
            f"these {len(ham):,} can establish --ham-loss {supported:g}%"
        )
        return Advice(ham_loss, obstacle=obstacle)
    cutoff = max(_round_above(float(ham[-1 - allowed])), MIN_THRESHOLD)
    if cutoff >= 1:
        return Advice(ham_loss, obstacle="too much of the ham has a probability of 1")
    cutoffs = Cutoffs(min(current.ham, cutoff), cutoff)
    return Advice(ham_loss, cutoffs, int((ham >= cutoff).sum()), int((spam < cutoff).sum()))


def compute_max_false_positives(tested: int, rate: float) -> int:
    """Return the most false positives that still show a true rate below `rate`, or -1.

    That is the largest k with P(at most k of `tested`) <= RISK, by the binomial law.
    """
    false_positives = np.arange(tested)
    steps = np.log((tested - false_positives) / (false_positives + 1) * rate / (1 - rate))
    masses = np.exp(tested * math.log1p(-rate) + np.append(0, steps.cumsum()))
    return int(np.count_nonzero(masses.cumsum() <= RISK)) - 1


def _round_above(probability: float) -> float:
    """Return a slightly higher probability that is short to write, such as 0.9973."""
    if probability >= 1:
        return 1.0
    higher = Decimal(math.nextafter(probability, 1))
    return float(1 - Context(prec=2, rounding=ROUND_FLOOR).subtract(1, higher))


def save_thresholds(cutoffs: Cutoffs, path: str) -> None:
    """Set the two values, and leave the rest of the file as the user wrote it."""
    with edit_toml(path) as document:
        document.setdefault("cutoffs", tomlkit.table()).update(ham=cutoffs.ham, spam=cutoffs.spam)
