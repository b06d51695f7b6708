"""The closest equivalent of each feature in another library, on the same file."""

import numpy as np
from PIL import Image

from benchmarks.alignment import estimate_open3d_pose
from benchmarks.deviations import compute_open3d_deviations
from benchmarks.mixture import run_stepmix_em
from partsight.files.cad.loader import load_model
from partsight.geometry.pose import apply_pose

REGISTRATION_POINT_COUNT = 50_000  # Users downsample a large scan before ICP.


def make_peer_call(job, mixture_settings):
    """Return the peer's name and a function that runs its equivalent of `job`, or None."""
    model = job.model and load_model(job.model)
    match job.feature:
        case "read":
            return "zxing-cpp", lambda: _read_with_zxing(job.file)
        case "identify" if model:
            return "Open3D: the pose of one given part", lambda: _register_with_open3d(job.file, model)
        case "inspect":
            return "Open3D: pose and distances", lambda: compute_open3d_deviations(
                model, _register_with_open3d(job.file, model)
            )
        case "deviations":
            points = np.load(job.file)
            return "Open3D", lambda: compute_open3d_deviations(model, points)
        case "mixture":
            bits = np.load(job.file + ".npy")
            return "StepMix", lambda: run_stepmix_em(bits, *mixture_settings)
    return None


def _read_with_zxing(file):
    import zxingcpp

    with Image.open(file) as image:
        return zxingcpp.read_barcodes(image, formats=zxingcpp.DataMatrix)


def _register_with_open3d(file, model):
    """Return the (n, 3) points of the scan `file`, registered to `model` by Open3D."""
    import open3d

    points = np.asarray(open3d.io.read_point_cloud(file).points)
    sampled_points = points[:: max(1, len(points) // REGISTRATION_POINT_COUNT)].copy()
    return apply_pose(estimate_open3d_pose(sampled_points, model), points)
