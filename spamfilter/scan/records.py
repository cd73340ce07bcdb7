"""The rows of the scan database. `store` maps their fields to columns."""

import enum
from typing import Literal, NamedTuple

# `LastScan.outcome`, unless it is an error message. RUNNING is never stored.
OK, INTERRUPTED, RUNNING = "ok", "interrupted", "running"
UPDATE_UNFINISHED = "an undo, review or digest did not finish"

type Statistic = Literal["caught", "unsure", "missed", "rescued"]
# A "file review" is of mail outside any mailbox, such as an archive, so it only trains.
type Command = Literal["scan", "review", "file review"]


class Wait(enum.StrEnum):
    """The condition on which a message is processed again. The values are stored."""

    NONE = ""
    TRAINING = "training"  # Classify it once the model has enough training.
    JUNK_FOLDER = "junk"  # Move it once a junk folder is configured.
    READ = "reading"  # Train on it once the user has read it.
    WEEK = "week"  # Train on it if it is still in Junk when it is due.
    RETRY = "retry"  # Read it again when it is due.


class TrackedMessage(NamedTuple):
    """An entry whose message a scan has read."""

    identity: bytes
    wait: Wait = Wait.NONE
    due_time: float = 0


class LogEntry(NamedTuple):
    """The text of a `note` or `failed` action is in `subject`."""

    time: float
    mailbox: str
    action: str
    verdict: str = ""
    probability: float | None = None
    sender: str = ""
    subject: str = ""
    reason: str = ""


class UndoRecord(NamedTuple):
    """A move to `folder`, or training that replaced `previous_label`."""

    identity: bytes
    action: Literal["moved", "learned"]
    time: float
    # The verdict of a move, or the label of training.
    verdict: str
    sender: str = ""
    subject: str = ""
    reason: str = ""
    # None in a record from format 2.
    score: float | None = None
    previous_label: str = ""
    # The delivery time, which distinguishes identical messages.
    received: float = 0
    folder: str = ""
    # The path and role of the folder that the message left. "" is the inbox.
    source: str = ""
    source_role: str = "inbox"


class UndoBatch(NamedTuple):
    """What one scan or review moved and trained. `user` is "" for the shared model."""

    id: int
    location: str
    time: float
    command: Command
    user: str
    records: list[UndoRecord]


class LastScan(NamedTuple):
    location: str
    # When the latest scan started, and when the latest complete one last listed the folders.
    time: float = 0
    outcome: str = ""
    completed_time: float = 0
    # The warnings that have been printed, one a line, so that cron does not mail them again.
    reported_warnings: str = ""
    account: str = ""
    # Whose model it trained, or "" for the shared one.
    user: str = ""
    # The start of the first of the consecutive scans that could not reach the server.
    offline_since: float = 0
    # About the latest suspicious bulk change, unless that has been reversed.
    bulk_warning: str = ""
    bulk_warning_time: float = 0
    # The start of the latest scan that was killed or crashed.
    crash_time: float = 0
    # The server has asked for no requests before this time.
    retry_time: float = 0
