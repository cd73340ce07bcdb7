"""Results to standard output, warnings to standard error, and text from mail kept as text."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any
lazy import csv
lazy import json

import click

from spamfilter.support.text import sanitize_text as sanitize_text
from spamfilter.support.text import truncate_text as truncate_text
from spamfilter.verdict import Verdict

Row = Mapping[str, Any]

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "jsonl", "csv"], case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print results.",
)

# A table takes its column widths from this many rows, and streams the rest.
MEASURED_ROWS = 200
FORMULA_STARTS = ("=", "+", "-", "@")


def print_status(text: str) -> None:
    click.echo(sanitize_text(text), err=True)


def print_warning(text: str) -> None:
    print_status(f"spamfilter: {text}")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def build_verdict_row(source: str, position: int, verdict: Verdict) -> dict[str, Any]:
    """Return the documented fields that `classify` and `review` share."""
    return {
        "source": source,
        "position": position,
        "verdict": verdict.label,
        "probability": verdict.probability,
        "score": verdict.score,
        "from": verdict.sender,
        "subject": verdict.subject,
        "reason": verdict.reason,
        "reason_code": verdict.reason_code,
    }


def write_rows(rows: Iterable[Row], columns: Sequence[str], output_format: str) -> None:
    """Stream rows. JSON lines carry every field of a row; tables and CSV, the given columns."""
    sys.stdout.writelines(format_rows(rows, columns, output_format))
    sys.stdout.flush()


def format_rows(rows: Iterable[Row], columns: Sequence[str], output_format: str) -> Iterator[str]:
    """Yield the lines that `write_rows` prints. Except in JSON lines, the first is the header."""
    if output_format == "jsonl":
        return (f"{json.dumps(row)}\n" for row in rows)
    if output_format == "csv":
        # `writerow` returns the result of `write`.
        writer = csv.writer(SimpleNamespace(write=str), lineterminator="\n")
        cells = ([_format_csv_cell(row[column]) for column in columns] for row in rows)
        return map(writer.writerow, itertools.chain([map(_format_csv_cell, columns)], cells))
    return _format_table(iter(rows), columns)


def _format_csv_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = sanitize_text(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text


def _format_table_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or abs(value) >= 0.0005 else f"{value:.0e}"
    return "" if value is None else sanitize_text(str(value))


def _format_table(rows: Iterable[Row], columns: Sequence[str]) -> Iterator[str]:
    measured = list(itertools.islice(rows, MEASURED_ROWS))
    if not measured:
        return
    layout = []
    for column in columns:
        values = [row[column] for row in measured]
        width = max(len(_format_table_cell(value)) for value in [column, *values])
        numeric = all(isinstance(value, int | float | None) for value in values)
        layout.append((column, str.rjust if numeric else str.ljust, width))
    for row in itertools.chain([{column: column for column in columns}], measured, rows):
        cells = (align(_format_table_cell(row[column]), width) for column, align, width in layout)
        yield "  ".join(cells).rstrip() + "\n"
