"""Searching a large history, and the cost of storing evidence: python -m benchmarks.history [options]

Each search returns a page of 100 entries. Most match nothing or only the oldest entry, which is the worst
case. Wall time needs an idle machine; processor time leaves out a PostgreSQL server's.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from partsight import Catalogue
from partsight.catalogue.history_entry import HistoryEntry
from partsight.cli.main import main as run_command
from partsight.files.input_file import InputFile
from partsight.files.scans.loader import load_scan
from partsight.jobs.catalogue import get_services
from partsight.jobs.inspection.pipeline import InspectionOptions
from partsight.jobs.provenance import collect_identification_provenance, collect_inspection_provenance
from partsight.jobs.result_recorder import ResultRecorder

START_TIME = datetime(2025, 1, 1, tzinfo=UTC)
SEARCHES = {
    "newest page": {},
    "oldest serial": {"search": "b00000000"},
    "oldest file, other case": {"search": "ölwanne"},
    "absent digits": {"search": "00000x"},
    "absent pair": {"search": "qz"},
    "common text": {"search": "scans"},
    "common text, absent outcome": {"search": "scans", "outcome": "unknown"},
    "absent path of common names": {"search": "scans/mnt"},
    "exact serial": {"serial": "B00000000"},
    "absent part": {"part": "bracket"},
    "part and outcome": {"part": "bracket-7", "outcome": "fail"},
    "oldest day": {"until": "2025-01-01"},
}


def make_entry(index: int) -> HistoryEntry:
    """Return the simulated inspection number `index`, with a GS1 payload and a long path."""
    at, serial = START_TIME + timedelta(minutes=index), f"B{index * 7919 % 10**8:08}"
    file = f"/mnt/line-3/scans/{at:%Y-%m-%d}/{'Ölwanne' if index == 0 else 'scan'}-{index:08}.ply"
    outcome = "pass" if index % 47 else "fail"
    record = {"identity": {"payload": f"(01)09506000134352(21){serial}"}, "reasons": ["Hole 2 is missing."]}
    return HistoryEntry("inspect", file, outcome, f"bracket-{index % 1000}", 1, serial, record, at=at)


def measure_times(function: Callable[[], object], repeat_count: int = 5) -> tuple[float, float]:
    """Return the median wall time and processor time of `function`, in milliseconds."""
    times = []
    for _ in range(repeat_count):
        start_wall, start_processor = time.perf_counter(), time.process_time()
        function()
        times.append((time.perf_counter() - start_wall, time.process_time() - start_processor))
    wall_s, processor_s = map(statistics.median, zip(*times, strict=True))
    return 1000 * wall_s, 1000 * processor_s


def benchmark_search(location: str, entry_count: int) -> None:
    """Fill the catalogue at `location` with `entry_count` entries unless it has some, and time `SEARCHES`."""
    with Catalogue(location) as catalogue:
        if not catalogue.history.entries(limit=1):
            for indices in batched(range(entry_count), 10_000, strict=False):
                catalogue.history.record(list(map(make_entry, indices)))
        for name, filters in SEARCHES.items():
            search = partial(catalogue.history.entries, limit=100, **filters)
            wall_ms, processor_ms = measure_times(search, 3)
            print(
                f"{name:30} {len(search()):4} entries {wall_ms:6.0f} ms wall {processor_ms:6.0f} ms processor"
            )


def benchmark_storage(directory: Path) -> None:
    """Print the time of the demo's jobs with their evidence, and of storing that evidence alone."""
    with redirect_stdout(sys.stderr):
        run_command(["demo", str(directory)])
    rng = np.random.default_rng(0)
    with Catalogue(directory / "partsight.db") as catalogue:
        services, options = get_services(catalogue), InspectionOptions(part="bracket")
        photo, points = (directory / "photo.png").read_bytes(), load_scan(directory / "dented.ply").points

        def make_photo() -> InputFile:
            return InputFile("photo.png", photo + rng.bytes(8))  # New content, so that it is written.

        def store_photo() -> None:
            services.evidence.write_files(collect_identification_provenance(make_photo(), {}, {}).files)

        print_ratio("identify a photo", lambda: catalogue.identify(make_photo()), store_photo)
        for copy_count in (1, 10):
            scan = np.tile(points, (copy_count, 1))
            scan = (scan + rng.normal(0, 0.005, scan.shape)).astype(np.float32)
            inspection = services.inspect_scan(scan, options)

            def inspect_scan(scan: np.ndarray = scan) -> None:
                scan[0] += 1e-3
                ResultRecorder(services).record_inspection(services.inspect_scan(scan, options))

            def store_scan(scan: np.ndarray = scan, inspection=inspection) -> None:
                scan[0] += 1e-3
                inspection.deviation_map.points[:] += 1e-4
                services.evidence.write_files(
                    collect_inspection_provenance([scan], options, inspection).files
                )

            print_ratio(f"inspect {len(scan):,} points", inspect_scan, store_scan)


def print_ratio(name: str, run_job: Callable[[], object], store_evidence: Callable[[], object]) -> None:
    """Print the times of `run_job` and of `store_evidence`, which is part of it."""
    run_job()
    job_times, storage_times = measure_times(run_job, 3), measure_times(store_evidence)
    for clock, job_ms, storage_ms in zip(("wall", "processor"), job_times, storage_times, strict=True):
        print(
            f"{name:30} {clock:9} {job_ms:6.0f} ms, storing {storage_ms:5.1f} ms ({storage_ms / job_ms:.1%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catalogue", help="An empty catalogue, or one that this script filled.")
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--only", choices=("search", "storage"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.only != "storage":
            benchmark_search(arguments.catalogue or f"{directory}/history.db", arguments.entries)
        if arguments.only != "search":
            benchmark_storage(Path(directory, "demo"))


if __name__ == "__main__":
    main()
