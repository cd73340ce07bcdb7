"""docs/server.md, under real Postfix and Dovecot."""

import email.utils
import os
import re
import shutil

import pytest

from spamfilter.mail.tagging import untag
from tests.conftest import CORPORA, run_command
from tests.delivery.site import PAGE, move_messages
from tests.delivery.test_filter import BIG_BODY, HAM, SPAM
from tests.dovecot import PASSWORD
from tests.server.conftest import submit_message, wait_until

GTUBE = b"Subject: Test\n\n"
GTUBE += b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X\n"


def test_what_root_trained_belongs_to_the_servers_user(site):
    assert site.owners == {site.dovecot.account.pw_name}


def test_mail_is_tagged_once_and_spam_is_filed_in_a_subscribed_folder(site, user):
    for raw, folder, flags in (HAM, "INBOX", None), (SPAM, "Junk", ["YES"]):
        forged = b"X-Spam-Flag: YES\nX-Spamfilter: ham\n" + raw
        delivered_folder, stored = site.deliver_message(user, forged)
        message = email.message_from_bytes(stored)
        assert (delivered_folder, message.get_all("X-Spam-Flag")) == (folder, flags)
        assert len(message.get_all("X-Spamfilter")) == 1
        assert untag(stored).endswith(raw.partition(b"\n\n")[2])
    with site.dovecot.connect(user) as client:
        assert "Junk" in [name for _, _, name in client.list_sub_folders()]
    assert site.list_trainings(user) == []


def test_a_big_message_arrives_complete(site, user):
    _, stored = site.deliver_message(user, HAM + BIG_BODY)
    assert stored.startswith(b"X-Spam-Status: ") and stored.endswith(BIG_BODY)


def test_a_rescue_to_any_folder_counts_for_that_user_alone(site, user):
    assert site.deliver_message(user, SPAM)[0] == "Junk"
    with site.dovecot.connect(user) as client:
        client.create_folder("Projects")
        move_messages(client, "Junk", "Projects")
        assert site.deliver_message(user, SPAM)[0] == "INBOX"
        assert site.deliver_message(f"not.{user}", SPAM)[0] == "Junk"
        move_messages(client, "Projects", "Junk")
    assert site.list_trainings(user) == ["ham", "spam"]


def test_deleting_spam_trains_nothing(site, user):
    site.deliver_message(user, SPAM)
    with site.dovecot.connect(user) as client:
        for trash in "Trash", "Deleted Items", "Gelöschte Elemente", "Junk.2026":
            client.create_folder(trash)
            move_messages(client, "Junk", trash)
            move_messages(client, trash, "Junk")
    assert site.list_trainings(user) == []


def test_moves_by_upload(site, user):
    _, spam = site.deliver_message(user, SPAM)
    _, ham = site.deliver_message(user, HAM)
    with site.dovecot.connect(user) as client:
        client.create_folder("Trash")
        for folder, raw in ("Trash", spam), ("INBOX", ham), ("INBOX", SPAM):
            client.append(folder, raw)
        assert site.list_trainings(user) == []
        for folder, raw in ("Junk", ham), ("INBOX", ham), ("INBOX", spam):
            client.append(folder, raw)
    assert site.list_trainings(user) == ["spam", "ham", "ham"]


def test_a_scans_move_trains_nothing_but_the_users_next_ones_do(site, user, model, monkeypatch):
    with site.dovecot.connect(user) as client:
        client.append("INBOX", SPAM)
        monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
        run_command("scan", f"imap://{user}@127.0.0.1:{site.dovecot.port}", "--junk", "Junk")
        assert client.select_folder("Junk")[b"EXISTS"] == 1
        assert site.list_trainings(user) == []
        move_messages(client, "Junk", "INBOX")
        move_messages(client, "INBOX", "Junk")
    assert site.list_trainings(user) == ["ham", "spam"]


def test_shadow_mode_and_compare(site, user):
    with site.enable_setting("shadow"):
        assert site.deliver_message(user, SPAM)[0] == "INBOX"
        assert site.deliver_message(user, b"X-Spam-Flag: YES\n" + HAM)[0] == "Junk"
        assert site.deliver_message(user, b"X-Spam: Yes\n" + HAM)[0] == "Junk"
        assert site.deliver_message(user, HAM)[0] == "INBOX"
    assert site.deliver_message(f"not.{user}", b"X-Spam: Yes\n" + HAM)[0] == "INBOX"
    shutil.copytree(site.root / "home" / user, site.root / "var/vmail/example.org/shadowed")
    result = site.run_script(re.search("spamfilter compare .*", PAGE)[0])
    rows = sorted(line.split()[:2] for line in result.stdout.decode().splitlines()[1:])
    assert rows == [["ham", "spam"], ["spam", "ham"], ["spam", "ham"]]
    assert b"agree on 1 of 4 messages" in result.stderr


def test_rejection(site, user):
    with site.enable_setting("reject_above"), pytest.raises(OSError, match="550"):
        submit_message(site.postfix, GTUBE, user)


def test_the_cron_line(site):
    maildir = shutil.copytree(CORPORA / "inbox", site.root / "var/vmail/example.org/new/Maildir")
    result = site.run_script(re.search(r"```crontab\n.* root (.*)", PAGE)[1])
    assert (result.stdout, result.stderr) == (b"", b"")
    assert list(maildir.glob(".Junk/*/*"))


def test_the_digest_lists_spam_that_was_filed_at_delivery(site):
    site.deliver_message("digest@example.org", SPAM)
    home = shutil.copytree(
        site.root / "home/digest@example.org", site.root / "var/vmail/example.org/digest"
    )
    site.run_script(re.search(r"root (.* digest .*)", PAGE)[1])
    (digest,) = home.glob("Maildir/new/*")
    assert email.message_from_bytes(SPAM)["Subject"].encode()[:20] in digest.read_bytes()


def test_mail_passes_while_the_command_is_missing(site, user):
    assert site.dovecot.read_errors() == []
    command = site.root / "etc/dovecot/spamfilter/bin/ask-server"
    hidden = command.rename(site.root / "hidden")
    try:
        assert site.deliver_message(user, HAM)[0] == "INBOX"
    finally:
        hidden.rename(command)
        os.truncate(site.root / "log", 0)


def test_mail_passes_and_feedback_is_queued_while_the_server_is_down(site, user):
    assert site.dovecot.read_errors() == []
    site.stop_server()
    try:
        folder, stored = site.deliver_message(user, SPAM)
        assert folder == "INBOX" and b"X-Spam" not in stored
        site.deliver_message(user, HAM)
        with site.dovecot.connect(user) as client:
            move_messages(client, "INBOX", "Junk")
            assert client.select_folder("Junk")[b"EXISTS"] == 2
            client.move([1], "INBOX")
        assert "spamd.sock" in wait_until(site.dovecot.read_errors)[0]
    finally:
        site.start_server()
        os.truncate(site.root / "log", 0)
    wait_until(lambda: site.list_trainings(user) == ["spam", "spam", "ham"])
    wait_until(lambda: not list((site.root / "var/lib/spamfilter-queue").iterdir()))


def test_a_users_own_rule_keeps_a_message_out_of_junk(site, user):
    (site.dovecot.get_home(user) / ".dovecot.sieve").write_text(
        'require "fileinto"; if exists "X-Keep" { fileinto "INBOX"; }'
    )
    site.dovecot.chown_root()
    folder, stored = site.deliver_message(user, b"X-Keep: 1\n" + SPAM)
    assert folder == "INBOX" and stored.startswith(b"X-Spam-Flag: YES")
    assert site.deliver_message(user, SPAM)[0] == "Junk"


def test_rescued_mail_is_not_rejected_at_an_alias(site):
    assert site.deliver_message("ann@example.org", SPAM)[0] == "Junk"
    with site.dovecot.connect("ann@example.org") as client:
        move_messages(client, "Junk", "INBOX")
    with site.enable_setting("reject_above", "0.99"):
        assert (
            site.deliver_message("ann@example.org", SPAM, address="sales@example.org")[0] == "INBOX"
        )
        with pytest.raises(OSError, match="550"):
            submit_message(site.postfix, GTUBE, "nobody@example.org")


def test_a_correspondents_mail_is_not_junked(site, user):
    correspondent = email.utils.parseaddr(email.message_from_bytes(SPAM)["From"])[1]
    assert site.deliver_message(user, SPAM)[0] == "Junk"
    sent = f"From: {user}\nTo: undisclosed-recipients:;\nSubject: A question\n\nWell?\n"
    submit_message(site.postfix, sent.encode(), correspondent, login=user)
    wait_until(lambda: list(site.postfix.inbox.glob("*")))
    assert site.deliver_message(user, SPAM)[0] == "INBOX"
    assert site.deliver_message(f"not.{user}", SPAM)[0] == "Junk"


def test_mail_between_logged_in_users_is_not_junked(site, user):
    raw = b"From: bob@example.org\n" + re.sub(rb"(?m)^(From|Received):.*\n(\t.*\n)*", b"", SPAM)
    assert site.deliver_message(user, raw, login="bob@example.org")[0] == "INBOX"
    assert site.deliver_message(user, raw)[0] == "Junk"
