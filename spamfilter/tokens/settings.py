"""How words become tokens. A model records this, so training and classifying cannot disagree."""

import os
import re
from typing import NamedTuple

from spamfilter.config import TokenChoices
from spamfilter.errors import ConfigError, describe_error
lazy from spamfilter.support.charsets import decode_text
lazy from spamfilter.tokens.lemmas import ENGLISH, check_language, get_stop_list_path
lazy from spamfilter.tokens.words import extract_words

DEFAULT_FREQUENT_WORDS = 100


class TokenSettings(NamedTuple):
    textbook: bool
    lemmas: bool
    language: str
    # "nltk", "none", "frequent:N" or "file".
    stop_list: str
    stop_words: tuple[str, ...]

    @property
    def frequent_word_count(self) -> int:
        """The number of the training mail's most frequent words that are stop-words."""
        return int(self.stop_list.partition(":")[2] or 0)


def resolve_settings(choices: TokenChoices, recorded: TokenSettings | None = None) -> TokenSettings:
    """Return settings for a new model, or `recorded` after checking it against `choices`."""
    if recorded and all(choice is None for choice in choices):
        return recorded
    language = (choices.language or (recorded.language if recorded else ENGLISH)).lower()
    check_language(language)
    stop_list, stop_words = _load_stop_list(choices.stop_list or "nltk", language)
    requested = TokenSettings(
        bool(choices.textbook), choices.lemmas is not False, language, stop_list, stop_words
    )
    if recorded is None:
        return requested
    for name, choice in choices._asdict().items():
        differs = getattr(requested, name) != getattr(recorded, name) or (
            name == "stop_list" and stop_list == "file" and stop_words != recorded.stop_words
        )
        if choice is not None and differs:
            value = getattr(recorded, name)
            label = ("off", "on")[value] if isinstance(value, bool) else value
            raise ConfigError(
                f"the model was trained with another {name.replace('_', '-')} setting "
                f"({label}); keep that, or train a new --model"
            )
    return recorded


def _load_stop_list(choice: str, language: str) -> tuple[str, tuple[str, ...]]:
    kind = choice.lower()
    if kind == "none":
        return kind, ()
    if kind == "nltk":
        return kind, _read_words(get_stop_list_path(language))
    if frequent := re.fullmatch(r"frequent(?::(\d{1,9}))?", kind):
        return f"frequent:{int(frequent[1] or DEFAULT_FREQUENT_WORDS)}", ()
    try:
        return "file", _read_words(os.path.expanduser(choice))
    except OSError as error:
        raise ConfigError(
            f"the stop-list is nltk, none, frequent[:N] or a file; {describe_error(error)}"
        ) from error


def _read_words(path: str) -> tuple[str, ...]:
    with open(path, "rb") as file:
        return tuple(sorted(set(extract_words(re.sub(r"#.*", "", decode_text(file.read()))))))
