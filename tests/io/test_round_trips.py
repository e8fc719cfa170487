"""Seeded draws over formats, axes, types, geometry and metadata: nothing is lost unsaid."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gpureg
from gpureg.geometry.metadata import Metadata

AXES = ["yx", "yxc", "cyx", "zyx", "zyxc", "czyx", "zcyx", "tyx", "tcyx", "tzyx", "tczyx"]
DTYPES = [np.uint8, np.int8, np.uint16, np.int16, np.int32, np.uint32, np.float32, np.float64]
SUFFIXES = [".tif", ".ome.tif", ".ome.zarr", ".nii", ".nii.gz", ".nrrd", ".mha", ".npy", "-map.tif"]


def drawn_image(rng, is_map):
    axes = str(rng.choice([own for own in AXES if not (is_map and "z" in own)]))
    sizes = {axis: int(rng.integers(2, 6 if axis in "tc" else 40)) for axis in axes}
    sizes["x"] += 1100 * (rng.random() < 0.15)
    shape = tuple(sizes[axis] for axis in "zyx" if axis in sizes)
    ndim, to_world = len(shape), np.diag([*rng.uniform(0.1, 5, len(shape)), 1])
    if rng.random() < 0.5:
        to_world[:-1, -1] = rng.uniform(10, 100, ndim)
    if rng.random() < 0.3:
        turn = Rotation.from_rotvec(rng.normal(size=3) * [ndim == 3, ndim == 3, 1]).as_matrix()
        to_world[:-1, :-1] = turn[:ndim, :ndim] @ to_world[:-1, :-1]
    pixels = rng.uniform(0, 127, list(sizes.values())).astype(DTYPES[rng.integers(len(DTYPES))])
    grid = gpureg.Grid(shape, to_world, *(("m", "EPSG:32633") if is_map else ("mm",)))
    image = gpureg.Image.from_array(pixels, axes=axes, grid=grid, nodata=rng.choice([None, 7]))
    if image.colour or rng.random() < 0.5:
        return image
    counted = range(1, image.channels + 1)
    metadata = Metadata(
        tuple(counted), emission=tuple(400.0 + k for k in counted), interval=2.5 if "t" in axes else None
    )
    return replace(image, channel_names=tuple(f"dye <{k}> µ" for k in counted), metadata=metadata)


def properties(image):
    grid, metadata = image.grid, image.metadata
    return {
        "map": grid.crs,
        "pixel size": [grid.unit, *grid.spacing],
        "origin": grid.to_world[:-1, -1],
        "direction": grid.to_world[:-1, :-1] / grid.spacing,
        "time axis": image.times,
        "frame interval": metadata.interval,
        "channel names": image.channel_names,
        "channel colours": metadata.colours,
        "wavelengths": metadata.emission,
        "no-data value": image.nodata,
    }


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_is_written_reads_back_or_its_loss_is_reported(tmp_path, suffix):
    rng = np.random.default_rng(SUFFIXES.index(suffix))
    for draw in range(40):
        image, path = drawn_image(rng, "map" in suffix), tmp_path / f"{draw}{suffix}"
        compression = rng.choice(["auto", "deflate", "zstd"]) if suffix.endswith(("tif", "zarr")) else "auto"
        with warnings.catch_warnings(record=True, category=gpureg.LossWarning, action="always") as said:
            gpureg.write(path, image, compression=compression)
        back, reported = (
            gpureg.read(path, axes=image.axes if suffix == ".npy" else None),
            str([w.message for w in said]),
        )
        assert back.dtype == image.dtype, image
        values, expected = (
            np.moveaxis(own.loaded().data, 0, -2).reshape(*own.grid.shape, -1) for own in (back, image)
        )
        assert np.array_equal(values, expected), image
        reported += "channel names" * ("time axis" in reported)  # each is there once for every time point
        for (name, wanted), found in zip(properties(image).items(), properties(back).values(), strict=True):
            assert name in reported or found == pytest.approx(wanted, abs=1e-4), (name, image, back)
