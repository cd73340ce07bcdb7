import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from spamfilter.config import get_state_directory
from spamfilter.scan import store
from spamfilter.scan.queries import get_last_scans
from tests.conftest import PROGRAM, ROOT, run_command
from tests.scan.mailbox_fixtures import INBOX, build_message


def test_the_cron_script_is_silent_and_needs_no_environment(maildir, model, empty_home):
    maildir.deliver("ham1", "spam1")
    script = [sys.executable, ROOT / "scripts" / "scan_mailbox.py", maildir.path, "--model", model]
    process = subprocess.run(script, env={"HOME": str(empty_home)}, capture_output=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
    assert maildir.list_spam_tagged() == ["spam1"]


def test_overlapping_scans(local_mailbox, tmp_path):
    names = sorted(f"{kind}{number}" for kind in ("ham", "spam") for number in range(30))
    local_mailbox.deliver(*names)
    command = [PROGRAM, "scan", local_mailbox.path, "--junk", "Junk"]
    # The last is as another user's would be, with its own state.
    commands = [command, command, ["env", f"SPAMFILTER_STATE={tmp_path}/other", *command]]
    for scanner in [subprocess.Popen(arguments, stderr=subprocess.PIPE) for arguments in commands]:
        assert (scanner.communicate()[1], scanner.returncode) == (b"", 0)
    assert local_mailbox.list_names() + local_mailbox.list_spam_tagged("Junk") == names


def test_configured_mailboxes_are_all_scanned_though_one_fails(
    maildir, mbox, tmp_path, monkeypatch
):
    maildir.deliver("spam1")
    mbox.deliver("spam2")
    (tmp_path / "config.toml").write_text(
        '[[mailbox]]\npath = "missing"\n[[mailbox]]\npath = "imaps://nonsense"\n'
        '[[mailbox]]\npath = "Maildir"\njunk = "Junk"\n[[mailbox]]\npath = "mail/INBOX"\n'
    )
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    assert len(run_command("scan", status=1).stderr.splitlines()) == 2
    assert (maildir.list_spam_tagged("Junk"), mbox.list_spam_tagged()) == (["spam1"], ["spam2"])
    outcomes = {Path(place).name: scan.outcome for place, scan in get_last_scans().items()}
    missing = f"{tmp_path}/missing: No such file or directory"
    assert outcomes == {"missing": missing, "Maildir": "ok", "INBOX": "ok"}


def test_the_plan_and_the_log_show_subjects_as_text(maildir):
    maildir.add(INBOX, build_message("spam1").replace(b"Subject: ", b"Subject: =\x1b[2J"), "", 1)
    plan = run_command("scan", maildir.path, "--junk", "Junk", "--dry-run")
    assert b"moved   spam" in plan.stdout
    assert b"1 moved (dry run)" in plan.stderr
    assert run_command("log").stdout == b""
    run_command("scan", maildir.path, "--junk", "Junk")
    (row,) = map(
        json.loads, run_command("log", maildir.path, "--format", "jsonl").stdout.splitlines()
    )
    assert (row["mailbox"], row["action"], row["verdict"]) == (str(maildir.path), "moved", "spam")
    assert b"\x1b" not in plan.stdout + run_command("log").stdout
    assert b",'=" in run_command("log", "--format", "csv").stdout


def test_the_state_is_private_and_bounded(maildir, monkeypatch):
    monkeypatch.setattr(store, "MAX_LOG_ROWS", 3)
    monkeypatch.setattr(store, "MAX_HISTORY_ROWS", 2)
    for number in range(5):
        maildir.deliver(f"ham{number}")
        maildir.scan()
        maildir.delete(f"ham{number}")
    state = Path(get_state_directory())
    assert {path.stat().st_mode & 0o077 for path in [state, *state.iterdir()]} == {0}
    database = sqlite3.connect(state / "scans.db")
    tables = ("log", "messages", "copies")
    assert [len(database.execute(f"SELECT * FROM {table}").fetchall()) for table in tables] == [
        3,
        2,
        1,
    ]
    database.execute("PRAGMA user_version = 4")
    database.close()
    assert b"newer spamfilter" in run_command("scan", maildir.path, status=1).stderr
    (state / "scans.db").write_bytes(b"damaged" * 1000)
    assert b"delete it to start again" in run_command("scan", maildir.path, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["."], "did you mean"),
        (["one.eml"], "is not an mbox"),
        (["Maildir", "--junk", "./Maildir"], "its own junk folder"),
        (["Maildir", "--junk", "./one.eml"], "must be a Maildir"),
        (["mail/INBOX", "--junk", "./one.eml"], "is not an mbox"),
        (["Maildir", "--junk", "Junk", "--model", "none.db"], "spamfilter train"),
    ],
)
def test_invalid_arguments_print_one_line_and_change_nothing(
    maildir, mbox, tmp_path, arguments, cause
):
    maildir.deliver("spam1")
    mbox.deliver("spam1")
    (tmp_path / "one.eml").write_bytes(build_message("ham1"))
    before = maildir.take_snapshot(), mbox.take_snapshot()
    (line,) = run_command("scan", *arguments, status=1, cwd=tmp_path).stderr.decode().splitlines()
    assert cause in line
    assert (maildir.take_snapshot(), mbox.take_snapshot()) == before


@pytest.mark.parametrize("kind", ["maildir", "mbox"])
def test_non_ascii_junk_folder_in_ascii_locale(request, monkeypatch, kind):
    mailbox_fixture = request.getfixturevalue(kind)
    mailbox_fixture.deliver("spam1")
    for name, value in ("LC_ALL", "C"), ("PYTHONUTF8", "0"), ("PYTHONCOERCECLOCALE", "0"):
        monkeypatch.setenv(name, value)
    run_command("scan", mailbox_fixture.path, "--junk", "Indésirable")
    name = "Ind&AOk-sirable" if kind == "maildir" else "Indésirable"
    assert mailbox_fixture.list_names(name) == ["spam1"]
    run_command("undo", "--yes")
    assert mailbox_fixture.list_names() == ["spam1"]
    process = run_command("scan", mailbox_fixture.path, "--junk", "Ind\udce9", status=2)
    assert b"not valid UTF-8" in process.stderr


def test_log_explains_left(imap):
    imap.deliver("ham1")
    imap.scan("Junk")
    assert b"left: checked and left in the inbox" in run_command("log").stderr
