"""From a tokenized message to a verdict (score, then policy), or to a training record."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.extraction import TokenizedMessage, tokenize_messages
from spamfilter.learners.bayes import sigmoid
from spamfilter.model.counts import TEXT
from spamfilter.model.scoring import Explanation, Model, get_model_keys
from spamfilter.model.state import State
from spamfilter.policy.rules import apply_rules, get_entry_keys
from spamfilter.policy.sender import serialize_sender
from spamfilter.tokens.settings import TokenSettings
from spamfilter.verdict import LABELS, Label, Verdict
lazy from spamfilter.model.array_table import ArrayTable
lazy from spamfilter.model.records import Record, compress_tokens, pack_hashes
lazy from spamfilter.tokens.tokenizer import Tokenizer


class _LazyKeys(Collection[str]):
    """One of the sets that `compute_keys` returns. A fully loaded model never reads it."""

    def __init__(self, compute_keys: Callable[[], Sequence[set[str]]], index: int) -> None:
        self._compute_keys, self._index = compute_keys, index

    def __iter__(self) -> Iterator[str]:
        return iter(self._compute_keys()[self._index])

    def __len__(self) -> int:
        return len(self._compute_keys()[self._index])

    def __contains__(self, key: object) -> bool:
        return key in self._compute_keys()[self._index]


def get_required_keys(
    messages: Sequence[TokenizedMessage], config: Config
) -> tuple[Collection[str], Collection[str]]:
    """Return the keys of the counts, and of the entries, that classifying `messages` reads."""
    key_sets: list[set[str]] = []

    def compute_keys() -> list[set[str]]:
        if not key_sets:
            count_keys, entry_keys = get_model_keys(
                ((m.token_groups, m.identity) for m in messages),
                textbook=any(m.textbook for m in messages),
            )
            senders = ((m.sender, m.token_groups[TEXT]) for m in messages)
            key_sets.extend((count_keys, entry_keys | get_entry_keys(senders, config)))
        return key_sets

    return _LazyKeys(compute_keys, 0), _LazyKeys(compute_keys, 1)


class Classifier(NamedTuple):
    """A model at one instant. `entries` are the shared model's, then any personal model's."""

    model: Model
    entries: tuple[Mapping[str, bytes], ...]
    config: Config

    def classify(self, message: TokenizedMessage) -> Verdict:
        return self.apply_policy(message, self.model.score(message.token_groups))

    def apply_policy(self, message: TokenizedMessage, score: float) -> Verdict:
        groups, identity, from_header, subject, sender, parse_error, _ = message
        model, entries, config = self
        label, score, reason_code, reason = apply_rules(
            score, sender, groups[TEXT], identity, model, entries, config
        )
        return Verdict(
            label, sigmoid(score), score, from_header, subject, reason, reason_code, parse_error
        )


class BatchClassifier:
    """A full model, for large jobs. It reads no store, so a forked worker can use it."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._settings, self._identified = get_tokenizing_options(classifier.model.state)
        self._table = None if self._settings.textbook else ArrayTable(classifier.model)

    def classify_many(self, raws: Sequence[bytes | str]) -> Iterator[Verdict]:
        return self._classify_messages(self._tokenize_messages(raws))

    def explain_many(self, raws: Sequence[bytes | str]) -> Iterator[Explanation]:
        messages = self._tokenize_messages(raws)
        token_groups = (message.token_groups for message in messages)
        return map(self._classifier.model.explain, token_groups, self._classify_messages(messages))

    def _tokenize_messages(self, raws: Sequence[bytes | str]) -> list[TokenizedMessage]:
        return tokenize_messages(raws, self._settings, identified=self._identified)

    def _classify_messages(self, messages: Sequence[TokenizedMessage]) -> Iterator[Verdict]:
        if self._table is None:
            return map(self._classifier.classify, messages)
        scores = self._table.score_messages(message.token_groups for message in messages)
        return map(self._classifier.apply_policy, messages, scores)


def get_tokenizing_options(state: State) -> tuple[TokenSettings, bool]:
    """Return the model's token settings, and whether it looks messages up by identity."""
    return state.settings, any(state.correction_counts)


def create_record(message: TokenizedMessage, label: Label) -> Record:
    lines, sender_info = message.token_groups, serialize_sender(message.sender)
    # Not the parsed address: that is slow, and an approximation does no harm here.
    address = message.from_header.lower().rpartition("<")[2].strip(" >")
    return Record(
        message.identity,
        LABELS.index(label),
        compress_tokens(lines, sender_info),
        sender=zlib.crc32(address.encode()),
        hashes=pack_hashes(lines),
        cached_sender_info=sender_info,
    )


def create_records(
    examples: Sequence[tuple[bytes | str, Label]], tokenizer: Tokenizer
) -> list[Record]:
    messages = tokenize_messages([raw for raw, _ in examples], tokenizer.settings)
    return list(map(create_record, messages, (label for _, label in examples)))
