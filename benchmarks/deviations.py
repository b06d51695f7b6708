"""Deviations beside Open3D (speed) and libigl (exactness): python -m benchmarks.deviations CAD_DIR"""

import argparse
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from partsight._threads import get_core_count, map_in_threads
from partsight.files.cad.loader import load_model
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.sampling import sample_surface
from tests.generators import parts

LIBRARY_PARTS = ("voron2/z_tensioner_bracket_b_x2.stl", "so_arm/arm_base.stl")
NOISE_FRACTION = 0.002  # Of the diagonal.
CHECKED_POINTS = 20_000
REPEATS = 3
REMOVED_FRACTION = 0.1  # Of the triangles.


def load_meshes(cad: Path) -> dict[str, Model]:
    found = {Path(file).stem: load_model(cad / "library" / file) for file in LIBRARY_PARTS}
    return {
        "block": parts.make_block(),
        "bracket": parts.make_bracket(),
        **found,
        "pebble": parts.make_pebble(segments=448),
        "fine bracket": parts.convert_to_model(parts.make_bracket_solid().refine(14)),
    }


def remove_triangles(model: Model) -> Model:
    kept = np.random.default_rng(0).random(len(model.triangles)) > REMOVED_FRACTION
    return Model(model.vertices, model.triangles[kept])


def sample_noisy_points(model: Model, count: int, seed: int = 0) -> np.ndarray:
    """In no order, which gives neither side any help from its cache."""
    rng = np.random.default_rng(seed)
    points = rng.permutation(sample_surface(model, count, rng).points)
    return points + rng.normal(0, NOISE_FRACTION * model.diagonal_mm, points.shape)


def compute_partsight_deviations(model: Model, points: np.ndarray) -> np.ndarray:
    return Surface(model.vertices, model.triangles).deviations(points)


def compute_open3d_deviations(model: Model, points: np.ndarray, signed: bool = True) -> np.ndarray:
    import open3d

    scene = open3d.t.geometry.RaycastingScene(nthreads=1)
    scene.add_triangles(model.vertices.astype(np.float32), model.triangles.astype(np.uint32))
    measure = scene.compute_signed_distance if signed else scene.compute_distance
    return measure(points.astype(np.float32), nthreads=1).numpy()


def compute_libigl_deviations(model: Model, points: np.ndarray) -> np.ndarray:
    import igl

    triangles = model.triangles.astype(np.int64)
    distances = np.sqrt(igl.point_mesh_squared_distance(points, model.vertices, triangles)[0])
    return np.where(igl.fast_winding_number(model.vertices, triangles, points) > 0.5, -distances, distances)


def measure_seconds(workload: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    times = []
    for _ in range(REPEATS):
        start = clock()
        workload()
        times.append(clock() - start)
    return min(times)


def compare_with_peers(name: str, model: Model, count: int) -> None:
    points = sample_noisy_points(model, count)
    checked = points[:CHECKED_POINTS]
    found, truth = compute_partsight_deviations(model, checked), compute_libigl_deviations(model, checked)
    error, flipped = np.abs(np.abs(found) - np.abs(truth)).max(), np.mean(found * truth < 0)
    own, peer = (
        measure_seconds(lambda measure=measure: measure(model, points))
        for measure in (compute_partsight_deviations, compute_open3d_deviations)
    )
    unsigned = measure_seconds(lambda: compute_open3d_deviations(model, points, signed=False))
    print(
        f"{name:26} {len(model.triangles):7} triangles  {own:.2f} s, Open3D {peer:.2f} s ({peer / own:.1f}x; "
        f"{unsigned / own:.1f}x its unsigned distance)  libigl within {error:.1e} mm, "
        f"{flipped:.2%} of its signs differ"
    )


def measure_parallel_speedup(workload: Callable[[], object]) -> float:
    alone = measure_seconds(workload, time.perf_counter)
    del os.environ["PARTSIGHT_THREADS"]
    together = measure_seconds(workload, time.perf_counter)
    os.environ["PARTSIGHT_THREADS"] = "1"
    return alone / together


def run_arithmetic_baseline() -> None:
    """Shares no memory and no lock: virtual cores that share their vector units gain little even here."""
    map_in_threads(lambda numbers: [np.sqrt(numbers).sum() for _ in range(100)], np.ones((64, 30_000)))


def measure_peak_gigabytes(count: int) -> float:
    model = parts.make_pebble(segments=448)
    points = np.concatenate([sample_noisy_points(model, count // 10, seed) for seed in range(10)])
    compute_partsight_deviations(model, points)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cad", type=Path, help="the unpacked CAD archive")
    parser.add_argument("--points", type=int, default=1_000_000)
    options = parser.parse_args()
    os.environ["PARTSIGHT_THREADS"] = "1"
    print(f"{options.points:,} points on one thread, tree building included:")
    for name, model in load_meshes(options.cad).items():
        compare_with_peers(name, model, options.points)
    for name, model in (("bracket", parts.make_bracket()), ("pebble", parts.make_pebble(segments=448))):
        compare_with_peers(f"leaky {name}", remove_triangles(model), options.points)

    model = parts.make_bracket()
    points = sample_noisy_points(model, options.points)
    own, possible = (
        measure_parallel_speedup(lambda: compute_partsight_deviations(model, points)),
        measure_parallel_speedup(run_arithmetic_baseline),
    )
    del os.environ["PARTSIGHT_THREADS"]
    print(f"On {get_core_count()} cores: {own:.2f}x one; plain arithmetic gains {possible:.2f}x")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        peak = fresh.submit(measure_peak_gigabytes, 10 * options.points).result()
    print(f"{10 * options.points:,} points: {peak:.2f} GB for the whole process")


if __name__ == "__main__":
    main()
