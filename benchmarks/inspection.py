"""Verdicts on the bracket scans, and on good and defective library parts.

python -m benchmarks.inspection DATA_DIR CAD_DIR [--catalogue PATH] [--cases 200]
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.scan_cases import open_library
from partsight.files.cad.loader import load_model
from partsight.files.scans.loader import load_scan
from partsight.geometry.align import align_scan
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.pose import apply_pose, sample_random_pose
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import simulate_scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.inspection.characteristics.limits_file import Limits
from partsight.inspection.pipeline import inspect_scan
from tests.generators import faults
from tests.generators.parts import mirror_model

TOLERANCE_MM, NOISE_MM = 0.2, 0.02
PART_LENGTH_RANGE_MM = (12, 160)  # Of the parts: a scanner with this noise has about this range.
SPACINGS_PER_DIAGONAL = 220  # To the part's diagonal, as in the bracket's scans.
FAULTS = ("missing hole", "wide bore", "moved hole", "dent", "lump", "oversize", "mirrored", "other part")
GOOD_SCAN_MODES = (
    "all round",
    "sampled",
    "all round",
    "one view",
    "all round",
    "on a table",
    "sampled",
    "one view",
)
DEFECTIVE_SCAN_MODES = ("all round", "sampled", "all round")


@dataclass(frozen=True)
class InspectionCase:
    part: str
    fault: str
    scan_mode: str
    model: Model
    scan: Scan


def run_bracket_scans(directory: Path) -> None:
    """Print the verdict and the largest diameter error of each bracket scan in `directory`."""
    model = recover_faces(load_model(directory / "bracket-0.step"))
    for truth in map(json.loads, (directory / "truth.jsonl").read_text().splitlines()):
        result = inspect_scan(load_scan(directory / truth["file"]), model, Limits(truth["tolerance_mm"]))
        diameters = sorted(
            feature.diameter_mm
            for feature in result.features
            if feature.kind == "hole" and feature.diameter_mm
        )
        expected_diameters = truth.get("hole_diameters_mm")
        error = (
            f", diameters within {np.abs(np.subtract(diameters, expected_diameters)).max():.4f} mm"
            if expected_diameters
            else ""
        )
        print(f"{truth['fault']:13} {result.verdict}{error}  {' '.join(result.reasons[:1])}")


def apply_fault(model: Model, fault: str, other: Model, rng: np.random.Generator) -> Model | None:
    """Return `model` with `fault`, or None if it cannot have it. `other` is the wrong part."""
    size = model.diagonal_mm
    if fault in ("dent", "lump"):
        radius = max(1.5, 0.02 * size)
        location = faults.find_exposed_location(model, rng, radius, 0.5)
        return location and faults.add_bump(model, *location, 0.5 if fault == "lump" else -0.5, radius)
    if fault == "oversize":
        return faults.scale_model(model, 1.01) if model.extent_mm[-1] > 50 else None
    if fault in ("mirrored", "other part"):
        actual = mirror_model(model) if fault == "mirrored" else other
        return actual if is_distinct_shape(actual, model, rng) else None
    holes = [hole for hole in faults.find_hole_faces(model) if is_hole_exposed(model, hole)]
    if not holes:
        return None
    hole = holes[rng.integers(len(holes))]
    if fault == "missing hole":
        return faults.plug_hole(model, hole)
    return faults.modify_hole(model, hole, *((0.3, 0.0) if fault == "wide bore" else (0.0, 0.5)))


def is_hole_exposed(model: Model, hole: int) -> bool:
    """Return whether most oblique rays leave the mouth of `hole`; a buried hole shows no fault."""
    face, vertices = model.faces[hole], model.vertices[faults.get_face_vertex_indices(model, hole)]
    heights = (vertices - face.origin) @ face.axis
    surface = Surface(model.vertices, model.triangles)
    for side in (-1, 1):
        mouth = face.origin + face.axis * side * (side * heights).max()
        radial_offsets = vertices - face.origin - np.outer(heights, face.axis)
        if (surface.cast(mouth, radial_offsets / face.radius + side * face.axis).triangles < 0).mean() > 0.5:
            return bool(np.ptp(heights) > 0.5)
    return False


def is_distinct_shape(actual: Model, model: Model, rng: np.random.Generator) -> bool:
    """Return whether no rigid pose aligns `actual` with `model`; false for a mirrored symmetric part."""
    points, surface = (
        faults.sample_visible_points(actual, 20_000, rng),
        Surface(model.vertices, model.triangles),
    )
    alignment = align_scan(Scan(points), model)
    aligned_clouds = [apply_pose(pose, points) for pose in (alignment.pose, *alignment.alternatives)]
    # Registration can miss a symmetry, so also try 180-degree rotations about the CAD axes.
    start, end = ((item.vertices.min(axis=0) + item.vertices.max(axis=0)) / 2 for item in (actual, model))
    aligned_clouds += [(points - start) * signs + end for signs in (np.ones(3), *(2 * np.eye(3) - 1))]
    return all(
        np.mean(surface.find_closest_points(item).distances > 2 * TOLERANCE_MM) > 0.002
        for item in aligned_clouds
    )


def simulate_case_scan(actual: Model, scan_mode: str, rng: np.random.Generator) -> Scan:
    """Return a simulated scan of `actual` in `scan_mode`, one of `GOOD_SCAN_MODES`."""
    spacing = actual.diagonal_mm / SPACINGS_PER_DIAGONAL
    if scan_mode == "sampled":
        # Independent of the simulator: random samples, rounded edges, isotropic noise and 1% outliers.
        points = faults.sample_visible_points(
            actual, min(int(actual.areas.sum() / spacing**2), 80_000), rng, round_edges=True
        )
        points += rng.normal(0, NOISE_MM, points.shape)
        return Scan(apply_pose(sample_random_pose(rng), faults.add_outliers(points, rng, 0.01, 1.0)))
    all_round, seed = scan_mode != "one view", int(rng.integers(1 << 30))
    has_table = scan_mode == "on a table" if all_round else rng.random() < 0.5
    return simulate_scan(
        actual, seed, all_round=all_round, table=has_table, noise_mm=NOISE_MM, spacing_mm=spacing
    ).scan


def generate_cases(
    parts: list[dict], load_part: Callable[[str], Model], count: int, seed: int
) -> Iterator[InspectionCase]:
    """Yield `count` alternately good and defective cases, each on a different part.

    The wrong part is the one nearest in size.
    """
    extents = np.log([part["extent_mm"] for part in parts])
    order = cycle(np.random.default_rng(seed).permutation(len(parts)).tolist())
    for number in range(count):
        rng, pair_index = np.random.default_rng([seed, number]), number // 2
        fault = FAULTS[pair_index % len(FAULTS)] if number % 2 else "good"
        scan_modes, actual = DEFECTIVE_SCAN_MODES if number % 2 else GOOD_SCAN_MODES, None
        while actual is None or len(actual.triangles) == 0:
            index = next(order)
            model = actual = load_part(parts[index]["file"])
            if fault != "good":
                size_differences = np.abs(extents - extents[index]).sum(axis=1)
                size_differences[index] = np.inf
                other = (
                    load_part(parts[size_differences.argmin()]["file"]) if fault == "other part" else model
                )
                actual = apply_fault(model, fault, other, rng)
        scan_mode = scan_modes[pair_index % len(scan_modes)]
        yield InspectionCase(
            parts[index]["file"], fault, scan_mode, model, simulate_case_scan(actual, scan_mode, rng)
        )


def get_part_name(file: str) -> str:
    return Path(file).relative_to("library").with_suffix("").as_posix()


def list_library_parts(data: Path) -> list[dict]:
    """Return the manifest entries of the single-solid library parts within `PART_LENGTH_RANGE_MM`."""
    manifest = map(json.loads, (data / "cad" / "manifest.jsonl").read_text().splitlines())
    return [
        part
        for part in manifest
        if part["file"].startswith("library/")
        and part.get("solids") == 1
        and PART_LENGTH_RANGE_MM[0] <= max(part["extent_mm"]) <= PART_LENGTH_RANGE_MM[1]
        and min(part["extent_mm"]) > 0
    ]


def evaluate_cases(cases: Iterator[InspectionCase]) -> None:
    """Inspect each of `cases`; print the verdict counts by group, the wrong verdicts and the CPU time."""
    verdicts, seconds = {}, []
    for case in cases:
        start = time.process_time()
        result = inspect_scan(case.scan, case.model, Limits(TOLERANCE_MM))
        seconds.append(time.process_time() - start)
        group = f"good, {case.scan_mode}" if case.fault == "good" else case.fault
        verdicts.setdefault(group, Counter())[result.verdict] += 1
        if result.verdict == ("fail" if case.fault == "good" else "pass"):
            print(f"WRONG: {result.verdict} for {case.part} ({group}) {' '.join(result.reasons[:1])}")
    for group, counts in sorted(verdicts.items()):
        print(
            f"{group:20}", *(f"{counts[verdict]:3} {verdict}" for verdict in ("pass", "incomplete", "fail"))
        )
    good_counts = sum((counts for group, counts in verdicts.items() if group.startswith("good")), Counter())
    defective_counts = sum(verdicts.values(), Counter()) - good_counts
    print(f"Bad parts passed: {defective_counts['pass']} of {defective_counts.total()}")
    print(f"Good parts failed: {good_counts['fail']} of {good_counts.total()}")
    print(
        f"Whole call: median {np.median(seconds):.2f} s of CPU, 90% under {np.quantile(seconds, 0.9):.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cad", type=Path, help="the unpacked CAD archive")
    parser.add_argument("--catalogue", help="of the library, which spares reading its files again")
    parser.add_argument("--cases", dest="case_count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    run_bracket_scans(options.data / "inspection")
    parts = list_library_parts(options.data)
    if options.catalogue:
        library = open_library(options.catalogue, options.cad / "library")
        parts = [part for part in parts if get_part_name(part["file"]) in library.names]

    def load_part(file: str) -> Model:
        return (
            library.get_model(get_part_name(file))
            if options.catalogue
            else recover_faces(load_model(options.cad / file))
        )

    evaluate_cases(generate_cases(parts, load_part, options.case_count, options.seed))


if __name__ == "__main__":
    main()
