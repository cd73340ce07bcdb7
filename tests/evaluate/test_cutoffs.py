import os
import stat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from spamfilter.config import load_config
from spamfilter.errors import InputError
from spamfilter.evaluate.cutoffs import (
    choose_thresholds,
    compute_max_false_positives,
    save_thresholds,
)
from spamfilter.verdict import Cutoffs

SAVED = Cutoffs(0.4, 0.9973)


def choose_for_ham(ham, rate, present=SAVED):
    return choose_thresholds(np.append(np.zeros(len(ham)), 1), np.append(ham, 0.9), rate, present)


@given(st.integers(1, 50_000), st.sampled_from([0.000001, 0.001, 0.01, 0.2, 0.5]))
def test_losses_allowed_follow_the_binomial_law(tested, rate):
    allowed = compute_max_false_positives(tested, rate)
    assert stats.binom.cdf(allowed, tested, rate) <= 0.05
    assert stats.binom.cdf(allowed + 1, tested, rate) > 0.05


def test_the_promise_holds_on_new_mail():
    random = np.random.default_rng(0)
    # With uniform probabilities, a cut-off loses exactly the share of ham above it.
    losses = [1 - choose_for_ham(random.random(1000), 0.01).cutoffs.spam for _ in range(400)]
    assert np.mean(np.array(losses) > 0.01) <= 0.05
    assert np.median(losses) > 0.003


def test_too_little_ham_says_what_would_do():
    advice = choose_for_ham(np.full(100, 0.1), 0.001)
    assert advice.cutoffs is None
    assert "2,995" in advice.obstacle
    assert "--ham-loss 2.96%" in advice.obstacle
    assert choose_for_ham(np.full(100, 0.1), 0.0296).cutoffs
    assert choose_for_ham(np.full(2995, 0.1), 0.001).cutoffs
    assert not choose_for_ham(np.full(2994, 0.1), 0.001).cutoffs


@given(st.floats(0, 1) | st.integers(0, 40).map(lambda steps: 1 - steps * 2.0**-53))
def test_a_cutoff_lies_above_the_ham_and_is_valid(probability):
    advice = choose_for_ham(np.full(100, probability), 0.05, Cutoffs(0.8, 0.99))
    if advice.cutoffs is None:
        assert probability > 1 - 1e-15
    else:
        assert probability < advice.cutoffs.spam < 1
        assert 0.5 <= advice.cutoffs.ham <= advice.cutoffs.spam
        assert advice.ham_lost == 0


@pytest.mark.parametrize(
    "text",
    [
        "# mine é\n",
        "[cutoffs]\nspam = 0.9  # mine é\n\n[tokens]\nlemmas = false\n",
        "\ufeff# mine é\r\n[cutoffs]\r\nspam = 0.9\r\n",
        'cutoffs.spam = 0.9\nallow = ["example.org"]  # mine é\n[tokens]\nlemmas = false\n',
        'cutoffs.spam = 0.9\nallow = ["example.org"]  # mine é\ncutoffs.ham = 0.1\n',
        "cutoffs = { spam = 0.9 }  # mine é\n",
        '[[mailbox]]\npath = "Maildir"  # mine é',
    ],
)
def test_saving_keeps_the_rest_of_the_file(tmp_path, text):
    path, link = tmp_path / "config.toml", tmp_path / "link.toml"
    path.write_bytes(text.encode())
    path.chmod(0o640)
    link.symlink_to(path)
    before = load_config(str(path))
    save_thresholds(SAVED, str(link))
    assert load_config(str(path)) == before._replace(cutoffs=SAVED)
    assert "# mine é" in path.read_text("utf-8")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert sorted(tmp_path.iterdir()) == [path, link]


def test_a_new_config_file_is_private(tmp_path):
    path = tmp_path / "new" / "config.toml"
    save_thresholds(SAVED, str(path))
    assert load_config(str(path)).cutoffs == SAVED
    assert [stat.S_IMODE(item.stat().st_mode) for item in (path.parent, path)] == [0o700, 0o600]


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "config.toml")
    with pytest.raises(InputError, match="not a file that you can change"):
        save_thresholds(SAVED, str(pipe))
    assert pipe.is_fifo()
