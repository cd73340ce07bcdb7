from spamfilter.config import Config
from spamfilter.model.records import compress_tokens
from spamfilter.policy.diagnostics import (
    FlippedSender,
    count_missing_history,
    find_flipped_senders,
    find_invalid_patterns,
)
from tests.policy.helpers import BULK, LIST, report, train


def find_flipped(engine):
    return find_flipped_senders(engine.store.read_all()[1], engine.load_model(), engine.config)


def test_a_sender_that_reports_have_blocked_is_flipped(engine):
    train(engine, "ham", 10, fields=BULK)
    assert find_flipped(engine) == []
    report(engine, 2, fields=BULK)
    assert find_flipped(engine) == [FlippedSender("orders@pinebooks.example", 10, 10, 2)]


def test_a_list_whose_ham_scores_as_spam_is_flipped(engine):
    train(engine, "ham", 4, text="spam", fields=LIST, correction=True)
    assert find_flipped(engine) == [FlippedSender("plots.lists.example", 4, 4, 0)]


def test_missing_history_is_counted(engine):
    records = engine.store.read_all()[1]
    old = records[0]._replace(compressed_tokens=compress_tokens(records[0].decompress_tokens()))
    assert count_missing_history([*records, old]) == 1


def test_invalid_patterns_are_named():
    (error,) = find_invalid_patterns(Config(allow=("*.example.net",), block=("a..example",)))
    assert "a..example" in error
