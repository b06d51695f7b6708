"""The station under load: python -m benchmarks.station DATA_DIR CAD_DIR

Starts `partsight serve` on the demo's catalogue, on loopback. Latencies are wall time at the client,
so the machine should be otherwise idle.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np
import psutil

from partsight.cli.main import main as run_command
from tests.conftest import find_free_port
from tests.generators.line import COMMAND, encode_frame, make_marked_frame, run_webhook_server

CLIENT_COUNT = 8
IMAGE_COUNT = 50
REGISTERED_COUNT = 1_000_000
CYCLE_LENGTH = 200
# Requests of each kind per cycle; the rest are reads.
REQUEST_MIX = {
    "identify_photo": 2,
    "inspect_scan": 1,
    "search_history": 6,
    "search_parts": 6,
    "send_corrupt_image": 5,
}


@dataclass
class Workload:
    """The requests of a production line. Each method returns whether the response was correct."""

    address: str
    directory: Path
    images: list[bytes]

    def create_client(self) -> httpx.Client:
        return httpx.Client(base_url=f"{self.address}/api", timeout=600)

    def read_frame(self, client: httpx.Client, request_index: int) -> bool:
        body = client.post(
            "/read", files={"file": ("frame", self.images[request_index % IMAGE_COUNT])}
        ).json()
        return [mark["text"] for mark in body["marks"]] == [format_serial(request_index % IMAGE_COUNT)]

    def identify_photo(self, client: httpx.Client, request_index: int) -> bool:
        (identity,) = client.post("/identify", files=make_file_field(self.directory / "photo.png")).json()[
            "objects"
        ]
        return bool((identity["part"], identity["serial"]) == ("bracket", "B00042"))

    def inspect_scan(self, client: httpx.Client, request_index: int) -> bool:
        scan, verdict = (("sound.ply", "pass"), ("dented.ply", "fail"))[request_index // CYCLE_LENGTH % 2]
        body = client.post("/inspect", files=make_file_field(self.directory / scan)).json()
        return bool((body["part"], body["verdict"]) == ("bracket", verdict))

    def search_history(self, client: httpx.Client, request_index: int) -> bool:
        entries = client.get("/history", params={"serial": "B00042", "limit": 5}).json()["entries"]
        return {entry["part"] for entry in entries} == {"bracket"}

    def search_parts(self, client: httpx.Client, request_index: int) -> bool:
        return bool(client.get("/parts", params={"search": "bolt-8x3"}).json()["total"] == 2)

    def send_corrupt_image(self, client: httpx.Client, request_index: int) -> bool:
        response = client.post("/read", files={"file": ("cut.png", self.images[0][:999])})
        return response.status_code == 400 and "cut.png" in response.json()["error"]


def format_serial(number: int) -> str:
    return f"SN-2027-{number:06}"


def make_file_field(path: Path) -> dict[str, tuple[str, bytes]]:
    return {"file": (path.name, path.read_bytes())}


@contextmanager
def run_station_process(directory: Path, *options: str) -> Iterator[tuple[str, psutil.Process]]:
    """Start `partsight serve` on the catalogue in `directory`; yield its URL and process once it is ready."""
    port, started = find_free_port(), time.perf_counter()
    arguments = ["serve", "--port", str(port), "--catalogue", str(directory / "partsight.db"), *options]
    with subprocess.Popen([*COMMAND, *arguments]) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.get(f"http://127.0.0.1:{port}/api/health").is_success:
                        break
                time.sleep(0.25)
            print(f"Ready after {time.perf_counter() - started:.1f} s", file=sys.stderr)
            yield f"http://127.0.0.1:{port}", psutil.Process(server.pid)
        finally:
            server.terminate()


def time_reads(title: str, workload: Workload, should_continue: Callable[[int], bool]) -> None:
    """Print the latency quantiles of reads, sent while `should_continue(read_count)` is true."""
    latencies_ms = []
    with workload.create_client() as client:
        while should_continue(len(latencies_ms)):
            started = time.perf_counter()
            assert workload.read_frame(client, len(latencies_ms))
            latencies_ms.append(1000 * (time.perf_counter() - started))
            time.sleep(0.02)
    median, p99 = np.quantile(latencies_ms, [0.5, 0.99])
    print(
        f"{title:34} median {median:5.1f} ms, 99% under {p99:5.1f}, "
        f"longest {max(latencies_ms):5.1f} ({len(latencies_ms)})"
    )


def time_reads_during(title: str, workload: Workload, path: str, files: list[Path], **fields: str) -> None:
    """Print the latency of reads while another client posts each of `files` to the route `path`."""

    def post_files() -> list[int]:
        with workload.create_client() as client:
            return [client.post(path, files=make_file_field(file), data=fields).status_code for file in files]

    with ThreadPoolExecutor(1) as background:
        job = background.submit(post_files)
        time_reads(title, workload, lambda _: not job.done())
        assert 200 in job.result()


def format_memory(server: psutil.Process) -> str:
    """Return the resident memory of `server` and of its workers."""
    workers = sum(child.memory_info().rss for child in server.children(recursive=True))
    return f"server {server.memory_info().rss / 1e6:.0f} MB, workers {workers / 1e6:.0f} MB"


def run_load_test(workload: Workload, server: psutil.Process, request_count: int) -> None:
    """Send `request_count` mixed requests from concurrent clients, and print wrong responses and memory."""
    kinds = [kind for kind, count in REQUEST_MIX.items() for _ in range(count)]
    kinds = (
        np.random.default_rng(0).permutation(kinds + ["read_frame"] * (CYCLE_LENGTH - len(kinds))).tolist()
    )
    pending_requests, lock = zip(range(request_count), cycle(kinds)), threading.Lock()

    def send_requests() -> Counter[tuple[str, bool]]:
        outcomes: Counter[tuple[str, bool]] = Counter()
        with workload.create_client() as client:
            while True:
                with lock:
                    request_index, kind = next(pending_requests, (-1, ""))
                if request_index < 0:
                    return outcomes
                outcomes[kind, getattr(workload, kind)(client, request_index)] += 1
                if (request_index + 1) % (request_count // 5) == 0:
                    print(f"  after {request_index + 1:6}: {format_memory(server)}")

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENT_COUNT) as clients:
        outcomes = sum(
            (job.result() for job in [clients.submit(send_requests) for _ in range(CLIENT_COUNT)]), Counter()
        )
    seconds = time.perf_counter() - started
    wrong = sum(count for (_, is_correct), count in outcomes.items() if not is_correct)
    print(f"{outcomes.total()} requests from {CLIENT_COUNT} clients in {seconds:.0f} s: {wrong} wrong")
    print(
        "  "
        + ", ".join(f"{count} {kind}" for (kind, is_correct), count in outcomes.most_common() if is_correct)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains inspection/")
    parser.add_argument("cad", type=Path, help="the directory that contains library/")
    parser.add_argument("--reads", type=int, default=300)
    parser.add_argument("--requests", type=int, default=10_000)
    options = parser.parse_args()

    def needs_more_reads(read_count: int) -> bool:
        return bool(read_count < options.reads)

    frames = [make_marked_frame(format_serial(number), number) for number in range(IMAGE_COUNT)]
    png, jpeg = ([encode_frame(frame, suffix) for frame in frames] for suffix in (".png", ".jpg"))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with redirect_stdout(sys.stderr):
            run_command(["demo", name])
        webhook_directory = Path(
            tempfile.mkdtemp(dir=directory)
        )  # A copy, since the rest needs no large register.
        shutil.copy(directory / "partsight.db", webhook_directory)
        with (
            run_webhook_server() as hook,
            run_station_process(webhook_directory, "--webhook", hook.url) as (address, _),
        ):
            workload = Workload(address, directory, png)
            time_reads("640 x 480 PNG, queued for a webhook", workload, needs_more_reads)
            rows = (f"ISSUED-{number:07},part-{number % 50}\n" for number in range(REGISTERED_COUNT))
            (issued := directory / "issued.csv").write_text("payload,part\n" + "".join(rows))
            time_reads_during("The same during a large register", workload, "/register", [issued])
        with run_station_process(directory) as (address, server):
            workload = Workload(address, directory, png)
            time_reads("640 x 480 PNG", workload, needs_more_reads)
            time_reads("640 x 480 JPEG", Workload(address, directory, jpeg), needs_more_reads)
            if options.requests:
                run_load_test(workload, server, options.requests)
            scans = options.data / "inspection"
            time_reads_during("PNG during the first add", workload, "/parts", [scans / "bracket-0.step"])
            time_reads_during(
                "PNG during inspections", workload, "/inspect", sorted(scans.glob("*.ply")), part="bracket-0"
            )
            models = sorted((options.cad / "library").rglob("*.step"))[::25]
            time_reads_during("PNG during more adds", workload, "/parts", models)


if __name__ == "__main__":
    main()
