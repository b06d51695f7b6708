"""The pose of a model in a photo, and its prior given the camera, the scale and the stable poses."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from partsight._jit import kernel
from partsight.identification.photos.verification.edge_kernels import (
    DILATION,
    LOG_SCALE,
    PARAMETER_COUNT,
    PERSPECTIVE,
    ROTATION,
    TRANSLATION,
)
from partsight.identification.photos.verification.object_crop import CropWindow
from partsight.imaging.array_types import Floats, PixelBox
from partsight.imaging.render import Camera

# The longer image side over the focal length: 1.2 for a phone, 0.2 for a long lens.
TYPICAL_FIELD_OF_VIEW = 0.6
MAX_ANGULAR_RADIUS = 0.18  # Object radius over distance. A larger value implies a cropped photo.
PERSPECTIVE_SIGMA = 0.55  # Relative to the expected inverse focal length; wide, as the lens is unknown.
MAX_PERSPECTIVE_RATIO = 3.0  # In the same unit: a wide-angle lens.
MIN_PERSPECTIVE_RATIO = 0.05  # Nearly orthographic, with a finite camera distance.
CAMERA_ANGLE_SIGMA = math.radians(4)  # Of a hand-held camera, from vertical or from zero roll.
OBLIQUE_TILT_RANGE = math.radians(70)  # An oblique camera's tilt is taken as uniform over this range.
ARBITRARY_POSE_PROBABILITY = 0.05  # The part is propped up, or the image is rotated.
OVERHEAD_PROBABILITY = 0.4  # That the camera points straight down.
SCALED_OVERHEAD_PROBABILITY = 0.85  # A known scale suggests a fixed overhead camera.
SCALE_SIGMA = 0.012  # Relative error of a given scale.
OUTLINE_SIGMA_PX = 0.3  # Dominates the size error of a small object.
SCALE_DEGREES_OF_FREEDOM = 4.0  # Of Student's t: a given scale occasionally has a large error.
SIZE_COST_FACTOR = 1.4  # Offsets `COST_DISCOUNT`, which a measured size does not need.
DILATION_SIGMA_PX = 0.3  # Outline displacement from the lens.
DILATION_SIGMA_FRACTION = 0.002  # Of the object's radius: displacement from manufacturing tolerance.
MIN_DILATION_SIGMAS = -1.0  # Few effects move an outline inwards.
MAX_DILATION_SIGMAS = 4.0  # Glare moves it outwards.
DUPLICATE_POSE_ANGLE = math.radians(5)  # Closer poses converge to the same optimum.
MAX_ROTATION_STEP = 0.35  # Radians. A larger step changes which edges are visible.
MAX_LOG_SCALE_STEP = 0.2  # A larger step invalidates the correspondences.


@dataclass(frozen=True, slots=True, eq=False)
class ImagePose:
    """The pose and projection of a mesh, in photo pixels."""

    rotation: Floats  # (3, 3) from mesh coordinates to camera coordinates.
    origin: Floats  # (2,) projection of the mesh origin.
    px_per_mm: float  # At the depth of the mesh origin.
    inverse_focal_length: float  # In 1 / px.
    dilation_px: float = 0.0  # The distance of the photo's outline outside the model's.

    def is_near(self, other: ImagePose) -> bool:
        """Return whether `other` is so close in rotation and scale that both converge to one optimum."""
        relative_trace = float(np.vdot(self.rotation, other.rotation))
        rotation_differs = relative_trace < 1 + 2 * math.cos(DUPLICATE_POSE_ANGLE)
        return (
            not rotation_differs
            and abs(math.log(self.px_per_mm / other.px_per_mm)) < DUPLICATE_POSE_ANGLE / 2
        )


@dataclass(frozen=True, slots=True)
class PriorCost:
    """The negative log prior of a pose, split into its pose and size terms."""

    pose_nats: float
    size_nats: float = 0.0
    size_ratio: float = 1.0  # The object's size over the model's, where there is a scale.
    tilt_radians: float = 0.0  # From the nearest stable pose under a camera that looks straight down.


@dataclass(frozen=True, slots=True, eq=False)
class CameraPrior:
    """Prior knowledge of the camera and the scale near one object."""

    principal_point: Floats
    centre: Floats  # Of the object.
    radius_px: float
    expected_inverse_focal_length: float
    scale_plane: Floats | None  # (3,) gives the support plane's px/mm as a dot product with (x, y, 1).
    scale_error: float = 0.0  # The relative error, at the object, of a scale from fiducial markers.

    @classmethod
    def from_box(cls, photo_shape: tuple[int, ...], box: PixelBox, scale_plane: Floats | None) -> CameraPrior:
        """Return the prior for the object in the pixel `box` of a photo of `photo_shape`."""
        low, high = np.reshape(box, (2, 2))
        radius_px = math.dist(low, high) / 2
        inverse_focal_length = min(
            TYPICAL_FIELD_OF_VIEW / max(photo_shape[:2]), MAX_ANGULAR_RADIUS / radius_px
        )
        return cls(
            (np.array(photo_shape[1::-1]) - 1) / 2,
            (low + high) / 2,
            radius_px,
            inverse_focal_length,
            scale_plane,
        )

    def compute_px_per_mm(self, point: Floats | None = None) -> float | None:
        """Return the support plane's scale at the pixel `point` (default: `centre`), or None if unknown."""
        if self.scale_plane is None:
            return None
        x, y = (self.centre if point is None else point).tolist()
        x_slope, y_slope, offset = self.scale_plane.tolist()
        return float(max(x_slope * x + y_slope * y + offset, 1e-9))

    @property
    def dilation_sigma_px(self) -> float:
        return max(DILATION_SIGMA_PX, DILATION_SIGMA_FRACTION * self.radius_px)

    def create_camera(self, pose: ImagePose, window: CropWindow) -> Camera:
        """Return the camera that renders a mesh at `pose` into `window`."""
        matrix = np.eye(4)
        matrix[:3, :3] = pose.rotation
        matrix[:2, 3] = (pose.origin - self.principal_point) / pose.px_per_mm
        (x, y), (width, height) = window.map_from_photo(self.principal_point).tolist(), window.size.tolist()
        distance_mm = 1 / (pose.inverse_focal_length * pose.px_per_mm)
        return Camera(matrix, pose.px_per_mm * window.zoom, (width, height), (x, y), distance_mm)

    def compute_view_rotation(self) -> Floats:
        """Return the (3, 3) rotation from the optical axis to the line of sight to the object."""
        x, y = (self.centre - self.principal_point) * self.expected_inverse_focal_length
        tangent = math.hypot(x, y) + 1e-12
        return np.asarray(cv2.Rodrigues(np.array([-y, x, 0]) * math.atan(tangent) / tangent)[0])

    def apply_step(self, pose: ImagePose, step: Floats, zoom: float) -> ImagePose:
        """Return `pose` updated by the clamped `step`, which was solved in a window of the given `zoom`."""
        step = step * min(1.0, MAX_ROTATION_STEP / max(math.hypot(*step[:TRANSLATION]), 1e-9))
        perspective_ratio = (
            pose.inverse_focal_length + step[PERSPECTIVE] * zoom
        ) / self.expected_inverse_focal_length
        dilation_sigmas = (pose.dilation_px + step[DILATION] / zoom) / self.dilation_sigma_px
        return ImagePose(
            cv2.Rodrigues(step[:TRANSLATION])[0] @ pose.rotation,
            pose.origin + step[TRANSLATION:LOG_SCALE] / zoom,
            pose.px_per_mm * math.exp(_clamp_value(step[LOG_SCALE], -MAX_LOG_SCALE_STEP, MAX_LOG_SCALE_STEP)),
            _clamp_value(perspective_ratio, MIN_PERSPECTIVE_RATIO, MAX_PERSPECTIVE_RATIO)
            * self.expected_inverse_focal_length,
            _clamp_value(dilation_sigmas, MIN_DILATION_SIGMAS, MAX_DILATION_SIGMAS) * self.dilation_sigma_px,
        )

    def evaluate_pose(self, pose: ImagePose, stable_poses: Floats, zoom: float) -> tuple[PriorCost, Floats]:
        """Return the prior cost of `pose` and its linearisation for a window of the given `zoom`.

        The (5, PARAMETER_COUNT + 1) rows are [Jacobian, negative residual], whitened, for inverse focal
        length, dilation, roll, tilt and size.
        """
        rows = np.zeros((5, PARAMETER_COUNT + 1))
        sigma = PERSPECTIVE_SIGMA * self.expected_inverse_focal_length
        rows[0, PERSPECTIVE] = zoom / sigma
        rows[0, -1] = (self.expected_inverse_focal_length - pose.inverse_focal_length) / sigma
        rows[1, DILATION] = 1 / (zoom * self.dilation_sigma_px)
        rows[1, -1] = -pose.dilation_px / self.dilation_sigma_px
        density, support_point_mm, tilt_radians = self._evaluate_rotation(pose, stable_poses, rows[2:4])
        pose_cost = (rows[0, -1] ** 2 + rows[1, -1] ** 2) / 2 - math.log(density)
        if self.scale_plane is None:
            return PriorCost(pose_cost, tilt_radians=tilt_radians), rows
        support_point = support_point_mm * pose.px_per_mm
        depth_ratio = max(1 + pose.inverse_focal_length * support_point[2], 0.1)
        plane_px_per_mm = self.compute_px_per_mm(
            self.principal_point + (pose.origin + support_point[:2] - self.principal_point) / depth_ratio
        )
        assert plane_px_per_mm is not None
        size_ratio = pose.px_per_mm / depth_ratio / plane_px_per_mm
        size_sigma = math.hypot(SCALE_SIGMA, self.scale_error, OUTLINE_SIGMA_PX / self.radius_px)
        squared_error = (math.log(size_ratio) / size_sigma) ** 2 / SCALE_DEGREES_OF_FREEDOM
        rows[4, LOG_SCALE] = 1 / depth_ratio
        rows[4, PERSPECTIVE] = -support_point[2] * zoom / depth_ratio
        rows[4, -1] = -math.log(size_ratio)
        rows[4] /= size_sigma * math.sqrt(1 + squared_error)
        size_cost = SIZE_COST_FACTOR * (SCALE_DEGREES_OF_FREEDOM + 1) / 2 * math.log1p(squared_error)
        return PriorCost(pose_cost, size_cost, size_ratio, tilt_radians), rows

    def compute_up_densities(
        self, up_vectors: Floats, probabilities: Floats, sigma: float = CAMERA_ANGLE_SIGMA
    ) -> tuple[Floats, Floats]:
        """Return the densities of (3, ...) `up_vectors` for an overhead and for an oblique, zero-roll camera.

        Both are relative to a uniform density on the sphere, and weighted by the stable poses'
        `probabilities`. `sigma` is in radians.
        """
        overhead_probability = (
            OVERHEAD_PROBABILITY if self.scale_plane is None else SCALED_OVERHEAD_PROBABILITY
        )
        vectors = np.ascontiguousarray(up_vectors, float).reshape(3, -1, len(probabilities))
        densities = _compute_up_densities(vectors, probabilities.astype(float), sigma, overhead_probability)
        densities = densities.reshape(2, *up_vectors.shape[1:])
        return densities[0], densities[1]

    def _evaluate_rotation(
        self, pose: ImagePose, stable_poses: Floats, rows: Floats
    ) -> tuple[float, Floats, float]:
        """Return the rotation's prior density, the support point below the mesh origin in mm, and the tilt.

        The roll and tilt constraints are written to the two `rows`.
        """
        up_vectors = pose.rotation @ stable_poses[:, :3].T
        overhead, oblique = self.compute_up_densities(up_vectors, stable_poses[:, 3])
        densities = overhead + oblique
        best = int(densities.argmax())
        x, y, z = up_vectors[:, best].tolist()
        precision = 1 / (densities.item(best) + ARBITRARY_POSE_PROBABILITY) / CAMERA_ANGLE_SIGMA**2
        roll_weight = math.sqrt(densities.item(best) * precision)
        tilt_weight = math.sqrt(overhead.item(best) * precision)
        rows[0, ROTATION + 1] = roll_weight * z
        rows[0, ROTATION + 2] = -roll_weight * y
        rows[0, -1] = -roll_weight * x
        rows[1, ROTATION] = -tilt_weight * z
        rows[1, ROTATION + 2] = tilt_weight * x
        rows[1, -1] = -tilt_weight * y
        if densities[best] < ARBITRARY_POSE_PROBABILITY:
            best = int((up_vectors[2] * np.sqrt(stable_poses[:, 3])).argmin())
        support_point_mm = -up_vectors[:, best] * stable_poses[best, 4]
        tilt_radians = math.acos(_clamp_value(-up_vectors[2].min(), -1, 1))
        return ARBITRARY_POSE_PROBABILITY + float(densities.sum()), support_point_mm, tilt_radians


@kernel(fastmath=True)
def _compute_up_densities(
    up_vectors: Floats, probabilities: Floats, sigma: float, overhead_probability: float
) -> Floats:
    """Return the (2, n, k) densities of `CameraPrior.compute_up_densities` for (3, n, k) `up_vectors`."""
    densities = np.zeros((2, up_vectors.shape[1], len(probabilities)))
    overhead_peak = 2 * overhead_probability / sigma**2
    oblique_area = math.sqrt(2 * math.pi) * sigma * OBLIQUE_TILT_RANGE
    oblique_peak = 4 * math.pi * (1 - overhead_probability) / oblique_area
    for row in range(up_vectors.shape[1]):
        for pose in range(len(probabilities)):
            x, y, z = up_vectors[0, row, pose], up_vectors[1, row, pose], up_vectors[2, row, pose]
            if z < 0:
                upright = probabilities[pose] * math.exp(x * x / (-2 * sigma**2))
                densities[0, row, pose] = upright * math.exp(y * y / (-2 * sigma**2)) * overhead_peak
                densities[1, row, pose] = upright * oblique_peak if y < 0 else 0.0
    return densities


def _clamp_value(value: float, low: float, high: float) -> float:
    return float(min(max(value, low), high))
