import gzip
import re

import numpy as np
import pyagrum
import pytest

from spamfilter.tables.bif import to_bif
from spamfilter.tables.network_files import read_network
from tests.learners.test_networks import generate_network, to_pyagrum
from tests.tables.helpers import TABLES, invoke, invoke_failing, invoke_jsonl, write_file

ROWS = "(no, <5) 0.1, 0.9;\n(yes, <5) 0.3, 0.7;\n(no, a/b) 0.2, 0.8;\n(yes, a/b) 0.2 0.8;"
BIF = f"""// A comment
network "two causes" {{ property version = 1; }}
variable rain {{ type discrete [ 2 ] {{ no, yes }}; property position = (1, 2); }}
variable "age" {{ /* Quotes may stand
  for commas. */ type discrete[2] {{ "<5" a/b }}; }}
variable wet {{ type discrete[2] {{ yes, no }}; }}
probability ( rain ) {{ table 0.5, 5e-1; }}
probability ( age ) {{ table 0.25 0.75; }}
probability ( wet | rain, age ) {{
{ROWS}
}}
"""


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        "table 0.1 0.2 0.3 0.2 0.9 0.8 0.7 0.8;",
        "default 0.2 0.8; (yes <5) 0.3 0.7; (no <5) 0.1 0.9;",
    ],
)
@pytest.mark.parametrize("name", ["n.bif", "n.BIF.gz", "n.txt"])
def test_table_syntax_variants(tmp_path, rows, name):
    content = BIF.replace(ROWS, rows).replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    table = read_network(tmp_path / name).nodes["wet"].table
    assert table[..., 0] == pytest.approx(np.array([[0.1, 0.2], [0.3, 0.2]]))


@pytest.mark.parametrize(
    "text",
    [
        'This network has a variable for rain, whose probability (roughly) is 5" or so; see below.',
        "The next variable",
        "See http://example.org/a and data/*.bif }",
        "layout { x = 1; }",
        "/* variable old { type discrete [ 1 ] { a }; } */",
        "// probability ( rain ) { table 1 0; }\n",
    ],
)
def test_text_between_blocks_is_ignored(tmp_path, text):
    content = re.sub("^(?=network|variable|probability)", f"{text} ", BIF, flags=re.M) + text
    expected = to_bif(read_network(write_file(tmp_path, "clean.bif", BIF)))
    assert to_bif(read_network(write_file(tmp_path, "n.bif", content))) == expected


@pytest.mark.parametrize(
    "text", ["url = http://example.org/a?b=1", "files /*.bif", '"a; b"', 'size 5"', "{ a\n( }"]
)
def test_property_is_free_text(tmp_path, text):
    content = re.sub(r"(?<!\] )\{", f"{{ property {text};", BIF)
    expected = to_bif(read_network(write_file(tmp_path, "clean.bif", BIF)))
    assert to_bif(read_network(write_file(tmp_path, "n.bif", content))) == expected


def test_comments_in_block_headers_are_ignored(tmp_path):
    content = BIF.replace("variable rain", "variable/* a */rain// b\n")
    content = content.replace("( age )", "( age/* (c) */)")
    network = read_network(write_file(tmp_path, "n.bif", content))
    assert network.nodes["age"].table.tolist() == [0.25, 0.75]


@pytest.mark.parametrize("seed", range(5))
def test_round_trip_with_pyagrum(tmp_path, seed):
    network = generate_network(np.random.default_rng(seed), 12)
    pyagrum.saveBN(to_pyagrum(network), str(tmp_path / "theirs.bif"))
    actual = read_network(tmp_path / "theirs.bif")
    reference = pyagrum.loadBN(str(write_file(tmp_path, "ours.bif", to_bif(network))))
    for name in network.nodes:
        expected = pytest.approx(list(network.query(name, {"n11": "a"}).values()), abs=1e-6)
        assert list(actual.query(name, {"n11": "a"}).values()) == expected
        assert pyagrum.getPosterior(reference, target=name, evs={"n11": "a"}).tolist() == expected


def test_invalid_identifiers_are_sanitized(tmp_path):
    values = ["on time", "on_time", "1.5", "table", "<5", ">5", "café", "-3", "a;b", "x//y", "%"]
    text = "1st thing,2\n" + "".join(f'"{value}",{n % 2}\n' for n, value in enumerate(values * 2))
    result = invoke("network", "learn", write_file(tmp_path, "t.csv", text), "--format", "bif")
    assert "not valid BIF identifiers" in result.stderr
    path = write_file(tmp_path, "n.bif", result.stdout)
    reference = pyagrum.loadBN(str(path))
    labels = reference.variable("1st_thing").labels()
    assert labels == read_network(path).nodes["1st_thing"].attribute.values
    assert len(labels) == len(values)


def test_the_same_answers_as_from_toml(tmp_path):
    flu = TABLES / "flu.toml"
    path = write_file(tmp_path, "flu.bif", invoke("network", "show", flu, "--format", "bif").stdout)
    question = ["flu", "--given", "weakness=yes"]
    assert invoke_jsonl("network", "query", path, *question) == invoke_jsonl(
        "network", "query", flu, *question
    )


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        ("0.25 0.75", "0.25", "line 8: expected 2 probabilities, got 1"),
        ("0.25 0.75", "0.25 x", "line 8: 'x' is not a probability"),
        ("0.25 0.75", "0.25 0.5", "sums to 0.75"),
        ("0.75;", "0.75", "; is missing before }"),
        ("[ 2 ]", "[ 3 ]", "line 3: rain must be of type discrete"),
        ("| rain", "| snow", "'snow' is not a variable"),
        ("( age )", "( rain )", "rain has two tables"),
        ("(no, <5)", "(no)", "a value for each of its parents"),
        ("(no, <5)", "(maybe, <5)", "rain = 'maybe'"),
        ("(no, <5) 0.1, 0.9;", "", "rain = no, age = <5 is missing"),
        ("0.8;\n}", "0.8;", "the file ends before }"),
        ("( age ) {", "( age {", ") is missing before {"),
        (BIF, "<?xml?><BIF><VARIABLE/></BIF>", "no variable block found"),
    ],
)
def test_invalid_file_error_reports_location(tmp_path, old, new, expected_error):
    assert expected_error in invoke_failing(
        "network", "show", write_file(tmp_path, "n.bif", BIF.replace(old, new))
    )
