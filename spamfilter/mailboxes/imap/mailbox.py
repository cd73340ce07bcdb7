"""Tagging and moving mail on an IMAP server. A tag is a keyword, so no message is replaced."""

import contextlib
import itertools
import json
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from spamfilter.config import Config, MailboxConfig
from spamfilter.errors import MailboxError
from spamfilter.mail.identity import compute_identity
from spamfilter.mailboxes import base, disk
from spamfilter.mailboxes.base import Change, Folder, Mailbox, StoredMessage
from spamfilter.mailboxes.folder_roles import assign_roles
from spamfilter.mailboxes.imap import connection
from spamfilter.mailboxes.imap.connection import Connection, ListedFolder, normalize_flags
from spamfilter.mailboxes.imap.folder import FILTER_KEYWORD, JUNK, UNSURE, ImapFolder
from spamfilter.verdict import Verdict

FORMAT_VERSION = 1
# RFC 9051 allows 29 minutes of IDLE, but routers drop a silent connection sooner.
IDLE_SECONDS = 9 * 60
# The polling interval on a server without IDLE.
POLL_SECONDS = 15
_IGNORED_ROLES = ("drafts", "virtual", "non-mail", "unclear")


class Imap(Mailbox):
    inbox: ImapFolder
    tags_are_flags = True
    keys_follow_moves = False

    def __init__(self, settings: MailboxConfig, config: Config, journal_path: str) -> None:
        super().__init__(settings, config)
        self._connection, self._journal_path = Connection(settings), journal_path
        self.account = self._connection.url.account
        self._folders: dict[str, ImapFolder] = {}
        # The keywords to remove from a message when it is tagged, by its name.
        self._stale_keywords: dict[str, frozenset[bytes]] = {}
        # The inbox's UIDNEXT at the last scan or poll.
        self._uid_next: int | None = None
        try:
            self.reset()
        except MailboxError:
            self.close()
            raise

    def reset(self) -> None:
        """Prepare for another scan through the same connection. This ends IDLE."""
        self.diagnostics, self._poll_period = base.Diagnostics(), (0.0, 0.0)
        self._stale_keywords.clear()
        with self._connection.translate_errors():
            self._connection.refresh_folders()
            self._inbox = self._connection.require_folder(self._connection.url.folder)
            self._resolve_targets()
        if self._inbox.name in self._get_target_paths():
            raise self._build_own_target_error(self._connection.url.url)

    def poll_changes(self) -> bool:
        """Whether the inbox has changed since the last scan. Call it often: it seldom blocks."""
        with self._connection.translate_errors():
            # By the wall clock, which unlike the monotonic one advances during suspend.
            if self._poll_period[0] <= time.time() < self._poll_period[1]:
                return self._connection.poll_idle()
            # IDLE reports only what follows the selection, and UIDNEXT covers the time before.
            previous = self._uid_next
            self._uid_next = self._connection.select(self._inbox.name).get(b"UIDNEXT", previous)
            seconds = IDLE_SECONDS if self._connection.start_idle() else POLL_SECONDS
            self._poll_period = time.time(), time.time() + seconds
            return self._uid_next != previous

    def list_other_folders(self) -> list[Folder]:
        listed = self._connection.folders
        roles = self._assign_roles(
            {folder.name: folder.path for folder in listed},
            {folder.path: folder.flags for folder in listed},
        )
        self.inbox, others = self._open(self._inbox), list[Folder]()
        self._uid_next = self.inbox.status["UIDNEXT"]
        for candidate in listed:
            if candidate == self._inbox or roles[candidate.name] in _IGNORED_ROLES:
                continue
            if folder := self._refresh(candidate):
                folder.role = roles[candidate.name]
                others.append(folder)
            else:
                message = f"{self.account}/{candidate.name} cannot be opened"
                self.diagnostics.folder_errors[message] = None
        return others

    def needs_tag(self, mail: StoredMessage, verdict: Verdict, overrule: bool) -> bool:
        if self.config.shadow:
            return False
        expected = normalize_flags(_get_keywords(verdict))
        # Any other keyword was set by the user or their mail client, and stays.
        removable = {FILTER_KEYWORD.lower(), UNSURE.lower()}
        if not verdict.is_spam and (overrule or FILTER_KEYWORD.lower() in mail.keywords):
            removable |= base.JUNK_KEYWORDS
        stale = self._stale_keywords[mail.entry.name] = mail.keywords & removable - expected
        return bool(stale or expected - mail.keywords)

    def check_writable(self) -> None:
        with self._connection.translate_errors():
            self._connection.select(self._inbox.name)

    def recover(self, interrupted: bool) -> None:
        """Finish a move that was interrupted after COPY, or the next scan would copy again."""
        if not os.path.exists(self._journal_path):
            return
        with open(self._journal_path) as file, self._connection.translate_errors():
            try:
                move = json.load(file)
            except ValueError:
                move = {}  # The journal was never completed, so nothing was copied.
            if move.get("version") == FORMAT_VERSION:
                # "inbox" and "junk" are the source and the target, whichever way the mail went.
                names = move["inbox"].rpartition(";")[0], move["junk"]
                if len(listed := list(filter(None, map(self._get_listed, names)))) == 2:
                    source, target = map(self._open, listed)
                    identities = {int(uid): value for uid, value in move["identities"].items()}
                    if source.id == move["inbox"]:
                        self._finish_move(source, target, move["next"], identities)
        os.unlink(self._journal_path)

    def create_folder(self, path: str) -> None:
        if not self._get_listed(path):
            with self._connection.translate_errors():
                self._connection.client.create_folder(path)
                with contextlib.suppress(self._connection.client.Error):
                    self._connection.client.subscribe_folder(path)
                self._connection.refresh_folders()

    def append(self, raw: bytes) -> None:
        with self._connection.translate_errors():
            self._connection.client.append(self._inbox.name, re.sub(rb"\r?\n", b"\r\n", raw))

    def apply(self, folder: Folder, changes: Sequence[Change]) -> Iterator[Change]:
        source = self._folders[folder.path]
        by_uid = {int(change.entry.key): change for change in changes}
        with self._connection.translate_errors():
            # A server that does not list its permanent flags stores them all.
            reply = source.select(readonly=False)
            permanent_flags = normalize_flags(reply.get(b"PERMANENTFLAGS", [rb"\*"]))
            can_tag = bool(permanent_flags & {rb"\*", JUNK.lower()})
            if not can_tag and not self.junk:
                self.diagnostics.warnings[
                    f"{self._connection.url.host} keeps no keywords, so spam is not tagged; "
                    "use --junk to move it"
                ] = None
            for uids in itertools.batched(sorted(by_uid), connection.UID_BATCH_SIZE, strict=False):
                batch = [by_uid[uid] for uid in uids]
                self._tag([change for change in batch if change.tag], permanent_flags)
                for target in sorted({change.target for change in batch if change.target}):
                    self._move(source, target, [c for c in batch if c.target == target])
                yield from (change._replace(tag=change.tag and can_tag) for change in batch)

    def close(self) -> None:
        self._connection.close()

    def _tag(self, changes: list[Change], permanent_flags: frozenset[bytes]) -> None:
        """One command serves all the messages that gain, or lose, the same keywords."""
        additions, removals = defaultdict(list), defaultdict(list)
        for change in changes:
            keywords = _get_keywords(change.verdict)
            storable = tuple(word for word in keywords if permanent_flags & {rb"\*", word.lower()})
            stale = tuple(sorted(self._stale_keywords.get(change.entry.name, ())))
            additions[storable].append(change.entry.key)
            removals[stale].append(change.entry.key)
        client = self._connection.client
        for store, groups in (client.add_flags, additions), (client.remove_flags, removals):
            for flags in filter(None, groups):
                store(groups[flags], flags, silent=True)

    def _move(self, source: ImapFolder, target: str, changes: list[Change]) -> None:
        client = self._connection.client
        identities = {int(change.entry.key): change.identity.hex() for change in changes}
        move = {
            "version": FORMAT_VERSION,
            "inbox": source.id,
            "junk": target,
            "next": client.folder_status(target, ["UIDNEXT"])[b"UIDNEXT"],
            "identities": identities,
        }
        with disk.attach_filename(self._journal_path):
            with disk.closing(disk.open_exclusive(self._journal_path)) as file:
                disk.write_at(file, json.dumps(move).encode(), 0)
                os.fsync(file)
            disk.sync_directory(os.path.dirname(self._journal_path))
        if client.has_capability("MOVE"):
            client.move(list(identities), target)
        else:
            client.copy(list(identities), target)
            self._delete(list(identities))
        os.unlink(self._journal_path)

    def _delete(self, uids: list[int]) -> None:
        self._connection.client.add_flags(uids, [rb"\Deleted"], silent=True)
        # A plain EXPUNGE would also remove what the user has flagged as deleted.
        if uids and self._connection.client.has_capability("UIDPLUS"):
            self._connection.client.uid_expunge(uids)

    def _finish_move(
        self, source: ImapFolder, target: ImapFolder, first_uid: int, identities: dict[int, str]
    ) -> None:
        target.select()
        added = [uid for uid in self._connection.search("UNDELETED") if uid >= first_uid]
        messages = self._connection.fetch_messages(added)
        copy_counts = Counter(compute_identity(raw).hex() for _, raw, _ in messages)
        source.select(readonly=False)
        remaining = self._connection.client.fetch(list(identities), ["FLAGS"])
        copied = []
        # Of identical messages, those that are gone from the source account for the first copies.
        for uid in sorted(identities, key=remaining.__contains__):
            copy_counts[identities[uid]] -= 1
            if copy_counts[identities[uid]] >= 0 and uid in remaining:
                copied.append(uid)
        self._delete(copied)

    def _refresh(self, listed: ListedFolder) -> ImapFolder | None:
        """Return the folder with its current status, or None if the server denies access."""
        if not (status := self._connection.get_status(listed.name)):
            return None
        folder = self._folders.get(listed.name)
        if folder is None or folder.status["UIDVALIDITY"] != status["UIDVALIDITY"]:
            folder = self._folders[listed.name] = ImapFolder(self, self._connection, listed, status)
        folder.status = status
        return folder

    def _open(self, listed: ListedFolder) -> ImapFolder:
        if folder := self._refresh(listed):
            return folder
        raise MailboxError(f"{self.account} refuses to open {listed.name}")

    def _get_listed(self, name: str) -> ListedFolder | None:
        folders = self._inbox, *self._connection.folders
        return next((folder for folder in folders if folder.name == name), None)

    def _resolve_folder(self, name: str) -> str:
        """`Junk` or `Spam`, if there is none of that name, means the server's junk folder."""
        if folder := self._connection.find_folder(name):
            return folder.name
        name, client = name.lstrip("\\"), self._connection.client
        if assign_roles([name])[name] == "junk":
            flags = {folder.path: folder.flags for folder in self._connection.folders}
            roles = assign_roles(flags, flags)
            for folder in self._connection.folders:
                if roles[folder.path] == "junk":
                    return folder.name
        namespaces = client.namespace().personal if client.has_capability("NAMESPACE") else None
        prefix, separator = namespaces[0] if namespaces else ("", "/")
        return prefix + name.replace("/", separator or "/").removeprefix(prefix)


def _get_keywords(verdict: Verdict) -> list[bytes]:
    if verdict.is_spam:
        return [JUNK, FILTER_KEYWORD]
    return [UNSURE] if verdict.label == "unsure" and not verdict.is_untrained else []
