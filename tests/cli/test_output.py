import pytest

from partsight.cli.output import ResultPrinter, append_flags, format_notes


@pytest.mark.parametrize(
    ("message", "flags"),
    [
        ("It may be in inches; give units='in'.", "--units"),
        ("Give `units` and `cad_units`, or `units` on add.", "--units, --cad-units"),
        ("Give a smaller tolerance_mm.", "--tolerance"),
        ("Give `older_than_days` or `max_size_gb`.", "--older-than-days, --max-size-gb"),
        ("mm_per_pixel=nan is invalid.", "--mm-per-pixel"),
        ("Add it with the option `replace`.", "--replace"),
    ],
)
def test_append_flags_names_each_parameter_once(message, flags):
    assert append_flags(message) == f"{message} (Command line: {flags})"


@pytest.mark.parametrize(
    "message",
    ["The part states no units; replace it.", "cad_units.stl is empty.", "a/tolerance_mm is empty."],
)
def test_append_flags_ignores_prose_and_file_names(message):
    assert append_flags(message) == message


def test_failures_and_notes_name_flags(capsys):
    ResultPrinter(as_json=False).print_failure("a.csv", "Give `encoding`.")
    assert "--encoding" in capsys.readouterr().err
    assert "--cad-units" in next(format_notes(["Give `cad_units`."]))
