"""The log, the counters, shadow mode and reloading."""

import email
import http.client
import os
import re
import signal
import subprocess
import syslog

import pytest

from spamfilter.server.log import EventLog
from spamfilter.verdict import Verdict
from tests.conftest import PROGRAM, run_command
from tests.delivery.test_filter import HAM, SPAM
from tests.dovecot import find_free_port
from tests.server.conftest import Server, build_request, finish_request, list_workers, wait_until
from tests.server.test_server import CHECK, IS_SPAM


def test_one_line_for_each_verdict_and_training(serve, model):
    server = serve("--allow-tell")
    server.run_spamc("-u", "ann", stdin=SPAM)
    for label in "ham", "ham", "forget":
        server.run_spamc("-u", "ann", "-L", label, stdin=SPAM)
    message_id = email.message_from_bytes(SPAM)["Message-ID"]
    lines = re.sub(r" (probability|ms)=[\d.]+", "", server.log).splitlines()[1:]
    assert lines == [
        f"spamfilter: {line} message_id={message_id}"
        for line in (
            "verdict=spam via=spamd user=ann",
            "lesson=ham user=ann changed=yes model=shared",
            "lesson=ham user=ann changed=no model=shared",
            "lesson=forget user=ann changed=yes model=shared",
        )
    ]


def test_a_sender_cannot_write_in_the_log(serve, model):
    server = serve()
    for message_id in b"<a\x1b[2J\xff@b>", b"<a>\n verdict=ham", b"<%b>" % (b"a" * 10_000):
        server.send_request(
            build_request("CHECK", b"Message-ID: %b\n\n" % message_id, "User: a verdict=ham")
        )
    lines = server.log.splitlines()[1:]
    assert [line.count(" verdict=") for line in lines] == [1, 1, 1]
    assert all(line.isprintable() and len(line) < 200 for line in lines)


def test_syslog_gets_the_line_as_mail(monkeypatch):
    calls = []
    for name in "openlog", "syslog":
        monkeypatch.setattr(syslog, name, lambda *args: calls.append(args[-1]))
    EventLog("syslog").write_verdict(Verdict("ham", 0.25, -1.1), b"", 0.002, via="filter")
    assert calls == [syslog.LOG_MAIL, "verdict=ham probability=0.250000 via=filter ms=2.0"]


def test_a_log_that_nobody_reads_delays_no_mail(model):
    server, count = object.__new__(Server), 400
    server.port = find_free_port()
    command = [PROGRAM, "serve", "--workers", "1", "--listen", f"127.0.0.1:{server.port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, pipesize=4096) as process:
        try:
            assert process.stderr.readline().startswith(b"Listening")
            assert all(server.send_request(CHECK).startswith(IS_SPAM) for _ in range(count))
            assert all(b"verdict=spam" in process.stderr.readline() for _ in range(40))
        finally:
            process.terminate()


def test_a_log_that_cannot_be_written_is_reported_at_the_start(tmp_path):
    result = run_command(
        "serve", "--listen", "127.0.0.1:0", "--log", tmp_path / "missing/log", status=1
    )
    assert b"cannot write the log" in result.stderr


def test_counters_add_up_over_workers_and_outlive_them(serve, model):
    server = serve("--metrics", "127.0.0.1:0", "--workers", 2, "--allow-tell")
    for data in [CHECK] * 20 + [build_request("CHECK", HAM), b"nonsense\r\n"]:
        server.send_request(data)
    server.run_spamc("-L", "spam", stdin=HAM)
    for worker in list_workers(server):
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: server.log.count("starting another") == 2)
    client = http.client.HTTPConnection(server.metrics, timeout=30)
    client.request("GET", "/metrics")
    page = dict(re.findall(r"(?m)^spamfilter_(\S+) (\S+)$", client.getresponse().read().decode()))
    assert {name: value for name, value in page.items() if "total" in name and value != "0.0"} == {
        'verdicts_total{protocol="spamd",verdict="spam"}': "20.0",
        'verdicts_total{protocol="spamd",verdict="ham"}': "1.0",
        'lessons_total{lesson="spam"}': "1.0",
        'errors_total{protocol="spamd"}': "1.0",
    }
    assert page["verdict_seconds_count"] == page['verdict_seconds_bucket{le="+Inf"}'] == "21.0"
    assert float(page["lesson_seconds_sum"]) > 0


def test_in_shadow_mode_no_client_gets_a_spam_score(serve, model):
    server = serve("--shadow")
    assert server.run_spamc("-c", stdin=SPAM) == b"0.0/5.0\n"
    assert server.run_spamc("-r", stdin=SPAM) == b""
    line, rest = server.run_spamc(stdin=SPAM).split(b"\n", 1)
    assert line.startswith(b"X-Spamfilter: spam; ") and rest == SPAM


def test_sighup_reloads_the_config_unless_it_is_invalid(serve, model, config):
    server = serve("--workers", 2)
    sender = email.utils.parseaddr(email.message_from_bytes(SPAM)["From"])[1]

    def reload_config(text, outcome):
        config.write_text(text)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: outcome in server.log)
        wait_until(
            lambda: not any(server.send_request(CHECK).startswith(IS_SPAM) for _ in range(20))
        )

    with server.connect() as open_throughout:
        open_throughout.sendall(CHECK[:100])
        reload_config(f'allow = ["{sender}"]', "reloaded")
        reload_config("colour = 1", "keeping the old settings")
        assert finish_request(open_throughout, CHECK[100:]).startswith(b"SPAMD/1.1 0 EX_OK")
    assert "colour" in server.log and "starting another" not in server.log


def test_sighup_keeps_the_old_settings_if_a_model_is_unusable(serve, trained_once, config, users):
    valid = f'model = "{trained_once}"\nuser_models = "{users}"'
    config.write_text(valid)
    config.with_name("corrupt.db").write_bytes(b"not a model" * 1000)
    server = serve()
    replacements = [
        (trained_once, "missing.db"),
        (trained_once, "corrupt.db"),
        (trained_once, f"redis://127.0.0.1:{find_free_port()}"),
        (users, "missing-users"),
    ]
    for count, (old, new) in enumerate(replacements, 1):
        config.write_text(valid.replace(str(old), new))
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda count=count: server.log.count("keeping the old settings") == count)
        assert server.send_request(CHECK).startswith(IS_SPAM)
    assert "reloaded" not in server.log


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--milter", "localhost"], b"HOST:PORT"),
        (["--listen", "127.0.0.1:0", "--reject-above", "0.999"], b"needs --milter"),
        (["--milter", "127.0.0.1:0", "--reject-above", "15"], b"not in the range"),
    ],
)
def test_an_invalid_option_is_reported(options, cause):
    assert cause in run_command("serve", *options, status=2).stderr
