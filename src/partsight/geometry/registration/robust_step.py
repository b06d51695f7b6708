"""One Gauss-Newton step of reweighted point-to-plane registration.

A step is a rotation vector times `radius_mm`, then a translation, so all six components are in millimetres.
Every function also accepts leading batch dimensions.
"""

import numpy as np

from partsight.geometry.arrays import Floats, Points, Pose
from partsight.geometry.pose import convert_twist_to_pose

# A motion whose eigenvalue is below this fraction of the largest is a symmetry of the shape.
_MIN_EIGENVALUE_RATIO = 1e-7


def compute_rigid_jacobian(points: Points, normals: Points, centre: Floats, radius_mm: float) -> Floats:
    """Return the (n, 6) derivatives of the distances of (n, 3) `points` along `normals` by a step."""
    lever_arms = (points - centre[..., None, :]) / radius_mm
    return np.concatenate([np.cross(lever_arms, normals), normals], axis=-1)


def solve_robust_step(jacobian: Floats, residuals: Floats, weights: Floats, damping: float = 0.0) -> Floats:
    """Return the (k,) step that minimises the weighted squares of (n,) `residuals + jacobian @ step`.

    `damping` is added to the diagonal of the normal equations. Unconstrained directions get no motion.
    """
    weighted = (jacobian * weights[..., None]).swapaxes(-1, -2)
    information, gradient = weighted @ jacobian, weighted @ residuals[..., None]
    if damping:
        return -np.linalg.solve(information + damping * np.eye(jacobian.shape[-1]), gradient)[..., 0]
    return np.asarray(-np.linalg.pinv(information, _MIN_EIGENVALUE_RATIO, hermitian=True) @ gradient)[..., 0]


def convert_step_to_pose(step: Floats, centre: Floats, radius_mm: float) -> Pose:
    """Return the rigid motion of a (6,) `step`: its rotation about `centre`, then its translation."""
    pose = convert_twist_to_pose(np.concatenate([step[..., :3] / radius_mm, step[..., 3:6]], axis=-1))
    pose[..., :3, 3] += centre - np.matvec(pose[..., :3, :3], centre)
    return pose
