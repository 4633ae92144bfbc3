"""Each camera's fullest frame of each day, with its density overlay. They are stored only on request."""

import io
import json
from dataclasses import dataclass
from datetime import date, datetime

from PIL import Image

from cpnet.drawing import encoded
from cpnet.labels.scenes import NO_CAMERA, safe_name
from pipelines import storage
from pipelines.table import Row, results_folder

PEAKS_FOLDER = "peaks"
LONGEST_SIDE = 560


@dataclass(frozen=True)
class Peak:
    camera: str | None
    timestamp: datetime
    count: float
    model: str
    jpeg: bytes

    @classmethod
    def of(cls, row: Row, picture: Image.Image) -> Peak:
        facts = json.dumps([row["timestamp"].isoformat(), row["count"], row["model"]])
        return cls(row["camera"], row["timestamp"], row["count"], row["model"], encoded(picture, comment=facts))


def read_peak(folder: str, camera: str | None, utc_day: date) -> Peak | None:
    try:
        jpeg = storage.read(_url(folder, camera, utc_day))
    except FileNotFoundError:
        return None
    timestamp, count, model = json.loads(Image.open(io.BytesIO(jpeg)).info["comment"])
    return Peak(camera, datetime.fromisoformat(timestamp), count, model, jpeg)


def keep_if_highest(folder: str, peak: Peak) -> None:
    stored = read_peak(folder, peak.camera, peak.timestamp.date())
    if not stored or stored.count < peak.count or stored.timestamp == peak.timestamp:
        storage.write(_url(folder, peak.camera, peak.timestamp.date()), peak.jpeg)


def _url(folder: str, camera: str | None, utc_day: date) -> str:
    return f"{results_folder(folder)}/{PEAKS_FOLDER}/{safe_name(camera or NO_CAMERA)}/{utc_day}.jpg"
