"""Simulated scenes on a support plane, and a pose error metric."""

import numpy as np

from partsight.geometry.model import Model
from partsight.geometry.pose import apply_pose
from partsight.geometry.scan_simulator import simulate_scan


def arrange_in_row(models, spacing_mm=15.0):
    """Return one model of all `models` in a row along x, `spacing_mm` apart and resting on z = 0."""
    vertices, triangles, start = [], [], 0.0
    for model in models:
        triangles.append(model.triangles + sum(map(len, vertices)))
        vertices.append(model.vertices - model.vertices.min(axis=0) + (start, 0, 0))
        start = vertices[-1][:, 0].max() + spacing_mm
    return Model(np.vstack(vertices), np.vstack(triangles))


def simulate_table_scan(model, seed=0, up=(0, 0, 1), **options):
    """Simulate a scan of `model` on a support plane, with its direction `up` pointing upwards."""
    return simulate_scan(model, seed, table=True, up=np.array(up, float), **options)


def compute_pose_distance(first, second, points):
    """Return the root mean square distance between `points` transformed by the poses `first` and `second`."""
    return np.sqrt(np.square(apply_pose(first - second, points)).sum(axis=-1).mean(axis=-1))
