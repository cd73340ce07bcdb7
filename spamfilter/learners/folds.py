"""Stratified fold assignment, shared by the evaluation of mail and of tables."""

import numpy as np

from spamfilter.learners.attributes import Array


def assign_stratified_folds(classes: Array, fold_count: int) -> Array:
    """Return each example's zero-based fold index, stratified by class and deterministic."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    fold_indices = np.empty(len(classes), int)
    fold_indices[by_class] = np.arange(len(classes)) % fold_count
    return fold_indices
