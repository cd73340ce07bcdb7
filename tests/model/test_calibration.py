import random

import numpy as np
import pytest

from spamfilter.learners.bayes import sigmoid
from spamfilter.model.calibration import (
    SPAM_SCORE,
    Calibration,
    compute_spam_margin,
    fit_label_noise,
)

CALIBRATION = Calibration(slope=1, threshold=6, known_fraction=0.9, novelty_weight=15)


def compute_score(text_margin, header_margin, known_fraction=0.9, calibration=CALIBRATION):
    return calibration.compute_stages(text_margin, header_margin, known_fraction)[-1]


def test_a_spam_like_header_keeps_any_text_from_being_ham():
    assert compute_score(-10, 1) < 0
    assert 0 < compute_score(-20, 2) < compute_score(-10, 2) < SPAM_SCORE
    assert compute_score(-10, 2, calibration=CALIBRATION._replace(header_trust=0.5)) < 0


def test_novelty_makes_spam_unsure_but_never_ham():
    assert compute_score(6, 2) > SPAM_SCORE > compute_score(6, 2, known_fraction=0.5) > 3
    assert compute_score(-1, 1, known_fraction=0) == compute_score(-1, 1)


@pytest.mark.parametrize("margins", [(14, 1), (2, 5)])
def test_novelty_does_not_outweigh_strong_evidence(margins):
    assert compute_score(*margins, known_fraction=0) > SPAM_SCORE


@pytest.mark.parametrize("known_fraction", [0, 0.6, 0.9, 1])
def test_score_rises_continuously_with_the_text_margin(known_fraction):
    steps = np.diff([compute_score(n / 10, 1, known_fraction) for n in range(-100, 200)])
    assert 0 < steps.min() <= steps.max() < 0.12


def test_fit_recovers_the_line_and_the_noise_rates():
    rng = random.Random(0)
    margins = np.array([rng.uniform(-12, 12) for _ in range(40_000)])
    is_spam = np.array([rng.random() < sigmoid(1.2 * margin - 0.5) for margin in margins])
    is_flipped = np.array([rng.random() < (0.05 if value else 0.01) for value in is_spam])
    fitted = fit_label_noise(margins, (is_spam ^ is_flipped).astype(int))
    assert fitted[:2] == pytest.approx((1.2, -0.5), abs=0.12)
    assert fitted.noise_rates == pytest.approx((0.01, 0.05), abs=0.004)


def test_scarce_ham_raises_the_threshold():
    balanced, scarce, scarcer = (
        compute_spam_margin(np.linspace(-14, -4, ham_count), np.linspace(4, 14, 2000))
        for ham_count in (2000, 500, 100)
    )
    assert balanced < scarce < scarcer - 2


def test_threshold_follows_the_weakest_spam_but_stays_above_the_ham():
    ham_margins = np.linspace(-14, -4, 1000)
    assert compute_spam_margin(ham_margins, np.linspace(10, 20, 1000)) > 9
    assert compute_spam_margin(ham_margins, np.linspace(-10, 20, 1000)) > -4
