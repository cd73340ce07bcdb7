"""Belief networks in BIF, the Bayesian Interchange Format."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

from spamfilter.errors import InputError
from spamfilter.learners.attributes import Attribute, check_table_size
from spamfilter.learners.network import Network, Node

# One table cell: the values of a node's family, and their probability.
type Entry = tuple[Sequence[str], float]
# A parsed node, with its table entries if the file has any.
type NodeSpec = tuple[Node, list[Entry] | None]

_COMMENT = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
# A slash is part of a word, unless it starts a comment.
_WORD_CHARACTER = r'(?:[^\s,|{}()\[\];"/]|/(?![/*]))'
_WORD = rf'"[^"\n]*"|{_WORD_CHARACTER}++'
# The length limit keeps the search for block headers linear.
_BLOCK_NAME = rf'"[^"\n]*"|{_WORD_CHARACTER}{{1,255}}+'
_TOKEN = re.compile(rf"{_COMMENT}|({_WORD}|[{{}}()\[\];])")
# Any text may stand between blocks. There, a URL or a glob such as data/*.bif starts no comment.
_OUTER_COMMENT = rf"(?<![:/])(?!(?<=\w)/\*\.)(?:{_COMMENT})"
# Commas and bars count as whitespace.
_SEPARATOR = rf"(?:[\s,|]|{_OUTER_COMMENT})*+"
# A keyword starts a block only in a complete block header. The lookaheads must recognise the same
# comments as the first alternative, or they rescan text in quadratic time.
_BLOCK_START = re.compile(
    rf"{_OUTER_COMMENT}"
    rf"|\b(network|variable)\b(?={_SEPARATOR}(?:{_BLOCK_NAME})?{_SEPARATOR}\{{)"
    rf"|\b(probability)(?={_SEPARATOR}\((?:{_SEPARATOR}(?:{_WORD}))*+{_SEPARATOR}\)?{_SEPARATOR}\{{)"
)
# A property is free text without comments, up to the first semicolon outside a quoted string.
_PROPERTY_TEXT = re.compile(r'((?:(?<=[\s=])"[^"\n]*"|[^;])*+)')
_KEYWORDS = (
    "network",
    "variable",
    "probability",
    "property",
    "type",
    "discrete",
    "default",
    "table",
)
_SIGNS = {"<": "lt", ">": "gt", "=": "eq", "+": "plus"}


def is_bif(path: str, text: str) -> bool:
    named = path.lower().removesuffix(".gz").endswith(".bif")
    return named or bool(re.search(r"^[ \t]*variable[ \t]+[^=\s]", text, re.MULTILINE))


class _Parser:
    """A cursor over the tokens of a BIF file."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0

    def __iter__(self) -> Iterator[str]:
        return self._scan(_TOKEN)

    def iter_blocks(self) -> Iterator[str]:
        """Yield the keyword of each block, skipping the text between blocks."""
        return self._scan(_BLOCK_START)

    def _scan(self, pattern: re.Pattern[str]) -> Iterator[str]:
        while match := pattern.search(self._text, self._position):
            self._position = match.end()
            if match.lastindex:
                yield match[match.lastindex]

    def read_until(self, end: str) -> list[str]:
        """Return the unquoted words before the next `end` token."""
        words: list[str] = []
        for token in self:
            if token == end:
                return words
            if token in "{}();":
                raise self.create_error(f"{end} is missing before {token}")
            words.append(token.strip('"'))
        raise self.create_error(f"the file ends before {end}")

    def iter_statements(self) -> Iterator[str]:
        """Yield the first token of each statement in the current block, skipping properties."""
        for token in self:
            if token == "}":
                return
            if token == "property":
                next(self._scan(_PROPERTY_TEXT))
            elif token != ";":
                yield token
        raise self.create_error("the file ends before }")

    def read_probabilities(self, count: int) -> list[float]:
        words = self.read_until(";")
        if len(words) != count:
            raise self.create_error(f"expected {count} probabilities, got {len(words)}")
        try:
            return list(map(float, words))
        except ValueError as error:
            raise self.create_error(
                f"{str(error).partition(': ')[2]} is not a probability"
            ) from None

    def create_error(self, cause: str) -> InputError:
        line = self._text.count("\n", 0, self._position) + 1
        return InputError(f"line {line}: {cause}")


def parse_nodes(text: str) -> Iterable[NodeSpec]:
    parser = _Parser(text)
    specs: dict[str, NodeSpec] = {}
    for keyword in parser.iter_blocks():
        if keyword == "network":
            parser.read_until("{")
            list(parser.iter_statements())
        elif keyword == "variable":
            name = " ".join(parser.read_until("{"))
            if name in specs:
                raise parser.create_error(f"{name} is declared twice")
            specs[name] = Node(Attribute(name, _parse_values(parser, name))), None
        else:
            parser.read_until("(")
            names = parser.read_until(")")
            for name in names or [""]:
                if name not in specs:
                    raise parser.create_error(f"{name!r} is not a variable declared above")
            if specs[names[0]][1] is not None:
                raise parser.create_error(f"{names[0]} has two tables")
            child, *parents = (specs[name][0].attribute for name in names)
            parser.read_until("{")
            specs[child.name] = (
                Node(child, tuple(names[1:])),
                _parse_entries(parser, child, parents) or None,
            )
    if not specs:
        raise InputError("no variable block found: expected BIF text (XMLBIF is not supported)")
    return specs.values()


def _parse_values(parser: _Parser, name: str) -> tuple[str, ...]:
    values: list[str] = []
    for keyword in parser.iter_statements():
        type_declaration, values = [keyword, *parser.read_until("{")], parser.read_until("}")
        if type_declaration != ["type", "discrete", "[", str(len(set(values))), "]"]:
            raise parser.create_error(
                f"{name} must be of type discrete [ N ], with N different values"
            )
    if not values:
        raise parser.create_error(f"{name} must list its values")
    return tuple(values)


def _parse_entries(parser: _Parser, child: Attribute, parents: list[Attribute]) -> list[Entry]:
    check_table_size([*parents, child])
    assignments = list(itertools.product(*(parent.values for parent in parents)))
    rows: list[tuple[tuple[str, ...], list[float]]] = []
    default = None
    for keyword in parser.iter_statements():
        if keyword == "(":
            assignment = tuple(parser.read_until(")"))
            if len(assignment) != len(parents):
                raise parser.create_error(
                    f"a row of {child.name} needs a value for each of its parents"
                )
            rows.append((assignment, parser.read_probabilities(len(child.values))))
        elif keyword == "table":
            # The node's own value changes slowest, and the last parent's fastest.
            flat_table = parser.read_probabilities(len(assignments) * len(child.values))
            rows += (
                (assignment, flat_table[index :: len(assignments)])
                for index, assignment in enumerate(assignments)
            )
        elif keyword == "default":
            default = parser.read_probabilities(len(child.values))
        else:
            raise parser.create_error(f"expected 'table', 'default' or '(', got {keyword[:30]!r}")
    if default:
        listed = {assignment for assignment, _ in rows}
        rows += ((assignment, default) for assignment in assignments if assignment not in listed)
    return [
        ((*assignment, value), probability)
        for assignment, row in rows
        for value, probability in zip(child.values, row, strict=True)
    ]


def to_bif(network: Network, on_warning: Callable[[str], None] = lambda text: None) -> str:
    """Serialise `network` as BIF. `on_warning` is called for what BIF cannot represent."""
    names = _build_identifiers(network.nodes, allow_integers=False)
    values = {
        name: _build_identifiers(node.attribute.values) for name, node in network.nodes.items()
    }
    changed = [pair for mapping in (names, *values.values()) for pair in mapping.items()]
    for old, new in [(old, new) for old, new in changed if old != new][:1]:
        on_warning(
            f"names that are not valid BIF identifiers were changed, such as {old!r} to {new}"
        )
    if any(node.hidden or node.attribute.edges for node in network.nodes.values()):
        on_warning("BIF cannot represent bin edges or the hidden flag, so they were omitted")
    lines = ["network unknown {", "}"]
    for name, words in values.items():
        type_declaration = f"  type discrete [ {len(words)} ] {{ {', '.join(words.values())} }};"
        lines += [f"variable {names[name]} {{", type_declaration, "}"]
    for name, node in network.nodes.items():
        parent_list = " | " * bool(node.parents) + ", ".join(
            names[parent] for parent in node.parents
        )
        lines.append(f"probability ( {names[name]}{parent_list} ) {{")
        for assignment, row in network.iter_table_rows(name) if node.table is not None else ():
            parent_values = (
                values[p][value] for p, value in zip(node.parents, assignment, strict=True)
            )
            start = f"({', '.join(parent_values)})" if assignment else "table"
            lines.append(f"  {start} {', '.join(f'{p:.12g}' for p in row)};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _build_identifiers(texts: Iterable[str], *, allow_integers: bool = True) -> dict[str, str]:
    """Map each of `texts` to a unique BIF identifier, which may be an integer if allowed."""
    words: dict[str, str] = {}
    used_identifiers = set()
    for text in texts:
        letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        word = re.sub(r"[^\w.%-]+", "_", "".join(_SIGNS.get(c, c) for c in letters))
        is_integer = allow_integers and re.fullmatch(r"-?\d+", word)
        if word in _KEYWORDS or not (is_integer or re.match(r"\d*[^\W\d]", word)):
            word = f"_{word}"
        while word in used_identifiers:
            word += "_"
        words[text] = word
        used_identifiers.add(word)
    return words
