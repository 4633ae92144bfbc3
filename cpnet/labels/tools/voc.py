"""Pascal VOC's XML, one file for each image."""

import posixpath
import re
from collections.abc import Iterator

from cpnet.labels.tools.annotation import Annotation, load_xml, reading


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the file's labelled image; none if it is other XML."""
    root = load_xml(content, name)
    if root.tag != "annotation":
        return
    with reading(name):
        width, height = (round(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
        # The file's own name is surer than the one in it, which stays behind when images are renamed.
        image = re.sub(r"(^|/)Annotations/", r"\1JPEGImages/", posixpath.splitext(name)[0])
        annotation = Annotation(image, name, (width, height) if width and height else None)
        for shape in root.findall("object"):
            corners = {edge.tag: edge.text for edge in shape.findall("bndbox/*")}
            annotation.add_outline([corners[edge] for edge in ("xmin", "ymin", "xmax", "ymax")], shape.findtext("name"))
    yield annotation
