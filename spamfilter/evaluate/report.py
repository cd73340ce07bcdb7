"""An evaluation in words and tables, for the terminal and the page alike, and as flat records."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spamfilter.evaluate.metrics import HAM_PER_LOSS, Band, Estimate
from spamfilter.evaluate.results import OUTCOMES, Mistake, Result
from spamfilter.evaluate.run import Evaluation
from spamfilter.evaluate.splits import count_classes
from spamfilter.mailboxes.addresses import format_address
from spamfilter.verdict import LABELS

# Below this share of spam caught, the summary says what would help.
MIN_GOOD_RECALL = 0.8
# How far outside its interval a mean probability may be before that is reported.
_TOLERANCE = 0.005
_REPLAY_NOTE = "In a replay, each message is classified by a model trained only on earlier ones."
_FOLDS_NOTE = "That splits the mail into parts, and classifies each by a model of the rest."
# Documented output fields, in the order of the fields of each type.
_FIGURE_KEYS = (
    "ham_lost", "spam_missed", "precision", "recall", "roc_error", "missed_at_fixed_loss",
    "precision_at_half", "recall_at_half", "mcc",
)  # fmt: skip
_MISTAKE_KEYS = (
    "source", "position", "label", "verdict", "probability", "score", "subject", "sender",
)  # fmt: skip
_ADVICE_KEYS = ("ham_loss", "cutoffs", "ham_lost", "spam_missed", "obstacle")
_BAND_KEYS = ("start", "end", "messages", "predicted", "spam")


class Section(NamedTuple):
    """The first of `rows` names the columns."""

    title: str
    rows: Sequence[Sequence[str]] = ()
    note: str = ""
    # Whether each row is a message.
    lists_messages: bool = False


def describe_rates(true_positives: int, spam: int, false_positives: int, ham: int) -> str:
    """For example, "about 9 in 10 spam caught; about 1 good message in 2,000 sent to Junk"."""
    recall = _describe_recall(true_positives, spam)
    return f"{recall}; {_describe_false_positives(false_positives, ham)}"


def _describe_recall(true_positives: int, spam: int) -> str:
    if true_positives in (0, spam):
        return f"{'all' if true_positives else 'none'} of {spam:,} spam caught"
    for out_of in (10, 100, 1000):
        fraction = round(out_of * true_positives / spam)
        if 0 < fraction < out_of:
            return f"about {fraction} in {out_of:,} spam caught"
    return f"{true_positives:,} of {spam:,} spam caught"


def _describe_false_positives(false_positives: int, ham: int) -> str:
    if not false_positives:
        return f"none of {ham:,} good messages sent to Junk"
    return f"about 1 good message in {float(f'{ham / false_positives:.1g}'):,.0f} sent to Junk"


def format_percent(fraction: float) -> str:
    """With enough decimals that a rare event never shows as none, nor a near miss as all."""
    margin = min(fraction, 1 - fraction)
    if margin <= 0:
        return f"{fraction:.0%}"
    return f"{fraction:.{min(6, max(1, -math.floor(math.log10(margin)) - 1))}%}"


def build_sections(evaluation: Evaluation) -> list[Section]:
    """The findings in the order of reading: what matters, and then the evidence for it."""
    primary, listed = evaluation.results[0], evaluation.experiment.mistakes
    return [
        _build_summary(evaluation),
        *([_build_mislabelled(evaluation)] if evaluation.mislabelled and listed else []),
        *([_build_mistakes(primary)] if listed else []),
        _build_verdicts(evaluation),
        _build_figures(primary),
        _build_reliability(primary),
        build_advice(evaluation),
    ]


def _build_summary(evaluation: Evaluation) -> Section:
    counts = evaluation.results[0].confusion
    ham, spam = (sum(counts[label, item] for item in OUTCOMES) for label in LABELS)
    true_positives, false_positives = counts["spam", "spam"], counts["ham", "spam"]
    text = f"On your mail: {describe_rates(true_positives, spam, false_positives, ham)}."
    recommendations = []
    if mislabelled_count := len(evaluation.mislabelled):
        if suspect := evaluation.results[0].mislabelled_confusion["ham", "spam"]:
            text += f" Of the {false_positives:,} sent to Junk, {suspect:,} may really be spam."
        text += f" Messages that look mislabelled: {mislabelled_count:,}."
        recommendations.append(
            "Move any such mail to its right folder; until then, training ignores it."
        )
    if false_positives > ham / HAM_PER_LOSS:
        recommendations.append(
            "Good mail is marked too often. If the worst mistakes are really spam, move them; if "
            "not, train on more mail like them, or put their senders on the allow-list."
        )
    if true_positives < MIN_GOOD_RECALL * spam:
        recommendations.append(
            "Much spam gets through. It catches more with each spam that you move to Junk."
        )
    recommendations = recommendations or ["Nothing needs changing."]
    return Section(
        "Summary", note=" ".join([text, *recommendations, "Below, good mail is called ham."])
    )


def _build_mislabelled(evaluation: Evaluation) -> Section:
    shown = evaluation.mislabelled[: 2 * evaluation.experiment.mistakes]
    note = "Each is unlike the rest of its folder."
    if more := len(evaluation.mislabelled) - len(shown):
        note += f" There are {more:,} more, which a larger --mistakes shows."
    return Section("Looks mislabelled", _format_mail_rows(shown), note, lists_messages=True)


def _describe_method(evaluation: Evaluation) -> str:
    sample = evaluation.sample
    ham, spam = count_classes(evaluation.results[0].class_indices)
    text = f"Tested {ham:,} ham and {spam:,} spam by {evaluation.method.description}."
    text += f" {_REPLAY_NOTE if evaluation.method.is_replay else _FOLDS_NOTE}"
    if untested := len(sample.class_indices) - ham - spam:
        text += f" The first {untested:,} messages were used only for training."
    if sample.duplicate_count:
        text += f" Duplicates left out: {sample.duplicate_count:,}."
    if sample.conflict_count:
        text += f" Messages under both labels, left out: {sample.conflict_count:,}."
    return text


def _build_verdicts(evaluation: Evaluation) -> Section:
    confusion, config = evaluation.results[0].confusion, evaluation.experiment.config
    rows = [["", *(f"called {outcome}" for outcome in OUTCOMES)]]
    rows += [[label, *(f"{confusion[label, item]:,}" for item in OUTCOMES)] for label in LABELS]
    note = (
        f"{_describe_method(evaluation)} Mail is called ham below a probability of "
        f"{config.cutoffs.ham}, and spam from {config.cutoffs.spam} up: these are the thresholds. "
        "Unsure mail stays where it is."
    )
    if config.allow:
        note += " The allow-list applies to verdicts, but not to scores."
    return Section("Verdicts", rows, note)


def _build_figures(result: Result) -> Section:
    measured = result.figures
    rows = [
        ["", "value", "95% interval"],
        ["false positives (ham called spam)", *_format_estimate(measured.ham_lost)],
        ["spam missed, unsure included", *_format_estimate(measured.spam_missed)],
        ["precision (called spam, and is)", *_format_estimate(measured.precision)],
        ["recall (spam caught)", *_format_estimate(measured.recall)],
        ["1-ROCA (a ham outscores a spam)", *_format_estimate(measured.roc_error)],
        ["MCC (1 is perfect, 0 is chance)", *_format_estimate(measured.mcc, "{:.3f}".format)],
    ]
    notes = [
        "These take every label as it is. The true value is likely to lie in the interval. MCC "
        "takes a probability above 0.5 as spam."
    ]
    if any(row[2] == "-" for row in rows):
        notes.append("A dash means too little mail, or too few mistakes, to tell.")
    return Section("Accuracy", rows, " ".join(notes))


def _build_reliability(result: Result) -> Section:
    rows = [["probability", "messages", "mean", "were spam", "95% interval"]]
    rows += [
        [
            f"{start:g} to {end:g}",
            f"{messages:,}",
            format_percent(predicted),
            *_format_estimate(spam),
        ]
        for start, end, messages, predicted, spam in result.reliability
    ]
    return Section(
        "Can the probabilities be trusted?", rows, _describe_reliability(result.reliability)
    )


def _describe_reliability(bands: Sequence[Band]) -> str:
    over = sum(band.predicted > (band.spam.high or 1) + _TOLERANCE for band in bands)
    under = sum(band.predicted < (band.spam.low or 0) - _TOLERANCE for band in bands)
    if not over and not under:
        return "Yes: in each row, about as many were spam as the mean probability said."
    if over and under:
        deviation = "in some rows more were spam than they said, and in others fewer"
    else:
        deviation = f"in some rows {'fewer' if over else 'more'} were spam than they said"
    return f"Only roughly: {deviation}. Use them to rank mail, and the counts above for the risk."


def _build_mistakes(result: Result) -> Section:
    title = "Worst mistakes"
    if not result.mistakes:
        return Section(title, note="None.")
    note = "The good mail that looked most like spam, and the spam that looked least like it."
    return Section(title, _format_mail_rows(result.mistakes), note, lists_messages=True)


def _format_mail_rows(messages: Sequence[Mistake]) -> list[list[str]]:
    rows = [["filed as", "called", "probability", "from", "subject", "message"]]
    for item in messages:
        address = format_address(item.source, item.position)
        rows.append(
            [
                item.label,
                item.verdict,
                f"{item.probability:.3f}",
                item.sender,
                item.subject,
                address,
            ]
        )
    return rows


def build_advice(evaluation: Evaluation) -> Section:
    ham_loss, cutoffs, false_positives, false_negatives, obstacle = evaluation.advice
    title = f"Thresholds for sending at most {ham_loss * 100:g}% of good mail to Junk"
    if cutoffs is None or false_negatives is None:
        return Section(title, note=f"Keep your present ones: {obstacle}.")
    ham, spam = count_classes(evaluation.results[0].class_indices)
    note = (
        f"ham = {cutoffs.ham} and spam = {cutoffs.spam}, with 95% confidence on mail like this. "
        f"Here they mark {false_positives:,} of {ham:,} ham and "
        f"miss {format_percent(false_negatives / spam)} of spam. "
        "--save-cutoffs puts them in the config file."
    )
    return Section(title, note=note)


def build_comparison(evaluation: Evaluation) -> Section:
    rows = [["", "1-ROCA", "95% interval", "precision", "recall", "MCC"]]
    note = (
        f"{_describe_method(evaluation)} 1-ROCA is how often a ham outscores a spam. Taking a "
        "probability above 0.5 as spam, precision is how much of that is spam, recall is how much "
        "spam is caught, and MCC is 1 if all is right and 0 by chance."
    )
    experiment = evaluation.experiment
    if experiment.learners:
        note += (
            f" Learners on attributes see the {experiment.attributes:,} most informative tokens."
        )
    for result in evaluation.results:
        measured = result.figures
        at_half = (
            _format_estimate(item)[0]
            for item in (measured.precision_at_half, measured.recall_at_half)
        )
        rows.append(
            [result.name, *_format_estimate(measured.roc_error), *at_half, f"{measured.mcc[0]:.3f}"]
        )
        unanswered = sum(result.confusion[label, "unsure"] for label in LABELS)
        if unanswered and result.name in experiment.learners:
            note += f" Ties or no answer from {result.name}: {unanswered:,}."
    return Section("Comparison", rows, note)


def build_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return a row for each candidate model. The first, the user's own, has the advice."""
    rows = [_build_row(evaluation, result) for result in evaluation.results]
    rows[0]["misfiled"] = [dict(zip(_MISTAKE_KEYS, m, strict=True)) for m in evaluation.mislabelled]
    rows[0]["advice"] = dict(zip(_ADVICE_KEYS, evaluation.advice, strict=True))
    if cutoffs := evaluation.advice.cutoffs:
        rows[0]["advice"]["cutoffs"] = {"ham": cutoffs.ham, "spam": cutoffs.spam}
    return rows


def _build_row(evaluation: Evaluation, result: Result) -> dict[str, Any]:
    row: dict[str, Any] = {"name": result.name, "method": evaluation.method.description}
    row |= zip(LABELS, count_classes(result.class_indices), strict=True)
    row["copies"] = evaluation.sample.duplicate_count
    row |= {f"{a}_as_{b}": result.confusion[a, b] for a in LABELS for b in OUTCOMES}
    for name, estimate in zip(_FIGURE_KEYS, result.figures, strict=True):
        row |= _flatten_estimate(name, estimate)
    row["reliability"] = [
        dict(zip(_BAND_KEYS, band, strict=True)) | _flatten_estimate("spam", band.spam)
        for band in result.reliability
    ]
    row["mistakes"] = [dict(zip(_MISTAKE_KEYS, m, strict=True)) for m in result.mistakes]
    return row


def _flatten_estimate(name: str, estimate: Estimate) -> dict[str, float | None]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _format_estimate(
    estimate: Estimate, format_number: Callable[[float], str] = format_percent
) -> list[str]:
    value, low, high = ("-" if number is None else format_number(number) for number in estimate)
    return [value, "-" if estimate.low is None else f"{low} to {high}"]
