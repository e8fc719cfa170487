"""The same jobs by other tools, as their manuals set them up."""

import cv2
import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from skimage.registration import phase_cross_correlation


def sift(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """A homography from SIFT matches, by the ratio test and RANSAC."""
    images = (cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U) for image in (fixed, moving))
    (here, ours), (there, theirs) = (cv2.SIFT_create().detectAndCompute(image, None) for image in images)
    good = [a for a, b in cv2.BFMatcher().knnMatch(ours, theirs, k=2) if a.distance < 0.8 * b.distance]
    if len(good) < 4:
        return np.eye(3)
    points = np.float32([(here[match.queryIdx].pt, there[match.trainIdx].pt) for match in good])
    return cv2.findHomography(points[:, 0], points[:, 1], cv2.RANSAC)[0]


def _mattes(fixed: np.ndarray, moving: np.ndarray) -> tuple[sitk.ImageRegistrationMethod, list[sitk.Image]]:
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetInterpolator(sitk.sitkLinear)
    return method, [sitk.GetImageFromArray(image.astype(np.float32)) for image in (fixed, moving)]


def itk_register(fixed: np.ndarray, moving: np.ndarray, *, evolve: bool = False) -> sitk.Transform:
    """Rigid, by mutual information on three levels: gradient descent, or the (1+1) strategy."""
    method, images = _mattes(fixed, moving)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(32_000 / fixed.size, 1), seed=1)
    if evolve:
        method.SetOptimizerAsOnePlusOneEvolutionary(500, epsilon=0, seed=1)
    else:
        method.SetOptimizerAsRegularStepGradientDescent(2, 1e-3, 200)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    start = sitk.Euler2DTransform() if fixed.ndim == 2 else sitk.Euler3DTransform()
    method.SetInitialTransform(sitk.CenteredTransformInitializer(*images, start), inPlace=False)
    return method.Execute(*images)


def itk_score(fixed: np.ndarray, moving: np.ndarray, count: int) -> sitk.Transform:
    """Mutual information over every pixel, for an odd `count` of candidates."""
    method, images = _mattes(fixed, moving)
    method.SetOptimizerAsExhaustive([0, 0, 0, 0, 0, count // 2], 0.1)
    method.SetInitialTransform(sitk.AffineTransform(2), inPlace=False)
    return method.Execute(*images)


def itk_resample(image: sitk.Image, matrix: np.ndarray, interpolation: str) -> sitk.Image:
    """The image on its own grid."""
    kinds = {"nearest": sitk.sitkNearestNeighbor, "linear": sitk.sitkLinear, "cubic": sitk.sitkBSpline}
    return sitk.Resample(
        image, sitk.AffineTransform(matrix[:-1, :-1].ravel(), matrix[:-1, -1]), kinds[interpolation]
    )


def correlate_neighbours(tiles: list[np.ndarray], columns: int, overlap: int) -> list[np.ndarray]:
    """Each seam of a grid to a tenth of a pixel, as ASHLAR measures it, with no placing after."""
    across = [
        (tiles[k][:, -overlap:], tiles[k + 1][:, :overlap]) for k in range(len(tiles)) if (k + 1) % columns
    ]
    down = [(upper[-overlap:], lower[:overlap]) for upper, lower in zip(tiles, tiles[columns:], strict=False)]
    whitened = ([ndimage.laplace(strip.astype(np.float32)) for strip in pair] for pair in across + down)
    return [phase_cross_correlation(*pair, upsample_factor=10, normalization=None)[0] for pair in whitened]


def feather(tiles: list[np.ndarray], places: np.ndarray) -> np.ndarray:
    """A weighted mean at whole-pixel places, in NumPy."""
    height, width = tiles[0].shape
    ramps = (np.minimum(np.arange(n), np.arange(n)[::-1]).astype(np.float32) + 1 for n in (height, width))
    depth = np.outer(*ramps)
    total, weight = np.zeros((2, *(places.max(axis=0)[::-1] + tiles[0].shape)), np.float32)
    for tile, (x, y) in zip(tiles, places, strict=True):
        total[y : y + height, x : x + width] += tile * depth
        weight[y : y + height, x : x + width] += depth
    return np.rint(total / np.maximum(weight, 1)).astype(tiles[0].dtype)
