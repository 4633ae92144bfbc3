"""Reads the counts that a person has typed, and finds their frames by the ends of their paths."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from cpnet.cameras.config import Cameras
from cpnet.errors import UsageError
from cpnet.files import Location, read_bytes
from cpnet.labels.tools.annotation import Annotation
from cpnet.labels.tools.csv_table import read_counts
from pipelines import storage
from pipelines.calibrate.places import Place
from pipelines.footage.kinds import Kind, kind_of
from pipelines.results.profiles import Check
from pipelines.results.settings import region_hash

MAX_BYTES, MAX_COUNTS, MAX_PEOPLE = 8 * 2**20, 10_000, 1_000_000
MOMENT = re.compile(r"(.*?)(?:#t=(\d+(?:\.\d+)?))?", re.DOTALL)
SHOWN = re.compile(r"([0-9a-f]{12})_([0-9a-f]{16})_([1-9][0-9]{0,4})")


class Known(NamedTuple):
    """A picture or a video that a count could be of."""

    source: str
    file: str
    camera: str | None


class Typed:
    """A CSV file of `image,count`."""

    def __init__(self, file: Location) -> None:
        url = storage.canonical(file)
        if not storage.filesystem(url).isfile(url):
            raise UsageError(f"the counts file {file} does not exist")
        if storage.filesystem(url).size(url) > MAX_BYTES:
            raise UsageError(f"{file} is over the limit of {MAX_BYTES // 2**20} MiB for a counts file")
        self._folder = _plain(posixpath.dirname(url))
        self._rows = list(read_counts(read_bytes(url), str(file)))
        if not self._rows:
            raise UsageError(f"{file} holds no counts; it needs a header `image,count`, and a row for each frame")
        if len(self._rows) > MAX_COUNTS:
            raise UsageError(f"{file} is over the limit of {MAX_COUNTS:,} counts")

    def checks(self, known: Iterable[Known], cameras: Cameras) -> dict[str | None, list[Check]]:
        """Find each row's frame among the `known`, and give the checks by camera."""
        today = datetime.now(cameras.display_timezone).date()
        by_name: dict[str, dict[str, Known]] = {posixpath.basename(_parts(row)[0]): {} for row in self._rows}
        for own in known:
            if (same_name := by_name.get(_plain(own.source.rpartition("/")[2]))) is not None:
                same_name.setdefault(own.source, own)
        found: dict[str | None, dict[str, Check]] = defaultdict(dict)
        for row in self._rows:
            path, offset_s = _parts(row)
            match = self._only_one(row, path, list(by_name[posixpath.basename(path)].values()))
            if (kind_of(match.source) is Kind.VIDEO) != (offset_s is not None):
                raise UsageError(f"{row.where}: name a picture, or a video's second as in clip.mp4#t=12")
            if (people := row.count or 0) > MAX_PEOPLE:
                raise UsageError(f"{row.where}: {people} is over the limit of {MAX_PEOPLE:,} people")
            check = Check(match.source, match.file, offset_s, people, today, region_hash(cameras, match.camera))
            check = _as_shown(check, row)
            if found[match.camera].setdefault(Place(*check[:3]).name, check).people != check.people:
                raise UsageError(f"{row.where}: {row.image} has another count in an earlier line; keep one")
        return {camera: list(checks.values()) for camera, checks in found.items()}

    def _only_one(self, row: Annotation, path: str, namesakes: list[Known]) -> Known:
        beside = posixpath.normpath(f"{self._folder}/{path}")
        matches = [own for own in namesakes if posixpath.normpath(_plain(own.source)) == beside]
        if not (matches := matches or list(_ending_in(path, namesakes))):
            hint = f"; if it is {namesakes[0].source}, give less of its path" if namesakes else ""
            raise UsageError(f"{row.where}: no picture or video of the sources or the results ends in {path}{hint}")
        if row.camera:
            other, wanted = matches[0].camera or "no camera", row.camera.casefold()
            if not (matches := [own for own in matches if (own.camera or "").casefold() == wanted]):
                raise UsageError(f"{row.where}: {path} is of {other}, not of {row.camera}")
        if len(matches) > 1:
            both = " or ".join(own.source for own in matches[:2])
            raise UsageError(f"{row.where}: {path} could be {both}; give more of its path")
        return matches[0]


def shown_code(region: str, frame_hash: str, max_side: int) -> str:
    """Describe what a person is shown, in one word that a spreadsheet leaves alone."""
    return f"{region}_{frame_hash}_{max_side}"


def _as_shown(check: Check, row: Annotation) -> Check:
    if not row.shown:
        return check
    if not (found := SHOWN.fullmatch(row.shown)):
        raise UsageError(f"{row.where}: its `shown` cell is not as the page saved it; save the counts again")
    if found[1] != check.region:
        raise UsageError(
            f"{row.where}: {row.image} was counted within another `roi` or `exclude` than its camera has now; "
            "run `cpnet check` again, or give the earlier cameras file"
        )
    return check._replace(frame_hash=found[2], max_side=int(found[3]))


def _parts(row: Annotation) -> tuple[str, float | None]:
    found = MOMENT.fullmatch(row.image)
    assert found
    return found[1].removeprefix("./"), float(found[2]) if found[2] else None


def _ending_in(path: str, known: Iterable[Known]) -> Iterator[Known]:
    return (own for own in known if f"/{_plain(own.source)}".endswith(f"/{path}"))


def _plain(text: str) -> str:
    """As the CSV reader spells names."""
    return unicodedata.normalize("NFKC", text)
