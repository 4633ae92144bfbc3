"""`cpnet check`: an offline page on which a person counts a few frames, without seeing the model's counts."""

import base64
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, tzinfo
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from cpnet.cameras.config import Cameras
from cpnet.cameras.origin import digest
from cpnet.errors import UsageError
from cpnet.files import Location
from cpnet.maps.drawing import dimmed_outside, draw_outline
from cpnet.maps.regions import Region
from cpnet.media.pictures import DEFAULT_MAX_SIDE, Pixels, encoded
from cpnet.media.quality import frame_hash
from cpnet.media.times import Window
from cpnet.profiles.glimpse import Glimpse
from cpnet.profiles.landmarks import Match, edges_of
from cpnet.profiles.profile import Profile, sight_in
from cpnet.threads import map_in_threads
from pipelines import storage
from pipelines.calibrate.lessons import stored_checks
from pipelines.calibrate.places import Fetcher, Place
from pipelines.calibrate.stored import may_show, recent_rows
from pipelines.calibrate.typed import shown_code
from pipelines.count.job import Execution
from pipelines.pages import render_page
from pipelines.results.cameras import kept_cameras
from pipelines.results.counted_settings import CountedSettings
from pipelines.results.profiles import read_checks, read_profile
from pipelines.results.query import conditions
from pipelines.results.settings import region_hash
from pipelines.results.table import CountsTable, Row

MAX_CAMERAS, MAX_FRAMES = 8, 500
NEAREST_SHARE = 0.5


class Page(NamedTuple):
    """A page that was written."""

    url: str
    frames: dict[str | None, int]
    """By camera."""
    left_out: list[str | None]
    """Cameras for which it had no room, or whose footage is gone."""


def write_check_page(folder: Location, html: Location, only: Sequence[str] = (), frames: int = 25) -> Page:
    """Write the page for these cameras, or for those that have gone longest unchecked."""
    table = CountsTable.open_existing(folder)
    conditions(table, Window(), only)
    counted = {
        name for batch in table.scan(["camera"], "status = 'ok'") for name in batch["camera"].unique().to_pylist()
    }

    def last_checked(camera: str | None) -> tuple[date, str]:
        return max((check.day for check in read_checks(folder, camera)), default=date.min), camera or ""

    wanted: list[str | None] = [*dict.fromkeys(only)] or sorted(counted, key=last_checked)
    chosen = wanted if only else wanted[: min(MAX_CAMERAS, MAX_FRAMES // frames)]
    if len(chosen) * frames > MAX_FRAMES:
        raise UsageError(f"a page holds at most {MAX_FRAMES} frames; name fewer cameras, or lower -n")
    cameras = kept_cameras(table)
    shown = {camera: _frames(folder, table, cameras, camera, frames) for camera in chosen}
    if not (everything := [frame for own in shown.values() for frame in own]):
        raise UsageError(f"{folder} has no unchecked frame whose footage is still where it was counted")
    page = render_page(__package__, "check", {"frames": everything})
    storage.write(url := storage.canonical(html), page.encode())
    return Page(url, {c: len(own) for c, own in shown.items() if own}, [c for c in wanted if not shown.get(c)])


def _frames(
    folder: Location, table: CountsTable, cameras: Cameras, camera: str | None, number: int
) -> list[dict[str, str]]:
    done = {check[:3] for check in stored_checks(folder, table, cameras, camera)}
    rows = recent_rows(table, camera)
    latest = max(rows, key=lambda row: row["timestamp"].timestamp() if row["timestamp"] else 0, default=None)
    profile = read_profile(folder, latest["model"], camera) if latest else None
    rows = [row for row in rows if Place.of(row)[:3] not in done and may_show(profile, row)]
    # Recorders delete old footage. On a disk it costs nothing to ask; elsewhere the spares make up for it.
    rows = [row for row in rows if not storage.is_local(row["file"]) or os.path.exists(row["file"])]
    fetch, settings = Fetcher(cameras, DEFAULT_MAX_SIDE, Execution().decode_timeout_s), CountedSettings(folder)
    region, zone = cameras.settings_of(camera).view.counted, cameras.display_timezone

    def shown(row: Row) -> dict[str, str] | None:
        max_side = settings.max_side_of(camera, row["settings"]) or DEFAULT_MAX_SIDE
        fetched = fetch(place := Place.of(row), max_side)
        if not fetched or not _is_of_the_view(profile, row, pixels := fetched.picture.pixels):
            return None
        when = f"{place.timestamp.astimezone(zone):%a %-d %b %Y, %H:%M}" if place.timestamp else ""
        return {
            "image": place.name,
            "shown": shown_code(region_hash(cameras, camera), frame_hash(pixels), max_side),
            "caption": ", ".join(filter(None, [camera, when])),
            "jpeg": base64.b64encode(_picture(pixels, region)).decode(),
        }

    found = list(islice(filter(None, map_in_threads(shown, _varied(rows, number, zone), 2)), number))
    # The order in which they were picked would give the model's counts away.
    return sorted(found, key=lambda own: digest(own["shown"], own["image"]))


def _picture(pixels: Pixels, region: Region | None) -> bytes:
    image = Image.fromarray(dimmed_outside(pixels, region))
    if region:  # At night, what is dimmed looks like shadow.
        draw_outline(image, region, "magenta", max(1, image.width // 600))
    return encoded(image, quality=88)


def _is_of_the_view(profile: Profile | None, row: Row, pixels: Pixels) -> bool:
    """A row from before the present sight may be from before a move."""
    if not profile or not profile.sight or sight_in(row["profile"]) == profile.sight_name:
        return True
    match = profile.sight.landmarks.match(edges_of(glimpse := Glimpse.of(pixels)))
    return match is Match.SAME or (match is Match.UNKNOWN and not glimpse.light.is_like(profile.sight.light))


def _varied(rows: list[Row], number: int, zone: tzinfo) -> Iterator[Row]:
    """Rows over the range of counts, and within that over the hours of the day. Spares follow the first `number`."""
    rows = sorted({row["frame_hash"]: row for row in rows}.values(), key=lambda row: row["count"])
    if not rows:
        return
    counts = np.array([row["count"] for row in rows])
    # Half are as common as the footage has them, and half reach evenly up to the fullest.
    steps = np.linspace(0, 1, number)
    aims = np.where(np.arange(number)[::-1] % 2, np.quantile(counts, steps), counts[0] + steps * np.ptp(counts))
    hours = [row["timestamp"].astimezone(zone).hour if row["timestamp"] else 0 for row in rows]
    left, used = np.ones(len(rows), bool), Counter[int]()
    for aim in np.tile(aims[::-1], 8)[: len(rows)]:
        distances = np.where(left, np.abs(counts - aim), np.inf)
        near = np.flatnonzero(distances <= distances.min() + NEAREST_SHARE * np.ptp(counts) / number)
        place = min(near, key=lambda place: (used[hours[place]], distances[place]))
        left[place] = False
        used[hours[place]] += 1
        yield rows[place]
