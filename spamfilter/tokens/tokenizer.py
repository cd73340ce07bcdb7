"""All of a message's tokens, under one model's settings. No token contains whitespace."""

import functools
from collections.abc import Collection, Iterable, Sequence
from itertools import filterfalse

from spamfilter.mail.message import Message
from spamfilter.tokens.body_prefix import extract_visible_text, normalize_prefix
from spamfilter.tokens.headers import extract_header_tokens, get_address_domain
from spamfilter.tokens.lemmas import get_lemmatizer
from spamfilter.tokens.lines import TokenGroups, TokenLine, join_tokens, split_tokens
from spamfilter.tokens.links import extract_attachment_tokens, extract_link_tokens
from spamfilter.tokens.settings import TokenSettings
from spamfilter.tokens.style import extract_body_style, extract_subject_style
from spamfilter.tokens.words import extract_words, split_words

# Incremented when the same message gets other tokens.
VERSION = 3
# The token prefixes that each version introduced.
NEW_TOKEN_PREFIXES: dict[int, tuple[str, ...]] = {2: (), 3: ("disguise:", "limit:", "redirector:")}


class Tokenizer:
    def __init__(self, settings: TokenSettings) -> None:
        self.settings = settings
        self._stop_words = frozenset(settings.stop_words)
        self._lemmatize = get_lemmatizer(settings.language) if settings.lemmas else iter

    def __call__(self, message: Message) -> Collection[str]:
        """Return every occurrence of a word for the textbook model, or else each token once."""
        tokens = split_tokens(b" ".join(self.extract_groups([message])[0]))
        return tokens if self.settings.textbook else set(tokens)

    def extract_groups(self, messages: Sequence[Message]) -> list[TokenGroups]:
        """Return each message's tokens: those of the text and of the header, which are disjoint.

        The textbook model has only text tokens, with every occurrence of a word.
        """
        if self.settings.textbook:
            texts = ("\n".join([message.subject, *message.texts]) for message in messages)
            return [(join_tokens(self._extract_lemmas(extract_words(text))), b"") for text in texts]
        # One stage at a time for all messages keeps its code and tables in the CPU's cache.
        contents = [message.body_prefix for message in messages]
        visible = [
            extract_visible_text(message.subject, "\n".join(content.texts))
            for message, content in zip(messages, contents, strict=True)
        ]
        bodies = [self._tokenize_prefix(prefix) for _, prefix, _ in visible]
        text_groups = list(map(self._collect_text_tokens, messages, visible, bodies))
        return list(zip(text_groups, map(extract_header_tokens, messages), strict=True))

    def _collect_text_tokens(
        self, message: Message, visible: tuple[str, bytes, list[str]], body_tokens: str
    ) -> TokenLine:
        content, (subject, _, disguises) = message.body_prefix, visible
        words = set(self._extract_lemmas(split_words(subject)))
        tokens = {
            *["subject:" + word for word in words],
            # Only these can be among the body's tokens too.
            *[token for token in (*words, *disguises) if f" {token} " not in body_tokens],
            *extract_subject_style(subject),
            *extract_link_tokens(content, get_address_domain(message.get_header("from"))),
            *extract_attachment_tokens(content),
        }
        if content.has_hidden_text:
            tokens.add("html:hidden-parts")
        return (body_tokens + " ".join(tokens)).encode().strip()

    # A campaign sends one body many times, under different headers.
    @functools.lru_cache(maxsize=512)  # noqa: B019
    def _tokenize_prefix(self, prefix: bytes) -> str:
        """Return the distinct tokens, with a space on each side of each."""
        body = normalize_prefix(prefix)
        tokens = {*self._extract_lemmas(split_words(body)), *extract_body_style(body)}
        return f" {' '.join(tokens)} "

    def _extract_lemmas(self, words: list[str]) -> Iterable[str]:
        # Stop-words are removed first: their lemmas are no better evidence than they are.
        return self._lemmatize(list(filterfalse(self._stop_words.__contains__, words)))


def is_word(token: str) -> bool:
    return ":" not in token
