import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_the_kernels_and_runs_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:  # built from the source archive
        wheel.extractall(site := tmp_path / "site")

    def python(*arguments):
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True
        )

    folder = Path(python("-c", "from gpureg.backends.cuda.sources import FOLDER; print(FOLDER)").strip())
    assert folder == site / "gpureg" / "kernels"
    assert {path.name for path in folder.iterdir()} == {path.name for path in (ROOT / "kernels").iterdir()}
    images = ROOT / "examples/fixed.jpg", ROOT / "examples/moving.jpg"
    assert "turning -12" in python(
        "-m", "gpureg", "register", *images, "-o", "out", "--report", "--backend", "numpy"
    )
