"""Every answer that the textbooks give, through the command line."""

import json
from fractions import Fraction

import pytest

from tests.conftest import run_command
from tests.tables.helpers import TABLES, invoke, invoke_jsonl

PLAIN, SMOOTHED, BRUTE = "--smoothing 0", "", "--learner brute-force"
TRAIN = ("train", "weekday,winter,high,heavy")
BUYS = ("buys_computer", "youth,medium,yes,fair")
CLOUDY = ("ballooning_advanced", "cloudy,hot,shower,strong")
SUNNY = ("ballooning_advanced", "sunny,hot,none,weak")
POINT = ("knn", "9.1,11.0")
FLU = [[TABLES / "flu.toml"], sorted(TABLES.glob("flu_*.csv"))]


def classify_row(case, options):
    path = TABLES / f"{case[0]}.csv"
    header = path.read_text().splitlines()[0].rpartition(",")[0]
    command = ["table", "classify", path, "-", "--explain", *options.split()]
    (record,) = invoke_jsonl(*command, stdin=f"{header}\n{case[1]}\n")
    return record


def approx_fractions(fractions):
    return pytest.approx([float(Fraction(item)) for item in fractions], rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("case", "options", "joints", "label", "probability", "note"),
    [
        (TRAIN, PLAIN, "9/6860 1/80 1/45 0", "very late", "5488/8899", ""),
        (TRAIN, SMOOTHED, "35/15606 1/375 3/490 1/2000", "very late", None, ""),
        (TRAIN, BRUTE, "0 1/20 1/20 0", None, None, "a tie between late and very late"),
        (BUYS, PLAIN, "6/875 16/567", "yes", "1000/1243", ""),
        (BUYS, SMOOTHED, "45/5488 105/3872", "yes", "2401/3127", ""),
        (("ballooning", "weak,none"), BRUTE, "1/8 3/8", "yes", "3/4", ""),
        (CLOUDY, PLAIN, "0 1/8", "no", "1", ""),
        (CLOUDY, BRUTE, "0 0", None, None, "no answer: this row was never seen"),
        (SUNNY, PLAIN, "0 0", None, None, "yes never has temperature = hot; no never has rain"),
        (SUNNY, SMOOTHED, "1/64 1/128", "yes", "2/3", ""),
    ],
)
def test_bayes(case, options, joints, label, probability, note):
    record = classify_row(case, options)
    assert list(record["explanation"][-1]["probabilities"].values()) == approx_fractions(
        joints.split()
    )
    prior, *_, likelihood, joint = (step["probabilities"] for step in record["explanation"])
    assert {name: prior[name] * likelihood[name] for name in prior} == pytest.approx(joint)
    assert record["class"] == label
    assert note in record["note"]
    assert bool(note) == bool(record["note"])
    if probability:
        assert [record["probabilities"][label]] == approx_fractions([probability])


@pytest.mark.parametrize(
    ("case", "options", "label"),
    [
        (POINT, "-k 5 --no-scale", "positive"),
        (POINT, "-k 1 --no-scale", "negative"),
        (POINT, "-k 5 --no-scale --weighted", "negative"),
        (("knn_mixed", "yes,no,no,6.6,8.0,low"), "-k 1", "negative"),
        (("knn_mixed", "yes,no,no,6.6,8.0,low"), "-k 1 --no-scale", "negative"),
        (("knn_mixed", "yes,no,no,6.6,8.0,low"), "-k 2", None),
    ],
)
def test_neighbours(case, options, label):
    assert classify_row(case, f"--learner knn {options}")["class"] == label


def test_the_five_neighbours_are_shown():
    record = classify_row(POINT, "--learner knn --no-scale")
    assert record["probabilities"] == pytest.approx({"positive": 3 / 5, "negative": 2 / 5})
    assert [item["neighbour"] for item in record["explanation"]] == [7, 6, 8, 5, 9]
    assert record["explanation"][0]["distance"] == pytest.approx(0.37**0.5)


@pytest.mark.parametrize("files", FLU)
@pytest.mark.parametrize(
    ("given", "probability", "joints"),
    [
        ("weakness=yes fever=yes headache=no", "4/13", ["18/625", "81/1250"]),
        ("Weakness=YES fever=yes headache=yes", "6/7", None),
        ("weakness=yes", "164/389", None),
        ("flu=no", "0", ["0", "9/10"]),
    ],
)
def test_flu(files, given, probability, joints):
    rows = invoke_jsonl("network", "query", *files, "flu", *(f"--given={g}" for g in given.split()))
    assert rows[0]["value"] == "yes"
    assert [rows[0]["probability"]] == approx_fractions([probability])
    if joints:
        assert [row["joint"] for row in rows] == approx_fractions(joints)


@pytest.mark.parametrize("files", FLU)
def test_flu_independence(files):
    command = ["network", "independent", *files, "fever"]
    assert invoke_jsonl(*command, "headache", "--given", "flu")[0]["independent"]
    assert not invoke_jsonl(*command, "headache")[0]["independent"]
    assert "not independent" in invoke(*command, "weakness", "--given", "flu").stdout


def test_the_installed_command():
    files = TABLES / "train.csv", TABLES / "train_query.csv"
    result = run_command("table", "classify", *files, "--learner", "network", "--format", "jsonl")
    assert json.loads(result.stdout)["class"] == "very late"
