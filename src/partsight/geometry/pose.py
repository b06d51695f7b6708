"""Directions, frames and rigid transforms as 4 x 4 matrices. Most functions accept batch dimensions."""

import numpy as np
from numpy.typing import ArrayLike

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Points, Pose
from partsight.geometry.fitting.kernels import compute_perpendicular_basis, dot, get_row_vector


def make_pose(rotation: ArrayLike, translation: ArrayLike = (0.0, 0.0, 0.0)) -> Pose:
    """Return the (..., 4, 4) poses of a (..., 3, 3) `rotation` followed by a (..., 3) `translation`."""
    pose = np.zeros((*np.broadcast_shapes(np.shape(rotation)[:-2], np.shape(translation)[:-1]), 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1.0
    return pose


def apply_pose(pose: Pose, points: Points) -> Points:
    """Return the (n, 3) `points`, or one (3,) point, transformed by the (..., 4, 4) `pose`."""
    translation = pose[..., :3, 3]
    if pose.ndim == points.ndim == 2 and points.shape[1] == 3:  # NumPy is slow on rows this short.
        moved = np.empty(points.shape)
        _fill_moved_points(np.array(pose, float, order="C"), np.require(points, float, ["C", "W"]), moved)
        return moved
    return rotate_vectors(pose, points) + (translation if points.ndim == 1 else translation[..., None, :])


def rotate_vectors(pose: Pose, vectors: Points) -> Points:
    """Return the (n, 3) `vectors` transformed by the rotation of `pose` only."""
    return vectors @ pose[..., :3, :3].swapaxes(-1, -2)


def invert_pose(pose: Pose) -> Pose:
    """Return the inverse of the rigid (..., 4, 4) `pose`."""
    rotation = pose[..., :3, :3].swapaxes(-1, -2)
    return make_pose(rotation, -(rotation @ pose[..., :3, 3:])[..., 0])


def convert_twist_to_pose(twists: Floats) -> Pose:
    """Return the poses of (..., 6) `twists`: a rotation vector in radians, then a translation."""
    poses = np.zeros((*twists.shape[:-1], 4, 4))
    _fill_twist_poses(np.array(twists, float, order="C").reshape(-1, 6), poses.reshape(-1, 4, 4))
    return poses


def make_rotation_pose(rotation_vector: ArrayLike, centre: ArrayLike = (0.0, 0.0, 0.0)) -> Pose:
    """Return the poses that rotate about `centre` by the (..., 3) `rotation_vector`, in radians."""
    vector, centre = np.asarray(rotation_vector, float), np.asarray(centre, float)
    poses = convert_twist_to_pose(np.concatenate([vector, np.zeros_like(vector)], axis=-1))
    poses[..., :3, 3] = centre - poses[..., :3, :3] @ centre
    return poses


def build_frame_along(directions: Floats) -> Floats:
    """Return (..., 3, 3) rotation matrices whose last rows are the (..., 3) unit `directions`."""
    frames = np.empty((*np.shape(directions)[:-1], 3, 3))
    frames[..., 2, :] = directions
    _complete_frames(frames.reshape(-1, 3, 3))
    return frames


def sample_sphere_directions(count: int) -> Points:
    """Return `count` unit vectors evenly distributed over the sphere, on a Fibonacci spiral."""
    heights = 1 - (2 * np.arange(count) + 1) / count
    azimuths, radii = np.pi * (1 + 5**0.5) * np.arange(count), np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])


def sample_random_pose(rng: np.random.Generator, max_translation_mm: float = 500.0) -> Pose:
    """Return a uniformly random rotation with a translation of up to `max_translation_mm` per axis."""
    direction = rng.normal(size=3)
    tilt = make_pose(build_frame_along(direction / np.linalg.norm(direction)))
    axial_rotation = make_rotation_pose((0.0, 0.0, rng.uniform(0, 2 * np.pi)))
    return (
        make_pose(np.eye(3), rng.uniform(-max_translation_mm, max_translation_mm, 3)) @ axial_rotation @ tilt
    )


@kernel(allocates=False)
def _fill_moved_points(pose: Pose, points: Points, moved: Points) -> None:
    """Fill `moved` with the (n, 3) `points` transformed by `pose`."""
    for index in range(len(points)):
        point = get_row_vector(points, index)
        for axis in range(3):
            moved[index, axis] = dot(get_row_vector(pose, axis), point) + pose[axis, 3]


@kernel
def _complete_frames(frames: Floats) -> None:
    """Fill the first two rows of the (n, 3, 3) `frames` with an orthonormal complement of the third."""
    for index in range(len(frames)):
        first, second = compute_perpendicular_basis(
            (frames[index, 2, 0], frames[index, 2, 1], frames[index, 2, 2])
        )
        for axis in range(3):
            frames[index, 0, axis], frames[index, 1, axis] = first[axis], second[axis]


@kernel
def _fill_twist_poses(twists: Floats, poses: Floats) -> None:
    """Fill the zeroed (n, 4, 4) `poses` from (n, 6) `twists` by Rodrigues' formula."""
    for index in range(len(twists)):
        angle = np.sqrt(twists[index, 0] ** 2 + twists[index, 1] ** 2 + twists[index, 2] ** 2) + 1e-150
        cosine, sine = np.cos(angle), np.sin(angle)
        for row in range(3):
            for column in range(3):
                poses[index, row, column] = (
                    (1 - cosine) * twists[index, row] * twists[index, column] / angle**2
                )
            poses[index, row, row] += cosine
            poses[index, row, (row + 1) % 3] -= sine * twists[index, (row + 2) % 3] / angle
            poses[index, row, (row + 2) % 3] += sine * twists[index, (row + 1) % 3] / angle
            poses[index, row, 3] = twists[index, row + 3]
        poses[index, 3, 3] = 1.0
