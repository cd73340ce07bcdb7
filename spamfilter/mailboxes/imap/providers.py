"""The IMAP hosts of the large mail providers, and what a login there needs."""

import re
from typing import NamedTuple

from spamfilter.errors import MailboxError


class Provider(NamedTuple):
    """`domain_pattern` matches the whole domain of each address at the provider."""

    host: str
    domain_pattern: str
    advice: str = ""
    needs_oauth: bool = False


# Any regional ending, such as .it, .co.uk or .com.br, and .com.
_REGION = r"\.(?:com|(?:com?\.)?[a-z]{2})"
# `live` is a common word, so Microsoft has it in these regions only.
_LIVE_REGION = r"\.(?:com|com?\.[a-z]{2}|at|be|ca|c[ln]|d[ek]|f[ir]|hk|i[ent]|jp|n[lo]|ru|se)"
_APP_PASSWORD = "This provider needs an app password, not your usual one. Create it {}."
_SECURITY = _APP_PASSWORD.format("in your account's security settings")
_GOOGLE = _APP_PASSWORD.format("at https://myaccount.google.com/apppasswords")
_APPLE = _APP_PASSWORD.format("at https://account.apple.com, under Sign-In and Security")
_ENABLE_IMAP = "First allow IMAP access in the provider's web settings."
# The first match wins.
PROVIDERS = (
    Provider("imap.gmail.com", r"(?:gmail|googlemail)\.com", _GOOGLE),
    Provider(
        "outlook.office365.com",
        rf"(?:outlook|hotmail){_REGION}|live{_LIVE_REGION}|livemail\.tw"
        r"|(?:msn|windowslive|[\w-]+\.onmicrosoft)\.com",
        "Microsoft takes no password over IMAP, only OAuth2: give the account a [[mailbox]] with a "
        "token_command in the config file, as docs/imap.md shows.",
        needs_oauth=True,
    ),
    Provider("imap.mail.yahoo.co.jp", r"yahoo\.co\.jp", _ENABLE_IMAP),
    Provider(
        "imap.mail.yahoo.com", rf"yahoo{_REGION}|(?:ymail|rocketmail)\.com|cox\.net", _SECURITY
    ),
    Provider("imap.aol.com", rf"aol{_REGION}|(?:aim|compuserve)\.com|netscape\.net", _SECURITY),
    Provider("imap.mail.me.com", r"(?:icloud|me|mac)\.com", _APPLE),
    Provider("imap.fastmail.com", rf"fastmail(?:{_REGION}|\.net|\.org)", _SECURITY),
    Provider("imap.yandex.com", rf"yandex{_REGION}|ya\.ru", _SECURITY),
    Provider("imap.mail.ru", r"(?:mail|inbox|list|bk)\.ru", _SECURITY),
    Provider("imap.gmx.net", r"gmx\.(?:net|de|at|ch|eu|biz|org|info)", _ENABLE_IMAP),
    Provider("imap.gmx.com", f"gmx{_REGION}", _ENABLE_IMAP),
    Provider("imap.web.de", r"web\.de", _ENABLE_IMAP),
    Provider("imap.zoho.com", r"zoho(?:mail)?\.com", _ENABLE_IMAP),
    Provider("imap.zoho.eu", r"zoho(?:mail)?\.eu", _ENABLE_IMAP),
    Provider("imap.zoho.in", r"zoho(?:mail)?\.in", _ENABLE_IMAP),
    Provider("imap.mailbox.org", r"mailbox\.org"),
    Provider("posteo.de", r"posteo\.(?:de|net|at|ch|eu|org)"),
)


def find_provider(address: str) -> Provider | None:
    """Return the provider of a mail address, if known. Raise MailboxError if it has no IMAP."""
    domain = address.rpartition("@")[2].lower().removesuffix(".")
    if re.fullmatch(r"(?:proton|pm)\.me|protonmail\.(?:com|ch)", domain):
        raise MailboxError(
            "Proton has IMAP only through its Bridge: start that, and name "
            f"imap://{address}@127.0.0.1:1143"
        )
    matches = (provider for provider in PROVIDERS if re.fullmatch(provider.domain_pattern, domain))
    return next(matches, None)


def find_provider_by_host(host: str) -> Provider | None:
    return next((provider for provider in PROVIDERS if provider.host == host.lower()), None)
