"""Limits that are saved in the catalogue, and edits to their text."""

import tomllib

import pytest

from partsight import Catalogue, InputError
from partsight.files.cad.mesh_formats import encode_stl
from partsight.jobs.catalogue import get_services
from partsight.jobs.parts.editable_plan import LimitsEdit, create_draft_plan, load_editable_plan
from partsight.jobs.parts.limits_saving import save_limits
from tests.generators.parts import make_plate
from tests.generators.step_pmi import create_datum_plate, create_toleranced_plate

ANNOTATED_LIMITS = """\
# Drawing 1234, issue C
[[feature]]
name = "hole 2"
Diameter = 0.1  # Reamed
position = [{ zone = 0.4, datums = ["A", "B"] }, { zone = 0.2, datums = ["A"] }]

[[feature]]
name = ["plane 5", "plane 6"]
ignore = true
"""


def format_roundness(zone_mm):
    return f'[[feature]]\nname = "hole 1"\nroundness = {zone_mm}\n'


def get_zones(catalogue):
    return [item.zone_mm for item in catalogue.plan_inspection("plate").tolerances]


@pytest.fixture
def cad_path(tmp_path):
    (tmp_path / "plate.toml").write_text(format_roundness(0.1))
    (path := tmp_path / "plate.step").write_bytes(create_datum_plate().to_bytes())
    return path


@pytest.fixture
def catalogue(cad_path):
    """Yield a catalogue whose revision 2 of `plate` has saved limits that differ from its limits file."""
    with Catalogue(cad_path.with_name("parts.db")) as catalogue:
        catalogue.add(cad_path)
        assert catalogue.set_limits("plate", toml=format_roundness(0.2)).revision == 2
        yield catalogue


@pytest.fixture(scope="module")
def edit_limits(tmp_path_factory):
    """Yield a function that returns the plan of the toleranced plate after an edit."""
    (path := tmp_path_factory.mktemp("editor") / "plate.step").write_bytes(
        create_toleranced_plate().to_bytes()
    )
    with Catalogue(path.with_name("parts.db")) as catalogue:
        catalogue.add(path)
        yield lambda toml, **edit: create_draft_plan(
            get_services(catalogue), "plate", toml, LimitsEdit(**edit)
        )


def test_saved_limits_survive_adding_again(catalogue, cad_path):
    assert get_zones(catalogue) == [0.2]
    assert "plate.toml" in catalogue.plan_inspection("plate").notes[0]
    assert catalogue.set_limits("plate", toml=format_roundness(0.2)).revision == 2
    assert not catalogue.add(cad_path, replace=True)[0].changed
    cad_path.with_suffix(".toml").unlink()
    cad_path.write_bytes(cad_path.read_bytes() + b"\n")
    (result,) = catalogue.add(cad_path)
    assert (result.revision_numbers, result.limits) == ([3], "those saved in the catalogue")
    assert "saved limits were kept" in result.notes[0]
    assert get_zones(catalogue) == [0.2]


def test_limits_file_edited_after_save_is_refused_until_resolved(catalogue, cad_path):
    cad_path.with_suffix(".toml").write_text(format_roundness(0.3))
    for action in (lambda: get_zones(catalogue), lambda: catalogue.add(cad_path)):
        with pytest.raises(InputError, match=r"plate\.toml has changed since"):
            action()
    plan = load_editable_plan(get_services(catalogue), "plate")
    assert (plan.limits, "has changed since" in plan.limits_error) == (format_roundness(0.2), True)
    catalogue.set_limits("plate", toml=plan.limits)
    assert get_zones(catalogue) == [0.2]

    cad_path.with_suffix(".toml").write_text(format_roundness(0.4))
    assert "replaced the limits saved with revision 3" in catalogue.add(cad_path, replace=True)[0].notes[0]
    assert get_zones(catalogue) == [0.4]
    for revision, expected_zone_mm in ((2, 0.2), (1, 0.1)):
        catalogue.restore_revision("plate", revision)
        assert get_zones(catalogue) == [expected_zone_mm]


def test_saving_limits_file_itself_follows_its_edits(catalogue, cad_path):
    catalogue.set_limits("plate", cad_path.with_suffix(".toml"))
    cad_path.with_suffix(".toml").write_text(format_roundness(0.3))
    assert get_zones(catalogue) == [0.3]


def test_invalid_or_stale_save_creates_no_revision(catalogue):
    with pytest.raises(InputError, match="hole 9"):
        catalogue.set_limits("plate", toml=format_roundness(0.1).replace("hole 1", "hole 9"))
    with pytest.raises(InputError, match="now at revision 2, not 1"):
        save_limits(get_services(catalogue), "plate", "", "plate.toml", expected_revision=1)
    assert len(catalogue.list_revisions("plate")) == 2


def test_added_size_replaces_previous_and_keeps_comments(edit_limits):
    plan = edit_limits(ANNOTATED_LIMITS, added_entry={"name": "hole 2", "diameter": "H7"})
    assert plan.limits.startswith("# Drawing 1234")
    assert [
        entry.get("diameter", entry.get("Diameter")) for entry in tomllib.loads(plan.limits)["feature"]
    ] == [
        None,
        None,
        "H7",
    ]


def test_removing_characteristic_deletes_only_that_one(edit_limits):
    def list_stated(plan):
        return {
            (item.callout, item.features): item.number
            for item in plan.characteristics
            if item.source != "general"
        }

    stated = list_stated(edit_limits(ANNOTATED_LIMITS))
    assert len(stated) == 6  # Three of the CAD file, and three of the limits.
    for key, number in stated.items():
        assert list_stated(edit_limits(ANNOTATED_LIMITS, removed_number=number)).keys() == stated.keys() - {
            key
        }


def test_removing_each_ignored_feature_deletes_its_entry(edit_limits):
    plan = edit_limits(ANNOTATED_LIMITS, unignored_feature="plane 5")
    assert plan.ignored == ["plane 6"]
    assert len(tomllib.loads(edit_limits(plan.limits, unignored_feature="plane 6").limits)["feature"]) == 1


def test_datum_letter_moves_to_new_feature(edit_limits):
    toml = edit_limits("", added_entry={"name": "hole 1", "datum": "D"}).limits
    plan = edit_limits(toml, added_entry={"name": "hole 2", "datum": "D"})
    assert plan.datums[-1].features == ("hole 2",)
    assert [datum.label for datum in edit_limits(plan.limits, removed_datum="D").datums] == ["A", "B", "C"]


SMALL_HOLE, LARGE_HOLE = (15.0, 20.0, 5.0), (45.0, 20.0, 10.0)


def write_plate(path, *holes):
    path.write_bytes(encode_stl(make_plate(holes=holes)))
    return path


def test_saved_limits_follow_a_renumbered_feature(tmp_path):
    with Catalogue(tmp_path / "parts.db") as catalogue:
        catalogue.add(write_plate(tmp_path / "plate.stl", SMALL_HOLE))
        catalogue.set_limits("plate", toml='datums = ["Hole 1"]\n' + format_roundness(0.2))
        catalogue.add(write_plate(tmp_path / "plate.stl", SMALL_HOLE, LARGE_HOLE))
        assert [item.features for item in catalogue.plan_inspection("plate").tolerances] == [("hole 2",)]
        assert tomllib.loads(catalogue.part("plate").limits_toml)["datums"] == ["hole 2"]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ([SMALL_HOLE], [SMALL_HOLE, LARGE_HOLE], "hole 1 is now hole 2"),
        ([SMALL_HOLE, LARGE_HOLE], [SMALL_HOLE], "no feature where hole 1 was"),
    ],
)
def test_limits_file_that_would_apply_to_another_feature_is_refused(tmp_path, before, after, message):
    (tmp_path / "plate.toml").write_text(format_roundness(0.1))
    with Catalogue(tmp_path / "parts.db") as catalogue:
        catalogue.add(write_plate(tmp_path / "plate.stl", *before))
        with pytest.raises(InputError, match=message):
            catalogue.add(write_plate(tmp_path / "plate.stl", *after))
        assert catalogue.part("plate").revision == 1


def test_limits_file_stays_on_a_feature_that_moved(tmp_path):
    (tmp_path / "plate.toml").write_text(format_roundness(0.1))
    with Catalogue(tmp_path / "parts.db") as catalogue:
        catalogue.add(write_plate(tmp_path / "plate.stl", SMALL_HOLE))
        assert catalogue.add(write_plate(tmp_path / "plate.stl", LARGE_HOLE))[0].revision_numbers == [2]


def test_limits_stay_on_the_top_face_of_a_plate_that_became_thicker(tmp_path):
    def add_plate(thickness_mm):
        (tmp_path / "plate.stl").write_bytes(encode_stl(make_plate((180, 120, thickness_mm), holes=())))
        catalogue.add(tmp_path / "plate.stl")
        return {
            item.location_mm[2]: item.name
            for item in catalogue.plan_inspection("plate").features
            if item.kind == "plane"
        }

    with Catalogue(tmp_path / "parts.db") as catalogue:
        top_name = add_plate(2)[2]
        catalogue.set_limits("plate", toml=f'[[feature]]\nname = "{top_name}"\nflatness = 0.1')
        top_name = add_plate(5)[5]
        assert [item.features for item in catalogue.plan_inspection("plate").tolerances] == [(top_name,)]
