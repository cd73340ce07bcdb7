"""The server's settings, and their validation at start-up and on SIGHUP."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from spamfilter.config import Config, get_model_location, load_config, override_config
from spamfilter.engine import FilterEngine
from spamfilter.errors import ConfigError, ModelError
from spamfilter.server.log import EventLog


class Settings(NamedTuple):
    """What the command line fixes. `config_options` override the config file."""

    model: str | None
    config_options: Mapping[str, Any]
    allow_tell: bool
    allow_shared_tell: bool
    idle_timeout_seconds: float


def read_config(settings: Settings) -> Config:
    """Load the config, and raise the errors that would otherwise wait for the first message."""
    config = override_config(load_config(), **settings.config_options)
    EventLog(config.log or "none").check_writable()
    for key, path in ("user_models", config.user_models), ("feedback_queue", config.feedback_queue):
        if path and os.path.exists(path) and not os.path.isdir(path):
            raise ConfigError(f"{key} must be a directory, but {path} is a file")
    FilterEngine(settings.model, config=config).check_locations()
    return config


def reload_config(settings: Settings, current: Config) -> Config:
    """Load the config, unless it replaces a model of `current` with one that cannot be used."""
    config = read_config(settings)
    old_model, new_model = (get_model_location(settings.model, c) for c in (current, config))
    if new_model != old_model and (error_message := find_model_error(settings, config)):
        raise ConfigError(error_message)
    location = config.user_models
    if location and current.user_models not in (None, location):
        if "://" not in location and not os.path.isdir(location):
            raise ConfigError(f"user_models is {location}, which does not exist")
        with FilterEngine(settings.model, config=config) as spam_filter:
            spam_filter.list_users()
    return config


def find_model_error(settings: Settings, config: Config) -> str:
    """Return why the shared model can give no verdict, or "" if it can."""
    spam_filter = FilterEngine(settings.model, config=config)
    try:
        with spam_filter:
            return spam_filter.info().shortfall
    except ModelError as error:
        return str(error)
