"""The stored file of a taught part: a PLY mesh whose unreferenced vertices are the measured points."""

import numpy as np

from partsight.files.cad.mesh_formats import read_mesh
from partsight.files.input_file import InputFile
from partsight.files.ply import read_ply_header
from partsight.geometry.mesh.reconstruction import Reconstruction
from partsight.geometry.model import Model

_MARKER = "taught from a scan by partsight"


def encode_taught_mesh(reconstruction: Reconstruction) -> bytes:
    """Return `reconstruction` as a binary PLY file, in millimetres."""
    model = reconstruction.model
    vertices = np.vstack([model.vertices, reconstruction.measured_points]).astype("<f4")
    faces = np.zeros(len(model.triangles), [("count", "u1"), ("indices", "<i4", 3)])
    faces["count"], faces["indices"] = 3, model.triangles
    header = (
        f"ply\nformat binary_little_endian 1.0\ncomment {_MARKER}\nelement vertex {len(vertices)}\n"
        "property float x\nproperty float y\nproperty float z\n"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    return header.encode() + vertices.tobytes() + faces.tobytes()


def read_taught_mesh(source: InputFile) -> Reconstruction | None:
    """Return the reconstruction in the PLY file `source`, or None if it is any other mesh."""
    if not any(_MARKER in comment for comment in read_ply_header(source).comments):
        return None
    vertices, triangles = read_mesh(source)
    vertex_count = triangles.max() + 1
    return Reconstruction(Model(vertices[:vertex_count], triangles), vertices[vertex_count:])
