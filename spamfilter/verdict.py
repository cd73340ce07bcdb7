"""Labels, thresholds and the result of classifying a message."""

from enum import StrEnum
from typing import Literal, NamedTuple

Label = Literal["ham", "spam"]
LABELS: tuple[Label, Label] = ("ham", "spam")
Outcome = Literal["ham", "unsure", "spam"]
UNTRAINED = "too little training"


class ReasonCode(StrEnum):
    """What decided a verdict's label."""

    SCORE = "score"
    UNTRAINED = "untrained"
    CORRECTION = "correction"
    GTUBE = "gtube"
    ALLOW_LIST = "allow-list"
    BLOCK_LIST = "block-list"
    # The delivery context, which only the interface knows.
    RESCUED = "rescued"
    ANSWERED = "answered"
    FLAGGED = "flagged"
    NOT_JUNK = "not-junk"
    OUTBOUND = "outbound"
    LOCAL_SENDER = "local-sender"
    # Sent mail.
    BOUNCE = "bounce"
    CORRESPONDENT = "correspondent"
    REPLY = "reply"
    # Sender history.
    REPORTED_SENDER = "reported-sender"
    KNOWN_SENDER = "known-sender"
    FORWARDED = "forwarded"
    FORGED_SENDER = "forged-sender"
    LOOKALIKE = "lookalike"
    # Other users' feedback.
    CAMPAIGN = "campaign"


SCORE_CODES = (ReasonCode.SCORE, ReasonCode.UNTRAINED)
_EXPLICIT_CODES = (ReasonCode.CORRECTION, ReasonCode.GTUBE, ReasonCode.BLOCK_LIST)
_TRUSTED_CODES = (
    ReasonCode.ALLOW_LIST,
    ReasonCode.LOCAL_SENDER,
    ReasonCode.BOUNCE,
    ReasonCode.CORRESPONDENT,
    ReasonCode.REPLY,
)


class Cutoffs(NamedTuple):
    """Probabilities of spam: ham below `ham`, spam from `spam` up, and unsure between."""

    ham: float = 0.5
    spam: float = 0.99

    def get_label(self, probability: float) -> Outcome:
        if probability >= self.spam:
            return "spam"
        return "ham" if probability < self.ham else "unsure"


class StoredLabel(NamedTuple):
    """The label under which a model stores a message.

    A `corrected` label was given explicitly. An `excluded` one looks wrong, and is not counted.
    """

    label: Label
    corrected: bool = False
    excluded: bool = False


class Verdict(NamedTuple):
    """`score` is the log-odds of spam, and `probability` its sigmoid.

    `reason_code` identifies what decided the label. `reason` describes it in a sentence, and is
    empty if the score did.
    """

    label: Outcome
    probability: float
    score: float
    sender: str = ""
    subject: str = ""
    reason: str = ""
    reason_code: ReasonCode = ReasonCode.SCORE
    # Why only the header and raw text were read, or "".
    parse_error: str = ""

    @property
    def is_spam(self) -> bool:
        return self.label == "spam"

    @property
    def is_untrained(self) -> bool:
        """Whether the verdict is unsure only because the model has learned too little."""
        return self.reason_code is ReasonCode.UNTRAINED

    @property
    def is_overridden(self) -> bool:
        """Whether a rule decided the label, rather than the score."""
        return self.reason_code not in SCORE_CODES

    @property
    def is_trusted(self) -> bool:
        """Whether the message is ham at any score because of who sent it."""
        return self.reason_code in _TRUSTED_CODES

    def should_reject(self, reject_above: float | None) -> bool:
        """Return whether a mail server may reject the message, given the setting `reject_above`."""
        if reject_above is None or not self.is_spam:
            return False
        return self.reason_code in _EXPLICIT_CODES or self.probability >= reject_above
