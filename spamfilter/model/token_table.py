"""The table from tokens to their counts, and its stored form.

The default model counts every token of every message, so it keys the table by CRC-32 and stores it
as 4,096 entries, one for each value of a hash's top 12 bits. An entry is a sorted array of
little-endian uint32 triples: hash, ham count, spam count. The textbook model must be exact, so it
keys the table by token and stores it among the store's counts.
"""

import itertools
import struct
from collections.abc import Iterable, Mapping, Sequence

from spamfilter.errors import CorruptModelError
from spamfilter.model.counts import COUNT_SCALE, Pair
from spamfilter.tokens.lines import TokenLine, hash_tokens, split_tokens

PREFIX = "df:"
BUCKET_SHIFT = 20
_COUNT_BITS = 32
_ROW = struct.Struct("<IQ")

# A value packs both counts in one int, so that adding two values adds both pairs.
type TokenTable = dict[int | str, int]


def pack_counts(ham_count: int, spam_count: int) -> int:
    return ham_count + (spam_count << _COUNT_BITS)


def unpack_counts(packed: int) -> Pair:
    spam_count, ham_count = divmod(packed, 1 << _COUNT_BITS)
    return ham_count, spam_count


def is_token(key: str) -> bool:
    """Whether a key of the store's counts is a token. Metadata keys contain a space."""
    return " " not in key


def get_table_keys(line: TokenLine, *, textbook: bool) -> Sequence[int | str]:
    return split_tokens(line) if textbook else list(hash_tokens(line))


def format_bucket_key(bucket_index: int) -> str:
    return f"{PREFIX}{bucket_index:03x}"


def get_bucket_keys(hashes: Iterable[int]) -> set[str]:
    return set(map(format_bucket_key, {token_hash >> BUCKET_SHIFT for token_hash in hashes}))


def join_buckets(entries: Mapping[str, bytes]) -> bytes:
    """Return the rows of all buckets among `entries`, in the order of `entries`."""
    buckets = [value for key, value in entries.items() if key.startswith(PREFIX)]
    if any(len(bucket) % _ROW.size for bucket in buckets):
        raise CorruptModelError("the model is corrupt: an entry of its token counts is truncated")
    return b"".join(buckets)


def decode_table(counts: Mapping[str, Pair], rows: bytes, *, textbook: bool) -> TokenTable:
    if not textbook:
        return dict(_ROW.iter_unpack(rows))
    return {key: pack_counts(*pair) * COUNT_SCALE for key, pair in counts.items() if is_token(key)}


def encode_table(table: TokenTable, *, textbook: bool) -> tuple[dict[str, Pair], dict[str, bytes]]:
    """Return counts and entries to store. Those that have become empty make a store delete them."""
    if textbook:
        return {str(key): unpack_counts(value // COUNT_SCALE) for key, value in table.items()}, {}
    buckets = itertools.groupby(sorted(map(int, table)), lambda key: key >> BUCKET_SHIFT)
    return {}, {
        format_bucket_key(index): b"".join([_ROW.pack(k, table[k]) for k in hashes if table[k]])
        for index, hashes in buckets
    }
