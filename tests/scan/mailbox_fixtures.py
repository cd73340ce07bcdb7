"""A Maildir, an mbox and an IMAP account, each with a user and a delivery agent acting on it."""

import email
import mailbox
import os
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.mail.identity import compute_identity
from spamfilter.mail.tagging import untag
from spamfilter.scan.report import ScanOptions
from spamfilter.scan.run import scan_mailbox
from tests.conftest import CORPORA

INBOX = "INBOX"
_SAMPLES = {"ham": "ham-meeting.eml", "spam": "spam-crypto.eml", "receipt": "ham-receipt.eml"}
DAY_SECONDS = 24 * 3600


def build_message(name, extra=b"", sender=None):
    """`ham1`, `spam2` and so on: distinct messages that the sample model classifies as named."""
    raw = (CORPORA / "new" / _SAMPLES[name.rstrip("0123456789")]).read_bytes()
    raw = re.sub(rb"(?m)^Message-ID: <", b"Message-ID: <%b-" % name.encode(), raw)
    address = sender.encode() if sender else name.encode() + rb"@\2"
    raw = re.sub(rb"(?m)^(From: .*<).*@(.*)>", rb"\g<1>%b>" % address, raw)
    return extra + raw.rstrip(b"\n") + b"\n"


def get_message_name(raw):
    return re.search(rb"Message-ID: <(\w+)-", raw)[1].decode()


def get_label(name, **options):
    """Return the message's stored label, or None."""
    result = compute_identity(build_message(name, **options))
    with FilterEngine() as spam_filter:
        return spam_filter.get_labels([result]).get(result)


def get_verdict(name):
    with FilterEngine() as spam_filter:
        return spam_filter.classify(build_message(name)).label


def get_contents(mailbox_fixture, *folders):
    return sorted(
        (message.name, message.raw, sorted(message.flags), message.date)
        for folder in folders
        for message in mailbox_fixture.list_messages(folder)
    )


class StoredMessage(NamedTuple):
    name: str
    raw: bytes
    flags: set
    date: int
    marked_spam: bool
    handle: object


class MailboxFixture:
    """Flags are S (seen), R (answered) and F (flagged)."""

    def scan(self, junk=None, unsure=None, **options):
        with FilterEngine() as spam_filter:
            report = scan_mailbox(
                spam_filter,
                MailboxConfig(str(self.path), junk, unsure=unsure),
                ScanOptions(**options),
            )
        assert report.errors == []
        return report

    def scan_and_get_labels(self, junk="Junk"):
        """Scan, and return the labels that the scan trained."""
        return [entry.verdict for entry in self.scan(junk).actions if entry.action == "learned"]

    def deliver(self, *names, folder=INBOX, flags="", extra=b"", sender=None, age=DAY_SECONDS):
        """Each gets a date of its own, about `age` seconds ago."""
        dates = vars(self).setdefault("dates", set())
        for name in names:
            date = int(time.time() - age)
            while date in dates:
                date += 1
            dates.add(date)
            self.add(folder, build_message(name, extra, sender), flags, date)

    def move_all(self, names, source, target):
        for name in names:
            self.move(name, source, target)

    def list_names(self, folder=INBOX):
        return sorted(stored.name for stored in self.list_messages(folder))

    def find(self, name, folder=INBOX):
        return next(stored for stored in self.list_messages(folder) if stored.name == name)

    def list_spam_tagged(self, folder=INBOX):
        return sorted(stored.name for stored in self.list_messages(folder) if stored.marked_spam)

    def take_snapshot(self):
        files = (path for path in self.root.rglob("*") if path.is_file())
        return {path: (path.stat().st_ctime_ns, path.read_bytes()) for path in files}


class MaildirFixture(MailboxFixture):
    def __init__(self, root):
        self.root = self.path = root / "Maildir"
        self.create_folder(INBOX)

    def get_path(self, folder):
        return self.path if folder == INBOX else self.path / f".{folder}"

    def create_folder(self, folder):
        for part in "new", "cur", "tmp":
            (self.get_path(folder) / part).mkdir(parents=True, exist_ok=True)

    def add(self, folder, raw, flags, date):
        self.create_folder(folder)
        with_crlf = len(raw) + raw.count(b"\n")
        unique = f"{date}.M1P1.example,S={len(raw)},W={with_crlf}"
        path = self.get_path(folder) / (f"cur/{unique}:2,{flags}" if flags else f"new/{unique}")
        path.write_bytes(raw)
        os.utime(path, (date, date))

    def list_messages(self, folder=INBOX):
        for path in sorted(self.get_path(folder).glob("[nc][eu][wr]/*")):
            raw, flags = path.read_bytes(), set(path.name.partition(":2,")[2])
            date = int(path.stat().st_mtime)
            yield StoredMessage(
                get_message_name(raw), untag(raw), flags, date, b"Flag: YES" in raw, path
            )

    def set_flags(self, name, flags, folder=INBOX):
        path = self.find(name, folder).handle
        path.rename(path.parent.parent / "cur" / f"{path.name.partition(':')[0]}:2,{flags}")

    def set_keyword(self, name, word, folder=INBOX):
        """Replace the message's keywords, as Dovecot stores them."""
        words = ["$Junk", "$NotJunk", "Junk", "NonJunk"]
        lines = (f"{number} {keyword}\n" for number, keyword in enumerate(words))
        (self.get_path(folder) / "dovecot-keywords").write_text("".join(lines))
        flags = sorted(filter(str.isupper, self.find(name, folder).flags))
        self.set_flags(name, "".join(flags) + "abcd"[words.index(word)], folder)

    def move(self, name, source, target):
        self.create_folder(target)
        path = self.find(name, source).handle
        path.rename(self.get_path(target) / path.parent.name / path.name)

    def delete(self, name, folder=INBOX):
        self.find(name, folder).handle.unlink()


class MboxFixture(MailboxFixture):
    """The user's client is Python's `mailbox`, which replaces the file when it saves."""

    def __init__(self, root):
        self.root = root / "mail"
        self.path = self.get_path(INBOX)
        self.create_folder(INBOX)

    def get_path(self, folder):
        return self.root / folder

    def create_folder(self, folder):
        self.root.mkdir(exist_ok=True)
        self.get_path(folder).open("ab").close()

    def add(self, folder, raw, flags, date):
        when = datetime.fromtimestamp(date, UTC).ctime().encode()
        self._append(
            folder, b"From sender@example.org %b\n%b" % (when, self._replace_flags(raw, flags))
        )

    def list_messages(self, folder=INBOX):
        if not self.get_path(folder).exists():
            return []
        box, result = mailbox.mbox(self.get_path(folder)), []
        for key in box.iterkeys():
            content = box.get_bytes(key, from_=True)
            envelope, _, raw = content.partition(b"\n")
            parsed = email.message_from_bytes(raw)
            flags = {"S" for flag in parsed.get("Status", "") if flag == "R"}
            flags |= set(parsed.get("X-Status", "").replace("A", "R"))
            when = datetime.strptime(envelope[-24:].decode(), "%a %b %d %H:%M:%S %Y")
            date = int(when.replace(tzinfo=UTC).timestamp())
            plain = untag(self._replace_flags(raw, ""))
            result.append(
                StoredMessage(
                    get_message_name(raw), plain, flags, date, b"Flag: YES" in raw, (key, content)
                )
            )
        box.close()
        return result

    def set_flags(self, name, flags, folder=INBOX):
        key, content = self.find(name, folder).handle
        box = mailbox.mbox(self.get_path(folder))
        box[key] = self._replace_flags(content, flags)
        box.close()

    def set_keyword(self, name, word, folder=INBOX):
        key, content = self.find(name, folder).handle
        box = mailbox.mbox(self.get_path(folder))
        content = re.sub(rb"\nX-Keywords: .*", b"", content)
        box[key] = content.replace(b"\n\n", b"\nX-Keywords: %b\n\n" % word.encode(), 1)
        box.close()

    def move(self, name, source, target):
        self._append(target, self.find(name, source).handle[1])
        self.delete(name, source)

    def delete(self, name, folder=INBOX):
        box = mailbox.mbox(self.get_path(folder))
        del box[self.find(name, folder).handle[0]]
        box.close()

    def _append(self, folder, content):
        with self.get_path(folder).open("ab") as file:
            file.write(content + b"\n")

    @staticmethod
    def _replace_flags(raw, flags):
        header, body = raw.split(b"\n\n", 1)
        header = re.sub(rb"\n(X-)?Status: .*", b"", header)
        if "S" in flags:
            header += b"\nStatus: RO"
        if others := flags.replace("S", "").replace("R", "A"):
            header += b"\nX-Status: " + others.encode()
        return header + b"\n\n" + body


class ImapFixture(MailboxFixture):
    FLAGS = (("S", rb"\Seen"), ("R", rb"\Answered"), ("F", rb"\Flagged"), ("T", rb"\Deleted"))

    def __init__(self, server, user):
        self.user, self.client = user, server.connect(user)
        self.root = Path(server.root, "home", user)
        self.path = f"imap://{user}@127.0.0.1:{server.port}/INBOX"

    def create_folder(self, folder):
        if not self.client.folder_exists(folder):
            self.client.create_folder(folder)

    def add(self, folder, raw, flags, date):
        self.create_folder(folder)
        self.client.append(
            folder, raw, self._to_imap_flags(flags), datetime.fromtimestamp(date, UTC)
        )

    def list_messages(self, folder=INBOX):
        if not self.client.folder_exists(folder):
            return []
        self.client.select_folder(folder)
        fields, result = ["FLAGS", "INTERNALDATE", "BODY.PEEK[]"], []
        for uid, reply in self.client.fetch(self.client.search(), fields).items():
            raw, keywords = reply[b"BODY[]"].replace(b"\r\n", b"\n"), reply[b"FLAGS"]
            flags = {letter for letter, flag in self.FLAGS if flag in keywords}
            date = int(reply[b"INTERNALDATE"].timestamp())
            result.append(
                StoredMessage(get_message_name(raw), raw, flags, date, b"$Junk" in keywords, uid)
            )
        return result

    def set_flags(self, name, flags, folder=INBOX):
        self.client.add_flags([self.find(name, folder).handle], self._to_imap_flags(flags))

    def set_keyword(self, name, word, folder=INBOX):
        uid = self.find(name, folder).handle
        self.client.remove_flags([uid], ["$Junk", "$NotJunk", "Junk", "NonJunk"])
        self.client.add_flags([uid], [word])

    def get_keywords(self, name, folder=INBOX):
        uid = self.find(name, folder).handle
        return {flag for flag in self.client.get_flags([uid])[uid] if flag[:1] != b"\\"}

    def move(self, name, source, target):
        self.create_folder(target)
        self.client.copy([self.find(name, source).handle], target)
        self.delete(name, source)

    def delete(self, name, folder=INBOX):
        self.set_flags(name, "T", folder)
        self.client.expunge()

    def take_snapshot(self):
        return {folder: self.list_messages(folder) for *_, folder in self.client.list_folders()}

    def _to_imap_flags(self, letters):
        return [flag for letter, flag in self.FLAGS if letter in letters]
