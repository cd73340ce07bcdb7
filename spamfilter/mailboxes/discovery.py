"""Finding the folders of an account on disk, for scanning, setup and training alike."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Literal
lazy import pwd

from spamfilter.errors import MailboxError
lazy from spamfilter.mailboxes.mbox.folder import is_mbox_file

MAX_DEPTH = 100
MAILDIR_SUBDIRECTORIES = ("cur", "new", "tmp")
_SPOOLS = ("/var/mail", "/var/spool/mail")
_MAILBOX_SUFFIX = r"(?i)(?:\.(?:sbd|mbox|mbx|gz|bz2|xz|zst))+(?=/|$)"
# Where Apple Mail keeps a folder's messages, inside the folder.
APPLE_STORAGE = r"(?<=\.mbox)(?:/(?:[0-9A-F-]+|Data|Messages|mbox))+$"
_METADATA_DIRECTORIES = frozenset(
    {".git", ".hg", ".svn", ".notmuch", ".imap", "__MACOSX", "LICENSES", "courierimapkeywords"}
)
# Even if they are empty, or start with a From line.
_NEVER_MBOX = r"(?:^|/)\.|\.(?:lock|msf|eml|txt|dat|html|json|log)$"


def is_maildir(path: str) -> bool:
    """Copying and version control drop empty directories, so any two of the three suffice."""
    return sum(os.path.isdir(os.path.join(path, name)) for name in MAILDIR_SUBDIRECTORIES) >= 2


def is_metadata_directory(name: str, path: str) -> bool:
    """Whether programs keep this directory beside the mail, for indexes and the like."""
    is_apples = name == "Attachments" and ".mbox/" in path
    return name in _METADATA_DIRECTORIES or name.endswith((".mozmsgs", ".wdseml")) or is_apples


def to_folder_name(path: str) -> str:
    """Return a path as its mail client shows it: `Work.sbd/Plans.mbox` is `Work/Plans`."""
    return re.sub(_MAILBOX_SUFFIX, "", re.sub(APPLE_STORAGE, "", path))


def is_in_spool(path: str) -> bool:
    return os.path.realpath(os.path.dirname(path)) in map(os.path.realpath, _SPOOLS)


def is_named_inbox(path: str) -> bool:
    return to_folder_name(os.path.basename(path)).lower() == "inbox"


def find_account_root(path: str) -> str:
    """Return the directory that contains the other folders of the inbox at absolute `path`."""
    parent, name = os.path.split(path)
    if os.path.isdir(path):
        # Maildir++ nests folders as `.Name`. mbsync and mutt keep them beside an INBOX.
        is_subfolder = name.startswith(".") and is_maildir(parent)
        return parent if is_subfolder or is_named_inbox(path) else path
    if not is_in_spool(path) and os.access(parent, os.W_OK):
        return parent
    home, owner = os.path.expanduser("~"), os.stat(path).st_uid
    if owner != os.geteuid():
        with contextlib.suppress(KeyError):
            home = pwd.getpwuid(owner).pw_dir
    candidates = [os.path.join(home, name) for name in ("mail", "Mail")]
    return next(filter(os.path.isdir, candidates), candidates[0])


def find_local_folders(path: str) -> dict[str, str]:
    """Return the name of each Maildir and mbox, by its path, of the account that `path` is in."""
    root, status = find_account_root(path), os.stat(path)
    has_maildirs, is_file = is_maildir(path), os.path.isfile(path)
    # Beside an inbox, `root` may be a home directory, which must not be searched through.
    is_mail_only = is_maildir(root) or os.path.basename(root).lower() in ("mail", ".mail")
    limit = MAX_DEPTH if is_mail_only or not (has_maildirs or is_file) else int(has_maildirs)
    inbox = root if has_maildirs and is_maildir(root) else path
    names = {inbox: "INBOX"} if has_maildirs or is_file else {}
    for relative_path, kind in walk_tree(root, limit):
        candidate = os.path.join(root, relative_path)
        with contextlib.suppress(OSError, MailboxError):
            if kind == "maildir" or (
                kind == "file"
                and not (has_maildirs or re.search(_NEVER_MBOX, relative_path))
                and (not is_file or os.stat(candidate).st_uid == status.st_uid)
                and is_mbox_file(candidate)
            ):
                names.setdefault(candidate, to_folder_name(relative_path).lstrip("."))
    return names


def walk_tree(
    root: str, limit: int = MAX_DEPTH, prefix: str = ""
) -> Iterator[tuple[str, Literal["maildir", "directory", "file"]]]:
    """Yield the relative path and kind of all under `root` that could be a mail folder.

    The walk enters at most `limit` nested directories that are not mail folders, and no link.
    """
    directory, entries = os.path.join(root, prefix), []
    with contextlib.suppress(OSError):
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    in_maildir = sum(entry.name in MAILDIR_SUBDIRECTORIES for entry in entries) >= 2
    for entry in entries:
        path, is_link = prefix + entry.name, entry.is_symlink()
        if not (os.path.isdir(entry) if is_link else entry.is_dir()):
            if not in_maildir:
                yield path, "file"
        elif not (
            (in_maildir and entry.name in MAILDIR_SUBDIRECTORIES)
            or is_metadata_directory(entry.name, entry.path)
        ):
            is_folder = is_maildir(entry.path)
            yield path, "maildir" if is_folder else "directory"
            remaining = limit if is_folder or entry.name.endswith(".sbd") else limit - 1
            if remaining >= 0 and not is_link and prefix.count("/") < MAX_DEPTH:
                yield from walk_tree(root, remaining, f"{path}/")
