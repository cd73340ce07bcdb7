"""Messages that Dovecot stored compressed."""

import bz2
import gzip
import io
import lzma
import random
from compression import zstd
from itertools import batched

import lz4.block
import pytest

from spamfilter.errors import InputError
from spamfilter.mailboxes.compression import read_message
from tests.readers.support import build_message, read, read_labels, write_files


def compress_dovecot_lz4(data):
    blocks = [lz4.block.compress(bytes(part), store_size=False) for part in batched(data, 65536)]
    body = b"".join(len(block).to_bytes(4, "big") + block for block in blocks)
    return b"Dovecot-LZ4\r\x2a\x9b\xc5\0\1\0\0" + body


each_method = pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress, compress_dovecot_lz4]
)


@each_method
def test_only_the_start_is_expanded(compress):
    message = build_message("a", body="words\n" * 40_000)
    assert read_message(io.BytesIO(compress(message))) == message
    assert read_message(io.BytesIO(compress(message)), 100_000) == message[:100_000]


@each_method
def test_corruption_is_an_input_error(compress):
    packed, rng = compress(build_message("a", body="words\n" * 100)), random.Random(1)
    with pytest.raises(InputError, match="ends too early"):
        read_message(io.BytesIO(packed[:-12]))
    for _ in range(50):
        corrupt = bytearray(packed)
        corrupt[rng.randrange(len(packed))] ^= 0xFF
        try:
            assert isinstance(read_message(io.BytesIO(corrupt)), bytes)
        except InputError as error:
            assert "corrupt" in str(error)


@each_method
def test_a_compressed_maildir_is_read_like_a_plain_one(compress, tmp_path):
    name, junk = "cur/1700000000.M1,S=60:2,S", compress(build_message("b", body="\nFrom here on\n"))
    write_files(
        tmp_path,
        {name: compress(build_message("a")), "new/": b"", f".Junk/{name}": junk, ".Junk/new/": b""},
    )
    assert read_labels(tmp_path, labelled=True) == {"a": "ham", "b": "spam"}
    assert [item.raw for item in read(tmp_path / name)[0]] == [build_message("a")]
    write_files(tmp_path, {"new/1700000001.M2": junk[:-12]})
    items, (skip,) = read(tmp_path)
    assert len(items) == 2 and skip.failed and skip.source.endswith("M2")
