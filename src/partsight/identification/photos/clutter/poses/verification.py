"""Refine one posed part against a window of the photo, render it, and score the evidence for it."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from partsight.identification.photos.clutter.edge_image import MATCH_RADIUS_PX, EdgeImage
from partsight.identification.photos.clutter.poses import evidence_kernels as kernels
from partsight.identification.photos.clutter.poses.pose_kernels import (
    INVERSE_FOCAL,
    ORIGIN,
    SCALE,
    refine_poses,
)
from partsight.identification.photos.clutter.poses.templates import PartTemplate, sample_model_points
from partsight.identification.photos.clutter.scene import Scene
from partsight.identification.photos.verification.edge_kernels import (
    MAX_CORRESPONDENCES,
    search_along_normals,
)
from partsight.identification.photos.verification.object_crop import CropWindow
from partsight.imaging.array_types import Floats, Ints, Mask, RgbImage
from partsight.imaging.edge_points import NORMAL_X
from partsight.imaging.render import Camera

MARGIN_PX = 7  # Around a rendering: room for the surroundings' colours and edges.
MAX_RENDERED_SIDE_PX = 520  # A pose that needs more has diverged.
OVERLAP_LOGIT = 15.0  # Trades a region's objectness against its overlap with a silhouette.
_FEATURE_ENDS = np.cumsum(
    [
        kernels.SEGMENT_FEATURE_COUNT,
        kernels.EDGE_FEATURE_COUNT,
        kernels.COLOUR_FEATURE_COUNT,
        kernels.CLUTTER_FEATURE_COUNT,
        kernels.SHADING_FEATURE_COUNT,
        13,
    ]
).tolist()


@dataclass(frozen=True, slots=True, eq=False)
class Stage:
    """The effort of one verification."""

    is_fine: bool  # Which mesh it renders.
    point_count: int
    search_radii_px: tuple[tuple[int, ...], ...]  # The model points are rendered anew for each tuple.


COARSE_STAGE = Stage(False, 120, ((5, 3),))
FINE_STAGE = Stage(True, 260, ((7, 4), (4, 2)))


@dataclass(frozen=True, slots=True, eq=False)
class Hypothesis:
    """A posed part with its rendering and the logit that it is there, apart from the evidence of scale."""

    template: PartTemplate
    pose: Floats  # See `pose_kernels`.
    logit: float
    features: Floats
    covered_areas_px: Floats  # Per superpixel, under the silhouette.
    visible_areas_px: Floats  # The same, without what is hidden.
    window: CropWindow
    corner: Ints  # The window pixel at the top left of `states`.
    states: RgbImage  # Per rendered pixel, as in `evidence_kernels`.

    @property
    def px_per_mm(self) -> float:
        return float(self.pose[SCALE])

    @property
    def visible_fraction(self) -> float:
        return max(1 - float(self.features[0]), 0.0)

    @property
    def foreground_fraction(self) -> float:
        """The expected fraction of the silhouette that is on its own foreground segments."""
        return float(self.features[3])

    @property
    def region_overlap(self) -> float:
        """The intersection over union of the visible pixels with the most similar region."""
        return float(self.features[_FEATURE_ENDS[-2]])

    def resample_mask(self, mask: Mask) -> tuple[Mask, Ints]:
        """Return `mask`, which is on the grid of `states`, in photo pixels, and its top left pixel."""
        origin, step = self.window.map_to_photo(self.corner.astype(float)), 1 / self.window.zoom
        corner, size = np.floor(origin).astype(int), (np.multiply(mask.shape[::-1], step) + 1).astype(int)
        levels = cv2.warpAffine(
            mask * np.uint8(255), np.column_stack([step * np.eye(2), origin - corner]), size.tolist()
        )
        return np.asarray(levels >= max(levels.max() // 2, 1)), corner


def verify_pose(
    scene: Scene, image: EdgeImage, template: PartTemplate, pose: Floats, stage: Stage
) -> Hypothesis | None:
    """Return `template` refined from `pose` and scored against `image`, or None if the fit diverges."""
    mesh = template.fine_mesh if stage.is_fine else template.coarse_mesh
    projection, poses = scene.create_projection(image.window), pose[None].copy()
    for radii_px in stage.search_radii_px:
        if (framing := _frame_pose(scene, image.window, template, poses[0])) is None:
            return None
        points = sample_model_points(mesh, framing[0], stage.point_count)[None]
        refine_poses(
            points,
            np.zeros(1, int),
            poses,
            np.zeros((1, 2, 3)),
            projection,
            image.edges,
            image.edge_indices,
            np.array(radii_px),
        )
    if (framing := _frame_pose(scene, image.window, template, poses[0])) is None:
        return None
    (camera, corner), features = framing, np.zeros(_FEATURE_ENDS[-1], np.float32)
    raster, edges = mesh.render_edges(camera)
    edges[:, :NORMAL_X] += corner
    segment, edge, colour, clutter, shading, prior = (
        features[start:end] for start, end in zip([0, *_FEATURE_ENDS], _FEATURE_ENDS, strict=False)
    )
    states, orientations = np.zeros((2, *raster.depth.shape), np.uint8)
    areas_px, triangles = (
        np.zeros((2, len(scene.areas_px)), np.float32),
        np.asarray(raster.triangle, np.int32),
    )
    kernels.classify_pixels(
        triangles,
        corner,
        projection,
        scene.superpixels,
        scene.segment_indices,
        scene.segments,
        states,
        areas_px,
        segment,
    )
    if not (states == kernels.VISIBLE).any():
        return None
    offsets, qualities = np.zeros((2, len(edges), MAX_CORRESPONDENCES), np.float32)
    search_along_normals(edges, image.edges, image.edge_indices, MATCH_RADIUS_PX, offsets, qualities)
    gradients = (image.gradients.magnitude, image.gradients.direction_x, image.gradients.direction_y)
    kernels.measure_edge_support(edges, offsets, qualities, states, corner, gradients, edge)
    kernels.measure_colour_separation(edges, states, corner, image.colours, colour)
    kernels.measure_unexplained_edges(
        edges, states, corner, image.edges, image.edge_indices, orientations, clutter
    )
    rotation = camera.pose[:3, :3]
    depths_px, normals = (
        raster.depth * np.float32(camera.px_per_mm),
        mesh.normals @ rotation.T.astype(np.float32),
    )
    kernels.measure_shading(triangles, depths_px, normals, states, corner, image.colours, shading)
    overlaps = scene.regions.compute_overlaps(areas_px[1])
    prior[:] = (
        overlaps.max(initial=0),
        (scene.regions.logits + OVERLAP_LOGIT * (overlaps - 1)).max(initial=-OVERLAP_LOGIT),
        np.minimum(areas_px[0], scene.areas_px - areas_px[0]).clip(0).sum() / areas_px[0].sum(),
        scene.sharpness,
        template.is_free_form,
        stage.is_fine,
        template.compute_upright_log_densities(rotation[None])[0],
        poses[0, INVERSE_FOCAL] / scene.mean_inverse_focal_length,
        math.log(image.window.zoom),
        *areas_px[1] @ scene.appearances / areas_px[1].sum(),
    )
    logit = float(scene.score("verification", features[None], [template], poses)[0])
    return Hypothesis(
        template, poses[0], logit, features, areas_px[0], areas_px[1], image.window, np.array(corner), states
    )


def create_camera(scene: Scene, window: CropWindow, pose: Floats) -> Camera:
    """Return the camera that renders a mesh at `pose` into `window`."""
    matrix, scale, principal_point = np.eye(4), float(pose[SCALE]), scene.principal_point
    matrix[:3, :3], matrix[:2, 3] = (
        pose[:ORIGIN].reshape(3, 3),
        (pose[ORIGIN:SCALE] - principal_point) / scale,
    )
    (x, y), (width, height) = window.map_from_photo(principal_point).tolist(), window.size.tolist()
    return Camera(
        matrix, scale * window.zoom, (width, height), (x, y), 1 / (float(pose[INVERSE_FOCAL]) * scale)
    )


def _frame_pose(
    scene: Scene, window: CropWindow, template: PartTemplate, pose: Floats
) -> tuple[Camera, tuple[int, int]] | None:
    """Return the camera that renders just the posed `template` in `window`, and its top left window pixel."""
    camera = create_camera(scene, window, pose)
    pixels = camera.project(template.extreme_points).T[:2]
    low, high = pixels.min(axis=1) - MARGIN_PX, pixels.max(axis=1) + MARGIN_PX + 2
    if not (high - low).max() < MAX_RENDERED_SIDE_PX:
        return None
    (left, top), (width, height) = np.floor(low).astype(int).tolist(), (high - low).astype(int).tolist()
    return replace(camera, size=(width, height), centre=(camera.centre[0] - left, camera.centre[1] - top)), (
        left,
        top,
    )
