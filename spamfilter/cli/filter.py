"""`spamfilter filter`: tag one message on its way to a mailbox, and never lose it."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import click

from spamfilter.cli.options import model_option, user_models_option, user_option
from spamfilter.cli.output import print_warning
from spamfilter.errors import InputError, SpamfilterError, describe_error
from spamfilter.mail.limits import SCORED_BYTES
lazy from spamfilter.config import load_config, override_config
lazy from spamfilter.engine import FilterEngine
lazy from spamfilter.mail.tagging import tag_head
lazy from spamfilter.server.log import EventLog

shadow_option = click.option(
    "--shadow/--no-shadow",
    default=None,
    help="Add only X-Spamfilter, and leave every decision to the filter that you have.",
)
log_option = click.option(
    "--log",
    metavar="FILE|syslog|stderr|none",
    help="Where to write a line for each message, which quotes none of its text.",
)


class Filter(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A mistake in a delivery recipe must not cost mail either."""
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if os.isatty(0) or not sys.stdin.buffer.peek():  # type: ignore[union-attr]
                raise
            _copy_message(lambda head: head)
            _report_untagged(error.format_message())
            ctx.exit(0)


@click.command(cls=Filter, short_help="Tag one message, from standard input to standard output.")
@model_option
@user_option
@user_models_option
@shadow_option
@log_option
def command(model: str | None, user: str | None, **config_options: Any) -> None:
    """Copy one message from standard input to standard output, with its verdict in the headers
    X-Spam-Status and X-Spamfilter, and for spam X-Spam-Flag.

    If it cannot be scored, it goes through unchanged, and the reason goes to standard error. The
    exit status is 0 whenever the whole message was written, and otherwise 75, which makes a mail
    server try again later.

    \b
    Examples:
      spamfilter filter < message.eml > tagged.eml
    \b
    In ~/.procmailrc:
      :0fw
      | spamfilter filter
    """
    error_message = ""

    def tag_if_possible(head: bytes) -> bytes:
        nonlocal error_message
        try:
            return _classify_and_tag(head, model, user, config_options)
        except Exception as error:
            expected = isinstance(error, SpamfilterError | OSError)
            error_message = describe_error(error) if expected else repr(error)
            return head

    _copy_message(tag_if_possible)
    if error_message:
        _report_untagged(error_message)


def _classify_and_tag(
    head: bytes, model: str | None, user: str | None, options: dict[str, Any]
) -> bytes:
    # The imports are lazy, so even a broken installation passes mail on.
    if not head:
        raise InputError("standard input is empty")
    started, config = time.perf_counter(), override_config(load_config(), **options)
    with FilterEngine(model, config=config) as shared:
        spam_filter = shared.for_user(user) if user and config.user_models else shared
        verdict = spam_filter.classify(head)
    output = tag_head(head, verdict, config.cutoffs, shadow=config.shadow)
    if verdict.parse_error:
        print_warning(f"classified from its header and raw text only: {verdict.parse_error}")
    if config.log:
        seconds = time.perf_counter() - started
        EventLog(config.log).write_verdict(verdict, head, seconds, via="filter", user=user or "")
    return output


def _copy_message(rewrite: Callable[[bytes], bytes]) -> None:
    """Copy input to output, rewriting the start and streaming the rest."""
    source = sys.stdin.buffer
    try:
        # Not sys.stdout: after a failed write, Python's last flush would replace the exit status.
        with open(1, "wb", closefd=False) as output:
            output.write(rewrite(source.read(SCORED_BYTES)))
            output.writelines(iter(lambda: source.read(1 << 16), b""))
    except OSError as error:
        print_warning(f"cannot pass the message on: {describe_error(error)}")
        sys.exit(os.EX_TEMPFAIL)


def _report_untagged(reason: str) -> None:
    print_warning(f"passed on untagged: {reason}")
