"""What a count was asked to do."""

from dataclasses import dataclass, field
from functools import cached_property

from cpnet.cameras.config import Camera, Cameras
from cpnet.cameras.origin import digest
from cpnet.times import Window
from pipelines.count.kinds import Kind, kind_of


@dataclass(frozen=True)
class Job:
    sources: tuple[str, ...]
    model: str
    """The resolved name, which rows record."""
    max_side: int
    exact: bool = False
    out: str | None = None
    cameras: Cameras = field(default_factory=Cameras)
    window: Window = field(default_factory=Window)
    settle_s: float = 0.0
    recount: bool = False
    decode_timeout_s: float = 60.0

    def settings_hash(self, camera: Camera, url: str) -> str:
        """Changes with anything but the model that would change this file's rows."""
        return self._hashes[camera, kind_of(url) is Kind.STILL]

    @cached_property
    def _hashes(self) -> dict[tuple[Camera, bool], str]:
        return {
            (camera, still): digest(
                camera.path and camera.path.text,
                str(camera.timezone),
                None if still else camera.every.total_seconds(),
                self.max_side,
                self.exact,
            )
            for camera in (self.cameras.default, *self.cameras.named.values())
            for still in (False, True)
        }
