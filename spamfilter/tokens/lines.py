"""The form in which tokens are passed around and stored."""

import zlib
from collections.abc import Iterable, Iterator

# Tokens in UTF-8, joined by single spaces. One object is far cheaper to cache, pickle and free than
# a set of strings.
type TokenLine = bytes
# The tokens of a message's text, and those of its header.
type TokenGroups = tuple[TokenLine, TokenLine]


def join_tokens(tokens: Iterable[str]) -> TokenLine:
    return " ".join(tokens).encode()


def split_tokens(line: TokenLine) -> list[str]:
    return line.decode(errors="replace").split()


def hash_tokens(line: TokenLine) -> Iterator[int]:
    return map(zlib.crc32, line.split())
