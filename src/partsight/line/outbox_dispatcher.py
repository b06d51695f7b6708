"""Publishes each result, and retains it in the catalogue's outbox until it is acknowledged."""

import json
import logging
import threading
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self

from partsight.catalogue.database import Database
from partsight.catalogue.outbox import Outbox, OutboxMessage
from partsight.line.publishers import (
    TIMEOUT_S,
    MessageRejectedError,
    Publisher,
    PublishError,
    SendFunction,
)

MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 0.5, 8.0  # Exponential backoff; the maximum bounds recovery.
MESSAGE_BATCH_SIZE = 50  # At most this many are sent twice after a crash.
MAX_FAILED_RETRIES = 10  # Per `MAX_RETRY_DELAY_S`: rejected messages must not flood the endpoint.
_logger = logging.getLogger("partsight")


class OutboxDispatcher:
    """A `ResultQueue` on the outbox table.

    As a context manager it runs one thread per publisher, which sends the queued messages oldest first and at
    least once.
    """

    def __init__(self, database: Database, publishers: Sequence[Publisher] = ()) -> None:
        self._outbox = Outbox(database)
        self._threads = [_PublisherThread(self._outbox, publisher) for publisher in publishers]
        self._publisher_names = [publisher.name for publisher in publishers]

    @property
    def has_publishers(self) -> bool:
        return bool(self._threads)

    def enqueue_result(
        self, result_id: str, job: str, body: Mapping[str, Any], entry_ids: Sequence[str]
    ) -> None:
        """Insert a message for each publisher, within the calling thread's transaction if it has one."""
        if self._threads:
            timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
            envelope = {"id": result_id, "at": timestamp, "job": job, "entries": list(entry_ids)}
            self._outbox.enqueue_message(self._publisher_names, result_id, json.dumps({**envelope, **body}))

    def notify_commit(self) -> None:
        """Wake the publisher threads."""
        for thread in self._threads:
            thread.wake_event.set()

    def get_backlog(self) -> list[dict[str, Any]]:
        """Return the name, queued message count and current error of each publisher, as JSON objects."""
        counts = self._outbox.count_messages() if self._threads else {}
        return [
            {"receiver": name, "waiting": counts.get(name, 0), "trouble": thread.error}
            for name, thread in zip(self._publisher_names, self._threads, strict=True)
        ]

    def __enter__(self) -> Self:
        for name, count in self._outbox.count_messages().items():
            if name not in self._publisher_names:
                _logger.warning("%d results are queued for %s; give that address to send them.", count, name)
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        for thread in self._threads:
            thread.stop()


class _PublisherThread(threading.Thread):
    """Sends the queued messages of one publisher, with retries."""

    def __init__(self, outbox: Outbox, publisher: Publisher) -> None:
        super().__init__(daemon=True)
        self._outbox, self._publisher = outbox, publisher
        self.wake_event, self._stop_event = threading.Event(), threading.Event()
        self.error: str | None = None
        self._last_rejected_id = 0  # Outbox id. Messages up to it were rejected, and delay no others.
        self._retry_cursor = 0  # Outbox id after which the next retry of rejected messages resumes.
        self._next_retry_at = 0.0  # Monotonic time of that retry.
        self._paused_until = 0.0  # Monotonic time before which the endpoint asked for no request.

    def run(self) -> None:
        """Dispatch on each wake-up until stopped, backing off while the endpoint is unreachable."""
        retry_delay_s = MIN_RETRY_DELAY_S
        while True:
            is_final_attempt = self._stop_event.is_set()
            self.wake_event.clear()
            is_reachable = time.monotonic() >= self._paused_until and self._dispatch_messages()
            if is_final_attempt:
                return
            if is_reachable:
                retry_delay_s = MIN_RETRY_DELAY_S
                self.wake_event.wait(MAX_RETRY_DELAY_S)
            else:
                self._stop_event.wait(max(retry_delay_s, self._paused_until - time.monotonic()))
                retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)

    def stop(self) -> None:
        """Make a final attempt and stop. Unsent messages stay queued for the next start."""
        self._stop_event.set()
        self.wake_event.set()
        self.join(TIMEOUT_S)

    def _dispatch_messages(self) -> bool:
        """Send new messages, then retry rejected ones if due. Return False if nothing can be sent now."""
        try:
            while rejected := self._send_until_rejection(self._last_rejected_id):
                if not self._last_rejected_id:
                    self._next_retry_at = max(self._next_retry_at, time.monotonic() + MAX_RETRY_DELAY_S)
                self._last_rejected_id = rejected.row_id
            if self._last_rejected_id and time.monotonic() >= self._next_retry_at:
                self._retry_rejected()
        except Exception as error:  # The thread must survive any error, in order to retry.
            if isinstance(error, PublishError):
                self._paused_until = time.monotonic() + error.retry_after_s
            self._set_error(str(error))
            return False
        if not self._last_rejected_id:
            self._set_error(None)
        return True

    def _retry_rejected(self) -> None:
        """Resume the cycle through the rejected messages, yielding to a new message after each failure."""
        self._next_retry_at = time.monotonic() + MAX_RETRY_DELAY_S
        for _ in range(MAX_FAILED_RETRIES):
            rejected = self._send_until_rejection(self._retry_cursor)
            self._retry_cursor = rejected.row_id if rejected else 0
            self._last_rejected_id = max(self._last_rejected_id, self._retry_cursor)
            if (
                not rejected
                or self.wake_event.is_set()
                or self._next_retry_at > time.monotonic() + MAX_RETRY_DELAY_S
            ):
                break
        if not self._outbox.list_messages(self._publisher.name, self._retry_cursor, 1):
            self._retry_cursor = 0
        if not self._outbox.list_messages(self._publisher.name, 0, 1):
            self._last_rejected_id = 0

    def _send_until_rejection(self, after_id: int) -> OutboxMessage | None:
        """Send the messages after `after_id` on one connection. Return the first rejected one, if any."""
        if messages := self._outbox.list_messages(self._publisher.name, after_id, MESSAGE_BATCH_SIZE):
            with self._publisher.open_connection() as send:
                while messages:
                    if rejected := self._send_batch(send, messages):
                        return rejected
                    messages = self._outbox.list_messages(
                        self._publisher.name, messages[-1].row_id, MESSAGE_BATCH_SIZE
                    )
        return None

    def _send_batch(self, send: SendFunction, messages: Sequence[OutboxMessage]) -> OutboxMessage | None:
        """Send `messages` up to the first rejected one, which is returned, and delete the acknowledged."""
        acknowledged = []
        try:
            for message in messages:
                try:
                    send(message)
                    acknowledged.append(message)
                except MessageRejectedError as error:
                    self._next_retry_at = max(self._next_retry_at, time.monotonic() + error.retry_after_s)
                    self._set_error(str(error))
                    return message
        finally:
            self._outbox.remove_messages(acknowledged)
        return None

    def _set_error(self, error: str | None) -> None:
        """Set `error`, and log only a change between failing and working."""
        if error and not self.error:
            _logger.warning(
                "%s is not accepting results (%s); they stay queued.", self._publisher.name, error
            )
        elif self.error and not error:
            _logger.info("%s is accepting results again.", self._publisher.name)
        self.error = error
