"""A model that lives only in this process's memory, and in any pickle of it."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from spamfilter.model.records import Record
from spamfilter.model.stores.base import Snapshot
from spamfilter.model.stores.sqlite_tables import Tables


class MemoryStore:
    def __init__(self, serialized: bytes = b"") -> None:
        self._connection = sqlite3.connect(
            ":memory:", isolation_level=None, check_same_thread=False
        )
        if serialized:
            self._connection.deserialize(serialized)
        self._tables = Tables(self._connection, ":memory:")
        self._tables.upgrade()

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return MemoryStore, (self._connection.serialize(),)

    def __del__(self) -> None:
        self._connection.close()

    def read(self, keys: Collection[str] | None, entry_keys: Collection[str] = ()) -> Snapshot:
        return self._tables.read(keys, entry_keys)

    def list_entries(self, prefix: str) -> dict[str, bytes]:
        return self._tables.list_entries(prefix)

    def find(self, identities: Collection[bytes]) -> dict[bytes, Record]:
        return self._tables.find(identities)

    def read_all(self) -> tuple[Snapshot, list[Record]]:
        return self._tables.read_all()

    @contextmanager
    def update(self) -> Iterator[Tables]:
        with self._connection:
            self._connection.execute("BEGIN")
            yield self._tables

    def delete(self) -> None:
        with self.update() as tables:
            tables.clear()
            self._connection.execute("DELETE FROM state")

    def check_durability(self) -> str:
        return ""

    def close(self) -> None:
        """The model lasts as long as this object does."""
