"""Running a filter over labelled mail, and summarizing its errors."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.corpus import Answer, Mail, classify, train
from sklearn.metrics import roc_auc_score

BLOCK_COUNT = 20
# A replay is scored once this many messages of each class are trained.
MIN_CLASS_COUNT = 50

# Whether a message really is spam, and the filter's answer.
type Outcome = tuple[bool, Answer]


class Trial:
    """A filter with a new model, in its own directory."""

    def __init__(self, filter_class: type, scratch_directory: Path) -> None:
        self.directory = Path(tempfile.mkdtemp(dir=scratch_directory))
        self.subject = filter_class(self.directory)

    def train(self, messages: list[Mail]) -> Trial:
        train(self.subject, self.directory, messages)
        return self

    def test(self, messages: list[Mail]) -> list[Outcome]:
        answers = classify(self.subject, self.directory, messages)
        return [(mail.is_spam, answer) for mail, answer in zip(messages, answers, strict=True)]


def replay_corpus(trial: Trial, corpus: list[Mail], as_labelled: list[Mail]) -> Iterator[Outcome]:
    """Test on each block of `corpus`, then train on it under the labels of `as_labelled`."""
    block_size, class_counts = -(-len(corpus) // BLOCK_COUNT), Counter()
    for start in range(0, len(corpus), block_size):
        block = corpus[start : start + block_size]
        if min(class_counts[False], class_counts[True]) >= MIN_CLASS_COUNT:
            yield from trial.test(block)
        trial.train(as_labelled[start : start + block_size])
        class_counts.update(mail.is_spam for mail in block)


def format_outcomes(outcomes: list[Outcome]) -> str:
    pairs = ((is_spam, answer.verdict == "spam") for is_spam, answer in outcomes)
    return format_errors(Counter(pairs))


def format_errors(counts: Counter[tuple[bool, bool]]) -> str:
    """`counts` is keyed by whether a message is spam, and whether it was classified as spam."""
    ham, spam = (counts[is_spam, True] + counts[is_spam, False] for is_spam in (False, True))
    return (
        f"false positives {counts[False, True]} of {ham}, "
        f"spam missed {counts[True, False]} of {spam}"
    )


def format_summary(outcomes: list[Outcome]) -> str:
    area = roc_auc_score([is_spam for is_spam, _ in outcomes], [a.score for _, a in outcomes])
    return f"1-ROCA {100 * (1 - area):.4f}%, {format_outcomes(outcomes)}"
