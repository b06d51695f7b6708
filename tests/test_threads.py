import threading

import pytest

from partsight._threads import map_in_threads


def test_nested_thread_map_keeps_order_and_thread_limit(monkeypatch):
    monkeypatch.setenv("PARTSIGHT_THREADS", "3")
    thread_ids = set()

    def compute_row(row):
        def multiply(column):
            thread_ids.add(threading.get_ident())
            return row * column

        return map_in_threads(multiply, range(20))

    assert map_in_threads(compute_row, range(20)) == [
        [row * column for column in range(20)] for row in range(20)
    ]
    assert len(thread_ids) <= 3


def test_thread_map_runs_items_concurrently(monkeypatch):
    monkeypatch.setenv("PARTSIGHT_THREADS", "2")
    barrier = threading.Barrier(2, timeout=60)
    assert sorted(map_in_threads(lambda _: barrier.wait(), range(2))) == [0, 1]


def test_thread_map_propagates_exception():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda divisor: 1 / divisor, [3, 2, 0, 1])
