"""Belief networks: validation, queries and d-separation."""

import graphlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spamfilter.errors import InputError
from spamfilter.learners import inference
from spamfilter.learners.attributes import Array, Attribute, Value, format_value, normalize_value
from spamfilter.learners.bayes import compute_posterior

MAX_NODES = 2000
MAX_PARENTS = 20
# Accepts 3 * 0.333, but rejects an error in the second decimal place.
SUM_TOLERANCE = 0.002


class Node(NamedTuple):
    """A network variable. `table` has one axis per parent and a last axis for the node.

    `table` is None if it has not been learned yet.
    """

    attribute: Attribute
    parents: tuple[str, ...] = ()
    table: Array | None = None
    hidden: bool = False

    @property
    def family(self) -> tuple[str, ...]:
        return (*self.parents, self.attribute.name)


class Network:
    """A validated directed acyclic graph of nodes with conditional probability tables."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        if not 0 < len(nodes) <= MAX_NODES:
            raise InputError(f"a network must have 1 to {MAX_NODES:,} nodes, got {len(nodes):,}")
        self.nodes: dict[str, Node] = {}
        for node in nodes:
            if node.attribute.name in self.nodes:
                raise InputError(f"two nodes have the same name, {node.attribute.name}")
            self.nodes[node.attribute.name] = node
        self._validate_edges()
        for name, node in self.nodes.items():
            if node.table is not None:
                self.nodes[name] = node._replace(table=self._normalise_table(node, node.table))

    def resolve_name(self, name: str) -> str:
        """Return the node name that matches `name`, ignoring case."""
        for observed in itertools.chain([name] if name in self.nodes else [], self.nodes):
            if normalize_value(observed) == normalize_value(name):
                return observed
        raise InputError(f"there is no node {name!r}; the nodes are {', '.join(self.nodes)}")

    def query(self, node: str, given: Mapping[str, Value] | None = None) -> dict[str, float]:
        """Return P(node | given) by value."""
        probabilities = compute_posterior(
            self._compute_log_joint_given(node, given or {})
        ).probabilities
        if not any(probabilities.values()):
            raise InputError("no answer: the network gives this evidence a probability of zero")
        return probabilities

    def compute_joint(
        self, node: str, given: Mapping[str, Value] | None = None
    ) -> dict[str, float]:
        """Return P(node, given) by value."""
        scores = self._compute_log_joint_given(node, given or {})
        return {value: float(np.exp(score)) for value, score in scores.items()}

    def compute_factors(
        self, node: str, given: Mapping[str, Value]
    ) -> list[tuple[str, list[float]]]:
        """Return the named chain-rule factors of P(node, given), each by value of `node`."""
        node, evidence = (
            self.resolve_name(node),
            {self.resolve_name(name): value for name, value in given.items()},
        )
        parents_first = graphlib.TopologicalSorter({n: v.parents for n, v in self.nodes.items()})
        observed: dict[str, Value] = {}
        previous_scores = np.array(list(self._compute_log_joint_given(node, observed).values()))
        factors = [("prior", np.exp(previous_scores))]
        for name in (n for n in parents_first.static_order() if format_value(evidence.get(n))):
            # Omit conditions that are d-separated from this node.
            conditions = [node, *observed]
            for other in [*observed, node]:
                rest = [condition for condition in conditions if condition != other]
                if name != other and self.independent(name, other, rest):
                    conditions = rest
            observed[name] = evidence[name]
            current_scores = np.array(list(self._compute_log_joint_given(node, observed).values()))
            condition_text = f" | {', '.join(conditions)}" if conditions else ""
            # A condition of probability zero gives a factor of zero, not NaN.
            ratio = np.exp(current_scores - np.where(np.isinf(previous_scores), 0, previous_scores))
            factors.append((f"P({name} = {format_value(evidence[name])}{condition_text})", ratio))
            previous_scores = current_scores
        likelihood = np.prod(
            [np.ones(len(previous_scores)), *(ratio for _, ratio in factors[1:])], axis=0
        )
        factors += [("likelihood", likelihood), ("joint score", np.exp(previous_scores))]
        return [(name, by_value.tolist()) for name, by_value in factors]

    def compute_log_joint(
        self, node: str, evidence: inference.EvidenceCodes, row_count: int
    ) -> Array:
        """Return log P(node, evidence) by row and value."""
        # Nodes that are not ancestors of the query or the evidence sum to 1.
        relevant = self._collect_ancestors([node, *evidence])
        tables = {self.nodes[name].family: self._get_table(name) for name in relevant}
        if node in evidence:
            codes = evidence[node][:, None]
            others = {name: column for name, column in evidence.items() if name != node}
            scores = inference.compute_log_joint(tables, node, others, row_count)
            return np.where((codes < 0) | (codes == np.arange(scores.shape[1])), scores, -np.inf)
        return inference.compute_log_joint(tables, node, evidence, row_count)

    def independent(self, first: str, second: str, given: Iterable[str] = ()) -> bool:
        """Return whether `given` d-separates `first` and `second`."""
        first, second, observed = (
            self.resolve_name(first),
            self.resolve_name(second),
            set(map(self.resolve_name, given)),
        )
        if observed & {first, second}:
            return True
        # d-separation is graph separation in the moralised ancestral graph.
        families = [
            set(self.nodes[name].family) - observed
            for name in self._collect_ancestors([first, second, *observed])
        ]
        reached = {first}
        while adjacent := [family for family in families if family & reached and family - reached]:
            reached.update(*adjacent)
        return second not in reached

    def iter_parent_assignments(self, node: Node) -> Iterator[tuple[str, ...]]:
        """Iterate over the combinations of parent values, in the order of `node.table`."""
        return itertools.product(*(self.nodes[name].attribute.values for name in node.parents))

    def iter_table_rows(self, name: str) -> Iterator[tuple[tuple[str, ...], list[float]]]:
        """Iterate over the combinations of parent values, each with its probabilities."""
        node, table = self.nodes[name], self._get_table(name)
        return zip(
            self.iter_parent_assignments(node),
            table.reshape(-1, table.shape[-1]).tolist(),
            strict=True,
        )

    def _get_table(self, name: str) -> Array:
        table = self.nodes[name].table
        if table is None:
            raise InputError(f"{name} has no table: give it one, or learn it from data")
        return table

    def _compute_log_joint_given(self, node: str, given: Mapping[str, Value]) -> dict[str, float]:
        evidence = {}
        for name, value in given.items():
            attribute = self.nodes[self.resolve_name(name)].attribute
            # A bin is given by its name, or by a number that falls in it.
            codes = attribute._replace(edges=None).encode(cell := np.array([value], object))
            evidence[attribute.name] = codes if codes[0] >= 0 else attribute.encode(cell)
            if attribute.values and format_value(value) and evidence[attribute.name][0] < 0:
                raise InputError(
                    f"{attribute.name} has no value {format_value(value)!r}; "
                    f"its values are {', '.join(attribute.values)}"
                )
        node = self.resolve_name(node)
        scores = self.compute_log_joint(node, evidence, 1)[0].tolist()
        return dict(zip(self.nodes[node].attribute.values, scores, strict=True))

    def _collect_ancestors(self, names: Iterable[str]) -> list[str]:
        ancestors = collect_ancestors(
            {name: node.parents for name, node in self.nodes.items()}, names
        )
        return [name for name in self.nodes if name in ancestors]

    def _validate_edges(self) -> None:
        for name, node in self.nodes.items():
            if len(node.parents) > MAX_PARENTS:
                raise InputError(f"{name} has more than the limit of {MAX_PARENTS} parents")
            for parent in node.parents:
                if parent not in self.nodes:
                    raise InputError(f"{name} has the parent {parent!r}, which is not a node")
                if node.parents.count(parent) > 1:
                    raise InputError(f"{name} has the parent {parent} twice")
        try:
            graphlib.TopologicalSorter(
                {n: node.parents for n, node in self.nodes.items()}
            ).prepare()
        except graphlib.CycleError as error:
            raise InputError(f"the edges form a cycle: {' -> '.join(error.args[1])}") from None

    def _normalise_table(self, node: Node, table: Array) -> Array:
        table = np.asarray(table, float)
        shape = tuple(len(self.nodes[name].attribute.values) for name in node.family)
        if table.shape != shape:
            raise InputError(f"the table of {node.attribute.name} must have the shape {shape}")
        sums = table.sum(axis=-1, keepdims=True)
        negative = (table < 0).any(axis=-1).ravel()
        for row in np.flatnonzero(negative | ~(abs(sums.ravel() - 1) <= SUM_TOLERANCE)):
            assignment = next(itertools.islice(self.iter_parent_assignments(node), int(row), None))
            reason = (
                "has a negative entry" if negative[row] else f"sums to {sums.flat[row]:g}, not 1"
            )
            raise InputError(f"the table of {describe_assignment(node, assignment)} {reason}")
        normalised: Array = table / sums
        return normalised


def describe_assignment(node: Node, assignment: Sequence[str]) -> str:
    given = ", ".join(
        f"{name} = {value}" for name, value in zip(node.parents, assignment, strict=True)
    )
    return f"{node.attribute.name} given {given}" if given else node.attribute.name


def collect_ancestors(parents: Mapping[str, Iterable[str]], names: Iterable[str]) -> set[str]:
    ancestors: set[str] = set()
    stack = list(names)
    while stack:
        if (name := stack.pop()) not in ancestors:
            ancestors.add(name)
            stack.extend(parents[name])
    return ancestors
