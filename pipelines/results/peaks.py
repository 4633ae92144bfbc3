"""Each camera's fullest frame of each day, with its density overlay. They are stored only on request."""

import io
import json
from dataclasses import dataclass
from datetime import date, datetime

from PIL import Image

from cpnet.files import read_bytes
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

    @classmethod
    def of(cls, row: Row, picture: Image.Image) -> Peak:
        """Encode a row's picture, with the row's facts in its JPEG comment."""
        facts = json.dumps([row["timestamp"].isoformat(), row["count"], row["model"]])
        return cls(row["camera"], row["timestamp"], row["count"], row["model"], encoded(picture, comment=facts))


def read_peak(folder: str, camera: str | None, utc_day: date) -> Peak | None:
    """Read a camera's stored peak frame of that day, if there is one."""
    try:
        jpeg = read_bytes(_url(folder, camera, utc_day))
    except FileNotFoundError:
        return None
    timestamp, count, model = json.loads(Image.open(io.BytesIO(jpeg)).info["comment"])
    return Peak(camera, datetime.fromisoformat(timestamp), count, model, jpeg)


def keep_if_highest(folder: str, peak: Peak) -> None:
    """Store the frame, unless its day already has a fuller one."""
    stored = read_peak(folder, peak.camera, peak.timestamp.date())
    if not stored or stored.count < peak.count or stored.timestamp == peak.timestamp:
        storage.write(_url(folder, peak.camera, peak.timestamp.date()), peak.jpeg)


def _url(folder: str, camera: str | None, utc_day: date) -> str:
    return f"{results_folder(folder)}/{PEAKS_FOLDER}/{safe_name(camera or NO_CAMERA)}/{utc_day}.jpg"
