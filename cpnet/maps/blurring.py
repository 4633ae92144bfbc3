"""Blurs the heads in a picture, by the density that the model found in it."""

import math

import numpy as np
import scipy
from PIL import Image, ImageFilter

from cpnet.media.pictures import Floats

CELLS = 256
# Half a head's width, as a share of the long side. Heads are taken to be as large as their neighbours leave room for.
HEAD_SHARES = (1 / 200, 1 / 90, 1 / 40)
FAINTEST_PEOPLE, ALONE_PEOPLE = 0.04, 2.5


def with_heads_blurred(image: Image.Image, density: Floats) -> Image.Image:
    """Blur wherever the (rows, columns) people per cell show even a trace of a head."""

    cell_px = max(image.size) / CELLS
    size = [max(1, round(side / cell_px)) for side in image.size]
    people = np.asarray(Image.fromarray(density).resize(size, Image.Resampling.BOX)) * density.size / math.prod(size)
    blurred = image.copy()
    for share in HEAD_SHARES:
        reach = share * CELLS
        nearby = scipy.ndimage.gaussian_filter(people, reach) * 2 * math.pi * reach**2
        is_head = nearby > FAINTEST_PEOPLE
        if share != HEAD_SHARES[0]:
            is_head &= scipy.ndimage.maximum_filter(nearby, round(2 * reach)) < ALONE_PEOPLE
        mask = Image.fromarray(is_head.astype(np.uint8) * 255).resize(image.size, Image.Resampling.BILINEAR)
        blurred.paste(image.filter(ImageFilter.GaussianBlur(max(1.5, share * max(image.size) / 2.5))), mask=mask)
    return blurred
