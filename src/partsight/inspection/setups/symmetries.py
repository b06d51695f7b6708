"""The rotational symmetries of a model, or of a subset of its faces."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points, Pose
from partsight.geometry.point_cloud.sampling import sample_indices
from partsight.geometry.pose import apply_pose, build_frame_along, make_pose, make_rotation_pose
from partsight.inspection.features.nominal import NominalModel

MAX_FACE_COUNT = 300  # The largest faces propose the rotations; bounds the pairwise comparison.
MAX_CANDIDATE_COUNT = 200  # Bounds the time on a gear, which has two rotations per tooth.
AXIAL_STEP_COUNT = 24  # Samples the continuous symmetry of a solid of revolution every 15 degrees.
SAMPLE_COUNT = 2000  # Surface samples that verify a rotation.
MAX_AREA_RATIO = 1.02  # Of equivalent faces, whose tessellations may differ.
MIN_MATCHED_FRACTION = 0.998  # Of the samples, which a symmetry maps onto the surface.
# Fractions of the part's size.
MATCH_DISTANCE = 0.003  # Above the chord error of a tessellation.
MIN_LEVER_ARM = 0.02  # A face centre nearer to the centroid or axis does not define a direction.


def find_symmetries(nominal: NominalModel, faces: Ints) -> list[Pose]:
    """Return the proper rigid motions that map the `faces` onto the model, starting with the identity."""
    samples = nominal.surface_samples.points[np.isin(nominal.surface_samples.faces, faces)]
    samples = samples[sample_indices(len(samples), SAMPLE_COUNT)]
    symmetries: list[Pose] = [np.eye(4)]
    for motion in islice(_generate_candidates(nominal, faces, samples), MAX_CANDIDATE_COUNT):
        if not np.allclose(motion[:3, :3], np.eye(3), atol=1e-2) and is_on_model(nominal, samples, motion):
            symmetries.append(motion)
    return symmetries


def is_on_model(nominal: NominalModel, points: Points, motion: Pose) -> bool:
    """Return whether `motion` puts nearly all of the (n, 3) `points` on the model."""
    nearest = nominal.surface.find_closest_points(
        apply_pose(motion, points), max_distance_mm=MATCH_DISTANCE * nominal.size_mm
    )
    return bool(np.mean(nearest.triangles >= 0) >= MIN_MATCHED_FRACTION)


def _generate_candidates(nominal: NominalModel, faces: Ints, samples: Points) -> Iterator[Pose]:
    """Yield the rotations about the centroid of `faces` that map two reference faces to equivalent ones."""
    centroid = np.average(nominal.centres[faces], axis=0, weights=nominal.areas[faces])
    faces = faces[np.argsort(-nominal.areas[faces], kind="stable")[:MAX_FACE_COUNT]]
    offsets, areas = nominal.centres[faces] - centroid, nominal.areas[faces]
    radii, margin_mm = np.linalg.norm(offsets, axis=1), MATCH_DISTANCE * nominal.size_mm
    is_equivalent = (np.abs(np.log(areas[:, None] / areas)) < np.log(MAX_AREA_RATIO)) & (
        np.abs(radii[:, None] - radii) < margin_mm
    )

    def select_reference(lever_arms: Floats) -> int | None:
        """Return the face with the fewest equivalents among those with a usable lever arm."""
        order = np.lexsort((-lever_arms, is_equivalent.sum(axis=1)))
        return next(iter(order[lever_arms[order] > MIN_LEVER_ARM * nominal.size_mm].tolist()), None)

    if (first := select_reference(radii)) is not None:
        axis, images = (
            offsets[first] / radii[first],
            (offsets / radii.clip(1e-30)[:, None])[is_equivalent[first]],
        )
    elif (axis := nominal.model.faces[faces[0]].axis).any():
        images = np.array([axis, -axis])
    else:
        return
    second = select_reference(np.linalg.norm(np.cross(offsets, axis), axis=1))
    if second is None:
        outermost = samples[np.linalg.norm(np.cross(samples - centroid, axis), axis=1).argmax()] - centroid
        source = _build_frame(axis, outermost)
        angles = np.linspace(0, 2 * np.pi, AXIAL_STEP_COUNT, endpoint=False)
        directions = make_rotation_pose(angles[:, None] * axis)[:, :3, :3] @ source[1]
    else:
        source, directions = _build_frame(axis, offsets[second]), offsets[is_equivalent[second]]
    height_mm = 0.0 if second is None else offsets[second] @ axis
    for image in images:
        for direction in directions[np.abs(directions @ image - height_mm) < 2 * margin_mm]:
            rotation = _build_frame(image, direction).T @ source
            yield make_pose(rotation, centroid - rotation @ centroid)


def _build_frame(axis: Floats, direction: Floats) -> Floats:
    """Return the rows: the unit `axis`, the unit part of `direction` across it, and their cross product."""
    across = direction - (direction @ axis) * axis
    across = across / np.linalg.norm(across) if across.any() else build_frame_along(axis)[0]
    return np.array([axis, across, np.cross(axis, across)])
