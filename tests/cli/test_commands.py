import csv
import functools
import io
import json
import os
import pty
import shutil
import signal
import sqlite3
import stat
import subprocess
from contextlib import closing

import pytest

from spamfilter import __version__
from tests.conftest import CORPORA, PROGRAM, run_command

HAM, SPAM = CORPORA / "new/ham-list.eml", CORPORA / "new/spam-phishing.eml"


def run_jsonl(*args, **options):
    output = run_command(*args, "--format", "jsonl", **options).stdout
    return [json.loads(line) for line in output.splitlines()]


def read_error_line(*args, **options):
    (line,) = run_command(*args, status=1, **options).stderr.decode().splitlines()
    return line


@pytest.fixture
def big_mbox(tmp_path):
    """Large enough to be shared among workers."""
    path, raw = tmp_path / "big.mbox", SPAM.read_bytes() + b"padding\n" * 1500
    envelope = b"From a@example.org Mon Jan  5 10:00:00 2026\n"
    path.write_bytes(b"".join(b"%bX-N: %d\n%b\n" % (envelope, n, raw) for n in range(900)))
    return path


def test_a_first_training_makes_a_private_model_in_the_data_directory(empty_home):
    process = run_command("train", CORPORA / "sample")
    assert b"133 new, 0 already known, 0 relabelled, 0 skipped." in process.stdout
    (path,) = empty_home.rglob("model.db")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert [row["verdict"] for row in run_jsonl("classify", HAM, SPAM)] == ["ham", "spam"]


def test_classify_reads_paths_standard_input_and_texts_in_order(model):
    rows = run_jsonl(
        "classify", CORPORA / "new/mixed.mbox", "-", "--text", "hi", stdin=HAM.read_bytes()
    )
    assert [row["position"] for row in rows] == [1, 2, 3, 4, 5, 6, 1, 1]
    assert {"source", "verdict", "probability", "score", "from", "subject"} <= set(rows[0])
    assert rows[6]["score"] == run_jsonl("classify", HAM)[0]["score"]


def test_a_large_job_gives_the_same_results_in_the_same_order(model, big_mbox, tmp_path):
    rows = run_jsonl("classify", big_mbox)
    assert [row["position"] for row in rows] == list(range(1, 901))
    single = big_mbox.read_bytes().split(b"\nFrom a@")[0]
    assert rows[0]["score"] == run_jsonl("classify", stdin=single)[0]["score"]
    assert run_jsonl("train", "--spam", big_mbox)[0]["new"] == 900
    assert b"Forgot 900 messages" in run_command("forget", big_mbox).stdout


def test_the_exit_status_can_give_the_verdict_but_never_for_an_error(model, tmp_path):
    untrained_model = tmp_path / "untrained.db"
    run_command("train", "--model", untrained_model, "--ham", HAM)
    run_command("classify", SPAM)
    run_command("classify", "--exit-status", HAM, status=0)
    run_command("classify", "--exit-status", HAM, SPAM, status=10)
    run_command("classify", "--exit-status", "--model", untrained_model, SPAM, status=11)
    run_command("classify", "--exit-status", SPAM, "missing.eml", status=1)


def test_an_unreadable_file_is_reported_and_the_rest_is_processed(model):
    process = run_command("classify", "--format", "jsonl", "missing.eml", HAM, status=1)
    assert b"missing.eml" in process.stderr
    assert len(process.stdout.splitlines()) == 1
    assert b"1 new" in run_command("train", "--ham", "missing.eml", "--ham", HAM, status=1).stdout


def test_text_from_mail_stays_text(model):
    raw = b"From: a@example.org\nSubject: =?utf-8?q?=3Dcmd|=1B]0;x=07=E2=80=AE?=\n\n\x1b[2Jhi"
    for command in ("classify", "explain", "tokens"):
        output = run_command(command, stdin=raw).stdout.decode()
        assert output.replace("\n", "").isprintable()
    table = csv.DictReader(
        io.StringIO(run_command("classify", "--format", "csv", stdin=raw).stdout.decode())
    )
    assert next(table)["subject"].startswith("'=cmd")


def test_without_a_model_the_error_names_the_path_and_the_command(tmp_path):
    for command in (["classify", HAM], ["explain", HAM], ["forget", HAM], ["model", "export"]):
        line = read_error_line(*command, "--model", tmp_path / "none.db")
        assert str(tmp_path / "none.db") in line
        assert "spamfilter train" in line
    assert run_jsonl("tokens", HAM, "--model", tmp_path / "none.db")[0]["tokens"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("statement", "expected_error"),
    [
        ("PRAGMA user_version = 99", "newer spamfilter"),
        ("PRAGMA application_id = 1", "another program's database"),
        ("UPDATE state SET json = '{}'", "corrupt"),
    ],
)
def test_a_model_that_cannot_be_used_is_named_and_left_alone(model, statement, expected_error):
    with closing(sqlite3.connect(model)) as connection, connection:
        connection.execute(statement)
    before = model.read_bytes()
    assert expected_error in read_error_line("classify", HAM)
    assert expected_error in read_error_line("train", "--ham", HAM)
    assert model.read_bytes() == before


def test_a_file_that_is_no_database_is_not_overwritten(model):
    model.write_bytes(HAM.read_bytes())
    assert "is not a model" in read_error_line("train", "--ham", HAM)
    assert model.read_bytes() == HAM.read_bytes()


def test_a_backup_restores_and_a_corrupt_one_changes_nothing(model, tmp_path):
    backup, before = tmp_path / "backup.jsonl", run_jsonl("classify", CORPORA / "new")
    run_command("model", "export", backup)
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    run_command("train", "--ham", SPAM)
    changed = run_jsonl("classify", CORPORA / "new")
    assert "--replace" in read_error_line("model", "import", backup)
    lines = backup.read_bytes().splitlines(keepends=True)
    for corrupt in (lines[:-1], [*lines[:5], b"{"], lines[1:], []):
        read_error_line("model", "import", "--replace", stdin=b"".join(corrupt))
    assert run_jsonl("classify", CORPORA / "new") == changed
    run_command("model", "import", "--replace", stdin=b"".join(lines).replace(b"\n", b"\r\n"))
    assert run_jsonl("classify", CORPORA / "new") == before


def test_an_export_replaces_only_an_earlier_export(model, tmp_path):
    for existing_path in (model, shutil.copy(HAM, tmp_path / "mail.eml")):
        before = existing_path.read_bytes()
        assert "not an earlier export" in read_error_line("model", "export", existing_path)
        assert existing_path.read_bytes() == before
    run_command("model", "export", tmp_path / "backup")
    run_command("forget", CORPORA / "sample/spam")
    run_command("model", "export", tmp_path / "backup")
    assert b'"label": "spam"' not in (tmp_path / "backup").read_bytes()


def test_model_words_are_ranked(model):
    likely = [row["p_spam"] for row in run_jsonl("model", "words", "--by", "spam")]
    assert likely == sorted(likely, reverse=True)
    strong = [row["log_odds"] for row in run_jsonl("model", "words", "--top", 3)]
    assert strong[2] > 0 > strong[3]


def test_the_config_file_sets_the_model_cutoffs_and_allow_list(model, tmp_path, monkeypatch):
    monkeypatch.delenv("SPAMFILTER_MODEL")
    config = tmp_path / "config.toml"
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(config))
    config.write_text('model = "model.db"\n[cutoffs]\nham = 1e-30\n')
    assert run_jsonl("classify", HAM)[0]["verdict"] == "unsure"
    genuine = CORPORA / "new/ham-family.eml"
    address = run_jsonl("classify", genuine)[0]["from"].rpartition("<")[2].rstrip(">")
    config.write_text(f'model = "model.db"\nallow = ["{address.upper()}"]')
    assert b"is on the allow-list" in run_command("explain", genuine).stdout
    for text, expected_error in (
        ("modle = 'x'", "'modle'"),
        ("[cutoffs]\nspam = 99.0", "0 < ham"),
        ("=", "line 1"),
    ):
        config.write_text(text)
        assert expected_error in read_error_line("classify", HAM)


def test_a_users_stop_list_is_kept_in_the_model(tmp_path):
    words, model = tmp_path / "stop.txt", tmp_path / "model.db"
    words.write_text("# animals\r\nHeron, walrus\r\n", encoding="utf-8-sig")
    run_command("train", "--model", model, "--stop-list", words, "--ham", HAM)
    words.unlink()
    (row,) = run_jsonl("tokens", "--model", model, "--text", "the heron saw animals")
    assert [token for token in row["tokens"] if ":" not in token] == ["animal", "see", "the"]


def test_a_closed_pipe_ends_quietly(model, big_mbox):
    process = subprocess.run(
        f"{PROGRAM} classify {big_mbox} | head -1", shell=True, capture_output=True
    )
    assert (process.stdout.split()[0], process.stderr) == (b"verdict", b"")


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupt_is_quiet_and_leaves_no_worker_behind(model, big_mbox, sent, status):
    command = [PROGRAM, "classify", "--format", "jsonl", *[big_mbox] * 20]
    # A test run in the background would pass on that it ignores SIGINT.
    restore_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, preexec_fn=restore_sigint, **pipes) as process:
        process.stdout.readline()
        process.send_signal(sent)
        # A worker that lived on would hold the pipes open.
        assert process.communicate(timeout=60)[1] == b""
    assert process.returncode == status


def test_progress_shows_on_a_terminal_without_colour_if_asked(model, big_mbox):
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}
    command = [PROGRAM, "train", "--spam", big_mbox]
    subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True)
    output = os.read(screen, 100_000)
    os.close(screen), os.close(terminal)
    assert b"Reading" in output
    assert b"\x1b[3" not in output


def test_version_and_completion(monkeypatch):
    assert run_command("--version").stdout.decode() == f"spamfilter {__version__}\n"
    monkeypatch.setenv("_SPAMFILTER_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "spamfilter cla")
    monkeypatch.setenv("COMP_CWORD", "1")
    assert run_command().stdout.split() == [b"plain,classify"]


def test_one_message_loads_no_heavy_library(model, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for command in (["classify"], ["filter"], ["train", "--ham", "-"]):
        log = run_command(*command, stdin=HAM.read_bytes()).stderr.decode()
        loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        assert "sqlite3" in loaded
        assert not loaded & {"numpy", "joblib", "nltk", "rich", "redis", "multiprocessing"}
