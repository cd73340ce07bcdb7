"""What each of an account's folders means."""

import pytest

from spamfilter.mailboxes.folder_roles import assign_roles

EXPECTED = {
    "inbox": ["INBOX", "INBOX-1", "Posteingang"],
    "junk": [
        *("[Gmail]/Spam", "INBOX.Junk", ".Junk", "Junk-1", "Junk/2024", "Inde\u0301sirables"),
        *("&j,dg0TDhMPww6w-", "İstenmeyen", "nevyziadana posta", "垃圾電郵", "Junk-E-Mail"),
    ],
    "trash": [
        *("Itens Eliminados", "Slettede elementer", "Poubelle", "Recycle Bin", "Kôš", "Trash-1"),
        *(".Trash.Junk", "Trash/Not spam", "Gel&APY-schte Elemente", "ÇÖP KUTUSU"),
    ],
    "drafts": ["Drafts-1", "Entw&APw-rfe"],
    "sent": ["Gesendete Elemente", "Sent/2023", "[Google Mail]/Gesendet"],
    "all": ["[Gmail]/All Mail"],
    "virtual": ["[Gmail]/Starred", "Virtual.Flagged"],
    "unclear": [
        *("Phishing", "Quarantäne", "Unsure", "Bulk", "Work/Spam", "old-spam", "Junk/Keep"),
        "Quarantine/2024",
    ],
    "ordinary": [
        *("Archive", "INBOX.Work", "Lists.spamassassin", "R&D-", "Not Spam", "Scampi"),
        ".Junk.False positives",
    ],
}


@pytest.mark.parametrize(("meaning", "names"), EXPECTED.items())
def test_names_beside_a_real_junk_folder(meaning, names):
    for name in names:
        assert assign_roles(["INBOX", "Junk", name])[name] == meaning, name


def test_bulk_is_junk_only_in_the_absence_of_another():
    assert assign_roles(["Inbox", "Bulk", "Work/Spam"])["Bulk"] == "junk"
    assert assign_roles(["Inbox", "Bulk", "Odd"], {"Odd": [rb"\Junk"]})["Bulk"] == "unclear"


def test_flags_come_before_names_and_reach_subfolders():
    flags = {"Bin": [rb"\HasChildren", rb"\Junk"], "Odd": [rb"\Trash"], "Any": [rb"\All"]}
    found = assign_roles([*flags, "Odd/Work"], flags)
    assert list(found.values()) == ["junk", "trash", "all", "trash"]


def test_each_account_in_a_tree_stands_alone():
    found = assign_roles(["a/Inbox", "a/Junk", "a/Bulk", "b/Inbox", "b/Bulk"])
    assert [found[name] for name in ("a/Junk", "a/Bulk", "b/Bulk")] == ["junk", "unclear", "junk"]
