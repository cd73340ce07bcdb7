import json

from click.testing import CliRunner

from spamfilter.cli import spamfilter
from tests.conftest import CORPORA

TABLES = CORPORA / "tables"


def invoke(*args, status=0, stdin=None):
    """The command line in this process, which saves importing NumPy for each call."""
    result = CliRunner().invoke(spamfilter, list(map(str, args)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def invoke_jsonl(*args, **options):
    lines = invoke(*args, "--format", "jsonl", **options).stdout.splitlines()
    return [json.loads(line) for line in lines]


def invoke_failing(*args, **options):
    result = invoke(*args, status=1, **options)
    assert not result.stdout
    (line,) = result.stderr.splitlines()
    return line


def write_file(directory, name, text, encoding="utf-8"):
    (directory / name).write_bytes(text.encode(encoding))
    return directory / name
