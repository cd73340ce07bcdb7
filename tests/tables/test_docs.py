import doctest
import re
import shlex

import pytest

from spamfilter.tables.network_files import read_network
from tests.conftest import ROOT
from tests.tables.helpers import TABLES, invoke, write_file

PAGE = (ROOT / "docs" / "tables.md").read_text()
SESSIONS = re.findall(r"^\$ spamfilter (.*)\n((?:[^$`].*\n)*)", PAGE, re.MULTILINE)


@pytest.fixture(autouse=True)
def change_to_tables_directory(monkeypatch):
    monkeypatch.chdir(TABLES)


@pytest.mark.parametrize(("command", "output"), SESSIONS, ids=[item[0] for item in SESSIONS])
def test_commands_print_what_the_page_shows(command, output):
    assert invoke(*shlex.split(command)).stdout == output


def test_python_examples():
    examples = doctest.DocTestParser().get_doctest(PAGE, {}, "tables.md", None, 0)
    results = doctest.DocTestRunner().run(examples)
    assert results.attempted
    assert not results.failed


def test_the_network_example(tmp_path):
    (text,) = re.findall("```toml\n(.*?)```", PAGE, re.DOTALL)
    network = read_network(write_file(tmp_path, "example.toml", text))
    assert network.query("fever")["yes"] == pytest.approx(0.17)
