"""The images and 3D scenes with which the page shows results and parts."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from partsight.files.images.loader import load_rgb_image
from partsight.files.images.png_writer import encode_png
from partsight.files.input_file import InputFile
from partsight.geometry.model import Model
from partsight.geons.formatting import format_geon
from partsight.geons.rendering import build_geon_mesh, make_geon_colours
from partsight.imaging.render import Camera, render_shaded_image
from partsight.inspection.result import Inspection
from partsight.jobs.mark_reading import read_file
from partsight.jobs.services import CatalogueServices
from partsight.reports.viewer_scene import (
    DEFAULT_VIEW_DIRECTION,
    build_inspection_scene,
    build_model_scene,
    encode_array,
)

MAX_PREVIEW_SIDE_PX = 1600  # Exceeds the width of the page's viewport on a full HD screen.
PREVIEW_JPEG_QUALITY = 88  # For display only: marks are read from the original.
THUMBNAIL_SIZE_PX = (320, 240)  # Width and height, at the 4:3 aspect ratio of the page's tiles.


def build_photo_preview(photo: InputFile) -> dict[str, Any]:
    """Return `photo` as a JPEG data URL, with its size in pixels and its marks.

    It is re-encoded because browsers show no TIFF and may apply another EXIF orientation.
    """
    rgb = load_rgb_image(photo.data, photo.name)
    preview, buffer = Image.fromarray(rgb), io.BytesIO()
    preview.thumbnail((MAX_PREVIEW_SIDE_PX, MAX_PREVIEW_SIDE_PX))
    preview.save(buffer, "JPEG", quality=PREVIEW_JPEG_QUALITY)
    reading = read_file(rgb).as_dict()
    return {
        "picture": encode_data_url("image/jpeg", buffer.getvalue()),
        "size": [rgb.shape[1], rgb.shape[0]],
        "marks": reading["marks"],
        "unread": reading["unread"],
    }


def build_inspection_preview(inspection: Inspection) -> dict[str, Any]:
    """Return the 3D scene of `inspection`."""
    return {"scene": build_inspection_scene(inspection)}


def encode_data_url(media_type: str, content: bytes) -> str:
    """Return `content`, which is of `media_type`, as a data URL."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def render_part_thumbnail(services: CatalogueServices, name: str) -> bytes:
    """Return a shaded PNG thumbnail of the part `name`."""
    return render_model_thumbnail(services.load_model(name))


def render_model_thumbnail(model: Model) -> bytes:
    """Return a shaded PNG thumbnail of `model`."""
    return encode_png(
        render_shaded_image(
            model.vertices, model.triangles, Camera.from_vertices(model.vertices, THUMBNAIL_SIZE_PX)
        )
    )


def build_part_preview(services: CatalogueServices, name: str) -> dict[str, Any]:
    """Return the JSON of the part `name`, with a `scene` whose features are its coloured geons."""
    part = services.get_part(name)
    geons = services.get_snapshot().get_geons(part.name).geons
    model = services.load_model(part.name)
    mesh, triangle_geon_indices = build_geon_mesh(model)
    colours = make_geon_colours(max(len(geons), int(np.max(triangle_geon_indices)) + 1))
    features = [
        {
            "name": format_geon(geon),
            "status": "geon",
            "centre": geon.position_mm,
            "faces": [geon_index],
            "towards": DEFAULT_VIEW_DIRECTION.tolist(),
            "colour": "#" + colours[geon_index].tobytes().hex(),
        }
        for geon_index, geon in enumerate(geons)
    ]
    triangle_attributes = {
        "triangleFaces": encode_array(triangle_geon_indices, "<u4"),
        "triangleColours": encode_array(colours[triangle_geon_indices], "u1"),
    }
    scene = _build_scene_with_edges(mesh, model) | triangle_attributes | {"features": features}
    return {**part.as_dict(), "scene": scene}


def _build_scene_with_edges(mesh: Model, model: Model) -> dict[str, Any]:
    """Return the scene of `mesh` with the edges of `model`, since `mesh` has no shared edges."""
    # The edges index the vertices of `model`, so those go first.
    combined = Model(np.vstack([model.vertices, mesh.vertices]), mesh.triangles + len(model.vertices))
    return build_model_scene(combined) | {"edges": build_model_scene(model)["edges"]}
