"""The entries of the user's crontab that run scans and deliver the digest."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from spamfilter.config import MailboxConfig
from spamfilter.errors import ConfigError

SUFFIX = " # spamfilter"
# Cron has none of the shell's variables, so an entry sets those that locate files.
_PATH_VARIABLES = (
    "SPAMFILTER_CONFIG", "SPAMFILTER_SYSTEM_CONFIG", "SPAMFILTER_STATE", "XDG_CONFIG_HOME",
    "XDG_DATA_HOME", "XDG_STATE_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "OPENSSL_CONF",
)  # fmt: skip
# What password managers and OAuth helpers read. None of them contains a secret.
_SECRET_COMMAND_VARIABLES = (
    "GNUPGHOME", "PASSWORD_STORE_DIR", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS",
    "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
)  # fmt: skip


class Job(NamedTuple):
    schedule: str
    arguments: str


SCAN_JOB = Job("*/5 * * * *", "scan")
DIGEST_JOB = Job("2 10 * * 1", "digest --deliver")


def has_cron() -> bool:
    return shutil.which("crontab") is not None


def format_entry(job: Job, mailboxes: Iterable[MailboxConfig]) -> str:
    program = [os.path.abspath(sys.argv[0])]
    if os.path.basename(program[0]) != "spamfilter" or not os.access(program[0], os.X_OK):
        program = [sys.executable, "-m", "spamfilter"]
    assignments = [f"{name}={shlex.quote(value)}" for name, value in _list_variables(mailboxes)]
    command = " ".join([*assignments, shlex.join(program), job.arguments])
    if not command.isprintable():
        raise ConfigError(f"cron cannot run a command with a control character: {command!r}")
    # To cron, an unescaped percent sign ends the command.
    return f"{job.schedule} {command.replace('%', r'\%')}{SUFFIX}"


def read_crontab() -> list[str]:
    process = _run_crontab("-l")
    # Any other failure must not pass for an empty table, which would then replace the real one.
    if process.returncode and not re.search("no crontab|No such file", process.stderr):
        raise ConfigError(f"cannot read your crontab: {process.stderr.strip()}")
    return process.stdout.removesuffix("\n").split("\n") if process.stdout else []


def write_crontab(lines: list[str]) -> None:
    if (process := _run_crontab("-", "\n".join([*lines, ""]))).returncode:
        raise ConfigError(f"cannot write your crontab: {process.stderr.strip()}")


def find_entry(lines: list[str], job: Job) -> int | None:
    """Return the index of an entry, ours or the user's, that runs `job` on every mailbox."""
    pattern = rf"[^#]*spamfilter'? {job.arguments}[ \t]*(?:$|[#>]|2>)"
    return next((index for index, line in enumerate(lines) if re.match(pattern, line)), None)


def add_entry(lines: list[str], job: Job, mailboxes: Iterable[MailboxConfig]) -> list[str]:
    """Return `lines` with `job`. An entry of ours is updated, and keeps its schedule."""
    index = find_entry(lines, job)
    if index is None:
        return [*lines, format_entry(job, mailboxes)]
    schedule = re.match(r"\s*(@\w+|(?:\S+\s+){4}\S+)", lines[index])
    if not (schedule and lines[index].endswith(f" {job.arguments}{SUFFIX}")):
        return lines
    entry = format_entry(job._replace(schedule=schedule[1]), mailboxes)
    return [*lines[:index], entry, *lines[index + 1 :]]


def _list_variables(mailboxes: Iterable[MailboxConfig]) -> Iterator[tuple[str, str]]:
    for name in _PATH_VARIABLES:
        if value := os.environ.get(name):
            paths = value.split(os.pathsep) if name == "SSL_CERT_DIR" else [value]
            yield name, os.pathsep.join(map(os.path.abspath, paths))
    commands = [command for m in mailboxes if (command := m.token_command or m.password_command)]
    if not commands:
        return
    yield from (
        (name, os.environ[name]) for name in _SECRET_COMMAND_VARIABLES if name in os.environ
    )
    # Only the directories of the programs that they name, as cron limits a command to 998 bytes.
    programs: list[str | None] = []
    for command in commands:
        with suppress(ValueError):
            programs += (shutil.which(word) for word in shlex.split(command) if "/" not in word)
    directories = [os.path.dirname(os.path.abspath(path)) for path in programs if path]
    yield (
        "PATH",
        os.pathsep.join(dict.fromkeys([*directories, "/usr/local/bin", "/usr/bin", "/bin"])),
    )


def _run_crontab(argument: str, text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["crontab", argument],
        input=text,
        capture_output=True,
        errors="surrogateescape",
        env=os.environ | {"LC_ALL": "C"},
    )
