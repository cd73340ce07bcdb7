"""SIGKILL and a full disk at any step, while procmail delivers.

CRASH_ROUNDS sets the number of random rounds, and CRASH_EVERY_STEP=1 tries each fault at each step.
"""

import contextlib
import itertools
import os
import random
import subprocess
import time

import pytest

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.scan.run import scan_mailbox
from tests.conftest import require_program
from tests.scan.faults import FAULTS, KILL_BOTH, scan_with_fault
from tests.scan.mailbox_fixtures import INBOX, MaildirFixture, MboxFixture, build_message

ROUNDS = int(os.environ.get("CRASH_ROUNDS", "10"))
# A crash in a repair, and a spam delivered again in the second in which it was moved.
REGRESSION_SEEDS = (208, 908)
NEVER = 10**9
MAIL = ("ham1", "spam1", "ham2", "ham2", "spam2")


@pytest.fixture
def create_mailbox(tmp_path, model, monkeypatch):
    """Return a function that creates a mailbox that has never been scanned."""
    numbers = itertools.count()

    def make(kind, names=MAIL):
        root = tmp_path / str(next(numbers))
        root.mkdir()
        monkeypatch.setenv("SPAMFILTER_STATE", str(root / "state"))
        mailbox_fixture = kind(root)
        mailbox_fixture.deliver("ham0", flags="S")
        mailbox_fixture.deliver(*names)
        return mailbox_fixture

    return make


def start_procmail(mailbox_fixture, name, delay=0, *, dot_lock):
    """Dot locks apart, procmail always takes the fcntl lock."""
    is_maildir = mailbox_fixture.path.is_dir()
    recipe = ":0r" if is_maildir else ":0:" if dot_lock else ":0"
    rules, mail = (
        mailbox_fixture.root.parent / "procmailrc",
        mailbox_fixture.root.parent / "incoming",
    )
    rules.write_text(f"LOCKSLEEP=1\nDEFAULT=\n{recipe}\n{mailbox_fixture.path}{'/' * is_maildir}\n")
    rules.chmod(0o600)
    mail.write_bytes(build_message(name))
    # procmail sleeps for a second if a mailbox was last read in the second that it was changed.
    os.utime(mailbox_fixture.path, (0, time.time()))
    script = 'sleep "$1"; exec "$2" -f sender@example.org -m "$3" < "$4"'
    return subprocess.Popen(
        ["sh", "-c", script, "sh", f"{delay:.3f}", require_program("procmail"), rules, mail]
    )


def assert_each_stored_once(mailbox_fixture, names, junk="Junk"):
    names = sorted(["ham0", *names])
    spam = [name for name in names if name.startswith("spam")]
    assert mailbox_fixture.list_names("Junk") == (spam if junk else [])
    assert sorted(mailbox_fixture.list_names() + mailbox_fixture.list_names("Junk")) == names
    assert mailbox_fixture.list_spam_tagged("Junk" if junk else INBOX) == spam
    for stored in [*mailbox_fixture.list_messages(), *mailbox_fixture.list_messages("Junk")]:
        assert stored.raw == build_message(stored.name)
    files = [path for path in mailbox_fixture.root.parent.rglob("*") if path.is_file()]
    left = [p for p in files if p.parent.name == "tmp" or ".journal" in p.name]
    assert left + list(mailbox_fixture.root.glob("*.lock")) == []


@pytest.mark.parametrize("fault", FAULTS if os.environ.get("CRASH_EVERY_STEP") else [KILL_BOTH])
@pytest.mark.parametrize("kind", [MaildirFixture, MboxFixture])
def test_a_fault_at_every_step(create_mailbox, model, kind, fault):
    original_model, names = model.read_bytes(), ("ham1", "spam1", "ham1")
    steps = scan_with_fault(create_mailbox(kind, names).path, "Junk", fault, NEVER)
    assert steps > 20
    for step in range(1, steps + 1):
        mailbox_fixture = create_mailbox(kind, names)
        scan_with_fault(mailbox_fixture.path, "Junk", fault, step)
        deliver_after_crash(mailbox_fixture, "ham3", fault)
        mailbox_fixture.scan("Junk")
        assert_each_stored_once(mailbox_fixture, [*names, "ham3"])
    assert model.read_bytes() == original_model


def deliver_after_crash(mailbox_fixture, name, fault):
    # Only when both processes die at once can a dot lock outlast them, until the next scan.
    stale = mailbox_fixture.path.with_name("INBOX.lock").exists()
    assert fault == KILL_BOTH or not stale
    assert start_procmail(mailbox_fixture, name, dot_lock=not stale).wait(30) == 0


@pytest.mark.parametrize("seed", sorted({*range(ROUNDS), *REGRESSION_SEEDS}))
def test_random_faults_while_procmail_delivers(create_mailbox, model, seed):
    rng, original_model = random.Random(seed), model.read_bytes()
    names = rng.choices(MAIL, k=rng.randint(1, 6))
    mailbox_fixture = create_mailbox(rng.choice([MaildirFixture, MboxFixture, MboxFixture]), names)
    junk = rng.choice(["Junk", "Junk", None])
    # Later faults interrupt the recovery from earlier ones.
    for _ in range(rng.randint(1, 3)):
        fault, during, after = rng.choice(FAULTS), *rng.choices(MAIL, k=2)
        stale = fault == KILL_BOTH or mailbox_fixture.path.with_name("INBOX.lock").exists()
        delivery = start_procmail(mailbox_fixture, during, rng.random() / 20, dot_lock=not stale)
        scan_with_fault(mailbox_fixture.path, junk, fault, rng.randint(1, 45))
        assert delivery.wait(60) == 0
        deliver_after_crash(mailbox_fixture, after, KILL_BOTH if stale else fault)
        names += [during, after]
    mailbox_fixture.scan(junk)
    assert_each_stored_once(mailbox_fixture, names, junk)
    assert model.read_bytes() == original_model


@pytest.mark.parametrize("in_the_repair", [False, True])
def test_another_program_rewrites_the_mbox_after_a_crash(create_mailbox, in_the_repair):
    def crash_scan(*steps):
        mailbox_fixture = create_mailbox(MboxFixture)
        step_count = [
            scan_with_fault(mailbox_fixture.path, "Junk", KILL_BOTH, step) for step in steps
        ]
        return mailbox_fixture, step_count[-1]

    steps = range(1, crash_scan(NEVER)[1] + 1)
    if in_the_repair:
        torn = next(step for step in steps[::-1] if is_torn(crash_scan(step)[0]))
        cases = [(torn, step) for step in steps[:25]]
    else:
        cases = [(step,) for step in steps]
    for case in cases if os.environ.get("CRASH_EVERY_STEP") else cases[::3]:
        mailbox_fixture = crash_scan(*case)[0]
        mailbox_fixture.set_flags("ham0", "SF")
        with FilterEngine() as spam_filter:
            report = scan_mailbox(spam_filter, MailboxConfig(str(mailbox_fixture.path), "Junk"))
        assert all("look for corrupt or repeated copies" in error for error in report.errors)
        everything = b"".join(path.read_bytes() for path in mailbox_fixture.root.iterdir())
        for name in "ham0", *MAIL:
            header, body = build_message(name).split(b"\n\n", 1)
            content = everything.count(header + b"\n\n" + body) + (name == "ham0")
            assert content >= [*MAIL, "ham0"].count(name)
        if not report.errors:
            assert sorted(
                mailbox_fixture.list_names() + mailbox_fixture.list_names("Junk")
            ) == sorted(["ham0", *MAIL])


def is_torn(mailbox_fixture):
    raw = mailbox_fixture.path.read_bytes()
    return b"X-Spamfilter" in raw and b"<spam2-" in raw


def test_a_client_reads_either_duplicate_after_a_crash(maildir, monkeypatch):
    maildir.deliver("ham1")
    original = maildir.find("ham1").handle
    raw = original.read_bytes()
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr("spamfilter.mailboxes.maildir.mailbox.MaildirFolder.remove", interrupt)
        maildir.scan()
    assert maildir.list_names() == ["ham1", "ham1"]
    original.rename(maildir.path / "cur" / f"{original.name}:2,ST")
    maildir.scan()
    assert [(message.raw, message.flags) for message in maildir.list_messages()] == [(raw, {"S"})]


def interrupt(*_):
    raise KeyboardInterrupt
