"""`partsight serve` as a process, with its worker processes."""

import asyncio
import os
import re
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from partsight import Catalogue
from partsight.errors import InputError
from partsight.web.workers import WorkerPool, create_process_executor
from tests.conftest import require_program
from tests.generators.line import COMMAND, WAIT_TIMEOUT_S, wait_until
from tests.web.test_api import post_file
from tests.web.test_security_middleware import TOKEN


def is_ready(client):
    with suppress(httpx.TransportError):
        return client.get("/api/health").is_success
    return False


@contextmanager
def run_https_station():
    """Yield a client of `partsight serve` over HTTPS, then kill the server."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out station.pem"
    request += " -subj /CN=station -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([require_program("openssl"), *request.split()], check=True, capture_output=True)
    ssl_context = ssl.create_default_context(cafile="station.pem")
    command = *COMMAND, "serve", "--port", "0", "--certificate", "station.pem", "--key", "key.pem"
    environment = {**os.environ, "PARTSIGHT_TOKEN": TOKEN, "PARTSIGHT_CATALOGUE": "partsight.db"}
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as station:
        try:
            address = re.search(r"https://127\.0\.0\.1:\d+", station.stderr.readline())[0]
            with httpx.Client(
                base_url=address, verify=ssl_context, headers=bearer, timeout=WAIT_TIMEOUT_S
            ) as client:
                wait_until(lambda: is_ready(client))
                yield client
        finally:
            station.kill()
        assert "failed" not in station.stderr.read()  # EOF comes only after the workers exit too.


def test_jobs_run_in_worker_processes_and_are_stored_before_response(demo_directory):
    def read_demo_file(name):
        return name, (demo_directory / name).read_bytes()

    with run_https_station() as client:
        assert post_file(client, "parts", ("shim.stl", read_demo_file("cad/washer.stl")[1])).json()[
            "parts"
        ] == ["shim"]
        assert post_file(client, "register", read_demo_file("register.csv")).json()["added"] == 0
        assert post_file(client, "identify", read_demo_file("photo.png"), view="true").json()["view"]["marks"]
        for path in ("parts/picture?name=shim", "parts/view?name=shim", "history.csv", "demo/tray.png"):
            assert client.get(f"/api/{path}").is_success
        response = post_file(client, "inspect", read_demo_file("dented.ply"))
    with Catalogue("partsight.db") as catalogue:
        entry = catalogue.history.get_entry(response.headers["Partsight-Entries"])
    assert (entry.part, entry.outcome) == ("bracket", response.json()["verdict"]) == ("bracket", "fail")


def test_worker_crash_fails_only_one_request():
    async def crash_worker_and_retry():
        pool = WorkerPool(1, create_process_executor)
        with pytest.raises(InputError, match="try again"):
            await pool.run_task(os._exit, 1)
        assert await pool.run_task(os.getpid) != os.getpid()
        pool.close()

    asyncio.run(crash_worker_and_retry())


def test_invalid_serve_option_fails_before_catalogue_is_created(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PARTSIGHT_TOKEN", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = "--port", occupied_socket.getsockname()[1]
        for arguments, cause in [
            ((), "give another --port"),
            (("--name", "cell-3"), "needs --token"),
            (("--certificate", "absent.pem"), "absent.pem"),
            (("--webhook", "nowhere"), "malformed"),
        ]:
            result = command("serve", *port, *arguments)
            assert result.status == 2
            assert cause in result.err
    assert list(tmp_path.iterdir()) == []
