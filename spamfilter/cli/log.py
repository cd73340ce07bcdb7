"""`spamfilter log`: what scans have done."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence

import click

from spamfilter.cli.output import (
    format_option,
    print_status,
    sanitize_text,
    truncate_text,
    write_rows,
)
from spamfilter.scan.records import LogEntry
from spamfilter.scan.store import MAX_LOG_ROWS
from spamfilter.scan.targets import normalize_location
lazy from spamfilter.scan.queries import get_log

SENDER_WIDTH, TIME_WIDTH, OTHER_WIDTH = 22, 14, 36
ISO_TIME, TABLE_TIME = "%Y-%m-%dT%H:%M:%S%z", "%b %d %H:%M"
ACTIONS = ("tagged", "moved", "left", "learned", "unlearned", "undone", "note", "failed")
COLUMNS = ("time", "mailbox", "action", "verdict", "probability", "from", "subject", "reason")
LEFT_LEGEND = "left: checked and left in the inbox as it was, with no tag to add or change."


@click.command()
@click.argument("mailbox", required=False)
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(min=1),
    default=50,
    show_default=True,
    help=f"How many of the latest actions to show. {MAX_LOG_ROWS:,} are kept.",
)
@click.option(
    "--verdict",
    "verdicts",
    multiple=True,
    type=click.Choice(["spam", "unsure", "ham"], case_sensitive=False),
    help="Only this verdict or learned label. May be repeated.",
)
@click.option(
    "--action",
    "actions",
    multiple=True,
    type=click.Choice(ACTIONS, case_sensitive=False),
    help="Only this action. May be repeated.",
)
@format_option
def command(
    mailbox: str | None,
    lines: int,
    verdicts: tuple[str, ...],
    actions: tuple[str, ...],
    output_format: str,
) -> None:
    """Show what scans have tagged, moved and learned.

    \b
    tagged     given its verdict as a header or keyword, and still in the inbox
    moved      moved to the junk or unsure folder
    left       checked and left in the inbox as it was, with no tag to change
    learned    trained on, because of something that you did
    unlearned  forgotten again, because you moved it back
    undone     reversed by `spamfilter undo`
    note       a warning
    failed     an error, or a scan that was killed or crashed

    \b
    Examples:
      spamfilter log
      spamfilter log --action moved --verdict spam
      spamfilter log ~/Maildir -n 1000 --format csv
    """
    entries = get_log(normalize_location(mailbox) if mailbox else None)
    selected = [
        entry
        for entry in entries
        if entry.verdict in (verdicts or [entry.verdict]) and entry.action in (actions or ACTIONS)
    ]
    if not selected:
        print_status("Nothing in the log matches." if entries else "No scan has done anything yet.")
    write_log_entries([selected[-lines:]], output_format, dated=True)


def write_log_entries(
    batches: Iterable[Sequence[LogEntry]], output_format: str, *, dated: bool
) -> None:
    """Write each of `batches` as soon as it is produced."""

    def generate_rows() -> Iterator[dict[str, object]]:
        for entries in batches:
            yield from (_build_row(entry, ISO_TIME) for entry in entries)
            sys.stdout.flush()

    if output_format != "table":
        write_rows(generate_rows(), COLUMNS, output_format)
        return
    columns, has_legend = ["time"] * dated + ["action", "verdict", "from", "subject"], False
    for entries in batches:
        mailboxes = dict.fromkeys(entry.mailbox for entry in entries)
        for mailbox in mailboxes:
            if len(mailboxes) > 1:
                click.echo(sanitize_text(f"{mailbox}:"))
            fitted = (
                _fit_to_terminal(entry, dated) for entry in entries if entry.mailbox == mailbox
            )
            write_rows((_build_row(entry, TABLE_TIME) for entry in fitted), columns, output_format)
        if not has_legend and (has_legend := any(entry.action == "left" for entry in entries)):
            print_status(LEFT_LEGEND)


def format_time(seconds: float, time_format: str) -> str:
    return time.strftime(time_format, time.localtime(seconds))


def _fit_to_terminal(entry: LogEntry, dated: bool) -> LogEntry:
    """The text of a note or failure is never truncated."""
    entry = entry._replace(sender=truncate_text(entry.sender, SENDER_WIDTH))
    if entry.action == "learned" and entry.reason:
        entry = entry._replace(verdict=f"{entry.verdict} ({entry.reason})")
    if entry.action in ("note", "failed") or not sys.stdout.isatty():
        return entry
    columns = os.get_terminal_size(sys.stdout.fileno()).columns or 80
    width = columns - SENDER_WIDTH - OTHER_WIDTH - TIME_WIDTH * dated
    return entry._replace(subject=truncate_text(entry.subject, max(width, 10)))


def _build_row(entry: LogEntry, time_format: str) -> dict[str, object]:
    return {
        "time": format_time(entry.time, time_format),
        "mailbox": entry.mailbox,
        "action": entry.action,
        "verdict": entry.verdict,
        "probability": entry.probability,
        "from": entry.sender,
        "subject": entry.subject,
        "reason": entry.reason,
    }
