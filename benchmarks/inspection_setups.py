"""Verdicts on generated parts in fixtures, and merged from two set-ups.

python -m benchmarks.inspection_setups [--rounds 3] [--seed 0]
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from manifold3d import Manifold

from partsight.geometry.scan import Scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.inspection.characteristics.limits_file import Limits
from partsight.inspection.setups.merging import inspect_setups
from tests.generators.parts import convert_to_model
from tests.generators.setups import (
    FIXTURES,
    make_box,
    make_fixture,
    orient_solid,
    scan_both_sides,
    scan_scene,
)

TOLERANCE_MM = 0.2
SPACINGS_PER_DIAGONAL = 110
SAME_SIDE_CASE = "dent below, one side twice"  # The only case whose part was not turned over.
SHAPES = ("block", "plate", "flange")


def make_part(shape: str, rng: np.random.Generator) -> Manifold:
    """Return a part of `shape` with random sizes that rests on z = 0. Only the block has no symmetry."""
    length, width, height = rng.uniform((50, 30, 8), (80, 45, 16))
    if shape == "flange":
        solid = Manifold.cylinder(height, length / 2, length / 2, 256)
        return solid - Manifold.cylinder(height, length / 8, length / 8, 128)
    solid = make_box((-length / 2, -width / 2, 0), (length / 2, width / 2, height))
    holes = [(-0.3, 0.2, 4), (0.2, -0.1, 6)] if shape == "block" else [(-0.3, 0, 4), (0.3, 0, 4)]
    for x, y, radius in holes:
        solid -= Manifold.cylinder(height, radius, radius, 128).translate((x * length, y * width, 0))
    return (
        solid - make_box((0, 0.3 * width, 0.6 * height), (length, width, height))
        if shape == "block"
        else solid
    )


def make_defective_parts(solid: Manifold, rng: np.random.Generator) -> dict[str, Manifold]:
    """Return copies of `solid` by fault, each out of `TOLERANCE_MM` by half or more."""
    low, high = np.reshape(solid.bounding_box(), (2, 3))
    height, error_mm = high[2], TOLERANCE_MM * rng.uniform(1.5, 3)
    outline, spot = solid.slice(height / 10).hull(), (0, 0.6 * low[1], 0)
    rim = outline.offset(rng.uniform(1, 3)) - outline
    return {
        "thick": solid.scale((1, 1, 1 + error_mm / height)),
        "thin": solid.scale((1, 1, 1 - error_mm / height)),
        "dent below": solid - Manifold.sphere(10, 64).translate(np.add(spot, (0, 0, 0.6 - 10))),
        "extra hole": solid - Manifold.cylinder(height, 2, 2, 64).translate(spot),
        "extra boss": solid + Manifold.cylinder(height + rng.uniform(2, 8), 3, 3, 64).translate(spot),
        "flash": solid + rim.extrude(0.3).translate((0, 0, 0.55 * height)),
        "brim": solid + (outline.offset(rng.uniform(3, 8)) - outline).extrude(0.4),
    }


def generate_cases(solid: Manifold, rng: np.random.Generator) -> Iterator[tuple[str, bool, list[Scan]]]:
    """Yield the name of each case on the nominal `solid`, whether its part is good, and its scans."""
    spacing_mm = convert_to_model(solid).diagonal_mm / SPACINGS_PER_DIAGONAL
    defective = make_defective_parts(solid, rng)

    def scan_in_fixture(actual: Manifold, kind: str) -> Scan:
        return scan_scene(actual + make_fixture(kind, actual, rng), spacing_mm, rng, table=rng.random() < 0.6)

    for kind in FIXTURES:
        yield f"good, {kind}", True, [scan_in_fixture(solid, kind)]
    yield "good, two tables", True, scan_both_sides(solid, spacing_mm, rng)
    yield "good, tables cropped", True, scan_both_sides(solid, spacing_mm, rng, table=False)
    for fault, actual in defective.items():
        yield f"{fault}, two tables", False, scan_both_sides(actual, spacing_mm, rng)
    same_side = [scan_scene(defective["dent below"], spacing_mm, rng) for _ in range(2)]
    yield SAME_SIDE_CASE, False, same_side
    yield "thin, tables cropped", False, scan_both_sides(defective["thin"], spacing_mm, rng, table=False)
    for fault in ("extra hole", "extra boss", "flash"):
        yield f"{fault}, fixture", False, [scan_in_fixture(defective[fault], rng.choice(FIXTURES[:5]))]
    for fault, actual in (("good", solid), ("thin", defective["thin"])):
        flipped = scan_scene(orient_solid(actual, (0, 0, -1)), spacing_mm, rng)
        scans = [scan_in_fixture(actual, rng.choice(FIXTURES[:4])), flipped]
        yield f"{fault}, fixture and table", fault == "good", scans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", dest="round_count", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print the first reason of every case")
    options = parser.parse_args()
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    totals = Counter[tuple[bool, str]]()
    for number in range(options.round_count):
        rng, shape = np.random.default_rng([options.seed, number]), SHAPES[number % len(SHAPES)]
        solid = make_part(shape, rng)
        model = recover_faces(convert_to_model(solid))
        for name, is_good, scans in generate_cases(solid, rng):
            is_turned_over = shape != "block" and name != SAME_SIDE_CASE
            result = inspect_setups(scans, model, Limits(TOLERANCE_MM, is_turned_over=is_turned_over))
            verdicts[name][result.verdict] += 1
            totals[is_good, result.verdict] += 1
            is_wrong = result.verdict == ("fail" if is_good else "pass")
            if is_wrong or options.verbose:
                reason = " ".join(result.reasons[:1])
                print(f"{'WRONG ' * is_wrong}{shape}, {name}: {result.verdict}. {reason}", flush=True)
    for name, counts in verdicts.items():
        print(f"{name:26}", *(f"{counts[verdict]:3} {verdict}" for verdict in ("pass", "incomplete", "fail")))
    for is_good, label in ((True, "Good"), (False, "Bad")):
        print(
            f"{label} parts:", *(f"{totals[is_good, item]} {item}" for item in ("pass", "incomplete", "fail"))
        )


if __name__ == "__main__":
    main()
