"""Figures of the quality documents: the speed of `stats`, the accuracy of indices, and a gauge study.

python -m benchmarks.quality speed
python -m benchmarks.quality intervals
python -m benchmarks.quality gauge FILE.csv
"""

import json
import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from cyclopts import App
from scipy import stats

import partsight
from partsight.statistics.capability import compute_capability
from tests.generators.inspection_results import make_feature, make_measurement, make_result, record_results

app = App()


@app.command(name="speed")
def measure_speed(inspection_count: int = 10_000, characteristic_count: int = 100) -> None:
    """Time the whole `stats --json` process. Half the characteristics are sizes, and half positions."""
    rng, hole_count = np.random.default_rng(0), characteristic_count // 2

    def simulate_result(index: int) -> dict:
        diameters, positions = (
            rng.normal(8, 0.03, hole_count).round(4),
            rng.rayleigh(0.05, hole_count).round(4),
        )
        features = [
            make_feature(
                f"hole {hole + 1}",
                make_measurement(2 * hole + 1, "diameter", diameter, nominal=8.0, lower=7.9, upper=8.1),
                make_measurement(2 * hole + 2, "position", position),
            )
            for hole, (diameter, position) in enumerate(
                zip(diameters.tolist(), positions.tolist(), strict=True)
            )
        ]
        return make_result(*features, serial=f"S{index}")

    with TemporaryDirectory() as directory:
        path = Path(directory, "parts.db")
        with partsight.Catalogue(path) as catalogue:
            for indices in batched(range(inspection_count), 500, strict=False):
                record_results(catalogue, list(map(simulate_result, indices)))
        for _ in range(2):
            time_statistics("packed values", path)
        with closing(sqlite3.connect(path, autocommit=True)) as connection:
            connection.execute("DELETE FROM measurement_values WHERE entry <= 1000")
        time_statistics("first run with 1,000 entries of format 0003", path)


def time_statistics(label: str, path: Path) -> None:
    def get_child_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    command = [sys.executable, "-m", "partsight", "stats", "bracket", "--json", "--catalogue", path]
    start_wall, start_cpu = time.perf_counter(), get_child_seconds()
    result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    print(
        f"{label}: {result['part_count']} x {len(result['characteristics'])} in "
        f"{get_child_seconds() - start_cpu:.2f} s CPU, {time.perf_counter() - start_wall:.2f} s wall"
    )


@app.command(name="intervals")
def measure_intervals(sample_count: int = 400) -> None:
    """Compare one-sided indices with a true index of 1.33, beside the formula for a normal distribution."""
    distributions = {
        "Rayleigh": stats.rayleigh(),
        "half-normal": stats.halfnorm(),
        "Rice, offset 2 sigma": stats.rice(2),
        "lognormal, sigma 0.3": stats.lognorm(0.3),
    }
    print("distribution, parts: median Ppk, coverage of Ppk and Cpk intervals, median normal Ppk")
    for name, distribution in distributions.items():
        median, tail = distribution.ppf([0.5, 0.99865])
        upper = median + 1.33 * (tail - median)
        for part_count in (30, 125):
            samples = distribution.rvs((sample_count, part_count), random_state=part_count)
            results = [compute_capability(values, None, upper) for values in samples]
            ppk, cpk = (np.array([getattr(result, index) for result in results]) for index in ("ppk", "cpk"))
            coverages = (np.mean((each[:, 1] <= 1.33) & (each[:, 2] >= 1.33)) for each in (ppk, cpk))
            normal = (upper - samples.mean(axis=1)) / (3 * samples.std(axis=1, ddof=1))
            percentages = " ".join(f"{coverage:.0%}" for coverage in coverages)
            print(f"{name}, {part_count}: {np.median(ppk[:, 0]):.2f}, {percentages}, {np.median(normal):.2f}")


@app.command(name="gauge")
def print_gauge_study(file: Path) -> None:
    """Print both crossed methods to the digits of the worked example in AIAG's MSA manual."""
    for method in ("average-range", "anova"):
        study = partsight.study_gauge(file, method=method)
        print(
            f"{method}: EV {study.repeatability:.5f}, AV {study.reproducibility:.5f}, "
            f"PV {study.part_variation:.5f}, GRR {study.grr_percent:.2f}%, ndc {study.distinct_categories}"
        )


if __name__ == "__main__":
    app()
