"""Whole accounts, on disk and on a real IMAP server."""

import os
from datetime import UTC, datetime

import pytest

from spamfilter.config import MailboxConfig
from spamfilter.errors import InputError
from spamfilter.readers.accounts import count_unread_messages, list_folders, read_newest_first
from tests.dovecot import PASSWORD, Dovecot
from tests.readers.support import (
    build_mbox,
    build_message,
    get_subjects,
    read,
    read_labels,
    write_files,
)

FLAGGED = """namespace inbox {
  inbox = yes
  mailbox Odd {
    special_use = \\Junk
  }
  mailbox Everything {
    special_use = \\All
  }
}"""
# An upper-case letter stands for a message that has been read.
FOLDERS = {"INBOX": "AuBCv", "Junk": "d", "Trash": "e", "Bulk": "f"}


@pytest.fixture(scope="module")
def server():
    with Dovecot(FLAGGED) as running:
        yield running


@pytest.fixture
def account(server, monkeypatch, tmp_path):
    """Fills a new user's folders, each with a message for each letter, and gives the address."""
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)

    def fill_account(folders):
        with server.connect(tmp_path.name) as client:
            for folder, words in folders.items():
                if folder != "INBOX":
                    client.create_folder(folder)
                for word in words:
                    message = build_message(word, f"Message-ID: <{word}@example.org>\n")
                    flags = [rb"\Seen"] * word.isupper()
                    client.append(folder, message, flags, datetime(2026, 1, 5, tzinfo=UTC))
        return f"imap://{tmp_path.name}@127.0.0.1:{server.port}"

    return fill_account


def test_an_account_is_labelled_and_each_message_fetched_once(account, server, tmp_path):
    folders = {"INBOX": "a", "Odd": "b", "Trash": "c", "Work": "ad", "Phishing": "e"}
    url = account(folders | {"Everything": "abcdef"})
    assert read_labels(url, labelled=True) == {"a": "ham", "b": "spam", "d": "ham", "f": "ham"}
    with server.connect(tmp_path.name) as client:
        for folder in (*folders, "Everything"):
            client.select_folder(folder)
            assert client.search("SEEN") == []


def test_an_account_without_junk_asks_for_labels(account):
    url = account({"INBOX": "a"})
    for path in url, f"{url}/INBOX":
        with pytest.raises(InputError, match="--ham"):
            read(path, labelled=True)


def test_an_address_names_a_message_by_its_uid(account, server, tmp_path):
    url = account({"INBOX": "abc", "Work": "de", "Work:1": "f", "100%41": "g"})
    with server.connect(tmp_path.name) as client:
        client.select_folder("INBOX")
        client.delete_messages([1])
        client.expunge()
    assert [item.position for item in read(url)[0]] == [2, 3]
    assert read_labels(f"{url}/INBOX:3", label="spam") == {"c": "spam"}
    assert read_labels(f"{url}/Work:1") == {"f": None}
    (item,), _ = read(f"{url}/100%2541")
    assert read_labels(f"{item.source}:{item.position}") == {"g": None}
    items, (skip,) = read(f"{url}/INBOX:1")
    assert not items and skip.failed


def test_a_message_that_the_server_cannot_read_stops_nothing(account, server, tmp_path):
    url = account({"INBOX": "abc", "Junk": "d"})
    files = (server.get_home(tmp_path.name) / "Maildir").glob("[cn]*/*")
    next(file for file in files if b"Subject: b" in file.read_bytes()).chmod(0)
    items, (skip,) = read(url, labelled=True)
    assert sorted(get_subjects(items)) == ["a", "c", "d"]
    assert skip.failed and skip.source == f"{url}/INBOX:2"


@pytest.fixture(params=["imap", "maildir", "side by side", "mbox"])
def mailbox(request, tmp_path):
    if request.param == "imap":
        return MailboxConfig(request.getfixturevalue("account")(FOLDERS))
    for name, words in FOLDERS.items():
        if request.param == "mbox":
            messages = (build_message(word, "Status: RO\n" * word.isupper()) for word in words)
            write_files(tmp_path, {name: build_mbox(*messages)})
            continue
        if request.param == "maildir":
            name = "." if name == "INBOX" else f".{name}"
        for time, word in enumerate(words):
            file = f"cur/{9 - time}:2,{'S' * word.isupper()}"
            write_files(tmp_path / name, {file: build_message(word), "new/": b""})
            os.utime(tmp_path / name / file, (time, time))
    return MailboxConfig(str(tmp_path / "INBOX" if request.param == "side by side" else tmp_path))


def test_folders_and_their_newest_mail(mailbox):
    def read_newest(*bounds):
        batches = read_newest_first(mailbox, [folders["INBOX"], folders["Junk"]], *bounds)
        items = [item for batch in batches for item in batch.read()]
        return list(zip(get_subjects(items), (item.label for item in items), strict=True))

    folders = {folder.name: folder for folder in list_folders(mailbox)}
    assert {name: (folder.role, folder.label) for name, folder in folders.items()} == {
        "INBOX": ("inbox", "ham"),
        "Junk": ("junk", "spam"),
        "Trash": ("trash", None),
        "Bulk": ("unclear", None),
    }
    assert read_newest() == [("C", "ham"), ("B", "ham"), ("A", "ham"), ("d", "spam")]
    assert read_newest(1, 2) == [("B", "ham")]
    assert count_unread_messages(mailbox, folders["INBOX"]) == 2


def test_unread_inbox_mail_does_not_return_through_all_mail(account):
    mailbox = MailboxConfig(account({"INBOX": "Ab", "Everything": "Abc"}))
    batches = read_newest_first(mailbox, list_folders(mailbox))
    assert get_subjects(item for batch in batches for item in batch.read()) == ["A", "c"]
