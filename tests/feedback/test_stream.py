"""A server's events, one at a time, with the guard and the undo journal."""

import json
import time

import pytest

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.errors import ModelError
from spamfilter.feedback import guard, journal
from spamfilter.feedback.events import DAY_SECONDS
from spamfilter.feedback.stream import MailEvent, apply_event
from spamfilter.mail.identity import compute_identity
from tests.conftest import run_command
from tests.model.stores.redis_server import redis_server
from tests.scan.mailbox_fixtures import build_message

SEEN = (r"\Seen",)
SPAM_TAG = b"X-Spamfilter: spam; probability=1.000\n"


class User:
    """Sends events one second apart."""

    def __init__(self, spam_filter, name="ann"):
        self.filter, self.name, self.time = spam_filter, name, time.time()

    def send(self, name, source=None, target="", flags=(), extra=b"", **fields):
        self.time += 1
        event = MailEvent(build_message(name, extra), self.name, source, target, flags, **fields)
        return apply_event(self.filter, event._replace(time=event.time or self.time))

    def set_flag(self, name, folder, flag, **fields):
        return self.send(name, folder, folder, [flag], changed_flags=[flag], **fields)

    def get_labels(self, *names):
        identities = [compute_identity(build_message(name)) for name in names]
        labels = self.filter.get_labels(identities)
        return [labels[i][:2] if i in labels else None for i in identities]

    def get_warnings(self):
        return [batch.warning for batch in journal.list_batches(self.filter) if batch.warning]


@pytest.fixture
def user(model, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text('user_models = "users"')
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setattr(guard, "MAX_CORRECTIONS", 6)
    with FilterEngine(user="ann") as spam_filter:
        yield User(spam_filter)


def generate_names(kind, count=9):
    return [f"{kind}{index}" for index in range(count)]


@pytest.mark.parametrize(
    ("source", "target", "flags", "extra", "expected"),
    [
        ("INBOX", "Junk", (), b"", ("spam", True)),
        ("Archive", "Spam", SEEN, b"", ("spam", True)),
        ("INBOX", "Junk", (), b"X-Spam-Flag: YES\n", ("spam", True)),
        (None, "Junk", (), b"X-Spam-Flag: YES\n", None),
        ("INBOX", "Junk", (), SPAM_TAG, None),
        ("INBOX", "Junk", SEEN, SPAM_TAG, ("spam", True)),
        ("INBOX", "Junk", ("$Spamfilter", *SEEN), b"", None),
        ("Junk", "INBOX", (), SPAM_TAG, ("ham", True)),
        (None, "INBOX", (), SPAM_TAG, ("ham", True)),
        ("Trash", "INBOX", (), SPAM_TAG, ("ham", True)),
        (None, "INBOX", SEEN, b"", None),
        ("Junk", "Not Spam", (), SPAM_TAG, ("ham", True)),
        ("Junk", "Receipts", SEEN, SPAM_TAG, ("ham", True)),
        ("Junk", "Receipts", (), SPAM_TAG, ("ham", True)),
        ("Junk", "Courrier indésirable", SEEN, SPAM_TAG, None),
        ("Junk", "Спам", SEEN, SPAM_TAG, None),
        ("Junk", "Quarantine", SEEN, SPAM_TAG, None),
        ("Junk", "Trash", SEEN, SPAM_TAG, None),
        ("INBOX", "Archive", SEEN, b"", ("ham", False)),
        ("INBOX", "Archive", (), b"", None),
    ],
)
def test_move_trains_expected_label(user, source, target, flags, extra, expected):
    result = user.send("ham1", source, target, flags, extra)
    assert user.get_labels("ham1") == [expected]
    assert (result.label, result.correction) == (expected or (None, False))


def test_flags_train_except_junk_keyword_in_junk(user):
    user.set_flag("ham1", "INBOX", "$Junk")
    user.set_flag("ham2", "Junk", "$Junk")
    user.set_flag("ham3", "INBOX", r"\Answered")
    user.set_flag("spam1", "Junk", "NonJunk")
    expected = [("spam", True), None, ("ham", True), ("ham", True)]
    assert user.get_labels("ham1", "ham2", "ham3", "spam1") == expected


def test_emptying_junk_into_archive_reverts_first_rescues(user):
    names = generate_names("spam")
    warnings = [user.send(name, "Junk", "Archive", SEEN).warning for name in names]
    assert user.get_labels(*names) == [None] * 9
    assert sum(map(bool, warnings)) == 1
    assert "9 messages were moved from Junk to Archive" in user.get_warnings()[0]


def test_filing_in_bulk_trains_only_a_sample(user, monkeypatch):
    monkeypatch.setattr("spamfilter.feedback.stream.MAX_IMPLICIT_EVENTS", 2)
    for name in (names := generate_names("ham", 3)):
        user.send(name, "INBOX", "Archive", SEEN)
    assert user.get_labels(*names) == [("ham", False), ("ham", False), None]


def test_monthly_limit_of_rescues_spans_batches(user):
    for name in (names := generate_names("spam")):
        user.time += DAY_SECONDS
        user.send(name, "Junk", "Oubliette", SEEN)
    assert user.get_labels(*names) == [("ham", True)] * 5 + [None] * 4


@pytest.mark.parametrize(
    "fields", [{"source": "INBOX", "target": "Junk"}, {"label": "spam"}], ids=["move", "spamc"]
)
def test_bulk_report_of_ham_is_withheld(user, fields):
    score = user.filter.classify(build_message("ham99")).score
    for name in (names := generate_names("ham")):
        user.send(name, **fields)
    assert user.get_labels(*names) == [None] * 9
    assert user.filter.classify(build_message("ham99")).score == pytest.approx(score, abs=0.01)
    verb = "reported as spam" if "label" in fields else "junked"
    assert f"9 messages were {verb} at once" in user.get_warnings()[0]
    for name in names:
        user.send(name, "Junk", "INBOX")
    assert (user.get_labels(*names), user.get_warnings()) == ([None] * 9, [])


def test_bulk_report_of_spam_as_ham_is_withheld(user):
    for name in (names := generate_names("spam")):
        user.send(name, label="ham")
    assert user.get_labels(*names) == [None] * 9
    assert "`spamfilter train --ham`" in user.get_warnings()[0]


def test_bulk_report_of_spam_is_trained_without_corrections(user):
    for name in (names := generate_names("spam")):
        user.send(name, label="spam")
    assert (user.get_labels(*names), user.get_warnings()) == ([("spam", False)] * 9, [])
    assert b"unlearned 9" in run_command("undo", "--user", "Ann", "--yes").stderr
    assert user.get_labels(*names) == [None] * 9
    assert user.filter.list_entries("feedback:") == {}


def test_undo_reaches_older_batch_and_restores_its_label(user):
    user.filter.learn_many([(build_message("ham1"), "ham")], correction=False)
    user.send("ham1", "INBOX", "Junk")
    user.time += 1000
    user.send("spam1", "INBOX", "Junk")
    lines = run_command("undo", "--user", "ann", "--list", "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["learned"] for line in lines] == [1, 1]
    run_command("undo", "--user", "ann", "--only", "2", "--yes")
    assert user.get_labels("ham1", "spam1") == [("ham", False), ("spam", True)]


def test_journal_expires_after_30_days(user):
    user.send("ham1", "INBOX", "Junk")
    user.time += 31 * DAY_SECONDS
    user.send("ham2", "INBOX", "Junk")
    identity = compute_identity(build_message("ham1")).hex()
    assert not any(identity in key for key in user.filter.list_entries("feedback:"))
    assert len(journal.list_batches(user.filter)) == 1


@pytest.mark.parametrize("later", [{"source": "Junk", "target": "INBOX"}, {"label": "forget"}])
def test_queued_event_older_than_live_one_is_ignored(user, later):
    queued_time = user.time
    user.send("spam1", **later)
    labels = user.get_labels("spam1")
    assert not user.send("spam1", "INBOX", "Junk", time=queued_time).changed
    assert user.get_labels("spam1") == labels


def test_event_can_be_replayed_after_training_failed(user, monkeypatch):
    def fail(*args, **options):
        raise ModelError("unavailable")

    with monkeypatch.context() as patch, pytest.raises(ModelError):
        patch.setattr(FilterEngine, "learn_many", fail)
        user.set_flag("ham1", "INBOX", "$Junk")
    assert user.set_flag("ham1", "INBOX", "$Junk", time=user.time).changed


def test_recorded_digest_is_never_trained(user):
    journal.record_digest(user.filter, compute_identity(build_message("ham1")))
    user.send("ham1", "INBOX", "Junk")
    user.send("ham1", label="ham")
    assert user.get_labels("ham1") == [None]


def test_first_report_creates_model(tmp_path):
    with FilterEngine(tmp_path / "new.db") as spam_filter:
        assert User(spam_filter).send("spam1", label="spam").changed


@pytest.mark.parametrize("name", ["ann", "a[n]*"])
def test_guard_and_undo_work_on_redis(model, monkeypatch, name):
    monkeypatch.setattr(guard, "MAX_CORRECTIONS", 2)
    with redis_server() as port:
        url = f"redis://127.0.0.1:{port}/0"
        with FilterEngine(config=Config(user_models=url), user=name) as spam_filter:
            user, names = User(spam_filter, name), generate_names("spam", 4)
            for message_name in names:
                user.send(message_name, label="spam")
            assert user.get_labels(*names) == [("spam", False)] * 4
            run_command("undo", "--user", name, "--user-models", url, "--yes")
            assert user.get_labels(*names) == [None] * 4
