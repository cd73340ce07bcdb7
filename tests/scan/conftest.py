import os
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from tests.cyrus import Cyrus
from tests.dovecot import PASSWORD, Dovecot
from tests.scan.mailbox_fixtures import ImapFixture, MaildirFixture, MboxFixture


@pytest.fixture(autouse=True)
def tmp_path(empty_home, monkeypatch):
    """In memory where possible, since a scan spends most of its time waiting for the disk."""
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    ) as path:
        monkeypatch.setenv("SPAMFILTER_STATE", f"{path}/state")
        yield Path(path).resolve()


@pytest.fixture(scope="session")
def server():
    with Dovecot() as server:
        yield server


@pytest.fixture(scope="session")
def cyrus_server():
    with Cyrus() as server:
        yield server


@pytest.fixture
def maildir(tmp_path, model):
    return MaildirFixture(tmp_path)


@pytest.fixture
def mbox(tmp_path, model):
    return MboxFixture(tmp_path)


@pytest.fixture
def create_account(model, monkeypatch):
    """Return a function that creates an account on `server`."""
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
    accounts = []

    def create(server):
        accounts.append(ImapFixture(server, uuid.uuid4().hex))
        return accounts[-1]

    yield create
    for mailbox_fixture in accounts:
        mailbox_fixture.client.socket().close()


@pytest.fixture
def imap(server, create_account):
    return create_account(server)


@pytest.fixture
def cyrus(cyrus_server, create_account):
    return create_account(cyrus_server)


@pytest.fixture(params=["maildir", "mbox", "imap"])
def mailbox_fixture(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["maildir", "mbox"])
def local_mailbox(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that advances this process's clock by `seconds`."""

    def advance(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return advance


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "config.toml").write_text(text)
        monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))

    return write
