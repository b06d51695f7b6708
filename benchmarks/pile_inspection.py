"""Verdicts of `inspect --each` on generated piles, in which every second visible part has a dent or a lump.

python -m benchmarks.pile_inspection CATALOGUE [--cases 6] [--seed 0] [--tolerance 1] [--side 600]
"""

import argparse
from collections import Counter

import numpy as np

import partsight
from benchmarks.piles import MAX_TRIANGLE_COUNT, MIN_VISIBLE_FRACTION, SIZE_RANGE_MM, find_placed_part
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.pose import apply_pose
from partsight.geometry.scan import Scan
from partsight.jobs.catalogue import get_services
from partsight.jobs.inspection.instances import InstanceInspector
from partsight.jobs.inspection.pipeline import InspectionOptions
from tests.generators.piles import simulate_pile

PILE_SIZE = 6
DEFECT_RADIUS_FRACTION, DEFECT_TOLERANCES = 0.06, 2.5  # Of the part's diagonal; the depth, in tolerances.
ON_PART_FRACTION = 0.01  # Of the diagonal: a nearer point belongs to the part.
CANDIDATE_COUNT = 200  # Random locations for a defect.


def add_defect(points, model, pose, direction, depth_mm, rng):
    """Displace in place a patch of the scan `points` on `model` by up to `depth_mm` along `direction`.

    The patch is where most points face the sensor, so that it lies within one visible face.
    """
    size_mm, cad_points = model.diagonal_mm, apply_pose(pose, points)
    closest = Surface(model.vertices, model.triangles).find_closest_points(
        cad_points, max_distance_mm=ON_PART_FRACTION * size_mm
    )
    indices = np.flatnonzero(closest.triangles >= 0)
    cosines = model.normals[closest.triangles[indices]] @ pose[:3, :3] @ direction
    centres = points[rng.choice(indices, CANDIDATE_COUNT)]
    radii = np.linalg.norm(points[indices] - centres[:, None], axis=2) / (DEFECT_RADIUS_FRACTION * size_mm)
    best_radii = radii[((radii < 1.5) @ cosines**3).argmax()]
    points[indices] += np.outer(depth_mm * np.maximum(1 - best_radii**4, 0), direction)


def inspect_pile(identifier, names, seed, options, side_px):
    """Yield the kind, verdict and result of each inspected part, then of each visible one that was not."""
    library, rng = identifier.snapshot, np.random.default_rng(seed)
    members = rng.choice(names, PILE_SIZE).tolist()
    pile = simulate_pile(
        [(name, library.get_model(name)) for name in members],
        seed,
        in_bin=seed % 2,
        dropout=0.02 * (seed % 3),
        merged_edges=seed % 3 == 2,
        side_px=side_px,
    )
    points, kinds = pile.scan.points.copy(), ["good"] * PILE_SIZE
    visible = [
        index for index, part in enumerate(pile.parts) if part.visible_fraction >= MIN_VISIBLE_FRACTION
    ]
    for index in visible[seed % 2 :: 2]:
        part, sign = pile.parts[index], rng.choice([-1, 1])
        depth_mm, kinds[index] = (
            sign * DEFECT_TOLERANCES * options.tolerance_mm,
            "lump" if sign > 0 else "dent",
        )
        add_defect(points, library.get_model(part.name), part.pose, pile.view_direction, depth_mm, rng)
    identities = identifier.identify_scan(scan := Scan(points), set(members))
    inspector, unfound = InstanceInspector(identifier, scan, identities, options), set(visible)
    for number, identity in enumerate(identities):
        result = inspector.inspect_instance(number)
        if result.part is not None:
            index = find_placed_part(library, pile, {result.part}, points[identity.point_indices])
            unfound.discard(index)
            yield "misidentified" if index is None else kinds[index], result.verdict, result
    yield from ((kinds[index], "not identified", None) for index in unfound)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", help="from which the parts are drawn")
    parser.add_argument("--cases", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tolerance", type=float, default=1.0, help="in mm")
    parser.add_argument("--side", type=int, default=600, help="of the depth image, in pixels")
    parser.add_argument("--verbose", action="store_true", help="print the reason of each unexpected verdict")
    arguments = parser.parse_args()
    services = get_services(partsight.Catalogue(arguments.catalogue))
    identifier = services._get_identifier()
    names = [
        name
        for name, part in identifier.snapshot.parts.items()
        if SIZE_RANGE_MM[0] < np.linalg.norm(part.extent_mm) < SIZE_RANGE_MM[1]
        and part.triangles < MAX_TRIANGLE_COUNT
    ]
    counts, options = Counter(), InspectionOptions(tolerance_mm=arguments.tolerance)
    for seed in range(arguments.seed, arguments.seed + arguments.cases):
        for kind, verdict, result in inspect_pile(identifier, names, seed, options, arguments.side):
            counts[kind, verdict] += 1
            if arguments.verbose and result and (verdict == "fail") == (kind == "good"):
                print(seed, result.instance, kind, verdict, result.part, *result.reasons[:2], flush=True)
    for (kind, verdict), count in sorted(counts.items()):
        print(f"{kind:14} {verdict:15} {count}")


if __name__ == "__main__":
    main()
