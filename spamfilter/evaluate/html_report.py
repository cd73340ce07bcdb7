"""An evaluation as one HTML page that loads nothing and runs nothing."""

import base64
from collections.abc import Sequence
from functools import partial
from html import escape

from spamfilter.evaluate import charts, report
from spamfilter.evaluate.report import Section
from spamfilter.evaluate.run import CurvePoint, Evaluation
from spamfilter.evaluate.splits import CURVE_FOLDS
from spamfilter.support.text import sanitize_text

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Spam filter evaluation</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .5rem }
p { color: #444 }
section:first-of-type p { color: inherit; font-size: 1.15rem }
img { width: 100%; max-width: 50rem }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #ddd; text-align: right;
         vertical-align: top; unicode-bidi: isolate }
tr > :first-child, .mail tr > :not(:nth-child(3)) { text-align: left }
.mail { font-size: .875rem }
.mail td:nth-child(n+4) { overflow-wrap: anywhere; min-width: 9rem }
</style>
<h1>Spam filter evaluation</h1>"""


def render_report(evaluation: Evaluation, curve: list[CurvePoint]) -> bytes:
    primary, words = evaluation.results[0], evaluation.strongest_words
    parts = [
        _HEAD,
        *map(_render_section, report.build_sections(evaluation)),
        _render_section(report.build_comparison(evaluation)) if len(evaluation.results) > 1 else "",
        _render_chart(
            "The trade-off (ROC curve)",
            charts.render_svg(partial(charts.draw_roc, evaluation.results)),
            "What each possible spam threshold would cost. Nearer the lower left is better.",
        ),
        _render_chart(
            "Score histogram",
            charts.render_svg(
                partial(charts.draw_histogram, primary, evaluation.experiment.config.cutoffs)
            ),
            "The less ham and spam overlap, the better. The end bars take in the extremes.",
        ),
        _render_chart(
            "Learning curve",
            charts.render_svg(partial(charts.draw_learning_curve, curve)),
            f"By {CURVE_FOLDS}-fold cross-validation, with more and more of the training mail. "
            "If the lines are still falling on the right, more mail will help.",
        ),
        _render_chart(
            "Strongest words",
            charts.render_svg(partial(charts.draw_words, words), height=6.5),
            "In a model trained on all of this mail.",
            ", ".join(word.token for word in words),
        ),
        "</html>\n",
    ]
    # A file name need not be valid text.
    return "\n".join(parts).encode(errors="replace")


def _render_section(section: Section) -> str:
    style = "mail" if section.lists_messages else "figures"
    rows = "\n".join(
        _render_row(row, "td" if index else "th") for index, row in enumerate(section.rows)
    )
    table = rows and f'<table class="{style}">\n{rows}\n</table>'
    note = section.note and f"<p>{escape(section.note)}</p>"
    return f"<section><h2>{escape(section.title)}</h2>\n{table}{note}</section>"


def _render_row(cells: Sequence[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(sanitize_text(cell))}</{tag}>' for cell in cells)}</tr>"


def _render_chart(title: str, svg: bytes, caption: str, description: str = "") -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    image = f'<img alt="{escape(sanitize_text(description or title))}" src="{source}">'
    return f"<section><h2>{title}</h2>\n{image}<p>{caption}</p></section>"
