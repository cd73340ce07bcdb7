"""Socket activation. The test keeps the sockets open, as systemd does."""

import smtplib
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conftest import PROGRAM
from tests.delivery.test_filter import SPAM
from tests.server.conftest import Server, create_postfix
from tests.server.test_mail_servers import deliver_message, get_verdict

ACTIVATE = """
import fcntl, os, sys
count = int(os.environ["LISTEN_FDS"])
copies = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 100) for fd in sys.argv[1 : count + 1]]
for index, copy in enumerate(copies):
    os.dup2(copy, 3 + index)
os.environ["LISTEN_PID"] = str(os.getpid())
os.execv(sys.argv[count + 1], sys.argv[count + 1 :])
"""


def activate_server(monkeypatch, sockets, *options, **server_options):
    descriptors = [listener.fileno() for listener in sockets]
    monkeypatch.setenv("LISTEN_FDS", str(len(sockets)))
    program = [sys.executable, "-c", ACTIVATE, *map(str, descriptors), PROGRAM]
    return Server(*options, program=program, pass_fds=descriptors, **server_options)


def test_no_mail_passes_unfiltered_during_a_restart(model, monkeypatch):
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.create_server(path := f"{directory}/spamd", family=socket.AF_UNIX) as spamd,
        socket.create_server(("127.0.0.1", 0)) as milter,
        ThreadPoolExecutor() as pool,
    ):
        address = f"127.0.0.1:{milter.getsockname()[1]}"
        options = "--socket", path, "--milter", address
        server = activate_server(monkeypatch, [milter, spamd], *options)
        settings = f"smtpd_milters = inet:{address}", "milter_default_action = accept"
        try:
            with create_postfix(*settings) as postfix, smtplib.SMTP("127.0.0.1", postfix.port, "x"):
                assert server.stop() == 0
                stored = pool.submit(deliver_message, postfix, SPAM)
                symbol = pool.submit(server.run_spamc, "-y", stdin=SPAM)
                server = activate_server(monkeypatch, [milter, spamd], *options)
                assert get_verdict(stored.result()) == "spam"
                assert symbol.result() == b"SPAMFILTER_SPAM"
        finally:
            server.stop()
        assert Path(path).is_socket()


def test_without_options_an_inherited_socket_serves_spamd(model, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = activate_server(monkeypatch, [listener], listen=())
        try:
            assert server.port == listener.getsockname()[1]
            assert server.run_spamc("-y", stdin=SPAM) == b"SPAMFILTER_SPAM"
        finally:
            server.stop()


def test_an_inherited_socket_that_no_option_names_is_an_error(model, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(AssertionError) as error:
        activate_server(monkeypatch, [listener])
    assert "matches none of --listen" in str(error.value)
