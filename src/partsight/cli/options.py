"""Options that several commands share, and the input and output paths that they name."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from partsight.cli.output import ResultPrinter
from partsight.errors import InputError
from partsight.files.input_file import find_files
from partsight.files.units import Units

if TYPE_CHECKING:
    from partsight.jobs.catalogue import Catalogue

DEFAULT_CATALOGUE = "partsight.db"

CatalogueOption = Annotated[
    str, Parameter(env_var="PARTSIGHT_CATALOGUE", help="A SQLite file or a postgresql:// URL.")
]
# Accepted so that a script can pass the same options to every command.
IgnoredCatalogueOption = Annotated[str, Parameter(show=False)]
JsonOption = Annotated[bool, Parameter(help="Print one JSON object per line.")]
SchedulerOption = Annotated[str | None, Parameter(help="Distribute the files over this Dask cluster.")]
UnitsOption = Annotated[Units | None, Parameter(help="For formats that state no unit; by default mm.")]
EncodingOption = Annotated[
    str | None, Parameter(help="The encoding of tables that are not UTF-8, such as cp1252.")
]
ScaleOption = Annotated[float | None, Parameter(help="The scale of photos, in the plane of the bench.")]
IntrinsicsOption = Annotated[
    str | None, Parameter(help="The images are depth images of this camera: fx,fy,cx,cy or a JSON file.")
]
DepthScaleOption = Annotated[float | None, Parameter(help="Millimetres per value of a depth image.")]
SymbologiesOption = Annotated[
    str | None, Parameter(help="The codes to read: all, or names such as datamatrix,qrcode,code128.")
]
WebhookOption = Annotated[
    str | None, Parameter(env_var="PARTSIGHT_WEBHOOK", help="Post each result to this URL.")
]
MqttOption = Annotated[
    str | None, Parameter(env_var="PARTSIGHT_MQTT", help="Publish each result at mqtt://HOST:PORT/TOPIC.")
]


def open_existing_catalogue(location: str) -> Catalogue:
    """Open the catalogue at `location`. A mistyped path raises `InputError` and creates no file."""
    from partsight.jobs.catalogue import Catalogue

    check_catalogue_exists(location)
    return Catalogue(location)


def check_catalogue_exists(location: str) -> None:
    """Raise `InputError` if opening `location` would create a catalogue."""
    # SQLAlchemy is slow to import, and `read` needs none.
    from partsight.catalogue.database import catalogue_exists

    if not catalogue_exists(location):
        raise InputError(
            f"There is no catalogue at {location}; create one with `partsight add`, or give --catalogue."
        )


def expand_directories(
    paths: Iterable[str],
    suffixes: Collection[str],
    description: str,
    printer: ResultPrinter,
    predicate: Callable[[Path], bool] | None = None,
) -> list[str]:
    """Return `paths`, with each directory replaced by the files below it that have one of `suffixes`.

    A directory without such files is reported to `printer` as containing no `description`.
    `predicate` further restricts the files of a directory.
    """
    files: list[str] = []
    for path in paths:
        matches = (
            list(map(str, filter(predicate, find_files(path, suffixes)))) if Path(path).is_dir() else [path]
        )
        if not matches:
            printer.print_failure(path, f"{path} contains no {description}; check the directory.")
        files += matches
    return files


class OutputPaths:
    """Reserves the paths that a command writes, so that none repeats or equals one of `input_paths`."""

    def __init__(self, input_paths: Iterable[str]) -> None:
        self._reserved = {Path(path).resolve() for path in input_paths}

    def reserve_path(self, path: Path) -> Path:
        """Return `path`, or raise `InputError` if it is already an input or output."""
        if path.resolve() in self._reserved:
            raise InputError(f"{path} is already an input or output of this command; give another name.")
        self._reserved.add(path.resolve())
        return path

    def reserve_per_input_path(self, path: Path, input_file: str, input_count: int) -> Path:
        """Return `path`, with the stem of `input_file` before its suffix if `input_count` exceeds 1."""
        if input_count > 1:
            return self.reserve_unique_path(path.parent, f"{path.stem}-{Path(input_file).stem}", path.suffix)
        return self.reserve_path(path)

    def reserve_annotation_path(self, directory: Path, image_file: str) -> Path:
        """Return the path in `directory` for the annotated copy of `image_file`."""
        return self.reserve_unique_path(directory, f"{Path(image_file).stem}-annotated", ".png")

    def reserve_unique_path(self, directory: Path, stem: str, suffix: str) -> Path:
        """Return the first unreserved path of `stem`, `stem`-2, `stem`-3 and so on."""
        path, copy_number = directory / f"{stem}{suffix}", 1
        while path.resolve() in self._reserved:
            copy_number += 1
            path = directory / f"{stem}-{copy_number}{suffix}"
        return self.reserve_path(path)
