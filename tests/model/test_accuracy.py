"""Seeded guards on accuracy, on the SpamAssassin corpus, with room for small changes of tokens."""

import os
import random
import string
import tarfile
from collections import Counter
from pathlib import Path

import pytest

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.learners.bayes import sigmoid
from spamfilter.model.counts import HAM, SPAM
from spamfilter.pipeline import create_records
from spamfilter.verdict import Cutoffs
from tests.conftest import SHARED
from tests.model import written_mail

ARCHIVE = SHARED / "data/spamassassin.tar.xz"


def read_corpus_files():
    """Return the corpus by file name, from $SPAMASSASSIN_CORPUS or from the shared archive."""
    if directory := os.environ.get("SPAMASSASSIN_CORPUS"):
        paths = [path for path in Path(directory).rglob("*") if path.is_file()]
        return {str(path.relative_to(directory)): path.read_bytes() for path in paths}
    if not ARCHIVE.is_file():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "no corpus: set SPAMASSASSIN_CORPUS to the directory made by scripts/get-spamassassin"
        )
    with tarfile.open(ARCHIVE) as archive:
        members = (member for member in archive if member.isfile())
        return {m.name.partition("/")[2]: archive.extractfile(m).read() for m in members}


def create_engine():
    return FilterEngine(":memory:", config=Config())


@pytest.fixture(scope="module")
def named_records():
    files = read_corpus_files()
    rows = [line.split() for line in files["index"].decode().splitlines()]
    examples = [(files[name], label) for label, name in rows]
    records = create_records(examples, create_engine().get_training_tokenizer())
    return {name: record for (_, name), record in zip(rows, records, strict=True)}


@pytest.fixture(scope="module")
def shuffled(named_records):
    return random.Random(0).sample(list(named_records.values()), len(named_records))


def train_engine(records):
    engine = create_engine()
    engine.learn_records(records, engine.get_training_tokenizer().settings)
    return engine


def count_labels(engine, token_groups):
    """Count the labels that the score alone gives, so that no sender rule hides a fault."""
    model = engine.load_model()
    return Counter(Cutoffs().get_label(sigmoid(model.score(groups))) for groups in token_groups)


def measure_spam_rates(engine, records):
    """Return the fractions of the ham, and of the spam, that are classified as spam."""
    counts = [
        count_labels(engine, (r.decompress_tokens() for r in records if r.class_index == index))
        for index in (HAM, SPAM)
    ]
    return [labels["spam"] / max(labels.total(), 1) for labels in counts]


def select_class(records, class_index):
    return [record for record in records if record.class_index == class_index]


def test_label_noise_barely_changes_the_error_rates(shuffled):
    trained, unseen = shuffled[:3000], shuffled[3000:]
    false_positive_rate, recall = measure_spam_rates(train_engine(trained), unseen)
    assert false_positive_rate <= 0.001
    assert recall >= 0.88
    mislabelled = {record.identity for record in select_class(trained, SPAM)[::15]}
    noisy = [r._replace(class_index=HAM) if r.identity in mislabelled else r for r in trained]
    noisy_false_positive_rate, noisy_recall = measure_spam_rates(train_engine(noisy), unseen)
    assert noisy_false_positive_rate <= 0.002
    assert noisy_recall >= recall - 0.04


@pytest.mark.parametrize("mislabelled_count", [0, 10])
def test_fifteen_spam_suffice_even_with_more_among_the_ham(shuffled, mislabelled_count):
    ham, spam = select_class(shuffled, HAM), select_class(shuffled, SPAM)
    mislabelled = [r._replace(class_index=HAM) for r in spam[500 : 500 + mislabelled_count]]
    engine = train_engine(ham[:500] + mislabelled + spam[:15])
    false_positive_rate, recall = measure_spam_rates(engine, ham[500:1500] + spam[15:500])
    assert false_positive_rate <= 0.002
    assert recall >= 0.45


def test_a_model_of_mailing_lists_does_not_junk_first_newsletters(named_records):
    newsletters = [record for name, record in named_records.items() if "hard-ham" in name]
    others = [record for name, record in named_records.items() if "hard-ham" not in name]
    engine = train_engine(others[-3000:])
    assert measure_spam_rates(engine, newsletters)[HAM] <= 0.04


def test_padding_with_random_strings_does_not_make_spam_ham(shuffled):
    engine, rng = train_engine(shuffled[:3000]), random.Random(0)
    padding = "".join(" " + "".join(rng.choices(string.ascii_lowercase, k=8)) for _ in range(100))
    spam = [record.decompress_tokens() for record in select_class(shuffled[3000:], SPAM)]
    labels = count_labels(engine, ((text + padding.encode(), header) for text, header in spam))
    assert labels["ham"] <= 0.02 * len(spam)
    assert labels["spam"] >= 0.6 * len(spam)


def test_one_reported_post_does_not_condemn_its_list(shuffled):
    def is_post(record):
        return "received:xent.com" in record.list_tokens()[1]

    ham = select_class(shuffled, HAM)
    posts, other_ham = list(filter(is_post, ham)), [r for r in ham if not is_post(r)]
    engine = train_engine(other_ham[:200] + posts[:250] + select_class(shuffled, SPAM)[:30])
    later_posts, labels = [post.decompress_tokens() for post in posts[260:400]], Counter()
    for post in posts[250:260]:
        settings = engine.get_training_tokenizer().settings
        engine.learn_records([post._replace(class_index=SPAM)], settings)
        labels += count_labels(engine, later_posts)
        engine.forget_identities([post.identity])
    assert labels.total() == 1400
    assert labels["spam"] <= 2
    assert labels["ham"] >= 0.98 * 1400


@pytest.fixture
def mailbox_records(shuffled):
    """A model too large for a correction to refit, whose user gets a shop's receipts."""
    receipts = [(written_mail.build_receipt(index), "ham") for index in range(8)]
    return shuffled[:2100] + create_records(receipts, create_engine().get_training_tokenizer())


@pytest.mark.parametrize(
    "forgery",
    [
        {"link_domain": "signin.example", "relay": "vps1.host.example", "result": "fail"},
        {"domain": "hearthware-billing.example"},
    ],
)
def test_reporting_a_copy_of_a_receipt_leaves_real_receipts_ham(mailbox_records, forgery):
    engine = train_engine(mailbox_records)
    engine.learn(written_mail.build_receipt(9, **forgery), "spam")
    assert engine.classify(written_mail.build_receipt(10)).probability < 0.2


def test_reported_phishing_affects_genuine_mail_about_as_a_refit_does(mailbox_records):
    phishing = [(written_mail.build_phishing(index), "spam") for index in range(40)]
    engine = train_engine(mailbox_records)
    for example in phishing[:30]:
        engine.learn(*example)
    assert engine.load_model().state.changed_since_refit == (0, 30)
    phishing_records = create_records(phishing[:30], engine.get_training_tokenizer())
    refitted = train_engine(mailbox_records + phishing_records)
    for raw in written_mail.build_first_contacts():
        verdict = engine.classify(raw)
        assert not verdict.is_spam
        assert verdict.score <= refitted.classify(raw).score + 1
    assert all(engine.classify(raw).is_spam for raw, _ in phishing[30:])
