"""Bounded, resumable training on an account's newest mail, and a cross-validation of the result."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from spamfilter.admin.accounts import get_checkpoint_path
from spamfilter.bulk import jobs
from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.extraction import TokenizedMessage
from spamfilter.mailboxes.addresses import is_imap
from spamfilter.model.counts import HAM, SPAM
from spamfilter.model.history import SenderInfo
from spamfilter.model.records import Record
from spamfilter.policy.sender import Sender
from spamfilter.readers.accounts import read_newest_first
from spamfilter.readers.items import AccountFolder, Batch, Skipped
from spamfilter.scan.database import create_state_directory
from spamfilter.support.files import write_atomically
from spamfilter.verdict import LABELS, Label
lazy from spamfilter.evaluate.trials import train_temporary_model

# The limit for each class, from a local mailbox and from a server. More messages add little.
MAX_LOCAL_MESSAGES, MAX_REMOTE_MESSAGES = 10_000, 3000
# The messages from a server between two checkpoints.
CHECKPOINT_MESSAGES = 1000
# Gmail suspends IMAP past 2,500 MB a day, and the user's mail clients need some of that.
MAX_DAILY_BYTES = 1000 * 1024 * 1024
FOLD_COUNT = 5
MAX_VALIDATION_MESSAGES = 3000


class InitialTraining:
    """Trains on an equal number of each folder's newest messages, and stores checkpoints."""

    def __init__(
        self, spam_filter: FilterEngine, mailbox: MailboxConfig, sizes: Mapping[AccountFolder, int]
    ) -> None:
        self._filter, self._mailbox = spam_filter, mailbox
        self._is_remote = is_imap(mailbox.path)
        self._sizes = {folder: size for folder, size in sizes.items() if folder.label and size}
        self.failures: list[Skipped] = []
        self.has_reached_quota = False
        self._labels = {folder.path: folder.label for folder in sizes}
        # How many messages have been read, by folder path, and their identities, by label.
        self._offsets: dict[str, int] = {}
        self._identities: dict[Label, set[bytes]] = {"ham": set(), "spam": set()}
        self._day, self._byte_count = time.strftime("%F"), 0
        self._checkpoint_path = get_checkpoint_path("setup", mailbox, spam_filter.location)
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            self._load_checkpoint()

    def count_remaining_messages(self) -> int:
        return sum(
            min(self._sizes[folder], self._compute_limit(label)) - self._get_offset(folder)
            for label in LABELS
            for folder in self._list_unfinished_folders(label)
        )

    def run(self, on_message: Callable[[], None]) -> None:
        for label in reversed(LABELS):
            limit = self._compute_limit(label)
            while not self.has_reached_quota and (folders := self._list_unfinished_folders(label)):
                start = min(map(self._get_offset, folders))
                count = max(1, CHECKPOINT_MESSAGES // len(folders)) if self._is_remote else limit
                stop = min(start + count, limit)
                folders = [folder for folder in folders if self._get_offset(folder) < stop]
                try:
                    self._train_records(self._read_records(folders, start, stop, on_message))
                    if not self.has_reached_quota:
                        self._offsets |= {folder.path: stop for folder in folders}
                finally:
                    self._save_checkpoint()

    def _read_records(
        self,
        folders: Sequence[AccountFolder],
        start: int,
        stop: int,
        on_message: Callable[[], None],
    ) -> list[Record]:
        """Return the records oldest first."""
        records = []
        batches = self._limit_download(read_newest_first(self._mailbox, folders, start, stop))
        for message in jobs.build_records(self._filter.get_training_tokenizer(), batches):
            on_message()
            if not isinstance(message, Skipped):
                records.append(message.result)
            elif message.failed:
                self.failures.append(message)
        return records[::-1]

    def _train_records(self, records: list[Record]) -> None:
        """As in `train`, a message that is filed under both labels is left out."""
        for record in records:
            self._identities[LABELS[record.class_index]].add(record.identity)
        conflicts = self._identities["ham"] & self._identities["spam"]
        stored = self._filter.get_labels(conflicts)
        self._filter.forget_identities(i for i, label in stored.items() if not label.corrected)
        consistent = (record for record in records if record.identity not in conflicts)
        settings = self._filter.get_training_tokenizer().settings
        self._filter.learn_records(consistent, settings, correction=False)

    def _limit_download(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        while not self._is_remote or self._byte_count < MAX_DAILY_BYTES:
            if (batch := next(batches, None)) is None:
                return
            self._byte_count += batch.size * self._is_remote
            yield batch
        self.has_reached_quota = True

    def _compute_limit(self, label: Label) -> int:
        """Return the most messages to read from one folder. Small folders leave more to others."""
        remaining = MAX_REMOTE_MESSAGES if self._is_remote else MAX_LOCAL_MESSAGES
        sizes = sorted(size for folder, size in self._sizes.items() if folder.label == label)
        for index, size in enumerate(sizes):
            if size > (limit := remaining // (len(sizes) - index)):
                return max(limit, 1)
            remaining -= size
        return remaining + sum(sizes)

    def _list_unfinished_folders(self, label: Label) -> list[AccountFolder]:
        limit = self._compute_limit(label)
        return [
            folder
            for folder, size in self._sizes.items()
            if folder.label == label and self._get_offset(folder) < min(size, limit)
        ]

    def _get_offset(self, folder: AccountFolder) -> int:
        return self._offsets.get(folder.path, 0)

    def _load_checkpoint(self) -> None:
        """Ignore the checkpoint if the model is empty, or if a folder's label has changed."""
        with open(self._checkpoint_path) as file:
            saved, info = json.load(file), self._filter.info()
        self._byte_count = saved["bytes"] if saved["day"] == self._day else 0
        paths = self._labels.keys() & saved["offsets"]
        if info.ham + info.spam and all(saved["labels"][p] == self._labels[p] for p in paths):
            self._identities = {label: set(map(bytes.fromhex, saved[label])) for label in LABELS}
            self._offsets = {path: saved["offsets"][path] for path in paths}

    def _save_checkpoint(self) -> None:
        checkpoint = {
            "day": self._day,
            "bytes": self._byte_count,
            "labels": self._labels,
            "offsets": self._offsets,
            **{str(label): sorted(map(bytes.hex, self._identities[label])) for label in LABELS},
        }
        create_state_directory()
        write_atomically(self._checkpoint_path, [json.dumps(checkpoint).encode()])


class ValidationResult(NamedTuple):
    true_positives: int
    spam_count: int
    false_positives: int
    ham_count: int
    # Those of `false_positives` that the model excludes as probably mislabelled.
    mislabeled_count: int


def cross_validate(spam_filter: FilterEngine) -> ValidationResult:
    """Test on the stored messages. Each fold is contiguous, as random folds are optimistic."""
    snapshot, records = spam_filter.store.read_all()
    folds: list[list[Record]] = [[] for _ in range(FOLD_COUNT)]
    for class_index in (HAM, SPAM):
        members = [record for record in records if record.class_index == class_index]
        members = members[:: 1 + len(members) // (MAX_VALIDATION_MESSAGES + 1)]
        for index, record in enumerate(members):
            folds[index * FOLD_COUNT // len(members)].append(record)
    tested: Counter[int] = Counter()
    positives: list[Record] = []
    for held_out in folds:
        training = (r.reset_weights() for fold in folds if fold is not held_out for r in fold)
        engine = train_temporary_model(training, snapshot.state.settings, spam_filter.config)
        classifier = engine.load_classifier()
        for record in held_out:
            tested[record.class_index] += 1
            sender = Sender(SenderInfo.parse(record.sender_info))
            verdict = classifier.classify(
                TokenizedMessage(record.decompress_tokens(), sender=sender)
            )
            # A fold of a model with just enough training has too little.
            is_above = verdict.probability >= spam_filter.config.cutoffs.spam
            if verdict.is_spam or (verdict.is_untrained and is_above):
                positives.append(record)
    false_positives = [record for record in positives if record.class_index == HAM]
    return ValidationResult(
        len(positives) - len(false_positives),
        tested[SPAM],
        len(false_positives),
        tested[HAM],
        sum(record.excluded for record in false_positives),
    )
