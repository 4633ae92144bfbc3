"""`cpnet calibrate`: learns the cameras of some footage, and corrects those that a person has checked."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from cpnet import DEFAULT_MODEL, LARGE_MODEL
from cpnet.errors import UsageError
from cpnet.files import Location
from cpnet.profiles.correction import MIN_CHECKS
from cpnet.profiles.profile import NEVER_CHECKED
from pipelines.calibrate.drawing import FRAMES, LISTED_FILES, draw_places, spread
from pipelines.calibrate.fitting import Fitted, fit, give_to_profiles
from pipelines.calibrate.lesson import Learnt, Lesson
from pipelines.calibrate.lessons import keep, keep_checks, learn_all, stored_checks
from pipelines.calibrate.places import Place
from pipelines.calibrate.stored import (
    Ways,
    correct_rows,
    counted_places,
    may_show,
    recent_rows,
)
from pipelines.calibrate.typed import Known, Typed
from pipelines.cluster.sharing import require_lasting
from pipelines.count.job import Execution, Footage, Job, Model, Output
from pipelines.count.plan import plan
from pipelines.count.summary import Summary
from pipelines.results.cameras import kept_cameras
from pipelines.results.profiles import Check, fixtures_picture_url, read_profile
from pipelines.results.table import CountsTable

MAX_CHECKS = 500


@dataclass(frozen=True)
class CameraOutcome:
    """What was learnt about one camera."""

    camera: str | None
    is_calibrated: bool
    standing: str
    notes: list[str]


@dataclass
class Calibration:
    """What a calibration did."""

    cameras: list[CameraOutcome] = field(default_factory=list)
    corrected_rows: int = 0

    def lines(self) -> Iterator[str]:
        """Describe it for a person."""
        for own in self.cameras:
            yield f"{own.camera or 'No camera'}: {own.standing}."
            yield from (f"  {note}" for note in own.notes)
        if self.corrected_rows:
            yield f"Corrected {self.corrected_rows:,} stored rows."


def calibrate_cameras(
    footage: Footage | Location | None,
    folder: Location,
    model: Model | Location = DEFAULT_MODEL,
    *,
    counts: Location | None = None,
    execution: Execution | None = None,
) -> Calibration:
    """Learn a profile for each camera of `footage`, and keep it in the results `folder`, as `cpnet calibrate` does.

    `counts` is a CSV file of image,count. With it, `footage` may be None: its frames are then found in the results.
    """
    footage = footage if isinstance(footage, Footage) else Footage.select(footage) if footage else Footage(())
    if not footage.sources and not counts:
        raise UsageError("name the footage to learn from, or give --counts")
    require_lasting(folder)
    typed = Typed(counts) if counts else None
    table = CountsTable.open(folder) if footage.sources else CountsTable.open_existing(folder)
    if table and not footage.cameras_file:
        footage = replace(footage, cameras=kept_cameras(table, footage.every))
    job = Job(footage, Output(folder), execution or Execution())
    job, weights = job.with_model(model if isinstance(model, Model) else Model(model))
    job, lessons = _lessons(job, folder, table, typed)
    outcome, corrections, ways = Calibration(), {}, Ways(job, folder)
    for learnt in learn_all(job, weights, lessons):
        keep(folder, job, learnt)
        if (lesson := learnt.lesson).checks:
            hashed = {check[:3]: check for check in learnt.checks}
            keep_checks(folder, lesson.camera, [hashed.get(check[:3], check) for check in lesson.checks])
        fitted = fit(job, table, ways, learnt)
        give_to_profiles(folder, learnt, fitted.corrections)
        outcome.cameras.append(_outcome(job, folder, learnt, fitted))
        if fitted.corrections.by_way:
            corrections[lesson.camera] = fitted.corrections
    if table and corrections:
        outcome.corrected_rows = correct_rows(table, ways, corrections)
    if table and outcome.corrected_rows:
        table.compact()
    return outcome


def _lessons(job: Job, folder: Location, table: CountsTable | None, typed: Typed | None) -> tuple[Job, list[Lesson]]:
    places: dict[str | None, list[Place]] = {}
    new: dict[str | None, list[Check]] = {}
    if job.footage.sources:
        with plan(job, table, Summary()) as planned:
            job, listed = planned.job, planned.listed
            if typed:
                in_sources = (Known(url, url, camera) for url, camera in listed.urls())
                new = typed.checks(
                    (own for part in (_in_results(table), in_sources) for own in part), job.footage.cameras
                )
            for group in listed.cameras():
                for camera, own in draw_places(job, listed.sample(group, job.footage.window, LISTED_FILES)).items():
                    places[camera] = max(own, places.get(camera, []), key=len)
        if not places:
            raise UsageError(f"nothing to learn from in {', '.join(job.footage.sources)}: it has no readable frames")
    elif typed:
        job = job.with_profiles()
        new = typed.checks(_in_results(table), job.footage.cameras)
    only_checked, window = new.keys() - places.keys(), job.footage.window
    for camera in only_checked:
        rows = recent_rows(table, camera) if table else []
        if window:
            rows = [
                row for row in rows if not (row["timestamp"] and window.excludes(row["timestamp"], row["timestamp"]))
            ]
        else:
            rows = [row for row in rows if may_show(job.profiles.get(camera), row)]
        places[camera] = spread(list(map(Place.of, rows)), lambda place: place.timestamp, FRAMES)
    lessons = []
    for camera in sorted(places, key=lambda camera: camera or ""):
        checks = _merged(stored_checks(folder, table, job.footage.cameras, camera), new.get(camera, []))
        if camera in new:
            keep_checks(folder, camera, checks)
        earlier, shown = job.profiles.get(camera), counted_places(table, camera, checks) if table else {}
        lesson = Lesson(camera, job.profile_settings(camera), places[camera], checks, earlier, shown=shown)
        lessons.append(replace(lesson, keeps_view=camera in only_checked and not window))
    return job, lessons


def _in_results(table: CountsTable | None) -> Iterator[Known]:
    for batch in table.scan(Known._fields, "status = 'ok'") if table else ():
        distinct = batch.to_pandas().drop_duplicates("source").astype(object)
        yield from map(Known._make, distinct.where(distinct.notna(), None).itertuples(index=False))


def _merged(stored: list[Check], new: list[Check]) -> list[Check]:
    """A frame's later count replaces its earlier one, and only the latest checks are kept."""
    by_place = {check[:3]: check for check in stored}
    for check in new:
        if not (earlier := by_place.get(check[:3])) or earlier.people != check.people:
            by_place[check[:3]] = check
    latest = sorted(by_place.values(), key=lambda check: check.day)[-MAX_CHECKS:]
    return sorted(latest, key=lambda check: (check.source, check.offset_s or 0))


def _outcome(job: Job, folder: Location, learnt: Learnt, fitted: Fitted) -> CameraOutcome:
    lesson, profile, corrections, notes = learnt.lesson, learnt.profile, fitted.corrections.by_way, []
    model = job.model_named(lesson.camera).name
    correction = (now := read_profile(folder, model, lesson.camera)) and now.correction
    if not profile or not profile.sight:
        if not corrections and not correction:
            return CameraOutcome(lesson.camera, False, f"nothing learnt, as {learnt.refusal}", fitted.notes)
        correction = correction or next(iter(corrections.values()))
        notes.append(f"Its view was not learnt anew, as {learnt.refusal}.")
    else:
        notes.append(
            f"Learnt from {learnt.frames} frames, and counted at {profile.sight.scale:g} times the usual scale."
        )
    if profile and profile.sight and (gain := profile.sight.gain):
        notes.append(f"Its counts are multiplied by {gain.corrected[1] / gain.raw[1]:.2f}, to meet {LARGE_MODEL}'s.")
    if learnt.untaught:
        notes.append(f"It was learnt without {LARGE_MODEL}: {learnt.untaught}")
    if learnt.picture:
        picture = fixtures_picture_url(folder, model, lesson.camera)
        notes.append(f"Things that never move are no longer counted, as {learnt.fixture_people:.1f} people: {picture}")
        if learnt.is_brief:
            notes.append("The footage is brief, so these may be people who stayed put. Give it a day's if they are.")
    if learnt.moved:
        notes.append(f"{learnt.moved} of the frames show another view. If that is the present one, give --since.")
    if lesson.checks and not correction:
        notes.append(
            f"A correction needs {MIN_CHECKS} checked frames of this view and size. Those given so far are kept."
        )
    standing = correction or (profile.standing if profile else NEVER_CHECKED)
    return CameraOutcome(lesson.camera, True, str(standing), notes + fitted.notes)
