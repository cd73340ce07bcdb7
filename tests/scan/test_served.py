"""Dovecot serves a mailbox while it is scanned on disk."""

import subprocess

import pytest

from spamfilter.mail.tagging import untag
from tests.conftest import PROGRAM
from tests.dovecot import Dovecot
from tests.scan.mailbox_fixtures import (
    INBOX,
    ImapFixture,
    MaildirFixture,
    MboxFixture,
    build_message,
)


def fetch_messages(client, *folders):
    """Also makes the server cache each message's size and structure."""
    result = {}
    for folder in folders:
        result |= {
            message.name: (message.raw, message.flags, message.date)
            for message in client.list_messages(folder)
        }
        client.client.fetch(client.client.search(), ["RFC822.SIZE", "BODYSTRUCTURE"])
    return result


def test_a_maildir_is_served_during_and_after_scans(model):
    with Dovecot() as server:
        disk = MaildirFixture(server.get_home())
        disk.create_folder("Junk")
        hams, spams = ([f"{kind}{number}" for number in range(60)] for kind in ("ham", "spam"))
        disk.deliver(*hams, *spams)
        server.chown_root()
        client = ImapFixture(server, "user")
        client.set_flags("ham1", "F")
        client.set_flags("ham2", "S")
        before = fetch_messages(client, "Junk", INBOX)
        scanner = subprocess.Popen([PROGRAM, "scan", disk.path, "--junk", "Junk"])
        while scanner.poll() is None:
            client.client.noop()
            client.client.fetch(client.client.search(), ["FLAGS", "RFC822.SIZE"])
        assert scanner.returncode == 0
        disk.scan("Junk")
        assert (client.list_names(), client.list_names("Junk")) == (sorted(hams), sorted(spams))
        assert remove_tags(fetch_messages(client, INBOX, "Junk")) == before
        client.move("spam1", "Junk", INBOX)
        client.move("ham1", INBOX, "Junk")
        assert disk.scan_and_get_labels() == ["spam", "ham"]
        assert server.read_errors() == []


def remove_tags(messages):
    return {name: (untag(raw), *rest) for name, (raw, *rest) in messages.items()}


@pytest.mark.parametrize("first", ["ham1", "spam1"])
def test_an_mbox_is_served_during_and_after_scans(model, first):
    with Dovecot("mail_location = mbox:~/mail:INBOX=~/mail/INBOX") as server:
        disk = MboxFixture(server.get_home())
        disk.deliver(first, "spam2", "ham2")
        disk.deliver("spam0", folder="Junk")
        server.chown_root()
        client = ImapFixture(server, "user")
        fetch_messages(client, "Junk")
        client.set_flags("ham2", "F")
        client.set_flags("spam2", "F")
        disk.deliver("spam3")
        before = fetch_messages(client, "Junk", INBOX)
        assert "would invalidate its index" in disk.scan("Junk").warnings[-1]
        client.client.noop()
        assert len(client.client.search()) == 4
        client.client.unselect_folder()
        disk.deliver("ham4", "spam4")
        assert "is not tagged" in disk.scan("Junk").warnings[0]
        after = fetch_messages(client, INBOX, "Junk")
        assert all(name.startswith("ham") for name in client.list_names())
        for name in "ham4", "spam4":
            raw = after.pop(name)[0]
            assert raw != untag(raw) == build_message(name)
        assert after == before
        client.move("spam2", "Junk", INBOX)
        client.client.logout()
        assert disk.scan_and_get_labels() == ["ham"]
        assert server.read_errors() == []
