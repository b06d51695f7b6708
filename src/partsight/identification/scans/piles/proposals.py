"""Pose hypotheses for a segment, from point pair votes shared across parts, ranked in the range image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from partsight.geometry.arrays import Floats, Pose
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.pose import apply_pose, invert_pose, rotate_vectors
from partsight.geometry.registration.global_registration import SYMMETRY_STAGES, BeamStage, GlobalRegistration
from partsight.geometry.registration.point_pair_table import PointPairTable
from partsight.geometry.registration.samples import ModelSamples
from partsight.identification.catalogue_view import CatalogueView
from partsight.identification.scans.piles.range_image import RangeImage
from partsight.identification.scans.piles.segments import SegmentSamples
from partsight.identification.scans.records import SAMPLE_RECORD_KIND

SIZE_CLASS_RATIO = 1.5  # Parts within this ratio of sizes share a table and its quantisation.
MIN_SIZE_RATIO = 0.4  # Of a part's size to the segment's; a smaller part has too few of its samples.
MAX_SIZE_RATIO = 7.0  # A segment that is this much smaller than a part spans under three distance bins.
REFERENCE_COUNT = 32  # Of a segment's samples, each of which gives one pose for each part.
STAGES = (BeamStage(REFERENCE_COUNT, 40, (3, 2)), BeamStage(10, 160, (2, 1.2, 0.8, 0.6)))
TOP_VOTE_COUNT = 4  # Of the references; the others may lie on a neighbouring part.
RANKED_POSE_COUNT = 4  # Of each part, after ICP.
RANKING_SAMPLE_COUNT = 300  # Of a model's samples.
RANKING_TOLERANCE_FRACTION = 0.012  # Of a part's size: the error that ICP on the grid leaves.
MAX_TANGENT_OFFSET_TOLERANCES = 4.0  # Along the ray, between a sample and the scan point that supports it.
RANKING_VIOLATION_WEIGHT = 2.0  # Of a sample in free space, relative to a supported one.


class PartTemplate:
    """The samples of the part `name`, and its mesh and distance queries, which load on first use."""

    def __init__(self, name: str, library: CatalogueView) -> None:
        self.name, self._library = name, library
        self.samples = ModelSamples.from_arrays(library.get_record(name, SAMPLE_RECORD_KIND))

    @cached_property
    def registration(self) -> GlobalRegistration:
        return GlobalRegistration(self.samples)

    @cached_property
    def model(self) -> Model:
        return self._library.get_model(self.name)

    @cached_property
    def surface(self) -> Surface:
        return Surface(self.model.vertices, self.model.triangles)


@dataclass(frozen=True, slots=True, eq=False)
class PoseProposal:
    """A coarse pose of a part, from scan to CAD."""

    template: PartTemplate
    pose: Pose
    segment: SegmentSamples
    score: float  # The supported area less the weighted area in free space, in square millimetres.


class ProposalIndex:
    """The point pair tables of `templates`, one for each size class."""

    def __init__(self, templates: Sequence[PartTemplate]) -> None:
        classes = defaultdict(list)
        for template in templates:
            classes[int(np.log(template.samples.size_mm) // np.log(SIZE_CLASS_RATIO))].append(template)
        self._tables = [
            (members, PointPairTable([member.samples for member in members])) for members in classes.values()
        ]

    def propose_poses(
        self, segment: SegmentSamples, image: RangeImage, part_count: int
    ) -> list[PoseProposal]:
        """Return poses for `segment` of the `part_count` parts with the most votes, best in `image` first."""
        votes_by_part: list[tuple[float, PartTemplate, Pose]] = []
        for templates, table in self._tables:
            if MIN_SIZE_RATIO < templates[0].samples.size_mm / segment.size_mm < MAX_SIZE_RATIO:
                poses, votes = table.propose_poses(segment.points, segment.normals, REFERENCE_COUNT)
                # Vote counts depend on a table's size and quantisation, so each is relative to its own table.
                strengths = np.sort(votes, axis=1)[:, -TOP_VOTE_COUNT:].mean(axis=1)
                votes_by_part += zip(strengths * np.sqrt(len(templates)), templates, poses, strict=True)
        proposals = []
        for _, template, poses in sorted(votes_by_part, key=lambda votes: -votes[0])[:part_count]:
            refined, _ = template.registration.refine_poses(segment.points, segment.normals, poses, STAGES)
            refined = refined[:RANKED_POSE_COUNT]
            scores = _score_poses(template.samples, refined, image, RANKING_SAMPLE_COUNT)
            proposals += [
                PoseProposal(template, pose, segment, score)
                for pose, score in zip(refined, scores.tolist(), strict=True)
            ]
        return sorted(proposals, key=lambda proposal: -proposal.score)


def propose_symmetric_poses(
    template: PartTemplate, pose: Pose, segment: SegmentSamples, image: RangeImage
) -> list[PoseProposal]:
    """Return the near symmetries of `template` at `pose`, best in `image` first."""
    poses: Pose = template.registration.list_near_symmetries() @ pose
    poses, _ = template.registration.refine_poses(segment.points, segment.normals, poses, SYMMETRY_STAGES)
    scores = _score_poses(template.samples, poses, image, len(template.samples.points))
    return [PoseProposal(template, poses[index], segment, scores[index]) for index in np.argsort(-scores)]


def _score_poses(samples: ModelSamples, poses: Pose, image: RangeImage, sample_count: int) -> Floats:
    """Return for each of the (k, 4, 4) `poses` the area of `samples` in `image`, less violations."""
    to_scan = invert_pose(poses)
    points = apply_pose(to_scan, samples.points[:sample_count]).reshape(-1, 3)
    normals = rotate_vectors(to_scan, samples.normals[:sample_count]).reshape(-1, 3)
    pixels, depths = image.find_pixels(points)
    tolerance_mm = RANKING_TOLERANCE_FRACTION * samples.size_mm + 2 * image.noise_mm
    heights = np.einsum("ij,ij->i", image.points.reshape(-1, 3)[pixels] - points, normals)
    is_supported = (
        image.is_foreground.ravel()[pixels]
        & (np.abs(heights) < tolerance_mm)
        & (np.abs(image.depth.ravel()[pixels] - depths) < MAX_TANGENT_OFFSET_TOLERANCES * tolerance_mm)
    )
    nearest_depths = image.nearest_depth.ravel()[pixels]
    is_violation = (depths < nearest_depths - 2 * tolerance_mm) & np.isfinite(nearest_depths)
    cosines = normals @ image.view_direction
    scores = is_supported * cosines.clip(0) - RANKING_VIOLATION_WEIGHT * is_violation * np.abs(cosines)
    sample_area_mm2 = samples.spacing_mm**2 * len(samples.points) / (len(points) / len(poses))
    return np.asarray(scores.reshape(len(poses), -1).sum(axis=1) * sample_area_mm2)
