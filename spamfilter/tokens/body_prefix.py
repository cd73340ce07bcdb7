"""The part of a text that is tokenized: its start, without the padding that spammers add."""

from spamfilter.mail.limits import BODY_PREFIX_WORDS
from spamfilter.mail.message import remove_fillers
from spamfilter.tokens.disguises import may_be_disguised, remove_disguises
from spamfilter.tokens.words import SPACED_BYTES, normalize_text

MAX_SUBJECT_CHARACTERS = 200
# In UTF-8, as wide characters each carry more information.
MAX_PREFIX_BYTES = 1300
# How far to search for that much at first, and then if that was mostly blank or invisible.
FIRST_SEARCH_CHARACTERS = 2500
MAX_SEARCHED_CHARACTERS = 40_000
# Nobody writes this many words without punctuation. A few are kept, as the text runs into them.
MIN_PADDING_WORDS = 40
KEPT_PADDING_WORDS = 8

_PUNCTUATION_MASK = bytes(
    byte > 127 or not (chr(byte).isalnum() or chr(byte) in " _'-") for byte in range(256)
)
# As _PUNCTUATION_MASK writes it. With the leading 1, most positions fail at the first byte.
_UNPUNCTUATED_RUN = b"\1" + bytes(5 * MIN_PADDING_WORDS)


def extract_visible_text(subject: str, body: str) -> tuple[str, bytes, list[str]]:
    """Return the normalized subject, the body's prefix, and tokens for the disguises removed."""
    subject, body = subject.replace("\n", " "), body[:MAX_SEARCHED_CHARACTERS]
    prefix = _truncate_body(body)
    tokens: list[str] = []
    if may_be_disguised(b"%b\n%b" % (subject.encode(), prefix)):
        # A disguised word is longer, so the limits must apply to the text without disguises.
        text, tokens = remove_disguises(f"{subject}\n{body}")
        subject, _, body = text.partition("\n")
        if "disguise:spaced" in tokens:
            # Random letters mixed in make the joined words unique, but these still recur.
            capitals = (word for word in prefix.split() if len(word) == 1 and word.isupper())
            tokens += ["written:" + capital.decode() for capital in capitals]
        prefix = _truncate_body(body)
    return normalize_text(subject[:MAX_SUBJECT_CHARACTERS]), prefix, tokens


def normalize_prefix(prefix: bytes) -> str:
    return normalize_text(_remove_padding(prefix).decode(errors="ignore"))


def _truncate_body(body: str) -> bytes:
    prefix = _join_first_words(body[:FIRST_SEARCH_CHARACTERS])
    if len(prefix) < MAX_PREFIX_BYTES // 2 and len(body) > FIRST_SEARCH_CHARACTERS:
        prefix = _join_first_words(body)
    if prefix.isascii():
        return prefix
    # Each character of a script without spaces makes a token, so half as many bytes suffice.
    return prefix[: MAX_PREFIX_BYTES - len(prefix.translate(None, SPACED_BYTES)) * 3 // 2]


def _join_first_words(text: str) -> bytes:
    if not text.isascii():
        text = remove_fillers(text).replace("\xa0", " ").replace("\u2007", " ")
    words = text.encode().split(None, BODY_PREFIX_WORDS)
    del words[BODY_PREFIX_WORDS:]
    return b" ".join(words)[:MAX_PREFIX_BYTES]


def _remove_padding(text: bytes) -> bytes:
    """Shorten each long run of words that has no punctuation."""
    mask, result, copied, end = b"\1%b\1" % text.translate(_PUNCTUATION_MASK), b"", 0, 0
    while (start := mask.find(_UNPUNCTUATED_RUN, end)) >= 0:
        end = mask.index(1, start + 1) - 1
        if len(words := text[start:end].split()) >= MIN_PADDING_WORDS:
            result += text[copied:start] + b" %b " % b" ".join(words[:KEPT_PADDING_WORDS])
            copied = end
    return result + text[copied:]
