"""The handlers for the verbs of the spamd protocol."""

import os
import re
import time

from spamfilter.config import Config
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mail.tagging import REQUIRED_POINTS, compute_points, tag_head
from spamfilter.server.connection import ClientConnection, RequestError
from spamfilter.server.feedback_queue import FeedbackRequest
from spamfilter.server.service import Service
from spamfilter.server.spamd_protocol import PONG, Request, format_error, format_reply, read_request
from spamfilter.verdict import Verdict

# spamc joins a HEADERS reply to whatever follows the first of these in its own copy.
_BODY_START = re.compile(rb"\r\n\r\n|\n\n|\Z")


async def handle_connection(connection: ClientConnection, service: Service) -> None:
    """Answer a client's only request."""
    try:
        request = await read_request(connection.receive)
        # A compressed message is larger now than it was on the wire.
        connection.set_buffered_bytes(len(request.message))
    except RequestError as error:
        reply = format_error(service.record_error(error, "spamd"))
    else:
        reply = await _handle_request(request, service)
    await connection.send_last_reply(reply)


async def _handle_request(request: Request, service: Service) -> bytes:
    try:
        match request.verb:
            case "PING":
                return PONG
            case "SKIP":
                return b""
            case "TELL":
                return await _handle_tell(request, service)
        return await _handle_check(request, service)
    except Exception as error:
        return format_error(service.record_error(error, "spamd"))


async def _handle_check(request: Request, service: Service) -> bytes:
    """Answer any verb that asks for a verdict."""
    start_time, user, config = time.perf_counter(), request.headers.get("user", ""), service.config
    verdict = service.classify(await service.prepare_message(request.message[:SCORED_BYTES]), user)
    # In shadow mode, no client may act on the reply.
    score = 0.0 if config.shadow else compute_points(verdict, config.cutoffs)
    status = f"{score >= REQUIRED_POINTS} ; {score} / {REQUIRED_POINTS}"
    reply = format_reply(request, {"Spam": status}, _build_body(request, verdict, score, config))
    service.record_verdict(verdict, request.message, start_time, "spamd", user=user)
    return reply


async def _handle_tell(request: Request, service: Service) -> bytes:
    """Train or forget. There is no remote database, so "remote" is ignored."""
    headers = request.headers
    learn, forget = ("local" in headers.get(name, "").lower() for name in ("set", "remove"))
    if learn and forget:
        raise RequestError("TELL cannot both set and remove")
    if not request.message.strip():
        raise RequestError("the message is empty", os.EX_DATAERR)
    feedback = FeedbackRequest.parse(headers.get("user", ""), request.message, time.time())
    if "target" not in feedback.fields or "recipients" in feedback.fields:
        label = "forget" if forget else headers.get("message-class", "").lower()
        feedback = feedback._replace(fields={"label": label})
    if (learn or forget) and await service.trainer.submit(feedback):
        return format_reply(request, {"DidSet" if learn else "DidRemove": "local"})
    return format_reply(request, {})


def _build_body(request: Request, verdict: Verdict, score: float, config: Config) -> bytes | None:
    head = request.message[:SCORED_BYTES]
    match request.verb:
        case "PROCESS":
            tagged = tag_head(head, verdict, config.cutoffs, shadow=config.shadow)
            return tagged + request.message[SCORED_BYTES:]
        case "HEADERS":
            header = head[: next(_BODY_START.finditer(head)).end()]
            return tag_head(header, verdict, config.cutoffs, shadow=config.shadow)
        case "SYMBOLS":
            return _get_symbol(verdict).encode()
        case "REPORT_IFSPAM" if score < REQUIRED_POINTS:
            return b""
        case "REPORT" | "REPORT_IFSPAM":
            return _format_report(verdict, score)
    return None


def _get_symbol(verdict: Verdict) -> str:
    return f"SPAMFILTER_{verdict.label.upper()}"


def _format_report(verdict: Verdict, score: float) -> bytes:
    """Use SpamAssassin's layout. It ends up in headers and bounces, so it quotes no mail."""
    overruled = ", overruled" if verdict.reason else ""
    return (
        f"Content analysis details: ({score} points, {REQUIRED_POINTS} required)\n\n"
        " pts rule name              description\n"
        f"---- {'-' * 22} {'-' * 40}\n"
        f"{score:4} {_get_symbol(verdict):22} "
        f"Probability of spam is {verdict.probability:.3f}{overruled}\n"
    ).encode()
