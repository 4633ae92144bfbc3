import io

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from cpnet.errors import UnreadableError
from cpnet.media.pictures import capped_size, load_picture
from cpnet.media.quality import frame_flags
from pipelines.datasets.synthetic import crowd
from tests.support.data import real_data

SCENE = crowd(30, (160, 120), np.random.default_rng(0))[0]
PIXELS = np.asarray(SCENE)


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()


STORED = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.transpose(1, 0, 2),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(PIXELS, -1),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    quality = {} if format == "TIFF" else {"quality": 95}
    content = saved(Image.fromarray(STORED[orientation]), format, exif=exif, **quality)
    for image in (content, Image.open(io.BytesIO(content))):
        picture = load_picture(image)
        assert (picture.width, picture.height) == (160, 120)
        assert difference(picture.pixels, PIXELS) < 5
    assert load_picture(content, max_side=80).pixels.shape == (60, 80, 3)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bit_grey_is_scaled(format):
    grey = np.asarray(SCENE.convert("L"))
    assert np.array_equal(load_picture(saved(Image.fromarray(grey * np.uint16(257)), format)).pixels[..., 0], grey)


def test_what_transparency_hides_is_not_seen():
    hidden = SCENE.copy()
    hidden.putalpha(0)
    assert (load_picture(saved(hidden, "PNG")).pixels == 255).all()


def test_cmyk():
    assert difference(load_picture(saved(SCENE.convert("CMYK"), "JPEG", quality=95)).pixels, PIXELS) < 3


JPEG, PNG = saved(SCENE, "JPEG", quality=95), saved(SCENE, "PNG")
HALF = len(JPEG) // 2
DAMAGED = {
    "cut": JPEG[:HALF],
    "cut and closed": JPEG[:HALF] + b"\xff\xd9",
    "zeros for a tail": JPEG[:HALF] + bytes(50_000),
    "zeros in the middle": JPEG[:HALF] + bytes(2000) + JPEG[HALF + 2000 :],
    "a missing middle": JPEG[:HALF] + JPEG[HALF + 1000 :],
    "cut png": PNG[: len(PNG) // 2],
    "flipped png bit": PNG[:5000] + bytes([PNG[5000] ^ 1]) + PNG[5001:],
    "cut tiff": saved(SCENE, "TIFF")[:9000],
    "cut bmp": saved(SCENE, "BMP")[:9000],
    "cut webp": saved(SCENE, "WEBP")[:900],
    "cut gif": saved(SCENE, "GIF")[:3000],
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_picture_is_refused(damage):
    with pytest.raises(UnreadableError):
        load_picture(DAMAGED[damage])


RESTARTING = saved(SCENE, "JPEG", quality=95, restart_marker_rows=1)
QUIRKS = {
    "trailer": JPEG + b"appended by a phone" * 99,
    "padding": JPEG[:-2] + bytes(20) + JPEG[-2:],
    "padding in the header": JPEG.replace(b"\xff\xdb", bytes(100) + b"\xff\xdb", 1),
    "padding before a restart": RESTARTING.replace(b"\xff\xd0", bytes(20) + b"\xff\xd0", 1),
    "an unknown JFIF version": JPEG.replace(b"JFIF\0\x01", b"JFIF\0\x03", 1),
    "zeros in the scan's header": JPEG.replace(b"\x11\x00\x3f\x00", b"\x11\x00\x00\x00", 1),
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_cameras_harmless_quirk_is_accepted_and_hides_no_damage(quirk):
    content = QUIRKS[quirk]
    assert content not in (JPEG, RESTARTING)
    assert np.array_equal(load_picture(content).pixels, load_picture(JPEG).pixels)
    for rest in (b"", bytes(50_000), content[HALF + HALF // 2 : -2]):
        with pytest.raises(UnreadableError, match="damaged"):
            load_picture(content[:HALF] + rest + b"\xff\xd9")


@pytest.mark.parametrize(("mode", "progressive"), [("CMYK", False), ("RGB", True), ("L", True)])
def test_damage_is_found_in_every_kind_of_jpeg(mode, progressive):
    content = saved(SCENE.convert(mode), "JPEG", progressive=progressive)
    assert load_picture(content, max_side=50).width == SCENE.width
    with pytest.raises(UnreadableError, match="damaged"):
        load_picture(content[: len(content) * 2 // 3] + b"\xff\xd9")


@given(st.integers(1, 60_000), st.integers(1, 60_000))
def test_the_size_cap_never_enlarges_and_bounds_the_area(width, height):
    capped = capped_size(width, height, 2048)
    assert 1 <= capped[0] <= width
    assert 1 <= capped[1] <= height
    assert capped[0] * capped[1] < 2.02 * 2048**2
    assert capped == (width, height) or max(width, height) > 2048


def test_flags():
    rng = np.random.default_rng(0)
    with_clock = np.zeros((480, 640, 3), np.uint8)
    with_clock[10:30, 10:250:4] = 255
    assert frame_flags(with_clock) == ("dark", "blank")
    assert frame_flags(rng.normal(128, 3, (480, 640, 3)).astype(np.uint8)) == ("blank",)
    assert frame_flags(rng.integers(0, 256, (480, 640, 3), np.uint8)) == ("blank",)
    assert frame_flags(PIXELS) == frame_flags(PIXELS // 3) == ()


def test_real_orientations_show_one_scene():
    first, *others = (load_picture(path, 512).pixels for path in sorted(real_data("formats", "exif").glob("*.jpg")))
    assert [difference(first, other) < 4 for other in others] == [True] * 7


def test_real_pngs_match_ffmpegs_decoder():
    paths = sorted(real_data("formats", "pngsuite").glob("*.png"))
    assert len(paths) > 150
    wrong = []
    for path in paths:
        with av.open(str(path)) as container:
            frame = next(container.decode())
        if frame.height == 1:  # FFmpeg cannot convert an interlaced picture of one row.
            continue
        rgba = frame.to_ndarray(format="rgba") / 255
        on_white = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        if difference(load_picture(path).pixels, on_white) > 2:
            wrong.append(path.name)
    assert wrong == []


def test_real_encodings_of_one_photo_agree():
    folder = real_data("formats", "pillow")
    pictures = {path.name: load_picture(path).pixels for path in folder.iterdir() if path.suffix}
    for name, pixels in pictures.items():
        if name.startswith("hopper") and "orientation" not in name:
            assert difference(pixels.mean(axis=2), pictures["hopper.png"].mean(axis=2)) < 12, name
    assert difference(pictures["pil_sample_cmyk.jpg"], pictures["pil_sample_rgb.jpg"]) < 25
