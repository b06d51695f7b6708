"""The points at which a datum's targets touch the measured surface."""

from dataclasses import replace

import numpy as np

from partsight.geometry.arrays import Floats, Points
from partsight.inspection.characteristics.characteristic import DatumTarget
from partsight.inspection.features.extraction import ExtractedFace
from partsight.inspection.features.feature_fitting import COVERAGE_FACTOR
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.features.surface_points import SurfacePoints

MAX_TARGET_LINK_DISTANCES = 1.5  # A target with no scan point this near was not seen.


def find_target_face(nominal: NominalModel, target: DatumTarget) -> int:
    """Return the index of the face nearest to `target`."""
    return int(
        nominal.face_of_triangle[
            nominal.surface.find_closest_points(np.array([target.location_mm])).triangles[0]
        ]
    )


def measure_target(target: DatumTarget, face: ExtractedFace) -> SurfacePoints | None:
    """Return the highest deviation of `face` in `target`, at its centre; None if it was not seen."""
    field, location = face.field, np.array(target.location_mm)
    distances = _compute_distances(target, field.correspondences.closest_points[face.indices] - location)
    if distances.min() > MAX_TARGET_LINK_DISTANCES * field.link_distance_mm:
        return None
    region = face.select_points(np.flatnonzero(distances <= distances.min() + field.spacing_mm / 2))
    highest = region[region.deviations.argmax()[None]]
    nearest = region[np.linalg.norm(region.closest_points - location, axis=1).argmin()[None]]
    # Pivot about the target's centre, so that targets in a line constrain no rotation about that line.
    centre = (
        location - np.vecdot(location - nearest.closest_points, nearest.normals)[:, None] * nearest.normals
    )
    return replace(
        highest,
        face=None,
        closest_points=centre,
        normals=nearest.normals,
        offset_variance=float(highest.uncertainties[0] / COVERAGE_FACTOR) ** 2,
    )


def _compute_distances(target: DatumTarget, offsets: Points) -> Floats:
    """Return the distance from the region of `target` of each point at (n, 3) `offsets` from its centre."""
    if target.direction is None:
        return np.asarray(np.linalg.norm(offsets, axis=1) - target.diameter_mm / 2).clip(min=0)
    along = offsets @ np.array(target.direction)
    across = np.linalg.norm(np.cross(offsets, target.direction), axis=1)
    return np.asarray(
        np.hypot(
            (np.abs(along) - target.length_mm / 2).clip(min=0), (across - target.width_mm / 2).clip(min=0)
        )
    )
