"""Recalling parts from geons alone."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Form, Request, UploadFile

from partsight.files.input_file import InputFile
from partsight.jobs.geon_recall import GeonRecall
from partsight.web import tasks
from partsight.web.api.jobs import ScaleField, UnitsField
from partsight.web.app_state import StateDependency
from partsight.web.responses import AsciiJsonResponse
from partsight.web.schemas import describe_response
from partsight.web.uploads import spool_upload

router = APIRouter(tags=["jobs"])


@router.post("/recall", responses=describe_response(GeonRecall, file=str))
async def recall_parts(
    state: StateDependency,
    request: Request,
    file: UploadFile,
    units: UnitsField = None,
    mm_per_pixel: ScaleField = None,
    among: Annotated[str | None, Form(description="Only these parts, one per line.")] = None,
) -> AsciiJsonResponse:
    """Rank the parts from the geons of the CAD file, scan or photo `file` alone. Nothing is recorded."""
    batch = None
    if among:
        batch = await to_thread.run_sync(state.services.resolve_batch, InputFile("among", among.encode()))
    async with state.job_pool.semaphore, spool_upload(file, request) as source:
        recall = await state.job_pool.run_task(
            tasks.recall_upload, state.services, source, units, mm_per_pixel, batch
        )
    return AsciiJsonResponse({"file": source.name, **recall.as_dict()})
