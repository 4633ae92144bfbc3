"""Makes well-lit benchmark photographs look like what cameras record."""

import io

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from cpnet.maps.grid import STRIDE
from cpnet.media.pictures import Floats, encoded
from cpnet.training.sources import Decoded

# People label only the heads that they can see. Erasing heads but not their labels teaches overcounting.
MIN_SPACING_PX = 10.0
# Coarse and distant crowds go down to this. If only empty pictures were ever so soft, soft would come to mean empty.
LEAST_SPACING_PX = 4.5
FARTHEST_SCALE, DISTANT_SCALE = 1 / 8, 1 / 4
SHRUNK_SHARE, ENLARGED_SHARE = 0.2, 0.25
HEAD_RANGE_PX, USUAL_HEAD_PX, MAX_SCALE = (6.0, 80.0), 24.0, 3.0
# Someone who stands alone is known by the body, long after the head is a speck.
DISTANT_HEAD_RANGE_PX = (3.5, 10.0)
# In a picture smaller than this, people would vanish. Boxes tell how small they are, so those can go further.
MIN_PICTURE_PX, MIN_BOXED_PICTURE_PX = 128, 72


def detail_px(source: Decoded) -> float:
    """Return the length that must stay visible for an image's people to be told apart."""
    if source.head_px is None or not source.head_px.any():
        return source.spacing_px
    return min(source.spacing_px, float(np.median(source.head_px[source.head_px > 0])))


def random_scale(source: Decoded, distant: bool, rng: np.random.Generator) -> float:
    """Draw a scale for an image, but none at which its heads run together."""
    side_px = max(source.pixels.shape)
    if source.head_px is None and len(source.heads_xy):
        if distant:
            return _distant_scale(source.scale, source.spacing_px, MIN_PICTURE_PX / side_px, rng)
        return _crowd_scale(source.scale, source.spacing_px, rng)
    # Empty pictures are scaled like those with boxes, or the scale itself would tell them apart.
    head_px = min(detail_px(source), 1e3) if len(source.heads_xy) else USUAL_HEAD_PX
    wanted_px, least_px = (DISTANT_HEAD_RANGE_PX, MIN_BOXED_PICTURE_PX) if distant else (HEAD_RANGE_PX, MIN_PICTURE_PX)
    low, high = np.clip(np.divide(wanted_px, head_px), min(least_px / side_px, 1), MAX_SCALE)
    return float(low * (high / low) ** rng.random())


def _crowd_scale(usual: float, spacing_px: float, rng: np.random.Generator) -> float:
    """From a third of `usual` to 3, and mostly near `usual`."""
    smallest = min(max(1 / 3, MIN_SPACING_PX / (usual * spacing_px)), 0.8)
    kind = rng.random()
    low, high = (0.8, 1.4)
    if kind < SHRUNK_SHARE or kind > 1 - ENLARGED_SHARE:
        low, high = (smallest, 0.8) if kind < SHRUNK_SHARE else (1.4, MAX_SCALE / usual)
    return float(usual * low * (high / low) ** rng.random())


def _distant_scale(usual: float, spacing_px: float, least: float, rng: np.random.Generator) -> float:
    """A thin crowd's people become a few pixels tall, and a dense crowd's heads a few pixels apart."""
    smallest = max(FARTHEST_SCALE, LEAST_SPACING_PX / spacing_px)
    largest = max(DISTANT_SCALE, MIN_SPACING_PX / spacing_px)
    return float(min(usual, max(least, smallest * (largest / smallest) ** rng.random() ** 2)))


def random_stretch(rng: np.random.Generator) -> Floats:
    """Draw factors for x and y: pixels are not always square, and a high camera foreshortens people."""
    stretch = 2 ** rng.uniform(-0.33, 0.33) if rng.random() < 0.3 else 1
    return np.array([stretch, 1 / stretch], np.float32)


def turn(image: Image.Image, target: Floats, freely: bool, rng: np.random.Generator) -> tuple[Image.Image, Floats]:
    """Now and then, tilt an image and its target, as at the sides of a wide lens.

    Turned `freely`, upright people stand for those who lie, or are seen from overhead.
    """
    if rng.random() > 0.15:
        return image, target
    degrees = rng.uniform(-180, 180) if freely and rng.random() < 0.5 else rng.uniform(-23, 23)
    middle = (image.width / 2 / STRIDE, image.height / 2 / STRIDE)
    cells = Image.fromarray(target).rotate(degrees, Image.Resampling.BILINEAR, center=middle)
    return image.rotate(degrees, Image.Resampling.BILINEAR), np.asarray(cells)


def degrade(image: Image.Image, spacing_px: float, rng: np.random.Generator) -> Image.Image:
    """Change the tone, resolution, noise and compression at random, but never so that heads are erased."""
    size = image.size
    if rng.random() < 0.1:
        image = _with_pale_darks(image, rng)
    if rng.random() < 0.6:
        image = _retoned(image, rng)
    if is_bleached := rng.random() < 0.12:
        image = _bleached(image, rng)
    if rng.random() < (0.6 if is_bleached else 0.25):
        image = _in_grey(image, rng)
    # A coarse camera adds its noise and compression first, and counting then enlarges them too.
    if rng.random() < 0.3 and (factor := min(rng.uniform(1.2, 3), spacing_px / LEAST_SPACING_PX)) > 1:
        image = image.resize(np.ceil(np.array(size) / factor).astype(int).tolist(), Image.Resampling.BICUBIC)
    if rng.random() < 0.1 and (smear_px := min(rng.uniform(0.5, 3), spacing_px / MIN_SPACING_PX)):
        image = image.filter(ImageFilter.BoxBlur((smear_px, smear_px * rng.random())))
    if rng.random() < 0.1:
        image = image.filter(ImageFilter.UnsharpMask(rng.uniform(0.8, 2), int(rng.integers(50, 200)), 0))
    if rng.random() < 0.2:
        image = with_noise(image, rng.uniform(2, 16), rng)
    if rng.random() < 0.4:
        image = _compressed(image, rng.integers(8 if spacing_px > 2 * MIN_SPACING_PX else 20, 85))
    return image.resize(size, Image.Resampling.BILINEAR)


def _compressed(image: Image.Image, quality: np.integer) -> Image.Image:
    return Image.open(io.BytesIO(encoded(image, quality=int(quality))))


def _in_grey(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Under infrared light, colours' brightness is all different, and dark clothes and hair may be pale."""
    if rng.random() < 0.6:
        return image.convert("L").convert("RGB")
    grey = image.convert("L", (*rng.dirichlet([0.7] * 3).tolist(), 0))
    return (ImageChops.invert(grey) if rng.random() < 0.2 else grey).convert("RGB")


def _retoned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Another exposure, gamma, haze and white balance; now and then, dusk or night."""
    exposure = rng.uniform(0.2, 0.6) if rng.random() < 0.12 else rng.uniform(0.75, 1.3)
    gains = exposure * rng.uniform(0.88, 1.12, (3, 1))
    black = rng.uniform(-0.05, 0.15) * exposure
    curves = black + (gains - black) * np.linspace(0, 1, 256) ** (2 ** rng.uniform(-0.5, 0.5))
    return image.point(np.rint(np.clip(curves, 0, 1) * 255).astype(int).ravel().tolist())


def _bleached(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """In white clothes or a hard light, a crowd is dark dots on a pale ground, much like the patterns of nobody."""
    black, white = np.percentile(np.asarray(image)[::4, ::4], [rng.uniform(3, 20), rng.uniform(40, 75)])
    curve = (np.arange(256) - black) / max(white - black, 40) * rng.uniform(200, 255)
    return image.point(np.clip(curve, 0, 250).astype(int).tolist() * 3)


def _with_pale_darks(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Nearly everyone in the benchmarks has black hair. Here, in patches, what is black turns fair, red or grey."""
    red = rng.uniform(90, 200)
    tint = red * np.array([1, 0.8, 0.55]) ** rng.uniform(0, 1.3)
    grey = image.convert("L")
    pale = Image.merge("RGB", [grey.point(np.clip(level - 30 + np.arange(256), 0, 255).tolist()) for level in tint])
    darkness = grey.point(np.clip((85 - np.arange(256)) * 6, 0, 255).tolist())
    patches = Image.fromarray((rng.random((8, 8)) < 0.5).astype(np.uint8) * 255).resize(image.size)
    return Image.composite(pale, image, ImageChops.multiply(darkness, patches))


def with_noise(image: Image.Image, sigma: float, rng: np.random.Generator) -> Image.Image:
    """Add a sensor's noise, in grey or in colour."""
    noise = rng.standard_normal((image.height, image.width, rng.choice([1, 3])), np.float32) * sigma
    return Image.fromarray(np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8))
