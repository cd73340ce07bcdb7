"""Training temporary models and testing them, on every core once the job is large enough."""

import signal
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import NamedTuple

import joblib

from spamfilter.bulk.jobs import MAX_WORKERS
from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.errors import SpamfilterError
from spamfilter.evaluate import table_learners
from spamfilter.evaluate.sample import Extent, Sample, read_spool
from spamfilter.evaluate.splits import Split
from spamfilter.model.records import Record
from spamfilter.model.stores import IN_MEMORY
from spamfilter.pipeline import Classifier
from spamfilter.tokens.settings import TokenSettings
from spamfilter.verdict import Verdict

# Until this many messages are to be learned in all, starting workers costs more than it saves.
MIN_PARALLEL_MESSAGES = 10_000


class Trial(NamedTuple):
    """One model to train and test. `variant` is the index of its settings among the tokenizers."""

    variant: int
    settings: TokenSettings
    split: Split
    learners: tuple[str, ...] = ()
    attributes: int = 0


def train_temporary_model(
    records: Iterable[Record], settings: TokenSettings, config: Config
) -> FilterEngine:
    spam_filter = FilterEngine(IN_MEMORY, config=config)
    spam_filter.learn_records(records, settings, correction=False)
    return spam_filter


def run_trials(
    sample: Sample, trials: Sequence[Trial], config: Config
) -> Iterator[list[list[Verdict]]]:
    """Yield for each trial the filter's verdicts and then those of each row learner."""
    is_large = sum(len(trial.split.train) for trial in trials) >= MIN_PARALLEL_MESSAGES
    workers = min(joblib.cpu_count(), MAX_WORKERS) if is_large else 1
    parallel = joblib.Parallel(
        workers, return_as="generator", batch_size=1, pre_dispatch="n_jobs", max_nbytes=None
    )
    with _ignore_interrupts():
        outcomes = parallel(
            joblib.delayed(_run_trial)(
                trial,
                sample.spool_path,
                sample.get_extents(trial.split.train, trial.variant),
                sample.get_extents(trial.split.test, trial.variant),
                config,
            )
            for trial in trials
        )
    try:
        yield from outcomes
    except BrokenExecutor as error:
        raise SpamfilterError("a worker was killed, perhaps for lack of memory") from error


@contextmanager
def _ignore_interrupts() -> Iterator[None]:
    """Workers that start meanwhile go on ignoring Ctrl-C, which is this process's to handle."""
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _run_trial(
    trial: Trial, spool_path: str, train: list[Extent], test: list[Extent], config: Config
) -> list[list[Verdict]]:
    def read_records(extents: list[Extent]) -> Iterator[Record]:
        return (record for record, _ in read_spool(spool_path, extents))

    classifier = train_temporary_model(
        read_records(train), trial.settings, config
    ).load_classifier()
    verdicts = list(classify_spooled(classifier, spool_path, test))
    if not trial.learners:
        return [verdicts]
    train_records, test_records = list(read_records(train)), list(read_records(test))
    stop_words = classifier.model.state.stop_words
    tokens = table_learners.select_informative_tokens(train_records, trial.attributes, stop_words)
    return [
        verdicts,
        *table_learners.classify_records(trial.learners, tokens, train_records, test_records),
    ]


def classify_spooled(
    classifier: Classifier, spool_path: str, extents: Iterable[Extent]
) -> Iterator[Verdict]:
    for record, message in read_spool(spool_path, extents):
        yield classifier.classify(message._replace(token_groups=record.decompress_tokens()))
