import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from spamfilter.support.isolation import LimitError, call_limited, check_isolation
from tests.conftest import ROOT
from tests.support.parsers import (
    allocate_gigabyte,
    call_nested_loop,
    echo_data,
    interrupt_caller,
    loop_catching_everything,
    loop_in_c,
    loop_logging,
    print_and_raise,
    raise_segfault,
)

PRELUDE = f"""
import os, signal, sys
sys.path.append({str(ROOT)!r})
from spamfilter.support import isolation
from tests.support.parsers import *
"""


def run_python(code, **options):
    command = [sys.executable, "-P", "-X", "dev", "-c", PRELUDE + code]
    return subprocess.run(command, capture_output=True, check=True, **options)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (loop_logging, "timeout"),
        (loop_catching_everything, "timeout"),
        (loop_in_c, "timeout"),
        (raise_segfault, "crash"),
        (allocate_gigabyte, "memory limit"),
    ],
)
def test_failure_ends_only_its_own_call(function, reason):
    with pytest.raises(LimitError, match=reason):
        call_limited(function, b"", cpu_seconds=0.05)
    assert call_limited(echo_data, b"next")[0] == b"next"


def test_nested_timeout_does_not_fail_outer_call():
    assert call_limited(call_nested_loop, b"") == "inner timeout"


def test_each_thread_receives_its_own_result_of_any_size():
    inputs = [bytes([number]) * number**3 for number in range(100)]
    with ThreadPoolExecutor(3) as pool:
        assert [data for data, _ in pool.map(call_limited, [echo_data] * 100, inputs)] == inputs


def test_exception_is_silent_and_worker_is_reused(capfd):
    _, pid = call_limited(echo_data, b"")
    with pytest.raises(LimitError, match="ValueError"):
        call_limited(print_and_raise, b"")
    assert call_limited(echo_data, b"next") == (b"next", pid)
    assert capfd.readouterr() == ("", "")


def test_worker_that_died_while_idle_is_replaced():
    _, pid = call_limited(echo_data, b"")
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert call_limited(echo_data, b"next")[0] == b"next"


def test_interrupted_call_does_not_corrupt_next_result(request):
    previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, previous_handler))
    with pytest.raises(KeyboardInterrupt):
        call_limited(interrupt_caller, b"")
    assert call_limited(echo_data, b"next")[0] == b"next"


def test_forked_process_has_own_worker_and_none_outlives_program():
    process = run_python("""
isolation.enable_isolation()
_, pid = call_limited(echo_data, b"")
if (child := os.fork()) == 0:
    os._exit(call_limited(echo_data, b"")[1] == pid)
assert os.waitpid(child, 0)[1] == 0
print(call_limited(echo_data, b"")[1] == pid, pid)
""")
    is_reused, pid = process.stdout.split()
    assert (is_reused, process.stderr) == (b"True", b"")
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_map_keeps_order_and_completes_after_crashes_and_blocked_calls():
    process = run_python("""
isolation.WALL_SECONDS = 1
def parse_item(data):
    {b"7": raise_segfault, b"8": loop_in_c, b"20": lambda _: time.sleep(60)}.get(data, len)(data)
    return data * 300_000
def process_item(data):
    try:
        return isolation.call_guarded(parse_item, data, cpu_seconds=0.2)
    except LimitError as error:
        return str(error)
items = [b"%d" % index for index in range(30)]
results = list(isolation.map_in_workers(process_item, items, 2))
print([(item, result) for item, result in zip(items, results) if result != item * 300_000])
""")
    assert process.stdout == b"[(b'7', 'crash'), (b'8', 'timeout'), (b'20', 'timeout')]\n"


def test_limits_hold_for_caller_that_ignores_signals(tmp_path):
    # Nothing may be imported from the current directory either.
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    code = """
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGPROF, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPROF])
print(call_nested_loop(b"")[:5], call_limited(len, b"abc"))
"""
    assert run_python(code, cwd=tmp_path).stdout == b"inner 3\n"


def test_worker_that_cannot_start_is_reported():
    check_isolation()
    process = run_python("""
for sys.executable in ("/missing", "/bin/false"):
    print(call_nested_loop(b""))
    try:
        isolation.check_isolation()
    except isolation.WorkerError:
        print("reported")
""")
    assert process.stdout == b"inner no worker process\nreported\n" * 2
    assert b"cannot start a worker process: /missing" in process.stderr
    assert b"died twice" in process.stderr


def test_failed_group_is_retried_so_that_only_the_faulty_items_fail():
    process = run_python("""
isolation.CPU_SECONDS, isolation.MAX_GROUP_ITEMS = 0.2, 4
def read_file(data):
    {b"9": loop_in_c}.get(data, len)(data)
    return "file"
def parse_group(group):
    results = []
    for data in group:
        {b"1": raise_segfault, b"2": loop_in_c, b"5": lambda _: 1 / 0}.get(data, len)(data)
        try:
            results.append(call_limited(read_file, data, cpu_seconds=0.1))
        except LimitError as error:
            results.append(f"file-{error}")
    return results
def process_batch(items):
    return " ".join(map(str, isolation.map_guarded(parse_group, items)))
print(*isolation.map_in_workers(process_batch, [[b"%d" % index for index in range(11)]], 1))
""")
    expected = "file crash timeout file file ZeroDivisionError file file file file-timeout file\n"
    assert process.stdout.decode() == expected
