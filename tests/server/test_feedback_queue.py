"""Feedback that arrives while the server or its store is unavailable."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.mail.identity import compute_identity
from spamfilter.server.feedback_queue import FeedbackRequest, enqueue_request, list_queue
from tests.conftest import run_command
from tests.delivery.test_filter import HAM, SPAM
from tests.dovecot import find_free_port
from tests.model.stores.redis_server import redis_sentinel, redis_server
from tests.server.conftest import build_request, wait_until
from tests.server.test_server import IS_SPAM


@pytest.fixture
def queue(config, tmp_path):
    config.write_text('feedback_queue = "queue"')
    return tmp_path / "queue"


@given(st.text(), st.dictionaries(st.sampled_from(["source", "target"]), st.text()))
def test_no_value_can_add_a_field(user, fields):
    line = FeedbackRequest(user, fields, b"", 0).format_user_line()
    assert "\n" not in line and FeedbackRequest.parse(line, b"", 0).fields.keys() == fields.keys()


def test_feedback_waits_for_redis_and_survives_a_restart(serve, model, queue):
    port = find_free_port()
    options = "--user-models", f"redis://127.0.0.1:{port}", "--allow-tell"
    server = serve(*options)
    for label, raw in ("spam", SPAM), ("ham", SPAM), ("spam", HAM):
        assert b"successfully" in server.run_spamc("-u", "ann", "-L", label, stdin=raw)
    assert len(list_queue(queue)) == 3 and "queued feedback" in server.log
    server.stop()
    server = serve(*options)
    with redis_server(port=port):
        wait_until(lambda: not list_queue(queue))
        assert server.run_spamc("-u", "ann", "-y", stdin=SPAM) == b"SPAMFILTER_HAM"
        assert server.run_spamc("-u", "ann", "-y", stdin=HAM) == b"SPAMFILTER_SPAM"


def test_a_queued_event_does_not_reverse_a_later_one(serve, model, users, queue):
    server = serve("--user-models", users, "--allow-tell")
    server.run_spamc("-u", "ann", "-L", "ham", stdin=SPAM)
    enqueue_request(queue, FeedbackRequest("ann", {"label": "spam"}, SPAM, time.time() - 60))
    wait_until(lambda: not list_queue(queue))
    assert server.run_spamc("-u", "ann", "-y", stdin=SPAM) == b"SPAMFILTER_HAM"


def test_an_invalid_file_is_discarded_and_blocks_no_other(serve, model, users, queue):
    queue.mkdir()
    os.mkfifo(queue / "fifo.event")
    (queue / "link.event").symlink_to(model)
    (queue / "empty.event").touch()
    (queue / ".incomplete").touch()
    for user in "../model", "", "ann":
        enqueue_request(queue, FeedbackRequest(user, {"label": "ham"}, SPAM, time.time()))
    server = serve("--user-models", users, "--allow-tell")
    wait_until(lambda: os.listdir(queue) == [".incomplete"])
    assert "discarded queued feedback" in server.log
    assert server.run_spamc("-u", "ann", "-y", stdin=SPAM) == b"SPAMFILTER_HAM"
    assert server.run_spamc("-u", "bob", "-y", stdin=SPAM) == b"SPAMFILTER_SPAM"


def test_a_spamd_client_cannot_report_a_submission(serve, model):
    data = build_request("TELL", SPAM, "User: ann\ttarget=\trecipients=a@b.example", "Set: local")
    assert serve().send_request(data).startswith(b"SPAMD/1.0 %d " % os.EX_NOPERM)


def test_a_redis_failover_under_load_loses_no_verdict_or_feedback(serve, trained_once, queue):
    stopping = threading.Event()

    def request_verdicts():
        replies = []
        while not stopping.wait(0.02):
            replies.append(server.send_request(build_request("CHECK", SPAM, "User: bob")))
        return replies

    def send_feedback():
        messages = []
        while not stopping.wait(0.1):
            messages.append(b"X-Index: %d\n%b" % (len(messages), HAM))
            # Each user stays within the guard against bulk changes.
            user = f"User: user{len(messages) // 10}"
            data = build_request("TELL", messages[-1], user, "Message-class: ham", "Set: local")
            assert b"DidSet" in server.send_request(data)
        return messages

    with redis_sentinel() as cluster, ThreadPoolExecutor() as pool:
        backup = queue.with_name("backup")
        run_command("model", "export", "--model", trained_once, backup)
        run_command("model", "import", "--model", cluster.url, backup)
        server = serve("--model", cluster.url, "--user-models", cluster.url, "--allow-tell")
        replies, messages = pool.submit(request_verdicts), pool.submit(send_feedback)
        try:
            wait_until(lambda: server.log.count("lesson=") >= 3)
            cluster.kill_primary()
            wait_until(cluster.has_failed_over)
            count = server.log.count("lesson=")
            wait_until(lambda: server.log.count("lesson=") >= count + 3)
        finally:
            stopping.set()
        assert not [r for r in replies.result() if not r.startswith(IS_SPAM)], server.log
        sent = messages.result()
        wait_until(lambda: not list_queue(queue))
        with FilterEngine(cluster.url, config=Config(user_models=cluster.url)) as engine:
            for index, raw in enumerate(sent, 1):
                assert engine.for_user(f"user{index // 10}").get_labels([compute_identity(raw)])
