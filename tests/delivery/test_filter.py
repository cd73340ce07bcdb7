import os
import re
import subprocess
import sys

import pytest

from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mail.tagging import untag
from tests.conftest import CORPORA, PROGRAM, run_command

HAM = (CORPORA / "new/ham-meeting.eml").read_bytes()
SPAM = (CORPORA / "new/spam-inheritance.eml").read_bytes()
BIG_BODY = b"one more line\n" * (SCORED_BYTES // 7)


def assert_passed_on(raw, cause, *args):
    result = run_command("filter", *args, stdin=raw)
    assert result.stdout == raw
    (line,) = result.stderr.decode().splitlines()
    assert "untagged" in line and cause in line


@pytest.mark.parametrize(
    ("raw", "flag"), [(HAM, []), (SPAM, [b"X-Spam-Flag"])], ids=["ham", "spam"]
)
def test_filter_adds_its_lines_and_prints_nothing(model, raw, flag):
    result = run_command(
        "filter", "--model", model, stdin=raw, env={"SPAMFILTER_SYSTEM_CONFIG": ""}
    )
    added = [line.partition(b":")[0] for line in result.stdout.removesuffix(raw).splitlines()]
    assert (added, result.stderr) == ([*flag, b"X-Spam-Status", b"X-Spamfilter"], b"")
    assert run_command("filter", stdin=result.stdout).stdout == result.stdout


def test_a_forged_verdict_changes_nothing(model):
    honest = run_command("filter", stdin=SPAM).stdout
    forged = run_command("filter", stdin=b"X-Spam-Flag: NO\nX-Spamfilter: ham\n" + SPAM).stdout
    assert forged.replace(b"X-Spam-Prev-Flag: NO\nX-Spamfilter-Prev: ham\n", b"") == honest


def test_shadow_mode_adds_one_line(model):
    flagged = b"X-Spam-Flag: YES\n" + HAM
    line, rest = run_command("filter", "--shadow", stdin=flagged).stdout.split(b"\n", 1)
    assert line.startswith(b"X-Spamfilter: ham; ") and rest == flagged


def test_a_first_training_does_not_override_the_old_filter():
    run_command("train", "--spam", "-", stdin=SPAM)
    flagged = b"X-Spam-Flag: YES\n" + HAM
    line, rest = run_command("filter", stdin=flagged).stdout.split(b"\n", 1)
    assert line.startswith(b"X-Spamfilter: unsure; ") and rest == flagged


def test_each_verdict_can_be_logged(model, tmp_path):
    for raw in HAM, SPAM:
        assert (
            run_command("filter", "--log", tmp_path / "log", "--user", "ann", stdin=raw).stderr
            == b""
        )
    line = r"\S+ verdict=(\w+) probability=\S+ via=filter user=ann message_id=<\S+> ms=\S+\n"
    assert re.fullmatch(line * 2, (tmp_path / "log").read_text()).groups() == ("ham", "spam")


def test_a_log_that_cannot_be_written_loses_no_verdict(model, tmp_path):
    result = run_command("filter", "--log", tmp_path / "missing/log", stdin=SPAM)
    assert (
        result.stdout.startswith(b"X-Spam-Flag: YES") and b"cannot write the log" in result.stderr
    )


def test_a_big_message_is_tagged_and_complete(model):
    tagged = run_command("filter", stdin=HAM + BIG_BODY).stdout
    assert tagged.startswith(b"X-Spam-")
    assert untag(tagged) == HAM + BIG_BODY


def test_without_a_model(empty_home):
    assert_passed_on(SPAM + BIG_BODY, "train")
    assert not list(empty_home.rglob("*.db"))


def test_with_a_corrupt_model(model):
    model.write_bytes(b"not a model" * 1000)
    assert_passed_on(SPAM, model.name)


def test_with_a_bad_config(model, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text("colour = 1")
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    assert_passed_on(SPAM, "colour")


@pytest.mark.parametrize("option", ["--modle", "--model"])
def test_with_an_invalid_option(option):
    assert_passed_on(SPAM + BIG_BODY, option, option)


def test_with_an_endless_header(model):
    assert_passed_on(b"To: a@example.org\n" * (SCORED_BYTES // 10) + SPAM, "header")


def test_with_no_input(model):
    assert_passed_on(b"", "empty")
    assert run_command("filter", "message.eml", status=2).stdout == b""


def test_a_failed_write_defers_delivery(model):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([PROGRAM, "filter"], input=SPAM, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.returncode == os.EX_TEMPFAIL
    assert result.stderr == b"spamfilter: cannot pass the message on: Broken pipe\n"


def test_start_up_loads_nothing_heavy(model):
    command = [sys.executable, "-X", "importtime", "-m", "spamfilter", "filter"]
    result = subprocess.run(command, input=SPAM, capture_output=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert "spamfilter.engine" in loaded
    assert not loaded & {"numpy", "joblib", "rich", "redis", "nltk", "asyncio", "imapclient"}
