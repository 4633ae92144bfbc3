"""Makes well-lit benchmark photographs look like what cameras record."""

import io

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageOps

from cpnet.maps.density import inside
from cpnet.media.pictures import Floats, encoded

# People label only the heads that they can see. Erasing heads but not their labels teaches overcounting.
MIN_SPACING_PX = 10.0
# Down to these, people can still be told apart: once a coarse frame is enlarged, and by their bodies in a thin crowd.
COARSE_SPACING_PX, THIN_SPACING_PX = 7.0, 4.5
FARTHEST_SCALE, DISTANT_SCALE = 1 / 8, 1 / 4
SHRUNK_SHARE, ENLARGED_SHARE = 0.2, 0.25


def random_scale(usual: float, spacing_px: float, rng: np.random.Generator) -> float:
    """Draw a scale from a third of `usual` to 3, mostly near `usual`, but none at which heads run together."""
    smallest = min(max(1 / 3, MIN_SPACING_PX / (usual * spacing_px)), 0.8)
    kind = rng.random()
    low, high = (
        (smallest, 0.8) if kind < SHRUNK_SHARE else (1.4, 3 / usual) if kind > 1 - ENLARGED_SHARE else (0.8, 1.4)
    )
    return float(usual * low * (high / low) ** rng.random())


def distant_scale(usual: float, spacing_px: float, filling: float, rng: np.random.Generator) -> float:
    """Draw a scale at which a thin crowd's people are a few pixels tall. A dense crowd is distant as it is.

    It is no less than `filling`, at which the picture fills its tile: in a small picture, people would vanish.
    """
    smallest = max(FARTHEST_SCALE, THIN_SPACING_PX / spacing_px)
    thin = smallest * (DISTANT_SCALE / smallest) ** rng.random() ** 2
    return float(min(usual, max(filling, thin if smallest <= DISTANT_SCALE else MIN_SPACING_PX / spacing_px)))


def random_stretch(rng: np.random.Generator) -> Floats:
    """Draw factors for x and y: pixels are not always square, and a high camera foreshortens people."""
    stretch = 2 ** rng.uniform(-0.33, 0.33) if rng.random() < 0.3 else 1
    return np.array([stretch, 1 / stretch], np.float32)


def tilt(image: Image.Image, points_xy: Floats, rng: np.random.Generator) -> tuple[Image.Image, Floats]:
    """Now and then, turn the image and its heads about the middle, as at the sides of a wide lens."""
    if rng.random() > 0.15:
        return image, points_xy
    angle, middle = rng.uniform(-0.4, 0.4), np.divide(image.size, 2)
    shown = points_xy[inside(points_xy, *image.size)]
    turned = (shown - middle) @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]] + middle
    return image.rotate(np.degrees(angle), Image.Resampling.BICUBIC), turned.astype(np.float32)


def degrade(image: Image.Image, spacing_px: float, rng: np.random.Generator) -> Image.Image:
    """Change the tone, resolution, noise and compression at random, but never so that heads are erased."""
    size = image.size
    if rng.random() < 0.1:
        image = _with_pale_darks(image, rng)
    image = _recoloured(image, 0.6, rng)
    # A coarse camera adds its noise and compression first, and counting then enlarges them too.
    if rng.random() < 0.25 and (factor := rng.uniform(1.2, 3)) < spacing_px / COARSE_SPACING_PX:
        image = image.resize(np.ceil(np.array(size) / factor).astype(int).tolist(), Image.Resampling.BICUBIC)
    if rng.random() < 0.12:
        image = image.filter(ImageFilter.UnsharpMask(rng.uniform(0.8, 2), int(rng.integers(50, 200)), 0))
    if rng.random() < 0.08:
        image = _with_noise(image, rng.uniform(2, 10), rng)
    if rng.random() < 0.25:
        image = _compressed(image, rng.integers(15, 80))
    return image.resize(size, Image.Resampling.BILINEAR)


def second_view(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Mirror the image, and change it in other ways that must not change its count."""
    image = _recoloured(ImageOps.mirror(image), 0.2, rng)
    return _compressed(image, rng.integers(25, 75)) if rng.random() < 0.5 else image


def _compressed(image: Image.Image, quality: np.integer) -> Image.Image:
    return Image.open(io.BytesIO(encoded(image, quality=int(quality))))


def _recoloured(image: Image.Image, retoned_share: float, rng: np.random.Generator) -> Image.Image:
    if rng.random() < retoned_share:
        image = _retoned(image, rng)
    return image.convert("L").convert("RGB") if rng.random() < 0.15 else image


def _retoned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Another exposure, gamma, haze and white balance; now and then, dusk."""
    exposure = rng.uniform(0.25, 0.6) if rng.random() < 0.12 else rng.uniform(0.75, 1.3)
    gains = exposure * rng.uniform(0.88, 1.12, (3, 1))
    black = rng.uniform(-0.05, 0.15) * exposure
    curves = black + (gains - black) * np.linspace(0, 1, 256) ** (2 ** rng.uniform(-0.5, 0.5))
    return image.point(np.rint(np.clip(curves, 0, 1) * 255).astype(int).ravel().tolist())


def _with_pale_darks(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Nearly everyone in the benchmarks has black hair. Here, in patches, what is black turns fair, red or grey."""
    red = rng.uniform(90, 200)
    tint = red * np.array([1, 0.8, 0.55]) ** rng.uniform(0, 1.3)
    grey = image.convert("L")
    pale = Image.merge("RGB", [grey.point(np.clip(level - 30 + np.arange(256), 0, 255).tolist()) for level in tint])
    darkness = grey.point(np.clip((85 - np.arange(256)) * 6, 0, 255).tolist())
    patches = Image.fromarray((rng.random((8, 8)) < 0.5).astype(np.uint8) * 255).resize(image.size)
    return Image.composite(pale, image, ImageChops.multiply(darkness, patches))


def blank_frame(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """What a covered, dazzled or disconnected camera sends: a flat colour or static."""
    grey = int(rng.choice([0, 255, int(rng.integers(256)), int(rng.integers(256))]))
    colour = (grey,) * 3 if rng.random() < 0.8 else tuple(rng.integers(256, size=3).tolist())
    image = Image.new("RGB", size, colour)
    return _with_noise(image, 2 ** rng.uniform(1, 7), rng) if rng.random() < 0.6 else image


def _with_noise(image: Image.Image, sigma: float, rng: np.random.Generator) -> Image.Image:
    noise = rng.standard_normal((image.height, image.width, rng.choice([1, 3])), np.float32) * sigma
    return Image.fromarray(np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8))
