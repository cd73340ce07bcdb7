"""A model in Redis, shared by several hosts: consistent reads, and one writer at a time."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis

from spamfilter.errors import ModelError, ModelUnavailableError
from spamfilter.model.stores import base, redact_location
from spamfilter.model.stores.base import Snapshot
from spamfilter.model.stores.redis_connection import get_connection
from spamfilter.model.stores.redis_keys import RedisUpdate, RedisView, create_keys
lazy from spamfilter.model.records import Record

LEASE_SECONDS = 10.0
# Attempts to read a full model while it is being trained, before making the trainers wait.
MAX_UNLOCKED_READS = 3
_TRANSIENT_ERRORS = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.ReadOnlyError,
    redis.OutOfMemoryError,
    redis.exceptions.MasterDownError,
)


class RedisStore:
    def __init__(self, url: str, user: str = "") -> None:
        self._connection, self._keys, self._user = get_connection(url), create_keys(user), user
        self._name = redact_location(url) + (f" (user {user})" if user else "")

    def read(self, keys: Collection[str] | None, entry_keys: Collection[str] = ()) -> Snapshot:
        snapshot = self._read(lambda view: view.read_snapshot(keys, entry_keys))
        if snapshot is None:
            self._read(RedisView.get_state)  # Raises an error if the model was evicted.
            raise base.create_no_model_error(self._name)
        return snapshot

    def list_entries(self, prefix: str) -> dict[str, bytes]:
        return self._read(lambda view: view.list_entries(prefix))

    def find(self, identities: Collection[bytes]) -> dict[bytes, Record]:
        return self._read(lambda view: view.find(identities))

    def list_users(self) -> list[str]:
        """Return the users who have a personal model in this database."""
        pattern = create_keys("*").model
        prefix, suffix = pattern.split("*")
        with self._translate_errors():
            names = self._connection.read(lambda client: list(client.scan_iter(pattern, 1000)))
        return [name.decode().removeprefix(prefix).removesuffix(suffix) for name in set(names)]

    def read_all(self) -> tuple[Snapshot, list[Record]]:
        client = self._connection.writer

        def read_records() -> list[Record]:
            view = RedisView(client, self._keys, self._name)
            view.get_state()
            return list(view.iter_records())

        with self._translate_errors():
            for _ in range(MAX_UNLOCKED_READS):
                snapshot = self.read(None)
                try:
                    records = read_records()
                    if self.read(()).state == snapshot.state:
                        return snapshot, records
                except ModelError:
                    if self.read(()).state == snapshot.state:
                        raise
            with _hold_lease(client, self._keys.lock):
                return self.read(None), read_records()

    @contextmanager
    def update(self) -> Iterator[RedisUpdate]:
        client = self._connection.writer
        with self._translate_errors(), _hold_lease(client, self._keys.lock):
            update = RedisUpdate(client, self._keys, self._name)
            try:
                yield update
                update.commit()
            except BaseException:
                with suppress(redis.RedisError):
                    update.discard_unpublished()
                raise
            self._connection.confirm_replication(self._keys.writer)

    def delete(self) -> None:
        client = self._connection.writer
        with self._translate_errors(), _hold_lease(client, self._keys.lock):
            client.unlink(*(key for key in self._keys if key != self._keys.lock))

    def check_durability(self) -> str:
        risks = []
        with self._translate_errors(), suppress(redis.ResponseError):
            info = self._connection.reader.info()
            # The `volatile` policies evict only keys that expire, which a model's do not.
            if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
                risks.append(f"Redis may evict the model: its maxmemory-policy is {policy}")
            if not info.get("aof_enabled", True):
                risks.append("a restart of Redis loses recent training: set appendonly yes")
            if info.get("role") == "slave":
                risks.append("this Redis is a read-only replica, so training fails")
        return "; ".join(risks)

    def close(self) -> None:
        if not self._user:
            self._connection.close()

    def _read[Result](self, function: Callable[[RedisView], Result]) -> Result:
        with self._translate_errors():
            return self._connection.read(
                lambda client: function(RedisView(client, self._keys, self._name))
            )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError as error:
            raise ModelError(f"{self._name}: the password is missing or wrong") from error
        except redis.WatchError as error:
            raise ModelUnavailableError(
                f"{self._name}: this training lost its connection or its lock; run it again"
            ) from error
        except redis.RedisError as error:
            if "WRONGTYPE" in str(error):
                cause = "another program uses its keys"
                raise base.create_corrupt_error(self._name, cause) from error
            # redis-py quotes the command that failed, and with it words from mail.
            cause = str(error).rpartition(" caused error: ")[2]
            if isinstance(
                error, redis.sentinel.MasterNotFoundError | redis.sentinel.SlaveNotFoundError
            ):
                cause = "no Sentinel names a reachable server"
            is_transient = isinstance(error, _TRANSIENT_ERRORS) or "NOREPLICAS" in cause
            error_type = ModelUnavailableError if is_transient else ModelError
            raise error_type(f"cannot use the model {self._name}: {cause}") from None


@contextmanager
def _hold_lease(client: Any, key: str) -> Iterator[None]:
    """Serialize writers. The lock expires soon after its holder dies."""
    lock = client.lock(key, timeout=LEASE_SECONDS, sleep=0.02, thread_local=False)
    if not lock.acquire(blocking_timeout=base.LOCK_TIMEOUT_SECONDS):
        raise ModelUnavailableError(base.LOCK_TIMEOUT_MESSAGE)
    finished = threading.Event()

    def renew_lease() -> None:
        while not finished.wait(LEASE_SECONDS / 4):
            with suppress(redis.RedisError):
                lock.reacquire()

    renewer = threading.Thread(target=renew_lease, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        finished.set()
        renewer.join()
        with suppress(redis.RedisError):
            lock.release()
