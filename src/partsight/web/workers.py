"""Worker pools for requests. Long jobs run in processes, since on threads their GIL use would delay reads."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor
from contextvars import ContextVar

from loky import ProcessPoolExecutor
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from partsight.errors import InputError
from partsight.jobs.executors import create_process_pool

_WORKER_NICENESS = 10  # The default of nice(1); it gives reads priority when every core is busy.
MAX_QUEUE_LENGTH = 100  # Per pool. Each waiting request holds a connection and a temporary file.
_RETRY_AFTER_S = 5  # A few jobs finish in this time.
REQUEST_ID_HEADER = "Partsight-Request"  # Chosen by a client that asks for its position, or may cancel.

current_request: ContextVar[Request] = ContextVar("current_request")


class QueuedSemaphore:
    """Admits `worker_count` requests at a time, in order, and refuses one if `max_queue_length` are waiting.

    Enter it in a route that depends on `AppState`, which sets `current_request`.
    """

    def __init__(self, worker_count: int, max_queue_length: int = MAX_QUEUE_LENGTH) -> None:
        self.max_queue_length = max_queue_length
        self._semaphore = asyncio.Semaphore(worker_count)
        # Keyed by id(), since requests are mappings and so compare by value.
        self._waiting: dict[int, str | None] = {}
        self._running: dict[int, str | None] = {}

    @property
    def queue_length(self) -> int:
        return len(self._waiting)

    def get_position(self, request_id: str) -> int | None:
        """Return the 1-based position of `request_id` in the queue, 0 if it is running, or else None."""
        if request_id in self._running.values():
            return 0
        waiting_ids = list(self._waiting.values())
        return waiting_ids.index(request_id) + 1 if request_id in waiting_ids else None

    async def __aenter__(self) -> None:
        if self.queue_length >= self.max_queue_length:
            message = f"The station's queue is full, with {self.queue_length} waiting; try again in a moment."
            raise HTTPException(503, message, {"Retry-After": str(_RETRY_AFTER_S)})
        request = current_request.get()
        request_id = self._waiting[id(request)] = request.headers.get(REQUEST_ID_HEADER)
        try:
            await self._semaphore.acquire()
        finally:
            del self._waiting[id(request)]
        self._running[id(request)] = request_id
        # Without the header, a client may post a job and never wait for its response.
        if request_id is not None and await request.is_disconnected():
            await self.__aexit__()
            raise ClientDisconnect

    async def __aexit__(self, *_: object) -> None:
        del self._running[id(current_request.get())]
        self._semaphore.release()


class WorkerPool:
    """An executor that is recreated after a worker crashes, so that only the requests in progress fail."""

    def __init__(self, worker_count: int, create_executor: Callable[[int], Executor]) -> None:
        self.worker_count, self._create_executor = worker_count, create_executor
        self._executor = create_executor(worker_count)
        # Acquired before an upload is read into memory, so that queued uploads stay on disk.
        self.semaphore = QueuedSemaphore(worker_count)

    async def run_task[**Parameters, Result](
        self, task: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        """Return `task(*args, **kwargs)` from a worker. A crash or `MemoryError` raises `InputError`."""
        try:
            future = self._executor.submit(task, *args, **kwargs)
        except BrokenExecutor:
            self._executor = self._create_executor(self.worker_count)
            future = self._executor.submit(task, *args, **kwargs)
        try:
            return await asyncio.wrap_future(future)
        except BrokenExecutor, MemoryError:
            raise InputError(
                "The job was terminated, probably for lack of memory; try again, or use a smaller file."
            ) from None

    def close(self) -> None:
        """Shut down the executor and kill its processes: no client is waiting for their results."""
        if isinstance(self._executor, ProcessPoolExecutor):
            self._executor.shutdown(kill_workers=True)
        else:
            self._executor.shutdown(wait=False)


def create_process_executor(worker_count: int) -> Executor:
    """Return an executor of `worker_count` low-priority processes, which start with the first task."""
    executor: Executor = create_process_pool(worker_count, _initialise_worker)
    return executor


def _initialise_worker() -> None:
    """Lower this process's priority and ignore SIGINT, on which the server lets requests finish."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(_WORKER_NICENESS)
