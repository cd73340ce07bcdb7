#!/usr/bin/env python3
"""Build the package's lemma table from WordNet, and copy its stop-lists, with NLTK.

    scripts/build_lemmas.py WORDNET_DIRECTORY STOPWORDS_DIRECTORY

The first is WordNet 3.0's database (Debian's wordnet-base: /usr/share/wordnet). The second is
corpora/stopwords in NLTK's data.
"""

import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nltk
from nltk.corpus.reader.wordnet import NOUN, VERB, WordNetCorpusReader
from nltk.stem.snowball import SnowballStemmer

DATA_DIRECTORY = Path(__file__).resolve().parent.parent / "spamfilter" / "tokens" / "data"
LEXICOGRAPHER_FILE_COUNT = 45


class EnglishWordNet(WordNetCorpusReader):
    def map_wn(self, version: str = "wordnet") -> None:
        """Mapping between versions serves translations only, and would need a download."""


@contextmanager
def open_wordnet(directory: Path) -> Iterator[WordNetCorpusReader]:
    # NLTK reads only private copies on its own path, and wants a `lexnames` that Debian omits.
    with tempfile.TemporaryDirectory() as root, warnings.catch_warnings(action="ignore"):
        copy = shutil.copytree(directory, Path(root, "wordnet"))
        names = (f"{number:02}\tfile{number}\t0\n" for number in range(LEXICOGRAPHER_FILE_COUNT))
        (copy / "lexnames").write_text("".join(names))
        nltk.data.path.append(root)
        yield EnglishWordNet(str(copy), None)


def choose_lemma(wordnet: WordNetCorpusReader, word: str) -> str:
    """Return the most frequent noun or verb that `word` is a form of.

    NLTK's own choice, the shortest, turns "doses" into "dos" and "boss" into "bos".
    """
    candidates = [(base, pos) for pos in (NOUN, VERB) for base in wordnet._morphy(word, pos)]
    if len({base for base, _ in candidates}) < 2:
        return candidates[0][0] if candidates else word
    frequencies = dict.fromkeys((base for base, _ in candidates), 0)
    for base, pos in candidates:
        frequencies[base] += sum(sense.count() for sense in wordnet.lemmas(base, pos))
    return max(frequencies, key=frequencies.__getitem__)


def generate_inflections(wordnet: WordNetCorpusReader) -> Iterator[str]:
    """WordNet's irregular forms, and its suffix rules run backwards."""
    for pos in (NOUN, VERB):
        yield from wordnet._exception_map[pos]
        for base in wordnet.all_lemma_names(pos):
            for suffix, ending in wordnet.MORPHOLOGICAL_SUBSTITUTIONS[pos]:
                if base.endswith(ending):
                    yield base.removesuffix(ending) + suffix


def is_table_form(form: str) -> bool:
    """Shorter forms are mostly other words: "us" is not the plural of "u"."""
    return form.isalpha() and len(form) > 2


def main(wordnet_directory: str, stopwords_directory: str) -> None:
    with open_wordnet(Path(wordnet_directory)) as wordnet:
        forms = sorted(filter(is_table_form, set(generate_inflections(wordnet))))
        pairs = ((form, choose_lemma(wordnet, form)) for form in forms)
        rows = (f"{form} {base}\n" for form, base in pairs if form != base and base.isalpha())
        (DATA_DIRECTORY / "lemmas.txt").write_text("".join(rows))
    for language in SnowballStemmer.languages:
        if Path(stopwords_directory, language).exists():
            shutil.copyfile(
                Path(stopwords_directory, language), DATA_DIRECTORY / f"stopwords-{language}.txt"
            )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
