"""Structure learning for belief networks: TAN, and hill climbing on BIC."""

import functools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from spamfilter.learners.attributes import (
    MAX_TABLE_CELLS,
    Array,
    Attribute,
    build_contingency_table,
    compute_mutual_information,
)
from spamfilter.learners.network import collect_ancestors

type Parents = dict[str, tuple[str, ...]]

MAX_LEARNED_PARENTS = 3
# Scores are rounded so that floating-point error does not break ties.
DECIMAL_PLACES = 7


def learn_tan_structure(
    attributes: Mapping[str, Attribute], codes: Mapping[str, Array], target: str
) -> Parents:
    """Return a maximum spanning tree on mutual information given `target`, a parent of all."""

    def compute_information(first: str, second: str) -> float:
        names = (target, first, second)
        counts = build_contingency_table(
            [attributes[name] for name in names], [codes[name] for name in names]
        )
        return round(
            float(counts.sum(axis=(1, 2)) @ compute_mutual_information(counts)), DECIMAL_PLACES
        )

    parents: Parents = dict.fromkeys(attributes, (target,)) | {target: ()}
    # Prim's algorithm, from the first attribute.
    best_information = {name: -math.inf for name in attributes if name != target}
    while best_information:
        added_node = max(best_information, key=best_information.__getitem__)
        del best_information[added_node]
        for name in best_information:
            if (bits := compute_information(added_node, name)) > best_information[name]:
                best_information[name], parents[name] = bits, (target, added_node)
    return parents


def learn_bic_structure(attributes: Mapping[str, Attribute], codes: Mapping[str, Array]) -> Parents:
    """From an empty graph, greedily add, remove or reverse edges until BIC stops increasing."""
    names = list(attributes)
    parents: Parents = dict.fromkeys(names, ())

    @functools.cache
    def score_family(*family: str) -> float:
        """Return the family's BIC term, omitting the child's entropy, which is constant."""
        sizes = [len(attributes[name].values) for name in family]
        if len(family) - 1 > MAX_LEARNED_PARENTS or math.prod(sizes) > MAX_TABLE_CELLS:
            return -math.inf
        counts = build_contingency_table(
            [attributes[name] for name in family], [codes[name] for name in family]
        )
        counts = counts.reshape(-1, sizes[-1])
        log_likelihood = counts.sum() * compute_mutual_information(counts) * math.log(2)
        return float(
            log_likelihood - math.log(len(codes[family[-1]])) / 2 * len(counts) * (sizes[-1] - 1)
        )

    def compute_gains(child: str) -> list[float]:
        current_score = score_family(*parents[child], child)
        return [
            -math.inf
            if name == child
            else score_family(*_toggle_parent(parents[child], name), child) - current_score
            for name in names
        ]

    gains = np.array([compute_gains(child) for child in names])
    while change := next(_iter_improvements(names, parents, gains), None):
        parents.update(change)
        for child in change:
            gains[names.index(child)] = compute_gains(child)
    return parents


def _toggle_parent(parents: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(sorted(set(parents) ^ {name}))


def _iter_improvements(names: list[str], parents: Parents, gains: Array) -> Iterator[Parents]:
    """Yield acyclic changes with a positive gain, best first. `gains` is by child and parent."""
    adjacency = np.array([[name in parents[child] for name in names] for child in names])
    moves = np.stack([gains, np.where(adjacency, gains + gains.T, -np.inf)]).round(DECIMAL_PLACES)
    improving = np.argwhere(moves > 0)
    for reverse, row, column in improving[np.argsort(-moves[moves > 0], kind="stable")].tolist():
        child, parent = names[row], names[column]
        change = {child: _toggle_parent(parents[child], parent)}
        if reverse:
            change[parent] = _toggle_parent(parents[parent], child)
        new_parents = parents | change
        if not any(name in collect_ancestors(new_parents, new_parents[name]) for name in change):
            yield change
