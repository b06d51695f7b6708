"""Validation of glTF and GLB files, and expansion of the sparse accessors that trimesh ignores."""

import base64
import json
import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partsight.errors import InputError
from partsight.files.byte_order_mark import strip_byte_order_mark
from partsight.files.cad.assembly import check_nesting, check_triangle_count
from partsight.files.input_file import InputFile

GLTF_SUFFIXES = frozenset({".gltf", ".glb"})

_GLB_JSON_OFFSET, _GLB_CHUNK_HEADER_BYTES = 20, 8
_COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC3": 3}
# These change only the appearance, or the number type of the positions.
_SUPPORTED_EXTENSION = re.compile(r"material|texture|light|technique|KHR_mesh_quantization|KHR_xmp")
_DRACO, _INSTANCING = "KHR_draco_mesh_compression", "EXT_mesh_gpu_instancing"


def normalise_gltf(source: InputFile) -> tuple[bytes, str]:
    """Return bytes that trimesh loads completely, and their file type, or raise `InputError`."""
    is_binary = source.suffix == ".glb"
    data = source.data if is_binary else strip_byte_order_mark(source.data)
    json_end = _GLB_JSON_OFFSET + struct.unpack_from("<I", data, 12)[0] if is_binary else len(data)
    header = json.loads(data[_GLB_JSON_OFFSET if is_binary else 0 : json_end])
    primitives = [primitive for mesh in header.get("meshes", ()) for primitive in mesh["primitives"]]
    _check_extensions(header, primitives, source.name)
    for buffer in header.get("buffers", ()):
        if not buffer.get("uri", "data:").startswith("data:"):
            raise InputError(
                f"{source.name} stores its geometry in {buffer['uri']}, which is not a .bin file beside it; "
                "export it as one GLB file."
            )
    children = {index: node.get("children", ()) for index, node in enumerate(header.get("nodes", ()))}
    check_nesting(children, source.name)

    geometry_indices = {i for p in primitives for i in (p["attributes"].get("POSITION"), p.get("indices"))}
    accessors = [header["accessors"][index] for index in geometry_indices - {None}]
    sparse_accessors = [accessor for accessor in accessors if "sparse" in accessor]
    if not sparse_accessors:
        return data, source.suffix[1:]
    check_triangle_count(sum(accessor["count"] for accessor in sparse_accessors) // 3, source.name)
    binary_chunk = data[json_end + _GLB_CHUNK_HEADER_BYTES :]
    buffers = [
        base64.b64decode(buffer["uri"].partition(",")[2]) if "uri" in buffer else binary_chunk
        for buffer in header["buffers"]
    ]
    for accessor in sparse_accessors:
        _expand_sparse_accessor(accessor, header["bufferViews"], buffers)
    header["buffers"] = [{"byteLength": len(buffer), "uri": encode_data_uri(buffer)} for buffer in buffers]
    return json.dumps(header).encode(), "gltf"


def encode_data_uri(data: bytes) -> str:
    return f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"


def _check_extensions(header: dict[str, Any], primitives: list[dict[str, Any]], name: str) -> None:
    """Raise `InputError` if the geometry of the file `name` depends on an unsupported extension."""
    required = list(header.get("extensionsRequired", ()))
    # Exporters do not always declare these two as required, though geometry is missing without them.
    required += [_INSTANCING for node in header.get("nodes", ()) if _INSTANCING in node.get("extensions", ())]
    required += [
        _DRACO
        for primitive in primitives
        if _DRACO in primitive.get("extensions", ())
        and "bufferView" not in header["accessors"][primitive["attributes"]["POSITION"]]
    ]
    for extension in required:
        if not _SUPPORTED_EXTENSION.search(extension):
            feature = "Draco compression" if extension == _DRACO else "that extension"
            raise InputError(
                f"{name} requires the unsupported glTF extension {extension}; export it without {feature}."
            )


def _expand_sparse_accessor(
    accessor: dict[str, Any], views: list[dict[str, Any]], buffers: list[bytes]
) -> None:
    """Append the dense values of `accessor` to `buffers` and `views`, and point `accessor` at them."""

    def read_array(reference: dict[str, Any], component_type: int, shape: tuple[int, int]) -> NDArray[Any]:
        view, dtype = views[reference["bufferView"]], np.dtype(_COMPONENT_TYPES[component_type])
        offset = view.get("byteOffset", 0) + reference.get("byteOffset", 0)
        strides = (view.get("byteStride", shape[1] * dtype.itemsize), dtype.itemsize)
        return np.ndarray(shape, dtype, buffers[view["buffer"]], offset, strides)

    sparse, component_type = accessor.pop("sparse"), accessor["componentType"]
    shape = (accessor["count"], _COMPONENT_COUNTS[accessor["type"]])
    values = np.zeros(shape, _COMPONENT_TYPES[component_type])
    if "bufferView" in accessor:
        values[:] = read_array(accessor, component_type, shape)
    indices = read_array(sparse["indices"], sparse["indices"]["componentType"], (sparse["count"], 1))
    values[indices[:, 0]] = read_array(sparse["values"], component_type, (sparse["count"], shape[1]))
    accessor.update(bufferView=len(views), byteOffset=0)
    views.append({"buffer": len(buffers), "byteLength": values.nbytes})
    buffers.append(values.tobytes())
