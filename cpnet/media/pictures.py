"""From a picture file to the upright RGB pixels that a viewer shows."""

import io
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from cpnet.errors import UnreadableError, UsageError, describe
from cpnet.files import read_bytes
from cpnet.media.jpeg import verify_jpeg
from cpnet.media.times import plausible
from cpnet.scoped import without_warnings

Pixels = NDArray[np.uint8]
"""(height, width, 3) RGB."""
Floats = NDArray[np.float32]
ImageLike = str | os.PathLike[str] | bytes | Image.Image | Pixels

FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "PPM", "JPEG2000")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
)
MAX_PIXELS = 170_000_000
DEFAULT_MAX_SIDE = 2048
UPRIGHTING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Picture:
    """A decoded image, with what is known of its original."""

    pixels: Pixels
    """Upright, and shrunk if the original was over the size cap."""
    width: int
    height: int
    """The upright original's size."""
    orientation: int = 1
    """The EXIF orientation that was undone."""
    taken: datetime | None = None
    """From EXIF; naive unless the camera recorded its UTC offset."""


def capped_size(width: int, height: int, max_side: int) -> tuple[int, int]:
    """Shrink the long side to `max_side`. A panorama keeps half of that on its short side, within an area limit."""
    scale = max(max_side / max(width, height), max_side / 2 / min(width, height))
    scale = min(scale, math.sqrt(2 * max_side**2 / (width * height)), 1.0)
    return max(1, round(width * scale)), max(1, round(height * scale))


def load_picture(image: ImageLike, max_side: int = DEFAULT_MAX_SIDE) -> Picture:
    """Decode an image into upright RGB pixels within the size cap, or raise UnreadableError."""
    if isinstance(image, np.ndarray):
        size = (_checked(image).shape[1], len(image))
        if image.shape[2:] == (3,) and capped_size(*size, max_side) == size and math.prod(size) <= MAX_PIXELS:
            return Picture(np.ascontiguousarray(image), *size)
        return _fit(Image.fromarray(image), max_side)
    if isinstance(image, str | os.PathLike):
        image = read_bytes(os.fspath(image))
    if not isinstance(image, bytes | Image.Image):
        raise UsageError(f"expected a path, bytes, a PIL image or an RGB array, not {type(image).__name__}")
    try:
        with without_warnings():
            return _fit(image, max_side) if isinstance(image, Image.Image) else _decode(image, max_side)
    except UnreadableError:
        raise
    except UnidentifiedImageError:
        raise UnreadableError("not a picture in a known format; if a viewer opens it, save it as JPEG") from None
    except Image.DecompressionBombError:
        raise _too_large() from None
    except Exception as error:  # Pillow's plug-ins raise many kinds.
        raise UnreadableError(f"damaged picture: {describe(error)}") from error


def encoded(image: Image.Image, format_name: str = "JPEG", **options: Any) -> bytes:
    """Return the bytes of the image as a file, with Pillow's options for that format."""
    image.save(file := io.BytesIO(), format_name, **options)
    return file.getvalue()


def upright_points(points_xy: NDArray[np.float32], picture: Picture) -> NDArray[np.float32]:
    """Move points from the file's stored pixel grid onto the upright original."""
    x, y = (points_xy[:, ::-1] if picture.orientation in (5, 6, 7, 8) else points_xy).T
    x = picture.width - x if picture.orientation in (2, 3, 6, 7) else x
    y = picture.height - y if picture.orientation in (3, 4, 7, 8) else y
    return np.stack([x, y], axis=1)


def _checked(array: Pixels) -> Pixels:
    if array.dtype != np.uint8 or array.size == 0 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise UsageError(f"expected a uint8 array of shape (height, width, 3), not {array.dtype} {array.shape}")
    return array


def _too_large() -> UnreadableError:
    return UnreadableError(f"the picture is over the limit of {MAX_PIXELS // 10**6} megapixels; shrink or split it")


def _decode(data: bytes, max_side: int) -> Picture:
    if not data:
        raise UnreadableError("the file is empty")
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    size = _upright_size(image)
    if image.format in ("JPEG", "MPO"):
        exif = image.getexif()
        as_stored = exif.get(ExifTags.Base.Orientation, 1) == 1 and capped_size(*size, max_side) == size
        if as_stored and image.mode in ("RGB", "L"):
            with suppress(ValueError):  # Any warning at all is weighed below.
                return Picture(simplejpeg.decode_jpeg(data, "RGB", strict=True), *size, taken=_taken(exif))
        verify_jpeg(data, cmyk=image.mode == "CMYK")
        image.draft(None, capped_size(*image.size, max_side))
    elif image.format == "PNG":
        Image.open(io.BytesIO(data)).verify()
    return _fit(image, max_side, size)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    # Pillow turns a TIFF upright itself.
    turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if turned else image.size


def _fit(image: Image.Image, max_side: int, size: tuple[int, int] | None = None) -> Picture:
    size = size or _upright_size(image)
    image.load()
    exif = image.getexif()
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    image = _as_rgb(image)
    if orientation in UPRIGHTING:
        image = image.transpose(UPRIGHTING[orientation])
    image = image.resize(capped_size(*size, max_side), Image.Resampling.BICUBIC)
    return Picture(np.array(image), *size, orientation, _taken(exif))


def _taken(exif: Image.Exif) -> datetime | None:
    details = exif.get_ifd(ExifTags.IFD.Exif)
    clock, offset = (
        str(details.get(tag, "")).strip("\0 :")
        for tag in (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal)
    )
    try:
        return plausible(datetime.strptime(clock + offset, "%Y:%m:%d %H:%M:%S" + "%z" * bool(offset)))
    except ValueError:  # Absent, or zeros from a camera whose clock was never set.
        return None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = _as_8_bit(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        screen = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _as_8_bit(image: Image.Image) -> Image.Image:
    """Pillow would clip deep greys at 255 instead of scaling them."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise UnreadableError(f"grey values lie outside 0 to {white}; save the picture with 8 or 16 bits")
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
