"""Decode bytes to text."""

import codecs
import functools
import re
from collections.abc import Iterable
from typing import Any

lazy import chardet
lazy import webencodings

# Mail uses these labels, which the WHATWG Encoding Standard omits.
_MAIL_ONLY_LABELS = (
    "utf-7", "iso-2022-kr", "hz-gb-2312", "cp437", "cp850", "cp852", "cp932", "cp936", "cp949",
    "cp950",
)  # fmt: skip
_SAMPLE_BYTES = 200


def decode_text(content: bytes, label: str = "") -> str:
    """Decode `content` in the charset that `label` names, or else in the detected one."""
    encoding = lookup_encoding(label)
    # "replacement" stands for charsets that browsers refuse, and would discard the text.
    if encoding is None or encoding.name == "replacement":
        # Importing chardet takes longer than classifying a message.
        if content.isascii():
            return content.decode()
        first_match = re.search(rb"[\x80-\xff]", content)
        start = max(first_match.start() - _SAMPLE_BYTES // 4, 0) if first_match else 0
        encoding = _detect_cached(content[start : start + _SAMPLE_BYTES + 1])
    elif encoding.name == "iso-2022-jp":
        encoding = _create_encoding("iso2022_jp_ext")  # Adds half-width katakana.
    return decode_with_encoding(content, encoding)


def detect_encoding(
    content: bytes,
    *,
    max_bytes: int = _SAMPLE_BYTES,
    candidates: Iterable[str] | None = None,
    default: str = "cp1252",
) -> str | None:
    """Return the codec name that fits the first `max_bytes` of `content`, or None if binary."""
    return chardet.detect(
        content,
        max_bytes=max_bytes,
        encoding_era=chardet.EncodingEra.ALL if candidates else chardet.EncodingEra.MODERN_WEB,
        include_encodings=candidates,
        no_match_encoding=default,
        prefer_superset=not candidates,
    )["encoding"]


def decode_with_encoding(content: bytes, encoding: Any) -> str:
    """Decode `content` with a result of `lookup_encoding`, unless it has a byte order mark."""
    text: str = webencodings.decode(content, encoding, "replace")[0]
    # UTF-7 can encode a lone surrogate.
    return text.encode(errors="replace").decode() if encoding.name == "utf-7" else text


@functools.lru_cache(maxsize=256)
def lookup_encoding(label: str) -> Any:
    """Return the `webencodings.Encoding` for `label`, or None if it is unknown or the default."""
    if label in _MAIL_ONLY_LABELS:
        return _create_encoding(label)
    return None if label in ("", "us-ascii") else webencodings.lookup(label)


@functools.lru_cache(maxsize=256)
def _detect_cached(sample: bytes) -> Any:
    return _create_encoding(detect_encoding(sample) or "cp1252")


def _create_encoding(codec_name: str) -> Any:
    return webencodings.Encoding(codec_name, codecs.lookup(codec_name))


def is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
