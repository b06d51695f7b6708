"""The sparse oriented samples that represent a model or a scanned object in global registration."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from partsight.geometry.arrays import Arrays, Bools, Floats, Points, Pose
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.clustering import ScannedObject
from partsight.geometry.point_cloud.kd_tree import KdTree
from partsight.geometry.point_cloud.normal_orientation import OrientedNormals, orient_normals
from partsight.geometry.point_cloud.sampling import (
    build_kd_tree,
    estimate_normals,
    estimate_spacing,
    sample_farthest_points,
    sample_indices,
    sample_surface,
)
from partsight.geometry.point_cloud.support_plane import SupportPlane
from partsight.geometry.pose import make_pose, sample_sphere_directions
from partsight.geometry.principal_components import decompose_covariance

AXIS_DIRECTIONS = np.vstack([np.eye(3), -np.eye(3)])
# Adjacent views are under 30 degrees apart. The axes are included because whole walls are edge-on there.
VIEW_DIRECTIONS = np.vstack([AXIS_DIRECTIONS, sample_sphere_directions(50)])
# Up directions, for a multi-view scan of a part on a support plane.
HEMISPHERE_AXES = np.vstack([AXIS_DIRECTIONS, sample_sphere_directions(8)])
MODEL_SAMPLE_COUNT = 1000  # Stored in the catalogue for each part.
MODEL_CANDIDATE_COUNT = 4000  # Input to farthest-point sampling.
# Of the diagonal. Points are compared at this offset along their normals, which separates the two sides of a
# thin wall.
NORMAL_OFFSET_FRACTION = 0.025
GRAZING_COSINE = 0.2  # Scanners return no points at a lower incidence cosine.
RAY_OFFSET_FRACTION = 1e-5  # Of the diagonal; prevents self-intersection.
MIN_VISIBLE_SAMPLE_COUNT = 20  # With fewer, the mesh is assumed to be inverted or self-intersecting.
CLOUD_POINT_COUNT = 12_000  # Samples a feature of 2% of the diagonal several times.
SCAN_CANDIDATE_COUNT = 2000  # Input to farthest-point sampling; each needs a normal.
SCAN_SAMPLE_COUNT = 500  # What the last beam search stage uses.
SMOOTHING_SIGMAS = 3.0  # A spacing below this many noise sigmas gives poor normals.


@dataclass(frozen=True, eq=False)
class ModelSamples:
    """Oriented points on a model's exterior, in farthest-point order: every prefix covers it evenly."""

    points: Points
    normals: Points
    visible: Bools  # (n, len(VIEW_DIRECTIONS)), under orthographic projection.
    spacing_mm: float
    size_mm: float  # The model's diagonal.

    @property
    def view_masks(self) -> Bools:
        """The (k, n) masks of the samples in each single view, each hemisphere of views, and lastly all."""
        hemisphere_masks = (HEMISPHERE_AXES @ VIEW_DIRECTIONS.T > GRAZING_COSINE) @ self.visible.T.astype(
            np.float32
        ) > 0
        return np.vstack([self.visible.T, hemisphere_masks, np.ones(len(self.points), bool)])

    @cached_property
    def frames(self) -> Pose:
        """The (k, 4, 4) principal frame of each of `view_masks`."""
        return compute_principal_frames(self.points, self.view_masks)

    def to_arrays(self) -> Arrays:
        """Return the quantised arrays that the catalogue stores."""
        centre = self.points.mean(axis=0)
        return {
            "points": np.round((self.points - centre) / self.size_mm * 2**14).astype(np.int16),
            "normals": np.round(self.normals * 127).astype(np.int8),
            "visible": np.packbits(self.visible, axis=1),
            "measures": np.array([*centre, self.spacing_mm, self.size_mm]),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> ModelSamples:
        """Decode the output of `to_arrays`."""
        *centre, spacing_mm, size_mm = arrays["measures"].tolist()
        normals = arrays["normals"] / np.linalg.norm(arrays["normals"], axis=1, keepdims=True)
        visible = np.unpackbits(arrays["visible"], axis=1).view(bool)
        return cls(arrays["points"] * (size_mm / 2**14) + centre, normals, visible, spacing_mm, size_mm)


@dataclass(frozen=True, eq=False)
class ScanSamples:
    """Oriented samples of one scanned object."""

    points: Points  # In farthest-point order.
    normals: Points
    cloud: Points  # A denser sample in random order, so every prefix is unbiased.
    spacing_mm: float  # Of `cloud`.
    noise_mm: float
    size_mm: float
    support_plane: SupportPlane | None
    scene: Points  # The object's surroundings.
    tree: KdTree  # The k-d tree of `cloud`.
    is_single_view: bool
    is_sign_ambiguous: bool  # The global sign of the normals is ambiguous.

    @cached_property
    def frame(self) -> Pose:
        """The pose from the principal frame of `points` to the scan's frame."""
        return np.asarray(compute_principal_frames(self.points, np.ones((1, len(self.points)), bool))[0])

    def find_points_outside_bounds(self, points: Points, margin_mm: float) -> Bools:
        """Return a mask of the `points` over `margin_mm` outside the principal-axis bounding box."""
        lower, upper = self._principal_bounds
        projections = points @ self.frame[:3, :3]
        return np.asarray(((projections < lower - margin_mm) | (projections > upper + margin_mm)).any(axis=1))

    @cached_property
    def _principal_bounds(self) -> tuple[Floats, Floats]:
        projections = self.frame[:3, :3].T @ self.cloud.T
        return projections.min(axis=1), projections.max(axis=1)

    def estimate_cloud_normals(self, count: int) -> Points:
        """Return outward normals for the first `count` points of `cloud`."""
        return _estimate_oriented_normals(
            self.cloud, count, self.tree, self.spacing_mm, self.noise_mm, self.support_plane
        ).normals

    @cached_property
    def orientation_hypotheses(self) -> tuple[ScanSamples, ...]:
        """These samples and, if the sign of the normals is ambiguous, a copy with reversed normals."""
        return (self, replace(self, normals=-self.normals)) if self.is_sign_ambiguous else (self,)


def sample_model(model: Model, surface: Surface) -> ModelSamples:
    """Return evenly spaced exterior samples of `model`; `surface` is its BVH."""
    candidates = sample_surface(model, MODEL_CANDIDATE_COUNT, np.random.default_rng(0))
    size_mm, normals = model.diagonal_mm, model.normals[candidates.triangles]
    farthest = sample_farthest_points(
        candidates.points + NORMAL_OFFSET_FRACTION * size_mm * normals, MODEL_SAMPLE_COUNT
    )
    points, normals = candidates.points[farthest.order], normals[farthest.order]
    visible = _compute_visibility(surface, points, normals, size_mm)
    # Open or inconsistently wound meshes expose some triangles only from behind.
    is_occluded = ~visible.any(axis=1)
    normals[is_occluded] *= -1
    visible[is_occluded] = _compute_visibility(surface, points[is_occluded], normals[is_occluded], size_mm)
    is_exterior = visible.any(axis=1)
    selection = is_exterior if is_exterior.sum() >= MIN_VISIBLE_SAMPLE_COUNT else slice(None)
    return ModelSamples(
        points[selection], normals[selection], visible[selection], float(farthest.radii[-1]), size_mm
    )


def sample_scanned_object(scanned: ScannedObject) -> ScanSamples:
    """Return evenly spaced samples of `scanned`, with outward normals."""
    cloud = scanned.points[sample_indices(len(scanned.points), CLOUD_POINT_COUNT)]
    cloud = cloud[np.random.default_rng(0).permutation(len(cloud))]
    tree = build_kd_tree(cloud)
    spacing_mm = estimate_spacing(tree)
    candidates = cloud[:SCAN_CANDIDATE_COUNT]
    oriented = _estimate_oriented_normals(
        cloud, len(candidates), tree, spacing_mm, scanned.noise_mm, scanned.support_plane
    )
    size_mm = scanned.size_mm
    order = sample_farthest_points(
        candidates + NORMAL_OFFSET_FRACTION * size_mm * oriented.normals,
        min(SCAN_SAMPLE_COUNT, len(candidates) // 2),
    ).order
    return ScanSamples(
        candidates[order],
        oriented.normals[order],
        cloud,
        spacing_mm,
        scanned.noise_mm,
        size_mm,
        scanned.support_plane,
        scanned.scene,
        tree,
        oriented.is_single_view,
        oriented.is_sign_ambiguous,
    )


def compute_principal_frames(points: Points, subsets: Bools) -> Pose:
    """Return the pose from the principal frame of each of the (k, n) `subsets` of `points` to their frame."""
    origin = points.mean(axis=0)
    offsets = points - origin
    weights = subsets / np.maximum(subsets.sum(axis=1, keepdims=True), 1)
    centres = weights @ offsets
    second_moments: Floats = weights @ (offsets[:, :, None] * offsets[:, None, :]).reshape(-1, 9)
    covariances = second_moments.reshape(-1, 3, 3) - centres[:, :, None] * centres[:, None, :]
    axes = decompose_covariance(covariances).axes.swapaxes(1, 2)
    return make_pose(axes * np.sign(np.linalg.det(axes))[:, None, None], centres + origin)


def _estimate_oriented_normals(
    cloud: Points,
    count: int,
    tree: KdTree,
    spacing_mm: float,
    noise_mm: float,
    support_plane: SupportPlane | None,
) -> OrientedNormals:
    """Return oriented normals for the first `count` points of `cloud`, whose k-d tree is `tree`."""
    oversampling = (SMOOTHING_SIGMAS * noise_mm / spacing_mm) ** 2
    if oversampling > 1:
        tree = build_kd_tree(cloud[: max(int(len(cloud) / oversampling), SCAN_SAMPLE_COUNT)])
    normals = estimate_normals(tree, cloud[:count], noise_mm)
    return orient_normals(
        cloud, cloud[:count], normals, spacing_mm, noise_mm, support_plane.up if support_plane else None
    )


def _compute_visibility(surface: Surface, points: Points, normals: Points, size_mm: float) -> Bools:
    """Return the (n, len(VIEW_DIRECTIONS)) mask of the `points` that face each view unoccluded."""
    visible = normals @ VIEW_DIRECTIONS.T > GRAZING_COSINE
    point_indices, view_indices = np.nonzero(visible)
    ray_origins = points + RAY_OFFSET_FRACTION * size_mm * normals
    visible[point_indices, view_indices] = (
        surface.cast(ray_origins[point_indices], VIEW_DIRECTIONS[view_indices]).triangles < 0
    )
    return visible
