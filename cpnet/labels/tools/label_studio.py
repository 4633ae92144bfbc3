"""Label Studio's JSON. Points are in percent of the image."""

import json
from collections.abc import Iterable, Iterator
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
            for result in chosen["result"]:
                point = result.get("value", {})
                if "x" not in point or "height" in point or "radiusX" in point:
                    annotation.other_shapes += "original_width" in result
                    continue
                width, height = annotation.size = (result["original_width"], result["original_height"])
                label = next(iter(point.get("keypointlabels", [])), None)
                annotation.add(float(point["x"]) * width / 100, float(point["y"]) * height / 100, label)
        yield annotation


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
