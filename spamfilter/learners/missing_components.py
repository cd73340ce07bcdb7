"""Partitioning of incomplete rows, so that EM runs inference on small subnetworks.

Two unobserved nodes are dependent only if a chain of families connects them through other
unobserved nodes. A *missing component* is a set of nodes so connected in one row. Only the families
that intersect it need inference; the row's other families are counted directly.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spamfilter.learners.attributes import MISSING, Array, find_unique_rows
from spamfilter.learners.inference import Scope

# Rows with a component that occurs in fewer rows than this use the full network instead.
MIN_COMPONENT_ROWS = 20


class InferenceGroup(NamedTuple):
    """Families to infer together, the unique rows of their nodes' codes, and the row counts."""

    families: Sequence[Scope]
    codes: dict[str, Array]
    weights: Array


def partition_rows(
    families: Sequence[Scope], codes: Mapping[str, Array]
) -> tuple[list[InferenceGroup], Array]:
    """Return the inference groups, and a mask of the rows whose complete families are counted."""
    components = list(_find_components(families, codes))
    full_mask = np.zeros(len(next(iter(codes.values()))), bool)
    for _, rows in components:
        full_mask[rows] |= len(rows) < MIN_COMPONENT_ROWS
    groups = [_build_group(families, codes, np.flatnonzero(full_mask))] if full_mask.any() else []
    for nodes, rows in components:
        if len(remaining_rows := rows[~full_mask[rows]]):
            intersecting = [family for family in families if not nodes.isdisjoint(family)]
            groups.append(_build_group(intersecting, codes, remaining_rows))
    return groups, ~full_mask


def _build_group(
    families: Sequence[Scope], codes: Mapping[str, Array], rows: Array
) -> InferenceGroup:
    nodes = set().union(*families)
    columns = {node: column[rows] for node, column in codes.items() if node in nodes}
    first_indices, _, weights = find_unique_rows(
        np.column_stack([np.zeros_like(rows), *columns.values()])
    )
    return InferenceGroup(
        families, {node: column[first_indices] for node, column in columns.items()}, weights
    )


def _find_components(
    families: Sequence[Scope], codes: Mapping[str, Array]
) -> Iterator[tuple[set[str], Array]]:
    """Yield each distinct missing component with the indices of the rows that contain it."""
    names = np.array([family[-1] for family in families], object)
    node_indices = {name: index for index, name in enumerate(names)}
    is_missing = np.ones((len(names), len(next(iter(codes.values())))), bool)
    for name, column in codes.items():
        is_missing[node_indices[name]] = column == MISSING
    # Label propagation: each unobserved node takes the minimum ID in its families.
    component_ids = np.where(is_missing, np.arange(len(names), dtype=np.int16)[:, None], len(names))
    previous_ids = np.full_like(component_ids, -1)
    while (previous_ids != component_ids).any():
        previous_ids = component_ids.copy()
        for family in families:
            members = [node_indices[name] for name in family]
            min_ids = component_ids[members].min(axis=0)
            component_ids[members] = np.where(is_missing[members], min_ids, len(names))
    for component_id in range(len(names)):
        rows = np.flatnonzero(component_ids[component_id] == component_id)
        masks: Array = np.equal(component_ids[:, rows].T, component_id)
        first_indices, inverse, counts = find_unique_rows(masks)
        groups = np.split(rows[np.argsort(inverse, kind="stable")], counts.cumsum()[:-1])
        for mask, group in zip(masks[first_indices], groups, strict=False):
            yield set(names[mask]), group
