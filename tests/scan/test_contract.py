"""What a scan does, whatever kind of mailbox it is given."""

import shutil
from pathlib import Path

import pytest

from spamfilter.config import MailboxConfig, get_state_directory
from spamfilter.engine import FilterEngine
from spamfilter.scan import scan_pass
from spamfilter.scan.targets import check_mailbox
from tests.scan.mailbox_fixtures import INBOX, build_message, get_contents, get_verdict


@pytest.fixture(params=["maildir", "mbox", "imap", "cyrus"])
def mailbox_fixture(request):
    return request.getfixturevalue(request.param)


def get_message_counts():
    with FilterEngine() as spam_filter:
        info = spam_filter.info()
    return info.ham, info.spam


def test_tags_unread_mail_and_keeps_bytes_flags_and_dates(mailbox_fixture):
    mailbox_fixture.deliver("ham1", "spam1")
    mailbox_fixture.deliver("spam2", flags="S")
    mailbox_fixture.deliver("spam3", flags="F")
    before = get_contents(mailbox_fixture, INBOX)
    mailbox_fixture.scan()
    assert mailbox_fixture.list_spam_tagged() == ["spam1", "spam3"]
    assert get_contents(mailbox_fixture, INBOX) == before


def test_a_second_scan_changes_nothing_and_reads_nothing(mailbox_fixture, monkeypatch):
    mailbox_fixture.deliver("ham1", "spam1")
    mailbox_fixture.scan("Junk")
    before = mailbox_fixture.take_snapshot()
    for reader in "scan.folder_diff.compute_identity", "mailboxes.mbox.folder._compute_checksum":
        monkeypatch.setattr(f"spamfilter.{reader}", None)
    assert mailbox_fixture.scan("Junk").actions == []
    assert mailbox_fixture.take_snapshot() == before


def test_only_new_mail_is_classified(mailbox_fixture):
    mailbox_fixture.deliver("ham1", "spam1")
    mailbox_fixture.scan()
    mailbox_fixture.set_flags("ham1", "S")
    mailbox_fixture.deliver("spam2")
    assert [action.verdict for action in mailbox_fixture.scan().actions] == ["spam"]


def test_all_includes_read_mail_and_is_idempotent(mailbox_fixture):
    mailbox_fixture.deliver("spam1", flags="S")
    mailbox_fixture.scan()
    mailbox_fixture.scan(everything=True)
    assert mailbox_fixture.list_spam_tagged() == ["spam1"]
    before = mailbox_fixture.take_snapshot()
    mailbox_fixture.scan(everything=True)
    assert mailbox_fixture.take_snapshot() == before


def test_moves_spam_unread_and_learns_nothing_from_that(mailbox_fixture):
    mailbox_fixture.deliver("spam1", "ham1", "spam2", "ham2")
    before, trained = get_contents(mailbox_fixture, INBOX), get_message_counts()
    mailbox_fixture.scan("Junk")
    assert mailbox_fixture.list_names() == ["ham1", "ham2"]
    assert mailbox_fixture.list_spam_tagged("Junk") == ["spam1", "spam2"]
    assert get_contents(mailbox_fixture, INBOX, "Junk") == before
    mailbox_fixture.set_flags("spam1", "S", "Junk")
    assert mailbox_fixture.scan_and_get_labels() == []
    assert get_message_counts() == trained


def test_unsure_mail_stays(mailbox_fixture, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text("[cutoffs]\nham = 1e-300\nspam = 0.999\n")
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    mailbox_fixture.deliver("ham1")
    assert [action.verdict for action in mailbox_fixture.scan("Junk").actions] == ["unsure"]
    assert mailbox_fixture.list_names() == ["ham1"]


def test_an_allowed_sender_is_not_moved(mailbox_fixture, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text('allow = ["rich-fast.test"]')
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    mailbox_fixture.deliver("spam1")
    mailbox_fixture.scan("Junk")
    assert (mailbox_fixture.list_names(), mailbox_fixture.list_spam_tagged()) == (["spam1"], [])


def test_identical_deliveries_both_survive(mailbox_fixture):
    mailbox_fixture.deliver("ham1", "ham1", "spam1", "spam1")
    mailbox_fixture.scan("Junk")
    assert (mailbox_fixture.list_names(), mailbox_fixture.list_names("Junk")) == (
        ["ham1"] * 2,
        ["spam1"] * 2,
    )


def test_a_dry_run_shows_the_plan_and_changes_nothing(mailbox_fixture):
    mailbox_fixture.deliver("ham1", "spam1")
    before = mailbox_fixture.take_snapshot()
    plan = mailbox_fixture.scan("Junk", dry_run=True)
    check_mailbox(MailboxConfig(str(mailbox_fixture.path), "Junk"))
    assert mailbox_fixture.take_snapshot() == before
    assert not Path(get_state_directory()).exists()
    report = mailbox_fixture.scan("Junk")
    assert sorted(entry[1:] for entry in plan.actions) == sorted(
        entry[1:] for entry in report.actions
    )


def test_a_dry_run_leaves_its_feedback_for_the_real_one(mailbox_fixture):
    mailbox_fixture.deliver("ham1")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.move("ham1", INBOX, "Junk")
    trained = get_message_counts()
    assert [entry.action for entry in mailbox_fixture.scan("Junk", dry_run=True).actions] == [
        "learned"
    ]
    assert get_message_counts() == trained
    assert mailbox_fixture.scan_and_get_labels() == ["spam"]


def test_naming_a_junk_folder_later_moves_unread_spam(mailbox_fixture):
    mailbox_fixture.deliver("spam1", "spam2")
    mailbox_fixture.scan()
    mailbox_fixture.set_flags("spam2", "S")
    mailbox_fixture.scan("Junk")
    assert (mailbox_fixture.list_names(), mailbox_fixture.list_names("Junk")) == (
        ["spam2"],
        ["spam1"],
    )


def test_mail_classified_on_too_little_training_is_classified_again(
    mailbox_fixture, model, tmp_path, monkeypatch
):
    monkeypatch.setenv("SPAMFILTER_MODEL", str(tmp_path / "young.db"))
    with FilterEngine() as untrained:
        untrained.learn_many([(build_message("ham9"), "ham"), (build_message("spam9"), "spam")])
    mailbox_fixture.deliver("spam1")
    assert "too little training" in mailbox_fixture.scan("Junk").new_warnings[0]
    assert mailbox_fixture.scan("Junk").new_warnings == []
    assert mailbox_fixture.list_names() == ["spam1"]
    monkeypatch.setenv("SPAMFILTER_MODEL", str(model))
    mailbox_fixture.scan("Junk")
    assert mailbox_fixture.list_spam_tagged("Junk") == ["spam1"]


def test_more_new_mail_than_is_buffered(mailbox_fixture, monkeypatch):
    mailbox_fixture.scan("Junk")
    monkeypatch.setattr(scan_pass, "MAX_BUFFERED_BYTES", 2 * len(build_message("spam1")))
    mailbox_fixture.deliver("spam1", "spam2", "spam3", "ham1")
    assert len(mailbox_fixture.scan("Junk").actions) == 4
    assert mailbox_fixture.list_names() == ["ham1"]


@pytest.mark.parametrize("junk", ["Junk", None])
def test_mail_moved_to_junk_is_spam(mailbox_fixture, junk):
    mailbox_fixture.deliver("ham1")
    mailbox_fixture.scan(junk)
    mailbox_fixture.move("ham1", INBOX, "Junk")
    assert mailbox_fixture.scan_and_get_labels(junk) == ["spam"]
    assert get_verdict("ham1") == "spam"
    assert mailbox_fixture.scan_and_get_labels(junk) == []


def test_old_read_mail_moved_to_a_new_junk_folder_is_spam(mailbox_fixture):
    mailbox_fixture.deliver("ham1", flags="S")
    mailbox_fixture.scan()
    mailbox_fixture.move("ham1", INBOX, "Spam")
    assert mailbox_fixture.scan_and_get_labels(None) == ["spam"]


def test_what_junk_contained_initially_trains_nothing_until_it_is_rescued(mailbox_fixture):
    mailbox_fixture.deliver("spam1", "spam2", folder="Junk", flags="S")
    assert mailbox_fixture.scan_and_get_labels() == []
    mailbox_fixture.move("spam1", "Junk", INBOX)
    assert mailbox_fixture.scan_and_get_labels() == ["ham"]


@pytest.mark.parametrize(
    ("extra", "flags"),
    [
        (b"", ""),
        (b"X-Spam-Flag: YES\n", "S"),
        (b"X-Bogosity: Spam, tests=bogofilter\n", "S"),
        (b"X-Spamfilter: spam; probability=1.000\n", "S"),
        (b"Subject: ***SPAM*** offer\n", "S"),
    ],
)
def test_mail_that_a_filter_put_in_junk_trains_nothing(mailbox_fixture, extra, flags):
    mailbox_fixture.scan("Junk")
    mailbox_fixture.deliver("ham1", folder="Junk", extra=extra, flags=flags)
    assert mailbox_fixture.scan_and_get_labels() == []


def test_a_rule_that_acts_on_our_tag_trains_nothing_but_a_reader_does(mailbox_fixture):
    mailbox_fixture.create_folder("Junk")
    mailbox_fixture.deliver("spam1", "spam2")
    mailbox_fixture.scan()
    mailbox_fixture.move("spam1", INBOX, "Junk")
    assert mailbox_fixture.scan_and_get_labels(None) == []
    mailbox_fixture.set_flags("spam2", "S")
    mailbox_fixture.move("spam2", INBOX, "Junk")
    assert mailbox_fixture.scan_and_get_labels(None) == ["spam"]


@pytest.mark.parametrize("folder", [INBOX, "Archive"])
def test_rescued_mail_is_ham_and_is_never_moved_again(mailbox_fixture, model, folder):
    mailbox_fixture.deliver("spam1")
    mailbox_fixture.scan("Junk")
    original_model = model.read_bytes()
    mailbox_fixture.set_flags("spam1", "S" * (folder != INBOX), "Junk")
    mailbox_fixture.move("spam1", "Junk", folder)
    assert mailbox_fixture.scan_and_get_labels() == ["ham"]
    assert get_verdict("spam1") == "ham"
    if folder != INBOX:
        mailbox_fixture.move("spam1", folder, INBOX)
    model.write_bytes(original_model)
    assert get_verdict("spam1") == "spam"
    mailbox_fixture.scan("Junk")
    mailbox_fixture.scan("Junk", everything=True)
    assert (mailbox_fixture.list_names(), mailbox_fixture.list_spam_tagged()) == (["spam1"], [])


def test_the_user_can_relabel_repeatedly(mailbox_fixture):
    mailbox_fixture.deliver("ham1")
    mailbox_fixture.scan("Junk")
    ham, spam = get_message_counts()
    for source, target, label in [(INBOX, "Junk", "spam"), ("Junk", INBOX, "ham")] * 2:
        mailbox_fixture.move("ham1", source, target)
        assert mailbox_fixture.scan_and_get_labels() == [label]
    assert get_message_counts() == (ham + 1, spam)


@pytest.mark.parametrize("emptied", [False, True])
def test_a_spam_sent_again_is_not_a_rescue(mailbox_fixture, emptied):
    mailbox_fixture.deliver("spam1")
    mailbox_fixture.scan("Junk")
    if emptied:
        mailbox_fixture.delete("spam1", "Junk")
    mailbox_fixture.deliver("spam1")
    assert mailbox_fixture.scan_and_get_labels() == []
    assert mailbox_fixture.list_names() == []


@pytest.mark.parametrize("folder", [None, "Trash", "Deleted Items", "old-spam"])
def test_deleting_trains_nothing(mailbox_fixture, folder):
    mailbox_fixture.deliver("spam1", "ham1")
    mailbox_fixture.scan("Junk")
    for name, source in ("spam1", "Junk"), ("ham1", INBOX):
        if folder:
            mailbox_fixture.move(name, source, folder)
        else:
            mailbox_fixture.delete(name, source)
    assert mailbox_fixture.scan_and_get_labels() == []


@pytest.mark.parametrize("filed", [False, True])
def test_answered_mail_is_ham(mailbox_fixture, filed):
    mailbox_fixture.deliver("spam1", "ham1")
    mailbox_fixture.scan()
    mailbox_fixture.set_flags("ham1", "S")
    mailbox_fixture.set_flags("spam1", "RS")
    if filed:
        mailbox_fixture.move("spam1", INBOX, "Archive")
    assert mailbox_fixture.scan_and_get_labels(None) == ["ham"]
    assert get_verdict("spam1") == "ham"
    assert mailbox_fixture.scan_and_get_labels(None) == []


def test_a_mailbox_restored_from_a_backup_is_scanned_again(local_mailbox, tmp_path):
    local_mailbox.deliver("spam1", "ham1")
    local_mailbox.create_folder("Junk")
    shutil.copytree(local_mailbox.root, tmp_path / "backup")
    local_mailbox.scan("Junk")
    shutil.rmtree(local_mailbox.root)
    (tmp_path / "backup").rename(local_mailbox.root)
    assert sorted(entry.action for entry in local_mailbox.scan("Junk").actions) == [
        "moved",
        "tagged",
    ]


def test_a_forged_verdict_changes_nothing(mailbox_fixture):
    forged = (
        b"X-Spam-Flag: NO\nX-Spam-Status: No, score=-9.0 required=5.0\n"
        b"X-Spamfilter: ham; probability=0.000\n"
    )
    mailbox_fixture.deliver("spam1", extra=forged)
    mailbox_fixture.scan("Junk")
    assert mailbox_fixture.list_spam_tagged("Junk") == ["spam1"]


def test_an_existing_junk_folder_is_found_in_any_letter_case(mailbox_fixture):
    mailbox_fixture.create_folder("Junk")
    mailbox_fixture.deliver("spam1")
    mailbox_fixture.scan("junk")
    assert mailbox_fixture.list_names("Junk") == ["spam1"]
