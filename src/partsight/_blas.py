"""Limits BLAS to one thread while a job runs.

The matrices are too small to gain from more, and idle BLAS threads spin on the cores that the job needs.
"""

import threading
from contextlib import ContextDecorator
from typing import Any

from threadpoolctl import ThreadpoolController


class _SerialBlas(ContextDecorator):
    """A reference-counted, process-wide limit, held from the first job's start to the last job's end."""

    def __init__(self) -> None:
        self._lock, self._job_count = threading.Lock(), 0
        self._controller: Any = None
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._job_count == 0:
                self._controller = self._controller or ThreadpoolController()
                self._limiter = self._controller.limit(limits=1, user_api="blas")
            self._job_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._job_count -= 1
            if self._job_count == 0:
                self._limiter.restore_original_limits()


serial_blas = _SerialBlas()
