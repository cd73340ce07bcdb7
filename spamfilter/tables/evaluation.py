"""Cross-validation and holdout evaluation of tabular learners."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from spamfilter.errors import InputError
from spamfilter.learners.attributes import Array, build_categorical_attribute, normalize_value
from spamfilter.learners.folds import assign_stratified_folds
from spamfilter.learners.learner import Learner, Prediction
from spamfilter.tables.data import Data
from spamfilter.tables.training import TrainingTable


class ClassReport(NamedTuple):
    """Metrics for one class. `answers` counts its rows by predicted class, excluding ties."""

    label: str
    rows: int
    answers: dict[str, int]
    unanswered: int
    precision: float | None
    recall: float


class TableReport(NamedTuple):
    """Metrics for a learner. `baseline` is the accuracy of always predicting `majority`."""

    rows: int
    correct: int
    classes: list[ClassReport]
    majority: str
    baseline: float

    @property
    def accuracy(self) -> float:
        return self.correct / self.rows


def cross_validate(table: TrainingTable, learner: Learner, folds: int = 10) -> TableReport:
    """Run deterministic stratified cross-validation; leave-one-out if `folds` >= row count."""
    codes = build_categorical_attribute(
        table.class_name, table.classes, table.case_sensitive
    ).encode(table.classes)
    labelled = np.flatnonzero(codes >= 0)
    if min(len(labelled), folds) < 2:
        raise InputError("cross-validation needs two folds, and two rows that have a class")
    fold_indices = assign_stratified_folds(codes[labelled], min(folds, len(labelled)))
    predictions = [Prediction(None, {})] * len(codes)
    for fold in np.unique(fold_indices):
        held_out = labelled[fold_indices == fold]
        table.fit(learner, labelled[fold_indices != fold])
        for row, prediction in zip(held_out, learner.predict(table.rows[held_out]), strict=True):
            predictions[row] = prediction._replace(probabilities={})
    return _build_report(table, table.classes, predictions)


def evaluate_holdout(table: TrainingTable, learner: Learner, test: Data) -> TableReport:
    rows, classes = table.extract_rows(test), table.extract_classes(test)
    if not any(map(normalize_value, classes)):
        raise InputError(f"{test.source} has no row with a class")
    return _build_report(table, classes, table.fit(learner).stream(rows))


def _build_report(
    table: TrainingTable, classes: Array, predictions: Iterable[Prediction]
) -> TableReport:
    target = build_categorical_attribute(
        table.class_name, np.concatenate([table.classes, classes]), table.case_sensitive
    )
    answers = np.array([prediction.label for prediction in predictions], object)
    pairs = Counter(
        zip(target.encode(classes).tolist(), target.encode(answers).tolist(), strict=True)
    )
    # The last column counts rows without a prediction.
    confusion = np.zeros((len(target.values), len(target.values) + 1), int)
    for (actual, predicted), count in pairs.items():
        if actual >= 0:
            confusion[actual, max(predicted, -1)] += count
    predicted_counts = confusion.sum(axis=0).tolist()
    reports = [
        ClassReport(
            label,
            sum(row),
            dict(zip(target.values, row, strict=False)),
            row[-1],
            row[code] / predicted_counts[code] if predicted_counts[code] else None,
            row[code] / sum(row),
        )
        for code, (label, row) in enumerate(zip(target.values, confusion.tolist(), strict=True))
        if any(row)
    ]
    training_codes = target.encode(table.classes)
    majority, rows = np.bincount(training_codes[training_codes >= 0]).argmax(), int(confusion.sum())
    baseline = float(confusion[majority].sum() / rows)
    return TableReport(rows, int(confusion.trace()), reports, target.values[majority], baseline)
