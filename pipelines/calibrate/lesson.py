"""One camera's calibration, from its frames to its profile. It runs on a thread or on a Ray worker."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from statistics import median_low
from typing import NamedTuple

import numpy as np

from cpnet.cameras.config import Cameras
from cpnet.counter import Counter
from cpnet.maps.regions import Region
from cpnet.media.pictures import Picture, encoded
from cpnet.media.quality import frame_hash
from cpnet.profiles.correction import MIN_CHECKS, Correction, learn_correction
from cpnet.profiles.landmarks import Match
from cpnet.profiles.learning import MIN_FRAMES, Footage, NotLearntError, Observation
from cpnet.profiles.profile import Profile, Sight, has_side
from cpnet.profiles.scales import telling_scales, useful_scales
from cpnet.threads import map_in_threads
from pipelines.calibrate.places import Fetcher, Place, spanned
from pipelines.calibrate.second_opinion import with_teacher
from pipelines.results.profiles import Check

# In less, people who stay put look like fixtures.
ENOUGH_TIME = timedelta(hours=3)
# An audience may sit through less than this, so nobody is to find a large share of a count gone unasked.
LONGEST_EVENT = timedelta(hours=8)
AUDIENCE_SHARE, AUDIENCE_PEOPLE = 1 / 3, 3
Counted = list[tuple[Check, float]]
"""Checked frames, each with its count before any correction."""


@dataclass(frozen=True)
class Lesson:
    """What to learn a camera from."""

    camera: str | None
    settings: str
    places: list[Place]
    checks: list[Check]
    earlier: Profile | None = None
    is_automatic: bool = False
    """Then nothing is learnt from footage that is untimed or brief."""
    shown: dict[str, Place] = field(default_factory=dict)
    """By name, the counted frames of checks that do not yet know theirs."""
    keeps_view: bool = False
    """Its places may be from before a move, so only those of the earlier profile's view and size are learnt from."""
    is_student: bool = False
    """The model was not trained for its cameras, so a teacher or another scale may suit them better."""


@dataclass
class Learnt:
    """What came of a lesson."""

    lesson: Lesson
    profile: Profile | None = None
    refusal: str | None = None
    """Why no sight was learnt."""
    untaught: str | None = None
    """Why the teacher could not help."""
    frames: int = 0
    moved: int = 0
    moved_at: list[float] = field(default_factory=list)
    in_view_at: list[float] = field(default_factory=list)
    """Unix times of the frames that show another view, and this one."""
    is_brief: bool = False
    side_px: int | None = None
    """The long side of most frames. Others are left out."""
    fixture_people: float = 0.0
    picture: bytes | None = None
    checks: list[Check] = field(default_factory=list)
    """Those that could be read, with their hashes."""
    counted: dict[str, Counted] = field(default_factory=dict)
    """By the name of each sight that stored rows may have."""


class _Seen(NamedTuple):
    observation: Observation
    time: datetime | None
    frame_hash: str
    place: Place
    size: tuple[int, int]
    is_as_hashed: bool


def learn(cameras: Cameras, timeout_s: float, counter: Counter, lesson: Lesson) -> Learnt:
    """Learn a camera's sight, and its correction if it has been checked."""
    learnt = Learnt(lesson)
    fetch = Fetcher(cameras, counter.max_side, timeout_s)
    region = cameras.settings_of(lesson.camera).view.counted
    everything, read = _observe(fetch, region, counter, lesson)
    learnt.checks, earlier = [check for check, _ in read], lesson.earlier.sight if lesson.earlier else None
    learnt.side_px = _side_to_learn(lesson, [own.size for own in everything])

    def is_wanted(own: _Seen) -> bool:
        is_elsewhere = lesson.keeps_view and earlier and own.observation.has_moved(earlier)
        return has_side(learnt.side_px, *own.size) and not is_elsewhere

    seen, checked = list(filter(is_wanted, everything)), [(c, own.observation) for c, own in read if is_wanted(own)]
    span = spanned(own.time for own in seen)
    learnt.frames, learnt.is_brief = len(seen), span is not None and span < LONGEST_EVENT
    if lesson.is_automatic and (span is None or span < ENOUGH_TIME):
        return learnt
    try:
        footage = Footage([own.observation for own in seen])
        profile = _profile(learnt, footage, checked, seen[0].size)
    except NotLearntError as error:
        learnt.refusal, view = str(error), earlier if lesson.keeps_view else None
    else:
        view = profile.sight
        assert view
        if lesson.is_student and not profile.correction:
            again = partial(_fetch_again, fetch, {own.observation: own.place for own in seen})
            view, disagreement, learnt.untaught = with_teacher(counter, region, footage, view, again)
            profile = replace(profile, sight=view, disagreement=disagreement)
        learnt.profile, learnt.moved, learnt.fixture_people = profile, footage.moved, float(footage.surplus(view).sum())
        learnt.picture = encoded(footage.picture(view, counter)) if learnt.fixture_people else None
    if view:
        learnt.moved_at, learnt.in_view_at = _times_out_and_in(view, everything)
        # Without a profile, a frame of another view has a count too; but it is no evidence about this view.
        checked = [(check, own) for check, own in checked if not own.has_moved(view)]
    if learnt.profile or earlier:
        learnt.counted = {own.name if own else "": list(_counted(own, checked)) for own in (None, earlier)}
    return learnt


def _profile(
    learnt: Learnt, footage: Footage, checked: list[tuple[Check, Observation]], size: tuple[int, int]
) -> Profile:
    """Learn a profile short of the teacher, or raise NotLearntError where one would do harm."""
    lesson, earlier = learnt.lesson, learnt.lesson.earlier
    sight, correction = _chosen(footage.sights(may_shrink=lesson.is_student), checked)
    profile = Profile(lesson.camera, lesson.settings, sight, correction, None, learnt.side_px)
    if correction:
        return profile
    if lesson.keeps_view and len(learnt.checks) < MIN_CHECKS <= len(lesson.checks):
        raise NotLearntError("too few of its checked frames are left")
    if earlier and earlier.correction and earlier.suits(*size):
        if not earlier.sight:
            return replace(profile, sight=footage.plain_sight(), correction=earlier.correction, only_watches=True)
        if footage.fits(earlier.sight):
            raise NotLearntError("its checked frames are gone, and a new profile would lose their correction")
    if lesson.is_automatic and learnt.is_brief:
        _refuse_audience(footage, sight)
    return profile


def _times_out_and_in(view: Sight, seen: list[_Seen]) -> tuple[list[float], list[float]]:
    timed = [(own.time.timestamp(), own.observation) for own in seen if own.time]
    moved_at = [time for time, own in timed if own.has_moved(view)]
    return moved_at, [time for time, own in timed if own.match(view) is Match.SAME]


def usual_side(sizes: Iterable[tuple[int, int]]) -> int | None:
    """Return the median long side, if there are any sizes."""
    return median_low(sides) if (sides := list(map(max, sizes))) else None


def _side_to_learn(lesson: Lesson, sizes: list[tuple[int, int]]) -> int | None:
    """A camera may give several sizes. It keeps to the one that was checked, while there are frames of that."""
    if (earlier := lesson.earlier) and earlier.side_px:
        is_in_use = sum(earlier.suits(*size) for size in sizes) >= MIN_FRAMES
        if lesson.keeps_view or (earlier.correction and is_in_use):
            return earlier.side_px
    return usual_side(sizes)


def _refuse_audience(footage: Footage, sight: Sight) -> None:
    still, (usual,) = float(footage.surplus(sight).sum()), footage.typical(1)
    if still > max(AUDIENCE_PEOPLE, AUDIENCE_SHARE * float(usual.people[sight.scale].sum())):
        raise NotLearntError(
            f"{still:.0f} of its people never move, and in so few hours they may be an audience; "
            "if they are not people, run `cpnet calibrate`"
        )


def correction_of(counted: Counted) -> Correction | None:
    """Fit a correction to one way of counting, if enough frames were checked."""
    return _corrected([[raw for _, raw in counted]], [check for check, _ in counted])[1]


def _fetch_again(fetch: Fetcher, places: dict[Observation, Place], frame: Observation) -> Picture | None:
    return fetched.picture if (fetched := fetch(places[frame])) else None


def _observe(
    fetch: Fetcher, region: Region | None, counter: Counter, lesson: Lesson
) -> tuple[list[_Seen], list[tuple[Check, _Seen]]]:
    earlier_scales = [lesson.earlier.sight.scale] if lesson.earlier and lesson.earlier.sight else []

    def see(place: Place) -> _Seen | None:
        if not (fetched := fetch(place)):
            return None
        picture, time, is_as_hashed = fetched
        is_checked = len(lesson.checks) >= MIN_CHECKS
        scales = useful_scales(counter, picture) + earlier_scales if is_checked else telling_scales(counter, picture)
        observation = Observation.of(counter, picture, region, scales)
        size = picture.width, picture.height
        return _Seen(observation, time, frame_hash(picture.pixels), place, size, is_as_hashed)

    places, names = {place.name: place for place in lesson.places}, [Place(*check[:3]).name for check in lesson.checks]
    for name, check in zip(names, lesson.checks, strict=True):
        place = places.get(name, Place(*check[:3]))
        if check.frame_hash:
            places[name] = place._replace(frame_hash=check.frame_hash, max_side=check.max_side)
        else:
            places[name] = place._replace(frame_hash=lesson.shown[name].frame_hash if name in lesson.shown else None)
    seen = dict(zip(places, map_in_threads(see, places.values(), counter.streams), strict=True))
    checked = [
        (check if check.frame_hash else check._replace(frame_hash=own.frame_hash, max_side=counter.max_side), own)
        for name, check in zip(names, lesson.checks, strict=True)
        if (own := seen[name]) and (own.is_as_hashed or not check.frame_hash)
    ]
    return [own for place in lesson.places if (own := seen[place.name])], checked


def _chosen(sights: list[Sight], checked: list[tuple[Check, Observation]]) -> tuple[Sight, Correction | None]:
    checked = [(check, own) for check, own in checked if not own.has_moved(sights[0])]
    sights = sights[:1] + [sight for sight in sights[1:] if all(sight.scale in own.people for _, own in checked)]
    ways = [[raw for _, raw in _counted(sight, checked)] for sight in sights]
    way, correction = _corrected(ways, [check for check, _ in checked])
    return sights[way], correction


def _counted(sight: Sight | None, checked: Sequence[tuple[Check, Observation]]) -> Iterator[tuple[Check, float]]:
    for check, own in checked:
        if (not sight or sight.scale in own.people) and (raw := own.raw_count(sight)) is not None:
            yield check, raw


def _corrected(ways: list[list[float]], checks: list[Check]) -> tuple[int, Correction | None]:
    if len(checks) < MIN_CHECKS:
        return 0, None
    truth = np.array([check.people for check in checks], float)
    return learn_correction(np.array(ways), truth, max(check.day for check in checks))
