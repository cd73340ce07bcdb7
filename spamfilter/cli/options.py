"""Options that several commands share."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from spamfilter.config import Config, load_config

Command = TypeVar("Command", bound=Callable[..., Any])


def _escape_memory_location(
    ctx: click.Context, param: click.Parameter, location: str | None
) -> str | None:
    """A model in memory would end with the command, so here that is just a file's name."""
    return f"./{location}" if location == ":memory:" else location


user_option = click.option(
    "--user", metavar="NAME", help="Use this user's personal model, on top of the shared one."
)
user_models_option = click.option(
    "--user-models",
    metavar="FOLDER|URL",
    help="Where personal models are stored: FOLDER/USER.db, or a redis:// URL.",
)
model_option = click.option(
    "--model",
    callback=_escape_memory_location,
    metavar="FILE|URL",
    help="The model: a file or a redis:// URL. Otherwise SPAMFILTER_MODEL, the config file, or "
    "your data directory.",
)

ham_option = click.option(
    "--ham", multiple=True, type=click.Path(), help="Ham: mail that you want. May be repeated."
)
spam_option = click.option(
    "--spam", multiple=True, type=click.Path(), help="Spam. May be repeated."
)
labelled_argument = click.argument("labelled", nargs=-1, type=click.Path())


def token_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds the fields of TokenChoices as keyword arguments, for `config_with`."""
    options = (
        click.option(
            "--textbook",
            is_flag=True,
            default=None,
            help="The plain model: words only, and each message counted once.",
        ),
        click.option(
            "--lemmas/--no-lemmas", default=None, help="Reduce words to their base form (default)."
        ),
        click.option(
            "--stop-list",
            metavar="LIST",
            help="Words to ignore: nltk (default), none, a file, or frequent[:N] for the N "
            "commonest in the training mail (100).",
        ),
        click.option(
            "--language", metavar="NAME", help="Of the lemmas and stop-list (default: english)."
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def load_config_with_options(token_choices: Mapping[str, Any]) -> Config:
    """The user's settings, with the `token_options` that were given in place of theirs."""
    config = load_config()
    choices = {name: value for name, value in token_choices.items() if value is not None}
    return config._replace(tokens=config.tokens._replace(**choices))
