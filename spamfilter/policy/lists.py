"""The patterns of the allow and block lists."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Literal
lazy import fnmatch

from spamfilter.config import get_config_path, list_config_files
from spamfilter.errors import InputError
lazy from spamfilter.mail.domains import normalize_host
lazy from spamfilter.model.stores.base import Update
lazy from spamfilter.support.toml_file import edit_toml

type ListName = Literal["allow", "block"]
LIST_NAMES: tuple[ListName, ListName] = ("allow", "block")

_LABEL = r"(?:[a-z0-9_*?]|[a-z0-9_*?][a-z0-9_*?-]{0,61}[a-z0-9_*?])"
_PATTERN = (
    r"<[^\s<>@*]+>"
    rf'|[^\s@<>()\[\]:;,"]*@\.?{_LABEL}(?:\.{_LABEL})+'
    rf"|\.?{_LABEL}(?:\.{_LABEL})*"
)


def get_list_key(name: ListName) -> str:
    """Return the key of a user's own list among the entries. It has one pattern on each line."""
    return f"list:{name}"


def normalize_pattern(text: str) -> str:
    """Return `text` as `user@domain`, `@domain`, `domain`, `.domain` or `<list-id>`."""
    pattern = text.strip().lower().removeprefix("mailto:")
    if pattern.startswith("list:") or (pattern.startswith("<") and pattern.endswith(">")):
        pattern = pattern.removeprefix("list:").strip("<>")
        if "@" not in pattern:
            return f"<{pattern}>"
    user, at_sign, domain = pattern.rpartition("@")
    user, domain = "" if user == "*" else user, normalize_host(domain.removesuffix("."))
    if not user and domain.startswith((".", "*.")):
        return domain.removeprefix("*")
    return f"{user}{at_sign}{domain}"


def validate_pattern(text: str) -> str:
    """Return the normalised pattern. Raise InputError if it can match no sender."""
    pattern = normalize_pattern(text)
    is_text = text.strip().isprintable() and "\N{REPLACEMENT CHARACTER}" not in text
    if not ("." in pattern and is_text and re.fullmatch(_PATTERN, pattern)):
        raise InputError(
            f"invalid pattern {text!r:.80}: expected an address, a domain or a list identifier, "
            "such as ann@example.org, news-*@example.org, example.org, *.example.org or "
            "<talk.example.org>"
        )
    return pattern


class SenderList:
    def __init__(self, texts: tuple[str, ...]) -> None:
        self._patterns = set(map(normalize_pattern, texts))
        self._globs = sorted(p for p in self._patterns if "*" in p or "?" in p or "@." in p)

    def match_address(self, address: str) -> Iterator[tuple[int, str]]:
        """Yield the specificity of each pattern that matches `address`, and the pattern."""
        user, _, domain = address.partition("@")
        domain = normalize_host(domain)
        if f"{user}@{domain}" in self._patterns:
            yield 1003, f"{user}@{domain}"
        yield from ((1000, p) for p in (f"@{domain}", domain) if p in self._patterns)
        yield from self._match_suffixes(domain)
        for glob in self._globs:
            user_glob, _, domain_glob = glob.rpartition("@")
            if domain_glob.startswith("."):
                domain_glob = f"*{domain_glob}"
            if fnmatch.fnmatchcase(f"{user}@{domain}", f"{user_glob or '*'}@{domain_glob}"):
                yield 1002 if user_glob else 0, glob

    def match_list_id(self, list_id: str) -> Iterator[tuple[int, str]]:
        yield from ((1001, p) for p in (f"<{list_id}>", list_id) if p in self._patterns)
        yield from self._match_suffixes(list_id)

    def _match_suffixes(self, domain: str) -> Iterator[tuple[int, str]]:
        labels = domain.split(".")[-20:]
        suffixes = ("." + ".".join(labels[start:]) for start in range(len(labels)))
        return ((suffix.count("."), suffix) for suffix in suffixes if suffix in self._patterns)


@functools.lru_cache(maxsize=256)
def compile_list(patterns: tuple[str, ...] | bytes) -> SenderList:
    """Compile a list from the config file, or a user's entry."""
    if isinstance(patterns, bytes):
        patterns = tuple(patterns.decode(errors="replace").split())
    return SenderList(patterns)


def edit_config_list(name: ListName, patterns: Sequence[str], *, remove: bool = False) -> str:
    """Edit a list in the strongest config file that can be written, and return that file's path."""
    # For root on a server that is the system's file, which the service reads.
    writable = [path for path in list_config_files() if os.access(path, os.W_OK)]
    path = writable[-1] if writable else get_config_path()
    with edit_toml(path) as document:
        lists = {key: document.get(key, []) for key in LIST_NAMES}
        _edit_lists(lists, name, patterns, path, remove=remove)
        if name not in document:
            document[name] = lists[name]
    return path


def edit_user_list(
    update: Update, name: ListName, patterns: Sequence[str], *, remove: bool = False
) -> None:
    stored = update.get_entries(list(map(get_list_key, LIST_NAMES)))
    lists = {key: stored.get(get_list_key(key), b"").decode().split() for key in LIST_NAMES}
    _edit_lists(lists, name, patterns, "this user's lists", remove=remove)
    update.set_entries({get_list_key(key): "\n".join(lists[key]).encode() for key in LIST_NAMES})


def _edit_lists(
    lists: dict[ListName, list[str]],
    name: ListName,
    patterns: Sequence[str],
    location: str,
    *,
    remove: bool,
) -> None:
    """Edit in place, which keeps comments. An added pattern is removed from the other list."""
    present = set(map(normalize_pattern, lists[name]))
    changes = {(normalize_pattern if remove else validate_pattern)(text): text for text in patterns}
    if remove and (missing := changes.keys() - present):
        raise InputError(f"{changes[min(missing)]!r:.80} is not under `{name}` in {location}")
    source = lists[name if remove else "block" if name == "allow" else "allow"]
    for index in reversed(range(len(source))):
        if normalize_pattern(source[index]) in changes:
            del source[index]
    if not remove:
        lists[name].extend(text.strip() for key, text in changes.items() if key not in present)
