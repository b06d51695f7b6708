from functools import cache

import numpy as np
import pytest

from partsight.geometry.model import Model
from partsight.geometry.pose import apply_pose
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import simulate_scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.inspection.characteristics.limits_file import Limits
from partsight.inspection.pipeline import inspect_scan
from tests.generators import faults, parts

LIMITS = Limits(0.2)


@cache
def get_bracket():
    return recover_faces(parts.make_bracket())


def simulate_points(actual, seed=0, *, analytic=True, **options):
    """Return a simulated scan of the model `actual`, in that model's frame."""
    actual = recover_faces(actual) if analytic and not actual.faces else actual
    options = {"all_round": True, "noise_mm": 0.02, "spacing_mm": actual.diagonal_mm / 110, **options}
    simulated = simulate_scan(actual, seed, **options)
    return apply_pose(simulated.pose, simulated.scan.points)


def run_inspection(actual, model=None, limits=LIMITS, **options):
    """Inspect `actual`, a model to scan or (n, 3) points, against `model` from the true pose."""
    points = simulate_points(actual, **options) if isinstance(actual, Model) else actual
    return inspect_scan(Scan(points), model or get_bracket(), limits, pose=np.eye(4))


def get_failed_features(result):
    return [feature for feature in result.features if feature.status in ("fail", "missing")]


def get_feature(result, name):
    return next(feature for feature in result.features if feature.name == name)


@cache
def get_nominal_points():
    """Return a scan of the nominal bracket."""
    return simulate_points(get_bracket())


@cache
def get_dented_points():
    """Return a scan of the bracket with a dent 0.5 mm deep and 8 mm wide."""
    return simulate_points(faults.add_bump(get_bracket(), (18, 28, 6), (0, 0, 1), -0.5, 4.0), analytic=False)


@pytest.fixture(scope="session")
def passing_inspection():
    return run_inspection(get_nominal_points())


@pytest.fixture(scope="session")
def dented_inspection():
    return run_inspection(get_dented_points())
