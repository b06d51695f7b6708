from partsight.identification.identity import Identity, PartCandidate
from partsight.jobs.inspection.part_selection import (
    reconcile_selection,
    select_part_from_photo,
    select_part_from_scan,
)

CLAMP = Identity("unknown", None, "shape")
AMBIGUOUS = Identity("ambiguous", None, "shape", (PartCandidate("left", 0.5), PartCandidate("right", 0.5)))


def make_shape_identity(part):
    return Identity("identified", part, "shape", (PartCandidate(part, 1.0),))


def make_mark_identity(part, serial):
    return Identity("identified", part, "mark", (PartCandidate(part, 1.0),), payload=serial, serial=serial)


def test_scan_selection_uses_only_the_largest_object():
    assert select_part_from_scan([make_shape_identity("bracket"), CLAMP], "scan").part == "bracket"
    assert select_part_from_scan([CLAMP, make_shape_identity("screw")], "scan").part is None
    assert (
        select_part_from_scan([make_shape_identity("bracket"), make_shape_identity("screw")], "scan").part
        is None
    )
    assert "left or right" in select_part_from_scan([AMBIGUOUS], "scan").reason
    assert select_part_from_scan([], "scan").part is None


def test_photo_selection_has_a_serial_only_for_a_single_part():
    assert select_part_from_photo([CLAMP, make_mark_identity("bracket", "7")], "photo").identity.serial == "7"
    for objects in (
        [make_mark_identity("bracket", "7"), make_mark_identity("bracket", "8")],
        [make_shape_identity("plate"), make_mark_identity("bracket", "7")],
    ):
        selection = select_part_from_photo(objects, "photo")
        assert (selection.part, selection.identity) == (None, None)


def test_reconcile_selection_rejects_a_contradicting_photo():
    marked_selection = select_part_from_photo([make_mark_identity("left/bracket", "7")], "photo")
    assert (
        reconcile_selection(marked_selection, "bracket", ["left/bracket", "bracket"], "photo").part
        == "bracket"
    )
    assert (
        reconcile_selection(marked_selection, "bracket", ["right/bracket", "bracket"], "photo").part is None
    )
    ambiguous_selection = select_part_from_photo([AMBIGUOUS], "photo")
    assert reconcile_selection(ambiguous_selection, "left", ["left"], "photo").part == "left"
    assert reconcile_selection(ambiguous_selection, "spacer", ["spacer"], "photo").part is None


def test_selection_counts_an_ambiguous_second_part():
    assert select_part_from_scan([make_shape_identity("plate"), AMBIGUOUS], "scan").part is None
    assert select_part_from_photo([AMBIGUOUS, make_mark_identity("plate", "7")], "photo").identity is None
