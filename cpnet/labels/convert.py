"""From an entry's files to an Example."""

import io
from collections.abc import Callable

import numpy as np
import shapely
from PIL import Image

from cpnet.density import inside
from cpnet.examples import Example
from cpnet.images import load_picture, upright_points
from cpnet.labels.layouts import Entry
from cpnet.labels.matlab import read_points, read_polygon

JPEG_QUALITY = 95


def make_example(entry: Entry, name: str, read: Callable[[str], bytes], max_side: int) -> tuple[Example, int]:
    """The example, upright and capped in size, and the number of heads dropped as outside its region of interest."""
    image = read(entry.image)
    picture = load_picture(image, max_side)
    height, width, _ = picture.pixels.shape
    scale = np.array([width / picture.width, height / picture.height], np.float32)
    labels = read_points(read(entry.labels[0]), entry.key) if entry.labels else np.zeros((0, 2), np.float32)
    # The benchmarks were labelled in MATLAB, which shows the stored pixels and ignores EXIF.
    counted = points_xy = upright_points(labels, picture)
    roi_xy = None
    if entry.roi:
        roi_xy = upright_points(read_polygon(read(entry.roi)), picture)
        counted = points_xy[shapely.intersects_xy(shapely.Polygon(roi_xy), points_xy)]
        roi_xy = roi_xy * scale
    heads_xy = np.minimum(
        counted[inside(counted, picture.width, picture.height)] * scale, np.array([width, height], np.float32)
    )
    if (width, height, 1) != (picture.width, picture.height, picture.orientation):
        encoded = io.BytesIO()
        Image.fromarray(picture.pixels).save(encoded, "JPEG", quality=JPEG_QUALITY, subsampling=0)
        image = encoded.getvalue()
    example = Example(
        entry.dataset, name, entry.split, image, width, height, heads_xy, len(counted), entry.fold, entry.scene, roi_xy
    )
    return example, len(points_xy) - len(counted)
