"""A string to its words. Each step works on the whole string, as a loop over words is slow."""

import functools
import operator
import re
from collections.abc import Callable
lazy import unicodedata

# With more distinct characters to change, one `translate` is faster than a `replace` for each.
MAX_REPLACED_CHARACTERS = 24

# ASCII, and the first bytes in UTF-8 of U+5000 to U+9FFF and U+B000 to U+DFFF.
_ORDINARY_BYTES = bytes([*range(128), *range(0xE5, 0xEA), *range(0xEB, 0xEE)])
_WORD_BYTES = bytes(
    byte if byte > 127 else ord(chr(byte).lower()) if chr(byte).isalnum() else ord(" ")
    for byte in range(256)
)
_UNSPACED = "\u0e00-\u0eff\u1100-\u11ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
# In UTF-8, each of those scripts has a first byte that is not among these.
SPACED_BYTES = bytes([*range(0xE0), 0xE2])
_EMOJI_PREFIX = b"\xf0\x9f"


class CharacterTable(dict[int, str]):
    """A `str.translate` table that calls `convert` for each character on its first use."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code_point: int) -> str:
        result = self[code_point] = self._convert(chr(code_point))
        return result


def extract_words(text: str) -> list[str]:
    return split_words(normalize_text(text))


def normalize_text(text: str) -> str:
    """Return `text` in NFKC, with its case kept, and without non-ASCII punctuation."""
    if text.isascii():
        return text
    table = _NORMALIZED_CHARACTERS
    changed = [c for c in set(extract_special_characters(text)) if table[ord(c)] != c]
    if len(changed) > MAX_REPLACED_CHARACTERS:
        text = text.translate(table)
    else:
        for character in sorted(changed):
            text = text.replace(character, table[ord(character)])
    return unicodedata.normalize("NFC", text)


def split_words(normalized_text: str) -> list[str]:
    """Return case-folded words, and character pairs for scripts that use no spaces."""
    text = normalized_text
    if not text.isascii():
        # Turkish capital I with a dot folds to "i" and a combining dot.
        text = text.casefold().replace("i\u0307", "i")
        # Emoji share their first byte with rare ideographs, and need not compile the pattern.
        if text.encode().replace(_EMOJI_PREFIX, b"").translate(None, SPACED_BYTES):
            text = _compile_unspaced_pattern().sub(_split_into_pairs, text)
    return text.encode().translate(_WORD_BYTES).decode().split()


def extract_special_characters(text: str) -> str:
    """Return the characters of `text` but ASCII and most ideographs and Hangul syllables."""
    return text.encode().translate(None, _ORDINARY_BYTES).decode(errors="ignore")


def is_invisible(character: str) -> bool:
    return (
        unicodedata.category(character) == "Cf"
        or character == "\u034f"
        or "\ufe00" <= character <= "\ufe0f"
    )


def _normalize_character(original: str) -> str:
    # NFKC for each character: on whole strings of East Asian text it is many times slower.
    result = ""
    for character in unicodedata.normalize("NFKC", original):
        category = unicodedata.category(character)
        if is_invisible(character):
            continue
        if character.isascii() or category[0] in "LMN":
            result += character
        elif category in ("Sc", "So") and character != "\ufffd":
            result += f" {character} "  # Currency signs and emoji are words of their own.
        else:
            result += " "
    return result


_NORMALIZED_CHARACTERS = CharacterTable(_normalize_character)


@functools.cache
def _compile_unspaced_pattern() -> re.Pattern[str]:
    # Compiling these wide ranges takes milliseconds, which other mail need not pay.
    return re.compile(f"[{_UNSPACED}]+")


def _split_into_pairs(match: re.Match[str]) -> str:
    characters = match[0]
    return f" {' '.join(map(operator.add, characters, characters[1:])) or characters} "
