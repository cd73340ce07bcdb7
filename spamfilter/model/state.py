"""A model's settings, totals and calibration, and their stored JSON form."""

import functools
import json
from typing import Any, NamedTuple

from spamfilter.model.calibration import Calibration
from spamfilter.model.counts import Pair, Totals
from spamfilter.tokens.lines import TokenGroups, TokenLine, join_tokens, split_tokens
from spamfilter.tokens.settings import TokenSettings
from spamfilter.verdict import LABELS, UNTRAINED

FORMAT_VERSION = 3
# Few spam are safe to start from. Little ham is not, as unfamiliar ham then looks like spam.
MIN_TRAINING_COUNTS = (50, 10)
# Above this ratio of spam to ham, the threshold rises enough to warrant a warning.
MAX_CLASS_RATIO = 5


class State(NamedTuple):
    """A model's settings and sums. A `Pair` is of ham, then of spam."""

    settings: TokenSettings
    # Of the text, then of the header.
    totals: tuple[Totals, Totals] = (Totals(), Totals())
    vocabulary: int = 0
    calibration: Calibration = Calibration()
    message_counts: Pair = (0, 0)
    correction_counts: Pair = (0, 0)
    excluded_counts: Pair = (0, 0)
    changed_since_refit: Pair = (0, 0)
    # The commonest words, when the stop-list is drawn from the training mail.
    stop_words: tuple[str, ...] = ()
    # The prefixes of tokens that too many stored messages were tokenized without.
    ignored_prefixes: tuple[str, ...] = ()
    # A model in an earlier format is migrated before it is used.
    format_version: int = FORMAT_VERSION
    # Nanoseconds since 1970. It differs after every change, so readers can tell a stale copy.
    changed_at: int = 0

    @property
    def missing_training(self) -> str:
        """A description of the missing training, or "" if there is enough."""
        missing = [
            f"{minimum - count} more {label}"
            for label, count, minimum in zip(
                LABELS, self.message_counts, MIN_TRAINING_COUNTS, strict=True
            )
            if count < minimum
        ]
        return f"{UNTRAINED}: needs {' and '.join(missing)}" if missing else ""

    @property
    def imbalance(self) -> str:
        """Advice if ham is so scarce that it raises the threshold, or ""."""
        ham, spam = self.message_counts
        if self.settings.textbook or not ham or spam <= MAX_CLASS_RATIO * ham:
            return ""
        return f"{spam:,} spam to {ham:,} ham, so more spam is left unsure: train on more ham"

    def filter_tokens(self, token_groups: TokenGroups) -> TokenGroups:
        """Return `token_groups` without the stop-words and the ignored prefixes."""
        if not (self.stop_words or self.ignored_prefixes):
            return token_groups
        text, header = map(self._filter_group, token_groups)
        return text, header

    def _filter_group(self, line: TokenLine) -> TokenLine:
        words, prefixes = frozenset(self.stop_words), self.ignored_prefixes
        # Few messages have such a prefix, and one search is far quicker than a test of each token.
        if not words and not any(prefix.encode() in line for prefix in prefixes):
            return line
        return join_tokens(
            token
            for token in split_tokens(line)
            if not (token in words or token.startswith(prefixes))
        )


# The stored JSON key of each field. Fields may be renamed; keys may not.
_SETTINGS_KEYS = {
    "textbook": "textbook",
    "lemmas": "lemmas",
    "language": "language",
    "stop_list": "stop_list",
    "stop_words": "stop_words",
}
_TOTALS_KEYS = {"messages": "messages", "tokens": "tokens"}
_CALIBRATION_KEYS = {
    "slope": "slope",
    "intercept": "intercept",
    "header_trust": "header_trust",
    "exclusion_margins": "doubt_margins",
    "threshold": "threshold",
    "known_fraction": "known_fraction",
    "novelty_weight": "novelty_weight",
}
_STATE_KEYS = {
    "settings": "settings",
    "totals": "totals",
    "vocabulary": "vocabulary",
    "calibration": "calibration",
    "message_counts": "kept",
    "correction_counts": "corrected",
    "excluded_counts": "doubted",
    "changed_since_refit": "changed_since_refit",
    "stop_words": "uncounted",
    "ignored_prefixes": "uncounted_kinds",
    "format_version": "format_version",
    "changed_at": "changed_at",
}


def state_to_json(state: State) -> str:
    nested = {
        "settings": _encode_fields(state.settings, _SETTINGS_KEYS),
        "totals": [_encode_fields(totals, _TOTALS_KEYS) for totals in state.totals],
        "calibration": _encode_fields(state.calibration, _CALIBRATION_KEYS),
    }
    return json.dumps(_encode_fields(state, _STATE_KEYS) | nested)


# A server reads the same state for message after message.
@functools.lru_cache(maxsize=64)
def state_from_json(text: str | bytes) -> State:
    """Read any format. Anything else is a ValueError."""
    try:
        stored = json.loads(text, object_hook=_convert_lists_to_tuples)
        if isinstance(stored["totals"], dict):
            stored |= _convert_format_1(stored)
        stored.setdefault("format_version", 1 if stored.get("one_witness") else 2)
        nested = {
            "settings": TokenSettings(**_decode_fields(stored["settings"], _SETTINGS_KEYS)),
            "totals": tuple(Totals(**_decode_fields(t, _TOTALS_KEYS)) for t in stored["totals"]),
            "calibration": Calibration(**_decode_fields(stored["calibration"], _CALIBRATION_KEYS)),
        }
        return State(**_decode_fields(stored | nested, _STATE_KEYS))
    except (TypeError, KeyError) as error:
        raise ValueError("not a model's state") from error


def _encode_fields(value: NamedTuple, keys: dict[str, str]) -> dict[str, Any]:
    return {keys[field]: item for field, item in value._asdict().items()}


def _decode_fields(stored: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
    return {field: stored[key] for field, key in keys.items() if key in stored}


def _convert_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    totals = fields["totals"]
    return {"vocabulary": totals.pop("vocabulary"), "totals": (totals, {}), "format_version": 1}


def _convert_lists_to_tuples(fields: dict[str, object]) -> dict[str, object]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
