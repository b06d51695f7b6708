"""Verifies a pass when neither the CAD file nor the scan states a unit, since both may be in inches."""

from collections.abc import Sequence
from dataclasses import replace

from partsight.errors import InputError
from partsight.files.units import MM_PER_UNIT
from partsight.geometry.model import Model
from partsight.geometry.pose import make_pose
from partsight.geometry.scan import Scan
from partsight.inspection.characteristics.limits_file import Limits
from partsight.inspection.result import Inspection
from partsight.inspection.setups.merging import inspect_setups

# Centimetres are not tried: a part that is plausible in them is checked in inches, which is stricter.
ALTERNATIVE_UNITS = {"in": "inches", "m": "metres"}
# Rows of (largest dimension, scanner noise), both in mm and both upper bounds. A unit is plausible if it
# puts the part and the noise within any row. Up to 12 in, every scanner is. Beyond that the noise decides:
# 0.01 mm read as inches is 0.25 mm, which no metrology scanner has; and from 40 in, where parts in inches
# are rare, the noise read as millimetres must be under 4 µm, which few scanners achieve.
PLAUSIBLE_RANGES_MM = ((305.0, float("inf")), (1016.0, 0.2), (2032.0, 0.1))


def check_assumed_units(
    inspection: Inspection, scans: Sequence[Scan], model: Model, limits: Limits
) -> Inspection:
    """Return `inspection`, made in millimetres, as a pass only if it also holds in each plausible unit."""
    if inspection.pose is None or inspection.noise_mm is None:
        return inspection
    pose, noise_mm = inspection.pose, inspection.noise_mm
    for unit, unit_name in ALTERNATIVE_UNITS.items():
        factor = MM_PER_UNIT[unit]
        if not is_plausible_scale(factor * float(model.extent_mm[-1]), factor * noise_mm):
            continue
        assumption = f"Neither file states a unit; millimetres were assumed, but {unit_name} are plausible."
        remedy = f"Set `units` and `cad_units` (for a catalogue part, `units` on add) to 'mm' or {unit!r}."
        if inspection.verdict != "pass":
            return replace(inspection, notes=(*inspection.notes, f"{assumption} {remedy}"))
        try:
            scaled_pose = make_pose(pose[:3, :3], factor * pose[:3, 3])
            scaled_scans = [replace(scan, points=factor * scan.points) for scan in scans]
            passes = (
                inspect_setups(scaled_scans, scale_model(model, factor), limits, pose=scaled_pose).verdict
                == "pass"
            )
        except InputError:  # A point in the limits file selects no feature at this scale.
            passes = False
        if not passes:
            reason = f"{assumption} The part passes in millimetres and not in {unit_name}. {remedy}"
            return replace(inspection, verdict="incomplete", reasons=(reason,))
        inspection = replace(inspection, notes=(*inspection.notes, f"{assumption} The part passes in both."))
    return inspection


def is_plausible_scale(length_mm: float, noise_mm: float) -> bool:
    """Return whether parts of `length_mm` are inspected with scanners whose noise is `noise_mm`."""
    return any(length_mm <= length and noise_mm <= noise for length, noise in PLAUSIBLE_RANGES_MM)


def scale_model(model: Model, factor: float) -> Model:
    """Return `model` scaled by `factor` about the origin, with its analytic faces."""
    faces = tuple(
        replace(
            face,
            origin=factor * face.origin,
            radius=factor * face.radius,
            minor_radius=factor * face.minor_radius,
        )
        for face in model.faces
    )
    return replace(model, vertices=factor * model.vertices, faces=faces)
