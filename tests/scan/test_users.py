"""One scan for all of a server's users."""

import csv
import io

import pytest

from spamfilter.engine import FilterEngine
from tests.conftest import run_command
from tests.scan.mailbox_fixtures import INBOX, MaildirFixture, build_message


@pytest.fixture
def users(tmp_path, model):
    """Ann and Bob have each had the same message, and Ann has junked it."""
    ann, bob = (
        MaildirFixture(tmp_path / "vmail" / "example.org" / name) for name in ("ann", "bob")
    )
    for mailbox_fixture in ann, bob:
        mailbox_fixture.deliver("ham1", "spam1")
        mailbox_fixture.scan("Junk")
    ann.move("ham1", INBOX, "Junk")
    return ann, bob, tmp_path / "vmail" / "{domain}" / "{user}" / "Maildir"


def get_verdicts():
    with FilterEngine() as shared:
        each = (shared.for_user("ann@example.org"), shared.for_user("bob@example.org"), shared)
        return [spam_filter.classify(build_message("ham1")).label for spam_filter in each]


def test_each_user_trains_personal_model_and_one_failure_stops_no_other(users, write_config, model):
    ann, bob, pattern = users
    write_config('user_models = "users"')
    (ann.path.parent.parent / "amy" / "Maildir").mkdir(parents=True)
    bob.deliver("spam2")
    shared = model.read_bytes()
    process = run_command("scan", pattern, "--junk", "Junk", "--format", "csv", status=1)
    assert b"amy/Maildir is not a Maildir" in process.stderr
    assert [row["action"] for row in csv.DictReader(io.StringIO(process.stdout.decode()))] == [
        "learned",
        "moved",
    ]
    assert (get_verdicts(), model.read_bytes()) == (["spam", "ham", "ham"], shared)
    run_command("undo", ann.path, "--yes")
    assert get_verdicts() == ["ham"] * 3


def test_one_user_by_name(users, write_config):
    write_config('user_models = "users"')
    run_command("scan", users[0].path, "--user", "ann@example.org")
    assert get_verdicts() == ["spam", "ham", "ham"]


def test_the_shared_model_is_trained_only_on_request(users, model, write_config):
    _, bob, pattern = users
    shared = model.read_bytes()
    assert run_command("scan", pattern).stderr.count(b"nothing is learned") == 1
    assert (run_command("scan", pattern).stderr, model.read_bytes()) == (b"", shared)
    write_config('user_models = "users"')
    bob.move("ham1", INBOX, "Junk")
    run_command("scan", pattern, "--train-shared")
    assert get_verdicts() == ["spam"] * 3


def test_a_pattern_that_matches_nothing(model, tmp_path):
    assert b"no mailbox matches" in run_command("scan", tmp_path / "{user}" / "x", status=1).stderr
