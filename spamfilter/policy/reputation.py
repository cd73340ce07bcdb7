"""What a model's entries say about one message's sender."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from spamfilter.mail.addresses import (
    DOMAIN_KEY,
    get_domain,
    get_label,
    get_owner,
    list_name_keys,
    parse_recipients,
)
from spamfilter.model.history import (
    FAIL,
    PASS,
    POST,
    PREFIX,
    REPORT,
    RESCUE,
    SIGNED,
    History,
    parse_history,
)
from spamfilter.policy.sender import Sender, get_claim, get_status, list_link_domains

# The ham that establishes a sender's name, usual authentication or links, or an authserv-id.
MIN_HAM = 3
# The fraction of a sender's ham that must be authenticated for that to be expected.
_USUAL_FRACTION = 0.9
# The fraction of a receiver's ham, or the count, that shows an authserv-id to be its own.
_AUTHSERV_FRACTION = 0.25
_AUTHSERV_COUNT = 50
# A display name that more senders than this use identifies none of them.
_MAX_NAME_OWNERS = 3


def list_entry_keys(sender: Sender) -> Iterator[str]:
    """Yield the keys that a `Reputation` of `sender` may read."""
    info = sender.info
    yield from (f"sent:id:{message_id}" for message_id in sender.references)
    yield from (f"{PREFIX}sender:{address}" for address in sender.ambiguous_addresses)
    if not info.address:
        return
    yield from (f"sent:{kind}:{info.address}" for kind in ("to", "from", "rescued", "reported"))
    if info.author:
        yield f"sent:to:{info.author}"
    if sender.is_submission:
        yield f"sent:login:{info.address}"
    owner = get_owner(info.address, sender.domain)
    yield from (f"{PREFIX}name:{name}" for name in list_name_keys(info.name, owner)[0])
    yield f"{PREFIX}sender:{info.sender_id}"
    yield f"{PREFIX}sender:{info.address}"
    yield f"{PREFIX}owner:{owner}"
    if info.list_id:
        yield f"{PREFIX}list:{info.list_id}"
        yield f"{PREFIX}owner:{sender.list_domain}"
    if info.claims:
        yield f"{PREFIX}receiver:{info.receiver}"
    if info.status != PASS or info.claims:
        yield f"{PREFIX}links:{info.address}"
        yield f"{PREFIX}forwarder:{info.network}"


class Reputation:
    """`entries` are the shared model's and then any personal model's. Their counts add up."""

    __slots__ = ("entries", "ham_count", "history", "info", "results", "sender", "spam_count")

    def __init__(self, sender: Sender, entries: Sequence[Mapping[str, bytes]]) -> None:
        self.sender, self.entries, self.info = sender, entries, sender.info
        self.results = sender.results
        if sender.info.claims:
            self._drop_unproven_results()
        self.history = self.get_history(f"sender:{self.info.sender_id}")
        counts, origin = self.history.counts, self.info.origin
        # Of this sender's mail with the same authentication, or from the same network.
        self.ham_count = counts.get(f"ham {origin}", 0)
        self.spam_count = counts.get(f"spam {origin}", 0)

    def get_history(self, name: str) -> History:
        history = parse_history(self.entries[0].get(PREFIX + name))
        for entries in self.entries[1:]:
            if value := entries.get(PREFIX + name):
                counts, events = parse_history(value)
                counts = dict(Counter(history.counts) + Counter(counts))
                history = History(counts, [*history.events, *events])
        return history

    def get_entry(self, key: str) -> bytes:
        return self.entries[-1].get(key) or self.entries[0].get(key, b"")

    @property
    def owner(self) -> str:
        return get_owner(self.info.address, self.sender.domain)

    @property
    def original_address(self) -> str:
        """The author's address, or "" if it comes from a relay that the user does not know."""
        info = self.info
        if not info.author:
            return info.address
        is_relay_known = (
            self.ham_count
            or self.is_known_list
            or (info.status == PASS and PASS in self._count_owner_statuses())
            or (info.status != FAIL and self.get_entry(f"sent:to:{info.address}"))
        )
        return info.author if is_relay_known and "@" in info.author else ""

    @property
    def is_known_list(self) -> bool:
        """Whether its list has sent ham from the same network before."""
        info = self.info
        return (
            bool(info.list_id) and info.network in self.get_history(f"list:{info.list_id}").counts
        )

    @property
    def is_known_list_post(self) -> bool:
        """Lists break their authors' authentication, so a failure in such a post shows nothing."""
        return self.info.kind == POST and self.is_known_list

    @property
    def is_own_address(self) -> bool:
        """Whether From is the user's, which much spam claims."""
        address = self.info.address
        return address in self._list_recipients() or bool(self.get_entry(f"sent:from:{address}"))

    @property
    def is_local_address(self) -> bool:
        """Whether From has logged in before, or is in the recipient's or the server's domain."""
        address = self.info.address
        local_domains = self.info.receiver, *map(get_domain, self._list_recipients())
        return bool(address) and (
            self.owner in local_domains or bool(self.get_entry(f"sent:login:{address}"))
        )

    @property
    def is_possibly_forged(self) -> bool:
        """Whether it fails authentication or lacks the usual kind, on a route without ham."""
        info = self.info
        if info.status == PASS or self.ham_count:
            return False
        if info.status == FAIL or self.count_authenticated_ham(minimum=1):
            return True
        return self.is_owner_authenticated

    @property
    def is_owner_authenticated(self) -> bool:
        """Whether its domain's ham has an authentication that this message lacks."""
        return self._is_unusual(self._count_owner_statuses(), minimum=MIN_HAM)

    def count_authenticated_ham(self, minimum: int = MIN_HAM) -> int:
        """Return the sender's ham count, if this message lacks its usual authentication."""
        # Claiming a new list or author must not shed the history of the address.
        counts = self.history.counts
        if self.info.sender_id != self.info.address and not any("ham " in key for key in counts):
            counts = self.get_history(f"sender:{self.info.address}").counts
        statuses: dict[str, int] = {}
        for counter, count in counts.items():
            if counter.startswith("ham "):
                status = counter.split(" ")[1]
                statuses[status] = statuses.get(status, 0) + count
        return sum(statuses.values()) if self._is_unusual(statuses, minimum) else 0

    @property
    def is_rescued(self) -> bool:
        """Whether the latest correction of this sender was a rescue."""
        has_any = self.history.events or self.get_entry(f"sent:rescued:{self.info.address}")
        return bool(has_any) and self.get_last_correction() == RESCUE

    def get_last_correction(self) -> str:
        """Return REPORT or RESCUE for the latest correction of the sender, or ""."""
        info = self.info
        for kind, _, origin, _ in reversed(self.history.events):
            # Reporting a forgery must not harm the real sender.
            if kind == RESCUE or (kind == REPORT and origin == info.origin):
                return kind
        if self.get_entry(f"sent:reported:{info.address}"):
            return REPORT
        return RESCUE if self.get_entry(f"sent:rescued:{info.address}") and not info.author else ""

    @property
    def is_reported_bulk(self) -> bool:
        """Whether its bulk mail has been reported twice in a row, with no rescue since."""
        if not (self.history.events and self.info.kind):
            return False
        count, stream = 0, [self.info.origin, self.info.stream]
        for kind, _, *event_stream in self.history.events:
            if kind == RESCUE:
                count = 0
            elif event_stream == stream and count < 2:
                count = count + 1 if kind == REPORT else 0
        return count == 2

    def find_new_link_domains(self, ham_count: int) -> tuple[list[str], bool]:
        """Return the link domains that the sender never used, and whether they are out of pattern.

        Some newsletters link to new domains in every issue, and keep their usual links too.
        """
        known = self.get_history(f"links:{self.info.address}").counts
        domains = list_link_domains(self.sender.link_hosts)
        own_domain = self.sender.domain
        new = [domain for domain in domains if domain not in known and domain != own_domain]
        # A domain of all its ham is missing, or one of most of its ham and every other too.
        usual_count = ham_count * (2 / 3 if new == domains else 1)
        is_replaced = any(n >= usual_count and domain not in domains for domain, n in known.items())
        is_stable = 4 * sum(count == 1 for count in known.values()) <= ham_count
        if self.info.signature:  # Forwarding keeps a signature, so this needs more evidence.
            # A forwarder's footer breaks the signature, and adds links after the sender's.
            is_footer = new != domains and new == domains[-len(new) :]
            has_pattern = bool(known) and is_stable and ham_count >= 2 * MIN_HAM
            return new, is_replaced or (has_pattern and not is_footer)
        is_usually_signed = self.history.counts.get(SIGNED, 0) >= ham_count
        # A few ham show no pattern, so a message that keeps some usual links may be forwarded.
        has_evidence = new == domains or ham_count >= 2 * MIN_HAM
        return new, is_usually_signed or (has_evidence and (is_replaced or is_stable))

    def find_imitated_owner(self) -> tuple[str, int] | None:
        """Return a known sender whose name or domain this one imitates, and its ham count."""
        owner, imitated = self.owner, None
        for key in list_name_keys(self.info.name, owner)[0]:
            counts = self.get_history(f"name:{key}").counts
            if not counts or owner in counts or len(set(map(get_label, counts))) > _MAX_NAME_OWNERS:
                continue
            known = max(counts, key=counts.__getitem__)
            # The same label under another suffix is common, as in example.de and example.com.
            is_same_label = key.startswith(DOMAIN_KEY) and get_label(known) == get_label(owner)
            if counts[known] >= MIN_HAM and not is_same_label:
                imitated = imitated or (known, counts[known])
        return imitated

    def _list_recipients(self) -> list[str]:
        return parse_recipients(f"to:{self.sender.recipients}".encode(errors="replace"))

    def _count_owner_statuses(self) -> dict[str, int]:
        return self.get_history(f"owner:{self.owner}").counts

    def _is_unusual(self, status_counts: Mapping[str, int], minimum: int) -> bool:
        expected = status_counts.get(PASS, 0)
        if self.info.status != SIGNED:
            expected += status_counts.get(SIGNED, 0)
        return expected >= max(minimum, _USUAL_FRACTION * sum(status_counts.values()))

    def _drop_unproven_results(self) -> None:
        """Believe a pass from below the border only if the user's ham shows who writes there."""
        info = self.info
        counts = self.get_history(f"receiver:{info.receiver}").counts
        minimum = max(MIN_HAM, min(_AUTHSERV_FRACTION * counts.get("", 0), _AUTHSERV_COUNT))
        self.results = tuple(
            result
            for result in self.results
            if result.is_verified
            or result.value.endswith("fail")
            or counts.get(get_claim(result), 0) >= minimum
        )
        if len(self.results) < len(self.sender.results):
            self.info = info._replace(status=get_status(self.results, self.sender.domain))
