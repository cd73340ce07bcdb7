"""The digest: what the filter has filed in Junk since the last one, least certain first."""

import contextlib
import email.policy
import email.utils
import html
import json
import re
import time
from collections.abc import Iterator, Sequence
from email.message import EmailMessage
from itertools import batched
from typing import NamedTuple

from spamfilter.admin.accounts import get_checkpoint_path
from spamfilter.config import Config, MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.feedback.events import DAY_SECONDS, MONTH_SECONDS
from spamfilter.mail.identity import compute_identity
from spamfilter.mailboxes.base import Folder, Listing, StoredMessage
from spamfilter.model.scoring import Explanation
from spamfilter.scan.corrections import deliver_digest
from spamfilter.scan.database import create_state_directory
from spamfilter.scan.queries import list_junked_messages
from spamfilter.scan.targets import list_folders, normalize_location, open_mailbox
from spamfilter.support.files import write_atomically
from spamfilter.support.text import sanitize_text, truncate_text
from spamfilter.verdict import ReasonCode

MAX_DELIVERED_ENTRIES = 50
MAX_REASON_WORDS = 3
# Consecutive digests overlap by this much, since a server's clock or time zone may differ.
OVERLAP_SECONDS = DAY_SECONDS
# A folder is read backwards in batches of this size, until a whole batch is too old.
READ_BATCH_SIZE = 50
# The user has asked for these verdicts, so they are certain at any score.
REQUESTED_CODES = (ReasonCode.BLOCK_LIST, ReasonCode.REPORTED_SENDER, ReasonCode.CORRECTION)
_SENDER = "spamfilter <digest@spamfilter.invalid>"


class JunkedMessage(NamedTuple):
    """A message that the filter has filed in Junk. `address` is "" if it is no longer there."""

    identity: bytes
    time: float
    address: str = ""
    raw: bytes = b""
    # As a scan recorded them. `score` is None if the message was filed at delivery.
    score: float | None = None
    sender: str = ""
    subject: str = ""
    reason: str = ""


class DigestEntry(NamedTuple):
    is_requested: bool
    score: float
    time: float
    sender: str
    subject: str
    why: str
    address: str
    identity: bytes


class Digest(NamedTuple):
    entries: list[DigestEntry]
    end_time: float
    # The time of each message that the next digest must omit, by identity in hexadecimal.
    reported: dict[str, float]


def build_digest(spam_filter: FilterEngine, settings: MailboxConfig, days: int | None) -> Digest:
    """Cover the last `days` or, with None, the time since the last delivery. Nothing changes."""
    now = time.time()
    start_time, reported = now - (days * DAY_SECONDS if days else MONTH_SECONDS), {}
    if not days:
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            with open(get_checkpoint_path("digest", settings)) as file:
                saved = json.load(file)
            start_time, reported = (
                min(saved["time"], now) - OVERLAP_SECONDS,
                dict(saved["reported"]),
            )
    junked = read_junked_messages(settings, start_time)
    entries = []
    for batch in batched((m for m in junked if m.identity.hex() not in reported), READ_BATCH_SIZE):
        explanations = spam_filter.explain_many(message.raw for message in batch if message.address)
        entries += [_build_entry(m, next(explanations) if m.address else None) for m in batch]
    reported |= {entry.identity.hex(): entry.time for entry in entries}
    recent = {key: value for key, value in reported.items() if value >= now - OVERLAP_SECONDS}
    return Digest(sorted(entries), now, recent)


def send_digest(spam_filter: FilterEngine, settings: MailboxConfig, digest: Digest) -> None:
    """Deliver `digest` to the inbox. After a crash, the next one may repeat its entries."""
    deliver_digest(spam_filter, settings, format_message(digest.entries))
    create_state_directory()
    checkpoint = json.dumps({"time": digest.end_time, "reported": digest.reported})
    write_atomically(get_checkpoint_path("digest", settings), [checkpoint.encode()])


def read_junked_messages(settings: MailboxConfig, start_time: float) -> Iterator[JunkedMessage]:
    """Yield what scans have moved to Junk, and what was delivered there with our spam tag."""
    location = normalize_location(settings.path)
    records = {record.identity: record for record in list_junked_messages(location, start_time)}
    pending = {
        identity: JunkedMessage(identity, r.time, "", b"", r.score, r.sender, r.subject, r.reason)
        for identity, r in records.items()
    }
    # A scan's junk folder may have been named on its command line.
    targets = {record.folder for record in records.values()}
    min_time = min([start_time, *(record.received for record in records.values())])
    seen: set[bytes] = set()
    with contextlib.closing(open_mailbox(settings, Config())) as mailbox:
        mailbox.junk = mailbox.junk or max(targets, default=None)
        for folder in (f for f in list_folders(mailbox) if f.role == "junk" or f.path in targets):
            for mail in _read_newest_first(folder, min_time):
                identity = compute_identity(mail.raw)
                message = pending.pop(identity, None)
                if mail.filter_verdict == "spam" and mail.received >= start_time:
                    message = message or JunkedMessage(identity, mail.received)
                if message and identity not in seen:
                    seen.add(identity)
                    yield message._replace(address=folder.get_address(mail.entry), raw=mail.raw)
    yield from pending.values()


def format_message(entries: Sequence[DigestEntry]) -> bytes:
    """Return a message in text and HTML that has no links and loads nothing."""
    count, omitted_count = len(entries), len(entries) - MAX_DELIVERED_ENTRIES
    title = f"{count:,} {'message' if count == 1 else 'messages'} moved to Junk"
    introduction = (
        "The least certain come first. If you want one, move it from Junk to your inbox: the "
        "filter learns from that."
    )
    footer = f"Junk has {omitted_count:,} more, which are more certain." * (omitted_count > 0)
    rows = [_format_fields(entry) for entry in entries[:MAX_DELIVERED_ENTRIES]]
    message = EmailMessage(email.policy.default.clone(cte_type="7bit"))
    message["From"], message["Subject"] = _SENDER, f"Spam digest: {title}"
    message["Date"] = email.utils.formatdate(localtime=True)
    message["Message-ID"] = email.utils.make_msgid(domain="spamfilter.invalid")
    message["Auto-Submitted"] = "auto-generated"
    blocks = [f"* {sender}\n  {subject}\n  {detail}" for sender, subject, detail in rows]
    text = "\n\n".join([f"{title}. {introduction}", *blocks, footer]).rstrip()
    message.set_content(text, cte="quoted-printable")
    page = _format_html(title, introduction, rows, footer)
    message.add_alternative(page, subtype="html", cte="quoted-printable")
    return message.as_bytes()


def _format_html(
    title: str, introduction: str, rows: Sequence[tuple[str, str, str]], footer: str
) -> str:
    """Styles are inline and set no colour, so they work in webmail and in dark mode."""
    items = "".join(
        '<div style="border-top:1px solid #aaa;padding:.6em 0;overflow:hidden">'
        f"<b><bdi>{html.escape(sender)}</bdi></b><br><bdi>{html.escape(subject)}</bdi><br>"
        f'<span style="font-size:.85em;opacity:.75">{html.escape(detail)}</span></div>\n'
        for sender, subject, detail in rows
    )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        '<meta name="color-scheme" content="light dark">'
        '<meta name="format-detection" content="telephone=no,email=no,address=no">'
        f"<title>{title}</title></head>\n"
        '<body><div style="font:15px/1.4 sans-serif;max-width:42em;overflow-wrap:anywhere">\n'
        f'<h1 style="font-size:1.3em">{title}</h1>\n<p>{introduction}</p>\n'
        f"{items}<p>{footer}</p></div></body></html>\n"
    )


def _format_fields(entry: DigestEntry) -> tuple[str, str, str]:
    """The address in From stays whole, as it is what identifies a sender."""
    match = re.fullmatch(
        r"(.*?)(<?[\w.+=-]+@[\w.-]+>?)", sanitize_text(entry.sender)[-300:].strip()
    )
    name, address = match.groups() if match else (entry.sender, "")
    sender = f"{_disarm_text(name, 50)} {truncate_text(address, 80)}".strip() or "(no sender)"
    date = time.strftime("%a %d %b", time.localtime(entry.time))
    detail = f"{date}: {_disarm_text(entry.why, 200)}"
    return sender, _disarm_text(entry.subject, 120) or "(no subject)", detail


def _disarm_text(text: str, max_length: int) -> str:
    """Mail clients make links of URLs and domain names, even in plain text."""
    text = truncate_text(" ".join(sanitize_text(text).split()), max_length)
    text = re.sub(r"(?i)(?:[a-z][a-z0-9+]*://|mailto:|www\.)\S*", "[link]", text)
    return re.sub(r"(?<=\w)\.(?=[^\W\d]{2})", "[.]", text)


def _build_entry(message: JunkedMessage, explanation: Explanation | None) -> DigestEntry:
    sender, subject, why, is_requested = message.sender, message.subject, message.reason, False
    score = message.score
    if explanation:
        verdict = explanation.verdict
        sender, subject = verdict.sender, verdict.subject
        is_requested = verdict.reason_code in REQUESTED_CODES
        if score is None:
            score, why = verdict.score, verdict.reason if verdict.is_spam else ""
        words = [e.token for e in explanation.evidence if e.contribution > 0 and e.token.isalpha()]
        if words and not why:
            why = f"resembles your spam ({', '.join(words[:MAX_REASON_WORDS])})"
    why = (why or "resembles your spam") + ("" if explanation else "; no longer in Junk")
    fields = message.time, sender, subject, why, message.address, message.identity
    return DigestEntry(is_requested, score or 0.0, *fields)


def _read_newest_first(folder: Folder, min_time: float) -> Iterator[StoredMessage]:
    entries = map(folder.parse_entry, reversed(folder.list_messages(Listing("", [])).names))
    for batch in batched((entry for entry in entries if not entry.deleted), READ_BATCH_SIZE):
        mails = list(folder.read(batch))
        yield from mails
        if mails and all(mail.received < min_time for mail in mails):
            return
