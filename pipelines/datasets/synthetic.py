"""Generated crowds with known head positions, for the demo and the tests."""

from pathlib import Path

import av
import numpy as np
import scipy.io
from PIL import Image, ImageDraw

from cpnet.media.pictures import Floats


def crowd(people: int, size: tuple[int, int], rng: np.random.Generator) -> tuple[Image.Image, Floats]:
    """Figures on mottled ground, and their heads' x, y."""
    ground = rng.integers(130, 210, (6, 8, 1)) + rng.integers(-12, 12, (6, 8, 3))
    image = Image.fromarray(ground.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    points_xy = rng.uniform((3, 3), np.subtract(size, 3), (people, 2)).astype(np.float32)
    draw_people(image, points_xy, rng)
    return image, points_xy


def draw_people(image: Image.Image, points_xy: Floats, rng: np.random.Generator) -> None:
    """Draw a figure under each head."""
    draw = ImageDraw.Draw(image)
    for x, y in points_xy.tolist():
        draw.ellipse((x - 4, y + 2, x + 4, y + 13), tuple(rng.integers(90, 255, 3).tolist()))
    for x, y in points_xy.tolist():
        draw.ellipse((x - 2.5, y - 2.5, x + 2.5, y + 2.5), tuple(rng.integers(10, 50, 3).tolist()))


def write_dataset(root: Path, train: int, test: int, size: tuple[int, int] = (160, 120), seed: int = 0) -> None:
    """Labelled crowds in ShanghaiTech's layout."""
    rng = np.random.default_rng(seed)
    for split, images in (("train", train), ("test", test)):
        folder = root / f"{split}_data"
        for name in ("images", "ground_truth"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(1, images + 1):
            image, points_xy = crowd(int(rng.integers(3, 60)), size, rng)
            image.save(folder / "images" / f"IMG_{number}.jpg", quality=92)
            labels = {"image_info": [[{"location": points_xy, "number": len(points_xy)}]]}
            scipy.io.savemat(folder / "ground_truth" / f"GT_IMG_{number}.mat", labels)


def write_archive(root: Path, size: tuple[int, int] = (160, 120), seconds: int = 400) -> None:
    """A recording from each of two cameras, at one frame a second, whose crowds swell and fade.

    The hall's lights go out for a while.
    """
    rng = np.random.default_rng(1)
    for camera, peak in (("gate", 50), ("hall", 25)):
        folder = root / camera / "2025-01-10"
        folder.mkdir(parents=True, exist_ok=True)
        with av.open(str(folder / "08.00.00.mp4"), "w") as container:
            stream = container.add_stream("libx264", 1, {"crf": "18", "preset": "veryfast"})
            stream.codec_context.width, stream.codec_context.height = size
            for second in range(seconds):
                image, _ = crowd(5 + round(peak * np.sin(np.pi * second / seconds)), size, rng)
                pixels = np.asarray(image) * (camera != "hall" or not 270 <= second < 350)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            container.mux(stream.encode(None))
