"""Belief networks read from TOML, BIF or a CSV file for each node, and written as TOML or DOT."""

import gzip
import itertools
import math
import os
import re
import tomllib
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from spamfilter.errors import InputError
from spamfilter.learners.attributes import (
    Array,
    Attribute,
    build_categorical_attribute,
    check_table_size,
    format_value,
    normalize_value,
)
from spamfilter.learners.network import Network, Node, describe_assignment
from spamfilter.support.charsets import decode_text
from spamfilter.tables import bif
from spamfilter.tables.bif import Entry, NodeSpec
from spamfilter.tables.data import Data, ReadOptions

FORMAT_VERSION = 1
MAX_FILE_BYTES = 20_000_000
_GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
_KEY_TYPES = {"values": list, "edges": list, "parents": list, "table": list, "hidden": bool}


def read_network(
    *paths: str | os.PathLike[str],
    encoding: str | None = None,
    on_warning: Callable[[str], None] = lambda text: None,
) -> Network:
    """Read one network from `paths`. Each .csv or .tsv file contains one node's table.

    `encoding` applies to CSV files. `on_warning` is called with each assumption about them.
    """
    specs: list[NodeSpec] = []
    sources = [os.fspath(path) for path in paths]
    for path in sources:
        if path.lower().endswith((".csv", ".tsv")):
            # A probability table has no missing values, so "NA" is an ordinary value.
            data = Data(path, ReadOptions(encoding=encoding, header=True, missing=()))
            specs.append(_read_csv_node(data))
            for text in data.warnings:
                on_warning(text)
        else:
            specs += _read_file_nodes(path)
    canonical_names = {
        normalize_value(node.attribute.name): node.attribute.name for node, _ in specs
    }
    try:
        nodes = [
            node._replace(
                attribute=node.attribute._replace(
                    name=canonical_names[normalize_value(node.attribute.name)]
                ),
                parents=tuple(
                    canonical_names.get(normalize_value(name), name) for name in node.parents
                ),
            )
            for node, _ in specs
        ]
        graph = Network(nodes)
        return Network(
            [
                node if entries is None else node._replace(table=_build_table(graph, node, entries))
                for node, (_, entries) in zip(nodes, specs, strict=True)
            ]
        )
    except InputError as error:
        raise InputError(f"{sources[0]}: {error}" if len(sources) == 1 else str(error)) from None


def _read_csv_node(data: Data) -> NodeSpec:
    probability_column = data.resolve_name("probability")
    family = [name for name in data.names if name not in (probability_column, "")]
    if not family or not data.lines:
        raise InputError(
            f"{data.source} needs a column for its node, and a row for each probability"
        )
    rows = data.get_rows(dict.fromkeys(family, False))
    node = Node(build_categorical_attribute(family[-1], rows[:, -1]), tuple(family[:-1]))
    probabilities = data.get_numbers(probability_column)
    for line in itertools.compress(data.lines, np.isnan(probabilities)):
        raise InputError(f"{data.source}, line {line}: the probability is missing")
    return node, list(zip(rows.tolist(), probabilities.tolist(), strict=True))


def _read_file_nodes(path: str) -> list[NodeSpec]:
    try:
        # The standard benchmark networks are distributed as .bif.gz.
        with gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise InputError(f"it exceeds the limit of {MAX_FILE_BYTES:,} bytes")
        text = decode_text(raw).removeprefix("\ufeff")
        return list(bif.parse_nodes(text) if bif.is_bif(path, text) else _parse_toml_nodes(text))
    except (InputError, ValueError, OverflowError, RecursionError, *_GZIP_ERRORS) as error:
        raise InputError(f"{path}: {error}") from None


def _parse_toml_nodes(text: str) -> Iterator[NodeSpec]:
    document = tomllib.loads(text)
    if document.pop("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"this version reads only format {FORMAT_VERSION}")
    if set(document) != {"nodes"} or not isinstance(document["nodes"], dict):
        raise InputError("a network file has a [nodes.NAME] section for each node, and no other")
    return itertools.starmap(_parse_toml_node, document["nodes"].items())


def _parse_toml_node(name: str, fields: Any) -> NodeSpec:
    if not isinstance(fields, dict):
        raise InputError(f"{name} must be a section, [nodes.{name}]")
    for key, value in fields.items():
        if key not in _KEY_TYPES:
            raise InputError(
                f"{name} has the unknown key {key!r}; the keys are {', '.join(_KEY_TYPES)}"
            )
        if not isinstance(value, _KEY_TYPES[key]):
            raise InputError(f"{key} of {name} must be a {_KEY_TYPES[key].__name__}")
    values, parents = _to_strings(fields.get("values", ())), _to_strings(fields.get("parents", ()))
    if len(set(map(format_value, values)) - {""}) < len(values):
        raise InputError(f"{name} has an empty or repeated value")
    if fields.keys() & {"table", "edges"} and not values:
        raise InputError(f"{name} must list its values")
    edges = fields.get("edges")
    if edges is not None and not (
        _are_numbers(edges, len(values) - 1) and edges == sorted(set(edges))
    ):
        raise InputError(f"edges of {name} must be increasing numbers, one fewer than its values")
    attribute = Attribute(name, values, None if edges is None else tuple(edges))
    node = Node(attribute, parents, hidden=fields.get("hidden", False))
    return node, list(_parse_entries(node, fields["table"])) if "table" in fields else None


def _to_strings(items: Iterable[Any]) -> tuple[str, ...]:
    return tuple(str(item).lower() if isinstance(item, bool) else str(item) for item in items)


def _are_numbers(items: list[Any], count: int) -> bool:
    return len(items) == count and all(type(x) in (int, float) and math.isfinite(x) for x in items)


def _parse_entries(node: Node, rows: list[Any]) -> Iterator[Entry]:
    name, values, _ = node.attribute
    width = len(node.parents)
    for number, row in enumerate(rows if rows and isinstance(rows[0], list) else [rows], 1):
        if not (isinstance(row, list) and _are_numbers(row[width:], len(values))):
            expected = [*node.parents, *(f"P({value})" for value in values)]
            raise InputError(f"row {number} of the table of {name} must be [{', '.join(expected)}]")
        for value, probability in zip(values, row[width:], strict=True):
            yield (*_to_strings(row[:width]), value), probability


def _build_table(graph: Network, node: Node, entries: list[Entry]) -> Array:
    family = [graph.nodes[name].attribute for name in node.family]
    check_table_size(family)
    codes_by_axis = [
        attribute.encode_cells({assignment[axis] for assignment, _ in entries})
        for axis, attribute in enumerate(family)
    ]
    table = np.zeros([len(attribute.values) for attribute in family])
    filled = np.zeros(table.shape, bool)
    for assignment, probability in entries:
        for attribute, codes, value in zip(family, codes_by_axis, assignment, strict=True):
            if codes[value] < 0:
                raise InputError(
                    f"the table of {node.attribute.name} has {attribute.name} = {value!r}, "
                    f"which is not among the values listed for {attribute.name}"
                )
        cell = tuple(codes[value] for codes, value in zip(codes_by_axis, assignment, strict=True))
        if filled[cell]:
            raise InputError(
                f"the table of {describe_assignment(node, assignment[:-1])} is defined twice"
            )
        table[cell], filled[cell] = probability, True
    for assignment in itertools.compress(
        graph.iter_parent_assignments(node), ~filled.any(axis=-1).ravel()
    ):
        raise InputError(f"the table of {describe_assignment(node, assignment)} is missing")
    return table


def to_toml(network: Network) -> str:
    lines = [f"format = {FORMAT_VERSION}"]
    for name, node in network.nodes.items():
        lines += [
            "",
            f"[nodes.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else _quote_string(name)}]",
        ]
        lines.append(f"values = {_format_list(node.attribute.values)}")
        if node.attribute.edges is not None:
            lines.append(f"edges = {list(node.attribute.edges)}")
        if node.hidden:
            lines.append("hidden = true")
        if node.parents:
            lines.append(f"parents = {_format_list(node.parents)}")
        if node.table is not None:
            rows = [
                _format_list(assignment, row) for assignment, row in network.iter_table_rows(name)
            ]
            listed = ["table = [", *(f"  {row}," for row in rows), "]"]
            lines += listed if node.parents else [f"table = {rows[0]}"]
    return "\n".join(lines) + "\n"


def to_dot(network: Network) -> str:
    lines = []
    for name, node in network.nodes.items():
        lines.append(f"  {_quote_string(name)}{' [style=dashed]' * node.hidden};\n")
        lines += (
            f"  {_quote_string(parent)} -> {_quote_string(name)};\n" for parent in node.parents
        )
    return f"digraph network {{\n{''.join(lines)}}}\n"


def _format_list(words: Iterable[str], probabilities: Iterable[float] = ()) -> str:
    return f"[{', '.join([*map(_quote_string, words), *(f'{p:.12g}' for p in probabilities)])}]"


def _quote_string(text: str) -> str:
    """Return `text` as a TOML and DOT string literal, with unprintable characters escaped."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped) + '"'
