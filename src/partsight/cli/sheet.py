"""`partsight sheet`."""

from pathlib import Path
from typing import Literal

from partsight.cli.output import EXIT_SUCCESS, print_lines
from partsight.errors import InputError
from partsight.files.input_file import get_suffix
from partsight.files.output_file import write_output
from partsight.files.output_formats import PDF_DOCUMENT, PNG_IMAGE
from partsight.imaging.fiducial_target import scale_sheet


def write_scale_sheet(
    file: Path = Path("scale-sheet.pdf"), /, *, paper: Literal["a4", "letter"] = "a4"
) -> int:
    """Write a sheet to print. Parts that are photographed on it need no --mm-per-pixel.

    Parameters
    ----------
    file
        A PDF or PNG file.
    paper
        The paper size.
    """
    if get_suffix(file) not in (".pdf", ".png"):
        raise InputError(f"{file} must be a PDF or PNG file; end its name with .pdf or .png.")
    is_pdf = get_suffix(file) == ".pdf"
    write_output(file, scale_sheet("pdf" if is_pdf else "png", paper), PDF_DOCUMENT if is_pdf else PNG_IMAGE)
    print_lines(f"Print {file} at its actual size, and photograph parts on it.")
    return EXIT_SUCCESS
