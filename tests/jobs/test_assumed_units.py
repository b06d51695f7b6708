import pytest

import partsight
from partsight.files.cad.mesh_formats import encode_stl
from partsight.files.input_file import InputFile
from partsight.jobs.inspection.assumed_units import is_plausible_scale, scale_model
from tests.generators import parts
from tests.inspection.conftest import get_dented_points, get_nominal_points

INCH_MM = 25.4


def make_cad(unit_mm):
    return InputFile("bracket.stl", encode_stl(scale_model(parts.make_bracket(), 1 / unit_mm)))


def inspect_in_inches(points_mm, **options):
    return partsight.inspect(points_mm / INCH_MM, cad=make_cad(INCH_MM), tolerance_mm=0.2, **options)


def test_dented_part_in_inches_is_incomplete_and_names_the_options():
    result = inspect_in_inches(get_dented_points())
    assert result.verdict == "incomplete"
    assert "`units` and `cad_units`" in result.reasons[0]
    assert inspect_in_inches(get_dented_points(), units="in", cad_units="in").verdict == "fail"


def test_valid_part_in_inches_passes_in_both_units():
    result = inspect_in_inches(get_nominal_points())
    assert result.verdict == "pass"
    assert "passes in both" in result.notes[-1]


@pytest.mark.parametrize("option", ["units", "cad_units"])
def test_either_stated_unit_is_trusted(option):
    assert inspect_in_inches(get_dented_points(), **{option: "mm"}).verdict == "pass"


def test_catalogue_part_is_checked_until_its_unit_is_stated(tmp_path):
    with partsight.Catalogue(tmp_path / "parts.db") as catalogue:
        for units, expected in ((None, "incomplete"), ("mm", "pass")):
            catalogue.add(make_cad(INCH_MM), units=units)
            assert (
                catalogue.inspect(get_dented_points() / INCH_MM, part="bracket", tolerance_mm=0.2).verdict
                == expected
            )


def test_ordinary_millimetre_part_passes_without_a_note():
    result = partsight.inspect(get_nominal_points(), cad=make_cad(1.0))
    assert (result.verdict, result.notes) == ("pass", ())


@pytest.mark.parametrize(
    ("length", "noise", "expected"),
    [(3, 0.02, True), (30, 0.002, True), (20, 0.02, False), (200, 0.001, False)],
)
def test_inches_are_plausible_for_small_numbers_or_low_noise(length, noise, expected):
    assert is_plausible_scale(INCH_MM * length, INCH_MM * noise) == expected
