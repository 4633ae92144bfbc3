"""The cameras file."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property, partial
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import yaml

from cpnet.cameras.nodes import Entries, check_size, hint, mapping, mistake, number, sequence, value
from cpnet.cameras.notify import Address
from cpnet.cameras.template import Template
from cpnet.cameras.view import VIEW_KEYS, View, parse_limit, parse_view
from cpnet.errors import UsageError, describe
from cpnet.media.times import parse_duration

SHORTEST_EVERY = timedelta(milliseconds=10)
DEFAULT_EVERY = timedelta(seconds=10)
ALERT_AFTER = timedelta(minutes=1)
STALE_AFTER = timedelta(hours=26)
DURATION_KEYS = ("alert_after", "stale_after", "keep_pictures")


@dataclass(frozen=True, eq=False)
class Camera:
    """Settings for one camera, or for all."""

    path: Template | None = None
    timezone: ZoneInfo | None = None
    """The zone of the recorder's clock."""
    longest_file: timedelta | None = None
    every: timedelta = DEFAULT_EVERY
    frame_rate: float | None = None
    pixel_aspect: float | None = None
    model: str | None = None
    view: View = field(default_factory=View)


@dataclass(frozen=True)
class Group:
    """Cameras whose counts are added up, with a limit in people on their total."""

    cameras: tuple[str, ...]
    limit: float | None


@dataclass(frozen=True)
class Cameras:
    """The parsed cameras file."""

    default: Camera = field(default_factory=Camera)
    named: dict[str, Camera] = field(default_factory=dict)
    display_timezone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    groups: dict[str, Group] = field(default_factory=dict)
    alert_after: timedelta = ALERT_AFTER
    """How long something must last to need attention."""
    stale_after: timedelta = STALE_AFTER
    """How old the newest frame may be."""
    keep_pictures: timedelta | None = None
    notify: tuple[Address, ...] = ()
    qualified: frozenset[str] = frozenset()
    """Names such as north/cam1, of unlisted cameras that share their own name with another."""

    @cached_property
    def longer_names(self) -> dict[str, list[str]]:
        """By their last part, the names that hold parent folders; the longest first."""
        found = defaultdict(list)
        for name in sorted({*self.named, *self.qualified}, key=len, reverse=True):
            if "/" in name:
                found[name.rpartition("/")[2]].append(name)
        return dict(found)

    def settings_of(self, name: str | None) -> Camera:
        """Return a camera's own settings, or else the default."""
        return self.named.get(name or "", self.default)

    @property
    def all_settings(self) -> list[Camera]:
        """The default settings, and each named camera's."""
        return [self.default, *self.named.values()]


def parse_every(text: str) -> timedelta:
    """Read a sampling interval, refusing one that is too short."""
    if (every := parse_duration(text)) < SHORTEST_EVERY:
        raise UsageError(f"the interval {text!r} is under the limit of 10ms")
    return every


def parse_zone(name: str) -> ZoneInfo:
    """Look up a time zone by its IANA name, in any letter case."""
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):  # Listing all zones takes a tenth of a second.
        if re.fullmatch("[A-Z][A-Za-z]+/[A-Z][A-Za-z_]+|UTC", name):
            return ZoneInfo(name)
    zones = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if name.strip().lower() not in zones:
        raise UsageError(f"{name!r} is not a time zone such as UTC or Europe/Berlin{hint(name, zones.values())}")
    return ZoneInfo(zones[name.strip().lower()])


def _ratio(least: float, most: float, text: str) -> float:
    above, *below = map(number, re.split("[:/]", text, maxsplit=1))
    if 0 in below or not least <= (ratio := above / math.prod(below)) <= most:
        raise UsageError(f"{text} is not between {least:g} and {most:g}")
    return ratio


CAMERA_KEYS: dict[str, Callable[[str], Any]] = {
    "path": Template,
    "timezone": parse_zone,
    "longest_file": parse_duration,
    "every": parse_every,
    "frame_rate": partial(_ratio, 0.01, 1000),
    "pixel_aspect": partial(_ratio, 0.25, 4),
}


def parse_cameras(content: bytes, file_name: str, every: timedelta | None = None) -> Cameras:
    """Parse a cameras file.

    `every`, from the command line, replaces the file's general interval but not a camera's own.
    """
    try:
        root = yaml.compose(content, yaml.CBaseLoader)
        if root is None:
            raise UsageError("line 1: the file is empty")
        check_size(root)
        return _cameras(root, every)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "indent with spaces, and put a path or a URL in 'single quotes'"
        raise UsageError(f"{file_name}, line {line}: {error.problem}; {advice}") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{file_name} is not UTF-8 text: {describe(error)}") from None
    except UsageError as error:
        raise UsageError(f"{file_name}, {error}") from None


def _cameras(root: yaml.Node, every: timedelta | None) -> Cameras:
    entries = mapping(root, [*CAMERA_KEYS, *DURATION_KEYS, "display_timezone", "notify", "cameras", "groups"])
    default = _camera(Camera(), entries)
    default = replace(default, every=every or default.every)
    named = {}
    for name, node in mapping(entries.get("cameras")).items():
        own = mapping(node, [*CAMERA_KEYS, "model", *VIEW_KEYS])
        model = value(own["model"], str) if "model" in own else None
        named[name] = replace(_camera(default, own), model=model, view=parse_view(own))
    groups = {name: _group(node, named) for name, node in mapping(entries.get("groups")).items()}
    shown, listed = entries.get("display_timezone"), entries.get("notify")
    zone = value(shown, parse_zone) if shown else default.timezone or ZoneInfo("UTC")
    durations: dict[str, Any] = {
        key: value(entries[key], _with_unit if key == "keep_pictures" else parse_duration)
        for key in DURATION_KEYS
        if key in entries
    }
    addresses = (
        [] if not listed else [listed] if isinstance(listed, yaml.ScalarNode) else sequence(listed, "a list of URLs")
    )
    return Cameras(default, named, zone, groups, notify=tuple(value(own, Address) for own in addresses), **durations)


def _with_unit(text: str) -> timedelta:
    """A bare 30 would be seconds, and delete every picture."""
    if not text.strip()[-1:].isalpha():
        raise UsageError(f"give {text} a unit, as in 30d")
    return parse_duration(text)


def _camera(inherited: Camera, entries: Entries) -> Camera:
    camera = replace(inherited, **{key: value(entries[key], CAMERA_KEYS[key]) for key in CAMERA_KEYS.keys() & entries})
    if camera.path and camera.path.has_time and not camera.timezone:
        raise mistake(entries["path"], "a path with a time needs `timezone`, the zone of the recorder's clock")
    return camera


def _group(node: yaml.Node, named: dict[str, Camera]) -> Group:
    entries = mapping(node, ("cameras", "limit"))
    members: list[str] = []
    for member in sequence(entries.get("cameras", node), "`cameras: [name, name, ...]`"):
        if (name := value(member, str)) not in named:
            raise mistake(member, f"{name!r} is not listed under `cameras`{hint(name, named)}")
        if name in members:
            raise mistake(member, f"{name!r} is in the group twice")
        members.append(name)
    areas = [named[name].view.area_m2 or 0 for name in members]
    return Group(tuple(members), parse_limit(entries, sum(areas) if all(areas) else None))
