"""Selects the part that a scan shows, then inspects the scan against that part's CAD."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from partsight.errors import InputError
from partsight.files.images.loader import ImageSource
from partsight.files.input_file import InputFile, PathLike, get_input_name
from partsight.geometry.scan import Scan
from partsight.inspection.characteristics.limits_file import parse_limits
from partsight.inspection.result import Inspection
from partsight.inspection.setups.merging import join_scan_names
from partsight.jobs.inspection.cad_inspection import PartSpecification
from partsight.jobs.inspection.current_limits import load_current_limits
from partsight.jobs.inspection.part_selection import (
    PartSelection,
    combine_selections,
    reconcile_selection,
    select_part_from_photo,
    select_part_from_scan,
)
from partsight.jobs.inspection.scan_inputs import ScanInputs, add_tags, load_setup_scans, validate_tags
from partsight.jobs.inspection.taught_reference import load_taught_reference
from partsight.jobs.parts.name_resolver import PartNameResolver
from partsight.marks.symbologies import SymbologyNames, parse_symbologies

if TYPE_CHECKING:
    from partsight.jobs.identification import ObjectIdentifier


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class InspectionOptions:
    """The user's options for an inspection, as in `Catalogue.inspect`. They are validated on creation."""

    part: str | None = None
    cad: PathLike | InputFile | PartSpecification | None = None
    photo: ImageSource | InputFile | None = None
    tolerance_mm: float | None = None
    tolerance_class: str | None = None
    units: str | None = None
    cad_units: str | None = None
    mm_per_pixel: float | None = None
    merge: bool = False
    turned_over: bool = False
    serial: str | None = None
    operator: str | None = None
    trial: str | None = None
    symbologies: SymbologyNames = None
    scanner_accuracy_mm: float | None = None

    def __post_init__(self) -> None:
        if self.part is not None and self.cad is not None:
            raise InputError(f"Both part={self.part!r} and a CAD file (`cad`) were given; give one.")
        parse_limits(self.tolerance_mm, self.tolerance_class, scanner_accuracy_mm=self.scanner_accuracy_mm)
        validate_tags(serial=self.serial, operator=self.operator, trial=self.trial)
        parse_symbologies(self.symbologies)

    def check_for_instances(self) -> None:
        """Raise `InputError` if an option describes one object, and so cannot apply to each of several."""
        for name in ("cad", "photo", "serial", "merge"):
            if (value := getattr(self, name)) is not None and value is not False:
                raise InputError(f"`each` finds catalogue parts by shape in one scan; omit `{name}`.")


def identify_and_inspect(
    identifier: ObjectIdentifier, file: ScanInputs, options: InspectionOptions
) -> Inspection:
    """Inspect the scan `file`, or a list to merge, against the part that `options` or its shape selects.

    The verdict is `incomplete` if no single part with CAD can be selected.
    """
    scans = load_setup_scans(file, options.units, options.merge)
    name = join_scan_names(scans)
    specification = _load_requested_specification(identifier, options)
    selection = _select_part(identifier, scans, options, specification)
    if selection.part is None:
        inspection = Inspection.from_unidentified_scan(selection.reason, name)
    elif specification is None and selection.part not in identifier.snapshot.parts:
        reason = f"The mark names {selection.part}, which has no CAD in the catalogue; add it."
        inspection = replace(Inspection.from_unidentified_scan(reason, name), part=selection.part)
    else:
        specification = specification or load_catalogue_specification(identifier, selection.part)
        pose = selection.identity.pose if selection.identity else None
        inspection = specification.inspect(
            scans,
            options.tolerance_mm,
            options.tolerance_class,
            pose,
            options.scanner_accuracy_mm,
            turned_over=options.turned_over,
        )
    if (identity := selection.identity) is not None:
        is_by_shape_only = identity.by == "shape" and options.part is None and options.cad is None
        siblings = identity.siblings if is_by_shape_only and selection.part else ()
        inspection = replace(
            inspection, serial=identity.serial, identity=identity.as_dict(), siblings=siblings
        )
    return add_tags(inspection, options.serial, options.operator, options.trial)


def _load_requested_specification(
    identifier: ObjectIdentifier, options: InspectionOptions
) -> PartSpecification | None:
    """Return the specification of `options.part` or `options.cad`, or None if neither is given."""
    if options.part is not None:
        name = PartNameResolver(identifier.snapshot.parts).resolve_unique_name(options.part)
        return load_catalogue_specification(identifier, name)
    return None if options.cad is None else PartSpecification.from_cad(options.cad, options.cad_units)


def _select_part(
    identifier: ObjectIdentifier,
    scans: list[Scan],
    options: InspectionOptions,
    requested: PartSpecification | None,
) -> PartSelection:
    """Select the part from `options.photo`, the `requested` specification, or else the shape in `scans`."""
    if options.photo is not None:
        name = get_input_name(options.photo, "the photo")
        objects = identifier.identify_photo(
            options.photo, options.mm_per_pixel, symbologies=options.symbologies
        )
        selection = select_part_from_photo(objects, name)
        if requested is None:
            return selection
        return reconcile_selection(selection, requested.part, requested.aliases, name)
    if requested is not None:
        return PartSelection(requested.part)
    return combine_selections(
        [select_part_from_scan(identifier.identify_scan(scan), scan.name) for scan in scans]
    )


def load_catalogue_specification(identifier: ObjectIdentifier, name: str) -> PartSpecification:
    """Return the specification of the catalogue part `name`, with its current limits."""
    part = identifier.snapshot.parts[name]
    model, limits = identifier.snapshot.get_model(name), load_current_limits(identifier.snapshot.store, part)
    return PartSpecification(
        name,
        (name,),
        model,
        limits.toml,
        part.revision,
        part.has_assumed_units,
        limits.notes,
        taught_reference=load_taught_reference(identifier.snapshot.store, part),
    )
