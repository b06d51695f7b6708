"""Publishers for a webhook and for an MQTT broker."""

import hashlib
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from importlib.util import find_spec
from ssl import SSLContext
from typing import Any, Protocol
from urllib.parse import SplitResult, unquote, urlsplit

import httpx

from partsight.catalogue.outbox import OutboxMessage
from partsight.errors import InputError

type SendFunction = Callable[[OutboxMessage], None]

TIMEOUT_S = 10  # For one request; also bounds how long a shutdown waits for a publisher.
DEFAULT_TOPIC = "partsight/results"
_MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883}
MAX_RETRY_AFTER_S = 3600  # A mistaken header or clock must not stop delivery for days.
# Statuses about the credentials or the server's load. Any other 4xx or 5xx may depend on the body.
_ENDPOINT_WIDE_STATUSES = {401, 407, 429, 503}
# "Not authorized" and "Topic name invalid": every message has the same user and topic.
_ENDPOINT_WIDE_REASON_CODES = {0x87, 0x90}
_UNSUPPORTED_PROTOCOL_VERSION = 0x84
_MAX_PUBLISH_OVERHEAD_BYTES = 10  # Fixed header 5, topic length 2, packet id 2, property length 1.


class PublishError(Exception):
    """The endpoint accepts no message now. `retry_after_s` is the delay that it requested, if any."""

    def __init__(self, message: str, retry_after_s: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class MessageRejectedError(PublishError):
    """The endpoint rejected this message, but the next may succeed on a new connection."""


class Publisher(Protocol):
    """A client that sends messages to one endpoint."""

    @property
    def name(self) -> str:
        """The endpoint's URL without credentials, which keys its messages in the outbox."""

    def open_connection(self) -> AbstractContextManager[SendFunction]:
        """Connect, and yield a function that sends a message and blocks until it is acknowledged."""


def create_publishers(webhook: str | None, mqtt: str | None) -> list[Publisher]:
    """Return a publisher for each of the URLs `webhook` and `mqtt` that is given."""
    return [*([WebhookPublisher(webhook)] if webhook else []), *([MqttPublisher(mqtt)] if mqtt else [])]


class WebhookPublisher:
    """Posts JSON to `url`. Redirects are not followed, so results reach no other address."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.name = _redact_url(_parse_url(url, "The webhook", ("http", "https"), "https://HOST/PATH"))

    @contextmanager
    def open_connection(self) -> Iterator[SendFunction]:
        with httpx.Client(timeout=TIMEOUT_S, verify=_create_tls_context()) as client:
            yield lambda message: self._post_message(client, message)

    def _post_message(self, client: httpx.Client, message: OutboxMessage) -> None:
        """Post `message`, and raise `PublishError` unless the response has a 2xx status."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": message.id}
        try:
            response = client.post(self._url, content=message.body, headers=headers)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL) as error:
            raise PublishError(str(error) or type(error).__name__) from error
        except httpx.HTTPError as error:  # One body can crash or stall its handler.
            raise MessageRejectedError(str(error) or type(error).__name__) from error
        if not response.is_success:
            may_depend_on_body = response.is_error and response.status_code not in _ENDPOINT_WIDE_STATUSES
            raise (MessageRejectedError if may_depend_on_body else PublishError)(
                f"it responded {response.status_code} {response.reason_phrase}",
                parse_retry_after(response.headers),
            )


def parse_retry_after(headers: httpx.Headers) -> float:
    """Return the seconds that `Retry-After` asks for, as a count or a date; 0 if absent or malformed."""
    value = headers.get("Retry-After", "")
    if value.replace(".", "", 1).isdecimal():
        return min(float(value), MAX_RETRY_AFTER_S)
    if (retry_at := _parse_http_date(value)) is None:
        return 0.0
    server_time = _parse_http_date(headers.get("Date", "")) or datetime.now(UTC)  # The clocks may differ.
    return min(max((retry_at - server_time).total_seconds(), 0.0), MAX_RETRY_AFTER_S)


def _parse_http_date(value: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        parsed = parsedate_to_datetime(value)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC)
    return None


@cache  # Loading the certificates takes longer than a request.
def _create_tls_context() -> SSLContext:
    """Return a context that trusts the system's certificate store and httpx's bundled authorities."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


class MqttPublisher:
    """Publishes with quality of service 1, to the topic that is the URL's path.

    Uses MQTT 5 only: under 3.1.1 a broker acknowledges even a message that it denies and drops.
    """

    def __init__(self, url: str) -> None:
        if find_spec("paho") is None:
            raise InputError("MQTT needs partsight installed with its `mqtt` extra.")
        self._url = _parse_url(url, "The MQTT broker", _MQTT_PORTS, "mqtt://HOST:1883/TOPIC")
        self._topic = unquote(self._url.path[1:]) or DEFAULT_TOPIC
        if "#" in url or {"+", "#"} & set(self._topic):
            raise InputError("The MQTT topic has a wildcard, + or #; give the one topic to publish to.")
        self.name = _redact_url(self._url)

    @contextmanager
    def open_connection(self) -> Iterator[SendFunction]:
        with closing(_MqttConnection(self._url)) as connection:
            connection.connect()
            yield lambda message: connection.publish(self._topic, message.body.encode())


class _MqttConnection:
    """Runs the network loop in the calling thread, so that a protocol error reaches the caller."""

    def __init__(self, url: SplitResult) -> None:
        from paho.mqtt.client import Client, MQTTv5
        from paho.mqtt.enums import CallbackAPIVersion

        self._url = url
        self._responses: deque[tuple[Any, Any]] = deque()  # Reason code and properties.
        self._disconnect_reason: Any = None
        self._max_packet_bytes = math.inf
        self._client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5, reconnect_on_failure=False)
        self._client.on_connect = self._client.on_publish = lambda *args: self._responses.append(args[3:5])
        self._client.on_disconnect = lambda *args: setattr(self, "_disconnect_reason", args[3])
        if url.username:
            self._client.username_pw_set(unquote(url.username), unquote(url.password or ""))
        if url.scheme == "mqtts":
            self._client.tls_set_context(_create_tls_context())

    def connect(self) -> None:
        """Connect, and raise `PublishError` unless the broker accepts MQTT 5 with quality of service 1."""
        self._client.connect(str(self._url.hostname), self._url.port or _MQTT_PORTS[self._url.scheme])
        reason, properties = self._wait_for_response()
        if reason.is_failure:
            remedy = "; MQTT 5 is required" if reason.value == _UNSUPPORTED_PROTOCOL_VERSION else ""
            raise PublishError(f"it responded {reason}{remedy}")
        if getattr(properties, "MaximumQoS", 1) == 0:
            raise PublishError("its maximum quality of service is 0, and 1 is required")
        self._max_packet_bytes = getattr(properties, "MaximumPacketSize", math.inf)

    def publish(self, topic: str, payload: bytes) -> None:
        """Publish `payload` to `topic`, and raise `PublishError` unless the broker acknowledges it."""
        packet_bytes = len(payload) + len(topic.encode()) + _MAX_PUBLISH_OVERHEAD_BYTES
        if packet_bytes > self._max_packet_bytes:
            raise MessageRejectedError(
                f"a packet of {packet_bytes} bytes exceeds its maximum of {self._max_packet_bytes}"
            )
        self._client.publish(topic, payload, qos=1)
        try:
            reason, _ = self._wait_for_response()
        except PublishError as error:  # A broker with an unannounced size limit closes the connection.
            raise MessageRejectedError(
                f"{error}; the packet of {packet_bytes} bytes may be too large"
            ) from error
        if reason.is_failure:
            is_endpoint_wide = reason.value in _ENDPOINT_WIDE_REASON_CODES
            raise (PublishError if is_endpoint_wide else MessageRejectedError)(f"it responded {reason}")

    def close(self) -> None:
        self._client.disconnect()

    def _wait_for_response(self) -> tuple[Any, Any]:
        """Return the reason code and properties of the next CONNACK or PUBACK."""
        deadline = time.monotonic() + TIMEOUT_S
        while not self._responses:
            if (remaining_s := deadline - time.monotonic()) <= 0:
                raise PublishError("it did not respond")
            has_failed = bool(self._client.loop(remaining_s))
            if (has_failed or self._disconnect_reason is not None) and not self._responses:
                raise PublishError(f"it closed the connection: {self._disconnect_reason}")
        return self._responses.popleft()


def _parse_url(url: str, label: str, schemes: Collection[str], example: str) -> SplitResult:
    """Split `url`, or raise `InputError` unless it has a valid host, port and one of `schemes`."""
    try:
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.hostname.encode("idna") and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise InputError(f"{label}'s address is malformed; use {example}.")  # `url` may contain a password.


def _redact_url(url: SplitResult) -> str:
    """Return `url` without credentials. Its query may be both secret and distinctive, so it is hashed."""
    query = url.query and hashlib.sha256(url.query.encode()).hexdigest()[:6]
    return url._replace(netloc=url.netloc.rpartition("@")[2], query=query, fragment="").geturl()
