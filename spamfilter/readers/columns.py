"""Which columns of a table of texts hold the text, the label and the id."""

from typing import NamedTuple

from spamfilter.errors import InputError
from spamfilter.mailboxes.folder_roles import normalize_name
from spamfilter.verdict import Label

_WORDS: dict[str, Label] = {
    **dict.fromkeys(("spam", "junk"), "spam"),
    **dict.fromkeys(("ham", "legit", "legitimate", "good", "normal", "not junk"), "ham"),
    **dict.fromkeys(("not spam", "notspam", "non spam", "nonspam", "no spam", "nospam"), "ham"),
}
# Answers to "is it spam?", unless the column's name asks the opposite.
_ANSWERS: dict[str, Label] = {
    **dict.fromkeys(("1", "1.0", "1,0", "yes", "y", "true"), "spam"),
    **dict.fromkeys(("0", "0.0", "0,0", "no", "n", "false"), "ham"),
}
_ASKS_IF_HAM = ("ham", "is ham", "isham", "legit", "is legit", "not spam")
_LABEL_NAMES = (
    *_ASKS_IF_HAM,
    *("label", "labels", "label num", "class", "category", "target", "type", "v1", "y"),
    *("spam", "is spam", "isspam", "junk", "is junk", "spam/ham", "ham/spam", "spam or not"),
)
_TEXT_NAMES = (
    *("text", "body", "message", "message body", "email text", "content", "sms", "msg", "v2"),
    *("texts", "messages", "nachricht", "texte", "texto", "mensaje", "email", "mail"),
    *("comment", "comment text"),
)
_ID_NAMES = ("id", "message id", "comment id", "text id", "uuid")


class Columns(NamedTuple):
    """Each column is an index. `label_map` maps each cell value to a label."""

    text: int
    # If the cells after the text are the rest of it, the separator that split it, unquoted.
    rejoin_separator: str | None
    subject: int | None
    label: int | None
    id: int | None
    label_map: dict[str, Label]
    has_header: bool

    def get_text(self, cells: list[str]) -> str:
        text = _get_cell(cells, self.text)
        if self.rejoin_separator:
            text = f"{self.rejoin_separator} ".join(filter(None, cells[self.text :]))
        subject = _get_cell(cells, self.subject)
        return f"{subject}\n\n{text}" if subject else text

    def get_label(self, cells: list[str]) -> tuple[str, Label | None]:
        """The label as it is written, and what it means."""
        value = _get_cell(cells, self.label)
        return value, self.label_map.get(_normalize_cell(value))

    def get_id(self, cells: list[str]) -> str | None:
        return None if self.id is None else _get_cell(cells, self.id)


def find_columns(sample_rows: list[list[str]], separator: str | None) -> Columns:
    """Decide by the first rows. Without a separator, as in JSON, the first is surely a header."""
    names = list(map(_normalize_cell, sample_rows[0]))
    while len(names) > 1 and not names[-1]:
        names.pop()
    body = sample_rows[1:] or sample_rows
    label, label_map = _find_label_column(names, body)
    if separator is None:
        has_header = True
    elif label is None:
        known = (*_TEXT_NAMES, *_LABEL_NAMES, *_ID_NAMES, "subject")
        has_header = any(name in known for name in names)
    else:
        names_a_text = any(name in _TEXT_NAMES for name in names)
        is_named = names_a_text and names[label] in _LABEL_NAMES
        has_header = is_named or names[label] not in label_map
    key = next((names.index(name) for name in _ID_NAMES if has_header and name in names), None)
    width = len(names) if has_header else min(map(len, sample_rows))
    others = [column for column in range(width) if column not in (label, key)] or [width]
    subject = names.index("subject") if has_header and "subject" in names else None
    named = [column for column in others if has_header and _get_cell(names, column) in _TEXT_NAMES]
    text = max(
        named or [column for column in others if column != subject] or others,
        key=lambda column: sum(len(_get_cell(cells, column)) for cells in body),
    )
    later = [column for column in others if column > text]
    is_last_column = not any(_get_cell(row, column) for row in sample_rows for column in later)
    rejoin_separator = separator if is_last_column and max(label or 0, key or 0) <= text else None
    subject = None if subject == text else subject
    return Columns(text, rejoin_separator, subject, label, key, label_map, has_header)


def _find_label_column(
    names: list[str], body: list[list[str]]
) -> tuple[int | None, dict[str, Label]]:
    """The column in which most values are labels, and what each value means."""
    values = [tuple(_normalize_cell(_get_cell(row, i)) for row in body) for i in range(len(names))]

    def get_label_fraction(column: int, label_map: dict[str, Label]) -> float:
        return sum(value in label_map for value in values[column]) / len(body)

    for label_map in (_WORDS, _ANSWERS):
        # An answer could be to any question, so its column must be named as a label, or unnamed.
        candidates = [
            column
            for column, name in enumerate(names)
            if (label_map is _WORDS or name in _LABEL_NAMES or name in _ANSWERS)
            and get_label_fraction(column, label_map) >= (0.3 if name in _LABEL_NAMES else 0.6)
        ]
        named = [column for column in candidates if names[column] in _LABEL_NAMES]
        candidates = named or candidates
        if len({values[column] for column in candidates}) > 1:
            numbers = " and ".join(str(column + 1) for column in candidates)
            raise InputError(f"columns {numbers} could each be the label: keep one")
        if candidates and label_map is _ANSWERS and names[candidates[0]] in _ASKS_IF_HAM:
            label_map = {k: "ham" if v == "spam" else "spam" for k, v in label_map.items()}
        if candidates:
            return candidates[0], label_map
    return None, {}


def _normalize_cell(cell: str) -> str:
    """A name or label in its normalized form. A minus sign stays, so that -1 is never read as 1."""
    return cell if cell in _WORDS or cell.startswith("-") else normalize_name(cell[:40])


def _get_cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""
