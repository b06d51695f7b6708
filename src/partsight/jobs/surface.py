"""The public `Surface`, which can also be read from a file."""

from partsight.files.cad.loader import load_model
from partsight.files.input_file import PathLike
from partsight.geometry.bvh import surface


class Surface(surface.Surface):
    """A triangle mesh for distance queries. It may be unwelded, open or inverted."""

    @classmethod
    def load(cls, path: PathLike, units: str | None = None) -> Surface:
        """Load the CAD file `path` in millimetres. `units` applies to formats that carry no unit."""
        model = load_model(path, units)
        return cls(model.vertices, model.triangles)
