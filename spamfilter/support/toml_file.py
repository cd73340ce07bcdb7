"""Changing some settings of a TOML file, and leaving the rest as its owner wrote it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import tomlkit

from spamfilter.support.files import check_writable, write_atomically


@contextmanager
def edit_toml(path: str) -> Iterator[tomlkit.TOMLDocument]:
    """The file's settings, to be changed in place. It is written only if they are."""
    old_text = ""
    if os.path.isfile(path):
        with open(path, encoding="utf-8-sig", newline="") as file:
            old_text = file.read()
    document = tomlkit.parse(old_text)
    yield document
    if (new_text := tomlkit.dumps(document)) != old_text:
        os.makedirs(os.path.dirname(os.path.abspath(path)), mode=0o700, exist_ok=True)
        check_writable(path)
        write_atomically(path, [new_text.encode()], keep_access=True)
