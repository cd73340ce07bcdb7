"""What one user action implies. These functions are pure; `guard` then limits bulk changes."""

from spamfilter.feedback.events import (
    LABELED_SPAM,
    NEVER_MOVED,
    Confidence,
    Feedback,
    Flag,
    MessageState,
    Reason,
    UserAction,
)
from spamfilter.mailboxes.folder_roles import is_not_spam_name, split_levels
from spamfilter.verdict import Label, StoredLabel, Verdict

# The states in which the user has not yet said anything about a message.
_UNLABELED = (None, MessageState.ACCEPTED, MessageState.TAGGED, MessageState.IN_UNSURE)


def infer_feedback(action: UserAction) -> Feedback | None:
    """Return the feedback of a move or a change of flags, or None if it implies nothing."""
    feedback = None if action.state is MessageState.DIGEST else _apply_rules(action)
    return feedback if feedback and (feedback.state or feedback.awaits_read) else None


def infer_from_report(action: UserAction, label: Label, reason: Reason) -> Feedback | None:
    """Return the feedback of an explicit label, as from `review` or `spamc -L`."""
    if action.state is MessageState.DIGEST:
        return None
    state = MessageState.JUNKED_BY_USER if action.target == "junk" else MessageState.REPORTED_SPAM
    state = MessageState.RESCUED if label == "ham" else state
    return Feedback(action, state, label, reason, Confidence.CORRECTION)


def infer_from_retention(action: UserAction) -> Feedback | None:
    """Return the feedback of leaving in Junk, for a week, what another filter put there."""
    if action.flags & (Flag.NOT_JUNK | Flag.ANSWERED | Flag.FLAGGED):
        return None
    # Users open the ham that they find in Junk, and leave it there.
    confidence = Confidence.WEAK if Flag.READ in action.flags else Confidence.NORMAL
    return Feedback(action, MessageState.JUNKED_UPSTREAM, "spam", Reason.LEFT_IN_JUNK, confidence)


def check_feedback(
    feedback: Feedback, verdict: Verdict, stored_label: StoredLabel | None
) -> Feedback | None:
    """Return `feedback` adjusted for the filter's verdict and label, or None if they refute it."""
    is_weak, reason = feedback.confidence is Confidence.WEAK, feedback.reason
    is_implicit = is_weak or reason in (Reason.FILED, Reason.LEFT_IN_JUNK)
    if is_implicit and stored_label:
        return None
    # A provider's false positive in Junk is often unsure, so weak spam needs the model's agreement.
    is_refuted = verdict.is_spam if feedback.label == "ham" else not verdict.is_spam
    if is_weak and is_refuted and not verdict.is_untrained:
        return None
    if is_implicit and feedback.label == "spam" and verdict.is_trusted:
        return None
    # Some clients set $NotJunk on all that they accept, so it must overturn a verdict to count.
    if reason is Reason.KEYWORD and feedback.label == verdict.label == "ham":
        overturns = feedback.action.state in LABELED_SPAM
        return feedback if overturns else feedback._replace(confidence=Confidence.NORMAL)
    return feedback


def _apply_rules(action: UserAction) -> Feedback | None:
    from_junk = action.is_move and action.source in ("junk", "unsure")
    match action.target:
        case "junk" if action.is_move:
            return _infer_from_move_to_junk(action)
        # Clients set $Junk on whatever they find in Junk, so only the opposite counts.
        case "junk" if action.new_flags & (Flag.NOT_JUNK | Flag.ANSWERED):
            return _infer_from_flags(action)
        case "inbox" | "other inbox" if from_junk:
            return _infer_from_rescue(action)
        case "inbox" | "unsure" | "all":
            return _infer_from_flags(action)
        case "ordinary" if from_junk and _is_not_spam_folder(action.folder):
            return _infer_from_rescue(action)
        case "ordinary" if action.source == "junk":
            feedback = None if action.is_move else _infer_from_flags(action)
            return feedback or _infer_from_rescue(action)._replace(is_junk_export=True)
        case "ordinary":
            return _infer_from_flags(action) or _infer_from_filing(action)
    return None


def _is_not_spam_folder(folder: str) -> bool:
    return any(map(is_not_spam_name, split_levels(folder)[-1:]))


def _infer_from_move_to_junk(action: UserAction) -> Feedback | None:
    state, is_read = action.state, Flag.READ in action.flags
    # A client's rule may act on this filter's tag, but a rule does not read.
    if state is MessageState.MOVE_PENDING or (state is MessageState.TAGGED and not is_read):
        return Feedback(action, MessageState.MOVED_BY_FILTER)
    if state is MessageState.REPORTED_SPAM:
        return Feedback(action, MessageState.JUNKED_BY_USER)
    if action.source == "junk" or (not action.source and action.has_spam_header and not is_read):
        return None
    return Feedback(action, MessageState.JUNKED_BY_USER, "spam", Reason.JUNKED, action.confidence)


def _infer_from_rescue(action: UserAction) -> Feedback:
    if action.state in NEVER_MOVED:
        return Feedback(action, None)
    return Feedback(action, MessageState.RESCUED, "ham", Reason.RESCUED, action.confidence)


def _infer_from_filing(action: UserAction) -> Feedback | None:
    if action.state not in _UNLABELED or not (action.is_move or Flag.READ in action.new_flags):
        return None
    feedback = Feedback(action, MessageState.FILED, "ham", Reason.FILED)
    if action.state is MessageState.IN_UNSURE:
        return feedback
    if Flag.READ not in action.flags:
        return Feedback(action, None, awaits_read=True)
    is_weak = action.source != "inbox" or action.state is MessageState.TAGGED
    return feedback._replace(confidence=Confidence.WEAK) if is_weak else feedback


def _infer_from_flags(action: UserAction) -> Feedback | None:
    """Return None without a relevant new flag, and an empty feedback if the flag is redundant."""
    flags, new_flags, state = action.flags, action.new_flags, action.state
    if action.is_move and (state in NEVER_MOVED or state is MessageState.REPORTED_SPAM):
        return None  # The flags moved with the message.
    redundant = Feedback(action, None)
    if Flag.NOT_JUNK in new_flags and (Flag.JUNK not in flags or state is MessageState.TAGGED):
        if state is MessageState.RESCUED:
            return redundant
        return Feedback(action, MessageState.RESCUED, "ham", Reason.KEYWORD, action.confidence)
    if Flag.JUNK in new_flags and Flag.NOT_JUNK not in flags:
        is_labeled = state in LABELED_SPAM or state is MessageState.MOVE_PENDING
        if is_labeled or (action.is_move and action.has_spam_header):
            return redundant
        state = MessageState.REPORTED_SPAM
        return Feedback(action, state, "spam", Reason.KEYWORD, action.confidence)
    if Flag.ANSWERED in new_flags:
        return Feedback(action, MessageState.RESCUED, "ham", Reason.ANSWERED, action.confidence)
    if Flag.FLAGGED in new_flags and state in (*_UNLABELED, MessageState.CLEARED):
        # A rule can flag mail at delivery.
        is_weak = action.is_move and Flag.READ not in flags
        confidence = Confidence.WEAK if is_weak else Confidence.NORMAL
        return Feedback(action, MessageState.FILED, "ham", Reason.FLAGGED, confidence)
    return None
