"""COCO's JSON for object detection."""

from collections.abc import Iterator

from cpnet.labels.tools.annotation import Annotation, load_json, reading


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield each image that the file lists; none if it is other JSON."""
    labels = load_json(content, name)
    if not isinstance(labels, dict) or not {"images", "annotations", "categories"} <= labels.keys():
        return
    with reading(name):
        classes = {category["id"]: category["name"] for category in labels["categories"]}
        images = {}
        for image in labels["images"]:
            if image["id"] in images:
                raise ValueError(f"two images have the id {image['id']}")
            size = (int(image["width"]), int(image["height"])) if image.get("width") else None
            images[image["id"]] = Annotation(image["file_name"], f"{name}, image {image['id']}", size)
    for number, labelled in enumerate(labels["annotations"], start=1):
        with reading(f"{name}, annotation {number}"):
            if labelled["image_id"] not in images:
                raise ValueError(f"no image has the id {labelled['image_id']!r}")
            for shape in labelled.get("segments_info", [labelled]):  # The panoptic form nests them.
                if shape["category_id"] not in classes:
                    raise ValueError(f"no category has the id {shape['category_id']!r}")
                left, top, width, height = shape["bbox"]
                label = classes[shape["category_id"]]
                is_crowd = any(int(shape.get(key) or 0) for key in ("iscrowd", "ignore"))
                images[labelled["image_id"]].add_box(left, top, width, height, label, is_crowd)
    yield from images.values()
