"""A random handful of an archive's frames, for each camera."""

import random
from collections import Counter, defaultdict
from dataclasses import replace
from functools import lru_cache, partial
from heapq import nlargest

from cpnet.cameras.origin import find_origin
from cpnet.threads import map_in_threads
from pipelines.calibrate.drawing import named_time
from pipelines.count.job import Job
from pipelines.count.plan import Pending, plan
from pipelines.count.split import split
from pipelines.count.stages import Frame, decode
from pipelines.count.summary import Summary
from pipelines.count.units import Segment, Still, Unit


def draw_frames(job: Job, per_camera: int, newest: bool = False) -> dict[str | None, list[Unit]]:
    """Draw random units of one frame each, by camera; if asked, of its `newest` files. Only those drawn are opened."""
    rng = random.Random(0)
    files: dict[str | None, list[Pending]] = defaultdict(list)
    seen: Counter[str | None] = Counter()
    with plan(job, None, Summary()) as planned:
        job = planned.job

        @lru_cache(maxsize=4096)
        def time_of(own: Pending) -> float:
            return named.timestamp() if (named := named_time(job, own)) else own.file.modified_s

        for pending in planned.pending:
            camera = find_origin(job.footage.cameras, pending.file.path, pending.root).camera
            seen[camera] += 1
            if newest:
                files[camera] = nlargest(per_camera, [pending, *files[camera]], key=time_of)
            # Reservoir sampling. It is generous, as short files often hold no slot.
            elif len(files[camera]) < 8 * per_camera:
                files[camera].append(pending)
            elif (place := rng.randrange(seen[camera])) < len(files[camera]):
                files[camera][place] = pending
    frames: dict[str | None, list[Unit]] = defaultdict(list, {camera: [] for camera in files})
    for result in map_in_threads(partial(split, job), [pending for group in files.values() for pending in group]):
        own: dict[str | None, list[Unit]] = defaultdict(list)
        for unit in result.units:
            for item in unit.items:
                if isinstance(item, Still):
                    own[item.origin.camera].append(replace(unit, items=(item,)))
                elif isinstance(item, Segment):
                    moments = (replace(item, slots=range(slot, slot + 1), damage=None) for slot in item.slots)
                    own[item.origin.camera] += [replace(unit, items=(moment,)) for moment in moments]
        for camera, units in own.items():
            frames[camera] += rng.sample(units, min(per_camera, len(units)))
    return {
        camera: rng.sample(units, min(per_camera, len(units))) for camera, units in frames.items() if units or newest
    }


def decode_frame(job: Job, unit: Unit) -> Frame | None:
    """Decode a unit of one frame; None if it cannot be read."""
    return next(iter(decode(job, [unit]).waiting), None)
