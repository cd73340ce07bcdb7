"""What every kind of mailbox promises, tried on the same three messages."""

import bz2
import gzip
import lzma
import random

import pytest

from tests.readers.support import (
    build_emlx,
    build_mbox,
    build_message,
    build_tar,
    build_zip,
    read,
    write_files,
)

MESSAGES = [build_message("walrus"), build_message("heron", body="Grüße\n"), build_message("otter")]
A, B, C = MESSAGES
MBOX = build_mbox(*MESSAGES)
EMLS = {"1.eml": A, "2.EML": B, "deeper/3.eml": C, "photo.png": b"\x89PNG\0\0", ".DS_Store": b"\0"}
MAILDIR = {
    "cur/1700000001.a:2,S": A,
    "cur/1700000002.b:2,": B,
    "cur/1700000003.trashed:2,ST": build_message("deleted"),
    "new/1700000004.c": C,
    "tmp/1700000005.d": build_message("partial"),
    "dovecot.index.cache": build_message("cached"),
    "dovecot-uidlist": b"3 V1 N4\n",
}
PROFILE = {
    "prefs.js": b"// settings\n",
    "pkcs11.txt": b"library=\n",
    "cache2/entries/0A1B": build_message("cached"),
    "ImapMail/example.org/INBOX": build_mbox(
        A, build_message("gone", "X-Mozilla-Status: 0009\n"), B
    ),
    "ImapMail/example.org/INBOX.msf": b"// <!-- <mdb:mork:z v='1.4'/> -->",
    "ImapMail/example.org/INBOX.mozmsgs/1.wdseml": A,
    "Mail/Local Folders/Work.sbd/Old": build_mbox(C, envelope=b"From \n"),
    "Mail/Local Folders/Work": b"",
}


def prefix_names(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


KINDS = {
    "mbox": {"box": MBOX},
    "mbox of an IMAP server": {
        "box": build_mbox(build_message("data", "Date: now\nX-IMAP: 1 3\n")) + MBOX
    },
    "mbox with a BOM": {"box": b"\xef\xbb\xbf\n" + MBOX},
    "mbox in UTF-16": {"box": MBOX.decode().encode("utf-16")},
    "mbox with CR": {"box": MBOX.replace(b"\n", b"\r")},
    "mbox without its first line": {"box.mbox": MBOX.partition(b"\n")[2]},
    "gzip": {"box.gz": gzip.compress(MBOX)},
    "bzip2": {"box": bz2.compress(MBOX)},
    "xz": {"box.xz": lzma.compress(MBOX)},
    "folder": prefix_names("box", EMLS),
    "Maildir": prefix_names("box", MAILDIR),
    "Maildir++": prefix_names("box", {"cur/1": A, "new/": b"", ".A/cur/1": B, ".A.B/cur/1": C}),
    "compressed Maildir": prefix_names("box", {"cur/1": gzip.compress(A), "cur/2": B, "new/3": C}),
    "MH": prefix_names("box", {"2": A, "10": B, "100": C, ",5": A, ".mh_sequences": b"cur: 2\n"}),
    "Thunderbird": prefix_names("box", PROFILE),
    "Apple export": {"box.mbox/mbox": MBOX, "box.mbox/table_of_contents": b"\0\r\xba\xa0"},
    "Apple store": prefix_names(
        "box.mbox/Data",
        {
            "Messages/1.emlx": build_emlx(A),
            "Messages/2.partial.emlx": build_emlx(B),
            "Messages/3.emlx": build_emlx(C, flags=1).replace(b"\n", b"\r"),
            "Messages/4.emlx": build_emlx(A, flags=3),
            "Attachments/2/notes.txt": b"attached",
        },
    ),
    "zip": {"box.zip": build_zip({**EMLS, "__MACOSX/._1.eml": b"\0\5"})},
    "tar": {"box.tar": build_tar(EMLS, "")},
    "tarred Maildir": {"box.tar.xz": build_tar(prefix_names("./Maildir", MAILDIR), "xz")},
    "zipped Thunderbird": {"box.zip": build_zip(prefix_names("ab12cd34.default-release", PROFILE))},
    "nested archives": {
        "box.tgz": build_tar({"a.zip": build_zip({"b.mbox.gz": gzip.compress(MBOX)})})
    },
}


@pytest.fixture(params=KINDS)
def mailbox(request, tmp_path):
    return next(write_files(tmp_path, KINDS[request.param]).iterdir())


def test_every_message_comes_once_intact_and_in_order(mailbox):
    items, skipped = read(mailbox)
    assert [item.raw for item in items] == MESSAGES
    assert {item.label for item in items} == {None}
    assert not any(skip.failed for skip in skipped)


def test_source_and_position_tell_messages_apart(mailbox):
    items, _ = read(mailbox)
    assert len({(item.source, item.position) for item in items}) == 3
    assert all(item.source.startswith(str(mailbox)) and item.position >= 1 for item in items)


@pytest.mark.parametrize("label", ["ham", "spam"])
def test_an_explicit_label_goes_to_all(mailbox, label):
    items, _ = read(mailbox, label=label)
    assert [(item.label, item.folder) for item in items] == [(label, str(mailbox))] * 3


def test_corruption_is_reported_and_never_raised(mailbox):
    rng = random.Random(1)
    files = {path: path.read_bytes() for path in mailbox.parent.rglob("*") if path.is_file()}
    for _ in range(15):
        for path, content in files.items():
            corrupt = bytearray(content[: rng.choice([None, rng.randrange(999)])])
            for _ in range(min(3, len(corrupt))):
                corrupt[rng.randrange(len(corrupt))] = rng.randrange(256)
            path.write_bytes(corrupt)
        items, skipped = read(mailbox)
        assert all(isinstance(item.raw, bytes) for item in items)
        assert all(skip.reason and "\n" not in skip.reason for skip in skipped)
