"""`spamfilter model` with personal models. The texts are model-written."""

import json

import pytest

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.errors import ConfigError
from tests.conftest import CORPORA, run_command
from tests.model.stores.redis_server import redis_server

HAM, SPAM = ((CORPORA / "new" / name).read_bytes() for name in ("ham-list.eml", "spam-crypto.eml"))


@pytest.fixture
def users(model, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text('user_models = "users"')
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    with FilterEngine() as shared:
        shared.for_user("ann").learn(HAM, "spam")
        shared.for_user("bob").learn(SPAM, "ham")
        with shared.for_user("bob").update_entries() as update:
            update.set_entries({"example:key": b"\0\xff"})
    return tmp_path / "users"


def list_users(*options):
    output = run_command("model", "users", "--format", "jsonl", *options).stdout
    return {row["user"]: (row["ham"], row["spam"]) for row in map(json.loads, output.splitlines())}


def read_contents(location=None, users=None):
    with FilterEngine(location, config=users and Config(user_models=users)) as shared:
        engines = [shared, shared.for_user("ann"), shared.for_user("bob")]
        return [(list(e.classify_many([HAM, SPAM])), e.store.read(None)[1:]) for e in engines]


def test_backup_moves_every_model_to_redis_and_back(users, tmp_path):
    backup = run_command("model", "export").stdout
    assert all("label" in json.loads(line) for line in backup.splitlines()[1:])
    with redis_server() as port:
        url = f"redis://127.0.0.1:{port}"
        options = ["--model", url, "--user-models", url]
        run_command("model", "import", *options, stdin=backup)
        assert read_contents(url, url) == read_contents()
        backup = run_command("model", "export", *options).stdout
        run_command("model", "delete", "--user", "Ann", *options)
        assert list_users(*options) == {"bob": (1, 0)}
        with pytest.raises(ConfigError, match="hosts would disagree"):
            FilterEngine(url).check_locations()
    path, directory = str(tmp_path / "new.db"), str(tmp_path / "new")
    run_command("model", "import", "--model", path, "--user-models", directory, stdin=backup)
    assert read_contents(path, directory) == read_contents()


def test_invalid_import_writes_no_model(users, tmp_path, monkeypatch):
    backup = run_command("model", "export").stdout
    command = ["model", "import", "--model", tmp_path / "new.db"]
    truncated = b"".join(backup.splitlines(keepends=True)[:-1])
    process = run_command(*command, "--user-models", tmp_path / "new", stdin=truncated, status=1)
    assert b"truncated" in process.stderr
    assert b"--replace" in run_command(*command, stdin=backup, status=1).stderr
    monkeypatch.delenv("SPAMFILTER_CONFIG")
    assert b"--user-models" in run_command(*command, stdin=backup, status=1).stderr
    assert not list(tmp_path.glob("new*"))


def test_corrupt_personal_model_gives_shared_verdict_and_can_be_restored(users, tmp_path):
    backup, expected = tmp_path / "backup.jsonl", read_contents()
    run_command("model", "export", backup)
    (users / "bob.db").write_bytes(b"not a database" * 100)
    process = run_command("filter", "--user", "bob", stdin=SPAM)
    assert b"X-Spam-Flag: YES" in process.stdout and b"bob" in process.stderr
    assert list_users() == {"ann": (0, 1), "bob": (None, None)}
    assert b"bob.db" in run_command("model", "export", backup, status=1).stderr
    assert b'"user": "ann"' in (tmp_path / "backup.jsonl.partial").read_bytes()
    run_command("model", "import", backup, "--user", "bob", "--replace")
    assert read_contents() == expected


def test_one_user_is_exported_deleted_and_imported(users):
    backup = run_command("model", "export", "--user", "ann").stdout
    assert len(backup.splitlines()) == 2
    run_command("model", "delete", "--user", "ann")
    assert b"no personal model" in run_command("model", "delete", "--user", "ann", status=1).stderr
    run_command("model", "import", stdin=backup)
    assert list_users() == {"ann": (0, 1), "bob": (1, 0)}
