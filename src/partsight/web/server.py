"""Runs the station's application under uvicorn."""

import logging
import signal
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress

import uvicorn

from partsight.errors import InputError
from partsight.jobs.catalogue import Catalogue, get_services
from partsight.line.outbox_dispatcher import OutboxDispatcher
from partsight.line.publishers import Publisher
from partsight.web.access import AccessPolicy
from partsight.web.app import create_app
from partsight.web.app_state import AppState

DEFAULT_PORT = 8000
SHUTDOWN_TIMEOUT_S = 30  # For requests in progress when the station is stopped.
KEEP_ALIVE_TIMEOUT_S = 75  # Longer than clients keep idle connections, so that they close first.


def run_station(location: str, policy: AccessPolicy, port: int, publishers: Sequence[Publisher]) -> None:
    """Serve the catalogue at `location` on `port` until it is stopped, sending results to `publishers`."""
    _check_certificate(policy)
    with (
        open_listening_socket(policy.host, port) as listener,
        Catalogue(location) as catalogue,
        OutboxDispatcher(get_services(catalogue).database, publishers) as dispatcher,
    ):
        server = create_server(AppState(catalogue, dispatcher, policy))
        _log_station_url(policy, listener.getsockname()[1])
        # uvicorn raises the signal again after its shutdown; as an exception it lets the dispatcher finish.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            server.run([listener])


def create_server(state: AppState) -> uvicorn.Server:
    """Return a uvicorn server for `state` that has not been started."""
    config = uvicorn.Config(
        create_app(state),
        ws="none",
        log_level="error",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_TIMEOUT_S,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        ssl_certfile=state.policy.certificate_file,
        ssl_keyfile=state.policy.key_file,
    )
    return uvicorn.Server(config)


def open_listening_socket(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`; port 0 selects a free one."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(
            f"{host}, port {port} cannot be used ({cause}); give another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Avoids a 40 ms delayed ACK.
    return listener


def _check_certificate(policy: AccessPolicy) -> None:
    """Raise `InputError` if the certificate or key file of `policy` cannot be loaded."""
    if policy.certificate_file is not None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                policy.certificate_file, policy.key_file, ""
            )
        except OSError as error:
            raise InputError(
                f"{policy.certificate_file} and its key cannot be used ({error.strerror}); "
                "give a PEM certificate, and with --key its PEM key, which has no password."
            ) from None


def _log_station_url(policy: AccessPolicy, port: int) -> None:
    """Log the station's URL, with a warning if remote clients would use plain HTTP."""
    host = socket.gethostname() if policy.host in ("", "0.0.0.0", "::") else policy.host
    scheme, logger = "https" if policy.certificate_file else "http", logging.getLogger("partsight")
    logger.info(
        "The station is at %s://%s:%d/ and is warming up.", scheme, f"[{host}]" if ":" in host else host, port
    )
    if not policy.is_loopback and policy.certificate_file is None:
        logger.warning(
            "Without --certificate the token is sent unencrypted, and tablets allow no live camera."
        )
