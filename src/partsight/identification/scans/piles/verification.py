"""Occlusion-aware verification of a pose, by rendering the part into the range image."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Pose
from partsight.geometry.point_cloud.sampling import sample_indices
from partsight.geometry.pose import apply_pose, invert_pose
from partsight.geometry.registration.icp import refine_pose
from partsight.identification.scans.piles.proposals import PartTemplate, PoseProposal
from partsight.identification.scans.piles.range_image import RangeImage
from partsight.imaging.render import rasterise_mesh

INLIER_SIGMAS = 3.0
INLIER_SIZE_FRACTION = 0.003  # Of a part's size; allows for tessellation and manufacturing error.
ASSOCIATION_SIZE_FRACTION = 0.025  # Points this near a coarse pose take part in ICP.
ICP_POINT_COUNT = 250  # Fixes a pose to a fraction of the noise.
ICP_SCALE_FRACTIONS = (0.02, 0.012, 0.008, 0.005, 0.004)  # Of a part's size.
MAX_RAY_OFFSET_PIXELS = 4.0  # Between a rendered depth and an inlier's, on a steep surface.
MIN_INLIER_COUNT = 30  # Fewer constrain no pose.
MIN_RETURN_COSINE = 0.45  # Sensors may miss a steeper surface.
OVERHANG_WIDTH_PIXELS = 3  # Reaches well beyond the tolerance, so that only a real continuation counts.
# Of a part's size: the radius of the disc whose area a local defect has at most, and its greatest depth.
MAX_DEFECT_RADIUS_FRACTION, MAX_DEFECT_DEPTH_FRACTION = 0.09, 0.08
MIN_ENCLOSED_FRACTION = 0.9  # Of a defect's pixels, within the part's outline and that depth.
MIN_DEFECT_PIXEL_COUNT = 4  # Clear of depth edges; fewer are outliers.
MIN_STEP_RATIO = 0.85  # Of the heights of a patch at its border and overall. A lump has a flank.
HEIGHT_QUANTILE = 0.75  # An oblique view shows a wall, which rises gradually, along half of the border.
_DILATION_KERNEL = np.ones((5, 5), np.uint8)  # Adds a defect's flank, which is nearly within the tolerance.
_OPENING_KERNEL = np.ones((2, 2), np.uint8)  # Removes the one-pixel lines that sampling leaves on contours.


@dataclass(frozen=True, slots=True, eq=False)
class VerifiedPose:
    """A part at a pose, with the pixels for and against it."""

    template: PartTemplate
    pose: Pose  # Scan to CAD.
    inliers: Ints  # The flat indices of the foreground pixels on its surface.
    rendered_count: int  # Its pixels if nothing hid it.
    violation_count: int  # Pixels at which the scan sees through it.
    missing_count: int  # Pixels at which it faces the sensor but the scan has no point.
    overhang: Ints  # The flat indices of the pixels that continue its surface but are not on it.
    smooth_overhang: Ints  # Those that do so without a step or a concave crease.
    rms_mm: float  # Of the inliers' distances.
    defect: Ints  # The flat indices of the largest enclosed patch off its surface: a dent or a lump.
    defect_violation_count: int  # The violations among those.
    is_defect_stepped: bool  # The patch rises by a step, as a small object that lies on the part does.

    @property
    def visible_fraction(self) -> float:
        return len(self.inliers) / max(self.rendered_count, 1)


def verify_proposal(
    proposal: PoseProposal, image: RangeImage, links: Ints, smooth_links: Ints
) -> VerifiedPose | None:
    """Refine `proposal` on the exact surface and compare it with `image`; None if too few points support it.

    `links` holds the (2, n) flat indices of depth-continuous neighbours, and `smooth_links` those of
    neighbours within a smooth patch.
    """
    template, size_mm = proposal.template, proposal.template.samples.size_mm
    coarse = _compare_rendering(template, proposal.pose, image, ASSOCIATION_SIZE_FRACTION)
    # The segment's points beyond the rendering's outline pull a flat part into position.
    pixels = np.union1d(coarse.inliers, proposal.segment.pixels)
    points = image.points.reshape(-1, 3)[pixels[sample_indices(len(pixels), 2 * ICP_POINT_COUNT)]]
    closest = template.surface.find_closest_points(
        apply_pose(proposal.pose, points), max_distance_mm=ASSOCIATION_SIZE_FRACTION * size_mm
    )
    points = points[closest.triangles >= 0]
    if len(points) < MIN_INLIER_COUNT:
        return None
    points = points[sample_indices(len(points), ICP_POINT_COUNT)]
    pose = refine_pose(
        template.surface, points, proposal.pose, np.multiply(ICP_SCALE_FRACTIONS, size_mm).tolist()
    )
    verified = _compare_rendering(template, pose, image, INLIER_SIZE_FRACTION)
    if len(verified.inliers) < MIN_INLIER_COUNT:
        return None
    return replace(
        verified,
        overhang=_find_overhang(verified, image, links),
        smooth_overhang=_find_overhang(verified, image, smooth_links),
    )


def compute_tolerance_mm(
    template: PartTemplate, image: RangeImage, size_fraction: float = INLIER_SIZE_FRACTION
) -> float:
    """Return the largest distance of an inlier: the noise of `image`, plus `size_fraction` of the part."""
    return INLIER_SIGMAS * image.noise_mm + size_fraction * template.samples.size_mm


def _compare_rendering(
    template: PartTemplate, pose: Pose, image: RangeImage, tolerance_fraction: float
) -> VerifiedPose:
    """Classify the pixels of `template` at `pose`, with a tolerance of `tolerance_fraction` of its size."""
    model, to_scan = template.model, invert_pose(pose)
    tolerance_mm = compute_tolerance_mm(template, image, tolerance_fraction)
    image_width = image.depth.shape[1]
    rows, columns = np.divmod(image.find_pixels(apply_pose(to_scan, template.samples.points))[0], image_width)
    border = int(2 * template.samples.spacing_mm / image.pixel_mm) + 2
    top, left = max(rows.min() - border, 0), max(columns.min() - border, 0)
    window = np.s_[top : rows.max() + border, left : columns.max() + border]
    depth, (x, y) = image.depth[window], image.camera.centre
    camera = replace(
        image.camera, pose=image.camera.pose @ to_scan, size=depth.shape[::-1], centre=(x - left, y - top)
    )
    raster = rasterise_mesh(model.vertices, model.triangles, camera)
    is_rendered = raster.mask
    triangles = raster.triangle[is_rendered]
    normals = model.normals[triangles]
    offsets = (
        apply_pose(pose, image.points[window][is_rendered]) - model.vertices[model.triangles[triangles, 0]]
    )
    heights = np.einsum("ij,ij->i", offsets, normals)
    ray_offsets = depth[is_rendered] - raster.depth[is_rendered]
    is_on_surface = (np.abs(heights) < tolerance_mm) & (
        np.abs(ray_offsets) < MAX_RAY_OFFSET_PIXELS * image.pixel_mm + 2 * tolerance_mm
    )
    is_inlier = is_on_surface & image.is_foreground[window][is_rendered]
    is_empty = np.isinf(ray_offsets)
    faces_sensor = np.abs(normals @ camera.pose[2, :3]) > MIN_RETURN_COSINE

    def open_mask(selection: Bools, outside: Bools | bool = False) -> Bools:
        mask = np.full(depth.shape, outside, np.uint8)
        mask[is_rendered] = selection
        return cv2.morphologyEx(mask, cv2.MORPH_OPEN, _OPENING_KERNEL).view(bool)

    def list_pixels(mask: Bools) -> Ints:
        rows, columns = np.nonzero(mask)
        return np.asarray((rows + top) * image_width + columns + left)

    is_off_surface = ~is_on_surface & ~is_empty
    is_violation = open_mask(is_off_surface & (ray_offsets > 0))
    is_defect, is_stepped = np.zeros(depth.shape, bool), False
    if tolerance_fraction < ASSOCIATION_SIZE_FRACTION:
        size_mm, protrusions_mm = template.samples.size_mm, np.full(depth.shape, np.inf)
        protrusions_mm[is_rendered] = -ray_offsets
        is_shallow = np.abs(protrusions_mm) < MAX_DEFECT_DEPTH_FRACTION * size_mm
        is_core = _find_defect(
            open_mask(is_off_surface, image.is_foreground[window]),
            is_shallow,
            image.is_depth_edge[window],
            np.pi * (MAX_DEFECT_RADIUS_FRACTION * size_mm / image.pixel_mm) ** 2,
        )
        is_defect = cv2.dilate(is_core.view(np.uint8), _DILATION_KERNEL).view(bool) & is_shallow
        is_stepped = _is_stepped(is_core, protrusions_mm)
    return VerifiedPose(
        template,
        pose,
        list_pixels(is_rendered)[is_inlier],
        int(np.count_nonzero(faces_sensor | is_inlier)),
        int(np.count_nonzero(is_violation)),
        int(np.count_nonzero(open_mask(is_empty & faces_sensor))),
        np.empty(0, np.intp),
        np.empty(0, np.intp),
        float(np.sqrt(np.square(heights[is_inlier]).sum() / max(is_inlier.sum(), 1))),
        list_pixels(is_defect),
        int(np.count_nonzero(is_defect & is_violation)),
        is_stepped,
    )


def _find_defect(is_unexplained: Bools, is_shallow: Bools, is_edge: Bools, max_count: float) -> Bools:
    """Return the mask of the largest component of `is_unexplained` that could be one dent or lump.

    It has at most `max_count` pixels, nearly all in `is_shallow`. A neighbour's pixels continue beyond that,
    and mixed pixels are all in `is_edge`.
    """
    label_count, labels = cv2.connectedComponents(is_unexplained.view(np.uint8), connectivity=4)
    counts, shallow_counts, inner_counts = (
        np.bincount(labels[mask].astype(np.intp), minlength=label_count)
        for mask in (is_unexplained, is_shallow, is_unexplained & ~is_edge)
    )
    counts[(counts > max_count) | (shallow_counts < MIN_ENCLOSED_FRACTION * counts)] = 0
    counts[inner_counts < MIN_DEFECT_PIXEL_COUNT] = 0
    return np.asarray(is_unexplained & is_shallow & (labels == counts.argmax()))


def _is_stepped(is_patch: Bools, protrusions_mm: Floats) -> bool:
    """Return whether the pixels `is_patch` protrude towards the sensor by their full height at the border."""
    if not is_patch.any():
        return False
    is_inner = cv2.erode(is_patch.view(np.uint8), np.ones((3, 3), np.uint8), borderValue=0).view(bool)
    height_mm, border_mm = (
        np.quantile(protrusions_mm[mask], HEIGHT_QUANTILE) for mask in (is_patch, is_patch & ~is_inner)
    )
    return bool(border_mm > MIN_STEP_RATIO * height_mm > 0)


def _find_overhang(verified: VerifiedPose, image: RangeImage, links: Ints) -> Ints:
    """Return the foreground pixels that `links` join to the inliers of `verified` but that lie off its part.

    A part that fits only a piece of a larger object has them along that piece's border.
    """
    template = verified.template
    is_reached = np.zeros(image.depth.size, bool)
    is_reached[verified.inliers] = True
    first, second = links
    for _ in range(OVERHANG_WIDTH_PIXELS):
        crossing = is_reached[first] != is_reached[second]
        is_reached[first[crossing]] = is_reached[second[crossing]] = True
    is_reached[verified.inliers] = False
    pixels = np.flatnonzero(is_reached)
    tolerance_mm = compute_tolerance_mm(template, image)
    points = apply_pose(verified.pose, image.points.reshape(-1, 3)[pixels])
    return np.asarray(
        pixels[template.surface.find_closest_points(points, max_distance_mm=2 * tolerance_mm).triangles < 0]
    )
