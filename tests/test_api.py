"""What `SpamFilter` takes, and how it rejects the rest."""

import email
import email.policy
import os
import pickle

import pytest

from spamfilter import SpamFilter, SpamfilterError
from tests.conftest import CORPORA
from tests.model.helpers import generate_separable_examples, generate_separable_texts

MAIL = (CORPORA / "new/spam-phishing.eml").read_bytes()


@pytest.fixture
def in_memory():
    with SpamFilter(":memory:") as spam_filter:
        spam_filter.learn_many(generate_separable_examples(60, 60))
        yield spam_filter


def test_a_model_in_memory_makes_no_file_and_pickles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spam_filter, text = SpamFilter(":memory:"), generate_separable_texts("spam", 1, seed=1)[0]
    spam_filter.learn_many(generate_separable_examples(60, 60))
    copy = pickle.loads(pickle.dumps(spam_filter))
    assert copy.classify(text) == spam_filter.classify(text)
    copy.learn(text, "ham")
    assert (copy.info().ham, spam_filter.info().ham, os.listdir()) == (61, 60, [])


def test_public_members_are_the_documented_ones():
    members = [name for name in dir(SpamFilter(":memory:")) if not name.startswith("_")]
    page = (CORPORA.parent / "docs/python.md").read_text()
    assert [name for name in members if f"{name}(" not in page] == []


def test_cutoffs_and_the_config_file_are_arguments(model, tmp_path):
    (tmp_path / "c.toml").write_text("[cutoffs]\nham = 1e-30\n")
    ham = (CORPORA / "new/ham-list.eml").read_bytes()
    assert SpamFilter(config=tmp_path / "c.toml").classify(ham).label == "unsure"
    assert SpamFilter(cutoffs=(1e-40, 1e-30)).classify(ham).label == "spam"


def test_a_str_is_a_text_whatever_it_looks_like(in_memory):
    text = generate_separable_texts("spam", 1, seed=1)[0]
    form = f"From: bob@example.org\nSubject: Enquiry\nMessage: {text}"
    assert in_memory.classify(form).probability > 0.9
    assert not any(token.startswith("from:") for token in in_memory.tokens(form))


@pytest.mark.parametrize("policy", [email.policy.compat32, email.policy.default])
def test_a_parsed_message_is_the_same_mail_as_its_bytes(in_memory, policy):
    in_memory.learn(email.message_from_bytes(MAIL, policy=policy), "spam")
    assert in_memory.forget(bytearray(MAIL)) == 1
    assert "café" in in_memory.tokens(
        email.message_from_string("To: a@b.test\n\ncafé", policy=policy)
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda f: f.learn("text", 1),
        lambda f: f.learn("text", ["spam"]),
        lambda f: f.learn(None, "spam"),
        lambda f: f.learn_many("ab"),
        lambda f: f.learn_many(["text"]),
        lambda f: f.learn_many([("good", "ham"), None]),
        lambda f: f.classify(None),
        lambda f: f.classify(CORPORA),
        lambda f: f.classify_many("hello"),
        lambda f: f.classify_many(b"hello"),
        lambda f: f.classify_many(None),
        lambda f: list(f.classify_many([1.5])),
        lambda f: f.explain(7),
        lambda f: f.tokens([]),
        lambda f: f.forget(None),
        lambda f: SpamFilter(user="ann"),
        lambda f: SpamFilter(user=7),
        lambda f: SpamFilter(7),
        lambda f: SpamFilter("a\0b"),
        lambda f: SpamFilter(config="absent.toml"),
        lambda f: SpamFilter(config={}),
        lambda f: SpamFilter(cutoffs=(0.9, 0.1)),
        lambda f: SpamFilter(cutoffs=0.9),
    ],
)
def test_every_failure_is_a_spamfilter_error_and_changes_nothing(in_memory, call):
    before = in_memory.info()
    with pytest.raises(SpamfilterError):
        call(in_memory)
    assert in_memory.info() == before
