import pytest

from gpureg.io.points import read_points
from gpureg.io.tables import read_table, write_table

SAVED = {
    "clean": "x,y\n1.5,-2\n1200.25,4\n",
    "no header": "1.5,-2\n1200.25,4",
    "excel": "\ufeffsep=;\r\nX;Y;\r\n1,5;-2;\r\n;;\r\n1.200,25;4;\r\n",
    "title": "Landmarks, slide 4\n\nid\tY (px)\tX (px)\na\t-2\t1.5\n\nb\t4\t1,200.25\n",
    "quoted": '"x", "y"\n"1,5", "\u22122"\n"1 200,25", "4"\n',
    "total": "name,x,y\na,1.5,-2\nb,1200.25,4\nTotal,1201.75,2\n",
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
