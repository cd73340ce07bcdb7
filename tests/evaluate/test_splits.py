import itertools

import numpy as np
import pytest

from spamfilter.errors import InputError
from spamfilter.evaluate import splits
from spamfilter.evaluate.sample import parse_arrival_time
from spamfilter.evaluate.splits import choose_method, count_classes
from spamfilter.model.state import MIN_TRAINING_COUNTS
from tests.evaluate.helpers import build_items, create_sample


def create_replay(entries):
    """The method, and the examples in the order of the replay."""
    sample = create_sample(entries)
    method = choose_method(sample, "replay")
    assert (
        min(
            np.subtract(
                count_classes(sample.class_indices[method.splits[0].train]), MIN_TRAINING_COUNTS
            )
        )
        == 0
    )
    for earlier, later in itertools.pairwise(method.splits):
        assert later.train.tolist() == np.concatenate(earlier).tolist()
    order = np.concatenate(method.splits[-1]).tolist()
    assert sorted(order) == list(range(len(entries)))
    return method, [sample.examples[index] for index in order]


def test_folds_are_stratified_and_test_each_message_once():
    sample = create_sample(build_items("ham", 203) + build_items("spam", 71))
    folds = choose_method(sample, None).splits
    assert len(folds) == 10
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(274))
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(274))
        ham, spam = count_classes(sample.class_indices[test])
        assert ham in (20, 21)
        assert spam in (7, 8)


def test_copies_count_once_and_a_message_under_both_labels_not_at_all():
    ham = build_items("ham", 3)
    stored = ham[0]._replace(raw=b"Status: RO\r\n" + ham[0].raw.replace(b"\n", b"\r\n"))
    sample = create_sample([*ham, stored, ham[1]._replace(label="spam")])
    assert (sample.class_indices.tolist(), sample.duplicate_count, sample.conflict_count) == (
        [0, 0],
        2,
        1,
    )


def test_separate_folders_are_merged_by_time():
    entries = build_items("ham", 250, lambda n: 1000 - 4 * n) + build_items(
        "spam", 200, lambda n: 5 * n
    )
    method, order = create_replay(entries)
    assert method.description == choose_method(create_sample(entries), None).description
    assert method.description == "replay in order of arrival"
    times = [example.result.arrival_time for example in order]
    assert times == sorted(times)


def test_a_few_undated_messages_stay_beside_their_neighbours():
    ham = build_items("ham", 100, lambda n: None if n in (0, 40) else 2 * n)
    _, order = create_replay(ham + build_items("spam", 100, lambda n: 2 * n + 1))
    sources = [example.source for example in order]
    assert sources[sources.index("ham/39.eml") + 1] == "ham/40.eml"


def test_a_list_without_dates_keeps_its_own_order():
    entries = build_items("ham", 150, folder="index") + build_items("spam", 150, folder="index")
    entries = [entries[index] for index in np.random.default_rng(0).permutation(300)]
    method, order = create_replay(entries)
    assert method.description == "replay in the order listed"
    assert [example.source for example in order] == [entry.source for entry in entries]


@pytest.mark.parametrize(
    "entries",
    [
        build_items("ham", 100) + build_items("spam", 100),
        build_items("ham", 100, folder="sorted.csv")
        + build_items("spam", 100, folder="sorted.csv"),
        build_items("ham", 100, lambda n: n) + build_items("spam", 100, lambda n: 500 + n),
    ],
    ids=["undated folders", "sorted by label", "from different years"],
)
def test_classes_that_never_mix_are_interleaved(entries):
    method, order = create_replay(entries)
    assert method.description == "replay with ham and spam interleaved"
    assert [example.label for example in order] == ["ham", "spam"] * 100


def test_years_of_ham_with_a_month_of_spam_still_learns_as_it_goes():
    entries = build_items("ham", 1000, lambda n: n) + build_items("spam", 200, lambda n: 800 + n)
    method, _ = create_replay(entries)
    assert method.description == "replay in order of arrival"
    assert len(method.splits) >= splits.BLOCKS


@pytest.mark.parametrize("size", [1000, 200_000])
def test_the_cost_of_a_replay_is_linear(size):
    class_indices = np.random.default_rng(0).integers(2, size=size)
    assert sum(start for start, _ in splits._iter_blocks(class_indices)) < 13 * size


@pytest.mark.parametrize(
    ("header", "time"),
    [
        ("Received: by a; 1 Jan 1971 01:00 +0100\nReceived: by b; 1 Jan 2030 00:00 Z", 31536000),
        ("Received: by a; 1 Jan 1971 00:00 +0000\nDate: 1 Jan 2038 00:00 +0000", 31536000),
        ("Received: by a\nDate: Fri, 1 Jan 1971 00:00:00 +0000", 31536000),
        ("Date: 1 Jan 99999999999999 00:00 +0000", None),
        (f"Date: 1 Jan 2020 {'9' * 400}:00 +0000", None),
        ("Date: soon", None),
    ],
    ids=range(6),
)
def test_arrival_time(header, time):
    assert parse_arrival_time(f"{header}\n".encode()) == time


def test_parts_are_the_folders_where_paths_differ():
    entries = build_items("ham", 90) + build_items("spam", 90)
    parted = [e._replace(source=f"c/part{n % 3}/{e.source}") for n, e in enumerate(entries)]
    tests = [test.tolist() for _, test in choose_method(create_sample(parted), "parts").splits]
    assert tests == [list(range(part, 180, 3)) for part in range(3)]
    with pytest.raises(InputError, match="without the part ham there are 0 ham"):
        choose_method(create_sample(entries), "parts")
    with pytest.raises(InputError, match="found 1"):
        choose_method(create_sample([e._replace(source="one.mbox") for e in entries]), "parts")


@pytest.mark.parametrize(("method", "needed"), [(None, 12), (2, 20), ("replay", 20)])
def test_the_least_mail_that_is_asked_for_suffices(method, needed):
    with pytest.raises(InputError, match=f"too little mail: found 120 ham and .* {needed} spam"):
        choose_method(
            create_sample(build_items("ham", 120) + build_items("spam", needed - 1)), method
        )
    sample = create_sample(build_items("ham", 120) + build_items("spam", needed))
    for train, _ in choose_method(sample, method).splits:
        assert (
            min(np.subtract(count_classes(sample.class_indices[train]), MIN_TRAINING_COUNTS)) >= 0
        )


def test_a_learning_curve_doubles_the_training_and_keeps_the_tests():
    steps = splits.create_learning_curve_splits(
        create_sample(build_items("ham", 240) + build_items("spam", 120))
    )
    assert [len(step[0].train) for step in steps] == [30, 60, 120, 240]
    for step in steps:
        for (train, test), whole in zip(step, steps[-1], strict=True):
            assert test.tolist() == whole.test.tolist()
            assert not set(train) & set(test)
