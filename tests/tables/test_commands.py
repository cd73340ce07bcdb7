"""Files as people save them, and the errors that bad ones get."""

import re
import subprocess
import sys

import pytest

from spamfilter.tables import data
from tests.tables.helpers import TABLES, invoke, invoke_failing, invoke_jsonl, write_file

KNN, TRAIN, FLU = ((TABLES / name).read_text() for name in ("knn.csv", "train.csv", "flu.toml"))
KNN_QUERY, TRAIN_QUERY = TABLES / "knn_query.csv", TABLES / "train_query.csv"

FORMAT_VARIANTS = {
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons and points": lambda text: text.replace(",", ";"),
    "tabs and commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "byte order mark": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "capitals": str.upper,
    "spaces": lambda text: text.replace(",", " , ").replace("_", " "),
    "empty rows": lambda text: text.replace("\n", "\n\n"),
    "title": lambda text: "Results for March\n\n" + text,
    "repeated header": lambda text: text + text.splitlines()[0],
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
@pytest.mark.parametrize(
    ("name", "options"), [("train", ""), ("knn", ""), ("knn", "--learner knn --weighted")]
)
def test_format_variants_give_same_probabilities(tmp_path, variant, name, options):
    def probabilities(*files):
        (record,) = invoke_jsonl("table", "classify", *files, *options.split())
        return {label.lower(): p for label, p in record["probabilities"].items()}

    clean = TABLES / f"{name}.csv", TABLES / f"{name}_query.csv"
    train, query = (
        write_file(tmp_path, f.name, FORMAT_VARIANTS[variant](f.read_text())) for f in clean
    )
    assert probabilities(train, clean[1]) == probabilities(*clean) == probabilities(clean[0], query)


def test_query_columns_in_any_order_with_or_without_the_class():
    command = ["table", "classify", TABLES / "train.csv"]
    query = "RAIN,Class,wind,season,day\nHeavy,late,high,winter,weekday\n"
    assert invoke_jsonl(*command, "-", stdin=query) == invoke_jsonl(*command, TRAIN_QUERY)


def test_choosing_columns(tmp_path):
    train = write_file(tmp_path, "t.csv", "kind,id,code\na,1,10\nb,2,20\nb,3,20\n")
    command = ["table", "classify", train, "-", "--class", "KIND", "--ignore", "id"]
    assert invoke_jsonl(*command, "--smoothing", 0, stdin="code\n11\n")[0]["class"] == "a"
    (record,) = invoke_jsonl(*command, "--categorical", "code", stdin="code,id\n11,1\n")
    assert record["note"] == "never seen: code = 11"


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ('x,y\n"1,234.5",a\n$2,b\nNA,c\n−3e2,d\n50%,e', None, [1234.5, 2, None, -300, 0.5]),
        ("x,y\n０．８,a\n１２,b", None, [0.8, 12]),
        ("x;y\n1.234,5;a\n1 000;b\n?;c", None, [1234.5, 1000, None]),
        ("x;y\n1.234;0,5\n950;1,5", None, [1234, 950]),
        ("x;y\n1,234;0.5\n950;1.5", None, [1234, 950]),
        ("x;y\n1.234;0.5\n950;1.5", None, [1.234, 950]),
        ("x;y\n1.234;a\n950;b", ",", [1234, 950]),
        ("x;y\n1.234;a\n950;b", ".", [1.234, 950]),
    ],
)
def test_number_formats(tmp_path, text, decimal, expected):
    table = data.Data(str(write_file(tmp_path, "t.csv", text)), data.ReadOptions(decimal))
    assert table.detect_numeric_columns(["x"]) == {"x": True}
    assert [None if x != x else x for x in table.get_numbers("x")] == expected


@pytest.mark.parametrize(
    ("train", "query", "options", "expected_error"),
    [
        (TRAIN, "day,season,wind,snow\na,b,c,d", "", "unknown column 'snow'"),
        (TRAIN, "day,season,wind\na,b,c", "", "q.csv has no column 'rain'"),
        (TRAIN, "day,season,wind,rain\n", "", "q.csv has no rows"),
        (TRAIN, "", "", "q.csv is empty"),
        (TRAIN + "sunday,winter,late\n", "", "", "t.csv, line 22: 3 values"),
        (TRAIN, "", "--class result", "no column 'result'"),
        (TRAIN.replace("season", "Day"), "", "", "two columns named"),
        ("a,b\n", "", "", "rows below"),
        ("a,b\n1,\n", "a\n1", "", "no row with a class"),
        (KNN.replace("2.6", "2.6o"), KNN_QUERY.read_text(), "", "line 5: '2.6o' in column"),
        (KNN.replace("2.6", "1e999"), KNN_QUERY.read_text(), "", "line 5: '1e999'"),
        (KNN, "attribute_1,attribute_2\n1,high", "", "q.csv, line 2: 'high'"),
        (KNN, KNN_QUERY.read_text(), "--learner knn -k 21", "from 1 to the 20 rows"),
        (KNN, KNN_QUERY.read_text(), "--smoothing nan", "smoothing must be"),
        (KNN, KNN_QUERY.read_text(), "--bins 0", "bins must be"),
        ("x;y\n1.234;a\n950;b", "x\n1", "", "line 2: '1.234' in column x could have decimals"),
        ("x,y\n" + "".join(f"a,{n}\n" for n in range(1001)), "x\na", "", "is it the class column"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_table_error_reports_location(tmp_path, train, query, options, expected_error):
    files = write_file(tmp_path, "t.csv", train), write_file(tmp_path, "q.csv", query)
    assert expected_error in invoke_failing("table", "classify", *files, *options.split())


def test_a_table_over_cell_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(data, "MAX_CELLS", 50)
    assert "limit of 50 cells" in invoke_failing("table", "show", TABLES / "train.csv")


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        ("0.5, 0.5", "0.5, 0.6", "weakness given flu = yes, fever = no sums to 1.1, not 1"),
        ("0.5, 0.5", "1.5, -0.5", "fever = no has a negative entry"),
        ("0.5, 0.5", "nan, 0.5", "row 2 of the table of weakness must be [flu, fever, P(yes)"),
        ('  ["yes", "no", 0.5, 0.5],\n', "", "given flu = yes, fever = no is missing"),
        ('"yes", "no", 0.5', '"no", "no", 0.5', "fever = no is defined twice"),
        ('"yes", "no", 0.5', '"yes", "mild", 0.5', "has fever = 'mild'"),
        ("table = [0.1, 0.9]", 'parents = ["fever"]', "cycle: flu -> fever -> flu"),
        ("table = [0.1, 0.9]", "", "flu has no table"),
        ("table = [0.1, 0.9]", "edges = [1, 2]", "edges of flu"),
        ('"flu", "fever"]', '"flu", "cold"]', "the parent 'cold', which is not a node"),
        ('parents = ["flu"]', 'parent = ["flu"]', "unknown key 'parent'"),
        ('parents = ["flu"]', 'parents = "flu"', "parents of headache must be a list"),
        ("nodes.headache", "nodes.FLU", "same name"),
        ("nodes.headache", "headache", "[nodes.NAME]"),
        ("format = 1", "format = 2", "only format 1"),
        ("format = 1", "format =", "line 2"),
        ("format = 1", "format = " + "[" * 5000, "recursion"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_network_error_reports_location(tmp_path, old, new, expected_error):
    assert expected_error in invoke_failing(
        "network", "query", write_file(tmp_path, "n", FLU.replace(old, new)), "flu"
    )


def test_invalid_network_queries(tmp_path):
    command = ["network", "query", write_file(tmp_path, "n", FLU.replace("[0.1, 0.9]", "[0, 1]"))]
    assert "no node 'cold'" in invoke_failing(*command, "cold")
    assert "its values are yes, no" in invoke_failing(*command, "flu", "--given", "fever=high")
    assert "probability of zero" in invoke_failing(*command, "fever", "--given", "flu=yes")
    assert "NODE=VALUE" in invoke(*command, "flu", "--given", "fever", status=2).stderr


def test_learning_with_a_structure_file(tmp_path):
    edges = '[nodes.Class]\n[nodes.rain]\nparents = ["class"]\n'
    options = ["--structure", write_file(tmp_path, "links.toml", edges), "--smoothing", 0]
    learned = invoke("network", "learn", TABLES / "train.csv", *options).stdout
    rows = invoke_jsonl(
        "network", "query", write_file(tmp_path, "n", learned), "class", "--given=rain=heavy"
    )
    expected = {"on time": 0.2, "late": 0.2, "very late": 0.4, "cancelled": 0.2}
    assert {row["value"]: row["probability"] for row in rows} == pytest.approx(expected)
    files = TABLES / "train.csv", TRAIN_QUERY
    (record,) = invoke_jsonl("table", "classify", *files, "--learner", "network", *options)
    assert record["probabilities"] == pytest.approx(expected)
    write_file(tmp_path, "links.toml", edges + "[nodes.snow]")
    assert "no column 'snow'" in invoke_failing("network", "learn", files[0], *options)


def test_evaluation_never_tests_on_what_it_learned(tmp_path):
    train = write_file(tmp_path, "t.csv", "x,y\n" + "".join(f"v{n},{n % 2}\n" for n in range(30)))
    command = ["table", "evaluate", train, "--learner", "brute-force"]
    (report,) = invoke_jsonl(*command)
    assert (report["rows"], report["correct"], report["classes"][0]["unanswered"]) == (30, 0, 15)
    (report,) = invoke_jsonl(*command, "--test", "-", stdin="x,y\nv0,0\nv1,0\nv3,1\nv5,new\nv7,\n")
    assert (report["accuracy"], report["majority"], report["baseline"]) == (0.5, "0", 0.5)
    figures = [(item["precision"], item["recall"]) for item in report["classes"]]
    assert figures == [(1, 0.5), (1 / 3, 1), (None, 0)]


@pytest.mark.parametrize("output", ["table", "csv"])
def test_cells_stay_text(tmp_path, output):
    train = write_file(tmp_path, "t.csv", "=x,y\n" + "\x1b[2J,=1+1\n" + "plain words,red\n" * 30)
    for command in ["show", train], ["evaluate", train], ["classify", train, train]:
        text = invoke("table", *command, "--format", output).stdout
        assert "\x1b" not in text
        assert output == "table" or not re.search("(^|,)=", text, re.MULTILINE)


def test_help_does_not_import_numpy():
    code = "import sys, spamfilter.cli.table, spamfilter.cli.network; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
