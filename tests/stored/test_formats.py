"""What a release stored opens, complete, in every later one. Never regenerate these files.

format-1 was written by commit 5d65573, and format-2 by f95fbc0. Each redis.json contains the hashes
of a Redis database, with their bytes spelt as Latin-1. The mail is model-written.
"""

import contextlib
import gzip
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import redis

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.model import updates
from spamfilter.model.state import FORMAT_VERSION, state_from_json, state_to_json
from tests.conftest import CORPORA, run_command
from tests.model.helpers import check_counts, generate_separable_examples
from tests.model.stores.redis_server import redis_server

DIRECTORY = Path(__file__).parent
HAM, SPAM = ((DIRECTORY / "format-1" / name).read_bytes() for name in ("ham.eml", "spam.eml"))
USER = "ann@example.org"


def read_fixture(version, name):
    path = DIRECTORY / f"format-{version}" / name
    return path.read_bytes() if version == 1 else gzip.decompress(Path(f"{path}.gz").read_bytes())


def parse_messages(export):
    return list(map(json.loads, export.splitlines()[1:]))


def export_messages(location, *options):
    return parse_messages(run_command("model", "export", "--model", location, *options).stdout)


def summarize_messages(rows):
    """Return what no migration may change."""
    return [
        (
            *(row[key] for key in ("identity", "label", "corrected")),
            row.get("tokeniser", 1),
            sorted(f"{row['tokens']} {row.get('header_tokens', '')}".split()),
        )
        for row in rows
    ]


@contextlib.contextmanager
def install_model(version, kind, directory):
    """Yield the locations of the shared model and, in format 2, of the personal ones."""
    if kind == "redis":
        with redis_server() as port, redis.Redis(port=port) as client:
            for key, fields in json.loads(read_fixture(version, "redis.json")).items():
                pairs = ([text.encode("latin-1") for text in pair] for pair in fields.items())
                client.hset(key, mapping=dict(pairs))
            yield [f"redis://127.0.0.1:{port}"] * 2
        return
    path, users = directory / "model.db", directory / "users"
    users.mkdir()
    if kind == "sqlite":
        path.write_bytes(read_fixture(version, "model.db"))
        if version == 2:
            (users / f"{USER}.db").write_bytes(read_fixture(2, "personal.db"))
    else:
        command = ["model", "import", "--model", path, "--user-models", users]
        run_command(*command, stdin=read_fixture(version, "export.jsonl"))
        if version == 2:
            run_command(*command, "--user", USER, stdin=read_fixture(2, "personal.jsonl"))
    yield str(path), str(users)


@pytest.mark.parametrize("kind", ["sqlite", "export", "redis"])
@pytest.mark.parametrize("version", [1, 2])
def test_old_model_is_migrated_with_every_message_and_token(version, kind, tmp_path):
    expected = parse_messages(read_fixture(version, "export.jsonl"))
    with install_model(version, kind, tmp_path) as (location, _), FilterEngine(location) as engine:
        assert engine.classify(HAM).score < 0 < engine.classify(SPAM).score
        assert check_counts(engine).format_version == FORMAT_VERSION
        migrated = export_messages(location)
        assert summarize_messages(migrated) == summarize_messages(expected)
        assert all("from:" in row["header_tokens"] for row in migrated)
        # It still recognizes its messages, and training refreshes their tokens.
        report = engine.learn(HAM, "ham")
        assert (report.new, report.refreshed + report.corrected) == (0, 1)
        assert engine.forget(HAM) == 1
        assert sum(check_counts(engine).message_counts) == len(expected) - 1


@pytest.mark.parametrize("kind", ["sqlite", "export", "redis"])
def test_format_2_personal_model_keeps_its_corrections(kind, tmp_path):
    expected = parse_messages(read_fixture(2, "personal.jsonl"))
    raws = [(CORPORA / "new" / name).read_bytes() for name in ("ham-list.eml", "spam-parcel.eml")]
    with (
        install_model(2, kind, tmp_path) as (location, users),
        FilterEngine(location, config=Config(user_models=users)) as shared,
    ):
        personal = shared.for_user(USER)
        assert [verdict.label for verdict in personal.classify_many(raws)] == ["spam", "ham"]
        assert [verdict.label for verdict in shared.classify_many(raws)] == ["ham", "spam"]
        migrated = export_messages(location, "--user-models", users, "--user", USER)
        assert summarize_messages(migrated) == summarize_messages(expected)


def test_format_2_state_keys_keep_their_meaning():
    stored = json.loads(read_fixture(2, "export.jsonl").splitlines()[0])["state"]
    written = json.loads(state_to_json(state_from_json(json.dumps(stored))))
    for key in stored.keys() - {"one_witness", "calibration"}:
        assert written[key] == stored[key]


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_kill_during_migration_leaves_old_format(kind, tmp_path):
    script = """if True:
        import os, sys
        from spamfilter.engine import FilterEngine
        from spamfilter.model.stores import redis, redis_keys, sqlite_tables
        redis.LEASE_SECONDS = 0.5
        sqlite_tables.Tables.save = redis_keys.RedisUpdate.save = lambda *_: os.kill(os.getpid(), 9)
        FilterEngine(sys.argv[1]).info()"""
    with install_model(1, kind, tmp_path) as (location, _), FilterEngine(location) as engine:
        before = export_messages(location)
        process = subprocess.run([sys.executable, "-c", script, location])
        assert (process.returncode, export_messages(location)) == (-signal.SIGKILL, before)
        assert engine.learn("a walrus", "ham").new == 1


@pytest.mark.parametrize("version", [1, 2])
def test_read_only_model_is_migrated_in_memory(version, tmp_path):
    command = ["classify", "--format", "jsonl", "--model", tmp_path / "model.db"]
    with install_model(version, "sqlite", tmp_path):
        (tmp_path / "model.db").chmod(0o400)
        tmp_path.chmod(0o500)
        output = run_command(*command, stdin=SPAM, unprivileged=True).stdout
        assert (tmp_path / "model.db").read_bytes() == read_fixture(version, "model.db")
        (tmp_path / "model.db").chmod(0o600)
        tmp_path.chmod(0o700)
        assert run_command(*command, stdin=SPAM).stdout == output


def test_format_1_personal_model_adds_to_shared_model(tmp_path):
    (tmp_path / "ann.db").write_bytes(read_fixture(1, "model.db"))
    with FilterEngine(":memory:", config=Config(user_models=str(tmp_path))) as shared:
        shared.learn_many(generate_separable_examples(60, 60))
        ann = shared.for_user("ann")
        assert ann.classify(SPAM).score > shared.classify(SPAM).score + 3
        assert ann.classify(HAM).score < shared.classify(HAM).score - 3


def test_new_token_prefix_is_ignored_until_both_classes_have_it(tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "NEW_TOKEN_PREFIXES", {2: ("spamx",)})
    with install_model(1, "sqlite", tmp_path) as (location, _), FilterEngine(location) as engine:
        engine.learn_many(generate_separable_examples(0, 300))
        assert engine.load_model().get_token_counts(b"spamx1 spamx2") == [0, 0]
        engine.learn_many(generate_separable_examples(100, 0))
        assert all(engine.load_model().get_token_counts(b"spamx1 spamx2"))
        check_counts(engine)
