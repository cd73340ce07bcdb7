"""Listening sockets: bound here, or inherited from systemd's socket activation."""

import contextlib
import errno
import os
import socket
import stat
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from spamfilter.errors import ConfigError, describe_error

BACKLOG = 1024
# See sd_listen_fds(3).
FIRST_INHERITED_DESCRIPTOR = 3

type Protocol = Literal["spamd", "milter", "metrics"]
# A Unix socket's path, or a host and a port.
type Address = str | tuple[str, int]


class Listener(NamedTuple):
    protocol: Protocol
    socket: socket.socket
    # An inherited socket stays open after this process exits, and its backlog goes to the next one.
    is_inherited: bool


@contextlib.contextmanager
def open_listeners(
    addresses: Mapping[Protocol, Address], default_address: Address
) -> Iterator[list[Listener]]:
    """Listen on each address, through the inherited socket that is bound to it if there is one.

    With neither spamd nor a milter in `addresses`, spamd gets the first inherited socket, or else
    `default_address`.
    """
    unclaimed, listeners = _inherit_sockets(), []
    if not addresses.keys() & {"spamd", "milter"}:
        addresses = {
            "spamd": unclaimed[0].getsockname() if unclaimed else default_address,
            **addresses,
        }
    with contextlib.ExitStack() as stack:
        for protocol, address in addresses.items():
            if inherited := next((s for s in unclaimed if _is_bound_to(s, address)), None):
                unclaimed.remove(inherited)
            elif isinstance(address, str):
                stack.callback(_remove_stale_socket, address)
            listener = stack.enter_context(inherited or _bind_socket(address))
            listeners.append(Listener(protocol, listener, inherited is not None))
        if unclaimed:
            # Its clients would wait forever.
            raise ConfigError(
                f"inherited a socket on {format_address(unclaimed[0].getsockname())}, "
                "which matches none of --listen, --socket, --milter and --metrics"
            )
        yield listeners


def format_address(address: Address) -> str:
    if isinstance(address, str):
        return address
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _inherit_sockets() -> list[socket.socket]:
    if os.environ.pop("LISTEN_PID", "") != str(os.getpid()):
        return []
    try:
        count = int(os.environ.pop("LISTEN_FDS", "0"))
        sockets = [socket.socket(fileno=FIRST_INHERITED_DESCRIPTOR + i) for i in range(count)]
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot use the sockets that LISTEN_FDS names: {error}") from error
    for inherited in sockets:
        inherited.set_inheritable(False)
    return sockets


def _is_bound_to(listener: socket.socket, address: Address) -> bool:
    bound = listener.getsockname()
    if isinstance(address, str):
        return isinstance(bound, str) and os.path.realpath(bound) == os.path.realpath(address)
    # The socket unit decides the interface.
    return isinstance(bound, tuple) and bound[1] == address[1]


def _bind_socket(address: Address) -> socket.socket:
    try:
        if isinstance(address, tuple):
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            return socket.create_server(address, family=family, backlog=BACKLOG)
        _remove_stale_socket(address)
        listener = socket.create_server(address, family=socket.AF_UNIX, backlog=BACKLOG)
        os.chmod(address, 0o660)
        return listener
    except OSError as error:
        cause = describe_error(error).partition(" (while")[0]
        if error.errno == errno.EACCES and isinstance(address, tuple):
            cause += "; ports below 1024 need privileges, so choose another"
        raise ConfigError(f"cannot listen on {format_address(address)}: {cause}") from error


def _remove_stale_socket(path: str) -> None:
    """Unlink `path` if it is a socket with no listener. A successor's socket must stay."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)
