"""Tests of inspecting each object in a scan, and of depth images through every interface."""

import json

import numpy as np
import pytest
from manifold3d import Manifold
from PIL import Image

import partsight
from partsight.demo.demo_parts import PLATE_HOLES, convert_to_model, drill_holes, make_plate
from partsight.files.cad.mesh_formats import encode_stl
from partsight.files.input_file import InputFile
from partsight.geometry.pose import apply_pose
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import simulate_scan
from partsight.identification.identity import Identity, PartCandidate
from partsight.jobs.catalogue import get_services
from partsight.jobs.inspection.instances import CONTACT_REASON, InstanceInspector
from partsight.jobs.inspection.pipeline import InspectionOptions
from tests.generators.benches import DEPTH_SCALE, INTRINSICS, render_depth_image
from tests.web.conftest import run_test_station

PLATE = drill_holes(Manifold.cube((60, 40, 5)), PLATE_HOLES)
INTRINSICS_TEXT = ",".join(map(str, INTRINSICS))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Return a directory with a catalogue of the plate, and a depth image of two that overlap."""
    path = tmp_path_factory.mktemp("instances")
    with partsight.Catalogue(path / "parts.db") as catalogue:
        catalogue.add(InputFile("plate.stl", encode_stl(make_plate())))
    pile = PLATE.translate((-55, -30, 0)) + PLATE.rotate((0, 0, 20)).translate((-10, -15, 5))
    Image.fromarray(render_depth_image(pile)).save(path / "pile.png")
    return path


@pytest.fixture
def catalogue(directory):
    with partsight.Catalogue(directory / "parts.db") as catalogue:
        yield catalogue


def scan_solid(solid):
    """Return the points of a scan all round `solid`, in its own frame."""
    simulated = simulate_scan(
        convert_to_model(solid), all_round=True, noise_mm=0.02, spacing_mm=0.6, outlier_fraction=0
    )
    return apply_pose(simulated.pose, simulated.scan.points)


def inspect_objects(catalogue, *objects):
    """Inspect `objects`, each its points and the translation of its plate, or None if it is unknown."""
    identities, start = [], 0
    for points, translation in objects:
        indices, start = start + np.arange(len(points)), start + len(points)
        if translation is None:
            identities.append(Identity("unknown", None, "shape", point_indices=indices))
        else:
            pose = np.eye(4)
            pose[:3, 3] -= translation
            candidates = (PartCandidate("plate", 1.0),)
            identities.append(
                Identity("identified", "plate", "shape", candidates, pose=pose, point_indices=indices)
            )
    scan = Scan(np.vstack([points for points, _ in objects]), units="mm")
    identifier = get_services(catalogue)._get_identifier()
    inspector = InstanceInspector(identifier, scan, identities, InspectionOptions(tolerance_mm=0.3))
    return [inspector.inspect_instance(index) for index in range(len(objects))]


def test_dented_part_fails_and_its_close_neighbour_passes(catalogue):
    dented, offset = PLATE - Manifold.sphere(15, 96).translate((22, 12, 19)), np.array([0, 41.0, 0])
    results = inspect_objects(
        catalogue, (scan_solid(PLATE), (0, 0, 0)), (scan_solid(dented) + offset, offset)
    )
    assert [result.verdict for result in results] == ["pass", "fail"]


def test_excess_material_taken_for_another_object_prevents_a_pass(catalogue):
    points = scan_solid(PLATE + Manifold.sphere(5, 48).translate((20, 12, 5)))
    is_lump = points[:, 2] > 5.1
    plate, lump = inspect_objects(catalogue, (points[~is_lump], (0, 0, 0)), (points[is_lump], None))
    assert (plate.verdict, plate.reasons[0]) == ("incomplete", CONTACT_REASON)
    assert (lump.verdict, lump.part) == ("incomplete", None)


@pytest.mark.parametrize("height_mm", [-1.5, 1.5], ids=["dent", "lump"])
def test_piled_part_fails_for_a_visible_defect_and_its_neighbour_does_not(catalogue, height_mm):
    ball = Manifold.sphere(6, 48).translate((30, 31, 5 + height_mm - np.copysign(6, height_mm)))
    defective = PLATE - ball if height_mm < 0 else PLATE + ball.trim_by_plane((0, 0, 1), 4)
    pile = PLATE.translate((-55, -30, 0)) + defective.rotate((0, 0, 20)).translate((-10, -15, 5))
    scan = partsight.load_depth_image(render_depth_image(pile), INTRINSICS, depth_scale=DEPTH_SCALE)
    upper, lower = catalogue.inspect_each(scan, tolerance_mm=0.5)
    assert (upper.part, upper.verdict) == ("plate", "fail")
    assert np.linalg.norm(np.abs(np.subtract(upper.causes[0].centre_mm, (30, 20, 2.5))) - (0, 11, 2.5)) < 3
    assert (lower.part, lower.verdict) == ("plate", "incomplete")


@pytest.mark.parametrize("thickness_mm", [1.2, 3.0])
def test_piled_part_does_not_fail_for_an_unknown_object_on_it(catalogue, thickness_mm):
    upper = PLATE + Manifold.cylinder(thickness_mm, 5).translate((30, 31, 5))
    pile = PLATE.translate((-55, -30, 0)) + upper.rotate((0, 0, 20)).translate((-10, -15, 5))
    scan = partsight.load_depth_image(render_depth_image(pile), INTRINSICS, depth_scale=DEPTH_SCALE)
    results = catalogue.inspect_each(scan, tolerance_mm=0.5)
    assert [result.verdict for result in results if result.part] == ["incomplete", "incomplete"]


def test_command_inspects_each_part_in_a_depth_image(command, directory, tmp_path):
    result = command(
        *("inspect", directory / "pile.png", "--each", "--json", "--catalogue", directory / "parts.db"),
        *("--intrinsics", INTRINSICS_TEXT, "--depth-scale", DEPTH_SCALE, "--ply", tmp_path / "map.ply"),
    )
    summary = [(item["instance"], item["part"], item["verdict"]) for item in result.objects]
    assert summary == [(1, "plate", "incomplete"), (2, "plate", "incomplete")]
    assert sorted(path.name for path in tmp_path.glob("*.ply")) == ["map-pile-1.ply", "map-pile-2.ply"]


def test_api_takes_intrinsics_and_each(directory):
    files, fields = (
        {"file": ("pile.png", (directory / "pile.png").read_bytes())},
        {"depth_scale": DEPTH_SCALE},
    )
    with run_test_station(directory / "parts.db") as client:
        camera = json.dumps(dict(zip(("fx", "fy", "cx", "cy"), INTRINSICS, strict=True))).encode()
        identified = client.post(
            "/api/identify", files={**files, "intrinsics": ("a.json", camera)}, data=fields
        )
        fields |= {"intrinsics": INTRINSICS_TEXT, "each": True}
        inspected = client.post("/api/inspect", files=files, data=fields)
        refused = client.post("/api/inspect", files=files, data={**fields, "serial": "1"})
    assert identified.json()["counts"] == {"plate": 2}
    assert [item["part"] for item in inspected.json()["inspections"]] == ["plate", "plate"]
    assert (refused.status_code, "omit `serial`" in refused.json()["error"]) == (400, True)


def test_depth_image_is_reinspected_with_its_stored_intrinsics(catalogue, tmp_path):
    Image.fromarray(render_depth_image(PLATE.translate((-30, -20, 0)))).save(tmp_path / "plate.png")
    camera = dict(zip(("fx", "fy", "cx", "cy"), INTRINSICS, strict=True), depth_scale=DEPTH_SCALE)
    (tmp_path / "plate.json").write_text(json.dumps(camera))
    first = catalogue.inspect(tmp_path / "plate.png", part="plate")
    (tmp_path / "plate.json").unlink()
    assert first.deviation_mm.rms < 0.05
    assert catalogue.reinspect(first.entry_id).deviation_mm == first.deviation_mm
