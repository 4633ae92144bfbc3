"""The cameras' profiles, and the frames that a person has counted, kept beside the table."""

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from cpnet.errors import UsageError
from cpnet.files import Location, read_bytes
from cpnet.labels.scenes import safe_name
from cpnet.media.pictures import DEFAULT_MAX_SIDE
from cpnet.profiles.profile import Profile, parse_profile
from cpnet.threads import map_in_threads
from pipelines import storage
from pipelines.results.table import results_folder

PROFILES_FOLDER, CHECKS_FOLDER = "camera-profiles", "camera-checks"
SUFFIX = ".profile"


class Check(NamedTuple):
    """A frame, and the people that a person counted in it."""

    source: str
    file: str
    offset_s: float | None
    people: int
    day: date
    region: str
    """A hash of the part that she counted."""
    frame_hash: str | None = None
    max_side: int = DEFAULT_MAX_SIDE
    """The size cap under which the frame has that hash."""


def read_profile(folder: Location, model: str, camera: str | None) -> Profile | None:
    """Read a camera's profile for a model, if it has one."""
    content = storage.read_if_there(url := _stem(folder, model, camera) + SUFFIX)
    return None if content is None else parse_profile(content, url)


def read_profiles(folder: Location, model: str) -> list[Profile]:
    """Read every camera's profile for a model."""
    urls = [
        url for url in _listed(f"{results_folder(folder)}/{PROFILES_FOLDER}/{safe_name(model)}") if url.endswith(SUFFIX)
    ]
    return list(map_in_threads(lambda url: parse_profile(read_bytes(url), url), urls))


def write_profile(folder: Location, model: str, profile: Profile) -> None:
    """Replace a camera's profile for a model."""
    storage.write(_stem(folder, model, profile.camera) + SUFFIX, profile.encode())


def fixtures_picture_url(folder: Location, model: str, camera: str | None) -> str:
    """Return where the picture of a camera's fixtures is kept."""
    return _stem(folder, model, camera) + ".jpg"


def read_checks(folder: Location, camera: str | None) -> list[Check]:
    """Read all that was ever checked of a camera."""
    try:
        stored = json.loads(storage.read_if_there(url := _checks_url(folder, camera)) or "[]")
        return [Check(**own | {"day": date.fromisoformat(own["day"])}) for own in stored]
    except ValueError, KeyError, TypeError:
        raise UsageError(f"{url} is damaged; delete it, and give that camera's counts again") from None


def write_checks(folder: Location, camera: str | None, checks: Iterable[Check]) -> None:
    """Replace a camera's checks."""
    text = json.dumps([check._asdict() for check in checks], default=date.isoformat, indent=1)
    storage.write(_checks_url(folder, camera), text.encode())


def copy_profiles(folder: Location, old_camera: str, camera: str, models: Iterable[str]) -> None:
    """Give a renamed camera what was learnt under its old name, unless it has its own."""
    if (checks := read_checks(folder, old_camera)) and not read_checks(folder, camera):
        write_checks(folder, camera, checks)
    for model in models:
        if (profile := read_profile(folder, model, old_camera)) and not read_profile(folder, model, camera):
            if picture := storage.read_if_there(fixtures_picture_url(folder, model, old_camera)):
                storage.write(fixtures_picture_url(folder, model, camera), picture)
            write_profile(folder, model, replace(profile, camera=camera))


def _listed(url: str) -> list[str]:
    if not storage.filesystem(url).exists(url):
        return []
    return [file.url for file in storage.walk(url) if not storage.is_hidden(file.url.removeprefix(url))]


def _file_name(camera: str | None) -> str:
    return safe_name(camera) if camera else "_no-camera"


def _stem(folder: Location, model: str, camera: str | None) -> str:
    return f"{results_folder(folder)}/{PROFILES_FOLDER}/{safe_name(model)}/{_file_name(camera)}"


def _checks_url(folder: Location, camera: str | None) -> str:
    return f"{results_folder(folder)}/{CHECKS_FOLDER}/{_file_name(camera)}.json"
