import pytest

from partsight import InputError
from partsight.files.input_file import InputFile
from partsight.files.tables.gauge_csv import read_gauge_readings, read_gauge_values


def make_table(*lines):
    return InputFile("study.csv", "\r\n".join(lines).encode())


@pytest.mark.parametrize("cell", ["1204.5", "1204,5", "1,204.5", "1.204,5", "1\xa0204,5", "1'204.5"])
def test_value_is_read_with_any_decimal_mark_and_digit_grouping(cell):
    assert read_gauge_values(make_table("trial;value", f"1;{cell}")) == [1204.5]


def test_three_decimals_after_a_comma_are_decimals():
    assert read_gauge_values(make_table("trial;value", "1;12,204", "2;12")) == [12.204, 12]


def test_comma_that_may_mark_thousands_is_refused():
    with pytest.raises(InputError, match="line 3: the comma in '1,204'"):
        read_gauge_values(make_table("trial,value", "1,998", '2,"1,204"'))


@pytest.mark.parametrize("units", [",,,mm", "-,,-,-", ",,,[µm]"])
def test_row_of_units_is_skipped_and_label_spaces_are_normalised(units):
    table = make_table("part,operator,trial,value", units, "1,Day shift,1,2.5", "1,day\xa0shift,2,2.75")
    assert read_gauge_readings(table) == [("1", "Day shift", "1", 2.5), ("1", "Day shift", "2", 2.75)]
