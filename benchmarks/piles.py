"""Identification of touching and overlapping parts in scans: rates, poses and time, and the score's fit.

python -m benchmarks.piles DATA_DIR --catalogue PATH [--cases 12] [--seed 5000] [--fit] [--peer N]

`--fit` prints `selection.WEIGHTS`, fitted on generated piles of library parts outside the shared batch.
`--peer` takes N shared piles, runs OpenCV's point pair matcher too,
and needs opencv-contrib-python-headless.
"""

import argparse
import json
import time
from pathlib import Path

import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression

import partsight
from benchmarks.scan_cases import read_near_duplicates
from partsight.files.scans.loader import load_scan
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.point_cloud.sampling import build_kd_tree, estimate_normals, sample_surface
from partsight.geometry.pose import apply_pose, invert_pose
from partsight.identification.scans.index import ScanIndex
from partsight.identification.scans.piles.proposals import PartTemplate, ProposalIndex
from partsight.identification.scans.piles.search import Pile, PileSearch
from partsight.jobs.catalogue import get_services
from tests.generators.piles import PlacedPart, SimulatedPile, simulate_pile

BATCH_SIZE, PILE_SIZE, SIZE_RANGE_MM, MAX_TRIANGLE_COUNT = 50, 8, (30, 130), 30_000
PEER_SAMPLING_STEP = 0.08  # Of a model's size. At OpenCV's default of 0.05, a pile takes many minutes.
MIN_VISIBLE_FRACTION, POSE_TOLERANCE, MATCH_TOLERANCE = 0.5, 0.01, 0.03


def read_shared_piles(directory):
    """Yield each pile in `directory` with the names of its batch."""
    batch = (directory / "batch.txt").read_text().splitlines()
    for row in map(json.loads, (directory / "truth.jsonl").read_text().splitlines()):
        parts = [PlacedPart(each["part"], np.array(each["pose"]), each["visible"]) for each in row["objects"]]
        yield SimulatedPile(load_scan(directory / row["file"]), parts), batch


def generate_piles(library, names, seeds, absent_count):
    """Yield a pile and its batch for each of `seeds`; `absent_count` of its parts are not in the batch."""
    for seed in seeds:
        rng = np.random.default_rng(seed)
        drawn = rng.choice(names, BATCH_SIZE + absent_count, replace=False).tolist()
        members = [*drawn[BATCH_SIZE:], *rng.choice(drawn[:BATCH_SIZE], PILE_SIZE - absent_count).tolist()]
        pile = simulate_pile(
            [(name, library.get_model(name)) for name in rng.permutation(members).tolist()],
            seed,
            in_bin=seed % 2,
            dropout=0.04 * (seed % 3),
            merged_edges=seed % 3 == 2,
        )
        yield pile, drawn[:BATCH_SIZE]


def measure_pose_error(model, pose, true_pose):
    """Return how far `model` at `pose` lies from itself at `true_pose`, as a fraction of its diagonal.

    The distance is to the surface, at the 99th percentile, so a symmetric pose is as right as the true one.
    """
    points = sample_surface(model, 500, np.random.default_rng(0)).points
    moved = apply_pose(true_pose @ invert_pose(pose), points)
    return (
        np.quantile(Surface(model.vertices, model.triangles).find_closest_points(moved).distances, 0.99)
        / model.diagonal_mm
    )


def find_placed_part(library, pile, correct_names, points):
    """Return the index in `pile.parts` of one of `correct_names` that the `points` lie on, or None."""
    for index, part in enumerate(pile.parts):
        if part.name in correct_names:
            model = library.get_model(part.name)
            distances = (
                Surface(model.vertices, model.triangles)
                .find_closest_points(apply_pose(part.pose, points[::5]))
                .distances
            )
            if np.quantile(distances, 0.7) < POSE_TOLERANCE * model.diagonal_mm:
                return index
    return None


def evaluate_piles(label, library, duplicates, piles):
    """Print the rates of `ScanIndex.identify` on the (pile, batch) pairs `piles`."""
    index, seconds = ScanIndex(library), []
    expected_count = found_count = posed_count = wrong_count = answer_count = absent_count = 0
    for pile, batch in piles:
        if not seconds:
            index.identify(pile.scan, batch)  # Compiles and loads.
        start, start_cpu = time.perf_counter(), time.process_time()
        identities = [each for each in index.identify(pile.scan, batch) if each.status == "identified"]
        seconds.append((time.perf_counter() - start, time.process_time() - start_cpu))
        expected = {
            number
            for number, part in enumerate(pile.parts)
            if part.visible_fraction >= MIN_VISIBLE_FRACTION and part.name in batch
        }
        expected_count += len(expected)
        absent_count += sum(part.name not in batch for part in pile.parts)
        answer_count += len(identities)
        for identity in identities:
            points = pile.scan.points[identity.point_indices]
            number = find_placed_part(library, pile, duplicates(identity.part), points)
            wrong_count += number is None
            if number in expected:
                expected.remove(number)
                found_count += 1
                error = measure_pose_error(
                    library.get_model(identity.part), identity.pose, pile.parts[number].pose
                )
                posed_count += error < POSE_TOLERANCE
    wall_s, cpu_s = np.median(seconds, axis=0)
    print(
        f"{label}: identified {found_count} of {expected_count}, {posed_count} posed within 1%; wrong "
        f"{wrong_count} of {answer_count}, with {absent_count} parts absent from the batch; "
        f"median {wall_s:.2f} s ({cpu_s:.2f} s CPU), slowest {max(seconds)[0]:.2f} s",
        flush=True,
    )


def evaluate_peer(library, piles):
    """Print the rate of OpenCV's matcher with ICP, which is told the parts and given only the foreground."""
    expected_count, found_count, seconds = 0, 0, []
    for pile, _ in piles:
        image = Pile.from_scan(pile.scan).image
        points = image.points[image.is_foreground]
        normals = estimate_normals(build_kd_tree(points), points, image.noise_mm)
        scene = np.hstack([points, normals * np.sign(normals @ image.view_direction)[:, None]]).astype(
            np.float32
        )
        seconds.append(0.0)
        for part in (part for part in pile.parts if part.visible_fraction >= MIN_VISIBLE_FRACTION):
            model = library.get_model(part.name)
            samples = sample_surface(model, 3000, np.random.default_rng(0))
            cloud = np.hstack([samples.points, model.normals[samples.triangles]]).astype(np.float32)
            detector = cv2.ppf_match_3d.PPF3DDetector(PEER_SAMPLING_STEP, 0.05)
            detector.trainModel(cloud)
            start = time.process_time()
            # Its scene step is a fraction of each side of the scene's box.
            scene_step = PEER_SAMPLING_STEP * model.diagonal_mm / np.linalg.norm(np.ptp(points, axis=0))
            matches = detector.match(scene, 1 / 5, scene_step)[:5]
            _, matches = cv2.ppf_match_3d.ICP(30, 0.005, 2.5, 4).registerModelToScene(cloud, scene, matches)
            seconds[-1] += time.process_time() - start
            expected_count += 1
            found_count += any(
                measure_pose_error(model, invert_pose(match.pose), part.pose) < MATCH_TOLERANCE
                for match in matches
                if np.isfinite(match.pose).all()
            )
    print(f"OpenCV: {found_count} of {expected_count} in five poses; {np.median(seconds):.1f} s CPU")


def fit_weights(library, duplicates, piles):
    """Print the logistic weights that predict whether an instance in `piles` is the correct part."""
    features, labels = [], []
    for pile, batch in piles:
        image = Pile.from_scan(pile.scan).image
        search = PileSearch(image, ProposalIndex([PartTemplate(name, library) for name in batch]))
        for instance in search.find_instances():
            points = image.points.reshape(-1, 3)[instance.best.inliers]
            features.append(instance.features[:-1])
            labels.append(
                find_placed_part(library, pile, duplicates(instance.best.template.name), points) is not None
            )
    model = LogisticRegression(alpha=0.1, max_iter=1000).fit(features, labels)
    weights = np.append(model.coef_, model.intercept_).round(2).tolist()
    print(f"WEIGHTS = np.array({weights})  # {len(labels)} instances, {sum(labels)} correct")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--catalogue", required=True)
    parser.add_argument("--cases", type=int, default=12)
    parser.add_argument("--seed", type=int, default=5000)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--peer", type=int, default=0, metavar="PILE_COUNT")
    options = parser.parse_args()
    library = get_services(partsight.Catalogue(options.catalogue)).get_snapshot()
    near_duplicates, shared = (
        read_near_duplicates(options.data),
        list(read_shared_piles(options.data / "scans/piles")),
    )
    names = [
        name
        for name, part in library.parts.items()
        if SIZE_RANGE_MM[0] < np.linalg.norm(part.extent_mm) < SIZE_RANGE_MM[1]
        and part.triangles < MAX_TRIANGLE_COUNT
        and name not in shared[0][1]
    ]

    def get_correct_names(name):
        return {
            name,
            near_duplicates.get(name),
            *(key for key, value in near_duplicates.items() if value == name),
        }

    if options.fit:
        fit_weights(library, get_correct_names, generate_piles(library, names[::2], range(options.cases), 2))
        return
    evaluate_piles("shared", library, get_correct_names, shared[: options.peer or None])
    if options.peer:
        evaluate_peer(library, shared[: options.peer])
    if seeds := range(options.seed, options.seed + options.cases):
        evaluate_piles(
            "generated", library, get_correct_names, generate_piles(library, names[1::2], seeds, 2)
        )


if __name__ == "__main__":
    main()
