import fcntl
import os
import resource
import subprocess
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.mail.tagging import untag
from spamfilter.mailboxes.mbox import folder, journal
from spamfilter.mailboxes.mbox.boundaries import find_spans
from spamfilter.scan.run import scan_mailbox
from tests.conftest import PROGRAM, run_command
from tests.scan.mailbox_fixtures import INBOX, build_message

ENVELOPE = b"From sender@example.org Mon Jan  4 10:00:00 2021\n"


def read_untagged_messages(path):
    raw = path.read_bytes()
    return [untag(raw[span.envelope : span.end]) for span in find_spans(raw)]


def scan_and_get_errors(mailbox_fixture, junk=None):
    with FilterEngine() as engine:
        return scan_mailbox(engine, MailboxConfig(str(mailbox_fixture.path), junk)).errors


def test_an_agent_that_opened_the_file_earlier_still_delivers_into_it(mbox):
    mbox.deliver("spam1", "ham1")
    with mbox.path.open("ab") as agent:
        mbox.scan("Junk")
        agent.write(ENVELOPE + build_message("ham2") + b"\n")
    assert mbox.list_names() == ["ham1", "ham2"]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    names=st.lists(st.sampled_from(["ham1", "ham2", "spam1"]), min_size=1, max_size=4),
    last_line=st.sampled_from([b"", b">From me\n", b"From here on\n", b"\xff\x00\n"]),
    newline=st.sampled_from([b"\n", b"\r\n"]),
    missing=st.integers(0, 2),
    chunk=st.sampled_from([100, 1 << 18]),
)
def test_only_our_headers_are_added(mbox, monkeypatch, names, last_line, newline, missing, chunk):
    monkeypatch.setattr(journal, "_CHUNK_BYTES", chunk)
    text = b"".join(ENVELOPE + build_message(name) + last_line + b"\n" for name in names)
    original = text[: len(text) - missing].replace(b"\n", newline)
    mbox.path.write_bytes(original)
    mbox.scan(everything=True)
    assert mbox.path.read_bytes().count(b"X-Spamfilter: ") == len(names)
    assert b"".join(read_untagged_messages(mbox.path)) == original


def test_files_that_lack_their_last_newline(mbox):
    mbox.path.write_bytes(ENVELOPE + build_message("spam1")[:-1])
    mbox.get_path("Junk").write_bytes(ENVELOPE + build_message("spam2")[:-1])
    mbox.scan("Junk")
    expected = [ENVELOPE + build_message(name) + b"\n" for name in ("spam2", "spam1")]
    assert read_untagged_messages(mbox.get_path("Junk")) == expected
    assert mbox.path.read_bytes() == b""


def test_a_large_file_that_has_grown_is_read_from_its_old_end(mbox, monkeypatch):
    monkeypatch.setattr(folder, "LARGE_BYTES", 0)
    mbox.deliver("ham1", "ham2", "ham3")
    mbox.scan()
    mbox.deliver("spam1", "ham3")
    checksum, starts = folder._compute_checksum, []
    monkeypatch.setattr(
        folder,
        "_compute_checksum",
        lambda *args: starts.append(args[1].envelope) or checksum(*args),
    )
    assert len(mbox.scan().actions) == 2
    assert min(starts) > 2 * len(build_message("ham1"))
    mbox.set_flags("ham1", "RS")
    assert mbox.scan_and_get_labels() == ["ham"]
    assert (mbox.list_names(), mbox.list_names("Junk")) == (
        ["ham1", "ham2", "ham3", "ham3"],
        ["spam1"],
    )


def test_forged_flags_neither_hide_spam_nor_train(mbox):
    mbox.scan("Junk")
    mbox.deliver("spam1", "ham1", flags="RS")
    assert mbox.scan_and_get_labels() == []
    assert mbox.list_names("Junk") == ["spam1"]
    assert b"X-Spam" not in mbox.path.read_bytes()


def test_a_spool_directory_that_the_user_cannot_write(mbox, empty_home):
    mbox.deliver("ham1", "spam1")
    mbox.root.chmod(0o555)
    # Root keeps its files but loses its power over permissions.
    powerless = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    subprocess.run([*powerless, PROGRAM, "scan", mbox.path, "--junk", "Junk"], check=True)
    mbox.root.chmod(0o755)
    assert mbox.list_names() == ["ham1"]
    assert b"X-Spam-Flag: YES" in (empty_home / "mail" / "Junk").read_bytes()


@pytest.mark.parametrize("kind", ["dot", "fcntl"])
def test_a_lock_is_waited_for(mbox, kind):
    mbox.deliver("spam1")
    lock = mbox.get_path("INBOX.lock")
    with mbox.path.open("ab", buffering=0) as agent:
        if kind == "dot":
            lock.touch()
        else:
            fcntl.lockf(agent, fcntl.LOCK_EX)
        agent.write(ENVELOPE + build_message("spam2")[:500])
        scanner = subprocess.Popen([PROGRAM, "scan", mbox.path])
        time.sleep(0.5)
        agent.write(build_message("spam2")[500:] + b"\n")
    lock.unlink(missing_ok=True)
    assert scanner.wait() == 0
    assert mbox.list_spam_tagged() == ["spam1", "spam2"]
    assert mbox.find("spam2").raw == build_message("spam2")


def test_a_lock_that_stays_is_reported_until_it_is_stale(mbox, monkeypatch):
    monkeypatch.setattr("spamfilter.mailboxes.mbox.lock.LOCK_TIMEOUT_SECONDS", 0)
    mbox.deliver("spam1")
    lock = mbox.get_path("INBOX.lock")
    lock.touch()
    assert scan_and_get_errors(mbox)[0].startswith(f"{lock}: another program has held this lock")
    os.utime(lock, (0, 0))
    mbox.scan()
    assert (mbox.list_spam_tagged(), lock.exists()) == (["spam1"], False)


def test_a_file_that_may_not_grow_is_left_as_it_was(mbox):
    mbox.deliver(*["ham0"] * 200, flags="S")
    mbox.deliver("ham1", "ham2")
    before = mbox.path.read_bytes()
    limit = (len(before) + 50,) * 2
    done = run_command(
        "scan",
        mbox.path,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert done.stderr == b"spamfilter: %b: File too large\n" % bytes(mbox.path)
    assert mbox.path.read_bytes() == before


def test_a_message_too_large_for_the_disk_blocks_no_later_mail(mbox):
    mbox.add(INBOX, build_message("ham1") + b"-\n" * 10**6, "", 1)
    mbox.deliver("spam1", "ham2")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * 10**6,) * 2)

    command = "scan", mbox.path, "--junk", "Junk"
    assert (
        b"INBOX:1 is too large to rewrite"
        in run_command(*command, status=1, preexec_fn=limit).stderr
    )
    assert run_command(*command, preexec_fn=limit).stderr == b""
    assert (mbox.list_names(), mbox.list_names("Junk")) == (["ham1", "ham2"], ["spam1"])


@pytest.mark.parametrize("sign", ["lock", ".parentlock"])
def test_a_mailbox_that_thunderbird_has_open_is_not_rewritten(mbox, tmp_path, sign):
    mbox.deliver("spam1", extra=b"X-Mozilla-Status: 0000\n")
    mbox.deliver("spam2", extra=b"X-Mozilla-Status: 0008\n")
    mbox.deliver("spam3", extra=b"X-Mozilla-Status: 0001\n")
    before = mbox.take_snapshot()
    with (tmp_path / ".parentlock").open("w") as profile_lock:
        if sign == "lock":
            (tmp_path / "lock").symlink_to(f"127.0.0.1:+{os.getpid()}")
        else:
            fcntl.lockf(profile_lock, fcntl.LOCK_EX)
        assert b"Thunderbird has" in run_command("scan", mbox.path).stderr
        assert run_command("scan", mbox.path).stderr == b""
    assert mbox.take_snapshot() == before
    (tmp_path / "lock").unlink(missing_ok=True)
    mbox.scan()
    assert mbox.list_spam_tagged(INBOX) == ["spam1"]
