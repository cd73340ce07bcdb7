"""A model as it stood at one instant, and the scores that follow from it."""

import copy
import functools
import math
import operator
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from spamfilter.model.calibration import compute_known_fraction
from spamfilter.model.counts import (
    HEADER,
    TEXT,
    Pair,
    Totals,
    add_pairs,
    add_to_class,
    compute_log_ratio,
    unscale_count,
)
from spamfilter.model.sample_weights import compute_margin, scale_weight
from spamfilter.model.state import State
from spamfilter.model.token_table import (
    TokenTable,
    decode_table,
    get_bucket_keys,
    get_table_keys,
    join_buckets,
    pack_counts,
    unpack_counts,
)
from spamfilter.tokens.lines import TokenGroups, TokenLine, hash_tokens, split_tokens
from spamfilter.verdict import Verdict
lazy from spamfilter.model.records import Record


class Evidence(NamedTuple):
    """A token's weighted counts, and what it adds to the log-odds and, scaled, to the score."""

    token: str
    ham: float
    spam: float
    contribution: float
    score_contribution: float


class Explanation(NamedTuple):
    """The reasons for a verdict.

    `prior` and each evidence's `contribution` add up to `log_odds`, which is that of Naive Bayes.
    The values of `steps` and each `score_contribution` add up to `verdict.score`.
    """

    verdict: Verdict
    prior: float
    log_odds: float
    evidence: list[Evidence]
    unknown_tokens: int
    text_margin: float
    header_margin: float
    steps: dict[str, float]


def get_correction_key(identity: bytes) -> str:
    """Return the key that records a correction among the counts, so that one read finds both."""
    return f"corrected {identity.hex()}"


def get_model_keys(
    messages: Iterable[tuple[TokenGroups, bytes]], *, textbook: bool
) -> tuple[set[str], set[str]]:
    """Return the keys of the counts and entries needed for these token groups and identities."""
    lines, keys = list[TokenLine](), set[str]()
    for token_groups, identity in messages:
        lines += token_groups
        if identity:
            keys.add(get_correction_key(identity))
    line = b" ".join(lines)
    if textbook:
        return keys.union(split_tokens(line)), set()
    return keys, get_bucket_keys(hash_tokens(line))


class Model:
    """A model's state with its counts and entries: all of them, or those of some messages."""

    def __init__(
        self, state: State, counts: Mapping[str, Pair], entries: Mapping[str, bytes]
    ) -> None:
        self.state, self.counts = state, counts
        self.entries = entries
        self.table_rows = join_buckets(entries)
        self.base_model: Model | None = None

    @functools.cached_property
    def table(self) -> TokenTable:
        return decode_table(self.counts, self.table_rows, textbook=self.state.settings.textbook)

    def add_personal_model(self, personal: Model) -> Model:
        """Return the sum of this shared model and `personal`. It copies no counts."""
        shared_state, state, merged = self.state, personal.state, copy.copy(personal)
        merged.base_model, merged.table = self, personal.table
        merged.counts = ChainMap(personal.counts, self.counts)  # type: ignore[arg-type]
        text_totals, header_totals = map(Totals.add_totals, shared_state.totals, state.totals)
        merged.state = shared_state._replace(
            totals=(text_totals, header_totals),
            # Tokens in both count twice. A user's are few, and it affects both classes alike.
            vocabulary=shared_state.vocabulary + state.vocabulary,
            message_counts=add_pairs(shared_state.message_counts, state.message_counts),
            correction_counts=add_pairs(shared_state.correction_counts, state.correction_counts),
        )
        return merged

    def get_packed_counts(self, table_keys: Iterable[int | str]) -> list[int]:
        """Return each key's value in the token table, or 0 if it is not in the vocabulary."""
        if self.base_model is None:
            return list(map(self.table.get, table_keys, repeat(0)))
        keys = list(table_keys)
        own_counts = map(self.table.get, keys, repeat(0))
        return list(map(operator.add, own_counts, self.base_model.get_packed_counts(keys)))

    def get_token_counts(self, line: TokenLine) -> list[int]:
        return self.get_packed_counts(get_table_keys(line, textbook=self.state.settings.textbook))

    def compute_margins(self, token_groups: TokenGroups) -> tuple[float, float, float]:
        """Return the text's margin, the header's, and the fraction of the tokens that are known."""
        return self._convert_to_margins(*self._look_up_ratios(token_groups))

    def score(self, token_groups: TokenGroups) -> float:
        """Return the calibrated log-odds of spam."""
        return self.score_ratios(*self._look_up_ratios(token_groups))

    def score_ratios(
        self, text: Sequence[float], header: Sequence[float], text_known: int, header_known: int
    ) -> float:
        """Score each filtered token's `get_log_ratio`, given how many of each group are known."""
        if self.state.settings.textbook:
            return self._compute_log_odds(text, text_known, TEXT)
        margins = self._convert_to_margins(text, header, text_known, header_known)
        return self.state.calibration.compute_stages(*margins)[-1]

    def score_held_out(self, record: Record) -> float:
        """Return the score of `record`, one of the model's own, without its counts."""
        model = copy.copy(self)
        model.base_model, model.table = self, {}
        model.count_record(record, -1)
        model.state = model.state._replace(vocabulary=self.state.vocabulary)
        return model.score(record.decompress_tokens())

    def count_record(self, record: Record, sign: int) -> None:
        """Add `record` to `table` and `state` or, if `sign` is -1, subtract it."""
        state, table, class_index = self.state, self.table, record.class_index
        totals, vocabulary, textbook = list(state.totals), state.vocabulary, state.settings.textbook
        groups = () if record.excluded else state.filter_tokens(record.decompress_tokens())
        for group, line in enumerate(groups):
            keys = get_table_keys(line, textbook=textbook)
            amount = sign * scale_weight(record.weights[group], len(keys), textbook=textbook)
            totals[group] = totals[group].add_messages(class_index, amount, amount * len(keys))
            delta = pack_counts(*add_to_class((0, 0), class_index, amount))
            for key in keys:
                previous = table.get(key, 0)
                table[key] = previous + delta
                vocabulary += bool(previous + delta) - bool(previous)
        self.state = state._replace(
            totals=(totals[0], totals[1]),
            vocabulary=vocabulary,
            excluded_counts=add_to_class(
                state.excluded_counts, class_index, sign * record.excluded
            ),
        )

    def explain(self, token_groups: TokenGroups, verdict: Verdict) -> Explanation:
        state, groups = self.state, self.state.filter_tokens(token_groups)
        counts = list(map(self.get_token_counts, groups))
        text_margin, header_margin, known_fraction = self._convert_to_margins(*_get_ratios(*counts))
        coefficients = state.calibration.get_coefficients(header_margin)
        evidence, unknown_count = [], 0
        prior = scaled_prior = 0.0
        for group in (TEXT, HEADER) if groups[HEADER] else (TEXT,):
            tokens = split_tokens(groups[group])
            scale = state.calibration.slope * compute_margin(coefficients[group], len(tokens))
            scale = 1.0 if state.settings.textbook else scale
            totals, uses = state.totals[group], Counter(zip(tokens, counts[group], strict=True))
            offset = totals.compute_offset(state.vocabulary)
            prior += totals.compute_prior()
            scaled_prior += totals.compute_prior() * scale
            for (token, packed), count in uses.items():
                if packed:
                    term = count * (get_log_ratio(packed) + offset)
                    evidence.append(Evidence(token, *_get_counts(packed), term, term * scale))
                else:
                    unknown_count += 1
        evidence.sort(key=lambda item: (-abs(item.contribution), item.token))
        log_odds = math.fsum(chain([prior], (item.contribution for item in evidence)))
        steps = {"prior": scaled_prior}
        if state.settings.textbook:
            score = self.score(groups)
        else:
            linear, familiar, unfloored, score = state.calibration.compute_stages(
                text_margin, header_margin, known_fraction
            )
            steps["intercept"] = state.calibration.intercept
            steps["threshold"] = familiar - linear
            steps["novelty"] = unfloored - familiar
            steps["header floor"] = score - unfloored
        steps["rule"] = verdict.score - score
        return Explanation(
            verdict, prior, log_odds, evidence, unknown_count, text_margin, header_margin, steps
        )

    def _look_up_ratios(self, groups: TokenGroups) -> tuple[list[float], list[float], int, int]:
        return _get_ratios(*map(self.get_token_counts, self.state.filter_tokens(groups)))

    def _convert_to_margins(
        self, text: Sequence[float], header: Sequence[float], text_known: int, header_known: int
    ) -> tuple[float, float, float]:
        return (
            compute_margin(self._compute_log_odds(text, text_known, TEXT), len(text)),
            compute_margin(self._compute_log_odds(header, header_known, HEADER), len(header)),
            compute_known_fraction(text_known + header_known, len(text) + len(header)),
        )

    def _compute_log_odds(self, ratios: Sequence[float], known_count: int, group: int) -> float:
        totals, vocabulary = self.state.totals[group], self.state.vocabulary
        # An exact sum, so that the order of the tokens does not change the result.
        log_odds: float = totals.compute_log_odds(math.fsum(ratios), known_count, vocabulary)
        return log_odds


def _get_ratios(text: list[int], header: list[int]) -> tuple[list[float], list[float], int, int]:
    """Return the log-ratios of each group's packed counts, and how many of each are known."""
    ratios = list(map(get_log_ratio, text)), list(map(get_log_ratio, header))
    return *ratios, len(text) - text.count(0), len(header) - header.count(0)


# A model has few distinct pairs of counts. Unknown tokens have (0, 0), whose log-ratio is 0.
@functools.lru_cache(maxsize=1 << 15)
def get_log_ratio(packed: int) -> float:
    log_ratio: float = compute_log_ratio(*unpack_counts(packed))
    return log_ratio


@functools.lru_cache(maxsize=1 << 13)
def _get_counts(packed: int) -> tuple[float, float]:
    ham_count, spam_count = unpack_counts(packed)
    return unscale_count(ham_count), unscale_count(spam_count)
