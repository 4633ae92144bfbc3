"""A generated fixed camera, whose true counts are known."""

from datetime import datetime, timedelta

import numpy as np
from PIL import Image, ImageDraw

from pipelines.datasets.synthetic import draw_people

SIZE = (256, 192)
POSTER = np.array([(x, y) for x in range(176, 250, 14) for y in range(10, 70, 20)], np.float32)
CAMERAS_FILE = """
path: '{camera}/%Y-%m-%d_%H.%M.%S.jpg'
timezone: UTC
cameras:
  gate:
    size: [256, 192]
    limit: 20
    zones:
      left: {polygon: [[0, 0], [128, 0], [128, 192], [0, 192]]}
"""


def ground(seed):
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", SIZE, (175, 170, 160))
    for corner in rng.uniform(-20, SIZE, (30, 2)):
        level = int(rng.integers(140, 215))
        ImageDraw.Draw(image).rectangle([*corner, *(corner + rng.uniform(15, 60, 2))], (level + 8, level, level - 8))
    return image


def frame(number, people, *, view=0, poster=False, standing=0, shift_px=0):
    """`people` are elsewhere in each frame; those `standing`, and the poster's, are always the same."""
    rng, image = np.random.default_rng([view, number]), ground(view)
    if poster:
        draw_people(image, POSTER, np.random.default_rng(1))
    same = np.random.default_rng(2)
    draw_people(image, same.uniform((5, 90), (250, 180), (standing, 2)), same)
    draw_people(image, rng.uniform((5, 85), (250, 180), (people, 2)), rng)
    pixels = np.roll(np.asarray(image), shift_px, axis=1) + rng.normal(0, 2, (*SIZE[::-1], 1))
    return np.clip(pixels, 0, 255).astype(np.uint8)


def people_in(number):
    return 3 + number * 7 % 29


def write_day(folder, numbers=range(48), **how):
    """A frame each half hour. Returns each path's true count."""
    folder.mkdir(parents=True, exist_ok=True)
    truth = {}
    for number in numbers:
        path = folder / f"{datetime(2025, 1, 10) + timedelta(minutes=30 * number):%Y-%m-%d_%H.%M.%S}.jpg"
        Image.fromarray(frame(number, people_in(number), **how)).save(path, quality=95)
        truth[path] = people_in(number) + how.get("standing", 0)
    return truth


def write_counts(path, truth):
    path.write_text("image,count\n" + "".join(f"{image.parent.name}/{image.name},{n}\n" for image, n in truth.items()))
    return path
