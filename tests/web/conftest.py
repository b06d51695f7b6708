"""Stations on loopback, in this process: their workers are threads, and they skip the warm-up."""

import shutil
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from partsight.jobs.catalogue import Catalogue, get_services
from partsight.line.listen_address import LOOPBACK
from partsight.line.outbox_dispatcher import OutboxDispatcher
from partsight.web.access import AccessPolicy
from partsight.web.app_state import AppState
from partsight.web.server import create_server, open_listening_socket
from tests.generators.line import WAIT_TIMEOUT_S, wait_until


class ColdAppState(AppState):
    """Reports ready without a warm-up."""

    async def warm_up_workers(self):
        self.is_ready = True


@contextmanager
def run_test_station(location, publishers=(), **policy_options):
    """Yield a client of a station on the catalogue `location`; `client.state` is its `AppState`."""
    certificate_file = policy_options.get("certificate_file")
    with (
        open_listening_socket(LOOPBACK, 0) as listener,
        Catalogue(location) as catalogue,
        OutboxDispatcher(get_services(catalogue).database, publishers) as dispatcher,
        httpx.Client(
            base_url=f"{'https' if certificate_file else 'http'}://{LOOPBACK}:{listener.getsockname()[1]}",
            verify=ssl.create_default_context(cafile=certificate_file) if certificate_file else True,
            timeout=WAIT_TIMEOUT_S,
        ) as client,
    ):
        client.state = ColdAppState(catalogue, dispatcher, AccessPolicy(**policy_options), ThreadPoolExecutor)
        server = create_server(client.state)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve(tmp_path):
    """Yield a function that starts a station on an empty catalogue and returns its client."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(run_test_station(tmp_path / "parts.db", **options))


@pytest.fixture(scope="module")
def demo_client(demo_original, tmp_path_factory):
    directory = shutil.copytree(demo_original, tmp_path_factory.mktemp("station") / "demo")
    with run_test_station(directory / "partsight.db") as client:
        yield client
