"""`spamfilter setup`: find the mailbox, train, write the config file and schedule scans."""

import itertools
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import click
lazy from rich.console import Console
lazy from rich.progress import Progress

from spamfilter.admin import crontab
from spamfilter.admin.accounts import find_local_inboxes, save_mailbox, save_password
from spamfilter.admin.initial_training import InitialTraining, cross_validate
from spamfilter.cli.options import model_option
from spamfilter.cli.output import format_count, print_warning
from spamfilter.config import Config, MailboxConfig, get_config_path, load_config
from spamfilter.engine import FilterEngine
from spamfilter.errors import MailboxError
from spamfilter.mailboxes.addresses import is_imap
from spamfilter.mailboxes.imap import account
from spamfilter.mailboxes.imap.providers import find_provider, find_provider_by_host
from spamfilter.readers.accounts import count_folder_messages, count_unread_messages, list_folders
from spamfilter.readers.items import AccountFolder
from spamfilter.scan.targets import check_mailbox, get_mailbox_config
from spamfilter.support.text import sanitize_text
from spamfilter.verdict import Label
lazy from spamfilter.evaluate.report import describe_rates

type FolderSizes = dict[AccountFolder, int]

MAX_PASSWORD_ATTEMPTS = 3
MAX_PRINTED_FAILURES = 5
_LABELS_BY_ANSWER: dict[str, Label | None] = {"ham": "ham", "spam": "spam", "neither": None}


@click.command(short_help="Start here: find your mail, train, and schedule scans.")
@click.argument("mailbox", required=False)
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and agree to everything.")
@click.option("--no-schedule", is_flag=True, help="Leave the crontab alone.")
@model_option
def command(mailbox: str | None, yes: bool, no_schedule: bool, model: str | None) -> None:
    """Find your mail, train on it, write the config file, and schedule scans and a weekly digest.

    MAILBOX is your mail address, an imaps:// address, a Maildir or an mbox. Setup changes no mail,
    and is safe to run again. With --yes, an IMAP password comes from SPAMFILTER_IMAP_PASSWORD.

    \b
    Examples:
      spamfilter setup
      spamfilter setup sam@example.org
      spamfilter setup ~/Maildir --yes --no-schedule
    """
    config_path = get_config_path()
    is_new_file = os.environ.get("SPAMFILTER_CONFIG") and not os.path.exists(config_path)
    config = Config() if is_new_file else load_config()
    if os.path.exists(config_path) and not os.path.isfile(config_path):
        raise click.UsageError(f"the config file {config_path} must be a regular file")
    location = _resolve_location(mailbox or _prompt_for_mailbox(config, yes), yes)
    with ExitStack() as stack:
        settings, sizes = _open_account(get_mailbox_config(location, config.mailboxes), yes, stack)
        settings, sizes = _choose_labels(settings, sizes, yes)
        check_mailbox(settings)
        spam_filter = stack.enter_context(FilterEngine(model, config=config))
        spam_filter.create_model()
        # Before training, so that after an interruption `setup` resumes without arguments.
        save_mailbox(settings, model or os.environ.get("SPAMFILTER_MODEL"))
        _train_model(spam_filter, settings, sizes)
        _print_expected_rates(spam_filter)
    _print_paragraph(f"\nThe settings are in {config_path}.")
    _schedule_jobs(settings, yes, no_schedule)


def _prompt_for_mailbox(config: Config, yes: bool) -> str:
    paths = [mailbox.path for mailbox in config.mailboxes if "{user}" not in mailbox.path]
    paths = paths or find_local_inboxes()
    if yes and len(paths) != 1:
        choices = f"one of {', '.join(paths)}" if paths else "your address, a Maildir or an mbox"
        raise click.UsageError(f"name {choices}")
    if paths:
        _print_paragraph(f"Found mail in {', '.join(paths)}.")
    if yes:
        return paths[0]
    default = paths[0] if paths else None
    return str(click.prompt("Your mail address, or the path of your mail", default=default)).strip()


def _resolve_location(text: str, yes: bool) -> str:
    """Return the IMAP URL, or the absolute path of the inbox, that `text` refers to."""
    path = os.path.abspath(os.path.expanduser(text))
    if not is_imap(text) and re.fullmatch(r"[^/@\s]+@[\w.-]+", text) and not os.path.exists(path):
        provider = find_provider(text)
        host = provider.host if provider else f"imap.{text.rpartition('@')[2]}"
        if not (provider or yes):
            host = click.prompt("Its IMAP server", default=host).strip()
        scheme, _, host = host.rpartition("://")
        text = f"{scheme or ('imap' if host.endswith(':143') else 'imaps')}://{text}@{host}"
    if is_imap(text):
        return account.parse_url(text).url
    inboxes = [
        folder.path for folder in list_folders(MailboxConfig(path)) if folder.role == "inbox"
    ]
    if path not in inboxes and len(inboxes) != 1:
        choices = f"one of {', '.join(inboxes)}" if inboxes else "a Maildir or an mbox file"
        raise MailboxError(f"{path} is not an inbox: name {choices}")
    return path if path in inboxes else inboxes[0]


def _open_account(
    settings: MailboxConfig, yes: bool, stack: ExitStack
) -> tuple[MailboxConfig, FolderSizes]:
    """List the folders, prompting for a password if none is stored or the server rejects it."""
    if not is_imap(settings.path):
        return settings, count_folder_messages(settings)
    address = account.parse_url(settings.path)
    password = os.environ.get(account.PASSWORD_VARIABLE, "")
    if account.has_secret(settings):
        try:
            return settings, count_folder_messages(settings)
        except account.LoginError as error:
            if settings.password_command or settings.token_command or (yes and not password):
                raise
            print_warning(str(error))
    elif provider := find_provider_by_host(address.host):
        if provider.needs_oauth:
            raise MailboxError(provider.advice)
        _print_paragraph(provider.advice)
    if yes and not password:
        raise click.UsageError(f"with --yes, put the password in {account.PASSWORD_VARIABLE}")
    for remaining_attempts in reversed(range(1 if yes else MAX_PASSWORD_ATTEMPTS)):
        password = password or click.prompt(f"Password for {address.user}", hide_input=True)
        stack.enter_context(account.override_password(settings.path, password))
        try:
            sizes = count_folder_messages(settings)
            break
        except account.LoginError as error:
            if not remaining_attempts:
                raise
            print_warning(str(error))
            password = ""
    path = save_password(address.account, password)
    _print_paragraph(f"The password is stored in {path}, which only you can read.")
    return settings._replace(password_file=path), sizes


def _choose_labels(
    settings: MailboxConfig, sizes: FolderSizes, yes: bool
) -> tuple[MailboxConfig, FolderSizes]:
    # The sort is stable, so the folder that the server flags as \Junk stays first.
    folders = sorted(
        (folder for folder in sizes if folder.role != "non-mail"),
        key=lambda folder: (folder.label != "spam", not folder.label, folder.role != "inbox"),
    )
    labels = {folder: folder.label for folder in folders}
    while True:
        click.echo("\n     learn as  messages  folder")
        for number, folder in enumerate(folders, 1):
            label = labels[folder] or "neither"
            click.echo(sanitize_text(f"{number:3}  {label:8}  {sizes[folder]:8,}  {folder.name}"))
        _print_paragraph("Ham is mail that you want. Some spam among it does no harm.")
        if yes or not (changes := _prompt_for_labels(folders)):
            break
        labels |= changes
    for folder in (folder for folder in folders if labels[folder] != folder.label):
        lists = {"ham": settings.ham, "spam": settings.spam, "ignore": settings.ignore}
        lists = {key: tuple(n for n in names if n != folder.name) for key, names in lists.items()}
        lists[labels[folder] or "ignore"] += (folder.name,)
        settings = settings._replace(ham=lists["ham"], spam=lists["spam"], ignore=lists["ignore"])
    junk_names = (folder.name for folder in folders if labels[folder] == "spam")
    settings = settings._replace(junk=settings.junk or next(junk_names, "Junk"))
    return settings, {folder._replace(label=labels[folder]): sizes[folder] for folder in folders}


def _prompt_for_labels(folders: list[AccountFolder]) -> dict[AccountFolder, Label | None]:
    question = 'Press Enter if that is right, or change one, as in "2 spam" or "3 neither"'
    while answer := click.prompt(question, default="", show_default=False).strip().lower():
        if answer in ("y", "yes", "ok"):
            break
        selection, _, label = answer.rpartition(" ")
        numbers = re.split(r"[\s,]+", selection)
        selected = [
            folder
            for number, folder in enumerate(folders, 1)
            if str(number) in numbers or folder.name.lower() == selection.strip()
        ]
        if selected and label in _LABELS_BY_ANSWER:
            return dict.fromkeys(selected, _LABELS_BY_ANSWER[label])
        click.echo("Give a folder's number, and then ham, spam or neither.")
    return {}


def _train_model(spam_filter: FilterEngine, settings: MailboxConfig, sizes: FolderSizes) -> None:
    for folder in (folder for folder in sizes if folder.role == "inbox" and folder.label):
        if unread_count := count_unread_messages(settings, folder):
            sizes = sizes | {folder: sizes[folder] - unread_count}
            unread = format_count(unread_count, "unread message")
            _print_paragraph(f"\nLeaving out {unread} in {folder.name}, which may be spam.")
    training = InitialTraining(spam_filter, settings, sizes)
    if total := training.count_remaining_messages():
        count = format_count(total, "message")
        _print_paragraph(f"\nTraining on the newest {count}. If you stop it, setup resumes.")
        with _show_progress(total) as advance:
            training.run(advance)
    for failure in training.failures[:MAX_PRINTED_FAILURES]:
        print_warning(f"{failure.source}: {failure.reason}")
    if training.has_reached_quota:
        _print_paragraph("That is today's download limit. Run setup again tomorrow for the rest.")


@contextmanager
def _show_progress(total: int) -> Iterator[Callable[[], None]]:
    console, is_hidden = Console(stderr=True), not sys.stderr.isatty()
    # No refresh thread: a worker that is forked beside one can inherit a held lock.
    with Progress(console=console, transient=True, auto_refresh=False, disable=is_hidden) as bar:
        task, counter = bar.add_task("Reading", total=total), itertools.count(1)
        yield lambda: bar.update(task, advance=1, refresh=next(counter) % 50 == 0)


def _print_expected_rates(spam_filter: FilterEngine) -> None:
    info = spam_filter.info()
    _print_paragraph(f"\nThe filter knows {info.ham:,} ham and {info.spam:,} spam.")
    if info.shortfall:
        _print_paragraph(
            f"It marks nothing yet ({info.shortfall}). It will learn by itself: move spam to "
            "Junk, and read and file your other mail as usual."
        )
        return
    result = cross_validate(spam_filter)
    _print_paragraph(f"Tried on your own mail: {describe_rates(*result[:4])}.")
    if result.false_positives:
        _print_paragraph(
            f"That is {result.false_positives:,} of {result.ham_count:,} ham. Of those, "
            f"{result.mislabeled_count:,} look mislabelled: probably spam that is filed as ham."
        )
    if info.doubted:
        count = format_count(info.doubted, "message")
        _print_paragraph(f"To check {count} that may be in the wrong folder: spamfilter review")
    _print_paragraph("It improves as you move spam to Junk, and false positives out of it.")


def _schedule_jobs(settings: MailboxConfig, yes: bool, no_schedule: bool) -> None:
    mailboxes, junk = load_config().mailboxes, settings.junk
    questions = {
        crontab.SCAN_JOB: f"Check for new mail every 5 minutes, and move spam to {junk}?",
        crontab.DIGEST_JOB: f"Every Monday, put a list of what went to {junk} in your inbox?",
    }
    accepted = []
    if not no_schedule and crontab.has_cron():
        original = lines = crontab.read_crontab()
        for job, question in questions.items():
            is_present = crontab.find_entry(lines, job) is not None
            if not (is_present or yes or click.confirm(sanitize_text(question), default=True)):
                break
            accepted.append(job)
        for job in reversed(accepted):
            lines = crontab.add_entry(lines, job, mailboxes)
        if lines != original:
            crontab.write_crontab(lines)
    if accepted:
        digest = ", and delivers a weekly digest" if crontab.DIGEST_JOB in accepted else ""
        _print_paragraph(
            f"Cron scans your mail{digest}. `spamfilter log` shows what it has done. To stop it, "
            "delete the spamfilter lines with `crontab -e`."
        )
        return
    prefix = "" if no_schedule or crontab.has_cron() else "This machine has no cron. "
    _print_paragraph(
        f"{prefix}Nothing is filtered until you run `spamfilter scan --watch`, or give cron these:"
    )
    for job in questions:
        click.echo(f"  {crontab.format_entry(job, mailboxes)}")


def _print_paragraph(text: str) -> None:
    """Wrap `text` to the terminal. A leading newline prints a blank line first."""
    width = min(shutil.get_terminal_size().columns, 100) - 1
    lines = textwrap.wrap(
        sanitize_text(text.lstrip("\n")), width, break_long_words=False, break_on_hyphens=False
    )
    if lines:
        click.echo("\n" * text.startswith("\n") + "\n".join(lines))
