import pytest

from partsight import InputError
from partsight.files.input_file import InputFile
from partsight.files.tables.batch_csv import read_batch_file


def read_names(text):
    return read_batch_file(InputFile("batch.csv", text.encode()), {"pin", "nut"}.__contains__)


@pytest.mark.parametrize(
    "title", ["Amount", "Qty.", "QTY:", "Qty (pcs)", "Total_Qty", "Pieces", "No. of parts", "Anzahl", "Qté"]
)
def test_read_batch_recognises_count_title(title):
    assert read_names(f"Part;{title}\npin;2\nnut;1\n") == ["pin", "pin", "nut"]


@pytest.mark.parametrize(
    "text",
    [
        "Part No.,Amount,Qty\npin,12.50,2 pcs\nnut,3,1x\n",
        "#,part,note\n1,pin,spare\n2,pin,\n3,nut,\n",
        "Pos.,Name,Weight (g),Rev\n10,pin,4,2\n20,pin,4,2\n30,nut,7,3\n",
        "# name\npin\npin\nnut\n",
    ],
)
def test_read_batch_ignores_columns_that_are_not_counts(text):
    assert read_names(text) == ["pin", "pin", "nut"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("part,Needed\npin,2\nnut,1\n", "column 2, 'Needed', holds numbers"),
        ("part,\npin,1\nnut,2\n", "column 2, '', holds numbers"),
        ("No.,part\n4,pin\n2,nut\n", "column 1, 'No.', holds numbers"),
        ("part,Qty ordered,Qty shipped\npin,2,1\n", "'Qty ordered', holds numbers"),
        ("part,Qty,Quantity\npin,2,3\n", "both give counts"),
    ],
)
def test_read_batch_refuses_ambiguous_counts(text, cause):
    with pytest.raises(InputError, match=cause):
        read_names(text)
