"""Shape similarity independent of pose and tessellation, including duplicates and mirror images."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from partsight.geometry.arrays import Floats, Points
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.sampling import sample_surface
from partsight.geometry.principal_components import compute_principal_components

Relation = Literal["duplicate", "mirror image"]

_EXACT_MEASURES = 4  # The signature's first values come from integrals, the rest from samples.
_MAX_DUPLICATE_DISTANCE = (
    0.015  # Between the logarithms of those measures; coarse tessellation changes them this much.
)
_TOLERANCE_FRACTION = 0.0015  # Chord errors of ordinary exports.
_MIN_DUPLICATE_OVERLAP = 0.999  # Allows a few samples on tessellation artefacts.
_MIN_MIRROR_OVERLAP = 0.98  # Hands are often lettered L and R.
# Enough to resolve that fraction; a small subset ranks the rotations.
_SAMPLES, _TRIAL_SAMPLES = 4000, 100
_MAX_ROTATIONS = 64  # Bounds the search on rotationally symmetric parts.


def compute_shape_signature(model: Model) -> Floats:
    """Return 12 log lengths of `model`: root area, principal sigmas and point distance quantiles."""
    principal_sigmas = np.sqrt(np.maximum(_compute_principal_axes(model)[1], 0))
    points = sample_fixed_surface_points(model, _SAMPLES)
    distances = np.linalg.norm(points - np.random.default_rng(0).permutation(points), axis=1)
    lengths = [
        np.sqrt(model.areas.sum()),
        *principal_sigmas,
        *np.quantile(distances, np.linspace(0.05, 0.95, 8)),
    ]
    return np.asarray(np.log(np.maximum(lengths, principal_sigmas.max() / 1000)))


def compute_signature_distances(signatures: Floats, other: Floats) -> Floats:
    """Return the RMS distance of each row of `signatures` from `other`: a relative difference."""
    return np.asarray(np.sqrt(np.mean((signatures - other) ** 2, axis=1)))


def find_duplicate_candidates(signatures: Floats, other: Floats) -> list[int]:
    """Return the indices of the `signatures` that may duplicate or mirror `other`, best first."""
    distances = np.abs(signatures[:, :_EXACT_MEASURES] - other[:_EXACT_MEASURES]).max(axis=1)
    close = np.flatnonzero(distances < _MAX_DUPLICATE_DISTANCE)
    return [int(row) for row in close[np.argsort(distances[close], kind="stable")]]


def classify_shape_relation(one: Model, other: Model) -> Relation | None:
    """Return whether two models are duplicates or mirror images, or None if neither."""
    source, target = _align_to_principal_axes(one), _align_to_principal_axes(other)
    direct = _measure_overlap(source, target)
    if direct >= _MIN_DUPLICATE_OVERLAP:
        return "duplicate"
    mirrored = _measure_overlap(Model(source.vertices * (-1, 1, 1), source.triangles), target)
    return "mirror image" if mirrored >= _MIN_MIRROR_OVERLAP and 1 - mirrored < (1 - direct) / 2 else None


def sample_fixed_surface_points(model: Model, count: int) -> Points:
    """Sample (`count`, 3) surface points of `model` with a fixed seed."""
    return sample_surface(model, count, np.random.default_rng(0)).points


def _compute_principal_axes(model: Model) -> tuple[Floats, Floats, Floats]:
    """Return the surface centroid, the ascending principal variances and their axes as columns."""
    area_fractions, corners = model.areas / model.areas.sum(), model.corners
    centre = area_fractions @ corners.mean(axis=1)
    # The middles of the sides integrate a quadratic over a triangle exactly.
    midpoints = ((corners + np.roll(corners, 1, axis=1)) / 2 - centre).reshape(-1, 3)
    variances, axes = compute_principal_components(midpoints, np.repeat(area_fractions, 3), centred=False)
    return centre, variances[::-1], axes[::-1].T


def _align_to_principal_axes(model: Model) -> Model:
    """Centre `model` and rotate it so that z is the principal axis with the most distinct variance."""
    centre, (low, middle, high), axes = _compute_principal_axes(model)
    if middle - low > high - middle:
        axes = np.roll(axes, -1, axis=1)
    return Model((model.vertices - centre) @ (axes * np.sign(np.linalg.det(axes))), model.triangles)


def _measure_overlap(source: Model, target: Model) -> float:
    """Return the fraction of each surface that lies on the other, under the best candidate rotation."""
    tolerance_mm = _TOLERANCE_FRACTION * source.diagonal_mm
    source_surface, target_surface = (Surface(model.vertices, model.triangles) for model in (source, target))
    rotations = np.array(list(_enumerate_rotations(source.vertices, target.vertices, tolerance_mm)))
    trial = sample_fixed_surface_points(source, _TRIAL_SAMPLES) @ rotations
    residuals = (
        target_surface.find_closest_points(trial.reshape(-1, 3))
        .distances.reshape(len(rotations), -1)
        .sum(axis=1)
    )

    def measure_inlier_fraction(model: Model, rotation: Floats, surface: Surface) -> float:
        # Vertices crowd on small features, which uniform sampling would miss.
        vertices = model.vertices[:: 1 + len(model.vertices) // _SAMPLES]
        points = np.concatenate([sample_fixed_surface_points(model, _SAMPLES), vertices]) @ rotation
        return float(
            np.mean(surface.find_closest_points(points, max_distance_mm=tolerance_mm).triangles >= 0)
        )

    best = rotations[
        np.argsort(residuals, kind="stable")[:4]
    ]  # A near-symmetric part fits almost as well rotated.
    return max(
        min(
            measure_inlier_fraction(source, rotation, target_surface),
            measure_inlier_fraction(target, rotation.T, source_surface),
        )
        for rotation in best
    )


def _enumerate_rotations(source: Points, target: Points, tolerance_mm: float) -> Iterator[Floats]:
    """Yield the 180-degree axis rotations, and those about z that match the outermost `source` vertex."""
    target_xy = target[:, 0] + 1j * target[:, 1]
    for flip in (np.eye(3), np.diag([1.0, -1.0, -1.0])):
        x, y, z = source[np.argmax(np.hypot(source[:, 0], source[:, 1]))] @ flip
        matching = np.hypot(np.abs(target_xy) - np.hypot(x, y), target[:, 2] - z) < tolerance_mm
        for angle in (0.0, np.pi, *(np.angle(target_xy[matching][:_MAX_ROTATIONS]) - np.arctan2(y, x))):
            cosine, sine = np.cos(angle), np.sin(angle)
            yield flip @ np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
