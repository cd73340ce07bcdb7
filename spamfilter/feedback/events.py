"""User actions, the feedback that they imply, and the states of a message."""

import enum
from typing import NamedTuple

from spamfilter.mailboxes.base import Entry, ScanRole
from spamfilter.verdict import Label

DAY_SECONDS = 24 * 3600
# How long undo records are stored, and the period of the limit on rescues.
MONTH_SECONDS = 30 * DAY_SECONDS


class MessageState(enum.StrEnum):
    """What last happened to a message. The values are stored."""

    ACCEPTED = "kept"  # In the inbox, and not classified as spam.
    TAGGED = "tagged"  # Classified as spam, and left in the inbox.
    MOVE_PENDING = "moving"  # A scan has started to move it.
    MOVED_BY_FILTER = "moved"  # In Junk, by this filter's verdict.
    IN_UNSURE = "unsure"  # In the unsure folder.
    JUNKED_UPSTREAM = "found"  # In Junk, probably by another filter's verdict.
    REPORTED_SPAM = "marked"  # Reported by the user, and not yet observed in Junk.
    JUNKED_BY_USER = "junked"
    CLEARED = "cleared"  # Removed from Junk in a way that implies no label.
    FILED = "filed"  # Read and filed, or flagged.
    RESCUED = "rescued"  # Reported as ham by the user.
    RESTORED = "returned"  # Put back by `undo`, or in bulk. Implies no label.
    DIGEST = "digest"  # This filter's own digest. A final state.


IN_JUNK = frozenset(
    {MessageState.MOVED_BY_FILTER, MessageState.JUNKED_UPSTREAM, MessageState.JUNKED_BY_USER}
)
LABELED_SPAM = IN_JUNK | {MessageState.TAGGED, MessageState.REPORTED_SPAM}
NEVER_MOVED = frozenset({MessageState.RESCUED, MessageState.RESTORED, MessageState.DIGEST})


class Reason(enum.StrEnum):
    """The action that implies a label. The values are stored and printed."""

    JUNKED = "junked"
    RESCUED = "rescued"
    KEYWORD = "marked"
    ANSWERED = "answered"
    FLAGGED = "flagged"
    FILED = "filed"
    LEFT_IN_JUNK = "left in junk"
    REVIEWED = "reviewed"
    REPORTED = "reported"


class Confidence(enum.Enum):
    WEAK = enum.auto()  # Dropped unless the model's verdict allows it.
    NORMAL = enum.auto()  # Trained, but the model may exclude it as mislabeled.
    CORRECTION = enum.auto()  # Deliberate, so never excluded.


class Flag(enum.Flag):
    """The flags and keywords of a message. The values are stored."""

    NONE = 0
    READ = 1
    ANSWERED = 2
    FLAGGED = 4
    JUNK = 8
    NOT_JUNK = 16


def get_flags(entry: Entry) -> Flag:
    values = entry.read, entry.answered, entry.flagged, entry.junk, entry.not_junk
    return Flag(sum(value << index for index, value in enumerate(values)))


class History(NamedTuple):
    """The stored state of one message identity."""

    state: MessageState
    # Distinguishes a moved message from a second delivery of the same bytes.
    delivery_id: str = ""
    time: float = 0
    # The folder that it was rescued to. After a move to Junk, non-empty if it left the inbox.
    folder: str = ""
    # The model's label before a bulk change, as JSON, in case the user reverses the change.
    previous_label: str | None = None


class UserAction(NamedTuple):
    """A move of one message, or a change of its flags."""

    identity: bytes
    # The role of the folder that it left, or None if that is unknown.
    source: ScanRole | None
    # The role of the folder that contains it now, and that folder's name or path.
    target: ScanRole
    folder: str = ""
    flags: Flag = Flag.NONE
    # None if it has just been added to `folder`.
    previous_flags: Flag | None = None
    history: History | None = None
    # Less than CORRECTION if the observer is not sure that the user did this, and recently.
    confidence: Confidence = Confidence.CORRECTION
    # Whether its header has any filter's spam verdict.
    has_spam_header: bool = False

    @property
    def state(self) -> MessageState | None:
        return self.history.state if self.history else None

    @property
    def is_move(self) -> bool:
        return self.previous_flags is None

    @property
    def new_flags(self) -> Flag:
        return self.flags & ~(self.previous_flags or Flag.NONE)


class Feedback(NamedTuple):
    """A message's next state (None: unchanged) and the label to train it with (None: none)."""

    action: UserAction
    state: MessageState | None
    label: Label | None = None
    reason: Reason | None = None
    confidence: Confidence = Confidence.NORMAL
    # Part of a bulk change, so the model's previous label is recorded in the history.
    is_bulk: bool = False
    # Reverses a bulk change: the model is to get the history's `previous_label` back.
    is_reversal: bool = False
    # To be evaluated again when the user reads the message.
    awaits_read: bool = False
    # Moved from Junk to an ordinary folder, which may only be a way of emptying Junk.
    is_junk_export: bool = False

    @property
    def identity(self) -> bytes:
        return self.action.identity

    @property
    def is_correction(self) -> bool:
        return self.confidence is Confidence.CORRECTION


def advance_history(
    history: History | None, state: MessageState, delivery_id: str, now: float
) -> History:
    """Return `history` in a new state that implies no label, so its other fields are unchanged."""
    return (history or History(state, time=now))._replace(state=state, delivery_id=delivery_id)


def build_history(
    feedback: Feedback, delivery_id: str, now: float, previous_label: str | None = None
) -> History:
    """Return the history after `feedback`. `previous_label` is stored only for a bulk change."""
    action, state = feedback.action, feedback.state
    assert state is not None
    if not (feedback.label or feedback.is_bulk or feedback.is_reversal):
        return advance_history(action.history, state, delivery_id, now)
    folder = action.folder if feedback.is_junk_export and feedback.label else ""
    if feedback.reason is Reason.JUNKED and action.source == "inbox":
        folder = "inbox"
    return History(state, delivery_id, now, folder, previous_label if feedback.is_bulk else None)
