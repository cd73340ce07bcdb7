import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from spamfilter.errors import ArgumentError
from spamfilter.estimator import SpamClassifier

SMALL_TEXTS = [
    "win a free prize now",
    "cheap pills buy now",
    "see you at lunch",
    "meeting moved to monday",
]
QUERY_TEXTS = ["free pills", "lunch on monday"]


def generate_dataset(size):
    rng = np.random.default_rng(0)
    labels = (rng.random(size) < 0.3).astype(int).tolist()
    texts = [" ".join(f"w{n}" for n in rng.integers(60, size=8) + 35 * k) for k in labels]
    return texts, labels


TEXTS, LABELS = generate_dataset(120)


@pytest.mark.parametrize(
    ("spam", "ham"), [("spam", "ham"), (1, 0), (True, False), (-1, 1), ("junk", "ok"), ("a", "b")]
)
def test_any_two_labels_and_only_four_rows(spam, ham):
    model = SpamClassifier().fit(SMALL_TEXTS, [spam, spam, ham, ham])
    assert model.predict(QUERY_TEXTS).tolist() == [spam, ham]
    assert model.classes_.tolist() == sorted([spam, ham])
    probabilities = model.predict_proba(QUERY_TEXTS)
    assert model.classes_[probabilities.argmax(axis=1)].tolist() == [spam, ham]
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert model.decision_function(QUERY_TEXTS) == pytest.approx(
        np.diff(np.log(probabilities)).ravel()
    )


def test_which_label_is_spam_and_the_cutoff():
    for labels, options in (["junk", "ok"], {}), (["a", "b"], {"spam_label": "a"}):
        model = SpamClassifier(**options).fit(SMALL_TEXTS, np.repeat(labels, 2))
        assert model.filter_.classify(QUERY_TEXTS[0]).score > 0
        assert model.set_params(cutoff=1 - 1e-9).predict(QUERY_TEXTS).tolist() == [labels[1]] * 2


@pytest.mark.parametrize(
    "factory", [list, np.array, pd.DataFrame, lambda v: pd.Series(v, index=range(500, 380, -1))]
)
def test_cross_validation_on_each_kind_of_column(factory):
    pipeline = make_pipeline(SpamClassifier())
    scores = cross_val_score(pipeline, factory(TEXTS), factory(LABELS), cv=3, error_score="raise")
    assert scores.min() > 0.9


LABEL_CASES = [
    ("junk", "ok", None),
    ("junk", "ok", "junk"),
    ("spam", "ham", "spam"),
    ("spam", "valid", "spam"),
]
META_ESTIMATORS = {
    "hard voting": lambda model: VotingClassifier([("filter", model)]),
    "soft voting": lambda model: VotingClassifier([("filter", model)], voting="soft"),
    "stacking": lambda model: StackingClassifier([("filter", model)], cv=2),
    "bagging": lambda model: BaggingClassifier(model, n_estimators=2, random_state=0),
    "calibration": lambda model: CalibratedClassifierCV(model, cv=2),
}


@pytest.mark.parametrize("name", META_ESTIMATORS)
@pytest.mark.parametrize(("spam", "ham", "spam_label"), LABEL_CASES)
def test_meta_estimator_predicts_original_labels(name, spam, ham, spam_label):
    texts, labels = np.array(TEXTS, object)[:, None], np.where(LABELS, spam, ham)
    model = META_ESTIMATORS[name](SpamClassifier(spam_label=spam_label))
    assert model.fit(texts[:90], labels[:90]).score(texts[90:], labels[90:]) >= 0.9


@pytest.mark.parametrize(("spam", "ham", "spam_label"), LABEL_CASES)
def test_label_encoding_does_not_change_probabilities(spam, ham, spam_label):
    expected = SpamClassifier().fit(TEXTS[:60], LABELS[:60]).predict_proba(TEXTS)[:, 1]
    model = META_ESTIMATORS["soft voting"](SpamClassifier(spam_label=spam_label))
    model.fit(TEXTS[:60], np.where(LABELS[:60], spam, ham))
    assert model.predict_proba(TEXTS)[:, int(spam > ham)] == pytest.approx(expected)


def test_cutoff_with_encoded_labels_requires_identifiable_spam_label():
    def predict(spam_label, labels):
        model = SpamClassifier(spam_label=spam_label, cutoff=1 - 1e-9)
        return (
            META_ESTIMATORS["hard voting"](model)
            .fit(SMALL_TEXTS, np.repeat(labels, 2))
            .predict(QUERY_TEXTS)
        )

    assert predict("spam", ["spam", "ham"]).tolist() == ["ham", "ham"]
    assert predict(0, ["junk", "ok"]).tolist() == ["ok", "ok"]
    with pytest.raises(ArgumentError, match="encoded as 0 and 1"):
        predict("junk", ["junk", "ok"])
    with pytest.raises(ArgumentError, match="but the labels are"):
        SpamClassifier(spam_label="spam").fit(SMALL_TEXTS, list("aabb"))


@pytest.mark.parametrize("row_count", [2, 4, 10, 40])
def test_small_balanced_training_set_has_no_class_bias(row_count):
    texts = [f"a{index} b{index} c{index % 2}" for index in range(row_count)]
    model = SpamClassifier().fit(texts, ["ham", "spam"] * (row_count // 2))
    assert model.decision_function(["", "unknown words"]) == pytest.approx(0, abs=1e-9)
    assert model.predict(["unknown words", "c0", "c1"]).tolist() == ["ham", "ham", "spam"]


def test_a_grid_search_over_a_pipeline():
    column = make_column_transformer(("passthrough", ["text"]))
    grid = {"spamclassifier__textbook": [False, True]}
    search = GridSearchCV(make_pipeline(column, SpamClassifier()), grid, cv=2, scoring="roc_auc")
    search.fit(pd.DataFrame({"id": range(120), "text": TEXTS}), LABELS)
    assert search.cv_results_["mean_test_score"].min() > 0.95


def test_the_textbook_model_is_that_of_scikit_learn():
    actual, reference = (
        SpamClassifier(textbook=True),
        make_pipeline(CountVectorizer(), MultinomialNB()),
    )
    for model in actual, reference:
        model.fit(TEXTS[:80], LABELS[:80])
    assert actual.predict_proba(TEXTS) == pytest.approx(reference.predict_proba(TEXTS), abs=1e-6)


def test_partial_fit_accumulates_and_fit_resets():
    model = SpamClassifier().partial_fit(SMALL_TEXTS[2:], [0, 0], classes=[0, 1])
    assert model.predict(QUERY_TEXTS[1:]).tolist() == [0]
    assert model.partial_fit(SMALL_TEXTS[:2], [1, 1]).predict(QUERY_TEXTS).tolist() == [1, 0]
    assert model.fit(SMALL_TEXTS, list("aabb")).predict(QUERY_TEXTS).tolist() == ["a", "b"]


def test_pickle_is_independent_copy_and_clone_is_unfitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    model = SpamClassifier(cutoff=0.7).fit(TEXTS, LABELS)
    scores = model.decision_function(TEXTS).tolist()
    copy = pickle.loads(pickle.dumps(model))
    assert copy.decision_function(TEXTS).tolist() == scores
    copy.partial_fit(SMALL_TEXTS, [1, 1, 0, 0])
    assert model.decision_function(TEXTS).tolist() == scores
    assert set(tmp_path.rglob("*")) == before
    assert clone(model).cutoff == 0.7
    with pytest.raises(NotFittedError):
        clone(model).predict(QUERY_TEXTS)


def test_empty_cells_no_rows_and_mail():
    model = SpamClassifier().fit(pd.Series([*SMALL_TEXTS, None], dtype="string"), [1, 1, 0, 0, 0])
    assert len(set(model.decision_function(["", None, np.nan]))) == 1
    assert (model.predict([]).shape, model.predict_proba([]).shape) == ((0,), (0, 2))
    assert model.predict([b"Subject: free pills\n\nwin a prize\n"]).tolist() == [1]


@pytest.mark.parametrize(
    ("texts", "labels", "expected_error"),
    [
        (SMALL_TEXTS, [0, 1, 2, 2], "two different labels, not 3"),
        (SMALL_TEXTS, [0] * 4, "two different labels, not 1"),
        (SMALL_TEXTS, [0, 1], "4 texts and 2 labels"),
        (SMALL_TEXTS, [0, 0, None, 1], "a label is missing"),
        (SMALL_TEXTS, [0, 0, "a", "a"], "of one type"),
        ("text", [0, 0, 1, 1], "got str"),
        ([1, 2], [0, 1], "got int"),
        ([["a", "b"]] * 2, [0, 1], "one column"),
        (CountVectorizer().fit_transform(SMALL_TEXTS), [0, 0, 1, 1], "vectorised"),
    ],
)
def test_invalid_input_error_names_cause(texts, labels, expected_error):
    with pytest.raises(ArgumentError, match=expected_error):
        SpamClassifier().fit(texts, labels)


def test_a_third_label_in_a_later_batch():
    with pytest.raises(ArgumentError, match="2 is not one of the labels"):
        SpamClassifier().fit(SMALL_TEXTS, [1, 1, 0, 0]).partial_fit(["more"], [2])


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import spamfilter.estimator"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "spamfilter[sklearn]" in result.stderr.splitlines()[-1]
