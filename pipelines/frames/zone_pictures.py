"""Draws each camera's zones on one of its frames, so that a person can check them."""

from collections.abc import Iterator

from cpnet.errors import UsageError
from cpnet.labels.scenes import safe_name
from cpnet.maps.drawing import zones_picture
from cpnet.media.pictures import encoded
from cpnet.media.quality import frame_flags
from pipelines import storage
from pipelines.count.job import Footage, Job
from pipelines.frames.picking import decode_frame, draw_frames

TRIES = 5


def draw_zones(footage: Footage, only: str | None, out: str) -> Iterator[str]:
    """Write a picture for each camera, and yield its URL. With `only`, frames of no known camera are that one's."""
    job, named = Job(footage), footage.cameras.named
    if not named:
        raise UsageError("the cameras file lists no `cameras:`, so there are no zones to draw")
    if only is not None and only not in named:
        raise UsageError(f"the cameras file has no camera called {only!r}")
    frames = draw_frames(job, TRIES)
    if only is not None:
        frames = {only: frames.get(only) or frames.get(None, [])}
    drawn = 0
    for name in sorted(named.keys() & frames.keys()):
        pictures = [frame.picture.pixels for unit in frames[name] if (frame := decode_frame(job, unit))]
        if pictures:
            clearest = min(pictures, key=lambda pixels: len(frame_flags(pixels)))
            view = named[name].view
            url = f"{storage.canonical(out)}/{safe_name(name)}.png"
            storage.write(url, encoded(zones_picture(clearest, view.zones, view.counted), "PNG"))
            drawn += 1
            yield url
    if not drawn:
        raise UsageError("no readable frame belongs to a camera of the cameras file; for a loose frame, give --camera")
