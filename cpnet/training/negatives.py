"""Drawn pictures that hold nobody: dead cameras, and the patterns that pass for a crowd."""

import numpy as np
from PIL import Image, ImageDraw

from cpnet.training.augment import with_noise

BLANK_SHARE = 0.35
MAX_MARKS = 1500


def without_people(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """Draw a blank frame or a pattern."""
    return blank_frame(size, rng) if rng.random() < BLANK_SHARE else pattern(size, rng)


def blank_frame(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """What a covered, dazzled or disconnected camera sends: a flat colour or static."""
    grey = int(rng.choice([0, 255, int(rng.integers(256)), int(rng.integers(256))]))
    colour = (grey,) * 3 if rng.random() < 0.8 else tuple(rng.integers(256, size=3).tolist())
    image = Image.new("RGB", size, colour)
    return with_noise(image, 2 ** rng.uniform(1, 7), rng) if rng.random() < 0.6 else image


def pattern(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """Dots, tiles or pebbles: in rows or strewn, apart or heaped, alike or mixed."""
    pitch = max(6 * 2 ** rng.uniform(0, 3.5), np.sqrt(np.prod(size) / MAX_MARKS))
    columns, rows = np.meshgrid(*(np.arange(-1, side / pitch + 1) for side in size))
    places = np.stack([columns + rows % 2 * rng.choice([0, 0.5]), rows], axis=2).reshape(-1, 2)
    disorder, variety = rng.choice([0, 0.15, 1]), rng.choice([0, 0.1, 0.35])
    centres = rng.permutation(places + rng.normal(0, disorder, places.shape)) * pitch
    radii = pitch * rng.uniform(0.12, 0.7 if disorder == 1 else 0.48) * 2 ** rng.uniform(-0.3, 0.3, 2)
    radii = radii * np.exp(rng.normal(0, variety, centres.shape))
    ground, ink = rng.uniform(0, 255, (2, 1)) + rng.normal(0, 20, (2, 3))
    ink = ink * 0.3 if rng.random() < 0.4 else ink
    inks = np.clip(ink + rng.normal(0, 150 * variety, (len(centres), 1)), 0, 255).astype(int)
    image = Image.new("RGB", size, tuple(np.clip(ground, 0, 255).astype(int).tolist()))
    draw = ImageDraw.Draw(image).ellipse if rng.random() < 0.75 else ImageDraw.Draw(image).rectangle
    for box, colour in zip(np.hstack([centres - radii, centres + radii]).tolist(), inks.tolist(), strict=True):
        draw(box, tuple(colour))
    return image
