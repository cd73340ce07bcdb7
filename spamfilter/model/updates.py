"""The two ways to update sample weights and counts: incrementally, or by a refit."""

import heapq
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Protocol

from spamfilter.model import counting
from spamfilter.model.counts import HAM, SPAM, TEXT
from spamfilter.model.records import Record, TokenHashes
from spamfilter.model.sample_weights import (
    INCREMENTAL_SPAM_CURVE,
    compute_sample_weight,
    interleave_classes,
    limit_sender_weights,
)
from spamfilter.model.scoring import Model, get_model_keys
from spamfilter.model.state import State
from spamfilter.model.stores.base import Update
from spamfilter.model.token_table import encode_table, get_bucket_keys
from spamfilter.tokens.tokenizer import NEW_TOKEN_PREFIXES, is_word
lazy from spamfilter.model.refit import fit_weights

# A new kind of token is counted once this fraction of each class has been stored with it. Any
# sooner, it would be evidence for whichever class was trained first after the upgrade.
NEW_PREFIX_FRACTION = 0.9


class SharedModel(Protocol):
    """Reads the shared model beneath a personal one, or returns None if there is none."""

    def __call__(
        self, keys: Collection[str] | None, entry_keys: Collection[str] = ()
    ) -> Model | None: ...


class PartialModel:
    """The part of a stored model that `records` need, held while they are added and removed."""

    def __init__(
        self, update: Update, state: State, records: Sequence[Record], shared: SharedModel
    ) -> None:
        self._update, self._is_textbook = update, state.settings.textbook
        keys, entry_keys = get_model_keys(
            ((record.decompress_tokens(), record.identity) for record in records),
            textbook=self._is_textbook,
        )
        self._shared = shared(keys, entry_keys)
        for sender in {record.sender for record in records}:
            keys |= {counting.get_sender_weight_key(sender), counting.get_sender_ham_key(sender)}
        self._counts = update.get_counts(keys)
        self._model = Model(state, self._counts, update.get_entries(entry_keys))

    def get_model(self) -> Model:
        return self._shared.add_personal_model(self._model) if self._shared else self._model

    def assign_weights(self, record: Record) -> Record:
        """Return `record` with the sample weights that the current model gives it."""
        if self._is_textbook:
            return record._replace(weights=(1, 0))
        model, class_index = self.get_model(), record.class_index
        groups = record.decompress_tokens()
        text_margin, header_margin, _ = model.compute_margins(groups)
        is_mislabeled = model.state.calibration.is_mislabeled(
            text_margin, header_margin, class_index
        )
        if is_mislabeled and not record.corrected:
            return record._replace(weights=(0, 0), excluded=True)
        ham_count = self._counts.get(counting.get_sender_ham_key(record.sender), (0, 0))[HAM]
        text, header = (
            int(
                compute_sample_weight(margin, class_index, group, ham_count, INCREMENTAL_SPAM_CURVE)
            )
            * bool(groups[group])
            for group, margin in enumerate((text_margin, header_margin))
        )
        sender_weights = self._counts.get(counting.get_sender_weight_key(record.sender), (0, 0))
        return record._replace(
            weights=limit_sender_weights((text, header), sender_weights[class_index])
        )

    def count_record(self, record: Record, sign: int) -> None:
        """Add a message to the counts or, if `sign` is -1, subtract it."""
        self._model.count_record(record, sign)
        counting.add_metadata(self._counts, record, sign)

    def save_counts(self) -> State:
        counts, entries = encode_table(self._model.table, textbook=self._is_textbook)
        self._update.set_counts(self._counts | counts)
        self._update.set_entries(entries)
        return self._model.state


def update_incrementally(
    update: Update,
    state: State,
    added: Sequence[Record],
    removed: Sequence[Record],
    shared: SharedModel,
) -> State:
    """Count a few changes, leaving the other weights and the calibration as they are."""
    model = PartialModel(update, state, [*added, *removed], shared)
    for record in removed:
        model.count_record(record, -1)
    weighted = []
    for index in interleave_classes([record.class_index for record in added]):
        weighted.append(model.assign_weights(added[index])._replace(recent=True))
        model.count_record(weighted[-1], 1)
    update.update_records(weighted)
    return model.save_counts()


def refit_model(
    update: Update, state: State, known_hashes: dict[bytes, TokenHashes], shared: SharedModel
) -> State:
    """Recompute every sample weight and count. `known_hashes` is as for `hash_records`."""
    state = state._replace(changed_since_refit=(0, 0), stop_words=_find_stop_words(update, state))
    if state.settings.textbook:
        stale = (r for r in update.iter_records() if r.weights != (1, 0) or r.recent)
        update.update_records(
            [r._replace(compressed_tokens=b"", weights=(1, 0), recent=False) for r in stale]
        )
        state, counts, entries = counting.recompute_counts(state, update.iter_records())
    else:
        state = state._replace(ignored_prefixes=_find_premature_prefixes(update))
        records, matrix = counting.hash_records(state, update.iter_records(), known_hashes)
        base_model = shared(()) and shared((), get_bucket_keys(matrix.hashes.tolist()))
        weights, excluded, calibration = fit_weights(records, matrix, base_model)
        changed = []
        for index, (record, (text, header)) in enumerate(zip(records, weights, strict=True)):
            if record.recent or (*record.weights, record.excluded) != (
                text,
                header,
                excluded[index],
            ):
                records[index] = record._replace(
                    weights=(text, header), excluded=excluded[index], recent=False
                )
                changed.append(records[index])
        update.update_records(changed)
        excluded_counts = Counter(record.class_index for record in records if record.excluded)
        state = state._replace(
            calibration=calibration, excluded_counts=(excluded_counts[HAM], excluded_counts[SPAM])
        )
        state, counts, entries = counting.count_hashed_records(state, records, matrix)
    counting.replace_counts(update, counts, entries)
    return state


def _find_stop_words(update: Update, state: State) -> tuple[str, ...]:
    uses: Counter[str] = Counter()
    if limit := state.settings.frequent_word_count:
        for record in update.iter_records():
            uses.update(filter(is_word, record.list_tokens()[TEXT]))
    return tuple(heapq.nsmallest(limit, uses, key=lambda word: (-uses[word], word)))


def _find_premature_prefixes(update: Update) -> tuple[str, ...]:
    stored_counts = update.count_by_tokenizer_version()

    def is_premature(version: int, class_index: int) -> bool:
        counts = {key[0]: count for key, count in stored_counts.items() if key[1] == class_index}
        recent_count = sum(count for used, count in counts.items() if used >= version)
        return recent_count < NEW_PREFIX_FRACTION * sum(counts.values())

    return tuple(
        prefix
        for version, prefixes in NEW_TOKEN_PREFIXES.items()
        if is_premature(version, HAM) or is_premature(version, SPAM)
        for prefix in prefixes
    )
