"""Host names: their canonical spelling, and their registrable domain by the Public Suffix List."""

import functools
lazy import unicodedata

lazy from publicsuffixlist import PSLFILE

# Punycode takes quadratic time. A longer host loses its start, and keeps its registrable domain.
MAX_UNICODE_HOST_CHARACTERS = 48
# Code points that IDNA ignores, besides those of category Cf: U+034F and variation selectors.
_IGNORED_CODE_POINTS = dict.fromkeys((0x34F, *range(0xFE00, 0xFE10)))


def normalize_host(host: str) -> str:
    """Return `host` in lower case, with each non-ASCII label in Punycode."""
    if host.isascii():
        return host.lower()
    # Not the `idna` codec: it maps "ß" to "ss", which browsers and registries no longer do.
    visible = "".join(c for c in host if unicodedata.category(c) != "Cf")
    mapped = unicodedata.normalize("NFKC", visible.translate(_IGNORED_CODE_POINTS))
    mapped = "".join(mapped.lower().split())
    return ".".join(
        label if label.isascii() else "xn--" + label.encode("punycode").decode()
        for label in mapped[-MAX_UNICODE_HOST_CHARACTERS:].replace("\u3002", ".").split(".")
    )


@functools.lru_cache(maxsize=1 << 13)
def get_registrable_domain(host: str) -> str:
    """Return `example.co.uk` for `www.example.co.uk`, spelled as by `normalize_host`."""
    host = normalize_host(host).rstrip(".")
    labels = host.split(".")
    if len(labels) > 2:
        rules = _load_suffix_rules()
        suffix = b".".join(map(_convert_to_utf8, labels)) if "xn--" in host else host.encode()
        # The longest rule wins. If none matches, the last label is the public suffix.
        for index in range(len(labels) - 1):
            parent = suffix.partition(b".")[2]
            if b"!" + suffix in rules:
                return ".".join(labels[index:])
            if suffix in rules or b"*." + parent in rules:
                return ".".join(labels[max(index - 1, 0) :])
            suffix = parent
    return ".".join(labels[-2:])


def is_top_level_domain(label: str) -> bool:
    return bool(label) and _convert_to_utf8(normalize_host(label)) in _load_suffix_rules()


@functools.cache
def _load_suffix_rules() -> frozenset[bytes]:
    # The package's own parser of this file takes longer than classifying a message.
    with open(PSLFILE, "rb") as file:
        return frozenset(file.read().split(b"\n"))


def _convert_to_utf8(label: str) -> bytes:
    """Return an ASCII label as the list spells it."""
    encoded = label.encode()
    try:
        return encoded[4:].decode("punycode").encode() if label.startswith("xn--") else encoded
    except UnicodeError:
        return encoded
