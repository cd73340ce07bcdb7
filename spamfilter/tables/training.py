"""A training table: selection of the class column, the attributes and their types."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from spamfilter.errors import InputError
from spamfilter.learners.attributes import Array, format_value, normalize_value
from spamfilter.learners.learner import Learner
from spamfilter.learners.network import Network
from spamfilter.learners.network_learning import learn_network
from spamfilter.support.delimited import FormatHints
from spamfilter.tables.data import Data, ReadOptions, normalize_column_name
from spamfilter.tables.detection import MISSING_WORDS, is_missing, is_number

_CLASS_NAMES = ("class", "label", "category")
# Matches `id`, `customer_id`, `PassengerId`, `Case No.` and pandas' `Unnamed: 0`.
_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|no|nr|num|number|uuid)\.?|r?id|sno|idx|index|key|row|row.?names?"
    r"|serial|unnamed: ?\d+|.*#|№)|.*[a-z](Id|ID|No|Number)"
)
# With fewer rows, any column can be unique or sequential by chance.
_MIN_NUMBERED_ROWS = 5
_MIN_NAMED_ROWS = 10


class TrainingTable:
    """A CSV file's attributes and classes. `class_name` defaults to the last column.

    With `structure`, only its nodes are used. With `texts`, only those columns are used, or the
    column with the most text if it is empty. `data.warnings` lists assumptions and skipped data.
    """

    def __init__(
        self,
        path: str,
        *,
        class_name: str | None = None,
        ignore: Sequence[str] = (),
        keep: Sequence[str] = (),
        categorical: Sequence[str] = (),
        texts: Sequence[str] | None = None,
        case_sensitive: bool = False,
        decimal: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        missing: Sequence[str] = (),
        structure: Network | str | None = None,
    ) -> None:
        options = ReadOptions(
            decimal, encoding, header, missing or MISSING_WORDS, texts is not None
        )
        self.data = data = Data(path, options)
        self.case_sensitive = case_sensitive
        ignored = set(map(data.resolve_name, ignore))
        names = [name for name in data.names if name and name not in ignored]
        if not data.lines or len(names) < 2:
            raise InputError(f"{data.source} needs two columns or more, and rows below their names")
        if data.has_column(""):
            data.add_warning("skipped the unnamed first column as an identifier")
        explicit_class = data.resolve_name(class_name) if class_name else None
        self._categorical = set(map(data.resolve_name, categorical))
        retained = {*map(data.resolve_name, keep), *self._categorical, explicit_class}
        if texts is not None:
            others = [name for name in names if name != explicit_class]
            explicit_texts = list(map(data.resolve_name, texts))
            self._texts = explicit_texts or [max(others, key=self._count_letters)]
            self.class_name = explicit_class or self._infer_text_class(names)
            self._names = [*self._texts, self.class_name]
            self._categorical.update(self._texts)
            if not texts and len(names) > 2:
                data.add_warning(f"the text is {self._texts[0]} (--text names another, or several)")
            return
        self._texts = []
        if isinstance(structure, Network):
            nodes = {name: node for name, node in structure.nodes.items() if not node.hidden}
            self.class_name = explicit_class or names[-1]
            keys = set(map(normalize_column_name, nodes))
            names = [name for name in names if normalize_column_name(name) in keys] or names
            for name, (attribute, *_) in nodes.items():
                if attribute.values and attribute.edges is None and data.has_column(name):
                    self._categorical.add(data.resolve_name(name))
        else:
            names = self._drop_identifiers(names, retained)
            self.class_name = explicit_class or names[-1]
        self._names = names

    def _count_letters(self, name: str) -> int:
        """Return the letter count of the distinct sampled values of column `name`."""
        cells = set(self.data.get_first_cells(name))
        return sum(sum(map(str.isalpha, cell)) for cell in cells) * (not has_identifier_name(name))

    def _infer_text_class(self, names: list[str]) -> str:
        others = [name for name in names if name not in self._texts]
        if not others:
            raise InputError(f"{self.data.source} needs a column of classes besides its texts")
        named = [name for name in others if normalize_column_name(name) in _CLASS_NAMES]
        candidates = named or [name for name in others if not is_identifier(self.data, name)]
        return (candidates or others)[-1]

    def _drop_identifiers(self, names: list[str], retained: set[str | None]) -> list[str]:
        remaining = list(names)
        for name in names:
            # Retain a class and one attribute. In a small table, each row may have a unique class.
            if len(remaining) > 2 and name not in retained:
                is_class = name == names[-1] and None in retained
                if is_identifier(self.data, name, include_strings=not is_class):
                    remaining.remove(name)
                    self.data.add_warning(f"skipped {name} as an identifier (--keep includes it)")
        return remaining

    @cached_property
    def numeric(self) -> dict[str, bool]:
        """Map each attribute name to whether it is numeric."""
        return self.data.detect_numeric_columns(
            (n for n in self._names if n != self.class_name), self._categorical
        )

    @cached_property
    def rows(self) -> Array:
        return self._read_rows(self.numeric)

    @cached_property
    def classes(self) -> Array:
        return self._read_rows({self.class_name: False})[:, 0]

    def _read_rows(self, numeric: dict[str, bool]) -> Array:
        rows = self.data.get_rows(numeric)
        for name, column in zip(numeric, rows.T, strict=True):
            if not (numeric[name] or self.case_sensitive or name in self._texts):
                self._warn_merged_values(name, column.tolist())
        return rows

    def _warn_merged_values(self, name: str, cells: Iterable[str]) -> None:
        first_spellings: dict[str, str] = {}
        for word in map(format_value, dict.fromkeys(cells)):
            if (first := first_spellings.setdefault(normalize_value(word), word)) != word:
                self.data.add_warning(
                    f"{first} and {word} are one value of {name} (--case-sensitive separates them)"
                )
                return

    def open_related_file(self, path: str) -> Data:
        """Open a query or test file, with the header and encoding settings of this table."""
        train = self.data
        hints = FormatHints(train.code_page)
        if len(self._texts) == 1:
            # A comma in a text is not a delimiter.
            separator = None if train.has_header else train.separator
            hints = hints._replace(
                separator=separator, single_column_name=self._texts[0].casefold()
            )
        other = Data(path, train.options._replace(header=train.has_header, hints=hints))
        if not train.has_header:
            without_class = [name for name in train.names if name != self.class_name]
            layouts = [
                train.names,
                without_class,
                [*self.numeric],
                [*self.numeric, self.class_name],
            ]
            matching_layouts = [names for names in layouts if len(names) == len(other.names)]
            if not matching_layouts:
                raise InputError(
                    f"{other.source} has {len(other.names)} columns, but without a header it needs "
                    f"the {len(train.names)} of {train.source}, "
                    "with or without the class"
                )
            other.rename(matching_layouts[0])
        return other

    def extract_classes(self, data: Data) -> Array:
        return data.get_rows({self.class_name: False})[:, 0]

    def extract_rows(self, query: Data) -> Array:
        """Return the attribute columns of `query`, parsed with this table's column types."""
        expected = ", ".join(filter(None, self.data.names))
        if not any(map(self.data.has_column, filter(None, query.names))):
            raise InputError(f"{query.source} needs a first row that names its columns: {expected}")
        for name in query.names:
            if not (self.data.has_column(name) or has_identifier_name(name) or self._texts):
                raise InputError(
                    f"{query.source} has the unknown column {name!r}; "
                    f"{self.data.source} has {expected}"
                )
        for name in self.numeric:
            if not query.has_column(name):
                raise InputError(
                    f"{query.source} has no column {name!r}: add it (? is a missing value), "
                    "or name it with --class or --ignore"
                )
        if not query.lines:
            raise InputError(f"{query.source} has no rows below its column names")
        return query.get_rows(self.numeric)

    def fit(self, learner: Learner, row_selection: Array | slice = slice(None)) -> Learner:
        return learner.fit(
            self.rows[row_selection],
            self.classes[row_selection],
            [*self.numeric],
            self.class_name,
            case_sensitive=self.case_sensitive,
        )

    def fit_network(self, structure: Network | str, smoothing: float, bins: int) -> Network:
        """Learn a network over all columns. Only "tan" treats the class column specially."""
        numeric = self.data.detect_numeric_columns(self._names, self._categorical)
        return learn_network(
            self._read_rows(numeric),
            list(numeric),
            structure,
            class_name=self.class_name,
            smoothing=smoothing,
            bins=bins,
            case_sensitive=self.case_sensitive,
        )


def has_identifier_name(name: str) -> bool:
    return not name or bool(_IDENTIFIER_NAME.fullmatch(name))


def is_identifier(data: Data, name: str, *, include_strings: bool = True) -> bool:
    """Return whether column `name` has row numbers or, with `include_strings`, unique strings."""
    if not name:
        return True
    sample = [cell for cell in data.get_first_cells(name) if not is_missing(cell)]
    has_id_name = has_identifier_name(name)
    # Real data has occasional duplicate identifiers.
    if len(set(sample)) < max(2, (0.9 if has_id_name else 0.95) * len(sample)):
        return False
    is_integer = all(re.fullmatch(r"\d{1,18}(\.0?)?", cell) for cell in sample)
    has_numbers = any(map(is_number, sample))
    if not is_integer and (has_numbers or not (has_id_name or include_strings)):
        return has_id_name and all(re.fullmatch(r"[\w-]+", cell) for cell in sample)
    cells = [cell for cell in data.get_cells(name) if not is_missing(cell)]
    distinct = set(cells)
    if has_id_name or not is_integer:
        has_min_rows = has_id_name or len(cells) >= _MIN_NAMED_ROWS
        return has_min_rows and len(distinct) >= 0.9 * len(cells)
    numbers = [int(digits) for cell in cells if (digits := cell.partition(".")[0]).isdecimal()]
    if not len(set(numbers)) == len(numbers) == len(cells):
        return False
    # An ascending first column may skip the numbers of deleted rows.
    in_order = name == data.names[0] and numbers == sorted(numbers)
    span = max(numbers) - min(numbers) + 1
    if len(numbers) < _MIN_NAMED_ROWS:
        return in_order and _MIN_NUMBERED_ROWS <= len(numbers) == span
    return span <= len(numbers) * (1.25 if in_order else 1)
