"""Shows some of a camera's frames to the teacher, for a camera that nobody has checked."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cpnet.counter import Counter
from cpnet.errors import CpnetError
from cpnet.maps.regions import Region
from cpnet.media.pictures import Floats, Picture
from cpnet.profiles.glimpse import people_by_block
from cpnet.profiles.learning import Footage, Observation
from cpnet.profiles.profile import Sight
from cpnet.profiles.scales import useful_scales
from cpnet.profiles.teacher import FRAMES, Opinion, frames_to_teach, teacher_beside
from cpnet.threads import map_in_threads


class Taught(NamedTuple):
    """The sight to take, and how far that is from the teacher's counts, or why there are none."""

    sight: Sight
    disagreement: float | None = None
    failure: str | None = None


def with_teacher(
    counter: Counter,
    region: Region | None,
    footage: Footage,
    usual: Sight,
    fetch: Callable[[Observation], Picture | None],
) -> Taught:
    """Choose a sight by the teacher's counts, or keep the `usual` one. `fetch` reads an observed frame again."""
    teacher = teacher_beside(counter)
    if isinstance(teacher, CpnetError):
        return Taught(usual, failure=str(teacher))

    def count(frame: Observation) -> Floats | None:
        if not (picture := fetch(frame)):
            return None
        # People who are large enough to be shrunk for the student are overcounted by the teacher at their own size.
        return people_by_block(teacher.count_pictures([picture], [region], [usual.scale])[0].density)

    def count_at_other_scales(frame: Observation) -> None:
        if picture := fetch(frame):
            frame.count_at(useful_scales(counter, picture), counter, picture, region)

    first = fetch(footage.typical(1)[0])
    frames = footage.typical(frames_to_teach(teacher, first, usual.scale)) if first else []
    counted = zip(frames, map_in_threads(count, frames, counter.streams), strict=True)
    people = {frame: own for frame, own in counted if own is not None}
    if len(frames := list(people)) < FRAMES[0]:
        return Taught(usual, failure="its frames could not be read again")
    opinion, sight = Opinion.of(footage, frames, np.array(list(people.values()))), usual
    if opinion.would_change(usual):
        list(map_in_threads(count_at_other_scales, footage.evidence, counter.streams))
        sight = opinion.best(footage.sights(may_shrink=True))
    return Taught(sight, opinion.disagreement(sight))
