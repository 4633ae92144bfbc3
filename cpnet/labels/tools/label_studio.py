"""Label Studio's JSON. Shapes are in percent of the image."""

import cmath
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from cpnet.labels.tools.annotation import Annotation, load_json, reading

INTERFACE = """\
<View>
  <Image name="image" value="$image" zoom="true"/>
  <KeyPointLabels name="heads" toName="image"><Label value="head"/></KeyPointLabels>
</View>
"""


def read(content: bytes, name: str) -> Iterator[Annotation]:
    """Yield the tasks that somebody has submitted; none if it is other JSON."""
    tasks = load_json(content, name)
    for number, task in enumerate(tasks if isinstance(tasks, list) else [tasks], start=1):
        if isinstance(task, dict) and "annotation_id" in task and "data" not in task:
            task = _from_minimal(task)
        if not isinstance(task, dict) or "data" not in task:
            continue
        with reading(where := f"{name}, task {task.get('id', number)}"):
            annotations = [a for a in task.get("annotations", []) if not a.get("was_cancelled")]
            if not annotations:
                continue
            # Several people may have labelled it: take the one marked as right, or else the latest.
            chosen = max(annotations, key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""))
            url = task["data"].get("image") or next(iter(task["data"].values()), "")
            annotation = Annotation(unquote(url.partition("?d=")[2] or url.partition("?")[0]), where)
            # Where shapes and labels are separate controls, one shape has several results under its id.
            regions: dict[object, dict[str, Any]] = {}
            for place, result in enumerate(chosen["result"]):
                if "original_width" in result:
                    annotation.size = (result["original_width"], result["original_height"])
                    regions.setdefault(result.get("id", place), {}).update(result["value"])
            for region in regions.values():
                _add(annotation, region)
        yield annotation


def _from_minimal(row: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN has the data and each control's shapes side by side."""
    shapes = [shape for own in row.values() if isinstance(own, list) for shape in own if isinstance(shape, dict)]
    data = {key: own for key, own in row.items() if isinstance(own, str) and "/" in own}
    result = [shape | {"value": shape} for shape in shapes]
    return {"id": row.get("id"), "data": data, "annotations": [{"result": result}] if row["annotation_id"] else []}


def _add(annotation: Annotation, region: dict[str, Any]) -> None:
    across, down = (side / 100 for side in annotation.size or ())
    label = next((names[0] for key, names in region.items() if key.endswith("labels") and names), None)
    if "points" in region:
        annotation.add_outline([number for x, y in region["points"] for number in (x * across, y * down)], label)
        return
    if "x" not in region:
        annotation.other_shapes += 1
        return
    x, y = float(region["x"]) * across, float(region["y"]) * down
    if "radiusX" in region:
        annotation.add_ellipse(x, y, region["radiusX"] * across, region["radiusY"] * down, label)
    elif "height" in region:
        # It is turned about its first corner.
        width, height = region["width"] * across, region["height"] * down * 1j
        turn = cmath.rect(1, math.radians(region.get("rotation", 0)))
        corners = [complex(x, y) + offset * turn for offset in (0, width, height, width + height)]
        annotation.add_outline([number for corner in corners for number in (corner.real, corner.imag)], label)
    else:
        annotation.add(x, y, label)


def write(images: Iterable[Annotation], model: str) -> bytes:
    """Encode points as predictions, which become labels only when somebody submits them."""
    tasks = []
    for annotation in images:
        width, height = annotation.size or (0, 0)
        common = {"from_name": "heads", "to_name": "image", "type": "keypointlabels", "image_rotation": 0}
        common |= {"original_width": width, "original_height": height}
        results = [
            common | {"value": {"x": 100 * x / width, "y": 100 * y / height, "width": 0.3, "keypointlabels": ["head"]}}
            for x, y in annotation.points_xy
        ]
        data = {"image": f"/data/local-files/?d=images/{annotation.image}"}
        tasks.append({"data": data, "predictions": [{"model_version": model, "result": results}]})
    return json.dumps(tasks).encode()
