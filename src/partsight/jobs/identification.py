"""Identifies the objects in a photo or scan, by their marks first and by their shapes otherwise.

The indexes are imported on use, so that a scan loads no photo code and a photo no scan code.
"""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from partsight.catalogue.mark_registry import MarkRegistry
from partsight.catalogue.snapshot import CatalogueSnapshot
from partsight.errors import InputError
from partsight.files.images.loader import ImageSource, load_grey_pages, load_rgb_image
from partsight.files.images.taught_photos import TAUGHT_PHOTOS_SUFFIX
from partsight.files.input_file import InputFile, get_input_name
from partsight.files.scans.loader import load_scan
from partsight.geometry.arrays import Floats
from partsight.geometry.scan import Scan
from partsight.geons.memory.interface import DEFAULT_MEMORY
from partsight.identification.identity import Identity
from partsight.imaging.array_types import RgbImage
from partsight.jobs.input_kind import PhotoOrScan, is_scan
from partsight.jobs.photo_region import RegionInput, check_region, parse_region, translate_identity
from partsight.jobs.read_options import ReadOptions, check_positive, unwrap_image
from partsight.marks.symbologies import SymbologyNames, parse_symbologies

if TYPE_CHECKING:
    from partsight.identification.families.family import Families
    from partsight.identification.mark_lookup import MarkIndex
    from partsight.marks.mark import ReadResult
_MARK_MARGIN_FRACTION = 0.15  # Fraction of a mark's side: the quiet zone, which a light label adds.


class ObjectIdentifier:
    """The indexes over one catalogue snapshot, each built on first use."""

    def __init__(
        self, snapshot: CatalogueSnapshot, registry: MarkRegistry, previous: ObjectIdentifier | None = None
    ) -> None:
        self.snapshot = snapshot
        self._registry, self._mark_index_lock = registry, threading.Lock()
        self._mark_index: MarkIndex | None = None
        self._previous_mark_index: MarkIndex | None = (
            (previous._mark_index or previous._previous_mark_index) if previous else None
        )
        self._indexes: dict[tuple[object, str], Any] = {}
        self._build_lock = threading.Lock()

    @property
    def mark_index(self) -> MarkIndex:
        """The lookup of marks, which shares the data of the previous snapshot's."""
        from partsight.identification.mark_lookup import MarkIndex

        with self._mark_index_lock:
            if self._mark_index is None:
                self._mark_index = MarkIndex(self._registry, self.snapshot.names, self._previous_mark_index)
                self._previous_mark_index = None
            return self._mark_index

    def identify_objects(
        self,
        file: PhotoOrScan,
        *,
        units: str | None = None,
        mm_per_pixel: float | None = None,
        among: Collection[str] | None = None,
        memory: str = DEFAULT_MEMORY,
        symbologies: SymbologyNames = None,
        families: Families | None = None,
        empty_bench: ImageSource | InputFile | None = None,
        region: RegionInput | None = None,
    ) -> list[Identity]:
        """Identify the objects in the photo or scan `file`, largest first."""
        if is_scan(file):
            if empty_bench is not None or region is not None:
                name = get_input_name(file, "The array")
                raise InputError(f"{name} is a scan; `empty_bench` and `region` apply to photos only.")
            return self.identify_scan(load_scan(file, units), among, memory)  # type: ignore[arg-type]
        photo = cast("ImageSource | InputFile", file)
        return self.identify_photo(
            photo, mm_per_pixel, among, memory, symbologies, families, empty_bench, region
        )

    def identify_scan(
        self, scan: Scan, among: Collection[str] | None = None, memory: str = DEFAULT_MEMORY
    ) -> list[Identity]:
        """Identify the objects in `scan` by shape, among the parts in `among` if it is given."""
        from partsight.identification.scans.index import ScanIndex

        if taught_names := self._photo_taught_names:
            among = [name for name in self._list_names_with_cad(among) if name not in taught_names]
        if not self._list_names_with_cad(among):
            raise InputError(
                f"{scan.name} has no CAD to be compared with; add CAD files to the catalogue first."
            )
        return self._get_index(ScanIndex, memory).identify(scan, among=self._get_candidate_names(among))

    def identify_photo(
        self,
        photo: ImageSource | InputFile,
        mm_per_pixel: float | None = None,
        among: Collection[str] | None = None,
        memory: str = DEFAULT_MEMORY,
        symbologies: SymbologyNames = None,
        families: Families | None = None,
        empty_bench: ImageSource | InputFile | None = None,
        region: RegionInput | None = None,
    ) -> list[Identity]:
        """Identify the objects in `region` of `photo` by mark and shape, and return them largest first.

        `empty_bench` is the same view without parts.
        """
        from partsight.identification.photos.index import PhotoIndex
        from partsight.jobs.mark_reading import read_page

        check_positive(mm_per_pixel, "mm_per_pixel", "a number")
        name = get_input_name(photo, "The photo")
        rgb = load_rgb_image(unwrap_image(photo), name)
        bench_rgb = None if empty_bench is None else _load_empty_bench(empty_bench, rgb.shape, name)
        height, width = rgb.shape[:2]
        x0, y0, x1, y1 = box = parse_region(region) or (0, 0, width, height)
        check_region(box, rgb.shape, name)
        rgb = np.ascontiguousarray(rgb[y0:y1, x0:x1])
        reading = read_page(load_grey_pages(rgb)[0], ReadOptions(symbologies=parse_symbologies(symbologies)))
        marks = self.mark_index.identify(reading, among, families)
        shapes = []
        if self._list_names_with_cad(among):
            index = self._get_index(PhotoIndex, memory)
            shapes = index.identify(
                rgb,
                mm_per_pixel=mm_per_pixel,
                among=self._get_candidate_names(among),
                mark_polygons=list_mark_polygons(reading),
                empty_bench=None if bench_rgb is None else bench_rgb[y0:y1, x0:x1],
                frame=(-x0, -y0, width - x0, height - y0),
            )
        objects = sorted(self._merge_marks_and_shapes(marks, shapes), key=_compute_box_area, reverse=True)
        return [translate_identity(identity, box) for identity in objects]

    def build_indexes(self) -> None:
        """Build the indexes for the default associative memory."""
        from partsight.identification.photos.index import PhotoIndex
        from partsight.identification.scans.index import ScanIndex

        self.mark_index.warm_up()
        if self.snapshot.names:
            self._get_index(ScanIndex, DEFAULT_MEMORY)
            self._get_index(PhotoIndex, DEFAULT_MEMORY)

    @cached_property
    def _photo_taught_names(self) -> set[str]:
        """The parts that were taught from photos, whose mesh is only a placeholder."""
        return set(self.snapshot.list_names_with_suffix(TAUGHT_PHOTOS_SUFFIX))

    def _merge_marks_and_shapes(
        self, marks: Sequence[Identity], shapes: Sequence[Identity]
    ) -> list[Identity]:
        """Return one identity per object, fusing each of `shapes` with the `marks` that lie on it."""
        shapes = [shape for shape in shapes if not any(_is_within_mark(shape, mark) for mark in marks)]
        hosts = [_find_host_shape(mark, shapes) for mark in marks]
        objects = [mark for mark, host in zip(marks, hosts, strict=True) if host is None]
        for shape in shapes:
            hosted_marks = [mark for mark, host in zip(marks, hosts, strict=True) if host is shape]
            # A taught part may show a side that was not taught, so a poor fit does not refute its mark.
            is_refutable = not any(mark.part in self._photo_taught_names for mark in hosted_marks)
            evidence = replace(shape, in_clear_view=shape.in_clear_view and is_refutable)
            objects.append(
                self.mark_index.combine_evidence(self.mark_index.merge_identities(hosted_marks), evidence)
                if hosted_marks
                else shape
            )
        return objects

    def _list_names_with_cad(self, among: Collection[str] | None) -> list[str]:
        """Return the names in `among` that have CAD, or all part names if `among` is None."""
        return (
            self.snapshot.names if among is None else [name for name in among if name in self.snapshot.parts]
        )

    def _get_candidate_names(self, among: Collection[str] | None) -> list[str] | None:
        """Return the sorted, unique names in `among` that have CAD, or None for no restriction."""
        return None if among is None else sorted(set(self._list_names_with_cad(among)))

    def _get_index[Index](self, index_type: Callable[[CatalogueSnapshot, Any], Index], memory: str) -> Index:
        """Return the cached `index_type` instance for `memory`, building it if necessary."""
        with self._build_lock:
            if (index_type, memory) not in self._indexes:
                self._indexes[index_type, memory] = index_type(self.snapshot, memory)
            index: Index = self._indexes[index_type, memory]
        return index


def list_mark_polygons(reading: ReadResult) -> list[Floats]:
    """Return the (4, 2) corners of each symbol in `reading`, read or not, with its quiet zone."""
    return [_add_mark_margin(np.array(symbol.corners)) for symbol in (*reading.marks, *reading.unread)]


def _load_empty_bench(
    empty_bench: ImageSource | InputFile, photo_shape: tuple[int, ...], photo_name: str
) -> RgbImage:
    """Return the pixels of `empty_bench`. Raise `InputError` unless they have `photo_shape`."""
    name = get_input_name(empty_bench, "`empty_bench`")
    rgb = load_rgb_image(unwrap_image(empty_bench), name)
    if rgb.shape != photo_shape:
        raise InputError(
            f"{name} is {rgb.shape[1]} x {rgb.shape[0]} pixels, but {photo_name} is {photo_shape[1]} x "
            f"{photo_shape[0]}; photograph the empty bench with the same camera and settings."
        )
    return rgb


def _get_box_corners(identity: Identity) -> Floats:
    """Return the (2, 2) minimum and maximum corners of the box of `identity`, in pixels."""
    return np.array(identity.box or (0, 0, 0, 0), float).reshape(2, 2)


def _add_mark_margin(corners: Floats) -> Floats:
    """Return the (n, 2) `corners` of a mark, expanded by `_MARK_MARGIN_FRACTION` on each side."""
    return np.asarray(corners + 2 * _MARK_MARGIN_FRACTION * (corners - corners.mean(axis=0)))


def _compute_box_area(identity: Identity) -> int:
    low, high = _get_box_corners(identity)
    return int(np.prod(high - low))


def _is_within_mark(shape: Identity, mark: Identity) -> bool:
    """Return whether `shape` lies within `mark`: in a close-up, only the mark is segmented."""
    (low, high), (mark_low, mark_high) = _get_box_corners(shape), _add_mark_margin(_get_box_corners(mark))
    return bool((low >= mark_low).all() and (high <= mark_high).all())


def _find_host_shape(mark: Identity, shapes: Sequence[Identity]) -> Identity | None:
    """Return the only one of `shapes` that contains `mark`, or None, so that no neighbour gets its serial."""
    centre = np.mean(_get_box_corners(mark), axis=0)
    hosts = [shape for shape in shapes if _contains_point(shape, centre)]
    return hosts[0] if len(hosts) == 1 else None


def _contains_point(shape: Identity, point: Floats) -> bool:
    """Return whether the (2,) pixel `point` is on the mask of `shape`, or without one inside its outline."""
    import cv2

    contours = shape.contours or (() if shape.outline is None else (shape.outline,))
    enclosing_count = sum(
        cv2.pointPolygonTest(contour.astype(np.float32), tuple(point.tolist()), False) >= 0
        for contour in contours
    )
    return enclosing_count % 2 == 1
