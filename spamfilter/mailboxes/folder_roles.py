"""The one rule for a folder's role: by the config, then the server's flags, then its name."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Literal

from spamfilter.config import MailboxConfig
from spamfilter.mailboxes import folder_names
from spamfilter.support.text import decode_surrogates
from spamfilter.verdict import Label

FolderRole = Literal[
    "inbox",
    "junk",
    "trash",
    "drafts",
    "sent",
    "all",  # A copy of every message. On Gmail it is also the only place of archived mail.
    "virtual",  # Another view of mail that lies elsewhere, such as Starred.
    "non-mail",  # Exchange's calendar, contacts and the like.
    "unclear",  # It may contain spam, so it is not trained on.
    "ordinary",
]
Flags = Mapping[str, Iterable[bytes]]
_Path = tuple[str, ...]

# The training label of each role. Any other role is excluded, for the reason given.
TRAINING_LABELS: dict[FolderRole, Label] = {"junk": "spam"}
TRAINING_LABELS |= dict.fromkeys(("inbox", "sent", "all", "ordinary"), "ham")
EXCLUSION_REASONS: dict[FolderRole, str] = {
    "trash": "which holds deleted mail",
    "drafts": "which holds unsent mail",
    "virtual": "which only shows mail from other folders",
    "non-mail": "which holds no mail",
    "unclear": "which may hold spam: name it with --ham or --spam",
}


@lru_cache(maxsize=1024)
def normalize_name(name: str) -> str:
    """Return `name` without the differences of case, accents and punctuation."""
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name).casefold())
    letters = letters.replace("\u0131", "i").replace("\u2019", "'")
    return re.sub(r"[\s_-]+", " ", letters).strip()


@cache
def _parse_names(names: str) -> frozenset[str]:
    """Parse a list of `folder_names` when it is first needed, which one message never does."""
    return frozenset(map(normalize_name, names.split(",")))


_BY_FLAG: dict[bytes, FolderRole] = {
    rb"\junk": "junk",
    rb"\spam": "junk",
    rb"\trash": "trash",
    rb"\drafts": "drafts",
    rb"\sent": "sent",
    rb"\all": "all",
    rb"\allmail": "all",
    rb"\flagged": "virtual",
    rb"\starred": "virtual",
    rb"\important": "virtual",
    rb"\archive": "ordinary",
}
_NAMES_BY_ROLE: dict[FolderRole, str] = {
    "inbox": folder_names.INBOX,
    "junk": folder_names.JUNK,
    "trash": folder_names.TRASH,
    "drafts": folder_names.DRAFTS,
    "sent": folder_names.SENT,
    "all": folder_names.ALL,
}
_NOT_SPAM = r"(?:(?:learn|train) ?)?(?:ham|(?:no[nt]?|kein) ?(?:spam|junk))|false positives?"
_GMAIL = ("[gmail]", "[google mail]")


def assign_roles(
    names: Iterable[str], flags: Flags | None = None, config: MailboxConfig | None = None
) -> dict[str, FolderRole]:
    """Return the role of each folder of an account. `flags` has their IMAP flags, by name."""
    names = list(names)
    folders = FolderTree(names, flags, config)
    return {name: folders.get_role(name) for name in names}


class FolderTree:
    """The folders of one account or more. A role depends on which other folders exist."""

    def __init__(
        self, names: Iterable[str], flags: Flags | None = None, config: MailboxConfig | None = None
    ) -> None:
        self._explicit_roles = {
            _to_path(name): _BY_FLAG[flag.lower()]
            for name, folder_flags in (flags or {}).items()
            for flag in folder_flags
            if flag.lower() in _BY_FLAG
        }
        for name, role in _get_configured_roles(config) if config else ():
            for path in _to_path(name), _to_path(f"inbox/{name}"):
                is_special_ham = self._get_special_role(path) in ("inbox", "sent", "all")
                if role != "ordinary" or not is_special_ham:
                    self._explicit_roles[path] = role
        all_paths = set(filter(None, map(_to_path, names)))
        roles = {path: self._get_special_role(path) for path in all_paths}
        # An account starts wherever an inbox or a trash folder lies.
        anchors = (path for path, special in roles.items() if special in ("inbox", "trash"))
        self._accounts = {_strip_namespace(path[:-1]) for path in anchors}
        self._accounts_with_junk = {
            self._find_account(path)
            for path, special in roles.items()
            if special == "junk" and (path in self._explicit_roles or self._is_at_top(path))
        }
        non_mail = [
            path
            for path in all_paths
            if path[-1] in _parse_names(folder_names.NON_MAIL) and self._is_at_top(path)
        ]
        for anchor in (
            path for path in non_mail if path[-1] in _parse_names(folder_names.CALENDAR_OR_CONTACTS)
        ):
            siblings = [path for path in non_mail if path[:-1] == anchor[:-1]]
            for path in siblings if len(siblings) > 1 else ():
                self._explicit_roles.setdefault(path, "non-mail")

    def get_role(self, name: str) -> FolderRole:
        path = _to_path(name)
        role: FolderRole = "ordinary"
        for depth in range(1, len(path) + 1):
            role = self._get_child_role(role, path[:depth])
        return role

    def is_in_account(self, name: str) -> bool:
        """Whether an inbox or a trash folder lies beside this folder, or beside one above it."""
        return self._find_account(_to_path(name)) in self._accounts

    def _get_child_role(self, parent: FolderRole, path: _Path) -> FolderRole:
        name, special = path[-1], self._get_special_role(path)
        if path in self._explicit_roles:
            return self._explicit_roles[path]
        if parent in ("trash", "drafts", "virtual", "non-mail"):
            return parent
        if special in ("trash", "drafts"):
            return special
        if is_not_spam_name(name):
            return "ordinary"
        if parent == "junk":
            # A year or a month only divides it. Any other name could mean the opposite.
            return "junk" if name.replace(" ", "").isdigit() or special == "junk" else "unclear"
        if special == "junk":
            return "junk" if self._is_at_top(path) else "unclear"
        if name in _parse_names(folder_names.AMBIGUOUS_JUNK):
            is_needed = self._find_account(path) not in self._accounts_with_junk
            return "junk" if is_needed and self._is_at_top(path) else "unclear"
        is_suspect = re.search("|".join(_parse_names(folder_names.SUSPECT)), name)
        if is_suspect or (parent == "unclear" and not special):
            return "unclear"
        if special:
            return special
        if path == ("virtual",) or (len(path) > 1 and path[-2] in _GMAIL):
            return "virtual"
        return "sent" if parent == "sent" else "ordinary"

    def _get_special_role(self, path: _Path) -> FolderRole | None:
        # Thunderbird numbers a folder's file when its name is taken: Trash-1.
        name = re.sub(r" \d\d?$", "", path[-1])
        roles = (role for role, names in _NAMES_BY_ROLE.items() if name in _parse_names(names))
        return self._explicit_roles.get(path) or next(roles, None)

    def _find_account(self, path: _Path) -> _Path:
        above = (path[:depth] for depth in reversed(range(len(path))))
        return next((start for start in above if start in self._accounts), ())

    def _is_at_top(self, path: _Path) -> bool:
        """`Spam`, `INBOX.Spam` or `[Gmail]/Spam`, but not `Work/Spam`."""
        return _strip_namespace(path[:-1]) == self._find_account(path)


def _get_configured_roles(config: MailboxConfig) -> list[tuple[str, FolderRole]]:
    names_by_role: dict[FolderRole, Iterable[str | None]] = {
        "junk": (config.junk, *config.spam),
        "ordinary": config.ham,
        "unclear": (config.unsure, *config.ignore),
    }
    pairs = ((name or "", role) for role, names in names_by_role.items() for name in names)
    return [(name, role) for name, role in pairs if _to_path(name)]


def is_not_spam_name(level: str) -> bool:
    """Whether one level of a name is like `Not spam` or `False positives`."""
    return re.fullmatch(_NOT_SPAM, level) is not None


def is_gmail_folder(name: str) -> bool:
    """Whether this is one of Gmail's own folders, whose All Mail holds no spam or trash."""
    return any(level in _GMAIL for level in split_levels(name))


def split_levels(folder_name: str) -> list[str]:
    """The levels of `.Archive.2024`, `[Gmail]/Spam` or `Entw&APw-rfe`, outermost first."""
    # In an ASCII locale, a UTF-8 file name arrives as surrogate escapes.
    text = decode_surrogates(folder_name)
    decoded = re.sub(r"&([A-Za-z0-9+,]{3,})-", _decode_imap_utf7, text)
    return [normalize_name(level) for level in re.split(r"[./]", decoded) if level]


def matches_folder_name(folder_name: str, requested: str) -> bool:
    """Whether `requested`, such as `junk` or `Lists/Spam`, names this folder."""
    levels = split_levels(requested)
    return split_levels(folder_name) in (levels, ["inbox", *levels])


def _to_path(name: str) -> _Path:
    return tuple(split_levels(name))


def _strip_namespace(path: _Path) -> _Path:
    """Some servers put every folder inside INBOX, or their own inside a name like [Gmail]."""
    while path and (re.fullmatch(r"inbox(?: \d)?|\[.*", path[-1])):
        path = path[:-1]
    return path


def _decode_imap_utf7(match: re.Match[str]) -> str:
    return f"+{match[1].replace(',', '/')}-".encode().decode("utf-7", "replace")
