"""The map from a message's margins to its score, and its fit to the stored messages."""

import math
from typing import Any, NamedTuple

lazy import numpy as np

from spamfilter.learners.bayes import logit, sigmoid
from spamfilter.model.counts import HAM, SPAM
from spamfilter.verdict import Cutoffs
lazy from spamfilter.model.hash_index import Array

TEXT_COEFFICIENT, HEADER_COEFFICIENT = 1.1, 0.9
# A header margin above this makes the verdict at least unsure.
HEADER_SPAM_THRESHOLD = 1.5
# The score of the default spam cutoff, and the score above which more evidence may be required.
SPAM_SCORE, KNEE_SCORE = logit(Cutoffs().spam), 3.5
# For each token group, the threshold rises by up to this times the square of the novelty.
NOVELTY_COEFFICIENT = 15.5
# These bound what padding with unknown tokens gains: a limit on novelty, and the header margin
# at which novelty no longer counts.
MAX_NOVELTY, DECISIVE_HEADER_MARGIN = 0.5, 5.0

# With fewer messages of either class, the default calibration stays.
MIN_CLASS_COUNT = 5
# A positive header margin is halved at this number of ham.
HEADER_TRUST_HAM_COUNT = 100
# The precision of the prior on slope and intercept. A freer line flattens to excuse wrong labels.
PRIOR_PRECISION = (100.0, 40.0)
# Within limits, the prior slope puts PRIOR_GAP in log-odds between the classes' medians.
PRIOR_GAP, MIN_MEDIAN_GAP, MIN_PRIOR_SLOPE = 30, 11, 1.4
# How far the prior boundary moves towards the midpoint of the classes, if that is negative.
MIDPOINT_FRACTION = 0.85
# It moves half as far at this number of ham, since a few may all be of one kind.
MIDPOINT_HAM_COUNT = 200
# The prior rate of wrong labels, and its strength in messages.
PRIOR_NOISE_RATE, PRIOR_NOISE_COUNT = 0.003, 200
MAX_NOISE_RATE = 0.3
# The probability of a wrong label from which ham, and spam, is excluded. Atypical spam is common.
EXCLUSION_PROBABILITIES = (0.5, 0.9)
# The minimum margin between the ham verdict and the spam verdict.
MIN_UNSURE_WIDTH = 1.8


class Calibration(NamedTuple):
    """How two margins become a score, and which margins are too extreme for their label."""

    slope: float = 1.4
    intercept: float = 0.0
    # The factor for a positive header margin. With little ham, any unfamiliar header has one.
    header_trust: float = 1.0
    # Ham is excluded if its joint margin is above the first, and spam if below the second.
    exclusion_margins: tuple[float, float] = (1e9, -1e9)
    # The linear score that a message with no novelty needs to reach SPAM_SCORE.
    threshold: float = SPAM_SCORE
    # The median fraction of a ham's tokens that the model knew without it.
    known_fraction: float = 0.0
    # NOVELTY_COEFFICIENT in units of the linear score. With little ham all is new, so it is lower.
    novelty_weight: float = 0.0

    def get_coefficients(self, header_margin: Any) -> tuple[float, Any]:
        """Return the factors of the text's and the header's margins in the joint margin."""
        trust = 1 - (1 - self.header_trust) * (header_margin > 0)
        return TEXT_COEFFICIENT, HEADER_COEFFICIENT * trust

    def combine_margins(self, text_margin: Any, header_margin: Any) -> Any:
        text_coefficient, header_coefficient = self.get_coefficients(header_margin)
        return text_coefficient * text_margin + header_coefficient * header_margin

    def compute_stages(
        self, text_margin: float, header_margin: float, known_fraction: float
    ) -> tuple[float, float, float, float]:
        """Return the linear score, then the score after the threshold, novelty and header floor."""
        linear = self.slope * self.combine_margins(text_margin, header_margin) + self.intercept
        familiar = score = linear
        if linear > KNEE_SCORE:
            penalty = self._compute_novelty_penalty(header_margin, known_fraction)
            familiar = _apply_threshold(linear, self.threshold)
            score = _apply_threshold(linear, self.threshold + penalty)
        # A sender can pad the text at will, so the text cannot make ham of a spam-like header.
        has_floor = header_margin * self.header_trust > HEADER_SPAM_THRESHOLD
        return linear, familiar, score, max(score, sigmoid(score)) if has_floor else score

    def is_mislabeled(self, text_margin: Any, header_margin: Any, class_index: Any) -> Any:
        margin = self.combine_margins(text_margin, header_margin)
        is_wrong_ham = (class_index == HAM) & (margin > self.exclusion_margins[HAM])
        return is_wrong_ham | (class_index == SPAM) & (margin < self.exclusion_margins[SPAM])

    def _compute_novelty_penalty(self, header_margin: float, known_fraction: float) -> float:
        if known_fraction >= self.known_fraction:
            return 0
        novelty = min(1 - known_fraction / self.known_fraction, MAX_NOVELTY)
        header_evidence = max(header_margin, 0) * self.header_trust / DECISIVE_HEADER_MARGIN
        group_count = 2 if header_margin else 1
        return self.novelty_weight * group_count * novelty**2 * max(1 - header_evidence, 0)


def compute_known_fraction(known_count: Any, token_count: Any) -> Any:
    return known_count / (token_count + (token_count == 0))


def _apply_threshold(linear: float, threshold: float) -> float:
    """Map `threshold` to SPAM_SCORE, keeping the order and leaving KNEE_SCORE where it is."""
    if linear >= threshold:
        return SPAM_SCORE + (linear - threshold)
    return KNEE_SCORE + (linear - KNEE_SCORE) * (SPAM_SCORE - KNEE_SCORE) / (threshold - KNEE_SCORE)


class LabelNoiseFit(NamedTuple):
    """The line from margin to log-odds, and the rates at which ham and spam are mislabelled."""

    slope: float
    intercept: float
    noise_rates: tuple[float, float]

    def compute_margin(self, log_odds: float) -> float:
        return (log_odds - self.intercept) / self.slope

    def compute_exclusion_margins(self) -> tuple[float, float]:
        ham_rate, spam_rate = self.noise_rates
        ham_odds, spam_odds = map(logit, EXCLUSION_PROBABILITIES)
        return (
            self.compute_margin(ham_odds + math.log((1 - ham_rate) / spam_rate)),
            self.compute_margin(-spam_odds - math.log((1 - spam_rate) / ham_rate)),
        )


def fit_calibration(group_margins: Array, known_fractions: Array, y: Array) -> Calibration:
    """Fit to leave-one-out values. `group_margins` has a row for the text and for the header."""
    ham_count, spam_count = np.bincount(y, minlength=2).tolist()
    default = Calibration(header_trust=round(ham_count / (ham_count + HEADER_TRUST_HAM_COUNT), 6))
    if min(ham_count, spam_count) < MIN_CLASS_COUNT:
        return default
    margins = default.combine_margins(*group_margins)
    noise_fit = fit_label_noise(margins, y)
    calibration = default._replace(exclusion_margins=noise_fit.compute_exclusion_margins())
    is_trusted = ~calibration.is_mislabeled(group_margins[0], group_margins[1], y)
    is_ham, is_spam = is_trusted & (y == HAM), is_trusted & (y == SPAM)
    if min(is_ham.sum(), is_spam.sum()) < MIN_CLASS_COUNT:
        return default
    spam_margin = compute_spam_margin(margins[is_ham], margins[is_spam])
    boundary = min(noise_fit.compute_margin(0), spam_margin - MIN_UNSURE_WIDTH)
    slope = max(1.0, SPAM_SCORE / (spam_margin - boundary))
    return calibration._replace(
        slope=slope,
        intercept=-slope * boundary,
        threshold=slope * (spam_margin - boundary),
        known_fraction=float(np.median(known_fractions[is_ham])),
        novelty_weight=slope * NOVELTY_COEFFICIENT * default.header_trust,
    )


def fit_label_noise(margins: Array, y: Array) -> LabelNoiseFit:
    """Fit a logistic regression by EM, with the two rates of wrong labels as further unknowns."""
    inputs = np.column_stack([margins, np.ones(len(y))])
    ham_count = int((y == HAM).sum())
    # Having stored more spam than ham is no reason to suspect the next message.
    class_weights = np.where(y, min(1, ham_count / y.sum()), 1)
    # Plain texts have no header and so narrower margins, which a steeper line makes up for.
    ham_median, spam_median = (float(np.median(margins[y == label])) for label in (HAM, SPAM))
    slope = max(MIN_PRIOR_SLOPE, PRIOR_GAP / max(spam_median - ham_median, MIN_MEDIAN_GAP))
    # With little spam all margins are low, also those of spam among the ham, so the line follows.
    midpoint = min((ham_median + spam_median) / 2, 0)
    boundary = MIDPOINT_FRACTION * midpoint * ham_count / (ham_count + MIDPOINT_HAM_COUNT)
    prior, precision = np.array([slope, -slope * boundary]), np.diag(PRIOR_PRECISION)
    line, rates = prior.copy(), np.full(2, PRIOR_NOISE_RATE)
    for _ in range(20):
        predicted = (1 + np.tanh(inputs @ line / 2)) / 2
        if_spam = predicted * np.where(y, 1 - rates[SPAM], rates[SPAM])
        if_ham = (1 - predicted) * np.where(y, rates[HAM], 1 - rates[HAM])
        posterior = if_spam / (if_spam + if_ham)
        wrong_counts = np.array([(1 - posterior) @ y, posterior @ (1 - y)])
        true_counts = np.array([(1 - posterior).sum(), posterior.sum()])
        wrong_counts += PRIOR_NOISE_RATE * PRIOR_NOISE_COUNT
        rates = (wrong_counts / (true_counts + PRIOR_NOISE_COUNT)).clip(max=MAX_NOISE_RATE)
        gradient = inputs.T @ (class_weights * (posterior - predicted)) + precision @ (prior - line)
        hessian = (inputs.T * (class_weights * predicted * (1 - predicted))) @ inputs + precision
        step = np.linalg.solve(hessian, gradient)
        line += step / max(1, 2 * math.hypot(*step))  # Newton's full step can overshoot.
        if abs(step).max() < 1e-3:
            break
    return LabelNoiseFit(max(float(line[0]), 0.1), float(line[1]), tuple(rates.tolist()))


def compute_spam_margin(ham_margins: Array, spam_margins: Array) -> float:
    """Return the joint margin from which a message is spam, given those of the stored messages.

    Stored ham says little about ham of a new kind, which can score anywhere between the classes.
    So the threshold lies near the weakest spam, and any gap below it is spent on safety. The
    constants were fitted on the trials in scripts/accuracy.
    """
    spam_surplus = max(math.log(len(spam_margins) / len(ham_margins)), 0)
    imbalance = 7 * spam_surplus**2 / math.sqrt(len(ham_margins))
    margin = 0.83 + 0.8 * np.percentile(spam_margins, 5) + imbalance
    # Where the classes overlap, the weakest spam lies among the ham.
    return float(max(margin, np.percentile(ham_margins, 99) + 1))
