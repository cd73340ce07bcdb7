"""The `Received` and `Authentication-Results` (RFC 8601) fields of the receiving server.

The *border* is the hop that took the message in from outside. Fields above it are the receiver's.
Many servers write their results directly below it, where a sender can write them too.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from spamfilter.mail.addresses import remove_comments
from spamfilter.mail.domains import get_registrable_domain
from spamfilter.support.isolation import MAX_GROUP_ITEMS

_FIELD = r"\n(authentication-results|received|from)[ \t]*:(.*+(?:\n[ \t].*+)*+)"
_RESULT = r";\s*(spf|dkim|dmarc|arc|compauth)(?:/\d)?\s*=\s*([a-z]{1,12})([^;]*+)"
_DOMAIN_PROPERTY = r"(?:header\.(?:d|i|from)|smtp\.mailfrom)=(?:[^\s@]*+@)?([\w.-]{1,200})"
_HOP = r"from (\S++)(.*?) by ([\w.-]+)(.*)"
_CLIENT = (
    r"(?:\((?:[^\s(@]++@)?(?P<name>[\w.-]++) \[|[\[(])(?:ipv6:)?"
    r"(?P<block>\d+\.\d+(?=\.\d+\.\d)|[\da-f]*:[\da-f]*(?=:)|::1)"
)
_PRIVATE_BLOCK = r"127\.|10\.|192\.168$|172\.(?:1[6-9]|2\d|3[01])$|f[de]\w\w:|:"
# Providers whose hops and authserv-ids use several domains.
_PROVIDER_DOMAINS = {
    "exchangelabs.com": "outlook.com",
    "gmail.com": "google.com",
    "me.com": "icloud.com",
    "microsoft.com": "outlook.com",
    "office365.com": "outlook.com",
}
_MAX_FIELD_CHARACTERS = 2000
_MAX_HOPS = 30


class Hop(NamedTuple):
    """A `Received` field. `receiver` and `source` are registrable domains."""

    receiver: str = ""
    source: str = ""
    # The client's domain by reverse DNS, or else its address block. Empty for an internal hop.
    network: str = ""
    # The word after `with`, such as `esmtpsa`.
    protocol: str = ""


class Result(NamedTuple):
    method: str
    value: str
    # The registrable domain that the method checked, or "" if the field does not give it.
    domain: str
    authserv_id: str
    # Whether the field stands where no sender can write.
    is_verified: bool
    # Whether `authserv_id` could be the receiver's, by its name.
    is_plausible: bool


def find_border(received: Sequence[str]) -> tuple[Hop, int]:
    """Return the border among the `received` values and its index, or else the last hop."""
    own_domains, hop, index = set[str](), Hop(), -1
    for index, hop in enumerate(map(parse_hop, received[:_MAX_HOPS])):  # noqa: B007
        own_domains.add(hop.receiver)
        if hop.network and hop.source not in own_domains:
            break
    return hop, index


# The tokens and the sender both need these, and are extracted a group of messages apart.
@functools.lru_cache(maxsize=MAX_GROUP_ITEMS)
def parse_results(header: bytes) -> tuple[Result, ...]:
    """Return the results down to the field after the border. The first for a method prevails."""
    received, groups = _split_trace(header)
    hops = list(map(parse_hop, received[: find_border(received)[1] + 1]))
    own_domains = {hop.receiver for hop in hops}
    # A hop within the receiver's domain may come from another customer of the same provider.
    verified_count = next((n + 1 for n, hop in enumerate(hops) if hop.network), len(hops))
    results: list[Result] = []
    for index, fields in enumerate(groups[: len(hops) + 1]):
        for field in fields:
            text, is_verified = remove_comments(field), index < verified_count
            first_word = "".join(text.partition(";")[0].split()[:1])
            # Microsoft's older format has no authserv-id.
            authserv_id = "" if "=" in first_word else first_word[:100]
            is_plausible = bool(hops) and (
                _get_provider(authserv_id) in own_domains
                or ("." not in authserv_id and (authserv_id != "" or index < len(hops)))
            )
            # iCloud writes one field for each signature.
            reported = {r.method for r in results if not (is_verified and r.method == "dkim")}
            results += (
                Result(method, value, _find_domain(rest), authserv_id, is_verified, is_plausible)
                for method, value, rest in re.findall(_RESULT, ";" + text)
                if method not in reported
            )
    return tuple(results)


def extract_trusted_results(header: bytes) -> list[str]:
    """Return the results to use as tokens, such as `dmarc=fail`. No sender claims a failure."""
    results = parse_results(header)
    has_verified = any(result.is_verified for result in results)
    return [
        f"{result.method}={result.value}"
        for result in results
        if result.is_verified
        or result.value.endswith("fail")
        or (result.is_plausible and not has_verified)
    ]


def has_external_hop(header: bytes, *, above: str) -> bool:
    """Return whether the message crossed the internet after the first hop that matches `above`."""
    for value in _split_trace(header)[0]:
        if re.match(above, value):
            break
        if parse_hop(value).network:
            return True
    return False


def parse_hop(value: str) -> Hop:
    # The queue ID and the date never recur, so they would defeat the cache.
    return _parse_route(value[:_MAX_FIELD_CHARACTERS].partition(" id ")[0].partition(";")[0])


@functools.lru_cache(maxsize=1 << 12)
def _parse_route(route: str) -> Hop:
    route = " ".join(route.lower().split())
    if not route.startswith("from "):
        return Hop(_get_provider("".join(route.partition("by ")[2].split()[:1])))
    match = re.match(_HOP, route)
    helo, client, receiver, rest = match.groups() if match else (route[5:], "", "", "")
    receiver, protocol = _get_provider(receiver), "".join(rest.partition(" with ")[2].split()[:1])
    if "helo" in client or "ehlo" in client:
        # Exim and qmail put the client's greeting in a comment, and its true name or address first.
        client = f"{re.sub(r'(?:helo|ehlo)[= ]\S+', '', client)} {helo}"
    address = re.search(_CLIENT, client)
    name = address["name"] if address and "may be forged" not in client else None
    source = _get_provider(name or helo.strip("[]"))
    is_internal = (
        protocol.startswith(("lmtp", "pop3", "imap", "local"))
        or (address and re.match(_PRIVATE_BLOCK, address["block"]))
        # iCloud's last hop is received by a host without a domain.
        or ("." not in receiver and (source == "icloud.com" or not (address or "." in source)))
    )
    if is_internal:
        return Hop(receiver, source, "", protocol)
    network = source if not address or "." in (name or "") else address["block"]
    return Hop(receiver, source, network or "unknown", protocol)


def _get_provider(host: str) -> str:
    domain = get_registrable_domain(host[-253:])
    return _PROVIDER_DOMAINS.get(domain, domain)


def _find_domain(properties: str) -> str:
    match = re.search(_DOMAIN_PROPERTY, properties)
    return get_registrable_domain(match[1]) if match else ""


def _split_trace(header: bytes) -> tuple[list[str], list[list[str]]]:
    """Return the `Received` values above From, and the results before, between and after them."""
    received: list[str] = []
    groups: list[list[str]] = [[]]
    for name, value in re.findall(_FIELD, "\n" + header.lower().decode("latin-1")):
        if name == "received":
            received.append(value)
            groups.append([])
        elif name != "from":
            groups[-1].append(value[:_MAX_FIELD_CHARACTERS])
        elif received:
            break
    return received, [fields[:_MAX_HOPS] for fields in groups]
