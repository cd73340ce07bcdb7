import gzip
import os
import resource

import pytest

from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mail.tagging import untag
from spamfilter.mailboxes.maildir.mailbox import MaildirFolder
from tests.conftest import run_command
from tests.scan.mailbox_fixtures import INBOX, build_message

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
SOMEONE = 12345


def test_sizes_in_the_name_stay_true_and_the_mode_is_kept(maildir):
    big = build_message("ham1") + b"line\r\nline\n" * (SCORED_BYTES // 10)
    maildir.add(INBOX, big, "Fa", 1_600_000_000)
    old = maildir.find("ham1").handle
    old.chmod(0o640)
    maildir.scan()
    new = maildir.find("ham1").handle
    raw = new.read_bytes()
    with_crlf = len(raw.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert new.name.endswith(f",S={len(raw)},W={with_crlf}:2,Fa")
    assert raw != big == untag(raw)
    assert new.name.partition(",")[0] != old.name.partition(",")[0]
    assert new.stat().st_mode & 0o777 == 0o640


def test_keyword_letters_do_not_follow_a_move(maildir):
    maildir.deliver("spam1", flags="Fab")
    maildir.scan("Junk")
    assert maildir.find("spam1", "Junk").flags == {"F"}


def test_mirrored_files_are_moved_but_never_rewritten(maildir):
    for number, name in enumerate(["ham1", "spam1"], 1):
        (maildir.path / "new" / f"1.{number}.example,U={number}:2,").write_bytes(
            build_message(name)
        )
    assert b"sync tool" in run_command("scan", maildir.path, "--junk", "Junk").stderr
    ham, spam = maildir.find("ham1").handle, maildir.find("spam1", "Junk").handle
    assert (ham.name, ham.read_bytes()) == ("1.1.example,U=1:2,", build_message("ham1"))
    assert ",U=" not in spam.name
    assert spam.read_bytes() == build_message("spam1")
    maildir.move("spam1", "Junk", INBOX)
    assert maildir.scan_and_get_labels() == ["ham"]
    (maildir.path / "new" / "1.3.example,U=3:2,").write_bytes(build_message("ham3"))
    assert run_command("scan", maildir.path).stderr == b""


@pytest.mark.parametrize("moment", ["_read_head", "open", "contains", "remove"])
@pytest.mark.parametrize("act", ["flag", "move", "delete"])
def test_a_client_acts_in_the_middle_of_a_scan(maildir, monkeypatch, moment, act):
    maildir.deliver("spam1")
    maildir.create_folder("Archive")
    original, step = maildir.find("spam1").handle, getattr(MaildirFolder, moment)
    places = {"flag": maildir.path / "cur", "move": maildir.get_path("Archive") / "cur"}

    def interfering(*args):
        if original.exists():
            original.rename(places.get(act, maildir.root.parent) / f"{original.name}:2,F")
        return step(*args)

    monkeypatch.setattr(MaildirFolder, moment, interfering)
    maildir.scan()
    assert maildir.list_names() == maildir.list_spam_tagged() == ["spam1"] * (act == "flag")
    assert maildir.list_names("Archive") == ["spam1"] * (act == "move")


def test_what_is_not_mail_is_left_alone(maildir, tmp_path):
    new = maildir.path / "new"
    (tmp_path / "elsewhere").write_bytes(build_message("spam1"))
    (new / "link").symlink_to(tmp_path / "elsewhere")
    (new / "empty").touch()
    (new / "binary").write_bytes(bytes(range(256)))
    (new / "endless-header").write_bytes(b"Subject: x\n" + b"X-Filler: y\n" * (SCORED_BYTES // 10))
    (new / "folder").mkdir()
    os.mkfifo(new / "pipe")
    before = maildir.take_snapshot()
    assert f"{new}/binary is not mail, so it is left alone" in maildir.scan().new_warnings
    assert maildir.take_snapshot() == before


def test_a_name_that_is_not_unicode(maildir):
    (maildir.path / "new" / os.fsdecode(b"1.caf\xe9")).write_bytes(build_message("spam1"))
    maildir.scan()
    assert maildir.list_spam_tagged() == ["spam1"]
    assert maildir.scan().actions == []


def test_an_unreadable_file_is_reported_and_the_rest_is_done(maildir):
    maildir.deliver("spam1", "spam2")
    locked = maildir.find("spam1").handle
    locked.chmod(0)
    assert (
        str(locked).encode()
        in run_command("scan", maildir.path, status=1, unprivileged=True).stderr
    )
    locked.chmod(0o600)
    assert maildir.list_spam_tagged() == ["spam2"]
    maildir.scan()
    assert maildir.list_spam_tagged() == ["spam1", "spam2"]


def test_a_very_long_name(maildir):
    for number, name in enumerate(["ham1", "spam1", "spam2"]):
        (maildir.path / "new" / f"{'x' * 245}{number}").write_bytes(build_message(name))
    maildir.scan("Junk")
    assert (maildir.list_names(), maildir.list_spam_tagged("Junk")) == (
        ["ham1"],
        ["spam1", "spam2"],
    )
    assert maildir.scan("Junk").actions == []


def test_a_message_too_large_for_the_disk_is_reported_once_and_stops_no_other(maildir):
    maildir.deliver("spam1", "ham1")
    for date, name in enumerate(["spam2", "ham2"]):
        maildir.add(INBOX, build_message(name) + b"-\n" * 10**6, "", date)

    def scan(status):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

        return run_command(
            "scan", maildir.path, "--junk", "Junk", status=status, preexec_fn=limit
        ).stderr

    assert bytes(maildir.find("ham2").handle) + b": File too large" in scan(1)
    assert (maildir.list_names(), maildir.list_names("Junk")) == (
        ["ham1", "ham2"],
        ["spam1", "spam2"],
    )
    assert scan(0) == b""
    assert list((maildir.path / "tmp").iterdir()) == []


def test_compressed_mail_is_moved_without_a_rewrite(maildir):
    packed = {name: gzip.compress(build_message(name)) for name in ("ham1", "spam1")}
    for name, raw in (packed | {"corrupt": packed["ham1"][:99]}).items():
        (maildir.path / "new" / name).write_bytes(raw)
    shown = run_command("scan", maildir.path, "--junk", "Junk", status=1).stderr
    assert b"new/corrupt: corrupt gzip data" in shown
    assert b"compressed mail is not tagged" in shown
    (moved,) = (maildir.get_path("Junk") / "new").iterdir()
    assert (moved.read_bytes(), (maildir.path / "new" / "ham1").read_bytes()) == (
        packed["spam1"],
        packed["ham1"],
    )
    assert run_command("scan", maildir.path, "--junk", "Junk").stderr == b""
    moved.rename(maildir.path / "cur" / f"{moved.name}:2,")
    assert maildir.scan_and_get_labels() == ["ham"]


def test_mail_that_mbsync_mirrors_with_altmap_is_not_rewritten(maildir):
    (maildir.path / ".isyncuidmap.db").touch()
    maildir.deliver("ham1", "spam1")
    before = maildir.find("ham1").handle
    assert "sync tool" in maildir.scan("Junk").warnings[0]
    assert (maildir.find("ham1").handle, maildir.list_spam_tagged("Junk")) == (before, [])
    assert maildir.list_names("Junk") == ["spam1"]


def test_folders_beside_an_inbox(maildir, tmp_path):
    maildir.deliver("spam1")
    (tmp_path / "account").mkdir()
    inbox = maildir.path.rename(tmp_path / "account" / "Inbox")
    run_command("scan", inbox, "--junk", "Junk")
    (moved,) = (tmp_path / "account" / "Junk" / "new").iterdir()
    assert untag(moved.read_bytes()) == build_message("spam1")


def test_a_folder_inside_the_top_maildir(maildir):
    maildir.deliver("spam1", folder="Lists")
    run_command("scan", maildir.get_path("Lists"), "--junk", "Unerwünscht")
    assert maildir.list_names("Unerw&APw-nscht") == ["spam1"]
    maildir.move("spam1", "Unerw&APw-nscht", INBOX)
    run_command("scan", maildir.get_path("Lists"))
    maildir.scan("Unerwünscht")
    assert maildir.list_names() == ["spam1"]


@as_root
def test_root_leaves_everything_to_the_owner(local_mailbox):
    local_mailbox.deliver("ham1", "spam1")
    for path in local_mailbox.root, *local_mailbox.root.rglob("*"):
        os.chown(path, SOMEONE, SOMEONE)
    local_mailbox.scan("Junk")
    assert local_mailbox.list_spam_tagged("Junk") == ["spam1"]
    assert {(p.stat().st_uid, p.stat().st_gid) for p in local_mailbox.root.rglob("*")} == {
        (SOMEONE,) * 2
    }


@as_root
def test_root_does_not_follow_a_users_link_to_other_files(local_mailbox, tmp_path):
    local_mailbox.deliver("spam1")
    local_mailbox.create_folder("Private")
    link = local_mailbox.get_path("Junk")
    link.symlink_to(local_mailbox.get_path("Private").rename(tmp_path / "private"))
    os.lchown(link, SOMEONE, SOMEONE)
    assert (
        b"not following a link"
        in run_command("scan", local_mailbox.path, "--junk", link, status=1).stderr
    )
    assert (local_mailbox.list_names(), local_mailbox.list_names("Junk")) == (["spam1"], [])
