"""`spamfilter doctor`."""

import gzip
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from spamfilter.admin import doctor
from spamfilter.config import Config, get_model_location
from spamfilter.engine import FilterEngine
from spamfilter.extraction import tokenize_messages
from spamfilter.feedback.events import DAY_SECONDS
from spamfilter.feedback.stream import MailEvent, apply_event
from spamfilter.pipeline import create_record
from spamfilter.policy.sender import Sender
from spamfilter.scan.records import INTERRUPTED
from spamfilter.scan.store import open_scan_store
from spamfilter.server.feedback_queue import FeedbackRequest, enqueue_request
from spamfilter.support.isolation import WorkerError
from tests.admin.conftest import HAM, SPAM, read_rows
from tests.conftest import CORPORA, ROOT, run_command
from tests.dovecot import PASSWORD, find_free_port
from tests.model.stores.redis_server import redis_server


@pytest.fixture
def model(model, monkeypatch):
    """The model at its default path, as `doctor` warns about SPAMFILTER_MODEL."""
    monkeypatch.delenv("SPAMFILTER_MODEL")
    (path := Path(get_model_location(None, Config()))).parent.mkdir(parents=True)
    return model.rename(path)


@pytest.fixture
def config_path(tmp_path, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    (tmp_path / "config.toml").touch()
    return tmp_path / "config.toml"


def read_faults(*args, status=0):
    return [row for row in read_rows("doctor", *args, status=status) if row["status"] != "ok"]


def update_last_scan(**changes):
    with open_scan_store() as store, store.transaction():
        (scan,) = store.get_last_scans().values()
        store.save_scan(scan._replace(**changes))


def test_doctor_finds_each_problem_and_says_what_to_do(model, tmp_path, monkeypatch):
    inbox = shutil.copytree(CORPORA / "inbox", tmp_path / "inbox")
    run_command("scan", inbox)
    assert [row["status"] for row in read_rows("doctor") if row["check"] == "last scan"] == ["ok"]
    model.chmod(0o644)
    run_command("forget", CORPORA / "sample/spam")
    (tmp_path / "config.toml").write_text('[[mailbox]]\npath = "gone"')
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    problems = {
        r["check"]: r["advice"] for r in read_rows("doctor", status=1) if r["status"] == "problem"
    }
    assert set(problems) == {"permissions", "training", "mailbox"}
    assert all(problems.values())


def test_doctor_drops_mistyped_mailbox_after_a_day(model, tmp_path):
    run_command("scan", tmp_path / "Maildi", status=1)
    assert "Maildi" in read_rows("doctor", status=1)[-1]["detail"]
    update_last_scan(time=time.time() - 2 * DAY_SECONDS)
    assert "none yet" in read_rows("doctor")[-1]["detail"]


def test_doctor_ends_with_the_last_month(model, tmp_path):
    run_command("scan", shutil.copytree(CORPORA / "inbox", tmp_path / "inbox"), "--junk", "Junk")
    caught = len(list(tmp_path.glob("Junk/new/*")))
    assert caught and f"caught {caught} spam" in read_rows("doctor")[-1]["detail"]


def test_doctor_notices_a_model_that_marks_no_spam(model, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text("[cutoffs]\nspam = 0.9999999999999999")
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    (problem,) = (row for row in read_rows("doctor", status=1) if row["status"] == "problem")
    assert "marks only" in problem["detail"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_root_checks_as_the_owner_of_the_model_directory(trained_once):
    with tempfile.TemporaryDirectory() as directory:
        shutil.chown(directory, "nobody")
        path = Path(shutil.copy(trained_once, directory))
        (problem,) = (
            r for r in read_rows("doctor", "--model", path, status=1) if r["status"] != "ok"
        )
        assert (problem["detail"], problem["advice"]) == (
            f"nobody cannot read {path}",
            f"Run: chown nobody {path}",
        )
        shutil.chown(path, "nobody")
        run_command("doctor", "--model", path)
        assert (
            b"daemon cannot read"
            in run_command("doctor", "--model", path, "--as", "daemon", status=1).stdout
        )


def test_unreachable_server_is_not_blamed_on_config(model, config_path, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
    config_path.write_text(f'[[mailbox]]\npath = "imap://user@127.0.0.1:{find_free_port()}"')
    run_command("scan", status=1)
    faults = read_faults(status=1)
    assert [row["check"] for row in faults] == ["mailbox", "last scan"]
    assert all("server is up" in row["advice"] and "config" not in row["advice"] for row in faults)


def test_crashed_scan_is_a_problem_and_then_a_warning(model, maildir):
    run_command("scan", maildir)
    update_last_scan(outcome=INTERRUPTED)
    assert "killed or crashed" in read_faults(status=1)[0]["detail"]
    run_command("scan", maildir)
    (warning,) = read_faults()
    assert "killed or crashed" in warning["detail"]


def test_missing_attachment_library_is_named(model, tmp_path, monkeypatch):
    (tmp_path / "pypdfium2.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (problem,) = read_faults(status=1)
    assert "cannot import pypdfium2" in problem["detail"]


def test_worker_that_cannot_start_is_a_problem(model, monkeypatch):
    def raise_worker_error():
        raise WorkerError("cannot start a worker")

    monkeypatch.setattr(doctor, "check_isolation", raise_worker_error)
    (problem,) = (f for f in doctor.run_checks(None, None, None) if f.status != "ok")
    assert (problem.check, problem.status) == ("parser", "problem")


def test_flipped_sender_is_named(model):
    issues = [
        b"From: news@letter.example\nList-Unsubscribe: <https://letter.example/u>\n"
        b"Subject: Garden notes %d\n\nPruning roses and sowing beans, part %d\n" % (n, n)
        for n in range(32)
    ]
    with FilterEngine() as spam_filter:
        spam_filter.learn_many((raw, "ham") for raw in issues[:30])
        assert read_faults() == []
        spam_filter.learn_many((raw, "spam") for raw in issues[30:])
    (warning,) = read_faults()
    assert "news@letter.example have flipped" in warning["detail"]


def test_missing_sender_history_comes_with_training_command(tmp_path):
    path = tmp_path / "model.db"
    path.write_bytes(gzip.decompress((ROOT / "tests/stored/format-2/model.db.gz").read_bytes()))
    path.chmod(0o600)
    (warning,) = read_faults("--model", path)
    assert "predate sender history" in warning["detail"]
    assert "train --refresh MAILBOX" in warning["advice"]


def test_refreshing_adds_history_and_no_label(tmp_path):
    path, (first, second, unknown) = tmp_path / "refreshed.db", HAM[:3]
    with FilterEngine(path) as spam_filter:
        tokenizer = spam_filter.get_training_tokenizer()
        records = [
            create_record(message._replace(sender=Sender()), "ham")._replace(tokenizer_version=1)
            for message in tokenize_messages([first, second], tokenizer.settings)
        ]
        spam_filter.learn_records(records, tokenizer.settings, correction=False)
        arguments = []
        for index, (raw, label) in enumerate([(first, "ham"), (second, "spam"), (unknown, "ham")]):
            (tmp_path / f"{index}.eml").write_bytes(raw)
            arguments += [f"--{label}", tmp_path / f"{index}.eml"]
        assert not spam_filter.list_entries("history:")
        run_command("train", "--refresh", "--model", path, *arguments)
        assert spam_filter.list_entries("history:")
        stored = spam_filter.store.read_all()[1]
        assert [(record.class_index, record.corrected) for record in stored] == [(0, False)] * 2


def test_every_personal_model_is_checked(model, config_path, tmp_path):
    config_path.write_text('user_models = "users"')
    with FilterEngine() as shared:
        for user in ("ann", "bob", "cy"):
            shared.for_user(user).learn(SPAM[0], "spam")
        for raw in HAM[:30]:
            apply_event(shared.for_user("cy"), MailEvent(raw, "cy", "INBOX", "Junk"))
    (tmp_path / "users/bob.db").write_bytes(b"not a database" * 100)
    faults = {row["check"]: row for row in read_faults(status=1)}
    assert faults["own model"]["detail"].startswith("bob: ")
    assert faults["mass move"]["advice"].endswith("undo --user cy")
    assert read_faults("--user", "ann") == []


def test_redis_durability_and_local_personal_models_are_problems(config_path):
    with redis_server("--appendonly", "no") as port:
        url = f"redis://127.0.0.1:{port}/0"
        run_command("train", "--model", url, CORPORA / "sample")
        config_path.write_text(f'model = "{url}"\nuser_models = "users"')
        faults = {row["check"]: row["detail"] for row in read_faults(status=1)}
    assert "appendonly" in faults["store"] and "hosts would disagree" in faults["config"]


def test_missing_or_stalled_feedback_queue(model, config_path, tmp_path):
    config_path.write_text('feedback_queue = "queue"')
    assert "not a writable directory" in read_faults(status=1)[0]["detail"]
    enqueue_request(str(tmp_path / "queue"), FeedbackRequest("ann", {}, b"", time.time() - 3600))
    (warning,) = read_faults()
    assert warning["check"] == "queue" and warning["detail"].endswith(": 1")
