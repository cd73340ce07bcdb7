"""Stores that are not read say what to do instead."""

import sys

import pytest

from tests.readers.support import build_message, build_zip, read, write_files

DBOX = b"2 M1e C65f0a1b2\n\x01\x02N          0000000000000040\n" + build_message("a")
PROTON_ID = "Ab-_" * 21 + "Ab=="
OLM = {"Accounts/me/com.microsoft.__Messages/Inbox/message_00001.xml": b"<emails/>"}


@pytest.mark.parametrize("options", [{}, {"label": "ham"}, {"labelled": True}])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"mailboxes/INBOX/dbox-Mails/u.1": DBOX}, "doveadm backup"),
        ({"storage/m.1": DBOX}, "doveadm backup"),
        ({f"{PROTON_ID}.eml": build_message("a"), f"{PROTON_ID}.metadata.json": b"{}"}, "Bridge"),
        ({"Archive.olm": build_zip(OLM)}, "mbox"),
        (OLM, "mbox"),
    ],
)
def test_unsupported_stores(tmp_path, files, advice, packed, options):
    write_files(tmp_path, {"mail.zip": build_zip(files)} if packed else files)
    items, skipped = read(tmp_path, **options)
    assert not items and skipped
    assert all(skip.failed and advice in skip.reason for skip in skipped)


def test_outlook_without_its_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "spamfilter.readers.outlook", raising=False)
    monkeypatch.setitem(sys.modules, "oxmsg", None)
    _, (skip,) = read(write_files(tmp_path, {"a.msg": b"\xd0\xcf\x11\xe0"}))
    assert skip.failed and "spamfilter[outlook]" in skip.reason
