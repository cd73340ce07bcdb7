"""Inferring the user's actions from a pass's changes. No mailbox records who moved a message.

This module only reads. `feedback.rules` decides what each action implies.
"""

from collections import Counter
from typing import NamedTuple

from spamfilter.feedback import guard
from spamfilter.feedback.events import (
    DAY_SECONDS,
    IN_JUNK,
    NEVER_MOVED,
    Confidence,
    Feedback,
    MessageState,
    UserAction,
    get_flags,
)
from spamfilter.feedback.rules import infer_feedback, infer_from_retention
from spamfilter.mailboxes.base import UNKNOWN_POSITIVE_COUNT, ScanRole
from spamfilter.mailboxes.folder_roles import is_gmail_folder
from spamfilter.scan.records import Wait
from spamfilter.scan.scan_pass import ObservedMessage, ScanPass

WEEK_SECONDS = 7 * DAY_SECONDS
MAX_CLOCK_SKEW_SECONDS = 60


class Inference(NamedTuple):
    # By identity, the feedback that trains a label or reverses a bulk change.
    feedback: dict[bytes, tuple[ObservedMessage, Feedback]]
    # The new states that imply no label. Feedback that is trained overrides them.
    transitions: list[tuple[ObservedMessage, MessageState]]
    # Each with its due time.
    waits: list[tuple[ObservedMessage, Wait, float]]
    warnings: list[str]


def infer_changes(scan_pass: ScanPass, messages: list[ObservedMessage], now: float) -> Inference:
    """Return what the `messages` of a pass imply, after the guard against bulk changes."""
    detector = _ActionDetector(scan_pass, messages, now)
    unlimited = detector.result.feedback
    result = detector.result._replace(feedback={})
    group_sizes = Counter(guard.get_group_key(feedback) for _, feedback in unlimited.values())
    exports = {
        feedback.action.folder: group_sizes[guard.get_group_key(feedback)]
        for _, feedback in unlimited.values()
        if feedback.is_junk_export
    }
    account, junk_diffs = scan_pass.mailbox.account, scan_pass.get_diffs("junk")
    rescue_counts = {folder: scan_pass.store.count_rescues(account, folder) for folder in exports}
    junk_size = sum(diff.count_messages() - len(diff.added) for diff in junk_diffs if exports)
    for message, feedback in unlimited.values():
        group_size = group_sizes[guard.get_group_key(feedback)]
        rescue_count = rescue_counts.get(feedback.action.folder, 0)
        limited = guard.limit_feedback(feedback, group_size, rescue_count, junk_size)
        _add_feedback(result, message, limited)
    result.warnings.extend(filter(None, map(guard.describe_export, exports, exports.values())))
    return result


def _add_feedback(result: Inference, message: ObservedMessage, feedback: Feedback) -> None:
    if feedback.label or feedback.is_reversal:
        result.feedback.setdefault(message.identity, (message, feedback))
    elif feedback.state:
        result.transitions.append((message, feedback.state))
    if feedback.awaits_read:
        result.waits.append((message, Wait.READ, 0))


class _ActionDetector:
    """Builds `result`, whose feedback the guard has not yet limited."""

    def __init__(self, scan_pass: ScanPass, messages: list[ObservedMessage], now: float) -> None:
        self._pass, self._mailbox, self._now = scan_pass, scan_pass.mailbox, now
        self.result = Inference({}, [], [], [])
        # In Junk, and never read by a scan before.
        self._unknown_messages: list[ObservedMessage] = []
        # If copies of a message disagree, the first of these decides.
        detectors = {
            "junk": self._detect_in_junk,
            "inbox": self._detect_in_inbox,
            "other inbox": self._detect_in_inbox,
            "unsure": self._detect_in_unsure,
            "ordinary": self._detect_in_archive,
            "all": self._detect_in_archive,
        }
        for role, detect in detectors.items():
            for message in messages:
                if message.diff.role == role:
                    detect(message)
            if role == "junk":
                self._detect_unknown_in_junk()

    def _detect_in_inbox(self, message: ObservedMessage) -> None:
        state, is_added = message.state, message.previous_entry is None
        was_away = state in IN_JUNK or state in (MessageState.IN_UNSURE, MessageState.CLEARED)
        if state is MessageState.MOVE_PENDING:
            sources = self._pass.get_diffs("junk", "unsure")
            was_away = any(message.identity in diff.removed for diff in sources)
        if is_added and was_away and self._was_moved(message, "junk", "unsure"):
            self._add_action(message, "junk")
        elif message.diff.role == "inbox" and not (is_added and self._mailbox.flags_can_be_forged):
            self._add_action(message, None)

    def _detect_in_unsure(self, message: ObservedMessage) -> None:
        is_unlabeled = message.state in (None, MessageState.ACCEPTED, MessageState.MOVE_PENDING)
        if message.previous_entry:
            self._add_action(message, None)
        elif is_unlabeled and not self._is_in_inbox(message):
            self.result.transitions.append((message, MessageState.IN_UNSURE))

    def _detect_in_junk(self, message: ObservedMessage) -> None:
        state, next_state = message.state, None
        if message.previous_entry:
            self._add_action(message, "junk")
            is_due = message.diff.get_wait(message.entry) is not Wait.WEEK
            if state is MessageState.JUNKED_UPSTREAM and is_due:
                self._detect_retention(message)
        elif state in (MessageState.MOVE_PENDING, MessageState.CLEARED):
            next_state = None if self._is_in_inbox(message) else MessageState.MOVED_BY_FILTER
        elif state in (MessageState.MOVED_BY_FILTER, MessageState.JUNKED_BY_USER):
            next_state = state
        elif state is MessageState.REPORTED_SPAM or self._was_junked_by_user(message):
            self._add_move_to_junk(message)
        elif state in NEVER_MOVED:
            pass  # Another copy, or one that `undo` or `review` was about to move.
        elif state is MessageState.TAGGED or message.mail.filter_verdict == "spam":
            next_state = MessageState.MOVED_BY_FILTER
        else:
            next_state = MessageState.JUNKED_UPSTREAM
            if state is None:
                self._unknown_messages.append(message)
            else:
                self._detect_retention(message)
        if next_state:
            self.result.transitions.append((message, next_state))

    def _was_junked_by_user(self, message: ObservedMessage) -> bool:
        """Return whether the user moved to Junk a message that a scan has seen elsewhere."""
        state = message.state
        if state in (None, MessageState.JUNKED_UPSTREAM):
            return False
        if not self._was_moved(message, "inbox", "unsure"):
            return False
        if state in NEVER_MOVED:
            return message.identity in self._pass.removed or self._is_in_inbox(message)
        if state is MessageState.TAGGED:
            # A scan that moves spam may have moved it, if its state has been restored since.
            return not self._mailbox.junk
        return message.mail.filter_verdict != "spam" or state is MessageState.IN_UNSURE

    def _detect_unknown_in_junk(self) -> None:
        """Each is old mail that the user moved, new mail moved between scans, or a filter's."""
        since, inbox = self._pass.since, self._pass.inbox
        sources = self._pass.get_diffs("inbox", "unsure", "ordinary", "all")
        keys = {key for diff in sources for key in diff.removed_keys}
        old = [
            message
            for message in self._unknown_messages
            if (message.entry.read or not message.has_spam_header)
            and message.mail.received <= since
        ]
        is_explained = len(old) <= sum(diff.removed_unknown_count for diff in sources)
        moved = {message.identity for message in old if is_explained}
        new = []
        for message in self._unknown_messages:
            has_same_key = self._mailbox.keys_follow_moves and message.entry.key in keys
            if message.identity in moved or has_same_key:
                self._add_move_to_junk(message)
            elif since and not message.has_spam_header:
                new.append(message)
        if inbox.transient_count != 0 and not inbox.is_first:
            self._detect_moves_between_scans(new, inbox.transient_count)
        for message in self._unknown_messages:
            self._detect_retention(message)

    def _detect_moves_between_scans(self, new: list[ObservedMessage], count: int | None) -> None:
        """Decide which of Junk's `new` messages are among the inbox's `count` transient ones."""
        since, is_count_unknown = self._pass.since, count == UNKNOWN_POSITIVE_COUNT
        # A gap in the UIDs looks like transient messages, so a count must match exactly, and
        # Junk's own UIDs must be contiguous.
        is_exact = count == len(new) and all(
            message.diff.is_first or message.diff.transient_count == 0 for message in new
        )
        all_moved = (is_exact or is_count_unknown) and not self._has_other_transients()
        if is_count_unknown:
            new = [message for message in new if message.mail.moved_in is not False] or new
        for message in new:
            last_delivery = message.diff.folder.get_last_delivery_time()
            not_delivered = last_delivery is not None and last_delivery < since
            is_recent = message.mail.received > since - MAX_CLOCK_SKEW_SECONDS
            # Providers set $Junk too, so on a server it proves nothing.
            has_keyword = message.entry.junk and not self._mailbox.tags_are_flags
            # Without a count, an opened one among several may be a provider's false positive.
            is_ambiguous = is_count_unknown and len(new) > 1 and message.entry.read
            if (all_moved and not is_ambiguous) or (is_recent and (not_delivered or has_keyword)):
                self._add_action(message, "inbox", confidence=Confidence.NORMAL)
            elif is_recent and message.mail.moved_in is not False:
                self._add_action(message, "inbox", confidence=Confidence.WEAK)

    def _has_other_transients(self) -> bool:
        """Return whether more mail was deleted or filed than has been seen to leave a folder.

        Junk does not count, since what left it may have gone through the inbox.
        """
        added_count = removed_count = 0
        for diff in self._pass.diffs:
            removed_count += len(diff.removed_keys) * (diff.role not in ("trash", "junk"))
            if diff.role in ("trash", "ordinary"):
                added_count += sum(diff.role == "trash" or entry.read for entry in diff.added)
        return added_count > removed_count

    def _detect_retention(self, message: ObservedMessage) -> None:
        due_time = (message.mail.received or self._now) + WEEK_SECONDS
        if not message.previous_entry and due_time > self._now:
            self.result.waits.append((message, Wait.WEEK, due_time))
        elif feedback := infer_from_retention(_build_action(message, "junk")):
            _add_feedback(self.result, message, feedback)

    def _detect_in_archive(self, message: ObservedMessage) -> None:
        scan_pass, state, diff = self._pass, message.state, message.diff
        if message.previous_entry:
            is_opened = message.entry.read and diff.get_wait(message.entry) is Wait.READ
            if state is MessageState.CLEARED and is_opened:
                self._add_action(message, "junk", "ordinary")
            else:
                self._add_filing(message, from_inbox=False)
        elif scan_pass.contains_message(message.identity, "inbox", "junk", "unsure"):
            pass  # A rule has stored a copy. What happens to the other one counts.
        elif state in IN_JUNK or state is MessageState.MOVE_PENDING:
            if _is_archive(message) and (_has_same_delivery(message) or message.mail.tagged):
                self._add_action(message, "junk", "ordinary")
        elif state not in (*NEVER_MOVED, MessageState.REPORTED_SPAM, MessageState.CLEARED):
            from_inbox = state is MessageState.ACCEPTED or (
                self._mailbox.keys_follow_moves
                and message.entry.key in scan_pass.inbox.removed_keys
            )
            is_new = 0 < scan_pass.since - MAX_CLOCK_SKEW_SECONDS < message.mail.received
            is_known = from_inbox or state is not None or self._is_initial_training(message)
            if is_known or not (
                self._mailbox.flags_can_be_forged or (diff.is_first and not is_new)
            ):
                self._add_filing(
                    message, from_inbox=from_inbox and state is not MessageState.TAGGED
                )

    def _add_filing(self, message: ObservedMessage, *, from_inbox: bool) -> None:
        """With the target role "all", only the message's flags count, and not its folder."""
        source: ScanRole | None = "inbox" if from_inbox else None
        is_filed = _is_archive(message)
        if message.state is MessageState.IN_UNSURE:
            source = "unsure"
        elif not from_inbox:
            # All Mail also contains sent mail, and whatever a rule has filed.
            is_filed &= message.diff.role == "ordinary" or self._is_initial_training(message)
            may_be_spam = any(diff.removed_unknown_count for diff in self._pass.get_diffs("junk"))
            is_filed &= not (may_be_spam and message.entry.read)
        self._add_action(message, source, "ordinary" if is_filed else "all")

    def _add_move_to_junk(self, message: ObservedMessage) -> None:
        source: ScanRole = "inbox" if message.identity in self._pass.inbox.removed else "ordinary"
        self._add_action(message, source, confidence=Confidence.CORRECTION)

    def _add_action(
        self,
        message: ObservedMessage,
        source: ScanRole | None,
        target: ScanRole | None = None,
        confidence: Confidence | None = None,
    ) -> None:
        # Flags from before the folder's first scan are no corrections.
        is_old = message.diff.is_first and message.state is None
        action = _build_action(message, source)._replace(
            target=target or message.diff.role,
            confidence=confidence or (Confidence.NORMAL if is_old else Confidence.CORRECTION),
        )
        if feedback := infer_feedback(action):
            _add_feedback(self.result, message, feedback)

    def _was_moved(self, message: ObservedMessage, *sources: ScanRole) -> bool:
        """Return whether a known message was moved, not delivered again. One sign may be chance."""
        has_left = not self._pass.contains_message(message.identity, *sources)
        signs = has_left, _has_same_delivery(message), message.mail.tagged, message.entry.read
        return sum(signs) >= 2

    def _is_in_inbox(self, message: ObservedMessage) -> bool:
        return self._pass.contains_message(message.identity, "inbox")

    def _is_initial_training(self, message: ObservedMessage) -> bool:
        return message.diff.is_first and self._pass.is_untrained


def _build_action(message: ObservedMessage, source: ScanRole | None) -> UserAction:
    return UserAction(
        message.identity,
        source,
        message.diff.role,
        message.diff.folder.path,
        get_flags(message.entry),
        get_flags(message.previous_entry) if message.previous_entry else None,
        message.history,
        has_spam_header=message.has_spam_header,
    )


def _has_same_delivery(message: ObservedMessage) -> bool:
    return message.history is not None and message.history.delivery_id == message.mail.delivery_id


def _is_archive(message: ObservedMessage) -> bool:
    """Except on Gmail, a folder of all mail shows deleted mail and spam too."""
    return message.diff.role == "ordinary" or is_gmail_folder(message.diff.folder.path)
