import os
import random
from pathlib import Path

import pytest

from scripts import build_lemmas
from spamfilter.tokens.lemmas import DATA_DIRECTORY, LemmaTable, get_lemmatizer, list_languages

WORDNET = Path("/usr/share/wordnet")
TABLE = dict(line.split() for line in Path(DATA_DIRECTORY, "lemmas.txt").read_text().splitlines())


def test_table_matches_nltk_and_wordnet():
    if not WORDNET.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("wordnet-base is not installed")
    with build_lemmas.open_wordnet(WORDNET) as wordnet:
        forms = sorted(
            filter(build_lemmas.is_table_form, set(build_lemmas.generate_inflections(wordnet)))
        )
        assert set(TABLE) <= set(forms)
        for form in random.Random(0).sample(forms, 5000):
            lemma = build_lemmas.choose_lemma(wordnet, form)
            assert TABLE.get(form, form) == (lemma if lemma.isalpha() else form)


def test_searching_and_loading_the_table_agree():
    forms = list(TABLE)
    words = [forms[0], forms[-1], "", "a", "zzzz", "发票", *random.Random(0).sample(forms, 500)]
    words += [word[:-1] for word in words]
    table = LemmaTable()
    searched = list(table(words))
    assert searched == list(table(words * 3))[: len(words)]
    assert searched == [TABLE.get(word, word) for word in words]


@pytest.mark.parametrize(
    ("word", "lemma"),
    [("doses", "dose"), ("was", "be"), ("us", "us"), ("boss", "boss"), ("geese", "goose")],
)
def test_most_frequent_lemma_is_chosen(word, lemma):
    assert list(get_lemmatizer("english")([word])) == [lemma]


def test_other_languages_are_stemmed_without_any_download():
    assert list(get_lemmatizer("german")(["rechnungen"])) == ["rechnung"]
    assert all(list(get_lemmatizer(language)(["x"])) for language in list_languages())
