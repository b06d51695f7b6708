"""The functions that workers run. A catalogue is pickled as its location, and each worker keeps it open."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from partsight.demo.warmup import load_demo_files
from partsight.errors import InputError
from partsight.files.input_file import InputFile
from partsight.files.scans.depth_image import attach_intrinsics
from partsight.identification.identity import Identity
from partsight.inspection.result import Inspection
from partsight.jobs.catalogue import Catalogue
from partsight.jobs.decomposition import decompose_file
from partsight.jobs.geon_recall import GeonRecall, recall_parts
from partsight.jobs.input_kind import is_scan
from partsight.jobs.inspection.pipeline import InspectionOptions
from partsight.jobs.mark_reading import read_file
from partsight.jobs.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from partsight.jobs.services import CatalogueServices, IdentifiedObjects
from partsight.jobs.video_reading import CAMERA_DEADLINE_MS
from partsight.marks.mark import ReadResult
from partsight.web.previews import build_inspection_preview, build_photo_preview

type Preview = dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class SpooledUpload:
    """An upload called `name`, stored in the temporary file `path`."""

    name: str
    path: Path
    intrinsics: InputFile | None = None  # Given for a depth image.
    depth_scale: float | None = None

    def read_content(self) -> InputFile:
        """Return the upload's name and bytes."""
        file = InputFile(self.name, self.path.read_bytes())
        return attach_intrinsics(file, self.intrinsics, self.depth_scale)


def read_image(image: InputFile, options: ReadOptions = DEFAULT_READ_OPTIONS) -> dict[str, Any]:
    """Return the JSON reading of `image` under `options`."""
    return read_file(image, options).as_dict()


def identify_upload(
    services: CatalogueServices, upload: SpooledUpload, with_preview: bool, **options: Any
) -> tuple[IdentifiedObjects, Preview]:
    """Return the identities in `upload`, without their large point indices, and the page's preview."""
    file = upload.read_content()
    identities = [
        (replace(identity, point_indices=None), entry)
        for identity, entry in services.identify_objects(file, **options)
    ]
    if not with_preview:
        return identities, None
    return identities, {} if is_scan(file) else build_photo_preview(file)


def recall_upload(
    services: CatalogueServices,
    upload: SpooledUpload,
    units: str | None,
    mm_per_pixel: float | None,
    among: list[str] | None,
) -> GeonRecall:
    """Return the parts in `among` that the geons of `upload` recall."""
    decomposed = decompose_file(upload.read_content(), units, mm_per_pixel)
    return recall_parts(services.get_snapshot().get_memory("structural"), decomposed, among)


def read_frame(frame: InputFile) -> dict[str, Any]:
    """Return the JSON reading of the camera's `frame`, and whether it has symbols that were not decoded."""
    reading = read_file(frame, ReadOptions(deadline_ms=CAMERA_DEADLINE_MS))
    may_have_worn_marks = any(page.unread or page.fragments for page in reading.pages)
    return {**reading.as_dict(), "may_have_worn_marks": may_have_worn_marks}


def match_worn_marks(services: CatalogueServices, frame: InputFile) -> list[dict[str, Any]]:
    """Return the JSON identities of the undecoded symbols in `frame`, with any payload as `hex`."""
    return [
        {**identity.as_dict(), "hex": _encode_payload_hex(identity)}
        for identity in services.match_marks(read_file(frame).pages[0])
        if identity.by == "worn-mark"
    ]


def identify_worn_marks(
    services: CatalogueServices, frame: InputFile, hex_payloads: list[str]
) -> IdentifiedObjects:
    """Return one identity for each of `hex_payloads`, from `match_worn_marks`, that `frame` shows."""
    objects = services.identify_marks(frame, read_file(frame).pages[0])
    object_by_hex = {_encode_payload_hex(identity): (identity, entry) for identity, entry in objects}
    return [pair for hex_payload, pair in object_by_hex.items() if hex_payload in hex_payloads]


def _encode_payload_hex(identity: Identity) -> str | None:
    return None if identity.payload is None else identity.payload.encode().hex()


def identify_frame_marks(
    services: CatalogueServices, frame: InputFile, hex_payloads: list[str]
) -> IdentifiedObjects:
    """Return one identity for each of `hex_payloads` in `frame`, even if the frame shows it twice."""
    marks = {mark.data: mark for mark in read_file(frame).marks if mark.data.hex() in hex_payloads}
    return services.identify_marks(frame, ReadResult(tuple(marks.values())))


def inspect_upload(
    services: CatalogueServices, scans: list[SpooledUpload], with_preview: bool, options: InspectionOptions
) -> tuple[Inspection, Preview]:
    """Return the unrecorded inspection of `scans`, without its large deviation map, and its preview."""
    files = [scan.read_content() for scan in scans]
    inspection = services.inspect_scan(files if len(files) > 1 else files[0], options)
    preview = build_inspection_preview(inspection) if with_preview else None
    return replace(inspection, deviation_map=None), preview


def inspect_upload_instances(
    services: CatalogueServices, scans: list[SpooledUpload], options: InspectionOptions
) -> list[Inspection]:
    """Return the unrecorded inspection of each object in `scans`, without its large deviation map."""
    inspections = services.inspect_instances([scan.read_content() for scan in scans], options)
    return [replace(inspection, deviation_map=None) for inspection in inspections]


def teach_upload(
    catalogue: Catalogue, name: str, uploads: list[SpooledUpload], **options: Any
) -> dict[str, Any]:
    """Teach `catalogue` the part `name` from the scan or photos `uploads`, and return the JSON result."""
    return catalogue.teach(name, *(upload.read_content() for upload in uploads), **options).as_dict()


def add_cad_upload(
    catalogue: Catalogue, upload: SpooledUpload, units: str | None, replace: bool
) -> dict[str, Any]:
    """Add the CAD file `upload` to `catalogue`, and return the JSON result."""
    return catalogue.add(upload.read_content(), units=units, replace=replace)[0].as_dict()


def register_upload(catalogue: Catalogue, upload: SpooledUpload, encoding: str | None) -> int:
    """Register the marks in the CSV `upload`, and return how many were new."""
    return catalogue.register(upload.read_content(), encoding=encoding)


def add_demo_parts(catalogue: Catalogue) -> list[str]:
    """Add the demo's parts and register to an empty `catalogue`, and return the part names."""
    if catalogue.names:
        raise InputError("The demo parts could replace yours, so they go only into an empty catalogue.")
    demo_files = load_demo_files()
    results = catalogue.add(*(file for name, file in demo_files.items() if name.startswith("cad/")))
    catalogue.register(demo_files["register.csv"])
    return [part for result in results for part in result.parts]


def get_demo_bytes(name: str) -> bytes:
    """Return the content of the demo file `name`."""
    return load_demo_files()[name].data
