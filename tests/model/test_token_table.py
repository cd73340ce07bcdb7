import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.errors import ModelError
from spamfilter.model.array_table import ArrayTable
from spamfilter.model.counting import recompute_counts
from spamfilter.model.hash_index import MAX_HASH, HashIndex
from spamfilter.model.records import Record, compress_tokens
from spamfilter.model.scoring import Model
from spamfilter.model.state import State
from spamfilter.model.token_table import decode_table, encode_table, unpack_counts
from spamfilter.tokens.lines import join_tokens
from spamfilter.tokens.settings import TokenSettings

SETTINGS = TokenSettings(False, False, "en", "none", ())
# The first two have the same CRC-32.
TOKENS = ["plumless", "buckeroo", "é", *(f"w{index}" for index in range(3000))]
token_lines = st.sets(st.sampled_from(TOKENS[:6] + TOKENS), max_size=20).map(join_tokens)
token_groups = st.tuples(token_lines, token_lines)
weights = st.tuples(st.integers(0, 5), st.integers(0, 5))


def build_record(groups, class_index=0, sample_weights=(0, 0)):
    return Record(b"id", class_index, compress_tokens(groups), sample_weights)


@given(st.lists(st.builds(build_record, token_groups, st.integers(0, 1), weights), max_size=6))
def test_counting_in_arrays_equals_counting_one_record_at_a_time(records):
    state = State(SETTINGS)
    model, expected = Model(state, {}, {}), recompute_counts(state, records)
    for record in records:
        model.count_record(record, 1)
    assert model.state == expected.state
    assert encode_table(model.table, textbook=False) == ({}, expected.entries)
    assert Model(*expected).table == model.table


@given(
    st.lists(st.builds(build_record, token_groups, st.integers(0, 1), weights), max_size=6),
    st.lists(token_groups, max_size=4),
)
def test_scoring_in_arrays_equals_scoring_one_message_at_a_time(records, messages):
    model = Model(*recompute_counts(State(SETTINGS), records))
    assert list(ArrayTable(model).score_messages(messages)) == list(map(model.score, messages))


# Small values share their top bits, which forces the binary search.
hash_lists = st.lists(st.integers(0, MAX_HASH) | st.integers(0, 50))


@given(hash_lists, hash_lists)
def test_hash_index_equals_binary_search(stored, queries):
    hashes, values = np.unique(np.uint32([*stored, MAX_HASH])), np.uint32(stored + queries)
    assert HashIndex(hashes).find_positions(values).tolist() == hashes.searchsorted(values).tolist()


def test_stored_layout():
    record = build_record((b"walrus", b""), class_index=1, sample_weights=(2, 0))
    entries = recompute_counts(State(SETTINGS), [record]).entries
    token_hash = zlib.crc32(b"walrus")
    row = b"".join(value.to_bytes(4, "little") for value in (token_hash, 0, 21))
    assert entries == {f"df:{token_hash >> 20:03x}": row}
    assert unpack_counts(decode_table({}, row, textbook=False)[token_hash]) == (0, 21)


def test_truncated_entry_is_a_model_error():
    with pytest.raises(ModelError, match="truncated"):
        Model(State(SETTINGS), {}, {"df:000": bytes(13)})
