"""Finding a user's mailboxes, and storing their settings where cron will read them."""

import glob
import hashlib
import os
from contextlib import suppress
from urllib.parse import quote

import tomlkit

from spamfilter.config import MailboxConfig, get_config_path, load_config
from spamfilter.engine import FilterEngine
from spamfilter.errors import ConfigError, MailboxError
from spamfilter.mailboxes.discovery import is_maildir
from spamfilter.scan.database import create_state_directory, get_state_path
from spamfilter.scan.queries import get_last_scans
from spamfilter.scan.targets import get_mailbox_config, normalize_location
from spamfilter.support.files import write_atomically
from spamfilter.support.toml_file import edit_toml


def find_local_inboxes() -> list[str]:
    """Return the inboxes at the conventional paths, likeliest first."""
    home = glob.escape(os.path.expanduser("~"))
    roots = [f"{home}/{name}" for name in ("Maildir", ".maildir", "Mail", "mail", ".mail")]
    inbox = "[Ii][Nn][Bb][Oo][Xx]"
    patterns = [*roots, *(f"{root}/{account}{inbox}" for root in roots for account in ("", "*/"))]
    paths = [os.environ.get("MAILDIR", "")]
    paths += [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    paths += [os.environ.get("MAIL", ""), f"/var/mail/{os.environ.get('LOGNAME', '')}"]
    inboxes: dict[str, str] = {}
    for path in filter(None, paths):
        with suppress(OSError):
            if is_maildir(path) or (os.path.isfile(path) and os.path.getsize(path)):
                inboxes.setdefault(os.path.realpath(path), path)
    return list(inboxes.values())


def select_mailboxes(spam_filter: FilterEngine, path: str | None) -> list[MailboxConfig]:
    """Return the mailbox at `path`, or else those in the config file, or else those scanned."""
    configured = spam_filter.config.mailboxes
    paths = [path] if path else [mailbox.path for mailbox in configured]
    paths = paths or [
        scan.location
        for scan in get_last_scans().values()
        if scan.completed_time and scan.user == spam_filter.user
    ]
    if not paths:
        raise ConfigError("name a mailbox, or run `spamfilter setup` first")
    return [get_mailbox_config(path, configured) for path in paths]


def get_checkpoint_path(command: str, mailbox: MailboxConfig, model: str = "") -> str:
    """Return the file in which `command` stores its progress on `mailbox`."""
    key = os.fsencode(normalize_location(mailbox.path) + model)
    return get_state_path(f"{command}-{hashlib.sha256(key).hexdigest()[:16]}.json")


def save_password(account: str, password: str) -> str:
    """Write a private file and return its path. People share config files, so it is separate."""
    create_state_directory()
    path = get_state_path(f"{quote(account.partition('://')[2], safe='@')}.password")
    write_atomically(path, [password.encode(errors="surrogateescape") + b"\n"])
    return path


def save_mailbox(mailbox: MailboxConfig, model: str | None) -> None:
    """Add the mailbox's table to the config file, or update it."""
    path = get_config_path()
    saved = load_config(path).mailboxes if os.path.exists(path) else ()
    with edit_toml(path) as document:
        if model:
            document["model"] = (
                model if "://" in model else os.path.abspath(os.path.expanduser(model))
            )
        tables = document.setdefault("mailbox", tomlkit.aot())
        index = next((n for n, other in enumerate(saved) if _is_same_mailbox(other, mailbox)), -1)
        if index < 0:
            tables.append({"path": mailbox.path})
        previous = _get_settings(MailboxConfig(mailbox.path) if index < 0 else saved[index])
        for key, value in _get_settings(mailbox).items():
            if value != previous[key]:
                tables[index][key] = value


def _get_settings(mailbox: MailboxConfig) -> dict[str, object]:
    """Return the values that `setup` chooses, by config key."""
    return {
        "junk": mailbox.junk,
        "password_file": mailbox.password_file,
        "ham": mailbox.ham,
        "spam": mailbox.spam,
        "ignore": mailbox.ignore,
    }


def _is_same_mailbox(first: MailboxConfig, second: MailboxConfig) -> bool:
    try:
        return normalize_location(first.path) == normalize_location(second.path)
    except MailboxError:
        return False
