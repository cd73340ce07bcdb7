"""A model in one SQLite file.

SQLite's -wal and -shm files exist only while a training runs. Readers otherwise open the file as
immutable, so they create no files and need no write permission, and a backup can replace the file.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

from spamfilter.errors import ModelError, ModelUnavailableError, describe_error
from spamfilter.model.state import State
from spamfilter.model.stores import base
from spamfilter.model.stores.base import Snapshot
from spamfilter.model.stores.sqlite_tables import Tables
lazy from spamfilter.model.records import Record

Result = TypeVar("Result")

# Two changes this close together can leave a file with the same time.
_TIMESTAMP_RESOLUTION_NS = 20_000_000
_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")


class SqliteStore:
    def __init__(self, path: str) -> None:
        self.path = path
        self._absolute = os.path.abspath(path)  # So that no name has a special meaning.
        # A connection that takes no locks, its tables, and the file's change token at opening.
        self._immutable: tuple[sqlite3.Connection, Tables, object] | None = None
        # The state as last read. It holds for as long as the file keeps that change token.
        self._state: State | None = None

    def read(self, keys: Collection[str] | None, entry_keys: Collection[str] = ()) -> Snapshot:
        # A server requests the state alone before each message, to detect a change.
        is_state_only = keys == () and not entry_keys
        if (
            is_state_only
            and self._state
            and self._immutable
            and self._immutable[2] == self._get_change_token()
        ):
            return Snapshot(self._state, {}, {})
        snapshot = self._read_consistent(lambda tables: tables.read(keys, entry_keys))
        self._state = snapshot.state
        return snapshot

    def list_entries(self, prefix: str) -> dict[str, bytes]:
        return self._read_consistent(lambda tables: tables.list_entries(prefix))

    def find(self, identities: Collection[bytes]) -> dict[bytes, Record]:
        return self._read_consistent(lambda tables: tables.find(identities))

    def read_all(self) -> tuple[Snapshot, list[Record]]:
        return self._read_consistent(Tables.read_all)

    @contextmanager
    def update(self) -> Iterator[Tables]:
        self.close()
        self._prepare_file()
        with self._translate_errors(), closing(self._connect()) as connection:
            # Before the journal mode changes, as the file may belong to another program.
            with connection:
                connection.execute("BEGIN")
                Tables(connection, self.path)
            connection.execute("PRAGMA page_size = 16384")
            connection.execute("PRAGMA synchronous = FULL")
            # Forgotten mail must not linger in free pages.
            connection.execute("PRAGMA secure_delete = ON")
            _execute_when_unlocked(connection, "PRAGMA journal_mode = WAL")
            with connection:
                _execute_when_unlocked(connection, "BEGIN IMMEDIATE")
                tables = Tables(connection, self.path)
                tables.upgrade()
                yield tables
            # The training is safe in the log by now. If this must wait, the next writer does it.
            with suppress(sqlite3.OperationalError):
                connection.execute("PRAGMA busy_timeout = 1000")
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def delete(self) -> None:
        self.close()
        for path in (self._get_sidecar_path("wal"), self._get_sidecar_path("shm"), self._absolute):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def check_durability(self) -> str:
        return ""

    def close(self) -> None:
        if self._immutable is not None:
            self._immutable[0].close()
            self._immutable = self._state = None

    def _read_consistent(self, read: Callable[[Tables], Result]) -> Result:
        """Read the file without locks, and again if a training touched it meanwhile."""
        with self._translate_errors():
            while change_token := self._get_change_token():
                try:
                    result = read(self._open_immutable(change_token))
                    if change_token == self._get_change_token():
                        return result
                except sqlite3.DatabaseError, ModelError:
                    if change_token == self._get_change_token():
                        raise
            with closing(self._connect()) as connection:
                connection.execute("BEGIN")
                return read(Tables(connection, self.path))

    def _get_change_token(self) -> tuple[int, int, int] | None:
        """What changes with the file, or None while its log holds a training."""
        try:
            status = os.stat(self._absolute)
        except FileNotFoundError:
            raise base.create_no_model_error(self.path) from None
        except OSError as error:
            raise ModelError(f"cannot open the model {describe_error(error)}") from error
        with suppress(FileNotFoundError):
            if os.path.getsize(self._get_sidecar_path("wal")):
                return None
        return status.st_ctime_ns, status.st_ino, status.st_size

    def _open_immutable(self, change_token: tuple[int, int, int]) -> Tables:
        if self._immutable is None or self._immutable[2] != change_token:
            self.close()
            name = "".join(f"%{byte:02x}" for byte in os.fsencode(self._absolute))
            connection = sqlite3.connect(
                f"file:{name}?immutable=1&mode=ro", uri=True, check_same_thread=False
            )
            may_change_unseen = time.time_ns() - change_token[0] < _TIMESTAMP_RESOLUTION_NS
            try:
                self._immutable = (
                    connection,
                    Tables(connection, self.path),
                    not may_change_unseen and change_token,
                )
            except BaseException:
                connection.close()
                raise
        return self._immutable[1]

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._absolute, timeout=10, isolation_level=None)

    def _get_sidecar_path(self, suffix: str) -> str:
        path = (
            os.path.realpath(self._absolute) if os.path.islink(self._absolute) else self._absolute
        )
        return f"{path}-{suffix}"

    def _prepare_file(self) -> None:
        try:
            if not os.path.exists(self._absolute):
                _create_privately(os.path.realpath(self._absolute))
            log = self._get_sidecar_path("wal")
            if os.path.exists(log) and not (os.access(log, os.W_OK) or os.path.getsize(log)):
                # Another user's reader left these, and they would stop every training.
                for stale_path in (self._get_sidecar_path("shm"), log):
                    with suppress(FileNotFoundError):
                        os.unlink(stale_path)
        except OSError as error:
            raise ModelError(f"cannot write the model: {describe_error(error)}") from error

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if os.path.isdir(self.path):
                raise ModelError(f"the model {self.path} is a directory; name a file") from error
            cause = error if os.access(self.path, os.R_OK) else "permission denied"
            is_transient = error.sqlite_errorname.startswith(_TRANSIENT_ERRORS)
            error_type = ModelUnavailableError if is_transient else ModelError
            raise error_type(f"cannot use the model {self.path}: {cause}") from error
        except sqlite3.DatabaseError as error:
            raise base.create_corrupt_error(self.path, error) from error


def _create_privately(path: str, *, is_directory: bool = False) -> None:
    """What root creates in another user's directory is given to that user."""
    directory = os.path.dirname(path)
    if not os.path.exists(directory):
        _create_privately(directory, is_directory=True)
    with suppress(FileExistsError):
        if is_directory:
            os.mkdir(path, 0o700)
        else:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        if os.geteuid() == 0 and (owner := os.stat(directory)).st_uid:
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _execute_when_unlocked(connection: sqlite3.Connection, statement: str) -> None:
    """SQLite's own wait ignores Ctrl-C, and it does not wait to change the journal mode."""
    deadline = time.monotonic() + base.LOCK_TIMEOUT_SECONDS
    connection.execute("PRAGMA busy_timeout = 200")
    try:
        while time.monotonic() < deadline:
            try:
                connection.execute(statement).fetchall()  # A PRAGMA runs as its row is read.
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
                time.sleep(0.01)
        raise ModelUnavailableError(base.LOCK_TIMEOUT_MESSAGE)
    finally:
        connection.execute("PRAGMA busy_timeout = 10000")
