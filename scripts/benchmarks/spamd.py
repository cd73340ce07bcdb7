"""Time `spamfilter serve` on loopback, with personal models in use: over spamd, and as a milter.

    python scripts/benchmarks/spamd.py CORPUS

CORPUS is a directory with an `index` of `label path` lines. Half its mail trains the shared model.
The other half is sent, each message for one of the users in turn, who has made some corrections.
The milter's part needs Postfix and root, and the comparison of single calls needs bogofilter.

Prints one JSON object. The clients run on the same cores as the server. Memory is read from /proc.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import selectors
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from spamfilter.config import Config
from spamfilter.engine import FilterEngine

sys.path.insert(0, str(Path(__file__).parent.parent))
from benchmarks.postfix import DOMAIN, HOST, Postfix, find_free_port

TIMED_CALLS = 300
SPAMC_BYTES = 500 * 1024
STALL_SECONDS = 30
CORRECTIONS_PER_USER = 10
SMTP_SESSIONS = 8

Labelled = list[tuple[bytes, str]]


def read_corpus(directory: Path, limit: int) -> Labelled:
    lines = (directory / "index").read_text().splitlines()
    entries = [line.split(None, 1) for line in lines[:: max(1, len(lines) // limit)][:limit]]
    mail = [((directory / path).read_bytes(), label) for label, path in entries]
    return [(raw, label) for raw, label in mail if len(raw) < SPAMC_BYTES]


def train_models(config: Config, shared: Labelled, corrections: Labelled, users: list[str]) -> None:
    os.mkdir(config.user_models)
    remaining = itertools.cycle(corrections)
    with FilterEngine(config.model, config=config) as spam_filter:
        spam_filter.learn_many(shared)
        for user in users:
            spam_filter.for_user(user).learn_many(itertools.islice(remaining, CORRECTIONS_PER_USER))


@contextlib.contextmanager
def start_server(config: Config, log: Path) -> Iterator[tuple[int, int, int]]:
    """A running server's process id, spamd port and milter port. It logs as it does by default."""
    port, milter_port = find_free_port(), find_free_port()
    command = [sys.executable, "-m", "spamfilter", "serve", "--model", config.model]
    command += ["--user-models", config.user_models]
    command += ["--listen", f"{HOST}:{port}", "--milter", f"{HOST}:{milter_port}"]
    environment = os.environ | {"SPAMFILTER_CONFIG": os.devnull}
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=environment) as process:
        try:
            while "as a milter" not in log.read_text():
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.05)
            yield process.pid, port, milter_port
        finally:
            process.terminate()


def list_process_directories(pid: int) -> list[Path]:
    """Return the /proc directories of `pid` and all its descendants."""
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return [Path(f"/proc/{pid}"), *itertools.chain(*map(list_process_directories, children))]


def measure_memory_mb(pid: int) -> float:
    """Proportional set size, so that pages which the workers share count once."""
    maps = [(directory / "smaps_rollup").read_text() for directory in list_process_directories(pid)]
    return round(sum(int(re.search(r"Pss: +(\d+)", text)[1]) for text in maps) / 1024, 1)


def measure_cpu_seconds(pid: int) -> float:
    directories = list_process_directories(pid)
    files = [file for directory in directories for file in directory.glob("task/*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def time_calls(commands: dict[str, list[str]], messages: list[bytes]) -> dict[str, float]:
    """Median milliseconds for a whole process, with the programs taking turns on each message."""
    times = {name: [] for name in commands}
    for message in messages[:: max(1, len(messages) // TIMED_CALLS)]:
        for name, command in commands.items():
            start = time.perf_counter()
            result = subprocess.run(command, input=message, capture_output=True)
            times[name].append(time.perf_counter() - start)
            if result.returncode > 2:
                sys.exit(f"{name} failed: {result.stderr.decode()}")
    return {name: round(1000 * statistics.median(values), 2) for name, values in times.items()}


def run_load(pid: int, port: int, checks: list[bytes], clients: int, seconds: float) -> dict:
    """Each client connects, sends a CHECK, reads the reply, and starts again."""
    requests = itertools.cycle(checks)
    selector = selectors.DefaultSelector()
    latencies, errors, memory = [], 0, []
    cpu_before, start = measure_cpu_seconds(pid), time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds or selector.get_map():
        if elapsed > (len(memory) + 1) * seconds / 6:
            memory.append(measure_memory_mb(pid))
        while elapsed < seconds and len(selector.get_map()) < clients:
            client = socket.socket()
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SPAMC_BYTES)
            client.connect((HOST, port))
            client.sendall(next(requests))
            selector.register(client, selectors.EVENT_READ, time.monotonic())
        for key, _ in selector.select(STALL_SECONDS) or sys.exit("the server stalled"):
            selector.unregister(key.fileobj)
            with key.fileobj as client:
                try:
                    errors += not client.recv(4096).startswith(b"SPAMD/1.1 0 EX_OK\r\nSpam: ")
                except OSError:
                    errors += 1
            latencies.append(time.monotonic() - key.data)
    return {
        "clients": clients,
        "messages": len(latencies),
        "errors": errors,
        "messages_a_second": round(len(latencies) / elapsed),
        "server_cpu_ms_a_message": round(
            1000 * (measure_cpu_seconds(pid) - cpu_before) / len(latencies), 3
        ),
        "slowest_ms": round(1000 * max(latencies)),
        "memory_mb": memory,
    }


def time_single_calls(port: int, user: str, shared: Labelled, messages: list[bytes]) -> dict | str:
    if not shutil.which("bogofilter"):
        return "needs bogofilter"
    with tempfile.TemporaryDirectory() as words:
        bogofilter = ["bogofilter", "-C", "-d", words]
        for flag, expected in ("-n", "ham"), ("-s", "spam"):
            mbox = b"".join(b"From a\n%b\n\n" % raw for raw, label in shared if label == expected)
            subprocess.run([*bogofilter, "-M", flag], input=mbox, check=True)
        commands = {
            "spamc": ["spamc", "-c", "-x", "-d", HOST, "-p", str(port), "-u", user],
            "spamc_start_up_alone": ["spamc", "-V"],
            "bogofilter": bogofilter,
        }
        return time_calls(commands, messages)


def time_smtp_source(postfix: Postfix, file: Path, user: str, sessions: int, count: int) -> float:
    """The seconds that Postfix takes to accept a message this many times, a connection each."""
    command = ["/usr/sbin/smtp-source", "-s", str(sessions), "-m", str(count), "-F", file]
    command += ["-M", "sender.example", "-f", "a@sender.example", "-t", user]
    start = time.perf_counter()
    subprocess.run([*command, f"{HOST}:{postfix.port}"], check=True)
    return time.perf_counter() - start


def time_milter(pid: int, port: int, log: Path, raw: bytes, user: str, count: int) -> dict | str:
    """The same Postfix with and without the milter. It discards what it has accepted."""
    if os.geteuid() or not os.path.exists("/usr/sbin/smtp-source"):
        return "needs Postfix, and root"
    file = log.with_name("message")
    file.write_bytes(raw)
    results: dict = {"message_bytes": len(raw)}
    for name, milters in ("without", ""), ("with", f"inet:{HOST}:{port}"):
        with Postfix("virtual_transport = discard", f"smtpd_milters = {milters}") as postfix:
            time_smtp_source(postfix, file, user, SMTP_SESSIONS, 50)  # It starts its processes.
            cpu_before = measure_cpu_seconds(pid)
            together = time_smtp_source(postfix, file, user, SMTP_SESSIONS, count)
            cpu = measure_cpu_seconds(pid) - cpu_before
            alone = time_smtp_source(postfix, file, user, 1, count)
        results[name] = {
            "messages_a_second": round(count / together),
            "ms_a_message_in_one_session": round(1000 * alone / count, 2),
        }
    delays = [results[name]["ms_a_message_in_one_session"] for name in ("with", "without")]
    return results | {
        "added_ms": round(delays[0] - delays[1], 2),
        "server_cpu_ms_a_message": round(1000 * cpu / count, 3),
        "untagged": 50 + 2 * count - log.read_text().count("via=milter"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--messages", type=int, default=10_000, help="the maximum to read")
    parser.add_argument("--users", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=60, help="for the run with 200 clients")
    options = parser.parse_args()
    mail = read_corpus(options.corpus, options.messages)
    shared, later = mail[::2], mail[1::2]
    messages = [raw for raw, _ in later]
    users = [f"user{number}@{DOMAIN}" for number in range(options.users)]
    checks = [
        b"CHECK SPAMC/1.5\r\nUser: %b\r\nContent-length: %d\r\n\r\n%b" % (user, len(raw), raw)
        for raw, user in zip(messages, itertools.cycle(map(str.encode, users)))
    ]
    # smtp-source sends one message again and again, so it gets the one of median size.
    typical = sorted(messages, key=len)[len(messages) // 2]
    typical = re.sub(rb"\AFrom .*\n", b"", typical)
    with tempfile.TemporaryDirectory() as directory:
        config = Config(model=f"{directory}/model.db", user_models=f"{directory}/users")
        log, seconds = Path(directory, "log"), options.seconds
        train_models(config, shared, later, users)
        with start_server(config, log) as (pid, port, milter_port):
            # A worker looks tokens up in the model until it has been busy, and then loads it all.
            run_load(pid, port, checks, 8, min(3, seconds))
            results = {
                "users": len(users),
                "throughput": run_load(pid, port, checks, 8, min(10, seconds)),
                "many_clients": run_load(pid, port, checks, 200, seconds),
                "milter": time_milter(
                    pid, milter_port, log, typical, users[0], round(50 * seconds)
                ),
                "single_calls_ms": time_single_calls(port, users[0], shared, messages),
            }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
