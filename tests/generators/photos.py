"""Synthetic photos of parts on a bench, with soft shadows, highlights, vignetting, noise and JPEG."""

from dataclasses import dataclass

import cv2
import numpy as np

from partsight.geometry.model import Model
from partsight.identification.photos.mesh_decimation import DecimatedMesh
from partsight.identification.photos.stable_poses import compute_stable_poses
from partsight.imaging.render import Camera, compute_facing_normals, compute_view_rotation, rasterise_mesh
from tests.generators.textures import create_smooth_noise

SKY_LIGHT_COUNT = 14  # Enough directional lights for their hard shadows to blend.
LAMP_LIGHT_COUNT = 8
SHADOW_MAP_PX = 300
FOOTPRINT_PX = 400
CONTACT_GAP_PX = 4  # Of the footprint: 1% of a part, like the seam between two rounded edges.


@dataclass(frozen=True)
class SyntheticPhoto:
    """A rendered photo with its ground truth."""

    rgb: np.ndarray
    mm_per_pixel: float  # On the bench, at the image centre.
    boxes: list  # For each part, in the order given.
    masks: list
    mesh: DecimatedMesh  # All parts, on the bench.
    camera: Camera


def render_part_photo(
    models,
    seed,
    *,
    tilt_degrees=0.0,
    metal=False,
    colour=None,
    bench=None,
    size=(640, 480),
    fill=0.5,
    spacing=1.15,
    blur_px=0.6,
    pose=None,
    sheet=None,
    contact=None,
    hard_light=False,
    texture=None,
    roughness=0.0,
    roll_degrees=None,
):
    """Render `models` side by side in stable poses, with random lighting drawn from `seed`.

    `pose` selects a stable pose by rank, and `fill` is the fraction of the image height that the scene spans.
    `colour` and `bench` are linear RGB albedos. `sheet` is a greyscale image and its width in mm, placed
    under the parts. `contact` slides the parts together: "point" at random angles, "flush" with parallel
    sides. `hard_light` makes the lamp a point. `texture` is an (h, w, 3) factor on the bench's albedo.
    `roughness`, from 0 to 1, adds what CAD lacks: rounded edges, waviness, embossing, scuffs and gloss.
    `roll_degrees` turns the camera about its axis, and aims it at the scene's centre instead of the bench.
    """
    rng = np.random.default_rng(seed)
    vertices, triangles, triangle_part_indices = _arrange_models(models, rng, spacing, pose, contact)
    radius_mm = max(
        np.linalg.norm(vertices - vertices.mean(axis=0) * (0, 0, 1), axis=1).max(),
        sheet[1] / 2 if sheet else 0,
    )
    camera = _sample_camera(rng, size, tilt_degrees, fill * size[1] / (2 * radius_mm))
    if roll_degrees is not None:
        camera.pose[:3] = _create_yaw_rotation(np.radians(roll_degrees)) @ camera.pose[:3]
        camera.pose[:2, 3] = camera.pose[:2, 3] / 2 - camera.pose[:2, 2] * vertices[:, 2].max() / 2
    bench = rng.uniform(0.03, 0.75) * rng.uniform(0.8, 1.0, 3) if bench is None else np.asarray(bench)
    if colour is None:
        colour = (
            np.full(3, rng.uniform(0.6, 0.9)) if metal else rng.uniform(0.1, 1.0) * rng.uniform(0.1, 1.0, 3)
        )
    lights = _LightRig(vertices, triangles, rng, hard_light)
    raster = rasterise_mesh(vertices, triangles, camera.scale_resolution(2))
    part_radiance = _shade_parts(
        raster, camera.scale_resolution(2), vertices, triangles, lights, colour, bench, metal, rng, roughness
    )
    coverage = cv2.resize(raster.mask.astype(np.float32), size, interpolation=cv2.INTER_AREA)[..., None]
    radiance = cv2.resize(part_radiance, size, interpolation=cv2.INTER_AREA)
    radiance += (
        (1 - coverage) * _shade_bench(camera, lights, bench, sheet) * (1 if texture is None else texture)
    )
    part_index_image = np.where(raster.mask, triangle_part_indices[raster.triangle], -1)[::2, ::2]
    masks = [part_index_image == index for index in range(len(models))]
    boxes = [(x, y, x + w, y + h) for x, y, w, h in (cv2.boundingRect(mask.view(np.uint8)) for mask in masks)]
    mesh = DecimatedMesh(vertices, triangles, Model(vertices, triangles).normals.astype(np.float32))
    rgb = _simulate_sensor(radiance, blur_px, rng)
    return SyntheticPhoto(rgb, 1 / camera.px_per_mm, boxes, masks, mesh, camera)


def render_empty_bench(seed, bench, texture=1.0, size=(640, 480)):
    """Return the RGB photo of a bench of the albedo `bench` times `texture`, with nothing on it."""
    radiance = np.broadcast_to(np.asarray(bench) * texture, (size[1], size[0], 3))
    return _simulate_sensor(radiance, 0.6, np.random.default_rng(seed))


def _arrange_models(models, rng, spacing, pose_rank, contact=None):
    """Place `models` at z = 0; return the vertices, triangles and each triangle's model index."""
    placed = []
    for model in models:
        mesh = DecimatedMesh.from_model(model)
        poses = compute_stable_poses(mesh.decimate_to(4000))
        up = poses[rng.choice(len(poses), p=poses[:, 3]) if pose_rank is None else pose_rank, :3]
        yaw = _create_yaw_rotation(rng.uniform(0, 2 * np.pi))
        vertices = mesh.vertices @ (yaw @ np.diag([1, -1, -1]) @ compute_view_rotation(up)).T
        low, high = vertices.min(axis=0), vertices.max(axis=0)
        placed.append(vertices - [*(low + high)[:2] / 2, low[2]])
    placed = _place_in_contact(placed, models, contact, rng) if contact else _place_on_grid(placed, spacing)
    vertex_offsets = np.cumsum([0, *map(len, placed)])
    return (
        np.vstack(placed),
        np.vstack(
            [
                model.triangles + vertex_offset
                for model, vertex_offset in zip(models, vertex_offsets, strict=False)
            ]
        ),
        np.repeat(np.arange(len(models)), [len(model.triangles) for model in models]),
    )


def _place_on_grid(placed, spacing):
    """Return the centred vertex arrays `placed`, moved to a grid `spacing` times as wide as the widest."""
    pitch = spacing * max(np.ptp(vertices[:, :2], axis=0).max() for vertices in placed)
    columns = int(np.ceil(np.sqrt(len(placed))))
    cells = np.array([(index % columns, index // columns, 0) for index in range(len(placed))], dtype=float)
    cells -= cells.max(axis=0) / 2
    return [vertices + pitch * cell for vertices, cell in zip(placed, cells, strict=True)]


def _place_in_contact(placed, models, contact, rng):
    """Return the centred vertex arrays `placed` in a row, in which each footprint touches the previous."""
    px_per_mm = 0.35 * FOOTPRINT_PX / max(np.abs(vertices[:, :2]).max() for vertices in placed)
    camera = Camera(np.eye(4), px_per_mm, (FOOTPRINT_PX,) * 2, (FOOTPRINT_PX / 2,) * 2)
    is_end_to_end, columns = rng.random() < 0.5, np.arange(FOOTPRINT_PX)
    row, right_edges = [], None
    for vertices, model in zip(placed, models, strict=True):
        if contact == "flush":
            centre, (width, height), degrees = cv2.minAreaRect(vertices[:, :2].astype(np.float32))
            degrees += 90 * ((width > height) != is_end_to_end)
            vertices = (vertices - (*centre, 0)) @ _create_yaw_rotation(np.radians(degrees))
        footprint = rasterise_mesh(vertices, model.triangles, camera).mask
        left_edges = np.where(footprint, columns, np.inf).min(axis=1)
        offset_px = 0 if right_edges is None else (right_edges - left_edges).max() + CONTACT_GAP_PX
        edges = np.where(footprint, columns + offset_px, -np.inf).max(axis=1)
        right_edges = edges if right_edges is None else np.maximum(right_edges, edges)
        row.append(vertices + np.array([offset_px / px_per_mm, 0, 0]))
    yaw = _create_yaw_rotation(rng.uniform(0, 2 * np.pi))
    return [(vertices - (offset_px / px_per_mm / 2, 0, 0)) @ yaw for vertices in row]


def _create_yaw_rotation(angle):
    return cv2.Rodrigues(np.array([0, 0, float(angle)]))[0]


def _sample_camera(rng, size, tilt_degrees, px_per_mm):
    """Return a camera tilted by `tilt_degrees`, with a random focal length and offset."""
    tilt = np.radians(tilt_degrees)
    pose = np.eye(4)
    pose[:3, :3] = compute_view_rotation((0, -np.sin(tilt) - 1e-6, np.cos(tilt)))
    pose[:3, 3] = pose[:3, :2] @ rng.uniform(-0.06, 0.06, 2) * size[1] / px_per_mm
    focal_px = rng.uniform(1.0, 2.2) * max(size)
    return Camera(pose, px_per_mm, size, ((size[0] - 1) / 2, (size[1] - 1) / 2), focal_px / px_per_mm)


class _LightRig:
    """A sky and one area lamp, approximated by directional lights with shadow maps."""

    def __init__(self, vertices, triangles, rng, is_hard=False):
        self.is_hard = is_hard
        height = np.sqrt((np.arange(SKY_LIGHT_COUNT) + 0.5) / SKY_LIGHT_COUNT)
        azimuth = 2.4 * np.arange(SKY_LIGHT_COUNT) + rng.uniform(0, 7)
        sky = np.column_stack(
            [np.sqrt(1 - height**2) * function(azimuth) for function in (np.cos, np.sin)] + [height]
        )
        self.lamp = _normalise_vectors(np.array([*rng.uniform(-0.9, 0.9, 2), 1.0]))
        lamp = _normalise_vectors(
            self.lamp
            + rng.normal(0, 0.004 if is_hard else rng.uniform(0.06, 0.2), (LAMP_LIGHT_COUNT, 3)) * (1, 1, 0)
        )
        self.directions = np.vstack([sky, lamp])
        self.lamp_fraction = rng.uniform(0.3, 0.7)
        sky_power = (1 - self.lamp_fraction) / SKY_LIGHT_COUNT / height
        self.powers = np.append(
            sky_power, np.full(LAMP_LIGHT_COUNT, self.lamp_fraction / LAMP_LIGHT_COUNT / self.lamp[2])
        )
        size = (SHADOW_MAP_PX, SHADOW_MAP_PX)
        self.cameras = [
            Camera.from_vertices(vertices, size, towards_viewer=direction) for direction in self.directions
        ]
        self.depths = [rasterise_mesh(vertices, triangles, camera).depth for camera in self.cameras]

    def compute_irradiance(self, points, normals, lights=slice(None)):
        """Return the (n,) shadowed irradiance from `lights` at (n, 3) `points` with unit `normals`."""
        irradiance = np.zeros(len(points))
        for direction, power, camera, depth in zip(
            self.directions[lights],
            self.powers[lights],
            self.cameras[lights],
            self.depths[lights],
            strict=True,
        ):
            x, y, z = camera.project(points + normals * 1.5 / camera.px_per_mm).T
            rows, columns = ((axis + 0.5).clip(0, SHADOW_MAP_PX - 1).astype(int) for axis in (y, x))
            irradiance += (
                power * np.maximum(normals @ direction, 0) * (z < depth[rows, columns] + 1 / camera.px_per_mm)
            )
        return irradiance


def _normalise_vectors(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _compute_view_rays(camera, rows, columns):
    """Return the camera position and the rays to the pixels (`rows`, `columns`) at the target's depth."""
    rotation, translation = camera.pose[:3, :3], camera.pose[:3, 3]
    x, y = (columns - camera.centre[0]) / camera.px_per_mm, (rows - camera.centre[1]) / camera.px_per_mm
    rays = np.stack([x, y, np.full(x.shape, camera.distance_mm)], axis=-1) @ rotation
    return ((0, 0, -camera.distance_mm) - translation) @ rotation, rays


def _shade_parts(raster, camera, vertices, triangles, lights, colour, bench, metal, rng, roughness=0.0):
    """Return the (h, w, 3) linear radiance of the parts in `raster`, and 0 elsewhere."""
    eye, rays = _compute_view_rays(camera, *np.nonzero(raster.mask))
    points = eye + rays * (1 + raster.depth[raster.mask, None] / camera.distance_mm)
    normals = (compute_facing_normals(vertices, triangles, camera) @ camera.pose[:3, :3])[
        raster.triangle[raster.mask]
    ]
    if roughness:
        normals, scuffs = _roughen_surface(raster.mask, normals, roughness, rng)
        colour = np.asarray(colour) * scuffs
    view_directions = _normalise_vectors(rays)
    reflected = view_directions - 2 * (view_directions * normals).sum(axis=1, keepdims=True) * normals
    irradiance = lights.compute_irradiance(points, normals)[:, None]
    specular = np.exp((reflected @ lights.lamp - 1) / rng.uniform(0.02, 0.15))[:, None] * irradiance
    if metal:
        sky_fraction = np.clip(0.5 + 2 * reflected[:, 2:], 0, 1)
        radiance = colour * (
            sky_fraction * (0.1 + 0.7 * irradiance) + (1 - sky_fraction) * bench * 0.8 + 2.5 * specular
        )
    else:
        ambient = bench * (1 - normals[:, 2:]) * 0.3 + 0.15 * np.asarray(colour)
        radiance = colour * (irradiance + ambient) + rng.uniform(0, 0.3) * specular
        if roughness:
            glare = np.exp((reflected @ lights.lamp - 1) / rng.uniform(0.004, 0.05))[:, None]
            radiance += roughness * rng.uniform(0, 1.5) * glare * irradiance
    image = np.zeros((*raster.mask.shape, 3), dtype=np.float32)
    image[raster.mask] = radiance
    return image


def _roughen_surface(mask, normals, roughness, rng):
    """Return the (n, 3) `normals` of the pixels in `mask` with added relief, and (n, 1) albedo factors."""
    breadth_px = np.sqrt(np.count_nonzero(mask))
    image = np.zeros((*mask.shape, 3), np.float32)
    image[mask] = normals
    image = cv2.GaussianBlur(image, (0, 0), 0.3 + 0.008 * breadth_px * roughness * rng.random())
    embossing = np.zeros(mask.shape, np.uint8)
    for row, column in rng.permutation(np.argwhere(mask)[::50])[: rng.poisson(5 * roughness)].tolist():
        radius_px = int(1 + rng.uniform(0.02, 0.07) * breadth_px)
        if rng.random() < 0.5:
            cv2.circle(embossing, (column, row), radius_px, 255, -1)
        else:
            cv2.putText(embossing, str(rng.integers(1000)), (column, row), 0, radius_px / 20, 255, 2)
    embossing = cv2.GaussianBlur(embossing / np.float32(255), (0, 0), 1.5)
    waviness = create_smooth_noise(mask.shape, rng.uniform(0.03, 0.3) * breadth_px, rng)
    image[..., :2] += roughness * (
        0.04 * waviness[..., None] + rng.uniform(0, 3) * np.dstack(np.gradient(embossing))
    )
    grain = create_smooth_noise(mask.shape, rng.uniform(2, 8), rng)
    scuffs = np.exp(
        roughness * rng.random(3) @ [0.08 * waviness[mask], 0.06 * grain[mask], -0.3 * embossing[mask]]
    )
    return _normalise_vectors(image[mask] + 1e-6), scuffs[:, None]


def _shade_bench(camera, lights, bench, sheet):
    """Return the (h, w, 3) linear radiance of the bench and `sheet`, with the parts' shadows."""
    width, height = camera.size

    def compute_irradiance(pixels, light_slice):
        eye, rays = _compute_view_rays(camera, *pixels)
        points = (eye - rays * eye[2] / rays[..., 2:]).reshape(-1, 3)
        irradiance = lights.compute_irradiance(
            points, np.broadcast_to((0.0, 0.0, 1.0), points.shape), light_slice
        )
        return irradiance.reshape(rays.shape[:2]).astype(np.float32)

    soft_lights = slice(SKY_LIGHT_COUNT if lights.is_hard else None)
    irradiance = cv2.GaussianBlur(
        compute_irradiance(np.mgrid[1:height:3, 1:width:3], soft_lights), (0, 0), 1.4
    )
    irradiance = cv2.resize(irradiance, None, fx=3, fy=3)
    irradiance = cv2.copyMakeBorder(irradiance, 0, 2, 0, 2, cv2.BORDER_REPLICATE)[:height, :width]
    if lights.is_hard:
        irradiance = irradiance + LAMP_LIGHT_COUNT * compute_irradiance(
            np.mgrid[:height, :width], slice(-1, None)
        )
    return irradiance[..., None] * (bench if sheet is None else _render_sheet_albedo(camera, bench, *sheet))


def _render_sheet_albedo(camera, bench, image, width_mm):
    """Return the (h, w, 3) albedo of the bench with the greyscale `image` on it, `width_mm` wide."""
    height, width = image.shape
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], dtype=np.float32) - 0.5
    corners_mm = (corners + 0.5 - (width / 2, height / 2)) * (1, -1) * width_mm / width
    corners_px = (
        camera.scale_resolution(3)
        .project(np.column_stack([corners_mm, np.zeros(4)]))[:, :2]
        .astype(np.float32)
    )
    paper = np.repeat(0.04 + 0.8 * image[..., None].astype(np.float32) / 255, 3, axis=2)
    homography = cv2.getPerspectiveTransform(corners, corners_px)
    supersampled = cv2.warpPerspective(
        paper, homography, camera.scale_resolution(3).size, borderValue=bench.tolist()
    )
    return cv2.resize(supersampled, camera.size, interpolation=cv2.INTER_AREA)


def _simulate_sensor(radiance, blur_px, rng):
    """Convert linear `radiance` to 8-bit RGB with vignetting, blur, gamma, noise and JPEG compression."""
    height, width = radiance.shape[:2]
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    vignetting = 1 - rng.uniform(0, 0.22) * (x * x + y * y) + rng.uniform(-0.1, 0.1) * x
    radiance = cv2.GaussianBlur(
        (radiance * vignetting[..., None] * rng.uniform(0.8, 1.3)).astype(np.float32), (0, 0), blur_px
    )
    levels = 255 * radiance.clip(0, 1) ** (1 / 2.2) + rng.uniform(1, 3.5) * rng.standard_normal(
        radiance.shape, np.float32
    )
    encoded = cv2.imencode(
        ".jpg", levels.clip(0, 255).astype(np.uint8)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88]
    )[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1].copy()
