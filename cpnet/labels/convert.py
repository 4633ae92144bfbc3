"""From an entry's files to an Example."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

import numpy as np
import shapely
from PIL import Image

from cpnet.errors import UsageError
from cpnet.examples import Example
from cpnet.labels.layouts import Entry
from cpnet.labels.matlab import read_points, read_polygon
from cpnet.labels.tools import Annotation
from cpnet.maps.density import inside
from cpnet.maps.regions import Region
from cpnet.media.pictures import Floats, Picture, encoded, load_picture, upright_points

JPEG_QUALITY = 95
EDGE_SLACK_PX = 2
Place = Callable[[Entry, datetime | None], tuple[str | None, str | None]]
"""(entry, time from EXIF) -> its camera and scene."""


def make_example(
    entry: Entry, name: str, read: Callable[[str], bytes], max_side: int, place: Place
) -> tuple[Example, int]:
    """The example, upright and capped in size, and the number of heads dropped as outside its region of interest."""
    image = read(entry.image)
    digest = hashlib.sha256(image).hexdigest()[:12]
    picture = load_picture(image, max_side)
    height, width, _ = picture.pixels.shape
    original, capped = np.array([picture.width, picture.height], np.float32), np.array([width, height], np.float32)
    labels_xy = _annotated_points(entry.annotation, picture) if entry.annotation else np.zeros((0, 2), np.float32)
    if entry.labels:
        # The benchmarks were labelled in MATLAB, which shows the stored pixels and ignores EXIF.
        labels_xy = upright_points(read_points(read(entry.labels[0]), entry.key), picture)
    heads_xy = np.minimum(labels_xy[inside(labels_xy, picture.width, picture.height)] * (capped / original), capped)
    if (width, height, 1) != (picture.width, picture.height, picture.orientation):
        image = encoded(Image.fromarray(picture.pixels), quality=JPEG_QUALITY, subsampling=0)
    camera, scene = place(entry, picture.taken)
    example = Example(entry.dataset, name, entry.split, image, width, height, heads_xy, len(labels_xy), digest)
    example = replace(example, fold=entry.fold, camera=camera, scene=scene)
    if entry.roi:
        corners = upright_points(read_polygon(read(entry.roi)), picture).astype(np.float64) / original
        example = example.within(Region.of(shapely.make_valid(shapely.Polygon(corners))))
    return example, len(labels_xy) - example.count


def _annotated_points(annotation: Annotation, picture: Picture) -> Floats:
    """Labelling tools show the upright image. Labels that do not fit it were made on another one."""
    size = (picture.width, picture.height)
    actual = f"{annotation.image} is {size[0]} by {size[1]}"
    if annotation.size and annotation.size != size:
        raise UsageError(
            f"{annotation.where}: the labels are for {annotation.size[0]} by {annotation.size[1]} pixels, but {actual}"
        )
    points_xy = np.array(annotation.points_xy, np.float32).reshape(-1, 2)
    if len(stray := points_xy[~inside(points_xy + EDGE_SLACK_PX, *np.add(size, 2 * EDGE_SLACK_PX))]):
        raise UsageError(f"{annotation.where}: there is a label at {stray[0, 0]:g}, {stray[0, 1]:g}, but {actual}")
    if len(points_xy) and points_xy.max() <= 1 and points_xy.any():
        raise UsageError(f"{annotation.where}: the labels look like shares of the image; give them in pixels")
    return np.clip(points_xy, 0, size).astype(np.float32)
