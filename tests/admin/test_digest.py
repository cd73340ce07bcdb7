"""`spamfilter digest`."""

import email
import email.policy
import mailbox
import os
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from spamfilter.admin.digest import MAX_DELIVERED_ENTRIES, DigestEntry, format_message
from spamfilter.engine import FilterEngine
from spamfilter.mail.identity import compute_identity
from tests.admin.conftest import HAM, SPAM, add_messages, read_rows
from tests.conftest import run_command

TEMPLATE_TAGS = {
    "html",
    "head",
    "meta",
    "title",
    "body",
    "div",
    "h1",
    "p",
    "b",
    "bdi",
    "br",
    "span",
}


@pytest.fixture
def scanned_maildir(model, tmp_path):
    """A scan has moved three spam to a folder that no config file or name identifies as Junk."""
    root = tmp_path / "Maildir"
    add_messages(root, HAM[:2])
    add_messages(root, SPAM[:3], read=False)
    run_command("scan", root, "--junk", "Basket")
    assert len(list(root.glob(".Basket/new/*"))) == 3
    return root


def parse_bodies(raw):
    message = email.message_from_bytes(raw, policy=email.policy.default)
    return [message.get_body([subtype]).get_content() for subtype in ("plain", "html")]


def format_entry(sender, subject, count=1):
    return format_message([DigestEntry(False, 5.0, 0, sender, subject, "why", "", b"")] * count)


def test_listing_is_least_certain_first_and_changes_nothing(scanned_maildir):
    rows = read_rows("digest")
    assert len(rows) == 3 and rows == sorted(rows, key=lambda row: row["score"])
    assert all(row["from"] and row["subject"] and "your spam (" in row["why"] for row in rows)
    assert all(os.path.exists(row["message"]) for row in rows)
    assert read_rows("digest") == rows


def test_each_message_is_delivered_in_one_digest(scanned_maildir):
    subjects = [row["subject"] for row in read_rows("digest")]
    for _ in range(2):
        process = run_command("digest", "--deliver")
        assert (process.stdout, process.stderr) == (b"", b"")
    (path,) = scanned_maildir.glob("new/*")
    text, page = parse_bodies(path.read_bytes())
    assert all(subject in text and subject in LexborHTMLParser(page).text() for subject in subjects)
    add_messages(scanned_maildir, SPAM[3:4], read=False)
    run_command("scan", scanned_maildir, "--junk", "Basket")
    assert (len(read_rows("digest")), len(read_rows("digest", "--days", 1))) == (1, 4)


def test_rescued_mail_is_omitted_and_purged_mail_is_not(scanned_maildir):
    rescued, purged, _ = scanned_maildir.glob(".Basket/new/*")
    rescued.rename(scanned_maildir / "cur" / f"{rescued.name.partition(':')[0]}:2,S")
    run_command("scan", scanned_maildir, "--junk", "Basket")
    purged.unlink()
    assert sorted("no longer in Junk" in row["why"] for row in read_rows("digest")) == [False, True]


def test_digest_is_never_moved_or_trained_but_a_forgery_is(scanned_maildir):
    run_command("digest", "--deliver")
    (path,) = scanned_maildir.glob("new/*")
    raw = path.read_bytes()
    forgery = raw.partition(b"\n\n")[0] + b"\n\n" + SPAM[5].partition(b"\n\n")[2]
    add_messages(scanned_maildir, [forgery], read=False)
    run_command("block", "digest@spamfilter.invalid")
    run_command("scan", scanned_maildir, "--junk", "Basket")
    assert list(scanned_maildir.glob("new/*")) == [path]
    path.rename(scanned_maildir / ".Basket/cur" / f"{path.name}:2,S")
    run_command("scan", scanned_maildir, "--junk", "Basket")
    run_command("train", "--spam", scanned_maildir / ".Basket")
    with FilterEngine() as spam_filter:
        assert not spam_filter.get_labels([compute_identity(raw)])


def test_every_user_gets_their_own_digest_of_mail_filed_at_delivery(model, tmp_path):
    tagged = [run_command("filter", stdin=raw).stdout for raw in SPAM[:3]]
    for user, junk in {"ann": tagged, "bob": [tagged[2], SPAM[4]], "cy": []}.items():
        add_messages(tmp_path / f"vmail/{user}", [])
        paths = add_messages(tmp_path / f"vmail/{user}/.Junk", junk)
        if user == "ann":
            os.utime(paths[0], (0, time.time() - 40 * 24 * 3600))
    (tmp_path / "vmail/broken").mkdir()
    process = run_command("digest", tmp_path / "vmail/{user}", "--deliver", status=1)
    assert b"broken" in process.stderr
    counts = {
        path.parts[-3]: re.search(rb"Subject: Spam digest: (\d+)", path.read_bytes())[1]
        for path in tmp_path.glob("vmail/*/new/*")
    }
    assert counts == {"ann": b"2", "bob": b"1"}


def test_delivery_to_mbox(model, tmp_path):
    (path := tmp_path / "inbox").write_bytes(b"From a Mon Jan  5 10:00:00 2026\n" + SPAM[0])
    run_command("scan", path, "--junk", "Junk")
    run_command("digest", "--deliver")
    run_command("scan", path, "--junk", "Junk")
    box = mailbox.mbox(path)
    assert [message["Subject"] for message in box] == ["Spam digest: 1 message moved to Junk"]
    box.close()


def test_links_from_mail_are_disarmed():
    subject = "Go to https://evil.example/x or www.evil.example or evil.example, for $3.50"
    for body in parse_bodies(format_entry("bank.example <a@b.example>", subject)):
        assert "Go to [link] or [link] or evil[.]example, for $3.50" in body
        assert "bank[.]example" in body and "a@b.example" in body


def test_long_digest_is_truncated():
    text, _ = parse_bodies(format_entry("a@b.example", "offer", MAX_DELIVERED_ENTRIES + 7))
    assert text.count("offer") == MAX_DELIVERED_ENTRIES and "7 more" in text


FRAGMENTS = ["<img src=x>", "<a href='//x'>", "</bdi>", "\r\n\r\n", "\u202e", "\x1b[2J", "\udc80"]
TEXTS = st.lists(st.sampled_from([*FRAGMENTS, "http://", "a@b.c"]) | st.text()).map("".join)


@given(TEXTS, TEXTS)
def test_text_from_mail_stays_text(sender, subject):
    raw = format_entry(sender, subject)
    text, page = parse_bodies(raw)
    assert raw.isascii() and len(text.splitlines()) == 5
    assert all(line.isprintable() and "http://" not in line for line in (text + page).splitlines())
    assert {node.tag for node in LexborHTMLParser(page).css("*")} == TEMPLATE_TAGS
