"""Collects what a result was computed from, and what its report needs beyond its JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from compression import zstd
from dataclasses import dataclass, field, fields
from functools import cache
from importlib import metadata
from numbers import Real
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from partsight._json import convert_to_json
from partsight.catalogue.history_entry import EvidenceFile, FileRole, Provenance
from partsight.files.input_capture import encode_photo_input, encode_scan_input
from partsight.files.input_file import InputFile
from partsight.files.scans.depth_image import DepthImage
from partsight.geometry.arrays import Arrays
from partsight.geometry.scan import Scan
from partsight.identification.identity import Identity
from partsight.jobs.input_kind import is_scan

if TYPE_CHECKING:
    from partsight.inspection.result import Inspection
    from partsight.jobs.inspection.pipeline import InspectionOptions
NORMAL_SCALE = 127  # Normals are stored as 8-bit integers, as the viewer draws them.
_METADATA_KEY = "metadata"
_OUTLINE_DECIMALS = 1  # Of a pixel.

type _RoleFile = tuple[FileRole, InputFile]


@dataclass(frozen=True, slots=True)
class ResultData:
    """The content of a file with the role "result". Readers ignore unknown keys, so either part can grow."""

    metadata: Mapping[str, Any] = field(default_factory=dict)  # JSON values.
    arrays: Arrays = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """Serialise as safetensors, which cannot run code. Scan points would hardly compress."""
        packed_metadata = np.frombuffer(zstd.compress(json.dumps(self.metadata).encode()), np.uint8)
        return _serialise_arrays({**self.arrays, _METADATA_KEY: packed_metadata})

    @classmethod
    def from_bytes(cls, data: bytes) -> ResultData:
        arrays = safetensors.numpy.load(data)
        return cls(json.loads(zstd.decompress(arrays.pop(_METADATA_KEY).tobytes())), arrays)


def collect_inspection_provenance(
    scans: Sequence[Any], options: InspectionOptions, inspection: Inspection
) -> Provenance:
    """Return the unstored provenance of the `inspection` of `scans` with `options`."""
    from partsight.jobs.inspection.cad_inspection import PartSpecification
    from partsight.reports.html_report import count_deviations
    from partsight.reports.viewer_scene import select_drawn_points

    files: list[_RoleFile] = [("scan", encode_scan_input(scan)) for scan in scans]
    files += _list_intrinsics_files(scans)
    if options.photo is not None:
        files.append(("photo", encode_photo_input(options.photo)))
    if isinstance(cad := options.cad, PartSpecification) and cad.source is not None:
        files.append(("cad", cad.source))
        if cad.limits_toml:
            files.append(("limits", InputFile(f"{cad.part}.toml", cad.limits_toml.encode())))
    result_metadata: dict[str, Any] = {}
    arrays: Arrays = {}
    if (deviation_map := inspection.deviation_map) is not None:
        files.append(("model", InputFile("The model", _serialise_arrays(deviation_map.model.to_arrays()))))
        indices = select_drawn_points(deviation_map)
        arrays = {
            "points": deviation_map.points[indices].astype(np.float32),
            "deviations_mm": deviation_map.deviations_mm[indices].astype(np.float32),
            "normals": np.rint(NORMAL_SCALE * deviation_map.normals[indices]).astype(np.int8),
            "faces": deviation_map.faces[indices].astype(np.int32),
        }
        result_metadata = {
            "tolerance_mm": float(deviation_map.tolerance_mm),
            "spacing_mm": float(deviation_map.spacing_mm),
            "bin_counts": count_deviations(deviation_map),
            "feature_faces": [list(map(int, feature.faces)) for feature in inspection.features],
        }
    values = {option.name: getattr(options, option.name) for option in fields(options)}
    values = {
        name: value for name, value in values.items() if name not in ("cad", "photo") and value is not False
    }
    return _build_provenance(files, values | _get_loaded_units(scans[0]), result_metadata, arrays)


def collect_identification_provenance(
    file: Any, options: Mapping[str, Any], identities_by_entry_id: Mapping[str, Identity]
) -> Provenance:
    """Return the unstored provenance that all the objects of the photo or scan `file` share."""
    files: list[_RoleFile] = [
        ("scan", encode_scan_input(file)) if is_scan(file) else ("photo", encode_photo_input(file))
    ]
    files += _list_intrinsics_files([file])
    if options.get("empty_bench") is not None:
        files.append(("empty-bench", encode_photo_input(options["empty_bench"])))
    if options.get("region") is not None:
        options = {**options, "region": ",".join(map(str, options["region"]))}
    if options.get("among") is not None:
        files.append(
            ("among", InputFile("among.txt", "".join(f"{name}\n" for name in options["among"]).encode()))
        )
    outlines = {
        entry_id: convert_to_json(identity.outline, _OUTLINE_DECIMALS)
        for entry_id, identity in identities_by_entry_id.items()
        if identity.outline is not None and identity.status != "unknown"
    }
    return _build_provenance(files, {**options, **_get_loaded_units(file)}, {"outlines": outlines})


def collect_reading_provenance(image: Any, options: Mapping[str, Any]) -> Provenance:
    """Return the unstored provenance of the marks that were read in `image`, which may be None."""
    return _build_provenance([] if image is None else [("photo", encode_photo_input(image))], options, {})


@cache
def get_software_version() -> str:
    """Return the installed version of partsight."""
    try:
        return metadata.version("partsight")
    except metadata.PackageNotFoundError:
        return "unknown"  # A source tree that was not installed.


def _list_intrinsics_files(scans: Iterable[Any]) -> list[_RoleFile]:
    """Return a JSON file for each depth image in `scans`, named so that it is found beside the image."""
    return [
        ("intrinsics", InputFile(f"{PureWindowsPath(scan.name).stem}.json", scan.intrinsics.to_json_bytes()))
        for scan in scans
        if isinstance(scan, DepthImage)
    ]


def _get_loaded_units(scan: object) -> dict[str, str | None]:
    """Return the option `units` that reloads the stored points of a `Scan`, which are in millimetres."""
    return {"units": "mm" if scan.units else None} if isinstance(scan, Scan) else {}


def _build_provenance(
    files: Iterable[_RoleFile],
    options: Mapping[str, Any],
    result_metadata: Mapping[str, Any],
    arrays: Arrays | None = None,
) -> Provenance:
    """Return the provenance with `files`, a result file, and those of `options` that are scalars."""
    scalars = {
        name: convert_to_json(value)
        for name, value in options.items()
        if value is not False and isinstance(value, str | Real)
    }
    version = get_software_version()
    result = ResultData({**result_metadata, "options": scalars, "version": version}, arrays or {})
    all_files: list[_RoleFile] = [*files, ("result", InputFile("The report's data", result.to_bytes()))]
    evidence_files = (
        EvidenceFile.from_bytes(index, role, file.name, file.data)
        for index, (role, file) in enumerate(all_files)
    )
    return Provenance(tuple(evidence_files), scalars, version)


def _serialise_arrays(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
