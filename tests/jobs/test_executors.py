"""Threads, local processes and a Dask cluster that loses a worker all give the same results."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from partsight import Catalogue, InputError
from partsight.jobs.executors import FileFailure, SizedExecutor, map_in_order, open_executor


@pytest.fixture(scope="module")
def cluster(demo_original):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as workers, Client(workers, set_as_default=False) as client:
        yield client


def kill_busy_worker(client, killed_addresses):
    pids = client.run(os.getpid)
    while not killed_addresses:
        time.sleep(0.02)
        if busy_addresses := [address for address, tasks in client.processing().items() if tasks]:
            os.kill(pids[busy_addresses[0]], signal.SIGKILL)
            killed_addresses.append(busy_addresses[0])


def test_add_survives_a_killed_worker(cluster, demo_directory, command):
    killed_addresses = []
    threading.Thread(target=kill_busy_worker, args=(cluster, killed_addresses), daemon=True).start()
    remote = command(
        "add", "cad", "--json", "--catalogue", "spread.db", "--scheduler", cluster.scheduler.address
    )
    assert (remote.status, len(killed_addresses)) == (0, 1)
    assert remote.objects == command("add", "cad", "--json", "--catalogue", "local.db").objects
    with Catalogue("spread.db") as remote_catalogue, Catalogue("local.db") as local_catalogue:
        assert [remote_catalogue.geons(name).as_dict() for name in remote_catalogue.names] == [
            local_catalogue.geons(name).as_dict() for name in local_catalogue.names
        ]


@pytest.mark.parametrize(
    "arguments",
    [
        ("read", "photo.png", "tray.png", "absent.png"),
        ("families", "fit", "--ignore-labels"),
        ("identify", "photo.png", "sound.ply"),
        ("inspect", "sound.ply", "dented.ply", "--cad", "cad/bracket.stl"),
        ("read", "photo.png", "--grade", "29158", "--symbologies", "all"),
        ("inspect", "cover.ply", "--cad", "cover.step", "--serial", "C7"),
        ("inspect", "sound.ply", "dented.ply", "--part", "bracket", "--merge"),
        ("inspect", "dented.ply", "--each"),
    ],
)
def test_cluster_results_equal_local_results(cluster, demo_directory, command, arguments):
    local, remote = (
        command(*arguments, "--json"),
        command(*arguments, "--json", "--scheduler", cluster.scheduler.address),
    )
    assert (remote.status, remote.objects) == (local.status, local.objects)
    assert "error" not in remote.objects[0]


def test_missing_scheduler_gives_a_clear_error(demo_directory, command, monkeypatch):
    from partsight.jobs import executors
    from tests.conftest import find_free_port

    monkeypatch.setattr(executors, "_CONNECT_TIMEOUT_S", 0.3)
    outcome = command("read", "photo.png", "--scheduler", f"tcp://127.0.0.1:{find_free_port()}")
    assert (outcome.status, "No Dask scheduler" in outcome.err) == (2, True)


def test_process_pool_preserves_order_and_isolates_errors(monkeypatch):
    monkeypatch.setenv("PARTSIGHT_THREADS", "2")
    with open_executor(processes=True) as executor:
        results = list(map_in_order(executor, int, ((text, text) for text in [*map(str, range(40)), "x"])))
    assert results[:-1] == list(range(40))
    assert isinstance(results[-1], FileFailure)
    with open_executor(processes=True) as executor, pytest.raises(InputError, match="worker was killed"):
        list(map_in_order(executor, os._exit, [("fatal", 1)]))


@pytest.mark.parametrize(("item_bytes", "queue_length"), [(10**6, 128), (10**9, 16)])
def test_map_in_order_queues_more_small_items_than_large(item_bytes, queue_length):
    submitted, queue_full = [], threading.Event()

    def generate_items():
        for number in range(200):
            submitted.append(number)
            if len(submitted) == queue_length:
                queue_full.set()
            yield str(number), number

    with ThreadPoolExecutor(2) as threads:
        pool = SizedExecutor(threads, 2)
        results = map_in_order(pool, lambda _: queue_full.wait(10), generate_items(), item_bytes)
        assert (next(results), len(submitted)) == (True, queue_length)
