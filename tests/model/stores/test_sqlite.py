"""What is particular to a model in a file. test_contract.py covers what it shares with Redis."""

import os
import resource
import shutil
import sqlite3
import subprocess
import threading

import pytest

from spamfilter.engine import FilterEngine
from tests.conftest import CORPORA, PROGRAM, run_command
from tests.model.helpers import check_counts, compute_scores, generate_examples

SPAM = CORPORA / "new/spam-phishing.eml"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.mark.parametrize("restore_file", [os.replace, shutil.copyfile])
def test_a_backup_can_be_put_in_place_under_a_running_reader(trained, tmp_path, restore_file):
    backup, before = shutil.copy(trained.location, tmp_path / "backup"), compute_scores(trained)
    with FilterEngine(trained.location) as other:
        other.learn_many(generate_examples(50, seed=3))
    assert compute_scores(trained) != before
    restore_file(backup, trained.location)
    assert compute_scores(trained) == before
    trained.learn("a walrus", "ham")
    assert check_counts(trained).message_counts == (301, 300)


def test_readers_make_no_files_and_forgotten_words_are_in_none(trained, tmp_path):
    with FilterEngine(trained.location) as reader:
        reader.classify("anything")
        trained.learn("a secret walrus", "spam")
        assert b"walrus" in (tmp_path / "0.db").read_bytes()
        reader.classify("anything")
        trained.forget("a secret walrus")
        reader.classify("anything")
        assert os.listdir(tmp_path) == ["0.db"]
        assert b"walrus" not in (tmp_path / "0.db").read_bytes()


def test_a_reader_sees_whole_trainings_while_they_come_fast(trained):
    def run_trainer():
        with FilterEngine(trained.location) as trainer:
            for seed in range(40):
                trainer.learn_many(generate_examples(1, seed=100 + seed))

    trainer = threading.Thread(target=run_trainer)
    trainer.start()
    while trainer.is_alive():
        check_counts(trained)
    assert check_counts(trained).message_counts == (340, 340)


def test_classifying_needs_no_disk_space(model):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    assert b"spam" in run_command("classify", SPAM, preexec_fn=limit_file_size).stdout
    assert (
        b"X-Spam-Flag: YES"
        in run_command("filter", stdin=SPAM.read_bytes(), preexec_fn=limit_file_size).stdout
    )


@as_root
def test_another_users_stale_files_do_not_stop_training(model):
    for suffix in ("-wal", "-shm"):
        stale_path = model.with_name(model.name + suffix)
        stale_path.touch(0o644)
        os.chown(stale_path, 12345, 12345)
    run_command("train", "--spam", SPAM, unprivileged=True)


@as_root
def test_what_root_creates_in_a_users_directory_is_theirs(tmp_path):
    os.chown(tmp_path, 12345, 12345)
    run_command("train", "--spam", SPAM, "--model", tmp_path / "models/ann.db")
    created_paths = [tmp_path / "models", tmp_path / "models/ann.db"]
    assert [(path.stat().st_uid, path.stat().st_mode & 0o077) for path in created_paths] == [
        (12345, 0)
    ] * 2


def test_an_export_blocks_no_writer_and_exits_quietly_on_a_broken_pipe(model):
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([PROGRAM, "model", "export"], **pipes) as export:
        assert export.stdout.readline()
        run_command("train", "--spam", SPAM, timeout=30)
        export.stdout.close()
        assert export.stderr.read() == b""


def test_an_export_names_a_full_disk_and_needs_no_write_permission(model):
    with open("/dev/full", "wb") as full:
        process = subprocess.run([PROGRAM, "model", "export"], stdout=full, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (1, b"spamfilter: No space left on device\n")
    model.chmod(0o400)
    model.parent.chmod(0o500)
    assert run_command("model", "export", unprivileged=True).stdout.count(b"\n") > 100


def test_doctor_finds_counts_that_do_not_match_the_messages(model):
    with sqlite3.connect(model) as connection:
        connection.execute("DELETE FROM entries WHERE key LIKE 'df:a%'")
    connection.close()
    assert b"corrupt" in run_command("doctor", status=1).stdout
