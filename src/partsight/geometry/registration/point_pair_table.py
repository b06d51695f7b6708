"""A point pair feature table that one or more models of similar size share."""

from collections.abc import Sequence

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points, Pose
from partsight.geometry.pose import build_frame_along, make_pose, make_rotation_pose
from partsight.geometry.registration import point_pair_features as pair_features
from partsight.geometry.registration.samples import ModelSamples

MODEL_PAIR_POINT_COUNT = 220  # Model samples that are paired with each other.
SCAN_PAIR_POINT_COUNT = 160  # Scan samples that are paired with each reference point.
# More frequent features, such as coplanar pairs, are not discriminative.
MAX_FEATURE_OCCURRENCES = 300


class PointPairTable:
    """The pair features of `models`, quantised at the size of the largest, so a scan's pairs vote for all."""

    def __init__(self, models: Sequence[ModelSamples]) -> None:
        self._size_mm = max(model.size_mm for model in models)
        point_count = min(MODEL_PAIR_POINT_COUNT, max(len(model.points) for model in models))
        self._points = np.zeros((len(models), point_count, 3))
        self._frames = np.tile(np.eye(3), (len(models), point_count, 1, 1))
        # A model with fewer samples is padded with the key of out-of-range pairs, which never vote.
        keys = np.full((len(models), point_count, point_count), pair_features.FEATURE_KEY_COUNT, np.int32)
        angle_bins = np.zeros_like(keys)
        for index, model in enumerate(models):
            points, normals = model.points[:point_count], model.normals[:point_count]
            count, frames = len(points), build_frame_along(normals)
            self._points[index, :count], self._frames[index, :count] = points, frames
            keys[index, :count, :count], angle_bins[index, :count, :count] = self._compute_features(
                frames, points, normals
            )
        self._bucket_starts = np.zeros(pair_features.FEATURE_KEY_COUNT + 3, np.int32)
        self._entries = np.empty(keys.size, np.int32)
        pair_features.build_feature_table(
            keys.reshape(-1, point_count),
            angle_bins.reshape(-1, point_count),
            self._bucket_starts,
            self._entries,
        )

    def propose_poses(self, points: Points, normals: Points, reference_count: int) -> tuple[Pose, Floats]:
        """Return each model's best pose for each of the first `reference_count` oriented (n, 3) `points`.

        The results are (models, references, 4, 4) poses from scan to CAD, and the votes for each.
        """
        model_count, point_count, _ = self._points.shape
        frames = build_frame_along(normals[:reference_count])
        keys, angle_bins = self._compute_features(
            frames, points[:SCAN_PAIR_POINT_COUNT], normals[:SCAN_PAIR_POINT_COUNT]
        )
        votes = np.zeros((len(frames), model_count * point_count * pair_features.ANGLE_BIN_COUNT), np.float32)
        pair_features.accumulate_votes(
            keys, angle_bins, self._bucket_starts, self._entries, MAX_FEATURE_OCCURRENCES * model_count, votes
        )
        model_votes = votes.reshape(len(frames), model_count, -1)
        peaks = model_votes.argmax(axis=2, keepdims=True)
        sample_indices, angle_bins = np.divmod(peaks[..., 0].T, pair_features.ANGLE_BIN_COUNT)
        samples = np.arange(model_count)[:, None], sample_indices
        axial_rotations = make_rotation_pose(
            angle_bins[..., None] * (0, 0, 2 * np.pi / pair_features.ANGLE_BIN_COUNT)
        )[..., :3, :3]
        rotations = self._frames[samples].swapaxes(-1, -2) @ axial_rotations @ frames
        translations = self._points[samples] - np.einsum("mkij,kj->mki", rotations, points[: len(frames)])
        return make_pose(rotations, translations), np.take_along_axis(model_votes, peaks, axis=2)[..., 0].T

    def _compute_features(self, frames: Floats, points: Points, normals: Points) -> tuple[Ints, Ints]:
        """Return the (k, n) feature keys and angle bins of n `points` in the `frames` of the first k."""
        scaled_points = (points - points[0]) * (pair_features.DISTANCE_BIN_COUNT / self._size_mm)
        keys, angle_bins = np.empty((2, len(frames), len(points)), np.int32)
        pair_features.compute_pair_features(
            frames, scaled_points.T.copy(), normals.T.copy(), keys, angle_bins
        )
        return keys, angle_bins
