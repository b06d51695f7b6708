"""Discount cost differences between slender parts, whose width error can equal the step between sizes."""

from collections.abc import Mapping

import cv2
import numpy as np

from partsight.identification.photos.verification.hypothesis_pruning import PoseSearch, ScoredHypothesis
from partsight.imaging.array_types import Mask
from partsight.imaging.masks import find_outer_contours

MAX_ASPECT_RATIO = 0.4  # Of the bounding rectangle of a slender part: a short screw with its head.
RESOLVED_WIDTH_PX = 20.0  # Below this, a contact shadow is as wide as the step between sizes.
BRIGHT_QUANTILE = 0.9  # Of the object's grey levels: selects its highlights.
MIN_HIGHLIGHT_CONTRAST = 20  # Grey levels above the background that suggest bare metal.
MIN_THICKER_RATIO = 1.05  # Width ratio above which an alternative is a thicker size.
# The boundary of round bare metal reflects the background, so a thinner part can fit better by this many
# nats.
REFLECTION_COST = 11.0
REFLECTION_DISCOUNT = 0.15  # Scales smaller differences, so that they still rank the parts.


def discount_width_costs(
    relative_costs: Mapping[str, float],
    search: PoseSearch,
    stage_results: list[list[ScoredHypothesis]],
    silhouette: Mask,
) -> dict[str, float]:
    """Return `relative_costs`, in nats above the best part, reduced if its `silhouette` is slender."""
    crop, width = search.fine, _estimate_strip_width(silhouette)
    if not width or not _is_slender(silhouette):
        return dict(relative_costs)
    resolution_factor = min(width / crop.window.zoom / RESOLVED_WIDTH_PX, 1.0)
    adjusted_costs = dict(relative_costs)
    inside = silhouette | crop.masks[0]
    if np.quantile(crop.grey[inside], BRIGHT_QUANTILE) > np.median(crop.grey) + MIN_HIGHLIGHT_CONTRAST:
        fits = {
            hypothesis.part: hypothesis.fit
            for hypotheses in stage_results
            for hypothesis in reversed(hypotheses)
        }
        for part in adjusted_costs.keys() & fits.keys():
            raster = search.create_fitter(part, fine=True).render_edges(fits[part].pose)[0]
            if _estimate_strip_width(raster.mask) > MIN_THICKER_RATIO * width:
                adjusted_costs[part] = max(
                    relative_costs[part] - REFLECTION_COST, REFLECTION_DISCOUNT * relative_costs[part]
                )
    return {part: resolution_factor * cost for part, cost in adjusted_costs.items()}


def _is_slender(silhouette: Mask) -> bool:
    short_side, long_side = sorted(cv2.minAreaRect(np.vstack(find_outer_contours(silhouette)))[1])
    return short_side < MAX_ASPECT_RATIO * long_side


def _estimate_strip_width(silhouette: Mask) -> float:
    """Return the width, in pixels, of a long strip with the area and perimeter of `silhouette`."""
    contours = find_outer_contours(silhouette)
    length = max(sum(cv2.arcLength(contour, closed=True) for contour in contours) / 2, 1.0)
    return sum(map(cv2.contourArea, contours)) / length
