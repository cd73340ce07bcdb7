"""Limits on the cost of parsing one message. docs/limits.md lists them."""

# A verdict depends only on this prefix of a message, so readers need load no more.
SCORED_BYTES = 4 * 1024 * 1024
HEADER_BYTES = 128 * 1024
TEXT_BYTES = 256 * 1024
LINE_CHARACTERS = 1000
# Reading further into a body costs time, and lets padding count.
BODY_PREFIX_WORDS = 220

MAX_PARTS = 200
MAX_MULTIPART_DEPTH = 16
MAX_ATTACHED_DEPTH = 4
MAX_HEADER_ENCODED_WORDS = 150
MAX_PART_ENCODED_WORDS = 30

# For the first HTML part. It is halved for each later one.
MAX_HTML_TAGS = 4000
MAX_HTML_ATTRIBUTES = 32
MAX_LINKS = 200

MAX_CONTAINERS = 3
MAX_DOCUMENT_BYTES = 1024 * 1024
CONTAINER_CPU_SECONDS = 0.5
