"""The handshake that both PLC servers share: one result at a time, until it is acknowledged."""

import asyncio
import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import Any

from partsight.catalogue.outbox import OutboxMessage
from partsight.errors import InputError
from partsight.line.listen_address import ListenAddress
from partsight.line.publishers import PublishError, SendFunction
from partsight.line.triggered_reader import TriggeredReader

type ResultJson = dict[str, Any]


class PlcServer(ABC):
    """A `Publisher` whose endpoint connects to it. Its event loop runs in a thread of its own.

    A result stays in the outbox until a client acknowledges its `sequence`, so it survives a disconnect and
    a restart.
    """

    _reader: TriggeredReader  # Set by `start`.

    def __init__(self, protocol: str, station: str, address: ListenAddress) -> None:
        self.name = f"{protocol}:{station}"  # Keys the outbox, so it does not depend on `address`.
        self.address = address
        self._condition = threading.Condition()  # Guards the two values below.
        self._pending_result: ResultJson | None = None
        self._is_closed = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._state_changed = asyncio.Event()
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    def start(self, reader: TriggeredReader) -> None:
        """Serve `reader`, and return once the server listens."""
        self._reader = reader
        reader.add_state_listener(self._notify_change)
        started: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), daemon=True)
        self._thread.start()
        try:
            started.result()
        except OSError as error:
            raise InputError(f"Cannot listen on {self.address} ({error}); give another address.") from error

    def close(self) -> None:
        """Stop serving, and raise any error that ended it. An unacknowledged result stays in the outbox."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._notify_change()
        if self._thread is not None:
            self._thread.join()
        if self._error is not None:
            raise self._error

    @contextmanager
    def open_connection(self) -> Iterator[SendFunction]:
        yield self._offer_message

    @abstractmethod
    def _listen(self) -> AbstractAsyncContextManager[None]:
        """Accept clients for the duration of the block."""

    @abstractmethod
    async def _publish_state(self, result: ResultJson | None) -> None:
        """Show clients the reader's state and the unacknowledged `result`, which may be unchanged."""

    def _acknowledge_result(self, sequence: int) -> None:
        """Release the pending result if it has `sequence`. A repeated acknowledgement has no effect."""
        with self._condition:
            if self._pending_result is not None and self._pending_result["sequence"] == sequence:
                self._pending_result = None
                self._condition.notify_all()
        self._notify_change()

    def _offer_message(self, message: OutboxMessage) -> None:
        """Make `message` the pending result, and block until it is acknowledged or the server closes."""
        with self._condition:
            self._pending_result = json.loads(message.body)
            self._notify_change()
            self._condition.wait_for(lambda: self._pending_result is None or self._is_closed)
            if self._pending_result is not None:
                raise PublishError("the station stopped before an acknowledgement")

    def _notify_change(self) -> None:
        """Wake the event loop, from any thread."""
        if self._loop is not None:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._state_changed.set)

    async def _serve(self, started: Future[None]) -> None:
        """Listen, resolve `started`, and publish each change of state until closed."""
        self._loop = asyncio.get_running_loop()
        try:
            async with self._listen():
                while not self._is_closed:
                    await self._publish_state(self._pending_result)
                    if not started.done():
                        started.set_result(None)
                    await self._state_changed.wait()
                    self._state_changed.clear()
        except Exception as error:
            if started.done():
                self._error = error
                self._reader.stop()  # A station that the PLC cannot reach must not appear to run.
            else:
                started.set_exception(error)


def get_lowest_grade(result: ResultJson) -> float | None:
    """Return the lowest grade of the marks in `result`, or None if none is graded."""
    return min((mark["quality"]["grade"] for mark in result["marks"] if "quality" in mark), default=None)
