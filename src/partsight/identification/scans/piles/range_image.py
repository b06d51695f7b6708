"""A scan as a range image, seen from its estimated viewpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.point_cloud.sampling import compute_principal_axes, sample_indices
from partsight.geometry.pose import build_frame_along, make_pose, sample_sphere_directions
from partsight.imaging.render import Camera, compute_view_rotation

PIXEL_SPACINGS = 1.25  # A rotated sensor grid then leaves almost no pixel empty.
MAX_FOREGROUND_PIXEL_COUNT = 40_000  # Bounds the time on dense scans, which get larger pixels.
MARGIN_FRACTION = 0.25  # Of the foreground's extent: the background there refutes poses that overhang it.
SHADOW_RADII = 2.0  # Of the foreground: its shadows lie within this distance of its centre.
VIEW_POINT_COUNT = 12_000  # Resolves the viewpoint to about four degrees.
VIEW_POINTS_PER_PIXEL = 4.0  # A random sample then leaves 2% of the pixels empty.
COARSE_DIRECTION_COUNT = 200  # Over the sphere: 14 degrees apart.
MIN_ELEVATION_SINE = 0.55  # Sensors look into a pile from within 57 degrees of the vertical.
HIDDEN_DEPTH_PIXELS = 3.0  # A surface at 70 degrees spans this depth within one pixel.
# Of the direction in radians, and of radius over distance.
COARSE_STEPS, FINE_STEPS = (0.12, 0.12, 0.06, 0.06, 0.03), (0.04, 0.04, 0.02, 0.02, 0.01, 0.01)
FINE_VIEW_POINT_COUNT = 120_000  # Usually every point, whose regular grid resolves a fraction of a degree.
MIN_RANGE_RATIO = np.float32(0.2)  # Of the sensor's distance; keeps an outlier beside it within the image.
MAX_INVERSE_DISTANCE = 0.7  # Radius over distance, for a field of view of 70 degrees.
INITIAL_INVERSE_DISTANCE = 0.2  # A typical scanner's; the search refines it.
EXTENT_QUANTILES = (0.001, 0.999)  # Excludes outliers from the image's bounds.
MIN_EDGE_STEP_PIXELS = 3.0  # Over two pixels: a slope of 56 degrees.


@dataclass(frozen=True, eq=False)
class RangeImage:
    """The nearest scan point in each pixel of `camera`."""

    camera: Camera
    points: Floats  # (height, width, 3) in the scan's frame; NaN where there is none.
    depth: Floats  # (height, width) along the camera's axis; infinite where there is none.
    is_foreground: Bools  # (height, width)
    noise_mm: float

    @property
    def pixel_mm(self) -> float:
        """The side of a pixel at the distance of the foreground."""
        return 1 / self.camera.px_per_mm

    @property
    def view_direction(self) -> Floats:
        """The (3,) unit vector from the scene towards the camera."""
        return np.asarray(-self.camera.pose[2, :3])

    @cached_property
    def nearest_depth(self) -> Floats:
        """The least depth within one pixel of each pixel: nothing solid lies in front of it."""
        return np.asarray(cv2.erode(self.depth, np.ones((3, 3), np.uint8)))

    @cached_property
    def is_depth_edge(self) -> Bools:
        """The mask of the pixels beside a step in depth or a hole, where a sensor mixes near and far."""
        farthest_depth = cv2.dilate(self.depth, np.ones((3, 3), np.uint8))
        return np.asarray(farthest_depth > self.nearest_depth + MIN_EDGE_STEP_PIXELS * self.pixel_mm)

    def find_pixels(self, points: Points) -> tuple[Ints, Floats]:
        """Return the flat pixel index and the depth of each of the (n, 3) `points`.

        Points outside the image get the border's pixels, which are empty.
        """
        return _find_pixels(self.camera, points)


def build_range_image(
    points: Points, is_foreground: Bools, spacing_mm: float, noise_mm: float, up: Floats | None
) -> RangeImage:
    """Return the range image of the (n, 3) `points` around those in the mask `is_foreground`.

    `spacing_mm` is the points' spacing, and `up` the floor's normal if there is one.
    """
    foreground = points[is_foreground]
    sample = foreground[sample_indices(len(foreground), VIEW_POINT_COUNT)]
    centre = np.median(sample, axis=0)
    radius_mm = float(np.quantile(np.linalg.norm(sample - centre, axis=1), EXTENT_QUANTILES[1]))
    offsets = points - centre
    # The floor under a tall pile is included, since its shadows show the viewpoint.
    squared_radii = np.einsum("ij,ij->i", offsets, offsets) - (0 if up is None else (offsets @ up) ** 2)
    nearby = offsets[squared_radii < (SHADOW_RADII * radius_mm) ** 2]
    direction, inverse_distance = _estimate_viewpoint(nearby / radius_mm, spacing_mm / radius_mm, up)
    rotation = compute_view_rotation(direction)
    pixel_mm = spacing_mm * max(PIXEL_SPACINGS, np.sqrt(len(foreground) / MAX_FOREGROUND_PIXEL_COUNT))
    distance_mm = radius_mm / inverse_distance if inverse_distance > 0 else np.inf
    camera = Camera(make_pose(rotation, -rotation @ centre), 1 / pixel_mm, (0, 0), (0.0, 0.0), distance_mm)
    low, high = np.nanquantile(camera.project(sample)[:, :2], EXTENT_QUANTILES, axis=0)
    margin = MARGIN_FRACTION * (high - low).max() + 2
    width, height = (high - low + 2 * margin).astype(int).tolist()
    camera = replace(camera, size=(width, height), centre=(margin - low[0], margin - low[1]))
    pixels, depths = _find_pixels(camera, points)
    depth = _fill_depth_buffer(pixels, depths, width * height).reshape(height, width)
    depth[[0, -1]] = depth[:, [0, -1]] = np.inf
    is_nearest = depth.ravel()[pixels] == depths
    image_points, image_foreground = np.full((height * width, 3), np.nan), np.zeros(height * width, bool)
    image_points[pixels[is_nearest]] = points[is_nearest]
    image_foreground[pixels[is_nearest]] = is_foreground[is_nearest]
    _fill_pinholes(width, depth.ravel(), image_points, image_foreground)
    return RangeImage(
        camera,
        image_points.reshape(height, width, 3),
        depth,
        image_foreground.reshape(height, width),
        noise_mm,
    )


def _fill_pinholes(width: int, depths: Floats, points: Points, is_foreground: Bools) -> None:
    """Give each empty pixel between two occupied ones a point of theirs, in flat images of rows of `width`.

    Resampling leaves such pixels, which would otherwise count as contours.
    """
    for stride in (1, width):
        is_empty = np.isinf(depths)
        holes = stride + np.flatnonzero(
            is_empty[stride:-stride] & ~is_empty[: -2 * stride] & ~is_empty[2 * stride :]
        )
        for values in (depths, points, is_foreground):
            values[holes] = values[holes - stride]


def _find_pixels(camera: Camera, points: Points) -> tuple[Ints, Floats]:
    """Return the flat index of the pixel of `camera` at each of the (n, 3) `points`, and its depth."""
    x, y, _ = np.nan_to_num(camera.project(points).T, copy=False) + 0.5
    width, height = camera.size
    pixels = y.clip(0, height - 1).astype(np.intp) * width + x.clip(0, width - 1).astype(np.intp)
    return pixels, (points @ camera.pose[2, :3] + camera.pose[2, 3]).astype(np.float32)


def _fill_depth_buffer(pixels: Ints, depths: Floats, pixel_count: int) -> Floats:
    """Return the least of `depths` in each of `pixel_count` pixels; infinite where `pixels` has none."""
    buffer = np.full(pixel_count, np.inf, np.float32)
    np.minimum.at(buffer, pixels, depths)
    return buffer


def _estimate_viewpoint(points: Points, spacing: float, up: Floats | None) -> tuple[Floats, float]:
    """Return the direction and inverse distance of the viewpoint from which `points` tile an image.

    The (n, 3) `points` and their `spacing` are in units of the foreground's radius, about its centre.
    """
    compute_cost = _make_tiling_cost(points, spacing, VIEW_POINT_COUNT)
    directions = sample_sphere_directions(COARSE_DIRECTION_COUNT)
    if up is None:
        # A pile's tops are convex, so most of its points lie on the sensor's side of their mean.
        up = compute_principal_axes(points)[2]
        up = up if np.median(points @ up) > np.mean(points @ up) else -up
    viewpoint = min(
        (
            (direction, INITIAL_INVERSE_DISTANCE)
            for direction in directions[directions @ up > MIN_ELEVATION_SINE]
        ),
        key=lambda candidate: compute_cost(*candidate),
    )
    viewpoint = _search_pattern(compute_cost, viewpoint, COARSE_STEPS)
    return _search_pattern(_make_tiling_cost(points, spacing, FINE_VIEW_POINT_COUNT), viewpoint, FINE_STEPS)


def _make_tiling_cost(points: Points, spacing: float, max_count: int) -> Callable[[Floats, float], float]:
    """Return the cost of a direction and an inverse distance, on up to `max_count` of the (n, 3) `points`.

    From the sensor's position no point hides another, and objects fill their shadows, so outlines are short.
    """
    sample = points[sample_indices(len(points), max_count)]
    pixel = spacing * np.sqrt(VIEW_POINTS_PER_PIXEL * len(points) / len(sample))
    coordinates = np.ascontiguousarray(sample.T, np.float32)

    def compute_cost(direction: Floats, inverse_distance: float) -> float:
        x, y, depths = compute_view_rotation(direction).astype(np.float32) @ coordinates
        scales = np.float32(1 / pixel) / np.maximum(
            1 + np.float32(inverse_distance) * depths, MIN_RANGE_RATIO
        )
        columns, rows = (((values := axis * scales) - values.min()).astype(np.intp) for axis in (x, y))
        width = int(columns.max()) + 2
        pixels = (rows + 1) * width + columns
        buffer = _fill_depth_buffer(pixels, depths, int(pixels.max()) + width + 1)
        hidden_count = np.count_nonzero(depths - buffer[pixels] > HIDDEN_DEPTH_PIXELS * pixel)
        is_empty = np.isinf(buffer)
        outline_length = sum(np.count_nonzero(is_empty[step:] != is_empty[:-step]) for step in (1, width))
        return float(hidden_count + VIEW_POINTS_PER_PIXEL * outline_length / 2)

    return compute_cost


def _search_pattern(
    compute_cost: Callable[[Floats, float], float], viewpoint: tuple[Floats, float], steps: Sequence[float]
) -> tuple[Floats, float]:
    """Return `viewpoint`, a direction and an inverse distance, after the best move of each of `steps`."""
    for step in steps:
        direction, inverse_distance = viewpoint
        tangents = step * build_frame_along(direction)[:2]
        moves = [
            ((direction + offset) / np.hypot(1, step), inverse_distance) for offset in (*tangents, *-tangents)
        ]
        moves += [
            (direction, float(np.clip(inverse_distance + change, 0, MAX_INVERSE_DISTANCE)))
            for change in (step, -step)
        ]
        viewpoint = min([viewpoint, *moves], key=lambda move: compute_cost(*move))
    return viewpoint
