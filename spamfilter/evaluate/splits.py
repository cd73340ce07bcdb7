"""Which messages each temporary model is trained on, and which it is then tested on."""

import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spamfilter.errors import InputError
from spamfilter.evaluate.sample import Sample
from spamfilter.learners.attributes import Array
from spamfilter.learners.folds import assign_stratified_folds
from spamfilter.model.counts import HAM, SPAM
from spamfilter.model.sample_weights import interleave_classes
from spamfilter.model.state import MIN_TRAINING_COUNTS
from spamfilter.model.training import MAX_CORRECTIONS

DEFAULT_FOLDS = 10
MAX_FOLDS = 100
# With fewer of a class, a replay spends too much of it on the first training.
MIN_REPLAY_COUNT = 200
# A fixed number of blocks keeps the cost in step with the amount of mail.
BLOCKS = 20
# A young model changes quickly, so a block also ends when a class has grown by this factor.
GROWTH = 1.5
MIN_TEST_COUNT = 10
MIN_DATED_FRACTION = 0.9
CURVE_FOLDS = 3


class Split(NamedTuple):
    """Indices into the sample. Training is in the order of arrival."""

    train: Array
    test: Array


class Method(NamedTuple):
    description: str
    splits: list[Split]
    is_replay: bool = False


def choose_method(sample: Sample, requested: int | str | None) -> Method:
    """`requested` is "replay", "parts", a number of folds, or None to choose by sample size."""
    if requested is None:
        requested = (
            "replay"
            if min(count_classes(sample.class_indices)) >= MIN_REPLAY_COUNT
            else DEFAULT_FOLDS
        )
    if isinstance(requested, int):
        needed = [
            max(math.ceil(minimum * requested / (requested - 1)), requested)
            for minimum in MIN_TRAINING_COUNTS
        ]
        _require_class_counts(sample, needed, f"{requested} folds need")
        splits = _create_fold_splits(
            sample, assign_stratified_folds(sample.class_indices, requested)
        )
        return Method(f"{requested}-fold cross-validation", splits)
    _require_class_counts(
        sample, [minimum + MIN_TEST_COUNT for minimum in MIN_TRAINING_COUNTS], "an evaluation needs"
    )
    return _split_by_parts(sample) if requested == "parts" else _split_for_replay(sample)


def count_classes(class_indices: Array) -> list[int]:
    return [int(np.count_nonzero(class_indices == class_index)) for class_index in (HAM, SPAM)]


def create_learning_curve_splits(sample: Sample) -> list[list[Split]]:
    """For a learning curve: the same folds, trained on all of the rest, on half, and so on."""
    full_splits = _create_fold_splits(
        sample, assign_stratified_folds(sample.class_indices, CURVE_FOLDS)
    )
    steps, stride = [], 1
    while (
        len(sample.class_indices) * (CURVE_FOLDS - 1) / CURVE_FOLDS / stride > MAX_CORRECTIONS + 3
    ):
        steps.append(
            [
                Split(
                    train[assign_stratified_folds(sample.class_indices[train], stride) == 0], test
                )
                for train, test in full_splits
            ]
        )
        stride *= 2
    return [
        step for step in steps[::-1] if min(count_classes(sample.class_indices[step[0].train])) > 1
    ]


def _require_class_counts(sample: Sample, needed: list[int], requirement: str) -> None:
    ham, spam = count_classes(sample.class_indices)
    if ham < needed[HAM] or spam < needed[SPAM]:
        raise InputError(
            f"too little mail: found {ham:,} ham and {spam:,} spam"
            f"{' (not counting duplicates)' if sample.duplicate_count else ''}, and {requirement} "
            f"{needed[HAM]} ham and {needed[SPAM]} spam"
        )


def _create_fold_splits(sample: Sample, fold_indices: Array) -> list[Split]:
    return [
        Split(np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold))
        for fold in np.unique(fold_indices)
    ]


def _split_by_parts(sample: Sample) -> Method:
    """The parts are the folders or files at the first level where the messages' paths differ."""
    paths = [os.path.abspath(example.source) for example in sample.examples]
    prefix_length = len(os.path.commonpath(paths))
    names = np.array([path[prefix_length:].lstrip(os.sep).partition(os.sep)[0] for path in paths])
    parts = np.unique(names)
    if not 2 <= len(parts) <= MAX_FOLDS:
        raise InputError(
            f"--folds parts needs 2 to {MAX_FOLDS} folders or files side by side, such as "
            f"part1 and part2, and found {len(parts):,}"
        )
    splits = _create_fold_splits(sample, names)
    for name, split in zip(parts, splits, strict=True):
        ham, spam = count_classes(sample.class_indices[split.train])
        if ham < MIN_TRAINING_COUNTS[HAM] or spam < MIN_TRAINING_COUNTS[SPAM]:
            raise InputError(
                f"without the part {name} there are {ham:,} ham and {spam:,} spam to train on, "
                f"and a model needs {MIN_TRAINING_COUNTS[HAM]} and {MIN_TRAINING_COUNTS[SPAM]}; "
                "give --folds a number"
            )
    return Method(f"cross-validation on the mail's own {len(parts)} parts", splits)


def _split_for_replay(sample: Sample) -> Method:
    order, description = _sort_by_arrival(sample)
    class_indices = sample.class_indices[order]
    # The last of one class may come before the first of the other, as in a sorted CSV.
    untrained = count_classes(
        class_indices[_find_prefix_lengths(class_indices, list(MIN_TRAINING_COUNTS)).max() :]
    )
    spare = np.minimum(
        np.subtract(count_classes(class_indices), MIN_TRAINING_COUNTS), MIN_REPLAY_COUNT
    )
    if description and any(2 * left < limit for left, limit in zip(untrained, spare, strict=True)):
        description = ""
    if not description:
        order = order[interleave_classes(class_indices.tolist())]
    splits = [
        Split(order[:start], order[start:end])
        for start, end in _iter_blocks(sample.class_indices[order])
    ]
    return Method(
        f"replay {description or 'with ham and spam interleaved'}", splits, is_replay=True
    )


def _sort_by_arrival(sample: Sample) -> tuple[Array, str]:
    """The description is empty if the order says nothing about how the classes were mixed."""
    times = np.array([example.result.arrival_time for example in sample.examples], float)
    dated = ~np.isnan(times)
    if dated.mean() >= MIN_DATED_FRACTION:
        # A message without a date stays beside the one that was read before it.
        latest_dated = np.maximum.accumulate(np.where(dated, np.arange(len(times)), dated.argmax()))
        return np.argsort(times[latest_dated], kind="stable"), "in order of arrival"
    labels = {(example.folder, example.label) for example in sample.examples}
    listed = len(labels) == 2 * len({folder for folder, _ in labels})
    return np.arange(len(times)), "in the order listed" if listed else ""


def _find_prefix_lengths(class_indices: Array, sizes: list[int]) -> Array:
    """Return for each class the length of the shortest prefix with `sizes` of it."""
    indices = [
        np.searchsorted(np.cumsum(class_indices == class_index), sizes[class_index])
        for class_index in (HAM, SPAM)
    ]
    return np.array(indices) + 1


def _iter_blocks(class_indices: Array) -> Iterator[tuple[int, int]]:
    start = int(_find_prefix_lengths(class_indices, list(MIN_TRAINING_COUNTS)).max())
    longest = math.ceil((len(class_indices) - start) / BLOCKS)
    while start < len(class_indices):
        grown = _find_prefix_lengths(
            class_indices,
            [math.ceil(GROWTH * size) for size in count_classes(class_indices[:start])],
        )
        end = min(start + longest, int(grown.min()), len(class_indices))
        yield start, end
        start = end
