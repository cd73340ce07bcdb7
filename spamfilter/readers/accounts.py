"""A user's mail as a list of folders, on disk or on an IMAP server."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from spamfilter.config import MailboxConfig
from spamfilter.errors import MailboxError, describe_error
from spamfilter.mailboxes import discovery
from spamfilter.mailboxes.addresses import is_imap
from spamfilter.mailboxes.base import Listing
from spamfilter.mailboxes.folder_roles import TRAINING_LABELS, assign_roles
from spamfilter.mailboxes.mbox.boundaries import read_windows
from spamfilter.mailboxes.mbox.folder import MboxFolder
from spamfilter.readers.context import ReadContext, build_failure, is_view
from spamfilter.readers.directories import read_message_files
from spamfilter.readers.items import AccountFolder, Batch, Item, ReadResult, pack_batches
from spamfilter.readers.sources import read_batches
lazy from spamfilter.readers.imap import open_account


def list_folders(mailbox: MailboxConfig) -> list[AccountFolder]:
    """List an account's folders, any that is flagged as junk first, or raise MailboxError."""
    if is_imap(mailbox.path):
        with open_account(mailbox) as account:
            return account.folders
    path = os.path.abspath(mailbox.path)
    try:
        names = discovery.find_local_folders(path)
    except OSError as error:
        raise MailboxError(describe_error(error)) from None
    # The files beside any other mbox, such as a download, must not be trained as its folders.
    if os.path.isfile(path) and not (discovery.is_named_inbox(path) or discovery.is_in_spool(path)):
        names = {path: names[path]}
    roles = assign_roles(names.values(), config=mailbox)
    return [
        AccountFolder(name, path, role, None if is_view(role, name) else TRAINING_LABELS.get(role))
        for path, name in names.items()
        for role in [roles[name]]
    ]


def count_folder_messages(mailbox: MailboxConfig) -> dict[AccountFolder, int]:
    """Like `list_folders`, with the message count of each: 0 if it cannot be read."""
    if is_imap(mailbox.path):
        with open_account(mailbox) as account:
            return {folder: account.count_messages(folder) for folder in account.folders}
    return {folder: _count_messages(folder.path) for folder in list_folders(mailbox)}


def count_unread_messages(mailbox: MailboxConfig, folder: AccountFolder) -> int:
    """Count the messages that `read_newest_first` leaves out of an inbox."""
    if is_imap(mailbox.path):
        with open_account(mailbox) as account:
            return len(account.list_uids(folder, "UNSEEN"))
    if os.path.isdir(folder.path):
        return sum(map(_is_unread, _scan_maildir(folder.path)))
    return len(_find_unread_positions(folder.path))


def read_newest_first(
    mailbox: MailboxConfig,
    folders: Sequence[AccountFolder],
    start: int = 0,
    stop: int | None = None,
) -> Iterator[Batch]:
    """Read each folder under its label: the newest `stop` messages, less the first `start`.

    Unread mail in an inbox is left out, as the user has not yet accepted it as ham. A message or
    folder that cannot be read is reported in the batches. No flag is set.
    """
    if is_imap(mailbox.path):
        with open_account(mailbox) as account:
            yield from pack_batches(account.read_folders(folders, slice(start, stop)))
        return
    for folder in folders:
        read = _read_maildir_newest_first if os.path.isdir(folder.path) else _read_mbox_newest_first
        try:
            yield from pack_batches(read(folder, start, stop))
        except (OSError, MailboxError) as error:
            yield from pack_batches([build_failure(folder.path, error)])


def _count_messages(path: str) -> int:
    with suppress(OSError):
        if os.path.isdir(path):
            return sum(1 for _ in _scan_maildir(path))
        with open(path, "rb") as file:
            return sum(len(window.spans) for window in read_windows(file.read))
    return 0


def _scan_maildir(path: str) -> Iterator[os.DirEntry[str]]:
    for subdirectory in ("cur", "new"):
        with suppress(FileNotFoundError), os.scandir(os.path.join(path, subdirectory)) as files:
            yield from files


def _is_unread(file: os.DirEntry[str]) -> bool:
    return not re.search("[:;!]2,[A-Z]*S", file.name)


def _find_unread_positions(path: str) -> set[int]:
    folder = MboxFolder(path)
    entries = map(folder.parse_entry, folder.list_messages(Listing("", [])).names)
    return {index for index, entry in enumerate(entries, 1) if not (entry.read or entry.deleted)}


def _read_maildir_newest_first(
    folder: AccountFolder, start: int, stop: int | None
) -> Iterator[ReadResult]:
    """A file's modification time is its delivery time, and a move keeps it."""
    deliveries = []
    for file in _scan_maildir(folder.path):
        with suppress(FileNotFoundError):
            if not (folder.role == "inbox" and _is_unread(file)):
                deliveries.append((file.stat().st_mtime_ns, file.name, file.path))
    paths = [path for *_, path in sorted(deliveries, reverse=True)[start:stop]]
    return read_message_files(paths, ReadContext(folder.label, folder=folder.path))


def _read_mbox_newest_first(
    folder: AccountFolder, start: int, stop: int | None
) -> Iterator[ReadResult]:
    batches = reversed(list(read_batches(folder.path, label=folder.label)))
    entries = (entry for batch in batches for entry in list(batch.read())[::-1])
    unread = _find_unread_positions(folder.path) if folder.role == "inbox" else ()
    accepted = (e for e in entries if not (isinstance(e, Item) and e.position in unread))
    return islice(accepted, start, stop)
