"""The rules that follow from a sender's stored messages."""

import random
import re

import pytest

from spamfilter.engine import FilterEngine
from spamfilter.model.history import PREFIX, rebuild_history
from tests.conftest import run_command
from tests.model.stores.redis_server import redis_server
from tests.policy.helpers import BULK, LIST, SHOP, build_mail, classify, report, train

FORGERY = {"result": "fail", "relay": "vps.host.example", "link": "signin.example"}
SIGNATURE = "DKIM-Signature: v=1; d=pinebooks.example; b=x\n"
SPAM, HAM = ("spam", "score"), ("ham", "score")


@pytest.fixture
def shop(engine):
    train(engine, "ham", 10, link="pinebooks.example")
    return engine


def test_a_known_sender_is_never_spam_by_score(shop):
    assert classify(shop, "a@new.example", "spam") == SPAM
    verdict = shop.classify(build_mail(SHOP, "spam"))
    assert (verdict.label, verdict.reason_code) == ("ham", "known-sender")
    assert verdict.reason == "orders@pinebooks.example has sent 10 ham and 0 spam, authenticated"


def test_a_sender_whose_kept_mail_looks_like_spam_is_known(engine):
    train(engine, "ham", 2, text="spam")
    assert classify(engine, SHOP, "spam")[0] != "spam"


def test_a_spammer_with_one_mislabelled_message_is_not_known(engine):
    train(engine, "ham", 1, text="spam")
    train(engine, "spam", 10)
    assert classify(engine, SHOP, "spam") == SPAM


def test_without_results_the_network_identifies_a_sender(engine):
    train(engine, "ham", 5, result=None)
    assert classify(engine, SHOP, "spam", result=None, relay="b.pinebooks.example")[0] == "ham"
    assert classify(engine, SHOP, "spam", result=None, relay="vps.host.example") == SPAM


def test_a_list_vouches_for_its_known_authors_only(engine):
    options = {"result": "fail", "relay": "lists.example", "fields": LIST}
    train(engine, "ham", 5, "ann@example.net", **options)
    assert classify(engine, "ann@example.net", "spam", **options) == ("ham", "known-sender")
    assert classify(engine, "bob@example.net", "spam", **options) == SPAM
    assert classify(engine, "ann@example.net", "spam", **options | {"relay": "x.example"}) == SPAM


def test_two_reports_of_bulk_mail_hold_until_a_rescue(engine):
    def is_blocked():
        return classify(engine, fields=BULK) == ("spam", "reported-sender")

    train(engine, "ham", 30, fields=BULK)
    report(engine, 1, fields=BULK)
    assert classify(engine, SHOP, "spam", fields=BULK) == ("unsure", "known-sender")
    (second,) = report(engine, 1, fields=BULK)
    assert is_blocked()
    assert classify(engine)[1] != "reported-sender"  # The same address's receipts.
    train(engine, "ham", 3, fields=BULK)
    assert is_blocked()
    (rescued,) = train(engine, "ham", 1, fields=BULK, correction=True)
    assert not is_blocked()
    engine.forget(rescued)
    assert is_blocked()
    engine.forget(second)
    assert not is_blocked()


def test_reports_with_ham_between_them_are_not_in_a_row(engine):
    for _ in range(2):
        train(engine, "ham", 5, fields=BULK)
        report(engine, 1, fields=BULK)
    assert classify(engine, fields=BULK)[0] != "spam"


def test_reports_of_one_relayed_author_do_not_count_for_another(engine):
    report(engine, 2, "Seller via Relay <alias@relay.example>", "spam", fields=BULK)
    assert classify(engine, "Seller via Relay <alias@relay.example>", fields=BULK)[0] == "spam"
    assert classify(engine, "Ann via Relay <alias@relay.example>", fields=BULK)[0] != "spam"


def test_scams_through_a_real_service_do_not_condemn_it(shop):
    report(shop, 5, text="spam")
    assert classify(shop, SHOP, "spam") == ("unsure", "known-sender")


def test_a_forgery_with_new_links_is_spam(shop):
    verdict = shop.classify(build_mail(**FORGERY))
    assert (verdict.label, verdict.reason_code) == ("spam", "forged-sender")
    assert "10 ham" in verdict.reason and "signin.example" in verdict.reason


@pytest.mark.parametrize(
    "fields", [LIST, "X-Forwarded-To: kim@example.org\n", "Sender: share@news.example\n"]
)
def test_fields_that_claim_forwarding_make_a_forgery_unsure(shop, fields):
    assert classify(shop, **FORGERY, fields=fields) == ("unsure", "forged-sender")


def test_a_sender_field_in_the_same_domain_claims_no_forwarding(shop):
    assert classify(shop, **FORGERY, fields=f"Sender: {SHOP}\n")[0] == "spam"


@pytest.mark.parametrize("sender", [f"{SHOP}, <a@b.example>", f"{SHOP}\nFrom: {SHOP}"])
def test_an_ambiguous_from_evades_neither_history_nor_the_block_list(shop, open_engine, sender):
    assert classify(shop, sender, **FORGERY) == ("unsure", "forged-sender")
    assert classify(shop, "a@b.example, c@d.example") == HAM
    assert classify(open_engine(block=("pinebooks.example",)), sender)[0] == "spam"
    assert classify(open_engine(allow=("pinebooks.example",)), sender, "spam") == SPAM


@pytest.mark.parametrize(
    ("usual_link", "link", "label"),
    [
        ("pinebooks.example", "pinebooks.example https://footer.example", "unsure"),
        ("", "news.example", "unsure"),
        ("pinebooks.example", "signin.example https://pinebooks.example", "spam"),
        ("pinebooks.example", "signin.example", "spam"),
    ],
)
def test_a_broken_signature_is_spam_only_with_replaced_links(engine, usual_link, link, label):
    train(engine, "ham", 8, fields=SIGNATURE, link=usual_link)
    assert classify(engine, **FORGERY | {"link": link}, fields=SIGNATURE)[0] == label


def test_a_forged_new_address_in_a_known_domain_is_unsure(shop):
    assert classify(shop, "security@pinebooks.example", **FORGERY) == ("unsure", "forged-sender")
    assert classify(shop, "security@pinebooks.example") == HAM


def test_a_known_list_may_break_a_known_domains_authentication(shop):
    post = {"relay": "lists.example", "fields": LIST}
    train(shop, "ham", 1, "ann@example.net", result=None, **post)
    assert classify(shop, "dev@pinebooks.example", result="fail", **post) == HAM


def test_a_missing_signature_shows_a_forgery_on_a_server_without_results(engine):
    train(engine, "ham", 5, result=None, fields=SIGNATURE, link="pinebooks.example")
    assert classify(engine, **FORGERY | {"result": None}) == ("spam", "forged-sender")


@pytest.mark.parametrize("result", [None, "temperror"])
def test_an_outage_of_the_checks_is_not_a_forgery(shop, result):
    assert classify(shop, **FORGERY | {"result": result})[0] == "unsure"


def test_a_pass_that_is_not_yet_believed_is_not_a_failure(shop):
    below = "Authentication-Results: OpenDMARC; dmarc=pass\n"
    raw = build_mail(result="none", link="courier.example", below=below)
    assert shop.classify(raw.replace(b"dmarc=none", b"spf=none")).label == "unsure"


def test_reporting_forgeries_does_not_harm_the_real_sender(engine):
    train(engine, "ham", 10, fields=BULK)
    report(engine, 3, fields=BULK, **FORGERY)
    assert classify(engine, SHOP, "spam", fields=BULK) == ("ham", "known-sender")


def test_reporting_a_forgery_does_not_condemn_a_sender_without_ham(engine):
    assert classify(engine, SHOP, "spam") == SPAM
    report(engine, 1, **FORGERY)
    assert classify(engine, SHOP, "spam") == ("unsure", "known-sender")
    assert classify(engine, SHOP, "spam", **FORGERY) == SPAM
    report(engine, 1)
    assert classify(engine, SHOP, "spam") == SPAM


def test_forwarded_mail_is_not_spam(shop):
    forwarded = {"result": "fail", "relay": "alumni.example"}
    verdict = classify(shop, SHOP, "spam", link="www.pinebooks.example", **forwarded)
    assert verdict == ("unsure", "forwarded")
    train(shop, "ham", 1, "ann@example.net", **forwarded)
    assert classify(shop, link="courier.example", **forwarded) == HAM


@pytest.mark.parametrize(
    ("sender", "is_lookalike"),
    [
        ("Pine Books <orders@pinebooks-orders.example>", True),
        ("PINE BOOKS Support <a@other.example>", True),
        ("Рinе Вооks <a@other.example>", True),
        ("Billing <a@p1nebooks.example>", True),
        ("Ann Lee <ann.lee7@gmail.com>", True),
        ("Pine Books <news@mail.pinebooks.example>", False),
        ("Pine Tree Books <a@other.example>", False),
        ("Bob <bob@pinebooks.test>", False),
        ("Customer Service <a@other.example>", False),
        ("John <john@other.example>", False),
        ("Bob Ray <bob@gmail.com>", False),
    ],
)
def test_a_known_name_on_a_new_domain_is_never_ham(shop, sender, is_lookalike):
    for known in (
        "Ann Lee <ann@gmail.com>",
        "Customer Service <a@b.example>",
        "John <j@c.example>",
    ):
        train(shop, "ham", 3, known)
    assert classify(shop, sender) == (("unsure", "lookalike") if is_lookalike else HAM)


@pytest.mark.parametrize("authserv_id", ["mx.example.org", "OpenDMARC", "auth.hosting.example"])
def test_a_pass_below_the_border_counts_once_the_mailbox_shows_its_authserv_id(shop, authserv_id):
    def build_options(domain):
        field = f"Authentication-Results: {authserv_id}; dmarc=pass header.from={domain}\n"
        return {"result": None, "relay": "vps.host.example", "below": field}

    assert classify(shop, SHOP, "spam", **build_options("pinebooks.example"))[0] == "spam"
    train(shop, "ham", 40, "ann@example.net", **build_options("example.net"))
    assert classify(shop, SHOP, "spam", **build_options("pinebooks.example"))[0] == "ham"


def test_incremental_history_equals_rebuilt_history(engine):
    rng = random.Random(1)
    senders = (SHOP, "Ann via Relay <alias@relay.example>")
    raws = [
        build_mail(rng.choice(senders), result=rng.choice(["pass", "fail"]), fields=BULK)
        for _ in range(12)
    ]
    for _ in range(40):
        raw, label = rng.choice(raws), rng.choice(["ham", "spam"])
        if rng.random() < 0.3:
            engine.forget(raw)
        else:
            engine.learn_many([(raw, label)], correction=rng.random() < 0.6)
        incremental = engine.list_entries(PREFIX)
        with engine.update_entries() as update:
            rebuild_history(update, list(update.iter_records()))
        assert engine.list_entries(PREFIX) == incremental


def test_random_headers_are_stored_classified_and_forgotten(engine):
    rng, before = random.Random(0), engine.list_entries(PREFIX)
    pieces = [b"\0", b"\xff", b"\t", b'"', b"\\", b" via ", b"=?utf-16?b?ANg=?=", b"xn--", b"a.b"]
    template = build_mail("N# <u#@#.example>", fields="List-Id: <#>\nReferences: <#>\n", link="#")
    raws = [re.sub(b"#", lambda _: b"".join(rng.choices(pieces, k=2)), template) for _ in range(60)]
    engine.learn_many([(raw, "ham") for raw in raws])
    assert not any(verdict.parse_error for verdict in engine.classify_many(raws))
    engine.forget(*raws)
    assert engine.list_entries(PREFIX) == before


def test_an_import_into_redis_rebuilds_the_history(engine, tmp_path):
    train(engine, "ham", 3, fields=BULK, link="pinebooks.example")
    report(engine, 2, fields=BULK)
    engine.record_sent([("to", "ann@example.net")])
    backup = tmp_path / "backup.jsonl"
    backup.write_bytes(run_command("model", "export", "--model", engine.location).stdout)
    with (
        redis_server() as port,
        FilterEngine(f"redis://127.0.0.1:{port}", config=engine.config) as imported,
    ):
        run_command("model", "import", "--model", imported.location, backup)
        assert classify(imported, fields=BULK) == ("spam", "reported-sender")
        assert imported.list_entries(PREFIX) == engine.list_entries(PREFIX)
        assert imported.list_entries("sent:") == {"sent:to:ann@example.net": b"1"}
