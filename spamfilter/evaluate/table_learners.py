"""The learners on rows of attributes, given mail: an attribute says whether a token is there."""

import math
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from spamfilter.errors import InputError
from spamfilter.learners.attributes import Array, compute_mutual_information
from spamfilter.learners.learner import Prediction
from spamfilter.learners.registry import LEARNERS
from spamfilter.model.records import Record
from spamfilter.verdict import LABELS, Outcome, Verdict

_OUTCOMES: dict[str | None, Outcome] = {"ham": "ham", "spam": "spam", None: "unsure"}


def select_informative_tokens(
    train: Sequence[Record], limit: int, stop_words: Collection[str] = ()
) -> list[str]:
    """Return the tokens whose presence has the highest mutual information with the class."""
    document_counts: list[Counter[str]] = [Counter(), Counter()]
    for record in train:
        document_counts[record.class_index].update(set().union(*record.list_tokens()))
    tokens = sorted(set().union(*document_counts).difference(stop_words))
    if not tokens:
        raise InputError("the mail has no tokens to learn from")
    present = np.array(
        [[counter.get(token, 0) for token in tokens] for counter in document_counts]
    ).T
    absent = np.bincount([record.class_index for record in train]) - present
    bits = compute_mutual_information(np.stack([present, absent], axis=1))
    return [tokens[index] for index in np.argsort(-bits, kind="stable")[:limit]]


def classify_records(
    learners: Sequence[str], tokens: list[str], train: Sequence[Record], test: Sequence[Record]
) -> Iterator[list[Verdict]]:
    train_table, test_table = _build_table(train, tokens), _build_table(test, tokens)
    labels = [LABELS[record.class_index] for record in train]
    for name in learners:
        yield list(
            map(_create_verdict, LEARNERS[name]().fit(train_table, labels).stream(test_table))
        )


def _build_table(records: Sequence[Record], tokens: list[str]) -> Array:
    columns = {token: column for column, token in enumerate(tokens)}
    table = np.zeros((len(records), len(tokens)), np.int8)
    for row, record in zip(table, records, strict=True):
        row[[columns[token] for token in columns.keys() & set().union(*record.list_tokens())]] = 1
    return table


def _create_verdict(prediction: Prediction) -> Verdict:
    """A tie, or no answer, is unsure and ranks in the middle."""
    if prediction.label is None:
        return Verdict("unsure", 0.5, 0.0)
    ham, spam = (max(prediction.probabilities[label], sys.float_info.min) for label in LABELS)
    return Verdict(_OUTCOMES[prediction.label], spam, math.log(spam) - math.log(ham))
