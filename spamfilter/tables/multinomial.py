"""Multinomial Naive Bayes: the spam filter's textbook model, for texts of any classes."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import count

import numpy as np

from spamfilter.config import TokenChoices
from spamfilter.errors import InputError
from spamfilter.learners.attributes import (
    Array,
    Attribute,
    Value,
    build_contingency_table,
    estimate_conditional,
    safe_log,
)
from spamfilter.learners.learner import ExplanationRow, Learner, validate_parameters
from spamfilter.mail.message import Message
from spamfilter.tokens.settings import resolve_settings
from spamfilter.tokens.tokenizer import Tokenizer


@dataclass
class Multinomial(Learner):
    """score(c) = P(c) * P(word | c) for each word occurrence. Unseen words are ignored.

    Every attribute is a text. The parameters after `smoothing` are those of `spamfilter train`.
    """

    smoothing: float = 1
    lemmas: bool | None = None
    stop_list: str | None = None
    language: str | None = None

    def __post_init__(self) -> None:
        # Cache tokenised texts, as cross-validation trains on each text many times.
        self._word_ids: dict[str, int] = defaultdict(count().__next__)
        self._encoded_texts: dict[tuple[Value, ...], Array] = {}

    def get_top_words(self, limit: int) -> list[ExplanationRow]:
        """Return the prior and P(word | class) for `limit` words per class (0 for all)."""
        explanation = [self._build_factor_row("prior", self._prior)]
        for label, column in zip(self.target.values, self._table.T, strict=True):
            for index in np.argsort(-column, kind="stable")[: limit or None]:
                word = self._vocabulary[index]
                factor_row = self._build_factor_row(f"{label}: {word}", self._table[index])
                explanation.append(factor_row | {"class": label, "word": word})
        return explanation

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        choices = TokenChoices(self.lemmas, self.stop_list, self.language, textbook=True)
        return Tokenizer(resolve_settings(choices))

    def _tokenize_row(self, row: Iterable[Value]) -> Collection[str]:
        return self._tokenizer(Message(texts=[cell for cell in row if isinstance(cell, str)]))

    def _fit(self, columns: Array, classes: Array) -> None:
        validate_parameters(self.smoothing)
        texts = list(map(tuple, columns.T.tolist()))
        for text in texts:
            if text not in self._encoded_texts:
                ids = map(self._word_ids.__getitem__, self._tokenize_row(text))
                self._encoded_texts[text] = np.fromiter(ids, np.int32)
        rows, word_ids = _flatten_occurrences([self._encoded_texts[text] for text in texts])
        words = Attribute("words", tuple(self._word_ids))
        counts = build_contingency_table([self.target, words], [classes[rows], word_ids])
        totals = counts.sum(axis=0)
        by_frequency = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        vocabulary_ids = by_frequency[self._tokenizer.settings.frequent_word_count :]
        if not len(vocabulary_ids):
            raise InputError(f"there are no words to learn from in {', '.join(self.names)}")
        self._vocabulary = [words.values[word_id] for word_id in vocabulary_ids.tolist()]
        self._indices = {word: index for index, word in enumerate(self._vocabulary)}
        self._prior = estimate_conditional(np.bincount(classes), 0)
        self._table = estimate_conditional(counts[:, vocabulary_ids], self.smoothing).T

    def _score(self, columns: Array) -> tuple[Array, dict[int, str]]:
        known = (
            filter(self._indices.__contains__, self._tokenize_row(t)) for t in columns.T.tolist()
        )
        by_text = [np.fromiter(map(self._indices.__getitem__, words), np.int32) for words in known]
        rows, word_indices = _flatten_occurrences(by_text)
        sums = [
            np.bincount(rows, logs[word_indices], len(by_text)) for logs in safe_log(self._table.T)
        ]
        empty_rows = (row for row, values in enumerate(by_text) if not len(values))
        notes = dict.fromkeys(empty_rows, "no known word, so the prior decides")
        return safe_log(self._prior) + np.array(sums).T, notes

    def _explain(self, columns: Array) -> list[ExplanationRow]:
        explanation, logs = [self._build_factor_row("prior", self._prior)], safe_log(self._prior)
        for word, occurrences in Counter(self._tokenize_row(columns[:, 0])).items():
            if word in self._indices:
                by_class = self._table[self._indices[word]]
                factor_row = self._build_factor_row(
                    f'"{word}"' + f" × {occurrences}" * (occurrences > 1), by_class
                )
                explanation.append(factor_row | {"word": word, "count": occurrences})
                logs = logs + occurrences * safe_log(by_class)
        # The product underflows for a long text, so also report its logarithm.
        finite = np.array([None if math.isinf(values) else values for values in logs.tolist()])
        return [
            *explanation,
            *self._build_product_rows(logs, self._prior),
            self._build_factor_row("log score", finite),
        ]


def _flatten_occurrences(by_text: list[Array]) -> tuple[Array, Array]:
    """Return the text index and the word ID of every word occurrence."""
    return np.repeat(np.arange(len(by_text)), list(map(len, by_text))), np.concatenate(by_text)
