"""Small model-written messages, the stores that hold them, and reading them back."""

import io
import pickle
import tarfile
import zipfile

from spamfilter.readers.items import Item, Skipped
from spamfilter.readers.sources import read_batches

ENVELOPE = b"From ada@example.org Mon Jan  5 10:00:00 2026\n"


def build_message(word, header="", body=""):
    text = f"{header}From: ada@example.org\nSubject: {word}\n\nAbout the {word}.\n{body}"
    return text.encode()


def build_mbox(*messages, envelope=ENVELOPE):
    return b"".join(envelope + message + b"\n" for message in messages)


def build_emlx(message, flags=0):
    plist = f"<plist><dict><key>flags</key><integer>{flags}</integer></dict></plist>\n"
    return b"%-10d\n%b<?xml version='1.0'?>\n%b" % (len(message), message, plist.encode())


def write_files(root, files):
    """Make a tree from names and contents. A name that ends in a slash is an empty folder."""
    for name, content in files.items():
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content)
    return root


def build_tar(files, compression="gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            member.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def build_zip(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def read(path, **options):
    """Items and notes, from batches that have travelled as they would to a worker."""
    sent = (pickle.loads(pickle.dumps(batch)) for batch in read_batches(str(path), **options))
    entries = [entry for batch in sent for entry in batch.read()]
    return (
        [entry for entry in entries if isinstance(entry, Item)],
        [entry for entry in entries if isinstance(entry, Skipped)],
    )


def get_subjects(items):
    return [item.raw.partition(b"Subject: ")[2].split()[0].decode() for item in items]


def read_labels(path, **options):
    items, skipped = read(path, **options)
    assert not [skip for skip in skipped if skip.failed]
    found = dict(zip(get_subjects(items), (item.label for item in items), strict=True))
    assert len(found) == len(items)
    return found
