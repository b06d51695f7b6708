"""Measures the wall time of a command, and the peak memory of its process tree."""

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PARTSIGHT = (sys.executable, "-m", "partsight")
_MIN_SAMPLE_INTERVAL_S = 0.1  # It grows during a run, since sampling uses processor time.


@dataclass(frozen=True)
class ProcessMeasurement:
    """The measurements and standard output of a finished command."""

    duration_s: float
    peak_mb: float
    exit_status: int
    stdout: str


def get_memory_mb(process):
    """Return the resident memory of `process` and its descendants, in MB."""
    total_bytes = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total_bytes += member.memory_info().rss
    return total_bytes / 1e6


def get_own_peak_mb():
    """Return this process's peak memory plus its children's current memory, in MB.

    `getrusage` is not used, because it also counts the parent's memory at the time of the fork.
    """
    peak_mb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3
    return peak_mb + sum(map(get_memory_mb, psutil.Process().children()))


def measure_peak_mb(function, process):
    """Return the result of `function()`, and the peak MB sampled meanwhile of `process` and its children."""
    start_time, peak = time.perf_counter(), get_memory_mb(process)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(function)
        while wait([future], _MIN_SAMPLE_INTERVAL_S + (time.perf_counter() - start_time) / 100).not_done:
            peak = max(peak, get_memory_mb(process))
    return future.result(), peak


def measure_process(*arguments, env=None) -> ProcessMeasurement:
    """Run the command line `arguments` in the environment `env`, and return its measurements."""
    with tempfile.TemporaryFile("w+") as stdout_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(list(map(str, arguments)), stdout=stdout_file, env=env)
        (status, end_time), peak = measure_peak_mb(
            lambda: (process.wait(), time.perf_counter()), psutil.Process(process.pid)
        )
        stdout_file.seek(0)
        return ProcessMeasurement(end_time - start_time, peak, status, stdout_file.read())
