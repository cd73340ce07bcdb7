"""Functions for workers to run. This module is quick to import, as every worker does."""

import ctypes
import logging
import os
import re
import signal
import time

from spamfilter.support.isolation import LimitError, call_limited


def echo_data(data):
    return data, os.getpid()


def loop_logging(data):
    while True:
        logging.getLogger("library").warning("error")


def loop_catching_everything(data):
    while True:
        try:
            while True:
                sum(range(100))
        except BaseException:
            pass


def loop_in_c(data):
    re.match(r"(a+)+$", "a" * 60 + "b")


def raise_segfault(data):
    ctypes.string_at(0)


def allocate_gigabyte(data):
    return len(bytes(1 << 30))


def print_and_raise(data):
    print("error", flush=True)
    logging.getLogger("library").error("error")
    raise ValueError


def call_nested_loop(data):
    try:
        return call_limited(loop_in_c, data, cpu_seconds=0.02)
    except LimitError as error:
        return f"inner {error}"


def interrupt_caller(data):
    os.kill(os.getppid(), signal.SIGUSR1)
    time.sleep(1)
    return "late"
