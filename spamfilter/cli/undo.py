"""`spamfilter undo`: reverse what scans, reviews and the server have moved and trained."""

import itertools
import shutil
import sys
from collections import Counter

import click

from spamfilter.cli.log import ISO_TIME, TABLE_TIME, format_time, write_log_entries
from spamfilter.cli.options import model_option, user_models_option
from spamfilter.cli.output import (
    format_count,
    format_option,
    print_status,
    truncate_text,
    write_rows,
)
from spamfilter.config import load_config, override_config
from spamfilter.engine import FilterEngine
from spamfilter.feedback import journal
from spamfilter.feedback.events import Reason
from spamfilter.scan.records import LogEntry, UndoBatch
from spamfilter.scan.targets import get_mailbox_config, normalize_location
from spamfilter.scan.undo import UndoCounts, build_log_entry, list_batches, undo_batches

type Batch = UndoBatch | journal.Batch

COUNT_COLUMNS_WIDTH = 48
_EXPLICIT_REASONS = (Reason.JUNKED, Reason.RESCUED, Reason.KEYWORD, Reason.REVIEWED)


@click.command(short_help="Reverse the last scans that moved or learned anything.")
@click.argument("mailbox", required=False)
@click.option("--list", "list_only", is_flag=True, help="List what can be undone, newest first.")
@click.option("--last", metavar="N", type=click.IntRange(min=1), help="Reverse the last N.")
@click.option(
    "--only", metavar="N", type=click.IntRange(min=1), help="Reverse only number N of the list."
)
@click.option("--user", metavar="NAME", help="This user's scans, and their reports to the server.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@format_option
@model_option
@user_models_option
def command(
    mailbox: str | None,
    list_only: bool,
    last: int | None,
    only: int | None,
    user: str | None,
    yes: bool,
    output_format: str,
    model: str | None,
    user_models: str | None,
) -> None:
    """Show, and then reverse, the last scan or review that moved or learned anything.

    Mail that a scan moved goes back to the inbox, and is never moved again. The model gets back
    its earlier labels. Mail that you moved yourself stays where it is. 30 days are kept.

    \b
    Examples:
      spamfilter undo
      spamfilter undo --list
      spamfilter undo --only 4
      spamfilter undo ~/Maildir --last 3 --yes
      spamfilter undo --user ann@example.org
    """
    if last and only:
        raise click.UsageError("--last and --only cannot be combined")
    config = override_config(load_config(), user_models=user_models)
    with FilterEngine(model, config=config) as shared:
        batches = _collect_batches(shared, mailbox, user)
        if not batches:
            print_status("Nothing to undo.")
        elif only and only > len(batches):
            raise click.UsageError(f"--only {only}: the list has {len(batches):,} (see --list)")
        elif list_only and not only:
            _write_list(batches[:last], output_format)
        else:
            selected = [batches[only - 1]] if only else batches[: last or 1]
            _show_batches(selected, output_format)
            if list_only:
                return
            if not yes:
                if not sys.stdin.isatty():
                    print_status("Add --yes to skip this question.")
                click.confirm("Undo it?", abort=True, err=True)
            print_status(_describe_counts(_undo_all(shared, selected, mailbox)))


def _collect_batches(shared: FilterEngine, mailbox: str | None, user: str | None) -> list[Batch]:
    """Return the batches that the arguments select, newest first."""
    scans = list_batches(normalize_location(mailbox) if mailbox else None)
    batches: list[Batch] = [batch for batch in scans if not user or batch.user == user.lower()]
    if not mailbox:
        batches += journal.list_batches(_select_filter(shared, user or ""), user or "")
    return sorted(batches, key=_get_time, reverse=True)


def _select_filter(shared: FilterEngine, user: str) -> FilterEngine:
    """Without `user_models`, a server trains the shared model for all users."""
    return shared.for_user(user) if user and shared.config.user_models else shared


def _get_time(batch: Batch) -> float:
    return batch.records[-1].time if isinstance(batch, UndoBatch) else batch.end_time


def _write_list(batches: list[Batch], output_format: str) -> None:
    is_table, rows = output_format == "table", []
    subject_width = max(shutil.get_terminal_size().columns - COUNT_COLUMNS_WIDTH, 20)
    for number, batch in enumerate(batches, 1):
        when = format_time(_get_time(batch), TABLE_TIME if is_table else ISO_TIME)
        row = {"number": number, "time": when}
        if isinstance(batch, UndoBatch):
            counts = Counter(record.action for record in batch.records)
            # The mistake that a user searches for is most often a correction.
            record = min(batch.records, key=lambda r: (r.reason not in _EXPLICIT_REASONS, r.action))
            subject = f"{record.verdict}: {record.subject}"
            row |= {"by": batch.command, "moved": counts["moved"], "learned": counts["learned"]}
            row |= {"mailbox": batch.location}
        else:
            subject = batch.warning
            row |= {"by": "server", "moved": 0, "learned": batch.trained_count, "mailbox": ""}
        if is_table and sys.stdout.isatty():
            subject = truncate_text(subject, subject_width)
        rows.append(row | {"example": subject, "user": batch.user})
    columns = list(rows[0])
    if is_table:
        columns.remove("user")
        if len({row["mailbox"] for row in rows}) == 1:
            columns.remove("mailbox")
    write_rows(rows, columns, output_format)


def _build_entries(batch: UndoBatch, *, merged: bool) -> list[LogEntry]:
    """With `merged`, a message that a review has trained and moved has one entry."""
    entries: dict[object, LogEntry] = {}
    for index, record in enumerate(batch.records):
        key = record.identity if merged and batch.command == "review" else index
        entry = build_log_entry(batch.location, record)
        entries[key] = entry._replace(action="learned, moved") if key in entries else entry
    return list(entries.values())


def _show_batches(batches: list[Batch], output_format: str) -> None:
    entries = []
    for batch in batches:
        when = format_time(_get_time(batch), TABLE_TIME)
        if isinstance(batch, UndoBatch):
            print_status(f"{when}: a {batch.command} of {batch.location}")
            entries += _build_entries(batch, merged=output_format == "table")
        else:
            learned = format_count(batch.trained_count, "message")
            print_status(f"{when}: the server learned {learned}. {batch.warning}".rstrip())
    write_log_entries([entries], output_format, dated=len(batches) > 1)


def _undo_all(shared: FilterEngine, batches: list[Batch], mailbox: str | None) -> UndoCounts:
    counts: UndoCounts = Counter()
    groups = itertools.groupby(batches, lambda b: (isinstance(b, UndoBatch) and b.location, b.user))
    for (location, user), group in groups:
        if location:
            settings = get_mailbox_config(mailbox or location, shared.config.mailboxes)
            scans = [batch for batch in group if isinstance(batch, UndoBatch)]
            counts += undo_batches(shared.for_user(user) if user else shared, settings, scans)
        for batch in () if location else group:
            assert isinstance(batch, journal.Batch)
            counts["unlearned"] += journal.Journal(_select_filter(shared, user), user).undo_batch(
                batch
            )
    return counts


def _describe_counts(counts: UndoCounts) -> str:
    restored = format_count(counts["restored"], "message")
    text = f"Put back {restored}, and unlearned {counts['unlearned']:,}."
    if counts["missing"]:
        text += f" {format_count(counts['missing'], 'message')} had been moved or deleted since."
    return text
