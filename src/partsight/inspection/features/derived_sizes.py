"""The sizes that a drawing leaves to its general tolerance: steps, pitches, arcs, chamfers and angles.

Each face gives at most a few sizes, to its nearest neighbours, so their count is linear in the face count.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.fitting.kernels import FREE_FORM, KIND
from partsight.geometry.fitting.least_squares import compute_distances_and_normals
from partsight.geometry.mesh.face_adjacency import (
    compute_covered_angle,
    compute_face_borders,
    compute_revolved_extent,
)
from partsight.geometry.model import Face, FaceKind
from partsight.inspection.features.nominal import (
    OPPOSITE_COSINE,
    RAY_OFFSET_FRACTION,
    SHARP_COSINE,
    NominalFeature,
    NominalModel,
)

MAX_SIZE_COUNT = 200  # Of each kind; those between the largest faces are kept.
MAX_WALL_DEPTH = 3  # Faces between the two levels of a step: a fillet, the wall and a chamfer.
PITCH_NEIGHBOUR_COUNT = 2  # Both neighbours in a row, or both sides at the corner of a pattern.
MIN_ARC_ANGLE = np.radians(55)  # A scan does not determine the radius of a shorter arc.
MIN_DIAMETER_ANGLE = np.radians(170)  # A half-round is dimensioned by its diameter.
CHAMFER_DIHEDRAL_RANGE = np.radians([25, 65])  # Dihedral angles to each of the two adjacent faces.
RIGHT_ANGLE_TOLERANCE = np.radians(6)  # Allows for draft, and for the facets of a cone.
MIN_BORDER_FRACTION = 0.6  # Of a chamfer's outline, for its two long borders together.
MIN_ANGLE_SINE = np.sin(np.radians(5))  # Planes nearer to parallel have no distinct line of intersection.

# Per face and neighbour: edge length and dihedral angle.
type Adjacency = list[dict[int, tuple[float, float]]]


def derive_sizes(nominal: NominalModel, features: Sequence[NominalFeature]) -> list[NominalFeature]:
    """Return the unnamed sizes between and on the single-face `features` of `nominal`."""
    adjacency: Adjacency = [{} for _ in range(nominal.face_count)]
    borders = compute_face_borders(nominal.model)
    columns = (borders.first, borders.second, borders.length_mm, borders.dihedral_angle)
    for first, second, length, dihedral_angle in zip(*(column.tolist() for column in columns), strict=True):
        adjacency[first][second] = adjacency[second][first] = (length, dihedral_angle)
    analytic_features = [
        feature for feature in features if nominal.surface_parameters[feature.faces[0], KIND] != FREE_FORM
    ]
    planes, surfaces = (
        [feature.faces[0] for feature in analytic_features if feature.kind == kind]
        for kind in ("plane", "surface")
    )
    arcs = list(_find_arcs(nominal, adjacency, surfaces))
    chamfers = list(_find_chamfers(nominal, adjacency, planes + surfaces))
    transitions = {feature.faces[0] for feature in (*arcs, *chamfers) if feature.is_broken_edge}
    planes = [face for face in planes if face not in transitions]
    groups = (
        [
            *_find_steps(nominal, adjacency, planes),
            *_find_drilled_depths(nominal, adjacency, analytic_features),
        ],
        _find_pitches(nominal, [feature for feature in features if feature.kind in ("hole", "boss")]),
        arcs,
        chamfers,
        _find_angles(nominal, adjacency, planes, transitions),
    )

    def get_priority(size: NominalFeature) -> tuple[float, ...]:
        return -round(float(nominal.areas[list(size.faces)].min()), 1), *size.locations.mean(axis=0).round(1)

    return [size for group in groups for size in sorted(group, key=get_priority)[:MAX_SIZE_COUNT]]


def project_to_section(face: Face, points: Points) -> Floats:
    """Return the (n, 2) coordinates of `points` about the centre of a torus's tube: radial, then axial."""
    offsets = points - face.origin
    heights = offsets @ face.axis
    radii = np.linalg.norm(offsets - heights[:, None] * face.axis, axis=1)
    return np.column_stack([radii - face.radius, heights])


def _find_steps(nominal: NominalModel, adjacency: Adjacency, planes: list[int]) -> Iterator[NominalFeature]:
    """Pair each plane with the nearest levels above and below that face the same way and share a wall."""
    normals, pairs = nominal.plane_normals, set[tuple[int, int]]()
    for face in planes:
        cosines = normals @ normals[face]
        heights = (nominal.centres - nominal.centres[face]) @ normals[face]
        is_level = (cosines > -OPPOSITE_COSINE) & (
            np.abs(heights) > 2 * RAY_OFFSET_FRACTION * nominal.size_mm
        )
        if not is_level.any():
            continue
        levels, parallel = (
            set(np.flatnonzero(mask).tolist()) for mask in (is_level, np.abs(cosines) > -OPPOSITE_COSINE)
        )
        frontier = set(adjacency[face])
        for _ in range(MAX_WALL_DEPTH):
            frontier = {other for wall in frontier - parallel for other in adjacency[wall]}
            if frontier & levels:
                break
        for sign in (-1, 1):
            ranks = [
                (round(sign * heights[other], 3), -round(nominal.areas[other], 1), other)
                for other in frontier & levels
                if sign * heights[other] > 0
            ]
            if ranks:
                level = min(ranks)[-1]
                pairs.add((level, face) if sign > 0 else (face, level))
    for upper, lower in sorted(pairs):
        height = float((nominal.centres[upper] - nominal.centres[lower]) @ normals[upper])
        origin = nominal.centres[min(upper, lower, key=lambda face: nominal.areas[face])]
        offsets = (nominal.centres[[upper, lower]] - origin) @ normals[upper]
        yield NominalFeature("", "step", (upper, lower), origin + offsets[:, None] * normals[upper], height)


def _find_drilled_depths(
    nominal: NominalModel, adjacency: Adjacency, features: list[NominalFeature]
) -> Iterator[NominalFeature]:
    """Yield the depth of each hole with a conical bottom, from the plane at its mouth to the cone's rim."""
    holes = {feature.faces[0] for feature in features if feature.kind == "hole"}
    for index in (feature.faces[0] for feature in features if feature.kind == "surface"):
        cone = nominal.model.faces[index]
        if cone.kind != FaceKind.CONE or not cone.concave:
            continue
        rim_height = float((nominal.get_vertices(index) @ cone.axis).max())
        heights = nominal.centres @ cone.axis - rim_height
        is_mouth = (nominal.plane_normals @ cone.axis > -OPPOSITE_COSINE) & (heights > 0)
        walls = [face for face in holes & adjacency[index].keys() if heights[face] > 0]
        neighbours = {other for wall in walls for other in adjacency[wall]}
        beyond_chamfers = {other for face in neighbours for other in adjacency[face]}
        if mouths := [face for face in neighbours if is_mouth[face]] or [
            face for face in beyond_chamfers if is_mouth[face]
        ]:
            mouth = max(mouths, key=lambda face: nominal.areas[face])
            rim = cone.origin + (rim_height - cone.origin @ cone.axis) * cone.axis
            ends = np.array([rim + heights[mouth] * cone.axis, rim])
            yield NominalFeature("", "step", (mouth, index), ends, float(heights[mouth]))


def _find_pitches(nominal: NominalModel, cylinders: list[NominalFeature]) -> Iterator[NominalFeature]:
    """Pair each hole or boss with the nearest parallel ones that start from or cross the same level."""
    centres = np.array([feature.locations[0] for feature in cylinders])
    axes = np.array([nominal.model.faces[feature.faces[0]].axis for feature in cylinders])
    half_lengths = np.array([feature.half_length_mm for feature in cylinders])
    margin, pitches = 2 * RAY_OFFSET_FRACTION * nominal.size_mm, {}
    for index, cylinder in enumerate(cylinders):
        offsets = centres - centres[index]
        distances = np.linalg.norm(np.cross(offsets, axes[index]), axis=1)
        eligible = (np.abs(axes @ axes[index]) > -OPPOSITE_COSINE) & (distances > cylinder.size_mm / 2)
        eligible &= np.abs(offsets @ axes[index]) <= half_lengths + half_lengths[index] + margin
        candidates: Ints = np.flatnonzero(eligible)
        order = np.lexsort((*centres[candidates].round(2).T, distances[candidates].round(2)))
        for other in candidates[order[:PITCH_NEIGHBOUR_COUNT]].tolist():
            pitches[min(index, other), max(index, other)] = float(distances[other])
    for pair, pitch in pitches.items():
        faces = tuple(cylinders[index].faces[0] for index in pair)
        yield NominalFeature("", "pitch", faces, centres[list(pair)], pitch)


def _find_arcs(nominal: NominalModel, adjacency: Adjacency, surfaces: list[int]) -> Iterator[NominalFeature]:
    """Yield half-rounds as kind `arc`, which has a diameter, and shorter arcs and tori as kind `radius`."""
    for index in surfaces:
        face, vertices = nominal.model.faces[index], nominal.get_vertices(index)
        if face.kind == FaceKind.CYLINDER:
            extent = compute_revolved_extent(face, vertices)
            angle, radius = extent.covered_angle, face.radius
            if angle >= MIN_DIAMETER_ANGLE:
                centre = face.origin + (extent.low + extent.high) / 2 * face.axis
                half_length = (extent.high - extent.low) / 2
                yield NominalFeature("", "arc", (index,), centre[None], 2 * radius, half_length, face.concave)
                continue
        elif face.kind == FaceKind.TORUS:
            angle, radius = (
                compute_covered_angle(np.arctan2(*project_to_section(face, vertices).T)),
                face.minor_radius,
            )
        else:
            continue
        if angle >= MIN_ARC_ANGLE:
            is_fillet = (
                sum(np.cos(dihedral_angle) > SHARP_COSINE for _, dihedral_angle in adjacency[index].values())
                >= 2
            )
            centre = nominal.centres[index, None]
            yield NominalFeature("", "radius", (index,), centre, radius, is_broken_edge=bool(is_fillet))


def _find_chamfers(nominal: NominalModel, adjacency: Adjacency, faces: list[int]) -> Iterator[NominalFeature]:
    """Yield the planes and cones that cut off a right-angled outer edge. The size is the longer leg."""
    for index in faces:
        face, borders = nominal.model.faces[index], adjacency[index]
        sides = [
            other
            for other, (_, dihedral_angle) in borders.items()
            if CHAMFER_DIHEDRAL_RANGE[0] < dihedral_angle < CHAMFER_DIHEDRAL_RANGE[1]
        ]
        sides = sorted(sides, key=lambda other: -borders[other][0])[:2]
        if face.kind not in (FaceKind.PLANE, FaceKind.CONE) or len(sides) < 2:
            continue
        lengths, dihedral_angles = np.array([borders[other] for other in sides]).T
        perimeter = sum(length for length, _ in borders.values())
        if (
            abs(dihedral_angles.sum() - np.pi / 2) > RIGHT_ANGLE_TOLERANCE
            or (
                lengths.sum() < MIN_BORDER_FRACTION * perimeter
                and nominal.areas[index] > nominal.areas[sides].min() / 2
            )
            or (nominal.surface_parameters[sides, KIND] == FREE_FORM).any()
        ):
            continue
        vertices = nominal.get_vertices(index)
        legs = [
            np.abs(compute_distances_and_normals(nominal.model.faces[side], vertices)[0]).max()
            for side in sides
        ]
        # The wall between two chamfers has the same dihedral angles, but is larger than they are.
        if nominal.areas[index] < nominal.areas[sides].max():
            centre, size = nominal.centres[index, None], float(max(legs))
            yield NominalFeature("", "chamfer", (index, *sides), centre, size, is_broken_edge=True)


def _find_angles(
    nominal: NominalModel, adjacency: Adjacency, planes: list[int], transitions: set[int]
) -> Iterator[NominalFeature]:
    """Pair the planes that meet, directly or across a bend or chamfer. The size is the shorter side."""
    eligible, normals = set(planes), nominal.plane_normals
    pairs = {(face, other) for face in planes for other in eligible & adjacency[face].keys() if face < other}
    for face in transitions:
        longest = sorted(eligible & adjacency[face].keys(), key=lambda other: -adjacency[face][other][0])
        pairs.update(combinations(sorted(longest[:4]), 2))
    for pair in sorted(pairs, key=lambda pair: -nominal.areas[list(pair)].min())[: 2 * MAX_SIZE_COUNT]:
        if np.linalg.norm(np.cross(*normals[list(pair)])) > MIN_ANGLE_SINE:
            yield build_angle(nominal, pair)


def build_angle(nominal: NominalModel, pair: tuple[int, ...]) -> NominalFeature:
    """Return the unnamed angle between the `pair` of planes. The size is the shorter side."""
    normals = nominal.plane_normals
    edge = np.cross(*normals[list(pair)])
    edge /= np.linalg.norm(edge)
    side = min(np.ptp(nominal.get_vertices(face) @ np.cross(edge, normals[face])) for face in pair)
    return NominalFeature("", "angle", pair, nominal.centres[list(pair)], float(side))
