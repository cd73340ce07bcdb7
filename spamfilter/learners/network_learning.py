"""Parameter learning for belief networks, and the network classifier."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spamfilter.errors import ConfigError, InputError
from spamfilter.learners.attributes import (
    DEFAULT_BIN_COUNT,
    MISSING,
    UNSEEN,
    Array,
    Attribute,
    Rows,
    build_contingency_table,
    discretise_column,
    estimate_conditional,
    format_value,
    normalize_value,
    safe_log,
    to_columns,
)
from spamfilter.learners.bayes import TIE_TOLERANCE
from spamfilter.learners.inference import Scope, compute_expected_counts
from spamfilter.learners.learner import Learner, describe_unseen_values, validate_parameters
from spamfilter.learners.missing_components import InferenceGroup, partition_rows
from spamfilter.learners.network import Network, Node
from spamfilter.learners.structure import learn_bic_structure, learn_tan_structure

STRUCTURES = ("tan", "bic")
# EM finds a local optimum, so with hidden nodes it restarts from seeded random tables.
EM_RESTART_COUNT = 5
MAX_EM_ITERATIONS = 500
# EM stops when the mean log-likelihood per row changes by less than this.
EM_TOLERANCE = 1e-7


def learn_network(
    rows: Rows,
    names: Sequence[str],
    structure: Network | str = "bic",
    *,
    class_name: str | None = None,
    smoothing: float = 1,
    bins: int = DEFAULT_BIN_COUNT,
    case_sensitive: bool = False,
) -> Network:
    """Learn the edges and tables that `structure` does not specify.

    "tan" uses `class_name`, which defaults to the last column.
    """
    validate_parameters(smoothing, bins)
    columns = dict(zip(names, to_columns(rows, len(names)), strict=True))
    if isinstance(structure, Network):
        initial = structure
        by_name = {normalize_value(name): column for name, column in columns.items()}
        observed = (name for name, node in initial.nodes.items() if not node.hidden)
        columns = {
            name: by_name[normalize_value(name)]
            for name in observed
            if normalize_value(name) in by_name
        }
    elif structure in STRUCTURES:
        columns = {
            name: column for name, column in columns.items() if any(map(format_value, column))
        }
        initial = Network([Node(Attribute(name)) for name in columns])
    else:
        raise ConfigError(f"structure must be 'tan', 'bic' or a Network, got {structure!r}")
    attributes = {
        name: _build_attribute(n, columns.get(name), bins, case_sensitive)
        for name, n in initial.nodes.items()
    }
    codes = {name: _encode_column(attributes[name], column) for name, column in columns.items()}
    parents = {name: node.parents for name, node in initial.nodes.items()}
    if structure == "tan":
        parents = learn_tan_structure(
            attributes, codes, initial.resolve_name(class_name or names[-1])
        )
    elif structure == "bic":
        parents = learn_bic_structure(attributes, codes)
    nodes = [
        node._replace(attribute=attributes[name], parents=parents[name])
        for name, node in initial.nodes.items()
    ]
    tables = _learn_tables(nodes, codes, len(rows), smoothing)
    return Network([node._replace(table=tables[node.family]) for node in nodes])


def _build_attribute(
    node: Node, column: Array | None, bins: int, case_sensitive: bool
) -> Attribute:
    name = node.attribute.name
    if column is None and not node.hidden:
        raise InputError(f"the data has no column {name!r}: add it, or mark the node as hidden")
    attribute = node.attribute
    if column is not None and not attribute.values:
        attribute = discretise_column(
            name, column, bins, nearest=False, case_sensitive=case_sensitive
        )
    if not attribute.values:
        raise InputError(f"{name} has no values in the data, so the network must list them")
    return attribute


def _encode_column(attribute: Attribute, column: Array) -> Array:
    codes = attribute.encode(column)
    for row in np.flatnonzero(codes == UNSEEN):
        raise InputError(
            f"row {row + 1} has {attribute.name} = {format_value(column[row])}, "
            f"but its values are {', '.join(attribute.values)}"
        )
    return codes


def _learn_tables(
    nodes: Sequence[Node], codes: Mapping[str, Array], row_count: int, smoothing: float
) -> dict[Scope, Array]:
    """Estimate tables by counting, or by EM if data is missing. Existing tables stay fixed."""
    attributes = {node.attribute.name: node.attribute for node in nodes}
    fixed_tables = {node.family: node.table for node in nodes if node.table is not None}
    families = [node.family for node in nodes]
    columns = {name: codes.get(name, np.full(row_count, MISSING)) for name in attributes}

    def count_family(family: Scope, mask: Array | slice = slice(None)) -> Array:
        return build_contingency_table(
            [attributes[n] for n in family], [columns[n][mask] for n in family]
        )

    counts = {family: count_family(family) for family in families if family not in fixed_tables}
    if all(table.sum() == row_count for table in counts.values()):
        return _estimate_tables(counts, smoothing) | fixed_tables
    if not codes:
        raise InputError("every node is hidden, so there is nothing to learn from")
    groups, counted_rows = partition_rows(families, codes)
    observed_counts = {family: count_family(family, counted_rows) for family in families}
    hidden = [family for family in counts if not set(family) <= set(codes)]
    rng = np.random.default_rng(0)
    results = []
    for _ in range(EM_RESTART_COUNT if hidden else 1):
        random_counts = {family: rng.exponential(size=counts[family].shape) for family in hidden}
        # EM cannot move a probability away from zero, so every cell gets a pseudocount.
        initial = _estimate_tables(
            {f: table + 0.1 for f, table in (counts | random_counts).items()}, 0
        )
        results.append(
            _run_em(initial, fixed_tables, observed_counts, groups, row_count, smoothing)
        )
    # Different tables can have the same likelihood, as with a hidden leaf or permuted hidden
    # values. The first restart wins such a tie, so that rounding error does not select the result.
    threshold = max(likelihood for likelihood, _ in results) - TIE_TOLERANCE
    return next(tables for likelihood, tables in results if likelihood >= threshold) | fixed_tables


def _estimate_tables(counts: Mapping[Scope, Array], smoothing: float) -> dict[Scope, Array]:
    """Normalise `counts`. As in Naive Bayes, root nodes are not smoothed."""
    return {
        f: estimate_conditional(table, smoothing if len(f) > 1 else 0)
        for f, table in counts.items()
    }


def _run_em(
    tables: dict[Scope, Array],
    fixed_tables: dict[Scope, Array],
    observed_counts: Mapping[Scope, Array],
    groups: Sequence[InferenceGroup],
    row_count: int,
    smoothing: float,
) -> tuple[float, dict[Scope, Array]]:
    """Run EM from `tables`, and return the final mean log-likelihood and tables."""
    previous = -math.inf
    for _ in range(MAX_EM_ITERATIONS):
        counts, total = _run_e_step(tables | fixed_tables, observed_counts, groups)
        likelihood = total / row_count
        if likelihood == -math.inf:
            raise InputError("a data row has probability zero under the structure's fixed tables")
        tables = _estimate_tables({family: counts[family] for family in tables}, smoothing)
        if abs(likelihood - previous) < EM_TOLERANCE:
            break
        previous = likelihood
    return likelihood, tables


def _run_e_step(
    tables: Mapping[Scope, Array],
    observed_counts: Mapping[Scope, Array],
    groups: Sequence[InferenceGroup],
) -> tuple[dict[Scope, Array], float]:
    """Return each family's expected counts and the total log-likelihood."""
    counts = {family: table.astype(float) for family, table in observed_counts.items()}
    likelihood = sum(n[n > 0] @ safe_log(tables[family][n > 0]) for family, n in counts.items())
    for families, codes, weights in groups:
        expected, by_row = compute_expected_counts({f: tables[f] for f in families}, codes, weights)
        likelihood += by_row @ weights
        for family, table in expected.items():
            counts[family] += table
    return counts, float(likelihood)


@dataclass
class NetworkClassifier(Learner):
    """A belief network as a learner: the class is a node, and the row is the evidence."""

    structure: Network | str = "tan"
    smoothing: float = 1
    bins: int = DEFAULT_BIN_COUNT

    def _fit(self, columns: Array, classes: Array) -> None:
        name = self.target.name
        # Attribute names can be mail tokens, including "class".
        while name in self.names:
            name += "'"
        labels = np.array(self.target.values, object)[classes]
        self.network = learn_network(
            np.vstack([columns, labels]).T,
            [*self.names, name],
            self.structure,
            smoothing=self.smoothing,
            bins=self.bins,
            case_sensitive=self.case_sensitive,
        )
        node = self.network.nodes[self.network.resolve_name(name)]
        if node.hidden:
            raise InputError(f"{name} is the class, so it cannot be a hidden node")
        self.target = node.attribute

    def _score(self, columns: Array) -> tuple[Array, dict[int, str]]:
        observed = {
            normalize_value(name) for name, node in self.network.nodes.items() if not node.hidden
        }
        indices = [
            index for index, name in enumerate(self.names) if normalize_value(name) in observed
        ]
        names = [self.network.resolve_name(self.names[index]) for index in indices]
        evidence = {
            name: self.network.nodes[name].attribute.encode(columns[index])
            for name, index in zip(names, indices, strict=True)
        }
        scores = self.network.compute_log_joint(self.target.name, evidence, columns.shape[1])
        notes = describe_unseen_values(names, columns[indices], list(evidence.values()))
        if not self.smoothing:
            scores[list(notes)] = -np.inf
        return scores, notes
