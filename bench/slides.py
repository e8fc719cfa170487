"""Time and memory of registering and warping whole slides: `python -m bench.slides FOLDER WIDTH HEIGHT`.

Writes two made-up RGB slides to FOLDER, if they are not there yet, as a scanner would: JPEG tiles of 256
pixels, and levels that are four times apart. The floor decodes each tile of the largest level, and encodes
and writes as many as a pyramid of halvings has, which is a third more, on as many threads as gpureg uses.
"""

import argparse
import sys
import time
from itertools import islice, product
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

import gpureg
from bench.large_scan import measure
from gpureg.geometry.matrices import carrying, from_blocks, project
from gpureg.geometry.rotations import rotation
from gpureg.io.pyramids import JPEG_QUALITY
from gpureg.threads import threaded

TILE = 256
PERIOD = 4096  # of the cells' texture; the tissue's density does not repeat
COARSE = 32  # pixels to one of the density's
STAINS = {"fixed": (90, 170, 60), "moving": (70, 120, 160)}  # what each absorbs of red, green and blue


def noise(shape: tuple[int, int], sigmas: tuple[int, ...], seed: int) -> np.ndarray:
    """A periodic field with a deviation of one, and as much detail at each of these scales."""
    y, x = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])
    gain = sum(sigma * np.exp(-2 * (np.pi * sigma) ** 2 * (x * x + y * y)) for sigma in sigmas)
    field = np.fft.irfft2(np.fft.rfft2(np.random.default_rng(seed).normal(size=shape)) * gain, shape)
    return (field / field.std()).astype(np.float32)


def write_slide(path: Path, size: np.ndarray, to_scene: np.ndarray) -> None:
    """Tissue on glass, as seen through a matrix from the slide's pixels to the scene's."""
    shape = tuple(size[::-1] // COARSE)
    density = np.clip(2 * noise(shape, (shape[0] // 10,), 0) + noise(shape, (2, 8, 30), 1) / 2 + 0.8, 0, 1)
    density *= np.clip(0.8 + noise(shape, (1, 3, 10), 2) / 6, 0, 1)
    cells = np.clip(0.6 + noise((PERIOD, PERIOD), (1, 4, 12), 3) / 3, 0, 1.3)
    colours = (245 - np.linspace(0, 1.3, 256)[:, None, None] * STAINS[path.stem]).clip(0).astype(np.uint8)

    def tiles(factor: int, width: int, height: int):
        sources = cv2.resize(cells, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA), density

        def tile(corner: tuple[int, int]) -> bytes:
            to_level = (
                to_scene
                @ from_blocks(np.full(2, float(factor)))
                @ [[1, 0, corner[1]], [0, 1, corner[0]], [0, 0, 1]]
            )
            layers = []
            for source, scale in zip(sources, (factor, COARSE), strict=True):
                matrix = np.linalg.solve(from_blocks(np.full(2, float(scale))), to_level)[:2]
                matrix[:, 2] %= source.shape[::-1]
                flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
                layers.append(
                    cv2.warpAffine(source, matrix, (TILE, TILE), flags=flags, borderMode=cv2.BORDER_WRAP)
                )
            stain = (layers[0] * layers[1] * (255 / 1.3)).astype(np.uint8)
            return imagecodecs.jpeg8_encode(cv2.applyColorMap(stain, colours), 80, subsampling=(2, 2))

        return threaded(tile, product(range(0, height, TILE), range(0, width, TILE)))

    factors = [factor for factor in (1, 4, 16, 64) if size.max() // factor > 1000]
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in factors:
            width, height = (size // factor).tolist()
            file.write(
                tiles(factor, width, height), shape=(height, width, 3), dtype=np.uint8, tile=(TILE, TILE),
                compression="jpeg", photometric="rgb", metadata=None, subfiletype=int(factor > 1),
            )  # fmt: skip


def recode(path: Path, compression: str) -> float:
    """The seconds that the floor takes."""
    start = time.perf_counter()

    def again(tiles: list[bytes]) -> bytes:
        decoded = list(map(imagecodecs.jpeg8_decode, tiles))
        decoded += decoded[::3]
        if compression == "jpeg":
            return b"".join(
                imagecodecs.jpeg8_encode(own, JPEG_QUALITY, subsampling=(2, 2)) for own in decoded
            )
        encode = imagecodecs.zstd_encode if compression == "zstd" else imagecodecs.deflate_encode
        return b"".join(encode(imagecodecs.delta_encode(own, axis=1), level=1) for own in decoded)

    with tifffile.TiffFile(path) as file, path.with_name("floor").open("wb") as target:
        page = file.pages.first
        stored = (tile for tile, _ in file.filehandle.read_segments(page.dataoffsets, page.databytecounts))
        target.writelines(threaded(again, iter(lambda: list(islice(stored, 15)), [])))
    path.with_name("floor").unlink()
    return time.perf_counter() - start


def main() -> None:
    """Register the slides, check the transform, and warp the moving one."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("folder", Path), ("width", int), ("height", int)):
        parser.add_argument(name, type=kind)
    parser.add_argument("--angle", type=float, default=7, help="degrees between the slides")
    parser.add_argument("--compression", nargs="+", default=["jpeg", "auto"])
    given = parser.parse_args()
    size, folder = np.array([given.width, given.height]), given.folder
    truth = carrying(rotation(np.radians([given.angle])), size / 2, size * 0.513)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / "fixed.tif", folder / "moving.tif"]
    for path, to_scene in zip(paths, (np.eye(3), np.linalg.inv(truth)), strict=True):
        if not path.exists():
            write_slide(path, size, to_scene)
    script = "import gpureg, sys; gpureg.register(*sys.argv[1:], backend='cpu')"
    result = gpureg.register(*paths, backend="cpu")  # it also compiles the kernels
    measure("transform, in a new process", sys.executable, "-c", script, *paths)
    points = result.fixed.grid.points(3)
    print(f"worst error {np.abs(result.transform(points) - project(truth, points)).max():.3f} px")
    for compression in given.compression:
        options = "-o", folder / "out", "--compression", compression, "--backend", "cpu", "--overwrite"
        measure(
            f"the whole command, {compression}", sys.executable, "-m", "gpureg", "register", *paths, *options
        )
        print(f"floor, {compression}: {recode(paths[1], compression):.1f} s")


if __name__ == "__main__":
    main()
