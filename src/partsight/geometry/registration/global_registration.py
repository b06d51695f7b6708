"""Global registration: pose hypotheses from point pair features and principal axes, pruned by beam search."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points, Pose
from partsight.geometry.point_cloud.support_plane import SupportPlane
from partsight.geometry.pose import (
    apply_pose,
    convert_twist_to_pose,
    invert_pose,
    make_pose,
    make_rotation_pose,
)
from partsight.geometry.registration.grid_icp import compute_icp_steps, fill_nearest_sample_grid
from partsight.geometry.registration.point_pair_table import MODEL_PAIR_POINT_COUNT, PointPairTable
from partsight.geometry.registration.samples import NORMAL_OFFSET_FRACTION, ModelSamples, ScanSamples

CELLS_PER_DIAGONAL = 44  # Grid resolution; the grid's size grows with its cube.
MARGIN_CELLS = 3  # Keeps each sample's 3 x 3 x 3 neighbourhood inside the grid.
DISC_RADIUS_SPACINGS = 0.9  # Discs of this radius nearly cover the surface.
AXIS_FLIPS = make_pose([np.diag(signs) for signs in ((1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1))])
COARSE_ROTATION_COUNT = 12  # About a principal axis, in case the other two have similar variances.
# At 5 degree steps, a hole near the perimeter still overlaps its true position.
FINE_ROTATION_COUNT = 72
MIN_SIMILAR_SIGMA_RATIO = 0.85  # Above this ratio, two principal axes are treated as ambiguous.
DUPLICATE_POSE_CELLS = 0.7  # RMS landmark displacement; below the grid's resolution.
# Offset along the normals, so that rotations of a thin rod about its axis are distinct.
LANDMARK_CELLS = 5.0
# The scale and the maximum of the cost of not resting on the support plane.
SUPPORT_DISTANCE_CELLS, SUPPORT_DISTANCE_COST = 4.0, 0.1


@dataclass(frozen=True, slots=True)
class BeamStage:
    """One stage of the beam search over poses."""

    beam_width: int
    point_count: int
    scales_cells: tuple[float, ...]  # The robust scale of each ICP step.


@dataclass(frozen=True, slots=True)
class PoseSearchSchedule:
    """The work budget of a pose search."""

    reference_point_count: int
    stages: tuple[BeamStage, ...]


FAST_SCHEDULE = PoseSearchSchedule(
    12, (BeamStage(400, 24, (3,)), BeamStage(60, 48, (3, 2, 1.5)), BeamStage(8, 150, (1.5, 1, 0.7, 0.5)))
)
THOROUGH_SCHEDULE = PoseSearchSchedule(
    60,
    (
        BeamStage(600, 60, (4, 3, 2)),
        BeamStage(150, 150, (2, 1.5, 1, 1)),
        BeamStage(40, 500, (1, 1, 0.7, 0.5, 0.5)),
    ),
)
SYMMETRY_STAGES = (BeamStage(300, 120, (2, 1, 0.7)),)


@dataclass(frozen=True, slots=True, eq=False)
class RegistrationHypotheses:
    """Distinct (k, 4, 4) poses from scan to CAD, by ascending cost."""

    scan_samples: ScanSamples  # With the normal orientation that these poses assume.
    poses: Pose
    costs: Floats  # From 0 if every point lies on the model to 1 if none does.


class GlobalRegistration:
    """The nearest-sample grid and the point pair feature table of one model."""

    def __init__(self, model_samples: ModelSamples) -> None:
        self.model_samples = model_samples
        self._cell_mm = model_samples.size_mm / CELLS_PER_DIAGONAL
        offset_points = (
            model_samples.points + NORMAL_OFFSET_FRACTION * model_samples.size_mm * model_samples.normals
        )
        self._grid_centre = (offset_points.min(axis=0) + offset_points.max(axis=0)) / 2
        shape = (np.ptp(offset_points, axis=0) / self._cell_mm).astype(int) + 2 * MARGIN_CELLS
        self._nearest_sample_grid = np.zeros(shape, np.int16)
        cells = (offset_points - self._grid_centre) / self._cell_mm + shape / 2
        fill_nearest_sample_grid(cells, np.full(shape, np.inf, np.float32), self._nearest_sample_grid)
        self._oriented_points = np.hstack(
            [(model_samples.points - self._grid_centre) / self._cell_mm, model_samples.normals]
        )

    def search_poses(self, scan_samples: ScanSamples, schedule: PoseSearchSchedule) -> RegistrationHypotheses:
        """Return the pose hypotheses of `scan_samples` that survive the stages of `schedule`."""
        initial_poses = np.concatenate(
            [
                self._propose_from_votes(scan_samples, schedule.reference_point_count),
                self._propose_from_principal_axes(scan_samples),
            ]
        )
        return self._run_beam_search(scan_samples, initial_poses, schedule.stages)

    def find_near_symmetric_poses(self, scan_samples: ScanSamples, pose: Pose, cost_margin: float) -> Pose:
        """Return rotations of `pose` about the model's principal axes within `cost_margin` of the best."""
        hypotheses = self._run_beam_search(scan_samples, self.list_near_symmetries() @ pose, SYMMETRY_STAGES)
        return np.asarray(hypotheses.poses[hypotheses.costs <= hypotheses.costs[0] + cost_margin])

    def list_near_symmetries(self) -> Pose:
        """Return the (k, 4, 4) rotations of the model that may nearly map it onto itself."""
        frame = self.model_samples.frames[-1]
        sigmas = apply_pose(invert_pose(frame), self.model_samples.points).std(axis=0)
        rotations = [AXIS_FLIPS]
        rotations += [
            _create_axial_rotations(axis, FINE_ROTATION_COUNT)
            for axis in (0, 2)
            if _are_sigmas_similar(*np.delete(sigmas, axis))
        ]
        return np.asarray(frame @ np.concatenate(rotations) @ invert_pose(frame))

    def refine_poses(
        self,
        points: Points,
        normals: Points,
        poses: Pose,
        stages: tuple[BeamStage, ...],
        support_plane: SupportPlane | None = None,
    ) -> tuple[Pose, Floats]:
        """Refine the (k, 4, 4) `poses` of oriented (n, 3) `points` by grid ICP and beam search.

        Return the distinct poses that survive `stages` and their costs, ascending. With `support_plane`, a
        model that does not rest on it costs more.
        """
        centre = points.mean(axis=0)
        scan_points = np.hstack([(points - centre) / self._cell_mm, normals])
        landmarks = scan_points[:4, :3] + LANDMARK_CELLS * scan_points[:4, 3:]
        poses = make_pose(poses[:, :3, :3], (apply_pose(poses, centre) - self._grid_centre) / self._cell_mm)
        grid_arguments = (
            self._oriented_points,
            self._nearest_sample_grid,
            NORMAL_OFFSET_FRACTION * CELLS_PER_DIAGONAL,
            DISC_RADIUS_SPACINGS * self.model_samples.spacing_mm / self._cell_mm,
        )
        for stage in stages:
            poses = poses[: stage.beam_width]
            costs, steps = np.empty(len(poses)), np.empty((len(poses), 6))
            for scale in stage.scales_cells:
                compute_icp_steps(
                    poses, scan_points[: stage.point_count], *grid_arguments, float(scale), costs, steps
                )
                poses = convert_twist_to_pose(steps) @ poses
            if support_plane:
                costs += self._compute_support_costs(support_plane, centre, poses)
            order = np.argsort(costs, kind="stable")
            order = order[_select_distinct_poses(poses[order], landmarks, DUPLICATE_POSE_CELLS)]
            poses, costs = poses[order], costs[order]
        rotations = poses[:, :3, :3]
        translations = poses[:, :3, 3] * self._cell_mm + self._grid_centre - rotations @ centre
        return make_pose(rotations, translations), costs

    def _run_beam_search(
        self, scan_samples: ScanSamples, poses: Pose, stages: tuple[BeamStage, ...]
    ) -> RegistrationHypotheses:
        """Return the hypotheses that `refine_poses` leaves of the (k, 4, 4) `poses` of `scan_samples`."""
        return RegistrationHypotheses(
            scan_samples,
            *self.refine_poses(
                scan_samples.points, scan_samples.normals, poses, stages, scan_samples.support_plane
            ),
        )

    def _compute_support_costs(self, support_plane: SupportPlane, centre: Floats, poses: Pose) -> Floats:
        """Return the cost of the model's distance from `support_plane`; `poses` are in cells of the grid."""
        plane_normals = poses[:, :3, :3] @ support_plane.up
        min_heights = (plane_normals @ self._oriented_points[:MODEL_PAIR_POINT_COUNT, :3].T).min(axis=1) - (
            plane_normals * poses[:, :3, 3]
        ).sum(axis=1)
        support_distances = min_heights + support_plane.compute_heights(centre) / self._cell_mm
        return np.asarray(
            SUPPORT_DISTANCE_COST * np.clip(np.abs(support_distances) / SUPPORT_DISTANCE_CELLS - 0.25, 0, 1)
        )

    def _propose_from_principal_axes(self, scan_samples: ScanSamples) -> Pose:
        """Return poses that map the scan's principal frame to each view's, which suits plates and rods."""
        frames = self.model_samples.frames
        flipped_frames = frames[:, None] @ AXIS_FLIPS
        axial_rotations = frames[-1] @ np.concatenate(
            [
                _create_axial_rotations(0, COARSE_ROTATION_COUNT),
                _create_axial_rotations(2, COARSE_ROTATION_COUNT),
            ]
        )
        return np.asarray(
            np.concatenate([flipped_frames.reshape(-1, 4, 4), axial_rotations])
            @ invert_pose(scan_samples.frame)
        )

    def _propose_from_votes(self, scan_samples: ScanSamples, reference_point_count: int) -> Pose:
        """Return the pose with the most votes for each of the first `reference_point_count` scan samples."""
        poses, _ = self._pair_table.propose_poses(
            scan_samples.points, scan_samples.normals, reference_point_count
        )
        return np.asarray(poses[0])

    @cached_property
    def _pair_table(self) -> PointPairTable:
        return PointPairTable([self.model_samples])


def _select_distinct_poses(poses: Pose, landmarks: Points, tolerance: float) -> Ints:
    """Return the indices of the `poses` with no earlier one within `tolerance`, as RMS over `landmarks`."""
    positions = apply_pose(poses, landmarks).reshape(len(poses), -1).astype(np.float32)
    squared_norms = np.square(positions).sum(axis=1)
    is_duplicate = (
        squared_norms[:, None] + squared_norms - 2 * positions @ positions.T < len(landmarks) * tolerance**2
    )
    return np.flatnonzero(is_duplicate.argmax(axis=1) >= np.arange(len(poses)))


def _are_sigmas_similar(larger_sigma: float, smaller_sigma: float) -> bool:
    return smaller_sigma > MIN_SIMILAR_SIGMA_RATIO * larger_sigma


@cache
def _create_axial_rotations(axis: int, count: int) -> Pose:
    """Return `count` evenly spaced rotations about `axis` (0 or 2), then the same with the axis flipped."""
    axial_rotations = make_rotation_pose(np.outer(np.arange(count) * 2 * np.pi / count, np.eye(3)[axis]))
    return np.concatenate([axial_rotations, axial_rotations @ AXIS_FLIPS[2]])
