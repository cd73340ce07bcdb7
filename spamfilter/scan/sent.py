"""Reporting the user's sent mail to the policy, which protects their correspondents.

The facts stay in the scan store too, for a model that is read-only, shared or replaced.
"""

import contextlib
import json

from spamfilter.engine import FilterEngine
from spamfilter.errors import ModelError
from spamfilter.scan.scan_pass import ScanPass
from spamfilter.scan.store import ScanStore
lazy from spamfilter.policy.sent import extract_sent_facts


def save_sent_facts(scan_pass: ScanPass) -> None:
    account = scan_pass.mailbox.account
    facts = [fact for raw in scan_pass.read_sent_headers() for fact in extract_sent_facts(raw)]
    if facts:
        # An IMAP account is a URL, whose user name may be the user's address.
        login = account.partition("://")[2].rpartition("@")[0].lower()
        facts += [("from", login)] if "@" in login else []
        with scan_pass.store.transaction():
            scan_pass.store.save_sent_facts(account, facts)


def report_sent_facts(
    spam_filter: FilterEngine, store: ScanStore, account: str, *, persist: bool
) -> None:
    """Give `spam_filter` the account's facts: in its model if `persist` and that is writable."""
    if persist:
        with contextlib.suppress(ModelError):
            _store_new_facts(spam_filter, store, account)
            return
    spam_filter.record_sent(store.get_sent_facts(account, 0).values(), persist=False)


def _store_new_facts(spam_filter: FilterEngine, store: ScanStore, account: str) -> None:
    # The model has the number and content of the last row that it was given.
    key = f"feedback:sent:{account!a}"
    row, *last_fact = json.loads(spam_filter.read_entries([key]).get(key, "[0]"))
    facts = store.get_sent_facts(account, row)
    if row and facts.pop(row, None) != tuple(last_fact):
        facts = store.get_sent_facts(account, 0)
    if facts:
        spam_filter.record_sent(facts.values())
        row = max(facts)
        with spam_filter.update_entries() as update:
            update.set_entries({key: json.dumps([row, *facts[row]]).encode()})
