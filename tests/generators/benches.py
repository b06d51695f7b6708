"""Depth images of solids that stand on a table at z = 0."""

import numpy as np
from manifold3d import Manifold

from partsight.demo.demo_parts import convert_to_model
from partsight.geometry.bvh.surface import Surface

INTRINSICS = (1000.0, 1000.0, 160.0, 120.0)
DEPTH_SCALE = 0.01
DISTANCE_MM = 500


def render_depth_image(solid, tilt_degrees=25, seed=0):
    """Return the 16-bit depths of `solid` and the table, from a camera that looks at the origin."""
    table = Manifold.cube((900, 900, 1)).translate((-450, -450, -1))
    scene = (solid + table).rotate((0, 0, 30)).rotate((180 - tilt_degrees, 0, 0))
    model = convert_to_model(scene.translate((0, 0, DISTANCE_MM)))
    fx, fy, cx, cy = INTRINSICS
    rows, columns = np.indices((240, 320)).reshape(2, -1)
    rays = np.column_stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.size)])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    depths = Surface(model.vertices, model.triangles).cast(np.zeros(3), rays).distances * rays[:, 2]
    depths += np.random.default_rng(seed).normal(0, 0.02, depths.shape)
    return np.rint(depths / DEPTH_SCALE).astype(np.uint16).reshape(240, 320)
