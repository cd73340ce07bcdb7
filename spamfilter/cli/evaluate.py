"""`spamfilter evaluate`. NumPy, joblib and Matplotlib are imported only once it runs."""

import shutil
import signal
import sys
import textwrap
from collections.abc import Sequence
from typing import Any
lazy import tempfile

import click
lazy from rich.text import Text

from spamfilter.cli import options
from spamfilter.cli.inputs import Inputs, show_progress
from spamfilter.cli.output import format_option, print_status, sanitize_text, write_rows
from spamfilter.config import get_config_path
from spamfilter.errors import ConfigError, InputError
from spamfilter.support.files import check_writable, write_atomically
lazy from spamfilter.evaluate import html_report, run, sample
lazy from spamfilter.evaluate import report as text_report
lazy from spamfilter.evaluate.cutoffs import save_thresholds
lazy from spamfilter.evaluate.report import Section
lazy from spamfilter.evaluate.run import Evaluation
lazy from spamfilter.evaluate.splits import MAX_FOLDS
lazy from spamfilter.tokens.tokenizer import Tokenizer

LEARNERS = ("naive-bayes", "brute-force", "knn", "network")


def _parse_folds(ctx: click.Context, param: click.Parameter, value: str | None) -> int | str | None:
    if value is None or value.lower() == "parts":
        return value and "parts"
    if not (value.isdecimal() and 2 <= float(value) <= MAX_FOLDS):
        raise click.BadParameter(f"give a number from 2 to {MAX_FOLDS}, or `parts`")
    return int(value)


def _parse_rate(ctx: click.Context, param: click.Parameter, value: str) -> float:
    number = click.FLOAT(value.strip().removesuffix("%").replace(",", "."), param, ctx)
    if not 0.0001 <= number <= 50:
        raise click.BadParameter("give a percentage from 0.0001% to 50%")
    return float(number / 100)


@click.command(short_help="Measure accuracy on mail that you have sorted.")
@options.labelled_argument
@options.ham_option
@options.spam_option
@click.option("--replay", is_flag=True, help="Test mail in order of arrival, then learn it.")
@click.option(
    "--folds",
    metavar="N|parts",
    callback=_parse_folds,
    help="Cross-validate on N folds, or on the mail's own parts, such as part1/ to part10/.",
)
@click.option(
    "--compare",
    type=click.Choice(["textbook", "words"], case_sensitive=False),
    help="Textbook against default, or lemmas and stop-list on and off.",
)
@click.option(
    "--learner",
    "learners",
    type=click.Choice([*LEARNERS, "all"], case_sensitive=False),
    multiple=True,
    help="Compare with this learner. May be repeated.",
)
@click.option(
    "--attributes",
    type=click.IntRange(1, 1000),
    metavar="N",
    default=100,
    help="How many tokens a --learner sees (100).",
)
@click.option(
    "--ham-loss",
    metavar="PERCENT",
    default="0.1%",
    callback=_parse_rate,
    help="Find thresholds that call at most this much ham spam (0.1%).",
)
@click.option("--save-cutoffs", is_flag=True, help="Put those thresholds in the config file.")
@click.option(
    "--mistakes",
    type=click.IntRange(0),
    metavar="N",
    default=5,
    help="List this many of the worst mistakes of each class (5).",
)
@click.option("--report", metavar="FILE.html", help="Also write a page with charts.")
@options.token_options
@format_option
def command(
    labelled: tuple[str, ...],
    ham: tuple[str, ...],
    spam: tuple[str, ...],
    replay: bool,
    folds: int | str | None,
    compare: str | None,
    learners: tuple[str, ...],
    attributes: int,
    ham_loss: float,
    save_cutoffs: bool,
    mistakes: int,
    report: str | None,
    output_format: str,
    **token_choices: Any,
) -> None:
    """Measure how well the filter would do on your mail. Your model is not used or changed.

    It takes the same mail as `train`, and tests each message on a temporary model that has not
    learned it: by replay if there is plenty of mail, and otherwise on 10 folds.

    \b
    Examples:
      spamfilter evaluate ~/Maildir --report accuracy.html
      spamfilter evaluate --ham archive.mbox --spam junk.mbox --folds 10
      spamfilter evaluate ~/Maildir --ham-loss 0.1% --save-cutoffs
      spamfilter evaluate ~/Maildir --compare textbook --learner knn
    """
    if not (labelled or ham or spam):
        raise click.UsageError("name some mail: --ham PATH, --spam PATH or a labelled folder")
    if replay and folds:
        raise click.UsageError("choose one of --replay and --folds")
    config = options.load_config_with_options(token_choices)
    if save_cutoffs and config.tokens.textbook:
        raise click.UsageError("thresholds from --textbook would not suit a default model")
    if report is not None:
        _check_report(report)
    variants = run.list_variants(config.tokens, compare)
    learners = LEARNERS if "all" in learners else tuple(dict.fromkeys(learners))
    method = "replay" if replay else folds
    experiment = run.Experiment(config, variants, method, learners, attributes, ham_loss, mistakes)
    inputs = Inputs()
    tokenizers = list(map(Tokenizer, variants.values()))
    batches = inputs.read_labelled(ham, spam, labelled)
    _clean_up_when_terminated()
    spool = click.get_current_context().with_resource(tempfile.NamedTemporaryFile())  # noqa: SIM115
    examples = inputs.drop_skipped(sample.read_examples(tokenizers, batches, spool))
    mail = sample.create_sample(show_progress(examples, "Reading"), spool.name)
    try:
        evaluation = run.run_evaluation(mail, experiment, _show_progress)
    except InputError:
        inputs.finish()  # What was skipped may be why there is too little.
        raise
    _print_evaluation(evaluation, output_format, save_cutoffs)
    if report:
        _write_report(evaluation, report)
    # Thresholds are not saved if some of the mail could not be read.
    inputs.finish()
    if save_cutoffs:
        _save_cutoffs(evaluation)


def _clean_up_when_terminated() -> None:
    """`kill` and `timeout` must not leave workers or the spool file behind."""
    previous_handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    click.get_current_context().call_on_close(
        lambda: signal.signal(signal.SIGTERM, previous_handler)
    )


def _check_report(path: str) -> None:

    # If the name is omitted, the next argument is a mailbox.
    if not path.lower().endswith((".html", ".htm")):
        raise InputError(f"--report needs the name of an .html file, not {path!r}")
    check_writable(path)
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ConfigError("--report needs the `report` extra: pip install matplotlib") from error


def _write_report(evaluation: Evaluation, path: str) -> None:
    curve = run.compute_learning_curve(evaluation.sample, evaluation.experiment, _show_progress)
    write_atomically(path, [html_report.render_report(evaluation, curve)])
    print_status(f"Wrote {path}")


def _save_cutoffs(evaluation: Evaluation) -> None:
    advice = evaluation.advice
    if advice.cutoffs is None:
        raise InputError(f"no thresholds were saved: {advice.obstacle}")
    save_thresholds(advice.cutoffs, get_config_path())
    print_status(
        f"Saved ham = {advice.cutoffs.ham} and spam = {advice.cutoffs.spam} in {get_config_path()}"
    )


def _show_progress(completed_count: int, total: int) -> None:
    if sys.stderr.isatty():
        line = f"Testing model {completed_count + 1} of {total}" if completed_count < total else ""
        click.echo(f"\r{line:40}\r", nl=False, err=True)


def _print_evaluation(evaluation: Evaluation, output_format: str, saving: bool) -> None:
    if output_format != "table":
        rows = text_report.build_rows(evaluation)
        columns = [name for name, value in rows[0].items() if not isinstance(value, list | dict)]
        write_rows(rows, columns, output_format)
        return
    if len(evaluation.results) > 1:
        sections = [
            text_report.build_comparison(evaluation),
            *[text_report.build_advice(evaluation)] * saving,
        ]
    else:
        sections = text_report.build_sections(evaluation)
    for index, section in enumerate(sections):
        click.echo("\n" * (index > 0), nl=False)
        _print_section(section)


def _print_section(section: Section) -> None:
    click.secho(section.title, bold=True)
    if section.lists_messages:
        _print_mistakes(section.rows[1:])
    else:
        widths = [max(map(len, column)) for column in zip(*section.rows, strict=True)]
        for name, *cells in section.rows:
            click.echo("  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
    if section.note:
        _print_wrapped(section.note, indent="  ")


def _print_mistakes(rows: Sequence[Sequence[str]]) -> None:
    """The path has a line of its own, as a truncated one is useless."""
    for label, verdict, probability, sender, subject, address in rows:
        for text in (
            f"  {f'{label} called {verdict}':18}  {probability}  {subject}",
            f"      {sender}",
        ):
            line = Text(sanitize_text(text))
            line.truncate(_get_line_width(), overflow="ellipsis")
            if text.strip():
                click.echo(line.plain.rstrip())
        click.echo(sanitize_text(f"      {address}"))


def _print_wrapped(text: str, indent: str = "") -> None:
    lines = textwrap.wrap(text, _get_line_width() - len(indent), break_on_hyphens=False)
    click.echo("\n".join(indent + line for line in lines))


def _get_line_width() -> int:
    return max(40, min(shutil.get_terminal_size().columns, 100))
