"""`cpnet zones`: each camera's zones on one of its frames, as a picture and in an offline editor."""

import base64
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from PIL import Image

from cpnet.cameras.nodes import as_typed
from cpnet.counter import Counter, Result
from cpnet.errors import UsageError
from cpnet.files import read_bytes
from cpnet.labels.scenes import safe_name
from cpnet.maps.blurring import with_heads_blurred
from cpnet.maps.drawing import zones_picture
from cpnet.media.pictures import Picture, encoded
from pipelines import storage
from pipelines.count.job import Footage, Job
from pipelines.count.units import Unit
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
    counter, shown = Counter(registry.resolve(model)), []
    # A camera may have been moved, so older frames are only for when the newest show nothing.
    newest, others = _drawn(job, only, newest=True), cache(partial(_drawn, job, only, newest=False))
    # Files of no one camera, such as archives, may each hold another.
    for name in sorted(filter(None, newest | others() if None in newest else newest)):
        found = _counted(job, counter, newest.get(name, []))
        if all({"dark", "blank"} & set(result.flags) for _, result in found):
            found += _counted(job, counter, others().get(name, []))
        if not found:
            continue
        picture, result = min(found, key=lambda own: (len(own[1].flags), own[1].count))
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


def _drawn(job: Job, only: str | None, newest: bool) -> dict[str | None, list[Unit]]:
    frames, named = draw_frames(job, TRIES, newest), job.footage.cameras.named
    if only is None:
        return frames
    if named and only not in named and only not in frames:
        raise UsageError(f"the cameras file has no camera called {only!r}")
    return {only: frames.get(only) or frames.get(None, [])}


def _counted(job: Job, counter: Counter, units: list[Unit]) -> list[tuple[Picture, Result]]:
    pictures = [frame.picture for unit in units if (frame := decode_frame(job, unit))]
    return list(zip(pictures, counter.count_pictures(pictures, [None] * len(pictures)), strict=True))


def _for_editor(name: str, picture: Picture, image: Image.Image) -> dict[str, Any]:
    image.thumbnail((EDITOR_PX, EDITOR_PX))
    return {"name": name, "size": [picture.width, picture.height], "jpeg": base64.b64encode(encoded(image)).decode()}
