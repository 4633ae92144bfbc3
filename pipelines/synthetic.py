"""Generated crowds with known head positions, for the demo and the tests."""

from pathlib import Path

import numpy as np
import scipy.io
from PIL import Image, ImageDraw

from cpnet.density import Floats


def crowd(people: int, size: tuple[int, int], rng: np.random.Generator) -> tuple[Image.Image, Floats]:
    """Figures on mottled ground, and their heads' x, y."""
    ground = rng.integers(130, 210, (6, 8, 1)) + rng.integers(-12, 12, (6, 8, 3))
    image = Image.fromarray(ground.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    points_xy = rng.uniform((3, 3), np.subtract(size, 3), (people, 2)).astype(np.float32)
    draw = ImageDraw.Draw(image)
    for x, y in points_xy.tolist():
        draw.ellipse((x - 4, y + 2, x + 4, y + 13), tuple(rng.integers(90, 255, 3).tolist()))
    for x, y in points_xy.tolist():
        draw.ellipse((x - 2.5, y - 2.5, x + 2.5, y + 2.5), tuple(rng.integers(10, 50, 3).tolist()))
    return image, points_xy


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
