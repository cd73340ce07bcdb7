"""Reports that count for the other users of a server."""

import time

import pytest

from spamfilter.policy.campaigns import CAMPAIGN_SECONDS
from tests.model.helpers import generate_separable_texts
from tests.policy.helpers import SHOP, classify, report, train

(TEXT,) = generate_separable_texts("ham", 1, seed=7)
CAMPAIGN = "spam", "campaign"


@pytest.fixture
def open_server(open_engine, tmp_path):
    return lambda **settings: open_engine(user_models=str(tmp_path / "users"), **settings)


def classify_copy(engine, sender="b@other.example", **options):
    return classify(engine, sender, f"Dear Eve, {TEXT} code kq81", **options)


def test_a_quorum_of_distinct_users_makes_near_copies_spam(open_server, monkeypatch):
    server = open_server(campaign_quorum=2)
    ann, bob, eve = map(server.for_user, ("ann", "bob", "eve"))
    report(ann, 2, text=f"Dear Ann, {TEXT}")
    assert classify_copy(eve)[0] == "ham"
    (raw,) = report(bob, 1, text=f"Dear Bob, {TEXT}")
    assert classify_copy(eve) == classify_copy(server) == CAMPAIGN
    assert classify(eve, "b@other.example")[0] == "ham"
    with monkeypatch.context() as patch:
        later = time.time() + CAMPAIGN_SECONDS + 1
        patch.setattr(time, "time", lambda: later)
        assert classify_copy(eve)[0] == "ham"
    bob.forget(raw)
    assert classify_copy(eve)[0] == "ham"


def test_a_campaign_yields_to_history_authentication_and_a_rescue(open_server):
    server = open_server(campaign_quorum=2)
    ann, bob, eve = map(server.for_user, ("ann", "bob", "eve"))
    for user in (ann, bob):
        report(user, 1, text=TEXT, result="fail")
    assert classify_copy(eve, SHOP)[0] == "ham"
    train(eve, "ham", 1, "known@example.net", result=None)
    assert classify_copy(eve, "known@example.net", result=None)[0] == "ham"
    assert classify_copy(eve, result="fail") == CAMPAIGN
    train(eve, "ham", 1, "b@other.example", TEXT, result="fail", correction=True)
    assert classify_copy(eve, result="fail")[0] == "ham"


@pytest.mark.parametrize(("rescued_result", "label"), [("fail", "ham"), ("pass", "spam")])
def test_a_rescue_covers_copies_from_other_senders(open_server, rescued_result, label):
    server = open_server(campaign_quorum=1)
    ann, bob, eve = map(server.for_user, ("ann", "bob", "eve"))
    report(ann, 1, text=TEXT, result="fail")
    (raw,) = train(eve, "ham", 1, "a@first.example", TEXT, result=rescued_result, correction=True)
    assert classify_copy(eve, result="fail")[0] == label
    assert classify_copy(bob, result="fail") == CAMPAIGN
    eve.forget(raw)
    assert classify_copy(eve, result="fail") == CAMPAIGN


def test_by_default_feedback_does_not_change_the_shared_model(open_server):
    server = open_server()
    before = server.info()
    for user in ("ann", "bob", "lee"):
        report(server.for_user(user), 1, text=TEXT)
    assert server.info() == before
