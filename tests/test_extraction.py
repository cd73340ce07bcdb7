"""Containment in every interface, with a parser that really hangs, crashes or exhausts memory."""

import json
import mailbox

import pytest

from tests.conftest import CORPORA, run_command

SPAM = (CORPORA / "new/spam-crypto.eml").read_bytes()
FAULTS = {"hang": "timeout", "crash": "crash", "allocate": "memory limit"}
# Python imports this at start-up, in the command and in any spawned worker.
SITECUSTOMIZE = """
import ctypes, os, re
from spamfilter import extraction
from spamfilter.mail import parse
from spamfilter.support import isolation

isolation.CPU_SECONDS = 0.5

def parse_with_fault(header, body):
    if fault := re.search(rb"X-Fault: (\\w+)", header):
        with open(os.environ["FAULT_LOG"], "ab") as log:
            log.write(fault[1] + b"\\n")
        if fault[1] == b"hang":
            re.match(r"(a+)+$", "a" * 60 + "b")
        ctypes.string_at(0) if fault[1] == b"crash" else bytes(1 << 30)
    return parse.parse_parts(header, body)

extraction.parse_parts = parse_with_fault
"""


@pytest.fixture
def fault_log(model, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("FAULT_LOG", str(tmp_path / "faults"))
    return tmp_path / "faults"


def add_fault(fault):
    return b"X-Fault: %b\n%b" % (fault.encode(), SPAM)


@pytest.mark.parametrize("fault", FAULTS)
def test_filter_tags_message_whose_parse_fails(fault_log, fault):
    output = run_command("filter", stdin=add_fault(fault)).stdout
    assert output.startswith(b"X-Spam-Flag: YES") and output.endswith(add_fault(fault))


@pytest.mark.parametrize("padding_lines", [0, 30_000], ids=["small job", "parallel job"])
def test_rest_of_batch_is_classified_and_trained(fault_log, tmp_path, padding_lines):
    raws = [b"X-N: %d\n%b%b" % (n, SPAM, b"padding\n" * padding_lines) for n in range(30)]
    raws[10:10] = map(add_fault, FAULTS)
    path = tmp_path / "mail.mbox"
    path.write_bytes(b"".join(b"From a@b.example Mon Jan  5 10:00:00 2026\n%b\n" % r for r in raws))
    output = run_command("classify", "--format", "jsonl", path).stdout
    rows = list(map(json.loads, output.splitlines()))
    assert [row["position"] for row in rows] == list(range(1, 34))
    assert [row["parse_error"] for row in rows if "parse_error" in row] == list(FAULTS.values())
    assert b"33 new" in run_command("train", "--spam", path).stdout
    assert b"mime:parse-failed" in run_command("model", "export").stdout
    assert b"Forgot 33" in run_command("forget", path).stdout


def test_scan_moves_all_spam_and_does_not_parse_failed_message_again(fault_log, tmp_path):
    maildir = mailbox.Maildir(tmp_path / "Maildir")
    junk = maildir.add_folder("Junk")
    for raw in (add_fault("crash"), SPAM):
        maildir.add(raw)
    for _ in range(2):
        run_command("scan", tmp_path / "Maildir", "--junk", "Junk")
        # The first scan parses it in its group, and then alone.
        assert (len(maildir), len(junk), fault_log.read_text()) == (0, 2, "crash\n" * 2)
