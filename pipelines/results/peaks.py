"""Each camera's fullest frame of each day, with its density overlay. They are stored only on request."""

import io
import json
from dataclasses import dataclass, replace
from datetime import date, datetime

from PIL import Image

from cpnet.files import Location
from cpnet.labels.scenes import NO_CAMERA, safe_name
from cpnet.media.pictures import encoded
from pipelines import storage
from pipelines.results.table import Row, results_folder

PEAKS_FOLDER = "peaks"
LONGEST_SIDE = 560


@dataclass(frozen=True)
class Peak:
    """A camera's fullest frame of a day."""

    camera: str | None
    timestamp: datetime
    count: float
    model: str
    jpeg: bytes
    region: str | None = None
    """A hash of the part that was counted."""

    @classmethod
    def of(cls, row: Row, region: str, picture: Image.Image) -> Peak:
        """Encode a row's picture, with the row's facts in its JPEG comment."""
        facts = json.dumps([row["timestamp"].isoformat(), row["count"], row["model"], region])
        jpeg = encoded(picture, comment=facts)
        return cls(row["camera"], row["timestamp"], row["count"], row["model"], jpeg, region)


def read_peak(folder: str, camera: str | None, utc_day: date) -> Peak | None:
    """Read a camera's stored peak frame of that day, if there is one."""
    if (jpeg := storage.read_if_there(_url(folder, camera, utc_day))) is None:
        return None
    timestamp, count, model, *region = json.loads(Image.open(io.BytesIO(jpeg)).info["comment"])
    return Peak(camera, datetime.fromisoformat(timestamp), count, model, jpeg, *region)


def keep_if_highest(folder: str, peak: Peak, recount: bool = False) -> None:
    """Store the frame, unless its day has a fuller one. In a recount, that one must be of the same model and region."""
    stored = read_peak(folder, peak.camera, peak.timestamp.date())
    is_outdated = stored and recount and (stored.model != peak.model or stored.region not in (None, peak.region))
    if not stored or is_outdated or stored.count < peak.count or stored.timestamp == peak.timestamp:
        storage.write(_url(folder, peak.camera, peak.timestamp.date()), peak.jpeg)


def copy_peak(folder: str, old_camera: str | None, camera: str, utc_day: date) -> None:
    """Give a renamed camera its picture of a day. That of frames without a camera may be of any."""
    if old_camera and (peak := read_peak(folder, old_camera, utc_day)):
        keep_if_highest(folder, replace(peak, camera=camera))


def has_peaks(folder: Location) -> bool:
    """Tell whether any are stored."""
    url = f"{results_folder(folder)}/{PEAKS_FOLDER}"
    return bool(storage.filesystem(url).exists(url))


def _url(folder: str, camera: str | None, utc_day: date) -> str:
    return f"{results_folder(folder)}/{PEAKS_FOLDER}/{safe_name(camera or NO_CAMERA)}/{utc_day}.jpg"
