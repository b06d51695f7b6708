"""Edge detection in photos and in rendered meshes."""

from dataclasses import dataclass

import cv2
import numpy as np
from cv2.typing import MatLike

from partsight.imaging import edge_points
from partsight.imaging.array_types import Floats, Ints, Mask, RgbImage
from partsight.imaging.edge_points import (
    CONTRAST,
    EDGE_COLUMN_COUNT,
    FACET_EDGE_COSINE,
    FEATURE_EDGE_COSINE,
    WEIGHT,
    X,
    Y,
)
from partsight.imaging.render import Camera, Raster

# The fine scale suppresses pixel noise; the broad one matches a penumbra.
FINE_SIGMA_PX, BROAD_SIGMA_PX = 0.8, 3.0
# A shadow's edge is as steep at the broad scale as at the fine. So, nearly, is a part's rounded one.
SOFTNESS_ON_PART = 0.6
NOISE_MULTIPLE = 2.2  # Of the median gradient: noise alone seldom rises above it.
LOCAL_NOISE_MULTIPLE = 1.0  # Of the local median gradient, which texture raises.
MIN_GRADIENT = 0.35  # Grey levels a pixel: compression leaves steps this high in a noiseless image.
MIN_CONTRAST = 0.5  # In noise floors; weaker maxima would have a weight below 0.2.
MAX_LOCAL_NOISE_RATIO = 2.5  # Times the whole image's noise: beyond that it is detail, not noise.
MIN_CHAIN_CONTRAST = 12.0  # Summed weight. Speckle makes short chains.
MIN_DEPTH_STEP_PX = 0.6  # Smaller depth steps come from rasterisation.
CHAIN_CONTRAST_CAP = 2.0  # Per point, so that a few specular pixels cannot make a chain.
DARK_OFFSET = 60.0  # Brightness is compared by ratio down to about this level, below which noise rules.
# Brightness and two differences of colour, which are weak in numbers but seldom noisy.
RGB_TO_OPPONENT = np.array([[0.33, 0.42, 0.25], [0.6, -0.6, 0.0], [0.25, 0.25, -0.5]], dtype=np.float32)
LOG_INTENSITY_TABLE = (190 * np.log1p(np.arange(256) / DARK_OFFSET)).astype(np.float32)


@dataclass(frozen=True, slots=True, eq=False)
class ImageGradients:
    """Per-pixel colour gradients, with magnitudes in units of the local noise floor."""

    magnitude: Floats
    coarse_magnitude: Floats  # At a coarser scale.
    direction_x: Floats  # With `along_y`, the unit direction.
    direction_y: Floats

    @classmethod
    def from_image(cls, image: RgbImage) -> ImageGradients:
        """Compute the gradients of an RGB `image` at the fine and the coarse scale."""
        fine = cv2.GaussianBlur(
            cv2.transform(cv2.LUT(image, LOG_INTENSITY_TABLE), RGB_TO_OPPONENT), (0, 0), FINE_SIGMA_PX
        )
        magnitude, direction_x, direction_y = compute_colour_gradient(fine)
        coarse = compute_colour_gradient(cv2.GaussianBlur(fine, (0, 0), BROAD_SIGMA_PX))[0]
        noise_floor = _estimate_noise_floor(magnitude)
        return cls(magnitude / noise_floor, coarse / noise_floor, direction_x, direction_y)

    def detect_edges(self, on_part: Mask | None = None) -> Floats:
        """Return the (n, 7) edge list without noise and shadow edges; softer edges count within `on_part`."""
        softness = 1 if on_part is None else np.where(on_part, SOFTNESS_ON_PART, 1).astype(np.float32)
        contrast = np.maximum(self.magnitude - softness * self.coarse_magnitude, 0)
        points = np.zeros((np.count_nonzero(contrast), EDGE_COLUMN_COUNT), dtype=np.float32)
        points = points[
            : edge_points.find_gradient_maxima(
                self.magnitude, self.direction_x, self.direction_y, contrast, points
            )
        ]
        points = points[points[:, CONTRAST] > MIN_CONTRAST]
        points[:, WEIGHT] = 1 - 1 / (1 + points[:, CONTRAST] ** 2)
        return points[_sum_chain_contrast(points, contrast.shape) >= MIN_CHAIN_CONTRAST]


def build_edge_index_image(edges: Floats, shape: tuple[int, ...]) -> Ints:
    """Return an image of indices into `edges`, -1 elsewhere, whose lines are 4-connected."""
    lookup = np.full(shape, -1, dtype=np.int32)
    edge_points.draw_edge_indices(edges, lookup)
    return lookup


def extract_rendered_edges(
    raster: Raster, normals: Floats, camera: Camera, mesh_error_mm: float = 0.0, facets: bool = False
) -> Floats:
    """Return the (n, 7) edge list of `raster`, given (m, 3) triangle `normals` in the model frame.

    Depth steps within the mesh's error in millimetres are ignored. With `facets`, the tessellation edges of
    curved faces are included with zero weight.
    """
    intrinsics = (
        float(camera.centre[0]),
        float(camera.centre[1]),
        1 / (camera.distance_mm * camera.px_per_mm),
    )
    points = np.empty((2 * raster.depth.size, EDGE_COLUMN_COUNT), dtype=np.float32)
    count = edge_points.extract_raster_edges(
        raster.depth * np.float32(camera.px_per_mm),
        np.asarray(raster.triangle, np.int32),
        normals @ camera.pose[:3, :3].T.astype(np.float32),
        intrinsics,
        (
            MIN_DEPTH_STEP_PX + mesh_error_mm * camera.px_per_mm,
            FACET_EDGE_COSINE if facets else FEATURE_EDGE_COSINE,
        ),
        points,
    )
    return points[:count].copy()


def get_edge_pixels(edges: Floats) -> tuple[Ints, Ints]:
    """Return the row and column indices of the pixels nearest to `edges`."""
    return np.rint(edges[:, Y]).astype(np.intp), np.rint(edges[:, X]).astype(np.intp)


def compute_colour_gradient(image: MatLike) -> tuple[Floats, Floats, Floats]:
    """Return the magnitude and unit direction (x, y) of the Di Zenzo multichannel gradient."""
    gradient_x = cv2.Scharr(image, cv2.CV_32F, 1, 0, scale=1 / 32)
    gradient_y = cv2.Scharr(image, cv2.CV_32F, 0, 1, scale=1 / 32)
    channel_sum = np.ones((1, 3), dtype=np.float32)
    xx, yy, xy = (
        cv2.transform(product, channel_sum)
        for product in (gradient_x * gradient_x, gradient_y * gradient_y, gradient_x * gradient_y)
    )
    largest = (xx + yy + cv2.magnitude(xx - yy, 2 * xy)) / 2
    x_dominates = xx >= yy
    direction_x, direction_y = (
        np.where(x_dominates, largest - yy, xy),
        np.where(x_dominates, xy, largest - xx),
    )
    length = cv2.magnitude(direction_x, direction_y) + np.float32(1e-12)
    return np.sqrt(largest), direction_x / length, direction_y / length


def _estimate_noise_floor(magnitude: Floats) -> Floats:
    """Return the minimum significant gradient magnitude at each pixel."""
    subsampled = np.ascontiguousarray(magnitude[::4, ::4])
    global_floor = max(NOISE_MULTIPLE * float(np.quantile(subsampled, 0.3)), MIN_GRADIENT)
    coarse = cv2.medianBlur(subsampled, 5) * np.float32(LOCAL_NOISE_MULTIPLE)
    return np.asarray(
        cv2.resize(
            np.clip(coarse, global_floor, MAX_LOCAL_NOISE_RATIO * global_floor), magnitude.shape[::-1]
        ),
        np.float32,
    )


def _sum_chain_contrast(points: Floats, shape: tuple[int, ...]) -> Floats:
    """Return, for each edge point, the summed contrast of its connected component."""
    edge_image = np.zeros(shape, dtype=np.uint8)
    edge_image[get_edge_pixels(points)] = 1
    chain = np.asarray(cv2.connectedComponents(edge_image)[1], np.int32)[get_edge_pixels(points)]
    return np.asarray(np.bincount(chain, np.minimum(points[:, CONTRAST], CHAIN_CONTRAST_CAP))[chain], float)
