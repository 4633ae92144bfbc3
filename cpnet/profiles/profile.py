"""A camera's profile for one model, and its file."""

import hashlib
import json
from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property

import numpy as np
import safetensors.numpy

from cpnet.errors import UsageError
from cpnet.profiles.correction import Correction, Curve
from cpnet.profiles.fixtures import Fixtures
from cpnet.profiles.glimpse import Light
from cpnet.profiles.landmarks import Landmarks

FORMAT_VERSION = 1
NEVER_CHECKED = "never checked"
MOVED = "moved"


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

    @cached_property
    def name(self) -> str:
        """A hash of all that decides a count."""
        return _hash(safetensors.numpy.save(self.arrays()) + json.dumps(self.facts()).encode())

    def arrays(self) -> dict[str, np.ndarray]:
        """Return its large parts, for the file."""
        edges = self.landmarks.edges.view(np.float32)
        return {"edges": edges, "empty": self.fixtures.empty, "people": self.fixtures.people}

    def facts(self) -> list[object]:
        """Return its small parts, for the file."""
        own = [self.scale, self.most_people, self.most_changed, self.is_granular]
        return [self.landmarks.usual, asdict(self.light), *own]


@dataclass(frozen=True)
class Profile:
    """What has been learnt about one camera, as one model sees it."""

    camera: str | None
    settings: str
    """A hash of the region and the size cap, under which alone it holds."""
    sight: Sight | None
    correction: Correction | None = None

    @property
    def sight_name(self) -> str:
        """The part of its name that changes when frames would have to be counted again."""
        return self.sight.name if self.sight else ""

    @cached_property
    def name(self) -> str:
        """What rows call it."""
        return profile_name(self.sight_name, self.correction)

    @property
    def standing(self) -> str:
        """How far its counts can be trusted, for a person."""
        return str(self.correction or NEVER_CHECKED)

    def encode(self) -> bytes:
        """Return the content of its file."""
        facts = {"format": FORMAT_VERSION, "camera": self.camera, "settings": self.settings}
        parts = {"sight": self.sight and self.sight.facts(), "correction": self.correction and asdict(self.correction)}
        text = json.dumps(facts | parts, default=date.isoformat).encode()
        arrays = self.sight.arrays() if self.sight else {}
        return safetensors.numpy.save(arrays | {"facts": np.frombuffer(text, np.uint8)})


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
        usual, light, *own = facts["sight"]
        landmarks = Landmarks(arrays["edges"].view(np.complex64), usual)
        sight = Sight(landmarks, Fixtures(arrays["empty"], arrays["people"]), Light(**light), *own)
    if stored := facts["correction"]:
        curve = Curve(tuple(stored["curve"]["raw"]), tuple(stored["curve"]["corrected"]))
        correction = Correction(**stored | {"curve": curve, "checked_on": date.fromisoformat(stored["checked_on"])})
    return Profile(facts["camera"], facts["settings"], sight, correction)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
