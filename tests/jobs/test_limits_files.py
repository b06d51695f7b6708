import os

import pytest

from partsight.errors import InputError
from partsight.jobs.inspection.cad_inspection import read_limits_text

LIMITS = "tolerance = 0.05"


@pytest.fixture
def cad_path(tmp_path):
    path = tmp_path / "motor-mount.step"
    path.touch()
    return path


@pytest.mark.parametrize(
    "name",
    [
        "motor-mount.toml",
        "Motor-Mount.toml",
        "MOTOR-MOUNT.Toml",
        "motor_mount.toml",
        "motor-mount .toml",
        "motor-mount.toml.txt",
        "motor-mount.toml.toml",
        "motor-mount.txt.toml",
        "motor-mount.step.toml",
    ],
)
def test_unambiguous_name_is_applied(cad_path, name):
    cad_path.with_name(name).write_text(LIMITS)
    assert read_limits_text(cad_path) == LIMITS


@pytest.mark.parametrize(
    "ending",
    [".tml", ".toml.rtf", " (1).toml", " - Copy.toml", ".limits.toml", "_limits.toml", ".txt", ".yaml", ""],
)
def test_misnamed_file_is_rejected_by_name(cad_path, ending):
    path = cad_path.with_name(cad_path.stem + ending)
    path.write_text(LIMITS)
    with pytest.raises(InputError, match=r"motor-mount\.toml") as error:
        read_limits_text(cad_path)
    assert path.name in str(error.value)
    cad_path.with_suffix(".toml").write_text("tolerance = 0.1")
    assert read_limits_text(cad_path) == "tolerance = 0.1"


def test_unrelated_files_are_ignored(cad_path):
    for name in ("motor-mount-left.toml", "motor-mount 2.toml", "motor.toml", "motor-mount.toml.bak"):
        cad_path.with_name(name).write_text(LIMITS)
    cad_path.with_suffix(".txt").write_text("1 2 3\n4 5 6\n")
    assert read_limits_text(cad_path) is None


def test_limits_of_a_similarly_named_part_are_ignored(cad_path):
    cad_path.with_name("motor_mount.step").touch()
    cad_path.with_name("motor_mount.toml").write_text(LIMITS)
    assert read_limits_text(cad_path) is None


def test_two_files_are_rejected_only_if_they_differ(cad_path):
    cad_path.with_suffix(".toml").write_text(LIMITS)
    cad_path.with_suffix(".toml.txt").write_text(LIMITS)
    assert read_limits_text(cad_path) == LIMITS
    cad_path.with_suffix(".toml.txt").write_text("tolerance = 0.01")
    with pytest.raises(InputError, match=r"motor-mount\.toml and motor-mount\.toml\.txt"):
        read_limits_text(cad_path)


def test_broken_link_is_rejected(cad_path):
    cad_path.with_suffix(".toml").symlink_to("missing")
    with pytest.raises(InputError, match="cannot be read"):
        read_limits_text(cad_path)


def test_decomposed_accents_match(tmp_path):
    (tmp_path / "e\u0301querre.toml").write_text(LIMITS)
    assert read_limits_text(tmp_path / "\u00e9querre.stl") == LIMITS


def test_file_created_after_a_cached_listing_is_found(cad_path):
    os.utime(cad_path.parent, (0, 0))
    assert read_limits_text(cad_path) is None
    cad_path.with_suffix(".toml").write_text(LIMITS)
    assert read_limits_text(cad_path) == LIMITS
