"""What every store promises."""

import json
import random
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from spamfilter.config import TokenChoices
from spamfilter.engine import FilterEngine
from spamfilter.errors import NoModelError
from spamfilter.model.records import Record, compress_tokens
from spamfilter.model.state import State
from spamfilter.model.stores import open_store
from spamfilter.tokens.settings import resolve_settings
from tests.conftest import CORPORA, PROGRAM, run_command

STATE = State(resolve_settings(TokenChoices()))
EDGE_CASE_TOKENS = ["a", "Ä", "发票", "nul:\0x", "nul:\0y", "'\";--", "007", "1e3", "state"]
PREFIXES = ["a:", "a:é", "*:", "[a]:"]


@pytest.fixture
def store(location):
    with closing(open_store(location)) as opened:
        yield opened


def test_an_empty_store_names_the_command_to_run(store):
    with pytest.raises(NoModelError, match="spamfilter train"):
        store.read(())


def test_counts_and_state_round_trip(store):
    counts = {token: (n, 2**40) for n, token in enumerate(EDGE_CASE_TOKENS)}
    with store.update() as update:
        assert update.get_state() is None
        update.set_counts(counts)
        update.save(STATE)
    assert store.read(None) == (STATE, counts, {})
    assert store.read([*EDGE_CASE_TOKENS, "absent"]) == (STATE, counts, {})
    assert store.read(()) == (STATE, {}, {})


def test_a_failed_update_changes_nothing_and_is_never_seen(store, location):
    with store.update() as update:
        update.set_counts({"a": (1, 0)})
        update.save(STATE)
    with pytest.raises(ZeroDivisionError), store.update() as update:
        update.clear_counts()
        update.set_counts({"b": (0, 1)})
        update.append([Record(b"x" * 16, 0, b"b")])
        update.save(STATE._replace(message_counts=(9, 9)))
        with closing(open_store(location)) as reader:
            assert reader.read(None) == (STATE, {"a": (1, 0)}, {})
        raise ZeroDivisionError
    assert store.read(None) == (STATE, {"a": (1, 0)}, {})
    with store.update() as update:
        assert list(update.iter_records()) == []


@pytest.mark.parametrize("seed", range(5))
def test_random_updates_match_two_dictionaries(store, seed):
    rng = random.Random(seed)
    records, counts, entries = {}, {}, {}
    identities = [bytes([n]) * 16 for n in range(20)]
    for _ in range(8):
        with store.update() as update:
            for _ in range(12):
                identity, token = rng.choice(identities), rng.choice(EDGE_CASE_TOKENS)
                if identity not in records:
                    records[identity] = Record(
                        identity,
                        rng.randrange(2),
                        compress_tokens((token.encode(), b"b")),
                        sender=2**32 - 1,
                    )
                    update.append([records[identity]])
                elif rng.random() < 0.5:
                    del records[identity]
                    update.remove([identity])
                else:
                    flags = {
                        name: rng.random() < 0.3 for name in ("corrected", "excluded", "recent")
                    }
                    weights = rng.randrange(2), rng.randrange(3)
                    changes = {"class_index": rng.randrange(2), "weights": weights, **flags}
                    records[identity] = records[identity]._replace(**changes)
                    update.update_records([records[identity]])
                if rng.random() < 0.05:
                    counts.clear()
                    update.clear_counts()
                counts[token] = (rng.randrange(2), rng.randrange(2))
                update.set_counts({token: counts[token]})
                counts = {token: pair for token, pair in counts.items() if any(pair)}
                entries[key := f"{rng.choice(PREFIXES)}{token}"] = rng.choice(
                    [None, rng.randbytes(3)]
                )
                update.set_entries({key: entries[key]})
                if rng.random() < 0.1:
                    update.clear_entries(prefix := rng.choice(PREFIXES))
                    entries = {k: v for k, v in entries.items() if not k.startswith(prefix)}
                entries = {k: value for k, value in entries.items() if value}
                assert update.get_entries([key, *entries]) == update.list_entries("") == entries
                assert update.get_counts(EDGE_CASE_TOKENS) == counts
                assert update.find(identities) == records
                assert list(update.iter_records()) == list(records.values())
                assert update.get_excluded_identities() == {
                    key for key in records if records[key].excluded
                }
                assert (
                    update.get_oldest(1, 2)
                    == [r for r in records.values() if r.class_index == 1][:2]
                )
            state = STATE._replace(message_counts=(len(records), 0))
            update.save(state)
        assert store.read_all() == ((state, counts, entries), list(records.values()))
        assert store.find(identities) == records
        assert store.read((), [*entries, "absent"]).entries == entries
        for prefix in PREFIXES:
            assert store.list_entries(prefix).keys() == {k for k in entries if k.startswith(prefix)}


def read_scores(location):
    output = run_command(
        "classify", "--format", "jsonl", "--model", location, CORPORA / "new"
    ).stdout
    return [json.loads(line)["score"] for line in output.splitlines()]


def test_every_store_gives_the_same_scores(location, trained_once):
    run_command("train", "--model", location, CORPORA / "sample")
    assert read_scores(location) == read_scores(trained_once)


def test_export_and_import_move_a_model_either_way(location, trained_once, tmp_path):
    exported = run_command("model", "export", "--model", trained_once).stdout
    run_command("model", "import", "--model", location, stdin=exported)
    again = run_command("model", "export", "--model", location).stdout
    run_command("model", "import", "--model", tmp_path / "back.db", stdin=again)
    assert again.splitlines()[1:] == exported.splitlines()[1:]
    assert read_scores(location) == read_scores(tmp_path / "back.db") == read_scores(trained_once)


def test_a_killed_training_leaves_the_model_as_it_was(location):
    run_command("train", "--model", location, CORPORA / "sample")
    before = read_scores(location)
    script = """if True:
        import os, sys
        from spamfilter.engine import FilterEngine
        def examples():
            yield from ((f"text number {n}", "spam") for n in range(3000))
            os.kill(os.getpid(), 9)
        FilterEngine(sys.argv[1]).learn_many(examples())"""
    assert subprocess.run([sys.executable, "-c", script, location]).returncode == -signal.SIGKILL
    assert read_scores(location) == before


def test_fifty_trainers_and_classifiers_at_once_lose_no_update(location, tmp_path):
    run_command("train", "--model", location, CORPORA / "sample")
    with FilterEngine(location) as spam_filter:
        before = spam_filter.info().spam
    processes = []
    for number in range(50):
        path = tmp_path / f"{number}.eml"
        path.write_text(f"Subject: offer {number}\n\nbuy item{number} now\n")
        command = ["train", "--spam"] if number % 2 else ["classify"]
        arguments = [PROGRAM, *command, path, "--model", location]
        processes.append(
            subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        )
    assert [(process.communicate()[1], process.returncode) for process in processes] == [
        (b"", 0)
    ] * 50
    with FilterEngine(location) as spam_filter:
        assert spam_filter.info().spam == before + 25
    # Importing checks that the counts are those of the stored messages.
    exported = run_command("model", "export", "--model", location).stdout
    run_command("model", "import", "--model", tmp_path / "copy.db", stdin=exported)
