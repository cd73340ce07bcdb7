"""The state directories of releases 0.1.0 and 0.2.0 open with nothing lost.

Each archive was made by that release in /tmp/example.

format-1.tar.gz: in the Maildir, spam1 was moved and then rescued, spam2 and spam3 were moved, and
spam4 was only tagged. The scan of the mbox was killed during the rewrite, and left a journal.

format-2.tar.gz: ham10 to ham36 were junked in bulk. spam1, from rescued@example.net, was rescued,
and ham1, from dropped@example.net, was junked. Another filter put spam3 in Junk. The last scan
learned ham2 as spam and moved spam4. A message to friend@ and dropped@example.net has been deleted
from Sent.
"""

import contextlib
import json
import sqlite3
import tarfile
import time
from pathlib import Path

import pytest

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.scan import database
from spamfilter.scan.queries import get_last_scans, get_statistics
from spamfilter.scan.run import scan_mailbox
from spamfilter.scan.targets import get_journal_path
from spamfilter.scan.undo import list_batches, undo_batches
from tests.conftest import run_command
from tests.scan.mailbox_fixtures import (
    DAY_SECONDS,
    INBOX,
    MaildirFixture,
    MboxFixture,
    build_message,
    get_label,
)

ORIGINAL_ROOT = b"/tmp/example"
PATH_COLUMNS = {
    1: "mailboxes.location folders.location folders.id history.account log.mailbox",
    2: "mailboxes.account sent.account steps.location steps.folder tallies.location",
}
FORMAT_2_TIME = 1799363560


def extract_state(version, root):
    """Extract the mail and state of a format, and change the stored paths to `root`."""
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.gz")) as archive:
        archive.extractall(root, filter="tar")
    with contextlib.closing(sqlite3.connect(root / "state" / "scans.db")) as state, state:
        state.create_function("relocate", 1, lambda path: path.replace(ORIGINAL_ROOT, bytes(root)))
        for name in " ".join(list(PATH_COLUMNS.values())[:version]).split():
            table, column = name.split(".")
            state.execute(f"UPDATE {table} SET {column} = relocate({column})")


@pytest.fixture
def format_1(tmp_path, model):
    extract_state(1, tmp_path)
    maildir, mbox = MaildirFixture(tmp_path), MboxFixture(tmp_path)
    (journal,) = (tmp_path / "state").glob("*.journal")
    journal = journal.rename(get_journal_path(MailboxConfig(str(mbox.path))))
    journal.write_bytes(journal.read_bytes().replace(ORIGINAL_ROOT, bytes(tmp_path)))
    return maildir, mbox


@pytest.fixture
def format_2(tmp_path, model, advance_clock):
    extract_state(2, tmp_path)
    advance_clock(FORMAT_2_TIME + 60 - time.time())
    return MaildirFixture(tmp_path)


def get_logged_actions():
    rows = map(json.loads, run_command("log", "--format", "jsonl").stdout.splitlines())
    return sorted(row["action"] for row in rows)


def test_the_log_the_rescues_and_what_was_waiting_are_kept(format_1):
    maildir, before = (
        format_1[0],
        ["failed", "learned", "moved", "moved", "moved", "tagged", "tagged"],
    )
    assert get_logged_actions() == before
    assert [action.action for action in maildir.scan("Junk").actions] == ["moved"]
    assert get_logged_actions() == sorted([*before, "moved"])
    maildir.scan("Junk", everything=True)
    assert maildir.list_names() == ["ham1", "spam1"]


def test_moves_made_just_before_the_upgrade_are_learned(format_1):
    maildir = format_1[0]
    maildir.set_flags("spam2", "S", "Junk")
    maildir.move("spam2", "Junk", "Archive")
    maildir.move("spam3", "Junk", INBOX)
    maildir.move("ham1", INBOX, "Junk")
    assert sorted(maildir.scan_and_get_labels()) == ["ham", "ham", "spam"]


def test_a_torn_mbox_is_repaired_from_its_journal(format_1):
    mbox = format_1[1]
    assert mbox.scan_and_get_labels() == []
    assert (mbox.list_names(), mbox.list_names("Junk")) == (["ham5"], ["spam5", "spam6"])
    assert all(
        message.raw == build_message(message.name)
        for message in mbox.list_messages() + mbox.list_messages("Junk")
    )


def test_an_upgrade_that_fails_changes_nothing(format_1, tmp_path, monkeypatch):
    before = (tmp_path / "state" / "scans.db").read_bytes()
    monkeypatch.setitem(database._MIGRATIONS, 1, (*database._MIGRATIONS[1], "nonsense;"))
    with FilterEngine() as spam_filter:
        assert (
            "syntax error"
            in scan_mailbox(spam_filter, MailboxConfig(str(format_1[0].path))).errors[0]
        )
    assert (tmp_path / "state" / "scans.db").read_bytes() == before


def test_format_2_keeps_the_log_statistics_and_bulk_warning(format_2):
    expected_log = ["learned"] * 3 + ["moved"] * 3 + ["note"] + ["tagged"] * 3
    for _ in "before the upgrade", "after it":
        assert get_logged_actions() == expected_log
        assert get_statistics() == (3, 0, 2, 1)
        assert "27 messages were junked" in get_last_scans()[str(format_2.path)].bulk_warning
        assert format_2.scan("Junk").actions == []


def test_format_2_keeps_correspondents(format_2):
    for index, name in enumerate(["friend", "rescued", "dropped", "me"], 5):
        domain = "example.org" if name == "me" else "example.net"
        format_2.deliver(f"spam{index}", sender=f"{name}@{domain}")
    format_2.deliver("spam9", extra=b"In-Reply-To: <sent-1@example.org>\n")
    format_2.scan("Junk")
    assert format_2.list_names() == ["ham3", "spam1", "spam5", "spam6", "spam9"]


def test_format_2_keeps_the_last_scan_for_undo(format_2):
    with FilterEngine() as spam_filter:
        spam_filter.learn(build_message("ham2"), "spam")
        undo_batches(spam_filter, MailboxConfig(str(format_2.path)), list_batches())
    assert (format_2.list_names(), get_label("ham2")) == (["ham3", "spam1", "spam4"], None)


def test_format_2_keeps_waiting_messages_and_a_bulk_move(format_2, advance_clock):
    format_2.move_all([f"ham{index}" for index in range(10, 37)], "Junk", INBOX)
    assert format_2.scan_and_get_labels() == []
    advance_clock(8 * DAY_SECONDS)
    assert format_2.scan_and_get_labels() == ["spam"]
