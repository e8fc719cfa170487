import numpy as np
import pytest

from gpureg.io.pairs import read_pairs
from gpureg.io.points import read_points
from gpureg.io.tables import read_table, write_table

SAVED = {
    "clean": "x,y\n1.5,-2\n1200.25,4\n",
    "no header": "1.5,-2\n1200.25,4",
    "excel": "\ufeffsep=;\r\nX;Y;\r\n1,5;-2;\r\n;;\r\n1.200,25;4;\r\n",
    "title": "Landmarks, slide 4\n\nid\tY (px)\tX (px)\na\t-2\t1.5\n\nb\t4\t1,200.25\n",
    "quoted": '"x", "y"\n"1,5", "\u22122"\n"1 200,25", "4"\n',
    "total": "name,x,y\na,1.5,-2\nb,1200.25,4\nTotal,1201.75,2\n",
    "summary": " ,Label,X,Y\n1,a,1.5,-2\n2,b,1200.25,4\n3,Mean,600.9,1\n4,SD,847.644,4.243\n5,Min,1.5,-2\n",
    "total under x": "x,y\n1.5,-2\n1200.25,4\nTotal,2\n",
    "points called Min and Max": "name,x,y\nMin,1.5,-2\nMax,1200.25,4\n",
    "spaces": "1.5   -2\n 1200.25 4\n",
    "savetxt": "# x y\n1.5e+00 -2.0e+00\n1.20025e+03 4.0e+00\n",
    "a comment and no header": "# slide 4\n1.5, -2\n1200.25, 4\n",
    "a note of two lines": 'x,y,note\n1.5,-2,"faint,\n\nbut real, I think"\n1200.25,4,5" wide\n',
    "napari": "index,axis-0,axis-1\n0,-2,1.5\n1,4,1200.25\n",
    "napari, on a stack": "index,axis-0,axis-1,axis-2\n0,7,-2,1.5\n1,8,4,1200.25\n",
    "imagej": " ,Area,X,Y\n1,0,1.5,-2\n2,0,1.20025E3,4\n",
}


@pytest.mark.parametrize("name", SAVED)
def test_points_as_people_save_them(tmp_path, name):
    (path := tmp_path / "points.csv").write_text(SAVED[name])
    assert read_points(path, 2, "px").coordinates.tolist() == [[1.5, -2], [1200.25, 4]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n", "columns x, y"),
        ("", "columns x, y"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n3,n/a\n", "line 3: y is 'n/a'"),
        ("x,y\n1,2\n3\n", "line 3: y is empty"),
        ("x,y\n1,5,2,5\n", "line 2: there are more cells"),
        ("x\ty\n1,234\t5\n", "decimals or thousands"),
        ("x,y,X\n1,2,3\n", "more than one column"),
        ("x (inch),y (inch)\n1,2\n", "the unit 'inch'"),
        ("x,y,unit\n1,2,mm\n1,2,px\n", "mixes units"),
        ('x,y,note\n\n1,2,"big\n3,4\n5,6\n', "line 3: a quote opens"),
        ('x,y,note\n1,2,"big\n3,4,"small\n', "line 2: a quote opens"),
        ('x,y,note\n1,2,a\n3,4,"\n5,6,"\n', "line 3: a quote opens"),
        pytest.param('x,y,note\n1,2,"big\n' + "3,4,a\n" * 50_000, "line 2: a quote opens", id="long"),
        ("axis-0,axis-1,axis-2,axis-3\n1,2,3,4\n", "4 axes"),
        ("x (mm),y (mm)\n1,2\n", "in mm, but the transform is in px"),
    ],
)
def test_a_table_that_cannot_be_understood_says_why(tmp_path, text, words):
    (path := tmp_path / "points.csv").write_text(text)
    with pytest.raises(ValueError, match=words):
        read_points(path, 2, "px")


def test_a_stated_unit_is_converted(tmp_path):
    (path := tmp_path / "points.csv").write_text("x_um,y [µm]\n1500,250\n")
    assert read_points(path, 2, "mm").coordinates.tolist() == [[1.5, 0.25]]


def test_text_stays_text_and_reads_back(tmp_path):
    names = ["=cmd|' /C calc'!A0", "-tile.tif", "'=quoted", "-5", "plain"]
    write_table(path := tmp_path / "a.csv", ["name", "x"], [[name, -1.5] for name in names])
    assert path.read_text().splitlines()[1:3] == ["'=cmd|' /C calc'!A0,-1.5", "'-tile.tif,-1.5"]
    assert read_table(path, {"name": ["name"]}, ["name"]).texts("name") == names


def test_a_column_of_units_is_followed(tmp_path):
    (path := tmp_path / "points.csv").write_text("Position X,Position Y,Unit\n1500,250,µm\n")
    np.testing.assert_allclose(read_points(path, 2, "mm").coordinates, [[1.5, 0.25]])


def test_text_that_is_not_utf8_is_named_as_the_cause(tmp_path):
    (path := tmp_path / "points.csv").write_text("x (µm),y (µm)\n1,2\n", encoding="cp1252")
    with pytest.raises(ValueError, match="not UTF-8"):
        read_points(path, 2, "mm")


def test_pairs_may_have_the_names_of_statistics_and_windows_paths(tmp_path):
    rows = "".join(f"{name},scans\\a.png,.\\b.png\n" for name in ("raw", "mean", "max"))
    (path := tmp_path / "pairs.csv").write_text(f"name,fixed,moving\n{rows}Total,3\n")
    files = {"fixed": str(tmp_path / "scans" / "a.png"), "moving": str(tmp_path / "b.png")}
    assert read_pairs(path) == [files | {"name": name} for name in ("raw", "mean", "max")]
