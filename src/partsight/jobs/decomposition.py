"""Decomposes a CAD file, a scan or a photo into geons."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from partsight.files.cad.loader import describe_implausible_size, load_model
from partsight.files.images.loader import load_rgb_image
from partsight.files.input_file import InputFile, PathLike, get_input_name
from partsight.files.scans.loader import load_scan
from partsight.geometry.model import Model
from partsight.geometry.scan import Scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.geons.decomposition.pipeline import decompose_cloud, decompose_model
from partsight.geons.geon import Decomposition
from partsight.geons.memory.interface import DEFAULT_SIZING, Envelope
from partsight.geons.observation import GeonObservation
from partsight.geons.overlay import render_photo_geons, render_scan_geons
from partsight.geons.rendering import label_cloud_points, render_geons
from partsight.imaging.array_types import RgbImage
from partsight.jobs.input_kind import PhotoOrScan, is_cad, is_scan
from partsight.jobs.read_options import check_positive, unwrap_image


@dataclass(frozen=True, slots=True)
class DecomposedFile:
    """The geons of one file in mm, the same geons as a memory's query, and a function that draws them."""

    decomposition: Decomposition
    observation: GeonObservation
    render_picture: Callable[[], RgbImage]


def decompose(
    file: PhotoOrScan, *, units: str | None = None, mm_per_pixel: float | None = None
) -> Decomposition:
    """Return the geons and connections of a CAD file, or of the largest object in a scan or photo.

    `units` applies to formats that carry no unit, and `mm_per_pixel` to photos.
    """
    return decompose_file(file, units, mm_per_pixel).decomposition


def decompose_file(file: PhotoOrScan, units: str | None, mm_per_pixel: float | None) -> DecomposedFile:
    """Decompose `file` as `decompose` does, and keep what a recall and a picture need."""
    check_positive(mm_per_pixel, "mm_per_pixel", "a number")
    if is_cad(file):
        return _decompose_cad(load_merged_model(file, units))  # type: ignore[arg-type]
    if is_scan(file):
        return _decompose_scan(load_scan(file, units))  # type: ignore[arg-type]
    photo = load_rgb_image(unwrap_image(file), get_input_name(file, "The photo"))  # type: ignore[arg-type]
    return _decompose_photo(photo, mm_per_pixel)


def load_merged_model(cad: PathLike | InputFile, units: str | None) -> Model:
    """Load all of `cad` as one model with analytic faces. An implausible size is only logged."""
    model = load_model(cad, units)
    if warning := describe_implausible_size(model, get_input_name(cad), units):
        logging.getLogger("partsight").warning("%s with the option `units`.", warning)
    return recover_faces(model)


def _decompose_cad(model: Model) -> DecomposedFile:
    decomposition = decompose_model(model)
    envelope = Envelope("all round", (decomposition.extent_mm,) if decomposition.extent_mm else ())
    observation = GeonObservation(decomposition, envelope, DEFAULT_SIZING)
    return DecomposedFile(decomposition, observation, lambda: render_geons(model))


def _decompose_scan(scan: Scan) -> DecomposedFile:
    from partsight.identification.scans import scan_geons  # Slow to import.

    samples = scan_geons.sample_largest_object(scan)
    points, normals = samples.cloud, samples.estimate_cloud_normals(len(samples.cloud))
    decomposition = decompose_cloud(points, normals)
    return DecomposedFile(
        decomposition,
        scan_geons.build_scan_observation(samples, decomposition),
        lambda: render_scan_geons(points, decomposition.geons, label_cloud_points(points, normals)),
    )


def _decompose_photo(rgb: RgbImage, mm_per_pixel: float | None) -> DecomposedFile:
    from partsight.identification.photos.retrieval.silhouette_geons import observe_photo  # Slow to import.

    photo = observe_photo(rgb, mm_per_pixel)
    return DecomposedFile(
        photo.decomposition,
        photo.observation,
        lambda: render_photo_geons(rgb, photo.decomposition.geons, photo.outlines),
    )
