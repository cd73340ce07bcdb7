"""A Naive Bayes spam filter for people who run their own mail."""

from spamfilter.errors import SpamfilterError
from spamfilter.verdict import Verdict

# Commands that read no mail do not load the parser.
lazy from spamfilter.api import SpamFilter

__version__ = "0.3.0"
__all__ = ["SpamFilter", "SpamfilterError", "Verdict"]
