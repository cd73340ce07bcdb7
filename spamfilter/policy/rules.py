"""The ordered rules that can override a score. The first that applies decides."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from spamfilter.config import Config
from spamfilter.learners.bayes import logit, sigmoid
from spamfilter.model.counts import SPAM
from spamfilter.model.history import FAIL, PASS, POST, REPORT
from spamfilter.model.scoring import Model, get_correction_key
from spamfilter.policy.lists import ListName, compile_list, get_list_key
from spamfilter.policy.reputation import MIN_HAM, Reputation, list_entry_keys
from spamfilter.policy.sender import Sender
from spamfilter.tokens.lines import TokenLine
from spamfilter.verdict import LABELS, Outcome, ReasonCode, Verdict
lazy from spamfilter.policy import campaigns

# How far inside its threshold, in log-odds, the score of a corrected message is put.
CORRECTION_MARGIN = 0.5
_CONTEXT_REASONS = {
    ReasonCode.RESCUED: "you rescued it, answered it or put it back",
    ReasonCode.ANSWERED: "you answered it",
    ReasonCode.FLAGGED: "you flagged it",
    ReasonCode.NOT_JUNK: "it is marked as not junk",
    ReasonCode.OUTBOUND: "it is outbound mail",
    ReasonCode.LOCAL_SENDER: "its sender logged in to this server",
}
_LIST_KEYS = get_list_key("allow"), get_list_key("block")


class Decision(NamedTuple):
    label: Outcome
    score: float
    reason_code: ReasonCode = ReasonCode.SCORE
    reason: str = ""


class RuleInput(NamedTuple):
    """`label` is the one that the score gives."""

    label: Outcome
    reputation: Reputation
    text_tokens: TokenLine
    config: Config


type Override = tuple[Outcome, ReasonCode, str]
type Rule = Callable[[RuleInput], Override | None]


def apply_context(verdict: Verdict, reason_code: ReasonCode) -> Verdict:
    """Return `verdict` as ham for a fact that only the interface knows. This outranks all rules."""
    return verdict._replace(
        label="ham", reason=_CONTEXT_REASONS[reason_code], reason_code=reason_code
    )


def get_entry_keys(messages: Iterable[tuple[Sender, TokenLine]], config: Config) -> set[str]:
    """Return the keys that `apply_rules` reads for each sender and its message's text tokens."""
    keys = set(_LIST_KEYS)
    for sender, text_tokens in messages:
        keys.update(list_entry_keys(sender))
        if config.campaign_quorum:
            keys.update(campaigns.list_campaign_keys(campaigns.compute_sketch(text_tokens)))
    return keys


def apply_rules(
    score: float,
    sender: Sender,
    text_tokens: TokenLine,
    identity: bytes,
    model: Model,
    entries: tuple[Mapping[str, bytes], ...],
    config: Config,
) -> Decision:
    cutoffs, missing_training = config.cutoffs, model.state.missing_training
    if missing_training:
        decision = Decision("unsure", score, ReasonCode.UNTRAINED, missing_training)
    else:
        decision = Decision(cutoffs.get_label(sigmoid(score)), score)
    rule_input = RuleInput(decision.label, Reputation(sender, entries), text_tokens, config)
    for rule in UNTRAINED_RULES if missing_training else RULES:
        if override := rule(rule_input):
            decision = Decision(override[0], score, *override[1:])
            break

    correction = model.counts.get(get_correction_key(identity)) if identity else None
    if not correction or missing_training:
        return decision
    label = LABELS[correction[SPAM]]
    if label == decision.label and decision.reason_code is ReasonCode.SCORE:
        return decision
    if label == "spam":
        score = max(score, logit(cutoffs.spam) + CORRECTION_MARGIN)
    else:
        score = min(score, logit(cutoffs.ham) - CORRECTION_MARGIN)
    reason = f"from memory: you said that this very message is {label}"
    return Decision(label, score, ReasonCode.CORRECTION, reason)


def check_gtube(rule_input: RuleInput) -> Override | None:
    if rule_input.reputation.sender.has_gtube:
        return "spam", ReasonCode.GTUBE, "it contains the GTUBE test string"
    return None


def check_lists(rule_input: RuleInput) -> Override | None:
    """A user's own lists outrank the config file's. Then the most specific pattern decides."""
    reputation, config = rule_input.reputation, rule_input.config
    user_lists = reputation.get_entry(_LIST_KEYS[0]), reputation.get_entry(_LIST_KEYS[1])
    for allow, block in (user_lists, (config.allow, config.block)):
        if not (allow or block):
            continue
        allowed = max(_match_list("allow", allow, reputation), default=None)
        blocked = max(_match_list("block", block, reputation), default=None)
        if allowed and not (blocked and blocked[0] > allowed[0]):
            return "ham", ReasonCode.ALLOW_LIST, f"{allowed[1]} is on the allow-list"
        if blocked:
            return "spam", ReasonCode.BLOCK_LIST, f"{blocked[1]} is on the block list"
    return None


def check_bounce(rule_input: RuleInput) -> Override | None:
    reputation = rule_input.reputation
    if reputation.sender.is_bounce and _refers_to_sent_mail(reputation):
        return "ham", ReasonCode.BOUNCE, "it is a delivery report on a message that you sent"
    return None


def check_local_sender(rule_input: RuleInput) -> Override | None:
    reputation = rule_input.reputation
    if (
        reputation.sender.is_submission
        and reputation.is_local_address
        and reputation.get_last_correction() != REPORT
    ):
        return "ham", ReasonCode.LOCAL_SENDER, _CONTEXT_REASONS[ReasonCode.LOCAL_SENDER]
    return None


def check_reported_sender(rule_input: RuleInput) -> Override | None:
    """Only bulk mail: scams that a real service sends must not condemn its receipts."""
    reputation = rule_input.reputation
    if reputation.is_reported_bulk:
        reason = f"you reported 2 messages in a row from {_describe_sender(reputation)}"
        return "spam", ReasonCode.REPORTED_SENDER, f"{reason}; rescue one to undo that"
    return None


def check_forged_sender(rule_input: RuleInput) -> Override | None:
    """Distinguish a forgery from forwarded mail, which also fails authentication, by its links."""
    reputation = rule_input.reputation
    info, sender = reputation.info, reputation.sender
    if info.status == PASS or reputation.ham_count:
        return None
    if not reputation.history.counts and info.sender_id == info.address:
        return None
    if not (ham_count := reputation.count_authenticated_ham()):
        return None
    if reputation.is_known_list_post:
        return None
    history = f"{info.address} was authenticated in {ham_count} ham, but is not in this message"
    new_domains, is_out_of_pattern = reputation.find_new_link_domains(ham_count)
    if not new_domains:
        usual_links = reputation.get_history(f"links:{info.address}").counts
        is_stripped = not sender.link_hosts and ham_count in usual_links.values()
        if rule_input.label != "spam" or reputation.spam_count or is_stripped:
            return None
        return "unsure", ReasonCode.FORWARDED, f"{history}; its links are the usual ones"
    if reputation.get_history(f"forwarder:{info.network}").counts:
        return None
    reason = f"{history}, which links to the new domain {new_domains[0]}"
    # A DNS error, or results that are missing or not yet believed, show no failure.
    counts, values = reputation.history.counts, [result.value for result in reputation.results]
    is_unchecked = f"ham {PASS}" in counts and (not values or sender.info.status == PASS)
    is_outage = info.status != FAIL and (is_unchecked or "temperror" in values)
    is_new_route = info.sender_id != info.address and not counts
    may_be_forwarded = is_new_route or sender.claims_forwarding or _refers_to_sent_mail(reputation)
    if is_out_of_pattern and not (is_outage or may_be_forwarded):
        return "spam", ReasonCode.FORGED_SENDER, reason
    return "spam" if rule_input.label == "spam" else "unsure", ReasonCode.FORGED_SENDER, reason


def check_correspondent(rule_input: RuleInput) -> Override | None:
    reputation = rule_input.reputation
    info, address = reputation.info, reputation.original_address
    override: Override
    if address and reputation.get_entry(f"sent:to:{address}"):
        override = "ham", ReasonCode.CORRESPONDENT, f"you have written to {address}"
    elif reputation.is_rescued:
        reason = f"you have rescued or answered mail from {_describe_sender(reputation)}"
        override = "ham", ReasonCode.CORRESPONDENT, reason
    elif info.address and reputation.sender.references and _refers_to_sent_mail(reputation):
        override = "ham", ReasonCode.REPLY, "it replies to a message of yours"
    else:
        return None
    if reputation.get_last_correction() == REPORT or reputation.is_own_address:
        return None
    if reputation.is_known_list_post or not reputation.is_possibly_forged:
        return override
    is_relayed = info.kind == POST or reputation.sender.claims_forwarding
    if rule_input.label == "spam" and is_relayed and _refers_to_sent_mail(reputation):
        reason = "it replies to a message of yours, through a relay that breaks authentication"
        return "unsure", ReasonCode.FORWARDED, reason
    return None


def check_known_sender(rule_input: RuleInput) -> Override | None:
    reputation = rule_input.reputation
    info, ham_count, spam_count = reputation.info, reputation.ham_count, reputation.spam_count
    if rule_input.label == "ham" or not ham_count:
        return None
    if info.status == PASS:
        # A service that sends scams for its customers still sends real receipts.
        is_known = spam_count <= (ham_count / 2 if info.kind else 2 * ham_count)
    else:
        # One mislabelled message must not exempt a spammer.
        is_known = ham_count > 1 and spam_count <= ham_count / 4 and not reputation.is_own_address
    label: Outcome = "ham" if ham_count >= MIN_HAM and not spam_count else "unsure"
    if not is_known or label == rule_input.label:
        return None
    route = "authenticated" if info.status == PASS else f"through {info.network or 'this host'}"
    reason = f"{_describe_sender(reputation)} has sent {ham_count} ham and {spam_count} spam"
    return label, ReasonCode.KNOWN_SENDER, f"{reason}, {route}"


def check_impersonated_sender(rule_input: RuleInput) -> Override | None:
    """A reported forgery trains its text as spam, which must not condemn the real sender."""
    reputation = rule_input.reputation
    info, events = reputation.info, reputation.history.events
    if rule_input.label != "spam" or info.status != PASS or reputation.spam_count:
        return None
    if not any(kind == REPORT and origin.startswith(FAIL) for kind, _, origin, _ in events):
        return None
    reason = f"the mail that you reported from {info.address} failed authentication; this passes"
    return "unsure", ReasonCode.KNOWN_SENDER, reason


def check_campaign(rule_input: RuleInput) -> Override | None:
    reputation, quorum = rule_input.reputation, rule_input.config.campaign_quorum
    if not quorum or rule_input.label == "spam" or reputation.ham_count:
        return None
    sketch = campaigns.compute_sketch(rule_input.text_tokens)
    (shared, *personal), status = reputation.entries, reputation.info.status
    count = campaigns.count_reporters(sketch, shared, status)
    if count < quorum or any(campaigns.is_rescued(sketch, entries, status) for entries in personal):
        return None
    return "spam", ReasonCode.CAMPAIGN, f"{count} users have reported this message or a near copy"


def check_forged_domain(rule_input: RuleInput) -> Override | None:
    """A forger can choose an address without history, in a domain that has one."""
    reputation = rule_input.reputation
    info = reputation.info
    if rule_input.label != "ham" or info.status != FAIL or reputation.ham_count:
        return None
    is_forwarded = reputation.get_history(f"forwarder:{info.network}").counts
    if (
        is_forwarded
        or reputation.is_known_list_post
        or reputation.count_authenticated_ham()
        or not reputation.is_owner_authenticated
    ):
        return None
    reason = f"{reputation.owner} is authenticated in its ham, but fails in this message"
    return "unsure", ReasonCode.FORGED_SENDER, reason


def check_ambiguous_from(rule_input: RuleInput) -> Override | None:
    """A second address in From must not exempt a forgery from the rules above."""
    reputation = rule_input.reputation
    for address in reputation.sender.ambiguous_addresses if rule_input.label == "ham" else ():
        if f"ham {PASS}" in reputation.get_history(f"sender:{address}").counts:
            reason = f"From names the known sender {address}, but is ambiguous"
            return "unsure", ReasonCode.FORGED_SENDER, reason
    return None


def check_lookalike(rule_input: RuleInput) -> Override | None:
    reputation = rule_input.reputation
    info = reputation.info
    if rule_input.label != "ham" or reputation.ham_count:
        return None
    imitated = reputation.find_imitated_owner()
    if not imitated or reputation.is_known_list_post:
        return None
    reason = f"{info.address} resembles {imitated[0]}, which has sent {imitated[1]} ham"
    return "unsure", ReasonCode.LOOKALIKE, f"{reason}, but is a new sender"


UNTRAINED_RULES: tuple[Rule, ...] = (check_gtube, check_lists)
RULES: tuple[Rule, ...] = (
    *UNTRAINED_RULES,
    check_bounce,
    check_local_sender,
    check_reported_sender,
    check_forged_sender,
    check_correspondent,
    check_known_sender,
    check_impersonated_sender,
    check_campaign,
    check_forged_domain,
    check_ambiguous_from,
    check_lookalike,
)


def _match_list(
    name: ListName, patterns: tuple[str, ...] | bytes, reputation: Reputation
) -> list[tuple[int, str]]:
    """Return the matches, with their specificity. Anyone can claim to be an allowed sender."""
    info, sender_list, is_block = reputation.info, compile_list(patterns), name == "block"
    addresses = {info.address, info.author if is_block else reputation.original_address}
    addresses.update(reputation.sender.ambiguous_addresses if is_block else ())
    matches = [m for a in addresses if "@" in a for m in sender_list.match_address(a)]
    if matches and not is_block and reputation.is_possibly_forged:
        matches = []
    for match in sender_list.match_list_id(info.list_id) if info.list_id else ():
        if is_block or _is_genuine_list(reputation, pattern=match[1]):
            matches.append(match)
    return matches


def _is_genuine_list(reputation: Reputation, pattern: str) -> bool:
    list_id, domain = reputation.info.list_id, reputation.sender.list_domain
    passes = (result for result in reputation.results if result.value == "pass")
    if reputation.is_known_list or any(result.domain == domain for result in passes):
        return True
    # A pattern that may be meant for From must not be met by a forged List-Id.
    is_for_list = pattern == f"<{list_id}>" or (
        pattern == list_id != domain and not reputation.get_history(f"owner:{domain}").counts
    )
    return is_for_list and not reputation.get_history(f"list:{list_id}").counts


def _refers_to_sent_mail(reputation: Reputation) -> bool:
    references = reputation.sender.references
    return any(reputation.get_entry(f"sent:id:{message_id}") for message_id in references)


def _describe_sender(reputation: Reputation) -> str:
    info = reputation.info
    sender = info.author or info.address
    return f"{sender} on {info.list_id or 'a list'}" if info.kind == POST else sender
