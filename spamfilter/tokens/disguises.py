"""Disguised words to the words that a reader sees. Real words of any script stay unchanged.

Each step first tests the whole string cheaply, so that ordinary text loads no table.
"""

import functools
import re
lazy import unicodedata

lazy from disarm import normalize_confusables

from spamfilter.tokens.words import CharacterTable, extract_special_characters, is_invisible

# Bounds the cost. Even heavily disguised, this much text holds a whole body prefix.
MAX_CHARACTERS = 10_000
# With fewer disguised words in a text, a word wholly in another script is taken to be real.
MIN_MIXED_WORDS = 4

_RTL_OVERRIDE, _POP = "\u202e", "\u202c"
_BIDI_CONTROL = "([\u202a-\u202e\n])"
_CONFUSABLE_SCRIPTS = ("CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE", "COPTIC", "LISU")
# Latin letters that look the same as a common Cyrillic letter, so do not reveal a word's script.
_AMBIGUOUS_LETTERS = "aceopxyABCEHKMOPTX"
# In UTF-8, "a" for the first byte of an alphabet's letter, and a space for any separator.
_LETTER_MASK = bytes(
    ord("a" if chr(byte).isalpha() else "0" if chr(byte).isdigit() else " ")
    if byte < 128
    else ord(" " if byte in (0xC2, 0xE2, 0xE3) else "0" if 0xE4 <= byte <= 0xE9 else "a")
    for byte in range(256)
)
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
# A word with a letter from the Unicode blocks that hold the small capitals.
_SMALL_CAPITAL_WORD = r"\b(?=\w*?[\u0262-\u029f\u1d00-\u1d22\ua730\ua731\ua7af])(\w+)"
# Few fonts have the small capitals F and Q, so these stand in for them.
_SMALL_CAPITAL_SUBSTITUTES = str.maketrans("\u0493\u01eb", "fq")
_SPACED_MASK = b" a a a a"
_SPACED_RUN = rb" a(?= a a a)"
_SPACED_WORD = r"\w([^\S\n\r\t]|[-._*|/~\xb7\u2022])\w\1\w\1\w(?![^\W_])"


def may_be_disguised(text: bytes) -> bool:
    """Return False if `remove_disguises` would find nothing in `text`, which is UTF-8."""
    if text.isascii():
        return _SPACED_MASK in (b" " + text).translate(_LETTER_MASK)
    return bool(remove_disguises(text.decode(errors="ignore"))[1])


def remove_disguises(text: str) -> tuple[str, list[str]]:
    """Return the start of `text` as a reader sees it, and a token for each disguise removed."""
    tokens = []
    if _RTL_OVERRIDE in text:
        text, original = _apply_bidi_overrides(text), text
        if text != re.sub("[\u202a-\u202e]", "", original):
            tokens.append("disguise:reversed")
    text = text[:MAX_CHARACTERS]
    classes = extract_special_characters(text).translate(_CLASSES)
    if "i" in classes:
        # No token: newsletters use invisible characters too.
        text = text.translate(_VISIBLE_CHARACTERS)
    for required_class, remove_disguise, token in _STEPS:
        if required_class in classes and (result := remove_disguise(text)) != text:
            text = result
            tokens.append(token)
    return text, tokens


def _classify_character(character: str) -> str:
    """Return "a" for a Latin letter, "f" for a letter of a script with Latin homoglyphs, "s" for a
    styled Latin letter, "m" for a combining mark, "i" if invisible, and otherwise a space.
    """
    name, category = unicodedata.name(character, ""), unicodedata.category(character)
    if is_invisible(character):
        return "i"
    if category in ("Mn", "Me"):
        return "m"
    if category == "So" and " LATIN " in name:
        return "s"
    if category not in ("Lu", "Ll", "Lo"):
        return " "
    if name.startswith(("LATIN LETTER SMALL CAPITAL", "MATHEMATICAL")):
        return "s"
    if name.startswith(_CONFUSABLE_SCRIPTS) or character in "\u0251\u0261\u0269":
        return "f"
    return "a" if name.startswith("LATIN") else " "


@functools.cache
def _fold_to_ascii(character: str) -> str:
    """Return the ASCII letter that `character` looks like, or `character` if there is none."""
    folded = normalize_confusables(unicodedata.normalize("NFKC", character)).strip("()")
    return folded if len(folded) == 1 and folded.isascii() and folded.isalpha() else character


_CLASSES = CharacterTable(_classify_character)
_VISIBLE_CHARACTERS = CharacterTable(lambda c: "" if is_invisible(c) else c)
_WITHOUT_MARKS = CharacterTable(lambda c: "" if _CLASSES[ord(c)] == "m" else c)
_WITHOUT_STYLES = CharacterTable(lambda c: _fold_to_ascii(c) if _CLASSES[ord(c)] == "s" else c)
_WITHOUT_HOMOGLYPHS = CharacterTable(lambda c: _fold_to_ascii(c) if _CLASSES[ord(c)] == "f" else c)


def _apply_bidi_overrides(text: str) -> str:
    """Put left-to-right text under a right-to-left override in the order in which it is shown."""
    # For each open embedding or override, its control character and its pieces so far.
    stack: list[tuple[str, list[str]]] = [("", [])]
    for piece in re.split(_BIDI_CONTROL, text + "\n"):
        if piece in (_POP, "\n"):
            # The end of a paragraph closes all of them.
            for _ in range(len(stack) - 1 if piece == "\n" else min(len(stack) - 1, 1)):
                control, pieces = stack.pop()
                stack[-1][1].append("".join(pieces[::-1] if control == _RTL_OVERRIDE else pieces))
            stack[-1][1].append(piece.strip(_POP))
        elif "\u202a" <= piece <= _RTL_OVERRIDE and len(piece) == 1:
            stack.append((piece, []))
        else:
            # Hebrew and Arabic are read from the right, so the override does not change them.
            is_reversed = stack[-1][0] == _RTL_OVERRIDE and not re.search("[\u0590-\u08ff]", piece)
            stack[-1][1].append(piece[::-1] if is_reversed else piece)
    return "".join(stack[0][1])[:-1]


def _remove_stray_marks(text: str) -> str:
    """Remove combining marks from Latin words, if some compose with no ASCII letter."""
    composed = unicodedata.normalize("NFC", text)
    matches = re.finditer("am+", composed.translate(_CLASSES))
    runs = (composed[match.start() : match.end()] for match in matches)
    # Yoruba and Navajo, for example, have uncomposed marks on letters that are already accented.
    stray_marks = {mark for run in runs if run[0].isascii() for mark in run[1:]}
    if not stray_marks:
        return text
    # From `text`, where a mark that happens to compose is still apart from its letter.
    return "".join(
        word
        if stray_marks.isdisjoint(word) or _is_non_latin(word)
        else word.translate(_WITHOUT_MARKS)
        for word in re.split(r"(\s)", text)
    )


def _is_non_latin(word: str) -> bool:
    return any(map(str.isalpha, word)) and "a" not in word.translate(_CLASSES)


def _join_spaced_letters(text: str) -> str:
    """Join the characters around each separator that spaces out a word of four letters or more."""
    # The mask has one byte for each character, after a leading space.
    mask = f" {text}".encode().translate(_LETTER_MASK, _CONTINUATION_BYTES)
    if _SPACED_MASK not in mask:
        return text
    match_word = re.compile(_SPACED_WORD).match
    words = (match_word(text, run.start()) for run in re.finditer(_SPACED_RUN, mask))
    # A space comes last: until other separators are gone, it too stands between single letters.
    for separator in sorted({word[1] for word in words if word}, reverse=True):
        member = r"\S" if separator.isspace() else r"[^\W_]"
        # The separator comes first in the pattern, so that the engine skips to it.
        pattern = rf"{re.escape(separator)}(?<=(?<![^\W_]){member}.)(?={member}(?![^\W_]))"
        text = re.sub(pattern, "", text)
    return text


def _fold_styled_letters(text: str) -> str:
    """Replace small capitals and mathematical or enclosed letters, if any are part of a word."""
    if not re.search("s[as]|as", text.translate(_CLASSES)):
        return text
    pieces = re.split(_SMALL_CAPITAL_WORD, text)
    words = " ".join(pieces[1::2]).translate(_SMALL_CAPITAL_SUBSTITUTES).translate(_WITHOUT_STYLES)
    pieces[1::2] = words.split()
    text = "".join(pieces).translate(_WITHOUT_STYLES)
    if words.islower():
        # Small capitals alone hide the case, which style tokens need. Assume sentence case.
        return re.sub(r"(?m)(?:^|[.!?] )[^\w\n]{0,8}[a-z]", lambda match: match[0].upper(), text)
    return text


def _fold_homoglyphs(text: str) -> str:
    """Write each word that mixes Latin with another script in the script that it imitates."""
    text_classes = text.translate(_CLASSES)
    if "af" not in text_classes and "fa" not in text_classes:
        return text
    pieces = re.split(r"([^\W\d_]+)", text)
    words = {word for word in pieces[1::2] if "f" in word.translate(_CLASSES)}
    latin_forms = {word: word.translate(_WITHOUT_HOMOGLYPHS) for word in words}
    foldable = {word for word in words if "f" not in latin_forms[word].translate(_CLASSES)}
    # Longer than two letters, as a unit or a variable such as "μm" is no disguise.
    disguised = {word for word in foldable if len(word) > 2 and _has_unambiguous_latin(word)}
    homoglyphs = {character for word in disguised for character in word}
    is_latin_text = sum(map(_has_unambiguous_latin, set(pieces[1::2]))) > len(words - foldable)
    replacements = {word: latin_forms[word] for word in disguised}
    for word in words - disguised:
        others = {character for character in word if _CLASSES[ord(character)] == "f"}
        if "a" not in word.translate(_CLASSES):
            if is_latin_text and len(disguised) >= MIN_MIXED_WORDS and others <= homoglyphs:
                replacements[word] = latin_forms[word]
        elif is_latin_text and all(
            _fold_to_ascii(character) in _AMBIGUOUS_LETTERS for character in others - homoglyphs
        ):
            replacements[word] = latin_forms[word]
        elif not _has_unambiguous_latin(word) and re.search("[\u0400-\u04ff]", word):
            replacements[word] = re.sub("[a-zA-Z]", _fold_to_cyrillic, word)
    return "".join(map(replacements.get, pieces, pieces))


def _has_unambiguous_latin(word: str) -> bool:
    return any(_CLASSES[ord(letter)] == "a" for letter in word if letter not in _AMBIGUOUS_LETTERS)


def _fold_to_cyrillic(match: re.Match[str]) -> str:
    return normalize_confusables(match[0], target_script="cyrillic")


# The character class that each step needs ("" for none), the step and its token, in order.
_STEPS = (
    ("m", _remove_stray_marks, "disguise:marks"),
    ("", _join_spaced_letters, "disguise:spaced"),
    ("s", _fold_styled_letters, "disguise:styled"),
    ("f", _fold_homoglyphs, "script:mixed"),
)
