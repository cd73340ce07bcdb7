"""`spamfilter serve`: a server for Postfix, Exim, spamc and other SpamAssassin clients."""

import contextlib
import os
import re
from typing import Any
lazy import ipaddress

import click

from spamfilter.cli.filter import log_option, shadow_option
from spamfilter.cli.options import model_option, user_models_option
from spamfilter.cli.output import print_status, print_warning
lazy from spamfilter.server.listeners import (
    Address,
    Listener,
    Protocol,
    format_address,
    open_listeners,
)
lazy from spamfilter.server.metrics import open_metrics
lazy from spamfilter.server.settings import Settings, find_model_error, read_config
lazy from spamfilter.server.supervisor import Supervisor

LOOPBACK = "127.0.0.1"
SPAMD_PORT = 783
MAX_DEFAULT_WORKERS = 4
ANNOUNCEMENTS = {
    "spamd": "Listening on",
    "milter": "Listening as a milter on",
    "metrics": "Listening for Prometheus on",
}


@click.command(short_help="Serve Postfix, Exim, spamc and other SpamAssassin clients.")
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help=f"Where to answer spamd clients.  [default: {LOOPBACK}:{SPAMD_PORT}, unless --milter]",
)
@click.option("--socket", "socket_path", metavar="PATH", help="Answer them on a Unix socket.")
@click.option("--milter", metavar="ADDRESS", help="Be a milter, at HOST:PORT or unix:PATH.")
@click.option(
    "--reject-above",
    metavar="PROBABILITY",
    type=click.FloatRange(0.5, 1, max_open=True),
    help="Have the milter reject spam that is at least this certain, such as 0.9999.",
)
@shadow_option
@model_option
@user_models_option
@click.option("--allow-tell", is_flag=True, help="Let clients train, as with spamc -L spam.")
@click.option(
    "--allow-shared-tell",
    is_flag=True,
    help="With user models, also let a client that names no user train the shared model.",
)
@log_option
@click.option("--metrics", metavar="HOST:PORT", help="Serve counters and timings to Prometheus.")
@click.option(
    "--workers",
    metavar="N",
    type=click.IntRange(1, 256),
    default=min(os.cpu_count() or 1, MAX_DEFAULT_WORKERS),
    help=f"Processes to run.  [default: one a core, up to {MAX_DEFAULT_WORKERS}]",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 3600, min_open=True),
    default=30,
    help="Drop a spamd client that is idle for this long.  [default: 30]",
)
def command(
    listen: str | None,
    socket_path: str | None,
    milter: str | None,
    metrics: str | None,
    model: str | None,
    allow_tell: bool,
    allow_shared_tell: bool,
    workers: int,
    timeout: float,
    **config_options: Any,
) -> None:
    """Answer SpamAssassin's spamd protocol, the milter protocol or both, until SIGTERM or Ctrl-C.

    New training takes effect at once, and SIGHUP reloads the config file. Under systemd's socket
    activation, an address uses the inherited socket with its path or port. The protocols have no
    authentication: whoever can connect can classify mail, and with --allow-tell can train any
    user's model.

    \b
    Examples:
      spamfilter serve --listen 127.0.0.1:7830
      spamc -p 7830 < message.eml
      spamfilter serve --socket /run/spamfilter/spamd.sock --allow-tell
      spamfilter serve --milter 127.0.0.1:7831 --reject-above 0.9999
    """
    if listen and socket_path:
        raise click.UsageError("give --listen or --socket, not both")
    if config_options["reject_above"] and not milter:
        raise click.UsageError("only the milter can reject mail, so --reject-above needs --milter")
    addresses: dict[Protocol, Address] = {}
    if listen or socket_path:
        addresses["spamd"] = socket_path or _parse_tcp_address(listen or "", "--listen", SPAMD_PORT)
    if milter:
        addresses["milter"] = _parse_milter_address(milter)
    if metrics:
        addresses["metrics"] = _parse_tcp_address(metrics, "--metrics")
    settings = Settings(
        model, config_options, allow_tell or allow_shared_tell, allow_shared_tell, timeout
    )
    config = read_config(settings)
    with (
        open_listeners(addresses, (LOOPBACK, SPAMD_PORT)) as listeners,
        open_metrics() if metrics else contextlib.nullcontext() as shared_metrics,
    ):
        # The server starts regardless: the model may yet be trained, or its Redis come back.
        if error_message := find_model_error(settings, config):
            print_warning(error_message)
        supervisor = Supervisor(listeners, settings, config, shared_metrics)
        supervisor.run(workers, on_ready=lambda: _print_addresses(listeners))


def _parse_tcp_address(text: str, option: str, default_port: int | None = None) -> tuple[str, int]:
    """The host may be omitted, and so may a port that has a default."""
    match = re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]*?)(?:(?:^|:)(\d{1,5}))?", text, re.ASCII)
    port = match and (match[2] or default_port)
    if not match or not port or int(port) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT", param_hint=option)
    return match[1].strip("[]") or LOOPBACK, int(port)


def _parse_milter_address(text: str) -> Address:
    """Also accept Postfix's form, `inet:HOST:PORT`, and Sendmail's, `inet:PORT@HOST`."""
    if text.startswith(("unix:", "local:")):
        return text.partition(":")[2]
    if "/" in text:
        return text
    address = re.sub(r"^(\d+)@(.+)", r"\2:\1", re.sub("^inet6?:", "", text))
    return _parse_tcp_address(address, "--milter")


def _print_addresses(listeners: list[Listener]) -> None:
    for listener in listeners:
        address = listener.socket.getsockname()
        if isinstance(address, tuple) and not ipaddress.ip_address(address[0]).is_loopback:
            print_warning("other hosts can connect, with no password and no encryption")
        print_status(f"{ANNOUNCEMENTS[listener.protocol]} {format_address(address)}")
