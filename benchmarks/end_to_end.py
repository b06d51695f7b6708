"""Each feature through Python, the command line and HTTP: first run and warm, peak memory, and its peer.

python -m benchmarks.end_to_end CAD_DIR --catalogue library.db [--only read identify]

Prints a Markdown table. Times are wall time, so the machine should be otherwise idle. The catalogue is
copied, and must hold CAD_DIR/library.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import partsight
from benchmarks.end_to_end_interfaces import COMPONENT_COUNT, INTERFACES, ITERATION_COUNT, MIXTURE
from benchmarks.processes import PARTSIGHT, get_own_peak_mb, measure_peak_mb, measure_process

REPEAT_COUNT = 2
COLUMNS = (
    *("Feature", "Input", "Python: first, warm s; MB", "Command: first, warm s; MB"),
    *("HTTP: first, warm s; MB", "Peer: warm s", "Peer over Python"),
)
LEGEND = f"""
Python's first call imports the libraries and loads the compiled kernels. A command's first run starts with
none compiled, and is timed on small inputs. HTTP's is the first after the station is ready. MB is the peak
over all processes; for HTTP the whole station's, with what earlier rows left. Open3D's pose is by FPFH,
RANSAC and ICP on about 50,000 of the points, and is not checked; its distances are on one thread. The mixture
has {COMPONENT_COUNT} components: {ITERATION_COUNT} iterations on an array in Python and for the peer;
the command is `families fit` of a CSV, with restarts to convergence."""


def time_call(function):
    """Return the wall time of `function()` in seconds."""
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def time_first_and_warm(function, repeats=REPEAT_COUNT):
    """Return the seconds of the first call of `function`, and the median of `repeats` further calls."""
    first = time_call(function)
    return first, statistics.median(time_call(function) for _ in range(repeats))


def make_python_call(job, work_directory):
    """Return a function that runs `job` through the Python API."""
    new_catalogue_paths = (
        work_directory / f"python-{os.getpid()}-{number}.db" for number in itertools.count()
    )
    interfaces = INTERFACES[job.feature]
    if interfaces.is_idempotent:
        return lambda: interfaces.python(lambda: partsight.Catalogue(next(new_catalogue_paths)), job)
    catalogue = cache(lambda: partsight.Catalogue(work_directory / "partsight.db"))
    return lambda: interfaces.python(catalogue, job)


def time_in_this_process(job, work_directory):
    """Return the table cells for Python and the peer, which is imported after peak memory is read."""
    first, warm = time_first_and_warm(make_python_call(job, work_directory))
    python_cell = f"{first:.2f}, {warm:.3f}; {get_own_peak_mb():.0f}"
    from benchmarks.end_to_end_peers import make_peer_call

    if (peer := make_peer_call(job, MIXTURE)) is None:
        return python_cell, "", ""
    peer_seconds = time_first_and_warm(peer[1])[1]
    return python_cell, f"{peer_seconds:.3f} ({peer[0]})", f"{peer_seconds / warm:.1f}x"


def measure_python(job, work_directory):
    """Return the cells of `time_in_this_process` for `job`, from a new process."""
    process = measure_process(
        sys.executable, "-m", __spec__.name, "--call", json.dumps(vars(job)), work_directory
    )
    assert process.exit_status == 0, job
    return json.loads(process.stdout.splitlines()[-1])


def measure_command(job, work_directory, *, cold):
    """Return the table cell for `job` as a command; with `cold`, time an empty kernel cache too."""
    interfaces = INTERFACES[job.feature]
    if interfaces.command is None:
        return ""
    arguments = [word.format(**vars(job), **job.options) for word in interfaces.command.split()]

    def run_command(**environment):
        with tempfile.TemporaryDirectory() as empty:
            catalogue = Path(empty if interfaces.is_idempotent else work_directory, "partsight.db")
            process = measure_process(
                *PARTSIGHT, *arguments, "--catalogue", catalogue, env=os.environ | environment
            )
        assert process.exit_status < 2, arguments
        return process

    first = (
        f"{run_command(NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=work_directory)).duration_s:.1f}" if cold else "-"
    )
    warm = min((run_command() for _ in range(2)), key=lambda process: process.duration_s)
    return f"{first}, {warm.duration_s:.2f}; {warm.peak_mb:.0f}"


def measure_http(job, client, server):
    """Return the table cell for `job` posted by `client` to the process `server`."""
    if (route := INTERFACES[job.feature].route) is None:
        return ""
    path, request_indices = Path(job.file), itertools.count()
    data = path.read_bytes()

    def send_request():
        if "?" in route:
            client.get(route.format(**job.options)).raise_for_status()
            return
        name = f"{path.stem}-{(request_index := next(request_indices))}"
        content = data.replace(b"SN-", b"S%d-" % request_index) if job.feature == "register" else data
        files = [("file", (name + path.suffix, content))] * (2 if job.feature == "merge" else 1)
        client.post(route, files=files, data=job.options | {"name": name}).raise_for_status()

    (first, warm), peak_mb = measure_peak_mb(lambda: time_first_and_warm(send_request), server)
    return f"{first:.2f}, {warm:.3f}; {peak_mb:.0f}"


def measure_demo(work_directory):
    """Return the table row for `partsight demo`, with an empty and then a filled kernel cache."""
    cold = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=work_directory)}
    first, warm = (measure_process(*PARTSIGHT, "demo", work_directory / "demo", env=cold) for _ in range(2))
    assert first.exit_status == warm.exit_status == 0
    return [
        "demo",
        "its samples",
        "",
        f"{first.duration_s:.1f}, {warm.duration_s:.2f}; {warm.peak_mb:.0f}",
        "",
        "",
        "",
    ]


def measure_http_jobs(jobs, work_directory):
    """Return the HTTP cell of each of `jobs`, from one station on the catalogue in `work_directory`."""
    import httpx

    from benchmarks.station import run_station_process

    if not any(INTERFACES[job.feature].route for job in jobs):
        return [""] * len(jobs)
    with (
        run_station_process(work_directory) as (address, server),
        httpx.Client(base_url=f"{address}/api/", timeout=600) as client,
    ):
        return [measure_http(job, client, server) for job in jobs]


def main():
    from benchmarks.end_to_end_inputs import make_jobs

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cad", type=Path)
    parser.add_argument("--catalogue", default="library.db")
    parser.add_argument("--only", nargs="+", choices=[*INTERFACES, "demo"], default=[*INTERFACES, "demo"])
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--warm-only", action="store_true", help="skip the runs that compile, and the demo")
    parser.add_argument("--small-only", action="store_true", help="skip the large inputs")
    options = parser.parse_args()
    features, cold = [feature for feature in INTERFACES if feature in options.only], not options.warm_only
    with tempfile.TemporaryDirectory() as name:
        work_directory, library, rows = Path(name), options.cad / "library", []
        with partsight.Catalogue(
            shutil.copy(options.catalogue, work_directory / "partsight.db")
        ) as catalogue:
            jobs = make_jobs(
                catalogue, library, work_directory, options.seed, features, small_only=options.small_only
            )
        for job in jobs:
            # The command goes first, so that Python's first call finds its kernels compiled.
            command = measure_command(job, work_directory, cold=cold and job.is_small)
            python, *peer = measure_python(job, work_directory)
            rows.append([job.feature, job.size, python, command, *peer])
            print(*rows[-1], sep=" | ", file=sys.stderr)
        for row, http in zip(rows, measure_http_jobs(jobs, work_directory), strict=True):
            row.insert(4, http)
        if cold and "demo" in options.only:
            rows.append(measure_demo(work_directory))
    for row in (COLUMNS, ["---"] * len(COLUMNS), *rows):
        print("|", " | ".join(row), "|")
    print(LEGEND)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        print(json.dumps(time_in_this_process(SimpleNamespace(**json.loads(sys.argv[2])), Path(sys.argv[3]))))
    else:
        main()
