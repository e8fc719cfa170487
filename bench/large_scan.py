"""Time and memory of the whole `gpureg stitch` command: `python -m bench.large_scan FOLDER ROWS COLUMNS`.

Writes a made-up scan of 2048 x 2048 uint16 tiles to FOLDER, if it is not there yet. With `--ashlar`,
that tool then stitches the same files.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

SIDE, STEP, JITTER = 2048, 1843, 15
PERIODS = (3001, 2503)  # two textures that repeat out of step, so that the scene does not


def write_scan(folder: Path, rows: int, columns: int) -> np.ndarray:
    """Write the tiles that are missing, and return the true positions."""
    random = np.random.default_rng(0)
    textures = [
        ndimage.gaussian_filter(random.normal(size=(n, n)), sigma, mode="wrap") * sigma
        for n, sigma in zip(PERIODS, (2, 6), strict=True)
    ]
    layers = [np.tile((1500 + 900 * texture).astype(np.uint16), (2, 2)) for texture in textures]
    truth = np.array(list(np.ndindex(rows, columns)))[:, ::-1] * STEP + random.integers(
        0, 2 * JITTER, (rows * columns, 2)
    )
    folder.mkdir(parents=True, exist_ok=True)
    for (row, column), (x, y) in zip(np.ndindex(rows, columns), truth, strict=True):
        if not (path := folder / f"tile_r{row:03}_c{column:03}.tif").exists():
            first, second = (
                layer[y % n :, x % n :][:SIDE, :SIDE] for layer, n in zip(layers, PERIODS, strict=True)
            )
            tifffile.imwrite(path, first + second + random.integers(0, 64, first.shape, np.uint16))
    return truth


def measure(name: str, *command: object) -> None:
    """Print a command's wall time and peak memory."""
    start = time.perf_counter()
    # Through a small process, since a child's peak starts at the size of its parent.
    script = "import os, subprocess, sys; own = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL); "
    script += "_, status, usage = os.wait4(own.pid, 0); print(status, usage.ru_maxrss)"
    status, peak = map(
        int, subprocess.check_output([sys.executable, "-S", "-c", script, *map(str, command)]).split()
    )
    print(f"{name}: {time.perf_counter() - start:.1f} s, {peak / 2**20:.2f} GiB, status {status}")


def main() -> None:
    """Stitch the scan and check the positions."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("folder", Path), ("rows", int), ("columns", int)):
        parser.add_argument(name, type=kind)
    parser.add_argument("--ashlar", type=Path, help="the path of the ashlar command")
    given = parser.parse_args()
    tiles, output = given.folder / "tiles", given.folder / "mosaic.ome.tif"
    truth = write_scan(tiles, given.rows, given.columns)
    measure(
        "gpureg",
        sys.executable,
        "-m",
        "gpureg",
        "stitch",
        tiles,
        "-o",
        output,
        "--backend",
        "cpu",
        "--overwrite",
    )
    found = np.loadtxt(given.folder / "mosaic.positions.csv", delimiter=",", skiprows=1, usecols=(1, 2))
    print(f"worst error {np.abs(found - found[0] - truth + truth[0]).max():.3f} px")
    if given.ashlar:
        pattern = f"filepattern|{tiles}|pattern=tile_r{{row:03}}_c{{col:03}}.tif|overlap=0.1|pixel_size=1"
        measure("ashlar", given.ashlar, pattern, "-m", 50, "-o", given.folder / "ashlar.ome.tif")


if __name__ == "__main__":
    main()
