"""Classifies an input as CAD, a scan or a photo."""

import numpy as np

from partsight.errors import InputError
from partsight.files.cad.suffixes import CAD_SUFFIXES
from partsight.files.images.loader import ImageSource
from partsight.files.input_file import get_input_name, get_suffix
from partsight.files.scans.depth_image import DepthImage, attach_intrinsics
from partsight.files.scans.loader import SCAN_SUFFIXES, ScanInput, is_point_cloud
from partsight.geometry.scan import Scan

type PhotoOrScan = ImageSource | ScanInput


def is_scan(file: PhotoOrScan) -> bool:
    """Return whether `file` is a scan rather than a photo. Raise `InputError` if it is CAD."""
    if isinstance(file, np.ndarray | list):
        return np.ndim(file) == 2 and np.shape(file)[1] == 3
    name = get_input_name(file)
    if get_suffix(name) in CAD_SUFFIXES - SCAN_SUFFIXES:
        raise InputError(f"{name} is CAD, not a photo or scan; `partsight similar` finds parts like it.")
    return get_suffix(name) in SCAN_SUFFIXES or isinstance(attach_intrinsics(file), Scan | DepthImage)


def is_cad(file: PhotoOrScan) -> bool:
    """Return whether `file` is CAD. A PLY file counts only if it is not a point cloud."""
    from partsight.files.cad.loader import read_cad_file

    suffix = get_suffix(get_input_name(file))
    return suffix in CAD_SUFFIXES and not (suffix == ".ply" and is_point_cloud(read_cad_file(file)))  # type: ignore[arg-type]
