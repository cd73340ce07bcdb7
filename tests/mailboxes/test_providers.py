import pytest

from spamfilter.config import MailboxConfig
from spamfilter.errors import MailboxError
from spamfilter.mailboxes.imap.account import connect
from spamfilter.mailboxes.imap.providers import find_provider

DOMAINS = {
    "outlook.office365.com": "outlook.it Hotmail.co.uk live.ca live.com.au msn.com outlook.com.br",
    "imap.mail.yahoo.com": "yahoo.ca yahoo.com.br yahoo.co.in ymail.com",
    "imap.mail.yahoo.co.jp": "yahoo.co.jp",
    "imap.aol.com": "aol.de aim.com",
    "imap.gmx.net": "gmx.at gmx.net",
    "imap.gmx.com": "gmx.fr gmx.co.uk gmx.com",
    "imap.yandex.com": "yandex.kz yandex.com.tr",
    "imap.zoho.eu": "zohomail.eu",
}


@pytest.mark.parametrize("host", DOMAINS)
def test_regional_domains_get_the_host_and_advice(host):
    for domain in DOMAINS[host].split():
        provider = find_provider(f"sam@{domain}")
        assert (provider.host, bool(provider.advice)) == (host, True)


@pytest.mark.parametrize(
    "domain", ["example.org", "live.io", "yahoo.example.org", "outlook.example", "myyahoo.ca"]
)
def test_a_similar_domain_is_not_the_providers(domain):
    assert find_provider(f"sam@{domain}") is None


def test_proton_needs_its_bridge():
    with pytest.raises(MailboxError, match="Bridge"):
        find_provider("sam@protonmail.ch")


def test_a_missing_secret_gets_the_providers_advice_before_any_connection(monkeypatch):
    monkeypatch.setattr("spamfilter.mailboxes.imap.account._open", None)
    with pytest.raises(MailboxError, match="token_command"):
        connect(MailboxConfig("imaps://sam@outlook.it@outlook.office365.com"))
