import os
import sys
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import click

from spamfilter.cli.options import model_option, user_models_option, user_option
from spamfilter.cli.output import (
    Row,
    format_count,
    format_option,
    print_status,
    print_warning,
    sanitize_text,
    truncate_text,
    write_rows,
)
from spamfilter.config import load_config, override_config
from spamfilter.engine import FilterEngine
from spamfilter.errors import (
    ConfigError,
    InputError,
    ModelError,
    ModelUnavailableError,
    NoModelError,
)
from spamfilter.model.stores import redact_location
from spamfilter.model.vocabulary import Word, get_top_words
from spamfilter.support.files import check_writable, write_atomically
lazy from spamfilter.model import backup


@click.group(short_help="Inspect, back up and restore the model.")
def command() -> None:
    """Inspect, back up and restore the model.

    \b
    Examples:
      spamfilter model info
      spamfilter model words --by spam
      spamfilter model users
      spamfilter model export backup.jsonl
      spamfilter model import backup.jsonl --replace
    """


@command.command()
@model_option
@user_option
@format_option
def info(model: str | None, user: str | None, output_format: str) -> None:
    """Show where the model is and what it holds."""
    with FilterEngine(model, user=user) as engine:
        model_info = engine.info()
    row = {
        "location": model_info.location,
        "format_version": model_info.format_version,
        "ham": model_info.ham,
        "spam": model_info.spam,
        "vocabulary": model_info.vocabulary,
        "training": model_info.shortfall or "enough",
        "mode": "textbook" if model_info.settings.textbook else "default",
        "language": model_info.settings.language,
        "lemmas": "on" if model_info.settings.lemmas else "off",
        "stop_list": model_info.settings.stop_list,
        "changed": _format_time(model_info.changed_at),
    }
    if output_format == "table":
        for name, value in row.items():
            click.echo(sanitize_text(f"{name.replace('_', ' '):16}{value}"))
    else:
        write_rows([row], list(row), output_format)


@command.command()
@click.option(
    "--by",
    type=click.Choice(["separation", "spam", "ham"], case_sensitive=False),
    default="separation",
    show_default=True,
    help="How strongly a token separates the classes, or P(token|class).",
)
@click.option(
    "--top", type=click.IntRange(1), default=15, show_default=True, help="How many, each way."
)
@click.option("--words-only", is_flag=True, help="Leave out header, link and style tokens.")
@model_option
@format_option
def words(by: str, top: int, words_only: bool, model: str | None, output_format: str) -> None:
    """List the strongest or the likeliest tokens."""
    with FilterEngine(model) as engine:
        full_model, records = engine.load_model(), engine.store.read_all()[1]
        top_words = get_top_words(full_model, records, by, top, words_only=words_only)
    rows = [word._asdict() for word in top_words]
    if output_format == "table":
        for row in rows:
            row.update({name: f"{row[name]:.1e}" for name in ("p_ham", "p_spam")})
            row["token"] = truncate_text(row["token"], 36)
    write_rows(rows, Word._fields, output_format)


@command.command()
@model_option
@user_models_option
@format_option
def users(output_format: str, **locations: Any) -> None:
    """List the personal models."""

    def describe_user(user: str) -> Row:
        try:
            state = engine.for_user(user).store.read(()).state
        except (ModelError, InputError) as error:
            return {"user": user, "ham": None, "spam": None, "changed": "", "error": str(error)}
        ham, spam = state.message_counts
        changed = _format_time(state.changed_at / 1e9)
        return {"user": user, "ham": ham, "spam": spam, "changed": changed, "error": ""}

    with _open_engine(**locations) as engine:
        if not engine.user_models:
            raise ConfigError("personal models require the setting `user_models`")
        rows = list(map(describe_user, engine.list_users()))
    if not rows:
        print_status("No user has a personal model yet.")
    write_rows(rows, ("user", "ham", "spam", "changed", "error"), output_format)


@command.command()
@click.option("--user", metavar="NAME", required=True, help="Whose personal model to delete.")
@model_option
@user_models_option
def delete(user: str, **locations: Any) -> None:
    """Delete a personal model, with its sender history, correspondents and lists."""
    with _open_engine(**locations) as engine:
        personal = engine.for_user(user)
        if personal.user not in engine.list_users():
            raise InputError(f"{personal.user} has no personal model; see `spamfilter model users`")
        personal.store.delete()
    print_status(f"Deleted the personal model of {personal.user}.")


@command.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@click.option("--user", metavar="NAME", help="Export only this user's personal model.")
@model_option
@user_models_option
def export(file: str, user: str | None, **locations: Any) -> None:
    """Write the model and every personal model as text, to FILE or standard output."""
    errors: list[str] = []

    def read_models(names: list[str]) -> Iterator[tuple[str, backup.ExportedModel]]:
        for name in names:
            try:
                yield (
                    name,
                    backup.read_model((engine.for_user(name) if name else engine).get_cache()),
                )
            except (ModelError, InputError) as error:
                if len(names) == 1 or isinstance(error, ModelUnavailableError):
                    raise
                if not isinstance(error, NoModelError):
                    errors.append(f"not exported: {error}")

    has_previous = file != "-" and os.path.exists(file) and os.path.getsize(file) > 0
    if file != "-":
        check_writable(file)
    if has_previous and not backup.is_export(file):
        raise InputError(f"{file} exists and is not an earlier export; choose another name")
    with _open_engine(**locations) as engine:
        names = ["", *engine.list_users()] if user is None else [engine.for_user(user).user]
        lines = backup.format_export(read_models(names))
        header = next(lines)
        # The earlier export may contain the only intact copy of a corrupt model.
        if errors and has_previous:
            errors.append(f"{file} is unchanged; the other models are in {file}.partial")
            file += ".partial"
        if file == "-":
            sys.stdout.buffer.writelines(chain([header], lines))
        else:
            write_atomically(file, chain([header], lines))
    for error in errors:
        print_warning(error)
    if errors:
        sys.exit(1)


@command.command("import")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--replace", is_flag=True, help="Overwrite any model that exists.")
@click.option("--user", metavar="NAME", help="Restore only this user's personal model.")
@model_option
@user_models_option
def import_(file: BinaryIO, replace: bool, user: str | None, **locations: Any) -> None:
    """Restore exported models from FILE or standard input."""
    models = backup.parse_export(file, file.name)
    with _open_engine(**locations) as engine:
        if user is not None:
            user = engine.for_user(user).user
            if user not in models and len(models) > 1:
                raise InputError(f"{file.name} contains no personal model of {user}")
            models = {user: models.get(user) or next(iter(models.values()))}
        elif any(models) and not engine.user_models:
            raise ConfigError(f"{file.name} contains personal models: give --user-models")
        targets = {name: engine.for_user(name) if name else engine for name in models}
        caches = {targets[name].get_cache(): model for name, model in models.items()}
        backup.restore_models(caches, file.name, replace=replace)
        if "" in models:
            ham, spam = models[""].state.message_counts
            print_status(f"{redact_location(engine.location)} holds {ham:,} ham and {spam:,} spam.")
    if personal_count := len(models.keys() - {""}):
        print_status(f"Restored {format_count(personal_count, 'personal model')}.")


def _open_engine(model: str | None, user_models: str | None) -> FilterEngine:
    return FilterEngine(model, config=override_config(load_config(), user_models=user_models))


def _format_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))
