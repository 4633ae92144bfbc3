"""Picks varied frames from an archive and writes them, model-labelled, for a person to correct."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cpnet.counter import Counter, stream_count
from cpnet.errors import UsageError
from cpnet.labels.exports import MODEL_LABELLED
from cpnet.labels.scenes import frame_name
from cpnet.labels.tools import Annotation, cvat, label_studio
from cpnet.media.pictures import encoded
from cpnet.media.quality import frame_flags
from cpnet.threads import map_in_threads
from pipelines import storage
from pipelines.count.job import Footage, Job, Model
from pipelines.count.units import Unit
from pipelines.frames.picking import decode_frame, draw_frames
from pipelines.progress import progress

CANDIDATES_PER_FRAME = 6
THUMBNAIL = (24, 18)


def prelabel(footage: Footage, model: Model, frames: int, out: str) -> int:
    """Write varied frames with the model's points, and return how many: fewer only if no others differ."""
    job, models = Job(footage).with_model(model)
    out = storage.canonical(out)
    if storage.filesystem(out).exists(out) and storage.filesystem(out).find(out):
        raise UsageError(f"{out} is in use; give a new or empty folder, so that no labelling work is overwritten")
    by_camera = draw_frames(job, frames * CANDIDATES_PER_FRAME)
    share = -(-frames * CANDIDATES_PER_FRAME // max(1, len(by_camera)))
    ranked = [_most_varied_first(job, units[: max(share, frames)]) for units in by_camera.values()]
    chosen = [units[rank] for rank in range(frames) for units in ranked if rank < len(units)][:frames]
    if not chosen:
        raise UsageError(f"{', '.join(job.footage.sources)} holds no readable frame that is neither dark nor blank")
    counters = {name: Counter(weights).in_streams for name, weights in models.items()}

    def label(unit: Unit) -> Annotation | None:
        if not (frame := decode_frame(job, unit)):
            return None
        row, pixels = frame.row, frame.picture.pixels
        name = f"{frame_name(row['camera'], row['source'], row['timestamp'], row['offset_s'])}.jpg"
        storage.write(f"{out}/images/{name}", encoded(Image.fromarray(pixels), quality=95, subsampling=0))
        points_xy = counters[row["model"]](pixels, frame.view.counted).points().tolist()
        return Annotation.of_points(name, (pixels.shape[1], pixels.shape[0]), points_xy)

    images = []
    with progress("Labelling") as update:
        for image in filter(None, map_in_threads(label, chosen, stream_count())):
            images.append(image)
            update(len(images) / len(chosen), f"{len(images)} of {len(chosen)} frames")
    storage.write(f"{out}/{MODEL_LABELLED}.cvat.xml", cvat.write(images))
    storage.write(f"{out}/{MODEL_LABELLED}.label-studio.json", label_studio.write(images, job.model.name))
    storage.write(f"{out}/label-studio-interface.txt", label_studio.INTERFACE.encode())
    return len(images)


def _most_varied_first(job: Job, units: list[Unit]) -> list[Unit]:
    """Each next frame is the one least like any before it."""

    def look(unit: Unit) -> NDArray[np.float32] | None:
        frame = decode_frame(job, unit)
        if not frame or frame.row["flags"] or frame_flags(frame.picture.pixels):
            return None
        return np.asarray(Image.fromarray(frame.picture.pixels).resize(THUMBNAIL, reducing_gap=2), np.float32).ravel()

    usable = [(unit, seen) for unit, seen in zip(units, map_in_threads(look, units), strict=True) if seen is not None]
    looks = np.array([seen for _, seen in usable])
    distances = np.full(len(usable), np.inf)
    order = []
    while distances.any():
        order.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(looks - looks[order[-1]], axis=1))
    return [usable[index][0] for index in order]
