"""Prometheus counters and histograms, summed over all workers."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

lazy import prometheus_client
lazy from prometheus_client.multiprocess import MultiProcessCollector

from spamfilter.server.connection import ClientConnection
from spamfilter.server.spamd_protocol import MAX_PREAMBLE_BYTES

BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0)
_PROTOCOLS = ("spamd", "milter")


class Metrics:
    def __init__(self) -> None:
        def create_counter(name: str, text: str, *labels: str) -> prometheus_client.Counter:
            return prometheus_client.Counter(f"spamfilter_{name}", text, labels)

        def create_histogram(name: str, text: str) -> prometheus_client.Histogram:
            return prometheus_client.Histogram(f"spamfilter_{name}", text, buckets=BUCKET_SECONDS)

        self.verdicts = create_counter("verdicts", "Verdicts given.", "protocol", "verdict")
        self.trainings = create_counter("lessons", "Feedback that changed a model.", "lesson")
        self.rejections = create_counter("rejections", "Messages that the milter rejected.")
        self.errors = create_counter("errors", "Requests that failed.", "protocol")
        self.queued = create_counter("queued_feedback", "Feedback queued for a retry.")
        self.verdict_seconds = create_histogram("verdict_seconds", "Time to classify a message.")
        self.training_seconds = create_histogram("lesson_seconds", "Time to train on a message.")
        # A series that starts at zero lets rate() see its first increment.
        for protocol in _PROTOCOLS:
            self.errors.labels(protocol)
            for verdict in "ham", "unsure", "spam":
                self.verdicts.labels(protocol, verdict)
        for label in "ham", "spam", "forget":
            self.trainings.labels(label)


@contextlib.contextmanager
def open_metrics() -> Iterator[Metrics]:
    """Call this before the workers fork. Each then writes its own file in a temporary directory."""
    with tempfile.TemporaryDirectory(prefix="spamfilter-metrics-") as directory:
        # The library reads this when it is first imported.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        yield Metrics()


async def send_metrics(connection: ClientConnection) -> None:
    """Answer one HTTP request, whatever its path, with the metrics."""
    request = b""
    while not request.replace(b"\r", b"").endswith(b"\n\n"):
        if len(request) > MAX_PREAMBLE_BYTES or not (data := await connection.receive()):
            return
        request += data
    registry = prometheus_client.CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    body = prometheus_client.generate_latest(registry)
    await connection.send_last_reply(
        b"HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n"
        b"Connection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    )
