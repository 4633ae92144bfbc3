"""LabelMe's JSON, one file for each image."""

from collections.abc import Iterator

from cpnet.labels.tools.marked import Marked, load_json, reading


def read(content: bytes, name: str) -> Iterator[Marked]:
    labels = load_json(content, name)
    if not isinstance(labels, dict) or "shapes" not in labels:
        return
    with reading(name):
        size = (labels["imageWidth"], labels["imageHeight"]) if labels.get("imageWidth") else None
        marked = Marked(labels["imagePath"], name, size)
        for shape in labels["shapes"]:
            if shape.get("shape_type") not in ("point", "points"):
                marked.other_shapes += 1
                continue
            for x, y in shape["points"]:
                marked.add(x, y, shape.get("label"))
    yield marked
