import operator
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import batched, chain, islice
from typing import Any

import click

from spamfilter.bulk import jobs
from spamfilter.cli import options, output
from spamfilter.cli.inputs import TEXT_SOURCE, Inputs, input_options, show_progress, text_option
from spamfilter.cli.output import format_count, print_status, sanitize_text
from spamfilter.cli.training_set import TrainingExample, TrainingSet
from spamfilter.engine import BATCH_SIZE, FilterEngine
from spamfilter.errors import InputError
from spamfilter.model.training import MAX_MESSAGES_PER_CLASS, TrainingReport
from spamfilter.verdict import Label

# What --ham or --spam gives with no path after it. No path can hold a zero byte.
_NO_PATH = "\0"
# These are public output fields.
_REPORT_FIELDS = (
    "new",
    "known",
    "relabelled",
    "corrected",
    "dropped",
    "refreshed",
    "overruled",
    "doubted",
)
_CONFLICTING = "filed as both ham and spam (in Thunderbird, compact the folders and train again)"


def _build_label_option(
    name: str, description: str
) -> Callable[[options.Command], options.Command]:
    text = f"{description}. May be repeated. With no PATH, it labels --text."
    return click.option(
        name, multiple=True, is_flag=False, flag_value=_NO_PATH, metavar="[PATH]", help=text
    )


@click.command(short_help="Learn from mail that you have sorted.")
@options.labelled_argument
@_build_label_option("--ham", "Ham: mail that you want")
@_build_label_option("--spam", "Spam")
@click.option(
    "--refresh",
    is_flag=True,
    help="Add and relabel nothing: only update the messages that an earlier release trained on.",
)
@text_option
@input_options
@options.token_options
@options.model_option
@options.user_option
@output.format_option
def command(
    labelled: tuple[str, ...],
    ham: tuple[str, ...],
    spam: tuple[str, ...],
    refresh: bool,
    texts: tuple[str, ...],
    lines: bool,
    encoding: str | None,
    attached: bool,
    model: str | None,
    user: str | None,
    output_format: str,
    **token_choices: Any,
) -> None:
    """Learn from mail that you have sorted, or correct a mistake.

    LABELLED carries its own labels: a folder with ham/ and spam/, a mail tree with Inbox and Junk,
    an IMAP account, a Takeout export, a CSV or JSON lines of texts, or an index file. Training on
    a message again changes nothing, and training it with the other label moves it. The first
    training fixes the token settings.

    \b
    Examples:
      spamfilter train ~/Maildir
      spamfilter train imaps://me@mail.example.org
      spamfilter train --ham archive.mbox --spam junk.mbox
      spamfilter train --spam missed.eml --ham inbox.mbox:3
      spamfilter train --attached --spam forwarded.eml
      spamfilter train --spam --text "You have won a prize"
    """
    if not (labelled or ham or spam or texts):
        raise click.UsageError("name some mail: --ham PATH, --spam PATH or a labelled folder")
    text_label = _get_text_label(texts, ham, spam)
    ham, spam = (tuple(path for path in paths if path != _NO_PATH) for paths in (ham, spam))
    inputs = Inputs(lines=lines, encoding=encoding, attached=attached)
    batches = chain(inputs.read_labelled(ham, spam, labelled), inputs.read_texts(texts, text_label))
    config = options.load_config_with_options(token_choices)
    with FilterEngine(model, config=config, user=user) as engine:
        tokenizer = engine.get_training_tokenizer()
        records = inputs.drop_skipped(jobs.build_records(tokenizer, batches))
        records = show_progress(_select_stored(engine, records) if refresh else records, "Reading")
        named = () if refresh else (*ham, *spam, TEXT_SOURCE)
        with closing(TrainingSet(records, named)) as examples:
            # Corrections come last, so that they hold in the model as the rest leaves it.
            learn = partial(engine.learn_records, settings=tokenizer.settings)
            first = learn(examples.iter_records(corrections=False), correction=False)
            last = learn(examples.iter_records(corrections=True), correction=True)
        report, folders = TrainingReport(*map(operator.add, first, last)), examples.counts
        if examples.conflict_count:
            inputs.skip_counts[_CONFLICTING] = examples.conflict_count
        if labelled:
            for (label, folder), count in folders.items():
                print_status(f"{label:4} {count:7,}  {folder}")
        if folders:
            _print_report(report, inputs.skipped_count, engine, output_format)
    if report.doubted:
        # Only a path that was read is repeated, as one that was rejected may hold a password.
        read = (p for p in (*labelled, *ham, *spam) if any(f.startswith(p) for _, f in folders))
        review = shlex.join(["spamfilter", "review", *islice(read, 1)])
        phrase = "looks mislabelled and was" if report.doubted == 1 else "look mislabelled and were"
        pronoun = "it" if report.doubted == 1 else "them"
        print_status(f"{report.doubted:,} {phrase} excluded; see {pronoun} with: {review}")
    inputs.finish()
    if not folders and refresh:
        raise InputError("found no mail that the model was trained on")
    if not folders and (labelled or attached):
        raise InputError(f"found no {'attached' if attached else 'labelled'} mail to learn from")
    if not folders:
        print_status("Found no mail to learn from.")


def _select_stored(
    engine: FilterEngine, examples: Iterable[TrainingExample]
) -> Iterator[TrainingExample]:
    """Yield the examples that the model already stores under the same label."""
    for batch in batched(examples, BATCH_SIZE):
        labels = engine.get_labels(example.result.identity for example in batch)
        for example in batch:
            if (stored := labels.get(example.result.identity)) and stored.label == example.label:
                yield example


def _get_text_label(texts: Sequence[str], ham: Sequence[str], spam: Sequence[str]) -> Label | None:
    are_ham, are_spam = _NO_PATH in ham, _NO_PATH in spam
    if texts and are_ham == are_spam:
        raise click.UsageError('give --text one label, as in: --spam --text "You have won"')
    if not texts and (are_ham or are_spam):
        raise click.UsageError(f"{'--ham' if are_ham else '--spam'} needs a PATH right after it")
    return "ham" if are_ham else "spam" if are_spam else None


def _print_report(
    report: TrainingReport, skipped: int, engine: FilterEngine, output_format: str
) -> None:
    info = engine.info()
    if output_format == "table":
        corrected = f"{report.corrected:,} corrected, " if report.corrected else ""
        click.echo(
            f"{report.new:,} new, {report.known:,} already known, "
            f"{report.relabelled:,} relabelled, {corrected}{skipped:,} skipped."
        )
        location = info.location + ", with the shared model," * bool(engine.user)
        click.echo(sanitize_text(f"{location} holds {info.ham:,} ham and {info.spam:,} spam."))
    else:
        row = {name: getattr(report, name) for name in _REPORT_FIELDS}
        row |= {"skipped": skipped, "ham": info.ham, "spam": info.spam}
        output.write_rows([row], list(row), output_format)
    if report.refreshed:
        count = format_count(report.refreshed, "known message")
        print_status(f"Updated the tokens and sender data of {count}.")
    if report.overruled:
        count = format_count(report.overruled, "message")
        print_status(
            f"Kept {count} under an earlier correction. To change one, name it alone with --ham "
            "or --spam."
        )
    if report.dropped:
        oldest = format_count(report.dropped, "message")
        limit = MAX_MESSAGES_PER_CLASS
        print_status(f"Dropped the oldest {oldest}: a model keeps {limit:,} of each class.")
    if info.shortfall:
        print_status(f"Every verdict is unsure for now ({info.shortfall}).")
    elif info.imbalance:
        print_status(f"The model has {info.imbalance}.")
