"""A labelled corpus as mailboxes, and two filters that read the same bytes."""

import itertools
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from spamfilter.mail.filter_headers import FILTER_HEADER_PREFIXES

PROGRAM = str(Path(sys.executable).with_name("spamfilter"))
BOGOFILTER_SPAM = 0.99

# spamfilter ignores other filters' header fields. bogofilter would learn the label from them.
_PREFIXES = "|".join((*FILTER_HEADER_PREFIXES, "x-foff", "x-rc-", "x-uuid")).encode()
_FILTER_FIELDS = re.compile(rb"(?im)^(?:%b)[\w-]*:.*\n(?:[ \t].*\n)*" % _PREFIXES)


class Mail(NamedTuple):
    raw: bytes
    is_spam: bool


class Answer(NamedTuple):
    score: float
    verdict: str
    probability: float


def read_index(index: Path) -> list[Mail]:
    """Return the messages of a file of `label path` lines, in its order."""
    corpus = []
    for line in index.read_text().splitlines():
        label, name = line.split(None, 1)
        raw = re.sub(rb"\AFrom .*\n", b"", (index.parent / name).read_bytes())
        end = blank.start() + 1 if (blank := re.search(rb"\n\r?\n", raw)) else len(raw)
        corpus.append(Mail(_FILTER_FIELDS.sub(b"", raw[:end]) + raw[end:], label == "spam"))
    return corpus


def split_classes(corpus: list[Mail]) -> tuple[list[Mail], list[Mail]]:
    """Return the ham, and the spam."""
    return [m for m in corpus if not m.is_spam], [m for m in corpus if m.is_spam]


def repeat_messages(corpus: list[Mail], count: int) -> Iterator[Mail]:
    for number, mail in zip(range(count), itertools.cycle(corpus)):
        yield mail._replace(raw=b"X-Copy: %d\n%b" % (number, mail.raw))


def write_maildir(path: Path, messages: Iterable[Mail], name_format: str = "new/{}.host") -> Path:
    for name in ("cur", "new", "tmp"):
        (path / name).mkdir(parents=True)
    for number, mail in enumerate(messages):
        (path / name_format.format(1_700_000_000 + number)).write_bytes(mail.raw)
    return path


def write_mbox(path: Path, messages: Iterable[Mail]) -> Path:
    with path.open("wb") as file:
        for raw, _ in messages:
            file.write(b"From sender@example.org Mon Jan  5 10:00:00 2026\n")
            file.write(re.sub(rb"(?m)^(?=>*From )", b">", raw).rstrip(b"\n") + b"\n\n")
    return path


def write_classes(directory: Path, messages: list[Mail]) -> tuple[Path, Path]:
    ham, spam = split_classes(messages)
    return write_mbox(directory / "ham.mbox", ham), write_mbox(directory / "spam.mbox", spam)


def write_sorted_maildir(path: Path, messages: list[Mail]) -> Path:
    """Write an empty inbox, with the ham in Archive and the spam in Junk, all read."""
    write_maildir(path, [])
    for directory, members in zip((".Archive", ".Junk"), split_classes(messages), strict=True):
        write_maildir(path / directory, members, "cur/{}.host:2,S")
    return path


class Spamfilter:
    def __init__(self, directory: Path) -> None:
        self.model = directory / "model.db"

    def build_command(self, *arguments: object) -> list[str]:
        return [PROGRAM, *map(str, arguments), "--model", str(self.model)]

    def build_train_commands(self, ham: Path, spam: Path) -> list[list[str]]:
        return [self.build_command("train", "--ham", ham, "--spam", spam)]

    def build_classify_command(self, mbox: Path) -> list[str]:
        return self.build_command("classify", "--format", "jsonl", mbox)

    def parse_answer(self, line: bytes) -> Answer:
        row = json.loads(line)
        return Answer(row["score"], row["verdict"], row["probability"])


class Bogofilter:
    """bogofilter with its default settings."""

    def __init__(self, directory: Path) -> None:
        self.base_command = ["bogofilter", "--no-config-file", "-d", str(directory)]

    def build_train_commands(self, ham: Path, spam: Path) -> list[list[str]]:
        return [
            [*self.base_command, "-Mn", "-I", str(ham)],
            [*self.base_command, "-Ms", "-I", str(spam)],
        ]

    def build_classify_command(self, mbox: Path) -> list[str]:
        return [*self.base_command, "-M", "-TT", "-e", "-I", str(mbox)]

    def parse_answer(self, line: bytes) -> Answer:
        score = float(line)
        return Answer(score, "spam" if score >= BOGOFILTER_SPAM else "other", score)


FILTERS = (Bogofilter, Spamfilter)


def train(subject: Spamfilter | Bogofilter, directory: Path, messages: list[Mail]) -> None:
    for command in subject.build_train_commands(*write_classes(directory, messages)):
        subprocess.run(command, check=True, capture_output=True)


def classify(
    subject: Spamfilter | Bogofilter, directory: Path, messages: list[Mail]
) -> list[Answer]:
    command = subject.build_classify_command(write_mbox(directory / "new.mbox", messages))
    lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
    if len(lines) != len(messages):
        sys.exit(f"{command[0]} gave {len(lines)} verdicts for {len(messages)} messages")
    return list(map(subject.parse_answer, lines))
