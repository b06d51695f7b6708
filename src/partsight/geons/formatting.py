"""Geons and connections as text, in engineering terms."""

import math

from partsight.geons.geon import Decomposition, Edge, Geon

MIN_ROUND_ASPECT = 0.98  # Thickness over width of a circle, allowing for tessellation.
HEXAGON_ASPECT = math.sqrt(3) / 2  # Width across flats over width across corners.
HEXAGON_ASPECT_TOLERANCE = 0.004  # Tight, so that few rectangles match by coincidence.
MAX_PLATE_ASPECT = 0.25  # Length over section side. It only selects the noun in the text.
MIN_BAR_ASPECT = 3.0  # Length over width. It only selects the noun in the text.
_EDGE_ADJECTIVES: dict[Edge, str] = {
    "straight": "straight-edged",
    "curved": "curved-edged",
    "hybrid": "part-round",
}
_CONNECTION_PHRASES = {
    "colinear": "is colinear with",
    "parallel": "is parallel to",
    "angular": "is at an angle to",
    "crossed": "crosses",
    "included": "includes",
}


def format_decomposition(decomposition: Decomposition) -> list[str]:
    """Return a line for each geon of `decomposition`, indexed from 0, then lines for its connections."""
    lines = [f"{index}: {format_geon(geon)}" for index, geon in enumerate(decomposition.geons)]
    targets: dict[tuple[int, str], list[str]] = {}
    for connection in decomposition.connections:
        targets.setdefault((connection.a, connection.kind), []).append(str(connection.b))
    return lines + [
        f"{a} {_CONNECTION_PHRASES[kind]} {', '.join(indices)}" for (a, kind), indices in targets.items()
    ]


def format_geon(geon: Geon) -> str:
    """Return the name and known sizes of `geon`: "cylinder (geon 11), diameter 20 mm, length 2 mm"."""
    length, width, thickness = geon.size_mm
    phrases = [f"{format_geon_name(geon)} (geon {geon.number})"]
    if not math.isnan(width):
        if _is_round(geon):
            phrases.append(f"diameter {width:.4g} mm")
        elif _is_hexagonal(geon):
            phrases.append(f"{thickness:.4g} mm across flats")
        else:
            phrases.append(
                f"width {width:.4g} mm" if math.isnan(thickness) else f"{width:.4g} x {thickness:.4g} mm"
            )
    if not math.isnan(length):
        phrases.append(f"{_get_length_label(geon)} {length:.4g} mm")
    return ", ".join(phrases)


def format_geon_name(geon: Geon) -> str:
    """Return the common name of `geon`, such as "plate", or else a phrase made of its attributes."""
    if geon.axis == "straight" and (
        name := _get_hole_name(geon) if geon.material == "hole" else _get_solid_name(geon)
    ):
        return name
    adjectives = [
        "bent" if geon.axis == "curved" else "",
        "" if geon.sweep == "constant" else geon.sweep,
        "asymmetric" if geon.symmetry == "asymmetric" else "",
        "round" if _is_round(geon) else _EDGE_ADJECTIVES[geon.edge],
        "hole" if geon.material == "hole" else "bar" if geon.axis == "curved" else "solid",
    ]
    return " ".join(filter(None, adjectives))


def _get_solid_name(geon: Geon) -> str | None:
    """Return the common name of a solid `geon` with a straight axis, or None if it has none."""
    length, width, thickness = geon.size_mm
    if _is_round(geon):
        return {
            "tapering": "cone",
            "constant": "cylinder",
            "bulging": "ball" if length < 1.1 * width else None,
        }[geon.sweep]
    if _is_hexagonal(geon):
        return "hexagonal prism"
    if (geon.edge, geon.symmetry, geon.sweep) == ("straight", "symmetric", "constant"):
        return (
            "plate"
            if length < MAX_PLATE_ASPECT * thickness
            else "bar"
            if length > MIN_BAR_ASPECT * width
            else "box"
        )
    return None


def _get_hole_name(geon: Geon) -> str | None:
    """Return the common name of a hole `geon` with a straight axis, or None if it has none."""
    if _is_round(geon):
        return {"tapering": "conical hole", "constant": "round hole", "bulging": None}[geon.sweep]
    if _is_hexagonal(geon):
        return "hexagonal hole"
    return "slot" if (geon.edge, geon.symmetry, geon.sweep) == ("hybrid", "symmetric", "constant") else None


def _get_length_label(geon: Geon) -> str:
    """Return "depth", "thickness" or "length" as the label for the axial size of `geon`."""
    if geon.material == "hole" and geon.axis == "straight":
        return "depth"
    return "thickness" if geon.size_mm[0] < MAX_PLATE_ASPECT * geon.size_mm[1] else "length"


def _is_round(geon: Geon) -> bool:
    """Return whether the section of `geon` is a circle; unknown sizes do not contradict it."""
    _, width, thickness = geon.size_mm
    return geon.edge == "curved" and geon.symmetry == "symmetric" and not thickness < MIN_ROUND_ASPECT * width


def _is_hexagonal(geon: Geon) -> bool:
    """Return whether `geon` is a prism with a hexagon's aspect ratio; its number of sides is not stored."""
    _, width, thickness = geon.size_mm
    is_prism = (geon.edge, geon.symmetry, geon.sweep) == ("straight", "symmetric", "constant")
    return is_prism and abs(thickness - HEXAGON_ASPECT * width) < HEXAGON_ASPECT_TOLERANCE * width
