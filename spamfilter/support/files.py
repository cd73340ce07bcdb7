"""Writing a file so that a failure leaves the old one as it was."""

import os
import shutil
import tempfile
from collections.abc import Iterable

from spamfilter.errors import InputError


def check_writable(path: str) -> None:
    directory = os.path.dirname(os.path.realpath(path))
    if not (os.path.isdir(directory) and os.access(directory, os.W_OK)):
        raise InputError(f"cannot write in {directory}")
    if os.path.exists(path) and not (os.path.isfile(path) and os.access(path, os.W_OK)):
        raise InputError(f"{path} is not a file that you can change")


def write_atomically(path: str, chunks: Iterable[bytes], *, keep_access: bool = False) -> None:
    """The file is private, unless it exists and is to keep its owner and mode."""
    path = os.path.realpath(path)
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as temp_file:
        try:
            if keep_access and os.path.exists(path):
                status = os.stat(path)
                os.chown(temp_file.name, status.st_uid, status.st_gid)
                shutil.copymode(path, temp_file.name)
            temp_file.writelines(chunks)
            temp_file.flush()
            os.fsync(temp_file.fileno())
            os.replace(temp_file.name, path)
        except BaseException:
            os.unlink(temp_file.name)
            raise
