"""Scans that die, parses that fail, and servers that throttle."""

import json
import subprocess
import sys

import pytest

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.mailboxes.base import ThrottledError
from spamfilter.scan import planner, watch
from spamfilter.scan.queries import get_last_scans, get_log
from spamfilter.scan.records import INTERRUPTED, OK, RUNNING
from spamfilter.scan.report import ScanOptions
from spamfilter.scan.run import scan_mailbox
from spamfilter.scan.users import ScanJob
from tests.conftest import run_command

HANGING_SCAN = """
import signal, sys
from spamfilter.__main__ import main
from spamfilter.scan.scan_pass import ScanPass

def hang(self):
    print(flush=True)
    signal.pause()

ScanPass.read_changed_messages = hang
main()
"""


def count_log_entries(text):
    return sum(text in entry.subject for entry in get_log())


def test_killed_scan_is_logged_once_and_running_scan_is_not(maildir):
    def get_last_scan():
        return get_last_scans()[str(maildir.path)]

    maildir.scan("Junk")
    command = [sys.executable, "-c", HANGING_SCAN, "scan", maildir.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            assert (get_last_scan().outcome, get_log()) == (RUNNING, [])
        finally:
            process.kill()
    killed = get_last_scan()
    assert (killed.outcome, count_log_entries("killed or crashed")) == (INTERRUPTED, 1)
    assert "killed or crashed" in maildir.scan("Junk").new_warnings[0]
    assert maildir.scan("Junk").new_warnings == []
    assert (get_last_scan().outcome, get_last_scan().crash_time) == (OK, killed.time)
    (row,) = map(json.loads, run_command("log", "--format", "jsonl").stdout.splitlines())
    assert row["action"] == "failed"


def test_failed_parse_is_logged_once_and_not_repeated(maildir, monkeypatch):
    parsed, classify_messages = [], planner.classify_messages

    def classify_with_error(spam_filter, raws):
        for raw in raws:
            parsed.append(raw)
            (verdict,) = classify_messages(spam_filter, [raw])
            yield verdict._replace(parse_error="timeout" * (b"<spam1-" in raw))

    monkeypatch.setattr(planner, "classify_messages", classify_with_error)
    maildir.deliver("spam1", "spam2")
    maildir.scan()
    maildir.scan(everything=True)
    maildir.scan("Junk")
    assert maildir.list_names("Junk") == ["spam1", "spam2"]
    assert sum(b"<spam1-" in raw for raw in parsed) == 1
    assert count_log_entries("could not be parsed (timeout)") == 1


@pytest.mark.parametrize("is_watching", [False, True])
def test_throttled_scan_does_not_connect_before_deadline(
    imap, monkeypatch, advance_clock, is_watching
):
    attempts = []

    def connect(*args):
        attempts.append(args)
        raise ThrottledError("throttled", 600)

    imap.scan("Junk")
    imap.deliver("spam1")
    with FilterEngine() as spam_filter, monkeypatch.context() as patch:
        job = ScanJob(spam_filter, MailboxConfig(imap.path, "Junk"), ScanOptions())
        patch.setattr(watch, "Imap", connect)
        for _ in range(3):
            # A new watcher each time, as after a restart.
            report = watch.Watcher(job).poll() if is_watching else scan_mailbox(*job, connect)
            assert (len(attempts), report.new_errors) == (1, [])
            advance_clock(201)
    imap.scan("Junk")
    assert imap.list_names("Junk") == ["spam1"]
