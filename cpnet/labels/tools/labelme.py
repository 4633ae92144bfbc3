"""LabelMe's JSON, one file for each image."""

import math
from collections.abc import Iterator

from cpnet.labels.tools.annotation import Annotation, load_json, reading


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the file's labelled image; none if it is other JSON."""
    labels = load_json(content, name)
    if not isinstance(labels, dict) or "shapes" not in labels:
        return
    with reading(name):
        size = (labels["imageWidth"], labels["imageHeight"]) if labels.get("imageWidth") else None
        annotation = Annotation(labels["imagePath"], name, size)
        for shape in labels["shapes"]:
            kind, points, label = shape.get("shape_type") or "polygon", shape["points"], shape.get("label")
            if kind in ("point", "points"):
                for x, y in points:
                    annotation.add(x, y, label)
            elif kind in ("rectangle", "polygon", "mask"):
                group = None if kind == "rectangle" else shape.get("group_id")
                annotation.add_part([number for point in points for number in point], label, group)
            elif kind == "circle":
                (x, y), radius = points[0], math.dist(*points)
                annotation.add_ellipse(x, y, radius, radius, label)
            else:
                annotation.other_shapes += 1
    yield annotation
