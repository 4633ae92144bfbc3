"""`cpnet clip`: the counted frames of an incident as a video, with the zones, the density and the count."""

import tempfile
from dataclasses import dataclass
from datetime import tzinfo
from itertools import islice
from shutil import copyfileobj

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from cpnet import DEFAULT_MODEL
from cpnet.cameras.view import View
from cpnet.counter import Counter
from cpnet.errors import UsageError
from cpnet.files import Location
from cpnet.maps.drawing import draw_zones, overlay
from cpnet.media.times import Window
from cpnet.profiles.counting import count_profiled
from cpnet.profiles.profile import Profile
from cpnet.threads import map_in_threads
from cpnet.weights import BUNDLED, SUFFIX
from pipelines import storage
from pipelines.calibrate.places import PLACE_COLUMNS, Fetcher, Place
from pipelines.count.job import Execution
from pipelines.models import registry
from pipelines.progress import progress
from pipelines.report.wording import people
from pipelines.results.cameras import cameras_for
from pipelines.results.counted_settings import CountedSettings
from pipelines.results.profiles import read_profile
from pipelines.results.query import conditions
from pipelines.results.redrawn import SAME_AREA, ZoneShapes
from pipelines.results.table import CountsTable, Row

MAX_FRAMES, FRAMES_A_SECOND = 5000, 2
WIDTH, MOST_HEIGHT, STRIP_HEIGHT, TEXT_HEIGHT, EDGE = 1280, 960, 150, 68, 12
WHITE, RED, BLUE = "white", "#ff5a4f", "#7db7f0"


def write_clip(
    folder: Location,
    camera: str,
    window: tuple[str, str],
    destination: str,
    *,
    cameras: Location | None = None,
    model: str | None = None,
    blur: bool = True,
) -> tuple[int, int]:
    """Write the clip, and return the numbers of its frames and of counted frames whose footage is gone."""
    if not destination.lower().endswith(".mp4"):
        raise UsageError(f"--to {destination} must end in .mp4")
    table = CountsTable.open_existing(folder)
    known = cameras_for(table, cameras)
    where = ["status = 'ok'", *conditions(table, Window.parse(*window, known.display_timezone), [camera])]
    columns = [*PLACE_COLUMNS, "count", "low", "high", "zones", "flags", "model", "profile", "settings"]
    rows = sorted(islice(table.rows(" AND ".join(where), columns), MAX_FRAMES + 1), key=lambda row: row["timestamp"])
    if not 0 < len(rows) <= MAX_FRAMES:
        found = f"over the limit of {MAX_FRAMES:,} frames" if rows else "no counted frame"
        raise UsageError(f"{camera} has {found} from {window[0]} to {window[1]}")
    view, written = known.settings_of(camera).view, 0
    counter = Counter(registry.resolve(model or _reference(rows[-1]["model"]))).in_streams
    profile = read_profile(folder, counter.name, camera) if rows[-1]["profile"] else None
    shapes, settings = ZoneShapes(folder), CountedSettings(folder)
    former = {zone.name: shapes.former_areas(camera, zone) for zone in view.zones}
    for row in rows:
        row["zones"] = [zone for zone in row["zones"] if not _has_area(zone, former.get(zone["name"], []))]
        row["max_side"] = settings.max_side_of(camera, row["settings"])
    painter = _Painter(counter, Fetcher(known, counter.max_side, Execution().decode_timeout_s), view, profile, blur)
    strip = _Strip(camera, view, rows, known.display_timezone)
    with tempfile.TemporaryFile() as file, progress("Drawing") as update:
        with av.open(file, "w", "mp4") as container:
            stream = container.add_stream("libx264", FRAMES_A_SECOND, options={"crf": "22", "preset": "veryfast"})
            for number, picture in enumerate(map_in_threads(painter, rows, counter.streams)):
                update((number + 1) / len(rows), f"{number + 1:,} of {len(rows):,} frames")
                if not picture:
                    continue
                if not written:
                    height = min(MOST_HEIGHT, round(WIDTH * picture.height / picture.width / 2) * 2)
                    stream.cctx.width, stream.cctx.height = WIDTH, height + STRIP_HEIGHT
                frame = Image.new("RGB", (WIDTH, height + STRIP_HEIGHT))
                frame.paste(ImageOps.pad(picture, (WIDTH, height)))
                frame.paste(strip.at(number), (0, height))
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
                written += 1
            if not written:
                raise UsageError(f"the footage of these frames is no longer where it was counted: {rows[0]['file']}")
            container.mux(stream.encode(None))
        file.seek(0)
        with storage.replacing(storage.canonical(destination)) as out:
            copyfileobj(file, out)
    return written, len(rows) - written


def _has_area(zone: Row, areas: list[float]) -> bool:
    return bool(zone["per_m2"] and np.isclose(zone["count"] / zone["per_m2"], areas, SAME_AREA).any())


def _reference(name: str) -> str:
    """A row names a file only by its stem and hash, so any but a registered or bundled model must be given."""
    stem = name.partition("@")[0]
    return name if name.startswith("models:") else stem if (BUNDLED / f"{stem}{SUFFIX}").exists() else DEFAULT_MODEL


@dataclass(frozen=True)
class _Painter:
    counter: Counter
    fetch: Fetcher
    view: View
    profile: Profile | None
    blur: bool

    def __call__(self, row: Row) -> Image.Image | None:
        if not (fetched := self.fetch(Place.of(row), row["max_side"])):
            return None
        picture, view = fetched.picture, self.view
        (estimate,) = count_profiled(self.counter, [picture], [view.counted], [self.profile])
        heads = estimate.all_heads(self.counter, picture, view.counted) if self.blur else None
        caption = "" if fetched.is_as_hashed else "NOT THE PICTURE THAT WAS COUNTED"
        image = overlay(picture.pixels, estimate.result.density, WIDTH, heads, caption)
        draw_zones(image, view.zones, {zone["name"]: zone["count"] for zone in row["zones"]})
        return image


class _Strip:
    """Under each frame: the stored count of whichever place comes furthest towards its limit, and its course."""

    def __init__(self, camera: str, view: View, rows: list[Row], zone: tzinfo) -> None:
        def course(name: str) -> NDArray[np.float64]:
            return np.array([next((z["count"] for z in row["zones"] if z["name"] == name), np.nan) for row in rows])

        places = [("", np.array([row["count"] for row in rows]), view.limit)]
        places += [(own.name, course(own.name), own.limit) for own in view.zones]
        places = [own for own in places if not np.isnan(own[1]).all()]
        self._name, self._counts, self._limit = max(places, key=lambda own: np.nanmax(own[1]) / (own[2] or np.inf))
        self._camera, self._rows, self._zone = camera, rows, zone
        seconds = np.array([row["timestamp"].timestamp() for row in rows])
        rise = (STRIP_HEIGHT - EDGE - TEXT_HEIGHT) / (max(np.nanmax(self._counts), self._limit or 0) or 1)
        across = EDGE + (seconds - seconds[0]) / (np.ptp(seconds) or 1) * (WIDTH - 2 * EDGE)
        self._points_xy = np.c_[across, STRIP_HEIGHT - EDGE - self._counts * rise]
        draw = ImageDraw.Draw(chart := Image.new("RGB", (WIDTH, STRIP_HEIGHT)))
        if self._limit is not None:
            level = STRIP_HEIGHT - EDGE - self._limit * rise
            draw.line([(EDGE, level), (WIDTH - EDGE, level)], RED, 2)
        draw.line(self._points_xy[~np.isnan(self._counts)].ravel().tolist(), BLUE, 2)
        self._chart = chart

    def at(self, number: int) -> Image.Image:
        row, count, limit = self._rows[number], float(self._counts[number]), self._limit
        draw = ImageDraw.Draw(strip := self._chart.copy())
        when = f"{row['timestamp'].astimezone(self._zone):%a %-d %b %Y %H:%M:%S %Z}"
        draw.text((EDGE, 4), " | ".join([self._camera, when, *row["flags"]]), WHITE, font_size=20)
        if np.isnan(count):
            draw.text((EDGE, 30), f"{self._name}: not counted", WHITE, font_size=24)
            return strip
        text = f"{self._name}: " * bool(self._name) + f"{people(count, limit)} people"
        if row["low"] is not None and not self._name:
            text += f" ({people(row['low'])} to {people(row['high'])})"
        text += "" if limit is None else f", limit {people(limit, count)}"
        draw.text((EDGE, 30), text, RED if limit is not None and count > limit else WHITE, font_size=24)
        draw.circle(self._points_xy[number].tolist(), 5, WHITE)
        return strip
