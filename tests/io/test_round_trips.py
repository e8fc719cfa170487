"""Seeded draws over formats, axes, types and geometry: what is written reads back the same."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gpureg

AXES = ["yx", "yxc", "cyx", "zyx", "zyxc", "czyx", "zcyx"]

DTYPES = [np.uint8, np.int8, np.uint16, np.int16, np.int32, np.uint32, np.float32, np.float64]
KEEPS = {".tif": "spacing", ".ome.tif": "spacing", ".ome.zarr": "origin"}
KEEPS |= dict.fromkeys((".nii", ".nii.gz", ".nrrd", ".mha"), "direction")


@pytest.mark.parametrize("suffix", KEEPS)
def test_pixels_and_the_geometry_that_a_format_holds_survive(tmp_path, suffix):
    rng = np.random.default_rng(list(KEEPS).index(suffix))
    for draw in range(25):
        axes, dtype = rng.choice(list(AXES)), DTYPES[rng.integers(len(DTYPES))]
        sizes = {axis: int(rng.integers(2, 6 if axis == "c" else 12)) for axis in axes}
        shape = tuple(sizes[axis] for axis in "zyx" if axis in sizes)
        ndim, to_world = len(shape), np.diag([*rng.uniform(0.1, 5, len(shape)), 1])
        if KEEPS[suffix] != "spacing":
            to_world[:-1, -1] = rng.uniform(-100, 100, ndim)
        if KEEPS[suffix] == "direction":
            turn = Rotation.from_rotvec(rng.normal(size=3) * [ndim == 3, ndim == 3, 1]).as_matrix()
            to_world[:-1, :-1] = turn[:ndim, :ndim] @ to_world[:-1, :-1]
        pixels = rng.uniform(0, 127, list(sizes.values())).astype(dtype)
        image = gpureg.Image.from_array(pixels, axes=axes, grid=gpureg.Grid(shape, to_world, "mm"))
        gpureg.write(path := tmp_path / f"{draw}{suffix}", image)
        back = gpureg.read(path)
        assert (back.pixels.dtype, back.grid.unit) == (dtype, "mm"), (axes, sizes)
        assert np.array_equal(back.pixels, image.pixels), (axes, sizes)
        np.testing.assert_allclose(back.grid.to_world, to_world, atol=1e-4)
