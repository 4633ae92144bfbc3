"""CVAT's XML, for images 1.1 and for video 1.1."""

from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from cpnet.errors import UsageError
from cpnet.labels.tools.marked import Marked, reading


def read(content: bytes, name: str) -> Iterator[Marked]:
    try:
        root = ElementTree.fromstring(content.lstrip())
    except ElementTree.ParseError as error:
        raise UsageError(f"{name}: {error}") from None
    if root.tag != "annotations":
        return
    for number, image in enumerate(root.findall("image"), start=1):
        with reading(where := f"{name}, image {number}"):
            marked = Marked(image.attrib["name"], where, (int(image.attrib["width"]), int(image.attrib["height"])))
            for shape in image:
                _add(marked, shape, shape.get("label"))
        yield marked
    with reading(name):
        yield from _frames(root, name)


def _frames(root: ElementTree.Element, name: str) -> Iterator[Marked]:
    if root.find("track") is None:
        return
    width, height = (root.findtext(f"meta//original_size/{side}") for side in ("width", "height"))
    size = (int(width), int(height)) if width and height else None
    frames: dict[int, Marked] = {}
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") != "1":
                number = int(shape.attrib["frame"])
                frame = Marked(f"frame_{number:06}", f"{name}, frame {number}", size, clip=name)
                _add(frames.setdefault(number, frame), shape, track.get("label"))
    yield from frames.values()


def _add(marked: Marked, shape: ElementTree.Element, label: str | None) -> None:
    if shape.tag != "points":
        marked.other_shapes += shape.tag != "tag"
        return
    for pair in shape.attrib["points"].split(";"):
        x, y = pair.split(",")
        marked.add(x, y, label)


def write(images: Iterable[Marked]) -> bytes:
    root = ElementTree.Element("annotations")
    ElementTree.SubElement(root, "version").text = "1.1"
    for number, marked in enumerate(images):
        width, height = map(str, marked.size or ())
        image = ElementTree.SubElement(root, "image", id=str(number), name=marked.image, width=width, height=height)
        for x, y in marked.points_xy:
            point = f"{x:.2f},{y:.2f}"
            ElementTree.SubElement(
                image, "points", label="head", source="auto", occluded="0", points=point, z_order="0"
            )
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
