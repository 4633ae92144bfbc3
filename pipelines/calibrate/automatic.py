"""Calibrates, in the course of a count, the cameras that have no sight and enough timed footage.

It draws on all listed files, counted or not, so a resumed run learns what an undisturbed one would.
"""

from collections.abc import Iterator

from cpnet.profiles.learning import MIN_FRAMES
from cpnet.threads import map_in_threads
from cpnet.weights import Weights
from pipelines.calibrate.drawing import LISTED_FILES, OPENED_ARCHIVES, draw_places, named_time, places_in
from pipelines.calibrate.lesson import ENOUGH_TIME, Lesson
from pipelines.calibrate.lessons import keep, learn_all, stored_checks
from pipelines.calibrate.places import Fetcher, Place, spanned
from pipelines.count.job import Job
from pipelines.count.plan import Listed, Pending
from pipelines.count.summary import Summary
from pipelines.footage.kinds import Kind, kind_of
from pipelines.results.table import CountsTable

PEEK_PX = 64
LEAST_TOLD = 0.5


def calibrate_new_cameras(
    weights: dict[str, Weights], table: CountsTable | None, summary: Summary, job: Job, listed: Listed
) -> bool:
    """Store the profiles that can be learnt, and say whether there were any."""
    assert job.output.folder
    places: dict[str, list[Place]] = {}
    for group in listed.cameras(with_work=not job.output.recount):
        for camera, own in _drawn(job, listed, group):
            places[camera] = max(own, places.get(camera, []), key=len)
    lessons = []
    for camera, own in sorted(places.items()):
        checks = stored_checks(job.output.folder, table, job.footage.cameras, camera)
        earlier = job.profiles.get(camera)
        lessons.append(Lesson(camera, job.profile_settings(camera), own, checks, earlier, is_automatic=True))
    for learnt in learn_all(job, weights, lessons):
        keep(job.output.folder, job, learnt)
        if learnt.profile:
            summary.calibration.learnt.append(str(learnt.lesson.camera))
            if learnt.fixture_people >= LEAST_TOLD:
                summary.calibration.fixtures[str(learnt.lesson.camera)] = learnt.fixture_people
            summary.calibration.untaught = summary.calibration.untaught or learnt.untaught
        elif learnt.refusal:
            summary.calibration.refused[str(learnt.lesson.camera)] = learnt.refusal
    return bool(summary.calibration.learnt)


def _drawn(job: Job, listed: Listed, group: str | None) -> Iterator[tuple[str, list[Place]]]:
    """Files are opened only as far as their paths leave a hope."""
    archives = listed.latest_archives(group, OPENED_ARCHIVES)
    known = {camera for camera, profile in job.profiles.items() if profile.sight}
    if not archives and (not group or group in known):
        return
    if archives and all(not own or own in known for pending in archives for own in places_in(job, pending)):
        return
    files = listed.sample(group, job.footage.window, LISTED_FILES)
    if not archives and not _may_be_enough(job, files):
        return
    for camera, places in draw_places(job, files).items():
        if camera and camera not in known and len(places) >= MIN_FRAMES and _is_long_enough(job, places):
            yield camera, places


def _may_be_enough(job: Job, files: list[Pending]) -> bool:
    if any(kind_of(pending.file.url) is Kind.VIDEO for pending in files):
        # A few recordings may be hours long; many that start close together are not.
        span = spanned(named_time(job, pending) for pending in files) if len(files) >= MIN_FRAMES else None
        return span is None or span >= ENOUGH_TIME / 2
    return len(files) >= MIN_FRAMES


def _is_long_enough(job: Job, places: list[Place]) -> bool:
    span = spanned(place.timestamp for place in places)
    if span is None and places[0].offset_s is None:
        peek = Fetcher(job.footage.cameras, PEEK_PX, job.execution.decode_timeout_s)
        newest = sorted(places, key=lambda place: place.source)[-2:]
        if any(fetched and fetched[1] for fetched in map_in_threads(peek, newest, threads=1)):
            span = spanned(fetched[1] for fetched in map_in_threads(peek, places, threads=2) if fetched)
    return span is not None and span >= ENOUGH_TIME
