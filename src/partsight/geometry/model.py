"""A part's nominal shape: a triangle mesh, grouped into faces with analytic surfaces."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from partsight.geometry.arrays import Arrays, Floats, Ints, Points
from partsight.geometry.pmi import Pmi


class FaceKind(IntEnum):
    """The type of a face's surface. The values are stored in the catalogue."""

    PLANE = 0
    CYLINDER = 1
    CONE = 2
    SPHERE = 3
    TORUS = 4
    FREE_FORM = 5


@dataclass(frozen=True, slots=True, eq=False)
class Face:
    """The unbounded surface that a group of triangles lies on."""

    kind: FaceKind
    origin: Floats  # On the plane or the axis; the centre of a sphere or torus.
    axis: Floats  # Unit length. A plane's points out of the material; a cone widens along it.
    radius: float = 0.0  # A cone's at its origin; a torus's ring.
    minor_radius: float = 0.0  # A torus's tube.
    half_angle: float = 0.0  # A cone's, in radians.
    concave: bool = False  # The material is outside the surface, as around a hole.


@dataclass(frozen=True, eq=False)
class Model:
    """Welded triangles in millimetres, wound anticlockwise seen from outside the material.

    A bare mesh has no `faces` until they are recovered.
    """

    vertices: Points  # (n, 3) float64
    triangles: Ints  # (m, 3) int32
    faces: tuple[Face, ...] = ()
    face_of_triangle: Ints | None = None  # (m,) int32 indices in `faces`
    has_own_tolerances: bool = False  # The file has tolerances that are not in `pmi`, such as graphic ones.
    pmi: Pmi | None = None

    @property
    def corners(self) -> Floats:
        """The (m, 3, 3) corners of the triangles."""
        return self.vertices[self.triangles]

    @cached_property
    def areas(self) -> Floats:
        """The (m,) triangle areas in square millimetres."""
        return np.asarray(np.linalg.norm(self._area_vectors, axis=1))

    @cached_property
    def normals(self) -> Floats:
        """The (m, 3) outward unit normals."""
        return self._area_vectors / np.maximum(self.areas, np.finfo(float).tiny)[:, None]

    @cached_property
    def extent_mm(self) -> Floats:
        """The sorted sides of the bounding box in the model's own frame."""
        return np.sort(np.ptp(self.vertices, axis=0))

    @property
    def diagonal_mm(self) -> float:
        return float(np.linalg.norm(self.extent_mm))

    @cached_property
    def _area_vectors(self) -> Floats:
        first, second, third = self.corners.transpose(1, 0, 2)
        return np.cross(second - first, third - first) / 2

    def to_arrays(self) -> Arrays:
        """Return the arrays that the catalogue stores."""
        rows = [
            (
                face.kind,
                *face.origin,
                *face.axis,
                face.radius,
                face.minor_radius,
                face.half_angle,
                face.concave,
            )
            for face in self.faces
        ]
        labels = {} if self.face_of_triangle is None else {"face_of_triangle": self.face_of_triangle}
        return {
            "vertices": self.vertices,
            "triangles": self.triangles,
            "faces": np.array(rows, dtype=float),
            "has_own_tolerances": np.array(self.has_own_tolerances),
            **labels,
            **(self.pmi.to_arrays() if self.pmi else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Model:
        """Decode the output of `to_arrays`."""
        faces = tuple(
            Face(FaceKind(int(row[0])), row[1:4], row[4:7], *row[7:10].tolist(), concave=bool(row[10]))  # type: ignore[misc]
            for row in arrays["faces"]
        )
        labels, tolerances = arrays.get("face_of_triangle"), bool(arrays["has_own_tolerances"])
        return cls(
            arrays["vertices"], arrays["triangles"], faces, labels, tolerances, Pmi.from_arrays(arrays)
        )
