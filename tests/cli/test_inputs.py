"""Naming what to read: addresses, texts, attachments, and copies under both labels."""

import json
import os
import random
import signal
from contextlib import closing
from email import message_from_bytes, policy
from email.message import EmailMessage

import pytest

from spamfilter.bulk.jobs import ProcessedMessage
from spamfilter.cli import training_set
from spamfilter.model.records import Record
from spamfilter.readers.items import InputOptions
from tests.conftest import CORPORA, run_command
from tests.readers.support import (
    build_mbox,
    build_message,
    build_tar,
    build_zip,
    read,
    read_labels,
    write_files,
)

SPAM = CORPORA / "new/spam-phishing.eml"
BOX = build_mbox(build_message("apple"), build_message("birch"), build_message("cedar"))


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPAMFILTER_MODEL", str(tmp_path / "model.db"))
    return tmp_path


def read_rows(*args, **options):
    output = run_command(*args, "--format", "jsonl", **options).stdout
    return [json.loads(line) for line in output.splitlines()]


def train_and_count(*args):
    """How much ham and spam the model holds after this training."""
    (row,) = read_rows("train", *args)
    return row["ham"], row["spam"]


def test_every_printed_address_is_just_that_message(directory, model):
    files = {
        "box.mbox": BOX,
        "texts.csv": b"label,text\nham,see you\nham,at nine\n",
        "mail.zip": build_zip(
            {"Trash/a.eml": build_message("daisy"), "in.tgz": build_tar({"Inbox": BOX})}
        ),
        "Maildir/cur/1700000000.M1:2,S": build_message("elder"),
        "Maildir/new/": b"",
    }
    write_files(directory / "in", files)
    everything, _ = read("in")
    addresses = [
        line.split()[2] for line in run_command("classify", "in").stdout.decode().splitlines()[1:]
    ]
    assert len(addresses) == len(everything) == 10
    for address, item in zip(addresses, everything, strict=True):
        (found,), skipped = read(address, label="spam")
        assert (found.raw, found.label, skipped) == (item.raw, "spam", [])


def test_commands_take_an_address(directory):
    write_files(directory, {"box.mbox": BOX})
    assert train_and_count("--ham", "box.mbox", "--spam", "box.mbox:1") == (2, 1)
    for command in "explain", "classify", "tokens":
        assert [row["position"] for row in read_rows(command, "box.mbox:2")] == [2]
    assert b"Forgot 1 message;" in run_command("forget", "box.mbox:3").stdout
    assert b"box.mbox:4: no such message" in run_command("tokens", "box.mbox:4", status=1).stderr


def test_a_real_file_wins_and_a_read_message_is_found_again(directory):
    write_files(
        directory,
        {
            "box": BOX,
            "box:3": build_message("daisy"),
            "cur/17.M1:2,S": build_message("elder"),
            "new/": b"",
        },
    )
    assert read_labels("box:3") == {"daisy": None}
    assert read_labels("new/17.M1") == {"elder": None}


@pytest.mark.parametrize("ham_folder", ["INBOX", "Work"])
def test_a_stale_copy_trains_nothing(directory, ham_folder):
    files = {
        "INBOX": b"",
        ham_folder: BOX,
        "Junk": build_mbox(build_message("birch"), build_message("daisy")),
    }
    write_files(directory / "profile/ImapMail/example.org", files)
    done = run_command("train", "profile")
    assert b"2 ham and 1 spam" in done.stdout
    assert b"Skipped 1: filed as both ham and spam" in done.stderr


def test_the_closer_path_and_a_message_named_alone_resolve_a_conflict(directory):
    write_files(
        directory,
        {
            "Mail/Inbox": BOX,
            "Mail/Ads": build_mbox(build_message("daisy")),
            "b.eml": build_message("birch"),
        },
    )
    assert train_and_count("--ham", "Mail", "--spam", "./Mail/Ads", "--spam", "b.eml") == (2, 2)


def test_a_conflict_is_found_among_examples_on_disk(monkeypatch):
    monkeypatch.setattr(training_set, "_MAX_IN_MEMORY", 2)
    records = [Record(bytes([number]), 0, b"") for number in range(5)]
    examples = [ProcessedMessage("a", 1, "ham", "a", record) for record in records]
    conflicting = ProcessedMessage("b", 1, "spam", "b", Record(b"\0", 1, b""))
    with closing(training_set.TrainingSet([*examples, conflicting], [])) as result:
        assert list(result.iter_records(corrections=False)) == records[1:]
        assert (result.conflict_count, result.counts) == (1, {("ham", "a"): 4})


def test_a_text_is_never_parsed_as_mail(directory):
    form = "From: bob@example.org\nSubject: Enquiry\nMessage: cheap walrus"
    write_files(
        directory, {"a.csv": f'text\n"{form}"\n'.encode(), "a.jsonl": json.dumps(form).encode()}
    )
    found = read_rows("tokens", "a.csv", "a.jsonl", "--text", form)
    assert len(found) == 3 and all("walrus" in row["tokens"] for row in found)


def test_a_text_takes_a_label_without_a_path():
    assert train_and_count("--spam", "--text", "win", "--text", "prize") == (0, 2)
    assert train_and_count("--text", "prize", "--ham") == (1, 1)
    run_command("train", "--text", "win", status=2)
    run_command("train", "--ham", "--spam", "--text", "win", status=2)
    run_command("train", ".", "--spam", status=2)


def test_ids_come_through(directory, model):
    write_files(
        directory, {"a.csv": b"ID,text\n007,hello\n", "a.jsonl": b'{"id": 7, "text": "hello"}\n'}
    )
    assert [row["id"] for row in read_rows("classify", "a.csv", "a.jsonl")] == ["007", 7]
    header, row, _ = run_command(
        "classify", "--format", "csv", "a.csv", "--text", "hi"
    ).stdout.splitlines()
    assert header.endswith(b",id") and row.endswith(b",007")


def test_only_messages_that_are_named_are_corrections(directory):
    write_files(
        directory,
        {
            "box.mbox": BOX,
            "folder/a.eml": build_message("apple"),
            "Junk": build_mbox(build_message("apple")),
        },
    )
    assert train_and_count("--spam", "folder") == (0, 1)
    assert train_and_count("--ham", "box.mbox") == (3, 0)
    for folder in ("--spam", "folder"), ("--spam", "Junk"), ("Junk",):
        assert b"Kept 1 message under an earlier correction" in run_command("train", *folder).stderr
    assert train_and_count("--spam", "folder/a.eml") == (2, 1)


@pytest.mark.parametrize("name", ["x.tar.xz", "x.txz", "X.TXZ", "x"])
def test_an_archive_makes_no_corrections_whatever_its_name(directory, name):
    archive = build_tar({"a.eml": build_message("apple")}, "xz")
    write_files(directory, {name: archive, "ham/a.eml": build_message("apple")})
    assert train_and_count("--spam", name) == (0, 1)
    assert train_and_count("--ham", "ham") == (1, 0)


@pytest.mark.parametrize(
    ("function", "content", "attached"),
    [
        ("sources._list_attached", build_message("apple"), True),
        ("outlook._convert_to_mime", b"\xd0\xcf\x11\xe0", False),
    ],
)
def test_a_parser_that_dies_fails_only_its_file(
    directory, monkeypatch, function, content, attached
):
    monkeypatch.setattr(f"spamfilter.readers.{function}", kill_process)
    write_files(directory, {"a.msg": content})
    items, (failure,) = read(directory / "a.msg", options=InputOptions(attached=attached))
    assert not items and failure.failed and "crash" in failure.reason


def kill_process(_):
    os.kill(os.getpid(), signal.SIGKILL)


def test_mislabeled_mail_is_reported(directory):
    chance, files = random.Random(1), {}
    for number in range(600):
        label = "spam" if number % 2 else "ham"
        words = " ".join(chance.choices([label + a + b for a in "bcdfg" for b in "klmnp"], k=12))
        files[f"{'ham' if number % 60 == 1 else label}/{number}.eml"] = build_message(
            "note", body=words
        )
    write_files(directory / "my mail", files)
    said = run_command("train", "my mail").stderr
    assert (
        b"10 look mislabelled and were excluded; see them with: spamfilter review 'my mail'" in said
    )


def test_a_users_training_stays_in_their_model(directory, model, monkeypatch):
    write_files(directory, {"config.toml": b'user_models = "users"', "a.eml": SPAM.read_bytes()})
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(directory / "config.toml"))
    run_command("train", "--user", "ada", "--ham", "a.eml")
    assert read_rows("classify", "--user", "ada", "a.eml")[0]["verdict"] == "ham"
    assert read_rows("classify", "a.eml")[0]["verdict"] == "spam"
    assert b"Forgot 1 message" in run_command("forget", "--user", "ada", "a.eml").stdout


def test_forwarded_mail_is_learned_without_its_carrier(directory):
    carrier = EmailMessage()
    carrier["Subject"] = "Two that you missed"
    carrier.set_content("See below.")
    for word in "apple", "birch":
        carrier.add_attachment(message_from_bytes(build_message(word), policy=policy.default))
    write_files(directory, {"report.eml": bytes(carrier), "a.eml": build_message("apple")})
    assert train_and_count("--attached", "--spam", "report.eml") == (0, 2)
    assert train_and_count("--spam", "a.eml") == (0, 2)
    assert (
        b"no message attached"
        in run_command("train", "--attached", "--ham", "a.eml", status=1).stderr
    )


def test_the_shared_cases(shared):
    cases = shared / "cases-today"
    assert "walrus" in read_rows("tokens", cases / "packed-message")[0]["tokens"]
    assert "морж" in [
        word for row in read_rows("tokens", cases / "national-csv.csv") for word in row["tokens"]
    ]
