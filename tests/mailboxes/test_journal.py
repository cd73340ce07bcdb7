"""A journal that release 0.2.0 left is repaired.

journals-0.2.0.tar.gz has the files after that release was killed in each phase of one rewrite: it
was tagging ham1 and ham2, and moving spam2 and spam3 to a Junk that had spam1.
"""

import tarfile
from pathlib import Path

import pytest

from spamfilter.config import Config, MailboxConfig
from spamfilter.mailboxes.mbox.mailbox import Mbox
from tests.scan.mailbox_fixtures import INBOX, MboxFixture, build_message

ORIGINAL_DIRECTORY = b"/tmp/example-mbox/mail"
UNDONE = ["ham1", "ham2", "spam2", "spam3"], ["spam1"]
FINISHED = ["ham1", "ham2"], ["spam1", "spam2", "spam3"]


@pytest.mark.parametrize("deliveries", [[], ["ham3"]])
@pytest.mark.parametrize(
    ("phase", "expected"), [("reserving", UNDONE), ("writing", FINISHED), ("written", FINISHED)]
)
def test_recovery_keeps_each_message_once(tmp_path, phase, expected, deliveries):
    mbox, journal = MboxFixture(tmp_path), tmp_path / "journal"
    with tarfile.open(Path(__file__).with_name("journals-0.2.0.tar.gz")) as archive:
        for name in INBOX, "Junk":
            mbox.get_path(name).write_bytes(archive.extractfile(f"{phase}/{name}").read())
        content = archive.extractfile(f"{phase}/journal").read()
    journal.write_bytes(content.replace(ORIGINAL_DIRECTORY, bytes(mbox.root)))
    mbox.deliver(*deliveries)
    mailbox = Mbox(str(mbox.path), MailboxConfig(str(mbox.path), "Junk"), Config(), str(journal))
    mailbox.recover(interrupted=True)
    assert mbox.list_names() == sorted(expected[0] + deliveries)
    assert mbox.list_names("Junk") == expected[1]
    for stored in mbox.list_messages() + mbox.list_messages("Junk"):
        assert stored.raw == build_message(stored.name)
    assert not journal.exists()
    assert not mailbox.diagnostics.errors
