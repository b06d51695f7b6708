"""The live camera: every frame is read, but only a frame with a new mark is stored."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Form, Request, UploadFile

from partsight.identification.identity import Identity
from partsight.web import tasks
from partsight.web.api.jobs import IDENTIFICATION_RESPONSE
from partsight.web.api.marks import READING_RESPONSE
from partsight.web.app_state import StateDependency
from partsight.web.responses import AsciiJsonResponse, make_result_response
from partsight.web.schemas import describe_response
from partsight.web.uploads import read_upload

router = APIRouter(prefix="/camera", tags=["live camera"])


@router.post("/look", responses=READING_RESPONSE)
async def read_frame(state: StateDependency, request: Request, file: UploadFile) -> AsciiJsonResponse:
    """Read the marks in the frame `file`. Nothing is stored or published."""
    async with state.read_pool.semaphore:
        frame = await read_upload(file, request)
        return AsciiJsonResponse(await state.read_pool.run_task(tasks.read_frame, frame))


@router.post("/match", responses=describe_response(objects=list[Identity]))
async def match_frame(state: StateDependency, request: Request, file: UploadFile) -> AsciiJsonResponse:
    """Match the undecoded symbols in the frame `file` against the register, and store nothing."""
    async with state.job_pool.semaphore:  # Its workers hold the index of the register.
        frame = await read_upload(file, request)
        objects = await state.job_pool.run_task(tasks.match_worn_marks, state.services, frame)
    return AsciiJsonResponse({"objects": objects})


@router.post("/count", responses=IDENTIFICATION_RESPONSE)
async def record_frame_marks(
    state: StateDependency,
    request: Request,
    file: UploadFile,
    hex: Annotated[str, Form(description="The new payloads' `hex` values from `look`, comma-separated.")],
    worn: Annotated[bool, Form(description="The `hex` values are from `match` instead.")] = False,
) -> AsciiJsonResponse:
    """Identify the marks `hex` in the frame `file` by their payloads alone, and record the result."""
    pool = state.job_pool if worn else state.read_pool
    identify_marks = tasks.identify_worn_marks if worn else tasks.identify_frame_marks
    async with pool.semaphore:
        frame = await read_upload(file, request)
        identities = await pool.run_task(identify_marks, state.services, frame, hex.split(","))
    return make_result_response(
        await to_thread.run_sync(state.recorder.record_identities, frame.name, identities)
    )
