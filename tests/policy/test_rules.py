"""The order of the rules, and which address they apply to."""

import pytest

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.policy.rules import apply_context
from spamfilter.policy.sender import GTUBE
from spamfilter.verdict import ReasonCode
from tests.policy.helpers import build_mail, classify, train


@pytest.mark.parametrize(
    ("sender", "allowed"),
    [
        ("Friend <FRIEND@example.org>", True),
        ("anyone@example.net (A comment)", True),
        ("friend@example.org (Ann (home))", True),
        ('"friend@example.org" <other@x.test>', False),
        ("=?utf-8?q?=3Cfriend=40example=2Eorg=3E?= <other@x.test>", False),
        ("x@x.test (=?utf-8?q?=29_=3Cfriend=40example.org=3E_=28?=)", False),
        ("other@x.test (<friend@example.org>)", False),
        ("other@x.test, friend@example.org", False),
        ("friend@example.org\nfrom: other@x.test", False),
        ("anyone@notexample.net", False),
    ],
)
def test_the_allow_list_matches_only_the_address(open_engine, sender, allowed):
    engine = open_engine(allow=("friend@example.org", "@example.net"))
    verdict = engine.classify(f"From: {sender}\n\nText".encode())
    assert (verdict.reason_code is ReasonCode.ALLOW_LIST) == allowed


def test_a_forged_sender_is_not_allowed(open_engine):
    engine = open_engine(allow=("@example.org",))
    assert classify(engine, "a@example.org", "spam", result="fail") == ("spam", "score")


def test_an_address_outranks_its_domain_on_either_list(open_engine):
    engine = open_engine(
        allow=("good@bad.test", "@good.test"), block=("@bad.test", "bad@good.test")
    )
    senders = ("good@bad.test", "any@bad.test", "bad@good.test", "any@good.test")
    assert [classify(engine, sender)[0] for sender in senders] == ["ham", "spam", "spam", "ham"]


def test_context_outranks_a_correction_then_the_block_list_then_history(open_engine):
    engine = open_engine(block=("pinebooks.example",))
    (rescued,) = train(engine, "ham", 1, correction=True)
    assert engine.classify(rescued).reason_code is ReasonCode.CORRECTION
    blocked = engine.classify(build_mail())
    assert blocked.reason_code is ReasonCode.BLOCK_LIST and blocked.should_reject(0.9999)
    answered = apply_context(blocked, ReasonCode.ANSWERED)
    assert (answered.label, answered.reason) == ("ham", "you answered it")


def test_gtube_is_spam_before_training_suffices():
    with FilterEngine(":memory:", config=Config()) as engine:
        engine.learn("one text", "ham")
        assert engine.classify(f"Subject: test\n\nHello,\n\n{GTUBE}\n".encode()).is_spam
