"""`spamfilter digest`: list what the filter has moved to Junk, or deliver that list."""

import shutil
import sys
from collections.abc import Iterator

import click

from spamfilter.admin.accounts import select_mailboxes
from spamfilter.admin.digest import DigestEntry, build_digest, send_digest
from spamfilter.cli.log import ISO_TIME, TABLE_TIME, format_time
from spamfilter.cli.options import model_option, user_option
from spamfilter.cli.output import (
    Row,
    format_count,
    format_option,
    print_status,
    print_warning,
    write_rows,
)
from spamfilter.engine import FilterEngine
from spamfilter.errors import SpamfilterError, describe_error
from spamfilter.learners.bayes import sigmoid
from spamfilter.scan.report import ScanOptions, ScanReport
from spamfilter.scan.users import create_jobs
from spamfilter.support.text import sanitize_text, truncate_text

FIELDS = ("time", "mailbox", "probability", "score", "from", "subject", "why", "message")


@click.command(short_help="List what was moved to Junk, or deliver that list.")
@click.argument("mailbox", required=False)
@click.option("--deliver", is_flag=True, help="Put the list in the inbox, as one message.")
@click.option(
    "--days", type=click.IntRange(1, 36500), metavar="N", help="Cover the last N days instead."
)
@format_option
@user_option
@model_option
def command(
    mailbox: str | None,
    deliver: bool,
    days: int | None,
    output_format: str,
    user: str | None,
    model: str | None,
) -> None:
    """List what the filter has moved to Junk since the last delivered digest, least certain first.

    MAILBOX is as for `scan`, and may be a pattern for all of a server's users. Only --deliver
    changes anything. It delivers no empty digest, and under cron it prints only errors.

    \b
    Examples:
      spamfilter digest
      spamfilter digest --days 30 --format csv
      spamfilter digest '/var/vmail/{domain}/{user}/Maildir' --deliver
    """
    errors: list[str] = []
    with FilterEngine(model, user=user) as spam_filter:
        digests = _process_mailboxes(spam_filter, mailbox, days, deliver, errors)
        if output_format != "table":
            rows = (_build_row(path, entry) for path, entries in digests for entry in entries)
            write_rows(rows, FIELDS, output_format)
        for path, entries in digests:
            summary = f"{path}: {format_count(len(entries), 'message')} moved to Junk"
            if not deliver:
                period = f"in {format_count(days, 'day')}" if days else "since the last digest"
                print_status(f"{summary} {period}{', least certain first' if entries else ''}.")
                _print_entries(entries)
            elif sys.stderr.isatty():
                print_status(f"{summary}; {'a' if entries else 'no'} digest was delivered.")
    for error in dict.fromkeys(errors):
        print_warning(error)
    sys.exit(1 if errors else 0)


def _process_mailboxes(
    spam_filter: FilterEngine, path: str | None, days: int | None, deliver: bool, errors: list[str]
) -> Iterator[tuple[str, list[DigestEntry]]]:
    """Yield each mailbox's entries. A failure is appended to `errors`, and stops no other."""
    spam_filter.info()  # Without a model, raise once and not for each mailbox.
    for settings in select_mailboxes(spam_filter, path):
        for job in create_jobs(spam_filter, settings, ScanOptions(), train_shared=False):
            if isinstance(job, ScanReport):
                errors += job.errors
                continue
            try:
                digest = build_digest(job.spam_filter, job.settings, days)
                if deliver and digest.entries:
                    send_digest(job.spam_filter, job.settings, digest)
            except (SpamfilterError, OSError) as error:
                errors.append(describe_error(error))
            else:
                yield job.settings.path, digest.entries


def _build_row(path: str, entry: DigestEntry) -> Row:
    return {
        "time": format_time(entry.time, ISO_TIME),
        "mailbox": path,
        "probability": sigmoid(entry.score),
        "score": entry.score,
        "from": entry.sender,
        "subject": entry.subject,
        "why": entry.why,
        "message": entry.address,
    }


def _print_entries(entries: list[DigestEntry]) -> None:
    width = shutil.get_terminal_size().columns - 1 if sys.stdout.isatty() else 300
    for entry in entries:
        detail = f"{format_time(entry.time, TABLE_TIME)}, score {entry.score:.1f}: {entry.why}"
        lines = entry.sender or "(no sender)", f"  {entry.subject or '(no subject)'}", f"  {detail}"
        click.echo("\n".join(truncate_text(sanitize_text(line), width) for line in lines))
