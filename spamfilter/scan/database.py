"""The private SQLite file that stores the scans' state, and its migrations."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator

from spamfilter.config import get_state_directory
from spamfilter.errors import MailboxError

FORMAT_VERSION = 3

_FROM_FORMAT_1 = """
ALTER TABLE mailboxes ADD COLUMN account DEFAULT '';
ALTER TABLE mailboxes ADD COLUMN user DEFAULT '';
ALTER TABLE mailboxes ADD COLUMN offline_since DEFAULT 0;
ALTER TABLE mailboxes ADD COLUMN mass_move DEFAULT '';
ALTER TABLE mailboxes ADD COLUMN mass_move_time DEFAULT 0;
DROP INDEX waiting;
ALTER TABLE copies RENAME COLUMN awaits TO waits_for;
ALTER TABLE copies ADD COLUMN due DEFAULT 0;
ALTER TABLE history RENAME COLUMN fate TO status;
ALTER TABLE history ADD COLUMN time DEFAULT 0;
ALTER TABLE history ADD COLUMN folder DEFAULT '';
ALTER TABLE history ADD COLUMN sender DEFAULT '';
ALTER TABLE history ADD COLUMN trust DEFAULT 0;
ALTER TABLE history ADD COLUMN earlier_label;
UPDATE history SET status = CASE status
    WHEN 'spam' THEN 'tagged' WHEN 'junk' THEN 'moved' WHEN 'vouched' THEN 'rescued'
    ELSE status END;
ALTER TABLE log ADD COLUMN reason DEFAULT '';
"""

_CREATE_FORMAT_2 = """
CREATE TABLE IF NOT EXISTS mailboxes (
    location PRIMARY KEY, time, outcome, surveyed, notes, account, user, offline_since,
    mass_move, mass_move_time);
CREATE TABLE IF NOT EXISTS folders (
    number INTEGER PRIMARY KEY, location REFERENCES mailboxes ON DELETE CASCADE, id, stamp, names,
    UNIQUE (location, id));
CREATE TABLE IF NOT EXISTS copies (
    folder INTEGER REFERENCES folders ON DELETE CASCADE, key, identity, waits_for, due,
    PRIMARY KEY (folder, key)) WITHOUT ROWID;
CREATE INDEX waiting ON copies (folder, waits_for, due) WHERE waits_for != '';
CREATE INDEX places ON copies (identity);
CREATE TABLE IF NOT EXISTS history (
    account, identity, status, receipt, time, folder, sender, trust, earlier_label,
    UNIQUE (account, identity));
CREATE INDEX senders ON history (sender) WHERE trust != 0;
CREATE TABLE sent (value, kind, account, UNIQUE (value, kind, account));
CREATE TABLE IF NOT EXISTS log (
    time, mailbox, action, verdict, probability, sender, subject, reason);
CREATE TABLE tallies (
    location REFERENCES mailboxes ON DELETE CASCADE, day, kind, count,
    PRIMARY KEY (location, day, kind)) WITHOUT ROWID;
CREATE TABLE steps (
    location REFERENCES mailboxes ON DELETE CASCADE, finished, identity, action, received, folder,
    earlier_label, verdict, sender, subject, UNIQUE (location, identity, action, received));
CREATE INDEX unfinished ON steps (location, finished);
"""

# Text is stored as blobs. A sender's latest nonzero `trust` becomes a row of `sent`.
_FROM_FORMAT_2 = """
ALTER TABLE mailboxes ADD COLUMN crash_time DEFAULT 0;
ALTER TABLE mailboxes ADD COLUMN retry_time DEFAULT 0;
INSERT INTO sent
    SELECT sender, CAST(CASE trust WHEN 1 THEN 'rescued' ELSE 'reported' END AS BLOB), account
    FROM (SELECT sender, trust, account, row_number() OVER (
            PARTITION BY account, sender ORDER BY time DESC, trust) AS recency
        FROM history WHERE trust != 0)
    WHERE recency = 1;
CREATE INDEX sent_by_account ON sent (account);
DROP INDEX senders;
CREATE TABLE messages (
    account, identity, state, delivery_id, time, folder, previous_label,
    UNIQUE (account, identity));
INSERT INTO messages
    SELECT account, identity, status, receipt, time, folder, earlier_label
    FROM history ORDER BY rowid;
DROP TABLE history;
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, location, time, command, user, finished);
CREATE INDEX batches_by_time ON batches (time);
CREATE INDEX batches_by_location ON batches (location, finished);
CREATE TABLE undo_records (
    batch INTEGER REFERENCES batches ON DELETE CASCADE, identity, action, time, verdict, sender,
    subject, reason, score, previous_label, received, folder, source, source_role,
    UNIQUE (batch, identity, action, received));
INSERT INTO batches (location, time, command, user, finished)
    SELECT location, coalesce((SELECT max(log.time) FROM log WHERE mailbox = location
        AND CAST(log.action AS TEXT) IN ('moved', 'learned')), time), 'scan', user, min(finished)
    FROM steps JOIN mailboxes USING (location) GROUP BY location ORDER BY max(steps.rowid);
INSERT INTO undo_records
    SELECT id, identity, action, time, verdict, sender, subject, '', NULL, earlier_label, received,
        folder, '', 'inbox'
    FROM steps JOIN batches USING (location) ORDER BY steps.rowid;
DROP TABLE steps;
CREATE TABLE parse_errors (
    account, identity, label, probability, score, sender, subject, reason, reason_code, error,
    UNIQUE (account, identity));
"""

# The scripts that bring each older format up to date. Format 0 is an empty file.
_MIGRATIONS = {
    0: (_CREATE_FORMAT_2, _FROM_FORMAT_2),
    1: (_FROM_FORMAT_1, _CREATE_FORMAT_2, _FROM_FORMAT_2),
    2: (_FROM_FORMAT_2,),
}


def get_state_path(name: str) -> str:
    return os.path.join(get_state_directory(), name)


def create_state_directory() -> None:
    os.makedirs(get_state_directory(), mode=0o700, exist_ok=True)


def open_state_file(name: str) -> int:
    """Open a private file in the state directory, creating both if necessary."""
    create_state_directory()
    return os.open(get_state_path(name), os.O_RDWR | os.O_CREAT, 0o600)


@contextlib.contextmanager
def open_database(*, temporary: bool) -> Iterator[sqlite3.Connection]:
    """With `temporary`, open an in-memory copy."""
    path = get_state_path("scans.db")
    try:
        with contextlib.closing(
            _copy_database(path) if temporary else _connect(path)
        ) as connection:
            if _get_version(connection) != FORMAT_VERSION:
                _migrate(connection, path)
            connection.execute("PRAGMA foreign_keys = ON")
            yield connection
    except sqlite3.OperationalError as error:
        raise MailboxError(f"{path}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise MailboxError(f"{path} is corrupt ({error}); delete it to start again") from error


def has_current_format() -> bool:
    """Return whether the database exists and needs no migration."""
    path = get_state_path("scans.db")
    if os.path.exists(path):
        with contextlib.suppress(sqlite3.Error), contextlib.closing(_connect(path)) as connection:
            return _get_version(connection) == FORMAT_VERSION
    return False


def _migrate(connection: sqlite3.Connection, path: str) -> None:
    """Migrate atomically, and only once if several scans start together."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        version = _get_version(connection)
        if version > FORMAT_VERSION:
            raise MailboxError(f"{path} was written by a newer spamfilter; upgrade this one")
        for statement in "".join(_MIGRATIONS.get(version, ())).split(";"):
            connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _get_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _connect(path: str) -> sqlite3.Connection:
    if not os.path.exists(path):
        os.close(open_state_file(os.path.basename(path)))
    return sqlite3.connect(path, timeout=60, isolation_level=None)


def _copy_database(path: str) -> sqlite3.Connection:
    copy = sqlite3.connect(":memory:", isolation_level=None)
    if os.path.exists(path):
        with contextlib.closing(_connect(path)) as original:
            original.backup(copy)
    return copy
