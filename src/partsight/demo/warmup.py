"""Runs each job once on the demo's files, so that no request waits for imports or compilation."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import zint
from numpy.typing import NDArray

from partsight.demo.demo_files import generate_demo_files
from partsight.files.images.png_writer import encode_png
from partsight.files.input_file import InputFile
from partsight.jobs.catalogue import Catalogue
from partsight.jobs.mark_reading import read_file
from partsight.jobs.services import CatalogueServices
from partsight.marks.writing import write_symbol

# A symbol that is easy to read: large modules, high contrast and a wide quiet zone.
_MODULE_PX = 6
_QUIET_ZONE_MODULES = 8
_FOREGROUND_LEVEL, _BACKGROUND_LEVEL = 40, 210


@cache
def load_demo_files() -> dict[str, InputFile]:
    """Return the demo's files by relative path, generated once per process."""
    return {name: InputFile(Path(name).name, data) for name, data in generate_demo_files().items()}


def draw_sample_symbol(
    text: str = "[)>\x1e06\x1dSWARM\x1e\x04", *, is_gs1: bool = False
) -> NDArray[np.uint8]:
    """Return a grey image of a clean symbol of `text`, whose identifiers are in brackets if `is_gs1`."""
    input_mode = zint.InputMode.GS1 if is_gs1 else zint.InputMode.DATA
    modules = np.pad(write_symbol(text, input_mode=input_mode), _QUIET_ZONE_MODULES)
    image = np.where(modules, _FOREGROUND_LEVEL, _BACKGROUND_LEVEL).astype(np.uint8)
    return image.repeat(_MODULE_PX, 0).repeat(_MODULE_PX, 1)


def warm_up_reader() -> None:
    """Read a clean symbol with fields, then half of one, which runs the reader's common fallbacks."""
    image = draw_sample_symbol()
    read_file(encode_png(image)).as_dict()
    image[: len(image) // 2] = _BACKGROUND_LEVEL
    read_file(encode_png(image)).as_dict()


def warm_up_jobs(services: CatalogueServices) -> None:
    """Run each job on a temporary catalogue, to leave no history, then build the indexes of `services`."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Catalogue(Path(directory, "samples.db")) as demo_catalogue,
    ):
        demo_catalogue.add(load_demo_files()["cad/bracket.stl"])
        demo_catalogue.register(load_demo_files()["register.csv"])
        demo_catalogue.identify(load_demo_files()["photo.png"])
        demo_catalogue.inspect(load_demo_files()["dented.ply"])
    services.build_indexes()
