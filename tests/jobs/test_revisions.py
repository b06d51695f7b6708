import shutil

import pytest
from scipy.spatial.transform import Rotation

from partsight import Catalogue, InputError
from partsight.demo.demo_parts import make_bolt, make_bracket, make_dented_bracket, make_washer, mirror_model
from partsight.files.cad.mesh_formats import encode_stl
from partsight.files.input_file import InputFile
from partsight.geometry.model import Model
from partsight.inspection.characteristics.limits_file import RADIUS_LINE
from partsight.jobs.catalogue import get_services
from partsight.jobs.inspection.current_limits import load_current_limits
from partsight.jobs.parts.replacement import is_similar_shape
from tests.generators.files import write_file
from tests.jobs.test_cad_import import make_jig_file


@pytest.fixture
def cad_path(tmp_path):
    write_file(path := tmp_path / "project/cad/washer.stl", encode_stl(make_washer()))
    return path


@pytest.fixture
def catalogue(tmp_path, cad_path):
    with Catalogue(tmp_path / "project/parts.db") as catalogue:
        catalogue.add(cad_path)
        yield catalogue


def load_limits(catalogue):
    return load_current_limits(get_services(catalogue).store, catalogue.part("washer"))


def test_similar_shape_accepts_edits_in_any_pose_and_rejects_other_parts():
    edited = make_dented_bracket()
    rotated = Model(Rotation.from_rotvec([1, 2, 0.5]).apply(edited.vertices) + 50, edited.triangles)
    assert is_similar_shape(make_bracket(), rotated)
    assert is_similar_shape(make_washer(), make_washer(bore=9))
    assert not is_similar_shape(make_bracket(), mirror_model(make_bracket()))
    assert not is_similar_shape(make_washer(), make_washer(outer=40))
    assert not is_similar_shape(make_washer(), make_bolt())


def test_unrelated_file_needs_replace_and_can_be_reverted(location, cad_path, tmp_path):
    write_file(other_path := tmp_path / "washer.stl", encode_stl(make_bolt()))
    with Catalogue(location) as catalogue:
        original = catalogue.add(cad_path)[0].revisions[0]
        for file in (other_path, InputFile("washer.stl", other_path.read_bytes())):
            with pytest.raises(InputError, match="would replace washer"):
                catalogue.add(file)
        assert catalogue.parts() == [original]
        catalogue.add(other_path, replace=True)
        assert catalogue.restore_revision("washer") == original == catalogue.part("washer")
        revisions = [
            (revision.part.revision, revision.is_current) for revision in catalogue.list_revisions("Washer")
        ]
        assert revisions == [(1, True), (2, False)]
        for number, message in ((None, "first revision"), (3, "no revision 3")):
            with pytest.raises(InputError, match=message):
                catalogue.restore_revision("washer", number)
        assert catalogue.restore_revision("washer", 2).revision == catalogue.part("washer").revision == 2


def test_same_path_is_a_revision_regardless_of_shape(catalogue, cad_path):
    write_file(cad_path, encode_stl(make_bolt()))
    assert catalogue.add(cad_path)[0].revisions[0].revision == 2


def test_file_named_like_an_assembly_keeps_its_parts(catalogue):
    catalogue.add(make_jig_file("base", "peg"))
    for file in (make_jig_file("peg", "stop"), single_part := InputFile("jig.stl", encode_stl(make_bolt()))):
        with pytest.raises(InputError, match="would replace jig/base, jig/peg"):
            catalogue.add(file)
    catalogue.add(single_part, replace=True)
    assert [revision.part.name for revision in catalogue.list_revisions("jig")] == [
        "jig",
        "jig/base",
        "jig/peg",
    ]
    catalogue.restore_revision("jig/base")
    assert catalogue.names == ["jig", "jig/base", "washer"]


def test_stating_millimetres_clears_assumed_units(catalogue, cad_path):
    cad_path.with_suffix(".toml").write_text("tolerance = 0.05")
    assert catalogue.add(cad_path)[0].revisions[0].has_assumed_units
    catalogue.add(cad_path, units="mm")
    assert not catalogue.add(cad_path)[0].changed
    assert not catalogue.part("washer").has_assumed_units


def test_add_reports_its_limits_file(catalogue, cad_path, command):
    arguments = "add", cad_path, "--catalogue", get_services(catalogue).database.path
    assert "1 part has no limits file" in command(*arguments).err
    (limits_path := cad_path.with_name("Washer.toml.txt")).write_text("tolerance = 0.05")
    assert f"Limits: {limits_path}" in command(*arguments).out
    assert command(*arguments, "--json").objects[0]["limits_file"] == str(limits_path)


def test_limits_created_or_edited_after_add_are_applied(catalogue, cad_path):
    limits_path = cad_path.with_suffix(".toml")
    for text in ("tolerance = 0.05", "tolerance = 0.02"):
        limits_path.write_text(text)
        limits = load_limits(catalogue)
        assert (limits.toml, str(limits_path) in limits.notes[0]) == (text, True)
        catalogue.add(cad_path)
        assert load_limits(catalogue).notes == ()
    catalogue.restore_revision("washer")
    limits = load_limits(catalogue)
    assert (limits.toml, "restored" in limits.notes[0]) == ("tolerance = 0.05", True)


def test_position_stored_as_radius_applies_until_its_file_changes(catalogue, cad_path):
    limits_path, text = cad_path.with_suffix(".toml"), '[[feature]]\nname = "hole 1"\nposition = 0.1'
    limits_path.write_text(RADIUS_LINE + text)  # As the migration stores it.
    catalogue.add(cad_path)
    limits_path.write_text(text)
    limits = load_limits(catalogue)
    assert (limits.toml, "stored as a radius" in limits.notes[0]) == (RADIUS_LINE + text, True)
    limits_path.write_text(text.replace("0.1", "0.2"))
    assert load_limits(catalogue).toml == limits_path.read_text()


def test_inapplicable_edited_limits_are_rejected_by_name(catalogue, cad_path):
    cad_path.with_suffix(".toml").write_text("tolerance = -1")
    with pytest.raises(InputError, match=r"washer\.toml"):
        load_limits(catalogue)
    cad_path.with_suffix(".toml").write_text("tolerance = 1")
    write_file(cad_path, encode_stl(make_washer(bore=9)))
    with pytest.raises(InputError, match=r"washer\.toml and its CAD file"):
        load_limits(catalogue)


def test_limits_follow_a_moved_project_and_fall_back_to_the_stored_copy(catalogue, cad_path, tmp_path):
    cad_path.with_suffix(".toml").write_text("tolerance = 0.05")
    catalogue.add(cad_path)
    catalogue.close()
    project = (tmp_path / "project").rename(tmp_path / "moved")
    (project / "cad/washer.toml").write_text("tolerance = 0.02")
    with Catalogue(project / "parts.db") as moved_catalogue:
        assert load_limits(moved_catalogue).toml == "tolerance = 0.02"
        shutil.rmtree(project / "cad")
        limits = load_limits(moved_catalogue)
        assert (limits.toml, "cannot be reached" in limits.notes[0]) == ("tolerance = 0.05", True)
