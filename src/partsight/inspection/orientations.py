"""The orientations of a symmetric model that its tolerances distinguish, although its shape does not."""

from collections.abc import Hashable

import numpy as np

from partsight.geometry.arrays import Pose
from partsight.geometry.pose import apply_pose, invert_pose
from partsight.inspection.characteristics.tolerance_assignment import FeatureTolerances
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.setups.symmetries import MATCH_DISTANCE, find_symmetries

MAX_ORIENTATION_COUNT = 23  # Each costs a whole measurement. A cube has this many besides the identity.


def find_distinct_orientations(nominal: NominalModel, tolerances: FeatureTolerances) -> list[Pose]:
    """Return one symmetry of `nominal` for each other way to assign the stated `tolerances` to its faces."""
    drawing = tolerances.drawing
    face_sets = [
        *(characteristic.faces for characteristic in drawing.characteristics),
        *(datum.faces for datum in drawing.datums),
        *(datum.faces for datum in tolerances.datums),
        *(feature.faces for feature in tolerances.ignored_features),
    ]
    targets = [target.location_mm for datum in drawing.datums for target in datum.targets]
    locations = np.reshape([*targets, *tolerances.ignored_regions[:, :3]], (-1, 3))
    if not any(face_sets) and not len(locations):
        return []
    # The centroid of a face's largest triangle is clear of its edges.
    order = np.argsort(nominal.model.areas)
    probes = np.zeros((nominal.face_count, 3))
    probes[nominal.face_of_triangle[order]] = nominal.model.corners[order].mean(axis=1)
    orientations: dict[Hashable, Pose] = {}
    for symmetry in find_symmetries(nominal, np.flatnonzero(nominal.areas > 0)):
        inverse = invert_pose(symmetry)
        images = nominal.face_of_triangle[
            nominal.surface.find_closest_points(apply_pose(inverse, probes)).triangles
        ]
        cells = np.rint(apply_pose(inverse, locations) / (MATCH_DISTANCE * nominal.size_mm)).astype(int)
        assignment = tuple(frozenset(images[list(faces)].tolist()) for faces in face_sets)
        orientations.setdefault((assignment, cells.tobytes()), symmetry)
    return list(orientations.values())[1 : 1 + MAX_ORIENTATION_COUNT]
