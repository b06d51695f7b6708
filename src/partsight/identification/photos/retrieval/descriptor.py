"""A polar Fourier descriptor of a view, which can be correlated at all in-plane rotations at once.

The shape is whitened by the covariance of its convex hull, which removes most of the effect of a small
viewpoint change. Silhouette and edges are sampled on rings, and each ring is stored as Fourier coefficients,
so a rotation only shifts their phases. Changing a constant here invalidates stored records.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from partsight.geometry.arrays import Bools, Floats
from partsight.identification.photos.retrieval import polar_sampling
from partsight.identification.photos.retrieval.polar_sampling import (
    CHANNEL_COUNT,
    EDGE_LENGTH,
    RING_COUNT,
    SECTOR_COUNT,
    SILHOUETTE,
)

HARMONIC_COUNT = 10  # Per ring of 24 sectors. Higher ones vary too much between neighbouring views.
SILHOUETTE_WEIGHT = 0.13  # Per cell, relative to edge channels of unit norm.
ELONGATION_WEIGHT = 0.55  # Restores the aspect ratio that whitening removes.
# Above this a cell grows with the square root of its edge length, so that texture does not outweigh the
# outline.
EDGE_COMPRESSION_LENGTH = 0.06
RING_BLUR_SIGMA = 0.09  # Along a ring, in standard deviations of the hull.
RING_RADII = polar_sampling.FIRST_RING_RADIUS + polar_sampling.RING_STEP * np.arange(RING_COUNT)

RingSpectra = NDArray[np.complexfloating]  # (..., HARMONIC_COUNT, CHANNEL_COUNT * RING_COUNT + 1)


@dataclass(frozen=True, slots=True, eq=False)
class HullMoments:
    """The centroid and second moments of a 2-D convex hull."""

    centre: Floats  # (2,)
    sqrt_covariance: Floats  # (2, 2) symmetric square root of the covariance.

    @classmethod
    def from_points(cls, points: Floats, padding: float = 0.0) -> HullMoments:
        """Return the moments of the hull of (n, 2) `points`.

        `padding` squared is added to both variances, so that collinear points are not singular.
        """
        moments = cv2.moments(cv2.convexHull(points.astype(np.float32)))
        if moments["m00"] > 0:
            x, y, xx, xy, yy = (
                moments[key] / moments["m00"] for key in ("m10", "m01", "mu20", "mu11", "mu02")
            )
        else:
            (x, y), ((xx, xy), (_, yy)) = points.mean(axis=0), np.cov(points.T, bias=True)
        return cls.from_covariance(x, y, xx, xy, yy, padding)

    @classmethod
    def from_covariance(
        cls, x: float, y: float, xx: float, xy: float, yy: float, padding: float
    ) -> HullMoments:
        """Return the moments with the centroid (`x`, `y`), adding `padding` squared to `xx` and `yy`."""
        xx, yy = xx + padding**2, yy + padding**2
        sqrt_determinant = math.sqrt(max(xx * yy - xy * xy, 0.0))
        divisor = math.sqrt(xx + yy + 2 * sqrt_determinant)
        xx, xy, yy = (xx + sqrt_determinant) / divisor, xy / divisor, (yy + sqrt_determinant) / divisor
        return cls(np.array([x, y]), np.array([[xx, xy], [xy, yy]]))

    @classmethod
    def from_mask(cls, mask: Bools) -> HullMoments:
        """Return the moments, in pixels, of the convex hull of `mask`."""
        return cls.from_points(
            np.reshape(cv2.findNonZero(mask.view(np.uint8)), (-1, 2)).astype(float), padding=0.5
        )

    @property
    def breadth(self) -> float:
        """The side length of the square whose covariance has the same determinant."""
        (xx, xy), (_, yy) = self.sqrt_covariance.tolist()
        return math.sqrt(12 * (xx * yy - xy * xy))

    def compute_transport_map(self, other: HullMoments) -> Floats:
        """Return the (2, 2) linear map from this covariance to that of `other` that moves points least."""
        (xx, xy), (yx, yy) = (other.sqrt_covariance @ self.sqrt_covariance).tolist()
        rotation = np.array([[xx + yy, xy - yx], [yx - xy, xx + yy]]) / math.hypot(xx + yy, yx - xy)
        return np.asarray(other.sqrt_covariance @ rotation @ np.linalg.inv(self.sqrt_covariance))

    def transform_moments(self, factor: float, translation: Floats) -> HullMoments:
        """Return the moments after scaling by `factor` and then adding the (2,) `translation`."""
        return HullMoments(self.centre * factor + translation, self.sqrt_covariance * factor)


def _compute_sample_offsets() -> Floats:
    """Return the (rings, sectors, samples, 2) silhouette sample positions in whitened coordinates."""
    cell_fractions = (
        np.arange(polar_sampling.SAMPLES_PER_AXIS) + 0.5
    ) / polar_sampling.SAMPLES_PER_AXIS - 0.5
    radius = RING_RADII[:, None, None, None] + 1.3 * polar_sampling.RING_STEP * cell_fractions[:, None]
    angle = 2 * np.pi * (np.arange(SECTOR_COUNT)[:, None, None] + cell_fractions) / SECTOR_COUNT
    offsets = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
    return offsets.reshape(RING_COUNT, SECTOR_COUNT, -1, 2).astype(np.float32)


SAMPLE_OFFSETS = _compute_sample_offsets()
_HARMONIC_ORDERS = np.arange(HARMONIC_COUNT)
# Gaussian blur and Parseval's factors: descriptor distances equal distances between blurred grids.
_HARMONIC_WEIGHTS = np.exp(-0.5 * (RING_BLUR_SIGMA * _HARMONIC_ORDERS / RING_RADII[:, None]) ** 2) * np.sqrt(
    np.where(_HARMONIC_ORDERS, 2, 1) / SECTOR_COUNT
)


def sample_polar_grid(mask: Bools, edges: Floats, moments: HullMoments) -> Floats:
    """Return the (channels, rings, sectors) samples of `mask` and `edges`, whitened by `moments`."""
    grid = np.zeros((CHANNEL_COUNT, RING_COUNT, SECTOR_COUNT), dtype=np.float32)
    centre, sqrt_covariance = moments.centre.astype(np.float32), moments.sqrt_covariance.astype(np.float32)
    polar_sampling.sample_silhouette(mask, centre, sqrt_covariance, SAMPLE_OFFSETS, grid)
    polar_sampling.accumulate_edges(edges, centre, sqrt_covariance, grid)
    return grid


def compute_descriptors(grids: Floats, sqrt_covariances: Floats) -> RingSpectra:
    """Return the descriptors of n polar `grids`, given their hulls' (n, 2, 2) `sqrt_covariances`."""
    edges = grids[:, EDGE_LENGTH:] / np.sqrt(
        grids[:, EDGE_LENGTH : EDGE_LENGTH + 1] + EDGE_COMPRESSION_LENGTH
    )
    edges /= np.sqrt((edges**2).sum(axis=(1, 2, 3), keepdims=True)) + 1e-9
    coverage = grids[:, SILHOUETTE, None] * SILHOUETTE_WEIGHT * np.sqrt(RING_RADII / RING_RADII[-1])[:, None]
    rings = np.fft.rfft(np.concatenate([coverage, edges], axis=1))[..., :HARMONIC_COUNT] * _HARMONIC_WEIGHTS
    elongation = np.zeros((len(grids), 1, HARMONIC_COUNT), dtype=complex)
    elongation[:, 0, 2] = ELONGATION_WEIGHT * encode_elongation(sqrt_covariances)
    return np.concatenate([rings.reshape(len(grids), -1, HARMONIC_COUNT), elongation], axis=1).transpose(
        0, 2, 1
    )


def encode_elongation(sqrt_covariances: Floats) -> RingSpectra:
    """Return each hull's compressed aspect ratio as a complex number that rotates as a second harmonic."""
    xx, xy, yy = sqrt_covariances[:, 0, 0], sqrt_covariances[:, 0, 1], sqrt_covariances[:, 1, 1]
    anisotropy = (xx - yy - 2j * xy) / (xx + yy)
    return np.asarray(
        np.arcsinh(2 * np.arctanh(np.minimum(np.abs(anisotropy), 0.999))) * np.exp(1j * np.angle(anisotropy))
    )


def compute_invariants(descriptors: RingSpectra) -> Floats:
    """Return a short rotation-invariant vector for each of `descriptors`.

    The distance between two vectors is a lower bound on the distance between their descriptors.
    """
    coverage, edge = descriptors[..., :RING_COUNT], descriptors[..., RING_COUNT : 2 * RING_COUNT]
    means = [
        coverage[:, 0].real,
        edge[:, 0].real,
        descriptors[:, 0, 2 * RING_COUNT : 3 * RING_COUNT].real,
    ]
    powers = [
        np.linalg.norm(coverage[:, 1:5], axis=2),
        np.linalg.norm(descriptors[:, 1:7, RING_COUNT:-1], axis=2),
    ]
    return np.hstack([*means, *powers, np.abs(descriptors[:, 2, -1:])])
