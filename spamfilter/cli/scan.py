"""`spamfilter scan`: the cron job."""

import itertools
import os
import signal
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator

import click

from spamfilter.cli.log import write_log_entries
from spamfilter.cli.options import model_option, user_option
from spamfilter.cli.output import format_count, print_status, print_warning
from spamfilter.config import get_config_path
from spamfilter.engine import FilterEngine
from spamfilter.scan.records import LogEntry
from spamfilter.scan.report import ScanOptions, ScanReport
from spamfilter.scan.run import scan_mailbox
from spamfilter.scan.targets import get_mailbox_config
from spamfilter.scan.users import ScanJob, create_jobs
lazy from spamfilter.scan.watch import watch_mailboxes


def _decode_folder(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    """Bytes that the locale cannot decode, as under cron, are UTF-8."""
    try:
        return name and name.encode(errors="surrogateescape").decode()
    except UnicodeError:
        if name and os.path.exists(name):
            return name
        raise click.BadParameter(f"{name!a} is not valid UTF-8") from None


@click.command()
@click.argument("mailboxes", metavar="[MAILBOX]...", nargs=-1)
@click.option(
    "--junk",
    metavar="FOLDER",
    callback=_decode_folder,
    help="Move spam to this folder, creating it if necessary.",
)
@click.option(
    "--unsure",
    metavar="FOLDER",
    callback=_decode_folder,
    help="Move unsure mail to this folder, likewise.",
)
@click.option(
    "--all", "everything", is_flag=True, help="Also classify read and already scanned mail."
)
@click.option("--watch", is_flag=True, help="Keep running, and scan as soon as mail arrives.")
@click.option("-n", "--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@click.option("-v", "--verbose", is_flag=True, help="List what was done, even under cron.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "jsonl", "csv"], case_sensitive=False),
    help="List what was done, in this format.",
)
@user_option
@click.option(
    "--train-shared", is_flag=True, help="With a pattern, let every user train the shared model."
)
@model_option
def command(
    mailboxes: tuple[str, ...],
    junk: str | None,
    unsure: str | None,
    everything: bool,
    watch: bool,
    dry_run: bool,
    verbose: bool,
    output_format: str | None,
    user: str | None,
    train_shared: bool,
    model: str | None,
) -> None:
    """Tag new mail, move spam, and learn from your moves.

    MAILBOX is a Maildir, an mbox, an imaps:// address, or a pattern with {user} and {domain} for
    all of a server's users. Without one, each [[mailbox]] of the config file is scanned.

    Mail that you move to your junk folder is learned as spam. Mail that you rescue, answer, flag,
    or read and file is learned as ham. A scan deletes no mail. Under cron, success prints nothing;
    `spamfilter log` shows what was done, and `spamfilter undo` reverses it.

    \b
    Examples:
      spamfilter scan ~/Maildir --junk Junk --dry-run
      spamfilter scan imaps://sam@mail.example.org/INBOX --junk Junk --watch
      spamfilter scan '/var/vmail/{domain}/{user}/Maildir' --junk Junk
    """
    if watch and (everything or dry_run):
        raise click.UsageError("--watch cannot be combined with --all or --dry-run")
    if user and train_shared:
        raise click.UsageError("--user trains a personal model, so it excludes --train-shared")
    output_format = output_format or ("table" if dry_run or verbose else None)
    with FilterEngine(model, user=user) as spam_filter:
        configured = spam_filter.config.mailboxes
        if not mailboxes and not configured:
            raise click.UsageError(f"name a mailbox, or add a [[mailbox]] to {get_config_path()}")
        options = ScanOptions(everything, dry_run)
        results: list[ScanJob | ScanReport] = []
        for path in mailboxes or [mailbox.path for mailbox in configured]:
            settings = get_mailbox_config(path, configured)
            settings = settings._replace(
                junk=junk or settings.junk, unsure=unsure or settings.unsure
            )
            results += create_jobs(spam_filter, settings, options, train_shared=train_shared)
        jobs = [result for result in results if isinstance(result, ScanJob)]
        failures = (result for result in results if isinstance(result, ScanReport))
        reports = _watch_until_stopped(jobs) if watch and jobs else (scan_mailbox(*j) for j in jobs)
        printer = _ReportPrinter(bool(output_format) or sys.stderr.isatty(), options, watch)
        entries = printer.print_reports(itertools.chain(failures, reports))
        if output_format:
            write_log_entries(entries, output_format, dated=watch)
        else:
            deque(entries, maxlen=0)
    sys.exit(1 if printer.failed and not (watch and jobs) else 0)


def _watch_until_stopped(jobs: list[ScanJob]) -> Iterator[ScanReport]:
    # On SIGTERM, a running scan is finished first.
    signals: list[object] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    return watch_mailboxes(jobs, until=lambda: bool(signals))


class _ReportPrinter:
    """Prints warnings and errors. Unless `verbose`, only the new ones."""

    def __init__(self, verbose: bool, options: ScanOptions, watch: bool) -> None:
        self._verbose, self._options, self._watch = verbose, options, watch
        self.failed = False

    def print_reports(self, reports: Iterable[ScanReport]) -> Iterator[list[LogEntry]]:
        """Yield each report's actions, and then print the rest of it."""
        previous: list[str] = []
        for report in reports:
            yield report.actions
            self.failed |= bool(report.errors)
            lines = report.new_warnings + report.new_errors
            if self._verbose and not self._watch:
                lines = report.warnings + report.new_warnings + report.errors
            # A missing model is the same error for every mailbox.
            for line in dict.fromkeys(lines):
                if line not in previous:
                    print_warning(line)
            previous = lines
            if self._verbose and (
                report.actions or (report.finished and not (report.errors or self._watch))
            ):
                suffix = " (dry run)" if self._options.dry_run else ""
                print_status(f"{report.mailbox}: {_summarize_report(report)}{suffix}")


def _summarize_report(report: ScanReport) -> str:
    counts = Counter(entry.action for entry in report.actions)
    verdicts = Counter(e.verdict for e in report.actions if e.action in ("moved", "tagged", "left"))
    parts = []
    if verdicts:
        by_label = (f"{verdicts[label]:,} {label}" for label in ("spam", "unsure", "ham"))
        parts.append(f"{format_count(verdicts.total(), 'message')} ({', '.join(by_label)})")
    parts += [
        f"{counts[name]:,} {name}" for name in ("moved", "learned", "unlearned") if counts[name]
    ]
    return ", ".join(parts) or "nothing new"
