"""Uploaded files. An upload's name selects the format and labels the result; it is never used as a path."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from anyio import to_thread
from fastapi import Request, UploadFile

from partsight.errors import InputError
from partsight.files.input_file import InputFile
from partsight.files.tables.csv_io import escape_controls
from partsight.web.tasks import SpooledUpload

MAX_NAME_LENGTH = 255  # The file name limit of common file systems.


async def read_upload(file: UploadFile, request: Request | None = None) -> InputFile:
    """Read `file` into memory. If `request` is given, its error response will name the file."""
    return InputFile(_validate_upload(file, request), await file.read())


@asynccontextmanager
async def spool_upload(
    file: UploadFile,
    request: Request,
    intrinsics: UploadFile | str | None = None,
    depth_scale: float | None = None,
) -> AsyncIterator[SpooledUpload]:
    """Copy `file` to a temporary file, which a worker process reads several times faster than its pipe.

    `intrinsics` and `depth_scale` make it a depth image.
    """
    name = _validate_upload(file, request)
    camera = await _read_intrinsics(intrinsics) if intrinsics else None
    with TemporaryDirectory(prefix="partsight-") as directory:
        with (path := Path(directory, "upload")).open("wb") as stream:
            await to_thread.run_sync(shutil.copyfileobj, file.file, stream)
        yield SpooledUpload(name, path, camera, depth_scale)


async def _read_intrinsics(field: UploadFile | str) -> InputFile:
    """Return `field` as a JSON file, so that a client's text is never opened as a path."""
    if not isinstance(field, str):
        await field.seek(0)  # Merged scans share it.
        return await read_upload(field)
    return InputFile("intrinsics.json", (field if field.lstrip()[:1] in "{[" else f"[{field}]").encode())


def _validate_upload(file: UploadFile, request: Request | None) -> str:
    """Return the sanitised base name of `file`, and store it on `request`. An empty file raises."""
    name = escape_controls(PureWindowsPath(file.filename or "").name)[-MAX_NAME_LENGTH:] or "upload"
    if request is not None:
        request.state.file_name = name
    if not file.size:
        raise InputError(f"{name} is empty; save or copy it again.")
    return name
