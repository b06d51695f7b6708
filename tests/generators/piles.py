"""Simulated depth scans of piles: parts lowered onto a height map, in a bin or on a table."""

from dataclasses import dataclass

import cv2
import numpy as np
import trimesh

from partsight.geometry.model import Model
from partsight.geometry.pose import (
    apply_pose,
    build_frame_along,
    invert_pose,
    make_pose,
    make_rotation_pose,
    sample_random_pose,
)
from partsight.geometry.scan import Scan
from partsight.imaging.render import Camera, compute_view_rotation, rasterise_mesh

HEIGHT_MAP_PIXELS = 200
GRAZING_COSINE = 0.22


@dataclass(frozen=True)
class PlacedPart:
    name: str
    pose: np.ndarray  # Scan to CAD.
    visible_fraction: float


@dataclass(frozen=True)
class SimulatedPile:
    scan: Scan
    parts: list
    view_direction: np.ndarray | None = None  # Towards the sensor.


def drop_parts(models, rng, spread_mm):
    """Return the CAD-to-world poses of `models`, each lowered within `spread_mm` until it touches."""
    half_side_mm = spread_mm + max(model.diagonal_mm for model in models)
    size = (HEIGHT_MAP_PIXELS, HEIGHT_MAP_PIXELS)
    camera = Camera(np.eye(4), HEIGHT_MAP_PIXELS / (2 * half_side_mm), size, (size[0] / 2, size[1] / 2))
    heights, poses = np.zeros(size), []
    for model in models:
        up = model.normals[rng.choice(len(model.areas), p=model.areas / model.areas.sum())]
        tilt = rng.normal(0, 0.35 * (rng.random() < 0.6), 2)
        pose = make_rotation_pose([*tilt, 0]) @ make_rotation_pose([0, 0, rng.uniform(0, 2 * np.pi)])
        pose = pose @ make_pose(build_frame_along(up))
        vertices = apply_pose(pose, model.vertices)
        pose[:2, 3] = (
            rng.uniform(-spread_mm, spread_mm, 2) - (vertices.min(axis=0) + vertices.max(axis=0))[:2] / 2
        )
        vertices = apply_pose(pose, model.vertices)
        bottom = rasterise_mesh(vertices, model.triangles, camera).depth
        top = -rasterise_mesh(vertices * (1, 1, -1), model.triangles, camera).depth
        pose[2, 3] = max((heights - bottom).max(), -vertices[:, 2].min())
        heights = np.maximum(heights, top + pose[2, 3])
        poses.append(pose)
    return poses


def simulate_pile(
    named_models, seed, *, in_bin=False, dropout=0.0, merged_edges=False, poses=None, side_px=380
):
    """Return one depth camera's scan of the (name, model) pairs `named_models`, in a random frame.

    `poses` (CAD to world, z up) replaces dropping them. `dropout` is the fraction of the image that is lost
    in blobs, and `merged_edges` mixes the depths across contours.
    """
    rng = np.random.default_rng(seed)
    models = [model for _, model in named_models]
    poses = poses or drop_parts(models, rng, 0.2 * np.sqrt(sum(model.diagonal_mm**2 for model in models)))
    meshes = [
        Model(apply_pose(pose, model.vertices), model.triangles)
        for pose, model in zip(poses, models, strict=True)
    ]
    half_side_mm = 1.05 * max(np.abs(mesh.vertices[:, :2]).max() for mesh in meshes)
    tilt, azimuth = rng.uniform(0, 0.4), rng.uniform(0, 2 * np.pi)
    rotation = compute_view_rotation(
        [np.sin(tilt) * np.cos(azimuth), np.sin(tilt) * np.sin(azimuth), np.cos(tilt)]
    )
    pixel_mm, distance_mm = 2.7 * half_side_mm / side_px, rng.uniform(5, 9) * half_side_mm
    camera = Camera(
        make_pose(rotation), 1 / pixel_mm, (side_px, side_px), (side_px / 2, side_px / 2), distance_mm
    )
    meshes += _make_surroundings(half_side_mm, in_bin)
    rasters = [rasterise_mesh(mesh.vertices, mesh.triangles, camera) for mesh in meshes]
    depths = np.array([raster.depth for raster in rasters])
    owners, depth = depths.argmin(axis=0), depths.min(axis=0)
    is_returned = np.isfinite(depth)
    for index, (mesh, raster) in enumerate(zip(meshes, rasters, strict=True)):
        is_returned &= (owners != index) | (
            np.abs(mesh.normals @ rotation[2])[raster.triangle] > GRAZING_COSINE
        )
    depth = np.where(np.isfinite(depth), depth, 0)
    if merged_edges:
        is_edge = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((2, 2))) > 3 * pixel_mm
        depth = np.where(is_edge & (rng.random(depth.shape) < 0.5), cv2.blur(depth, (3, 3)), depth)
    blobs = cv2.GaussianBlur(rng.normal(size=depth.shape), (0, 0), 3)
    is_returned &= blobs >= np.quantile(blobs, dropout)
    depth = depth + rng.normal(0, rng.uniform(0.08, 0.3) * pixel_mm, depth.shape)
    rows, columns = np.nonzero(is_returned)
    scales = pixel_mm * (1 + depth[is_returned] / distance_mm)
    points = np.column_stack(
        [(columns - side_px / 2) * scales, (rows - side_px / 2) * scales, depth[is_returned]]
    )
    to_scan = sample_random_pose(rng)
    parts = [
        PlacedPart(name, invert_pose(to_scan @ pose), (owners == index)[raster.mask].mean())
        for index, ((name, _), pose, raster) in enumerate(zip(named_models, poses, rasters, strict=False))
    ]
    return SimulatedPile(Scan(apply_pose(to_scan, points @ rotation)), parts, -to_scan[:3, :3] @ rotation[2])


def _make_surroundings(half_side_mm, in_bin):
    """Return the meshes of a table and, with `in_bin`, of four walls `half_side_mm` from the origin."""
    boxes = [[(-2 * half_side_mm, -2 * half_side_mm, -1), (2 * half_side_mm, 2 * half_side_mm, 0)]]
    inner, outer, height = half_side_mm, 1.04 * half_side_mm, 0.7 * half_side_mm
    for low, high in [(inner, outer), (-outer, -inner)] if in_bin else []:
        boxes += [[(low, -outer, 0), (high, outer, height)], [(-outer, low, 0), (outer, high, height)]]
    meshes = [trimesh.creation.box(bounds=np.array(bounds)) for bounds in boxes]
    return [Model(np.array(mesh.vertices), np.array(mesh.faces)) for mesh in meshes]
