"""The comparison that the page shows before an upload replaces a part."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, UploadFile

from partsight.catalogue.part_store import PartRevision, has_same_content
from partsight.files.cad.loader import load_model
from partsight.files.input_file import InputFile
from partsight.jobs.services import CatalogueServices
from partsight.web.api.jobs import UnitsField
from partsight.web.app_state import StateDependency
from partsight.web.previews import encode_data_url, render_model_thumbnail
from partsight.web.responses import AsciiJsonResponse
from partsight.web.schemas import describe_response
from partsight.web.tasks import SpooledUpload
from partsight.web.uploads import spool_upload

router = APIRouter(tags=["catalogue"])


@router.post("/parts/compare", responses=describe_response(replaced=list[PartRevision]))
async def compare_cad(
    state: StateDependency, request: Request, file: UploadFile, units: UnitsField = None
) -> AsciiJsonResponse:
    """List the parts that adding `file` would change, and if any, its `picture` and `extent_mm`."""
    async with state.import_pool.semaphore, spool_upload(file, request) as upload:
        return AsciiJsonResponse(
            await state.import_pool.run_task(_compare_upload, state.services, upload, units)
        )


def _compare_upload(services: CatalogueServices, upload: SpooledUpload, units: str | None) -> dict[str, Any]:
    source = upload.read_content()
    parts = [part for part in services.get_snapshot().parts.values() if part.origin == Path(source.name).stem]
    if all(_is_unchanged(part, source, units) for part in parts):
        return {"replaced": []}
    model = load_model(source, units)
    return {
        "replaced": [part.as_dict() for part in parts],
        "picture": encode_data_url("image/png", render_model_thumbnail(model)),
        "extent_mm": [float(side) for side in model.extent_mm],
    }


def _is_unchanged(part: PartRevision, source: InputFile, units: str | None) -> bool:
    """Return whether `part` was added from the bytes of `source`, and `units` does not rescale it."""
    return has_same_content(part, source) and units in (None, part.stated_units)
