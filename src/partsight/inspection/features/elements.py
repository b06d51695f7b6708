"""The division of a tolerance's faces into geometric elements: axes, widths, spheres and single surfaces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from partsight.geometry.arrays import Floats
from partsight.geometry.model import FaceKind
from partsight.inspection.features.nominal import OPPOSITE_COSINE, RAY_OFFSET_FRACTION, NominalModel

ElementKind = Literal["cylinder", "cone", "width", "sphere", "plane", "surface"]
AXIS_KINDS = ("cylinder", "cone")
SIZE_KINDS = ("cylinder", "width", "sphere")  # Features of size.


@dataclass(frozen=True, slots=True, eq=False)
class Element:
    """The nominal geometry of one hole, pin, slot, tab, ball or face."""

    kind: ElementKind
    faces: tuple[int, ...]
    centre: Floats  # On the axis, the median plane or the plane.
    axis: Floats  # Along the axis, or normal to the plane.
    size_mm: float = 0.0  # A diameter or a width.
    half_length_mm: float = 0.0  # Along an axis.
    is_internal: bool = False  # Excess material makes it smaller.


def split_elements(nominal: NominalModel, faces: Sequence[int], *, pair_planes: bool) -> list[Element]:
    """Return the elements that `faces` form. With `pair_planes`, opposed planes form widths."""
    singles = [build_element(nominal, (face,)) for face in faces]
    groups: list[list[Element]] = []
    for single in (single for single in singles if single.kind in (*AXIS_KINDS, "sphere")):
        group = next((group for group in groups if _is_same_surface(nominal, group[0], single)), None)
        if group is None:
            groups.append([single])
        else:
            group.append(single)
    elements = [build_element(nominal, tuple(single.faces[0] for single in group)) for group in groups]
    widths = _pair_planes(nominal, [single for single in singles if single.kind == "plane" and pair_planes])
    used = {face for element in (*elements, *widths) for face in element.faces}
    return elements + widths + [single for single in singles if single.faces[0] not in used]


def build_element(nominal: NominalModel, faces: tuple[int, ...]) -> Element:
    """Return the element of `faces`, which lie on one surface."""
    face = nominal.model.faces[faces[0]]
    if face.kind in (FaceKind.CYLINDER, FaceKind.CONE):
        heights = (np.vstack([nominal.get_vertices(index) for index in faces]) - face.origin) @ face.axis
        middle = float(heights.max() + heights.min()) / 2
        return Element(
            "cone" if face.kind == FaceKind.CONE else "cylinder",
            faces,
            face.origin + middle * face.axis,
            face.axis,
            2 * (face.radius + middle * math.tan(face.half_angle)),
            float(np.ptp(heights)) / 2,
            face.concave,
        )
    if face.kind == FaceKind.SPHERE:
        return Element("sphere", faces, face.origin, face.axis, 2 * face.radius, is_internal=face.concave)
    centre = np.average(nominal.centres[list(faces)], axis=0, weights=nominal.areas[list(faces)] + 1e-30)
    return Element("plane" if face.kind == FaceKind.PLANE else "surface", faces, centre, face.axis)


def is_coaxial(nominal: NominalModel, first: Element, second: Element) -> bool:
    """Return whether the axes of `first` and `second` lie on one line."""
    distance = np.linalg.norm(np.cross(second.centre - first.centre, first.axis))
    return bool(abs(first.axis @ second.axis) > -OPPOSITE_COSINE and distance < get_margin_mm(nominal))


def get_margin_mm(nominal: NominalModel) -> float:
    """Return the distance below which two locations on `nominal` are the same."""
    return 2 * RAY_OFFSET_FRACTION * nominal.size_mm


def _is_same_surface(nominal: NominalModel, first: Element, second: Element) -> bool:
    """Return whether two round elements are parts of one feature, such as a bore that a slot divides."""
    margin, distance = get_margin_mm(nominal), np.linalg.norm(second.centre - first.centre)
    return bool(
        (first.kind, first.is_internal) == (second.kind, second.is_internal)
        and abs(first.size_mm - second.size_mm) < margin
        and distance < first.half_length_mm + second.half_length_mm + margin
        and (first.kind == "sphere" or is_coaxial(nominal, first, second))
    )


def _pair_planes(nominal: NominalModel, planes: list[Element]) -> list[Element]:
    """Return the widths among `planes`: all slots or all tabs, whichever uses more of them."""
    opposed = [pair for pair in combinations(planes, 2) if pair[0].axis @ pair[1].axis < OPPOSITE_COSINE]
    opposed.sort(key=lambda pair: float(np.linalg.norm(pair[0].centre - pair[1].centre)))
    widths: dict[bool, list[Element]] = {True: [], False: []}
    for first, second in opposed:
        width = _build_width(first, second)
        chosen = widths[width.is_internal]
        if width.size_mm > get_margin_mm(nominal) and not any({*width.faces} & {*w.faces} for w in chosen):
            chosen.append(width)
    return max(widths.values(), key=lambda chosen: (len(chosen), -sum(width.size_mm for width in chosen)))


def _build_width(first: Element, second: Element) -> Element:
    """Return the width between two opposed planes."""
    separation = float((second.centre - first.centre) @ first.axis)
    centre = (first.centre + second.centre) / 2
    return Element(
        "width", first.faces + second.faces, centre, first.axis, abs(separation), 0.0, separation > 0
    )
