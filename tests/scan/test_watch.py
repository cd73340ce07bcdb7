import subprocess
import time

import pytest

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.scan.report import ScanOptions
from spamfilter.scan.users import ScanJob
from spamfilter.scan.watch import REMOTE_SCAN_SECONDS, Watcher
from tests.conftest import PROGRAM
from tests.scan.mailbox_fixtures import DAY_SECONDS, INBOX


def test_watch_moves_spam_on_arrival_and_stops_on_sigterm(maildir):
    command = [PROGRAM, "scan", maildir.path, "--junk", "Junk", "--watch", "--format", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watcher:
        try:
            for name in "spam1", "spam2":
                maildir.deliver(name)
                assert b'"moved"' in watcher.stdout.readline()
        finally:
            watcher.terminate()
    assert (watcher.returncode, maildir.list_names("Junk")) == (0, ["spam1", "spam2"])


@pytest.fixture
def start_watcher():
    with FilterEngine() as spam_filter:
        watchers = []

        def start(mailbox_fixture):
            job = ScanJob(
                spam_filter, MailboxConfig(str(mailbox_fixture.path), "Junk"), ScanOptions()
            )
            watchers.append(Watcher(job))
            assert watchers[0].poll().finished
            return watchers[0]

        yield start
        watchers[0].close()


def test_watch_scans_on_delivery_and_periodically(mailbox_fixture, start_watcher, advance_clock):
    mailbox_fixture.deliver("spam1")
    watcher = start_watcher(mailbox_fixture)
    advance_clock(1)
    watcher.poll()
    mailbox_fixture.set_flags("spam1", "S", "Junk")
    mailbox_fixture.move("spam1", "Junk", "Archive")
    advance_clock(1)
    assert watcher.poll() is None
    advance_clock(REMOTE_SCAN_SECONDS)
    assert [action.action for action in watcher.poll().actions] == ["learned"]
    time.sleep(0.02)
    mailbox_fixture.deliver("ham1")
    advance_clock(1)
    assert [action.verdict for action in watcher.poll().actions] == ["ham"]


def test_watch_survives_disconnect_and_suspend(imap, start_watcher, advance_clock):
    watcher = start_watcher(imap)
    for name, pause in ("spam1", 1), ("spam2", DAY_SECONDS / 3):
        watcher._imap._connection.client.socket().shutdown(2)
        imap.deliver(name)
        advance_clock(pause)
        assert watcher.poll().errors == []
        assert imap.list_names(INBOX) == []
        advance_clock(1)
        watcher.poll()


def test_watch_rescans_at_once_after_postponing_mail(imap, start_watcher, monkeypatch):
    watcher = start_watcher(imap)
    imap.deliver("spam1")
    with monkeypatch.context() as patch:
        patch.setattr("spamfilter.scan.run.MAX_PASSES", 1)
        assert watcher.poll().actions == []
    assert [entry.action for entry in watcher.poll().actions] == ["moved"]
