"""Behaviour of hosted providers, simulated on Dovecot."""

import contextlib
import re
import time

import pytest

from spamfilter.config import Config, MailboxConfig
from spamfilter.errors import MailboxError
from spamfilter.mailboxes.base import Listing, ThrottledError
from spamfilter.mailboxes.imap import mailbox as imap_mailbox
from spamfilter.readers.accounts import count_folder_messages
from spamfilter.scan.targets import open_mailbox
from tests.dovecot import Dovecot
from tests.readers.support import read
from tests.scan.mailbox_fixtures import INBOX, build_message, get_label
from tests.scan.relay import Relay

MICROSOFT = b"BAD Request is throttled. Suggested Backoff Time: %d milliseconds"
GMAIL = b"NO [OVERQUOTA] Account exceeded command or bandwidth limits"


def open_account(account, junk=None):
    return contextlib.closing(open_mailbox(MailboxConfig(account.path, junk), Config()))


def reject_bodies(reply):
    return lambda command: reply if b"BODY.PEEK" in command else None


def read_inbox(mailbox):
    mailbox.list_other_folders()
    inbox = mailbox.inbox
    names = inbox.list_messages(Listing("", [])).names
    return list(inbox.read(list(map(inbox.parse_entry, names))))


def skip_uids(account, count, folder=INBOX):
    """Advance UIDNEXT, as a server may at any time."""
    for _ in range(count):
        account.client.append(folder, b"Message-ID: <gap-\r\n\r\n", [rb"\Deleted"])
    account.client.select_folder(folder)
    account.client.expunge()


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("reply", "retry_after"),
    [(MICROSOFT % 299_961, 299.961), (GMAIL, 60), (b"NO [UNAVAILABLE] Try again later", 60)],
)
def test_throttling_ends_the_session_and_blames_no_message(imap, server, reply, retry_after):
    imap.deliver("spam1", "spam2", "spam3", "spam4", "spam5", "spam6")
    relay = Relay(server.port, intercept=reject_bodies(reply))
    with relay.redirect_connections(), open_account(imap) as mailbox:
        with pytest.raises(ThrottledError) as caught:
            read_inbox(mailbox)
        assert not mailbox.inbox.unreadable
    assert caught.value.retry_after == retry_after
    assert relay.connection_count == 1
    assert relay.sent.count(b"BODY.PEEK") <= 4


def test_a_short_backoff_is_slept_through(imap, server, monkeypatch):
    imap.deliver("spam1")
    replies, delays = [MICROSOFT % 1500] * 2, []
    relay = Relay(server.port, intercept=lambda c: b"BODY.PEEK" in c and replies and replies.pop())
    monkeypatch.setattr(time, "sleep", delays.append)
    relay.scan(imap, "Junk")
    assert (delays.count(1.5), imap.list_names("Junk")) == (2, ["spam1"])


@pytest.mark.parametrize("command", [b" LOGIN ", b" STATUS ", b" EXAMINE "])
def test_throttling_is_recognised_in_any_command(imap, server, command):
    relay = Relay(server.port, intercept=lambda line: command in line and MICROSOFT % 90_000)
    with pytest.raises(ThrottledError), relay.redirect_connections(), open_account(imap) as mailbox:
        read_inbox(mailbox)


def test_a_full_mailbox_is_not_throttling(imap, server):
    relay = Relay(server.port)
    with relay.redirect_connections(), open_account(imap) as mailbox:
        relay.intercept = lambda line: b" CREATE " in line and b"NO [OVERQUOTA] Quota exceeded"
        with pytest.raises(MailboxError, match="Quota exceeded"):
            mailbox.create_folder("Junk")


@pytest.mark.parametrize("good_count", [0, 4])
def test_unexplained_refusals_delay_spam_only_until_the_next_scan(imap, server, good_count):
    """The server rejects the first FETCH, accepts `good_count`, and then rejects all."""
    names = [f"spam{number}" for number in range(1, 9)]
    imap.deliver(*names)

    def intercept(command):
        count = relay.sent.count(b"BODY.PEEK")
        return b"BODY.PEEK" in command and not 1 < count <= 1 + good_count and b"NO Failure"

    relay = Relay(server.port, intercept=intercept)
    assert "sends no messages" in relay.scan(imap, "Junk").errors[0]
    assert relay.connection_count == 1
    imap.scan("Junk")
    assert imap.list_names("Junk") == names


def test_one_message_with_a_temporary_error_blocks_no_other(imap, server):
    imap.deliver("spam1", "spam2", "spam3")
    pattern, reply = rb"FETCH (\d+,)*2\b.*BODY", b"NO [UNAVAILABLE] Server error - Please try again"
    Relay(server.port, intercept=lambda line: re.search(pattern, line) and reply).scan(imap, "Junk")
    assert imap.list_names("Junk") == ["spam1", "spam3"]


@pytest.mark.parametrize("cause", ["jump", "shared counter", "sparse", "zimbra"])
def test_a_uid_gap_does_not_make_a_providers_false_positive_a_report(imap, server, cause):
    greeting = b"Zimbra" if cause == "zimbra" else b"Dovecot"
    relay = Relay(server.port, edit=lambda line: line.replace(b"Dovecot", greeting))
    for name in "ham1", "ham2", "ham3":
        imap.deliver(name)
        skip_uids(imap, cause == "sparse")
    imap.create_folder("Junk")
    relay.scan(imap, "Junk")
    skip_uids(imap, 3 if cause == "jump" else 1)
    skip_uids(imap, 3 * (cause == "shared counter"), "Junk")
    imap.deliver("ham4", folder="Junk", age=0)
    assert relay.scan(imap, "Junk").errors == []
    assert get_label("ham4") is None


@pytest.mark.parametrize("capabilities", ["", "imap_capability = IMAP4rev1 UIDPLUS"])
def test_watching_never_sends_status_for_the_selected_folder(
    create_account, capabilities, advance_clock
):
    with Dovecot(capabilities) as server:
        account, relay = create_account(server), Relay(server.port)
        account.deliver("ham1", flags="T")
        account.deliver("spam1")
        relay.scan(account, "Junk")
        with relay.redirect_connections(), open_account(account) as mailbox:
            mailbox.list_other_folders()
            account.deliver("ham2")
            assert mailbox.poll_changes()  # It came before IDLE began.
            command_count = relay.command_count
            assert not any(mailbox.poll_changes() for _ in range(100))
            assert relay.command_count == command_count
            account.deliver("ham3")
            if capabilities:
                advance_clock(imap_mailbox.POLL_SECONDS)
            wait_until(mailbox.poll_changes)
            mailbox.reset()
            assert len(read_inbox(mailbox)) == 3
            assert not mailbox.poll_changes()
            advance_clock(imap_mailbox.IDLE_SECONDS)
            assert not mailbox.poll_changes()
        assert relay.sent.count(b" IDLE") == relay.sent.count(b"DONE") == (0 if capabilities else 3)
        assert "ham1" in account.list_names()
    selected = None
    for line in relay.sent.splitlines():
        command, argument = [*line.split(), b"", b""][1:3]
        assert (command, argument) != (b"STATUS", selected)
        if command in (b"SELECT", b"EXAMINE", b"UNSELECT", b"CLOSE", b"LOGOUT"):
            selected = argument


def test_idle_on_cyrus(cyrus):
    with open_account(cyrus) as mailbox:
        mailbox.list_other_folders()
        assert not mailbox.poll_changes()
        cyrus.deliver("spam1")
        wait_until(mailbox.poll_changes)


def test_the_folder_flagged_as_junk_comes_first(imap, server):
    for folder in "Junk", "Spam", "Bulk", "Werbung":
        imap.create_folder(folder)
    relay = Relay(server.port, edit=lambda line: re.sub(rb"(\).*Werbung)", rb" \\Junk\1", line))
    with relay.redirect_connections():
        folders = count_folder_messages(MailboxConfig(imap.path))
    spam_folders = [folder.name for folder in folders if folder.label == "spam"]
    assert (spam_folders[0], sorted(spam_folders[1:])) == ("Werbung", ["Junk", "Spam"])


def test_exchanges_calendar_and_placeholders_are_not_trained(imap):
    for folder in "Kalender", "Kalender.Geburtstage", "Kontakte", "Notizen", "Archive", "Junk":
        imap.deliver("ham1", folder=folder, flags="S")
    subject = b"Subject: Retrieval using the IMAP4 protocol failed for the following message:\n 7\n"
    imap.add(INBOX, b"From: Microsoft Exchange Server 2010\n%b\n" % subject, "", 0)
    imap.add(INBOX, b"Received: by example.org\n" + subject + build_message("ham2"), "", 0)
    items, _ = read(imap.path.removesuffix(INBOX), labelled=True)
    names = sorted(item.source.rpartition("/")[2] for item in items)
    assert names == ["Archive", INBOX, "Junk"]
    with open_account(imap) as mailbox:
        assert {folder.path for folder in mailbox.list_other_folders()} == {"Archive", "Junk"}
