"""Comparison with a taught part, which gives a deviation map but no verdict."""

from dataclasses import replace

from partsight.catalogue.part_store import PartRevision, PartStore
from partsight.errors import InputError
from partsight.files.images.taught_photos import TAUGHT_PHOTOS_SUFFIX
from partsight.files.scans.taught_mesh import read_taught_mesh
from partsight.geometry.mesh.reconstruction import Reconstruction
from partsight.geometry.point_cloud.sampling import build_kd_tree
from partsight.inspection.result import DeviationSummary, Inspection

NO_VERDICT_REASON = "A taught part has no nominal dimensions, so it gets no verdict; add its CAD for one."
TAUGHT_NOTE = (
    "The reference is a taught scan, not CAD: the deviations include that sample's own errors and its "
    "rounded edges, and cover only the surface that it showed."
)


def load_taught_reference(store: PartStore, part: PartRevision) -> Reconstruction | None:
    """Return the reconstruction that `part` was taught as, or None if it has CAD.

    Raise `InputError` if it was taught from photos, which give no surface to measure against.
    """
    if part.source_suffix == TAUGHT_PHOTOS_SUFFIX:
        raise InputError(
            f"{part.name} was taught from photos, so it has no 3D shape to inspect against; "
            "add its CAD, or teach it from a scan, with the option `replace`."
        )
    if part.source_suffix != ".ply":
        return None
    return read_taught_mesh(store.read_source_file(part.source_digest).decompress(part.origin))


def restrict_to_taught_surface(inspection: Inspection, reference: Reconstruction) -> Inspection:
    """Return `inspection` without features or verdict, and with deviations from measured surface only."""
    result = replace(inspection, verdict="incomplete", features=(), causes=(), notes=(TAUGHT_NOTE,))
    if (deviation_map := inspection.deviation_map) is None:
        return result
    closest_points = deviation_map.points - deviation_map.deviations_mm[:, None] * deviation_map.normals
    is_measured = reference.select_measured(closest_points)
    # A larger deviation than the distance to a taught point is an error of the mesh.
    distances_mm = build_kd_tree(reference.measured_points).query(deviation_map.points)[0]
    is_measured &= abs(deviation_map.deviations_mm) <= distances_mm + deviation_map.tolerance_mm
    deviations_mm = deviation_map.deviations_mm[is_measured]
    if len(deviations_mm) == 0:
        reasons = ("The scan shows none of the surface that was taught; turn the part over.",)
        return replace(result, reasons=reasons, deviation_map=None, deviation_mm=DeviationSummary())
    return replace(
        result,
        reasons=(NO_VERDICT_REASON,),
        deviation_mm=DeviationSummary.from_deviations(deviations_mm),
        deviation_map=replace(
            deviation_map,
            points=deviation_map.points[is_measured],
            deviations_mm=deviations_mm,
            normals=deviation_map.normals[is_measured],
            faces=deviation_map.faces[is_measured],
        ),
    )
