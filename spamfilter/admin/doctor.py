"""Checks of an installation. Each failed check comes with advice."""

import glob
import importlib
import os
import shlex
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from spamfilter.admin.permissions import find_service_account, list_inaccessible
from spamfilter.config import (
    Config,
    MailboxConfig,
    get_config_path,
    get_model_location,
    list_config_files,
    load_config,
)
from spamfilter.engine import FilterEngine, ModelInfo
from spamfilter.errors import (
    ConfigError,
    ModelUnavailableError,
    NoModelError,
    SpamfilterError,
    describe_error,
)
from spamfilter.feedback.events import DAY_SECONDS, MONTH_SECONDS
from spamfilter.feedback.journal import list_batches
from spamfilter.mail.containers import FORMATS
from spamfilter.mailboxes.base import UnreachableError
from spamfilter.mailboxes.imap.account import LoginError, parse_url
from spamfilter.model.health import check_snapshot
from spamfilter.model.records import Record
from spamfilter.policy.diagnostics import (
    count_missing_history,
    find_flipped_senders,
    find_invalid_patterns,
)
from spamfilter.scan.queries import get_last_scans, get_statistics
from spamfilter.scan.records import INTERRUPTED, OK, RUNNING, LastScan
from spamfilter.scan.report import describe_crash
from spamfilter.scan.targets import check_mailbox, get_mailbox_config, normalize_location
from spamfilter.server.feedback_queue import get_queue_directory, list_queue
from spamfilter.support.isolation import LimitError, call_limited, check_isolation

# A model that catches less than this fraction of spam is not working.
MIN_CAUGHT_FRACTION = 0.5
# A month with less spam than this gives no reliable rate.
MIN_MONTHLY_SPAM = 20
CRASH_WARNING_SECONDS = 7 * DAY_SECONDS
MAX_QUEUE_SECONDS = 600
# More paths, senders or successful scans than this are not listed one by one.
MAX_LISTED = 5
_OFFLINE_ADVICE = "Check the network, and that the server is up. Scans catch up once it answers."


class Finding(NamedTuple):
    status: Literal["ok", "warning", "problem"]
    check: str
    detail: str
    advice: str = ""


def run_checks(model: str | None, user: str | None, run_as: str | None) -> Iterator[Finding]:
    """`user` selects one personal model, or None all. `run_as` is the filter's Unix account."""
    try:
        config = load_config()
        paths = ", ".join(list_config_files()) or f"no {get_config_path()}, so defaults"
        yield Finding("ok", "config", paths)
    except SpamfilterError as error:
        config = Config()
        advice = "Fix it: until then nothing is tagged."
        yield Finding("problem", "config", describe_error(error), advice)
    for text in find_invalid_patterns(config):
        yield Finding("warning", "config", text, "It matches nothing: correct or remove it.")
    checks = [
        ("parser", _check_parser()),
        ("model", _check_shared_model(model, config)),
        ("own model", _check_personal_models(model, config, user)),
        ("permissions", _check_permissions(get_model_location(model, config), config, run_as)),
        ("queue", _check_feedback_queue(config, run_as)),
        ("last scan", _check_mailboxes(config)),
        ("last month", _check_statistics()),
    ]
    for name, findings in checks:
        try:
            yield from findings
        except ModelUnavailableError as error:
            yield Finding("problem", name, describe_error(error), "Check that its store is up.")
        except (SpamfilterError, OSError) as error:
            yield Finding("problem", name, describe_error(error))


def _check_parser() -> Iterator[Finding]:
    try:
        check_isolation()
    except SpamfilterError as error:
        detail = f"{error}, so one message can hang or crash the filter"
        yield Finding("problem", "parser", detail, "Check the limits on processes and memory.")
        return
    errors = []
    for name in (name for _, modules in FORMATS.values() for name in modules):
        try:
            call_limited(_import_module, name.encode(), cpu_seconds=20)
        except LimitError as error:
            errors.append(f"{name} ({error})")
    if errors:
        detail = f"some attachments are not read: cannot import {', '.join(errors)}"
        yield Finding("problem", "parser", detail, "Reinstall spamfilter.")
    else:
        yield Finding("ok", "parser", "runs in a separate process, and reads attachments")


def _import_module(name: bytes) -> None:
    importlib.import_module(name.decode())


def _check_shared_model(model: str | None, config: Config) -> Iterator[Finding]:
    with FilterEngine(model, config=config) as shared:
        try:
            shared.check_locations()
        except ConfigError as error:
            yield Finding("problem", "config", str(error))
        info = shared.info()
        snapshot, records = shared.store.read_all()
        caught_fraction = check_snapshot(snapshot, records, info.location, config.cutoffs)
        yield Finding("ok", "model", f"{info.location}, changed {_format_time(info.changed_at)}")
        if risks := shared.store.check_durability():
            yield Finding("problem", "store", risks, "See docs/redis.md for the settings.")
        if not model and os.environ.get("SPAMFILTER_MODEL") not in (None, "", config.model):
            detail = "SPAMFILTER_MODEL chose it, and cron and mail servers do not see that variable"
            yield Finding("warning", "model", detail, f"Set `model` in {get_config_path()}.")
        yield _check_training(info, caught_fraction)
        if info.doubted:
            detail = f"messages left out of training, as they look mislabelled: {info.doubted:,}"
            yield Finding("ok", "misfiled", detail, "See them with: spamfilter review")
        yield from _check_senders(shared, records)
        yield from _check_bulk_feedback(shared)


def _check_training(info: ModelInfo, caught_fraction: float) -> Finding:
    counts = f"{info.ham:,} ham and {info.spam:,} spam"
    if info.shortfall:
        detail = f"{counts}, so every verdict is unsure ({info.shortfall})"
        advice = (
            "Scans learn the spam that you move to Junk, and the ham that you read and file. Or "
            "run: spamfilter train --ham FOLDER --spam FOLDER"
        )
        return Finding("problem", "training", detail, advice)
    if info.imbalance:
        return Finding("warning", "training", info.imbalance, "Run: spamfilter train --ham FOLDER")
    if caught_fraction < MIN_CAUGHT_FRACTION:
        detail = f"{counts}, but it marks only {caught_fraction:.0%} of its latest training spam"
        advice = "Train on your folders again, look at `spamfilter review`, and check [cutoffs]."
        return Finding("problem", "training", detail, advice)
    return Finding("ok", "training", counts)


def _check_personal_models(
    model: str | None, config: Config, user: str | None
) -> Iterator[Finding]:
    with FilterEngine(model, config=config) as shared:
        names, valid_count = [user] if user else shared.list_users(), 0
        for name in names:
            try:
                personal = shared.for_user(name)
                personal.get_cache().get_model(())  # Migrates an earlier format.
                snapshot, records = personal.store.read_all()
                check_snapshot(snapshot, records, personal.info().location, config.cutoffs)
                yield from _check_senders(personal, records)
                yield from _check_bulk_feedback(personal)
            except NoModelError:
                yield Finding("ok", "own model", f"{name} has none, so the shared model is used")
            except ModelUnavailableError, ConfigError:
                raise
            except (SpamfilterError, OSError) as error:
                advice = f"Restore it, or run: spamfilter model delete --user {shlex.quote(name)}"
                yield Finding("problem", "own model", f"{name}: {describe_error(error)}", advice)
            else:
                valid_count += 1
                if user:
                    ham_count, spam_count = snapshot.state.message_counts
                    detail = f"{name} has added {ham_count:,} ham and {spam_count:,} spam"
                    yield Finding("ok", "own model", detail)
        if valid_count and not user:
            yield Finding("ok", "own model", f"personal models that are intact: {valid_count:,}")


def _check_senders(spam_filter: FilterEngine, records: list[Record]) -> Iterator[Finding]:
    user, model = spam_filter.user, spam_filter.load_model()
    prefix, option = (f"{user}: ", f" --user {shlex.quote(user)}") if user else ("", "")
    if missing_count := count_missing_history(records):
        detail = f"{prefix}{missing_count:,} of {len(records):,} messages predate sender history"
        mailbox = next((m.path for m in spam_filter.config.mailboxes if not user), "MAILBOX")
        advice = "It fills as mail is trained. To fill it at once: spamfilter train --refresh"
        if missing_count > len(records) / 2:
            yield Finding(
                "warning", "senders", detail, f"{advice}{option} {_quote_account(mailbox)}"
            )
    if model.state.missing_training:
        return
    for sender in find_flipped_senders(records, model, spam_filter.config)[:MAX_LISTED]:
        detail = (
            f"{prefix}the verdicts on {sender.name} have flipped: {sender.spam_count} of its "
            f"latest {sender.ham_count} ham would now be spam"
        )
        if sender.report_count:
            detail += f" (reported as spam: {sender.report_count})"
        advice = (
            "If that mail is ham, move it out of Junk, reverse the report (spamfilter undo"
            f"{option} --list), or run: spamfilter allow{option} {shlex.quote(sender.name)}"
        )
        yield Finding("warning", "senders", detail, advice)


def _quote_account(path: str) -> str:
    """Return the argument with which `train` reads the whole account of the inbox at `path`."""
    if "{user}" in path:
        return "MAILBOX"
    return shlex.quote(parse_url(path).account if "://" in path else path)


def _check_bulk_feedback(spam_filter: FilterEngine) -> Iterator[Finding]:
    for batch in list_batches(spam_filter):
        if batch.warning and time.time() - batch.end_time < MONTH_SECONDS:
            detail = f"{batch.user or 'a user'}, {_format_time(batch.end_time)}: {batch.warning}"
            option = f" --user {shlex.quote(batch.user)}" if batch.user else ""
            yield Finding("warning", "mass move", detail, f"To reverse it: spamfilter undo{option}")


def _check_permissions(location: str, config: Config, run_as: str | None) -> Iterator[Finding]:
    models = [location] if "://" not in location and os.path.exists(location) else []
    directories = [os.path.dirname(os.path.abspath(path)) for path in models]
    if config.user_models and "://" not in config.user_models:
        directories.append(config.user_models)
        models += sorted(glob.glob(os.path.join(glob.escape(config.user_models), "*.db")))
    if not directories:
        return
    account = find_service_account(directories + models, run_as)
    name = account.pw_name if account else "you"
    if public := [path for path in models if os.stat(path).st_mode & 0o007]:
        detail = "other users can open the model, which contains words from your mail"
        advice = f"Run: chmod 600 {shlex.join(public[:MAX_LISTED])}"
        yield Finding("problem", "permissions", detail, advice)
        return
    # Root's own config file is not the one that another user reads.
    config_files = [path for path in list_config_files() if path != get_config_path()]
    unreadable = list_inaccessible(account, models + config_files, os.R_OK)
    if paths := unreadable or list_inaccessible(account, directories + models, os.W_OK):
        detail = f"{name} cannot {'read' if unreadable else 'train, as that writes to'} {paths[0]}"
        advice = f"Run: chown {name} {shlex.join(paths[:MAX_LISTED])}"
        status: Literal["problem", "warning"] = "problem" if unreadable else "warning"
        yield Finding(status, "permissions", detail, advice if account else "Ask its owner.")
    else:
        yield Finding("ok", "permissions", f"private, and {name} can train it")


def _check_feedback_queue(config: Config, run_as: str | None) -> Iterator[Finding]:
    directory = get_queue_directory(config)
    if config.feedback_queue:
        account = find_service_account([directory], run_as)
        if not os.path.isdir(directory) or list_inaccessible(account, [directory], os.W_OK):
            detail = f"feedback_queue {directory} is not a writable directory"
            yield Finding("problem", "queue", detail, "Create it as docs/server.md shows.")
            return
    if (events := list_queue(directory)) and time.time() - events[0][0] > MAX_QUEUE_SECONDS:
        detail = f"feedback events waiting since {_format_time(events[0][0])}: {len(events):,}"
        yield Finding("warning", "queue", detail, "Check that the server and its store are up.")


def _check_mailboxes(config: Config) -> Iterator[Finding]:
    # Without a complete scan, a row comes from a digest or a review, or from a mistyped path.
    scans = {
        location: scan
        for location, scan in get_last_scans().items()
        if scan.completed_time or (scan.outcome != OK and time.time() - scan.time <= DAY_SECONDS)
    }
    # A pattern's mailboxes are reported by their last scans.
    for mailbox in (mailbox for mailbox in config.mailboxes if "{user}" not in mailbox.path):
        yield _check_access(get_mailbox_config(mailbox.path, config.mailboxes), scans)
    findings = [finding for scan in scans.values() for finding in _check_last_scan(scan)]
    if (ok_count := sum(finding.status == "ok" for finding in findings)) > MAX_LISTED:
        findings = [finding for finding in findings if finding.status != "ok"]
        yield Finding("ok", "last scan", f"{ok_count:,} mailboxes were scanned in the last day")
    yield from findings
    if not scans and not config.mailboxes:
        yield Finding("ok", "last scan", "none yet; `spamfilter setup` schedules them")


def _check_access(settings: MailboxConfig, scans: dict[str, LastScan]) -> Finding:
    try:
        location = normalize_location(settings.path)
        if (scan := scans.get(location)) and scan.retry_time > time.time():
            detail = (
                f"{location}: the server has asked to wait until {_format_time(scan.retry_time)}"
            )
            return Finding("warning", "mailbox", detail, "Scans resume then.")
        check_mailbox(settings)
    except (SpamfilterError, OSError) as error:
        advice = f"Check its [[mailbox]] table in {get_config_path()}."
        if isinstance(error, UnreachableError):
            advice = _OFFLINE_ADVICE
        elif isinstance(error, LoginError) and settings.password_file:
            advice = "To enter a new password, run: spamfilter setup"
        return Finding("problem", "mailbox", describe_error(error), advice)
    if scan:
        return Finding("ok", "mailbox", location)
    detail = f"{location} has not been scanned yet"
    return Finding("warning", "mailbox", detail, "Wait for cron, or run: spamfilter scan")


def _check_last_scan(scan: LastScan) -> Iterator[Finding]:
    now, detail = time.time(), f"{scan.location}, {_format_time(scan.time)}"
    advice = f"To see why, run: spamfilter scan --verbose {shlex.quote(scan.location)}"
    if scan.outcome == INTERRUPTED:
        yield Finding("problem", "last scan", describe_crash(scan), advice)
    elif scan.offline_since:
        detail = f"{scan.location} has been unreachable since {_format_time(scan.offline_since)}"
        status: Literal["warning", "problem"] = "warning" if scan.outcome == OK else "problem"
        yield Finding(status, "last scan", detail, _OFFLINE_ADVICE)
    elif scan.outcome not in (OK, RUNNING):
        if not scan.completed_time:
            advice = "If the name was mistyped, this line disappears after a day."
        yield Finding("problem", "last scan", f"{detail}: {scan.outcome}", advice)
    elif now - scan.time > DAY_SECONDS:
        advice = "If cron should be scanning it, check `crontab -l` and cron's mail."
        yield Finding("warning", "last scan", f"{detail}, over a day ago", advice)
    else:
        yield Finding("ok", "last scan", detail + ", still running" * (scan.outcome == RUNNING))
    if scan.outcome != INTERRUPTED and now - scan.crash_time < CRASH_WARNING_SECONDS:
        detail = describe_crash(scan._replace(time=scan.crash_time))
        yield Finding("warning", "last scan", detail, "A later scan has repeated its work.")
    if scan.bulk_warning and now - scan.bulk_warning_time < MONTH_SECONDS:
        detail = f"{scan.location}, {_format_time(scan.bulk_warning_time)}: {scan.bulk_warning}"
        yield Finding("warning", "mass move", detail, "If it was a mistake, move the mail back.")


def _check_statistics() -> Iterator[Finding]:
    if not any(scan.completed_time for scan in get_last_scans().values()):
        return
    caught, unsure, missed, rescued = get_statistics(days=30)
    detail = (
        f"In the last 30 days it caught {caught:,} spam, was unsure of {unsure:,} and missed "
        f"{missed:,}, and you rescued {rescued:,}."
    )
    if caught + missed >= MIN_MONTHLY_SPAM and caught < MIN_CAUGHT_FRACTION * (caught + missed):
        advice = "Most spam gets through. `spamfilter review` shows what may be misleading it."
        yield Finding("warning", "last month", detail, advice)
    else:
        yield Finding("ok", "last month", detail)


def _format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
