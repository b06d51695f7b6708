"""Alignment of raw scans to their own models, beside Open3D's FPFH with RANSAC.

python -m benchmarks.alignment DATA_DIR CAD_DIR [--catalogue PATH] [--cases 200] [--peer-cases 20]

A pose is correct if it maps the part's noiseless points onto the model, which accepts symmetries and poses
that the view cannot distinguish. It is the true pose if its error maps the whole model onto itself.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from benchmarks.scan_cases import make_case, open_library
from partsight.files.cad.loader import load_model
from partsight.files.scans.loader import load_scan
from partsight.geometry.align import align_scan
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.point_cloud.sampling import sample_surface
from partsight.geometry.pose import apply_pose, invert_pose

TOLERANCE = 0.005  # Of the part's diagonal.
MAX_OUTLIER_FRACTION = 0.001  # Of the points: less than one small hole.
# Each with its fraction of --cases.
CONDITIONS = {
    ("one view on a table", "none"): 1.0,
    ("one view, no table", "none"): 0.25,
    ("all round", "none"): 0.25,
    ("all round on a table", "none"): 0.1,
    ("one view on a table", "dent"): 0.25,
}


def align_with_partsight(case, model):
    return align_scan(case.simulated.scan, model).pose


def align_with_open3d(case, model):
    """Return Open3D's pose for `case`, given only the part's points."""
    return estimate_open3d_pose(case.simulated.scan.points[case.simulated.on_part], model)


def estimate_open3d_pose(points, model):
    """Return the pose of `points` on `model` by FPFH, RANSAC and ICP, with Open3D's tutorial settings."""
    import open3d as o3d

    registration, voxel_mm = o3d.pipelines.registration, model.diagonal_mm / 40
    o3d.utility.random.seed(0)
    o3d.utility.set_verbosity_level(o3d.utility.VerbosityLevel.Error)

    def compute_features(points):
        cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points))
        cloud.estimate_normals(o3d.geometry.KDTreeSearchParamKNN(20))
        downsampled = cloud.voxel_down_sample(voxel_mm)
        downsampled.estimate_normals(o3d.geometry.KDTreeSearchParamHybrid(2 * voxel_mm, 30))
        return (
            cloud,
            downsampled,
            registration.compute_fpfh_feature(
                downsampled, o3d.geometry.KDTreeSearchParamHybrid(5 * voxel_mm, 100)
            ),
        )

    scan, downsampled_scan, scan_features = compute_features(points)
    cad, downsampled_cad, cad_features = compute_features(
        sample_surface(model, 30_000, np.random.default_rng(0)).points
    )
    checkers = [
        registration.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        registration.CorrespondenceCheckerBasedOnDistance(1.5 * voxel_mm),
    ]
    coarse = registration.registration_ransac_based_on_feature_matching(
        *(downsampled_scan, downsampled_cad, scan_features, cad_features, True, 1.5 * voxel_mm),
        *(registration.TransformationEstimationPointToPoint(False), 3, checkers),
        registration.RANSACConvergenceCriteria(100_000, 0.999),
    )
    to_plane = registration.TransformationEstimationPointToPlane()
    return registration.registration_icp(scan, cad, voxel_mm, coarse.transformation, to_plane).transformation


def evaluate_case(method, case, model):
    """Return whether the pose of `method` is correct, whether it is the true pose, and the CPU seconds."""
    started = time.process_time()
    pose = method(case, model)
    seconds = time.process_time() - started
    truth, surface = case.simulated, Surface(model.vertices, model.triangles)
    visible_points = surface.find_closest_points(
        apply_pose(truth.pose, truth.scan.points[truth.on_part])
    ).points
    model_points = sample_surface(model, 10_000, np.random.default_rng(0)).points
    error = pose @ invert_pose(truth.pose)
    deviations = (
        surface.find_closest_points(apply_pose(error, points)).distances
        for points in (visible_points, model_points)
    )
    return *(
        np.mean(deviation > TOLERANCE * model.diagonal_mm) <= MAX_OUTLIER_FRACTION for deviation in deviations
    ), seconds


def print_summary(label, method, cases, library):
    """Print the success rates and CPU times of `method` on `cases`."""
    is_correct, is_true_pose, seconds = np.transpose(
        [evaluate_case(method, case, library.get_model(case.part)) for case in cases]
    )
    print(
        f"{label:34} {len(is_correct):4} cases  correct {is_correct.mean():6.1%}"
        f"  true pose {is_true_pose.mean():6.1%}"
        f"  CPU s: median {np.median(seconds):.2f}, max {seconds.max():.2f}",
        flush=True,
    )


def print_bunny_errors(data_directory, cad_directory):
    """Print the largest deviation from the published pose for each Stanford bunny scan."""
    model = load_model(cad_directory / "models/bunny/bun_zipper.ply", "m")
    for row in map(json.loads, (data_directory / "scans/truth.jsonl").read_text().splitlines()):
        if "pose" in row:
            scan, published = load_scan(data_directory / "scans" / row["file"], "m"), np.array(row["pose"])
            published[:3, 3] *= 1000
            deviations = apply_pose(align_scan(scan, model).pose - invert_pose(published), scan.points)
            max_mm = np.linalg.norm(deviations, axis=1).max()
            print(f"{row['file']:34} at most {max_mm:.2f} mm off the published pose")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cad", type=Path)
    parser.add_argument("--catalogue", default="library.db")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--peer-cases", type=int, default=20)
    options = parser.parse_args()
    library = open_library(options.catalogue, options.cad / "library")

    def generate_cases(condition_index, count):
        seeds = 200_000 + 10_000 * condition_index + np.arange(count)
        return (make_case(library, library.names, seed, *list(CONDITIONS)[condition_index]) for seed in seeds)

    print_bunny_errors(options.data, options.cad)
    for condition_index, ((kind, defect), case_fraction) in enumerate(CONDITIONS.items()):
        label = kind if defect == "none" else f"{kind}, {defect}"
        print_summary(
            label,
            align_with_partsight,
            generate_cases(condition_index, max(int(case_fraction * options.cases), 1)),
            library,
        )
    if options.peer_cases:
        print_summary(
            "the first views again: ours",
            align_with_partsight,
            generate_cases(0, options.peer_cases),
            library,
        )
        print_summary(
            "Open3D FPFH, RANSAC and ICP", align_with_open3d, generate_cases(0, options.peer_cases), library
        )


if __name__ == "__main__":
    main()
