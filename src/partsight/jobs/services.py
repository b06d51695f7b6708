"""The stores and indexes of an open catalogue, and the jobs that read them without recording a result.

Inspection and CAD import are imported on use: they take longer to load than a scan takes to identify.
"""

import os
import socket
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from partsight.catalogue.database import Database, catalogue_exists
from partsight.catalogue.evidence.store import EvidenceStore
from partsight.catalogue.history import History
from partsight.catalogue.history_entry import HistoryEntry, Provenance
from partsight.catalogue.mark_registry import MarkRegistry
from partsight.catalogue.part_store import PartRevision, PartStore
from partsight.catalogue.snapshot import CatalogueSnapshot
from partsight.errors import InputError
from partsight.files.input_capture import preload_input
from partsight.files.input_file import InputFile, PathLike, get_input_name
from partsight.files.tables.batch_csv import read_batch_file
from partsight.geometry.model import Model
from partsight.identification.identity import Identity
from partsight.jobs.identification import ObjectIdentifier
from partsight.jobs.input_kind import PhotoOrScan
from partsight.jobs.parts.derived_version import DERIVED_VERSION
from partsight.jobs.parts.name_resolver import PartNameResolver
from partsight.jobs.provenance import collect_identification_provenance, collect_inspection_provenance

if TYPE_CHECKING:
    from partsight.inspection.result import Inspection
    from partsight.jobs.inspection.pipeline import InspectionOptions
    from partsight.jobs.inspection.scan_inputs import ScanInputs
    from partsight.jobs.parts.cad_import import CadImport
    from partsight.marks.mark import ReadResult
# Each object with its history entry, not yet recorded.
type IdentifiedObjects = list[tuple[Identity, HistoryEntry]]


class CatalogueServices:
    """The internals of a `Catalogue`. Thread-safe; in another process it reopens `location` on first use.

    The jobs here record nothing, so a task that a scheduler runs twice gives one history entry. They do
    write their files to the evidence store, which is idempotent, unless `is_remote`: a worker on another
    machine may not reach the caller's store, so its files travel with the result.
    """

    def __init__(self, location: PathLike, *, is_remote: bool = False) -> None:
        self.database = Database(location)
        self.evidence, self._is_remote = EvidenceStore(self.database), is_remote
        self.history = History(self.database)
        self.registry = MarkRegistry(self.database)
        self.store = PartStore(self.database)
        self._refresh_lock = threading.Lock()
        self._identifier: ObjectIdentifier | None = None

    def get_snapshot(self) -> CatalogueSnapshot:
        """Return the current parts, including those that other stations added."""
        return self._get_identifier().snapshot

    def get_part(self, name: str) -> PartRevision:
        """Return the one part that the user-typed `name` matches, or raise `InputError`."""
        parts = self.get_snapshot().parts
        return parts[PartNameResolver(parts).resolve_unique_name(name)]

    def load_model(self, name: str) -> Model:
        """Return the stored model of the part that `name` matches."""
        return self.get_snapshot().get_model(self.get_part(name).name)

    def create_import(
        self,
        *paths: PathLike | InputFile,
        units: str | None = None,
        executor: Executor | None = None,
        replace: bool = False,
    ) -> CadImport:
        """Return a sized iterable that adds one file of `paths` per step, and yields errors as results."""
        from partsight.jobs.parts.cad_import import CadImport

        return CadImport(self.store, self.get_snapshot(), paths, units, executor, replace)

    def resolve_batch(
        self, among: PathLike | InputFile | Iterable[str], *, encoding: str | None = None
    ) -> list[str]:
        """Return the exact part name for each name in `among`, a batch file or an iterable of names.

        A part that has registered marks is accepted without CAD.
        """
        parts, is_registered = self.get_snapshot().parts, cache(self.registry.has_part)
        cad_names = PartNameResolver(parts)
        if isinstance(among, str | os.PathLike | InputFile):
            error_prefix = f"{get_input_name(among)}: "
            requested_names = read_batch_file(
                among, lambda name: bool(cad_names.find_matches(name)) or is_registered(name), encoding
            )
        else:
            requested_names, error_prefix = list(among), ""
        if not requested_names:
            raise InputError(f"{get_input_name(among, 'The batch')} names no parts; give one a line.")
        names_without_cad = (
            name for name in set(requested_names) if not cad_names.find_matches(name) and is_registered(name)
        )
        resolver = PartNameResolver({*parts, *names_without_cad})
        try:
            return list(map(cache(resolver.resolve_unique_name), requested_names))
        except InputError as error:
            raise InputError(f"{error_prefix}{error}") from None

    def identify_objects(self, file: PhotoOrScan, **options: Any) -> IdentifiedObjects:
        """Identify the objects in the photo or scan `file`. The option `among` comes from `resolve_batch`."""
        identifier = self._get_identifier()
        file = preload_input(file)
        identities = identifier.identify_objects(file, **options)
        return self._pair_with_entries(identities, file, options, identifier.snapshot)

    def identify_marks(self, frame: InputFile, reading: ReadResult) -> IdentifiedObjects:
        """Identify objects from the marks in the `reading` of `frame` alone, fast enough for a camera."""
        identifier = self._get_identifier()
        return self._pair_with_entries(
            identifier.mark_index.identify(reading), frame, {}, identifier.snapshot
        )

    def match_marks(self, reading: ReadResult) -> list[Identity]:
        """Return the identities that the marks in `reading` name, and store nothing."""
        return self._get_identifier().mark_index.identify(reading)

    def inspect_scan(self, scan: ScanInputs, options: InspectionOptions) -> Inspection:
        """Select the part of `scan` according to `options`, and inspect the scan against it."""
        from partsight.jobs.inspection.cad_inspection import PartSpecification
        from partsight.jobs.inspection.pipeline import identify_and_inspect
        from partsight.jobs.inspection.scan_inputs import list_scan_inputs

        scans = [preload_input(item) for item in list_scan_inputs(scan)]
        cad = None if options.cad is None else PartSpecification.from_cad(options.cad, options.cad_units)
        options = replace(options, cad=cad, photo=preload_input(options.photo))
        inspection = identify_and_inspect(self._get_identifier(), scans, options)
        provenance = collect_inspection_provenance(scans, options, inspection)
        return replace(inspection, provenance=self._store_files(provenance))

    def inspect_instances(self, scan: ScanInputs, options: InspectionOptions) -> list[Inspection]:
        """Identify the objects in `scan`, and inspect each against its own part."""
        from partsight.jobs.inspection.instances import inspect_instances
        from partsight.jobs.inspection.scan_inputs import list_scan_inputs

        options.check_for_instances()
        scans = [preload_input(item) for item in list_scan_inputs(scan)]
        return [
            replace(
                result, provenance=self._store_files(collect_inspection_provenance(scans, options, result))
            )
            for result in inspect_instances(self._get_identifier(), scans, options)
        ]

    def build_indexes(self) -> None:
        """Build the mark, photo and scan indexes now instead of on first use."""
        self._get_identifier().build_indexes()

    def __reduce__(self) -> tuple[Any, ...]:
        return _LazyServices, (self.database.location, socket.gethostname())

    def _get_identifier(self) -> ObjectIdentifier:
        """Return the identifier for the store's current generation, after reindexing outdated parts."""
        with self._refresh_lock:
            previous = self._identifier
            if previous is not None and previous.snapshot.generation == self.store.read_generation():
                return previous
            snapshot = CatalogueSnapshot(self.store, previous.snapshot if previous else None)
            # A read-only catalogue can only be browsed, since every job records its result.
            if not self.database.is_read_only and snapshot.list_parts_of_other_versions(DERIVED_VERSION):
                from partsight.jobs.parts.indexing import reindex_outdated_parts

                if reindex_outdated_parts(snapshot):
                    snapshot = CatalogueSnapshot(self.store, snapshot)
            self._identifier = ObjectIdentifier(snapshot, self.registry, previous)
            return self._identifier

    def _store_files(self, provenance: Provenance) -> Provenance:
        """Write the files of `provenance` to the evidence store, unless this is a remote worker."""
        if self._is_remote:
            return provenance
        return replace(provenance, files=self.evidence.write_files(provenance.files))

    def _pair_with_entries(
        self,
        identities: Iterable[Identity],
        file: PhotoOrScan,
        options: Mapping[str, Any],
        snapshot: CatalogueSnapshot,
    ) -> IdentifiedObjects:
        """Pair each of `identities` with a new entry for `file` and the part's revision in `snapshot`."""
        file_name = get_input_name(file, "(array)")

        def create_entry(identity: Identity) -> HistoryEntry:
            part = identity.part
            revision = snapshot.parts[part].revision if part is not None and part in snapshot.parts else None
            record = identity.as_dict()
            return HistoryEntry(
                "identify", file_name, identity.status, part, revision, identity.serial, record
            )

        if not (objects := [(identity, create_entry(identity)) for identity in identities]):
            return []
        identities_by_entry_id = {entry.id: identity for identity, entry in objects}
        provenance = self._store_files(
            collect_identification_provenance(file, options, identities_by_entry_id)
        )
        return [(identity, replace(entry, provenance=provenance)) for identity, entry in objects]


@dataclass(frozen=True, slots=True)
class _LazyServices:
    """Unpickled `CatalogueServices`. It connects on first use, since a scheduler unpickles tasks too."""

    location: str
    caller_host: str

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(_open_worker_services(self.location, self.caller_host), name)


@lru_cache(maxsize=2)  # A worker reuses its indexes across tasks.
def _open_worker_services(location: str, caller_host: str) -> CatalogueServices:
    """Open the catalogue at `location`, which a worker must never create."""
    if not catalogue_exists(location):
        raise InputError(f"A worker cannot reach {location}; share that path, or use PostgreSQL.")
    return CatalogueServices(location, is_remote=caller_host != socket.gethostname())
