"""The base class of the tabular learners."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from spamfilter.errors import ConfigError, InputError
from spamfilter.learners.attributes import (
    DEFAULT_BIN_COUNT,
    UNSEEN,
    Array,
    Attribute,
    Rows,
    Value,
    build_categorical_attribute,
    format_value,
    safe_log,
    to_columns,
)
from spamfilter.learners.bayes import compute_posterior

MAX_CLASSES = 1000

# A factor with its value for each class, or a neighbour with its distance and vote.
type ExplanationRow = dict[str, Any]


class Prediction(NamedTuple):
    """The result for one row. If `label` is None, `note` gives the reason, such as a tie."""

    label: str | None
    probabilities: dict[str, float]
    note: str = ""


class Learner(ABC):
    """A row classifier. Strings are categorical, numbers numeric, and None or NaN missing."""

    names: list[str]
    target: Attribute

    def fit(
        self,
        rows: Rows,
        classes: Sequence[Value] | Array,
        names: Sequence[str] | None = None,
        class_name: str = "class",
        *,
        case_sensitive: bool = False,
    ) -> Self:
        """Train from scratch on the labelled `rows`. `names` are the attribute names."""
        if len(rows) != len(classes):
            raise InputError(
                f"rows and classes differ in length: {len(rows):,} and {len(classes):,}"
            )
        labels = np.asarray(classes, dtype=object)
        self.case_sensitive = case_sensitive
        self.target = build_categorical_attribute(class_name, labels, case_sensitive)
        if not self.target.values:
            raise InputError(f"no row with a class in column {class_name!r}")
        if len(self.target.values) > MAX_CLASSES:
            raise InputError(
                f"{class_name} has {len(self.target.values):,} values, which exceeds the limit of "
                f"{MAX_CLASSES:,} classes: is it the class column?"
            )
        columns = to_columns(rows, len(names) if names else None)
        self.names = list(names or (f"attribute {n + 1}" for n in range(len(columns))))
        codes = self.target.encode(labels)
        self._labelled_indices = np.flatnonzero(codes >= 0)
        self._fit(columns[:, self._labelled_indices], codes[self._labelled_indices])
        return self

    def predict(self, rows: Rows) -> list[Prediction]:
        return list(self.stream(rows))

    def stream(self, rows: Rows) -> Iterator[Prediction]:
        """Yield the results of `predict` one at a time."""
        if not len(rows):
            return
        log_scores, notes = self._score(to_columns(rows, len(self.names)))
        for index, scores in enumerate(map(np.ndarray.tolist, log_scores)):
            best, probabilities = compute_posterior(
                dict(zip(self.target.values, scores, strict=True))
            )
            note = notes.get(index, "")
            if not best:
                note = f"no answer: {note or 'every class has a score of zero'}"
            elif len(best) > 1:
                note = f"a tie between {' and '.join(best)}{note and '; '}{note}"
            yield Prediction(best[0] if len(best) == 1 else None, probabilities, note)

    def explain(self, row: Sequence[Value] | Array) -> list[ExplanationRow]:
        """Return the factors or neighbours that determine the prediction for `row`."""
        return self._explain(to_columns([list(row)], len(self.names)))

    @abstractmethod
    def _fit(self, columns: Array, classes: Array) -> None: ...

    @abstractmethod
    def _score(self, columns: Array) -> tuple[Array, dict[int, str]]:
        """Return log scores by row and class, and `Prediction.note` texts by row index."""

    def _explain(self, columns: Array) -> list[ExplanationRow]:
        return [self._build_factor_row("joint score", np.exp(self._score(columns)[0][0]))]

    def _build_product_rows(self, log_scores: Array, prior: Array) -> list[ExplanationRow]:
        """Return the explanation rows for the likelihood P(row | class) and the joint score."""
        return [
            self._build_factor_row("likelihood", np.exp(log_scores - safe_log(prior))),
            self._build_factor_row("joint score", np.exp(log_scores)),
        ]

    def _build_factor_row(self, name: str, by_class: Array) -> ExplanationRow:
        probabilities = dict(zip(self.target.values, by_class.tolist(), strict=True))
        return {"factor": name, "probabilities": probabilities}


def validate_parameters(smoothing: float, bins: int = DEFAULT_BIN_COUNT) -> None:
    if not 0 <= smoothing < math.inf:
        raise ConfigError(f"smoothing must be 0 or more, got {smoothing}")
    if bins < 2:
        raise ConfigError(f"bins must be 2 or more, got {bins}")


def describe_unseen_values(
    names: Sequence[str], columns: Array, codes: Sequence[Array]
) -> dict[int, str]:
    """Map row indices to a message that lists their values absent from the training data."""
    unseen_by_row: dict[int, list[str]] = {}
    for name, column, coded in zip(names, columns, codes, strict=True):
        for row in np.flatnonzero(coded == UNSEEN).tolist():
            unseen_by_row.setdefault(row, []).append(f"{name} = {format_value(column[row])}")
    return {row: f"never seen: {', '.join(values)}" for row, values in unseen_by_row.items()}
