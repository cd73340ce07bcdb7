"""`spamfilter setup`."""

import contextlib
import itertools
import os
import re
import stat
import subprocess
from pathlib import Path

import pytest

from spamfilter.admin import crontab as cron
from spamfilter.admin import initial_training
from spamfilter.config import MailboxConfig, get_config_path, load_config
from spamfilter.engine import FilterEngine
from spamfilter.mail.identity import compute_identity
from spamfilter.readers.accounts import count_folder_messages
from tests.admin.conftest import HAM, SPAM, add_messages, spawn_terminal, wait_for_exit
from tests.conftest import CORPORA, PROGRAM, require_program, run_command
from tests.dovecot import PASSWORD

USER_CRONTAB = "MAILTO=me\n\n# my backup\n0 3 * * * backup 100%\n"


def get_message_counts():
    with FilterEngine() as spam_filter:
        info = spam_filter.info()
    return info.ham, info.spam


def run_cron(crontab, home, job="scan"):
    (line,) = (line for line in crontab.read_text().splitlines() if f"spamfilter {job}" in line)
    command = line.split(None, 5)[5].replace(r"\%", "%")
    process = subprocess.run(["sh", "-c", command], env={"HOME": str(home)}, capture_output=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")


def run_setup(*args):
    return " ".join(run_command("setup", "--yes", *args).stdout.decode().split())


def test_new_user_with_a_hosted_account_gets_filtered_mail(server, crontab, empty_home):
    crontab.write_text(USER_CRONTAB)
    child = spawn_terminal("setup")
    for prompt, answer in [
        ("Your mail address", server.url),
        ("Password for user", "a wrong one"),
        ("refused the login(?s:.*)Password for user", PASSWORD),
        (r"spam +15 +Unwanted(?s:.*)neither +5 +Trash(?s:.*)Press Enter", "nonsense"),
        ("Give a folder's number(?s:.*)Press Enter", "trash spam"),
        (r"spam +5 +Trash(?s:.*)Press Enter", ""),
        ("move spam to Unwanted", "y"),
        ("Every Monday", "y"),
    ]:
        child.expect(prompt)
        child.sendline(answer)
    output = wait_for_exit(child)
    assert PASSWORD not in output
    assert "Tried on your own mail: " in output
    assert get_message_counts() == (len(HAM) + 1, 20)
    (saved,) = load_config().mailboxes
    assert (saved.junk, saved.spam) == ("Unwanted", ("Trash",))
    with open(get_config_path()) as file:
        assert PASSWORD not in file.read()
    assert stat.S_IMODE(os.stat(saved.password_file).st_mode) == 0o600
    assert crontab.read_text().startswith(USER_CRONTAB)

    with server.connect() as client:
        client.select_folder("INBOX", readonly=True)
        client.append("INBOX", (CORPORA / "new/spam-phishing.eml").read_bytes())
        run_cron(crontab, empty_home)
        assert client.select_folder("Unwanted", readonly=True)[b"EXISTS"] == 16
        run_cron(crontab, empty_home, "digest")
        client.select_folder("INBOX", readonly=True)
        assert len(client.search(["UNSEEN", "SUBJECT", "1 message moved to Junk"])) == 1
    assert b"it caught " in run_command("doctor").stdout.splitlines()[-2]


def test_running_it_again_changes_nothing(maildir, crontab, empty_home):
    def read_files():
        paths = [crontab, *empty_home.rglob("*")]
        return {
            path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths if path.is_file()
        }

    assert b"Found mail in" in run_command("setup", "--yes").stdout
    assert get_message_counts() == (len(HAM) + 1, 15)
    crontab.write_text(crontab.read_text().replace("*/5", "*/10") + USER_CRONTAB)
    before = read_files()
    run_command("setup", "--yes")
    run_command("setup", maildir, "--yes")
    assert read_files() == before


def test_cron_entry_sets_path_variables(maildir, crontab, tmp_path, empty_home, monkeypatch):
    for name in ("CONFIG", "STATE", "MODEL"):
        monkeypatch.setenv(f"SPAMFILTER_{name}", str(tmp_path / f"100% {name}"))
    run_command("setup", "--yes")
    (maildir / "new/1767700000.M1.host").write_bytes(SPAM[0].replace(b"Subject:", b"Subject: Re:"))
    run_cron(crontab, empty_home)
    assert len(list(maildir.glob(".Junk/new/*"))) == 1
    assert os.listdir(empty_home) == ["Maildir"]


def test_existing_settings_are_preserved(maildir, crontab):
    os.makedirs(os.path.dirname(get_config_path()))
    original = '# mine\nallow = ["example.org"]\n\n[cutoffs]\nspam = 0.995  # careful\n'
    with open(get_config_path(), "w") as file:
        file.write(original)
    run_command("setup", "--yes", "--no-schedule", "--model", maildir.parent / "my.db")
    with open(get_config_path()) as file:
        assert set(original.splitlines()) <= set(file.read().splitlines())
    config = load_config()
    assert (config.model, config.mailboxes[0].path) == (str(maildir.parent / "my.db"), str(maildir))
    assert not crontab.exists()


def test_an_empty_mailbox_gets_a_model_that_fills_by_itself(empty_home, crontab):
    for part in ("cur", "new", "tmp"):
        (empty_home / "Maildir" / part).mkdir(parents=True)
    output = run_setup()
    assert "needs 50 more ham and 10 more spam" in output and "learn by itself" in output
    run_command("scan")
    assert (empty_home / "Maildir/.Junk/cur").is_dir()


def test_with_yes_the_password_comes_from_the_environment(server, monkeypatch):
    assert b"SPAMFILTER_IMAP_PASSWORD" in run_command("setup", server.url, "--yes", status=2).stderr
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", "wrong")
    assert b"refused the login" in run_command("setup", server.url, "--yes", status=1).stderr
    assert not os.path.exists(get_config_path())
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
    run_command("setup", server.url, "--yes", "--no-schedule")
    monkeypatch.delenv("SPAMFILTER_IMAP_PASSWORD")
    run_command("scan")


def train_remotely(spam_filter, url):
    """Return whether the daily quota stopped the training."""
    mailbox = MailboxConfig(url)
    training = initial_training.InitialTraining(
        spam_filter, mailbox, count_folder_messages(mailbox)
    )
    training.run(lambda: None)
    return training.has_reached_quota


def test_training_is_bounded_and_resumes_after_daily_quota(server, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
    monkeypatch.setattr(initial_training, "MAX_REMOTE_MESSAGES", 40)
    monkeypatch.setattr(initial_training, "CHECKPOINT_MESSAGES", 10)
    monkeypatch.setattr(initial_training, "MAX_DAILY_BYTES", 40_000)
    with FilterEngine() as spam_filter:
        spam_filter.create_model()
        assert train_remotely(spam_filter, server.url)
        counts = get_message_counts()
        assert train_remotely(spam_filter, server.url)
        assert 0 < sum(counts) < 55 and get_message_counts() == counts
        monkeypatch.setattr(initial_training, "MAX_DAILY_BYTES", 10**9)
        assert not train_remotely(spam_filter, server.url)
        assert get_message_counts() == (40, 15)
        assert (spam_filter.forget(HAM[-1]), spam_filter.forget(HAM[15])) == (1, 0)


def test_resumed_training_equals_uninterrupted_training(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
    monkeypatch.setattr(initial_training, "CHECKPOINT_MESSAGES", 40)
    with server.connect() as client:
        for folder in ("INBOX", "Archive"):
            for raw in SPAM[:3]:
                client.append(folder, raw, [r"\Seen"])
    read_newest_first = initial_training.read_newest_first

    call_counter = itertools.count()

    def interrupt_alternate_reads(*args):
        if next(call_counter) % 2:
            raise KeyboardInterrupt
        return read_newest_first(*args)

    with FilterEngine(tmp_path / "a.db") as clean, FilterEngine(tmp_path / "b.db") as resumed:
        clean.create_model()
        resumed.create_model()
        train_remotely(clean, server.url)
        monkeypatch.setattr(initial_training, "read_newest_first", interrupt_alternate_reads)
        for _ in range(100):
            with contextlib.suppress(KeyboardInterrupt):
                train_remotely(resumed, server.url)
                break
        assert next(call_counter) > 4
        assert not resumed.get_labels(map(compute_identity, SPAM[:3]))
        assert resumed.store.read_all()[1] == clean.store.read_all()[1]


def test_unread_inbox_mail_is_not_trained(maildir):
    add_messages(maildir, SPAM[25:35], read=False)
    assert "Leaving out 10 unread messages in INBOX" in run_setup()
    assert get_message_counts() == (len(HAM) + 1, 15)


def test_forecast_counts_ham_that_is_excluded_as_mislabeled(maildir):
    add_messages(maildir / ".Junk", SPAM[25:-3])
    add_messages(maildir / ".Archive", SPAM[-3:-1])
    match = re.search(r"That is (\d+) of (\d+) ham. Of those, (\d+) look", run_setup())
    false_positives, ham_count, mislabeled_count = map(int, match.groups())
    assert ham_count == len(HAM) + 3
    assert 0 < mislabeled_count <= false_positives <= 3


def test_flagged_junk_folder_is_chosen_and_non_mail_folders_are_skipped(server, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", PASSWORD)
    with server.connect() as client:
        for name in ("Junk", "Spam", "Calendar", "Contacts"):
            client.create_folder(name)
        client.append("Calendar", b"Subject: dentist\r\n\r\nat ten\r\n")
    assert "Calendar" not in run_setup(server.url)
    assert load_config().mailboxes[0].junk == "Unwanted"
    assert get_message_counts() == (len(HAM) + 1, 15)


def test_failed_fsync_of_new_model_is_one_line(maildir):
    strace = [require_program("strace"), "-o", os.devnull, "-e", "trace=fsync,fdatasync"]
    strace += ["-e", "inject=fsync,fdatasync:error=EIO:when=1"]
    process = subprocess.run([*strace, PROGRAM, "setup", "--yes"], capture_output=True, text=True)
    assert process.returncode == 1
    assert re.fullmatch(r"spamfilter: cannot use the model .*: disk I/O error\n", process.stderr)


def test_unreadable_crontab_is_not_replaced(maildir, crontab):
    crontab.mkdir()
    assert b"cannot read your crontab" in run_command("setup", "--yes", status=1).stderr


@pytest.mark.parametrize(
    ("line", "is_sufficient"),
    [
        ("*/2 * * * * /usr/bin/spamfilter scan", True),
        ("*/2 * * * * /usr/bin/spamfilter scan /var/mail/other", False),
        ("# */5 * * * * /old/spamfilter scan # spamfilter", False),
    ],
)
def test_users_own_entry_is_preserved(line, is_sufficient):
    added = [] if is_sufficient else [cron.format_entry(cron.SCAN_JOB, ())]
    assert cron.add_entry([line], cron.SCAN_JOB, ()) == [line, *added]


def test_updated_entry_keeps_schedule_and_gains_certificate_variables(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "my ca.pem")
    monkeypatch.setenv("SSL_CERT_DIR", "/a:/b")
    monkeypatch.setenv("SPAMFILTER_IMAP_PASSWORD", "secret")
    (line,) = cron.add_entry(["@hourly /old/spamfilter scan # spamfilter"], cron.SCAN_JOB, ())
    assert line.startswith("@hourly ") and "/old/" not in line and "secret" not in line
    assert f"SSL_CERT_FILE='{Path.cwd()}/my ca.pem' SSL_CERT_DIR=/a:/b " in line


def test_cron_finds_password_command_on_shell_path(server, crontab, empty_home):
    (program := crontab.parent / "bin/print-password").write_text(f"#!/bin/sh\necho '{PASSWORD}'")
    program.chmod(0o755)
    (path := Path(get_config_path())).parent.mkdir(parents=True)
    path.write_text(f'[[mailbox]]\npath = "{server.url}"\npassword_command = "print-password"\n')
    run_setup()
    run_cron(crontab, empty_home)


def test_known_providers_get_login_advice():
    # Each of these stops before any connection is made.
    assert b"app password" in run_command("setup", "sam@yahoo.ca", "--yes", status=2).stdout
    assert b"OAuth2" in run_command("setup", "sam@outlook.it", "--yes", status=1).stderr
    assert b"Bridge" in run_command("setup", "sam@proton.me", "--yes", status=1).stderr
