import contextlib
import os
import signal
import socket
import sqlite3
import stat
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spamfilter.server.connection import MAX_BUFFERED_BYTES
from spamfilter.server.spamd_protocol import MAX_MESSAGE_BYTES
from spamfilter.server.worker import MAX_CONNECTIONS
from tests.conftest import CORPORA, run_command
from tests.delivery.test_filter import HAM, SPAM
from tests.server.conftest import Server, build_request, finish_request, list_workers, wait_until

CHECK = build_request("CHECK", SPAM)
IS_SPAM = b"SPAMD/1.1 0 EX_OK\r\nSpam: True"


def test_the_server_loads_a_first_model_and_new_training(serve):
    server = serve()
    assert "train" in server.log
    assert server.run_spamc(stdin=SPAM) == SPAM
    assert server.send_request(CHECK).startswith(b"SPAMD/1.0 69 no model")
    run_command("train", CORPORA / "sample")
    assert server.run_spamc("-y", stdin=SPAM) == b"SPAMFILTER_SPAM"
    run_command("train", "--ham", "-", stdin=SPAM)
    assert server.run_spamc("-y", stdin=SPAM) == b"SPAMFILTER_HAM"


def test_a_corrupt_model_loses_no_mail(serve, model):
    model.write_bytes(b"not a model" * 1000)
    server = serve()
    assert server.run_spamc(stdin=SPAM) == SPAM
    assert server.send_request(CHECK).startswith(b"SPAMD/1.0 75 ")


def test_a_unix_socket_is_private_and_cleaned_up(serve, model):
    # pytest's directories can be too deep for a socket's name.
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "spamd.sock")
        with socket.socket(socket.AF_UNIX) as left_by_a_crash:
            left_by_a_crash.bind(str(path))
        server = serve("--socket", path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o660
        assert b"in use" in run_command("serve", "--socket", path, status=1).stderr
        server.run_spamc("-c", stdin=SPAM, status=1)
        assert server.stop() == 0
        assert not path.exists()

        path.write_text("a file")
        run_command("serve", "--socket", path, status=1)
        assert path.read_text() == "a file"


def test_a_bad_address_is_reported(server):
    assert b"in use" in run_command("serve", "--listen", server.address, status=1).stderr
    assert b"HOST:PORT" in run_command("serve", "--listen", "localhost:99999", status=2).stderr


def test_many_clients_at_once(serve, model):
    server = serve("--workers", 2)
    with ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(server.send_request, [CHECK, build_request("CHECK", HAM)] * 100))
    assert (
        replies
        == [server.send_request(CHECK), server.send_request(build_request("CHECK", HAM))] * 100
    )


def test_a_slow_client_blocks_no_other(server):
    with server.connect() as slow:
        slow.sendall(CHECK[:100])
        assert server.send_request(CHECK).startswith(IS_SPAM)
        assert finish_request(slow, CHECK[100:]).startswith(IS_SPAM)


def test_idle_and_slow_clients_are_dropped(serve, model):
    server = serve("--timeout", 0.2)
    with server.connect() as idle, server.connect() as slow:
        for byte in CHECK[:20]:
            slow.send(bytes([byte]))
            time.sleep(0.06)
        for client in idle, slow:
            assert client.recv(100).startswith(b"SPAMD/1.0 79 ")


def test_connections_past_the_limit_get_a_temporary_failure(serve, model):
    server = serve()
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in range(MAX_CONNECTIONS + 1)]
        assert clients[-1].recv(100).startswith(b"SPAMD/1.0 75 too many connections")
        assert finish_request(clients[0], CHECK).startswith(IS_SPAM)


def test_when_memory_is_full_only_large_messages_wait(serve, model):
    server = serve()
    unfinished = build_request("CHECK", bytes(MAX_MESSAGE_BYTES))[:-1000]
    large = build_request("CHECK", SPAM + bytes(1 << 20))
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_BUFFERED_BYTES // MAX_MESSAGE_BYTES):
            stack.enter_context(server.connect()).sendall(unfinished)
        assert server.send_request(CHECK).startswith(IS_SPAM)
        assert server.send_request(large).startswith(b"SPAMD/1.0 75 too many large")
    wait_until(lambda: server.send_request(large).startswith(b"SPAMD/1.1 0 "))


def test_a_waiting_tell_blocks_no_other(serve, model):
    server = serve("--allow-tell")
    with contextlib.closing(sqlite3.connect(model)) as trainer, server.connect() as client:
        trainer.execute("BEGIN IMMEDIATE")
        client.sendall(build_request("TELL", SPAM, "Message-class: ham", "Set: local"))
        for _ in range(20):
            assert server.send_request(CHECK).startswith(IS_SPAM)
        trainer.rollback()
        assert b"DidSet: local" in finish_request(client, b"")


def wait_until_closed(server):
    for _ in range(1000):
        try:
            server.connect().close()
        except ConnectionError:
            return
        time.sleep(0.02)
    pytest.fail("the server is still listening")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_requests_are_finished_when_the_server_is_stopped(serve, model, number):
    server = serve("--workers", 2)
    with server.connect() as client:
        client.sendall(CHECK[:100])
        server.process.send_signal(number)
        wait_until_closed(server)
        assert finish_request(client, CHECK[100:]).startswith(IS_SPAM)
    assert server.process.wait(30) == (0 if number == signal.SIGTERM else -number)


def test_a_worker_that_dies_is_replaced(serve, model):
    server = serve()
    os.kill(*list_workers(server), signal.SIGKILL)
    time.sleep(0.1)
    assert server.send_request(CHECK).startswith(IS_SPAM)
    server.stop()
    assert "starting another" in server.log


def test_a_stuck_worker_does_not_outlive_sigterm(serve, model):
    server = serve()
    (worker,) = list_workers(server)
    os.kill(worker, signal.SIGSTOP)
    assert server.stop() == 0
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_the_watchdog_replaces_a_worker_that_hangs(model):
    script = """
from spamfilter.__main__ import main
from spamfilter.server import service, spamd
service.WATCHDOG_SECONDS = 2
spamd._get_symbol = lambda verdict: __import__("time").sleep(60)
main()
"""
    server = Server(program=[sys.executable, "-c", script])
    try:
        assert server.send_request(build_request("SYMBOLS", SPAM)) == b""
        assert server.send_request(CHECK).startswith(IS_SPAM)
    finally:
        server.stop()
    assert f"status -{signal.SIGALRM}; starting another" in server.log
