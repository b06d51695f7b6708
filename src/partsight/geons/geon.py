"""Geons and their connections (Léonard et al.), extended with size, position and direction."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from partsight._json import JsonKey, JsonRecord

Material = Literal["solid", "hole"]
Axis = Literal["straight", "curved"]
Edge = Literal["straight", "curved", "hybrid"]
Symmetry = Literal["asymmetric", "symmetric"]
Sweep = Literal["tapering", "constant", "bulging"]
ConnectionKind = Literal["colinear", "angular", "parallel", "crossed", "included"]
type Triple = tuple[float, float, float]

MATERIALS: tuple[Material, ...] = ("solid", "hole")
AXES: tuple[Axis, ...] = ("straight", "curved")
EDGES: tuple[Edge, ...] = ("straight", "curved", "hybrid")
SYMMETRIES: tuple[Symmetry, ...] = ("asymmetric", "symmetric")
SWEEPS: tuple[Sweep, ...] = ("tapering", "constant", "bulging")
CONNECTION_KINDS: tuple[ConnectionKind, ...] = ("colinear", "angular", "parallel", "crossed", "included")
GEON_COUNT = 72  # 2 materials x 2 axes x 3 edges x 2 symmetries x 3 sweeps.
# The default of a size, position or direction that was not observed.
UNKNOWN_TRIPLE: Triple = (math.nan, math.nan, math.nan)


def encode_geon_number(material: Material, axis: Axis, edge: Edge, symmetry: Symmetry, sweep: Sweep) -> int:
    """Return the paper's number (1 to 72) for five attributes: a box is 5, a cylinder 11, a round hole 47."""
    return (
        1
        + 36 * MATERIALS.index(material)
        + 18 * AXES.index(axis)
        + 6 * EDGES.index(edge)
        + 3 * SYMMETRIES.index(symmetry)
        + SWEEPS.index(sweep)
    )


@dataclass(frozen=True, slots=True)
class Geon(JsonRecord):
    """A volumetric primitive: a cross-section swept along an axis. Unobserved values are NaN or None."""

    number: int
    size_mm: Triple = UNKNOWN_TRIPLE  # Length along the axis, then the section's longer and shorter side.
    position_mm: Triple = UNKNOWN_TRIPLE  # The centre of the bounding box.
    direction: Triple = UNKNOWN_TRIPLE  # Unit vector along the axis, with arbitrary sign.
    connection_count: int | None = None

    @property
    def material(self) -> Material:
        """Whether the geon is a solid or a hole."""
        return MATERIALS[(self.number - 1) // 36]

    @property
    def axis(self) -> Axis:
        """Whether the sweep axis is straight or curved."""
        return AXES[(self.number - 1) // 18 % 2]

    @property
    def edge(self) -> Edge:
        """Whether the cross-section's edges are straight, curved or both."""
        return EDGES[(self.number - 1) // 6 % 3]

    @property
    def symmetry(self) -> Symmetry:
        """Whether the cross-section has rotational symmetry."""
        return SYMMETRIES[(self.number - 1) // 3 % 2]

    @property
    def sweep(self) -> Sweep:
        """How the cross-section's area changes along the axis."""
        return SWEEPS[(self.number - 1) % 3]

    json_keys = (
        *("number", "material", "axis", "edge", "symmetry", "sweep"),
        *(
            JsonKey(name, digits=4, json_type=list[float | None])
            for name in ("size_mm", "position_mm", "direction")
        ),
        "connection_count",
    )


@dataclass(frozen=True, slots=True)
class GeonConnection(JsonRecord):
    """The relation between the geons at indices `a` and `b`. For "included", `b` lies inside `a`."""

    a: int
    b: int
    kind: ConnectionKind

    json_keys = ("a", "b", "kind")


@dataclass(frozen=True, slots=True)
class Decomposition(JsonRecord):
    """The geons of a model, a scan or a photographed part, largest first, and their connections."""

    geons: tuple[Geon, ...]
    connections: tuple[GeonConnection, ...] = ()
    extent_mm: Triple | None = None  # The sorted side lengths of a CAD model's bounding box.

    json_keys = ("extent_mm", "geons", "connections")  # Catalogues store these too.

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Decomposition:
        """Parse the `stored` record that `as_dict` wrote."""

        def parse_triple(values: list[float | None]) -> Triple:
            """Convert three JSON `values` to floats, with NaN in place of None."""
            x, y, z = (math.nan if value is None else value for value in values)
            return x, y, z

        geons = tuple(
            Geon(
                geon["number"],
                parse_triple(geon["size_mm"]),
                parse_triple(geon["position_mm"]),
                parse_triple(geon["direction"]),
                geon["connection_count"],
            )
            for geon in stored["geons"]
        )
        connections = tuple(GeonConnection(**connection) for connection in stored["connections"])
        return cls(geons, connections, stored["extent_mm"] and parse_triple(stored["extent_mm"]))
