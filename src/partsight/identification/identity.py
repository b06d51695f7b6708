"""The result of identifying one object, from any kind of evidence."""

from dataclasses import dataclass, field
from typing import Literal

from partsight._json import JsonKey, JsonRecord
from partsight.geometry.arrays import Floats, Ints, Pose

IdentityStatus = Literal["identified", "ambiguous", "unknown"]
EvidenceSource = Literal["mark", "worn-mark", "shape"]


@dataclass(frozen=True, slots=True)
class PartCandidate(JsonRecord):
    """A part name and the probability that the object is that part."""

    part: str
    probability: float

    json_keys = ("part", "probability")


@dataclass(frozen=True, slots=True, eq=False)
class Identity(JsonRecord):
    """One identified object. One minus the sum of the candidates' probabilities is "none of these"."""

    status: IdentityStatus
    part: str | None  # None unless identified.
    by: EvidenceSource
    candidates: tuple[PartCandidate, ...] = ()  # Best first.
    payload: str | None = None  # The mark's text, if decoded or matched to a registered payload.
    serial: str | None = None
    box: tuple[int, int, int, int] | None = None  # x0, y0, x1, y1 in a photo.
    notes: tuple[str, ...] = ()  # Sentences on ambiguity, wrong units or a wrong label.
    siblings: tuple[str, ...] = ()  # Parts similar to the best candidate, such as its mirror image.
    # The mark names a part outside `among`, so the shape must not name one inside.
    is_outside_batch: bool = False
    missing_features: str | None = None  # The note on features of the best candidate that the object lacks.
    may_be_variant: bool = False  # Ambiguous only because the scan deviates locally from the best candidate.
    in_clear_view: bool = False  # Entirely inside an uncluttered photo, so a poor fit refutes a part.
    outline: Floats | None = field(default=None, repr=False)  # (n, 2) pixels of the matched model.
    # The (n, 2) pixel contours of the object's mask. A point is on it if an odd number enclose the point.
    contours: tuple[Floats, ...] = field(default=(), repr=False)
    pose: Pose | None = field(default=None, repr=False)  # Scan to the best candidate's CAD.
    visible_fraction: float | None = None  # In a pile: of what the sensor would see of the part alone.
    point_indices: Ints | None = field(default=None, repr=False)  # The object's points in the scan.
    entry_id: str | None = field(default=None, repr=False)  # Its entry in the history.

    json_keys = (
        "status",
        "part",
        "by",
        "payload",
        "serial",
        "box",
        "candidates",
        "notes",
        "siblings",
        JsonKey(
            "pose",
            include_if=lambda identity: identity.point_indices is not None,
            description="4 x 4, from the scan in millimetres to the first candidate's CAD.",
        ),
        JsonKey("visible_fraction", digits=3, include_if=lambda identity: identity.visible_fraction),
    )

    @property
    def point_count(self) -> int:
        """The number of the object's points in a scan; 0 in a photo."""
        return 0 if self.point_indices is None else len(self.point_indices)
