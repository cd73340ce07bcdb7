import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import click

from spamfilter.bulk import jobs
from spamfilter.cli.inputs import Inputs, input_options, paths_argument, show_progress, text_option
from spamfilter.cli.options import model_option, user_option
from spamfilter.cli.output import (
    Row,
    build_verdict_row,
    format_option,
    print_warning,
    sanitize_text,
    truncate_text,
    write_rows,
)
from spamfilter.engine import FilterEngine
from spamfilter.errors import InputError
from spamfilter.mailboxes.addresses import format_address
from spamfilter.verdict import SCORE_CODES, Verdict

FIELDS = ("source", "position", "verdict", "probability", "score", "from", "subject", "reason")
# Errors exit 1 or 2, and signals above 128, so none can be taken for a verdict.
EXIT_STATUSES = {"spam": 10, "unsure": 11, "ham": 0}


@click.command(short_help="Give a verdict on each message.")
@paths_argument
@text_option
@input_options
@click.option(
    "--exit-status",
    is_flag=True,
    help="Exit 10 if any message is spam, else 11 if any is unsure, else 0.",
)
@model_option
@user_option
@format_option
def command(
    paths: tuple[str, ...],
    texts: tuple[str, ...],
    exit_status: bool,
    model: str | None,
    user: str | None,
    output_format: str,
    **reading: Any,
) -> None:
    """Give a verdict on each message, in input order. Changes nothing.

    PATH is a message, a mailbox, an archive, a CSV or JSON lines of texts, a directory of any of
    these, an imaps:// URL, a message's address such as box.mbox:3, or - for standard input.

    \b
    Examples:
      spamfilter classify message.eml
      spamfilter classify --format jsonl inbox.mbox
      spamfilter classify --text "You have won a prize"
    """
    inputs = Inputs(**reading)
    labels: set[str] = set()
    with FilterEngine(model, user=user) as spam_filter:
        if missing_training := spam_filter.info().shortfall:
            print_warning(f"every verdict is unsure for now ({missing_training})")
        results = inputs.drop_skipped(jobs.classify_batches(spam_filter, inputs.read(paths, texts)))
        rows = _build_rows(show_progress(results, "Classifying", prints=True), labels)
        first = list(islice(rows, 1))
        has_ids = any("id" in row for row in first) and output_format != "jsonl"
        rows = chain(first, ({"id": None, **row} for row in rows) if has_ids else rows)
        if output_format == "table":
            _write_lines(rows, ["id"] * has_ids)
        else:
            write_rows(rows, [*FIELDS, *["id"] * has_ids], output_format)
    inputs.finish()
    if exit_status:
        if not labels:
            raise InputError("found no message to classify")
        sys.exit(next(status for label, status in EXIT_STATUSES.items() if label in labels))


def _build_rows(
    results: Iterable[jobs.ProcessedMessage[Verdict]], labels: set[str]
) -> Iterator[Row]:
    for source, position, _, _, verdict, row_id in results:
        labels.add(verdict.label)
        row = build_verdict_row(source, position, verdict)
        if verdict.parse_error:
            row["parse_error"] = verdict.parse_error
        if row_id is not None:
            row["id"] = row_id
        yield row


def _write_lines(rows: Iterable[Row], ids: list[str]) -> None:
    """On a terminal the subject is truncated to fit, but never the address, which people copy."""
    width = (os.get_terminal_size().columns or 80) - 26 if sys.stdout.isatty() else 0

    def fit_row(row: Row) -> Row:
        address, subject = (
            format_address(row["source"], row["position"]),
            sanitize_text(row["subject"]),
        )
        if row["reason_code"] not in SCORE_CODES:
            subject = f"[{row['reason_code']}] {subject}"  # The probability did not decide.
        return {
            **row,
            "probability": round(row["probability"], 3),
            "message": address,
            "subject": truncate_text(subject, max(24, width - len(address))) if width else subject,
        }

    write_rows(map(fit_row, rows), ("verdict", "probability", *ids, "message", "subject"), "table")
