import io
import json
import os
import signal
import zipfile

import numpy as np
import pytest
import trimesh

from partsight import InputError
from partsight.demo.demo_parts import make_plate
from partsight.files.cad import assembly, kernel_process, three_mf
from partsight.files.cad.loader import describe_implausible_size, load_component_models, load_model
from partsight.files.input_file import InputFile
from partsight.geometry.mesh.repair import compute_signed_volume
from partsight.geometry.model import FaceKind
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.jobs.inspection.cad_inspection import PartSpecification
from tests.generators.step_iges import StepBuilder, create_iges_box, create_iges_bushing, create_step_plate

PLATE_EXTENT_MM = [5, 40, 60]


def make_plate_mesh(scale=1.0):
    model = make_plate()
    return trimesh.Trimesh(model.vertices * scale, model.triangles, process=False)


def export_mesh(shape, kind):
    data = shape.export(file_type=kind)
    return data.encode() if isinstance(data, str) else data


def compute_volume(model):
    return compute_signed_volume(model.vertices, model.triangles)


@pytest.mark.parametrize("unit", ["mm", "cm", "m", "in"])
def test_step_loads_in_millimetres_with_exact_faces(unit):
    model = load_model(InputFile("plate.STEP", create_step_plate(unit=unit)), units="in")
    assert model.extent_mm == pytest.approx(PLATE_EXTENT_MM, abs=1e-3)
    (bore,) = (face for face in model.faces if face.kind == FaceKind.CYLINDER)
    assert (bore.radius, bore.concave) == (pytest.approx(4), True)
    assert compute_volume(model) == pytest.approx(5 * (60 * 40 - np.pi * 16), rel=1e-3)


@pytest.mark.parametrize("unit", ["mm", "m", "in"])
def test_loose_iges_faces_are_one_part_in_millimetres(unit):
    (model,) = load_component_models(InputFile("box.igs", create_iges_box(unit=unit))).values()
    assert model.extent_mm == pytest.approx(PLATE_EXTENT_MM, abs=1e-3)
    assert compute_volume(model) == pytest.approx(12000, rel=1e-4)


@pytest.mark.parametrize("reversed_faces", [(), (3,), (0, 1), (0, 1, 2, 3)])
def test_iges_faces_are_oriented_as_one_part(reversed_faces):
    (model,) = load_component_models(
        InputFile("bushing.igs", create_iges_bushing(4, 10, 12, reversed_faces))
    ).values()
    cylinders = {
        round(f.radius): f.concave for f in recover_faces(model).faces if f.kind == FaceKind.CYLINDER
    }
    assert cylinders == {4: True, 10: False}
    assert compute_volume(model) == pytest.approx(np.pi * (100 - 16) * 12, rel=0.01)


def test_step_faces_in_separate_shells_are_oriented_as_one_part():
    step = StepBuilder()
    step.add_plate(holes=[(15, 20, 8)])
    shells = [step.add_entity(f"OPEN_SHELL('',({face}))") for face in step.last_faces]
    step.add_part("plate", *(step.add_entity(f"SHELL_BASED_SURFACE_MODEL('',({shell}))") for shell in shells))
    (model,) = load_component_models(InputFile("plate.step", step.to_bytes())).values()
    assert [face.concave for face in model.faces if face.kind == FaceKind.CYLINDER] == [True]
    assert compute_volume(model) == pytest.approx(5 * (60 * 40 - np.pi * 16), rel=1e-3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", ["step", "igs", "stl_ascii", "obj"])
def test_byte_order_mark_is_ignored(kind, encoding):
    data = {"step": create_step_plate, "igs": create_iges_box}.get(
        kind, lambda: export_mesh(make_plate_mesh(), kind)
    )()
    source = InputFile(f"plate.{kind.partition('_')[0]}", data.decode().encode(encoding))
    assert load_model(source).extent_mm == pytest.approx(PLATE_EXTENT_MM, abs=1e-3)


@pytest.mark.parametrize(
    ("entity", "expected"),
    [
        ("CYLINDRICITY_TOLERANCE('','',$,$)", True),
        ("SURFACE_PROFILE_TOLERANCE ('','',$,$)", True),
        ("total_runout_tolerance('','',$,$,())", True),
        ("(GEOMETRIC_TOLERANCE('','',$,$)POSITION_TOLERANCE())", True),
        ("PLUS_MINUS_TOLERANCE($,$)", True),
        ("LIMITS_AND_FITS('H','hole','7','')", True),
        ("(MEASURE_REPRESENTATION_ITEM()REPRESENTATION_ITEM('upper limit'))", True),
        ("GEOMETRIC_CURVE_SET('profile of surface',())", True),
        ("APPLICATION_CONTEXT('FLATNESS_TOLERANCE(0.1)')/* GEOMETRIC_TOLERANCE() */", False),
    ],
)
def test_step_tolerance_entities_are_never_ignored(entity, expected):
    step = StepBuilder()
    step.add_part("plate", step.add_plate())
    step.add_entity(entity)
    model = load_model(InputFile("plate.step", step.to_bytes()))
    assert (model.has_own_tolerances or bool(model.pmi and model.pmi.annotations.callouts)) is expected


def test_multicoloured_step_part_keeps_all_faces():
    step = StepBuilder()
    step.add_part("plate", step.add_plate(holes=[(15, 20, 8)]))
    step.add_face_colour(step.last_faces[1], (1, 0, 0))
    step.add_face_colour(step.last_faces[2], (0, 1, 0))
    kinds = [face.kind for face in load_model(InputFile("plate.step", step.to_bytes())).faces]
    assert sorted(kinds) == [FaceKind.PLANE] * 6 + [FaceKind.CYLINDER]


def test_assembly_yields_each_distinct_component_once():
    step = StepBuilder()
    base, peg = step.add_part("base", step.add_plate()), step.add_part("peg", step.add_plate((4, 4, 20)))
    step.add_assembly("jig", (base, (0, 0, 0)), (peg, (5, 5, 5)), (peg, (50, 5, 5)))
    source = InputFile("jig.step", step.to_bytes())
    sizes = {name: model.extent_mm.round(3).tolist() for name, model in load_component_models(source).items()}
    assert sizes == {"base": PLATE_EXTENT_MM, "peg": [4, 4, 20]}
    assert load_model(source).extent_mm == pytest.approx([25, 40, 60], abs=1e-3)


def test_bodies_of_one_step_part_stay_one_part():
    step = StepBuilder()
    step.add_part("pair", step.add_plate((10, 10, 10)), step.add_plate((10, 10, 10), corner=(20, 0, 0)))
    (model,) = load_component_models(InputFile("pair.stp", step.to_bytes())).values()
    assert model.extent_mm == pytest.approx([10, 10, 30], abs=1e-3)


def test_step_external_reference_is_not_opened(tmp_path):
    (other := tmp_path / "other.stp").write_bytes(create_step_plate())
    single_part = StepBuilder()
    single_part.add_external_reference(single_part.add_part("shell"), other)
    with pytest.raises(InputError, match="holds no faces"):
        load_model(InputFile("shell.stp", single_part.to_bytes()))
    jig = StepBuilder()
    jig.add_external_reference(part := jig.add_part("other"), other)
    jig.add_assembly("jig", (part, (0, 0, 0)))
    with pytest.raises(InputError, match="parts are in other files"):
        load_model(InputFile("jig.stp", jig.to_bytes()))


def test_assembly_over_depth_or_instance_limit_is_refused():
    for copy_count, depth, cause in [(1, 60, "nests"), (10, 8, "places more than")]:
        step = StepBuilder()
        part = step.add_part("leaf", step.add_plate())
        for level in range(depth):
            part = step.add_assembly(f"level{level}", *[(part, (0, 0, 0))] * copy_count)
        with pytest.raises(InputError, match=cause):
            load_component_models(InputFile("deep.step", step.to_bytes()))


@pytest.mark.parametrize("kind", ["stl", "stl_ascii", "obj", "ply"])
def test_unitless_mesh_is_scaled_by_units(kind):
    source = InputFile(f"plate.{kind[:3].upper()}", export_mesh(make_plate_mesh(1 / 25.4), kind))
    assert load_model(source, "in").extent_mm == pytest.approx(PLATE_EXTENT_MM, abs=1e-3)


@pytest.mark.parametrize(("kind", "scale"), [("glb", 0.001), ("glb", 1), ("3mf", 1)])
def test_scene_formats_give_a_part_for_each_named_object(kind, scale):
    scene = trimesh.Scene({"plate": make_plate_mesh(scale), "cube": trimesh.creation.box([10 * scale] * 3)})
    models = load_component_models(InputFile(f"set.{kind}", export_mesh(scene, kind)))
    assert {name: model.extent_mm.round(2).tolist() for name, model in models.items()} == {
        "plate": PLATE_EXTENT_MM,
        "cube": [10, 10, 10],
    }


def test_gltf_reads_buffers_only_from_its_directory(tmp_path):
    directory = tmp_path / "cad"
    directory.mkdir()
    for name, data in (
        trimesh.Scene(make_plate_mesh(0.001)).export(file_type="gltf", merge_buffers=True).items()
    ):
        (directory / name).write_bytes(data)
    assert load_model(directory / "model.gltf").extent_mm == pytest.approx(PLATE_EXTENT_MM, abs=1e-3)
    stored_source = PartSpecification.from_cad(directory / "model.gltf", None).source
    assert load_model(stored_source).extent_mm == pytest.approx(PLATE_EXTENT_MM, abs=1e-3)
    header = json.loads((directory / "model.gltf").read_text())
    (directory / header["buffers"][0]["uri"]).rename(tmp_path / "outside.bin")
    header["buffers"][0]["uri"] = "../outside.bin"
    (directory / "model.gltf").write_text(json.dumps(header))
    with pytest.raises(InputError, match=r"not a \.bin file beside it"):
        load_model(directory / "model.gltf")


def test_binary_stl_may_start_with_solid():
    data = b"solid plate" + export_mesh(make_plate_mesh(), "stl")[11:]
    assert load_model(InputFile("plate.stl", data)).extent_mm == pytest.approx(PLATE_EXTENT_MM)


def test_inverted_open_or_mixed_winding_mesh_is_oriented_outwards():
    valid_mesh = make_plate_mesh()
    mixed_winding = valid_mesh.faces.copy()
    mixed_winding[::3] = mixed_winding[::3, ::-1]
    smallest = np.argmin(valid_mesh.area_faces)
    for faces in (valid_mesh.faces[:, ::-1], mixed_winding, np.delete(mixed_winding, smallest, axis=0)):
        data = export_mesh(trimesh.Trimesh(valid_mesh.vertices, faces, process=False), "stl")
        assert compute_volume(load_model(InputFile("plate.stl", data))) == pytest.approx(
            valid_mesh.volume, rel=0.01
        )


def test_tiny_mesh_gets_unit_warning_unless_units_are_given():
    model = load_model(InputFile("plate.stl", export_mesh(make_plate_mesh(0.001), "stl")))
    assert "metres" in describe_implausible_size(model, "plate.stl", None)
    assert describe_implausible_size(model, "plate.stl", "mm") is None


@pytest.mark.parametrize("kind", ["step", "igs", "stl", "stl_ascii", "ply", "3mf", "glb"])
@pytest.mark.parametrize("corruption", ["empty", "truncated", "foreign"])
def test_damaged_files_are_refused_by_name(kind, corruption):
    valid_data = {"step": create_step_plate, "igs": create_iges_box}.get(
        kind, lambda: export_mesh(make_plate_mesh(), kind)
    )()
    data = {
        "empty": b"",
        "truncated": valid_data[: len(valid_data) * 2 // 3],
        "foreign": b"\x89PNG\r\n" + bytes(range(256)) * 9,
    }
    name = f"bad.{kind.partition('_')[0]}"
    with pytest.raises(InputError, match=name):
        load_model(InputFile(name, data[corruption]))


@pytest.mark.parametrize("options", [{"file_type": "obj"}, {"file_type": "ply", "encoding": "ascii"}])
def test_text_mesh_truncated_within_faces_is_refused(options):
    sphere = trimesh.creation.icosphere(2, 10)
    valid_data, name = sphere.export(**options), f"ball.{options['file_type']}"
    valid_data = (valid_data.encode() if isinstance(valid_data, str) else valid_data).rstrip()
    assert len(load_model(InputFile(name, valid_data)).triangles) == len(sphere.faces)
    for length in range(len(valid_data) - 200, len(valid_data) - 170):
        if not valid_data[:length].endswith(b"\n"):
            with pytest.raises(InputError, match=f"{name}.*cut off"):
                load_model(InputFile(name, valid_data[:length]))


def test_small_open_obj_needs_no_final_newline():
    assert len(load_model(InputFile("sheet.obj", b"v 0 0 0\nv 9 0 0\nv 0 9 0\nf 1 2 3")).triangles) == 1


def test_size_limits_are_checked_before_parsing(monkeypatch):
    monkeypatch.setattr(assembly, "MAX_TRIANGLES", 100)
    with monkeypatch.context() as patch:
        patch.delattr(np, "frombuffer")
        patch.delattr(np, "fromstring")
        for kind in ("stl", "ply", "obj"):
            with pytest.raises(InputError, match="past the limit"):
                load_model(InputFile(f"plate.{kind}", export_mesh(make_plate_mesh(), kind)))
    monkeypatch.setattr(three_mf, "MAX_UNPACKED_BYTES", 10**6)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("3D/3dmodel.model", b" " * 2 * 10**6)
    with pytest.raises(InputError, match="unpacks to more than"):
        load_model(InputFile("large.3mf", file.getvalue()))


def test_kernel_timeout_or_crash_fails_only_one_file(monkeypatch, capfd):
    kernel = kernel_process._KernelProcess()
    slow_file = create_step_plate(
        (200, 200, 5), [(x, y, 4) for x in range(10, 200, 10) for y in range(10, 200, 10)]
    )
    with pytest.raises(InputError, match=r"slow\.step took the CAD kernel over"):
        kernel.tessellate(slow_file, "step", "slow.step", timeout_s=0.001)
    send_message = kernel_process._send_message

    def crash_then_send(pipe, message):
        os.kill(kernel._process.pid, signal.SIGSEGV)
        send_message(pipe, message)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"bad\.step crashed"):
        patch.setattr(kernel_process, "_send_message", crash_then_send)
        kernel.tessellate(slow_file, "step", "bad.step")
    assert kernel.tessellate(create_step_plate(), "step", "good.step").startswith(b"glTF")
    kernel.tessellate(create_step_plate().replace(b"PLANE(", b"PLANE(("), "step", "noisy.step")
    assert capfd.readouterr().out == ""
