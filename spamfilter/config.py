"""Settings: the system's TOML file with the user's on top, validated once."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
lazy import tomllib

lazy import platformdirs

from spamfilter.errors import ConfigError, describe_error
from spamfilter.verdict import Cutoffs

SYSTEM_CONFIG = "/etc/spamfilter/config.toml"
LOG_NAMES = ("stderr", "syslog", "none")
# The keys of the file, which are independent of the names of fields.
SETTING_TYPES = {
    "model": str,
    "user_models": str,
    "allow": list,
    "block": list,
    "cutoffs": dict,
    "tokens": dict,
    "mailbox": list,
    "shadow": bool,
    "log": str,
    "reject_above": float,
    "campaign_quorum": int,
    "feedback_queue": str,
    "local_domains": list,
}
# In the order of the fields of MailboxConfig.
_MAILBOX_KEYS = (
    "path", "junk", "password_command", "token_command", "ca_file", "password_file", "unsure",
    "ham", "spam", "ignore",
)  # fmt: skip


class MailboxConfig(NamedTuple):
    """A `[[mailbox]]` table: something that `scan` visits when it is given no argument."""

    path: str
    junk: str | None = None
    password_command: str | None = None
    token_command: str | None = None
    ca_file: str | None = None
    password_file: str | None = None
    unsure: str | None = None
    # Names of folders that hold ham, hold spam, or are left alone, whatever they suggest.
    ham: tuple[str, ...] = ()
    spam: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


class TokenChoices(NamedTuple):
    """The `[tokens]` table, or the same options of `train`. None leaves a choice to the model."""

    lemmas: bool | None = None
    stop_list: str | None = None
    language: str | None = None
    textbook: bool | None = None


class Config(NamedTuple):
    model: str | None = None
    # The directory or Redis URL of the personal models, which are added to the shared `model`.
    user_models: str | None = None
    allow: tuple[str, ...] = ()
    block: tuple[str, ...] = ()
    cutoffs: Cutoffs = Cutoffs()
    tokens: TokenChoices = TokenChoices()
    mailboxes: tuple[MailboxConfig, ...] = ()
    # Add only X-Spamfilter, and leave every decision to another filter.
    shadow: bool = False
    # Where `serve` and `filter` log each verdict and training: a file, or one of LOG_NAMES.
    log: str | None = None
    # The milter refuses spam from this probability up.
    reject_above: float | None = None
    # A message that this many users report, and its near copies, become spam for every user.
    campaign_quorum: int | None = None
    # The directory in which feedback waits while the server or Redis is unavailable.
    feedback_queue: str | None = None
    # The domains that this mail server receives for.
    local_domains: tuple[str, ...] = ()


def get_config_path() -> str:
    """Return the path of the user's config file, which need not exist."""
    return os.environ.get("SPAMFILTER_CONFIG") or _get_user_path("config", "config.toml")


def get_state_directory() -> str:
    """Return the directory of the scans' log and state."""
    return os.environ.get("SPAMFILTER_STATE") or _get_user_path("state")


def get_model_location(explicit_location: str | os.PathLike[str] | None, config: Config) -> str:
    location = explicit_location or os.environ.get("SPAMFILTER_MODEL") or config.model
    return os.path.expanduser(location) if location else _get_user_path("data", "model.db")


def list_config_files() -> list[str]:
    """Return the config files, lowest priority first. SPAMFILTER_CONFIG replaces them all."""
    if named := os.environ.get("SPAMFILTER_CONFIG"):
        return [named]
    system = os.environ.get("SPAMFILTER_SYSTEM_CONFIG", SYSTEM_CONFIG)
    return [path for path in (system, get_config_path()) if os.path.exists(path)]


def load_config(path: str | None = None) -> Config:
    """Read the given file, or else those of `list_config_files`."""
    config = Config()
    for file_path in [path] if path else list_config_files():
        config = _merge_file(config, file_path)
    return config


def override_config(config: Config, **options: Any) -> Config:
    """Return `config` with each of `options` that is not None in place of its setting."""
    return config._replace(**{name: value for name, value in options.items() if value is not None})


def _merge_file(config: Config, path: str) -> Config:
    try:
        with open(path, encoding="utf-8-sig") as file:
            document = tomllib.loads(file.read())
        return _merge_settings(config, document, os.path.dirname(os.path.abspath(path)))
    except OSError as error:
        raise ConfigError(f"cannot read the config file {describe_error(error)}") from error
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from error


def _get_user_path(kind: str, *names: str) -> str:
    return os.path.join(
        getattr(platformdirs.PlatformDirs("spamfilter"), f"user_{kind}_dir"), *names
    )


def _merge_settings(base: Config, document: dict[str, Any], directory: str) -> Config:
    """Each setting in the document replaces that of `base`, but lists of senders add up."""
    _check_table(document, SETTING_TYPES, "the file")
    tokens = document.get("tokens", {})
    _check_table(tokens, {"lemmas": bool, "stop_list": str, "language": str}, "[tokens]")
    if not re.fullmatch(r"(?i)nltk|none|frequent(:\d+)?|", tokens.get("stop_list", "")):
        tokens["stop_list"] = _resolve_path(tokens["stop_list"], directory)
    mailboxes = tuple(_parse_mailbox(table, directory) for table in document.get("mailbox", ()))
    log, reject_above = document.get("log", base.log), document.get("reject_above")
    if reject_above is not None and not 0.5 <= reject_above < 1:
        raise ConfigError(f"reject_above is a probability such as 0.9999, not {reject_above}")
    quorum = document.get("campaign_quorum", base.campaign_quorum)
    if quorum is not None and quorum < 2:
        raise ConfigError(f"campaign_quorum must be at least 2, got {quorum}")
    domains = _parse_strings(document, "local_domains", base.local_domains)
    return Config(
        model=_resolve_path(document.get("model", base.model), directory),
        user_models=_resolve_path(document.get("user_models", base.user_models), directory),
        allow=base.allow
        + tuple(_parse_sender(entry, "allow") for entry in document.get("allow", ())),
        block=base.block
        + tuple(_parse_sender(entry, "block") for entry in document.get("block", ())),
        cutoffs=_parse_cutoffs(base.cutoffs, document.get("cutoffs", {})),
        tokens=TokenChoices(
            tokens.get("lemmas", base.tokens.lemmas),
            tokens.get("stop_list", base.tokens.stop_list),
            tokens.get("language", base.tokens.language),
        ),
        mailboxes=mailboxes or base.mailboxes,
        shadow=document.get("shadow", base.shadow),
        log=log if log in LOG_NAMES else _resolve_path(log, directory),
        reject_above=reject_above or base.reject_above,
        campaign_quorum=quorum,
        feedback_queue=_resolve_path(
            document.get("feedback_queue", base.feedback_queue), directory
        ),
        local_domains=tuple(domain.lower().strip("@. ") for domain in domains),
    )


def _parse_strings(table: dict[str, Any], key: str, default: tuple[str, ...]) -> tuple[str, ...]:
    values = tuple(table.get(key, default))
    if not all(isinstance(value, str) and value.strip() for value in values):
        raise ConfigError(f"{key} must be a list of non-empty strings, got {list(values)!r:.60}")
    return values


_TYPE_NAMES = {
    str: "text in quotes",
    bool: "true or false",
    float: "a number such as 0.99",
    int: "a whole number",
    list: "a list",
    dict: "a table",
}


def _check_table(table: object, expected_types: Mapping[str, type], location: str) -> None:
    if not isinstance(table, dict):
        raise ConfigError(f"{location} must be a table")
    for key, value in table.items():
        if key not in expected_types:
            raise ConfigError(
                f"unknown setting {key!r} in {location}; it takes {', '.join(expected_types)}"
            )
        if not isinstance(value, expected_types[key]):
            raise ConfigError(f"{key} in {location} must be {_TYPE_NAMES[expected_types[key]]}")


def _resolve_path(location: str | None, directory: str) -> str | None:
    """Cron starts in another directory than the user's shell, so paths are relative to the file."""
    if not location or "://" in location:
        return location
    return os.path.join(directory, os.path.expanduser(location))


def _parse_sender(entry: object, setting: str) -> str:
    """Return a pattern for `policy.lists`. `doctor` reports one that can match no sender."""
    if not isinstance(entry, str) or "." not in entry or len(entry.split()) != 1:
        raise ConfigError(f"{setting}: {entry!r} is neither an address nor a domain")
    return entry.strip()


def _parse_cutoffs(base: Cutoffs, table: dict[str, float]) -> Cutoffs:
    _check_table(table, {"ham": float, "spam": float}, "[cutoffs]")
    cutoffs = Cutoffs(table.get("ham", base.ham), table.get("spam", base.spam))
    if not 0 < cutoffs.ham <= cutoffs.spam < 1:
        raise ConfigError(f"[cutoffs] needs 0 < ham <= spam < 1, not {cutoffs.ham}, {cutoffs.spam}")
    return cutoffs


def _parse_mailbox(table: dict[str, Any], directory: str) -> MailboxConfig:
    lists = ("ham", "spam", "ignore")
    expected_types = {name: list if name in lists else str for name in _MAILBOX_KEYS}
    _check_table(table, expected_types, "[[mailbox]]")
    if not table.get("path"):
        raise ConfigError("each [[mailbox]] needs a path")
    names = ("path", "ca_file", "password_file")
    paths: dict[str, Any] = {name: _resolve_path(table.get(name), directory) for name in names}
    folders: dict[str, Any] = {name: tuple(table.get(name, ())) for name in lists}
    settings_by_folder: dict[str, str] = {}
    for setting, named in folders.items():
        for name in named:
            if not (isinstance(name, str) and name.strip()):
                raise ConfigError(f"{setting} in [[mailbox]] must list folder names in quotes")
            if (other := settings_by_folder.setdefault(name.casefold(), setting)) != setting:
                raise ConfigError(f"the folder {name!r} is under both {other} and {setting}")
    return MailboxConfig._make(map((table | paths | folders).get, _MAILBOX_KEYS))
