"""What a count was asked to do, by subject: the footage, the output, the model and the execution."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache, cached_property
from typing import Literal, NamedTuple, Self

from cpnet import DEFAULT_MODEL
from cpnet.cameras.config import Camera, Cameras
from cpnet.cameras.origin import Origin, digest
from cpnet.errors import UsageError
from cpnet.files import Location
from cpnet.media.pictures import DEFAULT_MAX_SIDE
from cpnet.media.times import Window, parse_duration
from cpnet.profiles.profile import Profile
from cpnet.weights import Weights
from pipelines import storage
from pipelines.footage.cameras_file import read_cameras
from pipelines.footage.kinds import Kind, kind_of
from pipelines.models import registry
from pipelines.results.profiles import read_profiles
from pipelines.results.settings import joined, outline, region_hash, zones_hash


class Extras(NamedTuple):
    """What rows hold beside their counts."""

    density: bool
    points: bool


ALL_EXTRAS = [Extras(density, points) for density in (False, True) for points in (False, True)]


@dataclass(frozen=True)
class Footage:
    """Which files to count, and the cameras that recorded them."""

    sources: tuple[str, ...]
    cameras: Cameras = field(default_factory=Cameras)
    window: Window = field(default_factory=Window)
    settle_s: float = 0.0
    cameras_file: Location | None = None
    every: str | None = None
    """As it was typed, if it was. `cameras` has it already."""

    @classmethod
    def select(
        cls,
        *sources: Location,
        cameras: Location | None = None,
        every: str | None = None,
        since: str | None = None,
        until: str | None = None,
        settle: str = "0s",
    ) -> Self:
        """Choose footage, with the values that the options of `cpnet count` take. It reads the cameras file."""
        if not sources:
            raise UsageError("name at least one source")
        known = read_cameras(cameras, every)
        window = Window.parse(since, until, known.display_timezone)
        settle_s = parse_duration(settle).total_seconds()
        return cls(tuple(map(os.fsdecode, sources)), known, window, settle_s, cameras, every)


@dataclass
class Output:
    """Where the rows go, what is kept beside them, and whether outdated ones are replaced."""

    folder: Location | None = None
    _: KW_ONLY
    recount: bool = False
    points: bool = False
    keep_density: bool = False
    keep_peaks: bool = False
    heatmaps: Location | None = None
    blur: bool = True
    """Whether heads are blurred in heatmaps and kept pictures."""
    calibrate: bool = True
    """Whether cameras' profiles are learnt, kept in the folder and applied."""

    def __post_init__(self) -> None:
        if self.folder == "" or (self.folder is None and (self.keep_density or self.keep_peaks)):
            raise UsageError("give the folder for the results as --out DIR")
        self.heatmaps = None if self.heatmaps is None else storage.canonical(self.heatmaps)

    @property
    def extras(self) -> Extras:
        """What was asked to be stored in each row."""
        return Extras(self.keep_density, self.points)


@dataclass(frozen=True)
class Model:
    """Which model counts the cameras that name none of their own, and how all models are run."""

    reference: Location = DEFAULT_MODEL
    _: KW_ONLY
    exact: bool = False
    max_side: int | None = None


@dataclass(frozen=True, kw_only=True)
class Execution:
    """How the work is run. None of it changes a count."""

    engine: Literal["auto", "local", "ray"] = "auto"
    commit_every_s: float = 30.0
    decode_timeout_s: float = 60.0
    nightly: bool = False
    """Unattended: the results must be visible to the whole cluster, and MLflow records even an idle run."""

    def __post_init__(self) -> None:
        if self.engine not in ("auto", "local", "ray"):
            raise UsageError(f"unknown engine {self.engine!r}; choose from auto, local, ray")
        if self.decode_timeout_s < 1:
            raise UsageError("--decode-timeout must be at least 1s")


@dataclass(frozen=True)
class ResolvedModel:
    """A model as rows record it: by a name that changes whenever its weights do."""

    name: str = ""
    max_side: int = DEFAULT_MAX_SIDE
    exact: bool = False


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know of a count, but for the weights."""

    footage: Footage
    output: Output = field(default_factory=Output)
    execution: Execution = field(default_factory=Execution)
    models: dict[str | None, ResolvedModel] = field(default_factory=lambda: {None: ResolvedModel()})
    """By the reference that a camera gives; the run's own is under None."""
    profiles: dict[str | None, Profile] = field(default_factory=dict)
    """By camera."""

    def with_model(self, model: Model) -> tuple[Self, dict[str, Weights]]:
        """Resolve the run's model and the cameras' own, once each. The weights come by their names."""
        if model.max_side is not None and model.max_side < 1:
            raise UsageError(f"max_side must be a positive number of pixels, not {model.max_side}")
        resolve, references = cache(registry.resolve), {camera.model for camera in self.footage.cameras.all_settings}
        found = {own: resolve(own or os.fspath(model.reference)) for own in references}
        found = {own: replace(w, max_side=model.max_side or w.max_side) for own, w in found.items()}
        models = {own: ResolvedModel(w.name, w.max_side, model.exact) for own, w in found.items()}
        return replace(self, models=models), {weights.name: weights for weights in found.values()}

    @property
    def model(self) -> ResolvedModel:
        """The run's own model."""
        return self.models[None]

    def model_of(self, camera: Camera) -> ResolvedModel:
        """Return the model that counts this camera."""
        return self.models.get(camera.model, self.model)

    def model_named(self, camera: str | None) -> ResolvedModel:
        """Return the model that counts the camera of this name."""
        return self.model_of(self.footage.cameras.settings_of(camera))

    def profile_settings(self, camera: str | None) -> str:
        """Hash what a camera's profile was learnt under, besides the model."""
        return digest(region_hash(self.footage.cameras, camera), self.model_named(camera).max_side)

    def with_profiles(self) -> Self:
        """The same job, with the stored profiles that hold for its models and settings."""
        if not (folder := self.output.folder) or not self.output.calibrate:
            return self
        profiles = {
            profile.camera: profile
            for model in {model.name for model in self.models.values()}
            for profile in read_profiles(folder, model)
            if self.model_named(profile.camera).name == model
            and profile.settings == self.profile_settings(profile.camera)
        }
        return replace(self, profiles=profiles)

    def with_qualified(self, names: Collection[str]) -> Self:
        """The same job, knowing these cameras by their longer names."""
        cameras = replace(self.footage.cameras, qualified=frozenset(names))
        return replace(self, footage=replace(self.footage, cameras=cameras))

    def settings_hash(self, camera: Camera, url: str) -> str:
        """Hash everything but the model that would change this file's rows."""
        return self.own_hashes[camera, kind_of(url)]

    def is_current(self, settings: str, origin: Origin, url: str) -> bool:
        """Tell whether the rows of that file have the settings that it would be counted with now."""
        return self.renamed_hashes.get(settings, settings) == self.settings_hash(origin.settings, url)

    def hashes(self, extras: Extras) -> dict[tuple[Camera, Kind | None], str]:
        """Hash the settings for each camera and kind of file, if these extras are stored."""
        cameras = self.footage.cameras

        def others(camera: Camera, still: bool) -> str:
            video = None if still else (camera.frame_rate, camera.pixel_aspect)
            return digest(self._clock(camera, still), video, outline(camera.view.counted), self._run(camera, extras))

        own = self._by_kind(others)
        everyones = zones_hash(cameras, None)
        zones = {camera: zones_hash(cameras, camera) for camera in cameras.all_settings}
        return {key: joined(own[key], everyones if key[1] is Kind.ARCHIVE else zones[key[0]]) for key in own}

    @cached_property
    def renamed_hashes(self) -> dict[str, str]:
        """The present hashes, by those that results format 1 has for the same settings."""
        renamed = {}
        for extras in ALL_EXTRAS:

            def former(camera: Camera, still: bool, extras: Extras = extras) -> str:
                zones = [(zone.name, zone.region.wkt, zone.area_m2) for zone in camera.view.zones]
                counted = camera.view.counted and camera.view.counted.wkt
                return digest(*self._clock(camera, still), counted, zones, self._run(camera, extras))

            present = self.hashes(extras)
            for (camera, kind), old in self._by_kind(former).items():
                if kind is Kind.STILL or not (camera.frame_rate or camera.pixel_aspect):
                    renamed[old] = present[camera, kind]
        return renamed

    @cached_property
    def known_hashes(self) -> set[str]:
        """Every hash that this job's settings can give, for any camera and extras."""
        return set(self.renamed_hashes).union(*self.hashes_by_camera.values())

    @cached_property
    def hashes_by_camera(self) -> dict[Camera, set[str]]:
        """The same for each camera, but for those of results format 1."""
        known = defaultdict(set)
        for extras in ALL_EXTRAS:
            for (camera, _), own in self.hashes(extras).items():
                known[camera].add(own)
        return known

    def counted_settings(self) -> Iterator[tuple[str | None, str, str, int]]:
        """Yield each listed camera, and None for the others, with each of its hashes, its region's and its cap."""
        for name in (None, *(cameras := self.footage.cameras).named):
            view = region_hash(cameras, name), self.model_named(name).max_side
            yield from ((name, own, *view) for own in self.hashes_by_camera[cameras.settings_of(name)])

    @cached_property
    def own_hashes(self) -> dict[tuple[Camera, Kind | None], str]:
        """The hashes with the extras that were asked for."""
        return self.hashes(self.output.extras)

    def _by_kind(self, hashed: Callable[[Camera, bool], str]) -> dict[tuple[Camera, Kind | None], str]:
        cameras = self.footage.cameras
        video = {camera: hashed(camera, False) for camera in cameras.all_settings}
        named = [(name, video[c], c.model and self.model_of(c).name) for name, c in cameras.named.items()]
        # An archive may hold any camera's files.
        archive = digest(video[cameras.default], sorted(named, key=str))
        by_kind: dict[Camera, dict[Kind | None, str]] = {
            camera: {Kind.ARCHIVE: archive, Kind.STILL: hashed(camera, True)} for camera in video
        }
        return {(camera, kind): by_kind[camera].get(kind, video[camera]) for camera in video for kind in (*Kind, None)}

    def _clock(self, camera: Camera, still: bool) -> tuple[object, ...]:
        return camera.path and camera.path.text, str(camera.timezone), None if still else camera.every.total_seconds()

    def _run(self, camera: Camera, extras: Extras) -> tuple[object, ...]:
        return self.model_of(camera).max_side, bool(self.model.exact), *map(bool, extras)
