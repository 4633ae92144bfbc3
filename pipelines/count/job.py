"""What a count was asked to do."""

from dataclasses import dataclass, field
from functools import cached_property

from cpnet.cameras.config import Camera, Cameras
from cpnet.cameras.origin import digest
from cpnet.images import DEFAULT_MAX_SIDE
from cpnet.times import Window
from pipelines.count.kinds import Kind, kind_of


@dataclass(frozen=True)
class Model:
    name: str = ""
    """The resolved name, which rows record."""
    max_side: int = DEFAULT_MAX_SIDE


@dataclass(frozen=True)
class Extras:
    """What to keep beside the counts."""

    density: bool = False
    points: bool = False
    peaks: bool = False
    heatmaps: str | None = None


@dataclass(frozen=True)
class Job:
    sources: tuple[str, ...]
    models: dict[str | None, Model] = field(default_factory=lambda: {None: Model()})
    """By the reference that a camera gives; the run's own is under None."""
    cameras: Cameras = field(default_factory=Cameras)
    window: Window = field(default_factory=Window)
    out: str | None = None
    exact: bool = False
    extras: Extras = field(default_factory=Extras)
    settle_s: float = 0.0
    recount: bool = False
    decode_timeout_s: float = 60.0

    @property
    def model(self) -> Model:
        return self.models[None]

    def model_of(self, camera: Camera) -> Model:
        return self.models.get(camera.model, self.model)

    def settings_hash(self, camera: Camera, url: str) -> str:
        """Changes with anything but the model that would change this file's rows."""
        kind = kind_of(url)
        if kind is Kind.ARCHIVE:  # It may hold any camera's files.
            return self._everyones_hash
        return self._hashes[camera, kind is Kind.STILL]

    @cached_property
    def _everyones_hash(self) -> str:
        own = [
            (name, self._hashes[c, False], c.model and self.model_of(c).name) for name, c in self.cameras.named.items()
        ]
        return digest(self._hashes[self.cameras.default, False], sorted(own, key=str))

    @cached_property
    def _hashes(self) -> dict[tuple[Camera, bool], str]:
        return {
            (camera, still): digest(
                camera.path and camera.path.text,
                str(camera.timezone),
                None if still else camera.every.total_seconds(),
                camera.view.counted and camera.view.counted.wkt,
                [(zone.name, zone.region.wkt, zone.area_m2) for zone in camera.view.zones],
                (self.model_of(camera).max_side, self.exact, self.extras.density, self.extras.points),
            )
            for camera in (self.cameras.default, *self.cameras.named.values())
            for still in (False, True)
        }
