"""Reading a command's input paths, showing progress, and reporting what is skipped."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TimeElapsedColumn

from spamfilter.cli.options import Command
from spamfilter.cli.output import format_count, print_status, print_warning
from spamfilter.config import load_config
from spamfilter.errors import InputError, MailboxError, describe_error
from spamfilter.mailboxes.addresses import is_imap
from spamfilter.readers.items import Batch, InputOptions, Item, MemoryBatch, Notice, Skipped
from spamfilter.readers.sources import read_batches
from spamfilter.verdict import Label

paths_argument = click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
text_option = click.option(
    "--text", "texts", multiple=True, help="A plain text, in place of a file. May be repeated."
)

# A bar for fewer messages would only flicker.
MIN_PROGRESS_COUNT = 500
# A store that is rejected gives the same reason for each of its files.
MAX_ERRORS_PER_REASON = 10
TEXT_SOURCE = "--text"


def input_options(command: Command) -> Command:
    """Adds the fields of InputOptions as keyword arguments, for `Inputs`."""
    options = (
        click.option("--lines", is_flag=True, help="Take each line of a file as one plain text."),
        click.option(
            "--encoding",
            metavar="NAME",
            help="Of CSV files, JSON lines and --lines, such as cp1251. Otherwise it is detected.",
        ),
        click.option(
            "--attached",
            is_flag=True,
            help="Take the messages that were forwarded as attachments, and not their carriers.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


class Inputs:
    """Counts what is skipped. One bad file never stops the rest."""

    def __init__(self, **reading: Any) -> None:
        self._options = InputOptions(**reading)
        self._failure_counts: Counter[str] = Counter()
        self.skip_counts: Counter[str] = Counter()

    def read(self, paths: Sequence[str], texts: Sequence[str] = ()) -> Iterator[Batch]:
        """The named paths and texts, or else standard input."""
        if not paths and not texts and sys.stdin.isatty():
            raise click.UsageError("name a file or folder, or pipe a message in")
        for path in paths or ([] if texts else ["-"]):
            yield from self.read_path(path)
        yield from self.read_texts(texts)

    def read_texts(self, texts: Sequence[str], label: Label | None = None) -> Iterator[Batch]:
        for position, text in enumerate(texts, 1):
            yield MemoryBatch([Item(TEXT_SOURCE, position, text, label, TEXT_SOURCE)], 0)

    def read_path(self, path: str, label: Label | None = None) -> Iterator[Batch]:
        try:
            mailboxes = load_config().mailboxes if is_imap(path) else ()
            yield from read_batches(path, label=label, options=self._options, mailboxes=mailboxes)
        except (InputError, MailboxError, OSError) as error:
            self._report_failure(describe_error(error))

    def read_labelled(
        self, ham: Sequence[str], spam: Sequence[str], labelled: Sequence[str]
    ) -> Iterator[Batch]:
        # An unclear label stops everything, as half-labelled training would mislead.
        for path in labelled:
            mailboxes = load_config().mailboxes
            yield from read_batches(path, labelled=True, options=self._options, mailboxes=mailboxes)
        for path in ham:
            yield from self.read_path(path, "ham")
        for path in spam:
            yield from self.read_path(path, "spam")

    def drop_skipped[Entry](self, entries: Iterable[Entry | Skipped]) -> Iterator[Entry]:
        for entry in entries:
            if not isinstance(entry, Skipped):
                yield entry
            elif isinstance(entry, Notice):
                print_status(entry.reason)
            elif entry.failed:
                self._report_failure(entry.reason, entry.source)
            else:
                self.skip_counts[entry.reason] += 1

    @property
    def failure_count(self) -> int:
        return self._failure_counts.total()

    @property
    def skipped_count(self) -> int:
        return self.skip_counts.total() + self.failure_count

    def finish(self) -> None:
        """Report what was skipped, and exit 1 if any of it should have been read."""
        for reason, count in self.skip_counts.most_common():
            print_status(f"Skipped {count:,}: {reason}")
        for reason, count in self._failure_counts.items():
            if count > MAX_ERRORS_PER_REASON:
                print_warning(f"and {count - MAX_ERRORS_PER_REASON:,} more: {reason}")
        if self.failure_count:
            raise click.exceptions.Exit(1)

    def _report_failure(self, reason: str, source: str = "") -> None:
        self._failure_counts[reason] += 1
        if self._failure_counts[reason] <= MAX_ERRORS_PER_REASON:
            print_warning(f"{source}: {reason}" if source else reason)


def show_progress[Entry](
    entries: Iterable[Entry], description: str, *, prints: bool = False
) -> Iterator[Entry]:
    """Show a bar on a terminal, unless the command's own output is going there."""
    stream = iter(entries)
    if not sys.stderr.isatty() or (prints and sys.stdout.isatty()):
        yield from stream
        return
    count = 0
    for count, entry in enumerate(stream, 1):
        yield entry
        if count == MIN_PROGRESS_COUNT:
            break
    if count < MIN_PROGRESS_COUNT:
        return
    columns = (description, BarColumn(), "{task.description}", TimeElapsedColumn())
    console = Console(stderr=True)
    # Without `auto_refresh` there is no thread, so a worker can still be forked.
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, auto_refresh=False
    ) as bar:
        task, next_refresh = bar.add_task("", total=None), 0.0
        for count, entry in enumerate(stream, MIN_PROGRESS_COUNT + 1):
            if time.monotonic() > next_refresh:
                bar.update(task, description=format_count(count - 1, "message"), refresh=True)
                next_refresh = time.monotonic() + 0.1
            yield entry
