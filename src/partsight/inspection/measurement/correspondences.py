"""Point-to-model correspondences, measured to the analytic faces so that tessellation adds no error."""

from dataclasses import dataclass, fields

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.fitting.kernels import FREE_FORM, KIND
from partsight.geometry.fitting.linear import estimate_robust_sigma
from partsight.geometry.rows import take_rows
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.correspondence_kernels import project_onto_exact_faces

MIN_CHORD_ERROR_FRACTION = 1e-4  # Of the cutoff: a face with a smaller chord error is treated as flat.
FACET_SIGMAS = 4.0  # Significance that the facet pattern needs, in standard deviations.


@dataclass(frozen=True, slots=True, eq=False)
class Correspondences:
    """Scan points and their closest points on the model, one row per point, in the CAD frame."""

    points: Points
    closest_points: Points  # The closest points on the model.
    normals: Points  # Outward unit normals at the closest points.
    faces: Ints
    deviations: Floats  # Signed distances in mm; positive is excess material.
    is_over_face: Bools  # False where the closest point is on an edge or a corner.
    facet_deviations: Floats  # Signed distances from the triangles, in mm.

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, selection: Ints | Bools) -> Correspondences:
        indices = np.flatnonzero(selection) if selection.dtype == bool else np.asarray(selection, np.int64)
        return Correspondences(*(take_rows(getattr(self, column.name), indices) for column in fields(self)))


def find_correspondences(
    nominal: NominalModel, points: Points, faceted: Bools | None = None
) -> Correspondences:
    """Match (n, 3) `points` in the CAD frame to the model.

    `faceted` is a mask of the faces to measure against their triangles, as for a print of the mesh.
    """
    points = np.require(points, np.float64, ["C", "W"])
    nearest = nominal.surface.find_signed_closest_points(points)
    faces = nominal.face_of_triangle.take(nearest.triangles).astype(np.int64)
    normals = take_rows(nominal.model.normals, nearest.triangles)
    surfaces = nominal.surface_parameters.copy()
    if faceted is not None:
        surfaces[faceted, KIND] = FREE_FORM
    deviations, is_over_face = nearest.distances.copy(), np.empty(len(points), bool)
    project_onto_exact_faces(surfaces, faces, points, nearest.points, normals, deviations, is_over_face)
    return Correspondences(
        points, nearest.points, normals, faces, deviations, is_over_face, nearest.distances
    )


def detect_faceted_faces(correspondences: Correspondences, face_count: int, cutoff_mm: float) -> Bools:
    """Return a mask of the curved faces whose deviations correlate with their triangles' chord error.

    Each face's mean is removed, since it is a size error. A face with too little evidence takes the result of
    the whole part. Points beyond `cutoff_mm` are ignored.
    """
    chord_errors = correspondences.deviations - correspondences.facet_deviations
    is_near = (
        np.minimum(np.abs(correspondences.deviations), np.abs(correspondences.facet_deviations)) < cutoff_mm
    )
    indices = np.flatnonzero(
        is_near & correspondences.is_over_face & (np.abs(chord_errors) > MIN_CHORD_ERROR_FRACTION * cutoff_mm)
    )
    faces = correspondences.faces[indices]
    counts = np.bincount(faces, minlength=face_count).clip(1)
    chord_errors, residuals = (
        values[indices] - (np.bincount(faces, values[indices], face_count) / counts)[faces]
        for values in (chord_errors, correspondences.deviations)
    )
    noise = min(estimate_robust_sigma(residuals), estimate_robust_sigma(residuals - chord_errors))
    covariances, energies = (
        np.bincount(faces, chord_errors * values, face_count) for values in (residuals, chord_errors)
    )
    # The deviations of a displaced face vary more than the noise, and correlate with its facets by chance.
    squares = np.bincount(faces, residuals**2, face_count)
    variances = (squares + np.minimum(energies - 2 * covariances, 0.0)) / counts
    sigmas = np.sqrt(variances.clip(min=max(noise, MIN_CHORD_ERROR_FRACTION * cutoff_mm) ** 2))
    information = energies @ sigmas**-2
    is_part_faceted = covariances @ sigmas**-2 > max(information / 2, FACET_SIGMAS * np.sqrt(information))
    is_decidable = np.sqrt(energies) > 2 * FACET_SIGMAS * sigmas
    return np.where(is_decidable, covariances > energies / 2, is_part_faceted)
