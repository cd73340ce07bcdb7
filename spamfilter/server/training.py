"""Applying feedback off the event loop, and retrying it while the store is unavailable."""

import asyncio
import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

from spamfilter.config import Config
from spamfilter.engine import FilterEngine
from spamfilter.errors import InputError, ModelUnavailableError
from spamfilter.server import feedback_queue
from spamfilter.server.connection import RequestError
from spamfilter.server.feedback_queue import FeedbackRequest
from spamfilter.server.log import EventLog
from spamfilter.server.metrics import Metrics
from spamfilter.server.settings import Settings
lazy from spamfilter.feedback.stream import EventResult, MailEvent, apply_event
lazy from spamfilter.policy.sent import extract_sent_facts

RETRY_SECONDS = 1


def select_user_engine(shared: FilterEngine, user: str) -> FilterEngine:
    if not (user and shared.user_models):
        return shared
    try:
        engine = shared.for_user(user)
        engine.get_cache()  # Raises InputError for a link out of the directory.
    except InputError as error:
        raise RequestError("invalid user name", os.EX_NOUSER) from error
    return engine


class Trainer:
    def __init__(
        self, settings: Settings, config: Config, log: EventLog, metrics: Metrics | None
    ) -> None:
        self.config = config
        self._settings, self._log, self._metrics = settings, log, metrics
        # Training can wait for a lock or refit the model.
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._engine: FilterEngine | None = None

    async def submit(self, request: FeedbackRequest) -> bool:
        """Apply `request`, or queue it. Return False if no model has changed or will."""
        try:
            return await self._apply_request(request, None)
        except (ModelUnavailableError, asyncio.CancelledError) as error:
            # Cancellation is a timeout or a shutdown. Applying a request twice is harmless.
            feedback_queue.enqueue_request(feedback_queue.get_queue_directory(self.config), request)
            if self._metrics:
                self._metrics.queued.inc()
            if isinstance(error, asyncio.CancelledError):
                raise
            self._log.write_exception("queued feedback", error)
            return True

    async def drain_forever(self) -> None:
        while True:
            try:
                directory = feedback_queue.get_queue_directory(self.config)
                for _, path in feedback_queue.list_queue(directory):
                    await self._apply_file(path)
            except ModelUnavailableError:
                pass
            except OSError as error:
                self._log.write_exception("cannot drain the feedback queue", error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _apply_file(self, path: str) -> None:
        try:
            request = feedback_queue.read_request(path)
            await self._apply_request(request, request.time)
        except ModelUnavailableError:
            raise
        except OSError as error:
            self._log.write_exception("cannot apply queued feedback yet", error)
            return
        except Exception as error:
            self._log.write_exception("discarded queued feedback", error)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    async def _apply_request(self, request: FeedbackRequest, queued_time: float | None) -> bool:
        self._check_permission(request)
        start_time, loop = time.perf_counter(), asyncio.get_running_loop()
        result = await loop.run_in_executor(self._executor, self._train, request, queued_time)
        if result is None:
            return False
        seconds = time.perf_counter() - start_time
        label = result.label or request.fields.get("label")
        if self._metrics and label:
            self._metrics.trainings.labels(label).inc(result.changed)
            self._metrics.training_seconds.observe(seconds)
        self._log.write_training(
            label or "none",
            request.message,
            seconds,
            user=request.user,
            changed="yes" if result.changed else "no",
            model="own" if request.user and self.config.user_models else "shared",
            reason="" if "label" in request.fields else result.reason.replace(" ", "-"),
        )
        if result.warning:
            self._log.write_error(f"{request.user}: {result.warning}")
        return result.changed

    def _check_permission(self, request: FeedbackRequest) -> None:
        if "recipients" in request.fields:
            return
        if not self._settings.allow_tell:
            raise RequestError("training is off; start the server with --allow-tell", os.EX_NOPERM)
        if self.config.user_models and not request.user and not self._settings.allow_shared_tell:
            reason = "name a user; only --allow-shared-tell lets clients train the shared model"
            raise RequestError(reason, os.EX_NOPERM)

    def _train(self, request: FeedbackRequest, queued_time: float | None) -> EventResult | None:
        """Runs on the executor's thread, which needs an engine of its own."""
        config = self.config
        if self._engine is None or self._engine.config is not config:
            if self._engine:
                self._engine.close()
            self._engine = FilterEngine(self._settings.model, config=config)
        engine = select_user_engine(self._engine, request.user)
        if "recipients" not in request.fields:
            return apply_event(engine, _create_event(request)._replace(time=queued_time))
        facts = extract_sent_facts(request.message, request.fields["recipients"].split())
        engine.record_sent(facts)
        self._engine.record_sent([("login", value) for kind, value in facts if kind == "from"])
        return None


def _create_event(request: FeedbackRequest) -> MailEvent:
    fields = request.fields
    event = MailEvent(request.message, request.user.lower())
    if "target" not in fields:
        match fields.get("label"):
            case "ham" | "spam" | "forget" as label:
                return event._replace(label=label)
        raise RequestError("Message-class must be ham or spam")
    return event._replace(
        source=fields.get("source") or None,
        target=fields["target"],
        flags=fields.get("flags", "").split(),
        changed_flags=fields.get("changed_flags", "").split(),
        special_use={
            fields.get(name, ""): [use]
            for name in ("source", "target")
            if (use := fields.get(f"{name}_use"))
        },
    )
