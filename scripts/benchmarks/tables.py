"""Time `spamfilter table` beside a pandas and scikit-learn script, and time network queries.

    python scripts/benchmarks/tables.py [--rows N] [--queries N] [--runs N]

Times are for the whole process, the best of the runs. The tables are random and seeded.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COLUMNS = 20
NODES = 40
PROGRAM = str(Path(sys.executable).with_name("spamfilter"))

# The equivalent pandas and scikit-learn script: reads CSV and prints one JSON line per row.
BASELINE_SCRIPT = """
import json, sys
import pandas as pd
from sklearn import preprocessing
from sklearn.pipeline import make_pipeline

learner, kind, train, query = sys.argv[1:]
train, query = pd.read_csv(train), pd.read_csv(query)
columns = slice(-1)
if learner == "multinomial":
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB as Model
    coder, columns = CountVectorizer(), 0
elif learner == "knn":
    from sklearn.neighbors import KNeighborsClassifier as Model
    coder = preprocessing.MinMaxScaler()
else:
    from sklearn.naive_bayes import CategoricalNB as Model
    coder = preprocessing.OrdinalEncoder()
    if kind == "numbers":
        coder = preprocessing.KBinsDiscretizer(10, encode="ordinal")
model = make_pipeline(coder, Model()).fit(train.iloc[:, columns], train.iloc[:, -1])
classes = model.classes_.tolist()
for row in model.predict_proba(query.iloc[:, columns]).tolist():
    best = classes[row.index(max(row))]
    print(json.dumps({"class": best, "probabilities": dict(zip(classes, row))}))
"""


def write_table(path: Path, kind: str, rows: int, seed: int) -> None:
    import numpy as np

    rng = np.random.default_rng(seed)
    classes = rng.integers(3, size=rows)
    values = rng.normal(size=(rows, COLUMNS)) + 0.4 * classes[:, None]
    words = np.array(["lowest", "low", "middle", "high", "highest"])
    cells = values.round(4) if kind == "numbers" else words[np.digitize(values, [-1, 0, 1, 2])]
    if kind == "words with missing values":
        cells[rng.random(cells.shape) < 0.05] = "?"
    if kind == "texts":
        numbers = (rng.zipf(1.3, cells.shape) + classes[:, None]) % 50_000
        cells = np.array([[" ".join(f"w{n}" for n in row)] for row in numbers.tolist()])
    with path.open("w") as file:
        print(*(f"x{n}" for n in range(cells.shape[1])), "class", sep=",", file=file)
        for row, label in zip(cells.tolist(), classes, strict=True):
            file.write(f"{','.join(map(str, row))},{'abc'[label]}\n")


def measure_command(command: list[str], output: Path, runs: int) -> tuple[float, float, float]:
    """Return the wall seconds, CPU seconds and peak megabytes of the fastest run."""
    results = []
    for _ in range(runs):
        with output.open("w") as file:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=file)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command[0]} failed")
        megabytes = usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)
        results.append((time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes))
    return min(results)


def compute_agreement(output: Path, baseline_output: Path) -> float:
    """Return the fraction of rows with a prediction on which both outputs agree."""
    with output.open() as first, baseline_output.open() as second:
        labels = (
            [json.loads(line)["class"] for line in pair] for pair in zip(first, second, strict=True)
        )
        return statistics.fmean(
            result == baseline_result for result, baseline_result in labels if result is not None
        )


def compare_learner(
    directory: Path, learner: str, kind: str, rows: int, queries: int, runs: int
) -> None:
    train, query, output, baseline_output = (
        directory / name for name in ("train", "query", "ours", "theirs")
    )
    # A child's peak memory counts its parent's, so this process must stay small.
    with multiprocessing.Pool(1) as pool:
        pool.starmap(write_table, [(train, kind, rows, 1), (query, kind, queries, 2)])
    files = [str(train), str(query)]
    command = [PROGRAM, "table", "classify", *files, "--learner", learner, "--format", "jsonl"]
    command += ["--class", "class"]
    result = measure_command(command, output, runs)
    print(f"{learner} on {kind}, {rows:,} rows of {COLUMNS}, {queries:,} queries")
    line = "  {:12} {:6.2f} s  {:6.2f} s of CPU  {:4.0f} MB".format
    print(line("spamfilter", *result))
    if learner == "network":
        return  # scikit-learn has none.
    baseline_result = measure_command(
        [sys.executable, "-c", BASELINE_SCRIPT, learner, kind, *files], baseline_output, runs
    )
    print(line("scikit-learn", *baseline_result))
    target = 2 if learner == "knn" else 1
    print(
        f"  {result[0] / baseline_result[0]:.2f} of the time (target: {target} or less); "
        f"{compute_agreement(output, baseline_output):.1%} the same answers"
    )


def time_queries(values: int) -> None:
    """Time queries on networks with three random parents per node."""
    import numpy as np

    from spamfilter.learners.attributes import Attribute
    from spamfilter.learners.network import Network, Node

    rng = np.random.default_rng(0)
    names = [f"n{number}" for number in range(NODES)]
    times = []
    for _ in range(20):
        nodes = []
        for number, name in enumerate(names):
            parents = tuple(names[n] for n in rng.permutation(number)[:3])
            table = rng.dirichlet(np.ones(values), size=(values,) * len(parents))
            nodes.append(Node(Attribute(name, tuple("abc"[:values])), parents, table))
        network = Network(nodes)
        for _ in range(10):
            node, *given = rng.permutation(names)[: rng.integers(1, 12)].tolist()
            start = time.perf_counter()
            network.query(node, dict.fromkeys(given, "a"))
            times.append(1000 * (time.perf_counter() - start))
    print(
        f"{len(times)} queries on {NODES} nodes of {values} values: median "
        f"{statistics.median(times):.1f} ms, slowest {max(times):.1f} ms (target: under 50)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for learner, kind in (
            ("naive-bayes", "words"),
            ("naive-bayes", "numbers"),
            ("knn", "numbers"),
            ("multinomial", "texts"),
            ("network", "words with missing values"),
        ):
            compare_learner(Path(directory), learner, kind, args.rows, args.queries, args.runs)
    for values in (2, 3):
        time_queries(values)


if __name__ == "__main__":
    main()
