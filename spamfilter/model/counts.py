"""Multinomial Naive Bayes for two classes, as the log-odds of spam.

    P(w|c) = (n(c,w) + 1) / (n(c) + |V|)
    score(c) = log P(c) + the sum of log P(w|c) over the message's tokens that are in V

A token's term in score(spam) - score(ham) has two parts: `compute_log_ratio`, from the numerators,
and `Totals.compute_offset`, from the denominators. Training on a message then changes only the
ratios of its own tokens. Each function takes numbers or, given NumPy's `log`, arrays.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from spamfilter.learners.bayes import smooth_probability

HAM, SPAM = 0, 1
# The two token groups. Each is scored by the formula, with its own totals and sample weights.
TEXT, HEADER = 0, 1
# Counts and totals are integers in tenths, so that forgetting a message restores them exactly.
COUNT_SCALE = 10

type Pair = tuple[int, int]
type Log = Callable[[Any], Any]


def compute_log_ratio(ham_count: Any, spam_count: Any, log: Log = math.log) -> Any:
    """Return the logarithm of the ratio of a token's smoothed counts."""
    return log((spam_count + COUNT_SCALE) / (ham_count + COUNT_SCALE))


def add_to_class(pair: tuple[Any, Any], class_index: int, amount: Any) -> tuple[Any, Any]:
    ham, spam = pair
    return (ham, spam + amount) if class_index == SPAM else (ham + amount, spam)


def add_pairs(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    return first[0] + second[0], first[1] + second[1]


def unscale_count(count: int) -> float:
    """Return `count` in messages: an int where that is exact."""
    return count / COUNT_SCALE if count % COUNT_SCALE else count // COUNT_SCALE


class Totals(NamedTuple):
    """One token group's weighted numbers of messages and of tokens, in ham and in spam."""

    messages: Pair = (0, 0)
    tokens: Pair = (0, 0)

    def compute_likelihood(self, count: Any, class_index: int, vocabulary: Any) -> Any:
        """Return P(w|c) for a token with `count` in the class."""
        outcome_count = vocabulary + (vocabulary == 0)
        return smooth_probability(count, self.tokens[class_index], outcome_count, COUNT_SCALE)

    def compute_prior(self, log: Log = math.log) -> Any:
        # A class with no messages counts as one, so that a half-trained model still ranks.
        ham, spam = (count + (count == 0) * COUNT_SCALE for count in self.messages)
        return log(spam / ham)

    def compute_offset(self, vocabulary: Any, log: Log = math.log) -> Any:
        return log(
            self.compute_likelihood(0, SPAM, vocabulary)
            / self.compute_likelihood(0, HAM, vocabulary)
        )

    def compute_log_odds(
        self, ratio_sum: Any, known_count: Any, vocabulary: Any, log: Log = math.log
    ) -> Any:
        """Return score(spam) - score(ham) for `known_count` tokens with this sum of log-ratios."""
        offset = self.compute_offset(vocabulary, log)
        return self.compute_prior(log) + ratio_sum + known_count * offset

    def add_totals(self, other: Totals) -> Totals:
        return Totals(
            add_pairs(self.messages, other.messages), add_pairs(self.tokens, other.tokens)
        )

    def add_messages(self, class_index: int, message_count: Any, token_count: Any) -> Totals:
        return Totals(
            add_to_class(self.messages, class_index, message_count),
            add_to_class(self.tokens, class_index, token_count),
        )
