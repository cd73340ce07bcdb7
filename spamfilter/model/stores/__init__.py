"""Where a model lives: one SQLite file, Redis, or memory."""

import os
import re
from typing import Any

from spamfilter.errors import ModelError
from spamfilter.model.stores.base import Store
lazy from spamfilter.model.stores.memory import MemoryStore
lazy from spamfilter.model.stores.sqlite import SqliteStore

IN_MEMORY = ":memory:"


def open_store(location: str, user: str = "") -> Store:
    """One Redis database holds many models, which `user` distinguishes."""
    if location == IN_MEMORY:
        return MemoryStore()
    if "://" not in location:
        return SqliteStore(location)
    if not re.match(r"(rediss?(\+sentinel)?|unix)://", location):
        raise ModelError(f"{redact_location(location)}: a model is a file or a redis:// URL")
    try:
        from spamfilter.model.stores.redis import RedisStore
    except ModuleNotFoundError as error:
        raise ModelError("a Redis model needs the `redis` extra: pip install redis") from error
    return RedisStore(location, user)


def list_users(location: str) -> list[str]:
    """Return the users who have a personal model in this directory or Redis database."""
    if "://" in location:
        store: Any = open_store(location)
        return sorted(store.list_users())
    try:
        return sorted(n.removesuffix(".db") for n in os.listdir(location) if n.endswith(".db"))
    except FileNotFoundError:
        return []


def redact_location(location: str) -> str:
    """Return `location` without any password."""
    if "://" not in location:
        return location
    return re.sub(r"://.*@", "://***@", re.sub(r"(?<=password=).*", "***", location))
