"""Makes the example images from random numbers and from pictures that scikit-image ships."""

from pathlib import Path

import numpy as np
from gpureg.report.previews import checkerboard, grey, previews
from PIL import Image
from skimage import color, data, filters, transform

import gpureg

HERE = Path(__file__).parent


def other_sensor(photo: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Folded contrast, blur, uneven light and noise."""
    folded = np.abs(color.rgb2gray(photo) - 0.62) / 0.62
    light = np.linspace(0.65, 1, photo.shape[1])
    return np.clip(filters.gaussian(folded, 1) * light + random.normal(0.05, 0.03, folded.shape), 0, 1)


def phantom() -> dict[str, np.ndarray]:
    """A made-up slice of a head, in three contrasts that order its tissues differently."""
    random, (y, x) = np.random.default_rng(1), np.mgrid[-1:1:868j, -1:1:724j]
    folds, wobble = (filters.gaussian(random.normal(size=x.shape), sigma) for sigma in (13, 50))
    radius = np.hypot(x / (0.8 + 0.07 * y), y / 0.88) + 0.015 * wobble / wobble.std()
    depth = (0.84 - radius) * 7 + folds / folds.std()
    brain = np.digitize(depth, [-0.7, 0.6]) + 3  # fluid, grey matter, white matter
    brain[np.hypot((np.abs(x) - 0.1 - 0.8 * y * y) / 0.06, (y + 0.03) / 0.3) < 1] = 3
    tissue = np.select([radius > 1, radius > 0.93, radius > 0.86], [0, 1, 2], brain)
    contrasts = {
        "t1": (0, 220, 25, 45, 125, 185),
        "t2": (0, 110, 15, 240, 130, 85),
        "pd": (0, 190, 20, 225, 205, 165),
    }
    slices = {
        name: transform.downscale_local_mean(np.array(levels)[tissue], 4)
        for name, levels in contrasts.items()
    }
    return {
        name: np.abs(image + random.normal(0, 3, image.shape)).astype(np.uint8)
        for name, image in slices.items()
    }


def write_tiles() -> None:
    """Rows of 2, 3 and 2 tiles of a stained section, with a shaky stage and vignetting."""
    random, section, across = np.random.default_rng(2), data.immunohistochemistry(), np.linspace(-1, 1, 180)
    vignette = (1 - 0.08 * (across[:, None] ** 2 + across**2))[..., None]
    places = [(80, 10), (230, 10), (10, 160), (160, 160), (310, 160), (80, 310), (230, 310)]
    (HERE / "tiles").mkdir(exist_ok=True)
    for number, (x, y) in enumerate(places + random.integers(-6, 7, (len(places), 2)), 1):
        tile = (section[y : y + 180, x : x + 180] * vignette).astype(np.uint8)
        Image.fromarray(tile).save(HERE / f"tiles/{number}.jpg", quality=90)


def main() -> None:
    """Write the examples, and the README's picture."""
    for name, image in phantom().items():
        Image.fromarray(image).save(HERE / f"phantom-{name}.png")
    write_tiles()
    photo = data.astronaut()
    Image.fromarray(photo[:384, 40:424]).save(HERE / "fixed.jpg", quality=90)
    turned = transform.rotate(other_sensor(photo, np.random.default_rng(0)), 125, center=(245, 205), order=3)
    Image.fromarray((255 * turned[55:375, 75:395]).astype(np.uint8)).save(HERE / "moving.jpg", quality=90)
    pictures = previews(gpureg.register(HERE / "fixed.jpg", HERE / "moving.jpg"))
    gap = np.full((len(pictures.fixed), 8, 3), 255, np.uint8)
    after = checkerboard(pictures.fixed, pictures.after)
    panels = [photo[:384, 40:424], *(np.dstack([panel] * 3) for panel in (grey(pictures.before), after))]
    Image.fromarray(np.hstack([panels[0], gap, panels[1], gap, panels[2]])).save(
        HERE.parent / "docs/before-after.jpg"
    )


if __name__ == "__main__":
    main()
