"""A real failover, with a primary, a replica and a Sentinel on loopback."""

import contextlib
import time

import pytest
import redis

from spamfilter.engine import FilterEngine
from spamfilter.errors import ModelUnavailableError
from spamfilter.model.stores import redis_connection
from tests.dovecot import find_free_port
from tests.model.helpers import check_counts, generate_separable_examples
from tests.model.stores.redis_server import redis_sentinel


@pytest.mark.parametrize("cause", ["crash", "command"])
def test_failover_loses_no_verdict_and_no_acknowledged_training(cause):
    examples = generate_separable_examples(0, 400, seed=5)
    with redis_sentinel() as cluster, FilterEngine(cluster.url) as engine:
        engine.learn_many(generate_separable_examples(60, 60))
        if cause == "crash":
            cluster.kill_primary()
        else:
            cluster.request_failover()
        acknowledged, deadline = [], time.monotonic() + 60
        while not (cluster.has_failed_over() and len(acknowledged) >= 5):
            assert time.monotonic() < deadline
            assert engine.classify(examples[-1][0]).score > 0
            with contextlib.suppress(ModelUnavailableError):
                engine.learn(*examples[len(acknowledged)])
                acknowledged.append(examples[len(acknowledged)][0])
            time.sleep(0.1)
        with FilterEngine(f"redis://127.0.0.1:{cluster.replica_port}") as promoted:
            check_counts(promoted)
            assert promoted.forget(*acknowledged) == len(acknowledged)


def test_a_read_survives_the_replica_closing_its_connections():
    with redis_sentinel() as cluster, redis.Redis("127.0.0.1", cluster.replica_port) as replica:
        connection, attempts = redis_connection.RedisConnection(cluster.url), []
        connection.writer.set("key", "value")
        connection.confirm_replication("scratch")
        cluster.kill_primary()

        def read_key(client):
            with client.client() as single_connection:
                attempts.append(client)
                if len(attempts) == 1:
                    # Sentinel does this to the replica that it promotes.
                    replica.client_kill_filter(_type="normal")
                return single_connection.get("key")

        assert connection.read(read_key) == b"value" and len(attempts) > 1
        connection.close()


def test_only_the_first_read_of_an_outage_is_retried(monkeypatch):
    monkeypatch.setattr(redis_connection, "FAILOVER_TIMEOUT_SECONDS", 0.5)
    url = f"redis+sentinel://127.0.0.1:{find_free_port()}/mail/0"
    connection, attempts = redis_connection.RedisConnection(url), []
    for _ in range(2):
        attempts.clear()
        with pytest.raises(redis.ConnectionError):
            connection.read(lambda client: attempts.append(client) or client.get("key"))
    assert len(attempts) == 2  # The primary, and then a replica.
