"""Pose proposals that need no region: each stable pose at every position and yaw on the support plane.

The plane leaves three degrees of freedom, so every position can be tried. The score is that of LINE-2D
(Hinterstoisser et al., 2012): the sum of a response map per edge orientation at the view's sparse points.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight._threads import map_in_threads
from partsight.geometry.arrays import Bools
from partsight.geometry.pose import build_frame_along
from partsight.identification.photos.clutter.edge_image import EdgeImage
from partsight.identification.photos.clutter.poses.evidence_kernels import SEGMENT_FOREGROUND
from partsight.identification.photos.clutter.poses.pose_kernels import (
    ORIGIN,
    POINT_NORMAL,
    POINT_OUTLINE,
    PROBE_DISTANCE_PX,
    SCALE,
)
from partsight.identification.photos.clutter.poses.proposals import PoseBatch, Proposal, fit_poses
from partsight.identification.photos.clutter.poses.support_plane import SupportPlanes, compute_ray_rotations
from partsight.identification.photos.clutter.poses.templates import HEIGHT, PROBABILITY, PartTemplate
from partsight.identification.photos.clutter.scene import Scene
from partsight.imaging.array_types import Floats, Ints
from partsight.imaging.edge_points import CONTRAST, NORMAL_X, NORMAL_Y, WEIGHT

CELL_PX = 2  # The stride of positions, in pixels of the pyramid level.
MATCHED_RADIUS_PX, FITTED_RADIUS_PX = 32, 52  # A part's largest radius in the levels of the two steps.
MIN_RADIUS_PX = 14  # In the photo. A smaller part has too little shape to identify.
TILE_SIDE = 32  # Cells. The scale and the ray are taken as constant over a tile.
TILE_MARGIN = 22  # Cells: the matched radius, with room for the nearer side of a tilted plane.
WINDOW_SIDE = TILE_SIDE + 2 * TILE_MARGIN
ORIENTATION_COUNT = 8
MAX_RESPONSE = 4  # The sum over a view's points must fit in a byte.
TEXTURE_WINDOW, TEXTURE_WEIGHT = 15, 0.7  # A response loses this much of its mean over so many cells a side.
BASE_RESPONSE = 0.3  # Keeps an edgeless cell in texture below one on a plain surface.
NEIGHBOUR_RESPONSE = 0.8  # Of an edge, in the cells around its own.
INNER_EDGE_WEIGHT = 0.4  # Of an edge on no region's boundary, which is more often texture.
ORIENTATION_CONCENTRATION = 2.7  # Von Mises, of the doubled angle: half the response in the next bin.
YAW_COUNT = 30  # 12 degrees apart: half a step moves the outline by less than the responses are spread.
SEARCHED_POSE_COUNT = 5  # The likeliest stable poses.
MATCHES_PER_TILE = 8  # Per part.
MIN_FOREGROUND_FRACTION = 0.04  # Of a tile. With less, it shows only the bench.

ByteArray = NDArray[np.uint8]
_YAWS = np.array(
    [cv2.Rodrigues(np.array([0, 0, 2 * np.pi * index / YAW_COUNT]))[0] for index in range(YAW_COUNT)]
)


@dataclass(frozen=True, slots=True, eq=False)
class _Tile:
    """A square of positions in one pyramid level."""

    centre: Floats  # In photo pixels.
    cell_px: float  # In photo pixels.
    responses: ByteArray  # Flat (ORIENTATION_COUNT, WINDOW_SIDE, WINDOW_SIDE).
    position_mask: ByteArray  # Flat (TILE_SIDE, WINDOW_SIDE): 255 where a part's origin may be.
    foreground: Floats  # Per position, the probability of an unexplained object.


def propose_resting_poses(
    scene: Scene,
    templates: Sequence[PartTemplate],
    plane: SupportPlanes,
    is_free: Bools,
    tile_count: int,
    fit_count: int,
) -> list[Proposal]:
    """Return fitted poses of `templates` on the single `plane`.

    Origins lie in the superpixels `is_free`. Up to `tile_count` pairs of a part and a tile are matched, and
    the `fit_count` best matches are fitted.
    """
    foreground = scene.segments[scene.segment_indices, SEGMENT_FOREGROUND] * is_free
    px_per_mm = plane.predict_scales(np.zeros((1, 2)), np.zeros((1, 1))).item()
    radii_px = [px_per_mm * template.radius_mm for template in templates]
    tiles_by_zoom, tasks = dict[float, list[_Tile]](), list[tuple[int, _Tile]]()
    for index, radius_px in enumerate(radii_px):
        if MIN_RADIUS_PX < radius_px < max(scene.superpixels.shape):
            level = scene.pyramid.get_level(MATCHED_RADIUS_PX / radius_px)
            if level.window.zoom not in tiles_by_zoom:
                tiles_by_zoom[level.window.zoom] = _list_tiles(scene, level, foreground, is_free)
            tasks += [(index, tile) for tile in tiles_by_zoom[level.window.zoom]]
    tasks = sorted(tasks, key=lambda task: -task[1].foreground.sum() * task[1].cell_px)[:tile_count]
    if not tasks:
        return []
    matches = map_in_threads(lambda task: _match_tile(scene, templates[task[0]], plane, task[1]), tasks)
    view_indices, poses, features = map(np.concatenate, zip(*matches, strict=True))
    template_indices = np.repeat([index for index, _ in tasks], MATCHES_PER_TILE)
    logits = scene.score("matching", features, [templates[index] for index in template_indices], poses)
    best = np.argsort(-logits)[:fit_count]
    indices = np.column_stack([template_indices, template_indices, view_indices])[best]
    levels = [scene.pyramid.get_level(max(FITTED_RADIUS_PX / radius_px, 0.05)) for radius_px in radii_px]
    fitted = fit_poses(
        scene,
        templates,
        PoseBatch(indices, poses[best], np.zeros((len(best), 2, 3)), features[best]),
        levels,
        np.tile(foreground > 0.5, (len(templates), 1)),
    )
    parts = [templates[index] for index in indices[:, 0]]
    logits = scene.score("resting", fitted.features, parts, fitted.poses)
    # Proposals in one cell of a coarse grid are taken to be on one object.
    cells = (fitted.poses[:, ORIGIN:SCALE] // np.median(radii_px)) @ (1, 1 << 16)
    return [
        Proposal(levels[index], templates[index], pose, logit, int(cell))
        for index, pose, logit, cell in zip(indices[:, 0], fitted.poses, logits.tolist(), cells, strict=True)
    ]


def _compute_edge_weights(scene: Scene, level: EdgeImage) -> Floats:
    """Return a weight up to 1 for each edge of `level`, which is higher on the boundary of a region."""
    first, second = (
        scene.get_labels(
            level.window.map_to_photo(level.edges[:, :NORMAL_X] + distance * level.edges[:, NORMAL_X:WEIGHT])
        )
        for distance in (-PROBE_DISTANCE_PX, PROBE_DISTANCE_PX)
    )
    keys, indices = np.unique(first * len(scene.areas_px) + second, return_inverse=True)
    boundaries = scene.regions.compute_boundary_strengths(*np.divmod(keys, len(scene.areas_px)))[indices]
    boundaries = (boundaries + (scene.segment_indices[first] != scene.segment_indices[second])) / 2
    contrasts = level.edges[:, CONTRAST]
    return np.asarray(contrasts / (contrasts + 1) * (boundaries + INNER_EDGE_WEIGHT * (1 - boundaries)))


def _compute_responses(scene: Scene, level: EdgeImage) -> ByteArray:
    """Return (ORIENTATION_COUNT, rows, columns) cells: how well a nearby edge has each orientation."""
    height, width = (np.add(level.edge_indices.shape, CELL_PX - 1) // CELL_PX).tolist()
    columns, rows = (
        ((level.edges[:, :NORMAL_X] + 0.5) / CELL_PX).astype(int).clip(0, (width - 1, height - 1)).T
    )
    angles = np.arctan2(level.edges[:, NORMAL_Y], level.edges[:, NORMAL_X])
    responses, weights = (
        np.zeros((ORIENTATION_COUNT, height, width), np.float32),
        _compute_edge_weights(scene, level),
    )
    for index, response in enumerate(responses):
        alignments = np.exp(
            ORIENTATION_CONCENTRATION * (np.cos(2 * (angles - index * math.pi / ORIENTATION_COUNT)) - 1)
        )
        np.maximum.at(response, (rows, columns), (weights * alignments).astype(np.float32))
        response[:] = np.maximum(
            response, NEIGHBOUR_RESPONSE * cv2.dilate(response, np.ones((3, 3), np.uint8))
        )
        response += BASE_RESPONSE - TEXTURE_WEIGHT * cv2.blur(response, (TEXTURE_WINDOW, TEXTURE_WINDOW))
    return np.asarray(np.rint((responses * (MAX_RESPONSE + 1)).clip(0, MAX_RESPONSE)), np.uint8)


def _list_tiles(scene: Scene, level: EdgeImage, foreground: Floats, is_free: Bools) -> list[_Tile]:
    """Return the tiles of `level` that have some `foreground`, which like `is_free` is per superpixel."""
    responses, cell_px = _compute_responses(scene, level), CELL_PX / level.window.zoom
    rows, columns = (
        ((np.arange(count) + 0.5) * cell_px).astype(int).clip(0, side - 1)
        for count, side in zip(responses.shape[1:], scene.superpixels.shape, strict=True)
    )
    labels = scene.superpixels[np.ix_(rows, columns)]
    is_allowed, cell_foreground = (
        np.pad(is_free[labels], (0, TILE_SIDE)),
        np.pad(foreground[labels], (0, TILE_SIDE)),
    )
    responses = np.pad(responses, [(0, 0), *[(TILE_MARGIN, TILE_MARGIN + TILE_SIDE)] * 2])
    tiles = []
    for top, left in product(range(0, len(rows), TILE_SIDE), range(0, len(columns), TILE_SIDE)):
        positions = np.s_[top : top + TILE_SIDE, left : left + TILE_SIDE]
        if cell_foreground[positions].mean() > MIN_FOREGROUND_FRACTION:
            tiles.append(
                _Tile(
                    (np.array([left, top]) + TILE_SIDE / 2) * cell_px - 0.5,
                    cell_px,
                    responses[:, top : top + WINDOW_SIDE, left : left + WINDOW_SIDE].ravel(),
                    np.pad(is_allowed[positions] * np.uint8(255), [(0, 0), (0, 2 * TILE_MARGIN)]).ravel(),
                    cell_foreground[positions],
                )
            )
    return tiles


def _match_tile(
    scene: Scene, template: PartTemplate, plane: SupportPlanes, tile: _Tile
) -> tuple[Ints, Floats, Floats]:
    """Return the view indices, poses and features of the best matches of `template` in `tile`."""
    stable_poses, pixel = template.stable_poses[:SEARCHED_POSE_COUNT], tile.centre - scene.principal_point
    rotations = (
        build_frame_along(plane.up_vectors[0]).T
        @ _YAWS
        @ template.stable_rotations[:SEARCHED_POSE_COUNT, None]
    ).reshape(-1, 3, 3)
    ray_rotation = compute_ray_rotations(pixel * plane.inverse_focal_lengths[0])
    view_indices = (ray_rotation[:, 2] @ rotations @ template.views.rotations[:, 2].T).argmax(axis=1)
    scales = plane.predict_scales(pixel[None], stable_poses[None, :, HEIGHT]).ravel().repeat(YAW_COUNT)
    # The derivative of the pixel by the mesh position, at the tile's centre.
    jacobians = (rotations[:, :2] - (pixel * plane.inverse_focal_lengths[0])[:, None] * rotations[:, 2:]) * (
        scales[:, None, None] / tile.cell_px
    )
    scores, positions = np.zeros((2, len(rotations)), int)
    points = template.load_view_points(view_indices)
    _match_positions(points, view_indices, jacobians, tile.responses, tile.position_mask, scores, positions)
    scores = scores / (MAX_RESPONSE * points.shape[1])
    log_probabilities = np.log(stable_poses[:, PROBABILITY] + 1e-30).repeat(YAW_COUNT)
    by_yaw = scores.reshape(-1, YAW_COUNT)
    is_peak = (by_yaw >= np.roll(by_yaw, 1, axis=1)) & (by_yaw > np.roll(by_yaw, -1, axis=1))
    best = np.argsort(-scores - is_peak.ravel() - 0.01 * log_probabilities)[:MATCHES_PER_TILE]
    rows, columns = np.divmod(positions[best], WINDOW_SIDE)
    origins = tile.centre + (np.column_stack([columns, rows]) + 0.5 - TILE_SIDE / 2) * tile.cell_px
    poses = np.column_stack(
        [rotations[best].reshape(-1, 9), origins, scales[best], plane.inverse_focal_lengths.repeat(len(best))]
    )
    features = np.column_stack(
        [
            scores[best],
            scores[best] - scores.mean(),
            scores[best] - scores.max(),
            points[view_indices[best], :, POINT_OUTLINE].mean(axis=1),
            log_probabilities[best].clip(-6),
            tile.foreground[rows, columns],
            np.log(
                poses[:, SCALE] * np.exp(template.views.log_breadths_mm[view_indices[best]]) / tile.cell_px
            ),
        ]
    )
    return view_indices[best], poses, features


@kernel(fastmath=True)
def _match_positions(
    point_sets: NDArray[np.float32],
    set_indices: Ints,
    jacobians: Floats,
    responses: ByteArray,
    position_mask: ByteArray,
    scores: Ints,
    positions: Ints,
) -> None:
    """Write the highest sum of `responses` at each projected set of model points, and its flat position.

    Each of the (n, 2, 3) `jacobians` projects its row of `point_sets` to cells. See `_Tile` for the layouts.
    """
    count = len(position_mask) - 2 * TILE_MARGIN
    sums = np.empty(count, np.uint8)
    for index in range(len(set_indices)):
        points, jacobian = point_sets[set_indices[index]], jacobians[index]
        for position in range(count):
            sums[position] = 0
        for point in range(len(points)):
            x = y = normal_x = normal_y = 0.0
            for axis in range(3):
                x += jacobian[0, axis] * points[point, axis]
                y += jacobian[1, axis] * points[point, axis]
                normal_x += jacobian[0, axis] * points[point, POINT_NORMAL + axis]
                normal_y += jacobian[1, axis] * points[point, POINT_NORMAL + axis]
            if not max(abs(x), abs(y)) < TILE_MARGIN:
                continue
            orientation = int((math.atan2(normal_y, normal_x) / math.pi + 2) * ORIENTATION_COUNT + 0.5)
            row = orientation % ORIENTATION_COUNT * WINDOW_SIDE + int(y + TILE_MARGIN + 0.5)
            shifted = responses[row * WINDOW_SIDE + int(x + TILE_MARGIN + 0.5) :]
            for position in range(count):
                sums[position] += shifted[position]
        best = np.uint8(0)
        for position in range(count):
            best = max(best, np.uint8(sums[position] & position_mask[position]))
        position = 0
        while sums[position] & position_mask[position] != best:
            position += 1
        scores[index], positions[index] = best, position
