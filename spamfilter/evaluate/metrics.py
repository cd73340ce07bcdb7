"""Figures of merit, each with a 95% confidence interval."""

import itertools
import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from spamfilter.learners.attributes import Array
from spamfilter.model.counts import HAM, SPAM

# The customary point at which filters are compared: one false positive in this many ham, or 0.1%.
HAM_PER_LOSS = 1000
RESAMPLES = 1000
RELIABILITY_EDGES = (0, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999, 1)
_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """None stands for a value that the sample cannot determine."""

    value: float | None
    low: float | None = None
    high: float | None = None


class Band(NamedTuple):
    """The messages with a probability from `start` up to `end`, and how many of them were spam."""

    start: float
    end: float
    messages: int
    predicted: float
    spam: Estimate


class Ranking(NamedTuple):
    """The numbers of ham and of spam at each step of rising score.

    The steps from `above_half` on have a probability above 0.5.
    """

    ham: Array
    spam: Array
    above_half: int


def estimate_proportion(count: int, total: int) -> Estimate:
    """With Wilson's interval, which holds up when the count is small or zero."""
    if not total:
        return Estimate(None)
    centre = count + _Z**2 / 2
    spread = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    low, high = ((centre + sign * spread) / (total + _Z**2) for sign in (-1, 1))
    return Estimate(count / total, low if count else 0.0, high if count < total else 1.0)


def rank_scores(class_indices: Array, scores: Array) -> Ranking:
    levels, level_indices = np.unique(scores, return_inverse=True)
    ham, spam = (
        np.bincount(level_indices[class_indices == s], minlength=len(levels)) for s in (HAM, SPAM)
    )
    # Neighbouring scores of one class make one step: no figure changes, and resampling is quick.
    class_sign = np.sign(spam) - np.sign(ham)
    changes = (np.diff(class_sign) != 0) | (class_sign[1:] == 0) | np.diff(levels > 0)
    starts = np.flatnonzero(np.append(True, changes))
    above_half = int(np.count_nonzero(levels[starts] <= 0))
    return Ranking(np.add.reduceat(ham, starts), np.add.reduceat(spam, starts), above_half)


def compute_roc_error(ranking: Ranking) -> float:
    """1-ROCA: how often a ham outscores a spam, where a tie counts half."""
    ham, spam, _ = ranking
    return float(ham @ (spam.cumsum() - spam / 2) / (ham.sum() * spam.sum()))


def compute_roc_curve(ranking: Ranking) -> tuple[Array, Array]:
    """Return the false positive and false negative rates as the threshold falls."""
    ham, spam = (np.append(0, counts[::-1].cumsum()) for counts in (ranking.ham, ranking.spam))
    return ham / ham[-1], 1 - spam / spam[-1]


def compute_missed_at_fixed_loss(ranking: Ranking) -> float:
    false_positives, false_negatives = compute_roc_curve(ranking)
    return float(false_negatives[false_positives <= 1 / HAM_PER_LOSS][-1])


def compute_mcc(ranking: Ranking) -> float:
    """Matthews' correlation, if what has a probability above 0.5 is called spam."""
    true_negatives, false_positives, false_negatives, true_positives = count_confusion(ranking)
    margins = (
        (true_negatives + false_positives)
        * (false_negatives + true_positives)
        * (true_negatives + false_negatives)
        * (false_positives + true_positives)
    )
    return (
        (true_negatives * true_positives - false_positives * false_negatives) / math.sqrt(margins)
        if margins
        else 0.0
    )


def count_confusion(ranking: Ranking) -> list[int]:
    """Return the confusion matrix at a probability of 0.5, as TN, FP, FN, TP."""
    ham, spam, cut = ranking
    return [int(part.sum()) for part in (ham[:cut], ham[cut:], spam[:cut], spam[cut:])]


def bootstrap_interval(measure: Callable[[Ranking], float], ranking: Ranking) -> Estimate:
    """With the percentile interval from resampling each class, the same on every run."""
    random = np.random.default_rng(0)

    def resample_counts(counts: Array) -> Array:
        return random.multinomial(counts.sum(), counts / counts.sum())

    values = [
        measure(
            Ranking(resample_counts(ranking.ham), resample_counts(ranking.spam), ranking.above_half)
        )
        for _ in range(RESAMPLES)
    ]
    low, high = np.quantile(values, [0.025, 0.975]).tolist()
    # Where there is no mistake to resample, an interval of no width would claim certainty.
    return Estimate(measure(ranking), low, high) if low < high else Estimate(measure(ranking))


def compute_reliability(class_indices: Array, probabilities: Array) -> list[Band]:
    band_indices = np.digitize(probabilities, RELIABILITY_EDGES[1:-1])
    bands = []
    for index, (start, end) in enumerate(itertools.pairwise(RELIABILITY_EDGES)):
        within = band_indices == index
        if size := int(within.sum()):
            spam = estimate_proportion(int(class_indices[within].sum()), size)
            bands.append(Band(start, end, size, float(probabilities[within].mean()), spam))
    return bands
