"""Mail from an IMAP server as input: one message, one folder, or a whole account with labels."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from spamfilter.config import MailboxConfig
from spamfilter.errors import InputError, MailboxError
from spamfilter.mailboxes.addresses import split_address
from spamfilter.mailboxes.base import UnreachableError
from spamfilter.mailboxes.folder_roles import EXCLUSION_REASONS, TRAINING_LABELS, assign_roles
from spamfilter.mailboxes.imap.account import find_account_settings, merge_credentials, parse_url
from spamfilter.mailboxes.imap.connection import Connection, ListedFolder
from spamfilter.readers.items import AccountFolder, Item, Notice, Skipped
from spamfilter.verdict import Label

# What Exchange sends in place of an item that is not mail. A delivered message starts otherwise.
_PLACEHOLDER = re.compile(
    rb"(?:(?!Received:).+\n){0,8}?Subject: Retrieval using the IMAP4 protocol failed"
)


def read_url(
    url: str, label: Label | None, labelled: bool, configured: Sequence[MailboxConfig]
) -> Iterator[Item | Skipped]:
    """Read all that is at `url`. Only a missing label is raised; other errors are reported."""
    source = "IMAP"  # A rejected URL may contain a password.
    try:
        source = parse_url(url).url
        settings = next(find_account_settings(url, configured), MailboxConfig(url))
        with open_account(merge_credentials(settings._replace(path=url), configured)) as account:
            yield from account.read_labelled(url) if labelled else account.read_named(url, label)
    except MailboxError as error:
        yield Skipped(source, str(error).removeprefix(f"{source}: "), failed=True)


@contextmanager
def open_account(settings: MailboxConfig) -> Iterator[ImapAccount]:
    with closing(Connection(settings)) as connection, connection.translate_errors():
        yield ImapAccount(connection, settings)


class ImapAccount:
    """The folders of one account, and their mail, through one connection."""

    def __init__(self, connection: Connection, settings: MailboxConfig) -> None:
        self._connection, self._url = connection, connection.url
        connection.refresh_folders()
        flags = {listed.path: listed.flags for listed in connection.folders}
        self._roles = assign_roles(flags, flags, settings)
        self.folders = list(map(self._build_folder, connection.folders))

    def count_messages(self, folder: AccountFolder) -> int:
        status = self._connection.get_status(self._connection.require_folder(folder.name).name)
        return status["MESSAGES"] if status else 0

    def list_uids(self, folder: AccountFolder, *criteria: str) -> list[int]:
        """Select `folder`, and return the UIDs of its matching messages, oldest first."""
        self._connection.select(self._connection.require_folder(folder.name).name)
        return self._connection.search("UNDELETED", *criteria)

    def read_labelled(self, url: str) -> Iterator[Item | Skipped]:
        if not re.search(r"//[^/]*/*$", url):
            if self._find_folder_and_uid()[0].role != "junk":
                raise InputError(
                    f"cannot tell whether {self._url.url} is ham or spam: use --ham or --spam, "
                    f"or name the whole account, {self._url.account}"
                )
            yield from self.read_named(url, "spam")
            return
        if not any(folder.label == "spam" for folder in self.folders):
            raise InputError(
                f"{self._url.account} has no junk folder, so its inbox may hold the spam: name its "
                "folders with --ham and --spam"
            )
        for folder in self.folders:
            if folder.label is None:
                reason = EXCLUSION_REASONS[folder.role]
                yield Notice(folder.path, f"Left out {folder.name}, {reason}")
        yield from self.read_folders([folder for folder in self.folders if folder.label])

    def read_named(self, url: str, label: Label | None) -> Iterator[Item | Skipped]:
        folder, uid = self._find_folder_and_uid()
        folder, uids = folder._replace(label=label), self.list_uids(folder)
        if uid is None:
            yield from self._read_messages(folder, uids, folder.path)
        elif uid in uids:
            yield from self._read_messages(folder, [uid], url)
        else:
            yield Skipped(folder.path, f"has no message {uid}: it may have been moved", failed=True)

    def read_folders(
        self, folders: Sequence[AccountFolder], newest: slice | None = None
    ) -> Iterator[Item | Skipped]:
        """Read these folders, or a slice of each, newest first and without unread inbox mail."""
        # A folder of all mail comes last, and yields only what is in no other folder.
        has_duplicates = any(folder.role == "all" for folder in folders)
        excluded_keys: set[object] = set()
        read_keys: set[tuple[Label | None, object]] = set()
        for folder in self.folders if has_duplicates else ():
            if folder.role in ("junk", "trash", "drafts", "unclear"):
                excluded_keys.update(self._fetch_keys(self.list_uids(folder)).values())
            elif newest and folder.role == "inbox":
                excluded_keys.update(self._fetch_keys(self.list_uids(folder, "UNSEEN")).values())
        for folder in sorted(folders, key=lambda folder: folder.role == "all"):
            try:
                with self._connection.translate_errors():
                    criteria = ["SEEN"] if newest and folder.role == "inbox" else []
                    uids = self.list_uids(folder, *criteria)
                    uids = uids[::-1][newest] if newest else uids
                    keys = self._fetch_keys(uids) if has_duplicates else {}
                    duplicates = {
                        uid
                        for uid, key in keys.items()
                        if (folder.label, key) in read_keys
                        or (folder.role == "all" and key in excluded_keys)
                    }
                    read_keys.update((folder.label, key) for key in keys.values())
                    uids = [uid for uid in uids if uid not in duplicates]
                    yield from self._read_messages(folder, uids, folder.path)
            except UnreachableError:
                raise
            except MailboxError as error:
                reason = str(error).removeprefix(f"{self._url.url}: ")
                yield Skipped(folder.path, reason, failed=True)

    def _read_messages(
        self, folder: AccountFolder, uids: list[int], labelled_by: str
    ) -> Iterable[Item | Skipped]:
        failures: list[Skipped] = []

        def record_failure(uid: int, reason: str) -> None:
            failures.append(Skipped(f"{folder.path}:{uid}", reason, failed=True))

        for uid, raw, _ in self._connection.fetch_messages(uids, record_failure):
            if _PLACEHOLDER.match(raw, 0, 1024):
                yield Skipped(folder.path, "Exchange's placeholder for an item that is not mail")
            else:
                yield Item(folder.path, uid, raw, folder.label, labelled_by)
        yield from failures

    def _fetch_keys(self, uids: list[int]) -> dict[int, object]:
        """Return, for each message, what it shares with its duplicates in other folders."""
        fields = ["INTERNALDATE", "RFC822.SIZE", "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID)]"]
        if self._connection.client.has_capability("X-GM-EXT-1"):
            fields = ["X-GM-MSGID"]
        unrequested = {b"SEQ", b"FLAGS", b"MODSEQ", b"UID"}
        return {
            uid: tuple(reply[field] for field in sorted(reply.keys() - unrequested))
            for uid, reply in self._connection.fetch_fields(uids, fields)
        }

    def _find_folder_and_uid(self) -> tuple[AccountFolder, int | None]:
        """A folder whose own name ends in `:3` wins over message 3 of another."""
        name, uid = self._url.folder, None
        if not self._connection.find_folder(name):
            name, uid = split_address(name)
        return self._build_folder(self._connection.require_folder(name)), uid

    def _build_folder(self, listed: ListedFolder) -> AccountFolder:
        role, url = self._roles.get(listed.path, "inbox"), self._url.format_folder_url(listed.path)
        return AccountFolder(listed.path, url, role, TRAINING_LABELS.get(role))
