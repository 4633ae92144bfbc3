"""Pictures of density maps."""

import numpy as np
from PIL import Image, ImageOps

from cpnet.density import Floats
from cpnet.images import Pixels


def beside_densities(pixels: Pixels, *densities: Floats) -> Image.Image:
    """The image, then each map at the image's size, all on one colour scale."""
    height, width, _ = pixels.shape
    peak = max(float(density.max()) for density in densities) or 1.0
    panels = [pixels]
    for density in densities:
        # The square root keeps lone heads visible beside a crush.
        grey = Image.fromarray((255 * np.sqrt(density / peak)).astype(np.uint8)).resize((width, height))
        panels.append(np.asarray(ImageOps.colorize(grey, "black", "yellow", "crimson")))
    return Image.fromarray(np.hstack(panels))
