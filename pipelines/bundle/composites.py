"""Small people, scattered over pictures that hold nobody. No public set that we use shows them so."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
from PIL import Image, ImageOps

from cpnet.errors import UsageError
from cpnet.examples import Example
from cpnet.maps.boxes import Boxes
from cpnet.media.pictures import encoded
from cpnet.threads import map_in_threads

COMPOSITES = "composites"
PICTURES, TILE = 700, (500, 375)
PERSON, LEAST_CUT_PX, WHOLE_SHARE, LEAST_FILLED = 1, 44, 0.95, 0.35
FARTHEST_PX, MOST_GROUPS = (12, 40), 34
# Someone who is a few pixels tall cannot be seen against clutter, or against her own colour.
CLUTTER_PER_PX, LEAST_CONTRAST = 1.0, 25
HEAD_SHARE = 0.12


class CutOuts(NamedTuple):
    """RGBA pictures. Things are pasted as people are, so that being pasted is no sign of a person."""

    people: list[Image.Image]
    things: list[Image.Image]


def read_cut_outs(folder: Path) -> CutOuts:
    """Cut whatever is nearly whole from COCO's panoptic segments."""
    found = CutOuts([], [])
    for path in sorted(folder.glob("annotations/panoptic_*.json")):
        content = json.loads(path.read_bytes())
        things = {category["id"] for category in content["categories"] if category["isthing"]}
        for labels in content["annotations"]:
            ids = np.asarray(Image.open(path.with_suffix("") / labels["file_name"]).convert("RGB")) @ [1, 2**8, 2**16]
            photo = folder / "images" / path.stem.removeprefix("panoptic_") / labels["file_name"]
            image = Image.open(photo.with_suffix(".jpg")).convert("RGBA")
            for segment in labels["segments_info"]:
                is_single = segment["category_id"] in things and not segment["iscrowd"]
                if not (is_single and (own := _cut_out(image, ids == segment["id"]))):
                    continue
                if segment["category_id"] != PERSON:
                    found.things.append(own)
                elif _is_figure(own):
                    found.people.append(own)
    if not all(found):
        raise UsageError(f"{folder} holds no panoptic segments of COCO, of people and of things")
    return found


def _cut_out(image: Image.Image, mask: np.ndarray) -> Image.Image | None:
    pieces = np.bincount(scipy.ndimage.label(mask)[0].ravel())[1:]
    # One who stands at the lower edge still shows head and shoulders.
    if not len(pieces) or mask[0].any() or mask[:, [0, -1]].any() or pieces.max() < WHOLE_SHARE * pieces.sum():
        return None
    image.putalpha(Image.fromarray(mask))
    own = image.crop(image.getbbox())
    return own if max(own.size) >= LEAST_CUT_PX else None


def _is_figure(person: Image.Image) -> bool:
    """Wide and sparse segments are mostly an arm, a leg or a hat."""
    return person.height > person.width and bool(np.mean(np.asarray(person.getchannel("A")) > 0) > LEAST_FILLED)


def composites(cut_outs: CutOuts, empty: Sequence[Example]) -> Iterator[Example]:
    """Make the pictures, always the same ones. Each is four scenes, so that it is large and yet sharp."""

    def make(number: int) -> Example:
        rng, (width, height) = np.random.default_rng(number), TILE
        image, people = Image.new("RGB", (2 * width, 2 * height)), np.zeros((0, 6))
        for corner in ((0, 0), (width, 0), (0, height), TILE):
            scene = ImageOps.fit(Image.fromarray(empty[int(rng.integers(len(empty)))].pixels()), TILE)
            people = np.vstack([people, *(own + np.tile(corner, 3) for own in _scatter(scene, cut_outs, rng))])
            image.paste(scene, corner)
        content, (heads_xy, corners) = encoded(image, quality=85), np.hsplit(people.astype(np.float32), [2])
        described = (image.width, image.height, heads_xy, len(people), hashlib.sha256(content).hexdigest()[:12])
        return Example(COMPOSITES, f"{number}.jpg", "train", content, *described, boxes=Boxes(corners, "bodies"))

    return map_in_threads(make, range(PICTURES))


def _scatter(scene: Image.Image, cut_outs: CutOuts, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Paste groups from the back to the front. Yield each person's head and box, as three corners."""
    farthest_px, growth = np.exp(rng.uniform(*np.log(FARTHEST_PX))), rng.uniform(0, 1.2)
    exposure = np.clip(np.asarray(scene).mean() / 115, 0.4, 1.1)
    groups = rng.random((rng.integers(MOST_GROUPS + 1), 2))
    for place in groups[groups[:, 1].argsort()]:
        is_people, tall_px = rng.random() < 0.65, farthest_px * (1 + growth * place[1])
        kind = cut_outs.people if is_people else cut_outs.things
        for member in range(rng.geometric(0.5)):
            figure = _figure(kind[rng.integers(len(kind))], tall_px, exposure, rng)
            corner = (place * scene.size + rng.normal(0, tall_px * np.sqrt(member), 2) * [0.7, 0.25]).astype(int)
            box = np.array([*corner, *(corner + figure.size)])
            if box.min() >= 0 and (box[2:] <= scene.size).all() and _shows(figure, scene.crop(box.tolist())):
                scene.paste(figure, box.tolist(), figure)
                if is_people:
                    yield np.array([*(corner + _head_xy(figure)), *box])


def _figure(cut_out: Image.Image, tall_px: float, exposure: float, rng: np.random.Generator) -> Image.Image:
    # A broad figure sits, or shows only its upper half, and so is less tall.
    scale = min(tall_px / max(cut_out.size), 0.5 * tall_px / min(cut_out.size)) * rng.uniform(0.85, 1.15)
    figure = cut_out.resize(np.ceil(np.multiply(cut_out.size, scale)).astype(int).tolist(), reducing_gap=2)
    pixels = np.asarray(figure, np.float32)[:, :: rng.choice([1, -1])]
    pixels[..., :3] *= exposure * rng.uniform(0.45, 1.25)
    pixels[len(pixels) // 5 :, :, :3] *= rng.uniform(0.8, 1.2, 3)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _shows(figure: Image.Image, ground: Image.Image) -> bool:
    pixels, behind = np.asarray(figure, np.float32), np.asarray(ground, np.float32)
    opaque = max(float(pixels[..., 3].sum()), 1.0)
    contrast = (np.abs(pixels[..., :3] - behind).mean(axis=2) * pixels[..., 3]).sum() / opaque
    return bool(contrast > LEAST_CONTRAST and behind.std(axis=(0, 1)).mean() < CLUTTER_PER_PX * max(figure.size))


def _head_xy(figure: Image.Image) -> np.ndarray:
    top = np.asarray(figure.getchannel("A"), float)[: 1 + int(2 * HEAD_SHARE * figure.height)] + 1e-3
    return np.asarray(np.add(scipy.ndimage.center_of_mass(top)[::-1], 0.5))
