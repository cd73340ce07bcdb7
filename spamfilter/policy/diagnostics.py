"""Checks of sender history and of the lists, for `doctor`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.errors import InputError
from spamfilter.learners.bayes import sigmoid
from spamfilter.model.counts import HAM
from spamfilter.model.history import POST, SenderInfo
from spamfilter.model.records import Record
from spamfilter.model.scoring import Model
from spamfilter.policy.lists import validate_pattern
from spamfilter.policy.reputation import MIN_HAM, Reputation
from spamfilter.policy.sender import deserialize_sender

# Reported senders and the largest others are checked, each by its latest ham.
_MAX_SENDERS = 50
_SAMPLE_SIZE = 50
_MIN_FLIPPED_FRACTION = 0.1


class FlippedSender(NamedTuple):
    """A sender or list of whose latest `ham_count` stored ham, `spam_count` are now spam."""

    name: str
    ham_count: int
    spam_count: int
    report_count: int


def find_flipped_senders(
    records: Iterable[Record], model: Model, config: Config
) -> list[FlippedSender]:
    """Return the flipped senders and lists, worst first. `model` must be the full model."""
    ham: defaultdict[str, list[Record]] = defaultdict(list)
    reports: Counter[str] = Counter()
    for record in records:
        info = SenderInfo.parse(record.sender_info)
        name = (info.kind == POST and info.list_id) or info.address
        if name and record.class_index == HAM and not record.excluded:
            ham[name].append(record)
        reports[name] += record.corrected and record.class_index != HAM
    names = [name for name in ham if len(ham[name]) >= MIN_HAM]
    names.sort(key=lambda name: (not reports[name], -len(ham[name])))
    flipped = []
    for name in names[:_MAX_SENDERS]:
        sample, spam_count = ham[name][-_SAMPLE_SIZE:], 0
        for record in sample:
            reputation = Reputation(deserialize_sender(record.sender_info), [model.entries])
            # The score counts although known authors are exempt, as a list's new ones are not.
            is_spam = sigmoid(model.score_held_out(record)) >= config.cutoffs.spam
            spam_count += is_spam or reputation.is_reported_bulk
        if spam_count >= max(MIN_HAM, _MIN_FLIPPED_FRACTION * len(sample)):
            flipped.append(FlippedSender(name, len(sample), spam_count, reports[name]))
    return sorted(flipped, key=lambda sender: -sender.spam_count)


def count_missing_history(records: Iterable[Record]) -> int:
    """Return how many stored messages predate sender history. Training them again adds it."""
    return sum(not record.sender_info for record in records)


def find_invalid_patterns(config: Config) -> list[str]:
    """Return the error for each pattern that an earlier release accepted, but that cannot match."""
    errors = []
    for pattern in (*config.allow, *config.block):
        try:
            validate_pattern(pattern)
        except InputError as error:
            errors.append(str(error))
    return errors
