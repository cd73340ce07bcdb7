"""What must reach the disk before what, so that a power cut loses no mail."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from spamfilter.config import Config, MailboxConfig
from spamfilter.mailboxes.maildir.mailbox import Maildir
from spamfilter.mailboxes.mbox import journal
from tests.scan.mailbox_fixtures import MaildirFixture


@pytest.fixture
def events(monkeypatch):
    """Record each write, sync, rename and removal as the call's name and the file's real path."""
    recorded = []

    def record(name):
        original = getattr(os, name)

        def call(target, *args, **options):
            directory = options.get("dir_fd", options.get("src_dir_fd"))
            if isinstance(target, int):
                path = Path(f"/proc/self/fd/{target}").resolve()
            else:
                path = Path(f"/proc/self/fd/{directory}" if directory else "").resolve() / target
            recorded.append((name, path))
            return original(target, *args, **options)

        monkeypatch.setattr(os, name, call)

    for name in "pwrite", "fsync", "rename", "unlink", "ftruncate":
        record(name)
    return recorded


def assert_in_order(events, *expected):
    remaining = iter(events)
    assert [event for event in expected if event in remaining] == list(expected)


@pytest.mark.parametrize("count", [1, 10])
def test_a_tagged_file_and_its_name_are_synced_before_the_original_is_removed(
    tmp_path, model, events, count
):
    maildir = MaildirFixture(tmp_path.resolve())
    maildir.deliver(*(f"ham{number}" for number in range(count)))
    maildir.scan()
    events = [event for event in events if event[1].is_relative_to(maildir.path)]
    first_removal = next(index for index, (name, _) in enumerate(events) if name == "unlink")
    copies = {path for name, path in events if name == "pwrite"}
    assert len(copies) == count
    for copy in copies:
        steps = [(name, copy) for name in ("pwrite", "fsync", "rename")]
        assert_in_order(events[:first_removal], *steps, ("fsync", maildir.path / "new"))


def test_a_move_is_synced_in_the_target_and_then_the_source(tmp_path, model, events):
    maildir = MaildirFixture(tmp_path.resolve())
    maildir.deliver("spam1")
    maildir.scan("Junk")
    move = max(index for index, (name, _) in enumerate(events) if name == "rename")
    target, source = maildir.get_path("Junk") / "new", maildir.path / "new"
    assert_in_order(events[move:], ("fsync", target), ("fsync", source))


def test_an_mbox_rewrite_syncs_each_phase_before_the_next(tmp_path, events):
    directory = tmp_path.resolve()
    junk, inbox, log = (directory / name for name in ("Junk", "INBOX", "journal"))
    inbox.write_bytes(b"From a\n\nFrom b\n\n")
    with junk.open("w+b") as target, inbox.open("r+b") as source:
        edits = [
            journal.Edit(str(junk), target.fileno(), 0, [b"From a\n\n"]),
            journal.Edit(str(inbox), source.fileno(), 0, [b"From b\n\n"]),
        ]
        journal.rewrite(str(log), edits)
    temp = log.with_suffix(".new")
    assert_in_order(
        events,
        *[("fsync", temp), ("rename", temp), ("fsync", directory)],
        *[("pwrite", junk), ("fsync", junk), ("pwrite", log), ("fsync", log)],
        *[("pwrite", junk), ("fsync", junk), ("pwrite", inbox), ("fsync", inbox)],
        *[("pwrite", log), ("fsync", log), ("ftruncate", inbox), ("fsync", inbox)],
        *[("unlink", log), ("fsync", directory)],
    )


def test_a_delivered_file_is_synced_before_it_is_renamed(tmp_path, events):
    path = MaildirFixture(tmp_path.resolve()).path
    with closing(Maildir(str(path), MailboxConfig(str(path)), Config())) as mailbox:
        mailbox.append(b"Subject: Hello\n\n")
    temp = events[0][1]
    assert_in_order(events, ("fsync", temp), ("rename", temp), ("fsync", path / "new"))
