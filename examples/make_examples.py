"""Makes the example images from NASA's portrait of Eileen Collins, which scikit-image ships."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import color, data, filters, transform

import gpureg
from gpureg.report.previews import checkerboard, grey, previews

HERE = Path(__file__).parent


def other_sensor(photo: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Folded contrast, blur, uneven light and noise."""
    folded = np.abs(color.rgb2gray(photo) - 0.62) / 0.62
    light = np.linspace(0.65, 1, photo.shape[1])
    return np.clip(filters.gaussian(folded, 1) * light + random.normal(0.05, 0.03, folded.shape), 0, 1)


def main() -> None:
    """Write `fixed.jpg` and `moving.jpg`, 125 degrees apart, and the README's picture of them."""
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
