import os

import pytest

from spamfilter.mailboxes.discovery import find_local_folders
from tests.readers.support import build_mbox, build_message, write_files

MBOX = build_mbox(build_message("a"))


def build_maildirs(*names):
    return {f"{name}/{part}/": b"" for name in names for part in ("cur", "new")}


@pytest.mark.parametrize(
    ("files", "path", "expected"),
    [
        (build_maildirs("M", "M/.Junk", "M/a/b/c/Old"), "M", ["INBOX", "Junk", "a/b/c/Old"]),
        (build_maildirs("M", "M/.Junk", "M/.Lists"), "M/.Lists", ["INBOX", "Junk", "Lists"]),
        (build_maildirs("INBOX", "[Gmail]/Spam", "a/b/c"), "INBOX", ["INBOX", "[Gmail]/Spam"]),
        (
            {"Inbox": MBOX, "Inbox.msf": b"", "Inbox.sbd/A": MBOX, "Junk": b"", "src/x": MBOX},
            "Inbox",
            ["INBOX", "Inbox/A", "Junk"],
        ),
        (
            {"mail/in": MBOX, "mail/a/b.mbox": MBOX, "mail/.imap/c": MBOX, "mail/d.eml": MBOX},
            "mail/in",
            ["INBOX", "a/b"],
        ),
        (
            {"All/a/Junk": MBOX, "All/text": b"Hello", **build_maildirs("All/b")},
            "All",
            ["a/Junk", "b"],
        ),
    ],
)
def test_layouts(tmp_path, files, path, expected):
    write_files(tmp_path, files)
    assert sorted(find_local_folders(str(tmp_path / path)).values()) == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_another_users_mbox_in_the_same_directory_is_no_folder(tmp_path):
    write_files(tmp_path, {"sam": MBOX, "ada": MBOX})
    os.chown(tmp_path / "ada", 12345, 12345)
    assert list(find_local_folders(str(tmp_path / "sam")).values()) == ["INBOX"]
