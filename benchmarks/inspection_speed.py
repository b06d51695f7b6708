"""Processor time of `inspect` beside Open3D's registration and signed distances, on one thread.

python -m benchmarks.inspection_speed CATALOGUE [--parts 3] [--seed 0]

Both read a simulated scan's PLY file. Open3D measures no features. Each time is the least of several runs.
"""

import argparse
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import partsight
from benchmarks.deviations import measure_seconds
from benchmarks.end_to_end_peers import make_peer_call
from partsight.files.cad.mesh_formats import encode_point_cloud_ply, encode_stl
from partsight.geometry.model import Model
from partsight.geometry.scan_simulator import simulate_scan
from partsight.jobs.catalogue import get_services
from partsight.jobs.inspection.cad_inspection import PartSpecification

POINT_COUNTS = (50_000, 2_000_000)
NOISE_MM = 0.02
LENGTH_RANGE_MM = (20, 90)  # As in `end_to_end`.


def compare_with_open3d(name: str, model: Model, point_count: int, seed: int, file: Path) -> None:
    """Print both times for a scan of `model` that is written to `file`, and both median deviations."""
    spacing_mm = np.sqrt(model.areas.sum() / point_count)
    points = simulate_scan(model, seed, all_round=True, noise_mm=NOISE_MM, spacing_mm=spacing_mm).scan.points
    file.write_bytes(encode_point_cloud_ply(points))
    specification, results, peer_results = PartSpecification(name, (), model, None), [], []
    own_s = measure_seconds(lambda: results.append(partsight.inspect(file, specification)))
    (model_file := file.with_suffix(".stl")).write_bytes(encode_stl(model))
    job = SimpleNamespace(feature="inspect", file=str(file), model=str(model_file))
    run_peer = make_peer_call(job, None)[1]
    peer_s = measure_seconds(lambda: peer_results.append(run_peer()))
    own_mm, peer_mm = (
        np.median(np.abs(deviations))
        for deviations in (results[0].deviation_map.deviations_mm, peer_results[0])
    )
    print(
        f"{name[-30:]:30} {len(points):9,} points: {own_s:.2f} s, {results[0].verdict}; "
        f"Open3D {peer_s:.2f} s ({peer_s / own_s:.1f}x); median deviations {own_mm:.4f} and {peer_mm:.4f} mm",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", help="from which the parts are drawn")
    parser.add_argument("--parts", dest="part_count", type=int, default=3)
    parser.add_argument("--points", nargs="+", type=int, default=POINT_COUNTS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.update(PARTSIGHT_THREADS="1", OMP_NUM_THREADS="1")
    low_mm, high_mm = LENGTH_RANGE_MM
    with partsight.Catalogue(options.catalogue) as catalogue, tempfile.TemporaryDirectory() as directory:
        names = [part.name for part in catalogue.parts() if low_mm < part.extent_mm[-1] < high_mm]
        for name in np.random.default_rng(options.seed).choice(names, options.part_count, False).tolist():
            model = get_services(catalogue).load_model(name)
            for point_count in options.points:
                compare_with_open3d(name, model, point_count, options.seed, Path(directory, "scan.ply"))


if __name__ == "__main__":
    main()
