"""An evaluation from start to end."""

import itertools
from collections.abc import Callable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np

from spamfilter.config import Config, TokenChoices
from spamfilter.evaluate import cutoffs, metrics, splits
from spamfilter.evaluate.results import Mistake, Result, create_mistake, summarize_verdicts
from spamfilter.evaluate.sample import Sample, read_spool
from spamfilter.evaluate.trials import Trial, classify_spooled, run_trials, train_temporary_model
from spamfilter.model.vocabulary import Word, get_top_words
from spamfilter.tokens.settings import TokenSettings, resolve_settings
from spamfilter.verdict import Verdict

STRONGEST_WORDS = 15

# Called with the completed and the total number of models.
type Progress = Callable[[int, int], None]


class Experiment(NamedTuple):
    """What to measure. The first of `variants` has the user's settings, which row learners use."""

    config: Config
    variants: dict[str, TokenSettings]
    method: int | str | None
    learners: tuple[str, ...]
    attributes: int
    ham_loss: float
    mistakes: int

    @property
    def settings(self) -> TokenSettings:
        return next(iter(self.variants.values()))


class Evaluation(NamedTuple):
    """The first of `results` is the filter as the user has it, which the later fields are of."""

    experiment: Experiment
    sample: Sample
    method: splits.Method
    results: list[Result]
    advice: cutoffs.Advice
    mislabelled: list[Mistake]
    strongest_words: list[Word]


class CurvePoint(NamedTuple):
    training_size: int
    roc_error: float
    wrong_at_half: float


def list_variants(choices: TokenChoices, compare: str | None) -> dict[str, TokenSettings]:
    """Return the settings to measure, by name, with the chosen ones first."""
    primary = resolve_settings(choices)
    if compare == "words":
        listed = (
            resolve_settings(choices._replace(stop_list=None))
            if primary.stop_list == "none"
            else primary
        )
        unlisted = resolve_settings(choices._replace(stop_list="none"))
        candidates = {
            "lemmas, stop-list": listed._replace(lemmas=True),
            "lemmas only": unlisted._replace(lemmas=True),
            "stop-list only": listed._replace(lemmas=False),
            "neither": unlisted._replace(lemmas=False),
        }
    else:
        modes = (False, True) if compare == "textbook" else (primary.textbook,)
        candidates = {
            "textbook" if on else "default": primary._replace(textbook=on) for on in modes
        }
    return dict(sorted(candidates.items(), key=lambda item: item[1] != primary))


def run_evaluation(sample: Sample, experiment: Experiment, progress: Progress) -> Evaluation:
    method = splits.choose_method(sample, experiment.method)
    trials = [
        Trial(index, settings, split, () if index else experiment.learners, experiment.attributes)
        for index, settings in enumerate(experiment.variants.values())
        for split in method.splits
    ]
    pooled = list(_pool_verdicts(sample, trials, len(method.splits), experiment.config, progress))
    first, *others = experiment.variants
    names = [
        f"multinomial ({first})" if experiment.learners else first,
        *experiment.learners,
        *others,
    ]
    tested = [sample.examples[index] for split in method.splits for index in split.test]
    excluded_identities, mislabelled, words = _train_on_full_sample(sample, experiment)
    results = [
        summarize_verdicts(name, tested, verdicts, experiment.mistakes, excluded_identities)
        for name, verdicts in zip(names, pooled, strict=True)
    ]
    primary = results[0]
    advice = cutoffs.choose_thresholds(
        primary.class_indices, primary.probabilities, experiment.ham_loss, experiment.config.cutoffs
    )
    return Evaluation(experiment, sample, method, results, advice, mislabelled, words)


def compute_learning_curve(
    sample: Sample, experiment: Experiment, progress: Progress
) -> list[CurvePoint]:
    steps = splits.create_learning_curve_splits(sample)
    trials = [Trial(0, experiment.settings, split) for step in steps for split in step]
    pooled = _pool_verdicts(sample, trials, splits.CURVE_FOLDS, experiment.config, progress)
    points = []
    for step, verdicts in zip(steps, pooled, strict=True):
        class_indices = sample.class_indices[np.concatenate([split.test for split in step])]
        ranking = metrics.rank_scores(
            class_indices, np.array([verdict.score for verdict in verdicts])
        )
        _, false_positives, false_negatives, _ = metrics.count_confusion(ranking)
        wrong = (false_positives + false_negatives) / len(class_indices)
        points.append(CurvePoint(len(step[0].train), metrics.compute_roc_error(ranking), wrong))
    return points


def _train_on_full_sample(
    sample: Sample, experiment: Experiment
) -> tuple[set[bytes], list[Mistake], list[Word]]:
    """Return what `train` would exclude, by identity and worst first, and the top words."""
    examples, spool_path = sample.examples, sample.spool_path
    extents = sample.get_extents(range(len(examples)), 0)
    spooled = read_spool(spool_path, extents)
    engine = train_temporary_model(
        (record for record, _ in spooled), experiment.settings, experiment.config
    )
    labels = engine.get_labels(example.result.identity for example in examples)
    excluded_identities = {identity for identity, label in labels.items() if label.excluded}
    indices = [
        n for n, example in enumerate(examples) if example.result.identity in excluded_identities
    ]
    classifier = engine.load_classifier()
    model = classifier.model
    verdicts = classify_spooled(classifier, spool_path, sample.get_extents(indices, 0))
    mislabelled = list(map(create_mistake, (examples[index] for index in indices), verdicts))
    mislabelled.sort(key=lambda item: -abs(item.score))
    return (
        excluded_identities,
        mislabelled,
        get_top_words(
            model,
            (record for record, _ in read_spool(spool_path, extents)),
            "separation",
            STRONGEST_WORDS,
            words_only=True,
        ),
    )


def _pool_verdicts(
    sample: Sample, trials: list[Trial], group_size: int, config: Config, progress: Progress
) -> Iterator[list[Verdict]]:
    """Yield each candidate model's verdicts over each group of `group_size` trials."""
    finished = []
    progress(0, len(trials))
    for outcome in run_trials(sample, trials, config):
        finished.append(outcome)
        progress(len(finished), len(trials))
    for group in batched(finished, group_size):
        for by_trial in zip(*group, strict=True):
            yield list(itertools.chain.from_iterable(by_trial))
