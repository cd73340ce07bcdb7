"""Tokens for how a text is written, as distinct from what it says."""

import functools
import re
from collections.abc import Iterable
from itertools import filterfalse

from spamfilter.tokens.shapes import classify_characters, get_shape

MAX_STYLE_CHARACTERS = 250


def extract_body_style(body: str) -> list[str]:
    words = body[:MAX_STYLE_CHARACTERS].split()
    tokens = ["written:" + word for word in filterfalse(str.islower, words)]
    if len(body) < MAX_STYLE_CHARACTERS:
        # A short text has few words to judge by. In a longer one these tokens are noise.
        tokens.append(f"length:{(len(body) ** 2).bit_length()}")
        tokens += [f"digits:{len(run)}" for run in re.findall("[0-9]+", body)]
    return tokens


def extract_subject_style(subject: str) -> Iterable[str]:
    return map(_tokenize_subject_pattern, classify_characters(subject).split())


@functools.lru_cache(maxsize=1 << 12)
def _tokenize_subject_pattern(pattern: bytes) -> str:
    return "subject-shape:" + get_shape(pattern)[:12]
