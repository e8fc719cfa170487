"""What came in goes out, as the formats' own libraries read it."""

import json
from xml.etree import ElementTree

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr

import gpureg
from tests.scenes import texture

SCENE = np.stack([(4000 * texture((100, 180), seed).clip(0, 1)).astype(np.uint16) for seed in range(2)])
BLUE, YELLOW = 0x0000FFFF, -65281  # as OME writes them
CHANNELS = {"Name": ["DAPI", "YFP"], "Color": [BLUE, YELLOW], "EmissionWavelength": [450.0, 527.5]}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def ome_pixels(name):
    return ElementTree.fromstring(tifffile.tiffcomment(name)).find(".//{*}Pixels")


def ome_channels(name, keys):
    return {key: [own.get(key) for own in ome_pixels(name).findall("{*}Channel")] for key in keys}


def zarr_channels(name):
    return [(own["label"], own["color"]) for own in zarr.open_group(name).attrs["omero"]["channels"]]


def stitched(suffix, **options):
    for x in (0, 80):
        tifffile.imwrite(f"{x}{suffix}", SCENE[..., x : x + 100], **options)
    return gpureg.stitch([f"0{suffix}", f"80{suffix}"], [(0, 0), (80, 0)], align=False)


def test_ome_channels_pass_through_stitching_and_warping():
    mosaic = stitched(".ome.tif", metadata={"axes": "CYX", "Channel": CHANNELS})
    mosaic.write("m.ome.tif")
    mosaic.write("m.ome.zarr", overwrite=True)
    gpureg.write("warped.ome.tif", gpureg.apply(np.eye(3), "0.ome.tif"))
    for name in ("m.ome.tif", "warped.ome.tif"):
        assert ome_channels(name, CHANNELS) == ome_channels("0.ome.tif", CHANNELS)
    assert zarr_channels("m.ome.zarr") == [("DAPI", "0000FF"), ("YFP", "FFFF00")]
    gpureg.write("back.ome.tif", gpureg.read("m.ome.zarr"))
    assert ome_channels("back.ome.tif", ["Color"]) == {"Color": [str(BLUE), str(YELLOW)]}


def test_imagej_labels_and_lookup_tables_become_ome_channels():
    tables = [np.outer(rgb, np.arange(256)).astype(np.uint8) for rgb in ([0, 0, 1], [1, 1, 0])]
    metadata = {"axes": "CYX", "Labels": ["DAPI", "YFP"], "LUTs": tables}
    stitched(".tif", imagej=True, metadata=metadata).write("m.ome.tif")
    assert ome_channels("m.ome.tif", ["Name", "Color"]) == {
        "Name": ["DAPI", "YFP"],
        "Color": [str(BLUE), str(YELLOW)],
    }


def test_rgb_is_shown_in_colour_from_ome_zarr():
    gpureg.write("a.ome.zarr", np.zeros((20, 20, 3), np.uint8))
    assert zarr_channels("a.ome.zarr") == [("red", "FF0000"), ("green", "00FF00"), ("blue", "0000FF")]


def write_zarr(name, pixels, letters, scale, translation):
    units = {"t": {"type": "time", "unit": "minute"}, "c": {"type": "channel"}}
    axes = [{"name": a} | units.get(a, {"type": "space", "unit": "micrometer"}) for a in letters]
    steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
    multiscale = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}
    zarr.create_group(name, attributes={"multiscales": [multiscale]}).create_array("0", data=pixels)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif", "a.zarr"])
def test_a_stack_keeps_its_frame_interval(name):
    frames = np.stack([SCENE[0, :, k : k + 150] for k in range(5)])
    if name == "a.zarr":
        write_zarr(name, frames, "tyx", [0.5, 1, 1], [0, 0, 0])
    else:
        metadata = {"axes": "TYX", "TimeIncrement": 30000, "TimeIncrementUnit": "ms", "finterval": 30}
        tifffile.imwrite(name, frames, imagej=name == "a.tif", metadata=metadata)
    stack = gpureg.register_stack(name, "translation")
    stack.write("out")
    assert float(ome_pixels("out/registered.tif").get("TimeIncrement")) == 30
    np.testing.assert_allclose(stack.matrices[:, 0, 2], -np.arange(5), atol=0.05)


@pytest.mark.parametrize("root", [False, True])
def test_ome_zarr_tiles_are_placed_by_their_translations(root):
    if root:
        zarr.create_group("tiles", attributes={"bioformats2raw.layout": 3})
    for k, x in enumerate((80, 0)):
        name = f"tiles/{k}" + ".ome.zarr" * (not root)
        write_zarr(name, SCENE[..., x : x + 100], "cyx", [1, 0.5, 0.5], [0, 7, 0.5 * x])
    assert np.array_equal(gpureg.stitch("tiles", align=False).fuse(), np.moveaxis(SCENE, 0, -1))
    if root:
        assert np.array_equal(gpureg.read("tiles", series=1), SCENE[..., :100])


@pytest.mark.parametrize(("sform", "qform"), [(4, 4), (2, 1), (0, 1), (2, 0)])
def test_a_warped_nifti_has_the_fixed_spaces_and_its_own_repetition_time(here, sform, qform):
    volume, affine = texture((20, 22, 24)).astype(np.float32), np.diag([2.0, 2, 3, 1])
    fixed = nibabel.Nifti1Image(volume, None)
    fixed.set_sform(affine + np.outer([5, 0, 0, 0], [0, 0, 0, 1]), sform)
    fixed.set_qform(affine, qform)
    fixed.to_filename("fixed.nii")
    series = nibabel.Nifti1Image(np.stack([volume] * 3, axis=-1), affine)
    series.header.set_zooms((2, 2, 3, 2500))
    series.header.set_xyzt_units("mm", "msec")
    series.to_filename("bold.nii")
    gpureg.save(gpureg.register("fixed.nii", "bold.nii", "translation"), "out")
    gpureg.write("again.nii", gpureg.apply("out/transform.json", "bold.nii"))
    for name in ("out/registered.nii", "again.nii"):
        header = nibabel.load(name).header
        assert (header["sform_code"], header["qform_code"]) == (sform, qform)
        assert (header.get_zooms()[3], header.get_xyzt_units()[1]) == (2.5, "sec")
        assert sitk.ReadImage(name).GetOrigin()[:3] == pytest.approx(sitk.ReadImage("fixed.nii").GetOrigin())
    assert json.loads((here / "out/transform.json").read_text())["format"] == 1


def test_a_malformed_colour_does_not_cost_the_pixels():
    tifffile.imwrite("a.ome.tif", SCENE, metadata={"axes": "CYX", "Channel": {"Color": ["blue", "#FF0"]}})
    assert np.array_equal(gpureg.read("a.ome.tif"), SCENE)
