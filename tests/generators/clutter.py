"""Synthetic photos of overlapping parts on textured benches, in bins and on crowded desks."""

from dataclasses import dataclass

import cv2
import numpy as np
import trimesh

from partsight.geometry.model import Model
from partsight.geometry.point_cloud.sampling import build_kd_tree, gather_neighbourhoods, sample_surface
from partsight.geometry.pose import apply_pose, build_frame_along, make_pose, make_rotation_pose
from partsight.identification.photos.mesh_decimation import DecimatedMesh
from partsight.identification.photos.stable_poses import compute_stable_poses
from partsight.imaging.render import Camera, compute_facing_normals, compute_view_rotation, rasterise_mesh
from tests.generators.piles import drop_parts

BENCH_TEXTURES = ("grain", "grid", "speckle", "ribs", "stains", "plain", "print")
TEXTURE_PX, SHADOW_MAP_PX = 900, 420
SKY_SAMPLE_COUNT, LAMP_SAMPLE_COUNT = 6, 3
SURFACE_SAMPLE_COUNT = 3000


@dataclass(frozen=True)
class PhotographedPart:
    name: str
    visible_fraction: float
    box: tuple  # Of its visible pixels.
    # (n, 3) surface samples: pixel x, y, and pixels of depth beyond the centre of the part's bounding box.
    surface_px: np.ndarray | None = None


@dataclass(frozen=True)
class ClutterPhoto:
    rgb: np.ndarray
    parts: list
    labels: np.ndarray | None = None  # Per pixel, an index into `parts`, or -1.
    mm_per_pixel: float | None = None  # On the bench, at the image centre.


def make_figurine(seed):
    """Return a free-form model about 70 mm long: rounded bodies with limbs, handles and hollows."""
    rng = np.random.default_rng(seed)
    sphere = trimesh.creation.icosphere(3)

    def make_solid(radii, centre, rotation_sigma):
        vertices = np.sign(sphere.vertices) * np.abs(sphere.vertices) ** rng.uniform(0.3, 1.1) * radii
        rotation = make_rotation_pose(rng.normal(0, rotation_sigma, 3))
        return trimesh.Trimesh(apply_pose(rotation, vertices) + centre, sphere.faces)

    body = figurine = make_solid(rng.uniform(9, 26, 3), 0, 0)
    for kind in rng.choice(["head", "limb", "handle", "hollow"], rng.integers(2, 7), p=[0.3, 0.4, 0.1, 0.2]):
        anchor = rng.choice((body if kind == "hollow" else figurine).vertices)
        if kind == "handle":
            solid = trimesh.creation.torus(rng.uniform(9, 16), rng.uniform(2, 3.5))
            solid.apply_transform(make_rotation_pose(rng.normal(0, 1.5, 3))).apply_translation(anchor)
        elif kind == "limb":
            solid = make_solid(rng.uniform(3, 7) * np.array([1, 1, rng.uniform(2, 4)]), anchor, 1.5)
        else:
            solid = make_solid(rng.uniform(6, 15, 3), anchor, 0.5)
        figurine = figurine.difference(solid) if kind == "hollow" else figurine.union(solid)
    above_base = trimesh.creation.box(bounds=[(-500, -500, 0.7 * body.bounds[0, 2]), (500, 500, 500)])
    figurine = figurine.intersection(above_base)
    return Model(np.array(figurine.vertices), np.array(figurine.faces, np.int32))


def make_rough_scan(model, rng):
    """Return `model` as a depth camera meshes it: lumpy, with rounded edges, and with narrow gaps closed."""
    coarse = DecimatedMesh.from_model(model).decimate_to(2000)
    mesh = trimesh.Trimesh(
        *trimesh.remesh.subdivide_to_size(coarse.vertices, coarse.triangles, model.diagonal_mm / 30)
    )
    points, faces = trimesh.sample.sample_surface(mesh, 4 * SURFACE_SAMPLE_COUNT, seed=0)
    offset_mm = 0.007 * model.diagonal_mm  # Smoothing would otherwise collapse a thin wall.
    tree = build_kd_tree(points + offset_mm * mesh.face_normals[faces])
    vertices = gather_neighbourhoods(tree, mesh.vertices + 2 * offset_mm * mesh.vertex_normals, 40).mean(
        axis=1
    )
    return _distort_mesh(Model(vertices, np.array(mesh.faces, np.int32)), rng, 0.01)


def make_distractor(rng):
    """Return a random bowl, cup, bottle, ball or box: plain shapes that resemble some view of many parts."""
    radius_mm, height_mm, kind = rng.uniform(12, 30), rng.uniform(15, 55), rng.integers(5)
    fractions = np.linspace(0, 1, 14)
    if kind == 0:
        mesh = trimesh.creation.box((height_mm, 2 * radius_mm, rng.uniform(10, 40)))
    elif kind == 1:
        mesh = trimesh.creation.icosphere(3, radius_mm).apply_scale(rng.uniform(0.75, 1.1, 3))
    else:
        taper = (1 - fractions) ** 2 if kind < 4 else 1 / (1 + np.exp(8 - 12 * fractions))
        outer = np.column_stack([radius_mm * (1 - rng.uniform(0.1, 0.7) * taper), height_mm * fractions])
        inner = outer[:0:-1] - (1.5, 0)
        mesh = trimesh.creation.revolve([(0, 0), *outer, *inner, (0, inner[-1, 1])], sections=48)
    return Model(np.array(mesh.vertices), np.array(mesh.faces, np.int32))


def render_bench_photo(named_models, seed, *, texture=None, poses=None, colours=None, size=(800, 640)):
    """Return a photo of the (name, model) pairs `named_models`, dropped onto a bench or into a bin.

    `texture` is one of `BENCH_TEXTURES`, `poses` (CAD to world, z up) replaces dropping the parts, and
    `colours` holds a linear RGB albedo for each. Whatever is not given is drawn from `seed`.
    """
    rng = np.random.default_rng(seed)
    models = [model for _, model in named_models]
    pile_mm = np.sqrt(sum(model.diagonal_mm**2 for model in models)) or 100.0
    if poses is None:
        poses = drop_parts(models, rng, rng.uniform(0.2, 0.5) * pile_mm) if models else []
    meshes = _place_models(models, poses)
    half_side_mm = max((np.abs(mesh.vertices[:, :2]).max() for mesh in meshes), default=pile_mm)
    materials = [_sample_material(rng, metal_probability=0.25) for _ in models]
    if colours is not None:
        materials = [_Material(np.array(colour), False, 0.05) for colour in colours]
    elif rng.random() < 0.2:
        materials = materials[:1] * len(models)
    if texture is None and rng.random() < 0.2:
        meshes.append(_make_bin_walls(1.05 * half_side_mm))
        materials.append(_sample_material(rng, metal_probability=0))
    px_per_mm = rng.uniform(0.65, 1.0) * size[1] / (2 * half_side_mm)
    camera = _create_camera(rng, size, px_per_mm, rng.uniform(0, 0.55), 0.0, rng.uniform(1.1, 2.2))
    albedo = _make_texture(texture or rng.choice(BENCH_TEXTURES), rng)
    radiance, labels = _render_scene(meshes, materials, camera, albedo, rng)
    rgb = _develop_image(radiance, rng, rng.uniform(0.3, 0.8), rng.uniform(0.8, 1.5), is_webcam=False)
    return _annotate_photo(rgb, labels, named_models, poses, camera)


def render_desk_photo(named_models, seed, size=(640, 480)):
    """Return an oblique webcam photo of `named_models` standing on printed matter.

    The objects are glossy or have labels, and differ from their models, most of all from bare meshes.
    """
    rng = np.random.default_rng(seed)
    models = [model for _, model in named_models]
    radii_mm = np.array([model.diagonal_mm for model in models]) / 2
    half_side_mm = 1.0 * np.sqrt((radii_mm**2).sum())
    positions, poses = np.zeros((0, 2)), []
    for index, model in enumerate(models):
        candidates = rng.uniform(-half_side_mm, half_side_mm, (30, 2)) * (1.2, 1)
        gaps = np.linalg.norm(candidates[:, None] - positions, axis=2) - 0.7 * (
            radii_mm[:index] + radii_mm[index]
        )
        positions = np.vstack([positions, candidates[gaps.min(axis=1, initial=0).argmax()]])
        poses.append(_stand_model(model, positions[-1], rng))
    meshes = [
        _distort_mesh(mesh, rng, 0.004 if model.faces else 0.014)
        for mesh, model in zip(_place_models(models, poses), models, strict=True)
    ]
    materials = [_sample_worn_material(rng) for _ in models]
    px_per_mm = rng.uniform(0.85, 1.3) * size[1] / (2 * half_side_mm)
    camera = _create_camera(
        rng, size, px_per_mm, rng.uniform(0.25, 1.25), rng.normal(0, 0.35), rng.uniform(0.8, 1.3)
    )
    radiance, labels = _render_scene(meshes, materials, camera, _make_texture("print", rng), rng)
    rgb = _develop_image(radiance, rng, rng.uniform(0.6, 1.5), rng.uniform(0.25, 0.8), is_webcam=True)
    return _annotate_photo(rgb, labels, named_models, poses, camera)


@dataclass(frozen=True)
class _Material:
    albedo: np.ndarray
    is_metal: bool
    gloss: float
    label_albedo: np.ndarray | None = None  # Of random patches.
    stain: float = 0.0  # The standard deviation of the log albedo.
    ambient: float = 0.04


def _sample_colour(rng):
    """Return a linear RGB albedo; a quarter of them are grey."""
    saturation = rng.uniform(0.15, 0.9) if rng.random() < 0.75 else rng.uniform(0, 0.1)
    hsv = np.array([[[rng.uniform(0, 360), saturation, rng.uniform(0.2, 0.95)]]], np.float32)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0] ** 2.2


def _sample_material(rng, metal_probability):
    if rng.random() < metal_probability:
        return _Material(np.full(3, rng.uniform(0.6, 0.95)), True, rng.uniform(1, 4))
    return _Material(_sample_colour(rng), False, 0.35 * rng.random() ** 2)


def _sample_worn_material(rng):
    label_albedo = _sample_colour(rng) * rng.choice([0.1, 1]) if rng.random() < 0.3 else None
    albedo = _sample_colour(rng) ** rng.uniform(1, 1.8)
    return _Material(albedo, False, 0.5 * rng.random() ** 2, label_albedo, *rng.uniform(0, (0.25, 1.0)))


def _place_models(models, poses):
    return [
        Model(apply_pose(pose, model.vertices), model.triangles)
        for pose, model in zip(poses, models, strict=True)
    ]


def _stand_model(model, position, rng):
    """Return a CAD-to-world pose in which `model` rests on z = 0 at the (x, y) `position`."""
    stable_poses = compute_stable_poses(DecimatedMesh.from_model(model).decimate_to(600))
    up = stable_poses[rng.choice(len(stable_poses), p=stable_poses[:, 3]), :3]
    pose = make_rotation_pose([0, 0, rng.uniform(0, 2 * np.pi)]) @ make_pose(build_frame_along(up))
    vertices = apply_pose(pose, model.vertices)
    pose[:3, 3] = *(position - vertices[:, :2].mean(axis=0)), -vertices[:, 2].min()
    return pose


def _distort_mesh(mesh, rng, max_fraction):
    """Return `mesh` with a smooth displacement of up to about `max_fraction` of its diagonal."""
    waves = sum(np.sin(mesh.vertices @ rng.normal(0, k / mesh.diagonal_mm, (3, 3))) for k in (6, 13)) / 1.4
    amplitude_mm = rng.uniform(0.3, 1) * max_fraction * mesh.diagonal_mm
    return Model(mesh.vertices + amplitude_mm * waves, mesh.triangles)


def _make_bin_walls(inner_mm):
    walls = trimesh.creation.annulus(1.414 * inner_mm, 1.47 * inner_mm, 0.8 * inner_mm, sections=4)
    return Model(apply_pose(make_rotation_pose([0, 0, np.pi / 4]), walls.vertices), np.array(walls.faces))


def _create_camera(rng, size, px_per_mm, tilt, roll, focal_ratio):
    """Return a camera at a random azimuth; `focal_ratio` is the focal length over the image width."""
    rotation = compute_view_rotation((0, -np.sin(tilt) - 1e-6, np.cos(tilt)))
    pose = make_rotation_pose([0, 0, roll]) @ make_pose(rotation)
    pose = pose @ make_rotation_pose([0, 0, rng.normal(0, 0.2)])
    centre = ((size[0] - 1) / 2, (size[1] - 1) / 2)
    return Camera(pose, px_per_mm, size, centre, focal_ratio * size[0] / px_per_mm)


def _make_noise(rng, cell_px, shape=(TEXTURE_PX, TEXTURE_PX)):
    """Return smooth noise of about unit variance, whose cells are `cell_px` (rows, columns) in size."""
    coarse = rng.standard_normal((np.divide(shape, cell_px) + 2).astype(int), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _make_texture(kind, rng):
    """Return the (TEXTURE_PX, TEXTURE_PX, 3) linear albedo of a bench of `kind`."""
    if kind == "print":
        return _make_printed_matter(rng)
    colour, other_colour = _sample_colour(rng), _sample_colour(rng)
    rows, columns = np.mgrid[:TEXTURE_PX, :TEXTURE_PX]
    period, blend = rng.uniform(14, 60), np.zeros(rows.shape)
    match kind:
        case "grain":
            shade = sum(0.15 * _make_noise(rng, (width, 18 * width)) for width in rng.uniform(2, 16, 3))
        case "grid":
            shade, width = 0.03 * _make_noise(rng, 40), rng.uniform(1.2, 3.5)
            blend = np.clip(
                width / 2 + 0.5 - np.minimum(*(abs(a % period - period / 2) for a in (rows, columns))), 0, 1
            )
            other_colour = rng.choice([0.02, 0.7, 0.7]) + 0.2 * other_colour
        case "speckle":
            shade = sum(rng.uniform(0.05, 0.25) * _make_noise(rng, cell) for cell in (2, 5, 14, 60))
        case "ribs":
            shade = 0.4 * np.tanh(rng.uniform(1, 5) * np.sin(4 * np.pi * rows / period))
        case "stains":
            shade, other_colour = 0.08 * _make_noise(rng, 3), 0.4 * colour + 0.15 * other_colour
            blend = np.clip(rng.uniform(1, 6) * (_make_noise(rng, 60) + 0.3 * _make_noise(rng, 12) - 1), 0, 1)
        case _:
            shade = 0.03 * _make_noise(rng, 200)
    albedo = (colour + blend[..., None] * (other_colour - colour)) * np.exp(shade)[..., None]
    return albedo.astype(np.float32)


def _make_printed_matter(rng):
    """Return the albedo of overlapping sheets with pictures, text and black-and-white patterns."""
    image = np.full((TEXTURE_PX, TEXTURE_PX, 3), 255 * _sample_colour(rng) ** (1 / 2.2), np.uint8)
    for side in np.sort(6 / rng.uniform(0.02, 0.6, 500))[::-1]:
        centre = rng.uniform(0, TEXTURE_PX, 2)
        colour = 255 * _sample_colour(rng) ** (1 / 2.2) if rng.random() < 0.7 else [rng.choice([25, 235])] * 3
        colour = [int(level) for level in colour]
        box = (tuple(centre), tuple(side * rng.uniform(0.3, 1.4, 2)), rng.uniform(0, 180))
        match rng.integers(5):
            case 0:
                cv2.ellipse(image, box, colour, int(rng.choice([-1, -1, 2])), cv2.LINE_AA)
            case 1:
                text = "".join(map(chr, rng.integers(65, 91, 8)))
                cv2.putText(image, text, centre.astype(int).tolist(), 0, min(side / 40, 1.2), colour, 2)
            case shape:
                corners = cv2.boxPoints(box) if shape < 4 else centre + rng.normal(0, side / 3, (6, 2))
                cv2.fillPoly(image, [corners.astype(np.int32)], colour, cv2.LINE_AA)
    tints = np.dstack([_make_noise(rng, 9) for _ in range(3)]) + 2 * _make_noise(rng, 6)[..., None]
    pictures = tints * np.clip(3 * _make_noise(rng, 150), 0.15, 1)[..., None]
    return (image / np.float32(255)) ** 2.2 * np.exp(0.2 * pictures + 0.3 * _make_noise(rng, 70)[..., None])


class _Lighting:
    """A sky and a small lamp over the scene, sampled by directional lights with shadow maps."""

    def __init__(self, vertices, triangles, rng):
        azimuths = 2.4 * np.arange(SKY_SAMPLE_COUNT) + rng.uniform(0, 7)
        slopes = np.linspace(0.4, 1.8, SKY_SAMPLE_COUNT)
        lamp = rng.normal(0, 0.45, 2)
        offsets = np.vstack(
            [
                slopes[:, None] * np.column_stack([np.cos(azimuths), np.sin(azimuths)]),
                lamp + rng.normal(0, 0.15 * rng.random() ** 2, (LAMP_SAMPLE_COUNT, 2)),
            ]
        )
        self.directions = trimesh.unitize(np.column_stack([offsets, np.ones(len(offsets))])).astype("f")
        lamp_fraction = rng.uniform(0.25, 0.8)
        self.powers = np.repeat(
            [1.4 * (1 - lamp_fraction) / SKY_SAMPLE_COUNT, 1.2 * lamp_fraction / LAMP_SAMPLE_COUNT],
            [SKY_SAMPLE_COUNT, LAMP_SAMPLE_COUNT],
        ).astype("f")
        self.cameras = [
            Camera.from_vertices(vertices[::7], (SHADOW_MAP_PX, SHADOW_MAP_PX), towards_viewer=direction)
            for direction in self.directions
        ]
        self.depths = [rasterise_mesh(vertices, triangles, camera).depth for camera in self.cameras]

    def compute_irradiances(self, points, normals):
        """Return the (lights, n) shadowed irradiances at (n, 3) `points` with unit `normals`."""
        irradiances = self.powers[:, None] * np.maximum(self.directions @ normals.T, 0)
        lifted = points + normals * (1.5 / self.cameras[0].px_per_mm)
        for row, camera, depth in zip(irradiances, self.cameras, self.depths, strict=True):
            x, y, z = camera.project(lifted).T
            rows, columns = ((axis + 0.5).clip(0, SHADOW_MAP_PX - 1).astype(int) for axis in (y, x))
            row *= z < depth[rows, columns] + 1 / camera.px_per_mm
        return irradiances


def _unproject_pixels(camera, rows, columns, depths=None):
    """Return the world points of pixels at `depths` (default: on the bench) and the unit rays to them."""
    x, y = (columns - camera.centre[0]) / camera.px_per_mm, (rows - camera.centre[1]) / camera.px_per_mm
    rays = np.column_stack([x, y, np.full(len(x), camera.distance_mm)]) @ camera.pose[:3, :3]
    eye = -camera.distance_mm * camera.pose[2, :3]
    lengths = -eye[2] / np.minimum(rays[:, 2], -1e-3) if depths is None else 1 + depths / camera.distance_mm
    return eye + rays * lengths[:, None], rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _render_scene(meshes, materials, camera, albedo, rng):
    """Return the (h, w, 3) linear radiance and, per pixel, the index of the visible mesh or -1."""
    width, height = camera.size
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
    corners_mm = np.column_stack([(corners - 0.5) * width / camera.px_per_mm, np.zeros(4)])
    homography = cv2.getPerspectiveTransform(
        corners * (0.8 * TEXTURE_PX), camera.project(corners_mm)[:, :2].astype(np.float32)
    )
    bench = cv2.warpPerspective(albedo, homography, camera.size, borderMode=cv2.BORDER_REFLECT)
    if not meshes:
        return bench, np.full((height, width), -1)
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    vertices = np.vstack([mesh.vertices for mesh in meshes])
    triangles = np.vstack([mesh.triangles + offset for mesh, offset in zip(meshes, offsets, strict=False)])
    mesh_indices = np.repeat([*range(len(meshes)), -1], [*(len(mesh.triangles) for mesh in meshes), 1])
    lighting = _Lighting(vertices, triangles, rng)

    rows, columns = np.mgrid[0.5:height:2, 0.5:width:2]
    points = _unproject_pixels(camera, rows.ravel(), columns.ravel())[0]
    irradiances = lighting.compute_irradiances(points, np.broadcast_to(np.float32([0, 0, 1]), points.shape))
    shadows = sum(
        cv2.GaussianBlur(lights.sum(axis=0).reshape(rows.shape), (0, 0), sigma)
        for lights, sigma in zip(
            np.split(irradiances, [SKY_SAMPLE_COUNT]), (4, rng.uniform(0.4, 3)), strict=True
        )
    )
    bench *= cv2.resize(shadows, camera.size)[..., None] + 0.05

    fine_camera = camera.scale_resolution(2)
    raster = rasterise_mesh(vertices, triangles, fine_camera)
    mask, labels = raster.mask, mesh_indices[raster.triangle]
    points, rays = _unproject_pixels(fine_camera, *np.nonzero(mask), raster.depth[mask])
    normals = (compute_facing_normals(vertices, triangles, camera) @ camera.pose[:3, :3]).astype("f")
    normals = normals[raster.triangle[mask]]
    irradiances = lighting.compute_irradiances(points, normals)
    reflected = rays - 2 * (rays * normals).sum(axis=1, keepdims=True) * normals
    # A reflected ray that points down shows the blurred bench where it lands.
    landing = camera.project(points - reflected * (points[:, 2:] / np.minimum(reflected[:, 2:], -0.2)))
    x, y = np.nan_to_num(landing[:, :2]).clip(0, (width - 1, height - 1)).astype(int).T
    surroundings = cv2.blur(bench, (15, 15))[y, x]
    patches = _make_noise(rng, 50, mask.shape)[mask] + 0.3 * _make_noise(rng, 7, mask.shape)[mask]
    samples, sample_labels = np.zeros((len(points), 3), np.float32), labels[mask]
    for index, material in enumerate(materials):
        own = np.flatnonzero(sample_labels == index)
        samples[own] = _shade_material(
            material,
            irradiances[:, own],
            normals[own],
            reflected[own] @ np.column_stack([lighting.directions[-1], (0, 0, 1)]),
            surroundings[own],
            patches[own],
            rng,
        )
    fine = cv2.resize(bench, fine_camera.size, interpolation=cv2.INTER_NEAREST)
    fine[mask] = samples
    return cv2.resize(fine, camera.size, interpolation=cv2.INTER_AREA), labels[::2, ::2]


def _shade_material(material, irradiances, normals, cosines, surroundings, patches, rng):
    """Return (n, 3) radiances. The (n, 2) `cosines` are of the reflection with the lamp and the zenith."""
    total, lamp = irradiances.sum(axis=0)[:, None], irradiances[SKY_SAMPLE_COUNT:].sum(axis=0)[:, None]
    highlight = material.gloss * lamp * np.exp((cosines[:, :1] - 1) / rng.uniform(0.02, 0.2))
    if material.is_metal:
        sky_fraction = np.clip(0.5 + 1.5 * cosines[:, 1:], 0, 1)
        radiance = sky_fraction * (0.03 + rng.uniform(0.3, 0.9) * total) + (1 - sky_fraction) * surroundings
        speckle = np.exp(rng.uniform(0, 0.6) * rng.standard_normal(total.shape))
        return material.albedo * (radiance + highlight) * speckle
    albedo = material.albedo
    if material.label_albedo is not None:
        albedo = np.where(patches[:, None] > 0.7, material.label_albedo, albedo)
    bounce = 0.4 * (1 - normals[:, 2:]) * surroundings + material.ambient + 0.2 * material.albedo
    if material.stain:
        albedo = albedo * np.exp(material.stain * np.sin(3 * patches[:, None]))
        glints = np.sin(7 * normals @ rng.normal(size=(3, 1)) + patches[:, None]) > 0.97  # Of other lamps.
        highlight = highlight + material.gloss * (0.3 * glints + 0.15 * (1 - normals[:, 2:]) * surroundings)
    return (albedo * (total + bounce) + highlight) * (1 + 0.06 * rng.standard_normal(total.shape))


def _develop_image(radiance, rng, blur_px, exposure, *, is_webcam):
    """Return the JPEG-compressed 8-bit image of `radiance`. A webcam blurs colour and sharpens luminance."""
    levels = 255 * (exposure * cv2.GaussianBlur(radiance, (0, 0), blur_px)).clip(0, 1) ** np.float32(1 / 2.2)
    levels += rng.uniform(0.7, 3) * rng.standard_normal(levels.shape, np.float32)
    if is_webcam:
        luminance = levels.mean(axis=2, keepdims=True)
        sharpened = luminance + rng.uniform(0, 1.6) * (luminance - cv2.blur(luminance, (5, 5))[..., None])
        levels = sharpened + cv2.GaussianBlur(levels - luminance, (0, 0), rng.uniform(1, 2.5))
        levels = cv2.blur(
            levels, [(1, 1), (1, 1), (3, 1), (1, 3), (5, 1), (1, 5)][rng.integers(6)]
        )  # Camera shake.
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(80, 96))]
    encoded = cv2.imencode(".jpg", levels.clip(0, 255).astype(np.uint8)[..., ::-1], quality)[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


def _annotate_photo(rgb, labels, named_models, poses, camera):
    """Return `rgb` with the ground truth of `named_models` at `poses`. Other `labels` become background."""
    labels, parts = np.where(labels < len(poses), labels, -1).astype(np.int8), []
    for index, ((name, model), pose) in enumerate(zip(named_models, poses, strict=True)):
        mask = labels == index
        area_px = rasterise_mesh(apply_pose(pose, model.vertices), model.triangles, camera).mask.sum()
        samples = sample_surface(model, SURFACE_SAMPLE_COUNT, np.random.default_rng(0)).points
        points = apply_pose(pose, np.vstack([samples, (model.vertices.min(0) + model.vertices.max(0)) / 2]))
        pixels, depths_mm = camera.project(points)[:, :2], apply_pose(camera.pose, points)[:, 2]
        depths_px = (depths_mm - depths_mm[-1]) * camera.px_per_mm / (1 + depths_mm[-1] / camera.distance_mm)
        in_frame_fraction = ((pixels > 0) & (pixels < camera.size)).all(axis=1).mean()
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        parts.append(
            PhotographedPart(
                name,
                min(mask.sum() / max(area_px, 1), 1.0) * in_frame_fraction,
                (x, y, x + width, y + height),
                np.column_stack([pixels, depths_px])[:-1].astype(np.float32),
            )
        )
    return ClutterPhoto(rgb, parts, labels, 1 / camera.px_per_mm)
