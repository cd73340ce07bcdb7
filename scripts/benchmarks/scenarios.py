"""Trials of the false positives that a replay does not show: new kinds of ham, and corrections."""

import re
from collections import Counter
from pathlib import Path

from benchmarks.corpus import FILTERS, Mail, read_index, split_classes
from benchmarks.outcomes import Trial, format_outcomes
from benchmarks.users import to_example

from spamfilter import SpamFilter
from spamfilter.config import Config

_RECEIVED_FIELD = re.compile(rb"^Received:.*(?:\n[ \t].*)*\n", re.IGNORECASE | re.MULTILINE)


def run_first_contact(index: Path, scratch_directory: Path, *ham_indexes: Path) -> None:
    """Train on 3,000 messages. Test on the next 2,000's spam, and on other corpora's ham."""
    corpus = read_index(index)[-5000:]
    trained, later = corpus[: len(corpus) * 3 // 5], corpus[len(corpus) * 3 // 5 :]
    # The new ham arrives through the same server as the user's other mail.
    received = _RECEIVED_FIELD.search(split_classes(trained)[0][-1].raw)
    unfamiliar = [
        Mail((received[0] if received else b"") + mail.raw, is_spam=False)
        for ham_index in ham_indexes
        for mail in split_classes(read_index(ham_index))[0]
    ]
    for filter_class in FILTERS:
        trial = Trial(filter_class, scratch_directory).train(trained)
        outcomes = trial.test(unfamiliar + split_classes(later)[1])
        print(f"{filter_class.__name__}: {format_outcomes(outcomes)}", flush=True)


def run_list_post(index: Path, scratch_directory: Path, list_index: Path) -> None:
    """Train on 250 posts of a list. Report each of the next ten, alone, and classify 140 more."""
    ham, spam = split_classes(read_index(index))
    posts, label_counts = split_classes(read_index(list_index))[0][-400:], Counter()
    with SpamFilter(scratch_directory / "model.db", config=Config()) as spam_filter:
        spam_filter.learn_many(map(to_example, ham[-200:] + posts[:250] + spam[-30:]))
        for reported in posts[250:260]:
            spam_filter.learn(reported.raw, "spam")
            verdicts = spam_filter.classify_many(post.raw for post in posts[260:])
            label_counts.update(verdict.label for verdict in verdicts)
            spam_filter.forget(reported.raw)
    print(dict(label_counts))
