"""Mail from the user's correspondents is never moved."""

import json

import pytest

from tests.conftest import run_command
from tests.scan.mailbox_fixtures import INBOX, MaildirFixture, build_message

FRIEND, ME = "friend@example.net", "me@example.org"
FAILED = (
    b"Authentication-Results: mx.example.org; dmarc=fail header.from=example.net\n"
    b"Received: from a.example by mx.example.org; Mon, 4 Jan 2021 10:00:00 +0000\n"
)


def add_sent_message(mailbox_fixture, address, extra=""):
    raw = f"From: {ME}\nTo: {address}\nMessage-ID: <sent-1@example.org>\n{extra}Subject: Hi\n\nHi\n"
    mailbox_fixture.add("Sent", raw.encode(), "S", 1_700_000_000)


def get_exemption(raw):
    return json.loads(run_command("explain", "--format", "jsonl", stdin=raw).stdout)["never_moved"]


def test_recipient_of_sent_mail_is_protected(mailbox_fixture):
    add_sent_message(mailbox_fixture, f"Ann <{FRIEND.upper()}>, other@example.net")
    mailbox_fixture.deliver("spam1", sender=FRIEND)
    mailbox_fixture.deliver("spam2")
    mailbox_fixture.scan("Junk")
    assert (mailbox_fixture.list_names(), mailbox_fixture.list_spam_tagged()) == (["spam1"], [])
    shown = run_command("explain", stdin=build_message("spam1", sender=FRIEND)).stdout.decode()
    assert f"never moves it, because you have written to {FRIEND}" in shown
    assert get_exemption(build_message("spam2")) == ""


def test_reply_to_sent_mail_is_protected(mailbox_fixture):
    mailbox_fixture.scan("Junk")
    add_sent_message(mailbox_fixture, "list@example.net")
    reply = b"References: <a@b> <sent-1@example.org>\n"
    mailbox_fixture.deliver("spam1", extra=reply)
    mailbox_fixture.scan("Junk")
    assert mailbox_fixture.list_names() == ["spam1"]
    assert get_exemption(build_message("spam1", reply)) == "it replies to a message of yours"


def test_rescued_sender_is_protected_until_junked(mailbox_fixture):
    mailbox_fixture.deliver("spam1", sender=FRIEND)
    mailbox_fixture.scan("Junk")
    mailbox_fixture.move("spam1", "Junk", INBOX)
    mailbox_fixture.deliver("spam2", sender=FRIEND)
    mailbox_fixture.scan("Junk")
    assert mailbox_fixture.list_names() == ["spam1", "spam2"]
    assert FRIEND in get_exemption(build_message("spam3", sender=FRIEND))
    add_sent_message(mailbox_fixture, FRIEND)
    mailbox_fixture.move("spam2", INBOX, "Junk")
    mailbox_fixture.scan("Junk")
    assert get_exemption(build_message("spam3", sender=FRIEND)) == ""


@pytest.mark.parametrize(
    ("sender", "extra", "sent_extra"),
    [(ME, b"", ""), (FRIEND, FAILED, ""), (FRIEND, b"", "Auto-Submitted: auto-replied\n")],
)
def test_not_the_users_own_address_a_forgery_or_an_auto_reply(maildir, sender, extra, sent_extra):
    add_sent_message(maildir, sender, sent_extra)
    maildir.deliver("spam1", sender=sender, extra=b"In-Reply-To: <sent-1@example.org>\n" + extra)
    maildir.scan("Junk")
    assert maildir.list_names() == []


def test_the_block_list_outranks_correspondents(maildir, write_config):
    write_config(f'block = ["{FRIEND}"]')
    add_sent_message(maildir, FRIEND)
    maildir.deliver("ham1", sender=FRIEND)
    maildir.scan("Junk")
    assert maildir.list_names() == []


def test_a_correspondents_mail_left_in_junk_is_not_learned(maildir):
    add_sent_message(maildir, FRIEND)
    maildir.deliver("ham1", sender=FRIEND, folder="Junk", age=10**7)
    assert maildir.scan_and_get_labels() == []


def test_correspondents_survive_replaced_model(maildir, model):
    original_model = model.read_bytes()
    add_sent_message(maildir, FRIEND)
    maildir.scan("Junk")
    model.write_bytes(original_model)
    maildir.deliver("spam1", sender=FRIEND)
    maildir.scan("Junk")
    assert maildir.list_names() == ["spam1"]


def test_correspondents_are_protected_with_read_only_model(maildir, model):
    add_sent_message(maildir, FRIEND)
    maildir.deliver("spam1", sender=FRIEND)
    maildir.deliver("spam2")
    model.chmod(0o400)
    run_command("scan", maildir.path, "--junk", "Junk", unprivileged=True)
    assert maildir.list_names() == ["spam1"]


def test_correspondents_do_not_leak_between_users_of_shared_model(tmp_path, model):
    ann, bob = (MaildirFixture(tmp_path / "vmail" / name) for name in ("ann", "bob"))
    add_sent_message(ann, FRIEND)
    for maildir in ann, bob:
        maildir.deliver("spam1", sender=FRIEND)
    run_command("scan", tmp_path / "vmail/{user}/Maildir", "--junk", "Junk", "--train-shared")
    assert (ann.list_names(), bob.list_names()) == (["spam1"], [])
