"""Which of an export's shapes are people, and whether its boxes are around heads or bodies."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median

from cpnet.errors import UsageError
from cpnet.labels.tools.annotation import IGNORED, Annotation, Shape, plain_label
from cpnet.maps.boxes import Boxed

# The other classes of COCO, Pascal VOC and MOT. Any label but these might be a kind of person, or a misspelling.
THINGS = re.compile(
    "aeroplane|airplane|apple|backpack|banana|baseball (bat|glove)|bear|bed|bench|bicycle|bike|bird|boat|book|bottle|"
    "bowl|broccoli|bus|cake|car|carrot|cat|cell phone|chair|clock|couch|cow|cup|dining ?table|dog|donut|elephant|"
    "fire hydrant|fork|frisbee|giraffe|hair drier|handbag|horse|hot dog|keyboard|kite|knife|laptop|microwave|"
    "motor(bike|cycle)|mouse|occluder|orange|oven|parking meter|pizza|potted ?plant|refrigerator|remote|sandwich|"
    "scissors|sheep|sink|skateboard|skis|snowboard|sofa|spoon|sports ball|stop sign|suitcase|surfboard|teddy bear|"
    "tennis racket|tie|toaster|toilet|toothbrush|traffic light|train|truck|tv(monitor)?|umbrella|van|vase|"
    "(other)?vehicle|wine glass|zebra"
)
HEAD = re.compile(r"(?<![a-z])(head|face)s?(?![a-z])")
DONT_CARE = re.compile(rf"_*{IGNORED}d?([ _-]?(region|area)s?)?_*|do(n'?t|[ _-]not)[ _-]?care|crowd")
# The median height over width. Heads stay below this, and so do bodies that sit or are seen from above.
STANDING = 1.8
HEAD_SHAPE = (0.9, 1.4)
MAX_NAMED = 8
OPENED_IMAGES, TELLING_BOXES = 50, 10


@dataclass(frozen=True)
class Meaning:
    """What the user says of the labels."""

    label: str | None = None
    """The label of people, or several with commas between them."""
    boxes: Boxed | None = None


def pick_people(
    annotations: Sequence[Annotation], meaning: Meaning, aspect_of: Callable[[Annotation], float]
) -> tuple[list[Annotation], list[str]]:
    """Keep only people and the regions to ignore, and say what was decided on the way.

    `aspect_of` gives an image's height over its width.
    """
    shapes = [shape for annotation in annotations for shape in annotation.shapes]
    wanted = _wanted(shapes, meaning.label)
    by_points = any(shape.is_point and shape.label in wanted for shape in shapes)
    picked = [_picked(annotation, wanted, meaning.label is not None, by_points) for annotation in annotations]
    notes = []
    if skipped := Counter(s.label for s in shapes if s.label not in wanted and not DONT_CARE.fullmatch(s.label)):
        named = [f"{label or 'no label'} ({number:,})" for label, number in skipped.most_common(MAX_NAMED)]
        named += [f"{len(skipped) - MAX_NAMED} more labels"] * (len(skipped) > MAX_NAMED)
        notes.append(f"Not counted as people: {', '.join(named)}.")
    if others := sum(annotation.other_shapes for annotation in annotations):
        notes.append(
            f"Not read: {others:,} shapes that are neither a point nor a box, such as lines and brush strokes."
        )
    if boxed := [annotation for annotation in picked if _boxes(annotation)]:
        around, reason = (meaning.boxes, "as given") if meaning.boxes else _around_all(wanted, boxed, aspect_of)
        notes.append(f"The boxes ({', '.join(sorted(wanted)) or 'no label'}) are read as {around}, {reason}.")
        picked = [replace(annotation, boxed=around) if _boxes(annotation) else annotation for annotation in picked]
    return picked, notes


def _wanted(shapes: Sequence[Shape], label: str | None) -> set[str]:
    labels = sorted({shape.label for shape in shapes})
    if label is not None:
        wanted = {plain_label(label)} & {*labels} or set(map(plain_label, label.split(",")))
        if missing := sorted(wanted.difference(labels)):
            raise UsageError(f"no point or box has the label {missing[0]!r}; the labels are {', '.join(labels)}")
        return wanted
    marks = [shape for shape in shapes if shape.is_point or not DONT_CARE.fullmatch(shape.label)]
    points = {shape.label for shape in marks if shape.is_point}
    labels = sorted(points or {shape.label for shape in marks})
    people = labels if points else [name for name in labels if not THINGS.fullmatch(name)]
    if len(people) > 1:
        raise UsageError(
            f"the {'points' if points else 'boxes'} have several labels ({', '.join(people)}); "
            "say which marks people with `prepare --label`"
        )
    if not people and any(shape.label == "crowd" and not shape.is_crowd for shape in shapes):
        raise UsageError("no box is of a person, and a crowd's is ignored; if each is one, say `prepare --label crowd`")
    return set(people)


def _picked(annotation: Annotation, wanted: set[str], is_chosen: bool, by_points: bool) -> Annotation:
    kept = [
        shape._replace(is_crowd=True) if shape.label not in wanted else shape
        for shape in annotation.shapes
        if shape.label in wanted or (DONT_CARE.fullmatch(shape.label) and not shape.is_point)
    ]
    # Among points, an image with other shapes alone may well have its people marked in another way.
    if not kept and not is_chosen and (annotation.other_shapes or (annotation.shapes and by_points)):
        raise UsageError(
            f"{annotation.where}: {annotation.image} has shapes, but none that marks a person; mark people with "
            "points or boxes, or name their label with `prepare --label` if it really holds nobody"
        )
    return replace(annotation, shapes=kept)


def _boxes(annotation: Annotation) -> list[Shape]:
    return [shape for shape in annotation.shapes if not shape.is_point and not shape.is_crowd]


def _around_all(
    labels: set[str], annotations: Sequence[Annotation], aspect_of: Callable[[Annotation], float]
) -> tuple[Boxed, str]:
    """One round of labelling may have boxed heads, and another bodies."""
    rounds = defaultdict(list)
    for annotation in annotations:
        file, is_shared, _ = annotation.where.partition(", ")
        rounds[file if is_shared else posixpath.dirname(file) or "the top folder"].append(annotation)
    shapes = {name: _tallnesses(own, aspect_of) for name, own in rounds.items()}
    around, reason = _around(labels, median(chain.from_iterable(shapes.values())))
    for name, own in shapes.items():
        is_other = median(own) >= STANDING if around == "heads" else median(own) <= HEAD_SHAPE[1]
        if is_other and len(own) >= TELLING_BOXES:
            raise UsageError(
                f"most boxes look like {around}, but those of {name} are {median(own):.1f} times as tall as wide; "
                f"prepare those apart, or say `prepare --boxes {around}`"
            )
    return around, reason


def _tallnesses(annotations: Sequence[Annotation], aspect_of: Callable[[Annotation], float]) -> list[float]:
    """Shares of an image need its shape, so then only some images are opened."""
    step = -(-len(annotations) // OPENED_IMAGES) if annotations[0].in_shares else 1
    found = []
    for annotation in annotations[::step]:
        aspect = aspect_of(annotation) if annotation.in_shares else 1
        corners = (shape.corners for shape in _boxes(annotation))
        found += [aspect * (bottom - top) / max(right - left, 1e-9) for left, top, right, bottom in corners]
    return found


def _around(labels: set[str], tallness: float) -> tuple[Boxed, str]:
    named_heads = all(map(HEAD.search, labels))
    if named_heads and tallness < STANDING:
        return "heads", "by their label"
    if not any(map(HEAD.search, labels)) and tallness >= STANDING:
        return "bodies", f"being {tallness:.1f} times as tall as wide"
    if not any(map(str.isalpha, "".join(labels))) and HEAD_SHAPE[0] <= tallness <= HEAD_SHAPE[1]:
        return "heads", "being unnamed and about square"
    raise UsageError(
        f"the boxes ({', '.join(sorted(labels)) or 'no label'}; {tallness:.1f} times as tall as wide) could be around "
        "heads or whole bodies; say which with `prepare --boxes heads` or `--boxes bodies`"
    )
