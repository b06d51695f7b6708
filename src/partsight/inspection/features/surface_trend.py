"""The smooth part of a face's deviations: a series of which only the significant terms are kept."""

from itertools import combinations_with_replacement

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.fitting.linear import fit_with_trimming
from partsight.geometry.model import Face, FaceKind
from partsight.geometry.pose import build_frame_along
from partsight.geometry.principal_components import decompose_covariance
from partsight.inspection.features.feature_fitting import MAX_INDEPENDENT_POINT_COUNT
from partsight.inspection.features.kernels import fill_harmonics, fill_products

MAX_PLANE_DEGREE = 4  # Bow, twist and two waves. A finer shape is a local departure.
MAX_FREE_FORM_DEGREE = 3
# Harmonic and degree along the axis: size, axis and taper first, then ovality, bend, barrel and lobes.
CYLINDER_TERMS = (
    *((0, 0), (1, 0), (1, 1), (0, 1), (2, 0), (3, 0), (0, 2), (1, 2), (2, 1), (4, 0)),
    *((5, 0), (0, 3), (1, 3), (3, 1), (2, 2), (0, 4), (6, 0), (7, 0)),
)
POINTS_PER_TERM = 6  # Fewer would fit the noise.
TERM_SIGMAS = 3.0  # Noise alone gives a term this large in 0.3% of fits.
RIDGE_FRACTION = 1e-9  # Of the point count: a term that earlier ones explain gets no weight.
TRIM_COUNT = 2
# A term is a product of factors: one, three scaled coordinates, and then those of the face's kind.
_ONE, _U, _V, _W, _FIRST_EXTRA = range(5)
_FACTORS_PER_TERM = 4


def _build_term_table(terms: list[tuple[int, ...]]) -> Ints:
    """Return the factor indices of `terms` as rows of equal length."""
    return np.array([term + (_ONE,) * (_FACTORS_PER_TERM - len(term)) for term in terms])


def _list_monomials(factors: tuple[int, ...], max_degree: int) -> list[tuple[int, ...]]:
    """Return the products of 1 to `max_degree` `factors`, by ascending degree."""
    degrees = range(1, max_degree + 1)
    return [term for degree in degrees for term in combinations_with_replacement(factors, degree)]


# In each table, the terms of a rigid motion and a change of size come first.
_PLANE_TABLE = _build_term_table([(), *_list_monomials((_U, _V), MAX_PLANE_DEGREE)])
_CYLINDER_TABLE = _build_term_table(  # The extra factors are the cosine and sine of each harmonic.
    [
        (_W,) * degree + phase
        for harmonic, degree in CYLINDER_TERMS
        for phase in ([(_FIRST_EXTRA + 2 * harmonic - offset,) for offset in (2, 1)] if harmonic else [()])
    ]
)
_FREE_FORM_TABLE = _build_term_table(  # The extra factors are the derivatives by a rigid motion.
    [(), *((_FIRST_EXTRA + axis,) for axis in range(6)), *_list_monomials((_U, _V, _W), MAX_FREE_FORM_DEGREE)]
)


class SurfaceTrend:
    """A robust fit to the deviations of one face, by terms that are orthonormal over its points."""

    def __init__(
        self, face: Face | None, points: Points, normals: Points, deviations: Floats, noise_mm: float
    ) -> None:
        """Fit (n,) `deviations` at the nominal `points` of `face`, which is None if it is free-form."""
        self._centre = np.ones(len(points)) @ points / len(points)
        offsets = points - self._centre
        if face and face.kind in (FaceKind.CYLINDER, FaceKind.CONE):
            axes, self._table, rigid_count = build_frame_along(face.axis), _CYLINDER_TABLE, 5
            self._section_axes, self._axis_origin = axes[:2], face.origin
        else:
            axes = decompose_covariance(offsets.T @ offsets).axes
            is_plane = face and face.kind == FaceKind.PLANE
            self._table, rigid_count = (_PLANE_TABLE, 3) if is_plane else (_FREE_FORM_TABLE, 7)
        half_extents = np.maximum(np.abs(axes @ offsets.T).max(axis=1, keepdims=True), noise_mm)
        self._scaled_axes, self._radius_mm = axes / half_extents, max(half_extents.flat)
        design = self._build_design(points, normals, max(rigid_count, len(points) // POINTS_PER_TERM))
        ridge = np.full(len(design), RIDGE_FRACTION * len(points))
        fit = fit_with_trimming(design, deviations, ridge, noise_mm, TRIM_COUNT)
        coefficients, whitening = fit.projections, fit.whitening.T
        is_kept = np.abs(coefficients) > TERM_SIGMAS * noise_mm
        is_kept[:rigid_count] = True
        self.has_form_error = bool(is_kept[rigid_count:].any())
        self._weights = whitening[: np.flatnonzero(is_kept)[-1] + 1, is_kept]
        self._coefficients = coefficients[is_kept]
        self._sigma_mm = noise_mm * np.sqrt(
            max(1.0, np.count_nonzero(fit.is_inlier) / MAX_INDEPENDENT_POINT_COUNT)
        )

    def evaluate(self, points: Points, normals: Points) -> tuple[Floats, Floats]:
        """Return the trend at (n, 3) nominal `points` with their `normals`, and its standard deviation."""
        terms = self._weights.T @ self._build_design(points, normals, len(self._weights))
        return self._coefficients @ terms, self._sigma_mm * np.sqrt(np.einsum("ij,ij->j", terms, terms))

    def _build_design(self, points: Points, normals: Points, term_count: int) -> Floats:
        """Return the first `term_count` terms at `points`, as rows."""
        terms = self._table[:term_count]
        extra_count = (
            2 * ((terms.max() - _FIRST_EXTRA) // 2 + 1) if terms.max() >= _FIRST_EXTRA else 0
        )  # In pairs.
        factors = np.empty((_FIRST_EXTRA + extra_count, len(points)))
        factors[_ONE], extras = 1.0, factors[_FIRST_EXTRA:]
        factors[_U:_FIRST_EXTRA] = self._scaled_axes @ points.T - (self._scaled_axes @ self._centre)[:, None]
        if self._table is _FREE_FORM_TABLE:
            extras[:3], extras[3:] = normals.T, np.cross((points - self._centre) / self._radius_mm, normals).T
        elif extra_count:
            extras[:2] = self._section_axes @ points.T - (self._section_axes @ self._axis_origin)[:, None]
            fill_harmonics(extras)
        design = np.empty((len(terms), len(points)))
        fill_products(factors, terms, design)
        return design
