"""Selecting the mail that a person should check, and applying their decisions."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import NamedTuple

from spamfilter.admin.digest import REQUESTED_CODES
from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.errors import InputError, SpamfilterError, describe_error
from spamfilter.extraction import tokenize_messages
from spamfilter.feedback.events import MessageState
from spamfilter.learners.bayes import sigmoid
from spamfilter.mail.identity import compute_identity
from spamfilter.mail.parse import parse_message
from spamfilter.mailboxes.addresses import format_address, is_imap
from spamfilter.mailboxes.base import ScanRole, parse_verdict_field
from spamfilter.mailboxes.discovery import is_maildir
from spamfilter.model.history import POST, PREFIX, SenderInfo, parse_history
from spamfilter.policy.lists import ListName, edit_config_list, edit_user_list, validate_pattern
from spamfilter.readers.items import Item, Skipped
from spamfilter.readers.sources import read_batches
from spamfilter.scan import corrections
from spamfilter.scan.queries import get_last_scans
from spamfilter.scan.targets import normalize_location
from spamfilter.support.isolation import LimitError, call_limited
from spamfilter.verdict import LABELS, Label, StoredLabel, Verdict

# The public values of `why`.
UNSURE, MISLABELED, IN_JUNK = "unsure", "looks misfiled", "least certain in Junk"
# The messages of each folder that are classified. Older ones are listed only if excluded.
NEWEST_COUNT = 500
# How far back to search a server's folder for excluded messages: as far as `setup` trains.
MAX_REMOTE_MESSAGES = 3000
LEAST_CERTAIN_COUNT = 10
LIST_BY_LABEL: dict[Label, ListName] = {"ham": "allow", "spam": "block"}
_BATCH_SIZE = 200


class Candidate(NamedTuple):
    """A message to review. `stored` is None if it cannot be moved, as in a zip file."""

    mailbox: MailboxConfig
    address: str
    raw: bytes | str
    identity: bytes
    stored: corrections.ReviewMessage | None = None
    verdict: Verdict = Verdict("unsure", 0.5, 0)
    why: str = ""
    sender: SenderInfo = SenderInfo()

    @property
    def role(self) -> ScanRole | None:
        return self.stored.role if self.stored else None


class Decision(NamedTuple):
    """With a `pattern`, that goes on the allow list for ham or the block list for spam."""

    candidates: Sequence[Candidate]
    label: Label
    pattern: str = ""


class ReviewResult(NamedTuple):
    label_counts: Counter[Label]
    # By the path of the target folder.
    move_counts: Counter[str]
    # Those whose pattern has been added to a list.
    listed: list[Decision]
    errors: list[str]


def find_candidates(
    spam_filter: FilterEngine,
    mailbox: MailboxConfig,
    newest_count: int,
    on_skipped: Callable[[Skipped], object],
) -> list[Candidate]:
    """Return the unsure, then the mislabelled, then the least certain in Junk."""
    if _is_mailbox(mailbox, spam_filter):
        messages = _read_mailbox(mailbox, newest_count, spam_filter.info().doubted > 0)
    else:
        messages = _read_files(mailbox, on_skipped)
    by_reason: dict[str, list[Candidate]] = {UNSURE: [], MISLABELED: [], IN_JUNK: []}
    for batch in batched(messages, _BATCH_SIZE):
        labels = spam_filter.get_labels(message.identity for message, _ in batch)
        selected = [m for m, is_new in batch if _needs_verdict(labels.get(m.identity), is_new)]
        verdicts = spam_filter.classify_many(message.raw for message in selected)
        for message, verdict in zip(selected, verdicts, strict=True):
            if why := _get_reason(message, labels.get(message.identity), verdict):
                if why == IN_JUNK and message.identity in labels:
                    verdict = _rescore_held_out(spam_filter, message.identity, verdict)
                by_reason[why].append(message._replace(verdict=verdict, why=why))
        by_reason[IN_JUNK] = _select_least_certain(by_reason[IN_JUNK])
    candidates, settings = list(chain(*by_reason.values())), spam_filter.info().settings
    return [
        candidate._replace(sender=tokenized.sender.info)
        for batch in batched(candidates, _BATCH_SIZE)
        for candidate, tokenized in zip(
            batch,
            tokenize_messages([c.raw for c in batch], settings, identified=False),
            strict=True,
        )
    ]


def group_candidates(candidates: Iterable[Candidate]) -> list[list[Candidate]]:
    """Group by list or sender. Mail in Junk, and possible forgeries, form groups of their own."""
    groups = defaultdict(list)
    for candidate in candidates:
        info = candidate.sender
        source = info.list_id or info.author or info.address or candidate.identity
        status = "" if info.kind == POST else info.status
        groups[candidate.mailbox.path, candidate.role == "junk", source, status].append(candidate)
    return list(groups.values())


def get_pattern(group: Sequence[Candidate]) -> str:
    """Return the narrowest allow or block pattern that matches all of `group`, or ""."""
    addresses = {candidate.sender.author or candidate.sender.address for candidate in group}
    pattern = addresses.pop() if len(addresses) == 1 else f"<{group[0].sender.list_id}>"
    # A sender chooses its address, and must not widen the pattern with a wildcard or a bare domain.
    is_literal = pattern.startswith("<") or pattern.find("@") > 0
    try:
        return validate_pattern(pattern) if is_literal and not set(pattern) & set("*?") else ""
    except InputError:
        return ""


def count_other_ham(spam_filter: FilterEngine, group: Sequence[Candidate]) -> int:
    """Return how much ham, apart from `group`, has been trained from its sender or list."""
    info, pattern = group[0].sender, get_pattern(group)
    is_list = pattern.startswith("<")
    names = (
        {f"list:{info.list_id}"} if is_list else {f"sender:{info.sender_id}", f"sender:{pattern}"}
    )
    total = sum(
        count
        for value in spam_filter.read_entries([PREFIX + name for name in names]).values()
        for counter, count in parse_history(value).counts.items()
        if is_list or counter.startswith("ham ")
    )
    labels = spam_filter.get_labels(candidate.identity for candidate in group)
    return max(total - sum(stored.label == "ham" for stored in labels.values()), 0)


def extract_preview(candidate: Candidate) -> str:
    """Return the start of the body's text, or "" if it cannot be parsed within the limits."""
    if isinstance(candidate.raw, str):
        return " ".join(candidate.raw[:2000].split())
    try:
        return "" if candidate.verdict.parse_error else call_limited(_parse_text, candidate.raw)
    except LimitError:
        return ""


def apply_decisions(spam_filter: FilterEngine, decisions: Sequence[Decision]) -> ReviewResult:
    """Train, move and edit the lists. Each mailbox gets one undo batch."""
    result = ReviewResult(Counter(), Counter(), [], [])
    by_mailbox: dict[MailboxConfig, list[tuple[Candidate, Label]]] = defaultdict(list)
    for decision in decisions:
        for candidate in decision.candidates:
            by_mailbox[candidate.mailbox].append((candidate, decision.label))
    for mailbox, labeled in by_mailbox.items():
        try:
            _apply_labels(spam_filter, mailbox, labeled, result)
        except (SpamfilterError, OSError) as error:
            result.errors.append(describe_error(error))
    for decision in (decision for decision in decisions if decision.pattern):
        try:
            _edit_list(spam_filter, decision)
            result.listed.append(decision)
        except (SpamfilterError, OSError) as error:
            result.errors.append(describe_error(error))
    return result


def _apply_labels(
    spam_filter: FilterEngine,
    mailbox: MailboxConfig,
    labeled: Sequence[tuple[Candidate, Label]],
    result: ReviewResult,
) -> None:
    if labeled[0][0].stored is None:
        examples = [(candidate.raw, label) for candidate, label in labeled]
        corrections.train_reviewed(spam_filter, normalize_location(mailbox.path), examples)
        result.label_counts.update(label for _, label in labeled)
        return
    batch_id = None
    for label in LABELS:
        if messages := [c.stored for c, chosen in labeled if chosen == label and c.stored]:
            applied = corrections.apply_corrections(spam_filter, mailbox, messages, label, batch_id)
            batch_id = applied.batch_id
            result.label_counts[label] += len(messages)
            result.move_counts.update(applied.targets.values())


def _edit_list(spam_filter: FilterEngine, decision: Decision) -> None:
    name = LIST_BY_LABEL[decision.label]
    if spam_filter.user:
        with spam_filter.update_entries() as update:
            edit_user_list(update, name, [decision.pattern])
    else:
        edit_config_list(name, [decision.pattern])


def _parse_text(raw: bytes) -> str:
    return " ".join(" ".join(parse_message(raw).body_prefix.texts)[:20_000].split()[:200])


def _needs_verdict(label: StoredLabel | None, is_new: bool) -> bool:
    return is_new if label is None else label.excluded or (is_new and not label.corrected)


def _get_reason(message: Candidate, label: StoredLabel | None, verdict: Verdict) -> str:
    """Return why `message` is listed, or "" if it is not."""
    role = message.role
    if label and label.excluded:
        # If it has been moved since it was trained, the user has already corrected it.
        return MISLABELED if role is None or (role == "junk") == (label.label == "spam") else ""
    if message.stored and role == "junk":
        is_users_choice = message.stored.state is MessageState.JUNKED_BY_USER
        return "" if is_users_choice or verdict.reason_code in REQUESTED_CODES else IN_JUNK
    if role == "unsure":
        return UNSURE
    if verdict.is_spam:
        return MISLABELED if role else ""
    return UNSURE if verdict.label == "unsure" and not verdict.is_untrained else ""


def _select_least_certain(messages: list[Candidate]) -> list[Candidate]:
    """Reserve half for this filter's own verdicts. Other mail in Junk would always score lower."""
    ranked = sorted(messages, key=lambda message: message.verdict.score)
    reserved = list(filter(_is_junked_by_filter, ranked))[: LEAST_CERTAIN_COUNT // 2]
    others = [message for message in ranked if message not in reserved]
    selected = reserved + others[: LEAST_CERTAIN_COUNT - len(reserved)]
    return [message for message in ranked if message in selected]


def _is_junked_by_filter(message: Candidate) -> bool:
    assert message.stored
    is_moved = message.stored.state is MessageState.MOVED_BY_FILTER
    return is_moved or parse_verdict_field(message.stored.raw) == "spam"


def _rescore_held_out(spam_filter: FilterEngine, identity: bytes, verdict: Verdict) -> Verdict:
    """A model is certain of the spam that it was trained on, so score it without its own counts."""
    record = spam_filter.store.find([identity]).get(identity)
    if record is None or verdict.is_overridden or verdict.is_untrained:
        return verdict
    score = spam_filter.load_model().score_held_out(record)
    label = spam_filter.config.cutoffs.get_label(sigmoid(score))
    return verdict._replace(label=label, probability=sigmoid(score), score=score)


def _is_mailbox(mailbox: MailboxConfig, spam_filter: FilterEngine) -> bool:
    """An mbox counts only if it is an inbox. Any other is an archive, and is not modified."""
    if is_imap(mailbox.path) or is_maildir(os.path.expanduser(mailbox.path)):
        return True
    scan = get_last_scans().get(normalize_location(mailbox.path))
    return mailbox in spam_filter.config.mailboxes or bool(scan and scan.completed_time)


def _read_mailbox(
    mailbox: MailboxConfig, newest_count: int, has_excluded: bool
) -> Iterator[tuple[Candidate, bool]]:
    """Yield each message, and whether it is among the newest of a scanned folder."""
    scanned_roles: tuple[ScanRole, ...] = ("inbox", "unsure", "junk")
    roles, limit = scanned_roles, newest_count
    if has_excluded:
        roles += ("ordinary", "all", "sent")
        limit = max(limit, MAX_REMOTE_MESSAGES) if is_imap(mailbox.path) else sys.maxsize
    folder_counts: Counter[str] = Counter()
    identities: set[bytes] = set()
    for stored in corrections.read_newest_messages(mailbox, limit, roles):
        folder_counts[stored.folder] += 1
        if stored.identity not in identities:
            identities.add(stored.identity)
            is_new = stored.role in scanned_roles and folder_counts[stored.folder] <= newest_count
            yield Candidate(mailbox, stored.address, stored.raw, stored.identity, stored), is_new


def _read_files(
    mailbox: MailboxConfig, on_skipped: Callable[[Skipped], object]
) -> Iterator[tuple[Candidate, bool]]:
    for entry in (entry for batch in read_batches(mailbox.path) for entry in batch.read()):
        if isinstance(entry, Item):
            address = format_address(entry.source, entry.position)
            yield Candidate(mailbox, address, entry.raw, compute_identity(entry.raw)), True
        else:
            on_skipped(entry)
