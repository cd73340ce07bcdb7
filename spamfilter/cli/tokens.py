import textwrap
from collections.abc import Iterable
from typing import Any

import click

from spamfilter.bulk import jobs
from spamfilter.cli import options
from spamfilter.cli.inputs import Inputs, input_options, paths_argument, text_option
from spamfilter.cli.output import Row, format_option, sanitize_text, write_rows
from spamfilter.engine import FilterEngine
from spamfilter.mailboxes.addresses import format_address


@click.command(short_help="Show what the filter sees in a message.")
@paths_argument
@text_option
@input_options
@options.token_options
@options.model_option
@format_option
def command(
    paths: tuple[str, ...],
    texts: tuple[str, ...],
    lines: bool,
    encoding: str | None,
    attached: bool,
    model: str | None,
    output_format: str,
    **token_choices: Any,
) -> None:
    """Show what the filter sees in each message. Needs no model.

    A word is its bare lemma, and anything else is field:value. The settings are the model's, if
    there is one, unless you give any here.

    \b
    Example:
      spamfilter tokens message.eml
    """
    inputs = Inputs(lines=lines, encoding=encoding, attached=attached)
    with FilterEngine(model, config=options.load_config_with_options(token_choices)) as spam_filter:
        has_choices = any(choice is not None for choice in token_choices.values())
        read_tokens = spam_filter.create_token_reader(as_trained=not has_choices)
    results = jobs.process_batches(
        lambda items: (read_tokens(item.raw) for item in items), inputs.read(paths, texts)
    )
    rows: Iterable[Row] = (
        {"source": message.source, "position": message.position, "tokens": message.result}
        for message in inputs.drop_skipped(results)
    )
    if output_format == "table":
        for row in rows:
            click.echo(sanitize_text(format_address(row["source"], row["position"])))
            text = sanitize_text(" ".join(row["tokens"]))
            wrapped = textwrap.wrap(text, 76, break_long_words=False, break_on_hyphens=False)
            click.echo(textwrap.indent("\n".join(wrapped), "  "))
    else:
        if output_format == "csv":
            rows = ({**row, "tokens": " ".join(row["tokens"])} for row in rows)
        write_rows(rows, ("source", "position", "tokens"), output_format)
    inputs.finish()
