"""Decides whether a CAD file from another path is a revision of the parts that have its name."""

from collections.abc import Mapping
from itertools import permutations, product

import numpy as np

from partsight.geometry.arrays import Floats, Points
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.mesh.shape_similarity import (
    classify_shape_relation,
    compute_shape_signature,
    compute_signature_distances,
    sample_fixed_surface_points,
)
from partsight.geometry.model import Model

# `python -m benchmarks.replacement` gives the rates that these three limits lead to.
_MAX_SIGNATURE_DIFFERENCE = 0.2  # Sizes within about a fifth.
_MAX_DISTANCE_FRACTION = 0.03  # Of the diagonal: a wall that moved, not a wall that is absent.
_MIN_OVERLAP_FRACTION = 0.9  # Of each surface; the rest may be new or deleted features.
_SAMPLE_COUNT = 2000  # Gives an overlap of 0.9 a standard error below 0.01.
_TRIAL_SAMPLE_COUNT = 50  # Only ranks the 48 candidate poses, so few points suffice.
_VERIFIED_POSE_COUNT = 3  # More than one, because that ranking is noisy.
_SIGNED_PERMUTATIONS = np.array(
    [np.diag(signs)[list(order)] for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
)


def is_revision(previous: Mapping[str, Model], new: Mapping[str, Model]) -> bool:
    """Return True if parts with most of the surface area of `previous` are similar, by name, in `new`."""
    areas = {name: model.areas.sum() for name, model in previous.items()}
    similar_names = [name for name in previous if name in new and is_similar_shape(previous[name], new[name])]
    return bool(sum(areas[name] for name in similar_names) > sum(areas.values()) / 2)


def is_similar_shape(previous: Model, new: Model) -> bool:
    """Return True if the two surfaces mostly coincide in some pose. A mirror image is another part."""
    if (
        compute_signature_distances(compute_shape_signature(previous)[None], compute_shape_signature(new))[0]
        > _MAX_SIGNATURE_DIFFERENCE
    ):
        return False
    if (exact_relation := classify_shape_relation(previous, new)) is not None:
        return exact_relation == "duplicate"
    return _compute_overlap(previous, new) >= _MIN_OVERLAP_FRACTION


def _compute_overlap(first: Model, second: Model) -> float:
    """Return the smaller fraction of either surface that is near the other, in the best candidate pose."""
    first_points, second_points = (
        sample_fixed_surface_points(model, _SAMPLE_COUNT) for model in (first, second)
    )
    first_surface, second_surface = (Surface(model.vertices, model.triangles) for model in (first, second))
    first_axes, second_axes = map(_compute_principal_axes, (first_points, second_points))
    rotations = first_axes @ _SIGNED_PERMUTATIONS @ second_axes.T
    rotations = np.concatenate([rotations, _SIGNED_PERMUTATIONS])
    rotations = rotations[np.linalg.det(rotations) > 0]
    translations = second_points.mean(axis=0) - first_points.mean(axis=0) @ rotations
    trials = first_points[:: _SAMPLE_COUNT // _TRIAL_SAMPLE_COUNT] @ rotations + translations[:, None]
    residuals = (
        second_surface.find_closest_points(trials.reshape(-1, 3))
        .distances.reshape(len(trials), -1)
        .sum(axis=1)
    )
    poses = [(rotations[i], translations[i]) for i in np.argsort(residuals)[:_VERIFIED_POSE_COUNT]]
    poses.append((np.eye(3), np.zeros(3)))  # A revision usually keeps its CAD frame.
    # Twice the largest distance from the centroid, which unlike a bounding box is the same in every frame.
    diagonal_mm = 2 * np.linalg.norm(first_points - first_points.mean(axis=0), axis=1).max()

    def compute_near_fraction(points: Points, surface: Surface) -> float:
        return float(
            np.mean(surface.find_closest_points(points).distances <= _MAX_DISTANCE_FRACTION * diagonal_mm)
        )

    return max(
        min(
            compute_near_fraction(first_points @ rotation + translation, second_surface),
            compute_near_fraction((second_points - translation) @ rotation.T, first_surface),
        )
        for rotation, translation in poses
    )


def _compute_principal_axes(points: Points) -> Floats:
    """Return the principal axes of the (n, 3) `points` as the columns of a (3, 3) matrix."""
    return np.linalg.eigh(np.cov(points.T)).eigenvectors
