"""The catalogue. A part's name goes in the query, since it may contain slashes."""

from contextlib import AsyncExitStack
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Form, Header, Query, Request, Response, UploadFile

from partsight.catalogue.part_store import PartRevision
from partsight.jobs.parts.cad_import import ImportResult
from partsight.jobs.parts.register_summary import PayloadLookup, RegisteredPart
from partsight.jobs.parts.revisions import ListedRevision
from partsight.jobs.parts.teaching import check_source_count
from partsight.web import tasks
from partsight.web.api.jobs import DepthScaleField, EncodingField, IntrinsicsField, ScaleField, UnitsField
from partsight.web.app_state import StateDependency
from partsight.web.previews import build_part_preview, render_part_thumbnail
from partsight.web.responses import AsciiJsonResponse
from partsight.web.schemas import describe_response
from partsight.web.uploads import spool_upload

router = APIRouter(tags=["catalogue"])


@router.get("/parts", responses=describe_response(total=int, parts=list[PartRevision]))
def list_parts(
    state: StateDependency,
    search: Annotated[str, Query(description="Words that the name must contain, in any case.")] = "",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int | None, Query(ge=1)] = None,
) -> AsciiJsonResponse:
    """List the parts by name. `total` counts all that match `search`."""
    search_terms = search.casefold().split()
    matching_parts = [
        part for part in state.catalogue.parts() if all(term in part.name.casefold() for term in search_terms)
    ]
    return AsciiJsonResponse(
        {"total": len(matching_parts), "parts": [part.as_dict() for part in matching_parts[offset:][:limit]]}
    )


@router.post("/parts", responses=describe_response(ImportResult))
async def add_cad(
    state: StateDependency,
    request: Request,
    file: UploadFile,
    units: UnitsField = None,
    replace: Annotated[bool, Form(description="Replace a part of this name that has another shape.")] = False,
) -> AsciiJsonResponse:
    """Add one CAD file to the catalogue, under the stem of its name."""
    async with state.import_pool.semaphore, spool_upload(file, request) as source:
        return AsciiJsonResponse(
            await state.import_pool.run_task(tasks.add_cad_upload, state.catalogue, source, units, replace)
        )


@router.post("/teach", responses=describe_response(ImportResult))
async def teach_part(
    state: StateDependency,
    request: Request,
    file: list[UploadFile],
    name: Annotated[str, Form(description="The new part's name.")],
    units: UnitsField = None,
    mm_per_pixel: ScaleField = None,
    intrinsics: IntrinsicsField = None,
    depth_scale: DepthScaleField = None,
    replace: Annotated[bool, Form(description="Replace a part of this name.")] = False,
) -> AsciiJsonResponse:
    """Add a part that has no CAD, from one scan `file` of it alone, or from one or more photos."""
    check_source_count(len(file))
    async with state.import_pool.semaphore, AsyncExitStack() as stack:
        uploads = [
            await stack.enter_async_context(spool_upload(upload, request, intrinsics, depth_scale))
            for upload in file
        ]
        options = {"units": units, "mm_per_pixel": mm_per_pixel, "replace": replace}
        return AsciiJsonResponse(
            await state.import_pool.run_task(tasks.teach_upload, state.catalogue, name, uploads, **options)
        )


@router.delete("/parts")
def remove_part(state: StateDependency, name: str) -> AsciiJsonResponse:
    """Remove the part `name`. Stored results keep the revision that they used."""
    state.catalogue.remove(name)
    return AsciiJsonResponse({"removed": name})


@router.get("/parts/revisions", responses=describe_response(revisions=list[ListedRevision]))
def list_revisions(
    state: StateDependency,
    name: Annotated[str | None, Query(description="Only this part or assembly.")] = None,
) -> AsciiJsonResponse:
    """List current and past revisions, removed parts included."""
    return AsciiJsonResponse(
        {"revisions": [revision.as_dict() for revision in state.catalogue.list_revisions(name)]}
    )


@router.post("/parts/restore", responses=describe_response(PartRevision))
def restore_revision(
    state: StateDependency,
    name: Annotated[str, Form()],
    revision: Annotated[
        int | None, Form(description="Else the previous one, or a removed part's last.")
    ] = None,
) -> AsciiJsonResponse:
    """Make an earlier revision current, with its limits."""
    return AsciiJsonResponse(state.catalogue.restore_revision(name, revision).as_dict())


@router.get("/parts/picture", response_class=Response, responses={200: {"content": {"image/png": {}}}})
async def get_part_thumbnail(
    state: StateDependency, name: str, if_none_match: Annotated[str, Header()] = ""
) -> Response:
    """Return a PNG thumbnail of the part `name`."""
    part = await to_thread.run_sync(state.catalogue.part, name)
    etag_header = {"ETag": f'"{part.key}-{part.source_digest}"'}
    if if_none_match == etag_header["ETag"]:
        return Response(status_code=304, headers=etag_header)
    thumbnail = await state.job_pool.run_task(render_part_thumbnail, state.services, part.name)
    return Response(thumbnail, headers=etag_header, media_type="image/png")


@router.get("/parts/view", responses=describe_response(PartRevision, scene=dict))
async def get_part_preview(state: StateDependency, name: str) -> AsciiJsonResponse:
    """Return the part `name` with the `scene` that the page's viewer draws, coloured by geon."""
    return AsciiJsonResponse(await state.job_pool.run_task(build_part_preview, state.services, name))


@router.post("/register", responses=describe_response(file=str, added=int))
async def register_marks(
    state: StateDependency, request: Request, file: UploadFile, encoding: EncodingField = None
) -> AsciiJsonResponse:
    """Add a CSV of issued marks, with the columns `payload` and `part`."""
    async with state.import_pool.semaphore, spool_upload(file, request) as source:
        added_count = await state.import_pool.run_task(
            tasks.register_upload, state.catalogue, source, encoding
        )
    return AsciiJsonResponse({"file": source.name, "added": added_count})


@router.get("/register", responses=describe_response(total=int, parts=list[RegisteredPart]))
def list_registered_parts(state: StateDependency) -> AsciiJsonResponse:
    """Count the registered marks by part, and state which parts have no CAD."""
    parts = state.catalogue.list_registered_parts()
    return AsciiJsonResponse(
        {"total": sum(part.count for part in parts), "parts": [part.as_dict() for part in parts]}
    )


@router.get("/register/lookup", responses=describe_response(PayloadLookup))
def look_up_payload(state: StateDependency, payload: str) -> AsciiJsonResponse:
    """Return the part that `payload` is registered to, or null."""
    return AsciiJsonResponse(state.catalogue.look_up_payload(payload).as_dict())


@router.delete("/register", responses=describe_response(part=str, forgotten=int))
def forget_marks(state: StateDependency, part: str) -> AsciiJsonResponse:
    """Delete all the marks that were registered to `part`."""
    return AsciiJsonResponse({"part": part, "forgotten": state.catalogue.forget_marks(part)})


@router.post("/demo")
async def add_demo_parts(state: StateDependency) -> AsciiJsonResponse:
    """Fill an empty catalogue with the demo's parts and register."""
    return AsciiJsonResponse({"parts": await state.job_pool.run_task(tasks.add_demo_parts, state.catalogue)})


@router.get("/demo/{name}", response_class=Response)
async def get_demo_file(
    state: StateDependency, name: Literal["photo.png", "tray.png", "sound.ply", "dented.ply"]
) -> Response:
    """Return the photo or scan `name` of the demo's parts."""
    return Response(
        await state.job_pool.run_task(tasks.get_demo_bytes, name), media_type="application/octet-stream"
    )
