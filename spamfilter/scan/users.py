"""Which mailboxes to scan, and with whose model.

A pattern such as `/var/vmail/{domain}/{user}/Maildir` matches every user of a server.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple
lazy import glob

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.errors import MailboxError, SpamfilterError, describe_error
from spamfilter.scan.report import ScanOptions, ScanReport

_FIELD = r"\{(user|domain)\}"


class ScanJob(NamedTuple):
    """The arguments of one `scan_mailbox` call."""

    spam_filter: FilterEngine
    settings: MailboxConfig
    options: ScanOptions


def create_jobs(
    spam_filter: FilterEngine, settings: MailboxConfig, options: ScanOptions, *, train_shared: bool
) -> Iterator[ScanJob | ScanReport]:
    """Yield a job, or an error report, for each mailbox that `settings.path` matches."""
    if not re.search(_FIELD, settings.path):
        yield ScanJob(spam_filter, settings, options)
        return
    try:
        if spam_filter.user:
            raise MailboxError("--user names one user, and a pattern all of them: give only one")
        users = list(_find_users(settings))
    except MailboxError as error:
        yield _create_error_report(describe_error(error))
        return
    for name, user_settings in users:
        if train_shared or not spam_filter.config.user_models:
            yield ScanJob(
                spam_filter,
                user_settings,
                options._replace(learning=train_shared, owns_model=False),
            )
            continue
        try:
            yield ScanJob(spam_filter.for_user(name), user_settings, options)
        except SpamfilterError as error:
            yield _create_error_report(f"{user_settings.path}: {describe_error(error)}")


def _create_error_report(text: str) -> ScanReport:
    report = ScanReport()
    report.add_error(text)
    return report


def _find_users(settings: MailboxConfig) -> Iterator[tuple[str, MailboxConfig]]:
    """Yield each user's name, `user@domain` if the pattern has both, and their mailbox."""
    pattern = os.path.abspath(os.path.expanduser(settings.path))
    if "://" in settings.path or "{user}" not in pattern:
        raise MailboxError(
            f"invalid pattern {settings.path}: expected a local path that contains {{user}}"
        )
    parts = re.split(_FIELD, pattern)
    texts, fields = parts[::2], parts[1::2]
    paths = sorted(glob.glob("*".join(map(glob.escape, texts))))
    if not paths:
        raise MailboxError(f"no mailbox matches {settings.path}")
    for path in paths:
        match = re.fullmatch("([^/]+)".join(map(re.escape, texts)), path)
        values = dict(zip(fields, match.groups(), strict=True)) if match else {}
        # A repeated field must have one value, and a dot lock is not a mailbox.
        if values and _fill_pattern(pattern, values) == path and not path.endswith(".lock"):
            name = "@".join(values[field] for field in ("user", "domain") if field in values)
            junk, unsure = (
                folder and _fill_pattern(folder, values)
                for folder in (settings.junk, settings.unsure)
            )
            yield name, settings._replace(path=path, junk=junk, unsure=unsure)


def _fill_pattern(pattern: str, values: dict[str, str]) -> str:
    return re.sub(_FIELD, lambda field: values.get(field[1], field[0]), pattern)
