import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler

from spamfilter.errors import SpamfilterError
from spamfilter.learners.attributes import compute_mutual_information, discretise_column
from spamfilter.learners.categorical import BruteForce, NaiveBayes
from spamfilter.learners.neighbours import NearestNeighbours
from spamfilter.learners.registry import LEARNERS

rngs = st.integers(0, 2**32).map(np.random.default_rng)
parametrize_learners = pytest.mark.parametrize("factory", LEARNERS.values())


def to_probability_matrix(predictions):
    return np.array([[p for _, p in sorted(item.probabilities.items())] for item in predictions])


@given(rngs, st.sampled_from([0.1, 1, 2.5]), st.booleans())
@settings(max_examples=40)
def test_naive_bayes_matches_scikit_learn(rng, smoothing, as_words):
    codes = rng.integers(rng.integers(1, 6, size=4), size=(rng.integers(2, 60), 4))
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in codes.T]).T
    classes = rng.choice(list("abcd"), len(codes))
    rows = codes.astype(str) if as_words else codes
    expected = CategoricalNB(alpha=smoothing).fit(codes, classes).predict_proba(codes)
    predictions = NaiveBayes(smoothing).fit(rows, classes).predict(rows)
    assert to_probability_matrix(predictions) == pytest.approx(expected, abs=1e-12)


@given(rngs, st.integers(1, 9), st.booleans(), st.booleans(), st.sampled_from([9, 50, 3001]))
@settings(max_examples=60)
def test_neighbours_match_scikit_learn(rng, k, scale, weighted, size):
    points = rng.normal(size=(size + 20, 3)) * 10.0 ** rng.integers(-3, 6, size=3) + 1000
    rows, queries, classes = points[:size], points[size - 2 :], rng.choice(list("abc"), size)
    predictions = NearestNeighbours(k, scale, weighted).fit(rows, classes).predict(queries)
    if scale:
        scaler = MinMaxScaler().fit(rows)
        rows, queries = scaler.transform(rows), scaler.transform(queries)
    weights = "distance" if weighted else "uniform"
    oracle = KNeighborsClassifier(k, weights=weights, algorithm="kd_tree").fit(rows, classes)
    assert to_probability_matrix(predictions) == pytest.approx(
        oracle.predict_proba(queries), abs=1e-7
    )


@given(rngs, st.integers(1, 7), st.booleans(), st.booleans())
@settings(max_examples=40)
def test_approximate_search_matches_exhaustive_search(rng, k, scale, weighted):
    """With ties, missing values, an outlier, and categories of few and of many values."""
    rows = rng.integers([4, 9, 3, 50], size=(900, 4)).astype(object)
    rows[:, 2:] = rows[:, 2:].astype(str)
    rows[rng.random(rows.shape) < 0.15] = None
    rows[0, 0] = 10.0 ** rng.integers(30)
    learner = NearestNeighbours(k, scale, weighted).fit(rows[:890], rng.choice(["a", "b"], 890))
    for row, prediction in zip(rows[885:], learner.predict(rows[885:]), strict=True):
        neighbours = learner.explain(row)
        fraction = sum(n["vote"] for n in neighbours if n["class"] == "a") / sum(
            n["vote"] for n in neighbours
        )
        assert prediction.probabilities["a"] == pytest.approx(fraction)


def test_rows_tied_at_kth_distance_split_vote():
    learner = NearestNeighbours(k=3).fit([[1], [2], [3], [3], [-3]], list("aabba"))
    assert learner.predict([[0]])[0].probabilities == pytest.approx({"a": 7 / 9, "b": 2 / 9})
    learner = NearestNeighbours(k=1).fit([[0.1], [0.3]], ["a", "b"])
    assert learner.predict([[0.2]])[0].note == "a tie between a and b"


def test_many_queries_cross_block_boundaries():
    rows = np.random.default_rng(0).normal(size=(2500, 2))
    classes = np.where(rows[:, 0] > rows[:, 1], "a", "b")
    predictions = NearestNeighbours(k=1).fit(rows, classes).predict(rows)
    assert [item.label for item in predictions] == classes.tolist()


@given(rngs)
@settings(max_examples=20)
def test_mutual_information_matches_scikit_learn(rng):
    tables = rng.integers(5, size=(3, 2, 4))
    expected = [mutual_info_score(None, None, contingency=t) / math.log(2) for t in tables]
    assert compute_mutual_information(tables) == pytest.approx(expected, abs=1e-12)


def test_equal_frequency_bins_isolate_frequent_value():
    column = np.arange(100).astype(object)
    assert np.bincount(discretise_column("x", column, 4).encode(column)).tolist() == [25] * 4
    for others, sizes in (range(1, 19), [980] + [2] * 9), (range(-8, 9), [2] * 4 + [981] + [2] * 4):
        column = np.array([0] * 980 + list(others), object)
        assert np.bincount(discretise_column("x", column, 10).encode(column)).tolist() == sizes


def test_missing_values_are_excluded_from_counts_and_products():
    rows = [["x", "p"], [None, "p"], ["y", "q"], ["x", "?"], ["x", "q"]]
    learner = NaiveBayes(smoothing=0).fit(rows, ["a", "a", "a", "b", None])
    assert learner.predict([["x", None]])[0].probabilities == pytest.approx({"a": 0.6, "b": 0.4})
    learner = BruteForce().fit(rows, ["a", "a", "a", "b", "b"])
    assert learner.predict([["x", None]])[0].probabilities["b"] == pytest.approx(2 / 3)


def test_spellings_of_one_value():
    learner = BruteForce().fit(
        [["Caf\xe9"], ["cafe\u0301."], ["ＣＡＦ\xc9"]], ["Yes", "yes ", "YES"]
    )
    assert learner.explain(["caf\xe9"])[-1]["probabilities"] == {"Yes": 1}


def test_brute_force_with_missing_values_counts_matching_rows():
    rng = np.random.default_rng(0)
    rows = rng.choice(["x", "y", "?"], (600, 12), p=[0.75, 0.15, 0.1])
    classes = rng.choice(["a", "b"], 600)
    for row, answer in zip(rows, BruteForce().fit(rows, classes).predict(rows), strict=True):
        agreeing = ((rows == row) | (row == "?")).all(axis=1)
        assert answer.probabilities["a"] == pytest.approx((classes[agreeing] == "a").mean())


def test_brute_force_does_not_round_numbers():
    learner = BruteForce().fit([[1], [2]], ["a", "b"])
    assert [item.label for item in learner.predict([[1.0], [1.1]])] == ["a", None]


@parametrize_learners
def test_an_unseen_value_is_reported(factory):
    learner = factory().fit([["x", "p"], ["y", "q"]] * 5, ["a", "b"] * 5, ["first", "second"])
    known, unseen = learner.predict([[" X ", "p"], ["x", "typo"]])
    assert (known.label, known.note) == ("a", "")
    assert "never seen" in unseen.note
    assert unseen.label == (None if factory is BruteForce else "a")


@parametrize_learners
def test_empty_and_constant_columns_and_no_columns_leave_the_prior(factory):
    for row in [None, "same", 3], []:
        learner = factory().fit([row] * 5, list("aaabb"))
        assert learner.predict([row])[0].probabilities == pytest.approx({"a": 0.6, "b": 0.4})
        assert learner.predict([]) == []


@pytest.mark.parametrize("name", ["naive-bayes", "network"])
def test_hundreds_of_attributes_do_not_underflow(name):
    rows = [[f"v{n}"] * 200 for n in range(60)]
    learner = LEARNERS[name]().fit(rows, ["a", "b"] * 30)
    assert learner.predict([[f"v{2 * (n % 30)}" for n in range(200)]])[0].label == "a"


@parametrize_learners
def test_invalid_rows_are_rejected(factory):
    for rows, classes in ([], []), ([["x"]], []), ([["x"], ["x", "y"]], ["a", "b"]):
        with pytest.raises(SpamfilterError):
            factory().fit(rows, classes)
    with pytest.raises(SpamfilterError, match="each row must have 1"):
        factory().fit([["x"]] * 5, ["a"] * 5).predict([["x", "y"]])
