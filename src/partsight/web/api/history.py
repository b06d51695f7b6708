"""Past results, their stored files, and the operator's decisions on them."""

from codecs import BOM_UTF8
from dataclasses import replace
from itertools import batched, chain
from typing import Annotated, Any
from urllib.parse import quote

from anyio import to_thread
from fastapi import APIRouter, Depends, Form, Query, Response
from fastapi.responses import StreamingResponse

from partsight.catalogue.evidence.maintenance import EvidenceUsage, PruneResult
from partsight.catalogue.history_entry import HistoryEntry, TimelineEvent, format_history_csv
from partsight.catalogue.search_index import JOBS, OUTCOMES
from partsight.errors import InputError
from partsight.inspection.result import Inspection
from partsight.jobs.inspection.reinspection import reinspect_entry
from partsight.jobs.services import CatalogueServices
from partsight.jobs.stored_result import StoredResult
from partsight.web.api.jobs import ViewField
from partsight.web.app_state import StateDependency
from partsight.web.previews import build_inspection_preview, build_photo_preview
from partsight.web.responses import AsciiJsonResponse, make_result_response
from partsight.web.schemas import describe_response

router = APIRouter(tags=["history"])

_LINES_PER_CHUNK = 500  # Each chunk costs a thread switch.


async def _parse_filters(
    search: Annotated[
        str | None, Query(description="A substring of a serial, payload, part or file.")
    ] = None,
    part: Annotated[str | None, Query(description="Exactly this part.")] = None,
    serial: Annotated[str | None, Query(description="Exactly this serial.")] = None,
    job: Annotated[str | None, Query(description=f"One of {', '.join(JOBS)}.")] = None,
    outcome: Annotated[str | None, Query(description=f"One of {', '.join(OUTCOMES)}.")] = None,
    since: Annotated[str | None, Query(description="An ISO date or time, by default the station's.")] = None,
    until: Annotated[str | None, Query(description="Likewise. A date includes that whole day.")] = None,
) -> dict[str, Any]:
    return {
        "search": search,
        "part": part,
        "serial": serial,
        "job": job,
        "outcome": outcome,
        "since": since,
        "until": until,
    }


Filters = Annotated[dict[str, Any], Depends(_parse_filters)]
OperatorField = Annotated[str | None, Form(description="The name of the person who decides.")]


@router.get("/history", responses=describe_response(entries=list[HistoryEntry]))
def list_entries(
    state: StateDependency,
    filters: Filters,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[str | None, Query(description="The id of the last entry of the previous page.")] = None,
) -> AsciiJsonResponse:
    """List past results, newest first."""
    entries = state.catalogue.history.entries(limit=limit, before=before, **filters)
    return AsciiJsonResponse({"entries": [entry.as_dict() for entry in entries]})


@router.get("/history.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def export_entries(state: StateDependency, filters: Filters) -> Response:
    """Stream all matching entries as CSV."""
    entries = state.catalogue.history.iterate_entries(with_evidence=False, **filters)
    batches = batched(format_history_csv(entries), _LINES_PER_CHUNK, strict=False)
    chunks = ("".join(lines).encode(errors="replace") for lines in batches)
    # Read now, while a database error can still set the status. Excel needs the byte order mark.
    first_chunk = BOM_UTF8 + next(chunks)
    headers = build_download_headers("history.csv")
    return StreamingResponse(chain([first_chunk], chunks), headers=headers, media_type="text/csv")


@router.get("/timeline", responses=describe_response(serial=str, events=list[TimelineEvent]))
def get_timeline(state: StateDependency, serial: str) -> AsciiJsonResponse:
    """List the results of `serial` and the decisions on them, oldest first."""
    events = state.catalogue.history.get_timeline(serial)
    return AsciiJsonResponse({"serial": serial, "events": [event.as_dict() for event in events]})


@router.get("/history/{entry_id}", responses=describe_response(HistoryEntry))
def get_entry(state: StateDependency, entry_id: str) -> AsciiJsonResponse:
    """Return one entry. Jobs return `entry_id` in the header `Partsight-Entries`."""
    return AsciiJsonResponse(state.catalogue.history.get_entry(entry_id).as_dict())


@router.get(
    "/history/{entry_id}/report", response_class=Response, responses={200: {"content": {"text/html": {}}}}
)
def download_report(state: StateDependency, entry_id: str) -> Response:
    """Return the entry's dated HTML report, named by its serial."""
    stored = StoredResult(state.services, entry_id)
    headers = build_download_headers(stored.get_report_name())
    return Response(stored.render_report(), headers=headers, media_type="text/html")


@router.get("/history/{entry_id}/files/{index}", response_class=Response)
def download_input_file(state: StateDependency, entry_id: str, index: int) -> Response:
    """Return the original of the file `index` in the entry's `files`."""
    file = StoredResult(state.services, entry_id).load_input_file(index)
    return Response(
        file.data, headers=build_download_headers(file.name), media_type="application/octet-stream"
    )


@router.get(
    "/history/{entry_id}/view",
    responses=describe_response(box=list[int] | None, outline=list[list[float]] | None, scene=dict | None),
)
def get_entry_preview(state: StateDependency, entry_id: str) -> AsciiJsonResponse:
    """Return the entry's photo with the object's `box` and `outline`, and the `scene` of its deviations."""
    stored = StoredResult(state.services, entry_id)
    photo_preview = next(map(build_photo_preview, stored.load_files("photo")), {})
    return AsciiJsonResponse(
        {
            **photo_preview,
            "box": stored.get_box(),
            "outline": stored.load_outline(),
            "scene": stored.build_scene(),
        }
    )


@router.post("/history/{entry_id}/inspect", responses=describe_response(Inspection, file=str))
async def inspect_entry_again(
    state: StateDependency,
    entry_id: str,
    part: Annotated[str | None, Form(description="Measure against this part instead.")] = None,
    tolerance: Annotated[float | None, Form(description="A symmetric tolerance, in millimetres.")] = None,
    view: ViewField = False,
) -> AsciiJsonResponse:
    """Inspect the entry's stored scans against the present revision, and record a new entry."""
    async with state.job_pool.semaphore:
        inspection, preview = await state.job_pool.run_task(
            _reinspect_with_preview, state.services, entry_id, part, tolerance, view
        )
    return make_result_response(
        await to_thread.run_sync(state.recorder.record_inspection, inspection), preview
    )


@router.post("/history/{entry_id}/decision", responses=describe_response(HistoryEntry))
def record_decision(
    state: StateDependency,
    entry_id: str,
    part: Annotated[str | None, Form(description="The part that the operator picked.")] = None,
    reject: Annotated[bool, Form(description="Instead: the operator rejected it.")] = False,
    operator: OperatorField = None,
) -> AsciiJsonResponse:
    """Append the operator's decision to `entry_id`. The result and earlier decisions are not changed."""
    if reject == (part is not None):
        raise InputError("A decision needs either `part` or `reject`; give one of them.")
    return AsciiJsonResponse(state.recorder.record_decision(entry_id, part, operator).result.as_dict())


@router.post("/history/{entry_id}/serial", responses=describe_response(HistoryEntry))
def add_serial(
    state: StateDependency, entry_id: str, serial: Annotated[str, Form()], operator: OperatorField = None
) -> AsciiJsonResponse:
    """Add `serial` to an entry whose result has none."""
    return AsciiJsonResponse(state.recorder.add_serial(entry_id, serial, operator).result.as_dict())


@router.post(
    "/history/{entry_id}/decisions/{decision_id}/withdraw", responses=describe_response(HistoryEntry)
)
def withdraw_decision(
    state: StateDependency, entry_id: str, decision_id: int, operator: OperatorField = None
) -> AsciiJsonResponse:
    """Withdraw one of the entry's `decisions`. It stays listed, and the one before it applies again."""
    return AsciiJsonResponse(
        state.recorder.withdraw_decision(entry_id, decision_id, operator).result.as_dict()
    )


@router.get("/evidence", responses=describe_response(EvidenceUsage))
def get_evidence_usage(state: StateDependency) -> AsciiJsonResponse:
    """Return the location and size of the evidence store."""
    return AsciiJsonResponse(state.catalogue.evidence.measure_usage().as_dict())


@router.post("/evidence/prune", responses=describe_response(PruneResult))
def prune_evidence(
    state: StateDependency,
    older_than_days: Annotated[float | None, Form(description="Prune the entries older than this.")] = None,
    max_size_gb: Annotated[float | None, Form(description="Prune the oldest, down to this size.")] = None,
    dry_run: Annotated[bool, Form(description="Only report what would be pruned.")] = False,
) -> AsciiJsonResponse:
    """Delete the files of old entries. The entries stay, and state that they were pruned."""
    result = state.catalogue.evidence.prune(
        older_than_days=older_than_days, max_size_gb=max_size_gb, dry_run=dry_run
    )
    return AsciiJsonResponse(result.as_dict())


def build_download_headers(file_name: str) -> dict[str, str]:
    """Return the header that makes a browser save a response as `file_name` (RFC 6266)."""
    quoted_name = quote(file_name, safe="")
    parameter = f'filename="{file_name}"' if quoted_name == file_name else f"filename*=UTF-8''{quoted_name}"
    return {"Content-Disposition": f"attachment; {parameter}"}


def _reinspect_with_preview(
    services: CatalogueServices,
    entry_id: str,
    part: str | None,
    tolerance_mm: float | None,
    with_preview: bool,
) -> tuple[Inspection, dict[str, Any] | None]:
    """Return the unrecorded inspection, without its large deviation map, and the page's preview."""
    inspection = reinspect_entry(services, entry_id, part, tolerance_mm)
    return replace(inspection, deviation_map=None), build_inspection_preview(
        inspection
    ) if with_preview else None
