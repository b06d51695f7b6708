"""The state that all requests share."""

import asyncio
import gc
import logging
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Annotated

from fastapi import Depends, Request

from partsight._threads import get_core_count
from partsight.demo.warmup import warm_up_jobs, warm_up_reader
from partsight.files.input_file import InputFile
from partsight.jobs.catalogue import Catalogue, get_services
from partsight.jobs.result_recorder import ResultRecorder
from partsight.line.outbox_dispatcher import OutboxDispatcher
from partsight.web import tasks
from partsight.web.access import AccessPolicy
from partsight.web.workers import WorkerPool, create_process_executor, current_request

MAX_JOB_WORKERS = 4  # Each process holds its own copy of the catalogue's indexes.
MIN_READ_WORKERS = 4  # So that one very large image blocks no other read.


class AppState:
    """The catalogue, the access policy and three worker pools.

    `read_pool` reads marks on server threads. `job_pool` identifies and inspects, and `import_pool` adds CAD
    and registers, so that no job waits for an import. `create_executor(worker_count)` backs those two.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        dispatcher: OutboxDispatcher,
        policy: AccessPolicy,
        create_executor: Callable[[int], Executor] = create_process_executor,
    ) -> None:
        self.catalogue, self.dispatcher, self.policy = catalogue, dispatcher, policy
        self.services = get_services(catalogue)
        self.recorder = ResultRecorder(self.services, dispatcher)
        self.read_pool = WorkerPool(max(get_core_count(), MIN_READ_WORKERS), ThreadPoolExecutor)
        self.job_pool = WorkerPool(min(max(get_core_count() - 1, 1), MAX_JOB_WORKERS), create_executor)
        self.import_pool = WorkerPool(1, create_executor)
        self.is_ready = False

    async def warm_up_workers(self) -> None:
        """Run each job once in the workers, then set `is_ready`. A failure is only logged."""
        logger, job_pool = logging.getLogger("partsight"), self.job_pool
        try:
            warm_ups = [job_pool.run_task(warm_up_jobs, self.services) for _ in range(job_pool.worker_count)]
            await asyncio.gather(self.read_pool.run_task(warm_up_reader), *warm_ups)
            photo = InputFile("photo.png", await job_pool.run_task(tasks.get_demo_bytes, "photo.png"))
            await self.read_pool.run_task(tasks.read_image, photo)
        except Exception as error:
            logger.warning("Warm-up failed (%s), so the first requests may be slow.", error)
        gc.freeze()  # Otherwise each full collection traverses every imported object, and delays a read.
        self.is_ready = True
        logger.info("Ready.")

    def close(self) -> None:
        """Shut down the worker pools."""
        for pool in (self.read_pool, self.job_pool, self.import_pool):
            pool.close()


async def _get_app_state(request: Request) -> AppState:
    current_request.set(request)  # An async dependency runs in the context of its route.
    state: AppState = request.app.state.shared
    return state


StateDependency = Annotated[AppState, Depends(_get_app_state)]
