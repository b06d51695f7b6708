"""Detection of revolved solids and holes from cylindrical, conical and spherical faces."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.mesh.face_adjacency import MAX_ANGULAR_STEP, group_indices_by_label
from partsight.geometry.model import FaceKind
from partsight.geometry.pose import build_frame_along
from partsight.geons.decomposition.face_graph import FaceGraph
from partsight.geons.decomposition.geon_candidate import GeonBox, GeonCandidate
from partsight.geons.geon import Sweep, encode_geon_number

MIN_ANGULAR_EXTENT = np.radians(230)  # Clearly above 180 degrees, which a rounded end or a cradle has.
MIN_SINGLE_VIEW_ANGULAR_EXTENT = np.radians(105)  # One view shows under 180 degrees; a fillet has 90.
# Lengths of the mean normal: 0 for a full cylinder, 0.64 for half and 0.9 for a quarter.
MAX_FULL_MEAN_NORMAL, MAX_HALF_MEAN_NORMAL = 0.3, 0.75
MIN_FILL_FRACTION = 0.3  # Of the band that a face spans; excludes remnants such as a nut's corners.
# Of the diameter: a cone within both is a chamfer, and a larger one a countersink or a taper.
MAX_CHAMFER_WIDTH, MAX_CHAMFER_LENGTH = 0.22, 0.3
MIN_CHAMFER_SLOPE = 0.25  # A cone nearer to a cylinder is a drafted wall at any length.
DRILL_TIP_HALF_ANGLE = np.radians(55)  # A standard drill tip has 59 degrees and a countersink 45.
LARGE_CONE_FRACTION = 0.25  # Of the surface: such a cone is a geon at any angle.
MAX_TAPER_RADIUS_RATIO = 0.85  # Changes the section's area by about `MIN_SECTION_AREA_CHANGE`.
MIN_DOME_FRACTION = 0.135  # Of a sphere's area; a filleted corner has 0.125.
MIN_EQUATOR_OVERHANG = 0.25  # Of the radius: keeps a hemisphere clear of the limit for a ball.
RADIUS_TOLERANCE = 0.06  # Relative: a smaller step in a shaft or bore is a fit, not a new geon.
COAXIAL_TOLERANCE = 0.05  # Of the radius: allows for the error of fitted axes.
COAXIAL_COSINE = np.cos(np.radians(2))  # Allows for the error of fitted axes.
# Of the radius: a shorter axial gap is a groove within one geon.
MAX_GROOVE_FRACTION = {"solid": 0.5, "hole": 0.25}
MAX_WALL_COUNT = 600  # Bounds the pairwise comparison.


@dataclass(frozen=True, slots=True, eq=False)
class _RevolvedExtents:
    """The axial and radial extents in mm of faces on their surfaces of revolution."""

    centres: Points  # On the axis.
    lengths: Floats
    min_radii: Floats
    max_radii: Floats
    angles: Floats  # The angular extent in radians.


def detect_revolved_features(graph: FaceGraph, unassigned: Bools) -> list[GeonCandidate]:
    """Return the cylinders, cones, spheres and round holes among the `unassigned` faces."""
    curved = np.flatnonzero(
        unassigned & np.isin(graph.kinds, (FaceKind.CYLINDER, FaceKind.CONE, FaceKind.SPHERE))
    )
    if len(curved) == 0:
        return []
    extents, kinds = _measure_revolved_extents(graph, curved), graph.kinds[curved]
    min_angle = MIN_ANGULAR_EXTENT if graph.is_full_view else MIN_SINGLE_VIEW_ANGULAR_EXTENT
    walls = np.flatnonzero(
        _find_wall_faces(graph, curved, extents) & (extents.angles >= MIN_SINGLE_VIEW_ANGULAR_EXTENT)
    )[:MAX_WALL_COUNT]
    coaxial_geons = [
        _merge_coaxial_faces(graph, curved[group], extents, group)
        for group in _group_coaxial_faces(graph, curved, extents, walls)
        if extents.angles[group].max() >= min_angle or _form_full_revolution(graph, curved[group])
    ]
    spheres = [
        _fit_spherical_geon(graph, face)
        for face in curved[kinds == FaceKind.SPHERE]
        if _is_dome_or_ball(graph, face)
    ]
    return coaxial_geons + spheres


def make_revolved_geon(
    is_hole: bool, sweep: Sweep, centre: Floats, axis: Floats, length: float, radius: float, faces: Ints
) -> GeonCandidate:
    """Return a geon with a round section around the unit vector `axis`; `length` and `radius` are in mm."""
    number = encode_geon_number("hole" if is_hole else "solid", "straight", "curved", "symmetric", sweep)
    sides = np.array([length, 2 * radius, 2 * radius])
    return GeonCandidate(number, GeonBox(centre, build_frame_along(axis)[[2, 0, 1]], sides), faces)


def _measure_revolved_extents(graph: FaceGraph, faces: Ints) -> _RevolvedExtents:
    """Measure the axial, radial and angular extent of each of `faces` about its own axis."""
    counts = np.diff(graph.vertex_starts)[faces]
    face_rows, starts = np.repeat(np.arange(len(faces)), counts), np.cumsum(counts) - counts
    origins, axes = np.array([graph.faces[face].origin for face in faces]), graph.axes[faces]
    offsets = graph.get_face_vertices(faces).points - origins[face_rows]
    x, y, heights = np.vecdot(build_frame_along(axes)[face_rows], offsets[:, None]).T
    radii = np.hypot(x, y)
    low, high = np.minimum.reduceat(heights, starts), np.maximum.reduceat(heights, starts)
    # Offsetting each face's angles lets one sort order all faces.
    angles = np.sort(np.arctan2(y, x) + 4 * np.pi * face_rows)
    angle_steps, ends = np.roll(angles, -1) - angles, starts + counts - 1
    angle_steps[ends] = angles[starts] + 2 * np.pi - angles[ends]
    angular_extents = 2 * np.pi - np.add.reduceat(angle_steps * (angle_steps > MAX_ANGULAR_STEP), starts)
    min_radii, max_radii = np.minimum.reduceat(radii, starts), np.maximum.reduceat(radii, starts)
    return _RevolvedExtents(
        origins + axes * (low + high)[:, None] / 2, high - low, min_radii, max_radii, angular_extents
    )


def _find_wall_faces(graph: FaceGraph, faces: Ints, extents: _RevolvedExtents) -> Bools:
    """Return a mask over `faces` of the cylinders, and of the cones that are not chamfers or drill tips."""
    widths = extents.max_radii - extents.min_radii
    band_areas = extents.angles * (extents.max_radii - widths / 2) * np.hypot(widths, extents.lengths)
    chamfer = (widths < 2 * MAX_CHAMFER_WIDTH * extents.max_radii) & (
        extents.lengths < 2 * MAX_CHAMFER_LENGTH * extents.max_radii
    )
    half_angles = np.array([graph.faces[face].half_angle for face in faces])
    chamfer &= widths > MIN_CHAMFER_SLOPE * extents.lengths
    large = graph.areas[faces] > LARGE_CONE_FRACTION * graph.areas.sum()
    cone = (graph.kinds[faces] == FaceKind.CONE) & ((~chamfer & (half_angles < DRILL_TIP_HALF_ANGLE)) | large)
    filled = graph.areas[faces] >= MIN_FILL_FRACTION * band_areas
    return np.asarray(filled & (cone | (graph.kinds[faces] == FaceKind.CYLINDER)))


def _form_full_revolution(graph: FaceGraph, faces: Ints) -> bool:
    """Return whether `faces`, each about half a revolution, together surround their axis."""
    areas, normals = graph.areas[faces], graph.mean_normals[faces]
    halves = np.linalg.norm(normals, axis=1) < MAX_HALF_MEAN_NORMAL
    return bool(halves.all() and np.linalg.norm(areas @ normals) < MAX_FULL_MEAN_NORMAL * areas.sum())


def _group_coaxial_faces(
    graph: FaceGraph, faces: Ints, extents: _RevolvedExtents, selected: Ints
) -> list[Ints]:
    """Group the `selected` rows of `faces` that are coaxial, equal in radius and axially adjacent."""
    if len(selected) == 0:
        return []
    axes, concave = graph.axes[faces[selected]], graph.concave[faces[selected]]
    centres = extents.centres[selected]
    lengths = extents.lengths[selected]
    radii = extents.max_radii[selected]
    untapered = extents.min_radii[selected] > MAX_TAPER_RADIUS_RATIO * radii
    similar = (np.abs(radii - radii[:, None]) < RADIUS_TOLERANCE * radii) & (
        np.abs(axes @ axes.T) > COAXIAL_COSINE
    )
    first, second = np.nonzero(similar & (concave == concave[:, None]) & untapered & untapered[:, None])
    offsets = centres[second] - centres[first]
    along = np.abs(np.vecdot(offsets, axes[first]))
    is_coaxial = np.vecdot(offsets, offsets) - along**2 < (COAXIAL_TOLERANCE * radii[first]) ** 2
    max_gaps = np.where(concave, MAX_GROOVE_FRACTION["hole"], MAX_GROOVE_FRACTION["solid"]) * radii
    joined = is_coaxial & (along - (lengths[first] + lengths[second]) / 2 < max_gaps[first])
    labels = label_connected_components(len(selected), first[joined], second[joined])
    return [selected[group] for group in group_indices_by_label(labels, labels.max() + 1)]


def _merge_coaxial_faces(
    graph: FaceGraph, faces: Ints, extents: _RevolvedExtents, indices: Ints
) -> GeonCandidate:
    # Faces are sorted largest first.
    """Return one geon that spans the coaxial `faces`, whose rows in `extents` are `indices`."""
    largest = indices[0]
    axis, radius = graph.axes[faces[0]], extents.max_radii[largest]
    axial_offsets = (extents.centres[indices] - extents.centres[largest]) @ axis
    low = (axial_offsets - extents.lengths[indices] / 2).min()
    high = (axial_offsets + extents.lengths[indices] / 2).max()
    sweep: Sweep = "constant" if extents.min_radii[largest] > MAX_TAPER_RADIUS_RATIO * radius else "tapering"
    if graph.kinds[faces[0]] == FaceKind.CYLINDER:
        radius, sweep = graph.curvature_radii[faces[0]], "constant"
    centre = extents.centres[largest] + axis * (low + high) / 2
    return make_revolved_geon(graph.concave[faces[0]], sweep, centre, axis, high - low, radius, faces)


def _is_dome_or_ball(graph: FaceGraph, face: int) -> bool:
    """Return whether the spherical `face` covers more of its sphere than a filleted corner does."""
    area_fraction = graph.areas[face] / (4 * np.pi * graph.curvature_radii[face] ** 2)
    return bool(area_fraction > MIN_DOME_FRACTION)


def _fit_spherical_geon(graph: FaceGraph, face: int) -> GeonCandidate:
    """Return the geon of the spherical `face`: bulging if it passes its equator, and otherwise tapering."""
    sphere, points = graph.faces[face], graph.get_face_vertices(np.array([face])).points
    centroid_offset = graph.centres[face] - sphere.origin
    axis = (
        centroid_offset / np.linalg.norm(centroid_offset)
        if np.linalg.norm(centroid_offset) > graph.epsilon_mm
        else sphere.axis
    )
    low = float(((points - sphere.origin) @ axis).min()) if graph.is_full_view else -sphere.radius
    radius = np.sqrt(max(sphere.radius**2 - max(low, 0.0) ** 2, 0.0))
    sweep: Sweep = "bulging" if low < -MIN_EQUATOR_OVERHANG * sphere.radius else "tapering"
    centre = sphere.origin + axis * (sphere.radius + low) / 2
    return make_revolved_geon(
        sphere.concave, sweep, centre, axis, sphere.radius - low, radius, np.array([face])
    )
