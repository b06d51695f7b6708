"""Kernels that compare a rendered pose with the photo, leaving out the pixels that another object hides.

The rendering covers a rectangle of the window whose top left pixel is `corner`. Each kernel writes its own
slice of the feature vector, which must start at 0.
"""

import math

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.geometry.linear_solver import solve_in_place
from partsight.identification.photos.clutter.poses.pose_kernels import ZOOM, get_superpixel
from partsight.imaging.array_types import Floats, Ints
from partsight.imaging.edge_points import CONTRAST, NORMAL_X, NORMAL_Y, OUTLINE, WEIGHT, X, Y

OUTSIDE, VISIBLE, HIDDEN = range(3)  # The state of a rendered pixel.
SEGMENT_AREA, SEGMENT_FOREGROUND, SEGMENT_IS_INSTANCE = range(3)  # The columns of a segment.
SEGMENT_FEATURE_COUNT, EDGE_FEATURE_COUNT, COLOUR_FEATURE_COUNT = 7, 17, 8
CLUTTER_FEATURE_COUNT, SHADING_FEATURE_COUNT = 6, 7

SIDE_DISTANCE_PX = 2.5  # From an edge to a pixel that is clear of its blur.
WEAK_GRADIENT, STRONG_GRADIENT = 1.5, 5.0  # In noise floors: barely visible, and beyond most texture.
GRID_SIDE = 5  # The cells per side in which a local mismatch, such as one missing lug, stands out.
BIN_COUNT = 12  # Per axis of the colour histograms.
SAME_CHROMA = 0.12  # Log colour ratio. The faces of one part differ by less.
ORIENTATION_COUNT = 8  # The bits of a model edge map.
REGRESSOR_COUNT, LINEAR_REGRESSOR_COUNT = 8, 4
RECESS_RADIUS_PX = 6  # The range of ambient occlusion.
BRIGHTNESS_NOISE = 0.02  # In log brightness. Less variation is no evidence.

Float32Array = NDArray[np.float32]
ByteArray = NDArray[np.uint8]


@kernel(fastmath=True, inline=True, allocates=False)
def _clamp_index(position: float, size: int) -> int:
    """Return the index below `size` that is nearest to `position`."""
    return min(max(int(position + 0.5), 0), size - 1)


@kernel(fastmath=True, inline=True, allocates=False)
def _get_state(states: ByteArray, x: float, y: float) -> int:
    """Return the entry of `states` nearest to (`x`, `y`)."""
    return int(states[_clamp_index(y, states.shape[0]), _clamp_index(x, states.shape[1])])


@kernel(fastmath=True)
def classify_pixels(
    triangles: NDArray[np.int32],
    corner: tuple[int, int],
    projection: Floats,
    superpixels: Ints,
    segment_indices: Ints,
    segments: Floats,
    states: ByteArray,
    areas: Float32Array,
    features: Float32Array,
) -> None:
    """Fill the `states` of the rendering `triangles`, and the covered and visible `areas` by superpixel.

    A pixel is hidden if it is outside the photo, on an accepted instance, or on a foreground segment that is
    mostly outside the silhouette. The features are fractions of the silhouette, the hidden one first.
    """
    overlaps, pixel_area, area = np.zeros(len(segments)), 1 / projection[ZOOM] ** 2, 1e-9
    labels = np.empty(triangles.shape, np.int32)
    for y in range(triangles.shape[0]):
        for x in range(triangles.shape[1]):
            if triangles[y, x] >= 0:
                labels[y, x] = label = get_superpixel(superpixels, projection, x + corner[0], y + corner[1])
                area += pixel_area
                if label >= 0:
                    areas[0, label] += pixel_area
                    overlaps[segment_indices[label]] += pixel_area
    is_hiding = np.zeros(len(segments), np.uint8)
    for segment in range(len(segments)):
        fraction, inside_fraction = (
            overlaps[segment] / area,
            overlaps[segment] / segments[segment, SEGMENT_AREA],
        )
        foreground = segments[segment, SEGMENT_FOREGROUND]
        is_own = inside_fraction > 0.5 or fraction > 0.5
        is_hiding[segment] = segments[segment, SEGMENT_IS_INSTANCE] > 0 or (not is_own and foreground > 0.5)
        if segments[segment, SEGMENT_IS_INSTANCE] > 0:
            features[1] += fraction
        elif is_own:
            features[2] += min(max(segments[segment, SEGMENT_AREA] - overlaps[segment], 0.0) / area, 1.0)
            features[3] += fraction * foreground
            features[4] = max(features[4], fraction)
        else:
            features[5] += fraction * (1 - foreground)
    for y in range(triangles.shape[0]):
        for x in range(triangles.shape[1]):
            if triangles[y, x] >= 0:
                is_hidden = labels[y, x] < 0 or is_hiding[segment_indices[labels[y, x]]] > 0
                states[y, x] = HIDDEN if is_hidden else VISIBLE
                features[0] += is_hidden * pixel_area / area
                if not is_hidden:
                    areas[1, labels[y, x]] += pixel_area
    features[6] = math.log(area + 1)


@kernel(fastmath=True)
def measure_edge_support(
    edges: Float32Array,
    offsets: Float32Array,
    qualities: Float32Array,
    states: ByteArray,
    corner: tuple[int, int],
    gradients: tuple[Float32Array, Float32Array, Float32Array],
    features: Float32Array,
) -> None:
    """Measure how the photo's `gradients` and edge matches support the visible model `edges`.

    Six features describe the inner edges and six the outline. The others are the orientation anisotropies of
    the matched edges, the worst cell's unmatched fraction, and the outline's hidden fraction and length.
    """
    magnitude, direction_x, direction_y = gradients
    cells, harmonics = np.zeros(GRID_SIDE * GRID_SIDE), np.zeros(5)
    hidden_length = 0.0
    for edge in range(len(edges)):
        x, y, normal_x, normal_y = (
            edges[edge, X],
            edges[edge, Y],
            edges[edge, NORMAL_X],
            edges[edge, NORMAL_Y],
        )
        is_outline, weight = edges[edge, OUTLINE] > 0, edges[edge, WEIGHT]
        inset = SIDE_DISTANCE_PX if is_outline else 0.0
        if _get_state(states, x - corner[0] + inset * normal_x, y - corner[1] + inset * normal_y) == HIDDEN:
            hidden_length += is_outline
            continue
        row, column = _clamp_index(y, magnitude.shape[0]), _clamp_index(x, magnitude.shape[1])
        alignment = (direction_x[row, column] * normal_x + direction_y[row, column] * normal_y) ** 8
        support = (alignment * magnitude[row, column]) ** 2
        proximity = (qualities[edge, 0] > 0) / (1 + 2 * offsets[edge, 0] ** 2)
        start = 6 * is_outline
        features[start] += weight
        features[start + 1] += weight * alignment
        features[start + 2] += weight * support / (support + WEAK_GRADIENT**2)
        features[start + 3] += weight * support / (support + STRONG_GRADIENT**2)
        features[start + 4] += weight * proximity
        features[start + 5] += weight * (qualities[edge, 0] > 0)
        cell_row = _clamp_index((y - corner[1]) * GRID_SIDE / states.shape[0] - 0.5, GRID_SIDE)
        cell_column = _clamp_index((x - corner[0]) * GRID_SIDE / states.shape[1] - 0.5, GRID_SIDE)
        cells[cell_row * GRID_SIDE + cell_column] += is_outline * (1 - alignment * proximity) ** 3
        cosine, sine = normal_x * normal_x - normal_y * normal_y, 2 * normal_x * normal_y
        harmonics[0] += weight * proximity * cosine
        harmonics[1] += weight * proximity * sine
        harmonics[2] += weight * proximity * (cosine * cosine - sine * sine)
        harmonics[3] += weight * proximity * 2 * cosine * sine
        harmonics[4] += weight * proximity
    inner_length, outline_length = features[0], features[6] + 1
    for column in range(1, 6):
        # A few inner edge points are little evidence either way.
        features[column] = (features[column] + 5) / (inner_length + 10)
        features[6 + column] /= outline_length
    features[0], features[6] = math.log(inner_length / outline_length + 0.05), math.log(outline_length)
    features[12] = math.hypot(harmonics[0], harmonics[1]) / (harmonics[4] + 1)
    features[13] = math.hypot(harmonics[2], harmonics[3]) / (harmonics[4] + 1)
    for cell in range(len(cells)):
        features[14] = max(features[14], math.sqrt(cells[cell] / outline_length))
    features[15] = hidden_length / (hidden_length + outline_length)
    features[16] = math.log(harmonics[4] + 1)


@kernel(fastmath=True, inline=True, allocates=False)
def _get_colour_bin(colours: Float32Array, x: float, y: float) -> tuple[int, float, float]:
    """Return the histogram bin and the two chromaticities of the pixel of `colours` nearest to (`x`, `y`)."""
    row, column = _clamp_index(y, colours.shape[0]), _clamp_index(x, colours.shape[1])
    first, second = float(colours[row, column, 1]), float(colours[row, column, 2])
    index = _clamp_index(3.2 * colours[row, column, 0] - 7.5, BIN_COUNT)
    index = index * BIN_COUNT + _clamp_index(5 * first + 6, BIN_COUNT)
    return index * BIN_COUNT + _clamp_index(5 * second + 6, BIN_COUNT), first, second


@kernel(fastmath=True)
def measure_colour_separation(
    edges: Float32Array,
    states: ByteArray,
    corner: tuple[int, int],
    colours: Float32Array,
    features: Float32Array,
) -> None:
    """Measure how well the outline in `edges` separates the visible pixels' `colours` from those around.

    For the inner and then the outer side: the mean probability of the object's colour, the fraction on the
    wrong side of a half, and the fraction with its chromaticity. Then the interior's chromatic variance and
    mean probability.
    """
    inner, outer, moments = (
        np.zeros(BIN_COUNT**3, np.float32),
        np.zeros(BIN_COUNT**3, np.float32),
        np.zeros(3),
    )
    inner_count = outer_count = side_count = 1e-3
    for y in range(0, states.shape[0], 2):
        for x in range(0, states.shape[1], 2):
            if states[y, x] == VISIBLE:
                index, first, second = _get_colour_bin(colours, float(x + corner[0]), float(y + corner[1]))
                inner[index] += 1
                inner_count += 1
                moments[0] += first
                moments[1] += second
                moments[2] += first * first + second * second
    mean_first, mean_second = moments[0] / inner_count, moments[1] / inner_count
    for phase in range(2):
        for edge in range(len(edges)):
            if edges[edge, OUTLINE] == 0:
                continue
            # The first phase fills the outer histogram; the second probes both sides.
            for side in range(2):
                distance = SIDE_DISTANCE_PX * ((1 - 2 * side) if phase else -1.5 - 1.5 * side)
                u = edges[edge, X] + distance * edges[edge, NORMAL_X]
                v = edges[edge, Y] + distance * edges[edge, NORMAL_Y]
                state = _get_state(states, u - corner[0], v - corner[1])
                if state == HIDDEN:
                    break
                index, first, second = _get_colour_bin(colours, u, v)
                if phase == 0:
                    outer[index] += state == OUTSIDE
                    outer_count += state == OUTSIDE
                    continue
                odds = (inner[index] / inner_count + 1e-3) / (outer[index] / outer_count + 1e-3)
                features[3 * side] += odds / (1 + odds)
                features[3 * side + 1] += (odds > 1) == (side == 1)
                features[3 * side + 2] += (first - mean_first) ** 2 + (
                    second - mean_second
                ) ** 2 < SAME_CHROMA**2
                side_count += side == 0
    for column in range(6):
        features[column] /= side_count
    features[6] = math.log(max(moments[2] / inner_count - mean_first**2 - mean_second**2, 0.0) + 1e-3)
    for index in range(len(inner)):
        density = inner[index] / inner_count
        features[7] += density * density / (density + outer[index] / outer_count + 1e-9)


@kernel(fastmath=True, inline=True, allocates=False)
def _get_orientation_bit(edges: Float32Array, edge: int) -> int:
    """Return the index, modulo `ORIENTATION_COUNT`, of the orientation of one of `edges`."""
    turns = math.atan2(edges[edge, NORMAL_Y], edges[edge, NORMAL_X]) / math.pi
    return int((turns + 2) * ORIENTATION_COUNT + 0.5) % ORIENTATION_COUNT


@kernel(fastmath=True, allocates=False)
def measure_unexplained_edges(
    edges: Float32Array,
    states: ByteArray,
    corner: tuple[int, int],
    photo_edges: Float32Array,
    edge_indices: NDArray[np.int32],
    orientations: ByteArray,
    features: Float32Array,
) -> None:
    """Measure the `photo_edges` on the visible pixels that no parallel one of the model's `edges` explains.

    `orientations` starts at 0 and receives a bit for each orientation of the model edges near a pixel. The
    features are for all photo edges and for strong ones: the unexplained fraction, its length over the
    model's, and the edge density outside the silhouette.
    """
    height, width = states.shape
    for edge in range(len(edges)):
        bits = 7 << _get_orientation_bit(edges, edge) + ORIENTATION_COUNT - 1
        bits = (bits | bits >> ORIENTATION_COUNT | bits >> 2 * ORIENTATION_COUNT) & 255
        left, top = int(edges[edge, X] - corner[0]) - 1, int(edges[edge, Y] - corner[1]) - 1
        for y in range(max(top, 0), min(top + 4, height)):
            for x in range(max(left, 0), min(left + 4, width)):
                orientations[y, x] |= bits
    outside_count = 1.0
    for y in range(max(-corner[1], 0), min(height, edge_indices.shape[0] - corner[1])):
        for x in range(max(-corner[0], 0), min(width, edge_indices.shape[1] - corner[0])):
            index = edge_indices[y + corner[1], x + corner[0]]
            outside_count += states[y, x] == OUTSIDE
            if index < 0 or states[y, x] == HIDDEN:
                continue
            column = 2
            if states[y, x] == VISIBLE:
                column = 1 - (orientations[y, x] >> _get_orientation_bit(photo_edges, index) & 1)
            elif orientations[y, x]:
                continue
            features[column] += photo_edges[index, WEIGHT]
            features[3 + column] += 1 - 1 / (1 + (photo_edges[index, CONTRAST] / STRONG_GRADIENT) ** 3)
    for start in range(0, CLUTTER_FEATURE_COUNT, 3):
        features[start] = math.sqrt(features[start + 1] / (features[start] + features[start + 1] + 1))
        features[start + 1] = math.log(features[start + 1] / (len(edges) + 1) + 0.01)
        features[start + 2] = math.sqrt(features[start + 2] / outside_count)


@kernel(fastmath=True)
def measure_shading(
    triangles: NDArray[np.int32],
    depths_px: Float32Array,
    normals: Float32Array,
    states: ByteArray,
    corner: tuple[int, int],
    colours: Float32Array,
    features: Float32Array,
) -> None:
    """Regress the visible brightness on the camera-frame `normals` of the rendered `triangles`.

    The features are the brightness variance, the residual fractions of a linear and of a quadratic model
    with ambient occlusion, the variance of the normals, how well the model predicts local differences, their
    variance, and the mean brightness.
    """
    height, width = states.shape
    samples = np.zeros((height // 2, width // 2, REGRESSOR_COUNT + 1))
    system, coefficients = np.zeros((REGRESSOR_COUNT, REGRESSOR_COUNT + 1)), np.zeros(REGRESSOR_COUNT)
    square_sum = 0.0
    for y in range(2, height - 1, 2):
        for x in range(2, width - 1, 2):
            if (
                not states[y, x]
                & states[y - 1, x]
                & states[y + 1, x]
                & states[y, x - 1]
                & states[y, x + 1]
                & VISIBLE
            ):
                continue
            sample, triangle = samples[y // 2, x // 2], triangles[y, x]
            sign = -1.0 if normals[triangle, 2] > 0 else 1.0
            normal_x, normal_y = sign * normals[triangle, 0], sign * normals[triangle, 1]
            sample[0], sample[1], sample[2], sample[3] = 1.0, normal_x, normal_y, sign * normals[triangle, 2]
            sample[4], sample[5], sample[6] = normal_x * normal_x, normal_x * normal_y, normal_y * normal_y
            for axis in range(2):
                # Beyond the plane of the pixel, the two neighbours' mean depth shows a recess.
                down, right = RECESS_RADIUS_PX * axis, RECESS_RADIUS_PX * (1 - axis)
                neighbours = depths_px[max(y - down, 0), max(x - right, 0)]
                neighbours += depths_px[min(y + down, height - 1), min(x + right, width - 1)]
                sample[7] += min(max((depths_px[y, x] - neighbours / 2) / RECESS_RADIUS_PX, 0.0), 1.0)
            row, column = (
                _clamp_index(y + corner[1], len(colours)),
                _clamp_index(x + corner[0], colours.shape[1]),
            )
            sample[REGRESSOR_COUNT] = colours[row, column, 0]
            square_sum += sample[REGRESSOR_COUNT] ** 2
            for row in range(REGRESSOR_COUNT):
                for column in range(row, REGRESSOR_COUNT + 1):
                    system[row, column] += sample[row] * sample[column]
    count = system[0, 0] + 1e-9
    variance = max(square_sum / count - (system[0, REGRESSOR_COUNT] / count) ** 2, 0.0) + BRIGHTNESS_NOISE**2
    features[0], features[6] = math.log(variance), system[0, REGRESSOR_COUNT] / count
    features[3] = 1 - (system[0, 1] ** 2 + system[0, 2] ** 2 + system[0, 3] ** 2) / count**2
    for row in range(REGRESSOR_COUNT):
        system[row, row] += 1e-3 * count * (row > 0) + 1e-6
    solve_in_place(system, coefficients)
    for row in range(REGRESSOR_COUNT):
        # Elimination has left each regressor's sequential sum of squares in its row.
        square_sum -= system[row, REGRESSOR_COUNT] ** 2 / system[row, row]
        residual = (max(square_sum, 0.0) / count + BRIGHTNESS_NOISE**2) / variance
        features[1 if row < LINEAR_REGRESSOR_COUNT else 2] = math.sqrt(residual)
    product_sum, predicted_sum, observed_sum = 0.0, 1e-4 * count, 1e-4 * count
    for y in range(1, samples.shape[0]):
        for x in range(1, samples.shape[1]):
            for down in range(2):
                if samples[y, x, 0] * samples[y - down, x - 1 + down, 0] > 0:
                    predicted = 0.0
                    for row in range(1, REGRESSOR_COUNT):
                        predicted += coefficients[row] * (
                            samples[y, x, row] - samples[y - down, x - 1 + down, row]
                        )
                    observed = (
                        samples[y, x, REGRESSOR_COUNT] - samples[y - down, x - 1 + down, REGRESSOR_COUNT]
                    )
                    product_sum += predicted * observed
                    predicted_sum += predicted * predicted
                    observed_sum += observed * observed
    features[4], features[5] = (
        product_sum / math.sqrt(predicted_sum * observed_sum),
        math.log(observed_sum / count),
    )
