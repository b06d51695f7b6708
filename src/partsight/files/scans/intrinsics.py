"""A depth camera's intrinsics: from numbers, or from the JSON that BOP and Open3D write."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from partsight.errors import InputError
from partsight.files.input_file import MEGABYTE, InputFile, PathLike, read_input_file, translate_parse_errors
from partsight.files.units import MM_PER_UNIT
from partsight.geometry.arrays import Floats

type IntrinsicsInput = PathLike | InputFile | Mapping[str, Any] | Sequence[Any] | Floats

MAX_INTRINSICS_BYTES = 50 * MEGABYTE  # A BOP scene has about 500 bytes per image.
_SHARED_FILE_NAMES = ("scene_camera", "camera", "intrinsics", "intrinsic", "camera_intrinsic")
_PARAMETER_NAMES = ("fx", "fy", "cx", "cy")
_IDENTIFYING_KEYS = frozenset({"cam_K", "intrinsic_matrix", "fx"})


@dataclass(frozen=True, slots=True)
class Intrinsics:
    """A pinhole camera without distortion. Lengths are pixels, from the centre of the top left one."""

    fx: float
    fy: float
    cx: float
    cy: float
    depth_scale: float | None = None  # Millimetres per stored value, if stated.
    size: tuple[int, int] | None = None  # Width and height, if stated.

    def __post_init__(self) -> None:
        if not (np.isfinite([self.fx, self.fy, self.cx, self.cy]).all() and self.fx > 0 and self.fy > 0):
            raise InputError(
                f"`intrinsics` has fx={self.fx}, fy={self.fy}, cx={self.cx}, cy={self.cy}; "
                "give finite numbers, with positive focal lengths."
            )
        if self.depth_scale is not None and not 0 < self.depth_scale < np.inf:
            raise InputError(f"`depth_scale` is {self.depth_scale}; give positive millimetres per value.")

    def to_json_bytes(self) -> bytes:
        """Serialise in the layout of BOP's camera.json."""
        return json.dumps({key: getattr(self, key) for key in (*_PARAMETER_NAMES, "depth_scale")}).encode()


def load_intrinsics(source: IntrinsicsInput, image_name: str) -> Intrinsics:
    """Return the intrinsics of the image `image_name`.

    `source` is a JSON file, its content, a 3 x 3 matrix, or fx, fy, cx and cy as numbers or as one text.
    """
    if isinstance(source, str) and source.lstrip().startswith("{"):
        source = InputFile("intrinsics.json", source.encode())
    if isinstance(source, str) and not source.lower().endswith(".json"):
        source = source.strip("[]() ").replace(",", " ").replace(";", " ").split()
    name, document = "`intrinsics`", source
    if isinstance(source, str | os.PathLike | InputFile):
        file = read_input_file(source, MAX_INTRINSICS_BYTES)
        name, document = file.name, _parse_json(file)
    if (intrinsics := _parse_document(document, name, image_name)) is None:
        raise InputError(f"{name} holds no `cam_K`, `intrinsic_matrix` or `fx` for {image_name}.")
    return intrinsics


def find_intrinsics(image_path: Path) -> Intrinsics | None:
    """Return the intrinsics from the first JSON file beside `image_path` that holds any."""
    for path in filter(Path.is_file, _iterate_candidate_paths(image_path)):
        document = _parse_json(read_input_file(path, MAX_INTRINSICS_BYTES))
        if isinstance(document, dict) and (found := _parse_document(document, str(path), str(image_path))):
            return found
    return None


def _iterate_candidate_paths(image_path: Path) -> Iterator[Path]:
    """Yield the image's own JSON path, the shared ones beside it, and those above a depth directory."""
    yield image_path.with_suffix(".json")
    directory = image_path.absolute().parent
    for parent in (
        [directory, directory.parent] if directory.name.lower().startswith("depth") else [directory]
    ):
        yield from (parent / f"{name}.json" for name in _SHARED_FILE_NAMES)


def _parse_json(file: InputFile) -> Any:
    with translate_parse_errors(file):
        return json.loads(file.data)


def _parse_document(document: Any, name: str, image_name: str) -> Intrinsics | None:
    """Return the intrinsics in the `document` called `name`, or None for a mapping without any."""
    try:
        if not isinstance(document, Mapping):
            return _parse_numbers(document)
        record = _select_record(document, name, image_name)
        return None if _IDENTIFYING_KEYS.isdisjoint(record) else _parse_record(record)
    except InputError:
        raise
    except ValueError, TypeError, KeyError, ZeroDivisionError:
        raise InputError(
            f"{name} is not a pinhole camera; give fx,fy,cx,cy, a 3 x 3 matrix without skew, "
            "or a .json file from BOP or Open3D."
        ) from None


def _select_record(document: Mapping[str, Any], name: str, image_name: str) -> Any:
    """Return the camera's record: BOP's scene_camera.json has one per image number."""
    if any(isinstance(record, Mapping) and "cam_K" in record for record in document.values()):
        stem = PureWindowsPath(image_name).stem
        if (key := str(int(stem)) if stem.isdecimal() else stem) not in document:
            raise InputError(f"{name} has no camera {key!r}, which {image_name} needs.")
        return document[key]
    return document.get("intrinsic", document)  # Open3D's PinholeCameraParameters nests it.


def _parse_record(record: Mapping[str, Any]) -> Intrinsics:
    scale = None if record.get("depth_scale") is None else float(record["depth_scale"])
    if "intrinsic_matrix" in record:  # Open3D: column-major, and its scale is values per metre.
        intrinsics = _parse_numbers(np.reshape(record["intrinsic_matrix"], (3, 3)).T)
        scale = None if scale is None else MM_PER_UNIT["m"] / scale
    else:
        intrinsics = _parse_numbers(record.get("cam_K") or [record[key] for key in _PARAMETER_NAMES])
    size = (int(record["width"]), int(record["height"])) if "width" in record else None
    return replace(intrinsics, depth_scale=scale, size=size)


def _parse_numbers(numbers: Any) -> Intrinsics:
    """Parse fx, fy, cx and cy, or a row-major 3 x 3 matrix; otherwise raise `ValueError`."""
    values = np.asarray(numbers, float).ravel().tolist()
    match values:
        case [fx, fy, cx, cy] | [fx, 0, cx, 0, fy, cy, 0, 0, 1]:
            return Intrinsics(fx, fy, cx, cy)
    raise ValueError(values)
