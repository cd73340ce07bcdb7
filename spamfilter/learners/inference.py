"""Exact inference by variable elimination, for many rows of evidence at once."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spamfilter.errors import InputError
from spamfilter.learners.attributes import Array, safe_log

# The limit on table cells (8 bytes each) that inference allocates for one row.
MAX_CELLS = 50_000_000
# Rows are batched up to this many table cells.
BATCH_CELLS = 4_000_000

type Scope = tuple[str, ...]
# Maps each node to its value code in each row; a negative code is unobserved.
type EvidenceCodes = Mapping[str, Array]


class Factor(NamedTuple):
    """A table with an axis for each node of its scope, and a last one for rows of evidence."""

    scope: Scope
    table: Array

    def broadcast_to(self, scope: Scope) -> Array:
        """Reshape the table to broadcast against `scope`, a superset in the same order."""
        sizes = dict(zip(self.scope, self.table.shape, strict=False))
        return self.table.reshape([sizes.get(node, 1) for node in scope] + [-1])

    def marginalize(self, scope: Scope) -> Array:
        others = tuple(axis for axis, node in enumerate(self.scope) if node not in scope)
        table: Array = self.table.sum(axis=others)
        return table


def compute_log_joint(
    tables: Mapping[Scope, Array], target: str, evidence: EvidenceCodes, row_count: int
) -> Array:
    """Return log P(target, evidence) by row and value. Each scope ends with its child node."""
    blocks = []
    for batch in _iter_batches(tables, evidence, np.arange(row_count), target):
        for clique in batch.eliminate():
            last = clique
        blocks.append((safe_log(last.table) + batch.log_scale).T)
    return np.concatenate(blocks)


def compute_expected_counts(
    tables: Mapping[Scope, Array], evidence: EvidenceCodes, weights: Array
) -> tuple[dict[Scope, Array], Array]:
    """Return each family's expected counts and each row's log-likelihood (the E step)."""
    counts = {family: np.zeros(table.shape) for family, table in tables.items()}
    likelihoods = np.zeros(len(weights))
    for batch in _iter_batches(tables, evidence, np.arange(len(weights)), None):
        beliefs = batch.compute_posteriors()
        likelihoods[batch.rows] = batch.log_scale
        for family, table in counts.items():
            view, scope, index = batch.arrange(family, table)
            weighted_posteriors = weights[batch.rows] * (
                beliefs[scope[0]].marginalize(scope) if scope else 1
            )
            if len(scope) < len(family):
                view += _sum_by_code(weighted_posteriors, index[1:], view.shape)
            else:
                view += weighted_posteriors.sum(axis=-1)
    return counts, likelihoods


def _sum_by_code(
    weighted_posteriors: Array, codes: Sequence[Array], shape: tuple[int, ...]
) -> Array:
    """Return a table of `shape` that sums the rows' posteriors at `codes` on its last axes."""
    observed = shape[-len(codes) :]
    starts = np.arange(0, math.prod(shape), math.prod(observed))[:, None]
    cells = starts + np.ravel_multi_index(tuple(codes), observed)
    return np.bincount(cells.ravel(), weighted_posteriors.ravel(), math.prod(shape)).reshape(shape)


class _Batch:
    """Rows that share one elimination order. Nodes observed in every row are not eliminated."""

    def __init__(
        self, tables: Mapping[Scope, Array], evidence: EvidenceCodes, rows: Array, last: str | None
    ) -> None:
        self.tables, self.rows, self.last = tables, rows, last
        self.sizes = {
            node: size
            for family, table in tables.items()
            for node, size in zip(family, table.shape, strict=True)
        }
        self.codes = {node: evidence[node][rows] for node in self.sizes if node in evidence}
        free = {node for node in self.sizes if node not in evidence or self.codes[node].min() < 0}
        scopes = tuple(tuple(node for node in family if node in free) for family in tables)
        self.ranks, self.cells = _compute_elimination_order(scopes, tuple(self.sizes.items()), last)
        self.log_scale = np.zeros(len(rows))

    def arrange(self, family: Scope, table: Array) -> tuple[Array, Scope, Any]:
        """Return a view with the free axes first, their scope, and an index of observed codes."""
        free = sorted((node for node in family if node in self.ranks), key=self.ranks.__getitem__)
        observed = [node for node in family if node not in self.ranks]
        view = table.transpose([family.index(node) for node in free + observed])
        codes = [self.codes[node] for node in observed]
        return view, tuple(free), (..., *codes) if codes else (..., np.newaxis)

    def _iter_factors(self) -> Iterator[Factor]:
        for family, table in self.tables.items():
            view, scope, index = self.arrange(family, table)
            yield Factor(scope, np.ascontiguousarray(view[index]))
        for node in self.ranks:
            if node in self.codes:
                observed = self.codes[node]
                possible = (observed < 0) | (observed == np.arange(self.sizes[node])[:, None])
                yield Factor((node,), possible.astype(float))

    def eliminate(self) -> Iterator[Factor]:
        """Yield each node's rescaled clique, and pass its sum over that node to a later bucket."""
        buckets: dict[str, list[Factor]] = {node: [] for node in self.ranks}

        def add_to_bucket(factor: Factor) -> None:
            if factor.scope:
                buckets[factor.scope[0]].append(factor)
            else:
                self.log_scale += safe_log(factor.table)

        for factor in self._iter_factors():
            add_to_bucket(factor)
        for node in self.ranks:
            clique = self._multiply_factors(buckets.pop(node))
            yield clique
            if node != self.last:
                add_to_bucket(Factor(clique.scope[1:], self._rescale(clique.table.sum(axis=0))))

    def _multiply_factors(self, factors: list[Factor]) -> Factor:
        nodes = {node for factor in factors for node in factor.scope}
        scope = tuple(sorted(nodes, key=self.ranks.__getitem__))
        tables = sorted((factor.broadcast_to(scope) for factor in factors), key=np.size)
        if len(tables) > 2:
            # Multiply in log space to avoid underflow, except for the two largest tables.
            logs = functools.reduce(np.add, map(safe_log, tables[:-2]))
            maximum = logs.reshape(-1, logs.shape[-1]).max(axis=0)
            self.log_scale += maximum
            tables[:-2] = [np.exp(logs - np.where(np.isfinite(maximum), maximum, 0))]
        return Factor(scope, functools.reduce(np.multiply, tables))

    def _rescale(self, table: Array) -> Array:
        maximum = table.reshape(-1, table.shape[-1]).max(axis=0)
        self.log_scale += safe_log(maximum)
        table /= np.where(maximum > 0, maximum, 1)
        return table

    def compute_posteriors(self) -> dict[str, Factor]:
        """Map each node to the posterior distribution of its clique."""
        beliefs: dict[str, Factor] = {}
        for scope, table in reversed(list(self.eliminate())):
            separator = scope[1:]
            upward_message = table.sum(axis=0)
            downward_message = beliefs[separator[0]].marginalize(separator) if separator else 1
            beliefs[scope[0]] = Factor(
                scope, table / np.where(upward_message > 0, upward_message, 1) * downward_message
            )
        return beliefs


def _iter_batches(
    tables: Mapping[Scope, Array], evidence: EvidenceCodes, rows: Array, last: str | None
) -> Iterator[_Batch]:
    batch = _Batch(tables, evidence, rows, last)
    if len(rows) > 1 and (batch.cells + len(tables)) * len(rows) > BATCH_CELLS:
        for half in np.array_split(rows, 2):
            yield from _iter_batches(tables, evidence, half, last)
    elif batch.cells > MAX_CELLS:
        raise InputError(
            f"the network is too large for exact inference, which would take over {MAX_CELLS:,} "
            "table cells: reduce the number of edges or values"
        )
    else:
        yield batch


@functools.lru_cache(maxsize=2048)
def _compute_elimination_order(
    scopes: Sequence[Scope], node_sizes: Sequence[tuple[str, int]], last: str | None
) -> tuple[dict[str, int], int]:
    """Return each node's rank by the greedy min-fill heuristic, and the total cell count."""
    sizes = dict(node_sizes)
    adjacency: dict[str, set[str]] = {}
    for scope in scopes:
        for node in scope:
            adjacency.setdefault(node, set()).update(set(scope) - {node})

    def compute_cost(node: str) -> tuple[float, int]:
        cells = sizes[node] * math.prod(sizes[other] for other in adjacency[node])
        if node == last or cells > MAX_CELLS:
            return math.inf, cells + (node == last) * MAX_CELLS**2
        return sum(len(adjacency[node] - adjacency[other]) - 1 for other in adjacency[node]), cells

    costs = {node: compute_cost(node) for node in adjacency}
    ranks: dict[str, int] = {}
    cells = 0
    while costs and cells <= MAX_CELLS:
        node = min(costs, key=costs.__getitem__)
        ranks[node] = len(ranks)
        fill_in_count, _ = costs.pop(node)
        neighbours = adjacency.pop(node)
        cells += sizes[node] * math.prod(sizes[other] for other in neighbours)
        for other in neighbours:
            adjacency[other] |= neighbours
            adjacency[other] -= {other, node}
        changed = (
            neighbours.union(*(adjacency[other] for other in neighbours))
            if fill_in_count
            else neighbours
        )
        costs.update((other, compute_cost(other)) for other in changed)
    return ranks, cells
