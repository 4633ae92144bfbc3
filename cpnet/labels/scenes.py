"""Which camera a labelled frame is from, and which other frames are too like it to validate against."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from cpnet.cameras.config import Cameras
from cpnet.cameras.origin import digest, find_origin
from cpnet.examples import Example
from cpnet.labels.layouts import Entry
from cpnet.media.times import day_in_path

SAMPLED_NAME = re.compile(r"(?:[0-9a-f]{8}-(?=.+__.+__.+))?(?P<camera>.+)__(?P<day>[\w-]+?)__[\w-]+")
NUMBERED_FRAME = re.compile(r"(.*(?:frame|clip|seq|vid|mp4|avi).*?)[\W_]*\d+", re.IGNORECASE)
EXPORT_FOLDERS = ("images", "default")
NO_CAMERA = "no-camera"


def safe_name(text: str) -> str:
    """Text from a user's files as a part of a file name. Different texts stay different."""
    plain = re.sub(r"[^A-Za-z0-9-]+", "_", text).strip("_-")[:60]
    return plain if plain == text else f"{plain}-{digest(text)[:6]}".lstrip("-")


def frame_name(camera: str | None, source: str, timestamp: datetime | None, offset_s: float | None) -> str:
    """A frame's file name, without its extension. Camera and scene can be read back from it, wherever it travels."""
    scene = f"{timestamp:%Y-%m-%d}" if timestamp else safe_name(posixpath.basename(source))
    moment = f"{timestamp:%H%M%S}" if timestamp else f"{offset_s or 0:06.0f}"
    return f"{safe_name(camera or NO_CAMERA)}__{scene}__{moment}-{digest(source, offset_s)[:8]}"


def place(cameras: Cameras, root: str, entry: Entry, taken: datetime | None) -> tuple[str | None, str | None]:
    """Work out a labelled image's camera and scene, from its path and its time."""
    if not entry.annotation:
        return None, entry.scene
    folder, name = posixpath.split(entry.image)
    stem = posixpath.splitext(name)[0]
    if sampled := SAMPLED_NAME.fullmatch(stem):
        known = {safe_name(camera): camera for camera in cameras.named} | {NO_CAMERA: None}
        named = entry.annotation.camera or sampled["camera"]
        return known.get(named, named), f"{named} {sampled['day']}"
    origin = find_origin(cameras, entry.image, root)
    camera = entry.annotation.camera or origin.camera
    if origin.guessed and not entry.annotation.camera:
        # Exports add folders of their own, so a listed camera's name wins wherever it stands.
        listed = (part for part in reversed(unicodedata.normalize("NFC", folder).split("/")) if part in cameras.named)
        camera = next(listed, None if camera in EXPORT_FOLDERS else camera)
    moment = origin.reading and origin.reading.start
    day = moment.date() if moment else day_in_path(entry.image.removeprefix(root)) or (taken and taken.date())
    if day:
        return camera, f"{camera or NO_CAMERA} {day}"
    numbered = NUMBERED_FRAME.fullmatch(f"{folder}/{stem}".removeprefix(f"{root}/"))
    return camera, entry.annotation.clip or (numbered[1] if numbered else None)


def told_apart(examples: Sequence[Example], cameras: Cameras) -> list[Example]:
    """Give unlisted cameras that share a name, such as north/cam1 and south/cam1, the folders above them too."""
    sites: dict[str, dict[Example, str]] = defaultdict(dict)
    for example in examples:
        origin = find_origin(cameras, f"/{example.dataset}/{example.name}", "")
        if origin.site and origin.camera and origin.camera == example.camera and origin.camera not in cameras.named:
            sites[origin.camera][example] = origin.site
    longer: dict[Example, str] = {}
    for camera, own in sites.items():
        shared = posixpath.commonpath(own.values())
        if len(set(own.values())) > 1:
            longer |= {e: posixpath.join(site.removeprefix(shared), camera).lstrip("/") for e, site in own.items()}
    return [replace(example, camera=longer[example]) if example in longer else example for example in examples]
