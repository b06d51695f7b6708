"""PMI read from the NIST AP242 models, verdicts on simulated scans of them, and speed.

python -m benchmarks.pmi TRUTH.jsonl MODEL_DIR [--parts read scans speed] [--only TEXT]
"""

import argparse
import json
import math
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import PARTSIGHT, measure_process
from partsight.files.cad.loader import load_model
from partsight.geometry.model import Model
from partsight.geometry.pmi import Callout
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import simulate_scan
from partsight.inspection.characteristics.characteristic import GEOMETRIC_TYPES
from partsight.jobs.inspection.cad_inspection import PartSpecification
from partsight.jobs.parts.inspection_plan import InspectionPlan

PARTS = ("read", "scans", "speed")
NOISE_MM = 0.01
SPEED_POINT_COUNT = 1_000_000
TRUTH_PRECISION_MM = 1e-5


def has_same_faces(callout: Callout, truth_faces: list[int], model: Model) -> bool:
    """Return whether `callout` has the true faces, each on triangles. A reference surface counts as one."""
    assert model.pmi is not None
    (feature,) = callout.features
    surface_count = sum(bool(reference.area_mm2) for reference in feature.references)
    return (
        set(feature.face_keys) <= set(truth_faces)
        and len(feature.face_keys) + surface_count == len(truth_faces)
        and bool(np.isin(feature.face_keys, model.pmi.face_key_of_triangle).all())
    )


def compare_with_truth(path: Path, truth: dict[str, Any]) -> Counter[str]:
    """Count the tolerances and dimensions of `path` that agree with `truth`, and print the others."""
    specification = PartSpecification.from_cad(path, None)
    plan, model = InspectionPlan(specification), specification.model
    callouts = {callout.entity: callout for callout in model.pmi.annotations.callouts} if model.pmi else {}
    counts = Counter(tolerances=len(truth["tolerances"]), dimensions=len(truth["dimensions"]))
    expected_tolerances = sorted(truth["tolerances"], key=lambda item: item["entity"])
    for actual, expected in zip(plan.tolerances, expected_tolerances, strict=True):
        is_right = (
            (actual.type, list(actual.datums))
            == (expected["type"].replace("coaxiality", "concentricity"), expected["datums"])
            and actual.zone_mm is not None
            and math.isclose(actual.zone_mm, expected["value_mm"], abs_tol=TRUTH_PRECISION_MM)
        )
        has_faces = has_same_faces(callouts[expected["entity"]], expected["faces"], model)
        counts.update({"right": is_right, "on the right faces": has_faces})
        if not (is_right and has_faces):
            print(f"  {path.name}: {actual} differs from {expected}")
    for expected in truth["dimensions"]:
        size = callouts[expected["entity"]].size
        assert size is not None
        nominal = expected.get("nominal")
        bounds = [nominal + expected[key] if key in expected else None for key in ("minus", "plus")]
        values = nominal, expected.get("lower_limit", bounds[0]), expected.get("upper_limit", bounds[1])
        is_right = all(
            value is None or (actual_value is not None and abs(actual_value - value) <= TRUTH_PRECISION_MM)
            for actual_value, value in zip((size.nominal, size.lower, size.upper), values, strict=True)
        )
        counts["dimensions right"] += is_right
        if not is_right:
            print(f"  {path.name}: {size} differs from {expected}")
    return counts


def simulate_nominal_scan(model: Model, point_count: int, seed: int) -> Scan:
    """Return an all-round scan of `model` with about `point_count` points."""
    spacing_mm = math.sqrt(model.areas.sum() / point_count)
    return simulate_scan(
        model, seed, all_round=True, noise_mm=NOISE_MM, spacing_mm=spacing_mm, outlier_fraction=0
    ).scan


def count_decisions(path: Path, point_count: int, seed: int) -> Counter[str]:
    """Count the outcomes of the tolerances of `path` on a nominal scan, and print those that do not pass."""
    specification = PartSpecification.from_cad(path, None)
    inspection = specification.inspect(
        simulate_nominal_scan(specification.model, point_count, seed), None, None
    )
    outcomes: dict[int | None, list[Any]] = {}
    for feature in inspection.features:
        for measurement in feature.measurements:
            if measurement.source == "step":
                outcomes.setdefault(measurement.number, []).append(measurement)
    counts = Counter({"parts": 1, "parts failed": int(inspection.verdict == "fail")})
    plan = InspectionPlan(specification)
    print(f"{path.name}: {inspection.verdict}; {' '.join(inspection.reasons)[:200]}", flush=True)
    for item in (item for item in (*plan.tolerances, *plan.dimensions) if item.number is not None):
        measurements = outcomes.get(item.number, [])
        others = [measurement for measurement in measurements if measurement.outcome != "pass"]
        is_failed = any(measurement.outcome == "fail" for measurement in others)
        outcome = "failed" if is_failed else "undecided" if others or not measurements else "passed"
        counts[f"{'tolerances' if item.type in GEOMETRIC_TYPES else 'dimensions'} {outcome}"] += 1
        if outcome != "passed":
            details = [
                f"{other.outcome}, {other.measured_mm} ± {other.uncertainty_mm}, {other.reason}"
                for other in others
            ]
            print(
                f"  {outcome} {item.number} {item.callout} ({len(others)} of {len(measurements)}):",
                *details[:1],
            )
    return counts


def measure_speed(path: Path) -> None:
    """Print the time and peak memory of `partsight inspect --cad path` on `SPEED_POINT_COUNT` points."""
    points = simulate_nominal_scan(load_model(path), round(1.3 * SPEED_POINT_COUNT), 0).points
    points = np.random.default_rng(0).permutation(points)[:SPEED_POINT_COUNT]
    with tempfile.TemporaryDirectory() as directory:
        np.save(scan_path := Path(directory, "scan.npy"), points.astype(np.float32))
        start_cpu_s = sum(os.times()[2:4])  # Of finished child processes.
        process = measure_process(*PARTSIGHT, "inspect", scan_path, "--cad", path, "--json")
    print(
        f"{path.name}: {json.loads(process.stdout)['verdict']}; {len(points):,} points in "
        f"{process.duration_s:.1f} s, {sum(os.times()[2:4]) - start_cpu_s:.1f} s of processor time, "
        f"{process.peak_mb / 1e3:.2f} GB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", nargs="+", default=[""], help="the files whose names contain any of these")
    parser.add_argument("--points", type=int, default=400_000, help="in each scan of the part `scans`")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    totals: Counter[str] = Counter()
    for truth in map(json.loads, options.truth.read_text().splitlines(), strict=True):
        path = options.models / truth["file"]
        if not any(text in path.name for text in options.only):
            continue
        if "read" in options.parts:
            totals.update(compare_with_truth(path, truth))
        if "scans" in options.parts and truth["tolerances"]:
            totals.update(count_decisions(path, options.points, options.seed))
        if "speed" in options.parts and truth["tolerances"]:
            measure_speed(path)
    print(dict(totals))


if __name__ == "__main__":
    main()
