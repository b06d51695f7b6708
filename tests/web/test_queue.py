"""The job queue: positions, its length limit and cancellation."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from partsight.errors import InputError
from partsight.web import tasks
from tests.generators.line import WAIT_TIMEOUT_S, wait_until


def test_queue_reports_positions_refuses_past_limit_and_skips_cancelled_job(serve, monkeypatch):
    client, release, started_names = serve(), threading.Event(), []
    worker_count = client.state.job_pool.worker_count
    client.state.job_pool.semaphore.max_queue_length = 2

    def block_until_released(_services, upload, *_, **__):
        started_names.append(upload.name)
        release.wait(WAIT_TIMEOUT_S)
        raise InputError("released")

    def post_job(name, timeout_s=WAIT_TIMEOUT_S):
        headers = {"Partsight-Request": name}
        return client.post("/api/identify", files={"file": (name, b"0")}, headers=headers, timeout=timeout_s)

    def get_position(name):
        return client.get("/api/queue", params={"request": name}).json()["position"]

    monkeypatch.setattr(tasks, "identify_upload", block_until_released)
    with ThreadPoolExecutor(worker_count + 1) as executor:
        try:
            for index in range(worker_count):
                executor.submit(post_job, f"running-{index}")
            wait_until(lambda: len(started_names) == worker_count)
            with pytest.raises(httpx.ReadTimeout):
                post_job("cancelled", httpx.Timeout(WAIT_TIMEOUT_S, read=0.5))
            wait_until(lambda: get_position("cancelled") == 1)
            waiting_job = executor.submit(post_job, "waiting")
            wait_until(lambda: get_position("waiting") == 2)
            refusal = post_job("refused")
            assert (get_position("running-0"), get_position("refused")) == (0, None)
        finally:
            release.set()
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "5")
    assert "queue is full, with 2 waiting" in refusal.json()["error"]
    assert waiting_job.result().json()["error"] == "released"
    assert started_names[worker_count:] == ["waiting"]
    assert client.get("/api/queue").json() == {"length": 0, "max_length": 2, "position": None}
