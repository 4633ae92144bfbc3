"""The geometry of one camera in the cameras file: what is counted, its zones and their limits."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import shapely
import yaml
from numpy.typing import NDArray

from cpnet.cameras.nodes import Entries, amount, blaming, mapping, mistake, number, sequence, value
from cpnet.errors import UsageError
from cpnet.maps.regions import FRAME, Region
from cpnet.maps.zone_counts import Zone, ground_area_m2

VIEW_KEYS = ("size", "roi", "exclude", "ground", "area_m2", "limit", "zones")
# People draw a little over the edge. Much more means that `size` is not the frame they drew on.
OVERHANG = 0.1
Points = NDArray[np.float64]


@dataclass(frozen=True)
class View:
    """What one camera counts: its region, its zones and their limits."""

    counted: Region | None = None
    """The region of interest less the excluded areas; None for the whole frame."""
    zones: tuple[Zone, ...] = ()
    limit: float | None = None
    area_m2: float | None = None
    ground: tuple[tuple[float, float], ...] = ()
    """The reference points, as shares of the frame."""


def parse_view(entries: Entries) -> View:
    """Parse the geometry among a camera's entries."""
    size = _point(entries["size"]) if "size" in entries else None
    if size is not None and size.min() <= 0:
        raise mistake(entries["size"], "a frame's width and height are above zero")
    shape = _polygon(entries["roi"], size) if "roi" in entries else FRAME
    for node in mapping(entries.get("exclude")).values():
        if not (shape := shape.difference(_polygon(node, size))).area:
            raise mistake(node, "this leaves nothing of the frame to count")
    ground = _ground(entries["ground"], size) if "ground" in entries else None
    zones = []
    for name, node in mapping(entries.get("zones")).items():
        own = mapping(node, ("polygon", "area_m2", "limit"))
        if "polygon" not in own:
            raise mistake(node, f"the zone {name!r} needs a `polygon`")
        region = Region.of(_polygon(own["polygon"], size).intersection(shape))
        if not region.shape.area:
            raise mistake(node, f"the zone {name!r} lies outside what its camera counts")
        area = _area(own, region, ground, node)
        zones.append(Zone(name, region, area, parse_limit(own, area), _is_per_m2(own)))
    counted = None if shape.equals(FRAME) else Region.of(shape)
    # A whole frame often shows the horizon, so its area is worked out only if its limit needs it.
    area = _area(entries, Region.of(shape), ground if _is_per_m2(entries) else None, entries.get("limit"))
    if area is None and ground and counted:
        with suppress(UsageError):
            area = ground_area_m2(counted, *ground)
    in_frame = tuple((x, y) for x, y in ground[0].tolist()) if ground else ()
    return View(counted, tuple(zones), parse_limit(entries, area), area, in_frame)


def _is_per_m2(entries: Entries) -> bool:
    return "limit" in entries and "/" in value(entries["limit"], str)


def parse_limit(entries: Entries, area_m2: float | None) -> float | None:
    """Read a limit, `200` people or `3/m2`, as people."""

    def people(text: str) -> float:
        typed, per_m2 = re.subn(r"\s*/\s*m[2²]$", "", text)
        if per_m2 and not area_m2:
            raise UsageError("a limit per m2 needs `area_m2` or `ground`; for a group, `area_m2` on each camera")
        if (limit := number(typed) if per_m2 else amount(typed)) < 0:
            raise UsageError("a limit cannot be negative")
        return limit * (area_m2 if per_m2 and area_m2 else 1)

    return value(entries["limit"], people) if "limit" in entries else None


def _area(
    entries: Entries, region: Region, ground: tuple[Points, Points] | None, node: yaml.Node | None
) -> float | None:
    if "area_m2" in entries:
        if (area := value(entries["area_m2"], amount)) <= 0:
            raise mistake(entries["area_m2"], "an area is above zero")
        return area
    if not ground or not node:
        return None
    with blaming(node):
        return ground_area_m2(region, *ground)


def _ground(node: yaml.Node, size: Points | None) -> tuple[Points, Points]:
    entries = mapping(node, ("pixels", "metres"))
    if len(entries) < 2:
        raise mistake(node, "`ground` needs four points in `pixels` and the same four in `metres`")
    four = [sequence(entries[key], "four points, each [x, y]", range(4, 5)) for key in ("pixels", "metres")]
    in_frame, in_metres = _in_frame(entries["pixels"], size), np.array(list(map(_point, four[1])))
    for points in (in_frame, in_metres):
        outline = shapely.Polygon(points)
        if not outline.is_valid or len(shapely.get_coordinates(outline.convex_hull)) != 5:
            raise mistake(node, "give the four points in order around a convex shape, no three in a line")
    return in_frame, in_metres


def _polygon(node: yaml.Node, size: Points | None) -> shapely.Polygon:
    polygon = shapely.Polygon(_in_frame(node, size))
    if not polygon.is_valid or not polygon.intersection(FRAME).area:
        raise mistake(node, "the polygon crosses itself, or has no area in the frame")
    return polygon


def _in_frame(node: yaml.Node, size: Points | None) -> Points:
    if size is None:
        raise mistake(node, "points need the camera's `size: [width, height]`, of the frame that they were taken from")
    corners = sequence(node, "at least three points, as [[x, y], [x, y], ...]", range(3, 10_000))
    points: Points = np.array(list(map(_point, corners))) / size
    if points.min() < -OVERHANG or points.max() > 1 + OVERHANG:
        raise mistake(node, f"a point lies far outside the {size[0]:g} by {size[1]:g} frame; check `size`")
    if (points * size).max() <= 1 < size.min():
        raise mistake(node, "these points look like shares of the frame; give pixels, or `size: [1, 1]`")
    return points


def _point(node: yaml.Node) -> Points:
    return np.array([value(part, number) for part in sequence(node, "two numbers, as [640, 12.5]", range(2, 3))])
