"""`undo`, and the corrections that `review` makes."""

import contextlib
import itertools
import json
import os
import re
import time

import pytest

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.errors import MailboxError
from spamfilter.scan.corrections import apply_corrections, read_newest_messages, train_reviewed
from spamfilter.scan.queries import list_junked_messages
from spamfilter.scan.undo import list_batches, undo_batches
from tests.conftest import run_command
from tests.dovecot import Dovecot
from tests.scan.faults import KILL_BOTH, run_with_fault
from tests.scan.mailbox_fixtures import (
    DAY_SECONDS,
    INBOX,
    MaildirFixture,
    MboxFixture,
    build_message,
    get_contents,
    get_label,
    get_verdict,
)
from tests.scan.relay import Relay


def undo_last(mailbox_fixture):
    with FilterEngine() as spam_filter:
        undo_batches(spam_filter, MailboxConfig(str(mailbox_fixture.path)), list_batches()[:1])


def review_message(mailbox_fixture, name, label, junk="Junk", batch_id=None):
    settings = MailboxConfig(str(mailbox_fixture.path), junk)
    listed = read_newest_messages(settings, 10, ("inbox", "junk", "ordinary"))
    (message,) = [message for message in listed if f"<{name}-".encode() in message.raw]
    with FilterEngine() as spam_filter:
        return apply_corrections(spam_filter, settings, [message], label, batch_id)


def test_undo_puts_mail_back_permanently_and_reverses_training(mailbox_fixture):
    mailbox_fixture.deliver("spam1", "ham1")
    mailbox_fixture.scan("Bin 2")
    mailbox_fixture.move("ham1", INBOX, "Bin 2")
    mailbox_fixture.deliver("spam2", "spam3")
    before = get_contents(mailbox_fixture, INBOX)
    mailbox_fixture.scan("Bin 2")
    mailbox_fixture.scan("Bin 2")
    shown = run_command("undo", mailbox_fixture.path, stdin=b"n\n", status=1).stdout
    assert (shown.count(b"moved "), shown.count(b"learned ")) == (2, 1)
    assert mailbox_fixture.list_names() == []
    assert b"Put back 2 messages, and unlearned 1." in run_command("undo", "--yes").stderr
    assert (get_contents(mailbox_fixture, INBOX), mailbox_fixture.list_spam_tagged()) == (
        before,
        [],
    )
    assert len(list_batches()) == 1
    assert mailbox_fixture.scan_and_get_labels("Bin 2") == []
    mailbox_fixture.scan("Bin 2", everything=True)
    assert mailbox_fixture.list_names("Bin 2") == ["ham1", "spam1"]
    assert (get_label("ham1"), get_label("spam2")) == (None, None)


def test_undo_restores_a_replaced_label_and_leaves_what_has_gone(mailbox_fixture):
    mailbox_fixture.deliver("ham1")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.set_flags("ham1", "RS")
    mailbox_fixture.scan("Junk")
    earlier = get_label("ham1")
    mailbox_fixture.move("ham1", INBOX, "Junk")
    mailbox_fixture.deliver("spam1")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.move("spam1", "Junk", "Trash")
    assert b"1 message had been moved or deleted" in run_command("undo", "--yes").stderr
    assert (get_label("ham1"), mailbox_fixture.list_names("Trash")) == (earlier, ["spam1"])


@pytest.mark.parametrize("operation", ["undo", "ham", "spam"])
@pytest.mark.parametrize("kind", [MaildirFixture, MboxFixture])
def test_a_crash_at_any_step_loses_nothing_and_trains_nothing(
    tmp_path, model, monkeypatch, kind, operation
):
    def act():
        if operation == "undo":
            undo_last(mailbox_fixture)
        else:
            review_message(mailbox_fixture, "spam1" if operation == "ham" else "ham1", operation)

    original_model = model.read_bytes()
    stride = 1 if os.environ.get("CRASH_EVERY_STEP") else 4
    for step in itertools.count(2, stride):
        root = tmp_path / str(step)
        root.mkdir()
        monkeypatch.setenv("SPAMFILTER_STATE", str(root / "state"))
        model.write_bytes(original_model)
        mailbox_fixture = kind(root)
        mailbox_fixture.deliver("spam1", "ham1", "spam2")
        before = get_contents(mailbox_fixture, INBOX)
        mailbox_fixture.scan("Junk")
        step_count = run_with_fault(act, KILL_BOTH, step)
        assert mailbox_fixture.scan_and_get_labels() == []
        assert get_contents(mailbox_fixture, INBOX, "Junk") == before
        act()
        assert mailbox_fixture.scan_and_get_labels() == []
        inbox = {"undo": ["ham1", "spam1", "spam2"], "ham": ["ham1", "spam1"], "spam": []}[
            operation
        ]
        assert mailbox_fixture.list_names() == inbox
        assert get_contents(mailbox_fixture, INBOX, "Junk") == before
        if step_count < step:
            break
    assert step > 8


@pytest.mark.parametrize("extra", ["", "imap_capability = IMAP4rev1 UIDPLUS"])
def test_a_disconnect_during_undo_loses_nothing_and_trains_nothing(create_account, extra):
    def cut_and_undo_again(cut_at):
        mailbox_fixture, relay = create_account(server), Relay(server.port, cut_at=cut_at)
        mailbox_fixture.deliver("spam1", "spam2")
        before = get_contents(mailbox_fixture, INBOX)
        mailbox_fixture.scan("Junk")
        with relay.redirect_connections(), contextlib.suppress(MailboxError):
            undo_last(mailbox_fixture)
        assert mailbox_fixture.scan_and_get_labels() == []
        undo_last(mailbox_fixture)
        assert mailbox_fixture.scan_and_get_labels() == []
        assert (get_contents(mailbox_fixture, INBOX), mailbox_fixture.list_names("Junk")) == (
            before,
            [],
        )
        return relay.sent.splitlines()

    with Dovecot(extra) as server:
        for number, command in enumerate(cut_and_undo_again(0), 1):
            if re.search(rb" (STORE|COPY|MOVE|EXPUNGE) ", command):
                cut_and_undo_again(number)


def test_a_correction_is_trained_and_moved_and_no_scan_undoes_or_relearns_it(mailbox_fixture):
    mailbox_fixture.deliver("spam1", "spam2", "ham1")
    mailbox_fixture.deliver("ham2", folder="Archive", flags="S")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.deliver("ham3", "spam3")
    labels = {"spam1": "ham", "spam2": "spam", "ham1": "spam", "ham2": "spam"}
    labels |= {"ham3": "spam", "spam3": "ham"}
    moved = [
        name
        for name, label in labels.items()
        if review_message(mailbox_fixture, name, label).targets
    ]
    assert moved == ["spam1", "ham1", "ham2", "ham3"]
    assert mailbox_fixture.scan_and_get_labels() == []
    assert (mailbox_fixture.list_names(), mailbox_fixture.list_spam_tagged()) == (
        ["spam1", "spam3"],
        [],
    )
    assert {name: get_verdict(name) for name in labels} == labels


def test_each_listed_address_names_that_message(mailbox_fixture):
    mailbox_fixture.deliver("ham1", "spam1", "ham2", "ham3")
    mailbox_fixture.scan("Junk")
    settings = MailboxConfig(str(mailbox_fixture.path))
    listed = list(read_newest_messages(settings, 2))
    assert [(message.role, message.state) for message in listed] == [("inbox", "kept")] * 2 + [
        ("junk", "moved")
    ]
    lines = run_command(
        "classify", *(message.address for message in listed), "--format", "jsonl"
    ).stdout
    senders = [json.loads(line)["from"] for line in lines.splitlines()]
    assert [sender.partition("<")[2].partition("@")[0] for sender in senders] == [
        "ham3",
        "ham2",
        "spam1",
    ]
    mailbox_fixture.delete("ham3")
    with FilterEngine() as spam_filter, pytest.raises(MailboxError, match="moved or deleted"):
        apply_corrections(spam_filter, settings, listed[:1], "spam")


def test_undo_lists_batches_and_reverses_older_ones(maildir):
    maildir.deliver("ham1", "spam1")
    maildir.scan("Junk")
    maildir.move("ham1", INBOX, "Junk")
    maildir.scan("Junk")
    for name in "spam2", "spam3":
        maildir.deliver(name)
        maildir.scan("Junk")
    rows = map(json.loads, run_command("undo", "--list", "--format", "jsonl").stdout.splitlines())
    assert [(row["moved"], row["learned"]) for row in rows] == [(1, 0), (1, 0), (0, 1), (1, 0)]
    run_command("undo", "--only", "3", "--yes")
    assert (get_label("ham1"), maildir.list_names()) == (None, [])
    assert b"Put back 2 messages" in run_command("undo", "--last", "2", "--yes").stderr
    assert (maildir.list_names(), maildir.scan_and_get_labels()) == (["spam2", "spam3"], [])


def test_undo_of_older_batch_keeps_later_label(maildir):
    maildir.deliver("ham1")
    maildir.scan("Junk")
    for source, target in (INBOX, "Junk"), ("Junk", INBOX):
        maildir.move("ham1", source, target)
        maildir.scan("Junk")
    with FilterEngine() as spam_filter:
        undo_batches(spam_filter, MailboxConfig(str(maildir.path)), list_batches()[1:])
    assert get_label("ham1")[:2] == ("ham", True)


def test_batches_expire_after_30_days(maildir, advance_clock):
    for name, days in ("spam1", 2), ("spam2", 29), ("spam3", 0):
        maildir.deliver(name)
        maildir.scan("Junk")
        advance_clock(days * DAY_SECONDS)
    assert len(list_batches()) == 2


def test_undo_reverses_whole_review(mailbox_fixture):
    mailbox_fixture.deliver("spam1", "ham1")
    mailbox_fixture.deliver("ham2", folder="Archive", flags="S")
    mailbox_fixture.scan("Junk")
    folders, batch_id = (INBOX, "Junk", "Archive"), None
    before = [get_contents(mailbox_fixture, folder) for folder in folders]
    for name, label in ("spam1", "ham"), ("ham1", "spam"), ("ham2", "spam"):
        batch_id = review_message(mailbox_fixture, name, label, batch_id=batch_id).batch_id
    mailbox_fixture.scan("Junk")
    assert run_command("undo", "--yes").stdout.count(b"learned, moved") == 3
    assert mailbox_fixture.scan_and_get_labels() == []
    assert [get_contents(mailbox_fixture, folder) for folder in folders] == before
    assert list(map(get_label, ["spam1", "ham1", "ham2"])) == [None] * 3


def test_undo_reverses_review_of_files(model):
    with FilterEngine() as spam_filter:
        train_reviewed(spam_filter, "/missing/archive.zip", [(build_message("ham1"), "spam")])
    assert get_label("ham1").label == "spam"
    assert b"unlearned 1" in run_command("undo", "--yes").stderr
    assert get_label("ham1") is None


def test_junked_messages_are_listed_by_score_without_rescues(maildir):
    location, start_time = str(maildir.path), time.time()
    maildir.deliver("spam1", "spam2")
    maildir.scan("Junk")
    middle_time = time.time()
    maildir.deliver("spam3", extra=b"X-Mailer: Mutt\n")
    maildir.scan("Junk")
    maildir.move("spam2", "Junk", INBOX)
    maildir.scan("Junk")
    first, second = list_junked_messages(location, start_time)
    assert 4 < first.score <= second.score
    assert sorted(record.sender.partition("<")[2][:5] for record in (first, second)) == [
        "spam1",
        "spam3",
    ]
    assert len(list_junked_messages(location, middle_time)) == 1
