"""Retrieve the view templates nearest to an object, and convert them to initial poses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partsight.identification.photos.retrieval.descriptor import (
    HARMONIC_COUNT,
    HullMoments,
    RingSpectra,
    compute_descriptors,
    sample_polar_grid,
)
from partsight.identification.photos.retrieval.view_templates import QUANTISATION_STEP, ViewTemplates
from partsight.identification.photos.verification.object_crop import CropWindow, ObjectCrop
from partsight.identification.photos.verification.pose_prior import (
    ARBITRARY_POSE_PROBABILITY,
    CameraPrior,
    ImagePose,
)
from partsight.imaging.array_types import Floats, Ints, Mask
from partsight.imaging.edge_points import WEIGHT
from partsight.imaging.edges import get_edge_pixels
from partsight.imaging.masks import dilate_mask, fill_convex_hull

ANGLE_COUNT = 60  # In-plane rotations, 6 degrees apart: within the range of pose refinement.
LOG_SIZE_MARGIN = 0.08  # In log breadth: allows for an approximate view and mask.
LOG_HEIGHT_BIAS = 0.08  # In log breadth: a tall part is nearer to the camera than the support plane.
SIZE_WEIGHT = 3.0  # Descriptor distance per squared log breadth beyond the margin.
EXCLUDED_EDGE_WEIGHT = 0.6  # Descriptor distance for a mask that excludes all photo edges.
RERANKED_VIEW_COUNT = 24  # Per part and mask: bounds the evaluations of the pose prior.
VIEW_ANGLE_SIGMA = math.radians(9)  # Between a template's view direction and the true one.
DISTANCE_PER_NAT = 0.015  # Converts the pose prior's cost to descriptor distance.
DISTANCE_FLOOR = 0.05  # Between a photo and the nearest template of the correct part.

_ANGLES = 2 * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT
_PHASES = np.exp(-1j * np.outer(_ANGLES, np.arange(HARMONIC_COUNT))).astype(np.complex64)
_INVERSE_DFT = np.stack([_PHASES.real, -_PHASES.imag], axis=2).reshape(ANGLE_COUNT, -1)


@dataclass(frozen=True, slots=True, eq=False)
class PoseHypothesis:
    """A part with an initial pose to refine."""

    part: str
    pose: ImagePose
    hull: HullMoments | None = None  # Of the mask that it was retrieved with, in coarse crop pixels.


@dataclass(frozen=True, slots=True)
class ViewMatch:
    """A view template and in-plane rotation that resemble one of the object's masks."""

    distance: float
    part: str
    mask_index: int
    view_index: int
    angle_index: int


@dataclass(frozen=True, slots=True, eq=False)
class ViewQuery:
    """An object's descriptors, one per mask."""

    hull_moments: tuple[HullMoments, ...]
    descriptors: RingSpectra
    # (harmonics, 2, masks, coefficients): maps a template to the harmonics of the correlation.
    correlation_weights: Floats
    mask_penalties: Floats  # Per mask, for the photo edges that it excludes.
    window: CropWindow
    prior: CameraPrior

    @classmethod
    def from_crop(
        cls, crop: ObjectCrop, masks: Sequence[Mask], prior: CameraPrior, edges: Floats | None = None
    ) -> ViewQuery:
        """Compute the descriptor of each of `masks` with `edges`, which default to those of `crop`."""
        hull_moments = tuple(HullMoments.from_mask(mask) for mask in masks)
        if edges is None:
            edges = crop.edges.copy()
            edges[:, WEIGHT] = crop.edge_weights
        grids = [
            sample_polar_grid(mask, edges, moments) for mask, moments in zip(masks, hull_moments, strict=True)
        ]
        descriptors = compute_descriptors(
            np.array(grids), np.array([moments.sqrt_covariance for moments in hull_moments])
        )
        real = QUANTISATION_STEP * descriptors.real.swapaxes(0, 1)
        imaginary = QUANTISATION_STEP * descriptors.imag.swapaxes(0, 1)
        correlation_weights = np.stack([np.dstack([real, imaginary]), np.dstack([-imaginary, real])], axis=1)
        outside = np.array(
            [~dilate_mask(fill_convex_hull(mask), 2)[get_edge_pixels(crop.edges)] for mask in masks]
        )
        mask_penalties = EXCLUDED_EDGE_WEIGHT * outside @ crop.contrast_weights[0]
        return cls(
            hull_moments,
            descriptors,
            correlation_weights.astype(np.float32),
            mask_penalties,
            crop.window,
            prior,
        )

    def compute_distances(self, views: ViewTemplates) -> Floats:
        """Return the (masks, views) squared descriptor distances to `views`, minimised over rotation."""
        return np.asarray(
            self._compute_invariant_terms(views)
            - 2 * _correlate_views(self.correlation_weights, views.coefficients).max(axis=1)
        )

    def compute_size_interval(self) -> tuple[Floats, float]:
        """Return each mask's log breadth in mm, and a margin without penalty: infinite without a scale."""
        px_per_mm = self.prior.compute_px_per_mm()
        if px_per_mm is None:
            return np.zeros(len(self.hull_moments), np.float32), math.inf
        log_breadths = [
            math.log(moments.breadth / self.window.zoom / px_per_mm) - LOG_HEIGHT_BIAS
            for moments in self.hull_moments
        ]
        margin = LOG_SIZE_MARGIN + LOG_HEIGHT_BIAS / 2 + 2 * self.prior.scale_error
        return np.array(log_breadths, np.float32), float(margin)

    def compute_size_penalties(self, log_breadths_mm: Floats) -> Floats:
        """Return the (masks, views) penalties for differing from `log_breadths_mm`."""
        observed_log_breadths, margin = self.compute_size_interval()
        excess = np.abs(observed_log_breadths[:, None] - log_breadths_mm) - margin
        return np.asarray(SIZE_WEIGHT * np.maximum(excess, 0) ** 2)

    def find_matches(
        self,
        part: str,
        views: ViewTemplates,
        distances: Floats,
        mask_index: int,
        max_count: int,
        suppression_ratio: float,
    ) -> list[ViewMatch]:
        """Return up to `max_count` matches of one mask in the `views` of `part`, favouring probable poses.

        `distances` is the result of `compute_distances`. A match is suppressed if its distance to a better
        one is below `suppression_ratio` times that one's distance to the photo.
        """
        view_indices = np.argsort(distances[mask_index], kind="stable")[:RERANKED_VIEW_COUNT]
        correlations = _correlate_views(
            self.correlation_weights[:, :, mask_index, None], views.coefficients[..., view_indices]
        )[0]
        # Also try each view rotated by 180 degrees: it may match nearly as well in a more probable pose.
        columns = np.tile(np.arange(len(view_indices)), 2)
        angle_indices = (
            correlations.argmax(axis=0)[columns] + np.repeat([0, ANGLE_COUNT // 2], len(view_indices))
        ) % ANGLE_COUNT
        correlation_losses = correlations.max(axis=0)[columns] - correlations[angle_indices, columns]
        match_distances = distances[mask_index, view_indices[columns]] + 2 * correlation_losses
        scores = match_distances + DISTANCE_PER_NAT * self._compute_pose_costs(
            views, view_indices[columns], angle_indices
        )
        rotated_descriptors = (
            views.decode_descriptors(view_indices)[columns] * _PHASES[angle_indices, :, None]
        ).reshape(len(angle_indices), -1)
        energies = views.energies[view_indices[columns]]
        matches: list[ViewMatch] = []
        while len(matches) < max_count and np.isfinite(scores.min()):
            best = int(scores.argmin())
            matches.append(
                ViewMatch(
                    float(scores[best]),
                    part,
                    mask_index,
                    int(view_indices[columns[best]]),
                    int(angle_indices[best]),
                )
            )
            mutual_distances = (
                energies + energies[best] - 2 * (rotated_descriptors @ rotated_descriptors[best].conj()).real
            )
            suppression_radius = suppression_ratio * max(match_distances[best], DISTANCE_FLOOR)
            scores[mutual_distances < suppression_radius] = scores[best] = np.inf
        return matches

    def create_hypothesis(self, match: ViewMatch, views: ViewTemplates) -> PoseHypothesis:
        """Return the initial pose of `match`, by Procrustes alignment of the view's hull to the mask's."""
        moments = self.hull_moments[match.mask_index]
        sqrt_covariance = views.sqrt_covariances_mm[match.view_index].astype(float)
        (xx, xy), (yx, yy) = (
            moments.sqrt_covariance @ _create_z_rotation(_ANGLES[match.angle_index])[:2, :2] @ sqrt_covariance
        )
        in_plane_rotation = _create_z_rotation(math.atan2(yx - xy, xx + yy))
        scale = math.hypot(yx - xy, xx + yy) / float((sqrt_covariance**2).sum())
        origin = self.window.map_to_photo(
            moments.centre - scale * in_plane_rotation[:2, :2] @ views.centres_mm[match.view_index]
        )
        rotation = self.prior.compute_view_rotation() @ in_plane_rotation @ views.rotations[match.view_index]
        pose = ImagePose(rotation, origin, scale / self.window.zoom, self.prior.expected_inverse_focal_length)
        return PoseHypothesis(match.part, pose, moments)

    def _compute_invariant_terms(self, views: ViewTemplates) -> Floats:
        """Return the (masks, views) terms of the squared distance that do not depend on rotation."""
        query_terms = (
            np.einsum("hmc,hmc->m", self.correlation_weights[:, 0], self.correlation_weights[:, 0])
            / QUANTISATION_STEP**2
            + self.mask_penalties
        )
        return np.asarray(
            query_terms[:, None] + views.energies + self.compute_size_penalties(views.log_breadths_mm)
        )

    def _compute_pose_costs(self, views: ViewTemplates, view_indices: Ints, angle_indices: Ints) -> Floats:
        """Return the negative log prior, in nats, of each pair of `view_indices` and `angle_indices`."""
        up_vectors = views.rotations[view_indices] @ views.stable_poses[:, :3].T
        in_plane = (up_vectors[:, 0] + 1j * up_vectors[:, 1]) * _PHASES[angle_indices, 1:2].conj()
        camera_up_vectors = np.tensordot(
            self.prior.compute_view_rotation(), [in_plane.real, in_plane.imag, up_vectors[:, 2]], 1
        )
        overhead, oblique = self.prior.compute_up_densities(
            camera_up_vectors, views.stable_poses[:, 3], VIEW_ANGLE_SIGMA
        )
        return np.asarray(-np.log(ARBITRARY_POSE_PROBABILITY + (overhead + oblique).sum(axis=1)))


def _correlate_views(correlation_weights: Floats, coefficients: Ints) -> Floats:
    """Return the (masks, ANGLE_COUNT, views) correlations of a query with the templates' `coefficients`."""
    mask_count = correlation_weights.shape[2]
    harmonics = correlation_weights.reshape(HARMONIC_COUNT, 2 * mask_count, -1) @ coefficients.astype(
        np.float32
    )
    return np.asarray(_INVERSE_DFT @ harmonics.reshape(2 * HARMONIC_COUNT, mask_count, -1).swapaxes(0, 1))


def _create_z_rotation(angle: float) -> Floats:
    """Return the (3, 3) rotation by `angle` radians about the optical axis."""
    cosine, sine = math.cos(angle), math.sin(angle)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
