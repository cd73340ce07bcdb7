"""Remove the syntax that a reader of plain text or of an invitation is not shown, or would skip."""

import re

_SOFT_BREAK = r"(?<!\n--) \r?\n>* ?"
# Only lines in the format of the data are removed, so that a first line cannot hide real text.
_ARMOUR = (
    r"(-----BEGIN [A-Z0-9 ,/]{1,40}-----)[ \t\r]*+\n"
    r"(?:[> ]*+(?:Version|Comment|Hash|Charset|MessageID): .{0,80}+\n){0,5}+"
    r"(?:[> ]*+(?:[A-Za-z0-9+/=]{40,}+)?[ \t\r]*+\n)*+"
    r"(?:(?:[> ]*+[A-Za-z0-9+/=]++[ \t\r]*+\n){1,2}(?=[> ]*+-----END ))?"
)
_UUENCODED_START = r"begin(?:-base64)? [0-7]{3,4} "
_UUENCODED = (
    _UUENCODED_START + r"(.{1,200}+)\n(?:\r?\n)?"
    r"(?:[> ]*+(?:M[ -`]{58,62}+|[A-Za-z0-9+/]{60,76}+)\r?\n)++"
    r"(?:(?:(?:[ -`]{0,64}+|[> ]*+[A-Za-z0-9+/=]{1,76}+)\r?\n){0,3}?[> ]*+(?:end|====)(?!\S))?"
)
_FOLD = r"\r?\n[ \t]"
_PROPERTY = r'(?im)^(?:%s)(?:;(?:[^":\n]|"[^"\n]*+")*+)?:(.*)'


def extract_plain_text(text: str, content_type: str = "") -> tuple[str, list[str]]:
    """Return `text` without encoded data, and the names of the uuencoded files that it had."""
    if ";" in content_type and "delsp" in (parameters := content_type.lower()):
        parameters = "".join(parameters.replace('"', "").split())
        # A space before a line end then marks a break inside a word (RFC 3676).
        if "format=flowed" in parameters and "delsp=yes" in parameters:
            text = re.sub(_SOFT_BREAK, "", text)
    if "-----BEGIN " in text:
        text = re.sub(_ARMOUR, r"\1\n", text)
    if "begin" not in text or not re.search(_UUENCODED_START, text):
        return text, []
    pieces = re.split(_UUENCODED, text)
    return " ".join(pieces[::2]), [name.strip() for name in pieces[1::2]]


def extract_event(calendar: str) -> tuple[str, list[str]]:
    """Return the titles, descriptions and locations in an iCalendar file, and its URLs."""
    calendar = re.sub(_FOLD, "", calendar)
    text = "\n".join(re.findall(_PROPERTY % "summary|description|location", calendar))
    urls = re.findall(_PROPERTY % "url|attach|conference", calendar)
    text = re.sub(r"\\[nN]", "\n", text).replace("\\", "")
    return text, [url.strip().replace("\\", "") for url in urls]
