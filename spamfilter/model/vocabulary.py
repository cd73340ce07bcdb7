"""A model's tokens, ranked."""

import heapq
import math
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from spamfilter.model.counts import HAM, HEADER, SPAM, TEXT, unscale_count
from spamfilter.model.records import Record
from spamfilter.model.scoring import Model
from spamfilter.model.token_table import unpack_counts
from spamfilter.tokens.lines import join_tokens
from spamfilter.tokens.tokenizer import is_word


class Word(NamedTuple):
    """`p_ham` and `p_spam` are P(w|c), and `log_odds` is the logarithm of their ratio."""

    token: str
    ham: float
    spam: float
    p_ham: float
    p_spam: float
    log_odds: float


def get_top_words(
    model: Model, records: Iterable[Record], by: str, limit: int, *, words_only: bool
) -> list[Word]:
    """Return the likeliest tokens in "ham" or "spam", or by "separation" the strongest each way.

    The model keeps only hashes, so the tokens come from `records`, its stored messages.
    """
    state, words, tokens_by_group = model.state, [], (set[str](), set[str]())
    for record in records:
        for tokens, group_tokens in zip(tokens_by_group, record.list_tokens(), strict=True):
            tokens.update(group_tokens)
    tokens_by_group[HEADER].difference_update(tokens_by_group[TEXT])
    for totals, tokens in zip(state.totals, tokens_by_group, strict=True):
        selected = sorted(filter(is_word, tokens) if words_only else tokens)
        for token, packed in zip(
            selected, model.get_token_counts(join_tokens(selected)), strict=True
        ):
            if packed:
                ham_count, spam_count = unpack_counts(packed)
                p_ham = totals.compute_likelihood(ham_count, HAM, state.vocabulary)
                p_spam = totals.compute_likelihood(spam_count, SPAM, state.vocabulary)
                counts = unscale_count(ham_count), unscale_count(spam_count)
                words.append(Word(token, *counts, p_ham, p_spam, math.log(p_spam / p_ham)))
    if by != "separation":
        return heapq.nlargest(limit, words, key=attrgetter(f"p_{by}"))
    spammiest = heapq.nlargest(limit, words, key=attrgetter("log_odds"))
    hammiest = heapq.nsmallest(limit, words, key=attrgetter("log_odds"))
    return list(dict.fromkeys(spammiest + hammiest[::-1]))
