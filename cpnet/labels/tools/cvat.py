"""CVAT's XML, for images 1.1 and for video 1.1."""

from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from cpnet.labels.tools.annotation import Annotation, load_xml, reading


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the labelled images or frames of a CVAT file; none if it is other XML."""
    root = load_xml(content, name)
    if root.tag != "annotations":
        return
    for number, image in enumerate(root.findall("image"), start=1):
        with reading(where := f"{name}, image {number}"):
            annotation = Annotation(
                image.attrib["name"], where, (int(image.attrib["width"]), int(image.attrib["height"]))
            )
            for shape in image:
                _add(annotation, shape, shape.get("label"))
        yield annotation
    with reading(name):
        yield from _frames(root, name)


def _frames(root: ElementTree.Element, name: str) -> Iterator[Annotation]:
    if root.find("track") is None:
        return
    width, height = (root.findtext(f"meta//original_size/{side}") for side in ("width", "height"))
    size = (int(width), int(height)) if width and height else None
    frames: dict[int, Annotation] = {}
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") != "1":
                number = int(shape.attrib["frame"])
                frame = Annotation(f"frame_{number:06}", f"{name}, frame {number}", size, clip=name)
                _add(frames.setdefault(number, frame), shape, track.get("label"))
    yield from frames.values()


def _add(annotation: Annotation, shape: ElementTree.Element, label: str | None) -> None:
    given = shape.attrib
    if shape.tag == "points":
        for pair in given["points"].split(";"):
            x, y = pair.split(",")
            annotation.add(x, y, label)
    elif shape.tag == "box":
        annotation.add_outline([given[edge] for edge in ("xtl", "ytl", "xbr", "ybr")], label)
    elif shape.tag == "polygon":
        annotation.add_outline(given["points"].replace(";", ",").split(","), label)
    elif shape.tag == "ellipse":
        annotation.add_ellipse(given["cx"], given["cy"], given["rx"], given["ry"], label)
    elif shape.tag == "mask":
        annotation.add_box(given["left"], given["top"], given["width"], given["height"], label)
    elif shape.tag != "tag":
        annotation.other_shapes += 1


def write(images: Iterable[Annotation]) -> bytes:
    """Encode points as CVAT for images 1.1."""
    root = ElementTree.Element("annotations")
    ElementTree.SubElement(root, "version").text = "1.1"
    for number, annotation in enumerate(images):
        width, height = map(str, annotation.size or ())
        image = ElementTree.SubElement(root, "image", id=str(number), name=annotation.image, width=width, height=height)
        for x, y in annotation.points_xy:
            point = f"{x:.2f},{y:.2f}"
            ElementTree.SubElement(
                image, "points", label="head", source="auto", occluded="0", points=point, z_order="0"
            )
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
