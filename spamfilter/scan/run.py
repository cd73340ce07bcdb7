"""One scan of one mailbox: read, train, classify, apply, and store the new state."""

import contextlib
import time
from collections.abc import Callable

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.errors import SpamfilterError, describe_error
from spamfilter.feedback.events import History, MessageState, advance_history
from spamfilter.mailboxes.base import Change, Diagnostics, Mailbox, ThrottledError, UnreachableError
from spamfilter.scan.inference import Inference, infer_changes
from spamfilter.scan.planner import ActionPlanner, PlannedAction
from spamfilter.scan.records import INTERRUPTED, OK, LogEntry, UndoRecord, Wait
from spamfilter.scan.report import ScanOptions, ScanReport, describe_crash, truncate_fields
from spamfilter.scan.scan_pass import ObservedMessage, ScanPass
from spamfilter.scan.sent import report_sent_facts, save_sent_facts
from spamfilter.scan.store import ScanStore, open_scan_store
from spamfilter.scan.targets import lock_mailbox, normalize_location, open_mailbox
from spamfilter.verdict import Verdict
lazy from spamfilter.scan.training import TrainingRecorder

# Each pass that changes something is followed by another, which finds the mail in its new folder.
MAX_PASSES = 3
MAX_REPORTED_CHARACTERS = 200_000
# An unreachable server is not reported for this long, since a laptop may be offline.
OFFLINE_TIMEOUT_SECONDS = 2 * 3600
MAX_BACKOFF_SECONDS = 24 * 3600
_UNTRAINED_SUFFIX = "; until then nothing is marked as spam"
_NOT_LEARNING = (
    "nothing is learned from users' moves until the config file has `user_models`, or the scan "
    "has --train-shared"
)


def scan_mailbox(
    spam_filter: FilterEngine,
    settings: MailboxConfig,
    options: ScanOptions | None = None,
    connect: Callable[[], Mailbox] | None = None,
) -> ScanReport:
    """Scan a mailbox. Errors are reported, not raised, beside whatever was done before them.

    `connect` returns the mailbox, for a caller that keeps it open between scans.
    """
    report, options = ScanReport(), options or ScanOptions()
    try:
        report.mailbox = normalize_location(settings.path)
        with (
            contextlib.nullcontext() if options.dry_run else lock_mailbox(report.mailbox),
            open_scan_store(temporary=options.dry_run) as store,
        ):
            _Scan(spam_filter, settings, options, store, report).run(connect)
    except BlockingIOError:
        report.was_busy = True
        report.warnings.append(f"another scan is running on {report.mailbox}")
    except (SpamfilterError, OSError) as error:
        report.add_error(describe_error(error))
    return report


class _Scan:
    def __init__(
        self,
        spam_filter: FilterEngine,
        settings: MailboxConfig,
        options: ScanOptions,
        store: ScanStore,
        report: ScanReport,
    ) -> None:
        self._filter, self._settings, self._options = spam_filter, settings, options
        self._store, self._report, self._location = store, report, report.mailbox
        self._missing_training = ""
        self._last = last = store.get_last_scan(self._location)
        # Its outcome stays INTERRUPTED in the store unless this scan reaches its end.
        self._current = last._replace(time=time.time(), outcome=INTERRUPTED, user=spam_filter.user)
        # The states that have changed since the last `_commit`.
        self._histories: dict[bytes, History] = {}

    def run(self, connect: Callable[[], Mailbox] | None) -> None:
        report, last = self._report, self._last
        if 0 < last.retry_time - time.time() <= MAX_BACKOFF_SECONDS:
            report.retry_time = last.retry_time
            when = time.strftime("%H:%M:%S", time.localtime(last.retry_time))
            report.warnings.append(f"the server of {self._location} has asked to wait until {when}")
            return
        if last.outcome == INTERRUPTED and not self._options.dry_run:
            self._current = self._current._replace(crash_time=last.time)
            report.new_warnings.append(describe_crash(last))
            report.log_text("failed", describe_crash(last))
        self._commit()
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(self._filter.record_sent, (), persist=False)
                mailbox = (
                    connect() if connect else open_mailbox(self._settings, self._filter.config)
                )
                if not connect:
                    stack.callback(mailbox.close)
                completed_time = self._run_passes(mailbox)
            self._report_diagnostics(mailbox.diagnostics)
            self._current = self._current._replace(completed_time=completed_time, offline_since=0)
            report.finished = True
        except BlockingIOError:
            # Another user's scan has the mailbox, so this one has not started.
            outcome = describe_crash(last) if last.outcome == INTERRUPTED else last.outcome
            self._current = self._current._replace(outcome=outcome)
            self._commit()
            raise
        except UnreachableError as error:
            self._record_connection_error(error)
        except (SpamfilterError, OSError) as error:
            report.add_error(describe_error(error))
        outcome = report.errors[0] if report.errors else OK
        for text in report.errors if outcome != last.outcome else ():
            report.log_text("failed", text)
        self._current = self._current._replace(outcome=outcome)
        self._histories.clear()  # Those of an aborted pass describe changes that were not made.
        self._commit(
            lambda: self._store.finish_batches(self._location) if report.finished else None
        )

    def _commit(self, *writes: Callable[[], object]) -> None:
        """Store the pending states and log entries, and call `writes`, in one transaction."""
        with self._store.transaction():
            self._store.save_scan(self._current)
            self._store.save_histories(self._current.account, self._histories)
            for write in writes:
                write()
            self._report.save(self._store)
        self._histories = {}

    def _run_passes(self, mailbox: Mailbox) -> float:
        """Return the start time of the last pass."""
        self._current = self._current._replace(account=mailbox.account)
        if not self._options.dry_run:
            mailbox.recover(interrupted=self._last.outcome != OK)
        # Without a model this raises, before training could create one at a mistyped path.
        self._missing_training = self._filter.info().shortfall
        for path in mailbox.junk, mailbox.unsure:
            if path and not (self._options.dry_run or self._filter.config.shadow):
                mailbox.create_folder(path)
        for index in range(MAX_PASSES):
            start_time = time.time()
            is_untrained = bool(self._missing_training)
            since = self._last.completed_time
            scan_pass = ScanPass(mailbox, self._store, self._location, since, is_untrained)
            if not self._run_pass(scan_pass, index):
                break
        if not self._options.learning:
            mailbox.diagnostics.warnings[_NOT_LEARNING] = None
        return start_time

    def _run_pass(self, scan_pass: ScanPass, index: int) -> bool:
        """Return whether the mailbox has changed, and needs another pass."""
        save_sent_facts(scan_pass)
        persist = self._options.owns_model and not self._options.dry_run
        report_sent_facts(self._filter, self._store, self._current.account, persist=persist)
        messages = scan_pass.read_changed_messages()
        inference = infer_changes(scan_pass, messages, time.time())
        planner = ActionPlanner(scan_pass, messages, inference)
        for message in planner.skipped:
            self._set_state(message, MessageState.ACCEPTED)
        self._apply_inference(scan_pass, inference)
        inbox = scan_pass.inbox
        if index == 0:
            due = [] if self._missing_training else inbox.pop_due_entries(Wait.TRAINING)
            if scan_pass.mailbox.junk and not self._filter.config.shadow:
                due += inbox.pop_due_entries(Wait.JUNK_FOLDER)
            planner.include_entries(entry for entry in due if not entry.read)
            planner.include_entries(inbox.list_entries() if self._options.everything else [])
        actions, entries = [], planner.list_entries()
        if index == MAX_PASSES - 1:
            inbox.pending_names.update(entry.name for entry in entries)
            self._report.has_postponed = bool(entries)
        elif entries:
            actions = list(planner.plan_actions(self._filter, self._histories))
        return self._apply_actions(scan_pass, actions)

    def _apply_inference(self, scan_pass: ScanPass, inference: Inference) -> None:
        for message, state in inference.transitions:
            self._set_state(message, state)
        for message, wait, due_time in inference.waits:
            message.diff.set_wait(message.entry, message.identity, wait, due_time)
        for warning in inference.warnings:
            self._add_bulk_warning(warning)
        if not inference.feedback:
            return
        with self._store.transaction():
            batch_id = self._open_batch()
        recorder = TrainingRecorder(
            self._filter, self._store, self._report, batch_id, self._options
        )
        recorder.train_pass(scan_pass, inference.feedback)
        self._histories |= recorder.histories
        if recorder.warning:
            self._add_bulk_warning(recorder.warning)
        elif any(feedback.is_reversal for _, feedback in inference.feedback.values()):
            self._current = self._current._replace(bulk_warning="", bulk_warning_time=0)
        self._missing_training = self._filter.info().shortfall
        self._commit()

    def _apply_actions(self, scan_pass: ScanPass, actions: list[PlannedAction]) -> bool:
        inbox, pending = scan_pass.inbox, {}
        for action in actions:
            change = action.change
            inbox.set_wait(change.entry, change.identity, action.wait)
            if action.history:
                self._histories[change.identity] = action.history
            if action.failed_verdict:
                self._record_parse_error(scan_pass, change, action.failed_verdict)
            if action.is_silent:
                continue
            if (change.tag or change.target) and not self._options.dry_run:
                pending[change.entry.name] = action
            else:
                self._report_action(change, action)
        if self._options.dry_run:
            return False
        saves = [diff.save for diff in scan_pass.diffs]
        if not pending:
            if self._histories or any(diff.is_listed for diff in scan_pass.diffs):
                self._commit(*saves)
            return bool(inbox.pending_names)
        # Stored first, so that after a crash this scan's moves cannot pass for the user's.
        inbox.pending_names.update(pending)
        self._commit(*saves, lambda: self._save_moves(pending, self._store.save_undo_records))
        changes = [action.change for action in pending.values()]
        for change in scan_pass.mailbox.apply(inbox.folder, changes):
            inbox.record_change(change)
            self._report_action(change, pending.pop(change.entry.name))
        self._commit(*saves, lambda: self._save_moves(pending, self._store.delete_undo_records))
        return True

    def _save_moves(
        self, actions: dict[str, PlannedAction], write: Callable[[int, list[UndoRecord]], None]
    ) -> None:
        if records := [_build_move_record(a) for a in actions.values() if a.change.target]:
            write(self._open_batch(), records)

    def _open_batch(self) -> int:
        return self._store.open_batch(self._location, "scan", self._filter.user)

    def _set_state(self, message: ObservedMessage, state: MessageState) -> None:
        history = advance_history(message.history, state, message.mail.delivery_id, time.time())
        self._histories[message.identity] = history

    def _report_action(self, change: Change, action: PlannedAction) -> None:
        name = "moved" if change.target else "tagged" if change.tag else "left"
        self._report.add_action(name, change.verdict)
        if action.statistic:
            self._report.statistics[action.statistic] += 1

    def _record_parse_error(self, scan_pass: ScanPass, change: Change, verdict: Verdict) -> None:
        text = (
            f"{scan_pass.inbox.folder.get_address(change.entry)} could not be parsed "
            f"({verdict.parse_error}), so it was classified by its header and raw text"
        )
        self._report.warnings.append(text)
        with self._store.transaction():
            self._store.save_parse_error(self._current.account, change.identity, verdict)
            self._store.append_to_log([LogEntry(time.time(), self._location, "note", subject=text)])

    def _add_bulk_warning(self, text: str) -> None:
        self._report.add_new_warning(text)
        self._current = self._current._replace(bulk_warning=text, bulk_warning_time=time.time())

    def _report_diagnostics(self, diagnostics: Diagnostics) -> None:
        """Report as new only what no earlier scan has reported, since cron mails all output."""
        report, reported = self._report, self._last.reported_warnings.splitlines()
        known, warnings = set(reported), [*diagnostics.warnings, *diagnostics.folder_errors]
        new = [text for text in warnings if text not in known]
        if self._missing_training:
            # Its numbers change as the model is trained, which is not news.
            warnings.insert(0, self._missing_training + _UNTRAINED_SUFFIX)
            new += [] if _UNTRAINED_SUFFIX in self._last.reported_warnings else warnings[:1]
        report.warnings += warnings
        for text in new:
            report.add_new_warning(text)
        for text in diagnostics.errors:
            report.add_error(text)
        for text in diagnostics.message_errors:
            if text in known:
                report.warnings.append(text)
            else:
                report.add_error(text)
                new.append(text)
        text = "\n".join(new + reported)[:MAX_REPORTED_CHARACTERS]
        self._current = self._current._replace(reported_warnings=text)

    def _record_connection_error(self, error: UnreachableError) -> None:
        """Report `error` once: after OFFLINE_TIMEOUT_SECONDS, or at once if no scan completed."""
        last, now, report = self._last, self._current.time, self._report
        since, text = last.offline_since or now, describe_error(error)
        timeout = OFFLINE_TIMEOUT_SECONDS if last.completed_time else 0
        was_reported = last.offline_since and last.time - since >= timeout
        if isinstance(error, ThrottledError):
            report.retry_time = time.time() + min(error.retry_after, MAX_BACKOFF_SECONDS)
        self._current = self._current._replace(offline_since=since, retry_time=report.retry_time)
        report.errors.append(text)
        if now - since >= timeout and not was_reported:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(since))
            report.new_errors.append(f"{text} (since {when})" if timeout else text)


def _build_move_record(action: PlannedAction) -> UndoRecord:
    change, verdict = action.change, action.change.verdict
    fields = verdict.label, *truncate_fields(verdict), verdict.reason, verdict.score
    record = UndoRecord(change.identity, "moved", time.time(), *fields)
    return record._replace(received=action.received, folder=change.target or "")
