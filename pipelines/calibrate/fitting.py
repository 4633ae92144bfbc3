"""From a camera's checks to a correction for each way in which it has been counted."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cpnet.files import Location
from cpnet.profiles.correction import MIN_CHECKS
from cpnet.profiles.learning import MIN_FRAMES
from cpnet.profiles.profile import Profile, has_side, profile_name
from pipelines.calibrate.lesson import Counted, Learnt, correction_of, usual_side
from pipelines.calibrate.places import Place
from pipelines.calibrate.stored import RECENT_DAYS, Corrections, Way, Ways, checked_rows, stored_counts
from pipelines.count.job import Job
from pipelines.results.profiles import read_profile, write_profile
from pipelines.results.table import CountsTable

# A typed count is doubted if it is this many times further off than the others. Few people can be off by much.
SUSPECT_TIMES, FEW_PEOPLE = 3, 10


class Fitted(NamedTuple):
    """A camera's corrections, and what the person who checked it should know."""

    corrections: Corrections
    notes: list[str]


def fit(job: Job, table: CountsTable | None, ways: Ways, learnt: Learnt) -> Fitted:
    """Fit each way by the checked frames, as they were counted just now or else as they are stored."""
    camera, checks = learnt.lesson.camera, learnt.lesson.checks
    # Footage that is there and taught nothing is not of one view, and then neither are its rows.
    is_gone = len(learnt.checks) < MIN_CHECKS or learnt.frames < MIN_FRAMES
    rows = checked_rows(table, ways, camera, checks) if table and checks and (learnt.counted or is_gone) else []
    side_px = learnt.side_px or usual_side((row["width"], row["height"]) for _, row in rows)
    rows = [(check, row) for check, row in rows if has_side(side_px, row["width"], row["height"])]
    counted = stored_counts(rows, ways)
    notes = []
    if len(rows) > sum(map(len, counted.values())):
        notes.append(
            "Rows that were counted in another region keep their counts. So do those of cpnet 0.9 and earlier, "
            "unless you give the --every, --max-side and --exact that they were counted with."
        )
    model = job.model_named(camera).name
    for sight, own in learnt.counted.items():
        counted[Way(model, sight)] = max(counted.get(Way(model, sight), []), own, key=len)
    by_way = {way: correction for way, own in counted.items() if (correction := correction_of(own))}
    if learnt.profile and learnt.profile.correction:
        by_way[Way(model, learnt.profile.sight_name)] = learnt.profile.correction
    others = {way.model: correction for way, correction in by_way.items() if way.model != model}
    if others:
        notes.append(f"That is with {model}; give --model for another.")
    notes += [f"Its rows that {other} counted are {correction}." for other, correction in others.items()]
    notes += _suspects(max(counted.values(), key=len, default=[]))
    return Fitted(Corrections(by_way, _other_views(job, learnt), side_px), notes)


def give_to_profiles(folder: Location, learnt: Learnt, corrections: Corrections) -> None:
    """Store each correction in the profile that counts in its way, or else only how far it can be trusted."""
    camera = learnt.lesson.camera
    for (model, sight, other_settings), correction in corrections.by_way.items():
        stored = read_profile(folder, model, camera)
        profile = stored or Profile(camera, learnt.lesson.settings, None, side_px=corrections.side_px)
        if not other_settings and profile.sight_name == sight:
            if profile.correction != correction:
                write_profile(folder, model, replace(profile, correction=correction))
        elif stored:
            standings = stored.former_standings | {profile_name(sight, correction): str(correction)}
            write_profile(folder, model, replace(stored, former_standings=standings))


def _suspects(counted: Counted) -> list[str]:
    ratios = np.log([(check.people + FEW_PEOPLE) / (raw + FEW_PEOPLE) for check, raw in counted])
    return [
        f"Is {check.people} right for {Place(*check[:3]).name}? The model counts {raw:.0f}. If not, give it again."
        for (check, raw), ratio in zip(counted, ratios, strict=True)
        if abs(ratio - np.median(ratios)) > math.log(SUSPECT_TIMES)
    ]


def _other_views(job: Job, learnt: Learnt) -> list[tuple[float, float]]:
    """The periods in which the camera may have shown another view: beyond its footage, and about its moves."""
    since, until = (own and own.timestamp() for own in (job.footage.window.since, job.footage.window.until))
    times = [place.timestamp.timestamp() for place in learnt.lesson.places if place.timestamp]
    periods = []
    if since or times:
        periods.append((-math.inf, since or min(times) - RECENT_DAYS * 86400))
    if until or times:
        periods.append((until or max(times) + RECENT_DAYS * 86400, math.inf))
    for moved in learnt.moved_at:
        before = max((time for time in learnt.in_view_at if time < moved), default=-math.inf)
        periods.append((before + 0.001, min((time for time in learnt.in_view_at if time > moved), default=math.inf)))
    return periods
