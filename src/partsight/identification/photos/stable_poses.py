"""Stable poses of a part on a support plane, with their probabilities."""

import numpy as np

from partsight.geometry.arrays import Floats, Points
from partsight.identification.photos.mesh_decimation import DecimatedMesh

MAX_POSE_COUNT = 48  # Bounds the list for a round part, which is stable on every facet.
SAME_POSE_COSINE = np.cos(np.radians(6))  # Hull facets with closer normals are one pose.
STABILITY_MARGIN = 0.004  # Of the part's size: a round part rolls, and can rest on any of its facets.
MIN_POSE_PROBABILITY = 0.002  # Keeps a stable pose on a tiny facet possible.


def compute_stable_poses(mesh: DecimatedMesh) -> Floats:
    """Return the (n, 5) stable poses of `mesh`, most probable first.

    Each row holds the unit up vector, the probability, and the height of the mesh origin in mm. The
    probability is proportional to the solid angle of the supporting hull facets from the centre of mass.
    """
    from scipy.spatial import ConvexHull

    points = mesh.vertices - _compute_centre_of_mass(mesh)
    # A tiny octahedron keeps the hull of a planar mesh from being degenerate.
    size = np.abs(points).max()
    points = np.vstack([points, 1e-4 * size * np.eye(3), -1e-4 * size * np.eye(3)])
    hull = ConvexHull(points, qhull_options="QJ")
    normals = hull.equations[:, :3].astype(np.float32)
    plane_distances = -hull.equations[:, 3].astype(np.float32)
    probabilities = _compute_solid_angles(points[hull.simplices]) / (4 * np.pi)
    # A facet is stable if the projection of the centre of mass onto its plane lies within the hull.
    stable = ((normals * plane_distances[:, None]) @ normals.T - plane_distances).max(
        axis=1
    ) < STABILITY_MARGIN * size
    poses: list[list[float]] = []
    while stable.any() and len(poses) < MAX_POSE_COUNT:
        facet = np.argmax(probabilities * stable + stable)
        same_pose = normals @ normals[facet] > SAME_POSE_COSINE
        poses.append([*-normals[facet], max(probabilities[same_pose].sum(), MIN_POSE_PROBABILITY)])
        stable &= ~same_pose
    rows = np.array(sorted(poses, key=lambda pose: -pose[3]))
    rows[:, 3] /= rows[:, 3].sum()
    return np.column_stack([rows, -(mesh.vertices @ rows[:, :3].T).min(axis=0)])


def _compute_centre_of_mass(mesh: DecimatedMesh) -> Floats:
    """Return the (3,) volume centroid of `mesh` if it is closed, else its surface centroid."""
    first, second, third = mesh.vertices[mesh.triangles].transpose(1, 0, 2)
    cross_products = np.cross(second - first, third - first)
    areas, volumes = np.linalg.norm(cross_products, axis=1), np.einsum("tx,tx->t", first, cross_products)
    corner_sums = first + second + third
    surface_centroid = areas @ corner_sums / (3 * max(areas.sum(), np.finfo(float).tiny))
    size = np.abs(mesh.vertices).max()
    if (
        np.linalg.norm(cross_products.sum(axis=0)) >= 1e-3 * areas.sum()
        or volumes.sum() <= 1e-3 * areas.sum() * size
    ):
        return np.asarray(surface_centroid)
    return np.asarray(volumes @ corner_sums / (4 * volumes.sum()))


def _compute_solid_angles(corners: Points) -> Floats:
    """Return the solid angles of (n, 3, 3) triangle `corners` at the origin (Van Oosterom and Strackee)."""
    first, second, third = (corners / np.linalg.norm(corners, axis=2, keepdims=True)).transpose(1, 0, 2)
    volume = np.abs((first * np.cross(second, third)).sum(axis=1))
    return np.asarray(
        2 * np.arctan2(volume, 1 + (first * second + second * third + third * first).sum(axis=1))
    )
