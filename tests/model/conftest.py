import pytest

from spamfilter.config import Config, TokenChoices
from spamfilter.engine import FilterEngine
from tests.model.helpers import generate_examples


@pytest.fixture
def make(tmp_path):
    engines = []

    def make(**choices):
        config = Config(tokens=TokenChoices(**choices))
        engines.append(FilterEngine(tmp_path / f"{len(engines)}.db", config=config))
        return engines[-1]

    yield make
    for spam_filter in engines:
        spam_filter.close()


@pytest.fixture
def trained(make):
    spam_filter = make()
    spam_filter.learn_many(generate_examples(300))
    return spam_filter
