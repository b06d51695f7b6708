"""A part's inspection plan and limits."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, UploadFile
from pydantic import Json, TypeAdapter, ValidationError

from partsight.catalogue.part_store import PartRevision
from partsight.errors import InputError
from partsight.files.input_file import InputFile
from partsight.files.tables.csv_io import read_text
from partsight.jobs.parts.editable_plan import (
    EditablePlan,
    LimitsEdit,
    create_draft_plan,
    load_editable_plan,
)
from partsight.jobs.parts.limits_saving import save_limits
from partsight.jobs.services import CatalogueServices
from partsight.web.app_state import StateDependency
from partsight.web.responses import AsciiJsonResponse
from partsight.web.schemas import describe_response
from partsight.web.uploads import read_upload

router = APIRouter(tags=["catalogue"])


@router.get("/parts/plan", responses=describe_response(EditablePlan))
async def get_plan(
    state: StateDependency,
    name: str,
    view: Annotated[bool, Query(description="Add the `scene` and `markers` that the page draws.")] = False,
) -> AsciiJsonResponse:
    """List the features and characteristics of the part `name`, with the text of its `limits`."""
    return AsciiJsonResponse(await state.job_pool.run_task(_load_plan, state.services, name, view))


@router.post("/parts/plan", responses=describe_response(EditablePlan, markers=list[dict[str, Any]]))
async def preview_plan(
    state: StateDependency,
    request: Request,
    file: UploadFile,
    name: Annotated[str, Form()],
    add: Annotated[str | None, Form(description="A `[[feature]]` entry to add, as a JSON object.")] = None,
    remove_number: Annotated[int | None, Form(description="A characteristic's balloon number.")] = None,
    remove_datum: Annotated[str | None, Form(description="A datum's letter.")] = None,
    remove_ignore: Annotated[str | None, Form(description="An ignored feature's name.")] = None,
) -> AsciiJsonResponse:
    """Return the plan under the limits `file` after the given edits. Nothing is stored."""
    try:
        entry = TypeAdapter(Json[dict[str, Any]] | None).validate_python(add)
    except ValidationError:
        raise InputError(
            'The field `add` is not a JSON object; send one such as {"name": "plane 1", …}.'
        ) from None
    edit = LimitsEdit(entry, remove_number, remove_datum, remove_ignore)
    limits = await read_upload(file, request)
    return AsciiJsonResponse(await state.job_pool.run_task(_preview_plan, state.services, name, limits, edit))


@router.post("/parts/limits", responses=describe_response(PartRevision))
async def set_limits(
    state: StateDependency,
    request: Request,
    file: UploadFile,
    name: Annotated[str, Form()],
    revision: Annotated[int | None, Form(description="Refuse unless this is the current revision.")] = None,
) -> AsciiJsonResponse:
    """Save the limits `file` as a new revision of the part `name`."""
    limits = await read_upload(file, request)
    return AsciiJsonResponse(
        await state.job_pool.run_task(_save_upload, state.services, name, limits, revision)
    )


def _load_plan(services: CatalogueServices, name: str, has_view: bool) -> dict[str, Any]:
    plan = load_editable_plan(services, name)
    return plan.as_dict() | (
        {"scene": plan.build_scene(), "markers": plan.build_markers()} if has_view else {}
    )


def _preview_plan(
    services: CatalogueServices, name: str, file: InputFile, edit: LimitsEdit
) -> dict[str, Any]:
    plan = create_draft_plan(services, name, read_text(file), edit)
    return plan.as_dict() | {"markers": plan.build_markers()}


def _save_upload(
    services: CatalogueServices, name: str, file: InputFile, revision: int | None
) -> dict[str, Any]:
    return save_limits(services, name, read_text(file), file.name, revision).as_dict()
