"""Approximate solids for the free-form surface that no other solid covers."""

from dataclasses import replace

import numpy as np

from partsight.geometry.arrays import Bools
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.point_cloud.sampling import build_kd_tree
from partsight.geons.decomposition.attributes import fit_straight_geon, select_distinct_direction
from partsight.geons.decomposition.face_graph import FaceGraph, WeightedPoints
from partsight.geons.decomposition.geon_candidate import GeonCandidate
from partsight.geons.geon import encode_geon_number

MIN_AREA_FRACTION = 0.08  # Of the surface: smaller remainders are blends between other solids.
LINK_DISTANCE_SPACINGS = 2.5  # Keeps the samples of one continuous surface connected.
MIN_EXPLAINED_VARIANCE = 0.5  # The axis is curved if a parabola explains most of the lateral variance.


def detect_freeform_solids(graph: FaceGraph, uncovered: Bools, *, required: bool) -> list[GeonCandidate]:
    """Return a solid for each large component of the `uncovered` samples, and at least one if `required`."""
    samples, min_area = graph.samples[uncovered], MIN_AREA_FRACTION * graph.samples.areas.sum()
    candidates = []
    if samples.areas.sum() >= min_area:
        link_distance = LINK_DISTANCE_SPACINGS * np.sqrt(samples.areas.mean())
        first, second = build_kd_tree(samples.points).find_pairs(link_distance)
        labels = label_connected_components(len(samples.areas), first, second)
        large_labels = np.flatnonzero(np.bincount(labels, samples.areas) >= min_area)
        candidates = [_fit_freeform_solid(graph, samples[labels == label]) for label in large_labels]
    return candidates or ([_fit_freeform_solid(graph, graph.samples)] if required else [])


def _fit_freeform_solid(graph: FaceGraph, patch: WeightedPoints) -> GeonCandidate:
    """Return the solid that `patch` bounds, with a curved axis if a parabola fits its points."""
    basis = patch.principal_axes[1]
    along, across, _ = basis @ (patch.points - patch.centre).T
    design_matrix = np.vander(along / graph.size_mm, 3)
    residuals = across - design_matrix @ np.linalg.lstsq(design_matrix, across)[0]
    if np.var(residuals) >= (1 - MIN_EXPLAINED_VARIANCE) * np.var(across):
        return fit_straight_geon(
            graph, "solid", patch, patch.points, select_distinct_direction(patch.points, basis)
        )
    straightened = replace(patch, points=patch.points - np.outer(across - residuals, basis[1]))
    geon = fit_straight_geon(graph, "solid", straightened, straightened.points, basis[0]).geon
    candidate = fit_straight_geon(graph, "solid", patch, patch.points, basis[0])
    number = encode_geon_number("solid", "curved", geon.edge, geon.symmetry, geon.sweep)
    return replace(candidate, number=number, curved_size_mm=geon.size_mm)
