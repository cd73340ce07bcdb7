"""`spamfilter compare`: the mail on which this filter and your old one disagreed."""

from collections import Counter
from collections.abc import Iterable, Iterator

import click

from spamfilter.cli.inputs import Inputs, paths_argument
from spamfilter.cli.output import Row, format_count, format_option, print_status, write_rows
from spamfilter.errors import InputError
from spamfilter.mail.filter_headers import has_spam_verdict
from spamfilter.mail.layout import split_message
from spamfilter.mail.parse import parse_parts
from spamfilter.mail.tagging import read_tagged_verdict, untag
from spamfilter.readers.items import Item

FIELDS = ("old_filter", "verdict", "probability", "from", "subject", "source", "position")


@click.command(short_help="List mail on which your old filter disagreed.")
@paths_argument
@format_option
def command(paths: tuple[str, ...], output_format: str) -> None:
    """List the delivered mail that only one of two filters classified as spam. Changes nothing.

    It reads the headers that each left at delivery, so first run both for a while, with this one in
    shadow mode. The old one may be SpamAssassin, Amavis, rspamd or bogofilter.

    \b
    Examples:
      spamfilter compare ~/Maildir
      spamfilter compare --format csv /var/vmail > disagreements.csv
    """
    inputs = Inputs()
    counts: Counter[str] = Counter()
    items = inputs.drop_skipped(entry for batch in inputs.read(paths) for entry in batch.read())
    write_rows(_find_disagreements(items, counts), FIELDS, output_format)
    if untagged := counts.pop("untagged", 0):
        inputs.skip_counts["no X-Spamfilter header"] = untagged
    inputs.finish()
    if not counts:
        raise InputError("found no message that spamfilter has tagged; run it in shadow mode first")
    total = format_count(counts.total(), "message")
    print_status(
        f"The filters agree on {counts['agree']:,} of {total}. Spam to the old filter alone: "
        f"{counts['old']:,}. Spam to spamfilter alone: {counts['new']:,}."
    )


def _find_disagreements(items: Iterable[Item], counts: Counter[str]) -> Iterator[Row]:
    for item in items:
        if not (isinstance(item.raw, bytes) and (verdict := read_tagged_verdict(item.raw))):
            counts["untagged"] += 1
            continue
        header = split_message(untag(item.raw))[0]
        was_spam = has_spam_verdict(header)
        # Unsure mail is delivered as ham is.
        if was_spam == (verdict[0] == "spam"):
            counts["agree"] += 1
            continue
        counts["old" if was_spam else "new"] += 1
        message = parse_parts(header, b"")
        details = message.get_header("from"), message.subject, item.source, item.position
        yield dict(zip(FIELDS, ("spam" if was_spam else "ham", *verdict, *details), strict=True))
