import errno
import io
import os

import numpy as np
import pytest
from PIL import Image

from partsight import InputError
from partsight.files.images.png_writer import encode_png
from partsight.files.output_file import remove_output, write_output
from partsight.files.output_formats import HTML_REPORT, PDF_DOCUMENT, PNG_IMAGE, make_csv_format

TABLE = make_csv_format("a table", tuple("abcdefg"))


def encode_image(image_format, level):
    buffer = io.BytesIO()
    Image.new("L", (8, 8), level).save(buffer, image_format)
    return buffer.getvalue()


FORMATS = {
    "r.HTML": (HTML_REPORT, lambda version: f"<html>{version}</html>".encode()),
    "i.png": (PNG_IMAGE, lambda version: encode_image("PNG", version)),
    "d.pdf": (PDF_DOCUMENT, lambda version: encode_image("PDF", version)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_write_output_replaces_only_signed_files(tmp_path, name):
    (output_format, make_content), path = FORMATS[name], tmp_path / "new" / name
    write_output(path, make_content(1), output_format)
    first_output = path.read_bytes()
    write_output(path, make_content(2), output_format)
    assert path.read_bytes() != first_output
    path.write_bytes(user_content := make_content(3))
    with pytest.raises(InputError, match="not replaced"):
        write_output(path, make_content(4), output_format)
    with pytest.raises(InputError, match="not replaced"):
        remove_output(path, output_format)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (user_content, [path])


def test_signed_png_decodes_to_the_same_pixels(tmp_path):
    write_output(path := tmp_path / "i.png", encode_image("PNG", 7), PNG_IMAGE)
    with Image.open(path) as image:
        assert (np.asarray(image) == 7).all()


def test_pdf_with_an_incremental_update_is_protected(tmp_path):
    write_output(path := tmp_path / "d.pdf", encode_image("PDF", 1), PDF_DOCUMENT)
    Image.new("L", (8, 8)).save(path, append=True)
    with pytest.raises(InputError, match="not replaced"):
        write_output(path, encode_image("PDF", 2), PDF_DOCUMENT)


def test_unsigned_png_is_replaced_if_generated_name_or_identical(tmp_path):
    old_image, new_image = (encode_png(np.full((8, 8), level, np.uint8)) for level in (1, 2))
    for name in ("a-annotated.png", "photo.png"):
        (tmp_path / name).write_bytes(old_image)
    write_output(tmp_path / "a-annotated.png", new_image, PNG_IMAGE)
    with pytest.raises(InputError, match="not replaced"):
        write_output(tmp_path / "photo.png", new_image, PNG_IMAGE)
    write_output(tmp_path / "photo.png", old_image, PNG_IMAGE)


def test_csv_with_fewer_columns_is_replaced_and_with_added_columns_is_protected(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b,c,d,e,f\n1,2,3,4,5,6\n")
    write_output(path, iter(["a,b,c,d,e,f,g\r\n", "µ\r\n"]), TABLE)
    assert path.read_bytes() == "a,b,c,d,e,f,g\r\nµ\r\n".encode()
    path.write_text("a,b,c,d,e,f,g,comment\n")
    with pytest.raises(InputError, match="not replaced"):
        write_output(path, "", TABLE)


def test_failed_write_keeps_the_previous_file(tmp_path):
    def generate_lines():
        yield "a,b,c,d,e\n"
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_output(path := tmp_path / "t.csv", "a,b,c,d,e\nold\n", TABLE)
    with pytest.raises(InputError, match="No space"):
        write_output(path, generate_lines(), TABLE)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("a,b,c,d,e\nold\n", [path])


def test_symbolic_link_and_mode_are_preserved(tmp_path):
    (target := tmp_path / "target.csv").touch(mode=0o600)
    (link := tmp_path / "link.csv").symlink_to(target)
    write_output(link, "new", TABLE)
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_inherited_descriptor_is_appended_to(capfd):
    write_output("/dev/stdout", "a,b\n", TABLE)
    assert capfd.readouterr().out == "a,b\n"


@pytest.mark.parametrize("name", ["r.pdf", "r", "r.html.txt"])
def test_mismatched_suffix_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"end its name with \.html"):
        write_output(tmp_path / name, "<html>", HTML_REPORT)
    assert list(tmp_path.iterdir()) == []
