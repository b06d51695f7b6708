"""Generates the files for the demo and for the examples in the manual."""

import logging
from importlib import resources
from pathlib import Path

from partsight.demo import demo_parts
from partsight.demo.demo_batch import generate_batch_files
from partsight.demo.demo_photos import render_marked_bracket, render_tray
from partsight.errors import InputError
from partsight.files.cad.mesh_formats import encode_point_cloud_ply
from partsight.files.output_file import create_file
from partsight.files.tables.csv_io import format_csv
from partsight.geometry.model import Model
from partsight.geometry.scan_simulator import simulate_scan
from partsight.geometry.segmentation.face_recovery import recover_faces

CATALOGUE_FILE_NAME, REPORT_FILE_NAME = "partsight.db", "report.html"
_MARKER_FILE_NAME = ".partsight-demo"  # Marks a directory whose catalogue is the demo's.
_GTIN = "09520123456788"  # From the range that GS1 keeps for examples.
_SERIALS = [f"B{number:05}" for number in range(1, 101)]
_NOISE_MM, _SPACING_MM = 0.02, 0.4  # The noise is a tenth of the manual's 0.2 mm tolerance.


def generate_demo_files() -> dict[str, bytes]:
    """Return the content of each demo file by its relative path."""
    return {
        **{f"cad/{source.name}": source.data for source in demo_parts.make_demo_cad_files()},
        "register.csv": format_csv(
            ("payload", "part"), [(f"01{_GTIN}21{serial}", "bracket") for serial in _SERIALS]
        ).encode(),
        "photo.png": render_marked_bracket(f"[01]{_GTIN}[21]{_SERIALS[41]}"),
        "tray.png": render_tray(),
        "sound.ply": _simulate_scan_ply(demo_parts.make_bracket(), seed=1),
        "dented.ply": _simulate_scan_ply(demo_parts.make_dented_bracket(), seed=2),
    }


def write_demo_files(directory: Path) -> None:
    """Create the missing demo files in `directory`. Raise `InputError` if other files have their names."""
    files = generate_demo_files() | generate_batch_files() | _generate_first_article_files()
    existing_names = [
        name
        for name in ("cad", "batch", *files, CATALOGUE_FILE_NAME, REPORT_FILE_NAME)
        if (directory / name).exists()
    ]
    if existing_names and not (directory / _MARKER_FILE_NAME).exists():
        raise InputError(f"{directory / existing_names[0]} is not a demo file; give an empty directory.")
    for name, data in {_MARKER_FILE_NAME: b"", **files}.items():
        path = directory / name
        if not create_file(path, data) and path.is_file() and path.read_bytes() != data:
            logging.getLogger("partsight").warning("%s differs from the sample, and is used as it is.", path)


def _generate_first_article_files() -> dict[str, bytes]:
    """Return a STEP file with tolerances, and a scan of a part whose larger hole is a little off centre."""
    first_article = demo_parts.make_plate((40.0, 30.0, 8.0), ((12.04, 15.02, 8.08), (30.0, 15.0, 6.0)))
    return {
        "cover.step": resources.read_binary("partsight.demo", "cover.step"),
        "cover.ply": _simulate_scan_ply(first_article, seed=3),
    }


def _simulate_scan_ply(model: Model, seed: int) -> bytes:
    """Return a simulated scan of all sides of `model`, as a PLY file."""
    simulation = simulate_scan(
        recover_faces(model), seed, all_round=True, noise_mm=_NOISE_MM, spacing_mm=_SPACING_MM
    )
    return encode_point_cloud_ply(simulation.scan.points)
