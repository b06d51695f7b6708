"""Distributes files over threads, local processes or a Dask cluster, all through `Executor`."""

import logging
import os
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from partsight._json import JsonRecord
from partsight._threads import get_core_count
from partsight.errors import CatalogueError, InputError
from partsight.files.input_file import MEGABYTE, InputFile, read_input_file

_CONNECT_TIMEOUT_S = 10  # A mistyped address should fail sooner than by Dask's default of 30 s.
MAX_REMOTE_FILE_BYTES = 2000 * MEGABYTE  # A file sent to a remote worker is held in memory at both ends.
# Per worker: enough tasks to stay busy while a slow file blocks the ordered results, within a memory budget.
_MIN_QUEUED_TASKS, _MAX_QUEUED_TASKS, _MAX_QUEUED_BYTES = 8, 64, 200 * MEGABYTE

type FilePreparer = Callable[[str], str | InputFile]


class SizedExecutor(Executor):
    """An executor with its `worker_count`. If `is_local`, its workers can open this machine's paths."""

    def __init__(self, executor: Executor, worker_count: int, *, is_local: bool = True) -> None:
        self.submit = executor.submit  # type: ignore[method-assign]
        self.worker_count, self.is_local = worker_count, is_local


@dataclass(frozen=True, slots=True)
class FileFailure(JsonRecord):
    """The result of a file that could not be processed, so that the other files still run."""

    file: str
    error: str

    json_keys = ("file", "error")


@contextmanager
def open_executor(scheduler: str | None = None, *, processes: bool = False) -> Iterator[Executor]:
    """Yield an executor on the Dask cluster at `scheduler`, or else on this machine's cores.

    Local tasks run on threads unless `processes` is set, which tasks that hold the GIL need.
    """
    if scheduler is not None:
        with _open_cluster_executor(scheduler) as pool:
            yield pool
    elif processes and get_core_count() > 1:
        environment = dict.fromkeys(("PARTSIGHT_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        workers = create_process_pool(get_core_count(), environment=environment)
        try:
            yield SizedExecutor(workers, get_core_count())
        finally:
            workers.shutdown(kill_workers=True)
    else:
        with ThreadPoolExecutor(get_core_count()) as threads:
            yield SizedExecutor(threads, get_core_count())


def call_catching_errors[Item, Result](
    function: Callable[[Item], Result], name: str, item: Item | FileFailure
) -> Result | FileFailure:
    """Return `function(item)`, or a failure for the file `name` if it raises or `item` is a failure.

    `CatalogueError` propagates.
    """
    if isinstance(item, FileFailure):
        return item
    try:
        return function(item)
    except CatalogueError:
        raise  # Not specific to this item: every later one would fail too.
    except InputError as error:
        return FileFailure(name, str(error))
    except MemoryError:
        return FileFailure(
            name, f"{name} needs more memory than is free; make it smaller or close other programs."
        )
    except Exception as error:
        logging.getLogger("partsight").debug("Traceback of the internal error:", exc_info=True)
        return FileFailure(
            name, f"{name} caused an internal error in partsight ({error!r}); please report it."
        )


def map_in_order[Item, Result](
    executor: Executor,
    function: Callable[[Item], Result],
    items: Iterable[tuple[str, Item | FileFailure]],
    item_bytes: int = _MAX_QUEUED_BYTES,
) -> Iterator[Result | FileFailure]:
    """Yield `function(item)` or a failure for each (name, item) of `items`, in order.

    `items` is consumed lazily; a smaller `item_bytes`, the size of the largest item, allows a longer queue.
    Unlike `Executor.map`, this yields before the queue is full and continues after a lost task.
    """
    tasks_per_worker = min(max(_MAX_QUEUED_BYTES // max(item_bytes, 1), _MIN_QUEUED_TASKS), _MAX_QUEUED_TASKS)
    worker_count = executor.worker_count if isinstance(executor, SizedExecutor) else get_core_count()
    max_pending_count = tasks_per_worker * worker_count
    pending: deque[tuple[str, Future[Result | FileFailure]]] = deque()
    try:
        for name, item in items:
            pending.append((name, executor.submit(call_catching_errors, function, name, item)))
            while pending and (len(pending) >= max_pending_count or pending[0][1].done()):
                yield _get_task_result(*pending.popleft())
        while pending:
            yield _get_task_result(*pending.popleft())
    except BrokenExecutor:
        raise InputError("A worker was killed, perhaps for lack of memory; run the command again.") from None
    finally:
        for _, future in pending:
            future.cancel()


def _get_task_result[Result](name: str, future: Future[Result | FileFailure]) -> Result | FileFailure:
    """Wait for `future`, and return its result, or a failure for the file `name` if the task was lost."""
    try:
        return future.result()
    except CatalogueError, BrokenExecutor:
        raise
    except Exception as error:  # Dask abandons a task after it has crashed several workers.
        return FileFailure(name, f"{name} was lost by the workers ({type(error).__name__}); try it again.")


def map_files[Result](
    executor: Executor,
    function: Callable[[str | InputFile], Result],
    files: Iterable[str],
    prepare: FilePreparer | None = None,
) -> Iterator[Result | FileFailure]:
    """Yield `function(file)` or a failure for each of `files`, in order. Remote workers are sent bytes.

    `prepare` converts each path first, in this process, which can read the files beside it.
    """

    def prepare_file(path: str) -> str | InputFile:
        file = prepare(path) if prepare else path
        is_local = isinstance(executor, SizedExecutor) and executor.is_local
        return file if is_local else read_input_file(file, MAX_REMOTE_FILE_BYTES)

    return map_in_order(
        executor, function, ((file, call_catching_errors(prepare_file, file, file)) for file in files)
    )


@contextmanager
def _open_cluster_executor(address: str) -> Iterator[Executor]:
    """Yield an executor on the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs partsight installed with its `cluster` extra.") from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler responds at {address} ({error}); check the address.") from None
    with client:
        thread_count = max(1, sum(client.nthreads().values()))
        yield SizedExecutor(client.get_executor(pure=False), thread_count, is_local=False)


def create_process_pool(
    worker_count: int,
    initializer: Callable[[], None] | None = None,
    environment: Mapping[str, str] | None = None,
) -> Any:
    """Return a loky process pool, which unlike the standard one does not rerun the user's script.

    Each of the `worker_count` processes gets the `environment` variables and calls `initializer` once.
    """
    from loky import ProcessPoolExecutor

    # loky treats 300 MB of growth as a leak and replaces the worker, but indexes and scans need that.
    variables = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(sys.maxsize), **(environment or {})}
    return ProcessPoolExecutor(
        worker_count, initializer=_initialise_worker, initargs=(os.getpid(), initializer), env=variables
    )


def _initialise_worker(parent_pid: int, initializer: Callable[[], None] | None) -> None:
    """Call `initializer`, and exit once `parent_pid` has: an orphan would block forever on its result."""

    def exit_with_parent() -> None:
        import psutil  # On Windows, `os.getppid` names a launcher, and does not change when it exits.

        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)

    warnings.filterwarnings("ignore", module=r"PIL\.")  # The image loader has its own limit and errors.
    threading.Thread(target=exit_with_parent, daemon=True).start()
    if initializer is not None:
        initializer()
