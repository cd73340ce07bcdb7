"""What a model stores of each message that it was trained on."""

import functools
from array import array
from typing import Any, NamedTuple
lazy from compression import zstd

from spamfilter.errors import CorruptModelError
from spamfilter.model.counts import Pair
from spamfilter.tokens.lines import TokenGroups, hash_tokens, split_tokens
from spamfilter.tokens.tokenizer import VERSION

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# The prefixes of format 1's text tokens, other than words.
_TEXT_PREFIXES = (
    "subject:", "subject-shape:", "written:", "digits:", "length:", "script:", "link:",
    "attachment:", "extension:", "html:",
)  # fmt: skip


# For the text and for the header, the tokens' CRC-32 values as a native array of uint32.
type TokenHashes = tuple[bytes, bytes]


class Record(NamedTuple):
    """A stored message. `class_index` is HAM or SPAM."""

    identity: bytes
    class_index: int
    compressed_tokens: bytes
    # The sample weights of its text and of its header.
    weights: Pair = (0, 0)
    # The user gave this label explicitly, so it is never excluded, and it decides the verdict.
    corrected: bool = False
    # It is probably mislabelled, so it is not counted.
    excluded: bool = False
    # It was added after the last refit, so removing it restores the model exactly.
    recent: bool = False
    tokenizer_version: int = VERSION
    # A checksum of the address in From, or 0.
    sender: int = 0
    # Not stored: values that a worker had at hand, which save decompressing the tokens.
    hashes: TokenHashes | None = None
    cached_sender_info: str | None = None

    def get_mutable_fields(self) -> tuple[int, ...]:
        """Return the fields that training may change, as a store writes them."""
        return (
            self.class_index,
            *self.weights,
            int(self.corrected),
            int(self.excluded),
            int(self.recent),
        )

    def reset_weights(self) -> Record:
        return self._replace(weights=(0, 0), excluded=False, recent=False)

    def decompress_tokens(self) -> TokenGroups:
        text, header, _ = self._decompress_lines()
        return text, header

    @property
    def sender_info(self) -> str:
        """What the policy recorded about the sender, or "" if trained before format 3."""
        if self.cached_sender_info is not None:
            return self.cached_sender_info
        return self._decompress_lines()[2].decode(errors="replace")

    def _decompress_lines(self) -> list[bytes]:
        data = self.compressed_tokens
        # Format 1 did not compress them. No UTF-8 starts with this magic number.
        if data.startswith(_ZSTD_MAGIC):
            try:
                data = zstd.ZstdDecompressor().decompress(data)
            except zstd.ZstdError as error:
                raise CorruptModelError(
                    "the model is corrupt: a stored message cannot be read"
                ) from error
        return [*data.split(b"\n", 2), b"", b""][:3]

    def list_tokens(self) -> tuple[list[str], list[str]]:
        text, header = self.decompress_tokens()
        return split_tokens(text), split_tokens(header)


def compress_tokens(lines: TokenGroups, sender_info: str = "") -> bytes:
    compressor = _get_compressor()
    compressed: bytes = compressor.compress(
        b"\n".join([*lines, sender_info.encode(errors="replace")]), compressor.FLUSH_FRAME
    )
    return compressed


def pack_hashes(lines: TokenGroups) -> TokenHashes:
    text, header = (array("I", hash_tokens(line)).tobytes() for line in lines)
    return text, header


def is_text_token(token: str) -> bool:
    """Whether `token` belongs to the text group. Format 1 did not record that."""
    return ":" not in token or token.startswith(_TEXT_PREFIXES)


@functools.cache
def _get_compressor() -> Any:
    return zstd.ZstdCompressor(1)
