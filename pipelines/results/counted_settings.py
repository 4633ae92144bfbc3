"""The region and the size cap that each hash of settings stands for. A row's own hash does not tell them."""

import json
from collections.abc import Iterable

from cpnet.cameras.origin import digest
from cpnet.errors import UsageError
from cpnet.files import Location
from pipelines import storage
from pipelines.results.profiles import CHECKS_FOLDER
from pipelines.results.settings import without_zones
from pipelines.results.table import results_folder

FILE = f"{CHECKS_FOLDER}/_regions.json"
MAX_SIDE = " max_side"


class CountedSettings:
    """The record that is kept beside a table."""

    def __init__(self, folder: Location) -> None:
        self._url = f"{results_folder(folder)}/{FILE}"
        try:
            self._known: dict[str, str] = json.loads(storage.read_if_there(self._url) or "{}")
        except ValueError:
            raise UsageError(f"{self._url} is damaged; delete it") from None

    def add(self, counted: Iterable[tuple[str | None, str, str, int]]) -> None:
        """Store each (camera, settings, region, cap). The camera is None for all that the cameras file lacks."""
        new: dict[str, str] = {}
        for camera, settings, region, max_side in counted:
            new |= {_key(camera, settings): region, _key(camera, settings) + MAX_SIDE: str(max_side)}
        if new.keys() - self._known.keys():
            self._known |= new
            storage.write(self._url, json.dumps(self._known).encode())

    def region_of(self, camera: str | None, settings: str) -> str | None:
        """Return the hash of the region that such a row was counted in; None if it is older than the record."""
        return self._find(camera, settings)

    def max_side_of(self, camera: str | None, settings: str) -> int | None:
        """Return the same of the size cap."""
        return int(found) if (found := self._find(camera, settings, MAX_SIDE)) else None

    def _find(self, camera: str | None, settings: str, suffix: str = "") -> str | None:
        listed, unlisted = (self._known.get(_key(own, settings) + suffix) for own in (camera, None))
        return listed or unlisted


def _key(camera: str | None, settings: str) -> str:
    return digest(camera, without_zones(settings))
