"""The address of one message, such as `box.mbox:3`, which commands print and take as a path."""

import re

_ONE_MESSAGE = r"(?i)\.(?:eml|emlx|msg)$|(?:^|/)(?:cur|new)/\d{9,}[.\w][^/]*$|^-$|^--text$"


def format_address(source: str, position: int) -> str:
    """The number is left off only where the source alone cannot mean more than this message."""
    is_alone = position == 1 and re.search(_ONE_MESSAGE, source) and not is_imap(source)
    return source if is_alone else f"{source}:{position}"


def split_address(address: str) -> tuple[str, int | None]:
    """The source in an address, and the message's number if it has one."""
    match = re.fullmatch(r"(?s)(.+):([0-9]{1,18})", address)
    return (match[1], int(match[2])) if match else (address, None)


def is_imap(path: str) -> bool:
    return path.lower().startswith(("imap://", "imaps://"))
