"""Additive smoothing, log-odds conversions and normalisation of log scores."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

# Mathematically equal sums of logarithms can differ by this much rounding error.
TIE_TOLERANCE = 1e-9


def smooth_probability(count: Any, total: Any, outcomes: Any, alpha: Any = 1) -> Any:
    """P = (n + alpha) / (N + alpha * |V|), for numbers or NumPy arrays."""
    return (count + alpha) / (total + alpha * outcomes)


def sigmoid(log_odds: float) -> float:
    # Either form overflows on one side only.
    if log_odds >= 0:
        return 1 / (1 + math.exp(-log_odds))
    odds = math.exp(log_odds)
    return odds / (1 + odds)


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


class Posterior(NamedTuple):
    """`best` contains one class, several in a tie, or none if every score is zero."""

    best: tuple[str, ...]
    probabilities: dict[str, float]


def compute_posterior(log_scores: Mapping[str, float]) -> Posterior:
    """Normalise joint `log_scores`, in which -inf represents a probability of zero."""
    max_score = max(log_scores.values())
    if max_score == -math.inf:
        return Posterior((), dict.fromkeys(log_scores, 0.0))
    weights = {name: math.exp(score - max_score) for name, score in log_scores.items()}
    total = sum(weights.values())
    best = tuple(name for name, score in log_scores.items() if max_score - score <= TIE_TOLERANCE)
    return Posterior(best, {name: weight / total for name, weight in weights.items()})
