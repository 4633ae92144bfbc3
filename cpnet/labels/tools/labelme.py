"""LabelMe's JSON, one file for each image."""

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
            if shape.get("shape_type") not in ("point", "points"):
                annotation.other_shapes += 1
                continue
            for x, y in shape["points"]:
                annotation.add(x, y, shape.get("label"))
    yield annotation
