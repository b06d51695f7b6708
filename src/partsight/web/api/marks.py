"""Reading and grading marks."""

from functools import partial
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, File, Form, Query, Request, UploadFile

from partsight.jobs.grade_history import StoredGrade, list_grades, record_graded_reading
from partsight.jobs.read_options import ReadOptions
from partsight.marks.fields.labels import FieldConflict
from partsight.marks.mark import Mark
from partsight.web import tasks
from partsight.web.app_state import StateDependency
from partsight.web.responses import AsciiJsonResponse, make_result_response
from partsight.web.schemas import describe_response
from partsight.web.uploads import read_upload

router = APIRouter(tags=["jobs"])

SymbologiesField = Annotated[
    str | None, Form(description="`all`, or names such as `datamatrix,qrcode`; by default `datamatrix`.")
]

READING_RESPONSE = describe_response(
    file=str,
    marks=list[Mark],
    unread=list[dict[str, Any]],
    joined=list[dict[str, Any]],
    conflicts=list[FieldConflict],
)


@router.post("/read", responses=READING_RESPONSE)
async def read_marks(
    state: StateDependency,
    request: Request,
    file: UploadFile,
    count: Annotated[int | None, Form(description="Stop at this many marks.")] = None,
    deadline: Annotated[float | None, Form(description="Spend at most this many milliseconds.")] = None,
    symbologies: SymbologiesField = None,
    grade: Annotated[str | None, Form(description="Estimate quality by 15415, 15415:2011 or 29158.")] = None,
    min_grade: Annotated[str | None, Form(description="Add `meets_min_grade`: 0 to 4, or a letter.")] = None,
    calibration: Annotated[UploadFile | None, File(description="A photo of a calibration card.")] = None,
    card_reflectance: Annotated[str | None, Form(description="Light and dark in percent: `85,5`.")] = None,
) -> AsciiJsonResponse:
    """Read the marks in the image `file`. With `grade`, the result is stored in the history."""
    async with state.read_pool.semaphore:
        image = await read_upload(file, request)
        build_options = partial(
            ReadOptions.from_arguments,
            count=count,
            deadline_ms=deadline,
            symbologies=symbologies,
            grade=grade,
            min_grade=min_grade,
            calibration=await read_upload(calibration) if calibration else None,
            card_reflectance=card_reflectance,
        )
        # Measuring a calibration photo reads an image, which is a worker's job.
        options = await state.read_pool.run_task(build_options) if calibration else build_options()
        reading = await state.read_pool.run_task(tasks.read_image, image, options)
    if options.standard is not None:
        return make_result_response(
            await to_thread.run_sync(record_graded_reading, state.recorder, reading, image, options)
        )
    if not state.dispatcher.has_publishers:
        return AsciiJsonResponse(reading)
    return make_result_response(await to_thread.run_sync(state.recorder.publish_json, "read", reading))


@router.get("/grades", responses=describe_response(grades=list[StoredGrade]))
def list_stored_grades(
    state: StateDependency, limit: Annotated[int, Query(ge=1, le=1000)] = 200
) -> AsciiJsonResponse:
    """List the estimated grades of the last `limit` graded marks, oldest first."""
    grades = list_grades(state.catalogue.history, limit)
    return AsciiJsonResponse({"grades": [grade.as_dict() for grade in grades]})
