"""Imports CAD files into the catalogue, with one transaction per file."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath, PureWindowsPath

from partsight._json import JsonKey, JsonRecord
from partsight.catalogue.index_store import IndexStore
from partsight.catalogue.part_store import (
    DerivedData,
    PartRevision,
    PartStore,
    StoredCadFile,
    compute_source_digest,
    format_part_name,
    has_same_content,
    is_added_from,
)
from partsight.catalogue.record_cache import unpack_model
from partsight.catalogue.saved_limits import SavedLimits
from partsight.catalogue.snapshot import CatalogueSnapshot
from partsight.errors import InputError
from partsight.files.cad.loader import read_cad_file
from partsight.files.cad.suffixes import BREP_SUFFIXES, CAD_SUFFIXES, UNITLESS_SUFFIXES
from partsight.files.input_file import InputFile, PathLike, find_files, get_input_name, get_suffix
from partsight.files.tables.csv_io import escape_controls
from partsight.files.units import get_mm_per_unit
from partsight.inspection.characteristics.limits_file import parse_limits
from partsight.jobs.executors import FileFailure, call_catching_errors, map_in_order, open_executor
from partsight.jobs.inspection.cad_inspection import read_limits_text
from partsight.jobs.inspection.current_limits import check_limits, describe_limits_conflict
from partsight.jobs.inspection.limits_files import find_limits_file
from partsight.jobs.parts.feature_renumbering import carry_limits_over
from partsight.jobs.parts.indexing import (
    MIN_FILES_FOR_PROCESSES,
    SIGNATURE_RECORD,
    index_cad_file,
    store_indexes,
)
from partsight.jobs.parts.replacement import is_revision
from partsight.jobs.parts.similarity_search import DuplicateFinder

# The unit in which each format without a binding one of its own is read by default.
_DEFAULT_UNITS = dict.fromkeys(UNITLESS_SUFFIXES, "mm") | {".gltf": "m", ".glb": "m"}
_LISTED_PART_COUNT = 5  # Keeps the error message for a large assembly readable.


def _has_no_error(result: ImportResult) -> bool:
    return result.error is None


@dataclass(frozen=True, slots=True)
class ImportResult(JsonRecord):
    """The result of importing one CAD file."""

    file: str
    revisions: tuple[PartRevision, ...] = ()
    changed: bool = False
    notes: tuple[str, ...] = ()  # Sentences on duplicates, mirror images and removed components.
    error: str | None = None
    limits_file: str | None = None  # None for an upload, which keeps the previous revision's limits.

    @property
    def limits(self) -> str:
        """A description of the limits that the parts are inspected to by default."""
        if self.limits_file is not None:
            return self.limits_file
        if self.revisions and SavedLimits.from_stored_text(self.revisions[0].limits_toml):
            return "those saved in the catalogue"
        if self.revisions and self.revisions[0].limits_toml is not None:
            return "those stored with the previous revision"
        return "no limits file"

    @property
    def parts(self) -> list[str]:
        return [part.name for part in self.revisions]

    @property
    def revision_numbers(self) -> list[int]:
        return [part.revision for part in self.revisions]

    @property
    def extents_mm(self) -> list[list[float]]:
        return [list(part.extent_mm) for part in self.revisions]

    json_keys = (
        "file",
        JsonKey("parts", include_if=_has_no_error),
        JsonKey("changed", include_if=_has_no_error),
        JsonKey("revisions", "revision_numbers", include_if=_has_no_error),
        JsonKey("extents_mm", include_if=_has_no_error),
        JsonKey("limits", include_if=_has_no_error),
        JsonKey("limits_file", include_if=_has_no_error),
        JsonKey("notes", include_if=_has_no_error),
        JsonKey("error", include_if=lambda result: result.error is not None),
    )


@dataclass(frozen=True, slots=True)
class _ImportRequest:
    """A file to import, or with `error` the reason why it is skipped."""

    file: str | InputFile
    origin: str  # The part name, or the prefix of an assembly's part names.
    error: str | None = None


@dataclass(frozen=True, slots=True)
class _SourceLocation:
    """The paths that a CAD file and its limits were read from."""

    source_paths: tuple[str, ...] = ()  # As `Part.source_paths`; empty for an upload.
    limits_file: str | None = None


@dataclass(frozen=True, slots=True)
class _ImportTask:
    """A new or changed file, as it is sent to a worker."""

    origin: str
    source: InputFile
    units: str | None
    limits_toml: str | None
    location: _SourceLocation


@dataclass(frozen=True, slots=True)
class _IndexedFile:
    """A worker's output for one file, not yet stored."""

    file: str
    origin: str
    source: StoredCadFile
    limits_toml: str | None
    components: dict[str, DerivedData]
    location: _SourceLocation


class CadImport:
    """Imports one file per iteration step. Each file is committed before its result is yielded."""

    def __init__(
        self,
        store: PartStore,
        snapshot: CatalogueSnapshot,
        paths: Iterable[PathLike | InputFile],
        units: str | None,
        executor: Executor | None,
        replace: bool,
    ) -> None:
        get_mm_per_unit(units)
        self._store, self._snapshot, self._executor = store, snapshot, executor
        self._replace = replace
        self._units = units and units.lower()
        self._requests = _reject_name_conflicts(
            [request for path in paths for request in _list_import_requests(path)]
        )
        self._parts_by_origin: dict[str, list[PartRevision]] = {}
        for part in snapshot.parts.values():
            self._parts_by_origin.setdefault(part.origin, []).append(part)
        self._parts_by_name = dict(snapshot.parts)
        self._stored_part_count = 0

    def __len__(self) -> int:
        return len(self._requests)

    def __iter__(self) -> Iterator[ImportResult]:
        duplicate_finder = DuplicateFinder(self._snapshot)
        names = (get_input_name(request.file) for request in self._requests)
        tasks = (
            (name, call_catching_errors(self._create_task, name, request))
            for name, request in zip(names, self._requests, strict=True)
        )
        new_file_count = sum(request.origin not in self._parts_by_origin for request in self._requests)
        max_file_bytes = max((_get_file_size(request.file) for request in self._requests), default=0)
        default_executor = open_executor(processes=new_file_count >= MIN_FILES_FOR_PROCESSES)
        with nullcontext(self._executor) if self._executor else default_executor as executor:
            for result in map_in_order(executor, _run_import_task, tasks, max_file_bytes):
                if isinstance(result, _IndexedFile):
                    result = call_catching_errors(
                        lambda indexed: self._store_parts(indexed, duplicate_finder), result.file, result
                    )
                yield (
                    ImportResult(result.file, error=result.error)
                    if isinstance(result, FileFailure)
                    else result
                )
        if IndexStore.is_worth_storing(self._stored_part_count):
            store_indexes(CatalogueSnapshot(self._store, self._snapshot))

    def _create_task(self, request: _ImportRequest) -> _ImportTask | ImportResult:
        """Read the file of `request`, and return its import task, or its result if it is unchanged."""
        if request.error:
            raise InputError(request.error)
        source, previous_parts = read_cad_file(request.file), self._parts_by_origin.get(request.origin, [])
        units = None if source.suffix in BREP_SUFFIXES else self._units
        if previous_parts and units is None:
            units = _get_previous_units(source, previous_parts[0])
        if isinstance(request.file, InputFile):  # An upload has no directory; reuse the limits.
            limits_toml = previous_parts[0].limits_toml if previous_parts else None
            location = _SourceLocation()
        else:
            limits_toml = read_limits_text(request.file)
            limits_file = None if limits_toml is None else str(find_limits_file(request.file))
            parse_limits(toml=limits_toml, source=f"The limits file {limits_file}")
            if previous_parts and self._keeps_saved_limits(previous_parts[0], limits_toml, limits_file):
                limits_toml, limits_file = previous_parts[0].limits_toml, None
            location = _SourceLocation(self._store.encode_source_paths(Path(request.file)), limits_file)
        has_all_components = previous_parts and len(previous_parts) == previous_parts[0].components
        digest = compute_source_digest(source, units)
        if has_all_components and all(is_added_from(part, digest, limits_toml) for part in previous_parts):
            if location.source_paths not in ((), previous_parts[0].source_paths):
                self._store.set_source_paths([part.key for part in previous_parts], location.source_paths)
            return ImportResult(source.name, tuple(previous_parts), limits_file=location.limits_file)
        return _ImportTask(request.origin, source, units, limits_toml, location)

    def _keeps_saved_limits(self, part: PartRevision, file_toml: str | None, limits_file: str | None) -> bool:
        """Return whether `part` has saved limits that supersede `file_toml`, the text of `limits_file`.

        Raise `InputError` if that file changed after the save, unless the import replaces parts.
        """
        if (saved := SavedLimits.from_stored_text(part.limits_toml)) is None or saved.toml == file_toml:
            return False
        has_conflict = saved.conflicts_with(file_toml)
        if has_conflict and not self._replace:
            raise InputError(describe_limits_conflict(part, str(limits_file)))
        return not has_conflict

    def _check_replacement(self, indexed: _IndexedFile, previous_parts: list[PartRevision]) -> None:
        """Raise `InputError` if the file would replace `previous_parts` without being their revision."""
        if self._replace or all(self._is_same_source(indexed, part) for part in previous_parts):
            return
        previous_models = {part.name: self._snapshot.records.get_model(part) for part in previous_parts}
        new_models = {
            name: unpack_model(derived.records)
            for component, derived in indexed.components.items()
            if (name := format_part_name(indexed.origin, component)) in previous_models
        }
        if not is_revision(previous_models, new_models):
            names = ", ".join(list(previous_models)[:_LISTED_PART_COUNT])
            if len(previous_models) > _LISTED_PART_COUNT:
                names += f" and {len(previous_models) - _LISTED_PART_COUNT} more"
            raise InputError(
                f"{indexed.file} would replace {names}, of another shape and not known to be from this file; "
                "rename it to add a new part, or add it with the option `replace`."
            )

    def _is_same_source(self, indexed: _IndexedFile, part: PartRevision) -> bool:
        """Return True if the file has the path or the bytes that `part` was added from."""
        absolute_paths = set(map(Path, indexed.location.source_paths[-1:]))
        has_same_path = not absolute_paths.isdisjoint(self._store.resolve_source_paths(part))
        return has_same_path or has_same_content(part, indexed.source.decompress(indexed.origin))

    def _carry_limits_over(self, indexed: _IndexedFile, previous_parts: list[PartRevision]) -> str | None:
        """Return the limits of `indexed`, checked against the previous revision's features if unchanged."""
        toml, is_single_part = indexed.limits_toml, len(previous_parts) == len(indexed.components) == 1
        if toml is None or not is_single_part or toml != previous_parts[0].limits_toml:
            return toml
        (derived,) = indexed.components.values()
        previous_model = self._snapshot.records.get_model(previous_parts[0])
        return carry_limits_over(toml, previous_model, unpack_model(derived.records), indexed.file)

    def _store_parts(self, indexed: _IndexedFile, duplicate_finder: DuplicateFinder) -> ImportResult:
        """Commit the parts of `indexed`, and return the result with notes on removals and duplicates."""
        previous_parts = self._parts_by_origin.get(indexed.origin, [])
        # An upload keeps the limits, so edits to their file must still be followed.
        keeps_limits = previous_parts and indexed.limits_toml is not None
        source_paths = indexed.location.source_paths or (
            previous_parts[0].source_paths if keeps_limits else ()
        )
        check_replacement = partial(self._check_replacement, indexed)
        parts = self._store.store_parts(
            indexed.origin,
            indexed.source,
            self._carry_limits_over(indexed, previous_parts),
            indexed.components,
            source_paths,
            check_replacement,
        )
        self._stored_part_count += len(parts)
        self._parts_by_name.update((part.name, part) for part in parts)
        removed_names = {part.name for part in previous_parts} - {part.name for part in parts}
        notes = [f"{name} is no longer in the file, and was removed." for name in sorted(removed_names)]
        if previous_parts and previous_parts[0].limits_toml is not None and indexed.limits_toml is None:
            notes.append("Its limits file is no longer beside it, so only general limits apply.")
        if previous_parts and (saved := SavedLimits.from_stored_text(previous_parts[0].limits_toml)):
            if indexed.limits_toml == previous_parts[0].limits_toml:
                notes.append("Its saved limits were kept, on the same features.")
            elif indexed.limits_toml != saved.toml:
                notes.append(
                    f"Its limits file replaced the limits saved with revision {previous_parts[0].revision}."
                )
        for part in previous_parts:
            duplicate_finder.remove_part(part.name)
        records = self._snapshot.records
        for part in parts:
            signature = records.get_record(part, SIGNATURE_RECORD)["signature"]
            notes += duplicate_finder.add_part(
                part.name, signature, lambda name: records.get_model(self._parts_by_name[name])
            )
        return ImportResult(
            indexed.file,
            tuple(parts),
            changed=True,
            notes=tuple(notes),
            limits_file=indexed.location.limits_file,
        )


def _get_previous_units(source: InputFile, previous_part: PartRevision) -> str | None:
    """Return the units that `previous_part` was added in, if `source` has the same content.

    Raise `InputError` if `source` has changed and those units were not the default: importing a directory
    again must not turn its inch parts into millimetre ones.
    """
    if has_same_content(previous_part, source):
        return previous_part.stated_units
    default_units = _DEFAULT_UNITS.get(source.suffix)
    if default_units is not None and previous_part.stated_units not in (None, default_units):
        raise InputError(
            f"{source.name} has changed, and was added in {previous_part.stated_units} before; "
            "state its unit with the option `units`."
        )
    return None


def _get_file_size(file: str | InputFile) -> int:
    """Return the size of `file` in bytes, or 0 if it is inaccessible."""
    try:
        return len(file.data) if isinstance(file, InputFile) else Path(file).stat().st_size
    except OSError:
        return 0  # The error is reported when the file is read.


def _run_import_task(task: _ImportTask | ImportResult) -> _IndexedFile | ImportResult:
    """Compute the records of every component in `task`. The result of an unchanged file passes through."""
    if isinstance(task, ImportResult):
        return task
    components = index_cad_file(task.source, task.units)
    check_limits(
        task.limits_toml,
        task.location.limits_file or f"The stored limits file of {task.origin}",
        len(components),
    )
    stored_source = StoredCadFile.from_input_file(task.source, task.units)
    return _IndexedFile(
        task.source.name, task.origin, stored_source, task.limits_toml, components, task.location
    )


def _list_import_requests(path: PathLike | InputFile) -> list[_ImportRequest]:
    """Return a request for the file `path`, or for each CAD file below the directory `path`."""
    name = get_input_name(path)
    if isinstance(path, InputFile):
        # `PureWindowsPath` splits at either kind of slash.
        return [_ImportRequest(path, escape_controls(PureWindowsPath(name).stem))]
    if not Path(name).is_dir():
        return [_ImportRequest(name, escape_controls(PurePath(name).stem))]
    requests = [
        _ImportRequest(str(file), escape_controls(file.relative_to(name).with_suffix("").as_posix()))
        for file in find_files(name, CAD_SUFFIXES)
    ]
    return requests or [
        _ImportRequest(
            name, "", f"{name} contains no CAD files; give STEP, IGES, STL, OBJ, PLY, 3MF or glTF."
        )
    ]


def _reject_name_conflicts(requests: list[_ImportRequest]) -> list[_ImportRequest]:
    """Return `requests` with an error on all but one per origin: the first B-rep file, or else the first."""
    preferred_by_origin: dict[str, _ImportRequest] = {}
    for request in sorted(
        requests, key=lambda request: get_suffix(get_input_name(request.file)) not in BREP_SUFFIXES
    ):
        preferred_by_origin.setdefault(request.origin, request)

    def reject_if_superseded(request: _ImportRequest) -> _ImportRequest:
        if request.error or (preferred := preferred_by_origin[request.origin]) == request:
            return request
        return _ImportRequest(
            request.file,
            request.origin,
            f"{get_input_name(request.file)} was skipped, since "
            f"{get_input_name(preferred.file)} also gives the name "
            f"{request.origin}; rename one to add both.",
        )

    return [reject_if_superseded(request) for request in dict.fromkeys(requests)]
