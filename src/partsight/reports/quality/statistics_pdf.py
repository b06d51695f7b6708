"""The capability report and the gauge study report as PDF."""

from collections.abc import Sequence
from datetime import datetime

from partsight.reports.quality.charts import draw_capability_chart, draw_gauge_chart, draw_pareto_chart
from partsight.reports.quality.pdf_document import open_pdf_document
from partsight.reports.quality.statistics_tables import (
    build_capability_table,
    build_study_tables,
    summarise_study,
)
from partsight.statistics.control_chart import RULES
from partsight.statistics.gauge_study import CrossedStudy, Type1Study
from partsight.statistics.part_statistics import PartStatistics

_CHART_HEIGHT_MM = 70
_MAX_CHART_COUNT = 20  # Each takes a third of a second, and few readers look past the worst.


def render_capability_pdf(statistics: PartStatistics) -> bytes:
    """Return the table of indices, the Pareto chart, and charts of the drifting and least capable series."""
    with open_pdf_document(title := "Process capability report") as document:
        document.start_report(title, statistics.part)
        document.add_fields(
            [
                ("Part", statistics.part),
                ("Model revision", str(statistics.revision or "")),
                ("Parts", f"{statistics.part_count}, of which {statistics.failed_part_count} failed"),
                ("Date", f"{datetime.now().astimezone():%Y-%m-%d}"),
            ]
        )
        document.add_lines(statistics.notes)
        document.add_table(*build_capability_table(statistics))
        rules = "; ".join(f"{rule}: {description}" for rule, description in RULES.items())
        document.add_lines(
            ["Lengths are in millimetres. Brackets hold 95% confidence intervals.", f"Rules. {rules}."]
        )
        if statistics.pareto:
            document.add_heading("Failures by characteristic", keep_with_mm=_CHART_HEIGHT_MM)
            document.add_image(draw_pareto_chart(statistics.pareto), _CHART_HEIGHT_MM)
        charted = [each for each in statistics.characteristics if each.chart]
        charted.sort(key=lambda each: (each.drift is None, each.ppk or 0.0))
        for each in charted[:_MAX_CHART_COUNT]:
            document.add_heading(each.title, keep_with_mm=_CHART_HEIGHT_MM + 5)
            index = "" if each.ppk is None else f"Ppk {each.ppk:.2f}"
            document.add_lines(
                [
                    ". ".join(
                        filter(None, (index, each.describe_stability().capitalize(), " ".join(each.notes)))
                    )
                ]
            )
            document.add_image(draw_capability_chart(each), _CHART_HEIGHT_MM)
        if len(charted) > _MAX_CHART_COUNT:
            document.add_lines(
                [f"Only the {_MAX_CHART_COUNT} worst of {len(charted)} characteristics are charted."]
            )
        return bytes(document.output())


def render_gauge_pdf(subject: str, studies: Sequence[tuple[str, CrossedStudy | Type1Study | str]]) -> bytes:
    """Return a page for each of `studies` of `subject`: a title with a study, or with why there is none."""
    with open_pdf_document(title := "Gauge study report") as document:
        document.start_report(f"{title}: {subject}", f"{subject}  ·  {datetime.now().astimezone():%Y-%m-%d}")
        if len(studies) > 1:
            rows = [
                (name, study if isinstance(study, str) else summarise_study(study)) for name, study in studies
            ]
            document.add_table([("Characteristic", 1, "L"), ("Result", 4, "L")], rows)
        for name, study in studies:
            if isinstance(study, str):
                continue
            if len(studies) > 1:
                document.add_page()
            document.add_heading(name)
            document.add_lines([summarise_study(study), *study.notes])
            for table in build_study_tables(study):
                document.add_table(*table)
            document.add_image(draw_gauge_chart(study), _CHART_HEIGHT_MM)
            if isinstance(study, CrossedStudy):
                document.add_lines(
                    f"{label}: " + ", ".join(f"{number} = {text}" for number, text in enumerate(names, 1))
                    for label, names in (("Operators", study.operators), ("Parts", study.parts))
                )
        return bytes(document.output())
