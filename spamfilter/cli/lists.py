"""The `allow` and `block` commands, which differ only in their list."""

import os

import click

from spamfilter.cli.options import model_option
from spamfilter.cli.output import print_status, sanitize_text
from spamfilter.config import Config, list_config_files, load_config
from spamfilter.engine import FilterEngine
from spamfilter.policy.lists import ListName, edit_config_list, edit_user_list, get_list_key
from spamfilter.support.text import decode_surrogates

_HELP = """{summary} With no PATTERN, print the list.

A PATTERN is an address, a domain, `*.domain` for a domain with its subdomains, or a list identifier
in angle brackets. `*` matches any text. The most specific pattern on either list decides.

\b
Examples:
  spamfilter {name} ann@example.org example.net
  spamfilter {name} '*.example.com' 'news-*@example.org' '<talk.example.org>'
  spamfilter {name} --remove example.net
"""


def create_command(name: ListName, summary: str) -> click.Command:
    @click.command(short_help=summary, help=_HELP.format(name=name, summary=summary))
    @click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
    @click.option("--remove", is_flag=True, help="Remove the patterns from the list.")
    @click.option("--user", metavar="NAME", help="Use this user's own list, not the config file.")
    @model_option
    def command(
        patterns: tuple[str, ...], remove: bool, user: str | None, model: str | None
    ) -> None:
        if remove and not patterns:
            raise click.UsageError("--remove requires a PATTERN")
        patterns = tuple(map(decode_surrogates, patterns))
        # This command may be the one that creates the file that SPAMFILTER_CONFIG names.
        config = load_config() if all(map(os.path.exists, list_config_files())) else Config()
        with FilterEngine(model, config=config, user=user) as engine:
            if not patterns:
                listed = config.allow if name == "allow" else config.block
                if engine.user:
                    entry = engine.read_entries([get_list_key(name)]).get(get_list_key(name), b"")
                    listed = tuple(entry.decode().split())
                for pattern in listed:
                    click.echo(sanitize_text(pattern))
                return
            if engine.user:
                with engine.update_entries() as update:
                    edit_user_list(update, name, patterns, remove=remove)
                location = f"of {engine.user}"
            else:
                location = f"in {edit_config_list(name, patterns, remove=remove)}"
        change = "Removed from" if remove else "Added to"
        print_status(f"{change} the {name} list {location}: {', '.join(patterns)}")

    return command
