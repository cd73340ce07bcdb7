import contextlib
import shutil

import pytest

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.model.scoring import Model
from tests.policy.helpers import build_mail


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "model.db"
    examples = [
        (build_mail(f"user@host{index}.example", label, result=result), label)
        for index, result in enumerate(["pass", "fail", None] * 20)
        for label in ("ham", "spam")
    ]
    with FilterEngine(path, config=Config()) as engine:
        engine.learn_many(examples)
    return path


@pytest.fixture
def open_engine(base_model, tmp_path, monkeypatch):
    """The text fixes the score, so a rule is tested against a score that contradicts it."""

    def compute_score(model, token_groups):
        return 10.0 if b" spamx" in b" " + token_groups[0] else -10.0

    monkeypatch.setattr(Model, "score", compute_score)
    path = shutil.copy(base_model, tmp_path / "model.db")
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(FilterEngine(path, config=Config(**settings)))


@pytest.fixture
def engine(open_engine):
    return open_engine()
