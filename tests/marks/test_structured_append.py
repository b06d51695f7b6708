"""Structured append: segments encoded by zint, joined within an image or across files."""

import zint

from partsight.marks.codec.structured_append import join_segments
from tests.generators.worn import make_decoded_mark


def build_segment(payload, position, count=3, file_id=b"001002", **settings):
    return make_decoded_mark(payload, structapp=zint.StructApp(position, count, file_id), **settings)


def test_segments_are_joined_by_position_across_files():
    marks = [
        ("c", build_segment(b"EF", 3)),
        ("a", build_segment(b"AB", 1)),
        ("a", make_decoded_mark(b"whole")),
        ("b", build_segment(b"CD", 2)),
    ]
    (joined,) = join_segments(marks)
    assert (joined.message.text, joined.missing, joined.files) == ("ABCDEF", (), ("c", "a", "b"))
    assert joined.message.is_part_data


def test_incomplete_message_lists_missing_positions_and_has_no_text():
    (joined,) = join_segments(
        [("a", build_segment(b"AB", 2, count=4)), ("b", build_segment(b"AB", 2, count=4))]
    )
    result = joined.as_dict()
    assert (result["text"], result["fields"], result["missing"]) == (None, {}, [1, 3, 4])
    assert result["problem"] == "The message lacks pieces 1, 3, 4 of 4."


def test_segments_are_grouped_by_file_id():
    marks = [("a", build_segment(b"A", 1, 2)), ("a", build_segment(b"B", 2, 2, b"001003"))]
    assert [joined.missing for joined in join_segments(marks)] == [(2,), (1,)]


def test_complete_messages_with_one_file_id_are_grouped_by_image():
    marks = [(file, build_segment(f"{file}{position}", position, 2)) for file in "AB" for position in (1, 2)]
    assert [joined.message.text for joined in join_segments(marks)] == ["A1A2", "B1B2"]


def test_conflicting_segments_give_no_message():
    (joined,) = join_segments(
        [("a", build_segment(b"A", 1, 2)), ("b", build_segment(b"B", 1, 2)), ("c", build_segment(b"C", 2, 2))]
    )
    assert (joined.message, joined.conflicting) == (None, (1,))


def test_multibyte_character_is_decoded_across_segments():
    data = "Ж".encode()
    (joined,) = join_segments(
        [("a", build_segment(data[:1], 1, 2, eci=26)), ("a", build_segment(data[1:], 2, 2, eci=26))]
    )
    assert joined.message.text == "Ж"


def test_fields_are_parsed_from_joined_message():
    first = build_segment("[240]AB[21]12", 1, 2, input_mode=zint.InputMode.GS1)
    (joined,) = join_segments([("a", first), ("a", build_segment(b"34", 2, 2))])
    assert (first.fields, joined.as_dict()["fields"]["serial"]) == ({}, "1234")
