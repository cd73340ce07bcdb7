import itertools
import math
import re
from collections import Counter

import numpy as np
import pyagrum
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spamfilter.errors import InputError
from spamfilter.learners import inference, missing_components
from spamfilter.learners.attributes import Attribute
from spamfilter.learners.categorical import NaiveBayes
from spamfilter.learners.network import Network, Node, collect_ancestors
from spamfilter.learners.network_learning import NetworkClassifier, learn_network
from spamfilter.tables.network_files import read_network, to_toml
from tests.tables.helpers import TABLES, write_file

rngs = st.integers(0, 2**32).map(np.random.default_rng)
FLU = read_network(TABLES / "flu.toml")


def generate_network(rng, size):
    sizes = rng.integers(2, 4, size=size)
    nodes = []
    for number in range(size):
        parents = rng.permutation(number)[: rng.integers(4)]
        table = rng.dirichlet(np.ones(sizes[number]), size=tuple(sizes[parents]))
        attribute = Attribute(f"n{number}", tuple("abc"[: sizes[number]]))
        nodes.append(Node(attribute, tuple(f"n{parent}" for parent in parents), table))
    return Network(nodes)


def to_pyagrum(network):
    oracle = pyagrum.BayesNet()
    for name, node in network.nodes.items():
        oracle.add(pyagrum.LabelizedVariable(name, name, list(node.attribute.values)))
        for parent in node.parents:
            oracle.addArc(parent, name)
        for case, row in network.iter_table_rows(name):
            oracle.cpt(name)[dict(zip(node.parents, case, strict=True))] = row
    return oracle


def sample_rows(network, size, seed=0):
    rng, codes = np.random.default_rng(seed), {}
    for name, node in network.nodes.items():
        probabilities = node.table[tuple(codes[parent] for parent in node.parents)]
        codes[name] = (rng.random((size, 1)) > probabilities.cumsum(axis=-1)).sum(axis=-1)
    values = [
        np.array(n.attribute.values, object)[codes[name]] for name, n in network.nodes.items()
    ]
    return np.array(values).T


def remove_tables(network, hidden=()):
    nodes = network.nodes.items()
    return Network([node._replace(table=None, hidden=name in hidden) for name, node in nodes])


def get_skeleton(network):
    return {frozenset((name, p)) for name, node in network.nodes.items() for p in node.parents}


@given(rngs, st.integers(3, 40))
@settings(max_examples=50)
def test_queries_and_independence_match_pyagrum(rng, size):
    network = generate_network(rng, size)
    oracle = to_pyagrum(network)
    node, other, *known = rng.permutation(list(network.nodes))[: rng.integers(2, 9)].tolist()
    evidence = {name: str(rng.choice(["a", "b"])) for name in known}
    expected = pyagrum.getPosterior(oracle, target=node, evs=evidence).tolist()
    assert list(network.query(node, evidence).values()) == pytest.approx(expected, abs=1e-9)
    assert network.independent(node, other, known) == oracle.isIndependent(node, other, known)


@given(rngs, st.sampled_from([1, 10**6]))
@settings(max_examples=25)
def test_expected_counts_match_enumeration(rng, batch_cells):
    network = generate_network(rng, 5)
    tables = {node.family: node.table for node in network.nodes.values()}
    evidence = {f"n{n}": rng.integers(-(n % 2), 2, size=4) for n in range(1, 5)}
    weights = rng.integers(1, 4, size=4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference, "BATCH_CELLS", batch_cells)
        counts, likelihoods = inference.compute_expected_counts(tables, evidence, weights)
    expected = {family: np.zeros(table.shape) for family, table in tables.items()}
    for row, weight in enumerate(weights):
        assignments = []
        for codes in itertools.product(*(range(table.shape[-1]) for table in tables.values())):
            assignment = dict(zip(network.nodes, codes, strict=True))
            if all(column[row] in (-1, assignment[name]) for name, column in evidence.items()):
                cells = {family: tuple(map(assignment.get, family)) for family in tables}
                assignments.append((cells, math.prod(tables[f][cell] for f, cell in cells.items())))
        total = sum(probability for _, probability in assignments)
        assert likelihoods[row] == pytest.approx(math.log(total))
        for cells, probability in assignments:
            for family, cell in cells.items():
                expected[family][cell] += weight * probability / total
    for family in tables:
        assert counts[family] == pytest.approx(expected[family])


@given(rngs)
@settings(max_examples=15, derandomize=True)
def test_each_factor_of_an_explanation_is_the_probability_that_it_names(rng):
    network = generate_network(rng, 7)
    node, *known = rng.permutation(list(network.nodes))[:4].tolist()
    evidence = dict.fromkeys(known, "a")
    *factors, _, (_, joint) = network.compute_factors(node, evidence)
    assert np.prod([by_value for _, by_value in factors], axis=0) == pytest.approx(joint)
    assert joint == pytest.approx(list(network.compute_joint(node, evidence).values()))
    for text, by_value in factors[1:]:
        name, *conditions = re.findall(r"n\d", text)
        assert by_value[0] == pytest.approx(
            network.query(name, dict.fromkeys(conditions, "a"))["a"]
        )


def test_star_network_is_naive_bayes():
    rows, names = sample_rows(FLU, 50), list(FLU.nodes)
    star = Network([Node(Attribute(name), ("flu",) * (name != "flu")) for name in names])
    queries = [["yes", None, "no"], ["no", "no", "no"], [None, None, None]]
    naive, network = (
        learner.fit(rows[:, 1:], rows[:, 0], names[1:], "flu").predict(queries)
        for learner in (NaiveBayes(), NetworkClassifier(star))
    )
    for first, second in zip(naive, network, strict=True):
        assert first.probabilities == pytest.approx(second.probabilities)


def test_structure_learning_recovers_edges():
    rows, names = sample_rows(FLU, 20_000), list(FLU.nodes)
    assert get_skeleton(learn_network(rows, names, "bic")) == get_skeleton(FLU)
    tree = learn_network(rows, names, "tan", class_name="flu")
    assert all("flu" in tree.nodes[name].parents for name in names[1:])
    assert len(get_skeleton(tree)) == 5
    assert get_skeleton(tree) > get_skeleton(FLU)


def compute_bic(rows, names, edges):
    score = 0
    for column, name in enumerate(names):
        parents = [names.index(parent) for parent, child in edges if child == name]
        cases = Counter(map(tuple, rows[:, parents]))
        families = Counter(map(tuple, rows[:, [*parents, column]]))
        score += sum(n * math.log(n / cases[family[:-1]]) for family, n in families.items())
        free = (len(set(rows[:, column])) - 1) * math.prod(len(set(rows[:, p])) for p in parents)
        score -= math.log(len(rows)) / 2 * free
    return score


@given(rngs)
@settings(max_examples=10)
def test_hill_climbing_ends_where_no_one_change_raises_bic(rng):
    true_network = generate_network(rng, 4)
    rows, names = sample_rows(true_network, 400), list(true_network.nodes)
    edges = {(p, n) for n, node in learn_network(rows, names).nodes.items() for p in node.parents}
    reached = compute_bic(rows, names, edges)
    for edge in itertools.permutations(names, 2):
        changed = (edges ^ {edge}) - {edge[::-1]}
        parents = {name: [p for p, child in changed if child == name] for name in names}
        if not any(name in collect_ancestors(parents, parents[name]) for name in names):
            assert compute_bic(rows, names, changed) <= reached + 1e-6


def test_em_corrects_for_values_that_are_missing_unevenly():
    rows = sample_rows(FLU, 20_000)
    rows[(rows[:, 2] == "yes") & (np.arange(len(rows)) % 4 > 0), 0] = None
    learned = learn_network(rows, list(FLU.nodes), remove_tables(FLU))
    assert learned.query("flu")["yes"] == pytest.approx(0.1, abs=0.01)


@given(rngs, st.sampled_from([0.05, 0.4]), st.sampled_from([1, 4]), st.sampled_from(["", "n2"]))
@settings(max_examples=12, deadline=None, derandomize=True)
@example(np.random.default_rng(120), 0.4, 1, "n2")
def test_em_on_pieces_of_rows_equals_em_on_whole_rows(rng, missing, min_rows, hidden):
    true_network = generate_network(rng, 6)
    rows = sample_rows(true_network, 150)
    rows[rng.random(rows.shape) < missing] = None
    learned = []
    for threshold in min_rows, math.inf:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(missing_components, "MIN_COMPONENT_ROWS", threshold)
            patch.setattr("spamfilter.learners.network_learning.MAX_EM_ITERATIONS", 3)
            learned.append(
                learn_network(rows, list(true_network.nodes), remove_tables(true_network, [hidden]))
            )
    for name in true_network.nodes:
        assert learned[0].nodes[name].table == pytest.approx(learned[1].nodes[name].table)


@pytest.mark.parametrize("seed", range(6))
def test_em_with_hidden_leaf_is_independent_of_row_order(seed):
    rows = sample_rows(FLU, 150, seed)
    rows[np.random.default_rng(seed).random(rows.shape) < 0.3] = None
    structure = remove_tables(FLU, ["weakness"])
    forward, backward = (learn_network(r, list(FLU.nodes), structure) for r in (rows, rows[::-1]))
    assert forward.nodes["weakness"].table == pytest.approx(backward.nodes["weakness"].table)


def test_em_recovers_a_hidden_cause():
    values, table = ("yes", "no"), np.array([[0.9, 0.1], [0.2, 0.8]])
    true_network = Network(
        [Node(Attribute("cause", values), (), np.array([0.3, 0.7]))]
        + [Node(Attribute(name, values), ("cause",), table) for name in "abcd"]
    )
    learned = learn_network(
        sample_rows(true_network, 20_000)[:, 1:], "abcd", remove_tables(true_network, ["cause"])
    )
    assert sorted(learned.query("cause").values()) == pytest.approx([0.3, 0.7], abs=0.02)
    assert sorted(learned.nodes["a"].table[:, 0]) == pytest.approx([0.2, 0.9], abs=0.02)


def test_existing_tables_stay_fixed():
    nodes = [node._replace(table=None) if n == "fever" else node for n, node in FLU.nodes.items()]
    learned = learn_network(sample_rows(FLU, 30), list(FLU.nodes), Network(nodes))
    assert learned.query("headache") == pytest.approx(FLU.query("headache"))


def test_strong_evidence_both_ways_cancels_without_underflow():
    values, table = ("a", "b"), np.array([[0.999, 0.001], [0.001, 0.999]])
    network = Network(
        [Node(Attribute("cause", values), (), np.array([0.3, 0.7]))]
        + [Node(Attribute(f"n{n}", values), ("cause",), table) for n in range(600)]
    )
    evidence = {f"n{n}": values[n // 300] for n in range(600)}
    assert network.query("cause", evidence)["a"] == pytest.approx(0.3)


def test_a_network_too_large_for_exact_inference_is_rejected():
    values, names = ("a", "b"), [f"n{n}" for n in range(40)]
    pairs = {f"{a}{b}": (a, b) for a, b in itertools.combinations(names, 2)}
    network = Network(
        [Node(Attribute(name, values), (), np.full(2, 0.5)) for name in names]
        + [Node(Attribute(n, values), pair, np.full((2, 2, 2), 0.5)) for n, pair in pairs.items()]
    )
    with pytest.raises(InputError, match="too large for exact inference"):
        network.query("n0", dict.fromkeys(pairs, "a"))


@given(names=st.lists(st.text(min_size=1), min_size=2, max_size=2))
@settings(max_examples=30)
def test_toml_round_trip(tmp_path_factory, names):
    names = [f"{number}{name}" for number, name in enumerate(names)]
    rows = [[n / 7, f"v{names[n // 20]}"] for n in range(40)]
    network = learn_network(rows, names, "tan")
    text = to_toml(network)
    assert text.replace("\n", "").isprintable()
    again = read_network(write_file(tmp_path_factory.mktemp("network"), "saved.toml", text))
    evidence = {names[0]: 1.5}
    assert again.query(names[1], evidence) == pytest.approx(network.query(names[1], evidence))
