"""Runs cameras' lessons, on threads or on Ray, and keeps what they give."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from cpnet.cameras.config import Cameras
from cpnet.counter import Counter
from cpnet.files import Location
from cpnet.profiles.teacher import is_student
from cpnet.weights import Weights
from pipelines import storage
from pipelines.calibrate.lesson import Learnt, Lesson, learn
from pipelines.calibrate.places import PLACE_COLUMNS, Place
from pipelines.cluster.executor import LocalLimits, map_with_counter
from pipelines.count.job import Job
from pipelines.progress import progress
from pipelines.results.profiles import Check, fixtures_picture_url, read_checks, write_checks, write_profile
from pipelines.results.settings import region_hash
from pipelines.results.table import CountsTable, sql_camera, sql_in

LOCAL_CAMERAS = {
    "auto": LocalLimits(with_cluster=2, if_ray_must_start=32),
    "local": LocalLimits(math.inf),
    "ray": LocalLimits(0, always_ray=True),
}


def learn_all(job: Job, weights: dict[str, Weights], lessons: Sequence[Lesson]) -> Iterator[Learnt]:
    """Learn each camera with its own model."""
    work = partial(learn, job.footage.cameras, job.execution.decode_timeout_s)
    with progress("Calibrating", shown=bool(lessons)) as update:
        done = 0
        for model in sorted({job.model_named(lesson.camera).name for lesson in lessons}):
            own = [lesson for lesson in lessons if job.model_named(lesson.camera).name == model]
            own = [replace(lesson, is_student=is_student(weights[model])) for lesson in own]
            load = partial(Counter, weights[model], exact=job.model.exact)
            reads = [lesson.places[0].file for lesson in own if lesson.places]
            limits = LOCAL_CAMERAS[job.execution.engine]
            for learnt in map_with_counter(work, load, own, limits, reads, per_task=1):
                done += 1
                update(done / len(lessons), f"{done:,} of {len(lessons):,} cameras")
                yield learnt


def keep(folder: Location, job: Job, learnt: Learnt) -> None:
    """Store a lesson's profile, if it gave one."""
    if learnt.profile:
        model = job.model_named(camera := learnt.profile.camera).name
        if learnt.picture:
            storage.write(fixtures_picture_url(folder, model, camera), learnt.picture)
        write_profile(folder, model, learnt.profile)


def keep_checks(folder: Location, camera: str | None, checks: Sequence[Check]) -> None:
    """Replace a camera's checks of one region. Those of others stay, in case it goes back to one."""
    regions = {check.region for check in checks}
    write_checks(folder, camera, [*(own for own in read_checks(folder, camera) if own.region not in regions), *checks])


def stored_checks(folder: Location, table: CountsTable | None, cameras: Cameras, camera: str | None) -> list[Check]:
    """Read a camera's checks of its present region. The rows tell where a checked frame has gone."""
    region = region_hash(cameras, camera)
    checks = [check for check in read_checks(folder, camera) if check.region == region]
    if not table or not (hashes := {check.frame_hash for check in checks if check.frame_hash}):
        return checks
    where = f"{sql_camera(camera)} AND {sql_in('frame_hash', hashes)}"
    rows = list(table.rows(where, PLACE_COLUMNS))
    present, by_hash = {row["source"] for row in rows}, {row["frame_hash"]: Place.of(row) for row in rows}
    return [
        check._replace(source=place.source, file=place.file, offset_s=place.offset_s)
        if check.source not in present and (place := by_hash.get(check.frame_hash))
        else check
        for check in checks
    ]
