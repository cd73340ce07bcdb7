import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference
from sklearn.feature_selection import mutual_info_classif

from spamfilter.evaluate import metrics, table_learners
from spamfilter.evaluate.report import describe_rates, format_percent
from spamfilter.model.records import Record

# Few distinct values, so that ties are common.
scores_of_a_class = st.lists(st.integers(-6, 6), min_size=1, max_size=40)


def generate_overlapping_scores(ham, spam, seed=0):
    class_indices = np.repeat([0, 1], [ham, spam])
    return class_indices, np.random.default_rng(seed).normal(3 * class_indices - 1.5).round(2)


def compute_reference_miss_rate(class_indices, scores):
    false_positives, true_positives, _ = reference.roc_curve(
        class_indices, scores, drop_intermediate=False
    )
    return 1 - true_positives[false_positives <= 0.001].max()


@settings(max_examples=60)
@given(scores_of_a_class, scores_of_a_class)
def test_figures_equal_scikit_learns(ham, spam):
    class_indices, scores = np.repeat([0, 1], [len(ham), len(spam)]), np.array(ham + spam, float)
    ranking = metrics.rank_scores(class_indices, scores)
    assert metrics.compute_roc_error(ranking) == pytest.approx(
        1 - reference.roc_auc_score(class_indices, scores)
    )
    assert metrics.compute_mcc(ranking) == pytest.approx(
        reference.matthews_corrcoef(class_indices, scores > 0)
    )
    assert (
        metrics.count_confusion(ranking)
        == reference.confusion_matrix(class_indices, scores > 0).ravel().tolist()
    )
    assert metrics.compute_missed_at_fixed_loss(ranking) == pytest.approx(
        compute_reference_miss_rate(class_indices, scores)
    )


@pytest.mark.parametrize("ham", [999, 1000, 3000, 7500])
def test_spam_missed_at_a_fixed_loss_of_ham(ham):
    class_indices, scores = generate_overlapping_scores(ham, 800)
    measured = metrics.compute_missed_at_fixed_loss(metrics.rank_scores(class_indices, scores))
    assert measured == pytest.approx(compute_reference_miss_rate(class_indices, scores))


@pytest.mark.parametrize(("count", "total"), [(0, 1), (0, 70), (3, 70), (70, 70), (9, 12000)])
def test_a_share_has_wilsons_interval(count, total):
    interval = stats.binomtest(count, total).proportion_ci(method="wilson")
    assert metrics.estimate_proportion(count, total) == pytest.approx((count / total, *interval))


def test_a_share_of_nothing_is_unknown():
    assert metrics.estimate_proportion(0, 0) == (None, None, None)


def test_the_bootstrap_agrees_with_resampling_the_messages_themselves():
    class_indices, scores = generate_overlapping_scores(400, 300)

    def compute_roc_error(ham, spam):
        return stats.mannwhitneyu(ham, spam).statistic / (len(ham) * len(spam))

    expected = stats.bootstrap(
        (scores[class_indices == 0], scores[class_indices == 1]),
        compute_roc_error,
        n_resamples=500,
        method="percentile",
        random_state=0,
    ).confidence_interval
    _, low, high = metrics.bootstrap_interval(
        metrics.compute_roc_error, metrics.rank_scores(class_indices, scores)
    )
    assert (low, high) == pytest.approx(expected, abs=0.003)


def test_no_mistakes_is_not_reported_as_certainty():
    ranking = metrics.rank_scores(np.array([0, 0, 1, 1]), np.array([-2.0, -1, 1, 2]))
    assert metrics.bootstrap_interval(metrics.compute_roc_error, ranking) == (0, None, None)


def test_reliability_takes_in_both_ends():
    bands = metrics.compute_reliability(np.array([0, 1, 0, 1, 1]), np.array([0, 0.5, 0.6, 1, 1]))
    assert [(b.start, b.messages, b.predicted, b.spam.value) for b in bands] == [
        (0, 1, 0, 0),
        (0.5, 2, 0.55, 0.5),
        (0.999, 2, 1, 1),
    ]


def test_attributes_are_the_tokens_of_highest_mutual_information():
    random = np.random.default_rng(0)
    class_indices = random.integers(2, size=300)
    table = random.random((300, 30)) < random.random((2, 30))[class_indices]
    # Each token is there twice, which must count as once.
    records = [
        Record(b"", class_index, " ".join(f"t{n} t{n}" for n in np.flatnonzero(row)).encode())
        for row, class_index in zip(table, class_indices, strict=True)
    ]
    best = [
        f"t{n}"
        for n in np.argsort(-mutual_info_classif(table, class_indices, discrete_features=True))
    ]
    assert table_learners.select_informative_tokens(records, 10) == best[:10]
    assert table_learners.select_informative_tokens(records, 10, stop_words=best[:1]) == best[1:11]


@pytest.mark.parametrize(
    ("share", "shown"),
    [(0, "0%"), (1, "100%"), (0.4242, "42.4%"), (0.00002, "0.0020%"), (0.99996, "99.9960%")],
)
def test_a_rare_event_never_shows_as_none(share, shown):
    assert format_percent(share) == shown


def test_rates_are_described_in_round_numbers():
    expected = "about 9 in 10 spam caught; about 1 good message in 2,000 sent to Junk"
    assert describe_rates(91, 100, 1, 2100) == expected
    assert (
        describe_rates(5, 5, 0, 40) == "all of 5 spam caught; none of 40 good messages sent to Junk"
    )
