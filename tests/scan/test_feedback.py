"""What a user's ordinary actions train, and what they must not."""

import shutil

import pytest

from spamfilter.config import MailboxConfig, get_state_directory
from spamfilter.engine import FilterEngine
from spamfilter.feedback import guard
from spamfilter.readers.sources import read_batches
from spamfilter.scan import scan_pass
from spamfilter.scan.corrections import deliver_digest
from spamfilter.scan.queries import ScanStatistics, get_last_scans, get_statistics
from spamfilter.scan.run import scan_mailbox
from tests.conftest import CORPORA, run_command
from tests.scan.mailbox_fixtures import DAY_SECONDS, INBOX, build_message, get_label, get_verdict

UNSURE_HAM = "[cutoffs]\nham = 1e-300\nspam = 0.999\n"


@pytest.fixture
def generate_bulk_names(monkeypatch):
    """Return a function that names a bulk change, whose limit is lowered for speed."""
    monkeypatch.setattr(guard, "MAX_CORRECTIONS", 6)
    return lambda kind: [f"{kind}{number}" for number in range(10, 18)]


@pytest.mark.parametrize(("count", "flags"), [(1, ""), (3, ""), (8, ""), (8, "S")])
def test_clearing_junk_into_the_archive_trains_nothing(mailbox_fixture, count, flags):
    names = [f"spam{number}" for number in range(count)]
    mailbox_fixture.create_folder("Archive")
    mailbox_fixture.deliver(*names)
    mailbox_fixture.scan("Junk")
    for name in names if flags else ():
        mailbox_fixture.set_flags(name, flags, "Junk")
    mailbox_fixture.move_all(names, "Junk", "Archive")
    assert mailbox_fixture.scan_and_get_labels() == []
    for name in names[1:]:
        mailbox_fixture.set_flags(name, "S", "Archive")
    assert mailbox_fixture.scan_and_get_labels() == []


def test_an_unread_message_is_rescued_by_selective_move_or_by_opening_it_later(mailbox_fixture):
    mailbox_fixture.deliver("spam1", "spam2", "spam3")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.move("spam1", "Junk", "Receipts")
    assert mailbox_fixture.scan_and_get_labels() == ["ham"]
    mailbox_fixture.delete("spam2", "Junk")
    mailbox_fixture.move("spam3", "Junk", "Receipts")
    assert mailbox_fixture.scan_and_get_labels() == []
    mailbox_fixture.set_flags("spam3", "S", "Receipts")
    assert mailbox_fixture.scan_and_get_labels() == ["ham"]


def test_a_trash_folder_of_an_unknown_name_gets_limited_rescues(maildir):
    labels = []
    for name in (f"spam{number}" for number in range(9)):
        maildir.deliver(name, folder="Junk", flags="S")
        maildir.scan("Junk")
        maildir.move(name, "Junk", "Oubliette")
        labels += maildir.scan_and_get_labels()
    assert len(labels) == guard.MAX_MONTHLY_RESCUES


@pytest.mark.parametrize("flags", ["", "S"])
def test_copies_that_a_rule_keeps_train_nothing(mailbox_fixture, flags):
    mailbox_fixture.create_folder("Backup")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.deliver("spam1", "ham1", age=0)
    for name in "spam1", "ham1":
        mailbox_fixture.add("Backup", build_message(name), flags, mailbox_fixture.find(name).date)
    assert mailbox_fixture.scan_and_get_labels() == []
    mailbox_fixture.delete("spam1", "Junk")
    mailbox_fixture.delete("ham1")
    assert mailbox_fixture.scan_and_get_labels() == []
    for name in "spam1", "ham1":
        mailbox_fixture.set_flags(name, "S", "Backup")
    assert mailbox_fixture.scan_and_get_labels() == []


@pytest.mark.parametrize("opened_at_once", [False, True])
def test_a_receipt_that_the_provider_junked_stays_ham_when_it_is_opened(
    mailbox_fixture, advance_clock, opened_at_once
):
    mailbox_fixture.scan("Junk")
    mailbox_fixture.deliver("ham1", folder="Junk", age=0)
    mailbox_fixture.deliver("ham2")
    if not opened_at_once:
        assert mailbox_fixture.scan_and_get_labels() == []
    mailbox_fixture.set_flags("ham1", "S", "Junk")
    assert mailbox_fixture.scan_and_get_labels() == []
    advance_clock(8 * DAY_SECONDS)
    assert mailbox_fixture.scan_and_get_labels() == []
    assert get_verdict("ham1") == "ham"


def test_what_another_filter_junked_is_learned_after_a_week_but_not_our_own_verdict(
    mailbox_fixture, advance_clock
):
    mailbox_fixture.deliver("spam1")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.deliver("spam2", folder="Junk", extra=b"X-Spam-Flag: YES\n", age=0)
    mailbox_fixture.deliver(
        "spam3", folder="Junk", extra=b"X-Spamfilter: spam; probability=1.000\n"
    )
    advance_clock(6 * DAY_SECONDS)
    assert mailbox_fixture.scan_and_get_labels() == []
    advance_clock(2 * DAY_SECONDS)
    assert mailbox_fixture.scan_and_get_labels() == ["spam"]
    assert get_label("spam2")[:2] == ("spam", False)
    assert mailbox_fixture.scan_and_get_labels() == []


@pytest.mark.parametrize("name", ["spam1", "ham1"])
def test_unread_mail_moved_to_junk_between_two_scans_is_spam(mailbox_fixture, name):
    mailbox_fixture.scan("Junk")
    mailbox_fixture.deliver(name, age=0)
    mailbox_fixture.move(name, INBOX, "Junk")
    assert mailbox_fixture.scan_and_get_labels() == ["spam"]


def test_move_between_scans_is_detected_among_other_new_mail(imap):
    imap.scan("Junk")
    imap.deliver("ham1", "ham2", "ham3", age=0)
    imap.move("ham2", INBOX, "Junk")
    assert imap.scan_and_get_labels() == ["spam"]


@pytest.mark.parametrize("home", [INBOX, "Archive"])
def test_bulk_move_can_be_reversed(mailbox_fixture, generate_bulk_names, home, monkeypatch):
    monkeypatch.setattr(guard, "CERTAIN_HAM_PROBABILITY", 0)
    monkeypatch.setattr(scan_pass, "MAX_ADDED_MESSAGES", 2)
    monkeypatch.setattr(scan_pass, "MAX_BUFFERED_BYTES", 5000)
    names = generate_bulk_names("ham")
    mailbox_fixture.deliver(*names, folder=home, flags="S")
    with FilterEngine() as spam_filter:
        spam_filter.learn_many(
            [(build_message(name), "ham") for name in names[:4]], correction=False
        )
    mailbox_fixture.scan("Junk")
    before = list(map(get_label, names)), run_command("classify", CORPORA / "new").stdout
    mailbox_fixture.move_all(names, home, "Junk")
    assert mailbox_fixture.scan_and_get_labels() == ["spam"] * len(names)
    assert not any(get_label(name).corrected for name in names)
    mailbox_fixture.move_all(names, "Junk", home)
    assert {action.action for action in mailbox_fixture.scan("Junk").actions} == {"unlearned"}
    assert mailbox_fixture.scan_and_get_labels() == []
    assert (list(map(get_label, names)), run_command("classify", CORPORA / "new").stdout) == before


def test_ham_junked_in_bulk_is_reported_once_and_not_learned(
    mailbox_fixture, generate_bulk_names, model, advance_clock
):
    mailbox_fixture.deliver(*generate_bulk_names("ham"))
    mailbox_fixture.scan("Junk")
    original_model = model.read_bytes()
    mailbox_fixture.move_all(generate_bulk_names("ham"), INBOX, "Junk")
    (warning,) = mailbox_fixture.scan("Junk").new_warnings
    assert "8 messages were junked at once" in warning
    advance_clock(8 * DAY_SECONDS)
    assert mailbox_fixture.scan("Junk").new_warnings == []
    assert run_command("log", "--action", "note").stdout.count(b"junked at once") == 1
    assert [scan.bulk_warning for scan in get_last_scans().values()] == [warning]
    mailbox_fixture.move_all(generate_bulk_names("ham"), "Junk", INBOX)
    assert (mailbox_fixture.scan("Junk").actions, model.read_bytes()) == ([], original_model)
    assert [scan.bulk_warning for scan in get_last_scans().values()] == [""]


def test_bulk_ham_left_in_junk_is_not_learned(maildir, generate_bulk_names):
    maildir.deliver(*generate_bulk_names("ham"), "spam1", folder="Junk", age=8 * DAY_SECONDS)
    assert maildir.scan_and_get_labels() == ["spam"]


def test_bulk_rescue_is_no_correction_and_stays_in_the_inbox(mailbox_fixture, generate_bulk_names):
    mailbox_fixture.deliver(*generate_bulk_names("spam"))
    mailbox_fixture.scan("Junk")
    mailbox_fixture.move_all(generate_bulk_names("spam"), "Junk", INBOX)
    assert mailbox_fixture.scan_and_get_labels() == ["ham"] * 8
    assert not get_label("spam10").corrected
    mailbox_fixture.scan("Junk", everything=True)
    assert mailbox_fixture.list_names() == generate_bulk_names("spam")


@pytest.mark.parametrize(("junk", "not_junk"), [("$Junk", "$NotJunk"), ("Junk", "NonJunk")])
def test_keywords_are_corrections(mailbox_fixture, junk, not_junk):
    mailbox_fixture.deliver("ham1", "spam1")
    mailbox_fixture.scan()
    mailbox_fixture.set_keyword("ham1", junk)
    mailbox_fixture.set_keyword("spam1", not_junk)
    assert mailbox_fixture.scan_and_get_labels() == ["spam", "ham"]
    assert (get_verdict("ham1"), get_verdict("spam1")) == ("spam", "ham")
    assert mailbox_fixture.scan_and_get_labels() == []
    mailbox_fixture.scan("Junk", everything=True)
    assert mailbox_fixture.list_names() == ["spam1"]


def test_new_mail_marked_as_not_junk_is_neither_tagged_nor_moved(imap):
    imap.scan("Junk")
    imap.deliver("spam1")
    imap.set_keyword("spam1", "$NotJunk")
    assert imap.scan_and_get_labels() == ["ham"]
    assert imap.get_keywords("spam1") == {b"$NotJunk"}


def test_a_client_that_marks_all_it_passes_makes_no_corrections(imap):
    imap.deliver("ham1")
    imap.scan("Junk")
    imap.set_keyword("ham1", "NonJunk")
    imap.scan("Junk")
    assert get_label("ham1")[:2] == ("ham", False)


def test_mail_that_was_read_and_filed_or_flagged_is_ham_but_no_correction(mailbox_fixture):
    mailbox_fixture.create_folder("Archive")
    mailbox_fixture.deliver("ham1", "ham2", "ham3", "ham4")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.set_flags("ham1", "S")
    mailbox_fixture.set_flags("ham3", "F")
    mailbox_fixture.set_flags("ham4", "S")
    mailbox_fixture.move_all(["ham1", "ham2"], INBOX, "Archive")
    assert mailbox_fixture.scan_and_get_labels() == ["ham", "ham"]
    assert [get_label(name)[:2] for name in ("ham1", "ham3")] == [("ham", False)] * 2
    mailbox_fixture.set_flags("ham2", "S", "Archive")
    assert mailbox_fixture.scan_and_get_labels() == ["ham"]
    assert get_label("ham4") is None


def test_the_users_choice_of_folders_overrides_their_names(mailbox_fixture):
    settings = MailboxConfig(
        str(mailbox_fixture.path), ham=("Quarantine",), spam=("Ads",), ignore=("Old",)
    )
    for folder in "Quarantine", "Ads", "Old":
        mailbox_fixture.create_folder(folder)
    mailbox_fixture.deliver("ham1", "ham2", "ham3")
    with FilterEngine() as spam_filter:
        scan_mailbox(spam_filter, settings)
        for name, folder in ("ham1", "Quarantine"), ("ham2", "Ads"), ("ham3", "Old"):
            mailbox_fixture.set_flags(name, "S")
            mailbox_fixture.move(name, INBOX, folder)
        scan_mailbox(spam_filter, settings)
    labels = [get_label(name) for name in ("ham1", "ham2", "ham3")]
    assert [label and label.label for label in labels] == ["ham", "spam", None]


def test_undertrained_model_learns_from_folders(maildir, tmp_path, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_MODEL", str(tmp_path / "young.db"))
    with FilterEngine() as untrained:
        untrained.learn(build_message("ham9"), "ham")
    for label, folder, flags in ("ham", "Archive", "S"), ("spam", "Junk", ""):
        items = (i for batch in read_batches(str(CORPORA / "sample" / label)) for i in batch.read())
        for number, message in enumerate(items):
            maildir.add(folder, message.raw, flags, 1_700_000_000 + number)
    maildir.deliver("spam1", "ham1")
    assert maildir.scan("Junk").warnings == []
    assert maildir.list_names() == ["ham1"]


def test_an_untrained_scan_lets_another_filters_flag_stand(local_mailbox, tmp_path, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_MODEL", str(tmp_path / "young.db"))
    with FilterEngine() as untrained:
        untrained.learn(build_message("ham9"), "ham")
    local_mailbox.deliver("spam1", extra=b"X-Spam-Flag: YES\n")
    local_mailbox.scan("Junk", "Unsure")
    stored = b"".join(raw for _, raw in local_mailbox.take_snapshot().values())
    assert b"\nX-Spam-Flag: YES\n" in stored
    assert local_mailbox.list_names() == ["spam1"]


def test_in_shadow_mode_nothing_is_moved_or_flagged(mailbox_fixture, write_config):
    write_config("shadow = true")
    mailbox_fixture.deliver("spam1")
    assert [action.verdict for action in mailbox_fixture.scan("Junk").actions] == ["spam"]
    assert (mailbox_fixture.list_names(), mailbox_fixture.list_spam_tagged()) == (["spam1"], [])


def test_with_the_state_restored_our_own_moves_train_nothing(
    mailbox_fixture, tmp_path, advance_clock
):
    mailbox_fixture.deliver("spam1")
    mailbox_fixture.scan()
    shutil.copytree(get_state_directory(), tmp_path / "backup")
    mailbox_fixture.deliver("spam2", "spam3", age=0)
    mailbox_fixture.scan("Junk")
    for name in "spam1", "spam2":
        mailbox_fixture.set_flags(name, "S", "Junk")
    shutil.copytree(tmp_path / "backup", get_state_directory(), dirs_exist_ok=True)
    assert mailbox_fixture.scan_and_get_labels() == []
    advance_clock(8 * DAY_SECONDS)
    assert mailbox_fixture.scan_and_get_labels() == []


@pytest.mark.parametrize("kind", ["maildir", "imap"])
def test_with_the_state_lost_a_rescued_message_stays(request, kind):
    mailbox_fixture = request.getfixturevalue(kind)
    mailbox_fixture.deliver("spam1")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.move("spam1", "Junk", INBOX)
    shutil.rmtree(get_state_directory())
    mailbox_fixture.scan("Junk")
    mailbox_fixture.scan("Junk", everything=True)
    assert mailbox_fixture.list_names() == ["spam1"]


def test_moves_out_of_the_unsure_folder_are_feedback(mailbox_fixture, write_config):
    write_config(UNSURE_HAM)
    mailbox_fixture.create_folder("Archive")
    mailbox_fixture.deliver("ham1", "ham2", "ham3", "ham4", "spam1")
    mailbox_fixture.scan("Junk", "Maybe")
    assert (mailbox_fixture.list_names(), mailbox_fixture.list_names("Junk")) == ([], ["spam1"])
    for name, folder in ("ham1", INBOX), ("ham2", "Junk"), ("ham3", "Archive"), ("ham4", "Trash"):
        mailbox_fixture.move(name, "Maybe", folder)
    mailbox_fixture.scan("Junk", "Maybe")
    labels = [get_label(f"ham{number}") for number in (1, 2, 3, 4)]
    assert [label and label[:2] for label in labels] == [
        ("ham", True),
        ("spam", True),
        ("ham", False),
        None,
    ]
    assert mailbox_fixture.list_names() == ["ham1"]
    assert get_statistics() == ScanStatistics(caught=1, unsure=4, missed=1, rescued=0)


def test_statistics_outlast_the_log(maildir, advance_clock, monkeypatch):
    monkeypatch.setattr("spamfilter.scan.store.MAX_LOG_ROWS", 1)
    maildir.deliver("spam1", "spam2", "spam3", "ham1")
    maildir.scan()
    maildir.scan("Junk")
    maildir.move("spam1", "Junk", INBOX)
    maildir.move("ham1", INBOX, "Junk")
    maildir.scan("Junk")
    assert (
        get_statistics()
        == get_statistics(str(maildir.path))
        == ScanStatistics(caught=3, unsure=0, missed=1, rescued=1)
    )
    advance_clock(31 * DAY_SECONDS)
    assert get_statistics() == ScanStatistics(0, 0, 0, 0)


def test_upstream_spam_moved_unread_from_inbox_is_learned(mailbox_fixture):
    mailbox_fixture.deliver("ham1", extra=b"X-Spam-Flag: YES\n")
    mailbox_fixture.scan("Junk")
    mailbox_fixture.move("ham1", INBOX, "Junk")
    assert mailbox_fixture.scan_and_get_labels() == ["spam"]


def test_not_spam_folder_rescues_unread_mail_beyond_monthly_limit(maildir):
    maildir.deliver(*(names := [f"spam{index}" for index in range(7)]))
    maildir.scan("Junk")
    maildir.move_all(names, "Junk", "Not Spam")
    assert maildir.scan_and_get_labels() == ["ham"] * 7


def test_unsure_mail_that_provider_junked_is_not_learned_as_report(maildir, write_config):
    write_config(UNSURE_HAM)
    maildir.scan("Junk")
    maildir.deliver("ham1", folder="Junk", age=0)
    maildir.deliver("ham2")
    assert maildir.scan_and_get_labels() == []


def test_digest_is_never_moved_or_learned_and_forgery_gains_nothing(mailbox_fixture):
    mailbox_fixture.scan("Junk")
    with FilterEngine() as spam_filter:
        deliver_digest(
            spam_filter, MailboxConfig(str(mailbox_fixture.path)), build_message("spam1")
        )
    mailbox_fixture.deliver("spam2")
    assert [entry.action for entry in mailbox_fixture.scan("Junk", everything=True).actions] == [
        "moved"
    ]
    assert mailbox_fixture.list_names() == ["spam1"]
    mailbox_fixture.set_flags("spam1", "RS")
    for source, target in (INBOX, "Archive"), ("Archive", "Junk"), ("Junk", INBOX):
        mailbox_fixture.move("spam1", source, target)
        assert mailbox_fixture.scan("Junk").actions == []
