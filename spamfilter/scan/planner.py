"""Which mail in the inbox to classify, and what to do with each verdict. This module only reads."""

import itertools
import time
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from spamfilter.engine import FilterEngine
from spamfilter.feedback.events import NEVER_MOVED, History, MessageState, advance_history
from spamfilter.mail.layout import looks_like_mail
from spamfilter.mailboxes.base import Change, Entry, StoredMessage
from spamfilter.policy.rules import apply_context
from spamfilter.scan.inference import Inference
from spamfilter.scan.records import Statistic, Wait
from spamfilter.scan.scan_pass import ObservedMessage, ScanPass
from spamfilter.verdict import ReasonCode, Verdict
lazy from spamfilter.feedback.trainer import classify_messages

_USER_LABELED = NEVER_MOVED | {MessageState.REPORTED_SPAM, MessageState.FILED}


class PlannedAction(NamedTuple):
    """A change, and what to store for it. A silent one is neither applied nor logged."""

    change: Change
    received: float
    # None if it is unchanged.
    history: History | None
    wait: Wait
    statistic: Statistic | None
    is_silent: bool
    # The verdict before the delivery context, if its parse has failed for the first time.
    failed_verdict: Verdict | None = None


class ActionPlanner:
    """Selects the new mail of one pass. Call `plan_actions` after the feedback has been trained."""

    def __init__(
        self, scan_pass: ScanPass, messages: list[ObservedMessage], inference: Inference
    ) -> None:
        self._pass, self._mailbox, self._inbox = scan_pass, scan_pass.mailbox, scan_pass.inbox
        self._observed: dict[Entry, ObservedMessage] = {}
        self._included: dict[Entry, None] = {}
        # New, but marked as read by a header that the sender may have written.
        self._only_if_spam: set[Entry] = set()
        # New, and read by the user before any scan.
        self.skipped: list[ObservedMessage] = []
        if self._inbox.is_first:
            self.include_entries(entry for entry in self._inbox.added if not entry.read)
        for message in messages:
            if message.diff is self._inbox:
                self._select_message(message, inference)

    def include_entries(self, entries: Iterable[Entry]) -> None:
        """Classify `entries` too, though they are not new."""
        self._included.update(dict.fromkeys(entries))

    def list_entries(self) -> list[Entry]:
        return [*self._included, *self._observed]

    def plan_actions(
        self, spam_filter: FilterEngine, decided: Container[bytes]
    ) -> Iterator[PlannedAction]:
        """Classify the selected mail. The identities in `decided` keep their state unless moved."""
        failed = self._pass.store.get_parse_errors(self._mailbox.account)
        # A stored verdict saves another parse that runs to its timeout, unless it is obsolete.
        labels = spam_filter.get_labels(failed)
        cached = {i: v for i, v in failed.items() if not v.is_untrained and i not in labels}
        logged, planned = set(failed), set()
        messages, lookahead = itertools.tee(self._read_messages())
        raws = (mail.raw for identity, mail, _ in lookahead if identity not in cached)
        verdicts = classify_messages(spam_filter, raws)
        for identity, mail, history in messages:
            verdict = cached.get(identity) or next(verdicts)
            is_decided = identity in decided or identity in planned
            action = self._plan_action(identity, mail, history, verdict, is_decided)
            planned.add(identity)
            if verdict.parse_error and identity not in logged:
                logged.add(identity)
                action = action._replace(failed_verdict=verdict)
            yield action
        next(verdicts, None)  # Ends the worker processes.

    def _select_message(self, message: ObservedMessage, inference: Inference) -> None:
        entry, observed = message.entry, inference.feedback.get(message.identity)
        if observed and (observed[1].is_reversal or observed[1].state in NEVER_MOVED):
            # A spam keyword can be removed, while removing a header would need a rewrite.
            if self._mailbox.tags_are_flags and (message.mail.scanned or entry.junk):
                self._observed[entry] = message
        elif message.previous_entry:
            pass
        elif not entry.read:
            self._observed[entry] = message
        elif self._mailbox.flags_can_be_forged and not self._inbox.is_first:
            self._observed[entry] = message
            self._only_if_spam.add(entry)
        elif not message.history:
            self.skipped.append(message)

    def _read_messages(self) -> Iterator[tuple[bytes, StoredMessage, History | None]]:
        observed = (m for entry, m in self._observed.items() if entry not in self._included)
        for identity, mail in itertools.chain(
            self._inbox.read_messages(list(self._included)),
            ((message.identity, message.mail) for message in self._pass.load_content(observed)),
        ):
            history = self._pass.store.get_history(self._mailbox.account, identity)
            if not looks_like_mail(mail.raw):
                address = self._inbox.folder.get_address(mail.entry)
                self._mailbox.diagnostics.warnings[
                    f"{address} is not mail, so it is left alone"
                ] = None
            elif not (history and history.state is MessageState.DIGEST):
                yield identity, mail, history

    def _plan_action(
        self,
        identity: bytes,
        mail: StoredMessage,
        history: History | None,
        verdict: Verdict,
        is_decided: bool,
    ) -> PlannedAction:
        mailbox, entry, state = self._mailbox, mail.entry, history.state if history else None
        if verdict.label != "ham" and (reason_code := self._get_context(entry, state)):
            verdict = apply_context(verdict, reason_code)
        is_unsure = verdict.label == "unsure" and not verdict.is_untrained
        is_new = state in (None, MessageState.ACCEPTED)
        target = mailbox.junk if verdict.is_spam else None
        if is_unsure and not entry.read:
            target = mailbox.unsure
        # Only a scan whose state has been lost can have tagged it so. It may have been rescued.
        may_be_rescued = mail.scanned and mail.filter_verdict == "spam" and is_new
        if mailbox.config.shadow or may_be_rescued:
            target = None

        next_state = MessageState.TAGGED if verdict.is_spam else MessageState.ACCEPTED
        if target:
            next_state = MessageState.MOVE_PENDING
        elif may_be_rescued and mailbox.junk:
            next_state = MessageState.RESTORED
        next_history = None
        # Of two identical messages, the history must describe the one that is moved.
        if target or not (is_decided or state in _USER_LABELED):
            next_history = advance_history(history, next_state, mail.delivery_id, time.time())
        wait = Wait.JUNK_FOLDER if next_state is MessageState.TAGGED else Wait.NONE
        wait = Wait.TRAINING if verdict.is_untrained else wait

        is_silent = entry in self._only_if_spam and not (entry in self._included or verdict.is_spam)
        is_reported = state is MessageState.REPORTED_SPAM
        tag = not is_silent and mailbox.needs_tag(
            mail, verdict, overrule=not (is_new or is_reported)
        )
        statistic: Statistic | None = None
        if verdict.is_spam and not (is_reported or state is MessageState.TAGGED):
            statistic = "caught"
        elif is_unsure and (tag or target or state is None):
            statistic = "unsure"
        change = Change(entry, identity, verdict, tag, target)
        return PlannedAction(change, mail.received, next_history, wait, statistic, is_silent)

    def _get_context(self, entry: Entry, state: MessageState | None) -> ReasonCode | None:
        """Return what the user has done with this very message that the policy must know."""
        if state in NEVER_MOVED:
            return ReasonCode.RESCUED
        if state is MessageState.FILED and entry.flagged:
            return ReasonCode.FLAGGED
        if not self._mailbox.flags_can_be_forged and (entry.answered or entry.not_junk):
            return ReasonCode.ANSWERED if entry.answered else ReasonCode.NOT_JUNK
        return None
