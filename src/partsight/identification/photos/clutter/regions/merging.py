"""Hierarchies of regions: superpixels merge in order of the probability that they show one object."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from partsight.geometry.connected_components import label_connected_components
from partsight.identification.photos.clutter.perceptron import load_perceptron
from partsight.identification.photos.clutter.regions.superpixels import (
    APPEARANCE,
    AREA,
    COLOUR,
    COLOUR_SQUARES,
    FRAME_LENGTH,
    POSITION,
    SECOND_MOMENTS,
    RegionGraph,
    sum_rows,
)
from partsight.imaging.array_types import Floats, Ints

MERGE_FRACTION = 0.22  # Of the regions, in each round. Fewer would follow the best order more closely.


@dataclass(frozen=True, slots=True, eq=False)
class Partition:
    """One level of a hierarchy."""

    graph: RegionGraph
    labels: Ints  # Per superpixel, its node.
    node_features: Floats
    pair_features: Floats
    pair_logits: Floats  # That both nodes of a pair show one object, or both the background.


def compute_merge_logits(pair_features: Floats) -> Floats:
    """Return the logits that the pairs with `pair_features` show one object."""
    return load_perceptron("merging").compute_logits(pair_features)


def merge_regions(graph: RegionGraph, rank_pairs: Callable[[Partition], Floats]) -> Iterator[Partition]:
    """Yield ever coarser partitions of `graph`; the pairs with the highest `rank_pairs` merge first."""
    labels: Ints = np.arange(len(graph.node_sums))
    while graph.pairs.size:
        perimeter_sums = sum_rows(
            graph.pairs.ravel(), np.tile(graph.boundary_sums, (2, 1)), len(graph.node_sums)
        )
        node_features = describe_nodes(graph.node_sums, perimeter_sums)
        pair_features = _describe_pairs(graph, node_features, perimeter_sums[:, 0])
        partition = Partition(
            graph, labels, node_features, pair_features, compute_merge_logits(pair_features)
        )
        yield partition
        # Each region may join only its best larger neighbour, so that one round makes few long chains.
        order = np.argsort(-rank_pairs(partition))
        smaller = _order_by_area(graph)[0]
        best = np.sort(np.unique(smaller[order], return_index=True)[1])
        chosen = order[best[: int(MERGE_FRACTION * len(best)) + 1]]
        parents = label_connected_components(len(graph.node_sums), *graph.pairs[:, chosen])
        graph, labels = graph.merge_nodes(parents), parents[labels]


def describe_nodes(node_sums: Floats, perimeter_sums: Floats) -> Floats:
    """Return the (n, 18) shape, colour and boundary features of regions from their sums."""
    areas = node_sums[:, AREA]
    means = node_sums / areas[:, None]
    colours = means[:, COLOUR:COLOUR_SQUARES]
    perimeters = perimeter_sums[:, 0] + node_sums[:, FRAME_LENGTH]
    return np.column_stack(
        [
            np.log(areas),
            *_describe_shapes(node_sums),
            np.log(perimeters / np.sqrt(areas)),
            node_sums[:, FRAME_LENGTH] / perimeters,
            colours[:, 0],
            np.hypot(colours[:, 1], colours[:, 2]),
            np.log(np.maximum(means[:, COLOUR_SQUARES:APPEARANCE] - colours**2, 0) + 1e-4),
            means[:, APPEARANCE:FRAME_LENGTH],
            perimeter_sums[:, 1:] / np.maximum(perimeter_sums[:, :1], 1),
        ]
    ).astype(np.float32)


def _describe_shapes(node_sums: Floats) -> tuple[Floats, Floats]:
    """Return the log fraction of its moment ellipse that each region fills, and its log elongation."""
    areas = node_sums[:, AREA]
    x, y = node_sums[:, POSITION:SECOND_MOMENTS].T / areas
    xx, xy, yy = node_sums[:, SECOND_MOMENTS:COLOUR].T / areas - (x * x - 0.1, x * y, y * y - 0.1)
    root_determinant = np.sqrt(np.maximum(xx * yy - xy * xy, 0.01))
    return np.log(areas / (4 * np.pi * root_determinant)), np.log((xx + yy) / (2 * root_determinant))


def _order_by_area(graph: RegionGraph) -> Ints:
    """Return the (2, m) pairs of `graph` with the smaller node first."""
    first_areas, second_areas = graph.node_sums[graph.pairs, AREA]
    return np.where(first_areas <= second_areas, graph.pairs, graph.pairs[::-1])


def _describe_pairs(graph: RegionGraph, node_features: Floats, perimeters: Floats) -> Floats:
    """Return the (m, 47) features of adjacent regions. The first two are their colour distances."""
    pairs, lengths = _order_by_area(graph), graph.boundary_sums[:, 0]
    colours = graph.node_sums[:, COLOUR:COLOUR_SQUARES] / graph.node_sums[:, AREA, None]
    smaller, larger = colours[pairs]
    difference = smaller - larger
    cross = np.abs(smaller[:, 1] * larger[:, 2] - smaller[:, 2] * larger[:, 1])
    columns = [
        np.log(np.hypot(difference[:, 1], difference[:, 2]) + 0.01),
        np.log(np.abs(difference[:, 0]) + 0.02),
        difference[:, 0],
        np.log(cross / (np.hypot(*(smaller + larger)[:, 1:].T) + 0.05) + 0.005),  # Difference in hue.
        *(lengths / perimeters[pairs]),
        _describe_shapes(graph.node_sums[pairs, :COLOUR].sum(axis=0))[0],
        graph.boundary_sums[:, 1:] / lengths[:, None],
    ]
    return np.hstack([np.column_stack(columns), *node_features[pairs]], dtype=np.float32)
