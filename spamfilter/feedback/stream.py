"""Feedback for a server, which receives a user's actions one event at a time.

Each event trains at once. When a batch of events exceeds a limit of the guard, the earlier events
are evaluated again, so that the model ends as it would after one scan of them all.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from spamfilter.engine import FilterEngine
from spamfilter.errors import NoModelError
from spamfilter.feedback import guard
from spamfilter.feedback.events import (
    IN_JUNK,
    Feedback,
    Flag,
    History,
    MessageState,
    Reason,
    UserAction,
    build_history,
)
from spamfilter.feedback.journal import Batch, Group, Journal, JournalRecord, list_batches
from spamfilter.feedback.rules import infer_feedback, infer_from_report
from spamfilter.feedback.trainer import (
    TrainingExample,
    get_reversal_labels,
    prepare_examples,
    restore_labels,
    revert_and_classify,
    train_examples,
    train_records,
)
from spamfilter.mail.filter_headers import has_spam_verdict
from spamfilter.mail.identity import compute_identity
from spamfilter.mail.layout import split_message
from spamfilter.mailboxes.base import JUNK_KEYWORDS, NOT_JUNK_KEYWORDS, parse_verdict_field
from spamfilter.mailboxes.folder_roles import assign_roles
from spamfilter.policy.sent import extract_sent_facts
from spamfilter.verdict import Label

__all__ = ["EventResult", "MailEvent", "apply_event", "list_batches"]

# The user's IMAP command waits for each event, so only a sample of mail filed in bulk is trained.
MAX_IMPLICIT_EVENTS = 25
_FLAGS = {
    r"\seen": Flag.READ,
    r"\answered": Flag.ANSWERED,
    r"\flagged": Flag.FLAGGED,
    **dict.fromkeys(map(bytes.decode, JUNK_KEYWORDS), Flag.JUNK),
    **dict.fromkeys(map(bytes.decode, NOT_JUNK_KEYWORDS), Flag.NOT_JUNK),
}
_SCAN_KEYWORD = "$spamfilter"


class MailEvent(NamedTuple):
    """A move or a change of flags, or with `label` an explicit report."""

    raw: bytes
    # Selects the journal, even if all users train one shared model.
    user: str = ""
    # Folder names. `source` is None for an upload, and equals `target` if only flags changed.
    source: str | None = None
    target: str = ""
    # IMAP flags and keywords, in any letter case.
    flags: Collection[str] = ()
    changed_flags: Collection[str] = ()
    # Special-use attributes by folder name.
    special_use: Mapping[str, Collection[str]] = frozendict()
    label: Label | Literal["forget"] | None = None
    # When a queued event happened. None means now.
    time: float | None = None


class EventResult(NamedTuple):
    """`label` is None if the event trains nothing. `warning` is set once for a bulk change."""

    label: Label | None = None
    reason: str = ""
    changed: bool = False
    correction: bool = False
    warning: str = ""


def apply_event(spam_filter: FilterEngine, event: MailEvent) -> EventResult:
    """Train on `event`. The journal is written last, so a failed event can be applied again."""
    identity, now = compute_identity(event.raw), event.time or time.time()
    journal = Journal(spam_filter, event.user)
    batches, history = journal.read(identity)
    if history and event.time and event.time < history.time:
        return EventResult()
    action = _build_action(event, identity, history)
    if event.label == "forget":
        changed = bool(spam_filter.forget_identities([identity]))
        record = JournalRecord(Feedback(action, MessageState.ACCEPTED), "null", False)
        journal.write(now, [(record, History(MessageState.ACCEPTED, time=now))], {})
        return EventResult(changed=changed)
    if action.target == "sent" and action.is_move and action.source != "junk":
        spam_filter.record_sent(extract_sent_facts(event.raw))
    if event.label:
        feedback = infer_from_report(action, event.label, Reason.REPORTED)
    else:
        feedback = infer_feedback(action)
    if feedback is None or feedback.state is None:
        return EventResult()
    return _BatchUpdate(spam_filter, journal, batches, now).apply_feedback(feedback, event.raw)


def _build_action(event: MailEvent, identity: bytes, history: History | None) -> UserAction:
    """Infer what a scan would have observed. Without a history, the tag gives the state."""
    attributes = {name: list(map(str.encode, values)) for name, values in event.special_use.items()}
    names = ["INBOX", "Junk", *filter(None, (event.source, event.target))]
    roles = assign_roles(names, attributes)
    source, target = roles.get(event.source or ""), roles.get(event.target, "inbox")
    flags = _parse_flags(event.flags)
    previous_flags = None
    if event.source == event.target:
        previous_flags = flags & ~_parse_flags(event.changed_flags)
    has_keyword = _SCAN_KEYWORD in map(str.lower, event.flags)
    is_tagged = has_keyword or parse_verdict_field(event.raw) == "spam"

    state = history.state if history else None
    if state is MessageState.DIGEST:
        pass
    elif has_keyword and target == "junk" and previous_flags is None:
        state = MessageState.MOVE_PENDING
    elif state is None and (source == "junk" or (is_tagged and source in (None, "trash"))):
        state = MessageState.MOVED_BY_FILTER if is_tagged else MessageState.JUNKED_UPSTREAM
    elif state is None and (source or is_tagged):
        state = MessageState.TAGGED if is_tagged else MessageState.ACCEPTED
    if previous_flags is None and state in IN_JUNK and source in (None, "trash"):
        source = "junk"  # Outlook and mbsync move by uploading.
    elif state is MessageState.CLEARED and target == "inbox":
        source = "junk"
    history = (history or History(state))._replace(state=state) if state else None
    return UserAction(
        identity,
        source,
        target,
        event.target,
        flags,
        previous_flags,
        history,
        has_spam_header=has_spam_verdict(split_message(event.raw)[0]),
    )


def _parse_flags(names: Iterable[str]) -> Flag:
    return Flag(sum({_FLAGS.get(name.lower(), Flag.NONE).value for name in names}))


class _BatchUpdate:
    """Applies one event's feedback within its batch."""

    def __init__(
        self, spam_filter: FilterEngine, journal: Journal, batches: list[Batch], now: float
    ) -> None:
        self._filter, self._journal, self._now = spam_filter, journal, now
        self._batch = journal.get_current_batch(batches, now)
        self._other_batches = [batch for batch in batches if batch is not self._batch]

    def apply_feedback(self, original: Feedback, raw: bytes) -> EventResult:
        is_implicit = original.reason in (Reason.FILED, Reason.FLAGGED)
        key = "implicit" if is_implicit else guard.get_group_key(original)
        group = self._batch.groups.get(key, Group())
        if is_implicit and group.size >= MAX_IMPLICIT_EVENTS:
            return EventResult()
        size = group.size + 1
        rescue_count = sum(b.groups.get(key, Group()).trained_count for b in self._other_batches)
        if guard.exceeds_limit(original, size, rescue_count) and not group.is_limited:
            group = self._limit_group(key, group, rescue_count)
        feedback = guard.limit_feedback(original, size, rescue_count)
        warning, disputed, changed, example = None, False, False, None
        if feedback.is_reversal:
            changed, warning = (
                bool(restore_labels(self._filter, get_reversal_labels([feedback]))),
                "",
            )
        elif feedback.label:
            if not (example := self._prepare_example(feedback, raw)):
                return EventResult()
            feedback = example.feedback
            if feedback.is_bulk:
                disputed = guard.is_disputed(feedback.label, example.verdict)
                disputed_count = group.disputed_count + disputed
                warning = (
                    guard.describe_contradiction(
                        feedback.label, feedback.reason, size, disputed_count
                    )
                    or None
                )
                feedback = _withhold(feedback, disputed, size, disputed_count)
                example = example._replace(feedback=feedback)
            train_examples(self._filter, [example])
            changed = example.changes_model
        elif feedback.is_junk_export:
            warning = guard.describe_export(feedback.action.folder, size) or None

        is_trained, previous_label = False, "null"
        if example:
            is_trained, previous_label = changed, example.previous_label
        history = build_history(feedback, "", self._now, previous_label)._replace(time=self._now)
        change = JournalRecord(original, previous_label, is_trained), history
        self._journal.write(self._now, [change], {key: Group(1, is_trained, disputed)}, warning)
        return EventResult(
            feedback.label,
            feedback.reason or "",
            changed,
            feedback.is_correction and bool(feedback.label),
            "" if self._batch.warning else warning or "",
        )

    def _prepare_example(self, feedback: Feedback, raw: bytes) -> TrainingExample | None:
        try:
            examples = prepare_examples(self._filter, [(feedback, raw)])
        except NoModelError:
            self._filter.create_model()
            examples = prepare_examples(self._filter, [(feedback, raw)])
        return examples[0] if examples else None

    def _limit_group(self, key: str, group: Group, rescue_count: int) -> Group:
        """Revert the group's training, and repeat what the guard allows. Return its new counts."""
        records = {
            record.feedback.identity: record
            for record in self._journal.list_records(self._batch)
            if guard.get_group_key(record.feedback) == key
        }
        limited = [
            guard.limit_feedback(record.feedback, group.size + 1, rescue_count)
            for record in records.values()
        ]
        labels = {i: record.previous_label for i, record in records.items() if record.is_trained}
        # The verdicts must come from a model that these corrections have not shifted.
        reverted = revert_and_classify(self._filter, labels | get_reversal_labels(limited))
        disputed = {
            feedback.identity
            for feedback in limited
            if feedback.is_bulk
            and feedback.identity in reverted
            and guard.is_disputed(feedback.label, reverted[feedback.identity].verdict)
        }
        limited = [_withhold(f, f.identity in disputed, group.size, len(disputed)) for f in limited]
        trained = {f.identity for f in limited if f.label and f.identity in reverted}
        train_records(self._filter, [reverted[identity].record for identity in sorted(trained)])
        changes = []
        for feedback in limited:
            record = records[feedback.identity]._replace(is_trained=feedback.identity in trained)
            history = build_history(feedback, "", self._now, record.previous_label)
            changes.append((record, history._replace(time=self._now)))
        increment = Group(0, len(trained) - group.trained_count, len(disputed), is_limited=True)
        self._journal.write(self._now, changes, {key: increment})
        return Group(group.size, len(trained), len(disputed), is_limited=True)


def _withhold(feedback: Feedback, disputed: bool, size: int, disputed_count: int) -> Feedback:
    contradicted = bool(
        guard.describe_contradiction(feedback.label, feedback.reason, size, disputed_count)
    )
    return guard.withhold_disputed(
        feedback, disputed=disputed, disputed_count=disputed_count, contradicted=contradicted
    ) or feedback._replace(label=None)
