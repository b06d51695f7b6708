"""The search of a pile: propose poses for unexplained segments, verify them, select a set, and repeat."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

import numpy as np

from partsight._threads import map_in_threads
from partsight.geometry.arrays import Bools, Ints
from partsight.geometry.point_cloud.sampling import build_kd_tree, estimate_noise, estimate_spacing
from partsight.geometry.point_cloud.support_plane import MIN_NOISE_SPACINGS
from partsight.geometry.scan import Scan
from partsight.identification.decision import get_status
from partsight.identification.scans.piles.background import find_background
from partsight.identification.scans.piles.proposals import ProposalIndex, propose_symmetric_poses
from partsight.identification.scans.piles.range_image import RangeImage, build_range_image
from partsight.identification.scans.piles.segments import MIN_SEGMENT_PIXEL_COUNT, RangeSegmenter
from partsight.identification.scans.piles.selection import Instance, select_instances
from partsight.identification.scans.piles.verification import VerifiedPose, verify_proposal

SEGMENTS_PER_ROUND = 6  # Large segments go first, since their parts also explain many small ones.
MAX_ROUND_COUNT = 12  # With the above, enough for about 50 visible parts.
MAX_FAILED_ROUND_COUNT = 2  # Consecutive rounds that explain nothing more end the search.
PROPOSED_PART_COUNT = 40  # For each segment, by votes.
MAX_VERIFIED_COUNT = 5  # For each segment, by coarse score.
MAX_EXACT_VIOLATION_FRACTION = 0.004  # Above this, a near symmetry of the pose may fit better.
MIN_RETRY_PROBABILITY = 0.2  # No other pose redeems a less probable part.
MAX_POSES_PER_PART = 2  # Leaves room for other parts among those that are verified.
MIN_SCORE_RATIO = 0.6  # Of a proposal's coarse score to the segment's best, for it to be verified.
# A segment that overlaps a searched one by this much, as intersection over union, would give the same poses.
MAX_REPEATED_OVERLAP = 0.85


@dataclass(frozen=True, slots=True, eq=False)
class Pile:
    """A scan's foreground, as a range image."""

    image: RangeImage
    is_foreground: Bools  # Of each scan point.

    @classmethod
    def from_scan(cls, scan: Scan) -> Pile | None:
        """Return the pile in `scan`, or None if there is only background."""
        tree = build_kd_tree(scan.points)
        spacing_mm = estimate_spacing(tree)
        noise_mm = max(estimate_noise(tree), MIN_NOISE_SPACINGS * spacing_mm)
        background = find_background(scan.points, noise_mm)
        is_foreground = background.find_foreground(scan.points)
        if is_foreground.sum() < MIN_SEGMENT_PIXEL_COUNT or spacing_mm == 0:
            return None
        up = background.floor.up if background.floor else None
        return cls(build_range_image(scan.points, is_foreground, spacing_mm, noise_mm, up), is_foreground)


class PileSearch:
    """The search of the range image `image` for the parts of `index`."""

    def __init__(self, image: RangeImage, index: ProposalIndex) -> None:
        self._image, self._index = image, index
        self._segmenters = RangeSegmenter(image), RangeSegmenter(image, smooth=True)
        self._links = self._segmenters[0].links, self._segmenters[1].inner_links
        self._searched: list[Ints] = []
        self._poses: list[VerifiedPose] = []

    def find_instances(self) -> list[Instance]:
        """Return the instances that explain the image, including improbable ones."""
        instances: list[Instance] = []
        is_unexplained, failed_round_count = self._image.is_foreground, 0
        for round_index in range(MAX_ROUND_COUNT):
            # Smooth patches split parts too, so they wait until whole segments have been tried.
            segmenters = self._segmenters[: 1 if round_index == 0 else None]
            segments = [
                (segmenter, pixels)
                for segmenter in segmenters
                for pixels in segmenter.find_segments(is_unexplained)
            ]
            if not self._search_segments(segments, SEGMENTS_PER_ROUND):
                break
            instances, previous_count = self._select_instances(), is_unexplained.sum()
            is_unexplained = self._find_unexplained(instances)
            is_progress = is_unexplained.sum() < previous_count - MIN_SEGMENT_PIXEL_COUNT
            failed_round_count = 0 if is_progress else failed_round_count + 1
            if failed_round_count == MAX_FAILED_ROUND_COUNT:
                break
        probable = [instance.best for instance in instances if get_status(instance.candidates) != "unknown"]
        # An instance's own pixels are its best segment, on which a similar part gets its chance.
        self._search_segments([(self._segmenters[0], pose.inliers) for pose in probable], len(probable))
        inexact = [
            instance.best
            for instance in instances
            if instance.best.violation_count > MAX_EXACT_VIOLATION_FRACTION * len(instance.best.inliers)
            and instance.candidates[0].probability > MIN_RETRY_PROBABILITY
        ]
        self._poses += chain.from_iterable(map_in_threads(self._search_symmetries, inexact))
        return self._select_instances()

    def _search_symmetries(self, verified: VerifiedPose) -> list[VerifiedPose]:
        """Return the best near symmetries of `verified`, verified in turn."""
        segment = self._segmenters[0].sample_segment(verified.inliers)
        proposals = propose_symmetric_poses(verified.template, verified.pose, segment, self._image)
        poses = (
            verify_proposal(proposal, self._image, *self._links)
            for proposal in proposals[:MAX_POSES_PER_PART]
        )
        return [pose for pose in poses if pose]

    def _search_segments(self, segments: list[tuple[RangeSegmenter, Ints]], max_count: int) -> bool:
        """Verify poses for the `max_count` largest new `segments`; return whether there were any."""
        new_segments: list[tuple[RangeSegmenter, Ints]] = []
        for segmenter, pixels in sorted(segments, key=lambda segment: -len(segment[1])):
            if len(new_segments) < max_count and not any(
                _is_repeated(pixels, other) for other in self._searched
            ):
                self._searched.append(pixels)
                new_segments.append((segmenter, pixels))
        self._poses += chain.from_iterable(
            map_in_threads(lambda segment: self._search_segment(*segment), new_segments)
        )
        return bool(new_segments)

    def _search_segment(self, segmenter: RangeSegmenter, pixels: Ints) -> list[VerifiedPose]:
        """Return the verified poses of the best proposals for the segment at the flat indices `pixels`."""
        proposals = self._index.propose_poses(
            segmenter.sample_segment(pixels), self._image, PROPOSED_PART_COUNT
        )
        counts: Counter[str] = Counter()
        poses = []
        for proposal in proposals:
            if (
                proposal.score <= max(MIN_SCORE_RATIO * proposals[0].score, 0)
                or counts.total() == MAX_VERIFIED_COUNT
            ):
                break
            if counts[proposal.template.name] < MAX_POSES_PER_PART:
                counts[proposal.template.name] += 1
                poses.append(verify_proposal(proposal, self._image, *self._links))
        return [pose for pose in poses if pose]

    def _select_instances(self) -> list[Instance]:
        return select_instances(self._poses, self._image.depth.size, self._image.noise_mm)

    def _find_unexplained(self, instances: list[Instance]) -> Bools:
        """Return the mask of the foreground pixels that no probable one of `instances` explains."""
        is_unexplained = self._image.is_foreground.copy()
        for instance in instances:
            if get_status(instance.candidates) != "unknown":
                is_unexplained.flat[instance.best.inliers] = False
        return is_unexplained


def _is_repeated(pixels: Ints, other: Ints) -> bool:
    """Return whether the sorted flat indices `pixels` and `other` are nearly the same segment."""
    smaller_count, larger_count = sorted((len(pixels), len(other)))
    if smaller_count < MAX_REPEATED_OVERLAP * larger_count:
        return False
    shared_count = len(np.intersect1d(pixels, other, assume_unique=True))
    return shared_count > MAX_REPEATED_OVERLAP * (smaller_count + larger_count - shared_count)
