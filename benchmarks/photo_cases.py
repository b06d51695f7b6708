"""Generated photos of one catalogue part each, varied in view, finish, light, surface and framing."""

import json
import pickle
from dataclasses import dataclass, replace

import cv2
import numpy as np

from benchmarks.scan_cases import open_library
from partsight.geometry.model import Model
from partsight.identification.photos.mesh_decimation import DecimatedMesh
from partsight.identification.photos.records import FINE_MESH_RECORD
from partsight.imaging.render import Camera
from tests.generators.photos import render_part_photo
from tests.generators.textures import create_smooth_noise

STYLES = ("overhead", "oblique", "close-up", "overhead", "hard light", "close-up", "oblique", "cut-out")
SIZES_PX = ((288, 256), (288, 256), (400, 352))  # The crops of the first are enlarged, and so less sharp.
FIRST_SEED = 100_000  # Beyond the seeds of the benchmarks.
BRICK_FRACTIONS = {
    "close-up": 0.45,
    "cut-out": 0.4,
}  # Bricks supply close look-alikes; 0.05 for other styles.
DEGRADED_FRACTIONS = {"close-up": 0.8, "cut-out": 0.8}  # See `degrade_photo`; 0.35 for other styles.
SEVERE_FRACTION = 0.4  # Of the degraded photos.
CANDIDATE_COUNTS = (10, 60, 200, 300)
SCALE_ERROR = 0.006  # The relative sigma of a scale that a user measured.


@dataclass(frozen=True)
class GeneratedPhoto:
    """A photo of `part` in one of `STYLES`, with the part's (h, w) `mask`. `camera` shows `mesh` so."""

    part: str
    style: str
    rgb: np.ndarray
    mask: np.ndarray
    mm_per_pixel: float | None
    mesh: DecimatedMesh
    camera: Camera


def load_display_model(library, part):
    """Return the model of `part` with few enough triangles to render quickly."""
    mesh = DecimatedMesh.from_arrays(library.get_record(part, FINE_MESH_RECORD))
    return library.get_model(part) if mesh.error_mm == 0 else Model(mesh.vertices, mesh.triangles)


def generate_photo(library, part, style, seed):
    """Render `part` of `library` in `style`. Half of the parts depart from their CAD, as real ones do."""
    rng = np.random.default_rng([seed, 1])
    is_overhead = style in ("overhead", "cut-out") or (style == "hard light" and rng.random() < 0.5)
    has_scale = is_overhead and rng.random() < (0.3 if style == "cut-out" else 0.8)
    tilt_degrees = abs(rng.normal(0, 2)) if is_overhead else rng.uniform(15, 65)
    bench = rng.uniform(0.05, 0.75) * rng.uniform(0.8, 1.0, 3)
    colours = (None, None, None, bench * rng.uniform(0.6, 1.5), np.full(3, rng.uniform(0.01, 0.1)))
    is_real_finish = style in ("close-up", "cut-out") or rng.random() < 0.35
    photo = render_part_photo(
        [load_display_model(library, part)],
        seed,
        tilt_degrees=tilt_degrees,
        metal=style != "close-up" and rng.random() < 0.2,
        colour=colours[rng.integers(len(colours))],
        bench=bench,
        size=SIZES_PX[0 if style == "close-up" else rng.integers(len(SIZES_PX))],
        fill=rng.uniform(0.7, 0.85) if style == "close-up" else rng.uniform(0.45, 0.85),
        blur_px=rng.uniform(0.5, 1.3 if style == "close-up" else 0.8),
        hard_light=style == "hard light",
        roughness=rng.uniform(0.2, 1) * is_real_finish,
        roll_degrees=rng.normal(0, 3) if rng.random() < 0.94 else rng.uniform(0, 360),
    )
    rgb, mask, camera = photo.rgb, photo.masks[0], photo.camera
    if style == "cut-out":  # An overexposed or removed background.
        coverage = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.6)[..., None]
        rgb = np.rint(coverage * rgb + (1 - coverage) * 255).astype(np.uint8)
    if style == "close-up":  # A detector's square crop, from a larger photo.
        low, high = np.reshape(photo.boxes[0], (2, 2))
        radius_px = max(high - low) * rng.uniform(0.49, 0.6)
        (x0, y0), (x1, y1) = np.maximum((low + high) / 2 + [[-radius_px], [radius_px]], 0).astype(int)
        rgb = cv2.resize(rgb[y0:y1, x0:x1], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        mask = mask[y0:y1, x0:x1].repeat(2, 0).repeat(2, 1)
        camera = replace(camera, centre=(camera.centre[0] - x0, camera.centre[1] - y0)).scale_resolution(2)
    mm_per_pixel = photo.mm_per_pixel * np.exp(rng.normal(0, SCALE_ERROR)) if has_scale else None
    return GeneratedPhoto(part, style, rgb, mask, mm_per_pixel, photo.mesh, camera)


def degrade_photo(photo, seed, is_severe):
    """Return `photo` with the faults of a real one, each of a random strength.

    They are a part that is slightly out of shape, translucency that hides inner edges, reflections of the
    room, glare, a reflection in the bench, and defocus. `is_severe` adds the second edges of
    chamfers and grooves that the CAD lacks, and more distortion, reflection and noise.
    """
    rng = np.random.default_rng([seed, 3])
    image, shape = photo.rgb.astype(np.float32), photo.mask.shape
    breadth_px = max(np.sqrt(np.count_nonzero(photo.mask)), 30)
    interior = cv2.GaussianBlur(cv2.erode(photo.mask.astype(np.float32), np.ones((3, 3))), (0, 0), 1)[
        ..., None
    ]
    colour = (image * interior).sum(axis=(0, 1)) / (interior.sum() + 1e-6)

    def create_noise(min_wavelength, max_wavelength):
        wavelengths_px = np.maximum(rng.uniform(min_wavelength, max_wavelength, 2) * breadth_px, 2)
        return create_smooth_noise(shape, wavelengths_px, rng)[..., None]

    image += interior * rng.uniform(0, 0.75) * (colour - image)
    image += interior * rng.uniform(0, 0.05) * image * create_noise(0.2, 0.6)
    if is_severe:
        for _ in range(2):
            detail = interior * (image - cv2.GaussianBlur(image, (0, 0), 0.015 * breadth_px))
            shift = np.rint(rng.normal(0, 0.03 * breadth_px, 2)).astype(int)
            image += (
                interior * np.clip(0.4 + 0.4 * create_noise(0.3, 1), 0, 1) * np.roll(detail, shift, (0, 1))
            )
        bands = np.tanh(rng.uniform(1, 5) * create_noise(0.08, 0.6))
        image += interior * bands * rng.uniform(0.01, 0.06) * (image + 40)
        image += rng.uniform(0, 3) * create_noise(0.004, 0.012)
    streaks = np.clip(rng.uniform(1, 6) * (create_noise(0.05, 0.5) - rng.uniform(0.6, 2)), 0, 1)
    image += interior * streaks * rng.uniform(0, 0.15) * (255 - image)
    if rng.random() < (0.5 if photo.style == "cut-out" else 0.15):
        glare = (
            create_noise(0.15, 0.5) + 0.5 * create_noise(0.01, 0.04) - rng.uniform(0.5, 2) + 0.5 * is_severe
        )
        image += interior * np.clip(2 * glare, 0, 0.9) * (255 - image)
    if photo.style == "close-up":
        reflection = cv2.GaussianBlur(
            np.roll(interior, int(0.25 * breadth_px), axis=0), (0, 0), 0.02 * breadth_px
        )
        image += (rng.uniform(0, 0.2) * reflection * ~photo.mask)[..., None] * (colour - image)
    defocus = np.clip(0.5 * create_noise(0.7, 1.5), 0, 1)
    image += defocus * (cv2.GaussianBlur(image, (0, 0), rng.uniform(0.003, 0.012) * breadth_px) - image)
    displacements = (
        rng.uniform(0.001, 0.007)
        * (1 + 0.6 * is_severe)
        * breadth_px
        * np.dstack([create_noise(0.15, 0.6) for _ in "xy"])
    )
    depth_px = cv2.distanceTransform(photo.mask.astype(np.uint8), cv2.DIST_L2, 3)
    displacements *= 0.35 + np.minimum(depth_px / (0.1 * breadth_px), 1)[..., None]
    positions = (np.dstack(np.indices(shape)[::-1]) + displacements).astype(np.float32)
    image = cv2.remap(image, positions, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    image += rng.uniform(0.5, 2) * interior * rng.standard_normal(image.shape, np.float32)
    return replace(photo, rgb=np.rint(image.clip(0, 255)).astype(np.uint8))


def load_cached(path, compute):
    """Return the pickled value at `path`, after storing `compute()` there if the file is absent."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


class TrainingPhotos:
    """Generated photos of library parts and of bricks, by index. No shared photo shows any of their parts."""

    def __init__(self, options):
        self._cache = options.cache
        self.library = open_library(options.catalogue, options.cad / "library")
        self.bricks = open_library(
            options.catalogue.with_name("lego-booth.db"), options.cad / "models/lego-booth"
        )
        photos = options.data / "photos"
        photographed = {json.loads(line)["part"] for line in (photos / "truth.jsonl").open()}
        photographed.update((photos / "rendered/batch.txt").read_text().splitlines())
        self._library_parts, self._brick_parts = (
            [name for name in catalogue.names if name not in photographed]
            for catalogue in (self.library, self.bricks)
        )

    def get_case(self, index):
        """Return photo number `index`, its catalogue, and the part names to search among."""
        rng, seed = np.random.default_rng([index, 2]), FIRST_SEED + index
        style = STYLES[index % len(STYLES)]
        if rng.random() < BRICK_FRACTIONS.get(style, 0.05):
            catalogue, among, part = self.bricks, self._brick_parts, str(rng.choice(self._brick_parts))
        else:
            catalogue = self.library
            among = rng.choice(self._library_parts, rng.choice(CANDIDATE_COUNTS), replace=False).tolist()
            part = among[0]
        photo = load_cached(
            self._cache / f"photos/{index}.pickle", lambda: generate_photo(catalogue, part, style, seed)
        )
        if rng.random() < DEGRADED_FRACTIONS.get(style, 0.35):
            photo = degrade_photo(photo, seed, rng.random() < SEVERE_FRACTION)
        return photo, catalogue, among
