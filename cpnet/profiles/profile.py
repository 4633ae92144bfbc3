"""A camera's profile for one model, and its file."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from cpnet import LARGE_MODEL
from cpnet.errors import UsageError
from cpnet.profiles.correction import Correction, Curve
from cpnet.profiles.fixtures import Fixtures
from cpnet.profiles.glimpse import Light
from cpnet.profiles.landmarks import Landmarks

FORMAT_VERSION = 3
NEVER_CHECKED = "never checked"
MOVED = "moved"
DISPUTED_ABOVE = 0.3
SIZE_SLACK = 0.15
_PLAIN = ("disagreement", "side_px", "former_standings", "only_watches")


@dataclass(frozen=True)
class Sight:
    """How a camera's frames are counted, before any correction."""

    landmarks: Landmarks
    fixtures: Fixtures
    light: Light
    """The usual one, of the frames that show the landmarks."""
    scale: float
    """By which frames are resized, beyond what the model does itself."""
    most_people: float
    most_changed: float
    """A frame well beyond either of these is unlike those that the scale was chosen on."""
    is_granular: bool
    """The view itself is, so that is no sign of a distant crowd."""
    gain: Curve | None = None
    """What brings its counts to the teacher's."""
    most_grain: float | None = None
    """A frame that changes with more may hold a crowd that is too distant for a scale below 1."""

    def gained(self, count: float) -> float:
        """Apply the gain, if it has one."""
        return float(self.gain(np.array([count]))[0]) if self.gain else count

    @cached_property
    def name(self) -> str:
        """A hash of all that decides a count."""
        return _hash(safetensors.numpy.save(self.arrays()) + json.dumps(self.facts()).encode())

    def arrays(self) -> dict[str, np.ndarray]:
        """Return its large parts, for the file."""
        edges = self.landmarks.edges.view(np.float32)
        grain = {} if self.most_grain is None else {"grain": np.array(self.most_grain)}
        return {"edges": edges, "empty": self.fixtures.empty, "people": self.fixtures.people, **grain}

    def facts(self) -> list[object]:
        """Return its small parts, for the file."""
        own = [self.scale, self.most_people, self.most_changed, self.is_granular]
        return [self.landmarks.usual, asdict(self.light), *own, *([asdict(self.gain)] if self.gain else [])]


@dataclass(frozen=True)
class Profile:
    """What has been learnt about one camera, as one model sees it."""

    camera: str | None
    settings: str
    """A hash of the region and the size cap, under which alone it holds."""
    sight: Sight | None
    correction: Correction | None = None
    disagreement: float | None = None
    """Its error on a few frames, if the teacher is right."""
    side_px: int | None = None
    """The long side of the frames that its scale, gain and correction hold for."""
    former_standings: dict[str, str] = field(default_factory=dict)
    """By their profile's name, how far stored rows can be trusted that were counted in another way and corrected."""
    only_watches: bool = False
    """Its sight is there to notice a move, and its correction was fitted to counts without one."""

    def suits(self, width: int, height: int) -> bool:
        """Tell whether frames of this size are like those that it was learnt on."""
        return has_side(self.side_px, width, height)

    @property
    def sight_name(self) -> str:
        """The part of its name that changes when frames would have to be counted again."""
        return self.sight.name if self.sight and not self.only_watches else ""

    @cached_property
    def name(self) -> str:
        """What rows call it."""
        return profile_name(self.sight_name, self.correction)

    @property
    def standing(self) -> str:
        """How far its counts can be trusted, for a person."""
        return str(self.correction) if self.correction else self.unchecked_standing

    @property
    def unchecked_standing(self) -> str:
        """The same, of counts that have no correction."""
        return NEVER_CHECKED + (f", and {self.disagreement:.0%} off {LARGE_MODEL}'s counts" if self.is_disputed else "")

    @property
    def is_disputed(self) -> bool:
        """Whether the teacher counts the camera very differently."""
        return (self.disagreement or 0) > DISPUTED_ABOVE

    def encode(self) -> bytes:
        """Return the content of its file."""
        facts = {"format": FORMAT_VERSION, "camera": self.camera, "settings": self.settings}
        parts = {"sight": self.sight and self.sight.facts(), "correction": self.correction and asdict(self.correction)}
        text = json.dumps(facts | parts | {key: getattr(self, key) for key in _PLAIN}, default=date.isoformat).encode()
        arrays = self.sight.arrays() if self.sight else {}
        return safetensors.numpy.save(arrays | {"facts": np.frombuffer(text, np.uint8)})


def has_side(side_px: int | None, width: int, height: int) -> bool:
    """Tell whether a frame's long side is about this, if that is known."""
    return not side_px or abs(max(width, height) / side_px - 1) <= SIZE_SLACK


def sight_in(name: str | None) -> str:
    """Take the sight's name from a row's profile."""
    return (name or "").partition("+")[0]


def profile_name(sight_name: str, correction: Correction | None) -> str:
    """Join the sight's name and the correction's."""
    return f"{sight_name}+{_hash(repr((correction.curve, correction.spread)).encode())}" if correction else sight_name


def parse_profile(content: bytes, where: str) -> Profile:
    """Read what `Profile.encode` gave."""
    try:
        arrays = safetensors.numpy.load(content)
        facts = json.loads(arrays["facts"].tobytes())
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise UsageError(f"the profile {where} is damaged; delete it, and calibrate that camera again") from None
    if facts["format"] > FORMAT_VERSION:
        raise UsageError(f"the profile {where} was written by a newer cpnet; upgrade cpnet")
    sight = correction = None
    if facts["sight"]:
        usual, light, scale, most_people, most_changed, is_granular, *gain = facts["sight"]
        view = (Landmarks(arrays["edges"].view(np.complex64), usual), Fixtures(arrays["empty"], arrays["people"]))
        limits = (most_people, most_changed, is_granular)
        grain = float(arrays["grain"]) if "grain" in arrays else None
        sight = Sight(*view, Light(**light), scale, *limits, _curve(*gain) if gain else None, grain)
    if stored := facts["correction"]:
        checked_on = date.fromisoformat(stored["checked_on"])
        correction = Correction(**stored | {"curve": _curve(stored["curve"]), "checked_on": checked_on})
    return Profile(
        facts["camera"], facts["settings"], sight, correction, **{key: facts[key] for key in _PLAIN if key in facts}
    )


def _curve(stored: dict[str, Any]) -> Curve:
    return Curve(tuple(stored["raw"]), tuple(stored["corrected"]))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
