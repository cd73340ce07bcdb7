"""Time `setup` and `scan` on Dovecot, through a proxy that adds 50 ms to each round trip.

    python scripts/benchmarks/imap.py INDEX

The account holds 1,000 messages of the corpus, and then ten times as many. Each figure is one run.
"""

import contextlib
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.extend(map(str, Path(__file__).resolve().parents[1:3]))
from benchmarks.corpus import PROGRAM, Mail, read_index, repeat_messages, write_sorted_maildir

from tests.dovecot import PASSWORD, Dovecot

ROUND_TRIP_SECONDS = 0.05
NEW_MESSAGES = 20


def run_in_background(function, *arguments) -> None:
    def run_quietly() -> None:
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=run_quietly, daemon=True).start()


def forward_delayed(source: socket.socket, target: socket.socket) -> None:
    """Pass bytes one way, each of them half a round trip late."""
    in_flight = queue.SimpleQueue()

    def deliver() -> None:
        for due, data in iter(in_flight.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    run_in_background(deliver)
    while data := source.recv(1 << 16):
        in_flight.put((time.monotonic() + ROUND_TRIP_SECONDS / 2, data))
    in_flight.put(None)


def run_proxy(listener: socket.socket, port: int) -> None:
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        run_in_background(forward_delayed, client, server)
        run_in_background(forward_delayed, server, client)


def measure(mails: list[Mail], new: list[Mail], home: str) -> None:
    environment = {"HOME": home, "SPAMFILTER_IMAP_PASSWORD": PASSWORD, "PATH": os.defpath}

    def time_command(title: str, *arguments: str) -> None:
        start = time.perf_counter()
        subprocess.run([PROGRAM, *arguments], env=environment, check=True, capture_output=True)
        print(f"{len(mails):,} messages, {title}: {time.perf_counter() - start:.2f} s", flush=True)

    server = Dovecot()
    write_sorted_maildir(server.get_home() / "Maildir", mails)
    with server, socket.create_server(("127.0.0.1", 0)) as listener:
        run_in_background(run_proxy, listener, server.port)
        address = f"imap://user@127.0.0.1:{listener.getsockname()[1]}"
        time_command("setup", "setup", address, "--yes", "--no-schedule")
        time_command("first scan", "scan")
        with server.connect() as client:
            for mail in new:
                client.append("INBOX", mail.raw)
        time_command(f"scan of {len(new)} new", "scan")
        time_command("review", "review", "--format", "jsonl")
        time_command("undo", "undo", "--yes")
        time_command("scan after undo", "scan")
        time_command("idle scan", "scan")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    corpus = read_index(Path(sys.argv[1]))
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            measure(list(repeat_messages(corpus, count)), corpus[-NEW_MESSAGES:], scratch)
