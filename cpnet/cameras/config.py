"""The cameras file."""

import difflib
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import yaml

from cpnet.cameras.template import Template
from cpnet.errors import UsageError, describe
from cpnet.times import parse_duration

SHORTEST_EVERY = timedelta(milliseconds=10)
DEFAULT_EVERY = timedelta(seconds=10)


@dataclass(frozen=True)
class Camera:
    """Settings for one camera, or for all."""

    path: Template | None = None
    timezone: ZoneInfo | None = None
    """The zone of the recorder's clock."""
    longest_file: timedelta | None = None
    every: timedelta = DEFAULT_EVERY


@dataclass(frozen=True)
class Cameras:
    default: Camera = field(default_factory=Camera)
    named: dict[str, Camera] = field(default_factory=dict)
    display_timezone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))


def parse_every(text: str) -> timedelta:
    if (every := parse_duration(text)) < SHORTEST_EVERY:
        raise UsageError(f"the interval {text!r} is under the limit of 10ms")
    return every


def parse_zone(name: str) -> ZoneInfo:
    zones = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if name.strip().lower() not in zones:
        raise UsageError(f"{name!r} is not a time zone such as UTC or Europe/Berlin{_hint(name, zones.values())}")
    return ZoneInfo(zones[name.strip().lower()])


CAMERA_KEYS: dict[str, Callable[[str], Any]] = {
    "path": Template,
    "timezone": parse_zone,
    "longest_file": parse_duration,
    "every": parse_every,
}


def parse_cameras(content: bytes, file_name: str, every: timedelta | None = None) -> Cameras:
    """`every`, from the command line, replaces the file's general interval but not a camera's own."""
    try:
        # Nodes keep their line numbers, and their text as typed: a camera called 01 or No stays that.
        root = yaml.compose(content, yaml.BaseLoader)
        if root is None:
            raise UsageError("line 1: the file is empty")
        return _cameras(root, every)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "indent with spaces, and put a path in 'single quotes'"
        raise UsageError(f"{file_name}, line {line}: {error.problem}; {advice}") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{file_name} is not UTF-8 text: {describe(error)}") from None
    except UsageError as error:
        raise UsageError(f"{file_name}, {error}") from None


def _cameras(root: yaml.Node, every: timedelta | None) -> Cameras:
    entries = _mapping(root, [*CAMERA_KEYS, "display_timezone", "cameras"])
    default = _camera(Camera(), entries)
    default = replace(default, every=every or default.every)
    named = {}
    for name, node in _mapping(entries["cameras"]).items() if "cameras" in entries else ():
        own = _mapping(node, CAMERA_KEYS)
        named[name] = _camera(default, own)
    shown = entries.get("display_timezone")
    return Cameras(default, named, _value(shown, parse_zone) if shown else default.timezone or ZoneInfo("UTC"))


def _camera(inherited: Camera, entries: dict[str, yaml.Node]) -> Camera:
    camera = replace(inherited, **{key: _value(entries[key], CAMERA_KEYS[key]) for key in CAMERA_KEYS.keys() & entries})
    if camera.path and camera.path.has_time and not camera.timezone:
        raise _at(entries["path"], "a path with a time needs `timezone`, the zone of the recorder's clock")
    return camera


def _mapping(node: yaml.Node, known: Collection[str] | None = None) -> dict[str, yaml.Node]:
    if isinstance(node, yaml.ScalarNode) and not node.value:
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise _at(node, "expected lines of the form `key: value`")
    entries = {}
    for key_node, value in node.value:
        key = unicodedata.normalize("NFC", _value(key_node, str))
        if known is not None and key not in known:
            raise _at(key_node, f"unknown key {key!r}{_hint(key, known) or '; the keys are ' + ', '.join(known)}")
        if key in entries:
            raise _at(key_node, f"{key!r} is given twice")
        entries[key] = value
    return entries


def _value(node: yaml.Node, parse: Callable[[str], Any]) -> Any:
    if not isinstance(node, yaml.ScalarNode) or not node.value:
        raise _at(node, "expected one value; put a path in 'single quotes'")
    if set("“”‘’") & {node.value[0], node.value[-1]}:  # noqa: RUF001
        raise _at(node, f"{node.value} has typographic quotes; type plain ones")
    try:
        return parse(node.value)
    except UsageError as error:
        raise _at(node, str(error)) from None


def _at(node: yaml.Node, message: str) -> UsageError:
    return UsageError(f"line {node.start_mark.line + 1}: {message}")


def _hint(typed: str, choices: Collection[str]) -> str:
    close = difflib.get_close_matches(typed, list(choices), n=1)
    return f"; did you mean {close[0]}?" if close else ""
