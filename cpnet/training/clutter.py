"""Drawn street furniture. Without it, whatever is small and upright on open ground passes for a distant person."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from cpnet.maps.grid import STRIDE
from cpnet.media.pictures import Floats

KINDS, DRAWN_PX = 4000, 48
TALL_PX, MOST_THINGS, PX_PER_THING = (9, 60), 30, 4000
HIDDEN_PEOPLE = 0.02
POST, TAPERED, ROUND, LEGS = range(4)


def scatter(image: Image.Image, density: Floats, rng: np.random.Generator) -> None:
    """Paste things of about one size into an image, but over no head, nor where heads are unknown."""
    usual_px = np.exp(rng.uniform(*np.log(TALL_PX)))
    for _ in range(rng.integers(min(MOST_THINGS, image.width * image.height // PX_PER_THING) + 1)):
        thing = _thing(int(rng.integers(KINDS)))
        size = np.ceil(np.multiply(thing.size, usual_px * rng.uniform(0.7, 1.4) / DRAWN_PX)).astype(int)
        corner = (rng.random(2) * image.size).astype(int)
        (left, top), (right, bottom) = corner // STRIDE, (corner + size) // STRIDE + 1
        if np.abs(density[top:bottom, left:right]).sum() < HIDDEN_PEOPLE:
            thing = thing.resize(size.tolist(), Image.Resampling.BILINEAR)
            image.paste(thing, corner.tolist(), thing)


@cache
def _thing(kind: int) -> Image.Image:
    """One to three parts on top of each other, which make cones, bollards, bins, signs, lamps and tripods."""
    rng = np.random.default_rng(kind)
    thing = Image.new("RGBA", (int(DRAWN_PX * rng.uniform(0.25, 1.1)), DRAWN_PX))
    shapes = rng.choice(4, rng.integers(1, 4), p=[0.2, 0.5, 0.2, 0.1])
    # A ball on a body would be a person.
    shapes[1:][(shapes[:-1] == ROUND) & (shapes[1:] == TAPERED)] = POST
    edges = np.rint(np.cumsum([0, *rng.dirichlet([4] * len(shapes))]) * DRAWN_PX).astype(int)
    for shape, top, bottom in zip(shapes, edges, edges[1:], strict=False):
        thing.paste(_paint(thing.size, rng), mask=_outline(thing.size, shape, top, bottom, rng))
    return thing


def _outline(size: tuple[int, int], shape: int, top: int, bottom: int, rng: np.random.Generator) -> Image.Image:
    mask = Image.new("L", size)
    draw, middle = ImageDraw.Draw(mask), size[0] / 2
    above, below = middle * rng.uniform([0.05, 0.5], 1)
    if shape == ROUND:
        draw.ellipse([middle - below, top, middle + below, bottom], 255)
    elif shape == TAPERED:
        above = below if rng.random() < 0.35 else above
        corners = [[middle - above, top], [middle + above, top], [middle + below, bottom], [middle - below, bottom]]
        draw.polygon((corners + rng.normal(0, 1, (4, 2))).ravel().tolist(), 255)
    else:
        for foot in (-below, 0, below) if shape == LEGS else (0,):
            draw.line([middle, top, middle + foot, bottom], 255, int(rng.integers(1, 3 if shape == LEGS else 7)))
    return mask


def _paint(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """Two colours, in bands or in blotches, and shaded."""
    colours = rng.uniform(10, 250, (2, 1)) + rng.normal(0, 1, (2, 3)) * rng.choice([8, 30, 90], (2, 1))
    patches = colours[(rng.random((rng.integers(2, 9), rng.choice([1, 4]))) < rng.uniform(0, 0.5)).astype(int)]
    shaded = np.repeat(patches, 3, axis=1) * rng.normal(1, 0.12, (len(patches), 3 * patches.shape[1], 1))
    return Image.fromarray(shaded.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
