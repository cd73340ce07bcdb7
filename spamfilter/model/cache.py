"""An open model: migrated if it is old, and read at the least cost that keeps it current."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from spamfilter.errors import ModelError, NoModelError
from spamfilter.model.scoring import Model
from spamfilter.model.state import FORMAT_VERSION, State
from spamfilter.model.stores.base import Snapshot, Store, Update
from spamfilter.tokens.settings import TokenSettings
lazy from spamfilter.model.migration import migrate_in_memory, migrate_model
lazy from spamfilter.model.updates import SharedModel

# Fewer look-ups than this never justify loading the full model.
_MIN_LOOKUPS_FOR_LOAD = 5000
# Reading an entry costs about as much as loading this many tokens.
_LOOKUPS_PER_ENTRY = 20


class ModelCache:
    """Looks counts up until that has cost as much as loading them all, and then loads them.

    For a personal model, `base` is the shared one.
    """

    def __init__(
        self, store: Store, max_vocabulary: float = float("inf"), base: ModelCache | None = None
    ) -> None:
        self.store, self._max_vocabulary, self._base = store, max_vocabulary, base
        self.is_personal = base is not None
        self._full_model: Model | None = None
        self._lookup_count = 0
        # For an old model that cannot be written: its `changed_at`, and its migrated copy.
        self._migrated: tuple[int, Store] | None = None

    def get_model(self, keys: Collection[str] | None, entry_keys: Collection[str] = ()) -> Model:
        """Return the current model with at least these counts and entries, or with None all."""
        if self._full_model is not None:
            if self._read_snapshot(()).state.changed_at == self._full_model.state.changed_at:
                return self._full_model
            self._full_model, self._lookup_count = None, 0
        model = Model(*self._read_snapshot(keys, entry_keys))
        if keys is None:
            self._full_model = model
            return model
        self._lookup_count += len(keys) + _LOOKUPS_PER_ENTRY * len(entry_keys)
        vocabulary = model.state.vocabulary
        if (
            self._lookup_count > max(vocabulary, _MIN_LOOKUPS_FOR_LOAD)
            and vocabulary <= self._max_vocabulary
        ):
            return self.get_model(None)
        return model

    def find_model(
        self, keys: Collection[str] | None = (), entry_keys: Collection[str] = ()
    ) -> Model | None:
        """Like `get_model`, but return None if nothing has been trained."""
        try:
            return self.get_model(keys, entry_keys)
        except NoModelError:
            return None

    def create_base_reader(self, settings: TokenSettings) -> SharedModel:
        """Return a function that reads the shared model, if its counts add to this one's."""

        def read_base(
            keys: Collection[str] | None, entry_keys: Collection[str] = ()
        ) -> Model | None:
            model = self._base.find_model(keys, entry_keys) if self._base else None
            is_usable = (
                model and not model.state.missing_training and model.state.settings == settings
            )
            return model if is_usable else None

        return read_base

    @contextmanager
    def open_for_update(self, settings: TokenSettings) -> Iterator[tuple[Update, State]]:
        """Start a transaction on the model in the current format. A new one gets `settings`."""
        with self.store.update() as update:
            state = update.get_state() or State(settings)
            if state.format_version < FORMAT_VERSION:
                state = migrate_model(update, state, self.create_base_reader(state.settings))
            yield update, state

    def _read_snapshot(
        self, keys: Collection[str] | None, entry_keys: Collection[str] = ()
    ) -> Snapshot:
        snapshot = self.store.read(keys, entry_keys)
        state = snapshot.state
        if state.format_version == FORMAT_VERSION:
            self._migrated = None
            return snapshot
        if self._migrated is None or self._migrated[0] != state.changed_at:
            try:
                with self.open_for_update(state.settings):
                    pass
                return self._read_snapshot(keys, entry_keys)
            except ModelError:
                base_reader = self.create_base_reader(state.settings)
                self._migrated = state.changed_at, migrate_in_memory(self.store, base_reader)
        return self._migrated[1].read(keys, entry_keys)
