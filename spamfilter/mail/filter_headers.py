"""The header fields and subject tags that filters and mail stores add to a message."""

import functools
import re

from spamfilter.mail.message import Headers

# Lower-case prefixes of field names. Stored identities depend on this list, so it never changes.
FILTER_HEADER_PREFIXES = (
    # Filters
    "x-spam", "x-bogosity", "x-dspam", "x-crm114", "x-rspamd", "x-barracuda", "x-asg-", "x-virus",
    "x-miltered", "x-amavis", "x-text-classification", "x-hammie", "x-junk", "x-forefront-antispam",
    "x-microsoft-antispam", "x-ms-exchange-organization-scl", "x-gm-spam", "x-gm-phishy",
    # Stores and clients
    "status", "x-status", "x-uid", "x-keywords", "x-label", "x-imap", "x-mozilla-", "x-account-key",
    "x-gmail-labels", "x-gm-thrid", "x-evolution", "x-kmail", "x-tuid", "x-offlineimap",
    "content-length", "lines",
)  # fmt: skip

# As in "***SPAM***", "[SPAM]", "[Spam 7.1]", "{Possible spam?}" and "SPAM:".
_SUBJECT_TAG = (
    r"(?i)(?:\*{1,5} ?|[\[{(])(?:(?:possible|probable|suspected|likely) )?(?:spam|junk)"
    r"[-?:=( \d.)]{0,12}(?:\*{1,5}|[\]})])(?:\(\d+\.\d\))?:? ?|(?<![^ :])spam: "
)
# The fields in which SpamAssassin, Amavis, rspamd, bogofilter, DSPAM, CRM114, POPFile, SpamBayes,
# Barracuda, hMailServer, Gmail and Exchange report spam. "-Prev" is what our own tagging inserts.
_SPAM_VERDICT = (
    rb"(?im)^x-(?:(?:[\w-]{0,40}-)?(?:spam|junk|junkmail)(?:-prev)*"
    rb"(?:-flag|-status|-state|-result|-verdict|-action|-level|-folder|bayes-classification)?"
    rb"|bogosity|dspam-result|crm114-status|rspamd-action|spamd-result|text-classification"
    rb"|hammie-disposition)[ \t]*:\s*+"
    rb"(?:yes|true|spam|junk|high|reject|add header|rewrite subject|default: true)\b"
    rb"|^x-gm-spam:\s*+1\b|^x-ms-exchange-organization-scl:\s*+[5-9]\b"
    rb"|^x-forefront-antispam-report:(?:.|\n[ \t])*?\bSCL:[5-9]"
)
_SUBJECT_FIELD = rb"(?im)^subject:(.*)"


def has_spam_verdict(header: bytes) -> bool:
    """Return whether a filter classified the message as spam, in a field or by a subject tag.

    Remove this filter's own tag from `header` first, as it includes `X-Spam-Flag`.
    """
    subject = b"".join(re.findall(_SUBJECT_FIELD, header)).decode("latin-1")
    return bool(re.search(_SPAM_VERDICT, header)) or remove_subject_tag(subject) != subject


@functools.lru_cache(maxsize=1 << 11)
def normalize_field_name(raw_name: str) -> str:
    """Return the name in lower case, or "" for a filter header, which is no part of identity."""
    name = "".join(raw_name[:60].lower().split())
    return "" if name.startswith(FILTER_HEADER_PREFIXES) or "spam" in name else name


def remove_filter_headers(raw_fields: Headers) -> Headers:
    """Return the other fields by lower-case name, merging names that differ only in case."""
    names, has_duplicates = _normalize_field_names(tuple(raw_fields))
    headers = dict(zip(names, raw_fields.values(), strict=True))
    if has_duplicates:
        headers = {name: [] for name in names}
        for name, values in zip(names, raw_fields.values(), strict=True):
            headers[name] += values
    headers.pop("", None)
    return headers


@functools.lru_cache(maxsize=1 << 11)
def _normalize_field_names(raw_names: tuple[str, ...]) -> tuple[list[str], bool]:
    """Return the normalized names, and whether any but "" occurs twice."""
    names = list(map(normalize_field_name, raw_names))
    return names, len({"", *names}) - 1 < len(names) - names.count("")


def remove_subject_tag(subject: str) -> str:
    lower = subject.lower()
    return re.sub(_SUBJECT_TAG, "", subject) if "spam" in lower or "junk" in lower else subject
