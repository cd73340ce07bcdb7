"""The report's charts, as SVG."""

import io
import math
import warnings
from collections.abc import Callable

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, SymmetricalLogLocator

from spamfilter.evaluate.metrics import compute_roc_curve
from spamfilter.evaluate.results import Result
from spamfilter.evaluate.run import CurvePoint
from spamfilter.learners.bayes import logit
from spamfilter.model.counts import HAM, SPAM
from spamfilter.model.vocabulary import Word
from spamfilter.verdict import LABELS, Cutoffs

# Distinguishable with any colour vision.
COLOURS = ("#0072b2", "#d55e00")
MAX_BINS = 60
_STYLE = {
    # The browser draws the text, as it has fonts for every script.
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    # A dollar sign in a word from mail must not start a formula.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
}


def render_svg(draw: Callable[[Axes], None], height: float = 3.8) -> bytes:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(8, height), layout="constrained")
        draw(figure.add_subplot())
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg")
    return buffer.getvalue()


def draw_roc(results: list[Result], axes: Axes) -> None:
    for result in results:
        # Within a step of tied scores the curve is straight, and so bends on these scales.
        false_positives, false_negatives = compute_roc_curve(result.ranking)
        positions = np.linspace(
            0,
            len(false_positives) - 1,
            (len(false_positives) - 1) * max(1, 2000 // len(false_positives)) + 1,
        )
        dense = (
            np.interp(positions, np.arange(len(false_positives)), rates)
            for rates in (false_positives, false_negatives)
        )
        axes.plot(*dense, label=result.name, clip_on=False)
    primary = results[0]
    at_cutoffs = (primary.figures.ham_lost.value or 0, primary.figures.spam_missed.value or 0)
    axes.plot(*at_cutoffs, "ko", label="your threshold", clip_on=False)
    axes.set_xscale(
        "symlog", linthresh=_compute_linear_threshold(primary.ranking.ham.sum()), linscale=0.5
    )
    axes.set_yscale(
        "symlog", linthresh=_compute_linear_threshold(primary.ranking.spam.sum()), linscale=0.5
    )
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="false positives", ylabel="spam missed")
    _format_as_percent(axes.xaxis, axes.yaxis)
    axes.grid()
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)


def draw_histogram(result: Result, cutoffs: Cutoffs, axes: Axes) -> None:
    # A few very long messages would squeeze all the others into one bar.
    scores = result.scores.clip(*np.quantile(result.scores, [0.005, 0.995]))
    edges = np.histogram_bin_edges(scores, min(MAX_BINS, 2 * math.isqrt(len(scores)))).tolist()
    for class_index in (HAM, SPAM):
        class_scores = scores[result.class_indices == class_index]
        axes.hist(
            class_scores, edges, color=COLOURS[class_index], alpha=0.65, label=LABELS[class_index]
        )
    axes.axvspan(logit(cutoffs.ham), logit(cutoffs.spam), color="0.88", zorder=0, label="unsure")
    axes.set_yscale("symlog", linthresh=1, linscale=0.3)
    axes.yaxis.set_major_locator(SymmetricalLogLocator(subs=(1, 3), linthresh=1, base=10))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="score (log-odds of spam)", ylabel="messages")
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)


def draw_learning_curve(points: list[CurvePoint], axes: Axes) -> None:
    training_sizes, roc_errors, wrong = zip(*points, strict=True)
    axes.plot(training_sizes, wrong, "o-", color=COLOURS[1], label="wrong at 0.5", clip_on=False)
    axes.plot(training_sizes, roc_errors, "s-", color=COLOURS[0], label="1-ROCA", clip_on=False)
    min_error = min(filter(None, roc_errors + wrong), default=0.01)
    axes.set_yscale("symlog", linthresh=_compute_linear_threshold(1 / min_error), linscale=0.5)
    axes.set(xscale="log", ylim=(0, 1), xlabel="messages learned")
    axes.set_xticks(training_sizes, [f"{size:,}" for size in training_sizes])
    axes.set_xticks([], minor=True)
    _format_as_percent(axes.yaxis)
    axes.grid()
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)


def draw_words(strongest: list[Word], axes: Axes) -> None:
    axes.barh(
        range(len(strongest)),
        [word.log_odds for word in strongest],
        color=[COLOURS[word.log_odds > 0] for word in strongest],
    )
    labels = ["".join(filter(str.isprintable, word.token)) for word in strongest]
    axes.set_yticks(range(len(strongest)), labels)
    axes.set(ylim=(len(strongest), -1), xlabel="log-odds added: ham to the left, spam to the right")
    axes.axvline(0, color="black", linewidth=0.8)


def _compute_linear_threshold(total: float) -> float:
    """The power of ten at or below one in `total`: from there down to zero a scale is linear."""
    return float(10 ** -math.ceil(math.log10(max(total, 10))))


def _format_as_percent(*axis_list: Axis) -> None:
    for axis in axis_list:
        axis.set_major_formatter(lambda rate, _: f"{rate * 100:g}%")
        axis.set_minor_formatter(NullFormatter())
