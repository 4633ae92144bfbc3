"""`cpnet zones`: each camera's zones on one of its frames, as a picture and in an offline editor."""

import base64
from collections.abc import Iterator
from typing import Any

from PIL import Image

from cpnet.cameras.nodes import as_typed
from cpnet.counter import Counter
from cpnet.errors import UsageError
from cpnet.files import read_bytes
from cpnet.labels.scenes import safe_name
from cpnet.maps.blurring import with_heads_blurred
from cpnet.maps.drawing import zones_picture
from cpnet.media.pictures import Picture, encoded
from pipelines import storage
from pipelines.count.job import Footage, Job
from pipelines.frames.picking import decode_frame, draw_frames
from pipelines.models import registry
from pipelines.pages import render_page

TRIES = 3
EDITOR = "zones.html"
EDITOR_PX = 1600
SCRIPTS = ("geometry.js", "editor.js")


def draw_zones(footage: Footage, only: str | None, out: str, model: str, blur: bool = True) -> Iterator[str]:
    """Write a picture for each camera and then the editor, and yield their URLs.

    With `only`, frames of no known camera are that one's.
    """
    job, cameras, folder = Job(footage), footage.cameras, storage.canonical(out)
    frames = draw_frames(job, TRIES)
    if only is not None:
        if cameras.named and only not in cameras.named and only not in frames:
            raise UsageError(f"the cameras file has no camera called {only!r}")
        frames = {only: frames.get(only) or frames.get(None, [])}
    counter, shown = Counter(registry.resolve(model)), []
    for name in sorted(filter(None, frames)):
        if not (pictures := [frame.picture for unit in frames[name] if (frame := decode_frame(job, unit))]):
            continue
        results = counter.count_pictures(pictures, [None] * len(pictures))
        picture, result = min(zip(pictures, results, strict=True), key=lambda own: (len(own[1].flags), own[1].count))
        image, view = Image.fromarray(picture.pixels), cameras.settings_of(name).view
        image = with_heads_blurred(image, result.density) if blur else image
        # At the frame's own size, so that a paint program's coordinates are the cameras file's.
        drawn = zones_picture(image.resize((picture.width, picture.height)), view.zones, view.counted, view.ground)
        storage.write(url := f"{folder}/{safe_name(name)}.png", encoded(drawn, "PNG"))
        shown.append(_for_editor(name, picture, image))
        yield url
    if not shown:
        raise UsageError("no readable frame belongs to a camera; for a loose frame, give --camera")
    file = as_typed(read_bytes(storage.canonical(footage.cameras_file))) if footage.cameras_file else {}
    storage.write(
        url := f"{folder}/{EDITOR}",
        render_page(__package__, "editor", {"file": file, "frames": shown}, None, SCRIPTS).encode(),
    )
    yield url


def _for_editor(name: str, picture: Picture, image: Image.Image) -> dict[str, Any]:
    image.thumbnail((EDITOR_PX, EDITOR_PX))
    return {"name": name, "size": [picture.width, picture.height], "jpeg": base64.b64encode(encoded(image)).decode()}
