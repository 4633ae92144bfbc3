"""CVAT's XML, for images 1.1 and for video 1.1."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from cpnet.labels.tools.annotation import Annotation, load_xml, reading

MAX_FRAMES = 1_000_000
CROWD = ("is_crowd", "iscrowd")


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the labelled images or frames of a CVAT file; none if it is other XML."""
    root = load_xml(content, name)
    if root.tag != "annotations":
        return
    for number, image in enumerate(root.findall("image"), start=1):
        with reading(where := f"{name}, image {number}"):
            path = posixpath.join(image.get("subset", ""), image.attrib["name"])
            annotation = Annotation(path, where, (int(image.attrib["width"]), int(image.attrib["height"])))
            for shape in image:
                _add(annotation, shape, shape.get("label"))
        yield annotation
    with reading(name):
        yield from _frames(root, name)


def _frames(root: ElementTree.Element, name: str) -> Iterator[Annotation]:
    videos = {video.task: video for video in _videos(root)}
    frames: dict[tuple[str, int], Annotation] = {}

    def frame(video: _Video, number: int) -> Annotation:
        image, clip = posixpath.join(video.subset, f"frame_{number:06}"), f"{name} {video.task}".strip()
        return frames.setdefault((video.subset, number), Annotation(image, f"{name}, {image}", video.size, clip=clip))

    tracked = set()
    for track in root.findall("track"):
        video = videos.get(track.get("task_id", "")) or next(iter(videos.values()), _Video())
        shown = [shape for shape in track if shape.get("outside") != "1"]
        tracked |= {video} if len(shown) > 1 else set()
        for shape in shown:
            _add(frame(video, int(shape.attrib["frame"])), shape, track.get("label"))
    # Whoever follows people through a video has seen all of it. Whoever marks single frames may have skipped the rest.
    for video in tracked:
        for number in video.frames:
            frame(video, number).may_be_missing = not frame(video, number).shapes
    yield from frames.values()


class _Video(NamedTuple):
    task: str = ""
    subset: str = ""
    size: tuple[int, int] | None = None
    frames: range = range(0)


def _videos(root: ElementTree.Element) -> Iterator[_Video]:
    """A project numbers the frames of a subset's tasks one after another."""
    tasks = root.findall("meta/project/tasks/task")
    used: Counter[str] = Counter()
    for task in tasks or [*root.findall("meta/task"), *root.findall("meta/job")]:
        subset = (task.findtext("subset") or "default") if tasks else ""
        first, length = used[subset] + int(task.findtext("start_frame") or 0), int(task.findtext("size") or 0)
        if length > MAX_FRAMES:
            raise ValueError(f"a task has {length:,} frames, over the limit of {MAX_FRAMES:,}")
        step = int((task.findtext("frame_filter") or "").removeprefix("step=") or 1)
        used[subset] = first + step * length
        sides = (task if tasks else root).find(".//original_size")
        size = None if sides is None else (int(sides.findtext("width", "")), int(sides.findtext("height", "")))
        yield _Video(task.findtext("id", "") if tasks else "", subset, size, range(first, used[subset], step))


def _add(annotation: Annotation, shape: ElementTree.Element, label: str | None) -> None:
    given, group = shape.attrib, int(shape.get("group_id") or 0) or None
    is_crowd = any(own.get("name") in CROWD and own.text in ("true", "1") for own in shape.findall("attribute"))
    if shape.tag == "points":
        for pair in given["points"].split(";"):
            x, y = pair.split(",")
            annotation.add(x, y, label)
    elif shape.tag == "box":
        annotation.add_outline([given[edge] for edge in ("xtl", "ytl", "xbr", "ybr")], label, is_crowd)
    elif shape.tag == "polygon":
        annotation.add_part(given["points"].replace(";", ",").split(","), label, group, is_crowd)
    elif shape.tag == "ellipse":
        annotation.add_ellipse(given["cx"], given["cy"], given["rx"], given["ry"], label)
    elif shape.tag == "mask":
        left, top, width, height = (float(given[key]) for key in ("left", "top", "width", "height"))
        annotation.add_part([left, top, left + width, top + height], label, group, is_crowd)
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
