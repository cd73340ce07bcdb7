from spamfilter.config import TokenChoices
from spamfilter.mail.parse import parse_message
from spamfilter.tokens.settings import resolve_settings
from spamfilter.tokens.tokenizer import Tokenizer

HEADER = b"From: Sender <sender@example.org>\nSubject: Note\nMessage-ID: <1@example.org>\n"
HTML = HEADER + b"Content-Type: text/html; charset=utf-8\n\n"
PLAIN = HEADER + b"Content-Type: text/plain; charset=utf-8\n\n"


def extract_tokens(raw, **choices):
    return Tokenizer(resolve_settings(TokenChoices(**choices)))(parse_message(raw))
