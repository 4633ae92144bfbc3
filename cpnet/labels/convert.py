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
from cpnet.maps.boxes import Boxes
from cpnet.maps.density import inside
from cpnet.maps.regions import FRAME, Region
from cpnet.media.pictures import Floats, Picture, encoded, load_picture, upright_points

JPEG_QUALITY = 95
EDGE_SLACK_PX = 2
Place = Callable[[Entry, datetime | None], tuple[str | None, str | None]]
"""(entry, time from EXIF) -> its camera and scene."""


def make_example(
    entry: Entry, name: str, read: Callable[[str], bytes], max_side: int, place: Place
) -> tuple[Example, int]:
    """The example, upright and capped in size, and the number of heads dropped as outside the part that counts."""
    image = read(entry.image)
    digest = hashlib.sha256(image).hexdigest()[:12]
    picture = load_picture(image, max_side)
    height, width, _ = picture.pixels.shape
    original, capped = np.array([picture.width, picture.height], np.float32), np.array([width, height], np.float32)
    labels_xy, boxes, ignored = np.zeros((0, 2), np.float32), None, Region.of(FRAME) if entry.is_unlabelled else None
    if entry.annotation:
        labels_xy, boxes, ignored = _annotated(entry.annotation, picture)
    if entry.labels:
        # The benchmarks were labelled in MATLAB, which shows the stored pixels and ignores EXIF.
        labels_xy = upright_points(read_points(read(entry.labels[0]), entry.key), picture)
        labels_xy = labels_xy[(labels_xy != entry.junk_xy).any(axis=1)] if entry.junk_xy else labels_xy
    heads_xy = np.minimum(labels_xy[inside(labels_xy, picture.width, picture.height)] * (capped / original), capped)
    if (width, height, 1) != (picture.width, picture.height, picture.orientation):
        image = encoded(Image.fromarray(picture.pixels), quality=JPEG_QUALITY, subsampling=0)
    camera, scene = place(entry, picture.taken)
    count = (entry.annotation and entry.annotation.count) or len(labels_xy)
    example = Example(entry.dataset, name, entry.split, image, width, height, heads_xy, count, digest)
    boxes = boxes and Boxes(boxes.corners * np.tile(capped / original, 2), boxes.around)
    example = replace(example, fold=entry.fold, camera=camera, scene=scene, boxes=boxes)
    if ignored:
        example = example.ignoring(ignored)
    if entry.roi:
        corners = upright_points(read_polygon(read(entry.roi)), picture).astype(np.float64) / original
        example = example.within(Region.of(shapely.make_valid(shapely.Polygon(corners))))
    return example, count - example.count


def _annotated(annotation: Annotation, picture: Picture) -> tuple[Floats, Boxes | None, Region | None]:
    """The heads, their boxes and the part to ignore. Labels that do not fit the upright image are of another one."""
    size = (picture.width, picture.height)
    actual = f"{annotation.image} is {size[0]} by {size[1]}"
    if annotation.size and annotation.size != size:
        raise UsageError(
            f"{annotation.where}: the labels are for {annotation.size[0]} by {annotation.size[1]} pixels, but {actual}"
        )
    corners = np.array([shape.corners for shape in annotation.shapes], np.float32).reshape(-1, 4)
    if annotation.in_shares:
        corners *= np.tile(size, 2)
    # A box may reach over the edge, as trackers' do, but some of it must show.
    nearest = np.clip(np.divide(size, 2), corners[:, :2], corners[:, 2:])
    if len(stray := nearest[~inside(nearest + EDGE_SLACK_PX, *np.add(size, 2 * EDGE_SLACK_PX))]):
        raise UsageError(f"{annotation.where}: there is a label at {stray[0, 0]:g}, {stray[0, 1]:g}, but {actual}")
    if len(corners) and corners.max() <= 1 and corners.any():
        raise UsageError(f"{annotation.where}: the labels look like shares of the image; give them in pixels")
    if any((own[2:] - own[:2] == size).all() and own[:2].min() > EDGE_SLACK_PX for own in corners):
        raise UsageError(
            f"{annotation.where}: a box has the picture's own size; name such columns `width` and `height`"
        )
    corners = np.clip(corners, 0, np.tile(size, 2)).astype(np.float32)
    is_crowd = np.array([shape.is_crowd for shape in annotation.shapes], bool)
    people, crowds = corners[~is_crowd], corners[is_crowd]
    ignored = Region.of(shapely.union_all(shapely.box(*(crowds / np.tile(size, 2)).T))) if len(crowds) else None
    boxes = annotation.boxed and Boxes(people, annotation.boxed)
    return boxes.heads_xy() if boxes else people[:, :2], boxes, ignored
