"""The queries of the scan database."""

import contextlib
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from spamfilter.feedback.events import DAY_SECONDS, MONTH_SECONDS, History, MessageState
from spamfilter.mailboxes.base import Listing
from spamfilter.scan.database import has_current_format, open_database
from spamfilter.scan.records import (
    Command,
    LastScan,
    LogEntry,
    Statistic,
    TrackedMessage,
    UndoBatch,
    UndoRecord,
    Wait,
)
from spamfilter.verdict import ReasonCode, Verdict

MAX_LOG_ROWS = 10_000
# A server with many mailboxes stores a tenth of this for each, if that is more.
MAX_HISTORY_ROWS = 200_000
RETENTION_DAYS = 365


def _map_columns(names: str, **renamed: str) -> dict[str, str]:
    """Return the field of each column. Those in `names` have the same name."""
    return {name: name for name in names.split()} | renamed


_SCAN_COLUMNS = _map_columns(
    "location time outcome account user offline_since crash_time retry_time",
    surveyed="completed_time",
    notes="reported_warnings",
    mass_move="bulk_warning",
    mass_move_time="bulk_warning_time",
)
_HISTORY_COLUMNS = _map_columns("state delivery_id time folder previous_label")
_LOG_COLUMNS = _map_columns("time mailbox action verdict probability sender subject reason")
_UNDO_COLUMNS = _map_columns(
    "identity action time verdict sender subject reason score previous_label received folder "
    "source source_role"
)
_VERDICT_COLUMNS = _map_columns(
    "label probability score sender subject reason reason_code", error="parse_error"
)


def _encode(value: Any) -> Any:
    """Text is stored as a blob, since a file name need not be valid Unicode."""
    return value.encode("utf-8", "surrogatepass") if isinstance(value, str) else value


def _decode(value: Any) -> Any:
    return value.decode("utf-8", "surrogatepass") if isinstance(value, bytes) else value


def _to_row(record: object, columns: Mapping[str, str], **keys: object) -> dict[str, Any]:
    return keys | {column: getattr(record, field) for column, field in columns.items()}


def _get_day_number() -> int:
    return int(time.time() // DAY_SECONDS)


class ScanStore:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._connection:
            self._execute("BEGIN IMMEDIATE")
            yield

    def get_last_scan(self, location: str) -> LastScan:
        rows = self._select(_SCAN_COLUMNS, "mailboxes WHERE location = ?", location)
        return LastScan(**rows[0]) if rows else LastScan(location)

    def get_last_scans(self) -> dict[str, LastScan]:
        return {
            row["location"]: LastScan(**row) for row in self._select(_SCAN_COLUMNS, "mailboxes")
        }

    def save_scan(self, scan: LastScan) -> None:
        # Replacing the row would cascade to its folders.
        self._execute("INSERT OR IGNORE INTO mailboxes (location) VALUES (?)", scan.location)
        row = _to_row(scan, _SCAN_COLUMNS)
        location = row.pop("location")
        assignments = ", ".join(f"{column} = ?" for column in row)
        query = f"UPDATE mailboxes SET {assignments} WHERE location = ?"
        self._execute(query, *row.values(), location)
        min_time = time.time() - RETENTION_DAYS * DAY_SECONDS
        self._execute("DELETE FROM mailboxes WHERE time < ? AND location != ?", min_time, location)

    def open_folders(
        self, location: str, ids: list[str], *, drop_others: bool
    ) -> list[FolderStore]:
        known = dict(self._execute("SELECT id, number FROM folders WHERE location = ?", location))
        numbers = [known.pop(_encode(folder_id), None) for folder_id in ids]
        if None in numbers or (known and drop_others):
            with self.transaction():
                query = "INSERT INTO folders (location, id) VALUES (?, ?)"
                for index, folder_id in enumerate(ids):
                    if numbers[index] is None:
                        numbers[index] = self._execute(query, location, folder_id).lastrowid
                for number in known.values() if drop_others else ():
                    self._execute("DELETE FROM folders WHERE number = ?", number)
        return [FolderStore(self._connection, number) for number in numbers]

    def get_history(self, account: str, identity: bytes) -> History | None:
        source = "messages WHERE account = ? AND identity = ?"
        for row in self._select(_HISTORY_COLUMNS, source, account, identity):
            row["state"] = MessageState(row["state"])
            return History(**row)
        return None

    def find_states(
        self, account: str, states: Collection[MessageState]
    ) -> dict[bytes, MessageState]:
        """Return the state of each message that is in one of `states`, by identity."""
        # Migrated rows have text where others have blobs.
        source = "messages WHERE account = ? AND CAST(state AS BLOB) = ?"
        return {
            identity: state
            for state in states
            for (identity,) in self._execute(f"SELECT identity FROM {source}", account, state.value)
        }

    def save_histories(self, account: str, histories: Mapping[bytes, History]) -> None:
        rows = [
            _to_row(history, _HISTORY_COLUMNS, account=account, identity=identity)
            for identity, history in histories.items()
        ]
        self._append("messages", rows)

    def count_rescues(self, account: str, folder: str) -> int:
        """Return how many messages were rescued to `folder` in the last month."""
        query = (
            "SELECT count(*) FROM messages WHERE account = ? AND folder = ? AND time > ? "
            "AND state = ?"
        )
        values = account, folder, time.time() - MONTH_SECONDS, MessageState.RESCUED
        return int(self._execute(query, *values).fetchone()[0])

    def get_sent_facts(self, account: str, min_row: int) -> dict[int, tuple[str, str]]:
        """Return the account's facts from row number `min_row` on, by row number."""
        query = (
            "SELECT rowid, kind, value FROM sent WHERE account = ? AND rowid >= ? ORDER BY rowid"
        )
        rows = self._execute(query, account, min_row)
        return {number: (_decode(kind), _decode(value)) for number, kind, value in rows}

    def save_sent_facts(self, account: str, facts: Iterable[tuple[str, str]]) -> None:
        rows = [{"value": value, "kind": kind, "account": account} for kind, value in facts]
        self._append("sent", rows, on_conflict="IGNORE")

    def get_parse_errors(self, account: str) -> dict[bytes, Verdict]:
        """Return the verdict of each message whose parse has failed."""
        columns = _VERDICT_COLUMNS | {"identity": "identity"}
        verdicts = {}
        for row in self._select(columns, "parse_errors WHERE account = ?", account):
            identity, row["reason_code"] = row.pop("identity"), ReasonCode(row["reason_code"])
            verdicts[identity] = Verdict(**row)
        return verdicts

    def save_parse_error(self, account: str, identity: bytes, verdict: Verdict) -> None:
        row = _to_row(verdict, _VERDICT_COLUMNS, account=account, identity=identity)
        self._append("parse_errors", [row], MAX_LOG_ROWS)

    def get_log(self) -> list[LogEntry]:
        """Return the log, oldest first."""
        return [LogEntry(**row) for row in self._select(_LOG_COLUMNS, "log ORDER BY rowid")]

    def append_to_log(self, entries: Sequence[LogEntry]) -> None:
        rows = [_to_row(entry, _LOG_COLUMNS) for entry in entries[-MAX_LOG_ROWS:]]
        self._append("log", rows, MAX_LOG_ROWS)

    def get_statistics(self, location: str | None, days: int) -> Counter[str]:
        query = (
            "SELECT kind, sum(count) FROM tallies "
            "WHERE day > ? AND location = coalesce(?, location) GROUP BY kind"
        )
        rows = self._execute(query, _get_day_number() - days, location)
        return Counter({_decode(kind): count for kind, count in rows})

    def add_statistics(self, location: str, counts: Mapping[Statistic, int]) -> None:
        for kind, count in counts.items():
            self._execute(
                "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4) "
                "ON CONFLICT (location, day, kind) DO UPDATE SET count = count + ?4",
                *(location, _get_day_number(), kind, count),
            )
            min_day = _get_day_number() - RETENTION_DAYS
            self._execute("DELETE FROM tallies WHERE location = ? AND day < ?", location, min_day)

    def get_batches(self, location: str | None = None) -> list[UndoBatch]:
        """Return the batches that have records, oldest first, of one mailbox or of all."""
        source = "batches WHERE location = coalesce(?, location) ORDER BY id"
        rows = self._select(_map_columns("id location time command user"), source, location)
        batches = (UndoBatch(**row, records=self.get_undo_records(row["id"])) for row in rows)
        return [batch for batch in batches if batch.records]

    def get_undo_records(self, batch_id: int) -> list[UndoRecord]:
        rows = self._select(_UNDO_COLUMNS, "undo_records WHERE batch = ? ORDER BY rowid", batch_id)
        return [UndoRecord(**row) for row in rows]

    def open_batch(self, location: str, command: Command, user: str) -> int:
        """Return the id of a new batch, or of the mailbox's unfinished scan."""
        query = "SELECT id FROM batches WHERE location = ? AND finished = 0 AND user = ?"
        if command == "scan" and (row := self._execute(query, location, user).fetchone()):
            return int(row[0])
        self._execute("DELETE FROM batches WHERE time < ?", time.time() - MONTH_SECONDS)
        query = "INSERT INTO batches (location, time, command, user, finished) VALUES (?,?,?,?,?)"
        values = location, time.time(), command, user, command != "scan"
        return self._execute(query, *values).lastrowid or 0

    def finish_batches(self, location: str) -> None:
        self._execute(
            "UPDATE batches SET finished = 1 WHERE location = ? AND finished = 0", location
        )

    def save_undo_records(self, batch_id: int, records: Sequence[UndoRecord]) -> None:
        """A batch keeps its first record of a message, which has the original label."""
        rows = [_to_row(record, _UNDO_COLUMNS, batch=batch_id) for record in records]
        self._insert("undo_records", rows, "IGNORE")

    def delete_undo_records(self, batch_id: int, records: Iterable[UndoRecord]) -> None:
        query = (
            "DELETE FROM undo_records WHERE batch = ? AND identity = ? AND action = ? "
            "AND received = ?"
        )
        for record in records:
            self._execute(query, batch_id, record.identity, record.action, record.received)

    def _append(
        self,
        table: str,
        rows: Sequence[dict[str, Any]],
        max_rows: int | None = None,
        on_conflict: str = "REPLACE",
    ) -> None:
        """Insert `rows`, and delete the oldest beyond `max_rows` (default: the history's)."""
        if not rows:
            return
        if max_rows is None:
            mailbox_count = self._execute("SELECT count(*) FROM mailboxes").fetchone()[0]
            max_rows = max(MAX_HISTORY_ROWS, mailbox_count * MAX_HISTORY_ROWS // 10)
        self._insert(table, rows, on_conflict)
        query = f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?"
        self._execute(query, max_rows)

    def _insert(self, table: str, rows: Sequence[dict[str, Any]], on_conflict: str) -> None:
        if rows:
            columns, placeholders = ", ".join(rows[0]), ", ".join("?" * len(rows[0]))
            self._connection.executemany(
                f"INSERT OR {on_conflict} INTO {table} ({columns}) VALUES ({placeholders})",
                (tuple(map(_encode, row.values())) for row in rows),
            )

    def _select(
        self, columns: Mapping[str, str], source: str, *values: object
    ) -> list[dict[str, Any]]:
        """Return rows by field name. Only identities remain bytes."""
        return [
            {
                field: value if field == "identity" else _decode(value)
                for field, value in zip(columns.values(), row, strict=True)
            }
            for row in self._execute(f"SELECT {', '.join(columns)} FROM {source}", *values)
        ]

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(statement, tuple(map(_encode, values)))


class FolderStore:
    """One folder as the last scan left it."""

    def __init__(self, connection: sqlite3.Connection, number: int | None) -> None:
        self._connection, self._number = connection, number

    def get_change_token(self) -> str | None:
        """Return None if the folder has never been listed."""
        token: str | None = self._execute("SELECT stamp FROM folders WHERE number = ?").fetchone()[
            0
        ]
        return token

    def get_names(self) -> list[str]:
        names = self._execute("SELECT names FROM folders WHERE number = ?").fetchone()[0]
        return _decode(names).split("\0") if names else []

    def get_tracked(self, key: str) -> TrackedMessage | None:
        query = "SELECT identity, waits_for, due FROM copies WHERE folder = ? AND key = ?"
        row = self._execute(query, _encode(key)).fetchone()
        return TrackedMessage(row[0], Wait(row[1]), row[2]) if row else None

    def find_keys(self, identity: bytes) -> set[str]:
        query = "SELECT key FROM copies INDEXED BY places WHERE folder = ? AND identity = ?"
        return {_decode(key) for (key,) in self._execute(query, identity)}

    def find_due_keys(self, wait: Wait) -> set[str]:
        query = (
            "SELECT key FROM copies INDEXED BY waiting "
            "WHERE folder = ? AND waits_for = ? AND waits_for != '' AND due <= ?"
        )
        return {_decode(key) for (key,) in self._execute(query, wait.value, time.time())}

    def save(
        self, listing: Listing, removed_keys: Iterable[str], tracked: Mapping[str, TrackedMessage]
    ) -> None:
        query = "UPDATE folders SET stamp = ?2, names = ?3 WHERE number = ?1"
        self._execute(query, listing.change_token, _encode("\0".join(listing.names)))
        self._connection.executemany(
            "DELETE FROM copies WHERE folder = ? AND key = ?",
            ((self._number, _encode(key)) for key in removed_keys),
        )
        self._connection.executemany(
            "REPLACE INTO copies (folder, key, identity, waits_for, due) VALUES (?, ?, ?, ?, ?)",
            (
                (self._number, _encode(key), message.identity, message.wait.value, message.due_time)
                for key, message in tracked.items()
            ),
        )

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(statement, (self._number, *values))


@contextlib.contextmanager
def open_scan_store(*, temporary: bool = False) -> Iterator[ScanStore]:
    """With `temporary`, changes go to an in-memory copy."""
    with open_database(temporary=temporary) as connection:
        yield ScanStore(connection)


def open_scan_store_readonly() -> contextlib.AbstractContextManager[ScanStore]:
    """Open the store without creating or migrating its file."""
    return open_scan_store(temporary=not has_current_format())
