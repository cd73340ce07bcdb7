"""Seeded, model-written texts whose classes overlap, so that a filter makes some mistakes."""

import random

from spamfilter.engine import FilterEngine
from spamfilter.model.counting import recompute_counts
from spamfilter.model.state import State


def generate_texts(label, count, seed=0):
    rng = random.Random(f"{label}{seed}")
    centre = 180 if label == "ham" else 220
    return [", ".join(f"w{round(rng.gauss(centre, 60))}" for _ in range(30)) for _ in range(count)]


def generate_examples(count, seed=0):
    return [
        (text, label) for label in ("ham", "spam") for text in generate_texts(label, count, seed)
    ]


def compute_scores(spam_filter):
    return [
        v.score
        for v in spam_filter.classify_many(text for text, _ in generate_examples(50, seed=99))
    ]


def check_counts(spam_filter: FilterEngine) -> State:
    """The counts must be exactly those of the stored messages."""
    (state, counts, entries), records = spam_filter.store.read_all()
    buckets = {key: value for key, value in entries.items() if key.startswith("df:")}
    assert (state, counts, buckets) == recompute_counts(state, records)
    for name, members in {
        "message_counts": records,
        "correction_counts": [record for record in records if record.corrected],
        "excluded_counts": [record for record in records if record.excluded],
    }.items():
        class_indices = [record.class_index for record in members]
        assert getattr(state, name) == (class_indices.count(0), class_indices.count(1))
    assert not any(
        record.excluded and (record.corrected or any(record.weights)) for record in records
    )
    return state


def generate_separable_texts(label, count, seed=0):
    """Texts whose classes are well apart, so that a mislabelled one stands out."""
    rng = random.Random(f"clear{label}{seed}")
    return [
        ", ".join(
            f"{rng.choice([label, label, 'any'])}x{int(2000 ** rng.random())}" for _ in range(60)
        )
        for _ in range(count)
    ]


def generate_separable_examples(ham, spam, seed=0):
    sizes = {"ham": ham, "spam": spam}
    return [
        (text, label)
        for label in sizes
        for text in generate_separable_texts(label, sizes[label], seed)
    ]


def build_mail(text, sender="someone@example.org", number=0):
    return f"From: {sender}\nMessage-ID: <{number}@example.org>\nSubject: news\n\n{text}\n".encode()
