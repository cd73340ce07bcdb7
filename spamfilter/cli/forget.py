from typing import Any

import click

from spamfilter.bulk import jobs
from spamfilter.cli.inputs import Inputs, input_options, paths_argument, show_progress, text_option
from spamfilter.cli.options import model_option, user_option
from spamfilter.cli.output import format_count
from spamfilter.engine import FilterEngine
from spamfilter.mail.identity import compute_identity


@click.command(short_help="Undo the training on messages.")
@paths_argument
@text_option
@input_options
@model_option
@user_option
def command(
    paths: tuple[str, ...],
    texts: tuple[str, ...],
    model: str | None,
    user: str | None,
    **reading: Any,
) -> None:
    """Undo the training on these messages.

    \b
    Examples:
      spamfilter forget trained-by-mistake.mbox
      spamfilter forget archive.mbox:3
    """
    inputs = Inputs(**reading)
    with FilterEngine(model, user=user) as spam_filter:
        spam_filter.info()  # Without a model, say so before reading any mail.
        results = jobs.process_batches(
            lambda items: (compute_identity(i.raw) for i in items), inputs.read(paths, texts)
        )
        identities = {
            processed.result for processed in show_progress(inputs.drop_skipped(results), "Reading")
        }
        forgotten = spam_filter.forget_identities(identities)
    unknown = len(identities) - forgotten
    click.echo(f"Forgot {format_count(forgotten, 'message')}; {unknown:,} had not been learned.")
    inputs.finish()
