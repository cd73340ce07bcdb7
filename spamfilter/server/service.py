"""Classification for any protocol, with each verdict and error logged and counted."""

import asyncio
import os
import signal
import time

from spamfilter.config import Config
from spamfilter.engine import FilterEngine, PreparedMessage
from spamfilter.errors import InputError, NoModelError, SpamfilterError
from spamfilter.server.connection import RequestError
from spamfilter.server.listeners import Protocol
from spamfilter.server.log import EventLog
from spamfilter.server.metrics import Metrics
from spamfilter.server.settings import Settings
from spamfilter.server.training import Trainer, select_user_engine
from spamfilter.verdict import Verdict

WATCHDOG_SECONDS = 30
# Concurrent requests share one round trip to the parser process. All of them wait for the slowest.
MAX_BATCH_MESSAGES = 8
MAX_BATCH_BYTES = 1024 * 1024


def reset_watchdog() -> None:
    """SIGALRM kills a worker whose event loop is stuck, even in native code, and it is replaced."""
    signal.alarm(WATCHDOG_SECONDS)


class Service:
    """The state of one worker that all of its connections share."""

    def __init__(self, settings: Settings, config: Config, metrics: Metrics | None) -> None:
        self.settings, self.config, self.metrics = settings, config, metrics
        self.log = EventLog(config.log or "stderr")
        self.engine = FilterEngine(settings.model, config=config)
        self.trainer = Trainer(settings, config, self.log, metrics)
        self._batch: dict[asyncio.Future[PreparedMessage], bytes] = {}

    def apply_config(self, config: Config) -> None:
        self.engine.close()
        self.engine = FilterEngine(self.settings.model, config=config)
        self.config = self.trainer.config = config
        self.log.destination = config.log or "stderr"

    def prepare_message(self, raw: bytes) -> asyncio.Future[PreparedMessage]:
        """Parse `raw`, together with the others that arrive in this turn of the event loop."""
        loop = asyncio.get_running_loop()
        if not self._batch:
            loop.call_soon(self._flush_batch)
        future = loop.create_future()
        self._batch[future] = raw
        size = sum(map(len, self._batch.values()))
        if len(self._batch) >= MAX_BATCH_MESSAGES or size >= MAX_BATCH_BYTES:
            self._flush_batch()
        return future

    def _flush_batch(self) -> None:
        batch = {future: raw for future, raw in self._batch.items() if not future.cancelled()}
        self._batch = {}
        if not batch:
            return
        reset_watchdog()
        try:
            messages = self.engine.prepare_many(list(batch.values()))
        except Exception as error:
            for future in batch:
                future.set_exception(error)
        else:
            for future, message in zip(batch, messages, strict=True):
                future.set_result(message)

    def classify(self, message: PreparedMessage, user: str) -> Verdict:
        return select_user_engine(self.engine, user).classify_prepared(message)

    def record_verdict(
        self, verdict: Verdict, message: bytes, start_time: float, via: Protocol, **details: str
    ) -> None:
        """`start_time` is `time.perf_counter()` from before the classification."""
        seconds = time.perf_counter() - start_time
        if self.metrics:
            self.metrics.verdicts.labels(via, verdict.label).inc()
            self.metrics.verdict_seconds.observe(seconds)
        self.log.write_verdict(verdict, message, seconds, via=via, **details)

    def record_error(self, error: Exception, via: Protocol) -> RequestError:
        """Log and count `error`, and return the part of it that a client may see."""
        if self.metrics:
            self.metrics.errors.labels(via).inc()
        outcome = "passed on untagged" if via == "milter" else "rejected a request"
        self.log.write_exception(outcome, error)
        match error:
            case RequestError():
                return error
            case InputError():
                return RequestError(str(error), os.EX_DATAERR)
            case NoModelError():
                return RequestError("no model has been trained yet", os.EX_UNAVAILABLE)
            case SpamfilterError() | OSError():
                return RequestError("the model failed; see the server's log", os.EX_TEMPFAIL)
        return RequestError("internal error; see the server's log", os.EX_SOFTWARE)
