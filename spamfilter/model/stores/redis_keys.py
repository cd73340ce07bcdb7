"""A model's keys in Redis. docs/redis.md describes them.

Redis cannot roll back, so a writer buffers its changes and publishes them in one transaction. What
is too large for that is sent ahead, to fields and keys that no reader uses until then.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import batched
from typing import Any, NamedTuple

import redis

from spamfilter.errors import ModelError
from spamfilter.model.counts import Pair
from spamfilter.model.records import Record
from spamfilter.model.state import FORMAT_VERSION, State, state_to_json
from spamfilter.model.stores import base

# These share a hash with the counts. No UTF-8 contains 0xFF.
VERSION_FIELD, STATE_FIELD = b"\xffversion", b"\xffstate"
BATCH_SIZE = 1000

# A script, because a full Redis rejects a transaction even if it only deletes.
_DISCARD_SCRIPT = """
local writer, serials, tokens, staged = unpack(KEYS)
if redis.call("GET", writer) ~= ARGV[1] then return false end
local published = redis.call("HGET", serials, "published") or 0
for serial = published + 1, redis.call("HGET", serials, "sent") or 0 do
    redis.call("HDEL", tokens, serial)
end
redis.call("HDEL", serials, "sent")
redis.call("UNLINK", staged)
return published
"""


class Keys(NamedTuple):
    model: str
    messages: str
    tokens: str
    serials: str
    staged: str
    lock: str
    writer: str
    entries: str


def create_keys(user: str) -> Keys:
    prefix = f"spamfilter:user:{user}:" if user else "spamfilter:"
    names = ("model", "messages", "tokens", "serials", "staged", "lock", "writer", "entries")
    return Keys(*(prefix + name for name in names))


class _MessageRow(NamedTuple):
    """Stored by position. The tokens are under `serial`, which starts at 1 and rises with time."""

    serial: int
    class_index: int
    text_weight: int
    corrected: int
    # Format 1 lacks the rest.
    header_weight: int = 0
    excluded: int = 0
    recent: int = 0
    tokenizer_version: int = 1
    sender: int = 0


def _create_row(serial: int, record: Record, tokenizer_version: int, sender: int) -> _MessageRow:
    class_index, text_weight, header_weight, corrected, *flags = record.get_mutable_fields()
    fields = serial, class_index, text_weight, corrected, header_weight, *flags
    return _MessageRow._make((*fields, tokenizer_version, sender))


def _parse_pair(text: bytes) -> Pair:
    ham, spam = text.split()
    return int(ham), int(spam)


def _decode_entries(fields: Iterable[tuple[bytes, bytes | None]]) -> dict[str, bytes]:
    return {key.decode(): value for key, value in fields if value and key != VERSION_FIELD}


def _write_rows(
    pipeline: Any, key: str, rows: Iterable[tuple[Any, tuple[int, ...] | None]]
) -> None:
    """Store each row as space-separated numbers. None or all zeros deletes the field."""
    texts = ((field, " ".join(map(str, row)) if row and any(row) else None) for field, row in rows)
    _write_fields(pipeline, key, texts)


def _write_fields(pipeline: Any, key: str, fields: Iterable[tuple[Any, Any]]) -> None:
    """Set each field of the hash `key`, or delete it if its value is None or empty."""
    for batch in batched(fields, BATCH_SIZE):
        values = {field: value for field, value in batch if value}
        if values:
            pipeline.hset(key, mapping=values)
        if len(values) < len(batch):
            pipeline.hdel(key, *(field for field, _ in batch if field not in values))


class RedisView:
    """Read access to one model."""

    def __init__(self, client: Any, keys: Keys, name: str) -> None:
        self._client, self._keys, self._name = client, keys, name
        # A writer's uncommitted changes, with None for a removed message.
        self._changed_rows: dict[bytes, _MessageRow | None] = {}
        self._stored_rows: dict[bytes, _MessageRow] | None = None

    def read_snapshot(
        self, keys: Collection[str] | None, entry_keys: Collection[str] = ()
    ) -> base.Snapshot | None:
        if keys is None:
            pipeline = self._client.pipeline().hgetall(self._keys.model)
            fields, entries = pipeline.hgetall(self._keys.entries).execute()
        else:
            names = [VERSION_FIELD, STATE_FIELD, *map(str.encode, keys)]
            entry_names, entry_values = list(map(str.encode, entry_keys)), []
            if entry_names:
                pipeline = self._client.pipeline().hmget(self._keys.model, names)
                values, entry_values = pipeline.hmget(self._keys.entries, entry_names).execute()
            else:
                values = self._client.hmget(self._keys.model, names)
            fields = dict(zip(names, values, strict=True))
            entries = dict(zip(entry_names, entry_values, strict=True))
        try:
            base.check_version(int(fields.pop(VERSION_FIELD, None) or 0), self._name)
            state_json = fields.pop(STATE_FIELD, None)
            pairs = {text: _parse_pair(text) for text in set(fields.values()) if text}
            counts = {token.decode(): pairs[text] for token, text in fields.items() if text}
        except ValueError as error:
            raise base.create_corrupt_error(self._name, "its counts cannot be read") from error
        if not state_json:
            return None
        state = base.load_state(state_json, self._name)
        return base.Snapshot(state, counts, _decode_entries(entries.items()))

    def get_state(self) -> State | None:
        """Return the state, after checking that Redis has evicted none of the model's keys."""
        keys, pipeline = self._keys, self._client.pipeline()
        pipeline.hget(keys.model, STATE_FIELD).hlen(keys.messages).hlen(keys.tokens)
        pipeline.hexists(keys.serials, "published").exists(keys.entries)
        state_json, row_count, tokens_count, has_serial, has_entries = pipeline.execute()
        state = base.load_state(state_json, self._name) if state_json else None
        expected_count = sum(state.message_counts) if state else 0
        if (
            row_count != expected_count
            or tokens_count < expected_count
            or (expected_count and not has_serial)
            or (state and state.format_version >= 3 and not has_entries)
        ):
            raise ModelError(
                f"{self._name} has lost some of its keys, perhaps to eviction; set "
                "maxmemory-policy noeviction, and restore a backup with `model import --replace`"
            )
        return state

    def list_entries(self, prefix: str) -> dict[str, bytes]:
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", prefix) + "*"
        return _decode_entries(self._client.hscan_iter(self._keys.entries, pattern, BATCH_SIZE))

    def find(self, identities: Collection[bytes]) -> dict[bytes, Record]:
        records = self._read_records(self._find_rows(identities).items())
        return {record.identity: record for record in records}

    def iter_records(self) -> Iterator[Record]:
        return self._read_records(self._list_rows())

    def get_oldest(self, class_index: int, limit: int) -> list[Record]:
        rows = [item for item in self._list_rows() if item[1].class_index == class_index]
        return list(self._read_records(rows[:limit]))

    def get_excluded_identities(self) -> set[bytes]:
        return {identity for identity, row in self._list_rows() if row.excluded}

    def count_by_tokenizer_version(self) -> Counter[tuple[int, int]]:
        return Counter((row.tokenizer_version, row.class_index) for _, row in self._list_rows())

    def _find_rows(self, identities: Collection[bytes]) -> dict[bytes, _MessageRow]:
        rows = {identity: self._changed_rows.get(identity) for identity in identities}
        unchanged = (identity for identity in identities if identity not in self._changed_rows)
        for batch in batched(unchanged, BATCH_SIZE):
            texts = self._client.hmget(self._keys.messages, batch)
            for identity, text in zip(batch, texts, strict=True):
                rows[identity] = text and self._parse_row(text)
        return {identity: row for identity, row in rows.items() if row}

    def _list_rows(self) -> list[tuple[bytes, _MessageRow]]:
        """Return every message's identity and row, oldest first."""
        if self._stored_rows is None:
            fields = self._client.hscan_iter(self._keys.messages, count=BATCH_SIZE)
            self._stored_rows = {identity: self._parse_row(text) for identity, text in fields}
        rows = (self._stored_rows | self._changed_rows).items()
        return sorted(((key, row) for key, row in rows if row), key=lambda item: item[1])

    def _parse_row(self, text: bytes) -> _MessageRow:
        try:
            return _MessageRow(*map(int, text.split()))
        except (ValueError, TypeError) as error:
            raise base.create_corrupt_error(self._name, "a stored message is invalid") from error

    def _read_records(self, rows: Iterable[tuple[bytes, _MessageRow]]) -> Iterator[Record]:
        for batch in batched(rows, BATCH_SIZE):
            blobs = self._client.hmget(self._keys.tokens, [row.serial for _, row in batch])
            if None in blobs:
                self._check_fencing_token(self._client)
                raise base.create_corrupt_error(self._name, "a stored message has no tokens")
            for (identity, row), blob in zip(batch, blobs, strict=True):
                weights = row.text_weight, row.header_weight
                flags = row.corrected > 0, row.excluded > 0, row.recent > 0
                origin = row.tokenizer_version, row.sender
                yield Record(identity, row.class_index, blob, weights, *flags, *origin)

    def _check_fencing_token(self, connection: Any) -> None:
        """A reader has none."""


class RedisUpdate(RedisView):
    """One writer's changes, which `commit` publishes."""

    def __init__(self, client: Any, keys: Keys, name: str) -> None:
        super().__init__(client, keys, name)
        # A writer that stalls past its lease finds another's token here, and can write no more.
        self._fencing_token = os.urandom(16)
        client.set(keys.writer, self._fencing_token)
        self.read_snapshot(())  # Rejects a newer format, or another program's keys.
        self._saved_state: State | None = None
        self._changed_counts: dict[str, Pair] = {}
        self._changed_entries: dict[str, bytes | None] = {}
        self._replaces_counts = False
        self._removed_serials: list[int] = []
        self._last_serial = self.discard_unpublished()

    def get_state(self) -> State | None:
        return self._saved_state or super().get_state()

    def save(self, state: State) -> None:
        self._saved_state = state

    def append(self, records: Collection[Record]) -> None:
        for batch in batched(records, BATCH_SIZE):
            by_serial = dict(enumerate(batch, self._last_serial + 1))
            self._last_serial += len(batch)
            blobs = {serial: record.compressed_tokens for serial, record in by_serial.items()}
            with self._start_transaction() as pipeline:
                pipeline.hset(self._keys.tokens, mapping=blobs)
                pipeline.hset(self._keys.serials, "sent", self._last_serial)
            for serial, record in by_serial.items():
                row = _create_row(serial, record, record.tokenizer_version, record.sender)
                self._changed_rows[record.identity] = row

    def update_records(self, records: Iterable[Record]) -> None:
        by_identity = {record.identity: record for record in records}
        for identity, row in self._find_rows(by_identity).items():
            self._changed_rows[identity] = _create_row(
                row.serial, by_identity[identity], row.tokenizer_version, row.sender
            )

    def remove(self, identities: Collection[bytes]) -> None:
        for identity, row in self._find_rows(identities).items():
            self._changed_rows[identity] = None
            self._removed_serials.append(row.serial)

    def get_counts(self, keys: Collection[str]) -> dict[str, Pair]:
        snapshot = None if self._replaces_counts else self.read_snapshot(keys)
        counts = snapshot.counts if snapshot else {}
        counts |= {key: self._changed_counts[key] for key in keys if key in self._changed_counts}
        return {key: pair for key, pair in counts.items() if any(pair)}

    def set_counts(self, counts: Mapping[str, Pair]) -> None:
        self._changed_counts.update(counts)

    def clear_counts(self) -> None:
        self._changed_counts, self._replaces_counts = {}, True

    def get_entries(self, keys: Collection[str]) -> dict[str, bytes]:
        names = list(map(str.encode, keys))
        values = self._client.hmget(self._keys.entries, names) if names else []
        stored = _decode_entries(zip(names, values, strict=True))
        return {k: value for k in keys if (value := self._changed_entries.get(k, stored.get(k)))}

    def list_entries(self, prefix: str) -> dict[str, bytes]:
        entries = super().list_entries(prefix) | self._changed_entries
        return {key: value for key, value in entries.items() if value and key.startswith(prefix)}

    def set_entries(self, entries: Mapping[str, bytes | None]) -> None:
        self._changed_entries.update(entries)

    def clear_entries(self, prefix: str) -> None:
        self.set_entries(dict.fromkeys(self.list_entries(prefix)))

    def clear(self) -> None:
        self.clear_entries("")
        self.clear_counts()
        self._changed_rows = dict.fromkeys(self._client.hkeys(self._keys.messages))
        self._removed_serials = list(map(int, self._client.hkeys(self._keys.tokens)))
        self._last_serial = max([self._last_serial, *self._removed_serials])

    def commit(self) -> None:
        keys = self._keys
        if self._saved_state is None:
            return
        if self._replaces_counts:
            for batch in batched(self._changed_counts.items(), BATCH_SIZE):
                with self._start_transaction() as pipeline:
                    _write_rows(pipeline, keys.staged, batch)
        with self._start_transaction() as pipeline:
            target = keys.staged if self._replaces_counts else keys.model
            pipeline.hset(target, VERSION_FIELD, FORMAT_VERSION)
            pipeline.hset(target, STATE_FIELD, state_to_json(self._saved_state))
            if self._replaces_counts:
                pipeline.unlink(keys.model).rename(keys.staged, keys.model)
            else:
                _write_rows(pipeline, keys.model, self._changed_counts.items())
            _write_rows(pipeline, keys.messages, self._changed_rows.items())
            # This field keeps the hash from being empty, so that its eviction can be detected.
            pipeline.hset(keys.entries, VERSION_FIELD, FORMAT_VERSION)
            _write_fields(pipeline, keys.entries, self._changed_entries.items())
            for serials in batched(self._removed_serials, BATCH_SIZE):
                pipeline.hdel(keys.tokens, *serials)
            pipeline.hset(keys.serials, "published", self._last_serial)

    def discard_unpublished(self) -> int:
        """Delete what this writer, or a dead one, sent ahead. Return the last serial in use."""
        keys = self._keys.writer, self._keys.serials, self._keys.tokens, self._keys.staged
        published = self._client.eval(_DISCARD_SCRIPT, len(keys), *keys, self._fencing_token)
        if published is None:
            raise redis.WatchError
        return int(published)

    @contextmanager
    def _start_transaction(self) -> Iterator[Any]:
        with self._client.pipeline() as pipeline:
            # The last two, so that a commit delayed on the network cannot follow its own discard.
            pipeline.watch(self._keys.writer, self._keys.serials, self._keys.staged)
            self._check_fencing_token(pipeline)
            pipeline.multi()
            yield pipeline
            pipeline.execute()

    def _check_fencing_token(self, connection: Any) -> None:
        if connection.get(self._keys.writer) != self._fencing_token:
            raise redis.WatchError
