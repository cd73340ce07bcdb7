"""A model's tables in an open SQLite database. docs/model.md describes them."""

import itertools
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import batched
from operator import itemgetter
from typing import Any

from spamfilter.model.counts import Pair
from spamfilter.model.state import FORMAT_VERSION, State, state_to_json
from spamfilter.model.stores import base
lazy from spamfilter.model.records import Record

APPLICATION_ID = int.from_bytes(b"SpFl")
# Few enough that the statement for each number of them stays in sqlite3's cache.
_PARAMETER_BATCH_SIZE = 100

# Tokens stand apart from weights, so that a refit rewrites only small rows.
_FORMAT_1 = (
    "CREATE TABLE state (id INTEGER PRIMARY KEY CHECK (id = 1), json TEXT NOT NULL)",
    """CREATE TABLE counts (token TEXT PRIMARY KEY, ham INTEGER NOT NULL, spam INTEGER NOT NULL)
       WITHOUT ROWID""",
    """CREATE TABLE messages (id INTEGER PRIMARY KEY, identity BLOB NOT NULL UNIQUE,
       side INTEGER NOT NULL, weight INTEGER NOT NULL, corrected INTEGER NOT NULL)""",
    "CREATE TABLE message_tokens (id INTEGER PRIMARY KEY, tokens TEXT NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
)
# The columns that format 2 adds to `messages`, with their values in format 1.
_FORMAT_2_COLUMNS = {"header_weight": 0, "doubted": 0, "recent": 0, "tokeniser": 1, "sender": 0}
# No UTF-8 contains 0xFF, so this is a range of the index.
_HAS_PREFIX = "key >= :prefix AND key < :prefix || x'ff'"


class Tables:
    """Reads and changes a model within the caller's transaction."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._execute, self._execute_many = connection.execute, connection.executemany
        self._name = name
        self.version = 0
        if self._execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID:
            self.version = self._execute("PRAGMA user_version").fetchone()[0]
            base.check_version(self.version, name)
        elif self._execute("SELECT 1 FROM sqlite_master").fetchone():
            raise base.create_corrupt_error(name, "it is another program's database")

    def upgrade(self) -> None:
        """Create the tables, or migrate them to the current format."""
        if self.version == FORMAT_VERSION:
            return
        for statement in () if self.version else _FORMAT_1:
            self._execute(statement)
        for column, value in _FORMAT_2_COLUMNS.items() if self.version < 2 else ():
            self._execute(f"ALTER TABLE messages ADD {column} INTEGER NOT NULL DEFAULT {value}")
        self._execute("CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL)")
        self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.version = FORMAT_VERSION

    def get_state(self) -> State | None:
        row = self.version and self._execute("SELECT json FROM state").fetchone()
        return base.load_state(row[0], self._name) if row else None

    def require_state(self) -> State:
        state = self.get_state()
        if state is None:
            raise base.create_no_model_error(self._name)
        return state

    def read(self, keys: Collection[str] | None, entry_keys: Collection[str] = ()) -> base.Snapshot:
        state = self.require_state()
        entries = self.list_entries("") if keys is None else self.get_entries(entry_keys)
        return base.Snapshot(state, self.get_counts(keys), entries)

    def read_all(self) -> tuple[base.Snapshot, list[Record]]:
        snapshot, records = self.read(None), list(self.iter_records())
        is_intact = self._execute("PRAGMA quick_check").fetchone() == ("ok",)
        if len(records) != sum(snapshot.state.message_counts) or not is_intact:
            raise base.create_corrupt_error(self._name, "its tables do not agree")
        return snapshot, records

    def save(self, state: State) -> None:
        self._execute("REPLACE INTO state VALUES (1, ?)", (state_to_json(state),))

    def find(self, identities: Collection[bytes]) -> dict[bytes, Record]:
        rows = self._select(
            self._get_records_query(), "identity", identities if self.version else ()
        )
        return {record.identity: record for record in _parse_records(rows)}

    def iter_records(self) -> Iterator[Record]:
        return _parse_records(self._execute(f"{self._get_records_query()} ORDER BY id"))

    def get_oldest(self, class_index: int, limit: int) -> list[Record]:
        query = f"{self._get_records_query()} WHERE side = ? ORDER BY id LIMIT ?"
        return list(_parse_records(self._execute(query, (class_index, limit))))

    def get_excluded_identities(self) -> set[bytes]:
        return {row[0] for row in self._execute("SELECT identity FROM messages WHERE doubted")}

    def count_by_tokenizer_version(self) -> dict[tuple[int, int], int]:
        rows = self._execute("SELECT tokeniser, side, count(*) FROM messages GROUP BY 1, 2")
        return {(version, class_index): count for version, class_index, count in rows}

    def append(self, records: Collection[Record]) -> None:
        first = self._execute("SELECT coalesce(max(id), 0) + 1 FROM messages").fetchone()[0]
        numbered = list(enumerate(records, first))
        self._execute_many(
            "INSERT INTO messages (id, identity, tokeniser, sender, side, weight, header_weight, "
            "corrected, doubted, recent) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (n, r.identity, r.tokenizer_version, r.sender, *r.get_mutable_fields())
                for n, r in numbered
            ],
        )
        self._execute_many(
            "INSERT INTO message_tokens VALUES (?, ?)",
            [(n, r.compressed_tokens) for n, r in numbered],
        )

    def update_records(self, records: Iterable[Record]) -> None:
        self._execute_many(
            "UPDATE messages SET side = ?, weight = ?, header_weight = ?, corrected = ?, "
            "doubted = ?, recent = ? WHERE identity = ?",
            ((*record.get_mutable_fields(), record.identity) for record in records),
        )

    def remove(self, identities: Collection[bytes]) -> None:
        rows = [(identity,) for identity in identities]
        self._execute_many(
            "DELETE FROM message_tokens WHERE id = (SELECT id FROM messages WHERE identity = ?)",
            rows,
        )
        self._execute_many("DELETE FROM messages WHERE identity = ?", rows)

    def get_counts(self, keys: Collection[str] | None) -> dict[str, Pair]:
        query = "SELECT token, ham, spam FROM counts"
        if keys is None:
            # The commonest then lie together in memory, which makes scoring a fifth quicker.
            rows: Iterator[Any] = self._execute(f"{query} ORDER BY ham + spam DESC")
        else:
            rows = self._select(query, "token", keys)
        pairs: dict[Pair, Pair] = {}  # Few differ, so tokens share them.
        return {row[0]: pairs.setdefault(pair := row[1:], pair) for row in rows}

    def set_counts(self, counts: Mapping[str, Pair]) -> None:
        # In key order, each page of the table is written once.
        rows = sorted(
            [(key, ham, spam) for key, (ham, spam) in counts.items() if ham or spam],
            key=itemgetter(0),
        )
        for batch in batched(rows, _PARAMETER_BATCH_SIZE):
            placeholders = ",".join(["(?,?,?)"] * len(batch))
            self._execute(f"REPLACE INTO counts VALUES {placeholders}", [*itertools.chain(*batch)])
        if len(rows) < len(counts):
            emptied = [(key,) for key, pair in counts.items() if pair == (0, 0)]
            self._execute_many("DELETE FROM counts WHERE token = ?", emptied)

    def clear_counts(self) -> None:
        self._execute("DELETE FROM counts")

    def get_entries(self, keys: Collection[str]) -> dict[str, bytes]:
        query = "SELECT key, value FROM entries"
        return dict(self._select(query, "key", keys)) if self.version >= 3 else {}

    def list_entries(self, prefix: str) -> dict[str, bytes]:
        query = f"SELECT key, value FROM entries WHERE {_HAS_PREFIX}"
        return dict(self._execute(query, {"prefix": prefix})) if self.version >= 3 else {}

    def set_entries(self, entries: Mapping[str, bytes | None]) -> None:
        rows = sorted(entries.items())
        self._execute_many("REPLACE INTO entries VALUES (?, ?)", filter(itemgetter(1), rows))
        deleted = ((key,) for key, value in rows if not value)
        self._execute_many("DELETE FROM entries WHERE key = ?", deleted)

    def clear_entries(self, prefix: str) -> None:
        self._execute(f"DELETE FROM entries WHERE {_HAS_PREFIX}", {"prefix": prefix})

    def clear(self) -> None:
        for table in ("counts", "entries", "messages", "message_tokens"):
            self._execute(f"DELETE FROM {table}")

    def _get_records_query(self) -> str:
        added = ", ".join(
            map(str, _FORMAT_2_COLUMNS.values() if self.version == 1 else _FORMAT_2_COLUMNS)
        )
        return (
            f"SELECT identity, side, CAST(tokens AS BLOB), weight, corrected, {added} "
            "FROM messages JOIN message_tokens USING (id)"
        )

    def _select(self, query: str, column: str, values: Iterable[object]) -> Iterator[Any]:
        for batch in batched(values, _PARAMETER_BATCH_SIZE):
            placeholders = ",".join("?" * len(batch))
            yield from self._execute(
                f"{query} WHERE {column} IN ({placeholders})", batch
            ).fetchall()


def _parse_records(rows: Iterable[Any]) -> Iterator[Record]:
    for identity, label, blob, weight, corrected, header_weight, excluded, recent, *origin in rows:
        flags = corrected > 0, excluded > 0, recent > 0
        yield Record(identity, label, blob, (weight, header_weight), *flags, *origin)
