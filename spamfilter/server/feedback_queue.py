"""Feedback requests, and the directory where they wait while the server or its store is down.

A queue file is the request's user line, a line feed, and the message. Its modification time is the
time of the event. recipes/dovecot/report-event writes the same format.
"""

import contextlib
import os
import secrets
import stat
import time
from collections.abc import Mapping
from typing import NamedTuple, Self

from spamfilter.config import Config, get_state_directory
from spamfilter.errors import InputError
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.server.spamd_protocol import MAX_PREAMBLE_BYTES
from spamfilter.support.files import write_atomically

# A file without it is still being written.
SUFFIX = ".event"


class FeedbackRequest(NamedTuple):
    """`fields` has a `label` (spamc -L), a `target` (Sieve) or `recipients` (the milter)."""

    user: str
    fields: Mapping[str, str]
    message: bytes
    time: float

    @classmethod
    def parse(cls, user_line: str, message: bytes, event_time: float) -> Self:
        """`user_line` is a user name, then NAME=VALUE fields, separated by tabs."""
        user, *fields = user_line.split("\t")
        return cls(user, dict(field.partition("=")[::2] for field in fields), message, event_time)

    def format_user_line(self) -> str:
        parts = [self.user, *map("=".join, self.fields.items())]
        return "\t".join(part.replace("\t", " ").replace("\n", " ") for part in parts)


def get_queue_directory(config: Config) -> str:
    return config.feedback_queue or os.path.join(get_state_directory(), "feedback-queue")


def enqueue_request(directory: str, request: FeedbackRequest) -> None:
    os.makedirs(directory, mode=0o700, exist_ok=True)
    path = os.path.join(directory, secrets.token_hex(8) + SUFFIX)
    user_line = request.format_user_line().encode(errors="surrogateescape")
    write_atomically(path, [user_line, b"\n", request.message[:SCORED_BYTES]])
    with contextlib.suppress(FileNotFoundError):
        os.utime(path, (request.time, request.time))


def list_queue(directory: str) -> list[tuple[float, str]]:
    """Return the time and path of each queued request, oldest first."""
    files = []
    with contextlib.suppress(FileNotFoundError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith(SUFFIX):
                with contextlib.suppress(FileNotFoundError):
                    files.append((entry.stat(follow_symlinks=False).st_mtime, entry.path))
    return sorted(files)


def read_request(path: str) -> FeedbackRequest:
    # Other users can write to the directory, so a link or a FIFO must not be followed or block.
    if not stat.S_ISREG(os.lstat(path).st_mode):
        raise InputError(f"{path} is not a regular file")
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        user_line = file.readline(MAX_PREAMBLE_BYTES).removesuffix(b"\n")
        event_time = min(os.fstat(file.fileno()).st_mtime, time.time())
        return FeedbackRequest.parse(
            user_line.decode(errors="surrogateescape"), file.read(SCORED_BYTES), event_time
        )
