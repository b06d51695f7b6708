"""The features by which a fitted pose is scored: its residual, its prior, and its predicted mismatch.

Most are logarithms of errors over a baseline, since errors occur at all scales. Sums measure the whole fit,
and peaks one absent or extra feature, which a sum hides.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from partsight._threads import map_in_threads
from partsight.identification.photos.verification.comparison_layers import (
    COVERAGE,
    EDGE_STRENGTH,
    UNMATCHED_STRENGTH,
    PhotoLayers,
    build_comparison_layers,
)
from partsight.identification.photos.verification.edge_pose_refinement import RESIDUAL_FLOOR
from partsight.identification.photos.verification.hypothesis_pruning import PoseSearch, ScoredHypothesis
from partsight.identification.photos.verification.mismatch_network import predict_mismatch
from partsight.identification.photos.verification.object_crop import FINE_BREADTH_PX, ObjectCrop
from partsight.imaging.array_types import Floats, Mask
from partsight.imaging.edge_points import WEIGHT
from partsight.imaging.masks import dilate_mask, fill_convex_hull, fill_mask_holes


class FitFeatures(NamedTuple):
    """The inputs of the logistic models, or their weights. A larger value is a worse fit."""

    total_residual: float
    pose_nats: float
    size_nats: float
    overhang: float  # Certain foreground outside the model.
    extra_edges: (
        float  # Percentage of the photo's edges that mismatch on a face of the model, as a hole's do.
    )
    # A plain shape is little evidence: few edges, or no concavity.
    plainness: float
    convexity: float
    # See `_summarise_mismatch`.
    edge_sum: float
    edge_log_sum: float
    edge_confidence: float
    edge_peak: float
    surface_sum: float
    surface_log_sum: float
    surface_confidence: float
    surface_peak: float


# The value at which each error starts to count: about what pixels and noise leave in a correct fit.
BASELINE_CONCAVITY, BASELINE_OVERHANG = 0.05, 0.005
BASELINE_SUM, BASELINE_PEAK = 2.0, 0.05
TYPICAL_WRONG_SUM = 100  # Blocks. The linear sum keeps growing where the logarithms saturate.
MIN_CONFIDENT_SUM = 10.0  # Blocks. A smaller mismatch has little confidence, however probable.
PEAK_WINDOW_BLOCKS = 3  # An eighth of the object's breadth.
POSE_MARGIN_PX = 3  # A fit can misplace the outline by this much.


def compute_fit_features(search: PoseSearch, hypotheses: Sequence[ScoredHypothesis]) -> Floats:
    """Return a row of `FitFeatures` for each of `hypotheses`, the results of the last stage of `search`."""
    photo_layers = PhotoLayers.from_crop(search.fine)

    def compute_row(hypothesis: ScoredHypothesis) -> FitFeatures:
        fit, silhouette = hypothesis.fit, hypothesis.fit.raster.mask
        layers = build_comparison_layers(search.create_fitter(hypothesis.part, fine=True), fit, photo_layers)
        edges, surface = cv2.split((1 + np.tanh(predict_mismatch(layers) / 2)) / 2)
        convexity = (np.count_nonzero(silhouette) + 1) / (np.count_nonzero(fill_convex_hull(silhouette)) + 1)
        return FitFeatures(
            _convert_to_log(fit.total_residual, RESIDUAL_FLOOR),
            fit.prior_cost.pose_nats,
            fit.prior_cost.size_nats,
            _convert_to_log(_measure_overhang(search.fine, silhouette), BASELINE_OVERHANG),
            _measure_extra_edges(layers, edges),
            -_convert_to_log(float(fit.model_edges[:, WEIGHT].sum()), FINE_BREADTH_PX),
            -_convert_to_log(1 - convexity, BASELINE_CONCAVITY),
            *_summarise_mismatch(edges),
            *_summarise_mismatch(surface),
        )

    return np.array(map_in_threads(compute_row, hypotheses))


def _summarise_mismatch(probabilities: np.ndarray) -> tuple[float, float, float, float]:
    """Return the sum of the blocks' `probabilities`, its logarithm, their confidence and their peak.

    The confidence is high for a distinct feature and low for the diffuse error of a noisy photo or a poor
    pose. The peak is the logarithm of the highest mean in a window.
    """
    total = float(probabilities.sum())
    return (
        total / TYPICAL_WRONG_SUM,
        _convert_to_log(total, BASELINE_SUM),
        float(np.square(probabilities**2).sum()) / (1 + total / MIN_CONFIDENT_SUM),
        _convert_to_log(float(cv2.blur(probabilities, (PEAK_WINDOW_BLOCKS,) * 2).max()), BASELINE_PEAK),
    )


def _measure_extra_edges(layers: Floats, probabilities: np.ndarray) -> float:
    """Return the percentage of the photo's edge strength in `layers` that the model covers but lacks.

    Each edge is weighted by the square of its block's `probabilities`, which are low for glare and print.
    """
    unmatched = layers[..., UNMATCHED_STRENGTH] * layers[..., COVERAGE]
    weights = np.square(probabilities).repeat(2, axis=0).repeat(2, axis=1)
    return 100 * float((unmatched * weights).sum() / (layers[..., EDGE_STRENGTH].sum() + 1))


def _measure_overhang(crop: ObjectCrop, silhouette: Mask) -> float:
    """Return the fraction of the certain foreground of `crop` that lies clearly outside `silhouette`.

    Foreground in a hole does not count, since a shadow often fills one.
    """
    is_certain = crop.foreground_scores == crop.foreground_scores.max()
    return float((~dilate_mask(fill_mask_holes(silhouette), POSE_MARGIN_PX))[is_certain].mean())


def _convert_to_log(error: float, baseline: float) -> float:
    return math.log1p(max(error, 0) / baseline)
