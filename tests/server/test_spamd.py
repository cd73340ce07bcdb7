"""Every verb, as real clients send it."""

import asyncio
import os
import re

import aiospamc
import pytest
from aiospamc.header_values import ActionOption
from aiospamc.responses import NoPermissionException

from spamfilter.engine import FilterEngine
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mail.tagging import untag
from tests.conftest import run_command
from tests.delivery.test_filter import BIG_BODY, HAM, SPAM
from tests.server.conftest import build_request

LOCAL = ActionOption(local=True, remote=False)


def call_aiospamc(function, server, *args, **options):
    return asyncio.run(function(*args, host="127.0.0.1", port=server.port, **options))


@pytest.fixture(scope="module")
def tagged(trained_once):
    return run_command("filter", "--model", trained_once, stdin=SPAM, env={}).stdout


@pytest.fixture
def score(tagged):
    return re.search(rb"score=(\S+)", tagged)[1]


def test_ping_and_skip(server):
    assert server.run_spamc("-K") == b"SPAMD/1.5 0\n"
    assert call_aiospamc(aiospamc.ping, server).message == "PONG"
    assert server.send_request(b"SKIP SPAMC/1.5\r\n\r\n") == b""


def test_check(server, score):
    assert server.run_spamc("-c", stdin=SPAM, status=1) == score + b"/5.0\n"
    assert server.run_spamc("-c", stdin=HAM).endswith(b"/5.0\n")
    answer = call_aiospamc(aiospamc.check, server, SPAM).headers.spam
    assert (answer.value, answer.score, answer.threshold) == (True, float(score), 5)
    assert not call_aiospamc(aiospamc.check, server, HAM).headers.spam.value


def test_symbols(server):
    assert server.run_spamc("-y", stdin=SPAM) == b"SPAMFILTER_SPAM"
    assert call_aiospamc(aiospamc.symbols, server, HAM).body == b"SPAMFILTER_HAM"


def test_reports(server, score):
    report = call_aiospamc(aiospamc.report, server, SPAM).body
    assert score + b" SPAMFILTER_SPAM" in report
    assert call_aiospamc(aiospamc.report_if_spam, server, SPAM).body == report
    assert call_aiospamc(aiospamc.report_if_spam, server, HAM).body == b""
    for option in "-R", "-r":
        assert server.run_spamc(option, stdin=SPAM) == score + b"/5.0\n" + report
    assert b"SPAMFILTER_HAM" in server.run_spamc("-R", stdin=HAM)
    assert server.run_spamc("-r", stdin=HAM) == b""


def test_process_and_headers_tag_as_filter_does(server, tagged):
    for options in [], ["--headers"]:
        assert server.run_spamc(*options, stdin=SPAM) == tagged
    assert call_aiospamc(aiospamc.process, server, SPAM, compress=True).body == tagged
    assert call_aiospamc(aiospamc.headers, server, SPAM).body == tagged[: tagged.index(b"\n\n") + 2]


@pytest.mark.parametrize("options", [[], ["--headers"]])
@pytest.mark.parametrize(
    "raw",
    [
        HAM.replace(b"\n", b"\r\n"),
        b"To: a\n\r\nfirst\n\nsecond\n",
        b"\nno header\n\n",
        HAM + BIG_BODY,
    ],
    ids=["crlf", "mixed line ends", "no header", "big"],
)
def test_spamc_returns_every_byte(server, raw, options):
    output = server.run_spamc("-s", str(3 * SCORED_BYTES), *options, stdin=raw)
    assert output != raw == untag(output)


def test_exim_gets_the_reply_that_it_scans_for(server, score):
    reply = server.send_request(build_request("REPORT", SPAM, "User: nobody", version="1.2"))
    assert reply.startswith(
        b"SPAMD/1.1 0 EX_OK\r\nSpam: True ; " + score + b" / 5.0\r\n\r\nContent "
    )


def test_older_clients(server, tagged):
    assert server.send_request(build_request("PROCESS", SPAM, version="1.2")) == (
        b"SPAMD/1.1 0 EX_OK\r\nContent-length: %d\r\n\r\n%b" % (len(tagged), tagged)
    )
    assert (
        server.send_request(b"PROCESS SPAMC/1.0\r\n\r\n" + SPAM)
        == b"SPAMD/1.0 0 EX_OK\r\n" + tagged
    )


def test_tell_is_off_by_default(server):
    server.run_spamc("-L", "ham", stdin=SPAM, status=os.EX_IOERR)
    with pytest.raises(NoPermissionException, match="--allow-tell"):
        call_aiospamc(aiospamc.tell, server, SPAM, "ham", set_action=LOCAL)
    server.run_spamc("-c", stdin=SPAM, status=1)


def test_tell_learns_and_forgets(serve, model):
    server = serve("--allow-tell")
    assert b"successfully" in server.run_spamc("-L", "ham", stdin=SPAM)
    assert b"already" in server.run_spamc("-L", "ham", stdin=SPAM)
    assert server.run_spamc("-y", stdin=SPAM) == b"SPAMFILTER_HAM"
    assert b"successfully" in server.run_spamc("-L", "forget", stdin=SPAM)
    assert b"already" in server.run_spamc("-L", "forget", stdin=SPAM)
    assert server.run_spamc("-y", stdin=SPAM) == b"SPAMFILTER_SPAM"

    assert (
        call_aiospamc(aiospamc.tell, server, HAM, "spam", set_action=LOCAL).headers.did_set == LOCAL
    )
    with FilterEngine(model) as spam_filter:
        assert spam_filter.classify(HAM).is_spam
    assert (
        call_aiospamc(aiospamc.tell, server, HAM, "spam", remove_action=LOCAL).headers.did_remove
        == LOCAL
    )

    for headers in ["Set: local"], ["Message-class: ham", "Set: local", "Remove: local"]:
        assert server.send_request(build_request("TELL", SPAM, *headers)).startswith(
            b"SPAMD/1.0 76 "
        )
