import pytest

from partsight import InputError
from partsight.files.input_file import InputFile
from partsight.files.tables.batch_csv import read_batch_file
from partsight.jobs.parts.name_resolver import PartNameResolver

RESOLVER = PartNameResolver(["voron/Block", "voron/clip", "prusa/clip", "m5", "M5"])


@pytest.mark.parametrize(
    "typed_name",
    ["voron/Block", "VORON/block", "block", r"voron\Block.STL", '"block";', r"C:\cad\voron\block.step"],
)
def test_name_variants_resolve_to_one_part(typed_name):
    assert RESOLVER.resolve_unique_name(typed_name) == "voron/Block"
    assert RESOLVER.resolve_unique_name("M5") == "M5"


@pytest.mark.parametrize(
    ("typed_name", "cause"),
    [
        ("clip", "voron/clip or prusa/clip"),
        ("prusa/block.stl", "no part called"),
        ("m5.stl", "m5 or M5"),
        ("voron/Blok", "did you mean voron/Block"),
    ],
)
def test_ambiguous_or_unknown_name_is_rejected(typed_name, cause):
    with pytest.raises(InputError, match=cause):
        RESOLVER.resolve_unique_name(typed_name)


def resolve_batch_text(text, encoding="utf-8"):
    resolver = PartNameResolver(["Bügel", "pin", "m3, long", "v2/part"])
    source = InputFile("batch.csv", text.encode(encoding))
    typed_names = read_batch_file(source, lambda name: bool(resolver.find_matches(name)), encoding)
    return list(map(resolver.resolve_unique_name, typed_names))


@pytest.mark.parametrize(
    "text",
    [
        "Bügel\rpin\rpin\rM3, long\r",
        '# Tray 4\r\nsep=;\r\nBügel;;\r\n;;\r\npin; pin;"m3, long"\r\n',
        'Tray 4\n\nName\nbügel\npin\npin\n"m3, long"',
        "Pos;Parts;Qty\n1;Bügel;\n2;pin;2,0\n3;part;0\n4;m3, long;1\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_batch_file_variants_give_the_same_parts(text, encoding):
    assert resolve_batch_text(text, encoding) == ["Bügel", "pin", "pin", "m3, long"]


def test_part_name_is_not_mistaken_for_a_header():
    assert resolve_batch_text("Bu\u0308gel\npart\npin\n") == ["Bügel", "v2/part", "pin"]
    with pytest.raises(InputError, match="no part called 'name'"):
        resolve_batch_text("Bügel\nname\npin\n")
    with pytest.raises(InputError, match=r"batch.csv, line 2: the qty is 1,5"):
        resolve_batch_text("name;qty\npin;1,5\n")
