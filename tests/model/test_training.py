import math
import random

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import MultinomialNB

from spamfilter.config import Config, TokenChoices
from spamfilter.engine import FilterEngine
from spamfilter.errors import ConfigError
from spamfilter.mail.identity import compute_identity
from spamfilter.model import training
from tests.model.helpers import check_counts, compute_scores, generate_examples, generate_texts


def test_the_textbook_model_is_scikit_learns(make):
    spam_filter, learned = make(textbook=True), generate_examples(60)[:-7]
    spam_filter.learn_many(learned[:-1])
    spam_filter.learn(*learned[-1])
    counter = CountVectorizer(analyzer=spam_filter.tokens)
    rows = counter.fit_transform(text for text, _ in learned)
    reference = MultinomialNB(alpha=1).fit(rows, [label for _, label in learned])
    unseen = [text for text, _ in generate_examples(20, seed=1)]
    expected = reference.predict_log_proba(counter.transform(unseen))
    for verdict, (ham, spam) in zip(spam_filter.classify_many(unseen), expected, strict=True):
        assert verdict.score == pytest.approx(spam - ham, abs=1e-9)
        assert verdict.probability == pytest.approx(math.exp(spam), abs=1e-9)


def test_training_twice_changes_nothing(trained):
    before = trained.store.read(None)
    assert trained.learn_many(generate_examples(300))[:3] == (0, 600, 0)
    assert trained.store.read(None) == before


def test_the_other_label_moves_a_message_and_forgetting_removes_it(trained):
    before, text = compute_scores(trained), "a unique walrus"
    assert trained.learn(text, "spam").new == 1
    assert trained.learn(text, "ham").relabelled == 1
    assert trained.classify(text).label == "ham"
    assert check_counts(trained).message_counts == (301, 300)
    assert trained.forget(text, "never learned") == 1
    assert compute_scores(trained) == before


@pytest.mark.parametrize("by_restoring", [False, True])
def test_a_folder_that_is_mislabelled_and_then_fixed_restores_the_scores(trained, by_restoring):
    before, folder = (
        compute_scores(trained),
        [text for text, label in generate_examples(300) if label == "ham"][:80],
    )
    labels = trained.get_labels(map(compute_identity, folder))
    assert trained.learn_many((text, "spam") for text in folder).relabelled == 80
    assert compute_scores(trained) != before
    if by_restoring:
        trained.restore_labels(labels)
    else:
        trained.learn_many((text, "ham") for text in folder)
    assert compute_scores(trained) == before


def test_forgetting_everything_leaves_nothing_in_the_file(trained):
    trained.learn("a secret walrus", "ham")
    trained.forget("a secret walrus", *(text for text, _ in generate_examples(300)))
    assert check_counts(trained).totals == (((0, 0), (0, 0)),) * 2
    assert trained.store.read(None)[1] == {}
    assert trained.classify("anything").label == "unsure"
    trained.close()
    with open(trained.location, "rb") as file:
        assert b"walrus" not in file.read()


def test_ham_today_and_spam_tomorrow_is_the_same_as_one_call(trained, make):
    in_two = make()
    for label in ("spam", "ham"):
        in_two.learn_many((text, label) for text in generate_texts(label, 300))
    assert compute_scores(in_two) == pytest.approx(compute_scores(trained))


def test_one_class_a_few_at_a_time_is_about_as_good(trained, make):
    slowly, learned = make(), generate_examples(300)
    slowly.learn_many(learned[:300])
    for start in range(300, 600, 30):
        slowly.learn_many(learned[start : start + 30])
    labels = [0] * 50 + [1] * 50
    assert 1 - roc_auc_score(labels, compute_scores(slowly)) <= 1.2 * (
        1 - roc_auc_score(labels, compute_scores(trained))
    )


def test_a_correction_applies_immediately_and_outlasts_a_refit(trained):
    misclassified = [
        (t, label)
        for t, label in generate_examples(40, seed=5)
        if trained.classify(t).label != label
    ]
    misclassified += [
        (generate_texts("ham", 1, seed=6)[0], "spam"),
        (generate_texts("spam", 1, seed=6)[0], "ham"),
    ]
    for text, label in misclassified[-8:]:
        trained.learn(text, label)
        assert trained.classify(text).label == label
    trained.learn_many(generate_examples(100, seed=7))
    assert all(trained.classify(text).label == label for text, label in misclassified[-2:])
    check_counts(trained)


def test_a_known_message_that_is_misclassified_can_be_corrected_once(trained):
    text = next(text for text in generate_texts("spam", 300) if not trained.classify(text).is_spam)
    assert trained.learn(text, "spam").corrected == 1
    assert trained.classify(text).is_spam
    before = trained.store.read(None)
    assert trained.learn(text, "spam").known == 1
    assert trained.store.read(None) == before


def test_the_oldest_of_a_full_class_go_first(make, monkeypatch):
    monkeypatch.setattr(training, "MAX_MESSAGES_PER_CLASS", 100)
    spam_filter, ham = make(), generate_texts("ham", 131)
    spam_filter.learn_many(generate_examples(10), correction=False)
    assert spam_filter.learn_many((text, "ham") for text in ham[:130]).dropped == 30
    assert spam_filter.learn(ham[130], "ham").dropped == 1
    assert check_counts(spam_filter).message_counts == (100, 10)
    assert spam_filter.forget(*ham[:31]) == 0


@pytest.mark.parametrize("choices", [{}, {"textbook": True}, {"stop_list": "frequent:5"}])
def test_any_run_of_changes_keeps_the_counts_exact(make, choices):
    spam_filter, rng = make(**choices), random.Random(3)
    spam_filter.learn_many(generate_examples(150))
    pool = [text for text, _ in generate_examples(170)]
    for _ in range(40):
        chosen = rng.choices(pool, k=rng.choice([1, 1, 3, 30]))
        if rng.random() < 0.3:
            spam_filter.forget(*chosen)
        else:
            spam_filter.learn_many((text, rng.choice(["ham", "spam"])) for text in chosen)
        check_counts(spam_filter)


def test_the_commonest_words_can_be_the_stop_list(make):
    spam_filter = make(stop_list="frequent:2")
    spam_filter.learn_many(
        (f"heron, walrus, {text}", label) for text, label in generate_examples(60)
    )
    assert check_counts(spam_filter).stop_words == ("heron", "walrus")
    assert [t for t in spam_filter.tokens("the heron") if ":" not in t] == ["the"]


def test_a_models_settings_bind_later_training(trained):
    with FilterEngine(trained.location, config=Config(tokens=TokenChoices(lemmas=False))) as other:
        assert "dose" in other.tokens("doses")
        with pytest.raises(ConfigError, match="another lemmas setting"):
            other.learn("doses", "spam")


def test_too_little_training_is_unsure_and_says_what_is_missing(make):
    spam_filter = make()
    spam_filter.learn_many(generate_examples(50)[:-43])
    verdict = spam_filter.classify(generate_texts("ham", 1)[0])
    assert (verdict.label, verdict.reason) == ("unsure", "too little training: needs 3 more spam")
    assert verdict.score < 0


def test_scarce_ham_makes_the_threshold_rise_with_a_warning(make):
    spam_filter = make()
    spam_filter.learn_many(
        [*generate_examples(100), *((text, "spam") for text in generate_texts("spam", 2000))]
    )
    assert not any(v.is_spam for v in spam_filter.classify_many(generate_texts("ham", 500, seed=1)))
    assert "train on more ham" in spam_filter.info().imbalance


def test_an_explanation_adds_up(trained):
    text = generate_texts("spam", 1, seed=2)[0]
    explanation = trained.explain(text)
    total = explanation.prior + sum(item.contribution for item in explanation.evidence)
    assert total == pytest.approx(explanation.log_odds)
    assert explanation.verdict == trained.classify(text)


def test_a_busy_filter_scores_the_same_and_still_sees_new_training(trained):
    before = compute_scores(trained)
    for _ in trained.classify_many(f"x{n}, y{n}, Z{n}" for n in range(20_000)):
        pass
    assert compute_scores(trained) == before
    with FilterEngine(trained.location) as other:
        other.learn("a unique walrus", "spam")
    assert trained.classify("a unique walrus").is_spam


def test_held_out_score_is_near_the_score_after_forgetting(trained):
    text = generate_texts("ham", 1, seed=4)[0] + ", walrus, heron"
    expected = trained.classify(text).score
    trained.learn(text, "spam")
    (record,) = trained.store.find([compute_identity(text)]).values()
    model = trained.load_model()
    assert model.score_held_out(record) == pytest.approx(expected, abs=0.01)
    assert model.score(record.decompress_tokens()) > expected + 0.1
