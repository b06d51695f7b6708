"""Inspection on real scans, and on the regression cases in `inspection/faults`.

python -m benchmarks.inspection_real DATA_DIR REAL_DIR [--sets cranfield lego dedica faults] [--group NAME]
"""

import argparse
import io
import json
import time
from collections import Counter
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

from partsight.cli.main import main as run_command
from partsight.files.scans.loader import load_scan
from partsight.geometry.arrays import Pose
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.sampling import sample_surface
from partsight.geometry.pose import apply_pose, make_pose
from partsight.inspection.result import Inspection
from partsight.jobs.inspection.cad_inspection import PartSpecification

SETS = ("cranfield", "lego", "dedica", "faults")
CRANFIELD_TOLERANCE_MM, LEGO_TOLERANCE_MM, DEDICA_TOLERANCE_MM = 3.0, 0.5, 2.0
# The reference poses are approximate: refining one against its scan moves the model by up to about 5 mm.
MAX_POSE_ERROR_MM = 7.0
SAMPLE_COUNT = 5000  # Surface points at which the pose error is evaluated.


def compute_pose_error_mm(model: Model, pose: Pose, reference_file: Path) -> float:
    """Return the largest distance of the model at `pose` from its surface at the reference pose.

    A symmetry of the model therefore costs nothing.
    """
    samples = sample_surface(model, SAMPLE_COUNT, np.random.default_rng(0)).points
    # The reference maps the model, centred on its surface's centroid, to the scan in metres.
    reference = np.array(json.loads(reference_file.read_text())["transformation"][0])
    reference[:3, 3] *= 1000
    error = pose @ reference @ make_pose(np.eye(3), -samples.mean(axis=0))
    return float(
        Surface(model.vertices, model.triangles)
        .find_closest_points(apply_pose(error, samples))
        .distances.max()
    )


def format_result(result: Inspection) -> str:
    failed = Counter(feature.kind for feature in result.features if feature.status in ("fail", "missing"))
    rms = "none" if result.deviation_mm.rms is None else f"{result.deviation_mm.rms:.2f} mm"
    reason = " ".join(result.reasons[:1])[:90]
    return f"{result.verdict:10} rms {rms}, failed {dict(failed)} in {len(result.causes)} causes  {reason}"


def run_cranfield(directory: Path) -> None:
    """Print the pose error and verdict of each Cranfield scan in `directory`, then the totals."""
    counts: Counter[str] = Counter()
    for cad in sorted((directory / "cad").glob("*.stl")):
        specification = PartSpecification.from_cad(cad, "cm")
        for reference_file in sorted((directory / "poses").glob(f"{cad.stem}_*.json")):
            scan = load_scan(directory / "scans" / f"{reference_file.stem}_Source.ply", "m")
            result, model = specification.inspect(scan, CRANFIELD_TOLERANCE_MM, None), specification.model
            error_mm = (
                np.inf if result.pose is None else compute_pose_error_mm(model, result.pose, reference_file)
            )
            is_right = error_mm <= MAX_POSE_ERROR_MM
            counts.update(
                total=1, right=is_right, wrong_and_decided=not is_right and result.verdict != "incomplete"
            )
            label = "right" if is_right else "WRONG"
            print(f"{reference_file.stem:17} {label} {error_mm:5.1f} mm  {format_result(result)}", flush=True)
    print(
        f"cranfield: {counts['right']} of {counts['total']} poses right; "
        f"{counts['wrong_and_decided']} wrong poses with a verdict other than incomplete"
    )


def run_pair(scan_file: Path, cad: Path, tolerance_mm: float) -> None:
    """Print the verdict, the largest size error and the point deviations of one scan."""
    specification, scan = PartSpecification.from_cad(cad, "mm"), load_scan(scan_file)
    start = time.process_time()
    result = specification.inspect(scan, tolerance_mm, None)
    seconds = time.process_time() - start
    size_errors_mm = [
        abs(measurement.measured_mm - measurement.nominal_mm)
        for feature in result.features
        for measurement in feature.measurements
        if measurement.name in ("diameter", "distance") and measurement.measured_mm is not None
    ]
    print(
        f"{scan_file.parent.name}/{scan_file.stem} at ±{tolerance_mm:g}: {format_result(result)}\n"
        f"  {len(size_errors_mm)} sizes, at most {max(size_errors_mm, default=0):.2f} mm off; "
        f"points {result.deviation_mm.as_dict()}; {seconds:.1f} s of CPU",
        flush=True,
    )


def get_verdict(arguments: list[str]) -> str:
    """Run `partsight inspect` in this process; return its verdict, or `error` if it refuses the input."""
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(io.StringIO()):
        run_command(["inspect", *arguments, "--json"])
    lines = output.getvalue().splitlines()
    return str(json.loads(lines[0]).get("verdict", "error")) if lines else "error"


def run_faults(directory: Path, group: str | None) -> None:
    """Print whether each case of `group` (None for all) in `directory` gets an expected verdict."""
    right_counts, total_counts = Counter[str](), Counter[str]()
    for case in map(json.loads, (directory / "truth.jsonl").read_text().splitlines()):
        if group in (None, case["group"]):
            with chdir(directory):
                verdict = get_verdict(case["arguments"])
            is_right = verdict in case["expected"]
            total_counts[case["group"]] += 1
            right_counts[case["group"]] += is_right
            print(
                f"{case['name']:17} {'right' if is_right else 'WRONG'} {verdict:10} {case['note']}",
                flush=True,
            )
    for name, total_count in total_counts.items():
        print(f"faults, {name}: {right_counts[name]} of {total_count} right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("real", type=Path, help="the unpacked archive of real scans")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--group", help="of the fault cases; all by default")
    options = parser.parse_args()
    if "cranfield" in options.sets:
        run_cranfield(options.real / "cranfield")
    if "lego" in options.sets:
        run_pair(options.real / "lego/scan.pcd", options.real / "lego/cad.stl", LEGO_TOLERANCE_MM)
    if "dedica" in options.sets:
        for scan_file in sorted((options.real / "dedica").glob("*.ply")):
            run_pair(scan_file, scan_file.with_suffix(".step"), DEDICA_TOLERANCE_MM)
    if "faults" in options.sets:
        run_faults(options.data / "inspection" / "faults", options.group)


if __name__ == "__main__":
    main()
