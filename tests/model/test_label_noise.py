"""Mislabelled mail, and corrections. The texts are model-written."""

import pytest

from spamfilter.mail.identity import compute_identity
from spamfilter.model import sample_weights, training
from spamfilter.verdict import StoredLabel
from tests.model.helpers import (
    build_mail,
    check_counts,
    generate_separable_examples,
    generate_separable_texts,
)


@pytest.fixture
def trained_filter(make):
    spam_filter = make()
    spam_filter.learn_many(generate_separable_examples(400, 200))
    return spam_filter


def count_caught_spam(spam_filter):
    return sum(
        v.is_spam for v in spam_filter.classify_many(generate_separable_texts("spam", 100, seed=9))
    )


def compute_scores(spam_filter):
    unseen = [text for text, _ in generate_separable_examples(20, 20, seed=9)]
    return [verdict.score for verdict in spam_filter.classify_many(unseen)]


def test_mislabelled_spam_is_excluded_and_keeps_its_label(trained_filter):
    before, mislabelled = (
        count_caught_spam(trained_filter),
        generate_separable_texts("spam", 30, seed=1),
    )
    assert trained_filter.learn_many((text, "ham") for text in mislabelled).doubted == 30
    assert set(trained_filter.get_labels(map(compute_identity, mislabelled)).values()) == {
        StoredLabel("ham", excluded=True)
    }
    assert check_counts(trained_filter).excluded_counts == (30, 0)
    assert count_caught_spam(trained_filter) >= before - 2 > 90


def test_incremental_training_excludes_mislabelled_message_unless_correction(trained_filter):
    mislabelled, other = generate_separable_texts("spam", 2, seed=1)
    before = compute_scores(trained_filter)
    assert trained_filter.learn_many([(mislabelled, "ham")], correction=False).doubted == 1
    assert (compute_scores(trained_filter), trained_filter.classify(mislabelled).label) == (
        before,
        "spam",
    )
    assert trained_filter.learn(other, "ham").doubted == 0
    assert trained_filter.learn(mislabelled, "ham").corrected == 1
    assert check_counts(trained_filter).excluded_counts == (0, 0)


def test_a_correction_gets_its_verdict_from_memory_and_says_so(trained_filter):
    text = generate_separable_texts("spam", 1, seed=1)[0]
    trained_filter.learn(text, "ham")
    trained_filter.learn_many([(f"{text}, copy{number}", "spam") for number in range(5)])
    verdict = trained_filter.explain(text).verdict
    assert (verdict.label, verdict.probability < 0.5) == ("ham", True)
    assert "from memory" in verdict.reason
    (record,) = trained_filter.store.find([compute_identity(text)]).values()
    assert (record.excluded, max(record.weights)) == (False, sample_weights.MAX_WEIGHT)
    assert trained_filter.forget(text) == 1
    assert trained_filter.classify(text).is_spam


def test_a_folder_does_not_overrule_a_correction(trained_filter):
    text = generate_separable_texts("spam", 1, seed=1)[0]
    trained_filter.learn(text, "spam")
    folder = [(text, "ham") for text in [text, *generate_separable_texts("ham", 30, seed=3)]]
    assert trained_filter.learn_many(folder).overruled == 1
    assert trained_filter.get_labels([compute_identity(text)]) == {
        compute_identity(text): StoredLabel("spam", corrected=True)
    }


def test_contradictory_corrections_from_one_sender_have_limited_weight(trained_filter):
    before, notice = (
        count_caught_spam(trained_filter),
        "Hello, here is the news of this week: anyx1, anyx2, hamx9, spamx9",
    )
    for number in range(80):
        label = ("spam", "ham")[number % 2]
        trained_filter.learn(issue := build_mail(notice, "news@shop.example", number), label)
        assert trained_filter.classify(issue).label == label
    records = trained_filter.store.read_all()[1]
    for class_index in (0, 1):
        weight = sum(sum(r.weights) for r in records if r.sender and r.class_index == class_index)
        assert 0 < weight <= sample_weights.MAX_SENDER_WEIGHT
    assert count_caught_spam(trained_filter) >= before - 10


@pytest.mark.parametrize("mislabelled_count", [1, 20, 60])
def test_undoing_a_mistake_leaves_the_model_as_it_was(trained_filter, mislabelled_count):
    before, texts = (
        compute_scores(trained_filter),
        generate_separable_texts("ham", mislabelled_count, seed=1),
    )
    trained_filter.learn_many((text, "spam") for text in texts)
    assert trained_filter.forget(*texts) == mislabelled_count
    assert compute_scores(trained_filter) == before


def test_restoring_puts_labels_back(trained_filter):
    known, new = (
        generate_separable_texts("ham", 1)[0],
        generate_separable_texts("ham", 1, seed=1)[0],
    )
    identities = [compute_identity(known), compute_identity(new)]
    before = trained_filter.get_labels(identities)
    trained_filter.learn_many([(known, "spam"), (new, "spam")])
    assert (
        trained_filter.restore_labels({identity: before.get(identity) for identity in identities})
        == 2
    )
    assert trained_filter.get_labels(identities) == before
    assert check_counts(trained_filter).correction_counts == (0, 0)


def test_a_correction_to_a_large_model_defers_the_refit(trained_filter, monkeypatch):
    monkeypatch.setattr(training, "SMALL_MODEL_MESSAGES", 100)
    trained_filter.learn_many(
        (text, "spam") for text in generate_separable_texts("spam", 20, seed=1)
    )
    assert check_counts(trained_filter).changed_since_refit == (0, 20)
    trained_filter.learn_many(generate_separable_examples(1, 0, seed=1), correction=False)
    assert check_counts(trained_filter).changed_since_refit == (0, 0)


def test_ten_spam_suffice_beside_plenty_of_ham(make):
    spam_filter = make()
    spam_filter.learn_many(generate_separable_examples(300, 9))
    assert spam_filter.info().shortfall == "too little training: needs 1 more spam"
    spam_filter.learn(generate_separable_texts("spam", 1, seed=1)[0], "spam")
    assert count_caught_spam(spam_filter) > 50


def test_spam_reported_from_a_mixed_sender_leaves_its_ham_and_its_spam_apart(make):
    def build_messages(label, count, seed, sender="relay@alias.example"):
        texts = generate_separable_texts(label, count, seed)
        return [build_mail(text, sender.format(n), n) for n, text in enumerate(texts)]

    spam_filter = make()
    examples = [(raw, "ham") for raw in build_messages("ham", 60, 0)]
    for label in ("ham", "spam"):
        examples += [
            (raw, label) for raw in build_messages(label, 300, 1, f"a@{label}{{}}.example")
        ]
    spam_filter.learn_many(examples)
    for raw in build_messages("spam", 10, 2):
        spam_filter.learn(raw, "spam")
    assert all(v.score < 0 for v in spam_filter.classify_many(build_messages("ham", 20, 3)))
    assert all(v.score > 0 for v in spam_filter.classify_many(build_messages("spam", 20, 3)))
