"""Reports of stored results, statistics and gauge studies."""

import base64
from functools import partial
from typing import Annotated, Any, Literal

from anyio import to_thread
from fastapi import APIRouter, File, Form, Query, Request, Response, UploadFile

from partsight.catalogue.measurement_store import list_inspected_parts
from partsight.errors import InputError
from partsight.files.output_formats import PDF_DOCUMENT, OutputFormat
from partsight.jobs.quality.documents import DOCUMENT_TYPES
from partsight.jobs.quality.gauge_studies import (
    GaugeMethod,
    PartGaugeStudy,
    render_gauge_report,
    study_gauge,
    study_tagged_inspections,
)
from partsight.jobs.quality.part_statistics import load_part_statistics, render_statistics_report
from partsight.jobs.quality.stored_reports import convert_result, select_results
from partsight.reports.quality.inspection_record import ReportOptions, ReportUnits
from partsight.reports.quality.statistics_tables import build_study_tables, summarise_study
from partsight.statistics.gauge_study import CrossedStudy, Type1Study
from partsight.statistics.part_statistics import PartStatistics
from partsight.web.api.history import build_download_headers
from partsight.web.app_state import StateDependency
from partsight.web.responses import AsciiJsonResponse
from partsight.web.schemas import describe_response
from partsight.web.uploads import read_upload

router = APIRouter(tags=["quality"])

RevisionQuery = Annotated[int | None, Query(description="By default the highest that was inspected.")]
LastQuery = Annotated[int | None, Query(description="Count only this many of the latest parts.")]


@router.get("/report", response_class=Response)
def download_report(
    state: StateDependency,
    entry: Annotated[list[str] | None, Query(description="An entry's id. Repeat it for several.")] = None,
    format: Literal["html", "pdf", "xlsx", "csv", "qif", "dfq"] = "pdf",
    part: Annotated[str | None, Query(description="Instead: the inspections that /stats counts.")] = None,
    serial: Annotated[str | None, Query(description="Instead: this serial's latest inspection.")] = None,
    revision: RevisionQuery = None,
    units: ReportUnits = "mm",
    drawing: str = "",
    drawing_revision: str = "",
    inspector: str = "",
    instrument: str = "",
    report_number: str = "",
) -> Response:
    """Download stored results. PDF and XLSX are first-article reports."""
    results = select_results(state.services, entry or (), part=part, serial=serial, revision=revision)
    name = results[0].get_report_name(f".{format}") if len(results) == 1 else f"inspections.{format}"
    if format == "html":
        if len(results) > 1:
            raise InputError(f"An HTML report holds one entry, not {len(results)}; request each in turn.")
        return _make_download(results[0].render_report().encode(errors="replace"), name, "text/html")
    document_type = DOCUMENT_TYPES[f".{format}"]
    options = ReportOptions(units, drawing, drawing_revision, inspector, instrument, report_number)
    content = document_type.render([convert_result(result) for result in results], options)
    return _make_download(content, name, document_type.media_type, document_type.output_format)


@router.get("/stats", responses=describe_response(PartStatistics))
def get_statistics(
    state: StateDependency, part: str, revision: RevisionQuery = None, last: LastQuery = None
) -> AsciiJsonResponse:
    """Give the capability, stability and failures of each characteristic of `part`."""
    statistics = load_part_statistics(state.services.database, part, revision=revision, last=last)
    return AsciiJsonResponse(statistics.as_dict())


@router.get("/stats/parts", responses=describe_response(parts=list[str]))
def list_parts(state: StateDependency) -> AsciiJsonResponse:
    """List the parts that have inspections."""
    return AsciiJsonResponse({"parts": list_inspected_parts(state.services.database)})


@router.get("/stats/chart", response_class=Response, responses={200: {"content": {"image/png": {}}}})
def draw_chart(
    state: StateDependency,
    part: str,
    index: Annotated[int | None, Query(ge=0, description="Into `characteristics`; none for Pareto.")] = None,
    revision: RevisionQuery = None,
    last: LastQuery = None,
) -> Response:
    """Draw one characteristic's control charts and histogram, or the Pareto chart of failures."""
    from partsight.reports.quality.charts import draw_capability_chart, draw_pareto_chart  # Slow to import.

    statistics = load_part_statistics(state.services.database, part, revision=revision, last=last)
    if index is None:
        return Response(draw_pareto_chart(statistics.pareto), media_type="image/png")
    if index >= len(statistics.characteristics):
        raise InputError(f"index={index} must be below {len(statistics.characteristics)}.")
    return Response(draw_capability_chart(statistics.characteristics[index]), media_type="image/png")


@router.get("/stats/report", response_class=Response)
def download_statistics(
    state: StateDependency,
    part: str,
    format: Literal["pdf", "csv"] = "pdf",
    revision: RevisionQuery = None,
    last: LastQuery = None,
) -> Response:
    """Download the capability report."""
    statistics = load_part_statistics(state.services.database, part, revision=revision, last=last)
    document_type, content = DOCUMENT_TYPES[f".{format}"], render_statistics_report(statistics, format)
    return _make_download(
        content, f"capability.{format}", document_type.media_type, document_type.output_format
    )


@router.post("/gauge-study", responses=describe_response(CrossedStudy, file=str))
async def run_gauge_study(
    state: StateDependency,
    request: Request,
    file: Annotated[UploadFile | None, File(description="Columns part, operator, trial and value.")] = None,
    part: Annotated[str | None, Form(description="Instead: this part's tagged inspections.")] = None,
    method: Annotated[GaugeMethod, Form()] = "anova",
    tolerance: Annotated[float | None, Form(description="The upper limit minus the lower.")] = None,
    reference: Annotated[float | None, Form(description="The true value, for type 1.")] = None,
    serial: Annotated[list[str] | None, Form(description="With `part`: only these serials.")] = None,
    number: Annotated[int | None, Form(description="With `part`: only this balloon number.")] = None,
    revision: Annotated[int | None, Form()] = None,
    encoding: Annotated[str | None, Form(description="Of a table that is not UTF-8.")] = None,
    format: Annotated[Literal["json", "pdf"], Form()] = "json",
    view: Annotated[bool, Form(description="Add `view`: the tables and chart that the page shows.")] = False,
) -> Response:
    """Run a gauge study. With `part`, the result has one study for each of its `characteristics`."""
    options: dict[str, Any] = {"method": method, "tolerance": tolerance, "reference": reference}
    study: CrossedStudy | Type1Study | PartGaugeStudy
    if file is not None and part is None:
        table = await read_upload(file, request)
        study = await to_thread.run_sync(partial(study_gauge, table, encoding=encoding, **options))
        body = {"file": table.name, **study.as_dict()}
    elif part is not None and file is None:
        options |= {"serials": serial or (), "number": number, "revision": revision}
        study = await to_thread.run_sync(
            partial(study_tagged_inspections, state.services.database, part, **options)
        )
        body = study.as_dict()
    else:
        raise InputError("A gauge study needs either `file` or `part`; give one of them.")
    if format == "pdf":
        content = await to_thread.run_sync(render_gauge_report, study, body.get("file", ""))
        return _make_download(content, "gauge-study.pdf", "application/pdf", PDF_DOCUMENT)
    if view:
        body["view"] = await to_thread.run_sync(_build_study_view, study)
    return AsciiJsonResponse(body)


def _build_study_view(study: CrossedStudy | Type1Study | PartGaugeStudy) -> dict[str, Any]:
    from partsight.reports.quality.charts import draw_gauge_chart  # Slow to import.

    if isinstance(study, PartGaugeStudy):
        rows = [
            (each.title, summarise_study(each.study) if each.study else each.error)
            for each in study.characteristics
        ]
        return {"summary": study.part, "tables": [{"titles": ("Characteristic", "Result"), "rows": rows}]}
    return {
        "summary": summarise_study(study),
        "tables": [
            {"titles": [column[0] for column in columns], "rows": rows}
            for columns, rows in build_study_tables(study)
        ],
        "chart": "data:image/png;base64," + base64.b64encode(draw_gauge_chart(study)).decode(),
    }


def _make_download(
    content: bytes, name: str, media_type: str, output_format: OutputFormat | None = None
) -> Response:
    """Return `content` as the attachment `name`, signed so that a command may later replace the file."""
    if output_format and output_format.add_signature:
        content = output_format.add_signature(content)
    if media_type == "text/csv":
        content = "\ufeff".encode() + content  # Excel needs the byte order mark.
    return Response(content, headers=build_download_headers(name), media_type=media_type)
