import shutil

import pytest

from partsight import Catalogue, InputError
from partsight.catalogue.part_store import PartStore
from partsight.demo.demo_parts import make_bolt, make_bracket, make_washer, mirror_model
from partsight.files.cad.mesh_formats import encode_stl
from partsight.files.input_file import InputFile
from partsight.geometry.model import Model
from partsight.identification.scans.records import VIEW_LAYOUT
from partsight.jobs.catalogue import get_services
from tests.generators.files import write_file
from tests.generators.step_iges import StepBuilder, create_step_plate


@pytest.fixture
def cad_directory(tmp_path):
    write_file(tmp_path / "cad/washer.STL", encode_stl(make_washer()))
    write_file(tmp_path / "cad/v1.2/plate.rev.step", create_step_plate())
    return tmp_path / "cad"


def scale_mesh(model, factor):
    return Model(model.vertices * factor, model.triangles)


def make_jig_file(*components):
    step = StepBuilder()
    sizes = {"base": (60, 40, 5), "peg": (4, 4, 20), "stop": (9, 9, 3)}
    step.add_assembly(
        "jig", *((step.add_part(name, step.add_plate(sizes[name])), (0, 0, 0)) for name in components)
    )
    return InputFile("jig.step", step.to_bytes())


def test_add_names_parts_by_path_and_stores_their_models(location, cad_directory):
    with Catalogue(location) as catalogue:
        assert [result.parts for result in catalogue.add(cad_directory)] == [["v1.2/plate.rev"], ["washer"]]
    shutil.rmtree(cad_directory)
    with Catalogue(location) as catalogue:
        assert catalogue.part("washer").extent_mm == (2, 20, 20)
        assert get_services(catalogue).load_model("v1.2/plate.rev").extent_mm == pytest.approx(
            [5, 40, 60], abs=1e-3
        )
        assert [geon.number for geon in catalogue.geons("washer").geons] == [11, 47]


def test_add_creates_a_revision_only_for_a_changed_file(location, cad_directory):
    with Catalogue(location) as catalogue:
        catalogue.add(cad_directory)
        write_file(cad_directory / "washer.STL", encode_stl(make_washer(outer=24)))
        assert [result.changed for result in catalogue.add(cad_directory)] == [False, True]
        assert [(part.revision, part.extent_mm[-1]) for part in catalogue.parts()] == [(1, 60), (2, 24)]
        catalogue.remove("washer")
        assert catalogue.names == ["v1.2/plate.rev"]
        assert catalogue.add(cad_directory)[1].revisions[0].revision == 3


def test_second_connection_sees_changes_without_reopening(location, cad_directory):
    with Catalogue(location) as writer, Catalogue(location) as reader:
        assert reader.names == []
        writer.add(cad_directory / "washer.STL")
        assert reader.names == ["washer"]
        old_snapshot = get_services(reader).get_snapshot()
        writer.remove("washer")
        assert reader.names == []
        assert old_snapshot.get_model("washer").extent_mm[0] == 2


def test_snapshot_refresh_reads_only_changed_parts(location, monkeypatch):
    def add_washers(catalogue, **diameters):
        files = (
            InputFile(f"{name}.stl", encode_stl(make_washer(outer=outer)))
            for name, outer in diameters.items()
        )
        return {part.key for result in catalogue.add(*files, replace=True) for part in result.revisions}

    def read_tables(snapshot):
        recall = snapshot.get_memory("posterior").recall()
        recall.observe_all(query_geons)
        return (
            list(recall.names),
            recall.compute_log_likelihoods().tolist(),
            snapshot.get_row_table(VIEW_LAYOUT).take_column("pairs").tolist(),
        )

    with Catalogue(location) as writer, Catalogue(location) as reader:
        add_washers(writer, b=20, d=22, f=24, g=26)
        query_geons, old_snapshot = writer.geons("f"), get_services(reader).get_snapshot()
        initial_tables = read_tables(old_snapshot)
        changed_keys = add_washers(writer, a=28, d=30, e=32)
        writer.remove("b")
        with Catalogue(location) as fresh:
            expected = read_tables(get_services(fresh).get_snapshot())
        read_keys, read_records = set(), PartStore.read_records
        monkeypatch.setattr(
            PartStore, "read_records", lambda *call: read_keys.update(call[1]) or read_records(*call)
        )
        assert (read_tables(get_services(reader).get_snapshot()), read_keys) == (expected, changed_keys)
        assert read_tables(old_snapshot) == initial_tables != expected
        for name in writer.names:
            writer.remove(name)
        assert get_services(reader).get_snapshot().get_row_table(VIEW_LAYOUT).take_column("pairs").size == 0
        add_washers(writer, z=20)
        assert read_tables(get_services(reader).get_snapshot())[0] == ["z"]


def test_assembly_parts_track_the_file(location):
    with Catalogue(location) as catalogue:
        assert catalogue.add(make_jig_file("base", "peg"))[0].parts == ["jig/base", "jig/peg"]
        catalogue.remove("jig/peg")
        assert [part.revision for part in catalogue.add(make_jig_file("base", "peg"))[0].revisions] == [1, 2]
        (result,) = catalogue.add(make_jig_file("base", "stop"))
        assert catalogue.names == ["jig/base", "jig/stop"]
        assert "jig/peg is no longer in the file" in result.notes[0]


def test_invalid_file_is_skipped_in_a_directory_and_raises_when_named(tmp_path, cad_directory, caplog):
    write_file(cad_directory / "broken.stl", b"not a mesh")
    with Catalogue(tmp_path / "parts.db") as catalogue:
        assert [bool(result.error) for result in catalogue.add(cad_directory)] == [True, False, False]
        assert "broken.stl" in caplog.text
        for invalid_path in (cad_directory / "broken.stl", cad_directory / "absent.step"):
            with pytest.raises(InputError, match=invalid_path.name):
                catalogue.add(invalid_path)


def test_name_conflict_rejects_the_same_file_each_time(tmp_path, cad_directory):
    write_file(cad_directory / "v1.2/plate.rev.obj", b"v 0 0 0\nv 9 0 0\nv 0 9 0\nf 1 2 3\n")
    with Catalogue(tmp_path / "parts.db") as catalogue:
        for _ in range(2):
            assert "plate.rev.step also gives the name" in catalogue.add(cad_directory)[0].error
        assert catalogue.part("plate.rev").revision == 1
        catalogue.add(make_jig_file("base", "peg"))
        write_file(cad_directory / "jig/peg.stl", encode_stl(make_bolt()))
        assert "belongs to a part added as jig" in catalogue.add(cad_directory)[0].error


def test_units_are_required_and_remembered(tmp_path):
    write_file(path := tmp_path / "washer.stl", encode_stl(scale_mesh(make_washer(), 0.001)))
    with Catalogue(tmp_path / "parts.db") as catalogue:
        with pytest.raises(InputError, match=r"metres.*`units`"):
            catalogue.add(path)
        catalogue.add(path, units="m")
        assert not catalogue.add(path)[0].changed
        assert catalogue.part("washer").extent_mm == (2, 20, 20)
        write_file(path, encode_stl(scale_mesh(make_washer(), 0.1)))
        with pytest.raises(InputError, match="was added in m before"):
            catalogue.add(path)


def test_assembly_rejects_feature_limits(tmp_path):
    write_file(file := tmp_path / "jig.step", make_jig_file("base", "peg").data)
    write_file(file.with_suffix(".toml"), '[[feature]]\nname = "plane 1"\nflatness = 5')
    with Catalogue(tmp_path / "parts.db") as catalogue, pytest.raises(InputError, match="several parts"):
        catalogue.add(file)


def test_limits_file_is_validated_and_stored(tmp_path, cad_directory):
    file, limits = cad_directory / "washer.STL", cad_directory / "washer.toml"
    with Catalogue(tmp_path / "parts.db") as catalogue:
        limits.write_text("tolerance = -1")
        with pytest.raises(InputError, match="limits file"):
            catalogue.add(file)
        limits.write_text("tolerance = 0.05")
        catalogue.add(file)
        catalogue.add(InputFile(r"C:\parts\washer.stl", encode_stl(make_washer(bore=9))))
        assert (catalogue.part("washer").revision, catalogue.part("washer").limits_toml) == (
            2,
            "tolerance = 0.05",
        )
        limits.unlink()
        assert "no longer beside it" in catalogue.add(file)[0].notes[0]


def test_add_and_similar_report_duplicates_and_mirror_images(tmp_path):
    models = {
        "right": make_bracket(),
        "left": mirror_model(make_bracket()),
        "m8": make_bolt(),
        "again": make_bolt(segments=48),
    }
    files = [InputFile(f"{name}.stl", encode_stl(model)) for name, model in models.items()]
    with Catalogue(tmp_path / "parts.db") as catalogue:
        notes = [note for result in catalogue.add(*files) for note in result.notes]
        assert notes == ["left is a mirror image of right.", "again is a duplicate of m8."]
        nearest = catalogue.similar(files[1], count=3)
        assert [(match.part, match.relation) for match in nearest[:2]] == [
            ("left", "duplicate"),
            ("right", "mirror image"),
        ]
        assert nearest[2].relation is None
