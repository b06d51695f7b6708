"""The one type for a requirement on a part, from PMI, a limits file or the general tolerance.

Lengths are millimetres, angles are degrees, and locations are in the CAD frame.
"""

from dataclasses import dataclass
from typing import Literal, get_args

type FaceSet = tuple[int, ...]  # Sorted indices into the canonical faces, `NominalModel.model.faces`.
type Vector = tuple[float, ...]  # Three coordinates.

GeometricType = Literal[
    "position",
    "surface_profile",
    "line_profile",
    "flatness",
    "straightness",
    "roundness",
    "cylindricity",
    "perpendicularity",
    "parallelism",
    "angularity",
    "concentricity",
    "symmetry",
    "circular_runout",
    "total_runout",
]
# `distance` is also a width, thickness or depth. `offset` and `profile` are signed deviations from the model.
DimensionType = Literal["diameter", "radius", "distance", "angle", "chamfer", "offset", "profile"]
Source = Literal["step", "limits", "general"]
Modifier = Literal["M", "L"]  # Maximum or least material. None is regardless of feature size.
ZoneShape = Literal["width", "cylindrical", "spherical"]

GEOMETRIC_TYPES: tuple[GeometricType, ...] = get_args(GeometricType)
SYMBOLS: dict[str, str] = dict(zip(GEOMETRIC_TYPES, "⌖⌓⌒⏥⏤○⌭⟂∥∠◎⌯↗⌰", strict=True))
MODIFIER_SYMBOLS = {"M": "Ⓜ", "L": "Ⓛ", None: ""}
ZONE_PREFIXES = {"cylindrical": "⌀", "spherical": "S⌀", "width": "", None: ""}


@dataclass(frozen=True, slots=True)
class DatumTarget:
    """The region of a surface that a datum simulator touches: a point, a line or an area."""

    location_mm: Vector  # The centre of the region, on the model's surface.
    diameter_mm: float = 0.0  # Of a circular area; 0 for a point, a line or a rectangle.
    length_mm: float = 0.0  # Of a line or a rectangle, along `direction`.
    width_mm: float = 0.0  # Of a rectangle.
    direction: Vector | None = None  # Unit vector along `length_mm`.


@dataclass(frozen=True, slots=True)
class Datum:
    """A lettered datum feature: whole faces or, if there are `targets`, only those regions."""

    label: str
    faces: FaceSet = ()  # Several for coplanar faces, the two sides of a width, or a pattern of holes.
    targets: tuple[DatumTarget, ...] = ()


@dataclass(frozen=True, slots=True)
class DatumReference:
    """One compartment of a feature control frame. Several `datums` form a common datum, such as A-B."""

    datums: tuple[Datum, ...]
    modifier: Modifier | None = None

    @property
    def label(self) -> str:
        return "-".join(datum.label for datum in self.datums)


@dataclass(frozen=True, slots=True)
class Zone:
    """The tolerance zone of a geometric tolerance."""

    size_mm: float  # Its width or diameter. Zero is valid with a material modifier.
    shape: ZoneShape | None = None  # None follows the feature: cylindrical for an axis, else a width.
    outside_mm: float | None = None  # Of an unequal profile zone: the part that adds material (ASME's Ⓤ).
    projected_mm: float | None = None  # The length of a projected zone, outside the feature.
    unit_length_mm: float | None = None  # The zone applies to each length, or square area, of this size.
    max_size_mm: float | None = None  # Bounds the size plus the bonus.
    direction: Vector | None = None  # Of a width on an axis; the section normal of a line profile.
    is_tangent_plane: bool = False  # The zone applies to the contacting plane instead of the surface.
    is_common: bool = False  # The features of a form or orientation tolerance share one zone (ISO's CZ).


@dataclass(frozen=True, slots=True)
class SizeLimits:
    """The limits of a dimension, as values. An angle's are in degrees."""

    nominal: float
    lower: float
    upper: float
    fit: str | None = None  # The ISO 286 class that gave the limits, such as "H7".
    has_envelope: bool = False  # The mating size is limited too (ISO's Ⓔ, ASME's rule 1).
    is_average: bool = False  # Only the least-squares size is limited, not each local size (AVG, ISO's GG).


@dataclass(frozen=True, slots=True)
class Characteristic:
    """One tolerance or toleranced dimension. A geometric type has a `zone`, and a dimension `limits`.

    `features` is one face set for a geometric tolerance or a size; the evaluator splits a pattern into its
    holes, widths and spheres. It is two face sets for a distance or an angle between two features, or for a
    tolerance on the median plane of two, and empty for a profile that applies all over.
    """

    type: GeometricType | DimensionType
    features: tuple[FaceSet, ...]
    zone: Zone | None = None
    limits: SizeLimits | None = None
    datums: tuple[DatumReference, ...] = ()  # Primary first.
    modifier: Modifier | None = None
    number: int | None = None  # The balloon number; None until one is assigned.
    source: Source = "limits"
    is_lower_segment: bool = False  # Of a composite frame: its datums constrain rotation only.
    # It is gauged together with the others that have the same datums. None follows the model's standard.
    is_simultaneous: bool | None = None
    label: str = ""  # Its name in the source file, for messages.
    unevaluated_reason: str | None = None  # A clause, such as "it applies to no face". It prevents a pass.

    @property
    def faces(self) -> FaceSet:
        """The faces of all its features."""
        return tuple(sorted({face for feature in self.features for face in feature}))

    @property
    def datum_labels(self) -> tuple[str, ...]:
        return tuple(reference.label for reference in self.datums)

    def format_callout(self) -> str:
        """Return the requirement as on a drawing, with `|` between the compartments of a control frame."""
        if zone := self.zone:
            compartment = f"{ZONE_PREFIXES[zone.shape]}{zone.size_mm:.4g}{MODIFIER_SYMBOLS[self.modifier]}"
            for template, value in (
                (" Ⓤ{:.4g}", zone.outside_mm),
                (" Ⓟ{:.4g}", zone.projected_mm),
                ("/{:.4g}", zone.unit_length_mm),
                (" {:.4g} MAX", zone.max_size_mm),
            ):
                compartment += "" if value is None else template.format(value)
            datums = [reference.label + MODIFIER_SYMBOLS[reference.modifier] for reference in self.datums]
            return "|".join(
                [
                    SYMBOLS[self.type],
                    compartment + "Ⓣ" * zone.is_tangent_plane + " CZ" * zone.is_common,
                    *datums,
                ]
            )
        if (limits := self.limits) is None:
            return self.type
        prefix, unit = {"diameter": "⌀", "radius": "R"}.get(self.type, ""), "°" * (self.type == "angle")
        low, high = (round(limit - limits.nominal, 4) + 0.0 for limit in (limits.lower, limits.upper))
        deviations = f"±{high:g}" if low == -high else f"{high:+g}/{low:+g}"
        size = f"{prefix}{round(limits.nominal, 4):g}{unit}"
        modifiers = " Ⓔ" * limits.has_envelope + " AVG" * limits.is_average
        return f"{size} {limits.fit or deviations + unit}{modifiers}"


@dataclass(frozen=True, slots=True)
class Drawing:
    """The datums and characteristics that one source states for a part."""

    datums: tuple[Datum, ...] = ()
    characteristics: tuple[Characteristic, ...] = ()
