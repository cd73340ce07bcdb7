"""The SMTP envelope that a milter receives: the direction of a message, and its trace fields."""

import email.utils
import ipaddress
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from spamfilter.config import Config

# Not `is_private`, which includes the documentation and other reserved ranges.
PRIVATE_NETWORKS = tuple(
    map(
        ipaddress.ip_network,
        ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7"),
    )
)


class Recipient(NamedTuple):
    """`transport` and `next_hop` are the mail server's route, before any alias is expanded."""

    address: str
    transport: str = ""
    next_hop: str = ""

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2].lower() if "@" in self.address else "localhost"

    @property
    def user(self) -> str:
        """`Ann+shop@example.org` is the user `ann@example.org`."""
        return re.sub(r"(?<=.)\+[^@]*", "", self.address.lower(), count=1)


@dataclass
class Envelope:
    client_name: str = "unknown"
    client_address: str = ""
    client_port: int | None = None
    helo_name: str = "unknown"
    macros: dict[str, str] = field(default_factory=dict)
    sender: str = ""
    sender_parameters: str = ""
    recipients: list[Recipient] = field(default_factory=list)

    @property
    def login(self) -> str:
        return self.macros.get("auth_authen", "")

    @property
    def server_name(self) -> str:
        return self.macros.get("j", "localhost")

    @property
    def is_from_sendmail(self) -> bool:
        """Postfix presents mail from sendmail(1) as a connection from port 0 of localhost."""
        return (self.client_address, self.client_port) in (("127.0.0.1", 0), ("::1", 0))

    def is_outbound(
        self, config: Config, was_relayed: bool, list_users: Callable[[], Iterable[str]]
    ) -> bool:
        """Whether the message originates here, though its sender did not log in.

        A trusted client proves nothing alone, as fetchmail and gateways hand over inbound mail.
        `was_relayed` is whether the message already has a Received field.
        """
        if self.macros.get("daemon_name") == "ORIGINATING":
            return True
        if self.is_from_sendmail and not was_relayed:
            return True
        candidates = [
            recipient
            for recipient in self.recipients
            if not self._is_own_domain(recipient.domain, config)
        ]
        if not candidates:
            return False
        if config.local_domains:
            # The mail server relays to other domains only for clients that it trusts.
            return any("smtp" in (recipient.transport or "smtp") for recipient in candidates)
        if self.is_from_sendmail:
            # The mail server gives no routes for these recipients.
            user_domains = {Recipient(user).domain for user in list_users()}
            return any(recipient.domain not in user_domains for recipient in candidates)
        # A next hop that is not the domain is a relay host, or else the back end behind a gateway.
        return any(
            "smtp" in recipient.transport
            and (recipient.next_hop.lower() == recipient.domain or self._has_private_client())
            for recipient in candidates
        )

    def build_trace_fields(self) -> bytes:
        """Return Return-Path and Received as Postfix will store them. A milter sees neither."""
        software = self.macros.get("v", "").partition(" ")[0]
        hop = f"by {self.server_name}" + (f" ({software})" if software else "")
        if not self.is_from_sendmail:
            # Without reverse DNS, the milter gets "[address]" as the name.
            name = "unknown" if self.client_name.startswith("[") else self.client_name
            address = "IPv6:" * (":" in self.client_address) + self.client_address
            protocol = self._infer_protocol()
            hop = f"from {self.helo_name} ({name} [{address}])\r\n\t{hop} with {protocol}"
        hop += f" id {self.macros.get('i', '0')}"
        if len(self.recipients) == 1 and not self.is_from_sendmail:
            hop += f"\r\n\tfor <{self.recipients[0].address}>"
        date = email.utils.formatdate(localtime=True)
        text = f"Return-Path: <{self.sender}>\r\nReceived: {hop}; {date}\r\n"
        return text.encode(errors="surrogateescape")

    def _infer_protocol(self) -> str:
        """A milter is not told HELO from EHLO, but only EHLO allows TLS and MAIL parameters."""
        tls_suffix = "S" if self.macros.get("tls_version") else ""
        if "SMTPUTF8" in self.sender_parameters.upper():
            return f"UTF8SMTP{tls_suffix}"
        return f"ESMTP{tls_suffix}" if tls_suffix or self.sender_parameters else "SMTP"

    def _is_own_domain(self, domain: str, config: Config) -> bool:
        if domain == "localhost" or f".{self.server_name.lower()}".endswith(f".{domain}"):
            return True
        return any(f".{domain}".endswith(f".{own.lower()}") for own in config.local_domains)

    def _has_private_client(self) -> bool:
        try:
            address = ipaddress.ip_address(self.client_address)
        except ValueError:
            return False
        return any(address in network for network in PRIVATE_NETWORKS)
