"""Adds a part that has no CAD, from a scan or from photos of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace as replace_fields

import numpy as np

from partsight.catalogue.part_store import PartRevision, StoredCadFile
from partsight.errors import InputError
from partsight.files.images.loader import ImageSource, load_grey_pages, load_rgb_image
from partsight.files.images.taught_photos import MAX_TAUGHT_PHOTO_COUNT, TaughtPhoto, encode_taught_photos
from partsight.files.input_file import InputFile, get_input_name
from partsight.files.scans.loader import ScanInput, load_scan
from partsight.files.scans.taught_mesh import encode_taught_mesh
from partsight.geometry.mesh.reconstruction import Reconstruction, reconstruct_solid
from partsight.geometry.point_cloud.clustering import ScanSegmenter
from partsight.geometry.point_cloud.sampling import sample_surface
from partsight.geometry.scan import Scan
from partsight.jobs.identification import list_mark_polygons
from partsight.jobs.input_kind import PhotoOrScan, is_scan
from partsight.jobs.parts.cad_import import ImportResult
from partsight.jobs.parts.indexing import index_taught_photos
from partsight.jobs.read_options import ReadOptions, check_positive, unwrap_image
from partsight.jobs.services import CatalogueServices

MAX_NAME_LENGTH = 200  # Characters; leaves room for a suffix within a file name.
MIN_POINT_COUNT = 1000  # Fewer resolve about 5% of the part's size, which cannot tell parts apart.
MAX_OTHER_OBJECT_FRACTION = 0.2  # Of the largest object's points; a larger one could be the part.
MIN_SIZE_MM = 1.0  # A smaller object, in a scan without stated units, is in metres.
AREA_SAMPLE_COUNT = 4000  # Gives the measured fraction a standard error under 0.01.


def teach_part(
    services: CatalogueServices,
    name: str,
    sources: Sequence[PhotoOrScan],
    units: str | None,
    mm_per_pixel: float | None,
    replace: bool,
) -> ImportResult:
    """Add the one object in `sources`, one scan or several photos, as the part `name`.

    An existing part of that name needs `replace`.
    """
    check_source_count(len(sources))
    name = name.strip()
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name.strip(".")) or any(
        character in name for character in "/\\:"
    ):
        raise InputError(
            f"`name` is {name!r:.60}; give 1 to {MAX_NAME_LENGTH} characters, without slashes or colons."
        )

    def check_replacement(previous_parts: Sequence[PartRevision]) -> None:
        if previous_parts and not replace:
            raise InputError(
                f"{name} is already in the catalogue; give another name, or the option `replace`."
            )

    check_replacement([part for part in services.get_snapshot().parts.values() if part.origin == name])
    if not any(map(is_scan, sources)):
        return _teach_from_photos(services, name, sources, mm_per_pixel, check_replacement)  # type: ignore[arg-type]
    if len(sources) > 1:
        raise InputError(
            f"{name} was given {len(sources)} files with a scan among them; give one scan, or photos only."
        )
    return _teach_from_scan(services, name, sources[0], units, replace)  # type: ignore[arg-type]


def check_source_count(source_count: int) -> None:
    """Raise `InputError` if `source_count` files are more than one part can be taught from."""
    if source_count > MAX_TAUGHT_PHOTO_COUNT:
        raise InputError(
            f"Teaching takes at most {MAX_TAUGHT_PHOTO_COUNT} photos, not {source_count}; give one a side."
        )


def _teach_from_photos(
    services: CatalogueServices,
    name: str,
    photos: Sequence[ImageSource | InputFile],
    mm_per_pixel: float | None,
    check_replacement: Callable[[list[PartRevision]], None],
) -> ImportResult:
    """Store the object in each of `photos` as the views of the part `name`."""
    check_positive(mm_per_pixel, "mm_per_pixel", "a number")
    photo_names = [get_input_name(photo, f"Photo {number}") for number, photo in enumerate(photos, 1)]
    views = [_extract_view(*pair, mm_per_pixel) for pair in zip(photos, photo_names, strict=True)]
    unscaled_names = [
        photo_name for photo_name, view in zip(photo_names, views, strict=True) if view.mm_per_pixel is None
    ]
    if 0 < len(unscaled_names) < len(views):
        raise InputError(
            f"{unscaled_names[0]} does not show the scale sheet, as other photos do; use it in all or none."
        )
    source = encode_taught_photos(name, views)
    components = {"": index_taught_photos(source)}
    previous_revision = services.get_snapshot().parts.get(name)
    parts = services.store.store_parts(
        name, StoredCadFile.from_input_file(source, None), None, components, (), check_replacement
    )
    notes = [
        f"Taught from {len(views)} {'photo' if len(views) == 1 else 'photos'}: it is identified in photos "
        "of the same sides, and cannot be inspected.",
        *(
            ["Without a scale, it is not told from a part of its shape in another size."]
            if unscaled_names
            else []
        ),
    ]
    is_changed = previous_revision is None or previous_revision.key != parts[0].key
    return ImportResult(photo_names[0], tuple(parts), changed=is_changed, notes=tuple(notes))


def _extract_view(photo: ImageSource | InputFile, photo_name: str, mm_per_pixel: float | None) -> TaughtPhoto:
    """Return the crop of the only object in `photo`, without its marks."""
    from partsight.identification.photos.segmented_image import SegmentedImage
    from partsight.identification.photos.taught.extraction import extract_taught_photo
    from partsight.jobs.mark_reading import read_page

    rgb = load_rgb_image(unwrap_image(photo), photo_name)
    mark_polygons = list_mark_polygons(read_page(load_grey_pages(rgb)[0], ReadOptions()))
    return extract_taught_photo(SegmentedImage.from_rgb(rgb, mm_per_pixel, mark_polygons), photo_name)


def _teach_from_scan(
    services: CatalogueServices, name: str, scan: ScanInput, units: str | None, replace: bool
) -> ImportResult:
    """Import the solid that is reconstructed from `scan` as the part `name`."""
    loaded = load_scan(scan, units)
    reconstruction = _reconstruct_only_object(loaded)
    mesh_file = InputFile(f"{name}.ply", encode_taught_mesh(reconstruction))
    (result,) = services.create_import(mesh_file, units="mm", replace=replace)
    if result.error:
        raise InputError(result.error)
    samples = sample_surface(reconstruction.model, AREA_SAMPLE_COUNT, np.random.default_rng(0))
    note = (
        f"Taught from {loaded.name}: {reconstruction.select_measured(samples.points).mean():.0%} of the "
        "surface was scanned, and the rest is estimated."
    )
    return replace_fields(result, file=loaded.name, notes=(note, *result.notes))


def _reconstruct_only_object(scan: Scan) -> Reconstruction:
    """Return the solid of the object in `scan`. Raise `InputError` unless there is exactly one."""
    largest, *others = next(ScanSegmenter(scan).iterate_segmentations())
    if others and len(others[0].points) > MAX_OTHER_OBJECT_FRACTION * len(largest.points):
        raise InputError(f"{scan.name} shows several objects; scan the part alone, or crop the scan.")
    if len(largest.points) < MIN_POINT_COUNT:
        raise InputError(
            f"{scan.name} has {len(largest.points)} points on the part; teaching needs {MIN_POINT_COUNT:,}."
        )
    if scan.units is None and largest.size_mm < MIN_SIZE_MM:
        raise InputError(
            f"The part in {scan.name} is {largest.size_mm:.2g} mm across; state the option `units`."
        )
    if (reconstruction := reconstruct_solid(largest)) is None:
        raise InputError(f"{scan.name} shows no thickness of the part; scan it with the table, or all round.")
    return reconstruction
