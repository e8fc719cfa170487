"""Images with known motions, made by SciPy alone."""

from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation


@cache
def texture(shape, seed=0):
    """Blobs with sharp edges and fine grain, from 0 to 1."""
    random = np.random.default_rng(seed)
    coarse, fine = (
        ndimage.gaussian_filter(random.normal(size=shape), s) for s in (min(shape) / 30 + 1.5, 1.5)
    )
    image = np.tanh(2 * coarse / coarse.std()) + 0.3 * fine / fine.std()
    image = ((image - image.min()) / np.ptp(image)).astype(np.float32)
    image.flags.writeable = False
    return image


def other_sensor(image):
    """Intensities folded, so that no monotonic map relates them to the original."""
    return np.abs(image - 0.35)


def motion(shape, turn=0.0, shift=0.0, stretch=1.0):
    """About the middle of an image: an angle or a rotation vector in degrees, and a stretch of each axis."""
    ndim = len(shape)
    vector = np.broadcast_to(turn, 3) if ndim == 3 else [0, 0, turn]
    linear = Rotation.from_rotvec(np.array(vector, float), degrees=True).as_matrix()[:ndim, :ndim] * stretch
    matrix, middle = np.eye(ndim + 1), (np.array(shape[::-1]) - 1) / 2
    matrix[:ndim, :ndim], matrix[:ndim, ndim] = linear, middle + shift - linear @ middle
    return matrix


def mapped(matrix, points):
    result = np.column_stack([points, np.ones(len(points))]) @ np.asarray(matrix).T
    return result[:, :-1] / result[:, -1:]


def pixel_points(shape):
    return np.indices(shape)[::-1].reshape(len(shape), -1).T


def moved(image, matrix, order=3):
    """The moving image for which `matrix` is the answer."""
    shape = image.shape
    source = mapped(np.linalg.inv(matrix), pixel_points(shape))
    return ndimage.map_coordinates(image, source.T[::-1], order=order).reshape(shape)


def error(found, truth, shape):
    """The mean distance between two mappings over an image."""
    points = pixel_points((5,) * len(shape)) * (np.array(shape[::-1]) - 1) / 4
    return np.linalg.norm(mapped(found, points) - mapped(truth, points), axis=1).mean()


@cache
def pair(shape=(150, 170), turn=40.0, shift=(9.3, -6.6)):
    """A fixed image, another sensor's view of it, and the answer."""
    truth = motion(shape, turn, shift)
    return texture(shape), moved(other_sensor(texture(shape)), truth), truth
