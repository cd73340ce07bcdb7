"""Export and import of shared and personal models as JSON lines. See docs/model.md."""

import base64
import json
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from typing import Any, NamedTuple

from spamfilter.errors import CorruptModelError, InputError, ModelError
from spamfilter.model.cache import ModelCache
from spamfilter.model.counting import rebuild_derived
from spamfilter.model.migration import migrate_model
from spamfilter.model.records import Record, compress_tokens
from spamfilter.model.state import FORMAT_VERSION, State, state_from_json, state_to_json
from spamfilter.model.stores.base import Update, check_version
from spamfilter.model.stores.memory import MemoryStore
from spamfilter.tokens.lemmas import check_language
from spamfilter.verdict import LABELS

FORMAT_NAME = "spamfilter-model"
# Entries with these prefixes are computed from the stored messages.
DERIVED_PREFIXES = ("df:", "history:")
_MAX_BUFFERED_BYTES = 64 * 1024 * 1024
_PARSE_ERRORS = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class ExportedModel(NamedTuple):
    state: State
    entries: dict[str, bytes]
    records: list[Record]


def read_model(cache: ModelCache) -> ExportedModel:
    snapshot, records = cache.store.read_all()
    entries = snapshot.entries.items()
    exported = {key: value for key, value in entries if not key.startswith(DERIVED_PREFIXES)}
    return ExportedModel(snapshot.state, exported, records)


def format_export(models: Iterable[tuple[str, ExportedModel]]) -> Iterator[bytes]:
    """Yield the lines for `models`, given by user, with "" for the shared one."""
    header: dict[str, Any] = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
    # The first line describes every model, so all are read before it.
    with tempfile.SpooledTemporaryFile(_MAX_BUFFERED_BYTES) as lines:
        for user, (state, entries, records) in models:
            fields = header.setdefault("users", {}).setdefault(user, {}) if user else header
            fields["state"] = json.loads(state_to_json(state))
            fields["entries"] = {
                k: base64.b64encode(value).decode() for k, value in entries.items()
            }
            lines.writelines(_format_record(record, user) for record in records)
        yield _format_line(header)
        lines.seek(0)
        yield from lines


def is_export(path: str) -> bool:
    prefix = _format_line({"format": FORMAT_NAME}).rstrip(b"}\n")
    with open(path, "rb") as file:
        return file.read(len(prefix)) == prefix


def parse_export(lines: Iterable[bytes], source: str) -> dict[str, ExportedModel]:
    """Return the models by user, with "" for the shared one."""
    numbered_lines = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    models = _parse_header(next(numbered_lines, (1, b""))[1], source)
    for number, line in numbered_lines:
        try:
            fields = json.loads(line)
            models[fields.get("user", "")].records.append(_parse_record(fields))
        except _PARSE_ERRORS as error:
            raise InputError(
                f"{source}, line {number} is truncated or is not an exported message"
            ) from error
    for model in models.values():
        if len({record.identity for record in model.records}) < len(model.records):
            raise InputError(f"{source} contains the same message twice")
    return models


def restore_models(
    models: Mapping[ModelCache, ExportedModel], source: str, *, replace: bool
) -> None:
    """Write each model to its store, in order. If any is invalid or exists, write none."""
    corrupt_stores = [cache.store for cache in models if replace and _is_corrupt(cache)]
    # One transaction cannot cover these cases, so they are first tried in memory.
    for cache, model in models.items() if len(models) > 1 or corrupt_stores else ():
        if not replace and cache.find_model():
            raise _create_exists_error()
        with MemoryStore().update() as update:
            _write_model(update, model, source)
    for store in corrupt_stores:
        store.delete()
    for cache, model in models.items():
        with cache.store.update() as update:
            if replace:
                update.clear()
            elif update.get_state() is not None:
                raise _create_exists_error()
            state = _write_model(update, model, source)
            if state.format_version < FORMAT_VERSION:
                state = migrate_model(update, state, cache.create_base_reader(state.settings))
            update.save(state._replace(changed_at=time.time_ns()))
        cache.store.close()


def _is_corrupt(cache: ModelCache) -> bool:
    try:
        cache.store.read_all()
    except ModelError as error:
        return isinstance(error, CorruptModelError) and cache.is_personal
    return False


def _write_model(update: Update, model: ExportedModel, source: str) -> State:
    for batch in batched(model.records, 500):
        update.append(batch)
    update.set_entries(model.entries)
    # Earlier formats counted in another way, and their migration recomputes all counts.
    is_current = model.state.format_version == FORMAT_VERSION
    state = rebuild_derived(update, model.state) if is_current else model.state
    spam_count = sum(record.class_index for record in model.records)
    message_counts = len(model.records) - spam_count, spam_count
    expected = model.state.totals, model.state.vocabulary, model.state.message_counts
    if (state.totals, state.vocabulary, message_counts) != expected:
        raise InputError(f"{source} is truncated or altered: it does not match its first line")
    return state


def _create_exists_error() -> ModelError:
    return ModelError("there is a model here already; add --replace to overwrite it")


def _format_line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def _format_record(record: Record, user: str) -> bytes:
    text, header = record.list_tokens()
    fields = {
        "identity": record.identity.hex(),
        "label": LABELS[record.class_index],
        "weight": record.weights[0],
        "header_weight": record.weights[1],
        "corrected": record.corrected,
        "doubted": record.excluded,
        "recent": record.recent,
        "tokeniser": record.tokenizer_version,
        "sender": record.sender,
        "tokens": " ".join(text),
        "header_tokens": " ".join(header),
        "sender_info": record.sender_info,
    }
    return _format_line(fields | {"user": user} if user else fields)


def _parse_header(line: bytes, source: str) -> dict[str, ExportedModel]:
    try:
        header = json.loads(line)
        if header["format"] != FORMAT_NAME:
            raise ValueError
        check_version(header["version"], source)
        sections = header.get("users", {})
        if "state" in header or not sections:
            sections = {"": header} | sections
        models = {
            user: ExportedModel(
                state_from_json(json.dumps(fields["state"])),
                {key: base64.b64decode(text) for key, text in fields.get("entries", {}).items()},
                [],
            )
            for user, fields in sections.items()
        }
    except _PARSE_ERRORS as error:
        raise InputError(f"{source} was not written by `spamfilter model export`") from error
    for model in models.values():
        check_language(model.state.settings.language)
    return models


def _parse_record(fields: dict[str, Any]) -> Record:
    fields = {"header_weight": 0, "header_tokens": "", "tokeniser": 1, "sender": 0, **fields}
    numbers = [fields[key] for key in ("weight", "header_weight", "tokeniser", "sender")]
    if not all(isinstance(number, int) and 0 <= number < 2**32 for number in numbers):
        raise ValueError
    # str.encode rejects other types, and lone surrogates.
    lines = str.encode(fields["tokens"]), str.encode(fields["header_tokens"])
    blob = compress_tokens(lines, fields.get("sender_info", ""))
    identity, class_index = bytes.fromhex(fields["identity"]), LABELS.index(fields["label"])
    corrected, excluded, recent = (bool(fields.get(k)) for k in ("corrected", "doubted", "recent"))
    weights = numbers[0], numbers[1]
    return Record(identity, class_index, blob, weights, corrected, excluded, recent, *numbers[2:])
