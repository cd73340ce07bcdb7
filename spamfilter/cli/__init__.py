"""The `spamfilter` command: finds a subcommand, and turns errors into one line and a status."""

import importlib
import io
import sys
import warnings
from typing import Any

import click

from spamfilter import __version__
from spamfilter.cli.output import print_warning
from spamfilter.errors import SpamfilterError, describe_error

# Each is the `command` of the module of that name, imported only when it runs: start-up time
# is most of what one message costs.
COMMANDS = (
    "setup",
    "train",
    "classify",
    "scan",
    "filter",
    "forget",
    "explain",
    "tokens",
    "evaluate",
    "compare",
    "model",
    "review",
    "digest",
    "log",
    "undo",
    "allow",
    "block",
    "doctor",
    "serve",
    "table",
    "network",
)
INTERRUPTED = 130


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"spamfilter.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly, as `| head` expects.
        except (SpamfilterError, OSError) as error:
            print_warning(describe_error(error))
            ctx.exit(1)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="spamfilter", message="%(prog)s %(version)s")
def spamfilter() -> None:
    """A Naive Bayes spam filter for people who run their own mail.

    \b
    Examples:
      spamfilter setup
      spamfilter train --ham ~/Maildir/.Archive --spam ~/Maildir/.Junk
      spamfilter classify message.eml
      spamfilter scan ~/Maildir --junk Junk
    """


def run_cli() -> None:
    # Cron gives no locale, and a subject or a file name can hold any character.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_: print_warning(str(message))
    spamfilter(prog_name="spamfilter")
