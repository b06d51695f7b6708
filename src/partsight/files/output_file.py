"""Writes every output file: atomically, under a matching suffix, and never over another program's file."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from partsight.errors import InputError
from partsight.files.input_file import PathLike, get_suffix
from partsight.files.output_formats import FileExcerpt, OutputFormat

_EXCERPT_BYTES = 8192  # Longer than any header that holds a signature.
_DESCRIPTOR_PATH = re.compile(r"/dev/(stdout|stderr|fd/\d+)")


def check_output_suffix(path: PathLike, output_format: OutputFormat) -> None:
    """Raise `InputError` unless the suffix of `path` is one of `output_format`, in any letter case."""
    if get_suffix(path) not in output_format.suffixes and not _is_stream(path):
        raise InputError(
            f"{path} would be {output_format.description}; end its name with {output_format.suffixes[0]}."
        )


def check_output(path: PathLike, output_format: OutputFormat) -> None:
    """Raise `InputError` for a wrong suffix or another program's file at `path`, before any slow work."""
    check_output_suffix(path, output_format)
    with _translate_os_errors(path):
        _check_replaceable(path, output_format)


def write_output(path: PathLike, content: str | bytes | Iterable[str], output_format: OutputFormat) -> None:
    """Write `content` to `path`, creating its directory. On any error the previous file is unchanged.

    Text is encoded as UTF-8 with its own line ends. An iterable of strings is streamed.
    """
    check_output_suffix(path, output_format)
    items = [content] if isinstance(content, str | bytes) else content
    chunks: Iterable[bytes] = (
        item.encode(errors="replace") if isinstance(item, str) else item for item in items
    )
    unsigned_content = None
    if output_format.add_signature is not None:
        unsigned_content = b"".join(chunks)
        chunks = [output_format.add_signature(unsigned_content)]
    with _translate_os_errors(path):
        if _is_stream(path):
            with Path(path).open("ab") as stream:
                stream.writelines(chunks)
            return
        _check_replaceable(path, output_format, unsigned_content)
        with _stage_file(path, chunks):
            _check_replaceable(path, output_format, unsigned_content)  # Streaming can take minutes.


def create_file(path: PathLike, content: bytes) -> bool:
    """Write a sample input atomically and without a signature. Return False if `path` exists."""
    with _translate_os_errors(path):
        if os.path.lexists(path):
            return False
        with _stage_file(path, [content]):
            return True


def remove_output(path: PathLike, output_format: OutputFormat) -> None:
    """Delete a stale output at `path`, if there is one. Raise `InputError` for another program's file."""
    with _translate_os_errors(path):
        _check_replaceable(path, output_format)
        if not _is_stream(path) and Path(path).is_file():
            Path(path).unlink()


def _is_stream(path: PathLike) -> bool:
    """Return True for a pipe, a terminal or an inherited descriptor, which is appended to, not replaced."""
    file = Path(path)
    return bool(_DESCRIPTOR_PATH.fullmatch(file.as_posix())) or file.is_fifo() or file.is_char_device()


def _check_replaceable(path: PathLike, output_format: OutputFormat, content: bytes | None = None) -> None:
    """Besides a file with the signature, accept one that loses nothing: empty, or equal to `content`."""
    file = Path(path)
    if _is_stream(path) or not file.exists():
        return
    with file.open("rb") as stream:
        head, size = stream.read(_EXCERPT_BYTES), stream.seek(0, os.SEEK_END)
        stream.seek(max(size - _EXCERPT_BYTES, 0))
        excerpt = FileExcerpt(file.name, head, stream.read())
    if size == 0 or output_format.has_signature(excerpt):
        return
    if content is None or len(content) != size or file.read_bytes() != content:
        raise InputError(
            f"{path} exists and is not {output_format.description} that partsight wrote, so it is not "
            "replaced; give another output name, or move that file."
        )


@contextmanager
def _stage_file(path: PathLike, chunks: Iterable[bytes]) -> Iterator[None]:
    """Write `chunks` to a temporary file, and rename it to `path` if the block raises nothing."""
    target = Path(path).resolve()  # A symbolic link stays, and its target is replaced.
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists() and not os.access(target, os.W_OK):  # A rename would ignore the write protection.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    temporary = target.with_name(f".partsight-{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as stream:
            with suppress(OSError):  # There may be no previous file, and some shares refuse chmod.
                shutil.copymode(target, temporary)
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        yield
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _translate_os_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}); check the path and the disk."
        ) from None
