"""Pictures that are kept on request: each camera's fullest frame of a day, and of each spell over a limit."""

import io
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import NamedTuple

from PIL import Image

from cpnet.files import Location
from cpnet.labels.scenes import NO_CAMERA, safe_name
from cpnet.media.pictures import encoded
from cpnet.profiles.profile import sight_in
from pipelines import storage
from pipelines.results.table import Row, results_folder
from pipelines.storage import File

PEAKS_FOLDER, RETENTION_FILE = "peaks", "retention.json"
LONGEST_SIDE = 1280
SPELL_MINUTES = 15
OWN_NAME = re.compile(r"\d{4}-\d\d-\d\d(T\d\d\.\d\dZ)?\.jpg")
DEFAULT_RETENTION = timedelta(days=30)


@dataclass(frozen=True)
class Peak:
    """A picture that is the highest of some period."""

    timestamp: datetime
    count: float
    """For a spell over a limit, the count as a share of that limit."""
    model: str
    jpeg: bytes
    region: str | None = None
    """A hash of the part that was counted."""
    sight: str | None = None
    """The name of the profile's, or nothing."""

    @classmethod
    def of(cls, row: Row, count: float, region: str, picture: Image.Image) -> Peak:
        """Encode a row's picture, with the row's facts in its JPEG comment."""
        way = region, sight_in(row["profile"])
        facts = json.dumps([row["timestamp"].isoformat(), count, row["model"], *way])
        return cls(row["timestamp"], count, row["model"], encoded(picture, comment=facts), *way)


class _Retention(NamedTuple):
    since: float
    """What was stored before there was a period is kept, until one is stated."""
    stated_s: float | None


def day_url(folder: Location, camera: str | None, utc_day: date) -> str:
    """Return where a camera's fullest frame of a day is kept."""
    return f"{_folder(folder)}/{safe_name(camera or NO_CAMERA)}/{utc_day}.jpg"


def spell_url(folder: Location, camera: str | None, moment: datetime) -> str:
    """Return where the frame is kept that was furthest over a limit, in the quarter of an hour about a UTC moment."""
    minute = moment.minute // SPELL_MINUTES * SPELL_MINUTES
    return day_url(folder, camera, moment.date()).removesuffix(".jpg") + f"T{moment:%H}.{minute:02}Z.jpg"


def read_peak(url: str) -> Peak | None:
    """Read a kept picture, if it is there."""
    if (jpeg := storage.read_if_there(url)) is None:
        return None
    timestamp, count, model, *way = json.loads(Image.open(io.BytesIO(jpeg)).info["comment"])
    return Peak(datetime.fromisoformat(timestamp), count, model, jpeg, *way)


def keep_if_highest(url: str, peak: Peak, recount: bool = False) -> None:
    """Store the frame, unless a higher one is there. In a recount, that one must have been counted in the same way."""
    stored = read_peak(url)
    is_alike = stored and stored.region in (None, peak.region) and stored.sight in (None, peak.sight)
    is_outdated = stored and recount and (stored.model != peak.model or not is_alike)
    if not stored or is_outdated or stored.count < peak.count or stored.timestamp == peak.timestamp:
        storage.write(url, peak.jpeg)


def copy_peaks(folder: str, old_camera: str | None, camera: str, utc_days: list[date]) -> None:
    """Give a renamed camera its pictures of these days. Those of frames without a camera may be of any."""
    old, new = (f"{_folder(folder)}/{safe_name(name or NO_CAMERA)}/" for name in (old_camera, camera))
    days = set(map(str, utc_days))
    for file in _pictures(old.rstrip("/")) if old_camera else ():
        if (name := file.url.removeprefix(old))[:10] in days and (peak := read_peak(file.url)):
            keep_if_highest(new + name, peak)


def kept_urls(folder: Location) -> Iterator[str]:
    """List the kept pictures."""
    return (file.url for file in _pictures(_folder(folder)))


def has_peaks(folder: Location) -> bool:
    """Tell whether any are stored."""
    return bool(storage.filesystem(url := _folder(folder)).exists(url))


def expire_peaks(folder: Location, stated: timedelta | None) -> int:
    """Delete the pictures that were stored longer ago than the period, and return their number.

    A period that was once stated holds until another is.
    """
    stored = storage.read_if_there(url := f"{_folder(folder)}/{RETENTION_FILE}")
    retention = _Retention(**json.loads(stored)) if stored else _Retention(time.time() - 60, None)
    retention = retention._replace(stated_s=stated.total_seconds()) if stated is not None else retention
    if (content := json.dumps(retention._asdict()).encode()) != stored:
        storage.write(url, content)
    since, period_s = (
        (retention.since, DEFAULT_RETENTION.total_seconds()) if retention.stated_s is None else (0, retention.stated_s)
    )
    expired = [file.url for file in _pictures(_folder(folder)) if since <= file.modified_s < time.time() - period_s]
    for own in expired:
        storage.filesystem(own).rm_file(own)
    return len(expired)


def _folder(folder: Location) -> str:
    return f"{results_folder(folder)}/{PEAKS_FOLDER}"


def _pictures(url: str) -> Iterator[File]:
    files = storage.walk(url) if storage.filesystem(url).exists(url) else ()
    return (file for file in files if OWN_NAME.fullmatch(file.url.rpartition("/")[2]))
