"""What the user's sent mail shows: correspondents, own addresses and Message-IDs."""

import binascii
import re
from collections.abc import Iterable

from spamfilter.mail.addresses import parse_from_address, parse_recipients
from spamfilter.mail.layout import split_message

# A kind and a value. "to", "from" and "id" come from sent mail, and "login" is the From address
# of an authenticated submission. "rescued" and "reported" are senders from a format 2 scans.db.
type SentFact = tuple[str, str]

MESSAGE_ID = r"<[^<>\s]{1,250}>"
_MESSAGE_ID_FIELD = rf"(?im)^[ \t>]*+message-id[ \t]*:\s*({MESSAGE_ID})"
_BASE64_BODY = rb"\n\r?\n((?:[A-Za-z0-9+/]{4}(?:\r?\n)?){12,}+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)"
_AUTO_SUBMITTED = rb"(?im)^auto-submitted[ \t]*:\s*+(?!no\b)"


def extract_sent_facts(raw: bytes, recipients: Iterable[str] = ()) -> list[SentFact]:
    """Return the facts in a sent message's header. `recipients` are those of its envelope."""
    header = split_message(raw)[0]
    facts = [("from", address)] if (address := parse_from_address(header)) else []
    # An automatic reply goes to spammers too.
    if not re.search(_AUTO_SUBMITTED, header):
        addresses = [*parse_recipients(header), *(text.strip("<>").lower() for text in recipients)]
        facts += [("to", address) for address in dict.fromkeys(addresses) if "@" in address]
        facts += [("id", message_id) for message_id in find_message_ids(header)[:1]]
    return facts


def find_message_ids(data: bytes) -> list[str]:
    """Return the value of each Message-ID field in `data`, which a bounce may quote or encode."""
    decoded = map(binascii.a2b_base64, re.findall(_BASE64_BODY, data))
    text = b"\n".join([data, binascii.a2b_qp(data), *decoded]).decode(errors="replace")
    return list(dict.fromkeys(re.findall(_MESSAGE_ID_FIELD, text)))


def build_sent_entries(facts: Iterable[SentFact]) -> dict[str, bytes]:
    return {f"sent:{kind}:{value}": b"1" for kind, value in facts}
