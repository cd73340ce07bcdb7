"""Tokens for who sent a message, by which route and with what program.

Only the fields listed here are evidence. Any other may hold another filter's verdict, whatever
its name. Most values recur within a mailbox, so their tokens are cached.
"""

import functools
import itertools
import re
from collections.abc import Callable, Collection

from spamfilter.mail.domains import get_registrable_domain
from spamfilter.mail.message import Message
from spamfilter.tokens.disguises import remove_disguises
from spamfilter.tokens.lines import TokenLine
from spamfilter.tokens.shapes import classify_characters, get_outline, get_shape
from spamfilter.tokens.words import extract_words
lazy from spamfilter.mail.authentication import extract_trusted_results

# Returns distinct tokens, each followed by a space.
type FieldTokenizer = Callable[[str], str]

MAX_VALUE_CHARACTERS = 160
MAX_ROUTE_CHARACTERS = 200
MAX_SIGNATURES = 4

_HOST_CHARACTERS = bytes(
    ord(chr(byte).lower()) if chr(byte) in ".-" or (byte < 128 and chr(byte).isalnum()) else 32
    for byte in range(256)
)
_DISPLAYED_DOMAIN = r"\b(?:[\w-]{2,60}+\.){1,5}[a-z]{2,12}\b(?![.@-]\w)"
_SIGNER = r";\s*[dD]=([\w.-]{1,100})"
_COMMENT_OR_QUOTED = r'"[^"]*"|\([^()]*\)'
_DOMAIN = re.compile(r"@([\w.-]{1,100})")
_TIME = re.compile(r" (\d\d):\d\d(?::\d\d)?\s*(\S{0,6})")


def extract_header_tokens(message: Message) -> TokenLine:
    """Return the distinct tokens of the header and of the MIME structure."""
    headers = message.headers
    order_tokens, tokenizers = _plan_fields(tuple(headers))
    pieces = [tokenize(headers[name][0][:MAX_VALUE_CHARACTERS]) for name, tokenize in tokenizers]
    other_tokens = set(message.body_prefix.traits)
    if hops := headers.get("received"):
        other_tokens.add(f"hops:{len(hops)}")
        routes = ""
        # The hops between these are mostly a list's or a provider's, and repeat the same evidence.
        for hop in hops if len(hops) <= 4 else hops[:2] + hops[-2:]:
            # Without the date and the queue ID, which never recur.
            route, _, rest = hop.partition(";")[0].partition(" id ")
            routes += f"{route} {rest.partition(' ')[2]}"[:MAX_ROUTE_CHARACTERS] + " "
        pieces.append(_tokenize_hosts("received:", routes))
    if "from" in headers:
        other_tokens.update(_extract_authentication_tokens(message))
    return f"{order_tokens}{''.join(pieces)}{' '.join(other_tokens)}".encode().rstrip()


@functools.lru_cache(maxsize=1 << 12)
def get_address_domain(value: str) -> str:
    """Return the registrable domain of a field's last address, ignoring names and comments."""
    if value.count("@") > 1:
        value = re.sub(_COMMENT_OR_QUOTED, "", value)
    match = _DOMAIN.match(value, value.rfind("@"))
    return get_registrable_domain(match[1]) if match else ""


@functools.lru_cache(maxsize=1 << 11)
def _plan_fields(all_names: tuple[str, ...]) -> tuple[str, list[tuple[str, FieldTokenizer]]]:
    """Return tokens for the fields' order, which tells programs apart, and their tokenizers."""
    names = list(filter(_EVIDENCE_FIELDS.__contains__, all_names))
    order_tokens = "".join([f"order:{one}>{other} " for one, other in itertools.pairwise(names)])
    return order_tokens, [(name, _get_tokenizer(name)) for name in names if name in _TOKENIZERS]


@functools.cache
def _get_tokenizer(name: str) -> FieldTokenizer:
    tokenize_field = functools.partial(_TOKENIZERS[name], name + ":")
    if name in ("date", "message-id"):
        return tokenize_field
    return functools.lru_cache(maxsize=1 << 10)(tokenize_field)


def _add_prefix(prefix: str, words: Collection[str]) -> str:
    return f"{prefix}{f' {prefix}'.join(words)} " if words else ""


def _tokenize_value(prefix: str, value: str) -> str:
    # One token, as the many words of a list's or a relay's fields would outweigh the rest.
    return f"{prefix}{'_'.join(value[:50].split())} "


def _tokenize_first_word(prefix: str, value: str) -> str:
    return _tokenize_value(prefix, value.partition(" ")[0].lower())


def _tokenize_hosts(prefix: str, value: str) -> str:
    return _add_prefix(prefix, set(value.encode().translate(_HOST_CHARACTERS).decode().split()))


def _tokenize_shape(prefix: str, value: str) -> str:
    return _tokenize_pattern(prefix, classify_characters(value[:80].rstrip()))


@functools.lru_cache(maxsize=1 << 12)
def _tokenize_pattern(prefix: str, pattern: bytes) -> str:
    return f"shape:{prefix}{get_shape(pattern)} outline:{prefix}{get_outline(pattern)} "


def _tokenize_words(prefix: str, value: str) -> str:
    words = extract_words(value if value.isascii() else remove_disguises(value)[0])
    return _add_prefix(prefix, set(words)) + _tokenize_shape(prefix, value)


def _tokenize_message_id(prefix: str, value: str) -> str:
    # The part before "@" is random but for its shape, which identifies the program.
    host = value.partition("@")[2].rstrip("> ").lower()
    return _tokenize_shape(prefix, value) + (_tokenize_value(prefix, host) if host else "")


def _tokenize_date(prefix: str, value: str) -> str:
    # The day itself would only teach that last year's mail was ham.
    time = _TIME.search(value)
    return _tokenize_shape(prefix, value) + (f"hour:{time[1]} zone:{time[2]} " if time else "")


def _extract_authentication_tokens(message: Message) -> list[str]:
    """Return the receiver's results, and whether other fields agree with the domain in From."""
    headers, sender, tokens = message.headers, message.get_header("from"), []
    domains: dict[str, list[str]] = {}
    if "authentication-results" in headers:
        tokens += ["auth:" + result for result in extract_trusted_results(message.raw_header)]
    if "reply-to" in headers:
        domains["reply-to"] = [get_address_domain(message.get_header("reply-to"))]
    if signatures := headers.get("dkim-signature"):
        signers = re.findall(_SIGNER, ";" + ";".join(signatures[:MAX_SIGNATURES]))
        domains["signer"] = list(map(get_registrable_domain, signers[:MAX_SIGNATURES]))
        tokens += ["signer:" + domain for domain in domains["signer"]]
    display_name = sender.rpartition("<")[0]
    if "." in display_name and (match := re.search(_DISPLAYED_DOMAIN, display_name.lower())):
        domains["display-name"] = [get_registrable_domain(match[0])]
    for source, candidates in domains.items():
        is_aligned = get_address_domain(sender) in candidates
        tokens.append(("same-site:" if is_aligned else "other-site:") + source)
    return tokens


# Fields that mail programs, lists, bulk senders and delivery write, whose value is one token.
_VALUE_FIELDS = (
    "mime-version", "content-transfer-encoding", "content-disposition", "content-language",
    "content-class", "accept-language", "x-accept-language", "organization", "importance",
    "priority", "x-priority", "x-msmail-priority", "x-mimeole", "x-ms-has-attach",
    "x-ms-tnef-correlator", "x-originatororg", "x-originating-ip", "x-sender", "x-x-sender",
    "x-authentication-warning", "x-php-originating-script", "x-php-script", "x-original-sender",
    "x-original-from", "disposition-notification-to", "mail-followup-to", "auto-submitted",
    "x-auto-response-suppress", "precedence", "errors-to", "list-id", "list-owner",
    "list-unsubscribe-post", "mailing-list", "x-mailing-list", "x-beenthere", "x-loop",
    "x-mailman-version", "x-mailfrom", "x-google-group-id", "feedback-id", "x-feedback-id",
    "x-campaign", "x-campaignid", "x-campaign-id", "x-report-abuse", "x-report-abuse-to",
    "x-complaints-to", "x-csa-complaints", "x-mc-user", "x-entity-id", "x-mailgun-sid",
    "delivered-to", "x-original-to", "envelope-to", "x-envelope-to", "x-apparently-to",
)  # fmt: skip
_TOKENIZERS: dict[str, Callable[[str, str], str]] = {
    **dict.fromkeys(_VALUE_FIELDS, _tokenize_value),
    **dict.fromkeys(("from", "x-mailer", "user-agent"), _tokenize_words),
    **dict.fromkeys(("to", "reply-to"), _tokenize_hosts),
    "content-type": _tokenize_shape,
    "date": _tokenize_date,
    "message-id": _tokenize_message_id,
    "received-spf": _tokenize_first_word,
}
# The values of the others are read elsewhere, repeat other evidence or never recur. Only their
# presence and order count.
_EVIDENCE_FIELDS = frozenset((
    *_TOKENIZERS, "subject", "received", "return-path", "sender", "cc", "bcc", "references",
    "in-reply-to", "thread-index", "thread-topic", "authentication-results", "dkim-signature",
    "domainkey-signature", "arc-seal", "x-google-dkim-signature", "x-gm-message-state",
    "x-originalarrivaltime", "x-ses-outgoing", "x-sg-eid", "autocrypt", "list-help", "list-post",
    "list-subscribe", "list-archive", "list-unsubscribe", "archived-at",
))  # fmt: skip
