"""One thread pool for serial kernels; numba's own `parallel=True` is unsafe under fork and servers."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache


def get_core_count() -> int:
    """Return `PARTSIGHT_THREADS` if it is set, else the number of cores that this process may use."""
    return max(1, int(os.environ.get("PARTSIGHT_THREADS") or os.process_cpu_count() or 1))


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function` of each of `items`, in order, computed by the calling thread and the shared pool.

    The caller never waits for a queued task, so nested calls cannot deadlock and start no more threads.
    """
    pending = deque(enumerate(items))
    results: dict[int, Result] = {}

    def process_pending_items() -> None:
        while True:
            try:
                index, item = pending.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException:
                pending.clear()
                raise

    worker_count = get_core_count() - 1
    task_count = min(worker_count, len(pending) - 1)
    futures = [_get_pool(os.getpid(), worker_count).submit(process_pending_items) for _ in range(task_count)]
    try:
        process_pending_items()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [results[index] for index in range(len(results))]


@cache
def _get_pool(process_id: int, worker_count: int) -> ThreadPoolExecutor:
    """Return the shared pool. It is cached by `process_id` because a forked child inherits no threads."""
    return ThreadPoolExecutor(worker_count, thread_name_prefix="partsight")
