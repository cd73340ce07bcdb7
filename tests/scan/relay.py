import contextlib
import socket
import threading

import pytest

from spamfilter.config import MailboxConfig
from spamfilter.engine import FilterEngine
from spamfilter.scan.run import scan_mailbox


class Relay:
    """A proxy to the IMAP server on `port`, which records the client's lines in `sent`.

    `edit` rewrites each line of a reply. If `intercept` returns a reply to a command, such as
    b"NO busy", the server never sees it. The relay fails midway through reply number `cut_at`.
    """

    def __init__(self, port, *, cut_at=0, edit=lambda line: line, intercept=lambda command: None):
        self.sent, self.command_count, self.connection_count = b"", 0, 0
        self.port, self.cut_at, self.edit, self.intercept = port, cut_at, edit, intercept
        self._threads = []

    def scan(self, mailbox_fixture, junk):
        with self.redirect_connections(), FilterEngine() as engine:
            return scan_mailbox(engine, MailboxConfig(mailbox_fixture.path, junk))

    @contextlib.contextmanager
    def redirect_connections(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(socket, "create_connection", self._connect)
            yield
        for thread in self._threads:
            thread.join()

    passing = redirect_connections

    def _connect(self, *_, **__):
        if 0 < self.cut_at <= self.command_count:
            raise ConnectionRefusedError
        self.connection_count += 1
        client, server = socket.socket(), socket.socket()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            client.connect(listener.getsockname())
            near = listener.accept()[0]
        server.connect(("127.0.0.1", self.port))
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._threads.append(threading.Thread(target=self._relay, args=[near, server]))
        self._threads[-1].start()
        return client

    def _relay(self, near, server):
        replying = threading.Thread(target=self._forward_replies, args=[near, server])
        with near, server:
            replying.start()
            with contextlib.suppress(OSError), near.makefile("rb") as commands:
                for command in commands:
                    self.command_count += 1
                    self.sent += command
                    if reply := self.intercept(command):
                        near.sendall(b"%b %b\r\n" % (command.split()[0], reply))
                    else:
                        server.sendall(command)
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            replying.join()

    def _forward_replies(self, near, server):
        with contextlib.suppress(OSError), server.makefile("rb") as replies:
            for line in replies:
                if 0 < self.cut_at <= self.command_count:
                    # The server has run the command once its tagged reply comes.
                    tag, reply = self.sent.splitlines()[-1].split()[0], line
                    while line and not line.startswith((tag, b"+ ")):
                        reply += (line := replies.readline())
                    near.sendall(reply[: len(reply) // 2])
                    break
                near.sendall(self.edit(line))
        with contextlib.suppress(OSError):
            near.shutdown(socket.SHUT_RDWR)
