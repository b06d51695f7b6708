"""The public `Catalogue`: parts, issued marks and history, and the jobs that use them."""

import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Self

from partsight.catalogue.evidence.maintenance import EvidenceMaintenance
from partsight.catalogue.history import History
from partsight.catalogue.history_entry import HistoryEntry
from partsight.catalogue.part_store import PartRevision
from partsight.errors import InputError
from partsight.files.images.loader import ImageSource
from partsight.files.input_capture import preload_input
from partsight.files.input_file import InputFile, PathLike, get_input_name
from partsight.files.scans.loader import ScanInput
from partsight.files.tables.csv_io import escape_controls, read_text
from partsight.geons.geon import Decomposition
from partsight.geons.memory.interface import DEFAULT_MEMORY
from partsight.identification.families.family import load_mark_families
from partsight.identification.identity import Identity
from partsight.inspection.result import Inspection
from partsight.jobs.decomposition import decompose_file, load_merged_model
from partsight.jobs.geon_recall import GeonRecall, recall_parts
from partsight.jobs.input_kind import PhotoOrScan
from partsight.jobs.inspection.pipeline import InspectionOptions
from partsight.jobs.inspection.reinspection import reinspect_entry
from partsight.jobs.inspection.scan_inputs import ScanInputs
from partsight.jobs.parts.cad_import import ImportResult
from partsight.jobs.parts.inspection_plan import InspectionPlan, plan_catalogue_part
from partsight.jobs.parts.limits_saving import save_limits
from partsight.jobs.parts.name_resolver import PartNameResolver
from partsight.jobs.parts.register_summary import (
    PayloadLookup,
    RegisteredPart,
    list_registered_parts,
    look_up_payload,
)
from partsight.jobs.parts.revisions import ListedRevision, list_revisions, restore_revision
from partsight.jobs.parts.similarity_search import SimilarPart, find_similar_parts
from partsight.jobs.parts.teaching import teach_part
from partsight.jobs.photo_region import RegionInput, parse_region
from partsight.jobs.quality.gauge_studies import GaugeMethod, PartGaugeStudy, study_tagged_inspections
from partsight.jobs.quality.part_statistics import load_part_statistics
from partsight.jobs.quality.stored_reports import select_results, write_reports
from partsight.jobs.result_recorder import ResultRecorder
from partsight.jobs.services import CatalogueServices
from partsight.jobs.stored_result import StoredResult
from partsight.marks.symbologies import SymbologyNames
from partsight.reports.quality.inspection_record import ReportOptions, ReportUnits
from partsight.statistics.part_statistics import PartStatistics


class Catalogue:
    """A SQLite file, created if absent, or a postgresql:// URL. Threads and stations may share it."""

    def __init__(self, location: PathLike) -> None:
        self._services = CatalogueServices(location)
        self._recorder = ResultRecorder(self._services)

    @property
    def history(self) -> History:
        """The recorded identifications and inspections."""
        return self._services.history

    @property
    def evidence(self) -> EvidenceMaintenance:
        """The store of the results' files, to measure, move, verify or prune."""
        return EvidenceMaintenance(self._services.database, self._services.evidence)

    @property
    def names(self) -> list[str]:
        """The names of the current parts."""
        return list(self._services.get_snapshot().names)

    def add(
        self,
        *paths: PathLike | InputFile,
        units: str | None = None,
        executor: Executor | None = None,
        replace: bool = False,
    ) -> list[ImportResult]:
        """Add the CAD files and directories in `paths`, and return a result for each file.

        An invalid file is logged and skipped if found in a directory, and raises `InputError` if named in
        `paths`. A file replaces the parts of its name only if it has their path or a similar shape, or with
        `replace`. `units` applies to formats that carry no unit.
        """
        results = list(self._services.create_import(*paths, units=units, executor=executor, replace=replace))
        explicit_files = set(map(get_input_name, paths))
        for result in results:
            if result.error and result.file in explicit_files:
                raise InputError(result.error)
            if result.error:
                logging.getLogger("partsight").warning("%s", result.error)
        return results

    def teach(
        self,
        name: str,
        scan: PhotoOrScan,
        *more_photos: PhotoOrScan,
        units: str | None = None,
        mm_per_pixel: float | None = None,
        replace: bool = False,
    ) -> ImportResult:
        """Add the part `name`, which has no CAD, from one `scan` of it, or from one or more photos.

        An existing name needs `replace`.
        """
        return teach_part(self._services, name, (scan, *more_photos), units, mm_per_pixel, replace)

    def remove(self, name: str) -> None:
        """Remove the part with exactly this `name`. Its revisions remain for the results that used them."""
        # No snapshot is taken: a part that prevents reindexing must be removable.
        store = self._services.store
        if not (name == escape_controls(name) and store.remove_part(name)):
            exact_name = PartNameResolver([part.name for part in store.list_parts()]).resolve_unique_name(
                name
            )
            raise InputError(f"To remove {exact_name}, give that name exactly.")

    def list_revisions(self, name: str | None = None) -> list[ListedRevision]:
        """Return the current and past revisions of the part or assembly `name`, or of every part."""
        return list_revisions(self._services.store, name)

    def restore_revision(self, name: str, revision: int | None = None) -> PartRevision:
        """Make `revision` current: by default the one before the current, or a removed part's last."""
        return restore_revision(self._services.store, name, revision)

    def register(self, file: PathLike | InputFile, *, encoding: str | None = None) -> int:
        """Register the marks in the CSV `file` (columns `payload`, `part`), and return how many were new."""
        return self._services.registry.import_csv(file, encoding)

    def list_registered_parts(self) -> list[RegisteredPart]:
        """Return each part in the register, with its number of marks and whether it has CAD."""
        return list_registered_parts(self._services)

    def look_up_payload(self, payload: str) -> PayloadLookup:
        """Return the part that `payload` is registered to; its `part` is None if there is none."""
        return look_up_payload(self._services, payload)

    def forget_marks(self, part: str) -> int:
        """Delete all the marks that were registered to `part`, and return their number."""
        return self._services.registry.remove_part(part)

    def parts(self) -> list[PartRevision]:
        """Return the current revision of every part."""
        return list(self._services.get_snapshot().parts.values())

    def part(self, name: str) -> PartRevision:
        """Return the one part that `name` matches, or raise `InputError`."""
        return self._services.get_part(name)

    def geons(self, name: str) -> Decomposition:
        """Return the stored geon decomposition of the part that `name` matches."""
        return self._services.get_snapshot().get_geons(self.part(name).name)

    def plan_inspection(self, name: str) -> InspectionPlan:
        """Return the features, datums and tolerances of the part that `name` matches."""
        return plan_catalogue_part(self._services.get_snapshot(), self.part(name))

    def set_limits(
        self, name: str, file: PathLike | InputFile | None = None, *, toml: str | None = None
    ) -> PartRevision:
        """Save the limits `file`, or the text `toml`, as a new revision of the part that `name` matches.

        They supersede the limits file beside its CAD file, until that file changes.
        """
        if file is not None and toml is None:
            return save_limits(self._services, name, read_text(file), get_input_name(file))
        if toml is not None and file is None:
            return save_limits(self._services, name, toml, "The limits")
        raise InputError("set_limits takes either `file` or `toml`; give exactly one.")

    def similar(
        self, cad: PathLike | InputFile, *, count: int = 5, units: str | None = None
    ) -> list[SimilarPart]:
        """Return the `count` parts that are nearest in shape and size to the CAD file `cad`."""
        return find_similar_parts(self._services.get_snapshot(), load_merged_model(cad, units), count)

    def recall(
        self,
        file: PhotoOrScan,
        *,
        units: str | None = None,
        mm_per_pixel: float | None = None,
        among: PathLike | InputFile | Iterable[str] | None = None,
        memory: str = "structural",
        encoding: str | None = None,
    ) -> GeonRecall:
        """Rank the parts from the geons of the CAD file, scan or photo `file` alone, and record nothing.

        The options are those of `identify`.
        """
        batch = None if among is None else self._services.resolve_batch(among, encoding=encoding)
        geon_memory = self._services.get_snapshot().get_memory(memory)
        return recall_parts(geon_memory, decompose_file(file, units, mm_per_pixel), batch)

    def identify(
        self,
        file: PhotoOrScan,
        *,
        units: str | None = None,
        mm_per_pixel: float | None = None,
        among: PathLike | InputFile | Iterable[str] | None = None,
        memory: str = DEFAULT_MEMORY,
        encoding: str | None = None,
        symbologies: SymbologyNames = None,
        families: PathLike | None = None,
        empty_bench: ImageSource | InputFile | None = None,
        region: RegionInput | None = None,
    ) -> list[Identity]:
        """Identify the objects in the photo or scan `file`, record them, and return them largest first.

        `among` restricts the candidates to a list of part names, or to a file of them in `encoding`.
        `units` is a scan's unit, `mm_per_pixel` a photo's scale, and `memory` the associative memory.
        `symbologies` are the codes to read in a photo, as in `partsight.read`. `families` is a file of
        learnt families, for worn marks that the register does not match. `empty_bench` is a photo of
        the same view without parts, and `region` the (x0, y0, x1, y1) pixels of a photo to search.
        """
        batch = None if among is None else self._services.resolve_batch(among, encoding=encoding)
        objects = self._services.identify_objects(
            file,
            units=units,
            mm_per_pixel=mm_per_pixel,
            among=batch,
            memory=memory,
            symbologies=symbologies,
            families=None if families is None else load_mark_families(families),
            empty_bench=preload_input(empty_bench),
            region=parse_region(region),
        )
        return self._recorder.record_identities(get_input_name(file, "(array)"), objects).result

    def inspect(
        self,
        scan: ScanInputs,
        *,
        part: str | None = None,
        cad: PathLike | InputFile | None = None,
        photo: ImageSource | InputFile | None = None,
        tolerance_mm: float | None = None,
        tolerance_class: str | None = None,
        units: str | None = None,
        cad_units: str | None = None,
        mm_per_pixel: float | None = None,
        scanner_accuracy_mm: float | None = None,
        merge: bool = False,
        turned_over: bool = False,
        serial: str | None = None,
        operator: str | None = None,
        trial: str | None = None,
        symbologies: SymbologyNames = None,
    ) -> Inspection:
        """Inspect `scan` against `part`, `cad` or the part in `photo`, and record the result.

        With none of these, the part is identified from the shape of the scan. With `merge`, `scan` is a list
        of the scans of one part, and `turned_over` states that they show different sides. `serial`,
        `operator` and `trial` are recorded with the result.
        """
        options = InspectionOptions(
            part=part,
            cad=cad,
            photo=photo,
            tolerance_mm=tolerance_mm,
            tolerance_class=tolerance_class,
            units=units,
            cad_units=cad_units,
            mm_per_pixel=mm_per_pixel,
            merge=merge,
            turned_over=turned_over,
            serial=serial,
            operator=operator,
            trial=trial,
            symbologies=symbologies,
            scanner_accuracy_mm=scanner_accuracy_mm,
        )
        return self._recorder.record_inspection(self._services.inspect_scan(scan, options)).result

    def inspect_each(
        self,
        scan: ScanInput,
        *,
        part: str | None = None,
        tolerance_mm: float | None = None,
        tolerance_class: str | None = None,
        units: str | None = None,
        scanner_accuracy_mm: float | None = None,
    ) -> list[Inspection]:
        """Inspect and record each object in `scan`, largest first. `part` is the only part to look for."""
        options = InspectionOptions(
            part=part,
            tolerance_mm=tolerance_mm,
            tolerance_class=tolerance_class,
            units=units,
            scanner_accuracy_mm=scanner_accuracy_mm,
        )
        inspections = self._services.inspect_instances(scan, options)
        return [self._recorder.record_inspection(inspection).result for inspection in inspections]

    def load_result(self, entry_id: str) -> StoredResult:
        """Return the entry `entry_id` with access to its report and its original files."""
        return StoredResult(self._services, entry_id)

    def write_report(
        self,
        entry_ids: str | Iterable[str],
        output: PathLike,
        *,
        units: ReportUnits = "mm",
        drawing: str = "",
        drawing_revision: str = "",
        inspector: str = "",
        instrument: str = "",
        report_number: str = "",
    ) -> list[Path]:
        """Write the entries `entry_ids` to `output`, and return the files written.

        The suffix chooses the format: .html, .pdf or .xlsx (first article), .csv, .qif or .dfq.
        """
        options = ReportOptions(units, drawing, drawing_revision, inspector, instrument, report_number)
        results = select_results(self._services, [entry_ids] if isinstance(entry_ids, str) else entry_ids)
        return write_reports(results, output, options)

    def compute_statistics(
        self, part: str, *, revision: int | None = None, last: int | None = None
    ) -> PartStatistics:
        """Analyse the inspections of `part`: its `revision`, by default the highest, or its `last` parts."""
        return load_part_statistics(self._services.database, part, revision=revision, last=last)

    def study_gauge(
        self,
        part: str,
        *,
        method: GaugeMethod = "anova",
        serials: Sequence[str] = (),
        number: int | None = None,
        revision: int | None = None,
        tolerance: float | None = None,
        reference: float | None = None,
    ) -> PartGaugeStudy:
        """Run a gauge study for each characteristic of `part`, over its inspections that have a trial.

        `serials` restricts the study's parts, and `number` selects one balloon. See `partsight.study_gauge`.
        """
        return study_tagged_inspections(
            self._services.database,
            part,
            method=method,
            serials=serials,
            number=number,
            revision=revision,
            tolerance=tolerance,
            reference=reference,
        )

    def reinspect(
        self, entry_id: str, *, part: str | None = None, tolerance_mm: float | None = None
    ) -> Inspection:
        """Inspect the stored scans of `entry_id` against the present revision, and record a new entry."""
        inspection = reinspect_entry(self._services, entry_id, part, tolerance_mm)
        return self._recorder.record_inspection(inspection).result

    def decide(self, entry_id: str, part: str | None, *, operator: str | None = None) -> HistoryEntry:
        """Append the `part` that `operator` picked for the entry `entry_id`, or with None a rejection."""
        return self._recorder.record_decision(entry_id, part, operator).result

    def add_serial(self, entry_id: str, serial: str, *, operator: str | None = None) -> HistoryEntry:
        """Add `serial` to the entry `entry_id`, whose result must have none."""
        return self._recorder.add_serial(entry_id, serial, operator).result

    def withdraw_decision(
        self, entry_id: str, decision_id: int, *, operator: str | None = None
    ) -> HistoryEntry:
        """Withdraw one of the `decisions` of the entry `entry_id`. The one before it applies again."""
        return self._recorder.withdraw_decision(entry_id, decision_id, operator).result

    def warm(self) -> None:
        """Build the indexes now instead of on the first photo or scan."""
        self._services.build_indexes()

    def close(self) -> None:
        """Release the database connections."""
        self._services.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def get_services(catalogue: Catalogue) -> CatalogueServices:
    """Return the internals of `catalogue`, for use within partsight only."""
    return catalogue._services
