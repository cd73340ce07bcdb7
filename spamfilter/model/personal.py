"""Personal models, whose counts are added to the shared model's."""

import os

from spamfilter.errors import InputError
from spamfilter.model.cache import ModelCache
from spamfilter.model.scoring import Model
from spamfilter.model.stores import list_users, open_store

MAX_NAME_BYTES = 200
# These two bound the memory that any number of users can cost.
MAX_OPEN_MODELS = 64
MAX_LOADED_VOCABULARY = 10_000


class UserModels:
    """The personal models in a directory or in Redis. The most recently used stay open."""

    def __init__(self, location: str, shared: ModelCache) -> None:
        self._is_directory, self._shared = "://" not in location, shared
        self._location = (
            os.path.realpath(os.path.expanduser(location)) if self._is_directory else location
        )
        self._open: dict[str, ModelCache] = {}

    def get_location(self, user: str) -> str:
        return os.path.join(self._location, f"{user}.db") if self._is_directory else self._location

    def open(self, user: str) -> ModelCache:
        """`user` must come from `normalize_user_name`."""
        cache = self._open.pop(user, None)
        if cache is None:
            location = self.get_location(user)
            if self._is_directory and os.path.dirname(os.path.realpath(location)) != self._location:
                raise InputError(f"the model of {user} is a link out of {self._location}")
            cache = ModelCache(open_store(location, user), MAX_LOADED_VOCABULARY, self._shared)
        self._open[user] = cache
        if len(self._open) > MAX_OPEN_MODELS:
            self._open.pop(next(iter(self._open))).store.close()
        return cache

    def list_users(self) -> list[str]:
        return list_users(self._location)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].store.close()


def normalize_user_name(name: str) -> str:
    """Return `name` in lower case, if it is valid as a file name."""
    normalized = name.lower()
    is_safe = normalized.isprintable() and "/" not in name and not name.startswith(".")
    if not (is_safe and 0 < len(normalized.encode()) <= MAX_NAME_BYTES):
        raise InputError(
            f"invalid user name {name!r:.40}: expected 1 to {MAX_NAME_BYTES} printable bytes, "
            "with no '/' and no leading '.'"
        )
    return normalized


def merge_models(shared: Model, personal: Model) -> Model:
    """Return the model that classifies a user's mail."""
    if shared.state.missing_training:
        return personal
    if shared.state.settings != personal.state.settings:
        # Their tokens differ, so their counts cannot be added.
        return shared if personal.state.missing_training else personal
    return shared.add_personal_model(personal)
