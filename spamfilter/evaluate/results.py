"""The statistics of one candidate model's verdicts on the tested mail."""

from collections import Counter
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from spamfilter.evaluate import metrics
from spamfilter.evaluate.metrics import (
    Band,
    Estimate,
    Ranking,
    bootstrap_interval,
    estimate_proportion,
)
from spamfilter.evaluate.sample import Example
from spamfilter.learners.attributes import Array
from spamfilter.verdict import LABELS, Label, Outcome, Verdict

OUTCOMES: tuple[Outcome, ...] = ("ham", "unsure", "spam")


class Mistake(NamedTuple):
    """A message whose verdict is not its label."""

    source: str
    position: int
    label: Label
    verdict: Outcome
    probability: float
    score: float
    subject: str
    sender: str


class Figures(NamedTuple):
    """The first four follow the verdicts, where unsure is not spam. The rest follow the scores."""

    ham_lost: Estimate
    spam_missed: Estimate
    precision: Estimate
    recall: Estimate
    roc_error: Estimate
    missed_at_fixed_loss: Estimate
    precision_at_half: Estimate
    recall_at_half: Estimate
    mcc: Estimate


class Result(NamedTuple):
    name: str
    class_indices: Array
    scores: Array
    probabilities: Array
    ranking: Ranking
    confusion: Counter[tuple[Label, Outcome]]
    figures: Figures
    reliability: list[Band]
    mistakes: list[Mistake]
    # The part of `confusion` that is of messages which look mislabelled.
    mislabelled_confusion: Counter[tuple[Label, Outcome]]


def summarize_verdicts(
    name: str,
    tested: list[Example],
    verdicts: list[Verdict],
    mistakes: int,
    excluded_identities: Set[bytes],
) -> Result:
    """`excluded_identities` are the identities of the messages that look mislabelled."""
    class_indices = np.array([LABELS.index(example.label) for example in tested])
    scores = np.array([verdict.score for verdict in verdicts])
    probabilities = np.array([verdict.probability for verdict in verdicts])
    labels = [LABELS[class_index] for class_index in class_indices]
    confusion = Counter(zip(labels, (verdict.label for verdict in verdicts), strict=True))
    ranking = metrics.rank_scores(class_indices, scores)
    plausible_pairs = [
        (example, verdict)
        for example, verdict in zip(tested, verdicts, strict=True)
        if example.result.identity not in excluded_identities
    ]
    return Result(
        name,
        class_indices,
        scores,
        probabilities,
        ranking,
        confusion,
        _compute_figures(ranking, confusion["ham", "spam"], confusion["spam", "spam"]),
        metrics.compute_reliability(class_indices, probabilities),
        [
            item
            for label in LABELS
            for item in _find_worst_mistakes(label, plausible_pairs)[:mistakes]
        ],
        Counter(
            (label, verdict.label)
            for label, example, verdict in zip(labels, tested, verdicts, strict=True)
            if example.result.identity in excluded_identities
        ),
    )


def _compute_figures(ranking: Ranking, false_positives: int, true_positives: int) -> Figures:
    ham, spam = int(ranking.ham.sum()), int(ranking.spam.sum())
    _, false_positives_at_half, _, true_positives_at_half = metrics.count_confusion(ranking)
    at_fixed_loss = bootstrap_interval(metrics.compute_missed_at_fixed_loss, ranking)
    return Figures(
        estimate_proportion(false_positives, ham),
        estimate_proportion(spam - true_positives, spam),
        estimate_proportion(true_positives, true_positives + false_positives),
        estimate_proportion(true_positives, spam),
        bootstrap_interval(metrics.compute_roc_error, ranking),
        # With less ham the figure depends on the one highest score, which resampling cannot vary.
        at_fixed_loss if ham >= metrics.HAM_PER_LOSS else Estimate(at_fixed_loss.value),
        estimate_proportion(
            true_positives_at_half, true_positives_at_half + false_positives_at_half
        ),
        estimate_proportion(true_positives_at_half, spam),
        bootstrap_interval(metrics.compute_mcc, ranking),
    )


def create_mistake(example: Example, verdict: Verdict) -> Mistake:
    subject, sender = example.result.subject, example.result.from_header
    label = example.label
    assert label is not None
    return Mistake(example.source, example.position, label, *verdict[:3], subject, sender)


def _find_worst_mistakes(label: Label, pairs: list[tuple[Example, Verdict]]) -> list[Mistake]:
    wrong = [
        create_mistake(item, verdict)
        for item, verdict in pairs
        if item.label == label != verdict.label
    ]
    return sorted(wrong, key=lambda item: item.score, reverse=label == "ham")
