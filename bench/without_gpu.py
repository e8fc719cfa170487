"""What can be known of the `cuda` backend with no card: `python -m bench.without_gpu`.

Counts what each job asks of a card, on the stand-in, and reads each kernel's code for an H100.
The host's time is what is left of a job without its launches, array operations and copies.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import files

import numpy as np

import gpureg
from bench.workloads import best_seconds, head, movie, photograph, population, scan, turned_pair, turned_pairs
from gpureg.backends.cuda import CudaBackend, sources
from gpureg.backends.protocol import LINEAR, PARTIAL_VOLUME
from tests.backends.test_cuda_source import compile_for
from tests.standin import cupy
from tests.standin.arrays import EVENTS, SECONDS

KINDS = ("launch", "array operation", "upload", "download")
SCORING = {
    "Histogram, 2D": (sources.histogram(2, LINEAR), "histogram_sums"),
    "Histogram, 3D": (sources.histogram(3, LINEAR), "histogram_sums"),
    "Histogram, 2D, partial volumes": (sources.histogram(2, PARTIAL_VOLUME), "histogram_sums"),
    "Moments, 2D, one channel": (sources.moments(2, 1), "moments"),
    "Moments, 2D, two channels": (sources.moments(2, 2), "moments"),
    "Moments, 3D, five channels": (sources.moments(3, 5), "moments"),
    "Cosine, 2D edges": (sources.cosine(2, 2), "cosine_sums"),
    "Cosine, 3D edges": (sources.cosine(3, 5), "cosine_sums"),
    "Gradient sums, 2D": (sources.gradients(2), "gradient_sums"),
}


def jobs(backend: CudaBackend) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each job's name, and the job."""
    plane, volume = (turned_pair(image)[:2] for image in (photograph(512), head(64)))
    scorer, (tiles, stage, _) = gpureg.Scorer(*plane, backend=backend), scan(256, 4)
    mosaic, (fixed, moving, _) = gpureg.stitch(tiles, stage, backend=backend), turned_pairs(512, 256)
    yield "Score a population", partial(scorer.score, population((512, 512), 32))
    yield "Register 512², rigid", partial(gpureg.register, *plane, backend=backend)
    yield "Register 512², affine", partial(gpureg.register, *plane, "affine", backend=backend)
    yield "Register 64³, rigid", partial(gpureg.register, *volume, backend=backend)
    yield "Register 256 pairs of 512²", partial(gpureg.register_many, fixed, moving, backend=backend)
    yield "Apply", partial(gpureg.apply, np.eye(3), plane[0], backend=backend)
    yield "Place 16 tiles", partial(gpureg.stitch, tiles, stage, backend=backend)
    yield "Fuse 16 tiles", mosaic.fuse
    yield "Align 20 frames", partial(gpureg.register_stack, movie(128, 20)[0], backend=backend)


def read_kernel(source: sources.Source, name: str) -> tuple[int, int, int]:
    """Registers, spilled bytes, and the instructions of the loop with the most loads from global memory."""
    binary, log = compile_for(source, 90)
    usage = re.search(
        rf"properties for {name}\b.*?(\d+) bytes spill stores.*?Used (\d+) registers", log, re.S
    )
    tool = next(path for path in files("nvidia-cuda-nvdisasm") if path.name == "nvdisasm").locate()
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary + b"\0")  # CuPy drops the last byte, as if it ended a string
        file.flush()
        listing = subprocess.check_output([tool, "-c", file.name], text=True)
    code = listing.split(f"\n.text.{name}:")[1].split("\n.text.")[0]
    loops = [
        code[start : jump.end()]
        for jump in re.finditer(r"BRA `\((\.L_x_\d+)\)", code)
        if 0 <= (start := code.find(f"\n{jump[1]}:")) < jump.start()
    ]
    inner = max(loops or [code], key=lambda loop: (loop.count("LDG"), -len(loop)))
    return int(usage[2]), int(usage[1]), inner.count(";")


def main() -> None:
    """Print both tables as Markdown."""
    print("| Job | Launches | Array operations | Uploads | Waits | Host time |\n|---|---|---|---|---|---|")
    for name, job in jobs(CudaBackend(cupy)):
        job()  # compiles
        EVENTS.clear()
        SECONDS.clear()
        host = best_seconds(job, 1, warm=False) - SECONDS.total()
        print(
            f"| {name} | {' | '.join(str(EVENTS[kind]) for kind in KINDS)} | {1e3 * host:.1f} ms |",
            flush=True,
        )
    print("\n| Kernel | Registers | Spilled bytes | Instructions a sample |\n|---|---|---|---|")
    for name, kernel in SCORING.items():
        registers, spilled, loop = read_kernel(*kernel)
        print(f"| {name} | {registers} | {spilled} | {loop} |")


if __name__ == "__main__":
    main()
