import contextlib
import os
import re
import smtplib
import socket
import subprocess
import tempfile
import time

import pytest

from scripts.benchmarks.postfix import Postfix
from tests.conftest import PROGRAM, require_program
from tests.dovecot import PASSWORD


def wait_until(condition):
    """Return the first true value that `condition` gives."""
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "condition() was still false after 30 seconds"
        time.sleep(0.02)
    return value


class Server:
    """`spamfilter serve`, on a free loopback port unless the options name a socket."""

    def __init__(
        self, *options, program=(PROGRAM,), listen=("--listen", "127.0.0.1:0"), **popen_options
    ):
        self.on_tcp = "--socket" not in options
        listen = listen if self.on_tcp else []
        command = [*program, "serve", "--workers", "1", *listen, *map(str, options)]
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(command, stderr=self._log, **popen_options)
        listeners = 1 + ("--milter" in options) + ("--metrics" in options)
        wait_until(
            lambda: len(self._parse_addresses()) == listeners or self.process.poll() is not None
        )
        assert self.process.poll() is None, self.log
        self.address = self._parse_addresses()[""]
        self.milter = self._parse_addresses().get(" as a milter")
        self.metrics = self._parse_addresses().get(" for Prometheus")
        self.port = int(self.address.partition(":")[2]) if self.on_tcp else None

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def _parse_addresses(self):
        return dict(re.findall(r"Listening(.*) on (.*)\n", self.log))

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def send_request(self, data):
        with self.connect() as client:
            return finish_request(client, data)

    def run_spamc(self, *options, stdin=b"", status=0):
        address = ["-d", "127.0.0.1", "-p", str(self.port)] if self.on_tcp else ["-U", self.address]
        command = [
            require_program("spamc"),
            *address,
            "--log-to-stderr",
            "--timeout",
            "30",
            *options,
        ]
        result = subprocess.run(command, input=stdin, capture_output=True)
        assert result.returncode == status, result.stderr
        return result.stdout

    def stop(self):
        self.process.terminate()
        self.process.wait(30)
        assert "Traceback" not in self.log, self.log
        return self.process.returncode


def build_request(verb, message, *headers, version="1.5"):
    lines = [f"{verb} SPAMC/{version}", *headers, f"Content-length: {len(message)}", "", ""]
    return "\r\n".join(lines).encode() + message


def finish_request(client, data):
    """Send the rest of a request, and return the reply."""
    client.sendall(data)
    client.shutdown(socket.SHUT_WR)
    return client.makefile("rb").read()


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(*options):
            server = Server(*options)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture(scope="session")
def server(trained_once, tmp_path_factory):
    """One server for all tests that change nothing."""
    config = tmp_path_factory.mktemp("spamd") / "config.toml"
    config.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPAMFILTER_CONFIG", str(config))
        server = Server("--model", trained_once)
    yield server
    assert server.stop() == 0


@pytest.fixture
def users(tmp_path):
    (tmp_path / "users").mkdir()
    return tmp_path / "users"


@pytest.fixture
def config(tmp_path, monkeypatch):
    """An empty config file that is in force."""
    path = tmp_path / "config.toml"
    path.touch()
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(path))
    return path


def list_workers(server):
    output = subprocess.check_output([require_program("pgrep"), "-P", str(server.process.pid)])
    return list(map(int, output.split()))


def create_postfix(*settings):
    require_program("postconf")
    if os.geteuid():
        pytest.skip("Postfix runs only as root")
    return Postfix(*settings)


def submit_message(postfix, raw, *recipients, login=None):
    with smtplib.SMTP("127.0.0.1", postfix.port, "sender.example", timeout=30) as client:
        if login:
            client.login(login, PASSWORD)
        client.sendmail(login or "a@sender.example", recipients, raw.replace(b"\n", b"\r\n"))
