"""The filter as a scikit-learn classifier of texts or mail, with any two labels."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from spamfilter.api import MailOrText, SpamFilter
from spamfilter.config import Config, TokenChoices
from spamfilter.errors import ArgumentError, SpamfilterError
from spamfilter.learners.attributes import Array
from spamfilter.learners.bayes import logit, sigmoid
from spamfilter.verdict import LABELS


class MissingExtraError(SpamfilterError, ImportError):
    """scikit-learn is not installed."""


try:
    from sklearn.base import BaseEstimator, ClassifierMixin  # type: ignore[import-untyped]
    from sklearn.utils.validation import check_is_fitted  # type: ignore[import-untyped]
except ImportError as error:
    raise MissingExtraError(
        "the estimator needs scikit-learn: pip install 'spamfilter[sklearn]'"
    ) from error


class SpamClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A binary text classifier over in-memory `SpamFilter` models. It reads no config file.

    A `SpamFilter` treats ham and spam differently, but meta-estimators encode labels as 0 and 1,
    which hides the spam label. So one filter is trained for each assignment of the labels, and
    their log-odds are averaged. Probabilities then depend on neither label names nor `spam_label`.

    `spam_label` is predicted above a probability of `cutoff`. It defaults to "spam" or "junk", or
    else to `classes_[1]`. The other parameters are those of `spamfilter train`.
    """

    def __init__(
        self,
        *,
        spam_label: Any = None,
        cutoff: float = 0.5,
        textbook: bool = False,
        lemmas: bool = True,
        stop_list: str = "nltk",
        language: str = "english",
    ) -> None:
        self.spam_label = spam_label
        self.cutoff = cutoff
        self.textbook = textbook
        self.lemmas = lemmas
        self.stop_list = stop_list
        self.language = language

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        """Train on texts `X` and labels `y`, discarding any previous training."""
        if hasattr(self, "_filters"):
            del self.classes_, self._filters
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:  # noqa: N803
        """Train incrementally. `classes` is required if the first `y` has only one label."""
        texts, labels = _to_texts(X), _to_list(y, "y")
        if len(texts) != len(labels) or not texts:
            raise ArgumentError(
                "X and y must have the same nonzero length, "
                f"got {len(texts):,} texts and {len(labels):,} labels"
            )
        if hasattr(self, "_filters"):
            classes, filters = self.classes_, self._filters
        else:
            classes = _validate_classes(labels if classes is None else _to_list(classes, "classes"))
            choices = TokenChoices(bool(self.lemmas), self.stop_list, self.language, self.textbook)
            filters = [SpamFilter(":memory:", config=Config(tokens=choices)) for _ in classes]
        if unknown := set(labels) - set(classes.tolist()):
            raise ArgumentError(f"{unknown.pop()!r} is not one of the labels {classes.tolist()}")
        self._get_spam_index(classes)  # Validates spam_label before any training.
        for positive, spam_filter in zip(classes, filters, strict=True):
            filter_labels = (LABELS[bool(label == positive)] for label in labels)
            # Without correction=False, a small batch would count as user corrections.
            spam_filter.learn_many(zip(texts, filter_labels, strict=True), correction=False)
        self.classes_: Array = classes
        self._filters: list[SpamFilter] = filters
        return self

    @property
    def filter_(self) -> SpamFilter:
        """The filter that was trained with `spam_label` as spam."""
        return self._filters[self._require_spam_index()]

    def decision_function(self, X: Any) -> Array:  # noqa: N803
        """Return the log-odds of `classes_[1]` for each text."""
        check_is_fitted(self)
        texts = _to_texts(X)
        negative, positive = (
            np.array([verdict.score for verdict in spam_filter.classify_many(texts)])
            for spam_filter in self._filters
        )
        scores: Array = (positive - negative) / 2
        return scores

    def predict_proba(self, X: Any) -> Array:  # noqa: N803
        """Return the probability of each of `classes_`, one row per text."""
        scores = self.decision_function(X).tolist()
        return np.array([(sigmoid(-score), sigmoid(score)) for score in scores]).reshape(-1, 2)

    def predict(self, X: Any) -> Array:  # noqa: N803
        if not 0 < self.cutoff < 1:
            raise ArgumentError(f"cutoff must be between 0 and 1 exclusive, got {self.cutoff!r}")
        scores = self.decision_function(X)
        # At a cutoff of 0.5, the spam label only decides ties.
        is_even = self.cutoff == 0.5
        spam_index = self._get_spam_index(self.classes_) if is_even else self._require_spam_index()
        threshold = logit(self.cutoff)
        is_second = scores >= -threshold if spam_index == 0 else scores > threshold
        labels: Array = self.classes_[is_second.astype(int)]
        return labels

    def _get_spam_index(self, classes: Array) -> int | None:
        """Return the index of the spam label in `classes`, or None if label encoding hides it."""
        labels = classes.tolist()
        if self.spam_label is None:
            first, second = (str(label).lower() for label in labels)
            return int(second == "spam" or first not in ("spam", "junk"))
        if self.spam_label in labels:
            return int(self.spam_label == labels[1])
        if labels != [0, 1]:
            raise ArgumentError(f"spam_label is {self.spam_label!r}, but the labels are {labels}")
        # Encoding sorts the labels, and "spam" follows "ham", "ok", "legitimate" and "not spam".
        return 1 if str(self.spam_label).lower() == "spam" else None

    def _require_spam_index(self) -> int:
        if (spam_index := self._get_spam_index(self.classes_)) is None:
            raise ArgumentError(
                f"spam_label is {self.spam_label!r}, but the labels were encoded as 0 and 1: "
                "set spam_label to its index among the sorted labels"
            )
        return spam_index


def _to_list(values: Any, name: str) -> list[Any]:
    """Convert a list, array, Series or single-column table to a list."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ArgumentError(f"{name} must be a list, got {type(values).__name__}")
    if hasattr(values, "toarray"):
        raise ArgumentError(f"{name} must not be vectorised: pass the raw texts")
    cells = np.asarray(values, object).tolist() if hasattr(values, "shape") else list(values)
    if any(isinstance(cell, list | tuple) and len(cell) != 1 for cell in cells):
        raise ArgumentError(f"{name} must be one column")
    return [cell[0] if isinstance(cell, list | tuple) else cell for cell in cells]


def _to_texts(values: Any) -> list[MailOrText]:
    # pandas reads an empty cell as missing.
    return ["" if _is_missing(cell) else cell for cell in _to_list(values, "X")]


def _is_missing(cell: Any) -> bool:
    return (
        cell is None
        or (isinstance(cell, float) and cell != cell)
        or type(cell).__name__ == "NAType"
    )


def _validate_classes(labels: list[Any]) -> Array:
    distinct = set(labels)
    if any(map(_is_missing, distinct)):
        raise ArgumentError("a label is missing")
    if len(distinct) != 2:
        raise ArgumentError(
            f"there must be two different labels, not {len(distinct):,}; for more, see "
            "`spamfilter table --learner multinomial`"
        )
    try:
        return np.array(sorted(distinct))
    except TypeError:
        raise ArgumentError(f"the labels must be of one type, not {distinct}") from None
