"""People in named parts of a frame, from a fresh density map or from the coarse one that was kept."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from cpnet.errors import UsageError
from cpnet.maps.grid import Grid
from cpnet.maps.regions import FRAME, Region, coverage
from cpnet.media.pictures import Floats

COARSE = Grid(64, 48, cell=1)
COARSE_TOTAL = 10_000


@dataclass(frozen=True)
class Zone:
    """A named part of a camera's view."""

    name: str
    region: Region
    """Already cut down to what its camera counts."""
    area_m2: float | None = None
    limit: float | None = None
    """In people."""
    is_limit_per_m2: bool = False
    """It was given so."""


def count_zones(density: Floats, grid: Grid, zones: Sequence[Zone], counted: Region | None) -> list[dict[str, Any]]:
    """Count each zone's people.

    `density` is zero outside `counted`, so a cell on its edge holds people only in its counted part.
    """
    if counted and zones:
        share = coverage(counted, grid)
        density = np.divide(density, share, out=np.zeros_like(density), where=share > 0)
    counts = [float((density * coverage(zone.region, grid)).sum(dtype=np.float64)) for zone in zones]
    return [
        {"name": zone.name, "count": count, "per_m2": count / zone.area_m2 if zone.area_m2 else None}
        for zone, count in zip(zones, counts, strict=True)
    ]


def pack_coarse(density: Floats, grid: Grid, counted: Region | None) -> bytes:
    """A checksum of the counted region, then each cell's share of the count as zlib-compressed float16."""
    across, down = (_overlaps(fine, coarse) for fine, coarse in zip(grid.edges(), COARSE.edges(), strict=True))
    cells = down.T @ density @ across * (coverage(counted, COARSE) > 0 if counted else 1)
    return _checksum(counted) + zlib.compress((cells * COARSE_TOTAL / (cells.sum() or 1)).astype("<f2").tobytes())


def check_coarse(packed: bytes, counted: Region | None) -> None:
    """Raise UsageError unless a stored coarse map is of this counted region."""
    if not packed.startswith(_checksum(counted)):
        raise UsageError("it was counted with another `roi` or `exclude`, and only zones can be redrawn")


def unpack_coarse(packed: bytes, count: float, counted: Region | None) -> Floats:
    """Rebuild a stored coarse map, as (48, 64) people per cell that sum to `count`."""
    check_coarse(packed, counted)
    shares = np.frombuffer(zlib.decompress(packed[len(_checksum(counted)) :]), "<f2").astype(np.float32)
    return np.asarray(shares * (count / (shares.sum() or 1)), np.float32).reshape(COARSE.shape)


@lru_cache(maxsize=256)
def _checksum(counted: Region | None) -> bytes:
    """Of its bounds, area and centre, which do not depend on how a library orders corners."""
    shape = counted.shape if counted else FRAME
    return zlib.crc32(
        np.rint(np.array([*shape.bounds, shape.area, *shape.centroid.coords[0]]) * 99991).astype("<i4").tobytes()
    ).to_bytes(4)


def _overlaps(fine: NDArray[np.float64], coarse: NDArray[np.float64]) -> NDArray[np.float64]:
    """(fine cells, coarse cells): the share of each fine cell that lies in each coarse one."""
    return np.diff(np.clip((coarse - fine[:-1, None]) / np.diff(fine)[:, None], 0, 1), axis=1)


def ground_area_m2(region: Region, in_frame: NDArray[np.float64], in_metres: NDArray[np.float64]) -> float:
    """The region's area on the plane through four reference points, known in the frame and in metres."""
    equations = [
        row
        for (x, y), (east, north) in zip(in_frame, in_metres, strict=True)
        for row in ([x, y, 1, 0, 0, 0, -east * x, -east * y, -east], [0, 0, 0, x, y, 1, -north * x, -north * y, -north])
    ]
    homography = np.linalg.svd(np.array(equations))[2][-1].reshape(3, 3)

    def project(points: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.column_stack([points, np.ones(len(points))]) @ homography.T)

    def on_the_ground(points: NDArray[np.float64]) -> NDArray[np.float64]:
        projected = project(points)
        if not (projected[:, 2] * project(in_frame[:1])[0, 2] > 0).all():
            raise UsageError("it reaches the horizon of the reference points, so it has no area; draw it smaller")
        return np.asarray(projected[:, :2] / projected[:, 2:])

    return float(shapely.transform(region.shape, on_the_ground).area)
