"""`spamfilter review`."""

import shlex

import pytest

from spamfilter.admin.review import Candidate, get_pattern
from spamfilter.config import MailboxConfig, load_config
from spamfilter.engine import FilterEngine
from spamfilter.mail.identity import compute_identity
from spamfilter.model.history import SenderInfo
from spamfilter.verdict import StoredLabel
from tests.admin.conftest import SPAM, add_messages, read_rows, spawn_terminal, wait_for_exit
from tests.conftest import run_command
from tests.dovecot import PASSWORD

HOSTILE = b"From: \x1b[2Jx@example.net\nSubject: =?utf-8?q?=1B]0;owned=07?=\n\n\x1b[31m words\n"
NEWSLETTERS = [
    b"From: news@letter.example\nSubject: Issue %d\n\nnumber %d\n" % (n, n) for n in range(7)
]
POSTS = [
    b"From: %b@example.net\nList-Id: <talk.example.net>\nList-Post: <mailto:talk@example.net>\n"
    b"Subject: Post by %b\n\nhello\n" % (name, name)
    for name in (b"ann", b"bob")
]


@pytest.fixture
def unsure_maildir(model, tmp_path, monkeypatch):
    """An inbox with two groups, under thresholds that make every verdict unsure."""
    (tmp_path / "config.toml").write_text("[cutoffs]\nham = 1e-30\nspam = 0.999999999999999\n")
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    add_messages(tmp_path / "Maildir", POSTS + NEWSLETTERS)
    add_messages(tmp_path / "Maildir/.Junk", [])
    return tmp_path / "Maildir"


def press_keys(mailbox, *steps):
    """Wait for each step's text and the next prompt, and press its key. Return the output."""
    child = spawn_terminal("review", mailbox)
    for expected, key in steps:
        child.expect(f"{expected}(?s:.*)(quit|y/N)")
        child.send(key)
    return wait_for_exit(child)


def get_labels(raws):
    with FilterEngine() as spam_filter:
        labels = spam_filter.get_labels(map(compute_identity, raws))
    return [labels.get(compute_identity(raw)) for raw in raws]


def test_excluded_mail_is_listed_by_the_command_that_train_prints(maildir):
    (mislabeled,) = add_messages(maildir / ".Archive", SPAM[-2:-1])
    add_messages(maildir / ".Junk", SPAM[25:-2])
    output = run_command("train", maildir).stderr.decode()
    arguments = shlex.split(output.partition("spamfilter review")[2].splitlines()[0])
    rows = read_rows("review", *arguments)
    (row,) = (row for row in rows if row["source"] == str(mislabeled))
    assert row["why"] == "looks misfiled" and row["probability"] > 0.5
    assert row.keys() >= {"position", "verdict", "score", "from", "subject"}
    junk_rows = [row for row in rows if row["why"] == "least certain in Junk"]
    assert len(junk_rows) == 10
    assert "1.000" not in run_command("review", *arguments).stdout.decode()


def test_archive_is_not_modified_and_undo_reverses_its_review(model, tmp_path):
    raw = SPAM[0].replace(b"Subject:", b"Subject: Fwd:")
    (directory := tmp_path / "ham").mkdir()
    (path := directory / "archive.mbox").write_bytes(b"From a Mon Jan  5 10:00:00 2026\n" + raw)
    run_command("train", "--ham", directory)
    (row,) = read_rows("review", path)
    assert (row["why"], row["position"]) == ("looks misfiled", 1)
    original = path.read_bytes()
    assert "1 spam and 0 ham" in press_keys(path, ("1 of 1", "s"))
    assert (read_rows("review", directory), path.read_bytes()) == ([], original)
    run_command("undo", "--yes")
    assert get_labels([raw])[0][:2] == ("ham", False)


def test_keys_train_and_move_over_imap(server, model, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
    with FilterEngine() as spam_filter, server.connect() as client:
        spam_filter.forget(SPAM[-1])
        client.select_folder("INBOX")
        client.delete_messages(client.search()[:-1])
        client.delete_folder("Archive")
    steps = [("1 of .*in INBOX", "s"), ("2 of", "h"), ("3 of", "q")]
    output = press_keys(server.url, *steps)
    assert "1 message moved to Unwanted" in output and "moved to INBOX" in output
    run_command("scan", server.url, "--junk", "Unwanted")
    with server.connect() as client:
        client.select_folder("INBOX", readonly=True)
        rescued = client.fetch(client.search()[-1:], ["BODY.PEEK[]"]).popitem()[1][b"BODY[]"]
    assert get_labels([rescued, SPAM[-1]]) == [StoredLabel("ham", True), StoredLabel("spam", True)]


def test_listing_groups_by_sender_or_list(unsure_maildir):
    groups = [row["group"] for row in read_rows("review", unsure_maildir)]
    assert groups == ["news@letter.example"] * 7 + ["<talk.example.net>"] * 2
    assert len(run_command("review", unsure_maildir).stdout.splitlines()) == 3


def test_back_key_drops_a_decision_and_each_splits_a_group(unsure_maildir):
    steps = [("1 of 2", "x"), ("2 of 2", "b"), ("1 of 2", " "), ("2 of 2", "e")]
    press_keys(unsure_maildir, *steps, ("2 of 3.*\n.*bob", "s"), ("3 of 3.*\n.*ann", "a"))
    assert get_labels([*POSTS, NEWSLETTERS[0]]) == [
        ("ham", True, False),
        ("spam", True, False),
        None,
    ]
    assert (load_config().allow, load_config().block) == (("ann@example.net",), ())


def test_block_moves_a_group_and_one_undo_reverses_the_review(unsure_maildir):
    press_keys(unsure_maildir, ("6 more from news@letter.example", "x"), ("2 of 2", "h"))
    assert load_config().block == ("news@letter.example",)
    assert len(list(unsure_maildir.glob(".Junk/*/*"))) == 7
    run_command("undo", "--yes")
    assert not list(unsure_maildir.glob(".Junk/*/*")) and not any(get_labels(POSTS + NEWSLETTERS))


def test_blocking_a_sender_of_ham_needs_confirmation(unsure_maildir):
    with FilterEngine() as spam_filter:
        spam_filter.learn_many([(NEWSLETTERS[0] + b"older\n", "ham")], correction=False)
    press_keys(unsure_maildir, ("1 of 2", "x"), ("kept 1 other message", "n"), ("1 of 2", "q"))
    assert load_config().block == ()


def test_ctrl_c_applies_earlier_decisions(unsure_maildir):
    assert "7 spam" in press_keys(unsure_maildir, ("1 of 2", "s"), ("2 of 2", "\x03"))


@pytest.mark.parametrize(
    "address", ["*@example.org", "a?@example.org", "@example.org", "a.org", ""]
)
def test_sender_cannot_widen_its_pattern(address):
    assert (
        get_pattern([Candidate(MailboxConfig(""), "", b"", b"", sender=SenderInfo(address))]) == ""
    )


@pytest.mark.parametrize("options", [[], ["--format", "table"]])
def test_text_from_mail_stays_text(model, tmp_path, options):
    add_messages(tmp_path / "Maildir", [])
    add_messages(tmp_path / "Maildir/.Junk", [HOSTILE])
    child = spawn_terminal("review", tmp_path / "Maildir", *options)
    if not options:
        child.expect("quit")
        child.send("q")
    output = wait_for_exit(child)
    assert "owned" in output
    assert not [code for code in ("\x1b[2J", "\x1b]0", "\x07", "\x1b[31m") if code in output]
