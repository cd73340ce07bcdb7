"""One table of IMAP actions. A scan and the server watch the same mailbox, and must agree."""

import re
import smtplib

import pytest

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.feedback.stream import list_batches
from spamfilter.mail.identity import compute_identity
from tests.conftest import run_command
from tests.delivery.site import move_messages
from tests.delivery.test_filter import HAM, SPAM
from tests.dovecot import PASSWORD

SEEN = r"\Seen"
# The message, the steps, and the label that the personal model then has. SPAM starts in Junk.
# A step is a flag to set, a folder to move to, or ">" and a folder to move to by uploading.
ACTIONS = {
    "junk": (HAM, ["Junk"], "spam"),
    "junk by upload": (HAM, [">Junk"], "spam"),
    "move to a second junk folder": (HAM, ["Spam"], "spam"),
    "set $Junk": (HAM, ["$Junk"], "spam"),
    "read and file": (HAM, [SEEN, "Projects"], "ham"),
    "answer": (HAM, [r"\Answered"], "ham"),
    "read": (HAM, [SEEN], None),
    "delete ham": (HAM, [SEEN, "Trash"], None),
    "rescue": (SPAM, ["INBOX"], "ham"),
    "rescue by upload": (SPAM, [">INBOX"], "ham"),
    "rescue to Not Spam": (SPAM, ["Not Spam"], "ham"),
    "rescue to a folder": (SPAM, ["Bills"], "ham"),
    "read and rescue to a folder": (SPAM, [SEEN, "Receipts"], "ham"),
    "set $NotJunk": (SPAM, ["$NotJunk"], "ham"),
    "set $Junk in Junk": (SPAM, ["$Junk"], None),
    "read in Junk": (SPAM, [SEEN], None),
    "delete spam": (SPAM, ["Trash"], None),
    "delete spam in German": (SPAM, [SEEN, "Gelöschte Elemente"], None),
    "move to a French junk folder": (SPAM, [SEEN, "Courrier indésirable"], None),
    "move to a Russian junk folder": (SPAM, [SEEN, "Спам"], None),
    "move to Quarantine": (SPAM, [SEEN, "Quarantine"], None),
}


class Account:
    """A user whose mailbox is scanned into one personal model while Sieve trains another."""

    def __init__(self, site, user):
        self.site, self.user = site, user
        self.directories = {
            "server": site.root / "var/lib/spamfilter/users",
            "scan": site.root / "scan-users",
        }
        self.directories["scan"].mkdir(exist_ok=True)
        (site.root / "scan.toml").write_text(f'user_models = "{self.directories["scan"]}"')

    def deliver_copies(self, raws):
        """Deliver each of `raws` from a sender of its own, and with its index as the Message-ID."""
        with smtplib.LMTP("127.0.0.1", self.site.lmtp_port, "mx.example.org") as client:
            for index, raw in enumerate(raws):
                raw = re.sub(rb"(?m)^(From:.*)@", rb"\g<1>%d@" % index, raw)
                raw = re.sub(rb"(?m)^Message-ID:.*", b"Message-ID: <%d@test.example>" % index, raw)
                client.sendmail("a@sender.example", self.user, raw.replace(b"\n", b"\r\n"))

    def run_scan(self):
        environment = {
            "SPAMFILTER_CONFIG": self.site.root / "scan.toml",
            "SPAMFILTER_STATE": self.site.root / "scan-state",
            "SPAMFILTER_MODEL": self.site.shared_model,
            "SPAMFILTER_IMAP_PASSWORD": PASSWORD,
        }
        address = f"imap://{self.user}@127.0.0.1:{self.site.dovecot.port}"
        run_command("scan", address, "--user", self.user, env=environment)

    def open_engine(self, interface):
        config = Config(user_models=str(self.directories[interface]))
        return FilterEngine(self.site.shared_model, config=config, user=self.user)

    def get_labels(self, interface, identities):
        with self.open_engine(interface) as engine:
            return {key: stored.label for key, stored in engine.get_labels(identities).items()}


def perform_steps(client, index, folder, steps):
    """Return the message's identity."""
    for step in steps:
        client.select_folder(folder)
        (uid,) = client.search(["HEADER", "Message-ID", f"<{index}@test.example>"])
        item = client.fetch(uid, ["BODY.PEEK[]", "INTERNALDATE"])[uid]
        raw = item[b"BODY[]"]
        if step[0] in "$\\":
            client.add_flags(uid, step)
        elif step[0] == ">":
            client.append(folder := step[1:], raw, msg_time=item[b"INTERNALDATE"])
            client.delete_messages(uid)
            client.expunge()
        else:
            client.move(uid, folder := step)
    return compute_identity(raw)


@pytest.fixture(scope="module")
def labels(site):
    """The resulting label of each action's message, by interface."""
    account = Account(site, "actions@example.org")
    account.deliver_copies(raw for raw, _, _ in ACTIONS.values())
    with site.dovecot.connect(account.user) as client:
        steps = {step for _, steps, _ in ACTIONS.values() for step in steps}
        for folder in steps - {"INBOX", "Junk"}:
            if folder[0].isalpha():
                client.create_folder(folder)
        account.run_scan()
        identities = {
            name: perform_steps(client, index, "Junk" if raw is SPAM else "INBOX", steps)
            for index, (name, (raw, steps, _)) in enumerate(ACTIONS.items())
        }
    account.run_scan()
    stored = {name: account.get_labels(name, identities.values()) for name in account.directories}
    return {
        action: {interface: stored[interface].get(identity) for interface in stored}
        for action, identity in identities.items()
    }


@pytest.mark.parametrize("action", ACTIONS)
def test_a_scan_and_the_server_train_alike(labels, action):
    assert labels[action] == dict.fromkeys(["server", "scan"], ACTIONS[action][2])


@pytest.mark.parametrize(
    ("raw", "source", "target"),
    [(SPAM, "Junk", "Archive"), (HAM, "INBOX", "Junk")],
    ids=["archive", "junk"],
)
def test_a_bulk_move_trains_nothing_and_is_reported(site, user, raw, source, target):
    account = Account(site, user)
    account.deliver_copies([raw] * 29)
    with site.dovecot.connect(user) as client:
        client.create_folder("Archive")
        client.select_folder(source)
        fetched = client.fetch(client.search(), "BODY[]")
        identities = [compute_identity(item[b"BODY[]"]) for item in fetched.values()]
        assert len(identities) == 29
        account.run_scan()
        move_messages(client, source, target)
    account.run_scan()
    assert account.get_labels("server", identities) == account.get_labels("scan", identities) == {}
    with account.open_engine("server") as engine:
        assert "29" in "".join(batch.warning for batch in list_batches(engine, user))
