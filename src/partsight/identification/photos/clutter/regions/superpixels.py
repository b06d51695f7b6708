"""Superpixels by watershed, and the graph of their colour and boundary statistics."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.geometry.connected_components import find_root, label_connected_components
from partsight.imaging.array_types import Floats, Ints, RgbImage
from partsight.imaging.edges import ImageGradients, compute_colour_gradient

MAX_SUPERPIXEL_COUNT = 2400  # Enough to separate the faces of a part that spans a fifteenth of the image.
MIN_MEAN_AREA_PX = 80  # Smaller superpixels follow noise.
FLOOD_LEVELS_PER_NAT = 40  # Quantises the log gradient to 8 bits, which NumPy sorts by radix.
DARK_LEVEL = 12.0  # Added to each channel, since the chromaticity of a darker pixel is noise.
COLOUR_BIN_COUNT = 12  # Per axis of the histograms that measure how widely a colour is spread.
SPREAD_GRID_SIDE = 10  # The cells, per side of the image, in which those histograms are taken.
CHROMA_GAINS = np.array([0, 60, 60], np.float32)  # From log colour ratios to about grey levels.
WEAK_CONTRAST = 1.0  # In noise floors. A boundary below this is invisible.

# The columns of `RegionGraph.node_sums`, which add when regions merge.
AREA, POSITION, SECOND_MOMENTS, COLOUR, COLOUR_SQUARES, APPEARANCE, FRAME_LENGTH = 0, 1, 3, 6, 9, 12, 16


@dataclass(frozen=True, slots=True, eq=False)
class RegionGraph:
    """Regions and their shared boundaries, as sums over pixels."""

    node_sums: Floats  # (n, 17)
    pairs: Ints  # (2, m) adjacent nodes, the lower index first.
    # (m, 5): length, then log gradient, log sharp contrast, log chromatic gradient and weak length.
    boundary_sums: Floats

    @classmethod
    def from_labels(cls, labels: Ints, rgb: RgbImage, gradients: ImageGradients) -> Self:
        """Return the graph of the (h, w) superpixel `labels` of `rgb`."""
        colours = convert_colours(rgb)
        sharp_contrast = np.maximum(gradients.magnitude - gradients.coarse_magnitude, 0)
        chromatic = compute_colour_gradient(cv2.GaussianBlur(colours * CHROMA_GAINS, (0, 0), 1.2))[0]
        log_gradient = np.log1p(gradients.magnitude)
        planes = cv2.merge(
            [colours, log_gradient, np.log1p(sharp_contrast), *_measure_colour_spread(colours)]
        )
        node_sums = np.zeros((int(labels.max()) + 1, FRAME_LENGTH + 1))
        _sum_pixels(labels, np.asarray(planes, np.float32), node_sums)
        frame = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        node_sums[:, FRAME_LENGTH] = np.bincount(frame, minlength=len(node_sums))
        neighbours = _list_neighbours(labels.shape)
        neighbours = neighbours[:, np.not_equal(*labels.ravel()[neighbours])]
        gradient, contrast, chroma = (
            plane.ravel()[neighbours].max(axis=0) for plane in (log_gradient, sharp_contrast, chromatic)
        )
        sums = [
            np.ones_like(gradient),
            gradient,
            np.log1p(contrast),
            np.log1p(chroma),
            contrast < WEAK_CONTRAST,
        ]
        graph = cls(node_sums, labels.ravel()[neighbours], np.column_stack(sums))
        return graph.merge_nodes(np.arange(len(node_sums)))

    def merge_nodes(self, parents: Ints) -> Self:
        """Return the graph in which each node has become its entry of the consecutive `parents`."""
        count, (first, second) = int(parents.max()) + 1, parents[self.pairs]
        remains = first != second
        keys, indices = np.unique(
            (np.minimum(first, second) * count + np.maximum(first, second))[remains], return_inverse=True
        )
        return type(self)(
            sum_rows(parents, self.node_sums, count),
            np.array(np.divmod(keys, count)),
            sum_rows(indices, self.boundary_sums[remains], len(keys)),
        )


def sum_rows(indices: Ints, rows: Floats, count: int) -> Floats:
    """Return the (count, k) sums of the (n, k) `rows` that share each of the (n,) `indices`."""
    return np.column_stack([np.bincount(indices, column, count) for column in rows.T])


def convert_colours(rgb: RgbImage) -> Floats:
    """Return (h, w, 3) log brightness and two log colour ratios, which shading does not change."""
    logarithms = cv2.LUT(rgb, np.log(np.arange(256, dtype=np.float32) + DARK_LEVEL))
    opponent = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.55, 0.55, -1.1]], np.float32)
    return np.asarray(cv2.transform(logarithms, opponent), np.float32)


def label_superpixels(gradients: ImageGradients) -> Ints:
    """Return (h, w) consecutive labels: the basins of the gradient's watershed with the largest volumes."""
    shape, heights = gradients.magnitude.shape, np.log1p(gradients.magnitude).ravel()
    neighbours = _list_neighbours(shape)
    levels = (heights[neighbours].sum(axis=0) * (FLOOD_LEVELS_PER_NAT / 2)).clip(0, 255).astype(np.uint8)
    order = np.argsort(levels, kind="stable")
    first, second = neighbours[0, order], neighbours[1, order]
    volumes = np.full(len(order), np.inf, np.float32)
    _flood_basins(first, second, levels[order], np.arange(heights.size), np.zeros((heights.size, 2)), volumes)
    cut_count = min(heights.size // MIN_MEAN_AREA_PX, MAX_SUPERPIXEL_COUNT)
    is_joined = volumes <= np.partition(volumes[np.isfinite(volumes)], -cut_count)[-cut_count]
    return label_connected_components(heights.size, first[is_joined], second[is_joined]).reshape(shape)


def _list_neighbours(shape: tuple[int, ...]) -> NDArray[np.int32]:
    """Return the (2, n) flat indices of the 4-connected pixel pairs of an image of `shape`."""
    indices = np.arange(shape[0] * shape[1], dtype=np.int32).reshape(shape)
    left, top = indices[:, :-1].ravel(), indices[:-1].ravel()
    return np.array([np.concatenate([left, top]), np.concatenate([left + 1, top + shape[1]])])


def _measure_colour_spread(colours: Floats) -> list[Floats]:
    """Return per pixel the fraction of the image's cells that hold its colour, and its chromaticity.

    A bench's colours are in most cells, and a part's in few. A shadow keeps the bench's chromaticity.
    """
    scaled = cv2.transform(colours, np.array([[3.6, 0, 0, -8.6], [0, 5, 0, 6.5], [0, 0, 5, 6.5]], np.float32))
    brightness, first, second = cv2.split(scaled.clip(0, COLOUR_BIN_COUNT - 1).astype(np.uint8))
    chromaticities = first.astype(np.int32) * COLOUR_BIN_COUNT + second
    rows, columns = (np.arange(0, side, 2) * SPREAD_GRID_SIDE // side for side in colours.shape[:2])
    cells, spreads = rows[:, None] * SPREAD_GRID_SIDE + columns, []
    for bins in (chromaticities * COLOUR_BIN_COUNT + brightness, chromaticities):
        keys = bins[::2, ::2] * SPREAD_GRID_SIDE**2 + cells
        counts = np.bincount(keys.ravel(), minlength=COLOUR_BIN_COUNT**3 * SPREAD_GRID_SIDE**2)
        presence = np.minimum(counts * (40 * SPREAD_GRID_SIDE**2 / cells.size), 1)
        spreads.append(presence.reshape(-1, SPREAD_GRID_SIDE**2).mean(axis=1, dtype=np.float32)[bins])
    return spreads


@kernel(allocates=False)
def _flood_basins(
    first: NDArray[np.int32],
    second: NDArray[np.int32],
    levels: NDArray[np.uint8],
    parents: NDArray[np.int64],
    basins: NDArray[np.float64],
    volumes: NDArray[np.float32],
) -> None:
    """Join pixel pairs in order of their rising `levels`, writing the smaller basin's volume at each join.

    `basins` starts at 0, and holds per root the count of joins and the sum of their levels.
    """
    for pair in range(len(first)):
        left, right = find_root(parents, first[pair]), find_root(parents, second[pair])
        if left == right:
            continue
        level = levels[pair] + 1.0
        volumes[pair] = min(
            level * basins[left, 0] - basins[left, 1], level * basins[right, 0] - basins[right, 1]
        )
        if basins[left, 0] < basins[right, 0]:
            left, right = right, left
        parents[right] = left
        basins[left, 0] += basins[right, 0] + 1
        basins[left, 1] += basins[right, 1] + levels[pair]


@kernel(fastmath=True, allocates=False)
def _sum_pixels(labels: Ints, planes: NDArray[np.float32], sums: NDArray[np.float64]) -> None:
    """Add each pixel to its label's row of `sums`. `planes` is (h, w, 7): colour, then appearance."""
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            sums[label, AREA] += 1
            sums[label, POSITION] += x
            sums[label, POSITION + 1] += y
            sums[label, SECOND_MOMENTS] += x * x
            sums[label, SECOND_MOMENTS + 1] += x * y
            sums[label, SECOND_MOMENTS + 2] += y * y
            for channel in range(3):
                sums[label, COLOUR + channel] += planes[y, x, channel]
                sums[label, COLOUR_SQUARES + channel] += planes[y, x, channel] ** 2
            for channel in range(FRAME_LENGTH - APPEARANCE):
                sums[label, APPEARANCE + channel] += planes[y, x, 3 + channel]
