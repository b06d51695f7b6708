import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from partsight import InputError, Surface
from partsight.demo.demo_parts import make_plate
from partsight.files.cad.mesh_formats import encode_point_cloud_ply, encode_stl
from partsight.files.input_file import InputFile
from partsight.files.scans import loader, xyz_rows
from partsight.files.scans.loader import load_scan
from partsight.files.scans.xyz_reader import parse_xyz_text

POINTS = np.random.default_rng(0).uniform(-80, 80, (60, 3)).round(3)


def format_points(
    row="{x} {y} {z}", *, header_text="", footer_text="", newline="\n", decimal=".", points=POINTS
):
    """Return `points` as text, each by the template `row` with the fields x, y, z and the row number n."""
    rows = [
        row.format(
            n=n,
            **{axis: f"{value:.3f}".replace(".", decimal) for axis, value in zip("xyz", point, strict=True)},
        )
        for n, point in enumerate(points, 1)
    ]
    return (header_text + "\n".join(rows) + "\n" + footer_text).replace("\n", newline)


def load_text_points(text, encoding="utf-8", units=None):
    return load_scan(InputFile("scan.csv", text.encode(encoding)), units).points


@pytest.mark.parametrize(
    "text",
    [
        format_points(),
        format_points(newline="\r\n"),
        format_points(newline="\r"),
        format_points(newline="\n\n"),
        format_points("   {x}    {y}  {z}  "),
        format_points("{x},{y},{z}", header_text="X,Y,Z\n"),
        format_points("{x}, {y}, {z},"),
        format_points("{x}\t{y}\t{z}", decimal=","),
        format_points("{x} {y} {z}", decimal=","),
        format_points(
            "{x};{y};{z}", decimal=",", header_text="Messung 12.03.2026;;\n;;\nx;y;z\n", footer_text=";;\n"
        ),
        format_points('"{x}","{y}","{z}"', decimal=",", header_text='"x","y","z"\n'),
        format_points("{x}|{y}|{z}"),
        format_points("{x} {y} {z} 255 128 0", header_text="60\n"),
        format_points("{x} {y} {z} 0.0 0.0 1.0", header_text="//X Y Z Nx Ny Nz\n"),
        format_points("{z},7,{x},{y}", header_text="Z,Intensity,X,Y\n"),
        format_points("{n},{x},{y},{z}"),
        format_points("P{n};{x};{y};{z}"),
        format_points("{n},{x},{y},{z}", header_text="Point ID,X (mm),Y (mm),Z (mm)\n"),
        format_points(header_text="# Scanner 3000, firmware 1.2\n# 60 points\n", footer_text="END\n"),
        format_points(header_text="2026 03 12\nx y z\n"),
        format_points("{x},{y},{z}", header_text="sep=,\n", footer_text="nan,nan,nan\n,,\n#N/A,#N/A,#N/A\n"),
        format_points(footer_text="# 1.0 2.0 3.0\n#4.0 5.0 6.0\n1.5 2.5 nan\n1.5 -1.#IND 2.5\n\x1a"),
        format_points("{x},{y},{z} # checked"),
        format_points("#{n},{x},{y},{z}"),
        format_points("Maß {n};{x};{y};{z}"),
        format_points("{x}\t\t{y}\t{z}"),
        format_points().rstrip(),
        format_points(
            "1.5,2,3,{x},{y},{z}", header_text="Normals:0,Normals:1,Normals:2,Points:0,Points:1,Points:2\n"
        ),
        format_points("7,{x},{y},{z},9", header_text="Scalar,Points_0,Points_1,Points_2,Points_Magnitude\n"),
        format_points(
            "1;{x};2;{y};3;{z}", header_text="X Nominal;X Actual;Y Nominal;Y Actual;Z Nominal;Z Actual\n"
        ),
        format_points("1;2;3;{x};{y};{z}", header_text="X;Y;Z;measuredX;measuredY;measuredZ\n"),
        format_points("1.5 2 3 {x} {y} {z}", header_text="nx ny nz x y z\n"),
        format_points("7 {x} {y} {z}", header_text="Point ID X Y Z\n"),
        format_points("7 {x} {y} {z} 1 2 3", header_text="Point ID X [mm] Y [mm] Z [mm] R G B\n"),
        format_points("7 {x} {y} {z} 9", header_text="Scan Line X Y Z Signal Strength\n"),
        format_points(
            "7 1 2 3 {x} {y} {z}", header_text="ID X Nominal Y Nominal Z Nominal X Actual Y Actual Z Actual\n"
        ),
        format_points(
            "1 2 3 {x} {y} {z}", header_text="Normal X Normal Y Normal Z Point X Point Y Point Z\n"
        ),
        format_points("{x} {y} {z} 1 2 3", header_text="# Columns: x y z\n"),
        format_points("{y},{x},{z}", header_text="Northing,Easting,Elevation\n"),
        format_points("4,{x},{y},{z}", header_text="Height,X in mm,Y in mm,Z in mm\n"),
        format_points("{n} {x} {y} {z}", header_text="x y z\n"),
        format_points("{n},{x},{y},{z}", header_text=",0,1,2\n"),
        format_points("{x},{y},{z}", header_text="0,1,2\n"),
        format_points(
            "{n},{x},{y},{z}", header_text="id,x,y,z\n", footer_text="Total,1.5,2.5,3.5\nMean,1,2,3\n"
        ),
        format_points("{x},{y},{z}", header_text="x,y,depth\n"),
        format_points("{n}.0 {x} {y} {z}"),
        format_points("0.6 0 -0.8 {x} {y} {z}"),
        "".join(f"{index * 37 % 61} {x} {y} {z}\n" for index, (x, y, z) in enumerate(POINTS)),
        format_points(footer_text="0 0 0\n" * 200),
        format_points(header_text="0 -0 0\n" * 2),
        format_points(footer_text="-9999 -9999 -9999\n" * 200),
        format_points(points=POINTS[:30], header_text="30\n")
        + format_points(points=POINTS[30:], header_text="30\n"),
    ],
)
def test_text_scan_variants_load_same_points(text):
    assert load_text_points(text) == pytest.approx(POINTS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_scan_title_may_have_any_encoding(encoding):
    assert load_text_points(
        format_points("{x};{y};{z}", header_text="Prüfteil\n"), encoding
    ) == pytest.approx(POINTS)


@pytest.mark.parametrize(
    ("grouping", "decimal"), [(" ", ","), ("\u202f", ","), (".", ","), (",", "."), ("'", ".")]
)
def test_thousands_separators_are_removed(grouping, decimal):
    translation = str.maketrans(",.", grouping + decimal)
    text = "\n".join(
        ";".join(f"{value:,.2f}".translate(translation) for value in point) for point in POINTS * 100
    )
    assert load_text_points(text) == pytest.approx(POINTS * 100)


@pytest.mark.parametrize(
    "number_format", ["{:.4f}", "{:+.0f}.", "{:.18e}", "{:.6E}", "{:.30f}", "{!r}", "{:012.3f}"]
)
def test_parsed_numbers_equal_python_floats(number_format, monkeypatch):
    monkeypatch.setattr(xyz_rows, "_BLOCK_CHARACTERS", 500)
    rng = np.random.default_rng(1)
    values = rng.normal(size=(300, 3)) * 10.0 ** rng.integers(-12, 9, (300, 3))
    rows = [[number_format.format(value) for value in row] for row in values.tolist()]
    expected = np.array([[float(cell) for cell in row] for row in rows])
    points, _ = parse_xyz_text(InputFile("scan.csv", "\n".join(map(" ".join, rows)).encode()))
    assert points == pytest.approx(expected, rel=1e-15, abs=0)


@pytest.mark.parametrize("cell", ["1.2.3", "1e", "1e+", ".", "1 2", "1-2", "0x10", "2mm", "--1"])
def test_malformed_number_is_refused(cell):
    text = format_points("{x};{y};{z}", footer_text=f"1;{cell};3\n", newline="\r\n")
    with pytest.raises(InputError, match="line 61"):
        load_text_points(text)


def test_header_unit_is_applied():
    assert load_text_points(format_points("{x},{y},{z}", header_text="x [m],y [m],z [m]\n")) == pytest.approx(
        POINTS * 1000
    )
    assert load_text_points(
        format_points("{x} {y} {z}", header_text="PosX_m PosY_m PosZ_m\n")
    ) == pytest.approx(POINTS * 1000)
    assert load_text_points(format_points("{x},{y},{z},1", header_text="x,y,z,range (m)\n")) == pytest.approx(
        POINTS
    )
    assert load_text_points(format_points(), units="in") == pytest.approx(POINTS * 25.4)


@pytest.mark.parametrize(
    ("header", "mm_per_unit"),
    [
        ("x [\u00b5m],y [\u00b5m],z [\u00b5m]", 0.001),
        ("X/\u03bcm,Y/\u03bcm,Z/\u03bcm", 0.001),
        ("x_microns,y_microns,z_microns", 0.001),
        ("X (meters),Y (meters),Z (meters)", 1000),
        ("X Actual (ft),Y Actual (ft),Z Actual (ft)", 304.8),
        ("x,y,z (inches)", 25.4),
        ("x [mm],y [mm],z [um]", [1, 1, 0.001]),
        ("x,y,z\n[cm],[cm],[cm]", 10),
        ("# Units: Inches", 25.4),
        ("Length unit,m,\nAngle unit,deg,\nx,y,z", 1000),
        ("# Coordinates in metres", 1000),
    ],
)
def test_load_scan_applies_stated_unit(header, mm_per_unit):
    scan = load_scan(InputFile("scan.csv", format_points("{x},{y},{z}", header_text=header + "\n").encode()))
    assert scan.points == pytest.approx(POINTS * mm_per_unit)
    assert scan.units is not None


def test_load_scan_reports_unstated_unit_as_none():
    assert [load_scan(POINTS, units).units for units in (None, "IN")] == [None, "in"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (format_points(header_text="x[\u00b5m] y[\u00b5m] z[\u00b5m]\n"), "cp1252"),
        (format_points("1\xa0000,5;2\xa0000,5;{z}", decimal=","), "cp1252"),
        (format_points(), "utf-16-le"),
    ],
    ids=["unit", "thousands", "unmarked"],
)
def test_load_scan_refuses_undecodable_unit_or_number(text, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        load_text_points(text, encoding)


def test_load_scan_keeps_map_coordinates_unless_rounded():
    points_m = POINTS / 1000 + [512_345, 5_400_123, 310]
    assert load_scan(points_m, "m").points == pytest.approx(points_m * 1000, rel=0, abs=1e-5)
    with pytest.raises(InputError, match="double precision"):
        load_scan(points_m.astype(np.float32), "m")


def test_load_scan_keeps_single_point_at_origin():
    assert len(load_scan(np.vstack([POINTS, [0, 0, 0]])).points) == len(POINTS) + 1


def test_load_scan_checks_pts_counts():
    text = format_points(points=POINTS[:25], header_text="25\n") + format_points(
        points=POINTS[25:], header_text="35\n"
    )
    assert load_scan(InputFile("scan.pts", text.encode())).points == pytest.approx(POINTS)
    for truncated in (format_points(header_text="61\n"), text[: text.rindex("\n", 0, -1)]):
        with pytest.raises(InputError, match="cut off: it declares 6"):
            load_scan(InputFile("scan.pts", truncated.encode()))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("VERSION 0.7\nFIELDS\tx\ty\tz\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nPOINTS 60", "{x}\t{y}\t{z}"),
        ("# .PCD v.5\nVERSION .5\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 30\nHEIGHT 2", "{x}  {y} {z} "),
        ("COLUMNS z x y\nPOINTS 60", "{z} {x} {y}"),
        ("FIELDS h _ x y z\nSIZE 4 1 4 4 4\nTYPE F U F F F\nCOUNT 2 0 1 1 1\nPOINTS 60", "1 2 {x} {y} {z}"),
    ],
)
def test_load_scan_reads_text_pcd(header, row):
    data = format_points(row, header_text=header + "\nDATA ascii\n", newline="\r\n").encode()
    assert load_scan(InputFile("scan.pcd", data)).points == pytest.approx(POINTS)
    with pytest.raises(InputError, match=r"cut off|not a point"):
        load_scan(InputFile("scan.pcd", data[:-100]))


@pytest.mark.parametrize("layout", ["binary", "binary_compressed"])
def test_load_scan_reads_binary_pcd_with_padding(layout):
    import lzf

    header = (
        "VERSION .7\nFIELDS _ x _ y z ring\nSIZE 1 4 1 4 8 2\nTYPE U F U F F U\nCOUNT 4 1 0 1 1 9\n"
        f"WIDTH 60\nHEIGHT 1\nPOINTS 60\nDATA {layout}\n"
    )
    table = np.zeros(60, [("_", "u1", 4), ("x", "<f4"), ("y", "<f4"), ("z", "<f8"), ("ring", "<u2", 9)])
    table["x"], table["y"], table["z"] = POINTS.T
    body = table.tobytes()
    if layout == "binary_compressed":
        fields = b"".join(table[field].tobytes() for field in table.dtype.names[1:])
        body = struct.pack("<II", len(compressed := lzf.compress(fields)), len(fields)) + compressed
    data = header.encode() + body
    assert load_scan(InputFile("scan.pcd", data)).points == pytest.approx(POINTS, abs=1e-4)
    with pytest.raises(InputError, match="cut off"):
        load_scan(InputFile("scan.pcd", data[:-50]))


GEOGRAPHIC_WKT = 'GEOGCS["WGS 84",UNIT["degree",0.0174532925199433]]'
PROJECTED_WKT = f'PROJCS["grid",{GEOGRAPHIC_WKT},UNIT["foot",0.3048]]'


def make_las(crs):
    """Return POINTS and ten withheld points as LAS. `crs` is WKT or a dictionary of GeoTIFF keys."""
    import laspy
    from laspy.vlrs import known

    las = laspy.create(point_format=6 if isinstance(crs, str) else 0)
    las.header.scales = [0.001] * 3
    las.x, las.y, las.z = np.vstack([POINTS, POINTS[:10] + 5]).T
    las.withheld = np.arange(70) >= 60
    if isinstance(crs, str):
        las.vlrs.append(known.WktCoordinateSystemVlr(crs))
    elif crs:
        las.vlrs.append(directory := known.GeoKeyDirectoryVlr())
        directory.geo_keys = [known.GeoKeyEntryStruct(key, 0, 1, value) for key, value in crs.items()]
    las.write(file := io.BytesIO())
    return InputFile("scan.las", file.getvalue())


@pytest.mark.parametrize(
    ("crs", "mm_per_unit"),
    [
        ({}, 1),
        ({3076: 9001}, 1000),
        ({3072: 32632}, 1000),
        ({3076: 9002, 4099: 9001}, [304.8, 304.8, 1000]),
        (PROJECTED_WKT, 304.8),
        (f'COMPD_CS["both",{PROJECTED_WKT},VERT_CS["up",UNIT["metre",1]]]', [304.8, 304.8, 1000]),
        ('ENGCRS["shop",CS[Cartesian,3],LENGTHUNIT["centimetre",0.01]]', 10),
    ],
)
def test_load_scan_applies_las_unit_and_drops_withheld_points(crs, mm_per_unit):
    assert load_scan(make_las(crs)).points == pytest.approx(POINTS * mm_per_unit)


@pytest.mark.parametrize("crs", [{1024: 2}, GEOGRAPHIC_WKT])
def test_load_scan_refuses_geographic_las(crs):
    with pytest.raises(InputError, match="longitudes"):
        load_scan(make_las(crs))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            format_points("{x},{y},{z}", header_text="X Nominal,Y Nominal,Z Nominal\n"),
            "no measured coordinates",
        ),
        (format_points("{x},{y},{z},1,2,3", header_text="x1,y1,z1,x2,y2,z2\n"), "several sets"),
        (format_points("{x},{y},{z},1,2,3", header_text="x,y,z,x,y,z\n"), "several sets"),
        (format_points("7 {x} {y} {z} 1 2", header_text="Scan Line X Y Z Red Green\n"), "which title"),
        (
            format_points("7,{x},{y},{z}", header_text="Gain,Across,Along,Up\n"),
            "title those of the coordinates",
        ),
        (format_points("{x},{y},{z}", header_text="x [0.1 mm],y [0.1 mm],z [0.1 mm]\n"), "scaled unit"),
        (format_points("{n},{x},{y}", header_text="id,x,y\n"), "'x' where y is expected"),
        (format_points(header_text="XY unit: mm\nZ unit: um\n"), "units mm and um"),
        (format_points("{x},{y},{z}", decimal=","), "commas both"),
        (format_points(footer_text="1.5 2.5\n"), "line 61"),
        (format_points("{x} {y}"), "three numbers"),
        (format_points(points=POINTS[:3]), "too few points"),
    ],
)
def test_ambiguous_text_is_refused_with_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        load_text_points(text)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 1500), st.text('0123456789.,;-e \t\n"x|', max_size=6)), max_size=5))
def test_corrupted_text_gives_finite_points_or_input_error(edits):
    text = format_points("{x};{y};{z}", header_text="x;y;z\n")
    for offset, replacement in edits:
        text = text[:offset] + replacement + text[offset + 2 :]
    try:
        points, _ = parse_xyz_text(InputFile("scan.csv", text.encode()))
    except InputError as error:
        assert "scan.csv" in str(error)
    else:
        assert points.shape[1] == 3 and 45 <= np.isfinite(points).all(axis=1).sum() <= 66


def write_scan_file(suffix, tmp_path):
    path = tmp_path / f"scan{suffix}"
    if suffix == ".ply":
        path.write_bytes(encode_point_cloud_ply(POINTS))
    elif suffix == ".npy":
        np.save(path, np.vstack([POINTS, [np.nan] * 3]))
    elif suffix == ".pcd":
        from pypcd4 import PointCloud

        PointCloud.from_xyz_points(POINTS.astype(np.float32)).save(path)
    elif suffix == ".las":
        import laspy

        las = laspy.create()
        las.header.scales = [0.001] * 3
        las.x, las.y, las.z = POINTS.T
        las.write(path)
    else:
        import pye57

        with pye57.E57(str(path), mode="w") as file:
            file.write_scan_raw({f"cartesian{axis}": POINTS[:, n] / 1000 for n, axis in enumerate("XYZ")})
    return path


@pytest.mark.parametrize("suffix", [".ply", ".npy", ".pcd", ".las", ".e57"])
def test_binary_scan_loads_unless_truncated(suffix, tmp_path):
    path = write_scan_file(suffix, tmp_path)
    assert load_scan(path).points == pytest.approx(POINTS, abs=1e-3)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=path.name):
        load_scan(path)


@pytest.mark.parametrize("comment_line", ["", "comment in the middle\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_ply_loads_unless_truncated(comment_line, newline):
    header = (
        f"ply\nformat ascii 1.0\ncomment a scanner\nelement vertex 60\nproperty float z\n{comment_line}"
        "property uchar red\nproperty float x\nproperty float y\n"
        "element range_grid 1\nproperty list uchar int vertex_indices\nend_header\n"
    )
    data = format_points("{z} 9 {x} {y}", header_text=header, footer_text="1 0\n", newline=newline).encode()
    assert load_scan(InputFile("scan.PLY", data)).points == pytest.approx(POINTS, abs=1e-4)
    with pytest.raises(InputError, match="cut off"):
        load_scan(InputFile("scan.ply", data[:-200]))


def test_coarse_mesh_is_resampled_on_its_surface():
    model = make_plate()
    points = load_scan(InputFile("scan.stl", encode_stl(model))).points
    assert len(points) > 50_000
    assert np.abs(Surface(model.vertices, model.triangles).deviations(points)).max() < 1e-4


def test_pickled_npy_is_refused():
    np.save(file := io.BytesIO(), np.array([{}] * 30, dtype=object))
    with pytest.raises(InputError, match="cannot be read"):
        load_scan(InputFile("scan.npy", file.getvalue()))


def test_point_limit_is_checked_from_header():
    header = f"ply\nformat ascii 1.0\nelement vertex {loader.MAX_POINTS + 1}\nend_header\n"
    with pytest.raises(InputError, match="past the limit"):
        load_scan(InputFile("scan.ply", header.encode()))


@pytest.mark.parametrize(
    "array", [np.zeros((0, 3)), np.ones((50, 2)), np.full((50, 3), np.nan), np.ones((50, 3))]
)
def test_degenerate_array_is_refused(array):
    with pytest.raises(InputError):
        load_scan(array)


@pytest.mark.parametrize(("layout", "order"), [("little", "<"), ("big", ">")])
@pytest.mark.parametrize("kind", ["double", "float64"])
def test_binary_ply_skips_properties_between_axes(layout, order, kind):
    table = np.zeros(
        len(POINTS), [("red", "u1"), ("z", order + "f8"), ("x", order + "f4"), ("y", order + "f4")]
    )
    table["red"] = ord("\n")  # The body's first byte is no part of the header.
    table["x"], table["y"], table["z"] = POINTS.T
    header = (
        f"ply\nformat binary_{layout}_endian 1.0\nelement vertex 60\nproperty uchar red\n"
        f"property {kind} z\nproperty float x\nproperty float y\nend_header\n"
    )
    scan = load_scan(InputFile("scan.ply", header.encode() + table.tobytes()))
    assert scan.points == pytest.approx(POINTS, abs=1e-4)
