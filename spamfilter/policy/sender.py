"""Extracts what the rules need to know about a message's sender, as plain data."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from spamfilter.model.history import BULK, FAIL, NONE, PASS, POST, SIGNED, SenderInfo
lazy from spamfilter.mail.addresses import (
    get_domain,
    list_from_addresses,
    parse_address,
    parse_from_address,
)
lazy from spamfilter.mail.authentication import Result, find_border, parse_hop, parse_results
lazy from spamfilter.mail.domains import get_registrable_domain
lazy from spamfilter.mail.message import Message
lazy from spamfilter.policy.sent import MESSAGE_ID, find_message_ids

# The string that every spam filter marks, so that an installation can be tested.
GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
_MAX_LINK_DOMAINS = 30
_MAX_REFERENCES = 50
_MAX_FROM_ADDRESSES = 10
_MAX_BOUNCE_BYTES = 128 * 1024
# Where lists and alias relays keep the From that they have replaced.
_ORIGINAL_FROM_FIELDS = (
    "x-original-from",
    "duck-original-from",
    "x-anonaddy-original-sender",
    "x-simplelogin-original-from",
)
_RECIPIENT_FIELDS = ("delivered-to", "x-original-to", "to")
_FORWARDING_FIELDS = frozenset(("x-forwarded-for", "x-forwarded-to", "resent-from", "resent-to"))
_VIA = r"(?i)\s[\[(]?via\s"

# An alias is evaluated lazily, so a process that only applies rules need not import the parser.
type Results = tuple[Result, ...]


class Sender(NamedTuple):
    """`info.status` accepts every result, even one that the sender could have written."""

    info: SenderInfo = SenderInfo()
    has_gtube: bool = False
    # The registrable domains of From and of List-Id.
    domain: str = ""
    list_domain: str = ""
    # The authentication results, of which `Reputation` selects those to believe.
    results: Results = ()
    link_hosts: Sequence[str] = ()
    # The Message-IDs that it replies to, or that it returns if it `is_bounce`.
    references: Sequence[str] = ()
    # The values of the fields that name its recipient.
    recipients: str = ""
    is_bounce: bool = False
    # Whether its sender logged in to the receiver.
    is_submission: bool = False
    # Whether it has a forwarder's fields, which anyone can write.
    claims_forwarding: bool = False
    # The addresses in a From that has no single one. A mail client may show any of them.
    ambiguous_addresses: Sequence[str] = ()


def extract_sender(message: Message, body: bytes = b"") -> Sender:
    headers, content, get_header = message.headers, message.body_prefix, message.get_header
    has_gtube = GTUBE in "".join(content.texts)
    if not headers:
        return Sender(has_gtube=has_gtube)
    address, name, domain = _parse_from(get_header("from"))
    # Without encoded words the decoded value is the raw one, and is quicker to reach.
    if len(headers.get("from", ())) != 1 or b"=?" in message.raw_header:
        address = parse_from_address(message.raw_header)
        domain = get_domain(address)

    list_id, list_domain = _parse_list_id(get_header("list-id"))
    list_post = get_header("list-post").lower() if "list-post" in headers else ""
    kind = POST if "mailto:" in list_post or "mailing-list" in headers else ""
    kind = kind or (BULK if list_id or "list-unsubscribe" in headers else "")
    is_rewritten = ("via " in name and re.search(_VIA, name)) or f":{address}" in list_post
    is_relayed = is_rewritten or not headers.keys().isdisjoint(_ORIGINAL_FROM_FIELDS)
    author = _find_author(message, address, name, bool(is_rewritten)) if is_relayed else ""

    received = headers.get("received", ())
    border = find_border(received)[0]
    signature = SIGNED if "dkim-signature" in headers and _is_signed(message, domain) else ""
    results = parse_results(message.raw_header) if "authentication-results" in headers else ()
    status, claims, claims_forwarding = signature or NONE, "", False
    if results:
        status = get_status(results, domain)
        claims = " ".join({get_claim(result): None for result in results if not result.is_verified})
    if status != PASS:
        claims_forwarding = _claims_forwarding(message, results, domain)

    # A redirector need not redirect as it claims to, so it counts as well as its target.
    links = dict.fromkeys(content.markup_links + content.text_links)
    link_hosts = [host for link in links for host in (link.host, link.redirector_host) if host]
    stores_links = status == PASS or (status == SIGNED and kind != POST)
    link_domains = " ".join(list_link_domains(link_hosts)) if stores_links else ""

    is_bounce = (
        address.startswith(("mailer-daemon@", "postmaster@"))
        or get_header("return-path") == "<>"
        or get_header("content-type")[:16].lower() == "multipart/report"
    )
    references = find_message_ids(body[:_MAX_BOUNCE_BYTES]) if is_bounce else []
    if "in-reply-to" in headers or "references" in headers:
        references += re.findall(MESSAGE_ID, get_header("in-reply-to") + get_header("references"))
    recipients = " ".join([get_header(name) for name in _RECIPIENT_FIELDS if name in headers])
    info = SenderInfo(
        address, name, author, list_id, kind, status, border.network, border.receiver, claims,
        link_domains, signature,
    )  # fmt: skip
    return Sender(
        info, has_gtube, domain, list_domain, results, link_hosts, references[:_MAX_REFERENCES],
        recipients, is_bounce, _is_submission(received), claims_forwarding,
        () if address else list_from_addresses(message.raw_header)[:_MAX_FROM_ADDRESSES],
    )  # fmt: skip


def deserialize_sender(sender_info: str) -> Sender:
    """Return as much of a stored message's `Sender` as its `sender_info` has."""
    info = SenderInfo.parse(sender_info)
    return Sender(info, domain=get_domain(info.address), link_hosts=info.link_domains.split())


def serialize_sender(sender: Sender) -> str:
    """Return the `sender_info` to store with a trained message."""
    return "\t".join(sender.info)


def list_link_domains(hosts: Sequence[str]) -> list[str]:
    domains = dict.fromkeys(map(get_registrable_domain, hosts))
    return " ".join(domains).split()[:_MAX_LINK_DOMAINS]


def get_claim(result: Result) -> str:
    return f"{result.authserv_id}/{result.method}"


def get_status(results: Sequence[Result], domain: str) -> str:
    """Return whether `results` show that a message is from `domain`, is not, or neither."""
    values = {f"{result.method}={result.value}" for result in results}
    if "dmarc=fail" in values:
        return FAIL
    for method, value, checked_domain, *_ in results:
        if value == "pass" and (checked_domain or (domain if method == "dmarc" else "-")) == domain:
            return PASS
    is_forged = "compauth=fail" in values or ("spf=fail" in values and "dkim=pass" not in values)
    return FAIL if is_forged else NONE


@functools.lru_cache(maxsize=1 << 12)
def _parse_from(value: str) -> tuple[str, str, str]:
    """Return the address, the display name and the registrable domain."""
    name = value.rpartition("<")[0] if "<" in value else value.partition("(")[2].rstrip(")")
    address = parse_address(value)
    return address, " ".join(name.replace('"', " ").lower().split())[:100], get_domain(address)


@functools.lru_cache(maxsize=1 << 8)
def _parse_list_id(value: str) -> tuple[str, str]:
    list_id = "".join(value.rpartition("<")[2].partition(">")[0].lower().split())[:200]
    return list_id, get_registrable_domain(list_id)


def _find_author(message: Message, address: str, name: str, is_rewritten: bool) -> str:
    """Return the original sender's address, or else name, if a relay has put its own in From."""
    values = list(map(message.get_header, _ORIGINAL_FROM_FIELDS))
    if not is_rewritten and address in map(parse_address, values):
        return ""
    # Firefox Relay names the author's address in the display name, and Mailman in Reply-To or Cc.
    values.append(name.replace("'", " "))
    reply_to = parse_address(message.get_header("reply-to"))
    if get_domain(reply_to) != get_domain(address):
        values.append(reply_to)
    first_word = name.strip("'").partition(" ")[0]
    values += [cc for cc in message.get_header("cc").split(",") if first_word in cc.lower()][:1]
    authors = (author for author in map(parse_address, values) if author not in ("", address))
    return next(authors, name.replace("@", " ") or "unknown")


def _is_signed(message: Message, domain: str) -> bool:
    signatures = ";" + ";".join(message.headers["dkim-signature"][:4])
    signers = re.findall(r";\s*d=([\w.-]{1,200})", signatures)[:4]
    return domain in map(get_registrable_domain, signers)


def _is_submission(received: Sequence[str]) -> bool:
    """Return whether the last SMTP client logged in (RFC 3848). A sender writes earlier hops."""
    for hop in map(parse_hop, received[:4]):
        if "smtp" in hop.protocol or hop.network:
            return hop.protocol.endswith(("smtpa", "smtpsa"))
    return False


def _claims_forwarding(message: Message, results: Sequence[Result], domain: str) -> bool:
    # A calendar or a share button sends on its user's behalf, and names itself in Sender.
    agent = parse_address(message.get_header("sender")) if "sender" in message.headers else ""
    return (
        not message.headers.keys().isdisjoint(_FORWARDING_FIELDS)
        or (bool(agent) and get_domain(agent) != domain)
        or message.get_header("return-path").startswith(("<SRS", "<srs"))
        or ("arc", "pass") in [result[:2] for result in results]
    )
