import contextlib
import json
import os
import re
import socket

import pytest

from spamfilter.config import Config, MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.mailboxes.imap import connection
from spamfilter.mailboxes.imap.account import override_password
from spamfilter.scan.run import scan_mailbox
from spamfilter.scan.targets import open_mailbox
from tests.conftest import run_command
from tests.dovecot import PASSWORD, Dovecot
from tests.readers.support import read
from tests.scan.mailbox_fixtures import DAY_SECONDS, INBOX, build_message, get_label
from tests.scan.relay import Relay

BARE = "imap_capability = IMAP4rev1"


def test_only_new_messages_are_fetched_and_none_is_uploaded(imap, server):
    imap.deliver("ham1", "ham2", "spam1")
    imap.scan()
    imap.deliver("spam2")
    relay = Relay(server.port)
    relay.scan(imap, None)
    fetches = [line for line in relay.sent.splitlines() if b"BODY" in line]
    assert [line.split()[3] for line in fetches] == [b"4"]
    assert b"APPEND" not in relay.sent
    assert all(stored.flags == set() for stored in imap.list_messages())


@pytest.mark.parametrize("extra", ["", f"{BARE} UIDPLUS", BARE])
def test_a_disconnect_at_any_point_loses_nothing(create_account, model, extra):
    def cut_and_scan_again(cut_at):
        mailbox_fixture = create_account(server)
        mailbox_fixture.deliver("ham0", flags="T")
        mailbox_fixture.deliver("spam1", "spam1")
        relay = Relay(server.port, cut_at=cut_at)
        assert all("\n" not in problem for problem in relay.scan(mailbox_fixture, "Junk").errors)
        mailbox_fixture.scan("Junk")
        left = [(stored.name, stored.flags) for stored in mailbox_fixture.list_messages()]
        assert left == [("ham0", {"T"})] + [("spam1", {"T"})] * 2 * (extra == BARE)
        assert [stored.raw for stored in mailbox_fixture.list_messages("Junk")] == [
            build_message("spam1")
        ] * 2
        mailbox_fixture.client.logout()
        return relay.sent.splitlines()

    untrained = model.read_bytes()
    with Dovecot(extra) as server:
        for number, command in enumerate(cut_and_scan_again(0), 1):
            changes = re.search(rb" (STORE|COPY|MOVE|EXPUNGE) ", command)
            if changes or number % 15 == 0 or os.environ.get("CRASH_EVERY_STEP"):
                cut_and_scan_again(number)
    assert model.read_bytes() == untrained


def test_a_server_without_keywords(imap, server):
    def scan_without_keywords(junk):
        relay = Relay(server.port, edit=lambda line: line.replace(rb" \*)]", b")]"))
        report = relay.scan(imap, junk)
        assert b"$Junk" not in relay.sent
        return report

    imap.deliver("spam1")
    assert "use --junk" in scan_without_keywords(None).warnings[0]
    scan_without_keywords("Junk")
    imap.move("spam1", "Junk", INBOX)
    assert [stored.verdict for stored in scan_without_keywords("Junk").actions] == ["ham"]


def test_an_idle_scan_opens_no_folder(imap, server):
    for folder in "Archive", "Sent", "Trash", "Lists":
        imap.deliver("ham1", folder=folder)
    imap.scan("Junk")
    relay = Relay(server.port)
    relay.scan(imap, "Junk")
    commands = {line.split()[1] for line in relay.sent.splitlines()}
    assert commands <= {b"CAPABILITY", b"LOGIN", b"LIST", b"STATUS", b"LOGOUT"}
    assert b"LOGIN" in commands  # iCloud accepts nothing else.


def test_keywords_for_spam_and_unsure_mail(imap, write_config):
    write_config("[cutoffs]\nham = 1e-300\nspam = 0.999\n")
    imap.deliver("ham1", "spam1")
    imap.scan("Junk")
    assert imap.get_keywords("ham1") == {b"$Unsure"}
    assert imap.get_keywords("spam1", "Junk") == {b"$Junk", b"$Spamfilter"}
    imap.move("spam1", "Junk", INBOX)
    imap.set_flags("ham1", "RS")
    imap.scan("Junk")
    assert imap.get_keywords("ham1") == imap.get_keywords("spam1") == set()


@pytest.mark.parametrize("command", [b"READ-ONLY", b"STATUS Archive"])
def test_a_temporary_rejection_loses_no_rescue(imap, server, command):
    def refuse(line):
        if command == b"READ-ONLY" and relay.sent.endswith(b'EXAMINE "Archive"\r\n'):
            return re.sub(rb"^(\w+) OK", rb"\1 NO", line)
        return b"" if command == b"STATUS Archive" and command in line else line

    imap.create_folder("Archive")
    imap.deliver("spam1")
    imap.scan("Junk")
    imap.set_flags("spam1", "S", "Junk")
    imap.move("spam1", "Junk", "Archive")
    imap.deliver("spam2")
    relay = Relay(server.port, edit=refuse)
    report = relay.scan(imap, "Junk")
    assert (report.errors, imap.list_names("Junk")) == ([], ["spam2"])
    assert "Archive" in report.warnings[0]
    assert imap.scan_and_get_labels() == ["ham"]


def test_gmails_archive(create_account):
    extra = """
    namespace inbox {
      inbox = yes
      separator = /
      mailbox "[Gmail]/All Mail" {
        special_use = \\All
        auto = create
      }
    }"""
    with Dovecot(extra) as server:
        mailbox_fixture, archive = create_account(server), "[Gmail]/All Mail"
        mailbox_fixture.scan("Junk")
        mailbox_fixture.deliver("ham1", "ham2", "ham3", "ham4", age=0)
        mailbox_fixture.client.select_folder(INBOX)
        mailbox_fixture.client.copy(mailbox_fixture.client.search(), archive)
        assert mailbox_fixture.scan_and_get_labels() == []
        for name, flags in ("ham1", "RS"), ("ham2", "S"), ("ham3", "S"), ("ham4", ""):
            mailbox_fixture.set_flags(name, flags, archive)
            mailbox_fixture.delete(name)
        mailbox_fixture.delete("ham3", archive)
        mailbox_fixture.scan("Junk")
        labels = [get_label(f"ham{number}") for number in (1, 2, 3, 4)]
        assert [stored and stored[:2] for stored in labels] == [
            ("ham", True),
            ("ham", False),
            None,
            None,
        ]


def test_a_message_that_the_server_cannot_read_is_reported_once(create_account, advance_clock):
    with Dovecot() as server:
        mailbox_fixture = create_account(server)
        mailbox_fixture.deliver("spam1", "spam2", "spam3")
        files = (
            path for path in mailbox_fixture.root.rglob("*,S=*") if b"<spam2-" in path.read_bytes()
        )
        locked = next(files)
        locked.chmod(0)
        (line,) = (
            run_command("scan", mailbox_fixture.path, "--junk", "Junk", status=1)
            .stderr.decode()
            .splitlines()
        )
        assert f"{mailbox_fixture.path}:2: the server cannot read it" in line
        assert mailbox_fixture.list_names("Junk") == ["spam1", "spam3"]
        assert run_command("scan", mailbox_fixture.path, "--junk", "Junk").stderr == b""
        next(mailbox_fixture.root.glob("Maildir/*/*,S=*")).chmod(0o600)
        advance_clock(DAY_SECONDS)
        mailbox_fixture.scan("Junk")
        assert mailbox_fixture.list_names() == []


def test_being_offline_is_mentioned_once_it_has_lasted_and_once_only(
    imap, advance_clock, monkeypatch
):
    def offline(*_, **__):
        raise socket.gaierror(-3, "Temporary failure in name resolution")

    for _ in range(2):
        imap.scan()
        error_counts = []
        with monkeypatch.context() as patch, FilterEngine() as engine:
            patch.setattr(socket, "create_connection", offline)
            for _ in range(5):
                error_counts.append(len(scan_mailbox(engine, MailboxConfig(imap.path)).new_errors))
                advance_clock(3601)
        assert error_counts == [0, 0, 1, 0, 0]


def test_a_password_from_a_file_or_from_memory(imap, write_config, tmp_path, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", "wrong")
    with override_password(imap.path, PASSWORD):
        imap.scan()
    write_config(f'[[mailbox]]\npath = "{imap.path}"\npassword_file = "secret"')
    assert b"cannot read the password_file" in run_command("scan", status=1).stderr
    (tmp_path / "secret").write_text(f"{PASSWORD}\r\n")
    run_command("scan")
    imap.deliver("ham1", folder="Lists")
    run_command("classify", imap.path.replace("INBOX", "Lists"))


def test_a_new_uidvalidity_trains_nothing_and_misses_nothing(imap, server, model):
    untrained = model.read_bytes()
    imap.deliver("spam1", "spam2", "ham1")
    imap.deliver("ham2", folder="Junk", flags="S")
    imap.scan("Junk")
    imap.move("spam1", "Junk", INBOX)
    imap.scan("Junk")
    imap.client.logout()
    for path in [*imap.root.rglob("dovecot-uidlist"), *imap.root.rglob("dovecot*.index*")]:
        path.unlink()
    imap.client = server.connect(imap.user)
    model.write_bytes(untrained)
    imap.deliver("spam3")
    assert imap.scan_and_get_labels() == []
    assert imap.list_names() + imap.list_names("Junk") == [
        "ham1",
        "spam1",
        "ham2",
        "spam2",
        "spam3",
    ]


def test_folders_by_special_use_and_in_any_script(create_account):
    extra = """
    namespace inbox {
      inbox = yes
      prefix = INBOX.
      mailbox "Отбросы" {
        special_use = \\Junk
        auto = create
      }
    }"""
    with Dovecot(extra) as server:
        mailbox_fixture = create_account(server)
        mailbox_fixture.deliver("spam1", "spam2", folder="INBOX.Büro.受信")
        run_command(
            "scan", mailbox_fixture.path.replace("INBOX", "B%C3%BCro/受信"), "--junk", "Junk"
        )
        assert mailbox_fixture.list_names("INBOX.Отбросы") == ["spam1", "spam2"]
        mailbox_fixture.deliver("spam3")
        mailbox_fixture.scan("Köder")
        assert mailbox_fixture.list_names("INBOX.Köder") == ["spam3"]


def test_train_and_classify_read_a_folder_and_leave_it_unread(imap, monkeypatch, tmp_path):
    imap.deliver("ham1", "spam1", "spam2")
    imap.set_flags("spam2", "T")
    lines = run_command("classify", imap.path, "--format", "jsonl").stdout.splitlines()
    rows = [(row["source"], row["position"], row["verdict"]) for row in map(json.loads, lines)]
    assert rows == [(imap.path, 1, "ham"), (imap.path, 2, "spam")]
    run_command("train", "--model", tmp_path / "new.db", "--ham", imap.path)
    with FilterEngine(tmp_path / "new.db") as trained:
        assert trained.info().ham == 2
    assert not any("S" in stored.flags for stored in imap.list_messages())


def test_a_large_folder_is_read_in_parts(imap, monkeypatch):
    for name, value in ("SEARCH_BATCH_SIZE", 2), ("UID_BATCH_SIZE", 2), ("FETCH_BATCH_BYTES", 1):
        monkeypatch.setattr(connection, name, value)
    imap.deliver("spam1", "ham1", "spam2", "spam3", "spam4")
    imap.scan("Junk")
    assert imap.list_names() == ["ham1"]


def test_append_delivers_one_unread_message_to_any_mailbox(mailbox_fixture):
    mailbox_fixture.deliver("ham1")
    mailbox_fixture.scan()
    raw = build_message("ham2") + b"\nFrom sam@example.org Mon Jan  4 10:00:00 2021\nTo: x\n"
    settings = MailboxConfig(str(mailbox_fixture.path))
    with contextlib.closing(open_mailbox(settings, Config())) as mailbox:
        mailbox.append(raw)
    mailbox_fixture.deliver("ham3")
    assert mailbox_fixture.list_names() == ["ham1", "ham2", "ham3"]
    assert mailbox_fixture.find("ham2").flags == set()
    assert raw in [item.raw.replace(b"\r\n", b"\n") for item in read(mailbox_fixture.path)[0]]
