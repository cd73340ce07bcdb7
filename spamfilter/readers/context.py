"""What a file's location and name imply: its label, or why it is not read."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from spamfilter.config import MailboxConfig
from spamfilter.errors import InputError, SpamfilterError, describe_error
from spamfilter.mailboxes import discovery, folder_roles
from spamfilter.mailboxes.discovery import to_folder_name
from spamfilter.mailboxes.folder_roles import EXCLUSION_REASONS, FolderRole, FolderTree
from spamfilter.readers.items import InputOptions, Skipped
from spamfilter.verdict import Label

if TYPE_CHECKING:
    from spamfilter.readers.archives import Layer

# The class that a folder's name implies for its mail. Most names imply none.
Kind = Literal["", "ham", "spam", "unclear", "virtual"]
# A "path" was named by the user, so even a plain text counts. "mail" admits no text files.
ContentType = Literal["path", "files", "mail", "messages"]

TOO_DEEP = f"more than {discovery.MAX_DEPTH} folders deep"
BEING_DELIVERED, NOT_MAIL = "still being delivered", "not mail"
ARCHIVE_SUFFIX = re.compile(r"(?i)(?:\.(?:zip|tar|t?(?:gz|bz2?|xz|zst)))+$")

_CORPUS_FOLDER = r"(?:\d+ )?(?:(?:easy|hard|learn|train) ?)?(?:%s)s?(?: ?\d+)?"
_HAM = _CORPUS_FOLDER % "ham|legit|legitimate|no[nt]? ?(?:spam|junk)"
_SPAM = _CORPUS_FOLDER % "spam|junk"
_MESSAGE_NAME = re.compile(r"(?i)(?:^|/)\d+(?:\.[^/]*)?$|\.(?:eml|emlx|msg|txt|csv|tsv|jsonl|\d+)$")
# What mail clients keep beside the mail.
_METADATA_FILE = re.compile(
    r"\.DS_Store|\._.*|\.mh_sequences|dovecot[-.].*|maildirsize|maildirfolder|subscriptions"
    r"|table_of_contents|.*\.(?:msf|emlxpart)"
)
# In a directory also hidden files, MH's deleted messages, and documents about a corpus.
_NEVER_MAIL_IN_DIRECTORY = re.compile(
    r"(?i)\..*|[,#]\d+|(?:readme|licen[cs]e(?:-[\d.]+)?|copying|notice|summary)(?:\.txt|\.md)?"
)
_MAILDIR_DELETED = re.compile(r"[:;!]2,[A-Z]*T[A-Za-z]*$")
_NO_FOLDERS = FolderTree(())


class UnlabelledError(InputError):
    """Stops the whole run, since a guess could train a wrong label."""

    def __init__(self, source: str) -> None:
        super().__init__(f"cannot tell whether {source} is ham or spam: use --ham or --spam")


class ReadContext(NamedTuple):
    """A file's location, and how it is to be read.

    `explicit_label` is the user's label for everything here; `labelled` takes the input's labels.
    """

    explicit_label: Label | None = None
    labelled: bool = False
    options: InputOptions = InputOptions()
    # What the folder names so far imply, and the folder that gives the label.
    kind: Kind = ""
    folder: str = ""
    # All the folders under the path that the user named, and this one's path from there.
    tree: FolderTree = _NO_FOLDERS
    path: str = ""
    # A mail tree has an inbox and a junk folder, which makes its other folders ham.
    in_mail_tree: bool = False
    in_profile: bool = False
    content_type: ContentType = "path"
    # Why nothing here or below is read.
    excluded: str = ""

    @property
    def is_training(self) -> bool:
        return self.labelled or self.explicit_label is not None

    @property
    def label(self) -> Label | None:
        if not self.labelled:
            return self.explicit_label
        if self.kind == "ham" or self.kind == "spam":
            return self.kind
        return "ham" if self.in_mail_tree else None

    @property
    def exclusion_reason(self) -> str:
        """Why the mail here is not learned, unless a folder further in says otherwise."""
        if self.kind == "virtual" or (self.kind == "unclear" and self.explicit_label != "spam"):
            return f"in {self.path.lstrip('/.') or self.folder}, {EXCLUSION_REASONS[self.kind]}"
        if {self.kind, self.explicit_label} == {"ham", "spam"}:
            return f"{self.kind} folder inside a --{self.explicit_label} path"
        return ""

    def with_folder_name(self, name: str, source: str) -> ReadContext:
        """Return the context of the mail in a folder or mailbox file called `name`."""
        if (
            not self.is_training
            or name in ("cur", "new")
            or re.search(discovery.APPLE_STORAGE, source)
        ):
            return self
        name = to_folder_name(name)
        context = self._replace(path=f"{self.path}/{name}")
        role = self.tree.get_role(context.path)
        if role == "non-mail":
            return context._replace(excluded=self.excluded or "not a mail folder")
        if role in ("trash", "drafts"):
            return context._replace(excluded=self.excluded or f"in {role.title()}")
        if role == "sent" and self.explicit_label == "spam":
            return context._replace(excluded=self.excluded or "in Sent")
        folder = source if self.labelled else self.folder
        if self.tree.is_in_account(context.path):
            return context._replace(kind=_get_kind_in_account(role, context.path), folder=folder)
        kind = _get_kind_by_name(name)
        if kind in ("ham", "spam"):
            # It applies to all below it, even to an inbox.
            return context._replace(kind=kind, folder=folder, tree=_NO_FOLDERS)
        if self.kind == "spam" or (self.kind and not kind):
            return context
        return context._replace(kind=kind, folder=folder)

    def enter(self, name: str, source: str) -> ReadContext:
        """Return the context of the files in a subdirectory."""
        context = self.with_folder_name(name, source)
        is_profile_data = self.in_profile and name not in ("Mail", "ImapMail")
        if is_profile_data or discovery.is_metadata_directory(name, source):
            return context._replace(excluded="not a mail folder")
        is_profile = re.fullmatch(r"\w{8}\.default(?:-[\w-]+)?", name) is not None
        is_mail_only = is_profile or self.in_profile or self.content_type in ("mail", "messages")
        content_type: ContentType = "mail" if is_mail_only else "files"
        content_type = "messages" if name == "cur" else content_type
        return context._replace(in_profile=is_profile, content_type=content_type)

    def with_folder_tree(
        self, root_name: str, paths: Iterable[str], config: MailboxConfig | None = None
    ) -> ReadContext:
        """Assign the folders' roles, from the paths of all that a tree contains.

        `paths` are relative to its root. A Maildir is given as the path of its `cur`.
        """
        names, has_maildir = set(), False
        for path in paths:
            folder, _, last = path.rpartition("/")
            if last == "cur":
                has_maildir = True
                # The top of a Maildir is its inbox, and has the other folders in it as .Name.
                parent, _, last = folder.rpartition("/")
                if not folder or last.startswith("."):
                    names.add(f"{parent}/inbox")
            elif not _MESSAGE_NAME.search(path):
                names.add(to_folder_name(path))
        tree = FolderTree(names, config=config)
        roles = {name: tree.get_role(name) for name in names}
        kinds = {
            _get_kind_in_account(role, name)
            if tree.is_in_account(name)
            else _get_kind_by_name(name.rpartition("/")[2])
            for name, role in roles.items()
        }
        is_mail = has_maildir or {"inbox", "sent", "trash", "drafts"} & set(roles.values())
        if "spam" in kinds and is_mail:
            return self._replace(tree=tree, in_mail_tree=True)
        kind = _get_kind_by_name(to_folder_name(root_name))
        if kind in ("ham", "spam") and not kinds & {"ham", "spam"}:
            return self._replace(kind=kind)
        return self._replace(tree=tree)


class InputFile(NamedTuple):
    """`path` is set if the content is that of a regular file, which a worker can open again."""

    source: str
    name: str
    context: ReadContext
    path: str | None = None
    layer: Layer | None = None

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    def skip(self, reason: str) -> Skipped:
        return Skipped(self.source, reason)


def build_failure(source: str, error: OSError | SpamfilterError) -> Skipped:
    reason = (isinstance(error, OSError) and error.strerror) or describe_error(error)
    return Skipped(source, reason.removeprefix(source).lstrip(":, "), failed=True)


def get_skip_reason(name: str, context: ReadContext) -> str:
    """Return why a file need not be opened, or ""."""
    if context.excluded:
        return context.excluded
    if context.content_type == "messages" and _MAILDIR_DELETED.search(name):
        return "deleted"
    is_ignored = context.content_type != "path" and _NEVER_MAIL_IN_DIRECTORY.fullmatch(name)
    return NOT_MAIL if is_ignored or context.in_profile or _METADATA_FILE.fullmatch(name) else ""


def is_view(role: FolderRole, path: str) -> bool:
    """Whether a local folder only repeats others. Any All Mail but Gmail's has the spam too."""
    return role == "virtual" or (role == "all" and not folder_roles.is_gmail_folder(path))


def _get_kind_in_account(role: FolderRole, path: str) -> Kind:
    if role == "junk":
        return "spam"
    if role == "unclear":
        return role
    if is_view(role, path):
        return "virtual"
    return "ham" if _get_kind_by_name(path.rpartition("/")[2]) == "ham" else ""


@lru_cache(maxsize=1024)
def _get_kind_by_name(name: str) -> Kind:
    """Outside an account, as in a corpus, a name means the same at any depth."""
    for level in reversed(folder_roles.split_levels(name)):
        role = _NO_FOLDERS.get_role(level)
        if re.fullmatch(_HAM, level) or folder_roles.is_not_spam_name(level):
            return "ham"
        if re.fullmatch(_SPAM, level) or role == "junk":
            return "spam"
        if role == "unclear":
            return role
    return ""
