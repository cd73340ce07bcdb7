"""The pattern of letters and digits in a string: "Win $500!" is `Aaa $000!`."""

import re

_WHITESPACE = b" \t\n\r\v\f"
_CLASSES = bytes.maketrans(
    bytes([*range(97, 123), *range(65, 91), *range(48, 58)])
    + bytes([*range(128, 256), *range(9), *range(14, 32), 127]),
    b"a" * 26 + b"A" * 26 + b"0" * 10 + b"u" * 128 + b"?" * 28,
)
_REPEATED_CLASS = re.compile(rb"aa*(?=a)|AA*(?=A)|00*(?=0)|uu*(?=u)")
_SHAPE_TABLE = bytes.maketrans(_WHITESPACE, b"______")
_OUTLINE_TABLE = bytes.maketrans(b"aA0u" + _WHITESPACE, b"    ______")


def classify_characters(text: str) -> bytes:
    """Return each character's class. Patterns are far fewer than strings, so they cache well."""
    return text.encode().translate(_CLASSES)


def get_shape(pattern: bytes) -> str:
    """Return `pattern` as one word, with each run of one class written once."""
    return _REPEATED_CLASS.sub(b"", pattern).translate(_SHAPE_TABLE).decode()


def get_outline(pattern: bytes) -> str:
    """Return `pattern` as one word, with one `x` for each run of letters and digits."""
    return b"x".join((b"_%b_" % pattern).translate(_OUTLINE_TABLE).split()).decode()[1:-1]
