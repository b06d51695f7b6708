import base64
import io
import json
import struct
import zipfile

import numpy as np
import pytest
import trimesh

from partsight import InputError
from partsight.files.cad.gltf import encode_data_uri
from partsight.files.cad.loader import load_component_models, load_model
from partsight.files.input_file import InputFile
from partsight.files.ply import read_ply_vertices
from partsight.geometry.mesh.repair import compute_signed_volume, is_closed

# A U-shaped prism: no corner of its end faces sees all the others, so every fan is wrong.
OUTLINE = [(0, 0), (30, 0), (30, 20), (20, 20), (20, 5.5), (10, 5.5), (10, 20), (0, 20)]
VERTICES = np.array([(x, y, z) for z in (0, 8) for x, y in OUTLINE], float)
POLYGONS = [
    *([i, (i + 1) % 8, (i + 1) % 8 + 8, i + 8] for i in range(8)),
    list(range(7, -1, -1)),
    list(range(8, 16)),
]
END_AREA = 30 * 20 - 10 * 14.5
VOLUME, AREA = 8 * END_AREA, 2 * END_AREA + 8 * (100 + 2 * 14.5)
BOX = trimesh.creation.box([10, 20, 40])


def assert_solid(model, volume, area):
    assert is_closed(model.triangles)
    assert compute_signed_volume(model.vertices, model.triangles) == pytest.approx(volume, rel=1e-5)
    assert model.areas.sum() == pytest.approx(area, rel=1e-5)


def join_values(values):
    return " ".join(map(str, values))


def create_obj(polygons=POLYGONS, vertices=VERTICES):
    lines = [f"v {join_values(vertex)}" for vertex in vertices]
    return "\n".join([*lines, *(f"f {join_values(np.add(polygon, 1))}" for polygon in polygons), ""])


def create_ply(encoding, polygons=POLYGONS):
    """Return a file with its faces first, and with scalar and list properties around their indices."""
    header = (
        f"ply\nformat {encoding} 1.0\ncomment one, two.\nelement face {len(polygons)}\nproperty uchar red\n"
        "property list ushort int vertex_indices\nproperty list uchar float texcoord\n"
        f"element vertex {len(VERTICES)}\nproperty double x\nproperty double y\nproperty double z\n"
        "end_header\n"
    )
    if encoding == "ascii":
        rows = [[7, len(polygon), *polygon, 1, 0.5] for polygon in polygons] + VERTICES.tolist()
        return (header + "".join(f"{join_values(row)}\n" for row in rows)).encode()
    order = "<" if "little" in encoding else ">"
    faces = b"".join(struct.pack(f"{order}BH{len(p)}iBf", 7, len(p), *p, 1, 0.5) for p in polygons)
    return header.encode() + faces + VERTICES.astype(f"{order}f8").tobytes()


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("step", [1, -1])
def test_ply_with_mixed_concave_polygons_loads_exactly(encoding, step):
    data = create_ply(encoding, POLYGONS[::step])
    assert_solid(load_model(InputFile("u.ply", data)), VOLUME, AREA)
    with pytest.raises(InputError, match="cut off"):
        load_model(InputFile("u.ply", data[:-30]))


def test_text_ply_accepts_decimal_commas_but_not_thousands_separators():
    data = create_ply("ascii").replace(b".5", b",5").replace(b".0 ", b",0 ").replace(b"8.0", b"8,0")
    assert read_ply_vertices(InputFile("u.ply", data)) == pytest.approx(VERTICES)
    assert_solid(load_model(InputFile("u.ply", data)), VOLUME, AREA)
    with pytest.raises(InputError, match="both a comma and a point"):
        load_model(InputFile("u.ply", data.replace(b"30,0", b"1.030,0")))


@pytest.mark.parametrize("index", [-1, 16])
def test_vertex_index_out_of_range_is_refused(index):
    polygons = [*POLYGONS, [0, 1, index]]
    for source in (
        InputFile("u.ply", create_ply("ascii", polygons)),
        InputFile("u.obj", create_obj(polygons).encode()),
    ):
        with pytest.raises(InputError, match="damaged"):
            load_model(source)


@pytest.mark.parametrize("seed", range(4))
def test_obj_with_concave_polygons_loads_exactly_in_any_frame(seed):
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    assert_solid(
        load_model(InputFile("u.obj", create_obj(vertices=VERTICES @ rotation).encode())), VOLUME, AREA
    )


def test_obj_polygon_with_a_bridged_hole_leaves_the_hole_open():
    corners = [(0, 0, 0), (9, 0, 0), (9, 9, 0), (0, 9, 0), (3, 3, 0), (3, 6, 0), (6, 6, 0), (6, 3, 0)]
    model = load_model(InputFile("frame.obj", create_obj([[0, 1, 2, 3, 0, 4, 5, 6, 7, 4]], corners).encode()))
    assert model.areas.sum() == pytest.approx(81 - 9)


def test_obj_relative_indices_count_from_each_face():
    lines = []
    for polygon in POLYGONS:
        lines += [f" v\t{join_values(VERTICES[index])} 1 0 0" for index in polygon]
        lines += ["vn 0 0 1", "f " + " \\\r\n".join(f"{i}//-1" for i in range(-len(polygon), 0)) + " # side"]
    assert_solid(load_model(InputFile("u.obj", "\r\n".join([*lines, ""]).encode())), VOLUME, AREA)


@pytest.mark.parametrize("kind", ["obj", "stl", "glb"])
def test_bore_in_its_own_group_faces_into_the_hole(kind):
    bushing = trimesh.creation.annulus(4, 10, 12)
    is_bore = np.linalg.norm(bushing.triangles[:, :, :2], axis=2).max(axis=1) < 5
    groups = [bushing.submesh([mask], append=True, repair=False) for mask in (~is_bore, is_bore)]
    if kind == "obj":
        lines = create_obj([*bushing.faces[~is_bore], *bushing.faces[is_bore]], bushing.vertices).splitlines()
        lines.insert(-is_bore.sum(), "usemtl bore")
        data = "\n".join(["usemtl body", *lines, ""]).encode()
    elif kind == "stl":
        data = "\n".join(group.export(file_type="stl_ascii") for group in groups).encode()
    else:
        data = trimesh.Scene(groups).export(file_type="glb")
    (model,) = load_component_models(InputFile(f"bushing.{kind}", data), "mm").values()
    assert_solid(model, bushing.volume, bushing.area)


def test_open_components_of_a_scene_stay_separate():
    boxes = [
        trimesh.creation.box([size] * 3).submesh([range(11)], append=True, repair=False) for size in (5, 9)
    ]
    assert (
        len(load_component_models(InputFile("set.glb", trimesh.Scene(boxes).export(file_type="glb")), "mm"))
        == 2
    )


def test_obj_with_each_polygon_in_both_windings_is_one_sided():
    data = create_obj([*POLYGONS, *(polygon[::-1] for polygon in POLYGONS)]).encode()
    assert_solid(load_model(InputFile("u.obj", data)), VOLUME, AREA)


@pytest.mark.parametrize("trailer", [b"\r\n", bytes(500), b" " * 500, b"Exported by a CAD system 1.0\n" * 20])
@pytest.mark.parametrize("kind", ["stl", "stl_ascii"])
def test_stl_trailing_bytes_are_ignored(kind, trailer):
    data = BOX.export(file_type=kind)
    data = data if kind == "stl" else data.encode() + b"\n"
    assert_solid(load_model(InputFile("box.stl", data + trailer)), BOX.volume, BOX.area)


def test_stl_with_more_triangles_than_declared_is_refused():
    data = BOX.export(file_type="stl")
    for invalid in (data[:80] + struct.pack("<I", 10) + data[84:], data + data):
        with pytest.raises(InputError, match="trailing triangles"):
            load_model(InputFile("box.stl", invalid))


@pytest.mark.parametrize("end", ["end solid", "END SOLID vertex 1 2 3", "endsolid"])
def test_text_stl_accepts_each_spelling_of_its_end(end):
    text = BOX.export(file_type="stl_ascii").rpartition("endsolid")[0] + end
    assert_solid(load_model(InputFile("box.stl", text.encode())), BOX.volume, BOX.area)


def create_gltf(positions, index_lists, mode=4):
    header = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}]}
    header |= {"buffers": [{"uri": encode_data_uri(b"")}], "bufferViews": [], "accessors": []}
    arrays = [(np.float32(positions), 5126, "VEC3"), *((np.uint32(i), 5125, "SCALAR") for i in index_lists)]
    for array, component_type, shape in arrays:
        accessor = {"componentType": component_type, "type": shape, "count": len(array)}
        header["accessors"].append({"bufferView": add_buffer_view(header, array), **accessor})
    primitives = [{"attributes": {"POSITION": 0}, "indices": i, "mode": mode} for i in range(1, len(arrays))]
    return header | {"meshes": [{"primitives": primitives}]}


def decode_buffer(header):
    return base64.b64decode(header["buffers"][0]["uri"].partition(",")[2])


def add_buffer_view(header, array):
    data = decode_buffer(header)
    header["bufferViews"].append({"buffer": 0, "byteOffset": len(data), "byteLength": array.nbytes})
    header["buffers"] = [
        {"uri": encode_data_uri(data + array.tobytes()), "byteLength": len(data) + array.nbytes}
    ]
    return len(header["bufferViews"]) - 1


def load_gltf(header, units="mm", kind="gltf"):
    data = json.dumps(header).encode()
    if kind == "glb":
        body = decode_buffer(header)
        text = json.dumps(header | {"buffers": [{"byteLength": len(body)}]}).encode()
        text += b" " * (-len(text) % 4)
        chunks = (
            struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(body), b"BIN") + body
        )
        data = struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
    return load_model(InputFile(f"box.{kind}", data), units)


@pytest.mark.parametrize("kind", ["gltf", "glb"])
@pytest.mark.parametrize("has_base", [True, False])
def test_gltf_sparse_accessor_is_applied(kind, has_base):
    replaced = np.uint16([1, 4] if has_base else range(8))
    positions = np.array(BOX.vertices)
    positions[replaced] = 0
    header = create_gltf(positions, [BOX.faces.ravel()])
    header["accessors"][0]["sparse"] = {
        "count": len(replaced),
        "indices": {"bufferView": add_buffer_view(header, replaced), "componentType": 5123},
        "values": {"bufferView": add_buffer_view(header, np.float32(BOX.vertices[replaced]))},
    }
    if not has_base:
        del header["accessors"][0]["bufferView"]
    assert_solid(load_gltf(header, kind=kind), BOX.volume, BOX.area)


def test_gltf_triangle_fans_are_loaded():
    sides = [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
    assert_solid(load_gltf(create_gltf(BOX.vertices, sides, mode=6)), BOX.volume, BOX.area)


@pytest.mark.parametrize(
    ("length", "units", "expected_mm"),
    [(4, "mm", 4), (4, "in", 101.6), (4, None, 4000), (40, None, 40), (40, "m", 40_000), (0.04, "mm", 40)],
)
def test_gltf_units_apply_unless_implausible(length, units, expected_mm):
    model = load_gltf(create_gltf(BOX.vertices * length / 40, [BOX.faces.ravel()]), units)
    assert model.extent_mm[-1] == pytest.approx(expected_mm)


def test_gltf_with_unsupported_geometry_extension_is_refused():
    header = create_gltf(BOX.vertices, [BOX.faces.ravel()])
    assert_solid(load_gltf(header | {"extensionsRequired": ["KHR_texture_basisu"]}), BOX.volume, BOX.area)
    with pytest.raises(InputError, match="EXT_meshopt_compression"):
        load_gltf(header | {"extensionsRequired": ["EXT_meshopt_compression"]})
    header["meshes"][0]["primitives"][0]["extensions"] = {"KHR_draco_mesh_compression": {"bufferView": 0}}
    del header["accessors"][0]["bufferView"]
    with pytest.raises(InputError, match="without Draco compression"):
        load_gltf(header)


def create_3mf(components, required="p"):
    """Return a package whose one build item has `components`, pairs of a path and an object id."""
    with zipfile.ZipFile(io.BytesIO(BOX.export(file_type="3mf"))) as archive:
        box_xml = archive.read("3D/3dmodel.model")
    schemas = "http://schemas.microsoft.com/3dmanufacturing"
    tags = "".join(f'<component p:path="{path}" objectid="{number}"/>' for path, number in components)
    root_xml = (
        f'<model unit="millimeter" xmlns="{schemas}/core/2015/02" xmlns:p="{schemas}/production/2015/06" '
        f'xmlns:b="{schemas}/beamlattice/2017/02" requiredextensions="{required}"><resources><object id="9">'
        f'<components>{tags}</components></object></resources><build><item objectid="9"/></build></model>'
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("3D/3dmodel.model", root_xml)
        archive.writestr("3D/Box.model", box_xml)
    return InputFile("box.3mf", file.getvalue())


def test_3mf_loads_completely_or_is_refused_by_cause():
    box = ("/3D/Box.model", 1)
    assert_solid(load_model(create_3mf([box])), BOX.volume, BOX.area)
    with pytest.raises(InputError, match=r"lacks its object file 3D/Lid\.model"):
        load_model(create_3mf([box, ("/3D/Lid.model", 1)]))
    with pytest.raises(InputError, match="lacks object 77"):
        load_model(create_3mf([box, ("/3D/Box.model", 77)]))
    with pytest.raises(InputError, match=r"unsupported 3MF extension .*beamlattice"):
        load_model(create_3mf([box], "p b"))
