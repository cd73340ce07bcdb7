"""Connections to one Redis server, or to the primary and replicas that Sentinel names."""

import functools
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.connection import parse_url

from spamfilter.errors import ModelError

# Well inside the 10 seconds that Sieve gives a filter.
READ_TIMEOUT_SECONDS = 2
WRITE_TIMEOUT_SECONDS = 60
SENTINEL_TIMEOUT_SECONDS = 0.5
# After a timeout, reads skip the primary for this long, so that a queue of mail waits only once.
BACKOFF_SECONDS = 5
# Promoting a replica closes its connections and stalls Sentinel, so a read is retried this long.
FAILOVER_TIMEOUT_SECONDS = 3
RETRY_INTERVAL_SECONDS = 0.05
REPLICATION_TIMEOUT_MILLISECONDS = 2000
_SENTINEL_PORT = 26379
_SENTINEL_URL = re.compile(r"(rediss?)\+sentinel://([^/]*@)?([^/@]+)/([\w.-]+)(/\d*)?(\?.*)?")


class RedisConnection:
    """The clients for one URL. Constructing them does no I/O."""

    def __init__(self, url: str) -> None:
        self.reader: Any
        self.writer: Any
        self._sentinel: Any = None
        self._replica: Any = None
        self._backoff_deadline = 0.0
        self._was_reachable = True
        try:
            if match := _SENTINEL_URL.fullmatch(url):
                self._connect_through_sentinel(match)
            else:
                self.reader, self.writer = (
                    redis.Redis.from_pool(redis.ConnectionPool(**_parse_options(url, timeout)))
                    for timeout in (READ_TIMEOUT_SECONDS, WRITE_TIMEOUT_SECONDS)
                )
            pool = self.reader.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Validates the options.
        except ValueError, TypeError, redis.RedisError:
            raise ModelError(
                "the Redis URL is malformed or has an unknown option; write "
                "redis://:PASSWORD@HOST:PORT/NUMBER or "
                "redis+sentinel://:PASSWORD@HOST:PORT,HOST:PORT/NAME/NUMBER, "
                "with any of / ? # @ [ ] % in PASSWORD as %XX"
            ) from None

    def read[Result](self, function: Callable[[Any], Result]) -> Result:
        """Call `function` with a client of the primary or, during a failover, of a replica."""
        # Only the first read of an outage waits, so that a queue of mail does not.
        can_retry = self._sentinel is not None and self._was_reachable
        deadline = time.monotonic() + FAILOVER_TIMEOUT_SECONDS * can_retry
        while True:
            try:
                result = self._read_once(function)
            except redis.AuthenticationError:
                raise
            except redis.ConnectionError, redis.TimeoutError:
                if time.monotonic() >= deadline:
                    self._was_reachable = False
                    raise
                time.sleep(RETRY_INTERVAL_SECONDS)
            else:
                self._was_reachable = True
                return result

    def _read_once[Result](self, function: Callable[[Any], Result]) -> Result:
        try:
            if time.monotonic() < self._backoff_deadline:
                raise redis.ConnectionError("it has just timed out")
            return function(self.reader)
        except (redis.ConnectionError, redis.TimeoutError) as error:
            if isinstance(error, redis.TimeoutError):
                self._backoff_deadline = time.monotonic() + BACKOFF_SECONDS
            if self._replica is None:
                raise
        return function(self._replica)

    def confirm_replication(self, scratch_key: str) -> None:
        """Raise ConnectionError if a failover could lose what has just been written."""
        if self._sentinel is None:
            return
        replica_count = self.writer.info("replication").get("connected_slaves", 0)
        # WAIT covers its own connection's last write, and so all that precede it.
        pipeline = self.writer.pipeline(transaction=False).append(scratch_key, b"")
        _, ack_count = pipeline.wait(
            min(replica_count, 1), REPLICATION_TIMEOUT_MILLISECONDS
        ).execute()
        if replica_count and not ack_count:
            raise redis.ConnectionError("no replica has acknowledged the change")
        pool = self.writer.connection_pool
        for sentinel in self._sentinel.sentinels:
            primary = None
            with suppress(redis.RedisError):
                primary = sentinel.sentinel_master(pool.service_name)
            if primary and (
                "failover_in_progress" in primary["flags"]
                or (primary["ip"], primary["port"]) != pool.master_address
            ):
                self.close()
                raise redis.ConnectionError("a failover is in progress")

    def close(self) -> None:
        """Close idle sockets only, as other threads may be using the rest."""
        sentinels = self._sentinel.sentinels if self._sentinel else ()
        for client in filter(None, (self.reader, self.writer, self._replica, *sentinels)):
            client.connection_pool.disconnect(inuse_connections=False)

    def _connect_through_sentinel(self, match: re.Match[str]) -> None:
        scheme, credentials, hosts, service, database, query = match.groups("")
        addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
        options = _parse_options(f"{scheme}://{credentials}host{database}{query}", None)
        del options["host"]
        options["ssl"] = bool(options.pop("connection_class", None))
        sentinel_options = {name: value for name, value in options.items() if name[:3] == "ssl"} | {
            "protocol": 2,
            "username": options.pop("sentinel_username", None),
            "password": options.pop("sentinel_password", None),
            "socket_timeout": options["socket_timeout"] or SENTINEL_TIMEOUT_SECONDS,
        }
        self._sentinel = redis.Sentinel(
            [(address.hostname or "", address.port or _SENTINEL_PORT) for address in addresses],
            sentinel_kwargs=sentinel_options,
            **options,
        )
        read_timeout = options["socket_timeout"] or READ_TIMEOUT_SECONDS
        self.reader = self._sentinel.master_for(service, socket_timeout=read_timeout)
        self.writer = self._sentinel.master_for(service, socket_timeout=WRITE_TIMEOUT_SECONDS)
        self._replica = self._sentinel.slave_for(service, socket_timeout=read_timeout)


# All users' models share one connection pool.
get_connection = functools.lru_cache(maxsize=8)(RedisConnection)


def _parse_options(url: str, timeout: float | None) -> dict[str, Any]:
    """redis-py would take a misplaced part of a password for a host, and a bad path for 0."""
    parts = urlsplit(url)
    has_valid_path = parts.scheme == "unix" or re.fullmatch(r"/?\d*/?", parts.path)
    if not has_valid_path or "@" in parts.path + parts.query or "#" in url:
        raise ValueError
    return {
        "protocol": 2,
        "socket_timeout": timeout,
        "socket_connect_timeout": READ_TIMEOUT_SECONDS,
        **({"ssl_check_hostname": True} if parts.scheme == "rediss" else {}),
        **parse_url(url),  # type: ignore[no-untyped-call,unused-ignore]
    }
