"""Text from mail or the system, made safe to display."""


def sanitize_text(text: str) -> str:
    """Replace control, bidi and line-break characters, which could drive a terminal or a page."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


def decode_surrogates(text: str) -> str:
    """Decode as UTF-8 the bytes in `text` that the locale could not, as happens under cron."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
