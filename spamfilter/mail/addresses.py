"""The addresses in a header, parsed as they were sent, and the names that go with them.

Decoding encoded words first would let a display name spell out another address. `email.utils` is
not used, because importing it takes longer than classifying a message.
"""

# ruff: noqa: SIM905
import functools
import re
lazy import unicodedata

from spamfilter.mail.limits import LINE_CHARACTERS
lazy from spamfilter.mail.domains import get_registrable_domain

_VALUE = rb"[ \t]*:(.*+(?:\n[ \t].*+)*+)"
_COMMENT_OR_QUOTED = r'"[^"]*+"|\([^()]*+\)'
_ADDRESS = r'(?<![^\s<>:;,])(?!=\?)[^\s@<>()\[\]:;,"]++@[^\s@<>():;,"]++(?![^\s<>:;,])'
_MAX_COMMENT_DEPTH = 4
# Anyone can have an address at these, so the domain identifies nobody.
_FREEMAIL_LABELS = frozenset("""
    126 163 aol att bigpond btinternet comcast daum fastmail free gmail gmx googlemail hey hotmail
    icloud interia laposte libero live mac mail mailbox me msn naver orange outlook pm posteo
    proton protonmail qq rediffmail sbcglobal seznam sfr sina t-online tuta tutanota uol verizon
    wanadoo web wp yahoo yandex ymail zoho
""".split())  # fmt: skip
# Words that name a role or a legal form, and not who has it.
_GENERIC_WORDS = frozenset("""
    account accounts admin administrator alert alerts app billing care center centre client co com
    contact corp customer customers daemon de delivery department desk do email from gmbh help
    helpdesk hr inc info invoice invoices it kundenservice llc login ltd mail mailer marketing net
    news newsletter no noreply not notice notification notifications office official online order
    orders org payment payments postmaster receipts reply sales secure security service services
    shop signin store subsystem support system team the uk update updates us verification verify
    www
""".split())  # fmt: skip
# Digits, and Cyrillic and Greek letters, that look like Latin letters.
_LOOKALIKES = str.maketrans("01i35аеорсухіјѕԁһкмтвнαεικνορτυ", "ollesaeopcyxljsdhkmtbhaelkvoptu")
_MIN_NAME_LENGTH = 3
DOMAIN_KEY = "@"


def parse_from_address(header: bytes) -> str:
    """Return the address in From, in lower case, or "" unless there is exactly one."""
    values = _find_values(header, b"from")
    if len(values) != 1 or len(values[0]) > LINE_CHARACTERS:
        return ""
    return parse_address(values[0].decode(errors="replace"))


def list_from_addresses(header: bytes) -> list[str]:
    """Return the distinct addresses in all From fields, in lower case."""
    values = _find_values(header, b"from")
    return _list_addresses(b",".join(values)[:LINE_CHARACTERS].decode(errors="replace"))


def parse_recipients(header: bytes) -> list[str]:
    """Return the distinct addresses in To, Cc and Bcc, in lower case."""
    values = _find_values(header, b"to|cc|bcc")
    return _list_addresses(b",".join(values).decode(errors="replace"))


def parse_address(value: str) -> str:
    """Return the address in a field's `value`, in lower case, or "" unless there is exactly one."""
    addresses = _list_addresses(value)
    return addresses[0] if len(addresses) == 1 else ""


def remove_comments(value: str) -> str:
    """Return a structured field's `value` without its comments and quoted strings."""
    if "\\" in value:
        value = re.sub(r"\\.", "", value)
    for _ in range(_MAX_COMMENT_DEPTH):
        if "(" not in value and '"' not in value:
            return value
        value = re.sub(_COMMENT_OR_QUOTED, " ", value)
    return value.partition("(")[0]


def get_domain(address: str) -> str:
    return get_registrable_domain(address.partition("@")[2])


def get_owner(address: str, domain: str) -> str:
    """Return who is responsible for `address`: its registrable `domain`, unless that is shared."""
    return address if domain.partition(".")[0] in _FREEMAIL_LABELS else domain


def get_label(owner: str) -> str:
    """Return the part of a domain that was chosen by its owner, or "" for a freemail address."""
    return "" if "@" in owner else owner.partition(".")[0]


@functools.lru_cache(maxsize=1 << 10)
def list_name_keys(display_name: str, owner: str) -> tuple[list[str], list[str]]:
    """Return the keys of the display name and the domain, and those that identify `owner`.

    An imitation has the same key as its original. A single word, such as a first name, identifies
    its sender only if it is their domain too.
    """
    words, brand = _split_words(display_name), _get_brand(get_label(owner))
    name = "".join(words)
    domain_keys = [f"{DOMAIN_KEY}{brand}"] if len(brand) >= _MIN_NAME_LENGTH else []
    keys = [name, *domain_keys] if len(name) >= _MIN_NAME_LENGTH else domain_keys
    is_distinctive = len(words) > 1 or name == brand or (len(name) > 5 and name in brand)
    return keys, keys if is_distinctive else domain_keys


def _find_values(header: bytes, name_pattern: bytes) -> list[bytes]:
    """Return the raw values, in lower case, of the fields whose name matches `name_pattern`."""
    return re.findall(rb"\n(?:%b)%b" % (name_pattern, _VALUE), b"\n" + header.lower())


def _get_brand(label: str) -> str:
    if label.startswith("xn--"):
        label = label[4:].encode().decode("punycode", "replace")
    return "".join(_split_words(label))


def _split_words(text: str) -> list[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text).lower()
        text = "".join(c for c in text if unicodedata.category(c) not in ("Mn", "Cf"))
    words = (word for word in re.findall(r"[^\W_]+", text) if word not in _GENERIC_WORDS)
    return " ".join(words).translate(_LOOKALIKES).replace("rn", "m").replace("vv", "w").split()


def _list_addresses(value: str) -> list[str]:
    return list(dict.fromkeys(re.findall(_ADDRESS, remove_comments(value).lower())))
