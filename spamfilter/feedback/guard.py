"""The guard against bulk changes, which a user does not mean message by message.

These functions are pure. A group is the feedback of one kind in one scan, or in one batch of a
server's events.
"""

import math

from spamfilter.feedback.events import Confidence, Feedback, Flag, MessageState, Reason
from spamfilter.verdict import Label, Verdict

# A larger group is a bulk change.
MAX_CORRECTIONS = 25
# A folder that receives more from Junk in a month is where the user discards spam.
MAX_MONTHLY_RESCUES = 5
# Spam that the filter misses seldom has a lower probability.
CERTAIN_HAM_PROBABILITY = 0.01


def get_group_key(feedback: Feedback) -> str:
    """Return the name of the feedback's group, or "" if no limit applies to it."""
    if feedback.is_junk_export:
        return f"export {feedback.action.folder}"
    return f"{feedback.label} {feedback.reason}" if feedback.is_correction else ""


def exceeds_limit(feedback: Feedback, group_size: int, rescue_count: int) -> bool:
    if feedback.is_junk_export:
        return rescue_count + group_size > MAX_MONTHLY_RESCUES
    return feedback.is_correction and group_size > MAX_CORRECTIONS


def limit_feedback(
    feedback: Feedback, group_size: int, rescue_count: int = 0, junk_size: float = math.inf
) -> Feedback:
    """Return what remains of `feedback` in a group of `group_size`.

    For a move from Junk to an ordinary folder, `rescue_count` is that folder's earlier rescues in
    a month, and `junk_size` is the number of messages left in Junk, which a server cannot see.
    """
    action = feedback.action
    is_excess = exceeds_limit(feedback, group_size, rescue_count)
    bulk = action.history if action.history and action.history.previous_label else None
    if feedback.is_junk_export:
        is_deliberate = action.flags & (Flag.READ | Flag.NOT_JUNK) or group_size < junk_size
        if is_deliberate and not is_excess:
            return feedback
        # Unread spam that went from the inbox to Junk, and now here, has not been moved back.
        if bulk and (Flag.READ in action.flags or not bulk.folder):
            return Feedback(action, MessageState.RESTORED, is_reversal=True)
        # If it was moved alone, opening it will show that it was not merely discarded.
        is_alone = group_size == 1 and Flag.READ not in action.flags
        return Feedback(action, MessageState.CLEARED, awaits_read=is_alone, is_junk_export=True)
    if not is_excess:
        return feedback
    if feedback.reason is Reason.ANSWERED:
        return feedback._replace(confidence=Confidence.NORMAL)
    if bulk and (bulk.state is MessageState.RESTORED) == (feedback.label == "spam"):
        state = MessageState.RESTORED if feedback.label == "ham" else MessageState.MOVED_BY_FILTER
        return Feedback(action, state, is_reversal=True)
    if feedback.label == "ham":
        feedback = feedback._replace(state=MessageState.RESTORED)
    return feedback._replace(confidence=Confidence.NORMAL, is_bulk=True)


def is_disputed(label: Label | None, verdict: Verdict) -> bool:
    """Return whether the filter is confident that `label` is wrong."""
    if label == "ham":
        return verdict.is_spam
    return verdict.label == "ham" and verdict.probability < CERTAIN_HAM_PROBABILITY


def describe_contradiction(
    label: Label | None, reason: Reason | None, bulk_count: int, disputed_count: int
) -> str:
    """Return a warning if the model disputes most of a bulk change, or else ""."""
    if disputed_count <= bulk_count / 2:
        return ""
    verb, opposite = ("junked", "ham") if label == "spam" else ("rescued", "spam")
    verb = f"reported as {label}" if reason is Reason.REPORTED else verb
    advice = "if that was a mistake, move them back"
    if _can_withhold(label, reason):
        advice = f"they are not learned unless you run `spamfilter train --{label}` on them"
    return (
        f"{bulk_count:,} messages were {verb} at once, though the model classifies "
        f"{disputed_count:,} of them as {opposite}; {advice}"
    )


def describe_export(folder: str, group_size: int) -> str:
    """Return a warning if Junk was emptied into `folder` in bulk, or else ""."""
    if group_size <= MAX_CORRECTIONS:
        return ""
    return (
        f"{group_size:,} messages were moved from Junk to {folder} at once, so they are not "
        "learned as ham; to rescue mail, move it to the inbox"
    )


def withhold_disputed(
    feedback: Feedback, *, disputed: bool, disputed_count: int, contradicted: bool
) -> Feedback | None:
    """Remove a label that the model disputes in bulk, as when much ham has reached Junk.

    The model can exclude a few wrong labels, but many that agree cause false positives.
    `disputed` is about this message, and the other two are about its group.
    """
    is_suspect = disputed and disputed_count > MAX_CORRECTIONS
    if not _can_withhold(feedback.label, feedback.reason) or not (
        is_suspect or (contradicted and feedback.is_bulk)
    ):
        return feedback
    # With its history recorded, moving it back trains nothing either.
    return feedback._replace(label=None) if feedback.is_bulk else None


def _can_withhold(label: Label | None, reason: Reason | None) -> bool:
    """A move to the inbox is always a rescue, but a bare report may come from emptying Junk."""
    return label == "spam" or reason is Reason.REPORTED
