"""The shapes that zones have had. A row tells its zone's area, but not whether another shape or a mistake gave it."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress

from cpnet.cameras.config import Cameras
from cpnet.cameras.origin import digest
from cpnet.errors import UsageError
from cpnet.files import Location
from cpnet.maps.zone_counts import Zone
from pipelines import storage
from pipelines.footage.cameras_file import read_cameras
from pipelines.results.settings import outline
from pipelines.results.table import results_folder

LAST, EARLIER = "last-used-cameras.yaml", "earlier-cameras"
SAME_AREA = 1e-5
type Shape = tuple[str, str, float, str]
"""A camera, its zone, the zone's area, and a hash of its outline."""


class ZoneShapes:
    """Those of the last cameras file that was kept with some results, and of all before it."""

    def __init__(self, folder: Location) -> None:
        self._url = f"{results_folder(folder)}/{EARLIER}/zones.json"
        self._stored: set[Shape] = set(map(tuple, json.loads(storage.read_if_there(self._url) or "[]")))
        self._shapes = set(self._stored)
        if storage.filesystem(last := f"{results_folder(folder)}/{LAST}").exists(last):
            with suppress(UsageError):  # An older cpnet took what this one refuses.
                self._shapes.update(_shapes_in(read_cameras(last)))
        self._by_zone: dict[tuple[str, str], list[tuple[float, str]]] = {}
        for camera, zone, area, shape in self._shapes:
            self._by_zone.setdefault((camera, zone), []).append((area, shape))

    def store(self) -> None:
        """Keep the last file's, as it is about to be replaced."""
        if self._shapes != self._stored:
            storage.write(self._url, json.dumps(sorted(self._shapes)).encode())

    def former_areas(self, camera: str, zone: Zone) -> list[float]:
        """List the areas that the zone had when it was of another shape."""
        present = digest(outline(zone.region))
        areas = {area for area, shape in self._by_zone.get((camera, zone.name), ()) if shape != present}
        return sorted(area for area in areas if not math.isclose(area, zone.area_m2 or 0, rel_tol=2 * SAME_AREA))


def _shapes_in(cameras: Cameras) -> Iterator[Shape]:
    for camera, own in cameras.named.items():
        yield from ((camera, z.name, z.area_m2, digest(outline(z.region))) for z in own.view.zones if z.area_m2)
