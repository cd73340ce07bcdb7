"""The log: one line for each verdict and training, which quotes no subject, sender or body."""

import collections
import contextlib
import os
import re
import select
import time
lazy import syslog
lazy import traceback

from spamfilter.config import LOG_NAMES
from spamfilter.errors import ConfigError, SpamfilterError, describe_error
from spamfilter.mail.limits import HEADER_BYTES
from spamfilter.verdict import Verdict
lazy from spamfilter.server.connection import RequestError

# Lines that wait while nothing reads standard error. Above this, the oldest are dropped.
MAX_PENDING_LINES = 10_000
REPEAT_SECONDS = 10
MAX_VALUE_LENGTH = 200
STANDARD_ERROR = 2

# The search ends at the field, or else at the end of the header.
_MESSAGE_ID = re.compile(
    rb"\n(?:(?i:message-id)[ \t]*:\s*(<[^\s<>]{1,%d}>)|\r?\n)" % MAX_VALUE_LENGTH
)
# A value must not pass for another field or line, or drive a terminal.
_UNSAFE = re.compile(r"[^!-~]")


class EventLog:
    """`destination` is a file, "stderr", "syslog" or "none". A failure to log delays no mail."""

    def __init__(self, destination: str) -> None:
        self.destination = destination
        self._pending_lines: collections.deque[str] = collections.deque(maxlen=MAX_PENDING_LINES)
        self._last_error = "", 0.0

    def write_verdict(
        self, verdict: Verdict, message: bytes, seconds: float, **details: str
    ) -> None:
        prefix = f"verdict={verdict.label} probability={verdict.probability:.6f}"
        if verdict.is_untrained:
            prefix += " untrained=yes"
        elif verdict.reason:
            prefix += f" rule={verdict.reason_code}"
        if verdict.parse_error:
            prefix += " parse_error=yes"
        self.write_event(prefix, message, seconds, details)

    def write_training(self, label: str, message: bytes, seconds: float, **details: str) -> None:
        self.write_event(f"lesson={label}", message, seconds, details)

    def write_exception(self, outcome: str, error: Exception) -> None:
        if isinstance(error, RequestError | SpamfilterError | OSError):
            cause = describe_error(error)
        else:
            # The text of an unexpected exception might quote the message.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
        self.write_error(f"{outcome}: {cause}")

    def write_error(self, text: str) -> None:
        """Write to standard error. One cause can fail many requests, and is not repeated."""
        entry = text, time.monotonic() // REPEAT_SECONDS
        if entry != self._last_error:
            self._last_error = entry
            self.write_notice("".join(char if char.isprintable() else " " for char in text))

    def write_notice(self, line: str) -> None:
        self._pending_lines.append(f"spamfilter: {line}\n")
        self.flush()

    def flush(self) -> None:
        """Write as many waiting lines as standard error will take without blocking."""
        with contextlib.suppress(OSError):
            while self._pending_lines and select.select([], [STANDARD_ERROR], [], 0)[1]:
                os.write(STANDARD_ERROR, self._pending_lines.popleft().encode(errors="replace"))

    def check_writable(self) -> None:
        """Raise ConfigError if the destination is a file that cannot be written."""
        if self.destination not in LOG_NAMES:
            try:
                self._append_text("")
            except OSError as error:
                raise ConfigError(f"cannot write the log {describe_error(error)}") from error

    def write_event(
        self, prefix: str, message: bytes, seconds: float, details: dict[str, str]
    ) -> None:
        if self.destination == "none":
            return
        details["message_id"] = _find_message_id(message)
        fields = [f"{name}={_sanitize_value(value)}" for name, value in details.items() if value]
        line = f"{prefix} {' '.join(fields)} ms={seconds * 1000:.1f}"
        if self.destination == "stderr":
            self.write_notice(line)
        elif self.destination == "syslog":
            syslog.openlog("spamfilter", syslog.LOG_PID, syslog.LOG_MAIL)
            syslog.syslog(syslog.LOG_INFO, line)
        else:
            try:
                self._append_text(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {line}\n")
            except OSError as error:
                self.write_error(f"cannot write the log {describe_error(error)}")

    def _append_text(self, text: str) -> None:
        """The file is opened each time, so that it can be rotated without a signal."""
        file = os.open(self.destination, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)
        try:
            os.write(file, text.encode())
        finally:
            os.close(file)


def _find_message_id(message: bytes) -> str:
    match = _MESSAGE_ID.search(b"\n" + message[:HEADER_BYTES])
    return match[1].decode("latin-1") if match and match[1] else ""


def _sanitize_value(value: str) -> str:
    return _UNSAFE.sub("?", value[: MAX_VALUE_LENGTH + 2])
