"""`spamfilter explain`: the evidence behind a verdict."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import click

from spamfilter.bulk import jobs
from spamfilter.cli.inputs import Inputs, input_options, paths_argument, text_option
from spamfilter.cli.options import model_option, user_option
from spamfilter.cli.output import (
    Row,
    format_count,
    format_option,
    format_rows,
    sanitize_text,
    truncate_text,
    write_rows,
)
from spamfilter.engine import FilterEngine
from spamfilter.mailboxes.addresses import format_address
from spamfilter.model.scoring import Explanation
from spamfilter.readers.items import Item
from spamfilter.scan.queries import load_exemptions

CSV_COLUMNS = ("source", "position", "token", "ham", "spam", "contribution", "score_contribution")
TABLE_COLUMNS = ("contribution", "ham", "spam", "token")
STEP_LABELS = {
    "prior": "prior",
    "intercept": "intercept, from calibration",
    "threshold": "threshold: spam needs a wider margin in this model",
    "novelty": "novelty: unfamiliar mail needs more evidence",
    "header floor": "header floor: a spam-like header is never ham",
    "rule": "your correction of this message",
}


@click.command(short_help="Show the evidence behind a verdict.")
@paths_argument
@text_option
@input_options
@click.option(
    "--top", type=click.IntRange(1), default=10, show_default=True, help="Tokens to show each way."
)
@user_option
@model_option
@format_option
def command(
    paths: tuple[str, ...],
    texts: tuple[str, ...],
    top: int,
    user: str | None,
    model: str | None,
    output_format: str,
    **input_arguments: Any,
) -> None:
    """Show the strongest tokens each way, and each step from them to the score.

    The rows add up to the score. JSON lines and CSV list every token. If a rule decided the
    verdict, it names the rule.

    \b
    Example:
      spamfilter explain message.eml
    """
    inputs = Inputs(**input_arguments)
    with FilterEngine(model, user=user) as engine:
        engine.info()  # Without a model, fail before reading any mail.
        get_exemption = load_exemptions(engine.user)

        def render_explanation(item: Item, explanation: Explanation) -> str:
            if output_format == "csv":
                _, *lines = format_rows(_build_csv_rows(item, explanation), CSV_COLUMNS, "csv")
                return "".join(lines)
            never_moved = get_exemption(item.raw, explanation.verdict)
            if output_format == "jsonl":
                row = _build_json_row(item, explanation, never_moved)
                return "".join(format_rows([row], (), "jsonl"))
            return _format_explanation(item, explanation, never_moved, top)

        results = jobs.explain_batches(engine, inputs.read(paths, texts), render_explanation)
        write_rows((), CSV_COLUMNS, output_format)  # Without rows, only CSV has a header.
        for index, message in enumerate(inputs.drop_skipped(results)):
            separator = "\n" if index and output_format == "table" else ""
            sys.stdout.write(separator + message.result)
        sys.stdout.flush()
    inputs.finish()


def _build_json_row(item: Item, explanation: Explanation, never_moved: str) -> Row:
    verdict = explanation.verdict
    return {
        "source": item.source,
        "position": item.position,
        "verdict": verdict.label,
        "probability": verdict.probability,
        "score": verdict.score,
        "reason": verdict.reason,
        "reason_code": verdict.reason_code,
        "never_moved": never_moved,
        "text_margin": explanation.text_margin,
        "header_margin": explanation.header_margin,
        "log_odds": explanation.log_odds,
        "prior": explanation.prior,
        "steps": explanation.steps,
        "evidence": list(map(_build_evidence_row, explanation.evidence)),
    }


def _build_evidence_row(evidence: tuple[Any, ...]) -> Row:
    token, ham, spam, contribution, score_contribution = evidence
    return {
        "token": token,
        "ham": ham,
        "spam": spam,
        "contribution": contribution,
        "score_contribution": score_contribution,
    }


def _build_csv_rows(item: Item, explanation: Explanation) -> Iterator[Row]:
    steps = [
        (f"({name})", None, None, explanation.prior if name == "prior" else 0.0, value)
        for name, value in explanation.steps.items()
        if value or name == "prior"
    ]
    for evidence in (*explanation.evidence, *steps):
        yield {"source": item.source, "position": item.position, **_build_evidence_row(evidence)}


def _format_explanation(item: Item, explanation: Explanation, never_moved: str, top: int) -> str:
    verdict = explanation.verdict
    lines = [
        f"Message: {format_address(item.source, item.position)}",
        f"From:    {verdict.sender}",
        f"Subject: {verdict.subject}",
        f"Verdict: {verdict.label} (probability of spam {verdict.probability:.3f}, "
        f"score {verdict.score:.2f})",
        f"Margins: text {explanation.text_margin:.2f}, header {explanation.header_margin:.2f}",
    ]
    if verdict.is_overridden:
        lines.append(f"Rule:    {verdict.reason_code}, which decides whatever the score")
    if verdict.reason:
        lines.append(f"Reason:  {verdict.reason}")
    if never_moved:
        lines.append(f"Scan:    never moves it, because {never_moved}")
    if verdict.parse_error:
        lines.append(f"Parsing: failed ({verdict.parse_error}), so only the raw text was read")
    heading = "\n".join(map(sanitize_text, lines))
    table = "".join(format_rows(_build_table_rows(explanation, top), TABLE_COLUMNS, "table"))
    unknown_count = explanation.unknown_tokens
    new_tokens = f" The message has {format_count(unknown_count, 'new token')}."
    return f"{heading}\n\n{table}\nPositive means spam.{new_tokens if unknown_count else ''}\n"


def _build_table_rows(explanation: Explanation, top: int) -> Iterator[Row]:
    ranked = sorted(explanation.evidence, key=lambda evidence: -abs(evidence.score_contribution))
    spammy = [evidence for evidence in ranked if evidence.score_contribution > 0]
    hammy = [evidence for evidence in ranked if evidence.score_contribution <= 0]
    for token, ham, spam, _, contribution in spammy[:top] + hammy[:top][::-1]:
        cells = contribution, ham, spam, truncate_text(token, 48)
        yield dict(zip(TABLE_COLUMNS, cells, strict=True))
    weaker = [evidence.score_contribution for evidence in spammy[top:] + hammy[top:]]
    sums = {format_count(len(weaker), "weaker token"): math.fsum(weaker)}
    sums |= {STEP_LABELS[name]: value for name, value in explanation.steps.items() if value}
    sums["total: the score"] = explanation.verdict.score
    for label, value in sums.items():
        yield dict(zip(TABLE_COLUMNS, (value, None, None, f"({label})"), strict=True))
