"""A file's camera and start time: from a template, else from its folder and from what the file itself says."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import filterfalse

from cpnet.cameras.config import Camera, Cameras
from cpnet.cameras.template import Reading, Template
from cpnet.media.times import DATE_IN_PATH, day_in_path, day_span
from cpnet.media.video import Known

# Folders that sort one camera's files, and so do not name it.
SORTING_FOLDER = re.compile(r"(?:[\d\W_]|(?<=\d)T(?=\d))*|dav|jpg", re.IGNORECASE)
# Folders that say what their files are, and name a camera only if no other does.
VAGUE_FOLDER = re.compile(
    r"(?:record(?:ing)?|video|clip|snap(?:shot)?|image|pic(?:ture)?|photo|still|frame|export|capture)s?|footage|mp4",
    re.IGNORECASE,
)
CLOCK_EVIDENCE = timedelta(minutes=10)


@dataclass(frozen=True)
class Start:
    """When a file begins, and how that is known."""

    utc: datetime | None = None
    time_source: str = "nothing"
    """`path`, `EXIF` or `container`."""
    recording: str | None = None
    """The time in the file, as written there, if it tells this recording from others that had its name."""
    ambiguous: bool = False
    zone_assumed: bool = False


@dataclass(frozen=True)
class Origin:
    """A file's camera and settings, and what its path says of its time."""

    camera: str | None
    feed: str | None
    """The same for files of one camera on one clock, which share a sampling grid."""
    settings: Camera
    reading: Reading | None
    """What the template read, if one fits."""
    guessed: bool
    """The camera is only a folder's name."""
    site: str | None = None
    """The folders above the camera's name, less dates and numbers. None where the cameras file gives the name."""

    @property
    def is_vague(self) -> bool:
        """Whether its camera is only a word such as `recordings`."""
        return self.guessed and bool(VAGUE_FOLDER.fullmatch(self.camera or ""))

    def named_starts(self) -> list[datetime]:
        """The starts that the path allows, in UTC."""
        return _instants(self.reading.start, self.zone) if self.reading and self.reading.start else []

    @property
    def zone(self) -> tzinfo:
        """The zone of the recorder's clock."""
        return self.settings.timezone or UTC

    @property
    def known(self) -> Known:
        """What the cameras file and the path say of a recording."""
        start, end = (self.reading.start, self.reading.end) if self.reading else (None, None)
        length = end - start if start and end else None
        return Known(self.settings.frame_rate, self.settings.pixel_aspect, length)

    def span(self) -> tuple[datetime, datetime | None] | None:
        """The earliest start and the latest end (if known) that the path allows."""
        if not (self.reading and (starts := self.named_starts())):
            return None
        if self.reading.end:
            # Names give whole seconds, and the last one is part of the recording.
            return min(starts), max(_instants(self.reading.end, self.zone)) + timedelta(seconds=1)
        return min(starts), max(starts) + self.settings.longest_file if self.settings.longest_file else None

    def start(self, stated: datetime | None, stated_by: str, modified_s: float, length: timedelta) -> Start:
        """Work out when the file begins.

        `stated` is the time inside the file. The path's time, where there is one, overrules it.
        """
        named = self.reading.start if self.reading else None
        if not (clock := named or stated):
            return Start()
        time_source = "path" if named else stated_by
        recording = stated.isoformat() if stated else None
        first, *others = _instants(clock, self.zone)
        if not others:
            assumed = not clock.tzinfo and not self.settings.timezone
            return Start(first, time_source, None if named else recording, zone_assumed=assumed)
        # The clocks changed, so this reading came twice or never. The file's other times may say which.
        evidence = [stated] if stated and stated.tzinfo else []
        evidence.append(datetime.fromtimestamp(modified_s, UTC) - length)
        fitting = [
            instant for hint in evidence for instant in (first, *others) if abs(instant - hint) <= CLOCK_EVIDENCE
        ]
        return Start(fitting[0] if fitting else first, time_source, recording, ambiguous=not fitting)


def find_origin(cameras: Cameras, path: str, root: str, archive_end: int | None = None) -> Origin:
    """Work out a file's camera from its path.

    Only folders below `root` can name a camera. For an archive's member, the archive is `path[:archive_end]`.
    """
    own_paths = [(name, camera) for name, camera in cameras.named.items() if camera.path is not cameras.default.path]
    name, settings, reading, above = None, cameras.default, None, None
    for owner, camera in [*own_paths, (None, cameras.default)]:
        if camera.path and (reading := _read(camera.path, path, archive_end)):
            name, settings, above = owner or reading.camera, camera, None if owner else reading.before_camera
            break
    guessed = not name
    if guessed:
        name, above = _folder_camera(cameras, path, root, archive_end)
    site = None if above is None else _site(above.rpartition("/")[0])
    if name and site is not None:
        name = next((own for own in cameras.longer_names.get(name, ()) if f"/{site}/{name}".endswith(f"/{own}")), name)
    # Two folders may hide two cameras, whatever their names; only a new date does not.
    identity = DATE_IN_PATH.sub("", path.rpartition("/")[0]) if guessed else name
    clock = settings.path.text if reading and settings.path else None
    settings = cameras.named.get(name or "", settings)
    feed = digest(identity, clock, str(settings.timezone)) if name else None
    return Origin(name, feed, settings, reading, guessed, site)


def sorting_part(path: str) -> str:
    """Keep of a path only what sorts a camera's files: dates, numbers and the file's name."""
    *folders, name = path.split("/")
    return "/".join([*filterfalse(_names_a_site, folders), name])


def _read(template: Template, path: str, archive_end: int | None) -> Reading | None:
    """An archive that is named after a day stands for that day's folder, or only holds it."""
    paths = [path]
    if archive_end and archive_end < len(path):
        folder, _, name = path[:archive_end].rpartition("/")
        if SORTING_FOLDER.fullmatch(stem := re.sub(r"(\.tar)?\.\w+$", "", name)):
            paths = [f"{folder}{path[archive_end:]}", f"{folder}/{stem}{path[archive_end:]}", path]
    return next(filter(None, map(template.read, paths)), None)


def _names_a_site(folder: str) -> bool:
    """A shop's number does, but no year, date or hour."""
    return not SORTING_FOLDER.fullmatch(folder) or bool(re.fullmatch(r"(?!19|20)\d{4,6}", folder))


@lru_cache(maxsize=4096)
def _site(folder: str) -> str:
    return "/".join(unicodedata.normalize("NFC", part) for part in folder.split("/") if _names_a_site(part))


def folder_span(cameras: Cameras, folder: str, root: str) -> tuple[datetime, datetime] | None:
    """Return the times that a dated folder's recordings can cover, on any camera's clock; None for other folders."""
    everyone = cameras.all_settings
    days = {day for path in {camera.path for camera in everyone} if path and (day := path.folder_day(folder))}
    below = folder.removeprefix(root)
    if not days and re.search(r"/\d{4}([-/_.]?)\d\d\1\d\d\Z", below) and (day := day_in_path(below)):
        days = {day}
    if not days:
        return None
    spans = [day_span(day, zone) for day in days for zone in {camera.timezone or UTC for camera in everyone}]
    overrun = max(camera.longest_file or timedelta() for camera in everyone)
    return min(start for start, _ in spans), max(end for _, end in spans) + overrun


def digest(*values: object) -> str:
    """Hash the values' reprs. Results store such hashes, so pass only built-in types."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def _folder_camera(cameras: Cameras, path: str, root: str, archive_end: int | None) -> tuple[str | None, str | None]:
    """The nearest folder that is listed as a camera, or is no date, number or archive; and the path up to it."""
    folder, vague = path.rpartition("/")[0], []
    while folder.startswith(f"{root}/"):
        parent, _, name = unicodedata.normalize("NFC", folder).rpartition("/")
        if name in cameras.named or (len(folder) != archive_end and not SORTING_FOLDER.fullmatch(name)):
            if name in cameras.named or not VAGUE_FOLDER.fullmatch(name):
                return name, f"{parent}/"
            vague.append((name, f"{parent}/"))
        folder = folder.rpartition("/")[0]
    return vague[0] if vague else (None, None)


def _instants(clock: datetime, zone: tzinfo) -> list[datetime]:
    """What a clock reading can mean, in UTC: two things around a change of daylight-saving time."""
    readings = [clock] if clock.tzinfo else [clock.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
    return list(dict.fromkeys(reading.astimezone(UTC) for reading in readings))
