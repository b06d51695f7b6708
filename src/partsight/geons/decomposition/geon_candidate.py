"""A geon during decomposition: its number, its oriented bounding box and the faces assigned to it."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geons.geon import Geon, Triple


@dataclass(frozen=True, slots=True, eq=False)
class GeonBox:
    """An oriented bounding box whose first direction is a geon's sweep axis. Lengths are in mm."""

    centre: Floats
    basis: Floats  # (3, 3) rows: the axis, then the section's longer and shorter direction.
    sides: Floats  # (3,) side lengths along the rows of `basis`.

    @classmethod
    def from_points(cls, points: Points, basis: Floats) -> GeonBox:
        """Return the smallest box that contains (n, 3) `points` and is aligned with the rows of `basis`."""
        local_points = basis @ points.T
        low, high = local_points.min(axis=1), local_points.max(axis=1)
        return cls((low + high) / 2 @ basis, basis, high - low)

    @property
    def axis(self) -> Floats:
        """The (3,) unit vector along the sweep axis."""
        return np.asarray(self.basis[0])

    def extend_axially(self, axial_offsets: Floats) -> GeonBox:
        """Return the box lengthened to contain `axial_offsets`, in mm along the axis from its centre."""
        low, high = min(axial_offsets.min(), -self.sides[0] / 2), max(axial_offsets.max(), self.sides[0] / 2)
        return GeonBox(
            self.centre + self.axis * (low + high) / 2, self.basis, np.array([high - low, *self.sides[1:]])
        )

    def compute_signed_distances(self, points: Points) -> Floats:
        """Return the largest signed distance in mm from each of (n, 3) `points` to the box's six planes.

        The (n,) distances are negative inside the box.
        """
        local_offsets = np.abs(self.basis @ (points - self.centre).T)
        return np.asarray((local_offsets - self.sides[:, None] / 2).max(axis=0))


@dataclass(frozen=True, slots=True, eq=False)
class GeonCandidate:
    """A detected geon, with the indices of the faces that belong to it."""

    number: int
    box: GeonBox
    faces: Ints
    # For a curved axis: arc length and section sides, which `box` does not give.
    curved_size_mm: Triple | None = None

    @property
    def geon(self) -> Geon:
        """The public geon, without its connection count."""
        sides = self.curved_size_mm or _convert_to_triple(self.box.sides)
        return Geon(
            self.number, sides, _convert_to_triple(self.box.centre), _convert_to_triple(self.box.axis)
        )

    @property
    def is_hole(self) -> bool:
        """Whether the geon is removed material."""
        return Geon(self.number).material == "hole"

    @property
    def box_volume_mm3(self) -> float:
        """The product of the three sizes, by which geons are sorted."""
        length, width, depth = self.curved_size_mm or self.box.sides.tolist()
        return float(length * width * depth)


def _convert_to_triple(values: Floats) -> Triple:
    """Convert (3,) `values` to a tuple of Python floats."""
    x, y, z = values.tolist()
    return x, y, z
