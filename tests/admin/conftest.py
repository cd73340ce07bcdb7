import io
import itertools
import json
import mailbox
import os
import signal

import pexpect
import pytest

from tests.conftest import CORPORA, PROGRAM, run_command
from tests.dovecot import Dovecot

SPECIAL_FOLDERS = """
namespace inbox {
  inbox = yes
  mailbox Unwanted {
    special_use = \\Junk
  }
}
"""


def read_sample(label):
    """Return the model-written mail of corpora/sample."""
    messages = []
    for path in sorted(CORPORA.glob(f"sample/{label}/*.mbox")):
        box = mailbox.mbox(path)
        messages += map(box.get_bytes, box.keys())
        box.close()
    return messages


HAM, SPAM = read_sample("ham"), read_sample("spam")
# A new user's mail: little spam in Junk, and some in the inbox.
FOLDERS = {
    "INBOX": HAM[:15] + SPAM[-1:],
    "Archive": HAM[15:],
    "Unwanted": SPAM[:15],
    "Trash": SPAM[20:25],
}


_counter = itertools.count(1767600000)


def add_messages(directory, messages, *, read=True):
    """Write `messages` to the Maildir folder `directory`, and return their paths."""
    for part in ("cur", "new", "tmp"):
        (directory / part).mkdir(parents=True, exist_ok=True)
    template = "cur/{}.M1.host:2,S" if read else "new/{}.M1.host"
    paths = [directory / template.format(next(_counter)) for _ in messages]
    for path, raw in zip(paths, messages, strict=True):
        path.write_bytes(raw)
    return paths


def read_rows(*args, status=0):
    lines = run_command(*args, "--format", "jsonl", status=status).stdout.splitlines()
    return list(map(json.loads, lines))


@pytest.fixture
def maildir(empty_home):
    root = empty_home / "Maildir"
    for name, messages in FOLDERS.items():
        add_messages(root / {"INBOX": "", "Unwanted": ".Junk"}.get(name, f".{name}"), messages)
    return root


@pytest.fixture
def server():
    with Dovecot(SPECIAL_FOLDERS) as dovecot, dovecot.connect() as client:
        for name, messages in FOLDERS.items():
            if name != "INBOX":
                client.create_folder(name)
            for raw in messages:
                client.append(name, raw, [r"\Seen"])
        dovecot.url = f"imap://user@127.0.0.1:{dovecot.port}"
        yield dovecot


@pytest.fixture(autouse=True)
def crontab(tmp_path, monkeypatch):
    """The file behind a fake `crontab`, so that no test changes the developer's own table."""
    table, program = tmp_path / "table", tmp_path / "bin/crontab"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\n[ "$1" = - ] && exec cat > {table}\n'
        f"[ -e {table} ] && exec cat {table}\necho no crontab for you >&2; exit 1\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    for name in ("MAIL", "MAILDIR", "LOGNAME"):
        monkeypatch.delenv(name, raising=False)
    return table


def spawn_terminal(*args):
    """Start the command on a pseudo-terminal."""
    child = pexpect.spawn(
        PROGRAM,
        list(map(str, args)),
        timeout=40,
        encoding="utf-8",
        dimensions=(40, 200),
        # A test run in the background ignores SIGINT, and its children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    child.logfile_read = io.StringIO()
    child.delaybeforesend = 0.1
    return child


def wait_for_exit(child):
    """Check that the command succeeds, and return all its output as one line."""
    child.expect(pexpect.EOF)
    child.close()
    output = " ".join(child.logfile_read.getvalue().split())
    assert child.exitstatus == 0, output
    return output
