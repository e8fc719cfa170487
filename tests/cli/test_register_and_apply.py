import json
import subprocess
import sys

import numpy as np
import pytest

import gpureg
from gpureg.io.transforms import transform_record
from tests.scenes import error, mapped, pair, texture

FIXED, MOVING, TRUTH = pair()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, image in (("fixed.png", FIXED), ("moving.png", MOVING), ("other.png", texture((150, 170), 7))):
        gpureg.write(name, (image.clip(0, 1) * 255).astype(np.uint8))
    return tmp_path


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_register_writes_its_results_and_prints_them(run, files):
    status, output, _ = run("register", "fixed.png", "moving.png", "-o", "a/b", "--json")
    assert status == 0
    assert names(files / "a/b") == ["overlay.png", "registered.png", "transform.json", "transform.tfm"]
    assert json.loads(output) == json.loads((files / "a/b/transform.json").read_text())
    assert error(json.loads(output)["matrix"], TRUTH, FIXED.shape) < 0.05


def test_a_doubtful_result_is_written_and_exits_with_3(run, files):
    status, output, _ = run("register", "fixed.png", "other.png", "-o", "out", "--report")
    assert (status, output[:8]) == (3, "Doubtful")
    assert "Doubtful" in (files / "out/report.html").read_text()


def test_nothing_is_replaced_unasked_and_nothing_stale_is_left(run, files):
    command = "register", "fixed.png", "moving.png", "-o", "out"
    run(*command, "--report")
    (files / "out/notes.txt").write_text("mine")
    assert run(*command)[0] == 2
    assert run(*command, "--overwrite", "--transform", "projective")[0] == 0
    assert names(files / "out") == ["notes.txt", "overlay.png", "registered.png", "transform.json"]
    assert "is an input" in run("register", "fixed.png", "out/registered.png", "-o", "out", "--overwrite")[2]


@pytest.mark.parametrize(
    "arguments",
    [
        ["absent.png"],
        ["fixed.png", "--metric", "ssim"],
        ["fixed.png", "--fill", "300"],
        ["fixed.png", "--initial", "other.png"],
        ["."],
        ["fixed.png", "--backend", "cuda:99"],
    ],
    ids=" ".join,
)
def test_bad_input_is_one_line_status_2_and_no_output(run, files, arguments):
    status, output, errors = run("register", "moving.png", *arguments, "-o", "out")
    assert (status, output, errors.count("\n"), errors[:14]) == (2, "", 1, "gpureg: error:")
    assert not (files / "out").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("suffix", [".png", ".tif", ".nii", ".nii.gz", ".mha", ".nrrd", ".npy", ".zarr"])
def test_a_full_disk_leaves_the_old_file_and_nothing_half_written(tmp_path, suffix):
    import resource

    gpureg.write(path := tmp_path / f"a{suffix}", np.eye(9, dtype=np.uint8))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**17, limits[1]))
    try:
        with pytest.raises(gpureg.GpuregError, match="cannot write"):
            gpureg.write(
                path, np.random.default_rng(0).integers(0, 60000, (1100, 1100), np.uint16), overwrite=True
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(tmp_path) == [path.name]
    assert np.array_equal(gpureg.read(path).array, np.eye(9))


def test_the_report_is_self_contained_and_names_stay_text(run, files):
    (files / "moving.png").rename(name := "<img src=x onerror=alert(1)>.png")
    run("register", "fixed.png", name, "-o", "out", "--report")
    page = (files / "out/report.html").read_text()
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    assert page.count('src="') == page.count('src="data:') > 5


def test_points_map_both_ways_and_other_columns_stay(run, files):
    run("register", "fixed.png", "moving.png", "-o", "out")
    ((x, y),) = mapped(TRUTH, np.array([[40, 50]]))
    (files / "marks.csv").write_text(f"name,x,y\nnose,{x},{y}\n")
    assert "moving to fixed" in run("apply", "out/transform.json", "marks.csv", "-o", "there.csv")[1]
    assert (
        "fixed to moving" in run("apply", "out/transform.json", "there.csv", "-o", "back.csv", "--inverse")[1]
    )
    for name, expected in (("there.csv", [40, 50]), ("back.csv", [x, y])):
        label, *found = (files / name).read_text().splitlines()[1].split(",")
        assert (label, [float(value) for value in found]) == ("nose", pytest.approx(expected, abs=0.05))


def test_apply_repeats_the_registration_and_keeps_labels(run, files):
    run("register", "fixed.png", "moving.png", "-o", "out")
    run("apply", "out/transform.json", "moving.png", "-o", "again.tif")
    assert np.array_equal(gpureg.read("again.tif"), gpureg.read("out/registered.png"))
    np.save("labels.npy", np.where(FIXED > 0.5, 2**60 + 1, 7))
    run("apply", "out/transform.json", "labels.npy", "-o", "moved.npy", "--labels", "--inverse")
    assert set(np.load("moved.npy").flat) == {0, 7, 2**60 + 1}
    np.save("small.npy", FIXED[:99])
    assert "has shape (99, 170)" in run("apply", "out/transform.json", "small.npy", "-o", "x.npy")[2]


def test_info_checks_every_backend(run, standin):
    backends = json.loads(run("info", "--json")[1])["backends"]
    assert {name: state["works"] for name, state in backends.items()} == {
        "cuda": True,
        "cpu": True,
        "numpy": True,
    }


def test_help_imports_nothing_heavy():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gpureg", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in trace.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "numba", "cupy", "PIL", "rich"}


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_pictures_that_state_no_size_do_not_load_itk(tmp_path, suffix):
    gpureg.write(path := tmp_path / f"a{suffix}", (texture((64, 64)) * 255).astype(np.uint8))
    code = "import sys, gpureg as g; g.save(g.register(*sys.argv[1:3]), sys.argv[3]); print(*sys.modules)"
    assert "SimpleITK" not in subprocess.check_output(
        [sys.executable, "-c", code, path, path, tmp_path / "out"], text=True
    )


@pytest.mark.parametrize(
    ("header", "moving", "fixed"),
    [
        ("x,y", [140, 260], [30, 60]),
        ("x (px),y (px)", [20, 30], [60, 120]),
        ("axis-0,axis-1", [30, 20], [120, 60]),
        ("Centroid X px\tCentroid Y px", [20.5, 30.5], [60.5, 120.5]),
        ("Centroid X µm\tCentroid Y µm", [41, 61], [30.25, 60.25]),
        ("x\ty\tcolor", [20.5, 30.5, -65536], [60.5, 120.5, -65536]),
    ],
)
def test_points_keep_their_tools_convention_between_images_of_different_pixel_size(
    run, files, header, moving, fixed
):
    """Moving pixel (20, 30) lies at (140, 260) µm, and matches fixed pixel (60, 120) at (30, 60) µm."""
    grids = (
        gpureg.Grid((200, 200), np.diag([0.5, 0.5, 1]), "um"),
        gpureg.Grid((50, 50), np.array([[2, 0, 100], [0, 2, 200], [0, 0, 1]]), "um"),
    )
    record = transform_record(gpureg.Transform([[1, 0, 110], [0, 1, 200], [0, 0, 1]], *grids))
    (files / "t.json").write_text(json.dumps(record))
    separator = "\t" if "\t" in header else ","
    (files / "in.txt").write_text(f"{header}\n{separator.join(map(str, moving))}\n")
    assert run("apply", "t.json", "in.txt", "-o", "out.tsv")[0] == 0
    written = (files / "out.tsv").read_text().splitlines()
    assert written[0] == header.replace(",", "\t")
    assert [float(cell) for cell in written[1].split("\t")] == pytest.approx(fixed)
