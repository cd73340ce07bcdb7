"""Which mail gets which label. A tree gives the same answer on disk and in an archive."""

import pytest

from spamfilter.config import load_config
from spamfilter.errors import InputError
from tests.conftest import run_command
from tests.readers.support import (
    build_emlx,
    build_mbox,
    build_message,
    build_tar,
    build_zip,
    read,
    read_labels,
    write_files,
)


def build_maildir(**folders):
    files = {}
    for word, folder in folders.items():
        files |= {f"{folder}cur/1700000000.{word}:2,S": build_message(word), f"{folder}new/": b""}
    return files


def build_takeout(**labelled):
    messages = (
        build_message(word, f"X-Gmail-Labels: {names}\n") for word, names in labelled.items()
    )
    return build_mbox(*messages, envelope=b"From 127708506@xxx Tue Aug 05 08:00:23 +0000 2008\n")


MAILDIR = build_maildir(
    a="", b=".Junk/", c=".Trash/", d=".Entw&APw-rfe/", e=".Sent/", f=".Spam-maybe/"
)
TAKEOUT = build_takeout(
    a="Inbox,Opened",
    b="Unread,\n Spam",
    c="=?UTF-8?B?0KHQv9Cw0Lw=?=",
    d="Papierkorb,Geöffnet",
    e="Drafts",
    f="Chat",
    h="Inbox,Work/Spam",
    i="Bulk",
    g='"Eggs,Bin,Ham",Archived',
)


@pytest.fixture(params=["folder", "tar", "zip"])
def tree(request, tmp_path):
    def build(files, name="export"):
        if request.param == "folder":
            return write_files(tmp_path / name, files)
        pack, suffix = (build_tar, "tgz") if request.param == "tar" else (build_zip, "zip")
        inside = {f"{name}/{path}": content for path, content in files.items()}
        return write_files(tmp_path, {f"{name}.{suffix}": pack(inside)}) / f"{name}.{suffix}"

    return build


@pytest.mark.parametrize(
    ("ham", "spam"),
    [("ham", "spam"), ("HAM", "Spam"), ("easy_ham_2", "spam-1"), ("x/Not Spam", "x/Junk E-mail")],
)
def test_folders_named_for_their_class(tree, ham, spam):
    path = tree(
        {f"{ham}/2024/1.eml": build_message("a"), f"{spam}/box": build_mbox(build_message("b"))},
        "spam",
    )
    assert read_labels(path, labelled=True) == {"a": "ham", "b": "spam"}
    items, _ = read(path, labelled=True)
    assert all(item.folder.endswith(ham if item.label == "ham" else spam) for item in items)


def test_a_maildir_with_junk(tree):
    path = tree(MAILDIR)
    assert read_labels(path, labelled=True) == {"a": "ham", "b": "spam", "e": "ham"}
    assert set(read_labels(path)) == set("abcdef")


def test_junk_inside_a_ham_path_is_excluded_and_counted(tree):
    path = tree(MAILDIR)
    assert read_labels(path, label="ham") == {"a": "ham", "e": "ham"}
    assert len(read(path, label="ham")[1]) == 4
    assert read_labels(path, label="spam") == {"a": "spam", "b": "spam", "f": "spam"}


def test_the_folder_that_the_user_names_is_obeyed(tree):
    assert read_labels(tree(build_maildir(a=""), "Trash"), label="ham") == {"a": "ham"}


def test_mbox_files_as_folders(tree):
    names = {"a": "Inbox", "b": "Junk", "c": "Trash", "d": "Trash.sbd/Old", "e": "Work.sbd/Plans"}
    path = tree({name: build_mbox(build_message(word)) for word, name in names.items()})
    assert read_labels(path, labelled=True) == {"a": "ham", "b": "spam", "e": "ham"}
    assert read_labels(path, label="ham") == {"a": "ham", "e": "ham"}


def test_apple_bundles_as_folders(tree):
    files = {"INBOX.mbox/A1/Data/Messages/1.emlx": build_emlx(build_message("a"))}
    items, _ = read(tree(files | {"Junk.mbox/mbox": build_mbox(build_message("b"))}), labelled=True)
    folders = {item.label: item.folder.rpartition("/")[2] for item in items}
    assert folders == {"ham": "INBOX.mbox", "spam": "Junk.mbox"}


@pytest.mark.parametrize(
    "files",
    [
        {"1.eml": build_message("a")},
        build_maildir(a="", b=".Work/"),
        {
            "ham/1.eml": build_message("a"),
            "spam/1.eml": build_message("b"),
            "unsorted/1.eml": build_message("c"),
        },
    ],
)
def test_an_unclear_tree_asks_for_labels(tree, files):
    with pytest.raises(InputError, match="--ham or --spam"):
        read(tree(files), labelled=True)


def test_a_path_named_for_its_class(tree, tmp_path):
    assert read_labels(tree({"1.eml": build_message("a")}, "spam"), labelled=True) == {"a": "spam"}
    write_files(
        tmp_path,
        {"ham.mbox": build_mbox(build_message("a")), "Inbox": build_mbox(build_message("a"))},
    )
    assert read_labels(tmp_path / "ham.mbox", labelled=True) == {"a": "ham"}
    with pytest.raises(InputError, match="--ham or --spam"):
        read(tmp_path / "Inbox", labelled=True)


def test_takeout(tree):
    name = "Takeout/Mail/All mail Including Spam and Trash.mbox"
    path = tree({name: TAKEOUT, "Takeout/archive_browser.html": b"<html>"})
    assert read_labels(path, labelled=True) == {"a": "ham", "b": "spam", "c": "spam", "g": "ham"}
    assert read_labels(path, label="ham") == {"a": "ham", "g": "ham"}
    assert len(read_labels(path)) == 9


def test_a_forged_gmail_label_does_not_overrule_the_folder(tree):
    path = tree({"Inbox": b"", "Junk": build_mbox(build_message("a", "X-Gmail-Labels: Inbox\n"))})
    assert read_labels(path, labelled=True) == {"a": "spam"}


@pytest.mark.parametrize("fields", ["", "X-GM-THRID: 1\nX-Gmail-Labels: Inbox\n"])
def test_junk_is_spam_even_with_gmails_envelope(tree, fields):
    envelope = b"From 1@xxx Tue Aug 05 08:00:23 +0000 2008\n"
    junk, trash = envelope + fields.encode() + build_message("a"), envelope + build_message("b")
    path = tree({"Inbox": b"", "Junk": junk, "Trash": trash})
    assert read_labels(path, labelled=True) == {"a": "spam"}


def test_a_corpus_with_an_index_is_read_once(tree):
    index = b"spam data/2\r\n\r\nHam data/1\r\n"
    path = tree(
        {
            "data/1": build_message("a"),
            "data/2": build_message("b"),
            "index": index,
            "readme.txt": b"Hello",
        }
    )
    assert read_labels(path, labelled=True) == {"a": "ham", "b": "spam"}
    assert read_labels(path) == {"a": None, "b": None}


def test_an_index_gives_the_order_and_reports_what_is_missing(tmp_path):
    index = b"spam ../data/b c\nham ../data/gone\nham ../data/a\nhma ../data/a\n"
    write_files(
        tmp_path, {"data/a": b"plain", "data/b c": build_message("b"), "full/train.list": index}
    )
    items, skipped = read(tmp_path / "full/train.list", labelled=True)
    assert [(item.label, item.raw) for item in items] == [
        ("spam", build_message("b")),
        ("ham", b"plain"),
    ]
    assert [skip.failed for skip in skipped] == [True, True]
    assert "line 4" in skipped[1].reason


def test_plain_text_corpora(tree):
    files = {
        "enron1/ham/0001.txt": b"no header at all",
        "enron1/Summary.txt": b"Legitimate\n----------\n",
        "bare/part1/3-1msg1.txt": b"Subject: a\n\nwords",
        "bare/part1/spmsga1.txt": b"Subject: b\n\nwords",
        "texts.csv": b"label,text\nspam,win\n",
        "contacts.csv": b"name,email\nAda,ada@example.org\n",
    }
    items, _ = read(tree(files, "enron-spam"), labelled=True)
    assert {item.source.rpartition("/")[2]: item.label for item in items} == {
        "0001.txt": "ham",
        "3-1msg1.txt": "ham",
        "spmsga1.txt": "spam",
        "texts.csv": "spam",
    }


@pytest.mark.parametrize("top", ["", "backup/Maildir/"])
def test_folders_get_labels_by_their_roles(tree, top):
    folders = {"a": "", "b": ".Junk/", "c": ".Junk.False positives/", "d": ".istenmeyen/"}
    folders |= {"e": ".Bulk/", "f": ".Work.Spam/", "g": ".Poubelle/", "h": ".All Mail/"}
    path = tree(build_maildir(**{word: top + folder for word, folder in folders.items()}))
    assert read_labels(path, labelled=True) == {"a": "ham", "b": "spam", "c": "ham", "d": "spam"}


def test_each_account_of_a_thunderbird_profile(tree):
    names = {"a": "y.org/INBOX", "b": "y.org/Bulk", "c": "y.org/Trash-1", "d": "g.org/INBOX-1"}
    names |= {"e": "g.org/[Gmail].sbd/Spam", "f": "g.org/Bulk", "g": "g.org/Work.sbd/Spam"}
    names |= {"h": "g.org/[Gmail].sbd/All Mail"}
    path = tree(
        {f"ImapMail/{name}": build_mbox(build_message(word)) for word, name in names.items()}
    )
    expected = {"a": "ham", "b": "spam", "d": "ham", "e": "spam", "h": "ham"}
    assert read_labels(path, labelled=True) == expected


def test_a_class_folder_labels_an_account_inside_it(tree):
    path = tree(
        {
            "ham/Inbox": build_mbox(build_message("a")),
            "spam/old/Inbox": build_mbox(build_message("b")),
        }
    )
    assert read_labels(path, labelled=True) == {"a": "ham", "b": "spam"}


def test_the_config_file_can_assign_roles(tmp_path, monkeypatch):
    path = write_files(tmp_path / "Mail", build_maildir(a="", b=".Ads/", c=".Bulk/", d=".Lists/"))
    settings = 'path = "Mail"\nspam = ["Ads"]\nham = ["Bulk"]\nignore = ["lists"]'
    (tmp_path / "config.toml").write_text(f"[[mailbox]]\n{settings}")
    mailboxes = load_config(str(tmp_path / "config.toml")).mailboxes
    labels = read_labels(path, labelled=True, mailboxes=mailboxes)
    assert labels == {"a": "ham", "b": "spam", "c": "ham"}
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    assert b"2 ham and 1 spam" in run_command("train", path).stdout
    assert read_labels(path, labelled=True)["c"] == "spam"
