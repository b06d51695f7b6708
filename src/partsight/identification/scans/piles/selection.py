"""Selection of the consistent set of verified poses that best explains a range image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from partsight.geometry.arrays import Bools, Floats
from partsight.identification.decision import get_status, rank_candidates
from partsight.identification.identity import PartCandidate
from partsight.identification.scans.piles.verification import VerifiedPose

# The cost of a pixel, relative to the gain of an inlier.
VIOLATION_COST = 5.0  # A correct pose has almost none.
MISSING_COST = 0.3  # Dark and specular surfaces drop out.
OVERHANG_COST = 2.0  # Each stands for more surface beyond the strip that is examined.
MAX_SHARED_FRACTION = 0.2  # Of a pose's inliers; coplanar neighbours share some.
MIN_ALTERNATIVE_OVERLAP = 0.5  # Of an instance's inliers, which a pose must explain to be its alternative.
# An alternative loses one unit of log odds for this loss of score: pixels, plus a fraction of the inliers.
LOG_ODDS_PIXELS, LOG_ODDS_FRACTION = 5.0, 0.003
OUTLINE_RATIO = 4.0  # Of a square's outline to the root of its area.
MAX_INFORMATIVE_COUNT = 2000  # More inliers on the same shape add no evidence.
MIN_DROPOUT_FRACTION = 0.05  # Sensors lose this much of a correct part.
MIN_MISFIT_FRACTION = 0.003  # Keeps the logarithm of a perfect fit finite.
# A smaller view of a part may be shared by parts that were never proposed, so it is at best ambiguous.
MIN_CERTAIN_VISIBILITY, MAX_UNCERTAIN_LOG_ODDS = 0.25, 1.0
VARIANT_LOG_ODDS = 0.2  # A part with a defect is about as likely a variant that the catalogue lacks.
# Of `compute_features`, with the intercept last, from `python -m benchmarks.piles --fit --cases 40`.
WEIGHTS = np.array([-0.71, -0.82, 0.13, -6.66, -1.05, 0.94, -5.62, -8.54])


@dataclass(frozen=True, slots=True, eq=False)
class Instance:
    """One object of a pile, with its best pose and the parts that it may be."""

    best: VerifiedPose
    candidates: tuple[PartCandidate, ...]
    features: Floats  # From `compute_features`, for fitting `WEIGHTS`.
    may_be_variant: bool  # It would be identified but for `best.defect`.


def select_instances(poses: Sequence[VerifiedPose], pixel_count: int, noise_mm: float) -> list[Instance]:
    """Return the instances that explain the most of an image of `pixel_count` pixels, among `poses`.

    Selection is greedy. It runs twice, because a pose is not charged for overhang that another explains.
    """
    is_explained = np.zeros(pixel_count, bool)
    for _ in range(2):
        scores = np.array([_compute_score(pose, is_explained) for pose in poses])
        selected, is_claimed = [], np.zeros(pixel_count, bool)
        for index in np.argsort(-scores, kind="stable"):
            inliers = poses[index].inliers
            if scores[index] > 0 and is_claimed[inliers].mean() < MAX_SHARED_FRACTION:
                selected.append(index)
                is_claimed[inliers] = True
        is_explained = np.zeros(pixel_count, bool)
        for index in selected:
            if WEIGHTS @ compute_features(poses[index], is_claimed, noise_mm) > 0:
                is_explained[poses[index].inliers] = True
    return [_rank_parts(poses[index], poses, is_explained, noise_mm) for index in selected]


def compute_features(pose: VerifiedPose, is_explained: Bools, noise_mm: float) -> Floats:
    """Return the evidence on whether `pose` is correct; overhang in the mask `is_explained` is excused."""
    inlier_count = len(pose.inliers)
    outline_length = OUTLINE_RATIO * np.sqrt(inlier_count)
    return np.array(
        [
            np.log(MIN_MISFIT_FRACTION + pose.violation_count / inlier_count),
            np.log(MIN_DROPOUT_FRACTION + pose.missing_count / inlier_count),
            *(
                np.sqrt(np.count_nonzero(~is_explained[overhang]) / outline_length)
                for overhang in (pose.overhang, pose.smooth_overhang)
            ),
            np.sqrt(min(pose.visible_fraction, 1)),
            np.log(min(inlier_count, MAX_INFORMATIVE_COUNT)),
            np.log(max(pose.rms_mm / noise_mm, 1)),
            1,
        ]
    )


def _compute_score(pose: VerifiedPose, is_explained: Bools) -> float:
    """Return the inlier count of `pose` less its costs; overhang in the mask `is_explained` is free."""
    return (
        len(pose.inliers)
        - VIOLATION_COST * pose.violation_count
        - MISSING_COST * pose.missing_count
        - OVERHANG_COST * int(np.count_nonzero(~is_explained[pose.overhang]))
    )


def _rank_parts(
    best: VerifiedPose, poses: Sequence[VerifiedPose], is_explained: Bools, noise_mm: float
) -> Instance:
    """Return the instance of `best`, with every part of `poses` that explains its pixels as a candidate."""
    is_own = np.zeros_like(is_explained)
    is_own[best.inliers] = True
    is_explained_by_others = is_explained & ~is_own
    features = compute_features(best, is_explained_by_others, noise_mm)
    # Violations of the best pose itself show how much of a difference in score is measurement error.
    scale = (
        LOG_ODDS_PIXELS + LOG_ODDS_FRACTION * len(best.inliers) + VIOLATION_COST * best.violation_count / 2
    )
    best_score = _compute_score(best, is_explained_by_others)
    losses = {best.template.name: 0.0}
    for pose in poses:
        if is_own[pose.inliers].sum() > MIN_ALTERNATIVE_OVERLAP * len(best.inliers):
            score = _compute_score(pose, is_explained_by_others) - is_explained_by_others[pose.inliers].sum()
            loss = max(best_score - score, 0) / scale
            losses[pose.template.name] = min(loss, losses.get(pose.template.name, np.inf))
    max_log_odds = np.inf if best.visible_fraction >= MIN_CERTAIN_VISIBILITY else MAX_UNCERTAIN_LOG_ODDS

    def rank_at(log_odds: float) -> tuple[PartCandidate, ...]:
        return rank_candidates(list(losses), min(log_odds, max_log_odds) - np.array(list(losses.values())))

    candidates = rank_at(WEIGHTS @ features)
    if get_status(candidates) != "identified" and len(best.defect):
        is_explained_by_others[best.defect] = True
        repaired = replace(best, violation_count=best.violation_count - best.defect_violation_count)
        if (
            get_status(rank_at(WEIGHTS @ compute_features(repaired, is_explained_by_others, noise_mm)))
            == "identified"
        ):
            return Instance(best, rank_at(max(WEIGHTS @ features, VARIANT_LOG_ODDS)), features, True)
    return Instance(best, candidates, features, False)
