"""The milter: collect each message from the mail server, then have it tagged or rejected."""

import asyncio
import contextlib
import re
import socket
import time
from collections import Counter
from dataclasses import replace

from spamfilter.config import Config
from spamfilter.engine import PreparedMessage
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mail.tagging import is_verdict_field, tag
from spamfilter.server import milter_protocol as wire
from spamfilter.server.connection import ClientConnection, RequestError
from spamfilter.server.envelope import Envelope, Recipient
from spamfilter.server.feedback_queue import FeedbackRequest
from spamfilter.server.service import Service
from spamfilter.verdict import Verdict

# The connection lasts as long as the SMTP session, and is silent while a slow sender uploads.
IDLE_TIMEOUT_SECONDS = 2 * 60 * 60
# A rejection needs each recipient's verdict. Mail for more recipients is only tagged.
MAX_RECIPIENTS = 100
# The mail server searches the header once for each field that is renamed.
MAX_RENAMED_FIELDS = 100
# A submission waits this long for its recipients to be stored, and they are then queued.
SUBMISSION_TIMEOUT_SECONDS = 2
REJECTION = b"550 5.7.1 This message was refused as spam"
_SESSION_MACROS = ("j", "v", "daemon_name", "tls_version")
_MACROS = frozenset((*_SESSION_MACROS, "i", "auth_authen", "rcpt_mailer", "rcpt_host"))


async def handle_connection(connection: ClientConnection, service: Service) -> None:
    """Serve one connection from a mail server, which may carry many messages."""
    session, buffer = Session(connection, service), bytearray()
    try:
        while data := await connection.read(IDLE_TIMEOUT_SECONDS):
            _disable_delayed_ack(connection.socket)
            buffer += data
            for code, content in wire.pop_packets(buffer):
                if code == wire.QUIT:
                    return
                if reply := await session.handle_packet(code, content):
                    await connection.send(reply)
            await asyncio.sleep(0)  # A long message must not starve other clients.
    except RequestError as error:
        service.record_error(error, "milter")


def _disable_delayed_ack(client: socket.socket) -> None:
    """Postfix sends no packet until its last is acknowledged, which Linux delays by 40 ms."""
    if client.family != socket.AF_UNIX and hasattr(socket, "TCP_QUICKACK"):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class MessageBuffer:
    """The part of one message that has arrived."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.is_truncated = False
        self.has_received_field = False
        self.verdict_fields: list[bytes] = []


class Session:
    """One SMTP session, as the mail server reports it."""

    def __init__(self, connection: ClientConnection, service: Service) -> None:
        self._connection, self._service = connection, service
        self._reply_stages = wire.STAGES
        self._envelope, self._message = Envelope(), MessageBuffer()

    async def handle_packet(self, code: bytes, data: bytes) -> bytes:
        """Return the packets to send in reply, if any."""
        match code:
            case wire.FIELD:
                name, _, value = data.partition(b"\0")
                self._append_field(name, value.removesuffix(b"\0"))
            case wire.BODY:
                self._append_data(data)
            case wire.HEADER_END:
                self._append_data(b"\r\n")
            case wire.MACROS | wire.CONNECT | wire.HELO | wire.SENDER | wire.RECIPIENT:
                self._update_envelope(code, data)
            case wire.MESSAGE_END:
                self._append_data(data)
                try:
                    return await self._process_message()
                except Exception as error:
                    self._service.record_error(error, "milter")
                    return wire.CONTINUE
                finally:
                    self._reset_message()
            case wire.ABORT:
                self._reset_message()
            case wire.NEXT_CLIENT:
                self._envelope = Envelope()
                self._reset_message()
            case wire.NEGOTIATE:
                reply, self._reply_stages = wire.negotiate_options(data)
                return reply
        return wire.CONTINUE if code in self._reply_stages else b""

    def _update_envelope(self, code: bytes, data: bytes) -> None:
        envelope, macros = self._envelope, self._envelope.macros
        first, *rest = data.decode(errors="surrogateescape").split("\0")
        match code:
            case wire.MACROS:
                # The code of the stage precedes the first name.
                names = [name.strip("{}") for name in (first[1:], *rest[1::2])]
                pairs = zip(names, rest[::2], strict=False)
                macros.update(pair for pair in pairs if pair[0] in _MACROS)
            case wire.CONNECT:
                # The name is followed by a letter for the address family, a port and the address.
                location = data.partition(b"\0")[2]
                address = location[3:].rstrip(b"\0").decode(errors="replace")
                envelope.client_name, envelope.client_port = first, int.from_bytes(location[1:3])
                envelope.client_address = address.removeprefix("IPv6:")
            case wire.HELO:
                envelope.helo_name = first
            case wire.SENDER:
                envelope.sender = first.strip("<>")
                envelope.sender_parameters = " ".join(rest).strip()
            case wire.RECIPIENT if len(envelope.recipients) <= MAX_RECIPIENTS:
                route = macros.pop("rcpt_mailer", ""), macros.pop("rcpt_host", "")
                envelope.recipients.append(Recipient(first.strip("<>"), *route))

    def _append_field(self, name: bytes, value: bytes) -> None:
        message, field = self._message, b"%b: %b" % (name, value)
        self._append_data(field + b"\r\n")
        message.has_received_field |= name.lower() == b"received"
        if is_verdict_field(field) and len(message.verdict_fields) < MAX_RENAMED_FIELDS:
            message.verdict_fields.append(field)

    def _append_data(self, data: bytes) -> None:
        """A message above SCORED_BYTES or the worker's memory limit is classified by its start."""
        message = self._message
        if not message.is_truncated:
            message.data += data
            message.is_truncated = len(message.data) >= SCORED_BYTES
            try:
                self._connection.set_buffered_bytes(len(message.data))
            except RequestError:
                message.is_truncated = True

    def _reset_message(self) -> None:
        macros = {k: v for k, v in self._envelope.macros.items() if k in _SESSION_MACROS}
        self._envelope = replace(self._envelope, macros=macros, sender="", recipients=[])
        self._message = MessageBuffer()
        self._connection.set_buffered_bytes(0)

    async def _process_message(self) -> bytes:
        start_time, service, envelope = time.perf_counter(), self._service, self._envelope
        config, queue_id = service.config, envelope.macros.get("i", "")
        was_relayed = self._message.has_received_field
        if envelope.login or envelope.is_outbound(config, was_relayed, service.engine.list_users):
            raw = bytes(self._message.data)
            if envelope.login:
                await self._record_submission(raw)
            details = {"user": envelope.login, "queue_id": queue_id}
            seconds = time.perf_counter() - start_time
            service.log.write_event("skipped=outbound via=milter", raw, seconds, details)
            return wire.CONTINUE
        raw = envelope.build_trace_fields() + self._message.data
        users = {recipient.user for recipient in envelope.recipients}
        # All recipients get the same header, so a personal model counts only for a single one.
        user = next(iter(users)) if len(users) == 1 else ""
        message = await service.prepare_message(raw)
        verdict = self._classify(message, user)
        rejected = (
            not config.shadow
            and verdict.should_reject(config.reject_above)
            and len(envelope.recipients) <= MAX_RECIPIENTS
            and self._do_personal_models_agree(message, users)
        )
        if rejected:
            reply = wire.reject_message(REJECTION)
            if service.metrics:
                service.metrics.rejections.inc()
        else:
            reply = _build_tag_packets(self._message.verdict_fields, verdict, config)
            reply += wire.CONTINUE
        action = "rejected" if rejected else "tagged"
        service.record_verdict(
            verdict, raw, start_time, "milter", user=user, action=action, queue_id=queue_id
        )
        return reply

    def _do_personal_models_agree(self, message: PreparedMessage, recipients: set[str]) -> bool:
        """Whether nobody who may receive the message objects to its rejection."""
        engine = self._service.engine
        if not (users := set(engine.list_users())):
            return True
        for user in recipients & users:
            verdict = engine.for_user(user).classify_prepared(message)
            if not verdict.should_reject(engine.config.reject_above):
                return False
        # An address with no personal model may be anyone's alias, as a milter sees no expansion.
        others = users - recipients if recipients - users else set()
        return len(others) <= MAX_RECIPIENTS and all(
            engine.for_user(user).classify_prepared(message).is_spam for user in others
        )

    async def _record_submission(self, raw: bytes) -> None:
        """Store the user's correspondents, if possible before the message is delivered."""
        fields = {"recipients": " ".join(r.address for r in self._envelope.recipients)}
        header = raw.partition(b"\r\n\r\n")[0] + b"\r\n\r\n"
        request = FeedbackRequest(self._envelope.login, fields, header, time.time())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SUBMISSION_TIMEOUT_SECONDS):
                await self._service.trainer.submit(request)

    def _classify(self, message: PreparedMessage, user: str) -> Verdict:
        """An address that is an invalid user name must not bypass the filter."""
        with contextlib.suppress(RequestError):
            return self._service.classify(message, user)
        return self._service.classify(message, "")


def _build_tag_packets(before: list[bytes], verdict: Verdict, config: Config) -> bytes:
    """Return the edits that tag a message. `before` has the fields that tagging may rename.

    The protocol cannot rename a field, so it is deleted and added again below ours.
    """
    header = b"".join(field + b"\n" for field in before)
    tagged = tag(header, verdict, config.cutoffs, shadow=config.shadow)
    after = re.split(rb"\n(?![ \t])", tagged)[:-1]
    while before and after and before[-1] == after[-1]:
        before, after = before[:-1], after[:-1]
    counts: Counter[bytes] = Counter()
    deletions = []
    for field in before:
        name = field.partition(b":")[0]
        counts[name.lower()] += 1
        deletions.append(wire.delete_field(name, counts[name.lower()]))
    # The reverse order keeps each deletion's index valid, and each insertion above the last.
    insertions = [wire.prepend_field(field.removesuffix(b"\r")) for field in after]
    return b"".join([*reversed(deletions), *reversed(insertions)])
