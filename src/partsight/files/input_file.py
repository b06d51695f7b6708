"""Input files: listing, reading under a size limit, and error messages that name the file."""

import codecs
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from partsight.errors import InputError

type PathLike = str | os.PathLike[str]
MEGABYTE = 1_000_000
_CODEC_BY_BYTE_ORDER_MARK = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file's content. `name` gives the format and appears in messages; it is never opened."""

    name: str
    data: bytes = field(repr=False)

    @property
    def suffix(self) -> str:
        return get_suffix(self.name)

    def decode_text(self, errors: str = "strict", encoding: str | None = None) -> str:
        """Decode by the byte order mark, or else as `encoding` (default UTF-8), like `bytes.decode`."""
        bom_codecs = (
            codec for mark, codec in _CODEC_BY_BYTE_ORDER_MARK.items() if self.data.startswith(mark)
        )
        return self.data.decode(next(bom_codecs, encoding or "utf-8"), errors)


def get_suffix(path: PathLike) -> str:
    """Return the suffix of `path` in lower case, with its dot."""
    return PurePath(path).suffix.lower()


def get_input_name(file: object, default: str = "the input") -> str:
    """Return the name of `file` for messages and results, or the default if it is not a path or an upload."""
    if isinstance(file, InputFile):
        return file.name
    return str(os.fspath(file)) if isinstance(file, str | os.PathLike) else default


def read_input_file(file: PathLike | InputFile, max_bytes: int) -> InputFile:
    """Return the content of `file`. Raise `InputError` if it is unreadable, empty or over `max_bytes`."""
    name = get_input_name(file)
    try:
        size = len(file.data) if isinstance(file, InputFile) else Path(file).stat().st_size
        if size == 0:
            raise InputError(f"{name} is empty; save or copy it again.")
        if size > max_bytes:
            raise InputError(
                f"{name} is {size // MEGABYTE:,} MB, past the limit of {max_bytes // MEGABYTE:,} MB; "
                "split it or export it more coarsely."
            )
        return file if isinstance(file, InputFile) else InputFile(name, Path(file).read_bytes())
    except FileNotFoundError:
        raise InputError(f"{name} does not exist; check the path.") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read ({error.strerror}); give a readable file.") from None


def find_files(directory: PathLike, suffixes: Collection[str]) -> list[Path]:
    """Return the sorted files with one of `suffixes` below `directory`, except hidden ones (`._a.stl`)."""
    root = Path(directory)
    return sorted(
        path
        for path in root.rglob("*")
        if path.suffix.lower() in suffixes
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    )


@contextmanager
def translate_parse_errors(source: InputFile) -> Iterator[None]:
    """Convert any exception that parsing `source` raises into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise make_parse_error(source) from error


def make_parse_error(source: InputFile) -> InputError:
    """Return the error for a `source` that is not a valid file of its suffix's format."""
    return InputError(
        f"{source.name} cannot be read as {source.suffix[1:].upper()}: it is cut off, damaged "
        "or another kind of file; export it again."
    )
