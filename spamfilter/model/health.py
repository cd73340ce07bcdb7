"""Whether a stored model is consistent, and whether it still catches spam."""

from spamfilter.learners.bayes import sigmoid
from spamfilter.model.counting import recompute_counts
from spamfilter.model.counts import SPAM
from spamfilter.model.records import Record
from spamfilter.model.scoring import Model
from spamfilter.model.state import FORMAT_VERSION
from spamfilter.model.stores.base import Snapshot, create_corrupt_error
from spamfilter.verdict import Cutoffs

LATEST_SPAM_COUNT = 300


def check_snapshot(snapshot: Snapshot, records: list[Record], name: str, cutoffs: Cutoffs) -> float:
    """Return the fraction of its latest spam that the model catches, or raise ModelError."""
    model = Model(*recompute_counts(snapshot.state, records))
    # A read-only model in an earlier format is migrated from its messages, ignoring its counts.
    if snapshot.state.format_version == FORMAT_VERSION and Model(*snapshot).table != model.table:
        raise create_corrupt_error(name, "its counts do not match its stored messages")
    spam = [record for record in records if record.class_index == SPAM][-LATEST_SPAM_COUNT:]
    caught_count = sum(sigmoid(model.score(r.decompress_tokens())) >= cutoffs.spam for r in spam)
    return caught_count / max(len(spam), 1)
