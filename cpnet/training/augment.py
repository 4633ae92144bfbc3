"""Makes well-lit benchmark photographs look like what cameras record."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter


def random_scale(rng: np.random.Generator) -> float:
    """From a half to double, mostly near 1."""
    return float(2 ** rng.triangular(-1, 0, 1))


def degrade(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    if rng.random() < 0.5:
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(rng.uniform(0.7, 1.3))
    if rng.random() < 0.05:
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.25, 0.6))
    if rng.random() < 0.1:
        image = image.convert("L").convert("RGB")
    if rng.random() < 0.1:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.2)))
    if rng.random() < 0.07:
        image = _with_noise(image, rng.uniform(2, 10), rng)
    if rng.random() < 0.2:
        compressed = io.BytesIO()
        image.save(compressed, "JPEG", quality=int(rng.integers(20, 80)))
        image = Image.open(compressed)
    return image


def blank_frame(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """What a covered, dazzled or disconnected camera sends: a flat colour or static."""
    grey = int(rng.choice([0, 255, int(rng.integers(256)), int(rng.integers(256))]))
    colour = (grey,) * 3 if rng.random() < 0.8 else tuple(rng.integers(256, size=3).tolist())
    image = Image.new("RGB", size, colour)
    return _with_noise(image, 2 ** rng.uniform(1, 7), rng) if rng.random() < 0.6 else image


def _with_noise(image: Image.Image, sigma: float, rng: np.random.Generator) -> Image.Image:
    noise = rng.standard_normal((image.height, image.width, rng.choice([1, 3])), np.float32) * sigma
    return Image.fromarray(np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8))
