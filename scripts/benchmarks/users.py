"""Trials with simulated users, who mislabel mail, have little spam, and disagree."""

import itertools
import random
import subprocess
from collections import Counter
from collections.abc import Iterator
from itertools import batched
from os import environ
from pathlib import Path

from benchmarks.corpus import (
    FILTERS,
    Mail,
    Spamfilter,
    read_index,
    split_classes,
    write_maildir,
    write_sorted_maildir,
)
from benchmarks.outcomes import Trial, format_errors, format_outcomes, format_summary, replay_corpus

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.mail.parse import parse_message
from spamfilter.tokens.headers import get_address_domain

LIFE_MESSAGES, LIFE_DAYS = 7500, 40
# Where the user leaves a message, and how likely that is, by whether it is spam and was moved.
FOLDER_WEIGHTS = {
    (True, True): {"Junk": 1},
    (True, False): {"Junk": 5, "Trash": 3, "Inbox": 2},
    (False, True): {"Inbox": 7, "Junk": 3},
    (False, False): {"Archive": 6, "Trash": 2, "Inbox": 2},
}
USER_COUNT = 5


def add_label_noise(corpus: list[Mail], spam_among_ham: float) -> list[Mail]:
    """Mislabel spam as `spam_among_ham` of the ham, and ham as 0.5% of the spam."""
    rng, (ham, spam) = random.Random(0), split_classes(corpus)
    rates = {True: spam_among_ham * len(ham) / len(spam), False: 0.005 * len(spam) / len(ham)}
    return [
        mail._replace(is_spam=mail.is_spam != (rng.random() < rates[mail.is_spam]))
        for mail in corpus
    ]


def run_untidy(index: Path, scratch_directory: Path) -> None:
    corpus = read_index(index)
    for filter_class in FILTERS:
        outcomes = list(
            replay_corpus(
                Trial(filter_class, scratch_directory), corpus, add_label_noise(corpus, 0.03)
            )
        )
        print(f"{filter_class.__name__}: {format_summary(outcomes)}", flush=True)


def run_few(index: Path, scratch_directory: Path) -> None:
    ham, spam = split_classes(read_index(index))
    for mislabelled_count, filter_class in itertools.product((0, 7), FILTERS):
        outcomes = []
        for percent in range(30, 90, 6):
            ham_count, spam_count = len(ham) * percent // 100, len(spam) * percent // 100
            latest = random.Random(0).sample(
                spam[:spam_count][-15 - mislabelled_count :], 15 + mislabelled_count
            )
            inbox = ham[:ham_count][-500:] + [Mail(raw, False) for raw, _ in latest[15:]]
            trial = Trial(filter_class, scratch_directory).train(inbox + latest[:15])
            outcomes += trial.test(ham[ham_count:][:300] + spam[spam_count:][:100])
        print(
            f"{filter_class.__name__}, {mislabelled_count} spam among the ham:",
            format_outcomes(outcomes),
            flush=True,
        )


def run_narrow(index: Path, scratch_directory: Path) -> None:
    ham, spam = split_classes(read_index(index))
    for filter_class in FILTERS:
        outcomes = (
            Trial(filter_class, scratch_directory)
            .train(ham[:100] + spam[:100])
            .test(ham[100:] + spam[100:])
        )
        print(f"{filter_class.__name__}: {format_outcomes(outcomes)}", flush=True)


def run_seesaw(index: Path, scratch_directory: Path) -> None:
    corpus = read_index(index)[:12_000]
    split_index = len(corpus) * 2 // 3
    trial = Trial(Spamfilter, scratch_directory).train(corpus[:split_index])
    print(f"before: {format_outcomes(trial.test(corpus[split_index:]))}")
    for number in range(40):
        notice = (
            f"From: Club <club@example.com>\nMessage-ID: <{number}@example.com>\n"
            "Subject: This month at the club\n\nHere is what is on. We hope to see you there.\n"
        )
        trial.train([Mail(notice.encode(), number % 2 == 0)])
    print(f"after: {format_outcomes(trial.test(corpus[split_index:]))}")


class ScannedMaildir:
    """A Maildir that `scan` looks after. The filter sees only what the user does there."""

    def __init__(self, trial: Trial, old_mail: list[Mail]) -> None:
        self._subject = trial.subject
        self._root = write_sorted_maildir(trial.directory / "Maildir", old_mail)
        write_maildir(self._get_path("Trash"), [])
        environ["SPAMFILTER_STATE"] = str(trial.directory / "state")
        self._delivered = 1_800_000_000
        self._run_command("train", self._root)
        self._run_command("scan", self._root, "--junk", "Junk")

    def simulate_day(self, messages: list[Mail], rng: random.Random) -> Iterator[bool]:
        """Deliver a day's mail, scan it and file it. Yield whether each message was moved."""
        first, self._delivered = self._delivered, self._delivered + len(messages)
        for number, mail in enumerate(messages, first):
            (self._root / f"new/{number}.host").write_bytes(mail.raw)
        self._run_command("scan", self._root, "--junk", "Junk")
        unread = [*self._root.glob("new/*"), *self._get_path("Junk").glob("new/*")]
        files = {int(file.name.partition(".")[0]): file for file in unread}
        for number, mail in enumerate(messages, first):
            file = files[number]
            is_moved = file.parent.parent != self._root
            folder = choose_folder(mail, is_moved, rng)
            if not (is_moved and folder == "Junk"):
                file.rename(self._get_path(folder) / "cur" / f"{file.name}:2,S")
            yield is_moved

    def _get_path(self, folder: str) -> Path:
        return self._root if folder == "Inbox" else self._root / f".{folder}"

    def _run_command(self, *arguments: object) -> None:
        subprocess.run(self._subject.build_command(*arguments), check=True, capture_output=True)


class SupervisedMailbox:
    """A filter that is trained on each message that the user archives, junks or rescues."""

    def __init__(self, trial: Trial, old_mail: list[Mail]) -> None:
        self._trial = trial.train(old_mail)

    def simulate_day(self, messages: list[Mail], rng: random.Random) -> Iterator[bool]:
        examples = []
        for mail, (_, answer) in zip(messages, self._trial.test(messages), strict=True):
            is_moved = answer.verdict == "spam"
            folder = choose_folder(mail, is_moved, rng)
            if folder == "Inbox" if is_moved else folder in ("Archive", "Junk"):
                examples.append(mail)
            yield is_moved
        self._trial.train(examples)


def choose_folder(mail: Mail, is_moved: bool, rng: random.Random) -> str:
    weights = FOLDER_WEIGHTS[mail.is_spam, is_moved]
    return rng.choices(list(weights), list(weights.values()))[0]


def run_life(index: Path, scratch_directory: Path) -> None:
    corpus = read_index(index)[:LIFE_MESSAGES]
    old_mail, later = add_label_noise(corpus[: len(corpus) // 5], 0.02), corpus[len(corpus) // 5 :]
    for filter_class in FILTERS:
        mailbox_class = ScannedMaildir if filter_class is Spamfilter else SupervisedMailbox
        mailbox, rng, count = (
            mailbox_class(Trial(filter_class, scratch_directory), old_mail),
            random.Random(0),
            Counter(),
        )
        for day in batched(later, -(-len(later) // LIFE_DAYS)):
            predictions = mailbox.simulate_day(day, rng)
            count.update(zip((mail.is_spam for mail in day), predictions, strict=True))
        print(f"{filter_class.__name__}: {format_errors(count)}", flush=True)


def get_source(mail: Mail) -> str:
    """The mailing list that a message came through, or else its sender's domain."""
    message = parse_message(mail.raw)
    return message.get_header("list-id") or get_address_domain(message.get_header("from"))


def split_into_mailboxes(messages: list[Mail]) -> Iterator[list[Mail]]:
    """Deal the mail out to users. To each, one of the commonest sources of ham is spam."""
    sources = Counter(get_source(mail) for mail in messages if not mail.is_spam)
    for user, (unwanted, _) in enumerate(sources.most_common(USER_COUNT)):
        yield [
            m._replace(is_spam=m.is_spam or get_source(m) == unwanted)
            for m in messages[user::USER_COUNT]
        ]


def run_tastes(index: Path, scratch_directory: Path) -> None:
    corpus = read_index(index)[:12_000]
    half, config = len(corpus) // 2, Config(user_models=str(scratch_directory / "users"))
    shared = FilterEngine(scratch_directory / "shared.db", config=config)
    shared.learn_many(map(to_example, corpus[:half]))
    counts = {
        name: Counter() for name in ("shared alone", "personal alone", "personal plus shared")
    }
    for user, mailbox in enumerate(split_into_mailboxes(corpus[half:])):
        alone, on_top = FilterEngine(":memory:", config=Config()), shared.for_user(f"user{user}")
        alone.create_model()
        for mail in mailbox:
            predictions = [engine.classify(mail.raw).is_spam for engine in (shared, alone, on_top)]
            for count, is_moved in zip(counts.values(), predictions, strict=True):
                count[mail.is_spam, is_moved] += 1
            # A model that stands alone learns every message. The other learns only its mistakes.
            alone.learn(*to_example(mail))
            if predictions[-1] != mail.is_spam:
                on_top.learn(*to_example(mail))
    for name, count in counts.items():
        print(f"{name}: {format_errors(count)}")


def to_example(mail: Mail) -> tuple[bytes, str]:
    return mail.raw, "spam" if mail.is_spam else "ham"
