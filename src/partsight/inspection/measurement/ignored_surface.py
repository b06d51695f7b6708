"""Selection of the scan points and surface samples that the limits ignore."""

import numpy as np

from partsight.geometry.arrays import Bools, Ints, Points
from partsight.geometry.bvh.surface import Surface
from partsight.inspection.characteristics.tolerance_assignment import FeatureTolerances
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.correspondences import Correspondences

DEPTH_QUANTILE = 0.98  # Of the deviations on the ignored faces: the depth of a thread, without outliers.
MAX_MARGIN_FRACTION = 0.02  # Of the part's size: the strip of an adjacent face that is ignored at most.


def select_ignored_locations(tolerances: FeatureTolerances, points: Points, faces: Ints) -> Bools:
    """Return a mask of the (n, 3) model `points`, on `faces`, that are on an ignored face or in a region."""
    is_ignored = tolerances.ignored_faces[faces]
    for region in tolerances.ignored_regions:
        is_ignored |= np.linalg.norm(points - region[:3], axis=1) < region[3]
    return is_ignored


def select_ignored_points(
    nominal: NominalModel, tolerances: FeatureTolerances, correspondences: Correspondences
) -> Bools:
    """Return a mask of the scan points on ignored surface.

    A thread also cuts the face at its mouth, so points as near to an ignored face as its own are included.
    """
    is_ignored = select_ignored_locations(tolerances, correspondences.closest_points, correspondences.faces)
    if not (is_on_face := tolerances.ignored_faces[correspondences.faces]).any():
        return is_ignored
    depth_mm = float(np.quantile(np.abs(correspondences.deviations[is_on_face]), DEPTH_QUANTILE))
    triangles = nominal.model.triangles[tolerances.ignored_faces[nominal.face_of_triangle]]
    nearest = Surface(nominal.model.vertices, triangles).find_closest_points(
        correspondences.points, max_distance_mm=min(depth_mm, MAX_MARGIN_FRACTION * nominal.size_mm)
    )
    return is_ignored | (nearest.triangles >= 0)
