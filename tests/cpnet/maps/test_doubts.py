import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

import cpnet
from cpnet.maps.doubts import doubts
from tests.support.cameras import frame
from tests.support.data import real_data


@pytest.mark.parametrize(
    ("change", "people_per_cell", "flags"),
    [
        (lambda image: image, 0.01, ()),
        (lambda image: image, 0.0, ()),
        (lambda image: image, 0.5, ("distant",)),
        (lambda image: image.filter(ImageFilter.GaussianBlur(3)), 0.0, ("blurred",)),
        (lambda image: image.point(lambda level: 170 + level // 8), 0.0, ("washed_out",)),
        (lambda image: image.point(lambda level: 2 * level), 0.0, ("washed_out",)),
        (lambda image: Image.effect_noise((128, 96), 60).resize(image.size).convert("RGB"), 0.0, ("granular",)),
    ],
)
def test_each_doubt(change, people_per_cell, flags):
    pixels = np.asarray(change(Image.fromarray(frame(0, 30))))
    assert doubts(pixels, np.full((48, 64), people_per_cell, np.float32)) == flags


def test_real_crowds_that_count_as_under_half_are_flagged():
    counter = cpnet.load()
    for name, people in {"19.jpg": 754, "1.jpg": 4633}.items():
        result = counter(real_data("ucf_cc_50", name))
        assert result.flags or result.count > people / 2
    with Image.open(real_data("shanghaitech", "part_A_final", "train_data", "images", "IMG_1.jpg")) as image:
        clear = counter(image)
        assert not clear.flags
        for spoilt in (
            image.filter(ImageFilter.GaussianBlur(4)),
            ImageOps.scale(image, 0.1),
            image.point(lambda v: v // 30),
        ):
            assert (result := counter(spoilt)).flags or result.count > clear.count / 2
