"""Personal models, on top of the shared one. The texts are model-written."""

import os

import pytest

from spamfilter import SpamfilterError
from spamfilter.config import Config, TokenChoices
from spamfilter.engine import FilterEngine
from spamfilter.model import personal
from spamfilter.pipeline import BatchClassifier
from tests.model.helpers import check_counts, generate_separable_examples, generate_separable_texts
from tests.model.stores.redis_server import redis_server

UNSEEN = [text for text, _ in generate_separable_examples(20, 20, seed=9)]


@pytest.fixture(params=["sqlite", "redis"])
def shared(request, tmp_path):
    def create_engine(model, user_models):
        with FilterEngine(model, config=Config(user_models=user_models)) as spam_filter:
            spam_filter.learn_many(generate_separable_examples(200, 100))
            yield spam_filter

    if request.param == "sqlite":
        yield from create_engine(tmp_path / "shared.db", str(tmp_path / "users"))
    else:
        with redis_server() as port:
            yield from create_engine(*[f"redis://127.0.0.1:{port}"] * 2)


def classify_texts(spam_filter, texts=UNSEEN):
    return list(spam_filter.classify_many(texts))


def generate_newsletters(count, seed):
    return [
        f"{text[:60]}, garden, seeds, weekly, offer"
        for text in generate_separable_texts("ham", count, seed)
    ]


def test_a_new_user_gets_the_shared_verdicts_and_a_correction_is_theirs_alone(shared):
    ann, before = shared.for_user("Ann@example.org"), classify_texts(shared)
    assert classify_texts(ann) == before
    assert ann.forget(UNSEEN[0]) == 0
    ann.learn(UNSEEN[0], "spam")
    assert shared.for_user("ann@EXAMPLE.org").classify(UNSEEN[0]).is_spam
    assert classify_texts(shared) == classify_texts(shared.for_user("bob")) == before
    after = classify_texts(ann)
    assert [verdict.label for verdict in after[1:20]] == ["ham"] * 19
    assert [v.score for v in after[20:]] == pytest.approx([v.score for v in before[20:]], abs=0.5)
    assert check_counts(ann).message_counts == (0, 1)


@pytest.mark.parametrize("batch_size", [1, 40])
def test_a_preference_that_the_shared_model_lacks_is_learned(shared, batch_size):
    ann, spam_texts = shared.for_user("ann"), generate_newsletters(40, seed=1)
    for start in range(0, 40, batch_size):
        ann.learn_many((text, "spam") for text in spam_texts[start : start + batch_size])
    later = generate_newsletters(20, seed=2)
    assert not any(verdict.label != "ham" for verdict in classify_texts(shared, later))
    assert sum(verdict.label != "ham" for verdict in classify_texts(ann, later)) >= 18
    assert not any(verdict.is_spam for verdict in classify_texts(ann)[:20])
    full_model = ann.load_model()
    assert full_model.score((" ".join(ann.tokens(later[0])).encode(), b"")) == pytest.approx(
        ann.classify(later[0]).score
    )


@pytest.mark.parametrize("name", ["", "../x", ".hidden", "a\nb", "x" * 201])
def test_a_name_that_could_not_be_a_file_is_rejected(shared, name):
    with pytest.raises(SpamfilterError, match="invalid user name"):
        shared.for_user(name)


def test_a_users_full_model_serves_without_a_shared_one_or_beside_other_settings(tmp_path):
    with FilterEngine(
        tmp_path / "ann.db", config=Config(tokens=TokenChoices(lemmas=False))
    ) as standalone:
        standalone.learn_many(generate_separable_examples(60, 60))
        expected = classify_texts(standalone)
    with FilterEngine(
        tmp_path / "shared/shared.db", config=Config(user_models=str(tmp_path))
    ) as shared:
        assert classify_texts(shared.for_user("ann")) == expected
        shared.learn_many(generate_separable_examples(60, 60, seed=1))
        assert classify_texts(shared.for_user("ann")) == expected


def test_open_model_count_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(personal, "MAX_OPEN_MODELS", 3)
    with FilterEngine(":memory:", config=Config(user_models=str(tmp_path))) as shared:
        shared.learn_many(generate_separable_examples(60, 60))
        before = len(os.listdir("/dev/fd"))
        for number in range(12):
            shared.for_user(f"user{number}").learn(UNSEEN[0], "spam")
            assert shared.for_user(f"user{number}").classify(UNSEEN[0]).is_spam
        assert len(os.listdir("/dev/fd")) <= before + 3


@pytest.mark.parametrize("user", ["ann", "bob"])
def test_batch_classifier_gives_identical_verdicts(shared, user):
    shared.for_user("ann").learn_many((text, "spam") for text in generate_newsletters(30, seed=1))
    engine, texts = shared.for_user(user), [*UNSEEN, "", "unknown", *generate_newsletters(9, 2)]
    classifier = BatchClassifier(engine.load_classifier())
    assert list(classifier.classify_many(texts)) == classify_texts(engine, texts)
    assert list(classifier.explain_many(texts)) == list(engine.explain_many(texts))
    assert list(classifier.classify_many([])) == []
