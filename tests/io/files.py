"""Image files written by other libraries."""

import numpy as np
import rasterio
import SimpleITK as sitk
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.spatial.transform import Rotation

OBLIQUE = Rotation.from_rotvec([0.2, -0.3, 0.4]).as_matrix()


def itk_image(pixels, spacing=(1.0, 1.3, 2.1), origin=(-30.0, 12.0, 400.0), direction=OBLIQUE):
    image = sitk.GetImageFromArray(pixels)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(np.ravel(direction).tolist())
    return image


def write_geotiff(path, bands, transform, crs="EPSG:32633", nodata=None):
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, bands.dtype, nodata) as file:
        file.write(bands)
    return path


def write_dicom(folder, volume, step=(0, 0, 2.5), slopes=None):
    """A CT series, with file names out of order."""
    folder.mkdir(exist_ok=True)
    series = generate_uid()
    for z, plane in enumerate(volume):
        file = Dataset()
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID, file.SOPInstanceUID = CTImageStorage, generate_uid()
        file.Modality, file.SeriesInstanceUID = "CT", series
        file.ImagePositionPatient = (np.array([-20, 5, 100]) + z * np.array(step)).tolist()
        file.ImageOrientationPatient, file.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.8, 0.6]
        file.set_pixel_data(plane.astype(np.uint16), "MONOCHROME2", 12)
        file.RescaleSlope, file.RescaleIntercept = slopes[z] if slopes else 1, -1024
        file.save_as(folder / f"{series[-4:]}IM{7 * z % len(volume)}", enforce_file_format=True)
    return folder
