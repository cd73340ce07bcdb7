"""One family of exceptions. Each message is one line that names the cause, and any fix."""


class SpamfilterError(Exception):
    """Anything that the user can act on."""


class ConfigError(SpamfilterError):
    """A setting is unknown, malformed or inconsistent with the model."""


class InputError(SpamfilterError):
    """A file, message or table cannot be read, or is past a limit."""


class ArgumentError(SpamfilterError, ValueError, TypeError):
    """A call of the Python API was given an invalid argument."""


class MailboxError(SpamfilterError):
    """A mailbox cannot be reached, locked or changed safely."""


class ModelError(SpamfilterError):
    """The model cannot be opened, read or written."""


class ModelUnavailableError(ModelError):
    """The store is unreachable, locked or a read-only replica. A retry may succeed."""


class CorruptModelError(ModelError):
    """The location holds something that is not a valid model."""


class NoModelError(ModelError):
    """Nothing has been trained at the model's location."""


def describe_error(error: Exception) -> str:
    """Return one line for the user, without Python's `[Errno 2]` decoration."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
