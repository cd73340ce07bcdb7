"""Temporary Redis servers on loopback."""

import contextlib
import subprocess
import tempfile
import time

import redis

from tests.conftest import require_program
from tests.dovecot import find_free_port


@contextlib.contextmanager
def _run_redis(*arguments, ready="Ready to accept"):
    with tempfile.TemporaryDirectory() as directory:
        command = [require_program("redis-server"), *map(str, arguments), "--bind", "127.0.0.1"]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert any(ready in line for line in process.stdout)
                yield
            finally:
                process.kill()


@contextlib.contextmanager
def redis_server(*options, port=None, tls=False):
    """Yield the port."""
    port = port or find_free_port()
    ports = ["--port", 0, "--tls-port", port] if tls else ["--port", port]
    with _run_redis("--save", "", "--appendonly", "yes", "--appendfsync", "no", *ports, *options):
        yield port


class SentinelCluster:
    def __init__(self, sentinel_port, replica_port, kill_primary):
        # The first Sentinel is unreachable, as one may be in practice.
        self.url = f"redis+sentinel://127.0.0.1:{find_free_port()},127.0.0.1:{sentinel_port}/mail/0"
        self.replica_port, self.kill_primary = replica_port, kill_primary
        self.sentinel = redis.Redis("127.0.0.1", sentinel_port, protocol=2, decode_responses=True)

    def request_failover(self):
        self.sentinel.execute_command("SENTINEL", "FAILOVER", "mail")

    def has_failed_over(self):
        _, port = self.sentinel.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "mail")
        return int(port) == self.replica_port


@contextlib.contextmanager
def redis_sentinel():
    """Yield a SentinelCluster whose replica is in sync."""
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(contextlib.ExitStack())
        primary_port = primary.enter_context(redis_server("--repl-diskless-sync-delay", 0))
        replica_port = stack.enter_context(redis_server("--replicaof", "127.0.0.1", primary_port))
        replica = stack.enter_context(redis.Redis("127.0.0.1", replica_port))
        _wait_until(lambda: replica.info()["master_link_status"] == "up")
        config = stack.enter_context(tempfile.NamedTemporaryFile("w"))
        config.write(f"sentinel monitor mail 127.0.0.1 {primary_port} 1\n")
        config.write("sentinel down-after-milliseconds mail 1000\n")
        config.flush()
        port = find_free_port()
        stack.enter_context(_run_redis(config.name, "--port", port, "--sentinel", ready="+slave"))
        cluster = SentinelCluster(port, replica_port, primary.close)
        stack.enter_context(cluster.sentinel)
        _wait_until(
            lambda: "'ok'" in str(cluster.sentinel.execute_command("SENTINEL", "REPLICAS", "mail"))
        )
        yield cluster


def _wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
