"""The decomposition on real parts: python -m benchmarks.geons DATA_DIR CAD_DIR [--parts N]"""

import argparse
import json
import time
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np

from partsight.errors import InputError
from partsight.files.cad.loader import load_model
from partsight.files.cad.suffixes import BREP_SUFFIXES
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.mesh.face_adjacency import (
    compute_face_borders,
    compute_revolved_extent,
    group_indices_by_label,
)
from partsight.geometry.model import FaceKind, Model
from partsight.geometry.scan_simulator import simulate_scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.geons.decomposition.pipeline import decompose_model
from partsight.geons.geon import Decomposition
from partsight.jobs.decomposition import decompose

STOCK_LABEL = 15  # MFCAD's label for faces that belong to no feature.
# MFCAD's label names do not match the faces that carry them: "rectangular_through_slot" is on single slanted
# faces, "triangular_through_slot" on cycles of three. Both interpretations are therefore counted.
POCKETS_AND_PASSAGES = {"by their shapes": (1, 2, 3, 9, 10, 11), "by their names": (2, 3, 4, 11, 12, 13)}


def recover_and_decompose(model: Model) -> Decomposition:
    """Recover the faces of `model` and return its decomposition."""
    return decompose_model(recover_faces(model))


def compute_overlap(first: Decomposition, second: Decomposition) -> float:
    """Return the intersection over union of two decompositions' multisets of geon numbers."""
    first_counts, second_counts = (Counter(geon.number for geon in part.geons) for part in (first, second))
    return (first_counts & second_counts).total() / (first_counts | second_counts).total()


def report_duplicates(pairs: list[list[Model]]) -> None:
    """Print the geon overlap within `pairs` of exports of one part, and between unrelated parts."""
    decompositions = [[recover_and_decompose(model) for model in pair] for pair in pairs]
    overlaps = np.array([compute_overlap(*pair) for pair in decompositions])
    unrelated = [compute_overlap(first[0], second[1]) for first, second in combinations(decompositions, 2)]
    print(
        f"Duplicates: mean overlap {overlaps.mean():.1%}; {np.sum(overlaps == 1)} of {len(pairs)} identical"
    )
    print(f"Unrelated parts: mean overlap {np.mean(unrelated):.1%} over {len(unrelated)} pairs")


def report_scans(models: list[Model]) -> None:
    """Print the geon overlap between `models` and their simulated full and single-view scans."""
    models = [recover_faces(model) for model in models]
    for name, all_round in (("from all sides", True), ("from one side", False)):
        scans = (simulate_scan(model, seed, all_round=all_round).scan for seed, model in enumerate(models))
        overlaps = list(
            map(
                compute_overlap,
                (decompose(scan.points) for scan in scans),
                map(decompose_model, models),
                strict=True,
            )
        )
        print(f"{len(models)} simulated scans {name}: mean overlap with their CAD {np.mean(overlaps):.0%}")


def get_feature_labels(model: Model, ground_truth: dict) -> list[int]:
    """Return the label of each feature: a connected component of faces with one label in `ground_truth`."""
    labels = np.array(ground_truth["labels"])[ground_truth["face_names_in_file_order"]]
    borders = compute_face_borders(model)
    same = labels[borders.first] == labels[borders.second]
    component_labels = label_connected_components(len(labels), borders.first[same], borders.second[same])
    return [
        label
        for label in labels[np.unique(component_labels, return_index=True)[1]].tolist()
        if label != STOCK_LABEL
    ]


def report_features(cad: Path) -> None:
    """Print how many MFCAD parts in `cad` get the expected number of holes.

    A file name lists the part's features, followed by one more number.
    """
    files, correct_counts, unsplit_count = sorted((cad / "features").glob("*.step")), Counter(), 0
    for file in files:
        model = load_model(file)
        features = get_feature_labels(model, json.loads(file.with_suffix(".json").read_text()))
        holes = [geon for geon in recover_and_decompose(model).geons if geon.material == "hole"]
        straight = sum(hole.edge == "straight" for hole in holes)
        for interpretation, labels in POCKETS_AND_PASSAGES.items():
            expected_count = sum(label in labels for label in features)
            correct_counts[interpretation] += expected_count <= straight and len(holes) <= file.stem.count(
                "-"
            )
        unsplit_count += len(holes) <= len(features)
    for interpretation, count in correct_counts.items():
        print(f"Features, pockets and passages {interpretation}: {count} of {len(files)} parts right")
    print(f"No more holes than groups of labelled faces, in which crossing passages are one: {unsplit_count}")


def compute_radius_errors(step_model: Model) -> list[float]:
    """Return the radius error in mm of each hole and shaft of `step_model` when recovered from its mesh."""
    recovered, errors = recover_faces(Model(step_model.vertices, step_model.triangles)), []
    for face, triangles in zip(
        step_model.faces,
        group_indices_by_label(step_model.face_of_triangle, len(step_model.faces)),
        strict=True,
    ):
        points = step_model.vertices[step_model.triangles[triangles].ravel()]
        if (
            face.kind == FaceKind.CYLINDER
            and compute_revolved_extent(face, points).covered_angle > 1.5 * np.pi
        ):
            recovered_face = recovered.faces[
                np.bincount(recovered.face_of_triangle[triangles], step_model.areas[triangles]).argmax()
            ]
            errors.append(
                abs(recovered_face.radius - face.radius) if recovered_face.kind == face.kind else np.inf
            )
    return errors


def report_library(cad: Path, manifest: list[dict], count: int) -> None:
    """Print the CPU time and radius accuracy on about `count` library parts of `manifest`."""
    files = [cad / line["file"] for line in manifest if line["file"].startswith("library/")]
    seconds, errors = [], []
    for file in files[:: max(1, len(files) // count)]:
        try:
            model = load_model(file)
        except InputError as error:
            print(error)
            continue
        start = time.thread_time()
        model = recover_faces(model)
        middle = time.thread_time()
        decompose_model(model)
        seconds.append((middle - start, time.thread_time() - middle))
        errors += compute_radius_errors(model) if file.suffix.lower() in BREP_SUFFIXES else []
    faces, geons = 1000 * np.mean(seconds, axis=0)
    slowest = np.sum(seconds, axis=1).max()
    print(
        f"{len(seconds)} parts: faces {faces:.0f} ms and geons {geons:.0f} ms a part; slowest {slowest:.1f} s"
    )
    accurate_fraction = np.mean(np.less(errors, 0.001))
    print(
        f"{len(errors)} holes and shafts from bare meshes: "
        f"{accurate_fraction:.1%} within 1 um of their STEP radius"
    )


def main() -> None:
    """Run all reports on the directories given on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds cad/manifest.jsonl")
    parser.add_argument("cad", type=Path, help="the unpacked CAD archive")
    parser.add_argument("--parts", type=int, default=250, help="about how many library parts to time")
    arguments = parser.parse_args()
    manifest = list(map(json.loads, (arguments.data / "cad" / "manifest.jsonl").read_text().splitlines()))
    duplicates = [line for line in manifest if line["file"].startswith("twins/")]
    pairs = [[load_model(arguments.cad / line[key]) for key in ("file", "same_as")] for line in duplicates]
    report_duplicates(pairs)
    report_scans([step for _, step in pairs[::2]])
    report_features(arguments.cad)
    report_library(arguments.cad, manifest, arguments.parts)


if __name__ == "__main__":
    main()
