"""Accuracy of geometric tolerances: minimum zones against references, and verdicts on known deviations.

python -m benchmarks.gdt zones [QIF_PTS_SAMPLE.QIF]
python -m benchmarks.gdt scans DIRECTORY     # with truth.jsonl: file, cad, characteristic, value_mm, verdict
python -m benchmarks.gdt generated [--count 500] [--seed 0]
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.optimize import linprog

import partsight
from partsight.geometry.fitting.least_squares import compute_distances_and_normals, fit_circle, fit_plane
from partsight.geometry.fitting.minimum_zone import minimise_range
from partsight.geometry.model import Face, FaceKind
from partsight.inspection.datums.reference_frame import ReferenceFrame
from partsight.inspection.features.surface_points import MotionSpace, SurfacePoints
from tests.generators.gdt import CASES, run_case

RATIOS = (0.7, 1.3)  # Of the limit: a good part and a bad one.
ZONE_RANGE_MM = (0.1, 0.3)  # Ten to thirty times the noise.
PROGRAMME_COUNT = 200


def measure_minimum_zone(points, *, is_circle):
    """Return the roundness or flatness of (n, 3) `points`, by the fit that inspection uses."""
    if is_circle:
        circle = fit_circle(points)
        face = Face(FaceKind.CYLINDER, circle.centre, circle.normal, circle.radius)
        points = points - np.outer((points - circle.centre) @ circle.normal, circle.normal)
    else:
        face = fit_plane(points)
    deviations, normals = compute_distances_and_normals(face, points)
    surface = SurfacePoints(face, points - deviations[:, None] * normals, normals, deviations, 0 * deviations)
    frame = ReferenceFrame(MotionSpace(face.origin, np.ptp(points, axis=0).max()), np.eye(6))
    return np.ptp(frame.fit_surfaces([surface], None)[0])


def compare_with_qif(path):
    """Print each roundness and flatness of a QIF file beside that of its points."""
    root = ElementTree.parse(path).getroot()
    elements = {element.get("id"): element for element in root.iter() if element.get("id")}
    for name in ("Circularity", "Flatness"):
        for result in root.iterfind(f".//{{*}}{name}CharacteristicMeasurement"):
            point_set = elements[result.findtext(".//{*}Id")].find("{*}PointList")[0]
            points = np.array(elements[point_set.text].findtext("{*}Points").split(), float).reshape(-1, 3)
            value, expected = (
                measure_minimum_zone(points, is_circle=name == "Circularity"),
                float(result.findtext("{*}Value")),
            )
            print(f"{name}: {value:.8f} mm, QIF {expected:.8f} mm, difference {abs(value - expected):.1e} mm")


def compare_with_linear_programme():
    """Print the largest difference from SciPy's `linprog` over random planes and cylinders."""
    rng, differences = np.random.default_rng(0), []
    for index in range(PROGRAMME_COUNT):
        u, v = rng.uniform(-1, 1, (2, int(rng.integers(8, 1500))))
        cosines, sines = np.cos(np.pi * u), np.sin(np.pi * u)
        jacobian = np.column_stack([u, v] if index % 2 else [cosines, sines, v * cosines, v * sines])
        residuals = rng.normal(0, 0.1, 3) @ [u, v**2, np.cos(3 * np.pi * u)] + rng.normal(0, 0.01, len(u))
        ones, zeros = np.ones((len(u), 1)), np.zeros((len(u), 1))
        matrix = np.block([[jacobian, -ones, zeros], [-jacobian, zeros, ones]])
        costs = [0] * jacobian.shape[1] + [1, -1]
        expected = linprog(costs, matrix, np.append(-residuals, residuals), bounds=(None, None)).fun
        differences.append(abs(np.ptp(residuals + jacobian @ minimise_range(residuals, jacobian)) - expected))
    print(f"{PROGRAMME_COUNT} linear programmes: largest difference {max(differences):.1e} mm")


def evaluate_scans(directory):
    """Print the verdict and the value of each scan in `directory` beside its truth."""
    for case in map(json.loads, (directory / "truth.jsonl").read_text().splitlines()):
        result = partsight.inspect(directory / case["file"], cad=directory / case["cad"])
        stated = [
            item for feature in result.features for item in feature.measurements if item.source != "general"
        ]
        value = next(item.measured_mm for item in stated if item.name == case["characteristic"])
        print(
            f"{case['file']}: {result.verdict} (expected {case['verdict']}), {case['characteristic']} "
            f"{value:.4f} mm, error {value - case['value_mm']:+.4f} mm"
        )


def evaluate_generated(count, seed):
    """Print the verdicts and errors of `count` cases, by turns of each kind, good and bad."""
    rng, names = np.random.default_rng(seed), list(CASES)
    verdicts, errors = Counter(), defaultdict(list)
    for index in range(count):
        name, ratio = names[index // 2 % len(names)], RATIOS[index % 2]
        zone_mm = round(rng.uniform(*ZONE_RANGE_MM), 3)
        result, measurement, value_mm = run_case(name, zone_mm, ratio, int(rng.integers(1 << 31)))
        verdicts["good" if ratio < 1 else "bad", result.verdict] += 1
        errors[name].append((measurement.measured_mm - value_mm, measurement.uncertainty_mm))
        if result.verdict != ("pass" if ratio < 1 else "fail"):
            print(f"  {name}, {value_mm:.3f} mm: {result.verdict}: {result.reasons[:1]}", flush=True)
    for name, rows in errors.items():
        error, uncertainty = np.array(rows).T
        print(
            f"{name:28} mean error {error.mean():+.4f}, largest {np.abs(error).max():.4f}, "
            f"uncertainty {np.median(uncertainty):.4f}, uncovered {np.sum(np.abs(error) > uncertainty)}"
        )
    error, uncertainty = np.concatenate(list(errors.values())).T
    print(dict(sorted(verdicts.items())), f"covered {np.mean(np.abs(error) <= uncertainty):.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["zones", "scans", "generated"])
    parser.add_argument("path", nargs="?", type=Path)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.benchmark == "scans":
        evaluate_scans(options.path)
    elif options.benchmark == "generated":
        evaluate_generated(options.count, options.seed)
    else:
        compare_with_linear_programme()
        if options.path:
            compare_with_qif(options.path)


if __name__ == "__main__":
    main()
