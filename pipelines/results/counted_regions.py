"""The region that each hash of settings stands for. A row's own hash does not say which setting was different."""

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


class CountedRegions:
    """The record that is kept beside a table."""

    def __init__(self, folder: Location) -> None:
        self._url = f"{results_folder(folder)}/{FILE}"
        try:
            self._regions: dict[str, str] = json.loads(storage.read_if_there(self._url) or "{}")
        except ValueError:
            raise UsageError(f"{self._url} is damaged; delete it") from None

    def add(self, counted: Iterable[tuple[str | None, str, str]]) -> None:
        """Store each (camera, settings, region). The camera is None for all that the cameras file does not list."""
        new = {digest(camera, without_zones(settings)): region for camera, settings, region in counted}
        if new.keys() - self._regions.keys():
            self._regions |= new
            storage.write(self._url, json.dumps(self._regions).encode())

    def of(self, camera: str | None, settings: str) -> str | None:
        """Return the hash of the region that such a row was counted in; None if it is older than the record."""
        listed, unlisted = (self._regions.get(digest(own, without_zones(settings))) for own in (camera, None))
        return listed or unlisted
