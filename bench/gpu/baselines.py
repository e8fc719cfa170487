"""Mutual information of a population, as one would write it on a GPU without custom kernels.

Both take 2D float32 images from 0 to 1, and return a function from matrices to scores.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

BINS = 32
_BATCH = 64  # candidates; their sampling grids take 2 MB each at 512 x 512

Score = Callable[[np.ndarray], np.ndarray]


def on_the_card(fixed: np.ndarray, moving: np.ndarray) -> dict[str, Score]:
    """Both baselines, by name. A PyTorch that was built without CUDA runs on the CPU, and says so."""
    import cupy
    import torch
    from cupyx.scipy import ndimage

    device = "cuda" if torch.cuda.is_available() else "cpu"
    return {
        "cupy": one_by_one(cupy, ndimage, fixed, moving),
        f"torch {device}": batched_torch(device, fixed, moving),
    }


def _mutual_information(xp: Any, joint: Any) -> Any:
    p = joint / joint.sum((-2, -1))[..., None, None]
    independent = p.sum(-1)[..., :, None] * p.sum(-2)[..., None, :]
    return (p * xp.log((p + 1e-30) / (independent + 1e-30))).sum((-2, -1))


def one_by_one(xp: Any, ndimage: Any, fixed: np.ndarray, moving: np.ndarray) -> Score:
    """`affine_transform` and `bincount` for each candidate, with CuPy's modules."""
    rows = xp.minimum(xp.asarray(fixed) * BINS, BINS - 1).astype(np.int32) * (BINS + 1)
    image = xp.asarray(moving)

    def score(matrices: np.ndarray) -> np.ndarray:
        joints = []
        for matrix in xp.asarray(matrices[:, [1, 0, 2]][:, :, [1, 0, 2]]):
            warped = ndimage.affine_transform(image, matrix[:2], order=1, cval=-1)
            columns = xp.where(warped < 0, BINS, xp.minimum(warped * BINS, BINS - 1).astype(np.int32))
            joints.append(xp.bincount((rows + columns).ravel(), minlength=BINS * (BINS + 1)))
        joint = xp.stack(joints).reshape(-1, BINS, BINS + 1)[..., :BINS]
        return _mutual_information(xp, joint).get()

    return score


def batched_torch(device: str, fixed: np.ndarray, moving: np.ndarray) -> Score:
    """`grid_sample` and `scatter_add` over batches of candidates."""
    import torch
    from torch.nn import functional

    height, width = fixed.shape
    to_unit = np.array([[2 / (width - 1), 0, -1], [0, 2 / (height - 1), -1], [0, 0, 1]])
    rows = (torch.tensor(fixed, device=device) * BINS).clamp(max=BINS - 1).long() * BINS
    image = torch.tensor(moving, device=device)[None, None]

    def score(matrices: np.ndarray) -> np.ndarray:
        thetas = torch.tensor(to_unit @ matrices @ np.linalg.inv(to_unit), device=device).float()
        scores = []
        for theta in thetas[:, :2].split(_BATCH):
            count = len(theta)
            grid = functional.affine_grid(theta, [count, 1, height, width], align_corners=True)
            warped = functional.grid_sample(image.expand(count, -1, -1, -1), grid, align_corners=True)
            cells = rows + (warped[:, 0] * BINS).clamp(0, BINS - 1).long()
            inside = (grid.abs() <= 1).all(dim=-1).float()
            joint = torch.zeros(count, BINS * BINS, device=device).scatter_add_(
                1, cells.flatten(1), inside.flatten(1)
            )
            scores.append(_mutual_information(torch, joint.reshape(count, BINS, BINS)))
        return torch.cat(scores).cpu().numpy()

    return score
