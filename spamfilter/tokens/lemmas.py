"""Words to their base forms: WordNet's lemmas for English, Snowball's stems for other languages."""

import bisect
import functools
import mmap
import os
from collections.abc import Callable, Iterable

lazy from nltk.stem.snowball import SnowballStemmer

from spamfilter.errors import ConfigError

type Lemmatizer = Callable[[list[str]], Iterable[str]]

DATA_DIRECTORY = os.path.join(os.path.dirname(__file__), "data")
ENGLISH = "english"


class LemmaTable:
    """The sorted `form lemma` lines that scripts/build_lemmas.py generates with NLTK.

    Loading them all takes longer than classifying a message, so the first lookups search the file.
    """

    MAX_FILE_SEARCHES = 5000
    # Bisection stops at a block of this size, which one `find` searches faster.
    BLOCK_BYTES = 4096

    def __init__(self) -> None:
        with open(os.path.join(DATA_DIRECTORY, "lemmas.txt"), "rb") as file:
            self._text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._first_lines = list(map(self._read_line, range(0, len(self._text), self.BLOCK_BYTES)))
        self._search_count = 0
        self._lemmas: dict[str | None, str] = {}

    def __call__(self, words: list[str]) -> Iterable[str]:
        if not self._lemmas:
            self._search_count += len(words)
            if self._search_count <= self.MAX_FILE_SEARCHES:
                return map(self._search_file, words)
            columns = iter(str(self._text, "utf-8").split())
            # With a key that is no string, CPython stores hashes inline, which saves cache misses.
            self._lemmas = {None: ""}
            self._lemmas.update(zip(columns, columns, strict=True))
        return map(self._lemmas.get, words, words)

    def _search_file(self, word: str) -> str:
        text, key = self._text, f"{word} ".encode()
        index = bisect.bisect_left(self._first_lines, key)
        # The line is the first of that block, or else starts in the block before it.
        end = index * self.BLOCK_BYTES
        start = text.find(b"\n" + key, max(end - self.BLOCK_BYTES, 0), end + len(key) + 1) + 1
        line = self._read_line(start)
        return line[len(key) :].decode() if line.startswith(key) else word

    def _read_line(self, offset: int) -> bytes:
        text = self._text
        return text[text.rfind(b"\n", 0, offset) + 1 : text.find(b"\n", offset)]


@functools.cache
def get_lemmatizer(language: str) -> Lemmatizer:
    if language == ENGLISH:
        return LemmaTable()
    stem_word = functools.lru_cache(maxsize=100_000)(SnowballStemmer(language).stem)
    return lambda words: map(stem_word, words)


def list_languages() -> list[str]:
    """Return the languages for which NLTK has both a stemmer and a stop-list."""
    names = (name for name in os.listdir(DATA_DIRECTORY) if name.startswith("stopwords-"))
    return sorted(name.removeprefix("stopwords-").removesuffix(".txt") for name in names)


def get_stop_list_path(language: str) -> str:
    return os.path.join(DATA_DIRECTORY, f"stopwords-{language}.txt")


def check_language(language: str) -> None:
    if language not in (languages := list_languages()):
        raise ConfigError(f"unknown language {language!r}; choose from {', '.join(languages)}")
