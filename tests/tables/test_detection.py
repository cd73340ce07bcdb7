"""Tables with more, or less, than a header and rows of data."""

import numpy as np
import pandas as pd
import pytest

from spamfilter.tables.data import Data
from spamfilter.tables.training import TrainingTable
from tests.tables.helpers import TABLES, invoke, invoke_failing, invoke_jsonl, write_file

BUYS, KNN = ((TABLES / name).read_text() for name in ("buys_computer.csv", "knn.csv"))
QUERY = "age,income,student,credit_rating\nyouth,medium,yes,fair\n"


def predict_yes_probability(train, *options, query=QUERY):
    (record,) = invoke_jsonl(
        "table", "classify", train, "-", "--smoothing", 0, *options, stdin=query
    )
    return record["probabilities"]["yes"]


def get_warnings(train, *options):
    return invoke("table", "show", train, *options).stderr


@pytest.mark.parametrize("name", ["buys_computer", "train", "knn", "ballooning", "tickets"])
def test_a_missing_header_is_detected(tmp_path, name):
    rows = (TABLES / f"{name}.csv").read_text().splitlines(keepends=True)[1:]
    path = write_file(tmp_path, "t.csv", "".join(rows))
    assert invoke_jsonl("table", "evaluate", path)[0]["rows"] == len(rows)
    assert "looks like data" in get_warnings(path)
    assert "looks like data" not in get_warnings(path, "--no-header") + get_warnings(
        TABLES / f"{name}.csv"
    )


def test_header_detection_can_be_overridden(tmp_path):
    path = write_file(tmp_path, "t.csv", "a,x\na,y\nb,x\nb,y\n")
    assert invoke_jsonl("table", "evaluate", path, "--header")[0]["rows"] == 3
    assert invoke_jsonl("table", "evaluate", TABLES / "train.csv", "--no-header")[0]["rows"] == 21


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n1,0,1\n0,1,2\n2,2,0\n",
        "2019,2020,class\n5,6,a\n7,8,b\n1,2,a\n",
        "sky,windy,play\nsun,windy,no\nsun,calm,yes\nrain,calm,no\nrain,windy,no\n",
        "text,spam\nwin a prize,spam\nsee you soon,ham\n",
    ],
)
def test_a_header_that_resembles_data_is_still_a_header(tmp_path, text):
    assert Data(str(write_file(tmp_path, "t.csv", text))).has_header


def test_the_query_of_a_table_without_a_header(tmp_path):
    train = write_file(tmp_path, "t.csv", BUYS.partition("\n")[2])
    for query in "youth,medium,yes,fair", "youth,medium,yes,fair,?":
        assert predict_yes_probability(train, "--class", 5, query=query) == pytest.approx(
            1000 / 1243
        )
    assert "has 2 columns" in invoke_failing("table", "classify", train, "-", stdin="youth,medium")


def prepend_column(name, cell):
    header, *rows = BUYS.splitlines()
    return "\n".join([name + header, *(f"{cell(n)},{row}" for n, row in enumerate(rows, 1))])


@pytest.mark.parametrize(
    "text",
    [
        prepend_column("RID,", str),
        prepend_column("person,", lambda n: 100 + n * 5 % 14),
        prepend_column("CustomerId,", lambda n: n**3),
        prepend_column("person,", lambda n: n + (n > 6)),
        prepend_column("Day,", "D{}".format),
        prepend_column('"",', '"{}"'.format),
        prepend_column("", '"{}"'.format),
        pd.read_csv(TABLES / "buys_computer.csv").to_csv(),
        pd.read_csv(TABLES / "buys_computer.csv").assign(id=range(14)).to_csv(index=False),
    ],
    ids=lambda text: text[:12],
)
def test_identifiers_are_skipped_with_warning(tmp_path, text):
    train = write_file(tmp_path, "t.csv", text)
    for query in QUERY, ",age,income,student,credit_rating\n0,youth,medium,yes,fair\n":
        assert predict_yes_probability(train, query=query) == pytest.approx(1000 / 1243)
    assert "as an identifier" in get_warnings(train)
    assert "the class is buys_computer" in get_warnings(train)


def test_measurements_are_not_identifiers_and_an_identifier_can_be_kept(tmp_path):
    rows = "".join(f"{n},{n * n},{n / 7},{'ab'[n > 9]}\n" for n in range(20))
    path = str(write_file(tmp_path, "t.csv", "hours,price,mass index,class\n" + rows))
    assert [*TrainingTable(path).numeric] == ["price", "mass index"]
    assert "hours" in TrainingTable(path, keep=["hours"]).numeric
    assert [*TrainingTable(path, ignore=["price", "mass index"]).numeric] == ["hours"]


def test_na_is_missing_by_default(tmp_path):
    train = write_file(tmp_path, "t.csv", "region,class\nNA,+\nEU,-\nEU,NA\nN/A,+\n")
    prior, *rows = invoke_jsonl("table", "show", train)
    assert ([*prior["probabilities"]], len(rows)) == (["+", "-"], 1)
    assert "NA is taken as a missing value" in get_warnings(train)
    assert "region = NA" in invoke("table", "show", train, "--missing", "?").stdout


def test_a_number_can_stand_for_a_missing_value(tmp_path):
    path = str(write_file(tmp_path, "t.csv", "x,class\n1,a\n-999,b\n2,a\n"))
    assert np.isnan(TrainingTable(path, missing=["-999"]).rows[:, 0]).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "text",
    [
        KNN.replace("class\n", "class\ncm,kg,\n"),
        KNN.replace("class\n", "class\n(cm),(kg),(sign)\n"),
        KNN + "Total,200.5,20\n",
        KNN + "\nSum,200.5,\nAverage,10.0,\n",
        KNN.replace("\n2.1,", "\nSubtotal,14.4,\n2.1,"),
        KNN + "{:.1f},{:.1f},\n".format(*pd.read_csv(TABLES / "knn.csv").iloc[:, :2].sum()),
    ],
    ids=range(6),
)
def test_units_and_totals_are_skipped_with_warning(tmp_path, text):
    path = write_file(tmp_path, "t.csv", text)
    assert invoke_jsonl("table", "show", path) == invoke_jsonl("table", "show", TABLES / "knn.csv")
    assert "skipped line" in get_warnings(path)


@pytest.mark.parametrize("last", ["average,4,1", "total,4,1", "mean,7,0"])
def test_a_value_that_resembles_a_total_is_data(tmp_path, last):
    text = f"damage,x,class\nnone,1,0\naverage,2,1\ntotal,3,1\nnone,1,0\n{last}\n"
    assert len(Data(str(write_file(tmp_path, "t.csv", text))).lines) == 5


@pytest.mark.parametrize("learner", ["naive-bayes", "brute-force", "knn", "network"])
def test_letter_case_is_merged_with_warning_unless_case_sensitive(tmp_path, learner):
    train = write_file(tmp_path, "t.csv", "genes,eyes\n" + "AA,brown\nAa,brown\naa,blue\n" * 5)
    command = ["table", "classify", train, "-", "--learner", learner]
    assert "AA and Aa are one value of genes" in invoke(*command, stdin="genes\naa").stderr
    answers = invoke_jsonl(*command, "--case-sensitive", stdin="genes\naa\nAA")
    assert [item["class"] for item in answers] == ["blue", "brown"]


def test_a_network_keeps_values_that_differ_by_letter_case(tmp_path):
    train = write_file(tmp_path, "t.csv", "genes,eyes\n" + "AA,brown\naa,blue\n" * 9)
    learned = invoke("network", "learn", train, "--case-sensitive").stdout
    rows = invoke_jsonl(
        "network", "query", write_file(tmp_path, "n", learned), "eyes", "--given=genes=aa"
    )
    assert rows[1]["probability"] > 0.9


def test_a_short_query_is_read_in_the_code_page_of_its_table(tmp_path):
    text = "погода,класс\nя,да\nсильный дождь,нет\nхолодный ветер,нет\n"
    train = write_file(tmp_path, "t.csv", text.replace("погода", "x"), "cp1251")
    query = write_file(tmp_path, "q.csv", "x\nя\n", "cp1251")
    assert invoke_jsonl("table", "classify", train, query, "--smoothing", 0)[0]["class"] == "да"
    assert "read as Windows-1251" in get_warnings(train)
    assert "read as" not in get_warnings(train, "--encoding", "cp1251")
