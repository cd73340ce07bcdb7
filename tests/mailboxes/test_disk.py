"""Helpers for files among someone's mail."""

import threading

import pytest

from spamfilter.mailboxes.disk import map_in_threads


@pytest.fixture(params=[0, 2, 100])
def thread_limit(request, monkeypatch):
    start, permits = threading.Thread.start, threading.Semaphore(request.param)

    def start_within_limit(thread):
        if not permits.acquire(blocking=False):
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_within_limit)


def test_each_item_is_mapped_once_and_in_order(thread_limit):
    calls = []
    assert map_in_threads(lambda n: calls.append(n) or -n, range(50)) == [-n for n in range(50)]
    assert sorted(calls) == list(range(50))


def test_an_error_reaches_the_caller(thread_limit):
    with pytest.raises(IndexError):
        map_in_threads(list(range(20)).__getitem__, range(21))
