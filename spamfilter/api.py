"""`SpamFilter`: the public Python API, which validates its arguments and calls `FilterEngine`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Self
lazy import email.message

from spamfilter.config import Config, load_config
from spamfilter.engine import FilterEngine, ModelInfo
from spamfilter.errors import ArgumentError
from spamfilter.model.scoring import Explanation
from spamfilter.verdict import LABELS, Cutoffs, Label, Verdict
lazy from spamfilter.model.training import TrainingReport

# `bytes` and a parsed message are mail. A `str` is a plain text, whatever it looks like.
type MailOrText = bytes | str | email.message.Message
type Location = str | os.PathLike[str]


class SpamFilter:
    """A spam filter over one model or, for a `user`, over their personal model plus the shared one.

    Each call sees the training done before it, by any process. Use one instance for each thread.
    """

    def __init__(
        self,
        model: Location | None = None,
        *,
        config: Config | Location | None = None,
        user: str | None = None,
        cutoffs: tuple[float, float] | None = None,
    ) -> None:
        if not isinstance(config, Config):
            config = load_config(None if config is None else _validate_path(config, "config"))
        if cutoffs is not None:
            config = config._replace(cutoffs=_validate_cutoffs(cutoffs))
        if not isinstance(user, str | None):
            raise ArgumentError(f"user must be a str, got {type(user).__name__}")
        location = None if model is None else _validate_path(model, "model")
        self._engine = FilterEngine(location, config=config, user=user)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.close()

    def classify(self, message: MailOrText) -> Verdict:
        return self._engine.classify(_serialize_message(message))

    def classify_many(self, messages: Iterable[MailOrText]) -> Iterator[Verdict]:
        return self._engine.classify_many(map(_serialize_message, _iterate(messages, "messages")))

    def explain(self, message: MailOrText) -> Explanation:
        return self._engine.explain(_serialize_message(message))

    def explain_many(self, messages: Iterable[MailOrText]) -> Iterator[Explanation]:
        return self._engine.explain_many(map(_serialize_message, _iterate(messages, "messages")))

    def tokens(self, message: MailOrText) -> list[str]:
        """Return the tokens of `message`. Needs no model."""
        return self._engine.tokens(_serialize_message(message))

    def learn(self, message: MailOrText, label: Label) -> TrainingReport:
        return self.learn_many([(message, label)])

    def learn_many(
        self, examples: Iterable[tuple[MailOrText, Label]], *, correction: bool | None = None
    ) -> TrainingReport:
        """Train on all of `examples` or, on any failure, on none.

        A correction is never excluded as mislabelled, and its message gets its label as the
        verdict. By default, 25 or fewer messages are corrections.
        """
        validated = map(_validate_example, _iterate(examples, "examples"))
        return self._engine.learn_many(validated, correction=correction)

    def forget(self, *messages: MailOrText) -> int:
        """Undo the training on `messages`, and return how many had been trained."""
        return self._engine.forget(*map(_serialize_message, messages))

    def info(self) -> ModelInfo:
        """For a user, the counts are of the shared and the personal model together."""
        return self._engine.info()


def _serialize_message(message: MailOrText) -> bytes | str:
    if isinstance(message, bytes | str):
        return message
    if isinstance(message, bytearray | memoryview):
        return bytes(message)
    if not isinstance(message, email.message.Message):
        raise ArgumentError(
            f"message must be bytes, email.message.Message or str, got {type(message).__name__}"
        )
    # Unfolded, so that its header's values, and with them its identity, stay as they were.
    policy = message.policy.clone(max_line_length=None)
    try:
        try:
            return message.as_bytes(policy=policy)
        except UnicodeError:  # It was parsed from a str that is not all ASCII.
            return message.as_string(policy=policy).encode(errors="replace")
    except Exception as error:  # The library raises many types on a malformed message.
        raise ArgumentError(f"message cannot be serialized ({error}); pass its bytes") from error


def _iterate(items: Iterable[Any], parameter: str) -> Iterator[Any]:
    if not isinstance(items, str | bytes | bytearray | Mapping) and not hasattr(items, "as_bytes"):
        with suppress(TypeError):
            return iter(items)
    raise ArgumentError(f"{parameter} must be an iterable, got one {type(items).__name__}")


def _validate_example(example: Any) -> tuple[bytes | str, Label]:
    try:
        message, label = example
    except TypeError, ValueError:
        raise ArgumentError(f"each example must be (message, label), got {example!r:.40}") from None
    if not isinstance(label, str) or label not in LABELS:
        raise ArgumentError(f"label must be 'ham' or 'spam', got {label!r:.40}")
    return _serialize_message(message), label


def _validate_path(location: Any, parameter: str) -> str:
    try:
        path = os.fsdecode(location)
    except TypeError:
        raise ArgumentError(f"{parameter} must be a path, got {type(location).__name__}") from None
    if "\0" in path:
        raise ArgumentError(f"{parameter} must not contain a NUL character")
    return path


def _validate_cutoffs(pair: Any) -> Cutoffs:
    with suppress(TypeError, ValueError):
        ham, spam = map(float, pair)
        if 0 < ham <= spam < 1:
            return Cutoffs(ham, spam)
    raise ArgumentError(f"cutoffs must be (ham, spam) with 0 < ham <= spam < 1, got {pair!r:.40}")
