"""The changes that `review` and `digest` make to a mailbox between scans."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spamfilter.config import Config, MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.errors import MailboxError, ModelError
from spamfilter.feedback import journal
from spamfilter.feedback.events import History, MessageState, Reason, UserAction
from spamfilter.feedback.rules import infer_from_report
from spamfilter.feedback.trainer import encode_label
from spamfilter.mail.identity import compute_identity
from spamfilter.mail.layout import looks_like_mail
from spamfilter.mailboxes.base import (
    Change,
    Entry,
    Folder,
    Listing,
    Mailbox,
    ScanRole,
    StoredMessage,
)
from spamfilter.policy.rules import apply_context
from spamfilter.scan.records import UndoRecord
from spamfilter.scan.report import ScanOptions, ScanReport, truncate_fields
from spamfilter.scan.store import ScanStore, open_scan_store, open_scan_store_readonly
from spamfilter.scan.targets import (
    apply_all,
    list_folders,
    normalize_location,
    open_for_update,
    open_mailbox,
)
from spamfilter.scan.training import TrainingRecorder
from spamfilter.verdict import Label, ReasonCode, Verdict

_SCANNED_ROLES: tuple[ScanRole, ...] = ("inbox", "unsure", "junk")


class ReviewMessage(NamedTuple):
    """A message in its folder. `state` is None if no scan has read it."""

    address: str
    folder: str
    role: ScanRole
    entry: Entry
    identity: bytes
    raw: bytes
    state: MessageState | None


class CorrectionResult(NamedTuple):
    batch_id: int
    # The path of the folder that each moved message is now in, by identity.
    targets: dict[bytes, str]


def read_newest_messages(
    settings: MailboxConfig, count: int, roles: Sequence[ScanRole] = _SCANNED_ROLES
) -> Iterator[ReviewMessage]:
    """Yield the last `count` messages of each folder with one of `roles`, except digests."""
    with (
        contextlib.closing(open_mailbox(settings, Config())) as mailbox,
        open_scan_store_readonly() as store,
    ):
        for folder in (folder for folder in list_folders(mailbox) if folder.role in roles):
            for mail in folder.read(_list_entries(folder)[::-1][:count]):
                identity = compute_identity(mail.raw)
                history = store.get_history(mailbox.account, identity)
                state = history.state if history else None
                if looks_like_mail(mail.raw) and state is not MessageState.DIGEST:
                    location = folder.get_address(mail.entry), folder.path, folder.role, mail.entry
                    yield ReviewMessage(*location, identity, mail.raw, state)


def apply_corrections(
    spam_filter: FilterEngine,
    settings: MailboxConfig,
    messages: Sequence[ReviewMessage],
    label: Label,
    batch_id: int | None = None,
) -> CorrectionResult:
    """Train `messages` as corrections, and move spam to Junk, or ham from there to the inbox.

    Pass an earlier result's `batch_id`, so that `undo` reverses one review as a whole.
    """
    report, targets = ScanReport(normalize_location(settings.path)), {}
    with open_for_update(settings, spam_filter.config) as (mailbox, store):
        if label == "spam" and mailbox.junk:
            mailbox.create_folder(mailbox.junk)
        folders = list_folders(mailbox)
        located = _find_messages(folders, messages)
        with store.transaction():
            batch_id = batch_id or store.open_batch(report.mailbox, "review", spam_filter.user)
        for folder, mails in located.items():
            recorder = TrainingRecorder(spam_filter, store, report, batch_id, ScanOptions())
            verdicts = _train_folder(recorder, store, mailbox, folder, mails, label)
            if report.errors:
                raise ModelError(report.errors[0])
            target = _select_target(mailbox, folders, folder, label)
            changes, records = [], []
            for identity, verdict in verdicts.items():
                mail = mails[identity]
                # Mail is rewritten only in the folders that a scan recovers after a crash.
                tag = label == "ham" and mail.filter_verdict != "ham" and mail.tagged
                tag &= folder.role in _SCANNED_ROLES
                tag = tag and mailbox.needs_tag(mail, verdict, overrule=True)
                if tag or target:
                    changes.append(Change(mail.entry, identity, verdict, tag, target))
                if target:
                    targets[identity] = target
                    records.append(_build_move_record(identity, mail, verdict, folder, target))
            with store.transaction():
                store.save_histories(mailbox.account, recorder.histories)
                store.save_undo_records(batch_id, records)
                report.save(store)
            apply_all(mailbox, folder, changes)
    return CorrectionResult(batch_id, targets)


def train_reviewed(
    spam_filter: FilterEngine, location: str, examples: Sequence[tuple[bytes | str, Label]]
) -> None:
    """Train corrections from `location`, which is not a mailbox, so that `undo` covers them."""
    identities = [compute_identity(raw) for raw, _ in examples]
    labels = spam_filter.get_labels(identities)
    verdicts = spam_filter.classify_many(raw for raw, _ in examples)
    records = [
        UndoRecord(identity, "learned", time.time(), label, *truncate_fields(verdict))._replace(
            reason=Reason.REVIEWED, previous_label=encode_label(labels.get(identity))
        )
        for identity, (_, label), verdict in zip(identities, examples, verdicts, strict=True)
    ]
    with open_scan_store() as store, store.transaction():
        store.save_undo_records(
            store.open_batch(location, "file review", spam_filter.user), records
        )
    spam_filter.learn_many(examples, correction=True)


def deliver_digest(spam_filter: FilterEngine, settings: MailboxConfig, raw: bytes) -> None:
    """Append `raw` to the inbox, first recording its identity so that it is never moved or trained.

    No header marks a digest, so a forged one is treated as any other mail.
    """
    identity = compute_identity(raw)
    with open_for_update(settings, spam_filter.config) as (mailbox, store):
        with store.transaction():
            history = History(MessageState.DIGEST, time=time.time())
            store.save_histories(mailbox.account, {identity: history})
        # For a server that trains this model. None does if the model is read-only or absent.
        with contextlib.suppress(ModelError):
            spam_filter.info()
            journal.record_digest(spam_filter, identity)
        mailbox.append(raw)


def _train_folder(
    recorder: TrainingRecorder,
    store: ScanStore,
    mailbox: Mailbox,
    folder: Folder,
    mails: dict[bytes, StoredMessage],
    label: Label,
) -> dict[bytes, Verdict]:
    """Train on `mails`, and return the verdicts to tag them with."""
    batch = []
    for identity, mail in mails.items():
        history = store.get_history(mailbox.account, identity)
        action = UserAction(identity, folder.role, folder.role, folder.path, history=history)
        if feedback := infer_from_report(action, label, Reason.REVIEWED):
            batch.append((feedback, mail))
    verdicts = {
        example.feedback.identity: example.verdict for example in recorder.train_batch(batch)
    }
    if label == "ham":
        return {identity: apply_context(v, ReasonCode.RESCUED) for identity, v in verdicts.items()}
    return {identity: verdict._replace(label="spam") for identity, verdict in verdicts.items()}


def _build_move_record(
    identity: bytes, mail: StoredMessage, verdict: Verdict, source: Folder, target: str
) -> UndoRecord:
    fields = verdict.label, *truncate_fields(verdict), Reason.REVIEWED, verdict.score
    return UndoRecord(identity, "moved", time.time(), *fields)._replace(
        received=mail.received, folder=target, source=source.path, source_role=source.role
    )


def _select_target(
    mailbox: Mailbox, folders: list[Folder], source: Folder, label: Label
) -> str | None:
    if label == "ham":
        return mailbox.inbox.path if source.role in ("junk", "unsure") else None
    junk = mailbox.junk or next((folder.path for folder in folders if folder.role == "junk"), None)
    return None if source.role == "junk" else junk


def _find_messages(
    folders: list[Folder], messages: Sequence[ReviewMessage]
) -> dict[Folder, dict[bytes, StoredMessage]]:
    """Read `messages` again by key, since their names may have changed. Raise if none is left."""
    located = {}
    for folder in folders:
        expected = {m.entry.key: m.identity for m in messages if m.folder == folder.path}
        entries = (
            [entry for entry in _list_entries(folder) if entry.key in expected] if expected else []
        )
        mails = {
            identity: mail
            for mail in (folder.read(entries) if entries else ())
            if (identity := compute_identity(mail.raw)) == expected[mail.entry.key]
        }
        if mails:
            located[folder] = mails
    if messages and not located:
        raise MailboxError(f"{messages[0].address} has been moved or deleted")
    return located


def _list_entries(folder: Folder) -> list[Entry]:
    entries = map(folder.parse_entry, folder.list_messages(Listing("", [])).names)
    return [entry for entry in entries if not entry.deleted]
