"""What every store of a model provides. tests/model/stores/test_contract.py holds each to it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from spamfilter.errors import CorruptModelError, ModelError, NoModelError
from spamfilter.model.counts import Pair
from spamfilter.model.state import FORMAT_VERSION, State, state_from_json
lazy from spamfilter.model.records import Record

LOCK_TIMEOUT_SECONDS = 3600
LOCK_TIMEOUT_MESSAGE = "another training has locked the model for an hour; stop it and retry"


class Snapshot(NamedTuple):
    """A model's state, with some or all of its counts and entries, at one instant."""

    state: State
    counts: dict[str, Pair]
    entries: dict[str, bytes]


class Update(Protocol):
    """One writer's view, which includes its own changes. Others see them all, or none."""

    def get_state(self) -> State | None:
        """None if nothing has been trained yet."""

    def save(self, state: State) -> None: ...

    def find(self, identities: Collection[bytes]) -> dict[bytes, Record]: ...

    def iter_records(self) -> Iterator[Record]:
        """Stream all stored messages, oldest first."""

    def get_oldest(self, class_index: int, limit: int) -> list[Record]: ...

    def get_excluded_identities(self) -> set[bytes]:
        """The identities of the messages that are excluded as mislabelled."""

    def count_by_tokenizer_version(self) -> Mapping[tuple[int, int], int]:
        """How many messages are stored, by the version of their tokeniser and by class."""

    def append(self, records: Collection[Record]) -> None:
        """Store messages that are not yet stored, as the newest."""

    def update_records(self, records: Iterable[Record]) -> None:
        """Write the mutable fields of stored messages. Their tokens and order stay."""

    def remove(self, identities: Collection[bytes]) -> None: ...

    def get_counts(self, keys: Collection[str]) -> dict[str, Pair]:
        """The counts of those keys that have any."""

    def set_counts(self, counts: Mapping[str, Pair]) -> None:
        """A key whose counts are (0, 0) is removed."""

    def clear_counts(self) -> None: ...

    def get_entries(self, keys: Collection[str]) -> dict[str, bytes]:
        """Return those of the entries `keys` that exist."""

    def list_entries(self, prefix: str) -> dict[str, bytes]: ...

    def set_entries(self, entries: Mapping[str, bytes | None]) -> None:
        """Store each value. None or an empty value deletes its key."""

    def clear_entries(self, prefix: str) -> None: ...

    def clear(self) -> None:
        """Remove all messages, counts and entries, even of an incomplete model."""


class Store(Protocol):
    """Every failure is a ModelError. Opening does no I/O, and reading never waits for a writer."""

    def read(self, keys: Collection[str] | None, entry_keys: Collection[str] = ()) -> Snapshot:
        """Read these counts and entries, or with None all of both, in one round trip."""

    def list_entries(self, prefix: str) -> dict[str, bytes]: ...

    def find(self, identities: Collection[bytes]) -> dict[bytes, Record]:
        """Those of the messages that are stored."""

    def read_all(self) -> tuple[Snapshot, list[Record]]:
        """The full snapshot and the stored messages, oldest first, at one instant."""

    def update(self) -> AbstractContextManager[Update]:
        """Wait for other writers, then commit durably, if the block saves a state and ends well."""

    def delete(self) -> None:
        """Remove the model, even if it is corrupt."""

    def check_durability(self) -> str:
        """Return a description of any setting of the store that could lose the model, or ""."""

    def close(self) -> None: ...


def create_no_model_error(location: str) -> NoModelError:
    return NoModelError(
        f"no model at {location}; create one with `spamfilter setup`, or with: "
        "spamfilter train --ham FOLDER --spam FOLDER"
    )


def check_version(version: int, location: str) -> None:
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{location} is from a newer spamfilter (format {version}; this one reads up to "
            f"{FORMAT_VERSION}): upgrade spamfilter"
        )


def create_corrupt_error(location: str, cause: object) -> ModelError:
    return CorruptModelError(
        f"{location} is corrupt or is not a model ({cause}); restore a backup, or move it away "
        "and train again"
    )


def load_state(text: str | bytes, location: str) -> State:
    try:
        return state_from_json(text)
    except ValueError as error:
        raise create_corrupt_error(location, "its settings cannot be read") from error
