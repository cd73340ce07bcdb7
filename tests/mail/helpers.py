"""Builders of MIME entities."""

import base64
import zlib

from spamfilter.mail.parse import parse_message
from spamfilter.tokens.words import extract_words

HEAD = b"From: ann@example.org\nSubject: Note\n"
DECOY = b"The heron, again. " * 100
LONG = b"The walrus, again. " * 20


def build_part(media_type, content, fields=""):
    head = f"Content-Type: {media_type}\n{fields}Content-Transfer-Encoding: base64\n\n"
    return head.encode() + base64.encodebytes(content)


def build_multipart(kind, *parts):
    boundary = b"b%d" % zlib.crc32(b"".join(parts))
    body = b"".join(b"--%b\n%b\n" % (boundary, entity) for entity in parts)
    head = b"Content-Type: multipart/%b; boundary=%b\n\n" % (kind.encode(), boundary)
    return head + body + b"--%b--\n" % boundary


def read_words(entity):
    return extract_words(" ".join(parse_message(HEAD + entity).body_prefix.texts))


PAGE = build_part("text/html", b"<p>walrus</p>")
PLAIN_DECOY = build_part("text/plain", DECOY)
FILE = "Content-Disposition: attachment\n"
