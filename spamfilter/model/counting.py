"""The counts and entries that follow from the stored messages and their sample weights."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

lazy import numpy as np

from spamfilter.model import token_table
from spamfilter.model.counts import COUNT_SCALE, HAM, SPAM, TEXT, Pair, Totals, add_to_class
from spamfilter.model.history import rebuild_history
from spamfilter.model.records import Record, TokenHashes, pack_hashes
from spamfilter.model.sample_weights import scale_weight
from spamfilter.model.scoring import get_correction_key
from spamfilter.model.state import State
from spamfilter.model.stores.base import Snapshot, Update
from spamfilter.tokens.lines import split_tokens
lazy from spamfilter.model.token_matrix import MatrixCounts, TokenMatrix


def get_sender_weight_key(sender: int) -> str:
    """Return the key, among the counts, of the sums of a sender's sample weights."""
    return f"sender {sender:x}"


def get_sender_ham_key(sender: int) -> str:
    """Return the key, among the counts, of the number of a sender's counted ham."""
    return f"sender-ham {sender:x}"


def add_metadata(counts: dict[str, Pair], record: Record, sign: int) -> None:
    """Add to `counts` what they record of a message beside its tokens, or with -1 subtract it."""
    for key, amount in _list_metadata(record):
        counts[key] = add_to_class(counts.get(key, (0, 0)), record.class_index, sign * amount)


def hash_records(
    state: State, records: Iterable[Record], known_hashes: dict[bytes, TokenHashes]
) -> tuple[list[Record], TokenMatrix]:
    """Return `records` without their tokens, and the matrix of those tokens.

    `known_hashes`, by identity, saves work. Its items are removed as they are used.
    """
    stripped, rows = [], (list[bytes](), list[bytes]())
    for record in records:
        hashes = known_hashes.pop(record.identity, None)
        if not hashes or state.stop_words or state.ignored_prefixes:
            hashes = pack_hashes(state.filter_tokens(record.decompress_tokens()))
        for row, group_hashes in zip(rows, hashes, strict=True):
            row.append(group_hashes)
        stripped.append(record._replace(compressed_tokens=b""))
    return stripped, TokenMatrix(rows)


def count_hashed_records(state: State, records: Sequence[Record], matrix: TokenMatrix) -> Snapshot:
    """Return the default model's counts and `df:` entries, and `state` with their totals."""
    model = MatrixCounts(matrix, np.array([record.class_index for record in records], int))
    weights = np.array([record.weights for record in records], int).reshape(-1, 2).T
    is_counted = np.array([not record.excluded for record in records], bool)
    model.add_all(scale_weight(weights, matrix.lengths) * is_counted)
    counts: dict[str, Pair] = {}
    for record in records:
        add_metadata(counts, record, 1)
    text_totals, header_totals = model.totals
    state = state._replace(totals=(text_totals, header_totals), vocabulary=model.count_vocabulary())
    return Snapshot(state, counts, model.encode_buckets())


def recompute_counts(state: State, records: Iterable[Record]) -> Snapshot:
    """Return the counts and `df:` entries of all `records`, and `state` with their totals."""
    if not state.settings.textbook:
        return count_hashed_records(state, *hash_records(state, records, {}))
    totals, metadata, uses = Totals(), dict[str, Pair](), (Counter[str](), Counter[str]())
    for record in records:
        add_metadata(metadata, record, 1)
        if record.weights[TEXT]:
            tokens = split_tokens(state.filter_tokens(record.decompress_tokens())[TEXT])
            uses[record.class_index].update(tokens)
            totals = totals.add_messages(record.class_index, COUNT_SCALE, COUNT_SCALE * len(tokens))
    counts = {token: (uses[HAM][token], uses[SPAM][token]) for token in {*uses[HAM], *uses[SPAM]}}
    state = state._replace(totals=(totals, Totals()), vocabulary=len(counts))
    return Snapshot(state, counts | metadata, {})


def replace_counts(
    update: Update, counts: Mapping[str, Pair], entries: Mapping[str, bytes]
) -> None:
    update.clear_counts()
    update.set_counts(counts)
    update.clear_entries(token_table.PREFIX)
    update.set_entries(entries)


def rebuild_derived(update: Update, state: State) -> State:
    """Rebuild all that derives from the stored messages, keeping their weights."""
    state, counts, entries = recompute_counts(state, update.iter_records())
    replace_counts(update, counts, entries)
    rebuild_history(update, update.iter_records())
    return state


def _list_metadata(record: Record) -> Iterator[tuple[str, int]]:
    if record.corrected:
        yield get_correction_key(record.identity), 1
    if record.sender and any(record.weights):
        yield get_sender_weight_key(record.sender), sum(record.weights)
    if record.sender and record.class_index == HAM and not record.excluded:
        yield get_sender_ham_key(record.sender), 1
